"""Reading every column of a Spanner foreign table, against a pull of the same rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from bench.meter import Statement
from bench.paths.pull import Pull
from cloud.tls import Identity


class ForeignScan(Pull):
    name = "foreign_scan"
    target = 1.0
    limit_name = "a pull"

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        super().start(tls, cleanup)
        schema = self.db.cluster.unique_name("remote")
        self.db.sql(f"CREATE SCHEMA {schema}")
        self.db.sql(f"IMPORT FOREIGN SCHEMA public FROM SERVER {self._source['server']} INTO {schema}")
        self._table = f"{schema}.{self.data.relation}"

    @contextmanager
    def run(self, repeats: int) -> Iterator[list[Statement]]:
        """EXPLAIN builds each row, and prints none."""
        yield [Statement(f"EXPLAIN (ANALYZE, TIMING OFF) TABLE {self._table}")] * repeats
        plan = self.db.value(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT json) TABLE {self._table}")
        self.expect("the number of rows", plan[0]["Plan"]["Actual Rows"], self.data.rows)

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        with super().run(repeats) as statements:
            yield statements
