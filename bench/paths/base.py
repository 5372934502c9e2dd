"""What a benchmarked path provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from bench.meter import Statement
from bench.workloads import Dataset
from cloud.tls import Identity
from harness import Database


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


class Path(ABC):
    """One kind of job on one dataset, and the COPY that it is held against.

    `run` and `limit` each prepare, yield the statements to be measured, and then check the outcome and clean up.
    `run` is called first. `target` is the greatest ratio of their CPU times that meets the goal. With
    `tenfold`, memory is also measured at ten times the rows. A `remark` is printed beside the figures.
    """

    name: str
    target: float
    limit_name = "COPY TO"
    tenfold = True
    needs_cdc = False
    remark = ""
    buffer_bytes = 0  # Of a fixed buffer that only a large table fills.

    def __init__(self, db: Database, data: Dataset, tls: Identity | None, cleanup: ExitStack) -> None:
        self.db = db
        self.data = data
        self.start(tls, cleanup)

    @abstractmethod
    def start(self, tls: Identity | None, cleanup: ExitStack) -> None:
        """Start the path's servers, and leave their end to `cleanup`."""

    @abstractmethod
    def run(self, repeats: int) -> AbstractContextManager[list[Statement]]: ...

    @contextmanager
    def limit(self, repeats: int) -> Iterator[list[Statement]]:
        source = f"(TABLE {self.data.relation})" if self.data.workload.partitions else self.data.relation
        yield [Statement(f"COPY {source} TO STDOUT (FORMAT binary)")] * repeats

    def new_job(self, source: dict[str, Any], sink: dict[str, Any]) -> Statement:
        """Create a job, and return the statement for its first run."""
        name = self.db.cluster.unique_name("job")
        self.db.create_job(name, source, sink)
        return Statement(f"SELECT rivet_run('{name}')")

    def expect(self, what: str, found: object, expected: object) -> None:
        if found != expected:
            raise SystemExit(f"{self.name} of {self.data.relation}: {what} is {found}, not {expected}")
