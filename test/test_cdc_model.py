"""Whatever happens to a table between and during runs, each sink's current state comes to equal it.

RIVET_SEEDS=100-199 runs other seeds, and RIVET_SINKS=postgres,parquet is quicker at it.
A failure's output lists every statement.
"""

import os
import time
from random import Random

import psycopg
import pytest

from cdc_model import Source
from harness import wait_until
from harness.parquet_dataset import CURRENT_STATE, Dataset

FIRST, _, LAST = os.environ.get("RIVET_SEEDS", "0-2").partition("-")
ROUNDS = 8


def make_sinks(db, bigquery, zerobus):
    """By name: each sink's definition, and a function from a select list to its current rows."""
    bigquery.create_server(db, "bigquery")
    zerobus.create_server(db, "lake")
    zerobus.ack_delay = zerobus.workspace.pending_polls = 0
    files = Dataset(db)

    def in_bigquery(method, mode):
        table = f"{method}_{mode}"
        sink = {"server": "bigquery", "dataset_id": "shop", "table_id": table, "method": method, "mode": mode}
        return sink, lambda columns: [row.values() for row in bigquery.query(f"SELECT {columns} FROM shop.{table}")]

    def in_files(columns):
        """A column that no row has had yet is in no file."""
        empty = ", ".join(f"NULL AS {column}" for column in columns.split(", "))
        state = f"({CURRENT_STATE}) UNION ALL BY NAME (SELECT {empty} WHERE false)"
        return files.query(f"SELECT {columns} FROM ({state})") if files.files() else []

    return {
        "postgres": ({"table": "target"}, lambda columns: db.sql(f"SELECT {columns} FROM target")),
        "parquet": ({"path": str(files.path), "mode": "changes"}, in_files),
        "load": in_bigquery("load", "changes"),
        "write": in_bigquery("write", "changes"),
        "insert_all": in_bigquery("insert_all", "changes"),
        "load_upsert": in_bigquery("load", "upsert"),
        "write_upsert": in_bigquery("write", "upsert"),
        "zerobus": (
            {"server": "lake", "table": "main.default.t", "mode": "changes"},
            lambda columns: [row.values() for row in zerobus.sql(f"SELECT {columns} FROM main.default.t")],
        ),
    }


def brief(rows):
    """Rows in order, with the ends of each long value, which differ if anything does."""
    cut = [[f"{v[:6]}..{len(v)}..{v[-6:]}" if isinstance(v, str) and len(v) > 20 else v for v in row] for row in rows]
    return sorted(cut, key=lambda row: row[0])


class Model:
    """Two jobs share the sinks, so that each goes at its own pace."""

    def __init__(self, db, seed, sinks):
        self.db = db
        self.random = Random(seed)
        self.sinks = sinks

        # Zerobus refuses to widen an integer.
        if seed % 3 == 2:
            sinks.pop("zerobus", None)
        self.source = Source(db, self.random, partitioned=seed % 2 == 1, widens_integers="zerobus" not in sinks)
        db.set({"rivet.checkpoint_rows": 4})
        names = self.random.sample(list(sinks), len(sinks))
        split = self.random.randint(1, len(names) - 1)
        self.jobs = {"j": names[:split], "k": names[split:]}
        source = {"table": "t", "where": self.source.where, "replication": {"type": "cdc"}}
        for job, members in self.jobs.items():
            print(f"-- job {job}: {members}, where {self.source.where}")
            db.create_job(job, source, [sinks[name][0] for name in members])

    def finish(self, query):
        def is_done():
            self.source.unblock()
            return query.done()

        wait_until(is_done, what="a statement that only open transactions hold up")
        try:
            return query.result()
        finally:
            query.close()

    def start(self, job, how):
        print(f"-- run {job}, {how}")
        return self.db.run_in_background(job)

    def run_and_compare(self, job):
        """An open transaction that ends during the run may be missed, so then it runs again."""
        for _ in range(len(self.source.sessions) + 1):
            before = [session.is_open for session in self.source.sessions]
            self.finish(self.start(job, "to compare"))
            if before == [session.is_open for session in self.source.sessions]:
                break
        columns, rows = self.source.state()
        for name in self.jobs[job]:
            assert brief(self.sinks[name][1](", ".join(columns))) == brief(rows), f"{name} differs in {columns}"

    def run_beside_work(self, job):
        run = self.start(job, "beside work")
        for _ in range(10):
            self.source.work(1)
            time.sleep(self.random.random() * 0.01)
        self.finish(run)

    def cancel_run(self, job):
        run = self.start(job, "to be cancelled")
        time.sleep(self.random.random() ** 2 * 0.2)
        run.cancel()
        try:
            self.finish(run)
        except psycopg.errors.QueryCanceled:
            workers = "SELECT FROM pg_stat_activity WHERE backend_type = 'rivet run'"
            wait_until(lambda: not self.db.sql(workers), what="the cancelled run to end")

    def restart_during_run(self, job):
        mode = self.random.choice(["fast", "immediate"])
        self.start(job, f"until a restart ({mode})")
        time.sleep(self.random.random() ** 2 * 0.2)
        self.db.cluster.restart(mode)
        self.source.reconnect()

    def run_after_each_upheaval(self, job):
        """One at a time, since the copy that one causes would hide a missing copy for another."""
        session = self.source.sessions[0]
        self.run_and_compare(job)
        for upheaval in self.random.sample(session.upheavals(), len(session.upheavals())):
            session.insert()
            upheaval()
            session.update()
            self.run_and_compare(job)

    def play(self):
        events = {self.run_and_compare: 5, self.run_beside_work: 3, self.cancel_run: 2, self.restart_during_run: 1}
        for event in self.random.choices(list(events), list(events.values()), k=ROUNDS):
            self.source.work(self.random.choice([3, 15, 40]))
            event(self.random.choice(list(self.jobs)))
        self.source.end_transactions()
        self.run_after_each_upheaval(min(self.jobs, key=lambda job: len(self.jobs[job])))
        for job in self.jobs:
            self.run_and_compare(job)


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_every_sink_equals_the_table(cdc_db, bigquery, zerobus, seed):
    sinks = make_sinks(cdc_db, bigquery, zerobus)
    chosen = os.environ.get("RIVET_SINKS", ",".join(sinks)).split(",")
    Model(cdc_db, seed, {name: sinks[name] for name in chosen}).play()
