"""The same job at ten times the rows, columns, tables and partitions: time must keep pace, and memory stay flat."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bench import many, report
from bench.meter import Cost, Meter, Statement
from bench.paths.base import verdict
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "scale"
ROUNDS = 3
# CPU time may grow by this much more than the job, for the noise.
TOLERANCE = 1.2
HEADINGS = ["Grows", "Sink", "Size", "ms", "CPU ms", "CPU's growth", "Peak MB", "In proportion", "Memory flat"]


def create_rows(db: Database, count: int) -> int:
    many.create_tables(db, "grown", 1, count)
    return count


def create_tables(db: Database, count: int) -> int:
    many.create_tables(db, "grown", count, many.ROWS)
    return count * many.ROWS


def create_columns(db: Database, count: int) -> int:
    rows = 5000
    values = "".join(f", id % {number + 1} AS c{number}" for number in range(1, count))
    db.sql(f"CREATE SCHEMA grown; CREATE TABLE grown.t AS SELECT id{values} FROM generate_series(1, {rows}) id")
    return rows


def create_partitions(db: Database, count: int) -> int:
    db.sql("CREATE SCHEMA grown; CREATE TABLE grown.t (id int PRIMARY KEY, name text) PARTITION BY RANGE (id)")
    for start in range(0, count * many.ROWS, many.ROWS):
        db.sql(f"CREATE TABLE grown.p{start} PARTITION OF grown.t FOR VALUES FROM ({start}) TO ({start + many.ROWS})")
    db.sql(f"INSERT INTO grown.t SELECT g, md5(g::text) FROM generate_series(0, {count * many.ROWS - 1}) g")
    return count * many.ROWS


@dataclass(frozen=True)
class Dimension:
    """`create` fills the schema "grown", and returns its rows. `largest` is measured only on request."""

    name: str
    create: Callable[[Database, int], int]
    sizes: list[int]
    largest: list[int]
    replication: str = "full"


DIMENSIONS = [
    Dimension("rows", create_rows, [200_000, 2_000_000], [20_000_000]),
    Dimension("columns", create_columns, [30, 300], [1600]),
    Dimension("tables", create_tables, [20, 200], [2000]),
    Dimension("partitions", create_partitions, [50, 500], [], "incremental"),
]


def measure(db: Database, dimension: Dimension, sink: Callable[[str], dict[str, Any]], rows: int) -> tuple[Cost, int]:
    """The cheapest of some first runs, and the memory of another."""
    jobs = [many.create_job(db, "grown", dimension.replication, sink) for _ in range(ROUNDS + 1)]
    meter = Meter(db)
    memory = meter.peak_memory(Statement(f"SELECT rivet_run('{jobs.pop()}')"))
    return min((many.time_run(db, job, rows) for job in jobs), key=lambda cost: cost.cpu), memory


def lines(cluster: Cluster, dimension: Dimension, sizes: list[int]) -> Iterator[list[str]]:
    smaller: dict[str, tuple[int, Cost, int]] = {}
    for size in sizes:
        with cluster.create_database() as db:
            rows = dimension.create(db, size)
            db.sql("VACUUM ANALYZE")
            for name, sink in many.local_sinks(db).items():
                cost, memory = measure(db, dimension, sink, rows)
                growth = in_proportion = flat = ""
                if name in smaller:
                    its_size, its_cost, its_memory = smaller[name]
                    growth = f"{cost.cpu / its_cost.cpu:.1f}"
                    in_proportion = verdict(cost.cpu / its_cost.cpu <= TOLERANCE * size / its_size)
                    flat = verdict(memory <= its_memory + report.MEMORY_GROWTH)
                smaller[name] = size, cost, memory
                figures = [f"{size:,}", *many.milliseconds([cost]), growth, f"{memory / report.MEGABYTE:.0f}"]
                yield [dimension.name, name, *figures, in_proportion, flat]
        cluster.drop_database(db.name)


def table(cluster: Cluster, tls: Identity | None, largest: bool = False) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", "---", *["--:"] * 5, "---", "---"])
    for dimension in DIMENSIONS:
        yield from map(report.row, lines(cluster, dimension, dimension.sizes + (dimension.largest if largest else [])))
