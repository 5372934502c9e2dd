"""A Parquet sink's directory, as its readers see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet

from harness.database import Database
from harness.manual import sql_block

# The manual's query for the current state of a change log.
CURRENT_STATE = sql_block("docs/parquet.md", "read_parquet").replace("'/srv/export/orders/**/*.parquet'", "{files}")


@contextmanager
def _duckdb() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        yield connection


class Dataset:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.path = db.cluster.make_directory() / "dataset"

    def define(self, source: Any = "t", job: str = "j", replace: bool = False, **sink: Any) -> str:
        source = {"table": source} if isinstance(source, str) else source
        self.db.create_job(job, source, {"path": str(self.path)} | sink, replace=replace)
        return job

    def files(self) -> list[Path]:
        return sorted(self.path.rglob("*.parquet"))

    def leftovers(self) -> list[Path]:
        """Return what is neither a Parquet file nor a folder that holds one."""
        files = self.files()
        return sorted(set(self.path.rglob("*")) - {*files, *(file.parent for file in files)})

    def folders(self) -> list[str]:
        return sorted({file.parent.name for file in self.files()})

    def query(self, sql: str) -> list[Any]:
        """Ask DuckDB, with {files} for the glob."""
        with _duckdb() as connection:
            return connection.execute(sql.replace("{files}", f"'{self.path}/**/*.parquet'")).fetchall()

    def rows(self, columns: str = "*") -> list[Any]:
        return self.query(f"SELECT {columns} FROM read_parquet({{files}}, union_by_name = true) ORDER BY id")

    def ids(self) -> list[int]:
        return [number for (number,) in self.rows("id")] if self.files() else []

    def arrow(self) -> list[dict[str, Any]]:
        """Ask pyarrow, with its defaults."""
        return sorted(pyarrow.parquet.read_table(self.path).to_pylist(), key=lambda row: row["id"])
