"""A first pull from Spanner into a keyed table, against binary COPY FROM into a table just like it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.meter import Statement
from bench.paths.base import Path
from bench.server_process import ServerProcess
from bench.spanner_source import SpannerSource
from cloud.tls import Identity


class Pull(Path):
    name = "pull"
    target = 0.9
    limit_name = "COPY FROM"
    mode = "replace"
    service_type: Any = SpannerSource

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        self.service = cleanup.enter_context(ServerProcess(self.service_type, tls))
        self.service.call(self.service_type.load, self.db.conninfo, self.data)
        self._source = {"server": self.service.create_server(self.db), "table": self.data.relation}
        self._model = self.db.cluster.unique_name("model")
        self._dump = self.db.cluster.make_directory() / "rows.copy"
        cleanup.callback(self._dump.unlink, missing_ok=True)

    @contextmanager
    def run(self, repeats: int) -> Iterator[list[Statement]]:
        with self._targets(repeats) as tables:
            self._prepare(tables)
            yield [self.new_job(self._source, {"table": f"public.{table}", "mode": self.mode}) for table in tables]
            if self.data.copies == 1 and not self._dump.exists():
                self.expect("the first difference", self.first_difference(tables[0]), None)
                self.db.sql(f"CREATE TABLE {self._model} (LIKE {tables[0]} INCLUDING ALL)")
                self.db.sql(f"COPY (TABLE {tables[0]}) TO '{self._dump}' (FORMAT binary)")

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        with self._targets(repeats) as tables:
            for table in tables:
                self._create(table, self._model)
            yield [Statement(f"COPY {table} FROM STDIN (FORMAT binary)", self._dump) for table in tables]

    def _create(self, table: str, model: str) -> None:
        self.db.sql(f"CREATE TABLE {table} (LIKE {model} INCLUDING ALL)")

    def _prepare(self, tables: list[str]) -> None:
        """The job creates its table."""

    @contextmanager
    def _targets(self, count: int) -> Iterator[list[str]]:
        """Names for tables, each of which must end up with every row and a primary key."""
        tables = [self.db.cluster.unique_name("target") for _ in range(count)]
        yield tables
        for table in tables:
            self.expect("the number of rows", self.db.value(f"SELECT count(*) FROM {table}"), self.data.rows)
            keys = "SELECT count(*) FROM pg_index WHERE indrelid = %s::regclass AND indisprimary"
            self.expect("the number of primary keys", self.db.value(keys, [table]), 1)
            self.db.sql(f"DROP TABLE {table}")

    def first_difference(self, table: str) -> str | None:
        cases = (
            f"WHEN a.{c.name} IS DISTINCT FROM b.{c.name}::{c.base_type}"
            f" THEN format('{c.name} of row %s arrived as %L', id, left(b.{c.name}::text, 40))"
            for c in self.data.workload.columns
        )
        rows = f"SELECT CASE {' '.join(cases)} END AS found FROM {self.data.relation} a FULL JOIN {table} b USING (id)"
        return next(iter(self.db.column(f"SELECT found FROM ({rows}) rows WHERE found IS NOT NULL LIMIT 1")), None)


class PullExisting(Pull):
    """The same, into an empty table that already has its key."""

    name = "pull_existing"
    tenfold = False

    def _prepare(self, tables: list[str]) -> None:
        for table in tables:
            self._create(table, self.data.workload.name)


class PullPartitioned(PullExisting):
    """The same, with both sides' tables in ranges of the key."""

    name = "pull_partitioned"
    partitions = 500

    def _create(self, table: str, model: str) -> None:
        size = self.data.rows // self.partitions + 1
        parts = (
            f"CREATE TABLE {table}_{n} PARTITION OF {table} FOR VALUES FROM ({n * size}) TO ({(n + 1) * size})"
            for n in range(self.partitions)
        )
        self.db.sql(f"CREATE TABLE {table} (LIKE {model} INCLUDING ALL) PARTITION BY RANGE (id); {'; '.join(parts)}")
