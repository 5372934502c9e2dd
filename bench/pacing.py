"""How near the streaming paths come to the pace that a service allows, and their memory meanwhile."""

import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

from bench import report
from bench.meter import Meter
from bench.paths.base import verdict
from bench.paths.streams import Write, Zerobus
from bench.stream_sinks import Pace
from bench.workloads import ORDERS, Dataset, generate, multiply
from cloud.tls import Identity
from harness import Database

TARGET = 0.9
ACK_DELAY = 0.15
# Zerobus's quotas for a stream, and the default of max_in_flight_records.
QUOTA = Pace(ACK_DELAY, 100_000, 100 * report.MEGABYTE)
WINDOW_ROWS = 50_000

HEADINGS = [
    "Path",
    "The server allows",
    "Streams",
    "Rows/s",
    "MB/s",
    "Share of the limit",
    "Target",
    "Peak MB",
    "Memory target",
]


@dataclass(frozen=True)
class Case:
    """`copies` of the table make a run long enough for its start and end to matter little."""

    path: type[Write]
    limit: str
    pace: Pace
    copies: int = 1
    streams: int = 1

    def least_seconds(self, rows: int, size: int) -> float:
        by_quota = max(rows / self.pace.rows_per_second, size / self.pace.bytes_per_second) / self.streams
        windows = max(size / self.path.buffer_bytes, rows / WINDOW_ROWS / self.streams if self.path is Zerobus else 0)
        return max(by_quota + self.pace.ack_delay, math.ceil(windows) * self.pace.ack_delay)


CASES = [
    Case(Zerobus, "any rate", Pace(ACK_DELAY), copies=4),
    Case(Zerobus, "100,000 rows/s a stream", QUOTA),
    Case(Zerobus, "100,000 rows/s a stream", QUOTA, copies=2, streams=2),
    Case(Zerobus, "100,000 rows/s a stream", QUOTA, copies=4, streams=4),
    Case(Zerobus, "any rate, with acknowledgements after 1 s", Pace(1), copies=3, streams=16),
    Case(Write, "any rate", Pace(ACK_DELAY), copies=4),
    Case(Write, "10 MB/s", Pace(ACK_DELAY, bytes_per_second=10 * report.MEGABYTE)),
    Case(Write, "any rate, with acknowledgements after 1 s", Pace(1), copies=3),
]


def measure(case: Case, db: Database, data: Dataset, tls: Identity | None) -> list[str]:
    with ExitStack() as cleanup:
        path = case.path(db, multiply(db, data.workload, case.copies) if case.copies > 1 else data, tls, cleanup)
        path.service.call(path.service_type.set_pace, case.pace)
        settings = {"streams_per_table": case.streams} if case.streams > 1 else {}
        with path.run(1, **settings) as (statement,):
            memory = Meter(db).peak_memory(statement, poll_seconds=0.05)
    rows, size = path.tally.rows, db.value("SELECT bytes FROM rivet.runs ORDER BY started_at DESC LIMIT 1")
    seconds = path.tally.last_at - path.tally.first_at + case.pace.ack_delay
    share = case.least_seconds(rows, size) / seconds
    return [
        f"`{path.name}`",
        case.limit,
        str(case.streams),
        f"{rows / seconds:,.0f}",
        f"{size / seconds / report.MEGABYTE:.0f}",
        f"{share:.2f}",
        f"{TARGET}: {verdict(share >= TARGET)}",
        f"{memory / report.MEGABYTE:.0f}",
        verdict(memory < report.MEMORY_TARGET),
    ]


def table(paths: Collection[str], db: Database, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown; none if no path streams."""
    if cases := [case for case in CASES if case.path.name in paths]:
        data = generate(db, ORDERS)
        yield f"\n{report.row(HEADINGS)}"
        yield report.row(["---", "---", *["--:"] * 4, "---", "--:", "---"])
        yield from (report.row(measure(case, db, data, tls)) for case in cases)
