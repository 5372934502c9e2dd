"""Spanner to a new table with a primary key. faucet and ingestr reach another host than Google's only in plaintext."""

import json
import shlex
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.meter import Statement
from bench.paths import pull
from bench.peers import stand_ins
from bench.peers.base import STREAMS, Command, CratePeer, Peer, PeerError, PythonPeer, Race, expect_keys
from bench.peers.programs import Ingestr
from bench.workloads import Dataset
from cloud.tls import Identity
from harness import Database


class Pull(pull.Pull):
    service_type = stand_ins.Spanner


class SpannerRace(Race):
    path: Pull

    def __init__(self, db: Database, data: Dataset, _: Identity | None, cleanup: ExitStack) -> None:
        super().__init__(db, data, None, cleanup)
        self.access: dict[str, Any] = self.path.service.call(stand_ins.Spanner.access)
        self.environment = {"SPANNER_EMULATOR_HOST": self.access["address"], "SPANNER_DISABLE_BUILTIN_METRICS": "true"}

    def stand_in_seconds(self) -> float:
        return self.path.service.cpu_seconds()

    def create_table(self, table: str) -> None:
        """It has no key yet, since one is cheaper to build after the rows are in."""
        self.db.sql(f"CREATE TABLE {table} (LIKE {self.data.relation})")


class Puller(Peer[SpannerRace]):
    @abstractmethod
    def pull(self, race: SpannerRace, variant: str, table: str) -> Command: ...

    @contextmanager
    def run(self, race: SpannerRace, variant: str) -> Iterator[Command]:
        table = race.db.cluster.unique_name("target")
        try:
            yield self.pull(race, variant, table)
            expect_keys(race.data.rows, *race.db.sql(f"SELECT count(*), sum(id) FROM {table}")[0])
            if difference := race.path.first_difference(table):
                raise PeerError(difference)
        finally:
            race.db.sql(f"DROP TABLE IF EXISTS {table}")
            race.path.service.call(stand_ins.Spanner.serve_only_table)


class GoogleSpanner(Puller, PythonPeer[SpannerRace]):
    name = "google-spanner"
    requirements = "cloud"
    packages = ("google-cloud-spanner", "psycopg")
    variants = tuple(f"{form} COPY, {streams}" for form in ("binary", "text") for streams in STREAMS)
    note = "A process for each stream; the key is built last. In this race every tool, rivet too, uses plaintext."

    def pull(self, race: SpannerRace, variant: str, table: str) -> Command:
        form, _, streams = variant.partition(" COPY, ")
        race.create_table(table)
        return self.driver(
            "spanner_copy",
            race.environment,
            url=race.url,
            queries=race.path.service.call(stand_ins.Spanner.split, race.data, STREAMS[streams]),
            access=race.access,
            table=table,
            types=["bigint", *(column.base_type for column in race.data.workload.columns)],
            binary=form == "binary",
        )


class IngestrSpanner(Puller, Ingestr[SpannerRace]):
    note = "It reads Spanner's UUID as NULL, so it is given those columns as STRING."

    def pull(self, race: SpannerRace, variant: str, table: str) -> Command:
        race.path.service.call(stand_ins.Spanner.serve_ingestr)
        source = "spanner://?project_id={project_id}&instance_id={instance}&database={database}".format_map(race.access)
        options = [f"--source-uri={source}", f"--source-table={race.data.relation}"]
        return self.ingest(*options, f"--dest-uri={race.url}", f"--dest-table=public.{table}", **race.environment)


class Faucet(Puller, CratePeer[SpannerRace]):
    name = "faucet"
    crate = "faucet-cli"
    release = "1.15.1"
    program = "faucet"
    options = ("--no-default-features", "--features", "source-postgres,source-spanner,sink-postgres,sink-bigquery")
    variants = tuple(STREAMS)
    note = "COPY of 10,000 rows at a time, in a process for each stream; psql then builds the key."

    def pull(self, race: SpannerRace, variant: str, table: str) -> Command:
        race.create_table(table)
        queries = race.path.service.call(stand_ins.Spanner.split, race.data, STREAMS[variant])
        files = {f"part{n}.json": json.dumps(self._config(race, query, table)) for n, query in enumerate(queries)}
        load = f"echo {' '.join(files)} | xargs -n 1 -P 0 {shlex.quote(str(self.binary))} run"
        add_key = shlex.join(Statement(f"ALTER TABLE {table} ADD PRIMARY KEY (id)").psql(race.db))
        return Command(["sh", "-c", f"{load} && {add_key}"], race.environment, files)

    def _config(self, race: SpannerRace, query: str, table: str) -> dict[str, Any]:
        source = {key: race.access[key] for key in ("project_id", "instance", "database")}
        source |= {"emulator_host": race.access["address"], "query": query, "batch_size": 10_000}
        sink = {"connection_url": race.url, "table_name": table, "column_mapping": "auto_map", "write_method": "copy"}
        ends = {
            "source": {"type": "spanner", "config": source},
            "sink": {"type": "postgres", "config": sink | {"batch_size": 0}},
        }
        return {"version": 1, "pipeline": ends}


class PullRace(SpannerRace):
    name = "pull"
    title = "Spanner → Postgres"
    path_type = Pull
    peers = (GoogleSpanner(), IngestrSpanner(), Faucet())
