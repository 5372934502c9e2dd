"""How long a commit takes to reach Zerobus, with a continuous job beside pgbench."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import quantiles
from typing import Any

from bench import report
from bench.pacing import ACK_DELAY
from bench.paths.base import verdict
from bench.server_process import ServerProcess
from bench.stream_sinks import Pace, ZerobusSink
from cloud.auth import GoogleAuth
from cloud.tls import Identity
from cloud.zerobus import stream
from harness import Cluster
from harness.process import run, wait_until

NAME = "continuous"
TARGET_MS = 250
SECONDS = 10
RATE = 500
HEADINGS = ["Tables followed", "Acknowledgements after, ms", "Commits/s", "Median ms", "99th percentile", "Target"]

# pgbench inserts this row last in each transaction, so its key is the time of the commit.
TIMED_HISTORY = """DROP TABLE pgbench_history;
    CREATE TABLE pgbench_history (
        id bigint DEFAULT extract(epoch FROM clock_timestamp()) * 1000000,
        tid int, bid int, aid int, delta int, mtime timestamp, PRIMARY KEY (id, aid))"""


@dataclass(frozen=True)
class Case:
    tables: str
    ack_delay: float


CASES = [Case(tables, delay) for tables in ("pgbench_history", "pgbench_*") for delay in (0, ACK_DELAY)]


class TimingSink(ZerobusSink):
    """Notes how many milliseconds old each row of the history is when it arrives."""

    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.count_change_logs()
        self._ages: list[float] = []

    def ages(self) -> list[float]:
        return self._ages

    def _open(self, call: Any, create: Any) -> stream.Stream:
        opened = super()._open(call, create)
        opened._store = self._time if "history" in create.table_name else self._ignore  # type: ignore[method-assign]
        return opened

    def _time(self, batch: stream.Batch, records: list[bytes]) -> None:
        now = time.time_ns() / 1000
        self._ages += [(now - committed) / 1000 for committed in self._keys(records)]
        self._ignore(batch, records)

    def _ignore(self, batch: stream.Batch, records: list[bytes]) -> None:
        self.requests.clear()
        batch.stored = True


def measure(case: Case, cluster: Cluster, tls: Identity | None) -> list[str]:
    with cluster.create_database() as db, ServerProcess(TimingSink, tls) as service:
        run([cluster.bindir / "pgbench", "--initialize", "--quiet", db.conninfo])
        db.sql(TIMED_HISTORY)
        service.call(TimingSink.set_pace, Pace(case.ack_delay))
        source = {"tables": [case.tables], "replication": {"type": "cdc"}}
        sink = {"server": service.create_server(db), "table": "main.default.{table}"}
        db.create_job(NAME, source, sink, {"every": "continuous"})
        wait_until(lambda: db.column("SELECT true FROM rivet.runs WHERE status = 'running' AND duration IS NOT NULL"))

        run([cluster.bindir / "pgbench", "--no-vacuum", "--client=2", f"--rate={RATE}", f"-T{SECONDS}", db.conninfo])
        commits = db.value("SELECT count(*) FROM pgbench_history")
        wait_until(lambda: len(service.call(TimingSink.ages)) >= commits, what="every commit to arrive")
        percentiles = quantiles(service.call(TimingSink.ages), n=100)
        db.sql("SELECT rivet_drop_job(%s)", [NAME])
    cluster.drop_database(db.name)
    median, worst = percentiles[49], percentiles[98]
    figures = [case.ack_delay * 1000, commits / SECONDS, median, worst]
    return [f"`{case.tables}`", *(f"{each:,.0f}" for each in figures), f"{TARGET_MS}: {verdict(worst < TARGET_MS)}"]


def table(cluster: Cluster, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown. Restarts the server."""
    cluster.settings["shared_preload_libraries"] = "rivet"
    cluster.allow_cdc()
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 4, "---"])
    yield from (report.row(measure(case, cluster, tls)) for case in CASES)
