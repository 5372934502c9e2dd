"""Changes captured from the WAL, against pgoutput alone decoding the same WAL."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path as FilePath
from typing import Any

import pyarrow.compute as pc

from bench.meter import Statement
from bench.paths.base import Path
from bench.paths.parquet import parquet_files, read_keys
from bench.paths.streams import Write, Zerobus
from cloud.tls import Identity

TRANSACTION_ROWS = 1000
# Each kind of change touches the keys with this remainder by this divisor. No updated row is deleted, since a log may
# skip a TOASTed row's update once the row is gone.
CHANGED_KEYS = {"insert": (0, 1), "update": (1, 2), "delete": (0, 10)}
DECODE = """SELECT count(*) FROM pg_logical_slot_peek_binary_changes('pgoutput', NULL, NULL,
    'proto_version', '1', 'publication_names', 'captured', 'binary', 'true')"""


class Captured(Path):
    """The dataset's rows are inserted into the table `captured`, in many transactions."""

    limit_name = "pgoutput"
    target = 1.1
    tenfold = False
    needs_cdc = True

    def create_table(self, cleanup: ExitStack) -> None:
        self.db.sql(f"CREATE TABLE captured (LIKE {self.data.relation} INCLUDING ALL)")
        self.db.sql("CREATE PUBLICATION captured FOR TABLE captured")
        cleanup.callback(self.db.sql, "DROP PUBLICATION captured; DROP TABLE captured")

    def transactions(self) -> list[str]:
        """What is done to each range of keys."""
        return [f"INSERT INTO captured SELECT * FROM {self.data.relation} WHERE id > %s AND id <= %s"]

    def write_wal(self) -> None:
        for done in range(0, self.data.rows, TRANSACTION_ROWS):
            for statement in self.transactions():
                self.db.sql(statement, [done, done + TRANSACTION_ROWS])

    @contextmanager
    def capture(self, sinks: list[dict[str, Any]]) -> Iterator[list[Statement]]:
        runs = [self.new_job({"table": "public.captured", "replication": {"type": "cdc"}}, sink) for sink in sinks]
        for run in runs:
            self.db.sql(run.sql)
        self.write_wal()
        yield runs
        self.db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs; TRUNCATE captured")

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        self.db.sql("SELECT pg_create_logical_replication_slot('pgoutput', 'pgoutput')")
        self.write_wal()
        yield [Statement(DECODE)] * repeats
        self.expect("whether pgoutput sent each row", self.db.value(DECODE) > self.data.rows, True)
        self.db.sql("SELECT pg_drop_replication_slot('pgoutput'); TRUNCATE captured")


class CaptureWrite(Captured, Write):
    name = "capture_write"

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        super().start(tls, cleanup)
        self.service.call(self.service_type.count_change_logs)
        self.create_table(cleanup)

    def sink(self) -> dict[str, object]:
        return super().sink() | {"method": Write.name}

    @contextmanager
    def run(self, repeats: int, **settings: object) -> Iterator[list[Statement]]:
        with self.capture([self.full_sink(mode="changes", **settings)] * repeats) as runs:
            yield runs
        self.expect_rows(repeats)


class Capture(Zerobus, CaptureWrite):
    name = "capture"


class CaptureParquet(Captured):
    """Inserts, updates and deletes, into a change log of Parquet files."""

    name = "capture_parquet"

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        self.create_table(cleanup)

    def transactions(self) -> list[str]:
        column = self.data.workload.columns[0].name
        keys = {kind: f"id > %s AND id <= %s AND mod(id, {by}) = {left}" for kind, (left, by) in CHANGED_KEYS.items()}
        return [
            *super().transactions(),
            f"UPDATE captured SET {column} = {column} WHERE {keys['update']}",
            f"DELETE FROM captured WHERE {keys['delete']}",
        ]

    @contextmanager
    def run(self, repeats: int) -> Iterator[list[Statement]]:
        folders = [self.db.cluster.make_directory() for _ in range(repeats)]
        with self.capture([{"path": str(folder)} for folder in folders]) as runs:
            yield runs
        for folder in folders:
            self.expect("what is missing", self.incomplete(folder), [])
            shutil.rmtree(folder)

    def incomplete(self, folder: FilePath) -> list[str]:
        """The kinds of change that a change log does not hold exactly."""
        files = parquet_files(folder)
        keys = {kind: range(left or by, self.data.rows + 1, by) for kind, (left, by) in CHANGED_KEYS.items()}
        return [
            kind
            for kind, ids in keys.items()
            if not files or read_keys(files, pc.field("__op") == kind) != (len(ids), sum(ids))
        ]
