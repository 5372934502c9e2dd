"""How much sooner two processes write a table as Parquet than one does."""

import shutil
from collections.abc import Iterator
from statistics import median

import pyarrow.parquet as pq

from bench import report
from bench.meter import Cost, Meter, Statement
from bench.paths.base import verdict
from bench.workloads import WORKLOADS, Dataset, Workload, generate, multiply
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "parallel"
HEADINGS = ["Parquet", "1 process, ms", "2 processes, ms", "Speed-up", "CPU of 2 / 1", "Target"]
TARGET = 1.7
TURNS = 5
COPIES = 5


def time_run(db: Database, data: Dataset, processes: int) -> Cost:
    name, folder = db.cluster.unique_name("job"), db.cluster.make_directory()
    db.create_job(name, {"table": data.relation}, {"path": str(folder)}, {"parallel": processes})
    cost = Meter(db).time([Statement(f"SELECT rivet_run('{name}')")])
    (file,) = folder.rglob("*.parquet")
    if (rows := pq.read_metadata(file).num_rows) != data.rows:
        raise SystemExit(f"{NAME} of {data.relation}: {rows} rows arrived, not {data.rows}")
    shutil.rmtree(folder)
    return cost


def enlarge(db: Database, workload: Workload) -> Dataset:
    """A table in the place of the view that multiplies it, since workers share only a table's scan."""
    data = multiply(db, workload, COPIES)
    db.sql(f"CREATE TABLE stored AS TABLE {data.relation}; DROP VIEW {data.relation}")
    db.sql(f"ALTER TABLE stored RENAME TO {data.relation}")
    db.sql(f"VACUUM (FREEZE, ANALYZE) {data.relation}")
    return data


def measure(db: Database, data: Dataset) -> list[str]:
    turns = [(time_run(db, data, 1), time_run(db, data, 2)) for _ in range(TURNS)]
    walls = [f"{median(cost.wall for cost in costs) * 1000:,.0f}" for costs in zip(*turns, strict=True)]
    speed_up = median(one.wall / two.wall for one, two in turns)
    cpu = median(two.cpu / one.cpu for one, two in turns)
    figures = [*walls, f"{speed_up:.2f}", f"{cpu:.2f}", f"{TARGET}: {verdict(speed_up >= TARGET)}"]
    return [f"{data.workload.name} ({data.rows:,})", *figures]


def table(cluster: Cluster, _tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 4, "---"])
    for workload in (workload for workload in WORKLOADS.values() if workload.judged):
        with cluster.create_database() as db:
            yield report.row(measure(db, generate(db, workload)))
            yield report.row(measure(db, enlarge(db, workload)))
        cluster.drop_database(db.name)
