"""What a race and a peer provide."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path as FilePath
from typing import Any, Generic, TypeVar

from bench.meter import Statement
from bench.paths.base import Path
from bench.peers import install
from bench.workloads import Dataset
from cloud.tls import Identity
from harness import ROOT, Database

# Variants that read the table in so many parts at once.
STREAMS = {"1 stream": 1, f"{os.cpu_count()} streams": os.cpu_count() or 1}


class PeerError(Exception):
    """Why a tool has no figure. The table prints it."""


@dataclass(frozen=True)
class Command:
    """A process to measure. It starts in an empty folder, which is also its home and holds `files` (name: text)."""

    arguments: Sequence[str | FilePath]
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


class Race:
    """rivet's side of one path on one dataset, and the servers that it shares with the peers.

    The targets are the greatest shares of the best peer's wall and CPU time that meet the goal.
    """

    name: str
    title: str
    path_type: type[Path]
    peers: Sequence["Peer[Any]"]
    wall_target: float | None = 1 / 2
    cpu_target = 1 / 3
    shows_limit = False

    def __init__(self, db: Database, data: Dataset, tls: Identity | None, cleanup: ExitStack) -> None:
        self.db = db
        self.data = data
        self.tls = tls
        self.path = self.path_type(db, data, tls, cleanup)

    @property
    def url(self) -> str:
        cluster = self.db.cluster
        return f"postgresql://{self.db.user}@{cluster.host}:{cluster.port}/{self.db.name}?sslmode=disable"

    def key_ranges(self, count: int, columns: str = "*") -> list[str]:
        """Queries that split the table by its key."""
        query, step = f"SELECT {columns} FROM {self.data.relation}", math.ceil(self.data.rows / count)
        ranges = [f"{query} WHERE id > {n * step} AND id <= {(n + 1) * step}" for n in range(count)]
        return ranges if count > 1 else [query]

    def stand_in_seconds(self) -> float:
        """The CPU time so far of the servers that stand in for a service. It counts for no tool."""
        return 0

    def rivet(self) -> AbstractContextManager[Command]:
        return self._psql(self.path.run(1))

    def limit(self) -> AbstractContextManager[Command]:
        return self._psql(self.path.limit(1))

    @contextmanager
    def _psql(self, side: AbstractContextManager[list[Statement]]) -> Iterator[Command]:
        with side as (statement,):
            yield Command(statement.psql(self.db))


def expect_keys(rows: int, count: int, key_sum: int) -> None:
    """Check that `count` keys which add up to `key_sum` are those from 1 to `rows`."""
    if count != rows:
        raise PeerError(f"{count:,} of {rows:,} rows arrived")
    if key_sum != rows * (rows + 1) // 2:
        raise PeerError("some rows arrived twice, and others not at all")


R = TypeVar("R", bound=Race)


class Peer(ABC, Generic[R]):
    """Another tool. Each of its `variants` is timed, and the best counts. A `note` is printed with its version."""

    name: str
    variants: Sequence[str] = ("",)
    note = ""

    @abstractmethod
    def install(self) -> None:
        """Quick if it was done before. A peer that cannot be kept on loopback raises PeerError."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def run(self, race: R, variant: str) -> AbstractContextManager[Command]:
        """Prepare, yield the command to be measured, check with `expect_keys` what arrived, and clean up."""


class PythonPeer(Peer[R]):
    """A peer from PyPI, pinned in requirements/`requirements`.txt. The versions of `packages` are printed."""

    requirements: str
    packages: Sequence[str]

    def install(self) -> None:
        self.venv = install.virtualenv(self.requirements)

    def version(self) -> str:
        return ", ".join(f"{name} {install.package_version(self.venv, name)}" for name in self.packages)

    def driver(self, name: str, environment: Mapping[str, str] | None = None, **arguments: object) -> Command:
        """The command that calls `main(**arguments)` of drivers/`name`.py. Its imports are not timed."""
        command = [str(self.venv / "bin/python"), "-m", "bench.peers.drivers", name, json.dumps(arguments)]
        return Command(command, {"PYTHONPATH": str(ROOT), **(environment or {})})


class CratePeer(Peer[R]):
    """A program from crates.io, which `cargo install` builds with `options`."""

    crate: str
    release: str
    program: str
    options: Sequence[str] = ()

    def install(self) -> None:
        self.binary = install.crate(self.crate, self.release, self.options) / "bin" / self.program

    def version(self) -> str:
        return f"{self.crate} {self.release}"
