"""An incremental run with nothing to send, against a fresh connection that commits one insert."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from statistics import median
from typing import Any

from bench import report
from bench.bigquery_sink import BigQuerySink
from bench.paths.base import verdict
from bench.server_process import ServerProcess
from bench.stream_sinks import WriteSink, ZerobusSink
from cloud.spanner import Spanner
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "idle"
TARGET = 5
TURNS = 40
HEADINGS = ["Nothing to send", "ms", "Connection and insert, ms", "Ratio", "Target"]

LOCAL = {"table": "public.quiet", "replication": {"type": "incremental", "column": "id"}}
Definition = tuple[dict[str, Any], dict[str, Any]]


def create_quiet_table(spanner: Spanner) -> None:
    spanner.create_table("quiet", {"id": "INT64 NOT NULL"}, key=["id"]).upsert([{"id": 1}])


def definitions(db: Database, start: Callable[[Any], Any]) -> dict[str, Definition]:
    def bigquery(service: Any, method: str) -> Definition:
        server = start(service).create_server(db)
        return LOCAL, {"server": server, "dataset_id": "bench", "table_id": method, "method": method, "mode": "append"}

    spanner = start(Spanner)
    spanner.call(create_quiet_table)
    return {
        "to a table": (LOCAL, {"table": "public.copy"}),
        "to Parquet": (LOCAL, {"path": str(db.cluster.make_directory())}),
        "to `load`": bigquery(BigQuerySink, "load"),
        "to `write`": bigquery(WriteSink, "write"),
        "to `insert_all`": bigquery(BigQuerySink, "insert_all"),
        "to Zerobus": (LOCAL, {"server": start(ZerobusSink).create_server(db), "table": "main.default.quiet"}),
        "from Spanner": (LOCAL | {"server": spanner.create_server(db), "table": "quiet"}, {"table": "public.pulled"}),
    }


def in_new_session(db: Database, sql: str) -> float:
    start = time.perf_counter()
    with db.cluster.connect(db.name) as session:
        session.sql(sql)
        seconds = time.perf_counter() - start
    time.sleep(0.01)  # The processes' exits are no part of the next turn.
    return seconds


def measure(db: Database, name: str, definition: Definition) -> list[str]:
    db.create_job(name, *definition)
    db.run(name)
    statements = [f"SELECT rivet_run('{name}')", "INSERT INTO ticks DEFAULT VALUES"]
    turns = [[in_new_session(db, sql) * 1000 for sql in statements] for _ in range(TURNS)]
    if db.last_run(name).rows_read != 0:
        raise SystemExit(f"The run {name} was not idle.")
    run, limit = map(median, zip(*turns, strict=True))
    return [name, f"{run:.1f}", f"{limit:.1f}", f"{run / limit:.1f}", f"{TARGET}: {verdict(run <= TARGET * limit)}"]


def table(cluster: Cluster, tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 3, "---"])
    with cluster.create_database() as db, ExitStack() as cleanup:
        db.sql("CREATE TABLE ticks (at timestamptz DEFAULT now())")
        db.sql("CREATE TABLE quiet (id bigint PRIMARY KEY); INSERT INTO quiet SELECT generate_series(1, 10000)")
        db.sql("VACUUM ANALYZE quiet")
        for name, definition in definitions(db, lambda kind: cleanup.enter_context(ServerProcess(kind, tls))).items():
            yield report.row(measure(db, name, definition))
    cluster.drop_database(db.name)
