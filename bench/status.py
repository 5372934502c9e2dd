"""rivet.status over a long history, against the same jobs with one run each."""

from collections.abc import Iterator
from statistics import median

from bench import report
from bench.paths.base import verdict
from cloud.tls import Identity
from harness import Cluster, Database
from harness.history import add_runs, create_jobs_with_a_run, explain_status, rows_read_from

NAME = "status"
JOBS = 1000
TURNS = 15
HEADINGS = [
    f"`rivet.status` of {JOBS:,} jobs",
    "Runs read",
    "Buffers",
    "ms",
    "Buffers, one run each",
    "ms, one run each",
    "Time ratio",
    "Target",
]


def measure(name: str, long: Database, short: Database) -> list[str]:
    long.sql("VACUUM ANALYZE")
    turns = [(explain_status(long), explain_status(short)) for _ in range(TURNS)]
    times = [
        median(plan["Planning Time"] + plan["Execution Time"] for plan in side) for side in zip(*turns, strict=True)
    ]
    buffers = [plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] for plan in turns[-1]]
    read = rows_read_from("history", turns[-1][0]["Plan"])
    figures = [f"{figure:,.0f}" for figure in (read, buffers[0], times[0], buffers[1], times[1])]
    return [name, *figures, f"{times[0] / times[1]:.2f}", f"a run a line: {verdict(read <= JOBS)}"]


def table(cluster: Cluster, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 6, "---"])
    with cluster.create_database() as long, cluster.create_database() as short:
        for db in (long, short):
            db.sql("SET jit = on")  # As on a server with default settings.
            create_jobs_with_a_run(db, JOBS)
        short.sql("VACUUM ANALYZE")
        add_runs(long, 99, "succeeded")
        yield report.row(measure("100,000 runs", long, short))
        add_runs(long, 1000, "failed", jobs=100)
        yield report.row(measure("and 1,000 failures since, in 100 jobs", long, short))
    for db in (long, short):
        cluster.drop_database(db.name)
