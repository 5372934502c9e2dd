"""How much sooner two processes write a table as Parquet than one does."""

import shutil
from collections.abc import Iterator
from statistics import median

import pyarrow.parquet as pq

from bench import report
from bench.meter import Cost, Meter, Statement
from bench.paths.base import verdict
from bench.workloads import WORKLOADS, Dataset, generate
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "parallel"
HEADINGS = ["Parquet", "1 process, ms", "2 processes, ms", "Speed-up", "CPU of 2 / 1", "Target"]
TARGET = 1.7
TURNS = 7


def time_run(db: Database, data: Dataset, processes: int) -> Cost:
    name, folder = db.cluster.unique_name("job"), db.cluster.make_directory()
    db.create_job(name, {"table": data.relation}, {"path": str(folder)}, {"parallel": processes})
    cost = Meter(db).time([Statement(f"SELECT rivet_run('{name}')")])
    (file,) = folder.rglob("*.parquet")
    if (rows := pq.read_metadata(file).num_rows) != data.rows:
        raise SystemExit(f"{NAME} of {data.relation}: {rows} rows arrived, not {data.rows}")
    shutil.rmtree(folder)
    return cost


def table(cluster: Cluster, _tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 4, "---"])
    for name in (name for name in WORKLOADS if WORKLOADS[name].judged):
        with cluster.create_database() as db:
            data = generate(db, WORKLOADS[name])
            turns = [(time_run(db, data, 1), time_run(db, data, 2)) for _ in range(TURNS)]
        cluster.drop_database(db.name)
        walls = [f"{median(cost.wall for cost in costs) * 1000:.0f}" for costs in zip(*turns, strict=True)]
        speed_up = median(one.wall / two.wall for one, two in turns)
        cpu = median(two.cpu / one.cpu for one, two in turns)
        yield report.row([name, *walls, f"{speed_up:.2f}", f"{cpu:.2f}", f"{TARGET}: {verdict(speed_up >= TARGET)}"])
