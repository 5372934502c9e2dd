"""A run that keeps dead letters, against the same run of sound rows without the option."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from bench import report
from bench.meter import Meter, Statement
from cloud.tls import Identity
from harness import Cluster, Database

NAME = "letters"
ROWS = 300_000
BAD_ROWS = 30
TURNS = 5
HEADINGS = ["Dead letters", "Off, CPU ms", "On, no bad row", f"On, {BAD_ROWS} bad rows"]

KEEP = {"on_bad_row": "dead_letter"}
VARIANTS = [("sound", {}), ("sound", KEEP), ("flawed", KEEP)]
COLUMNS = "id bigint PRIMARY KEY, name text, amount numeric(9, 2), at timestamptz"
EXISTING = f"CREATE TABLE copy ({COLUMNS}, CHECK (amount <> 'NaN'))"


def time_run(db: Database, table: str, options: dict[str, str], sink: dict[str, Any], set_up: str) -> float:
    db.sql(f"DROP TABLE IF EXISTS copy; {set_up}")
    db.create_job("j", {"table": table}, sink | {"mode": "append"}, options)
    seconds = Meter(db).time([Statement("SELECT rivet_run('j')")]).cpu
    db.sql("SELECT rivet_drop_job('j')")
    return seconds


def table(cluster: Cluster, _tls: Identity | None) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"\n{report.row(HEADINGS)}"
    yield report.row(["---", *["--:"] * 3])
    with cluster.create_database() as db:
        db.set({"client_min_messages": "error"})
        for name, amount in [
            ("sound", "i"),
            ("flawed", f"CASE i % {ROWS // BAD_ROWS} WHEN 1 THEN 'NaN' ELSE i + 0.0 END"),
        ]:
            db.sql(f"CREATE TABLE {name} ({COLUMNS})")
            db.sql(f"INSERT INTO {name} SELECT i, md5(i::text), {amount}, now() FROM generate_series(1, {ROWS}) i")
            db.sql(f"VACUUM {name}")
        for name, set_up in [("to a table", EXISTING), ("to Parquet", "")]:
            turns = []
            for _ in range(TURNS):
                sinks = [{"table": "copy"} if set_up else {"path": str(cluster.make_directory())} for _ in VARIANTS]
                turns.append([time_run(db, *each, sink, set_up) for each, sink in zip(VARIANTS, sinks, strict=True)])
            off, *others = map(median, zip(*turns, strict=True))
            yield report.row([name, f"{off * 1000:.0f}", *(f"{on / off:.2f}" for on in others)])
    cluster.drop_database(db.name)
