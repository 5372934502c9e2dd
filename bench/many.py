"""Jobs over many small tables, against one session that copies each table out in turn."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from statistics import median
from typing import Any

from bench import report
from bench.meter import Cost, Meter, Statement
from bench.pacing import ACK_DELAY
from bench.server_process import ServerProcess
from bench.stream_sinks import Pace, ZerobusSink
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "many"
TABLES = 200
ROWS = 100
ROUNDS = 3
HEADINGS = [f"{TABLES} tables of {ROWS} rows", "Run", "ms", "CPU ms", "COPY TO, ms", "Its CPU ms"]

# Gives the sink of the job of this name, with targets of its own.
Sink = Callable[[str], dict[str, Any]]


def create_tables(db: Database, schema: str, count: int, rows: int) -> None:
    db.sql(f"CREATE SCHEMA {schema}")
    for number in range(count):
        db.sql(
            f"CREATE TABLE {schema}.t{number} (id bigint PRIMARY KEY, name text, amount numeric(9, 2), at timestamptz);"
            f"INSERT INTO {schema}.t{number} SELECT g, md5(g::text), g / 7.0, now() FROM generate_series(1, {rows}) g"
        )


def local_sinks(db: Database) -> dict[str, Sink]:
    def tables(job: str) -> dict[str, Any]:
        db.sql(f"CREATE SCHEMA {job}")
        return {"table": f"{job}.{{table}}"}

    return {"to Parquet": lambda job: {"path": f"{db.cluster.make_directory()}/{{table}}"}, "to tables": tables}


def create_job(db: Database, schema: str, replication: str, sink: Sink) -> str:
    job = db.cluster.unique_name("job")
    db.create_job(job, {"tables": [f"{schema}.*"], "replication": {"type": replication}}, sink(job))
    return job


def time_run(db: Database, job: str, rows: int, before: str = "SELECT") -> Cost:
    db.sql(before)
    cost = Meter(db).time([Statement(f"SET client_min_messages = warning; SELECT rivet_run('{job}')")])
    if (written := db.last_run(job).rows_written) != rows:
        raise SystemExit(f"The run of {job} wrote {written} rows, not {rows}.")
    return cost


def runs(db: Database, sink: Sink, mode: str | None = None) -> Iterator[tuple[str, list[Cost]]]:
    """`mode` is that of the full job."""
    job = create_job(db, "small", "full", lambda job: sink(job) | {"mode": mode})
    yield "full, the first", [time_run(db, job, TABLES * ROWS)]
    yield "full, again", [time_run(db, job, TABLES * ROWS) for _ in range(ROUNDS)]
    for replication in ("incremental", "cdc"):
        job = create_job(db, "small", replication, sink)
        time_run(db, job, TABLES * ROWS)
        yield f"{replication}, idle", [time_run(db, job, 0) for _ in range(ROUNDS)]
    change = "".join(f"UPDATE small.t{number} SET at = now() WHERE id = 1;" for number in range(TABLES))
    yield "cdc, a change in each", [time_run(db, job, TABLES, change) for _ in range(ROUNDS)]
    db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs")


def milliseconds(costs: list[Cost]) -> list[str]:
    return [f"{median(figures) * 1000:,.0f}" for figures in zip(*((c.wall, c.cpu) for c in costs), strict=True)]


def table(cluster: Cluster, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown. Restarts the server."""
    cluster.allow_cdc()
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", "---", *["--:"] * 4])
    with cluster.create_database() as db, ExitStack() as cleanup:
        service = cleanup.enter_context(ServerProcess(ZerobusSink, tls))
        server = service.create_server(db)
        create_tables(db, "small", TABLES, ROWS)
        copy = Statement("".join(f"COPY small.t{number} TO STDOUT (FORMAT binary);" for number in range(TABLES)))
        limit = milliseconds([Meter(db).time([copy] * 5) for _ in range(ROUNDS)])

        def zerobus(job: str) -> dict[str, Any]:
            return {"server": server, "table": f"main.default.{job}_{{table}}"}

        def slow_runs() -> Iterator[tuple[str, list[Cost]]]:
            service.call(ZerobusSink.set_pace, Pace(ACK_DELAY))
            yield from runs(db, zerobus, "append")

        cases = {name: runs(db, sink) for name, sink in local_sinks(db).items()}
        cases["to Zerobus"] = runs(db, zerobus, "append")
        cases[f"and acknowledged after {ACK_DELAY * 1000:.0f} ms"] = slow_runs()
        for name, case in cases.items():
            yield from (report.row([name, run, *milliseconds(costs), *limit]) for run, costs in case)
    cluster.drop_database(db.name)
