"""A table streamed to BigQuery by insertAll, against binary COPY TO."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.bigquery_sink import BigQuerySink, Tally
from bench.meter import Statement
from bench.paths.base import Path
from bench.server_process import ServerProcess
from cloud.tls import Identity


class InsertAll(Path):
    name = "insert_all"
    target = 0.8
    service_type: Any = BigQuerySink

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        self.service = cleanup.enter_context(ServerProcess(self.service_type, tls))
        self._server = self.service.create_server(self.db)

    def sink(self) -> dict[str, Any]:
        return {"dataset_id": "bench", "table_id": self.data.relation, "method": self.name}

    def full_sink(self, **settings: object) -> dict[str, Any]:
        # Neither BigQuery nor Zerobus has a NULL array.
        nullable_arrays = self.db.column(
            "SELECT column_name::text FROM information_schema.columns"
            " WHERE table_name = %s AND data_type = 'ARRAY' AND is_nullable = 'YES'",
            [self.data.relation],
        )
        columns = {name: {"invalid": "null"} for name in nullable_arrays}
        return {"server": self._server, "mode": "append", "columns": columns} | self.sink() | settings

    @contextmanager
    def run(self, repeats: int, **settings: object) -> Iterator[list[Statement]]:
        source = {"table": f"public.{self.data.relation}"}
        yield [self.new_job(source, self.full_sink(**settings)) for _ in range(repeats)]
        self.expect_rows(repeats)

    def expect_rows(self, repeats: int) -> None:
        rows = self.data.rows
        self.tally: Tally = self.service.call(self.service_type.take_tally)
        self.expect("what arrived", self.tally, Tally(rows * repeats, rows * (rows + 1) // 2 * repeats))
