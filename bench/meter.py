"""Runs statements, and measures what they cost the server's processes."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import Database, wait_until

_MEMORY_POLL_SECONDS = 0.001


@dataclass(frozen=True)
class Statement:
    """SQL for a new psql session, which reads `stdin` and whose output is discarded."""

    sql: str
    stdin: Path = Path(os.devnull)

    def psql(self, db: Database) -> list[str]:
        return [str(db.cluster.bindir / "psql"), "--no-psqlrc", db.conninfo, "--command", self.sql]


@dataclass(frozen=True)
class Cost:
    """Seconds for one statement."""

    cpu: float
    wall: float


class Meter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._postmaster = db.cluster.pid

    def time(self, statements: Sequence[Statement]) -> Cost:
        total = self.time_call(lambda: list(map(self._execute, statements)))
        return Cost(total.cpu / len(statements), total.wall / len(statements))

    def time_call(self, action: Callable[[], object]) -> Cost:
        self._db.sql("CHECKPOINT")
        cpu = self._cpu_seconds()
        with self._until_processes_exit():
            start = time.perf_counter()
            action()
            wall = time.perf_counter() - start
        return Cost(self._cpu_seconds() - cpu, wall)

    def peak_memory(self, statement: Statement, poll_seconds: float = _MEMORY_POLL_SECONDS) -> int:
        """The most private bytes that any one process held for the statement. Polling spoils timings."""
        peak = 0
        with self._until_processes_exit() as others, ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._execute, statement)
            while not running.done():
                peak = max([peak, *map(private_bytes, self._children() - others)])
                time.sleep(poll_seconds)
            running.result()
        return peak

    def profile(self, statement: Statement, output: Path) -> None:
        perf = ["perf", "record", "--quiet", "-g", f"--output={output}", f"--pid={self._postmaster}", "--"]
        with self._until_processes_exit():
            self._execute(statement, perf)

    def _execute(self, statement: Statement, wrapper: Sequence[str] = ()) -> None:
        psql = statement.psql(self._db)
        with statement.stdin.open("rb") as stdin:
            done = subprocess.run([*wrapper, *psql], stdin=stdin, stdout=subprocess.DEVNULL, check=False)
        if done.returncode != 0:
            raise SystemExit(f"{statement.sql} failed. The server's log ends:\n{self._db.cluster.log()[-2000:]}")

    @contextlib.contextmanager
    def _until_processes_exit(self) -> Iterator[set[int]]:
        """Yields the processes that are already there, and ends once all newer ones have been reaped."""
        others = self._children()
        yield others
        wait_until(lambda: self._children() <= others, what="the statement's processes to exit")

    def _children(self) -> set[int]:
        return children(self._postmaster)

    def _cpu_seconds(self) -> float:
        """User and system time of every process that the server has ever had.

        The kernel adds a reaped child's time to its parent's totals exactly, but shows the totals in clock ticks.
        """
        status = Path(f"/proc/{self._postmaster}/stat").read_text().rpartition(")")[2].split()
        reaped = (int(status[13]) + int(status[14])) / os.sysconf("SC_CLK_TCK")
        living = [self._postmaster, *self._children()]
        return reaped + sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in living) / 1e9


def children(pid: int) -> set[int]:
    found: set[int] = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def private_bytes(pid: int) -> int:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0
