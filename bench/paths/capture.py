"""Changes captured from the WAL and streamed, against pgoutput alone decoding the same WAL."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.meter import Statement
from bench.paths.streams import Write, Zerobus
from cloud.tls import Identity

TRANSACTION_ROWS = 1000
DECODE = """SELECT count(*) FROM pg_logical_slot_peek_binary_changes('pgoutput', NULL, NULL,
    'proto_version', '1', 'publication_names', 'captured', 'binary', 'true')"""


class CaptureWrite(Write):
    name = "capture_write"
    limit_name = "pgoutput"
    target = 1.1
    tenfold = False
    needs_cdc = True

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        super().start(tls, cleanup)
        self.service.call(self.service_type.count_change_logs)
        self.db.sql(f"CREATE TABLE captured (LIKE {self.data.relation} INCLUDING ALL)")
        self.db.sql("CREATE PUBLICATION captured FOR TABLE captured")
        cleanup.callback(self.db.sql, "DROP PUBLICATION captured; DROP TABLE captured")

    def sink(self) -> dict[str, object]:
        return super().sink() | {"method": Write.name}

    def write_wal(self) -> None:
        insert = f"INSERT INTO captured SELECT * FROM {self.data.relation} WHERE id > %s AND id <= %s"
        for done in range(0, self.data.rows, TRANSACTION_ROWS):
            self.db.sql(insert, [done, done + TRANSACTION_ROWS])

    @contextmanager
    def run(self, repeats: int, **settings: object) -> Iterator[list[Statement]]:
        source = {"table": "public.captured", "replication": {"type": "cdc"}}
        runs = [self.new_job(source, self.full_sink(mode="changes", **settings)) for _ in range(repeats)]
        for run in runs:
            self.db.sql(run.sql)
        self.write_wal()
        yield runs
        self.expect_rows(repeats)
        self.db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs; TRUNCATE captured")

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        self.db.sql("SELECT pg_create_logical_replication_slot('pgoutput', 'pgoutput')")
        self.write_wal()
        yield [Statement(DECODE)] * repeats
        self.expect("whether pgoutput sent each row", self.db.value(DECODE) > self.data.rows, True)
        self.db.sql("SELECT pg_drop_replication_slot('pgoutput'); TRUNCATE captured")


class Capture(Zerobus, CaptureWrite):
    name = "capture"
