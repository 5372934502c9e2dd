"""A table written as zstd Parquet, against binary COPY TO and the size of pyarrow's file."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path as FilePath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.meter import Statement
from bench.paths.base import Path, verdict
from cloud.tls import Identity

SIZE_TARGET = 1.1


def parquet_files(folder: FilePath) -> list[FilePath]:
    return sorted(folder.rglob("*.parquet"))


def read_keys(files: list[FilePath], where: pc.Expression | None = None) -> tuple[int, int]:
    """The number of rows, and the sum of their keys."""
    ids = pq.read_table(files, columns=["id"], filters=where)["id"]
    return len(ids), pc.sum(ids, min_count=0).as_py()


def pyarrow_size(files: list[FilePath]) -> int:
    """The bytes that the same rows take with pyarrow's defaults and zstd."""
    output = pa.MockOutputStream()
    pq.write_table(pa.concat_tables(map(pq.read_table, files)), output, compression="zstd")
    return int(output.size())


class Parquet(Path):
    name = "parquet"
    target = 1.15
    buffer_bytes = 20 * 2**20

    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        pass

    @contextmanager
    def run(self, repeats: int) -> Iterator[list[Statement]]:
        folders = [self.db.cluster.make_directory() for _ in range(repeats)]
        yield [self.new_job({"table": f"public.{self.data.relation}"}, {"path": str(folder)}) for folder in folders]
        rows = self.data.rows
        for folder in folders:
            files = parquet_files(folder)
            self.expect("what arrived", read_keys(files), (rows, rows * (rows + 1) // 2))
            if not self.remark and self.data.copies == 1:
                ratio = sum(file.stat().st_size for file in files) / pyarrow_size(files)
                self.remark = f"{ratio:.2f} × pyarrow's size, {SIZE_TARGET}: {verdict(ratio <= SIZE_TARGET)}"
            shutil.rmtree(folder)
