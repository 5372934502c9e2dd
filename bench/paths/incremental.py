"""An incremental run with an indexed cursor, against the same run on a table a tenth of the size."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from bench.meter import Statement
from bench.paths.base import Path
from cloud.tls import Identity

NEW_ROWS = 1000


class Incremental(Path):
    name = "incremental"
    target = 1.2
    limit_name = "a tenth of the table"
    tenfold = False

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        self._jobs: dict[str, list[Statement]] = {"large": [], "tenth": []}
        for table, rows in [("large", self.data.rows), ("tenth", max(self.data.rows // 10, 1))]:
            self.db.sql(f"CREATE TABLE {table} AS SELECT * FROM {self.data.relation} WHERE id <= {rows}")
            self.db.sql(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
            self.db.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
            cleanup.callback(self.db.sql, f"DROP TABLE {table}")

    def run(self, repeats: int) -> AbstractContextManager[list[Statement]]:
        return self._runs("large", repeats)

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        with self._runs("tenth", repeats) as statements:
            yield statements

    @contextmanager
    def _runs(self, table: str, repeats: int) -> Iterator[list[Statement]]:
        """Each repeat is a job of its own, which has caught up before the new rows come."""
        jobs = self._jobs[table]
        last = self.db.value(f"SELECT max(id) FROM {table}")
        replication = {"type": "incremental", "column": "id", "initial_value": str(last)}
        source = {"table": f"public.{table}", "replication": replication}
        while len(jobs) < repeats:
            jobs.append(self.new_job(source, {"path": str(self.db.cluster.make_directory()), "mode": "append"}))
        for job in jobs[:repeats]:
            self.db.sql(job.sql)
        new_rows = min(NEW_ROWS, self.data.rows)
        names = ", ".join(column.name for column in self.data.workload.columns)
        self.db.sql(f"INSERT INTO {table} SELECT id + {last}, {names} FROM {self.data.relation} WHERE id <= {new_rows}")
        yield jobs[:repeats]
        written = self.db.column("SELECT rows_written FROM rivet.runs ORDER BY started_at DESC LIMIT %s", [repeats])
        self.expect("what each run wrote", written, [new_rows] * repeats)
        self.remark = f"{new_rows:,} new rows"
