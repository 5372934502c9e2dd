"""Long histories of runs, written straight into the catalog, and what rivet.status reads of them."""

from typing import Any

from harness.database import Database


def create_jobs_with_a_run(db: Database, count: int) -> None:
    """The first job runs, and the others get a copy of its records."""
    db.sql("CREATE TABLE t AS SELECT 1 AS id")
    for n in range(count):
        db.create_job(f"j{n}", {"table": "t"}, {"table": f"copy{n}"})
    db.run("j0")
    for table in ("rivet.history", "rivet.standings"):
        db.sql(
            f"INSERT INTO {table} SELECT copy.* FROM {table} r, rivet.jobs j, "
            "jsonb_populate_record(r, jsonb_build_object('job', j.job)) copy WHERE j.job <> 'j0'"
        )


def add_runs(db: Database, count: int, status: str, jobs: int | None = None) -> None:
    """Give `count` more runs to each job, or to the first `jobs`."""
    sqlstate, error = ("42P01", "no such table") if status == "failed" else (None, None)
    db.sql(
        "INSERT INTO rivet.history (job, number, run_id, status, sqlstate, error) "
        "SELECT job, last + n, 'added', %s, %s, %s FROM generate_series(1, %s) n, "
        "(SELECT job, max(number) AS last FROM rivet.history GROUP BY job ORDER BY job LIMIT %s) j ORDER BY n",
        [status, sqlstate, error, count, jobs],
    )


def explain_status(db: Database, condition: str = "true") -> Any:
    return db.value(
        f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) SELECT * FROM rivet.status WHERE {condition}"
    )[0]


def rows_read_from(table: str, node: Any) -> float:
    """The rows that a plan fetched from the table, whether it kept them or not."""
    own = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    below = sum(rows_read_from(table, child) for child in node.get("Plans", []))
    return float(below + (own if node.get("Relation Name") == table else 0))
