"""Postgres to BigQuery, by insertAll and by the Storage Write API, and to Zerobus."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from bench.paths import insert_all, streams
from bench.peers import stand_ins
from bench.peers.base import STREAMS, Command, Peer, PeerError, PythonPeer, Race, expect_keys

# insertAll takes 10 MB and 50,000 rows in a request.
REQUEST_BYTES = 4_000_000
INSERT_ALL_ROWS = 10_000


class InsertAll(insert_all.InsertAll):
    service_type = stand_ins.BigQuery


class Write(streams.Write):
    service_type = stand_ins.BigQuery


class Zerobus(streams.Zerobus):
    service_type: Any = stand_ins.Zerobus


class PushRace(Race):
    """rivet runs first, and so creates the table that the peers write to."""

    path: insert_all.InsertAll

    def stand_in_seconds(self) -> float:
        return self.path.service.cpu_seconds()

    def ask(self, method: str) -> Any:
        return self.path.service.call(getattr(self.path.service_type, method))


class Pusher(PythonPeer[PushRace]):
    """`casts` has SQL for the types that the client could not send as they are."""

    requirements = "cloud"
    variants = tuple(STREAMS)
    casts: Mapping[str, str]

    @contextmanager
    def run(self, race: PushRace, variant: str) -> Iterator[Command]:
        columns = [
            f"{self.casts.get(c.base_type, '{}').format(c.name)} AS {c.name}" for c in race.data.workload.columns
        ]
        queries = race.key_ranges(STREAMS[variant], ", ".join(["id", *columns]))
        try:
            yield self.push(race, url=race.url, queries=queries, access=race.ask("access") | race.path.sink())
        finally:
            tally = race.ask("take_tally")
        expect_keys(race.data.rows, tally.rows, tally.key_sum)

    @abstractmethod
    def push(self, race: PushRace, **arguments: object) -> Command: ...


class GoogleInsertAll(Pusher):
    name = "google-bigquery"
    packages = ("google-cloud-bigquery", "psycopg")
    note = "`insert_rows_json` in large requests, without insert ids; a process for each range of keys."
    casts = dict.fromkeys(["numeric", "uuid", "date", "timestamptz", "jsonb"], "{}::text") | {
        "bytea": "encode({}, 'base64')"
    }

    def push(self, race: PushRace, **arguments: object) -> Command:
        sample = f"SELECT avg(octet_length(to_json(t)::text)) FROM (TABLE {race.data.relation} LIMIT 100) t"
        rows = min(INSERT_ALL_ROWS, int(REQUEST_BYTES / race.db.value(sample)))
        return self.driver("insert_all", None, batch_rows=rows, **arguments)


class FaucetInsertAll(Peer[PushRace]):
    name = "faucet-bigquery"

    def install(self, *_: Any, **__: Any) -> NoReturn:
        raise PeerError("it cannot be kept on loopback: faucet-cli 1.15.1 has BigQuery's host compiled in.")

    version = run = install


class GoogleWrite(Pusher):
    name = "google-storage-write"
    packages = ("google-cloud-bigquery-storage", "adbc-driver-postgresql", "pyarrow")
    note = "Arrow batches from ADBC, in a pending stream for each range of keys."
    casts = dict.fromkeys(["uuid", "jsonb"], "{}::text")

    def push(self, race: PushRace, **arguments: object) -> Command:
        decimals = [column.name for column in race.data.workload.columns if column.base_type == "numeric"]
        return self.driver("storage_write", None, decimals=decimals, **arguments)


class ZerobusSdk(Pusher):
    name = "zerobus-sdk"
    packages = ("databricks-zerobus-ingest-sdk", "adbc-driver-postgresql", "pyarrow")
    note = "Uncompressed Arrow Flight from ADBC, in a stream for each range of keys; jsonb goes as text, not VARIANT."
    casts = GoogleWrite.casts

    def push(self, race: PushRace, **arguments: object) -> Command:
        return self.driver("zerobus_flight", {"SSL_CERT_FILE": str(race.tls.ca_file)} if race.tls else {}, **arguments)


class InsertAllRace(PushRace):
    name = "insert_all"
    title = "Postgres → insertAll"
    path_type = InsertAll
    peers = (GoogleInsertAll(), FaucetInsertAll())


class WriteRace(PushRace):
    name = "write"
    title = "Postgres → Storage Write"
    path_type = Write
    peers = (GoogleWrite(),)


class ZerobusRace(PushRace):
    name = "zerobus"
    title = "Postgres → Zerobus"
    path_type = Zerobus
    peers = (ZerobusSdk(),)
