"""A pull in 1, 2 and 4 streams, from a Spanner that limits each stream's rate and from one that does not."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from bench import report
from bench.meter import Cost, Meter, Statement
from bench.server_process import ServerProcess
from bench.spanner_source import SpannerSource
from bench.workloads import ORDERS, Dataset, generate
from cloud.spanner import Part
from cloud.spanner.partitions import find_partition
from cloud.spanner.queries import describe
from cloud.spanner.sessions import Session
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "partitions"
ROWS = 300_000
ROUNDS = 3
STREAMS = [1, 2, 4]
MB_PER_SECOND = 10
HEADINGS = ["Pull of orders", "Streams", "Wall, s", "CPU, s", "Speed-up"]


class SplitSource(SpannerSource):
    """Its partitions are ranges of the key."""

    mb_per_second: float | None = None

    def limit_rate(self, mb_per_second: float | None) -> None:
        self.partitions, self.mb_per_second = 8, mb_per_second

    def _is_partitionable(self, query: Any) -> bool:
        return True

    def _script_for(self, query: Any) -> Any:
        return None if getattr(query, "partition_token", b"") else super()._script_for(query)

    def _execute_partition(self, session: Session, query: Any) -> Iterable[Any]:
        index, script = find_partition(session, query).index, self._scripts[-1]
        _, *messages = script.attempts[0]
        yield Part().to_proto(describe(script.columns, None))
        for message in messages[
            len(messages) * index // self.partitions : len(messages) * (index + 1) // self.partitions
        ]:
            if self.mb_per_second:
                time.sleep(len(message) / self.mb_per_second / 1e6)
            yield message


def pull(db: Database, source: dict[str, str], data: Dataset, streams: int) -> Cost:
    name = db.cluster.unique_name("copy")
    db.create_job(name, source, {"table": name}, {"parallel": streams})
    cost = Meter(db).time([Statement(f"SELECT rivet_run('{name}')")])
    if db.value(f"SELECT count(DISTINCT id) FROM {name}") != data.rows:
        raise SystemExit(f"The pull in {streams} streams lost rows.")
    db.sql(f"DROP TABLE {name}")
    return cost


def table(cluster: Cluster, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 4])
    with cluster.create_database() as db, ServerProcess(SplitSource, tls) as spanner:
        data = generate(db, replace(ORDERS, rows=ROWS))
        spanner.call(SplitSource.load, db.conninfo, data)
        source = {"server": spanner.create_server(db), "table": data.relation}
        for title, rate in (f"{MB_PER_SECOND} MB/s a stream", MB_PER_SECOND), ("no limit", None):
            spanner.call(SplitSource.limit_rate, rate)
            rounds = [[pull(db, source, data, streams) for streams in STREAMS] for _ in range(ROUNDS)]
            alone = median(costs[0].wall for costs in rounds)
            for streams, costs in zip(STREAMS, zip(*rounds, strict=True), strict=True):
                wall, cpu = median(cost.wall for cost in costs), median(cost.cpu for cost in costs)
                yield report.row([title, str(streams), f"{wall:.2f}", f"{cpu:.2f}", f"{alone / wall:.2f}"])
    cluster.drop_database(db.name)
