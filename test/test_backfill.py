"""A backfill commits in steps, goes on after a failure, and is exact whatever happens between the steps.

RIVET_SEEDS=100-199 runs the model with other seeds.
"""

import os
import time
from collections import Counter
from random import Random

import psycopg
import pytest

from harness import wait_until
from harness.parquet_dataset import CURRENT_STATE, Dataset

FIRST, _, LAST = os.environ.get("RIVET_SEEDS", "0-3").partition("-")
ROWS = 2000
STEP = 200
KINDS = {
    "cdc": {"type": "cdc"},
    "incremental": {"type": "incremental"},
    "cursor": {"type": "incremental", "column": "id"},
}
COPY = {"table": "copy"}
APPEND = {"table": "copy", "mode": "append"}
WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'rivet run' AND datname = current_database()"


def create_table(db, partitioned=False, rows=ROWS):
    """40 rows fill a block."""
    db.set({"rivet.checkpoint_rows": STEP})
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, v int, pad text) {'PARTITION BY RANGE (id)' * partitioned}")
    for low in range(0, ROWS, 400) if partitioned else []:
        db.sql(f"CREATE TABLE t_{low} PARTITION OF t FOR VALUES FROM ({low}) TO ({low + 400})")
    db.sql("INSERT INTO t SELECT i, 0, repeat('x', 164) FROM generate_series(0, %s - 1) i", [rows])


def create_job(db, kind, sink=COPY, options=None, **source):
    db.create_job("j", {"table": "t", "replication": KINDS[kind], **source}, sink, options)


def stop_at(db, key, keyed=True):
    """Give the job an empty target that refuses one row, until go_on()."""
    db.sql(f"CREATE TABLE copy (id int {'PRIMARY KEY' * keyed}, v int, pad text, CONSTRAINT stop CHECK (id <> {key}))")
    assert db.run_error("j").sqlstate == "23514"


def go_on(db):
    db.sql("ALTER TABLE copy DROP CONSTRAINT stop")
    return db.run("j")


def rows(db, table):
    return db.sql(f"SELECT id, v FROM {table} ORDER BY id, v")


def percent(db):
    return db.value("SELECT backfill_percent FROM rivet.status")


@pytest.mark.parametrize("kind", KINDS)
def test_run_after_a_failure_does_only_the_rest(cdc_db, kind):
    db = cdc_db
    create_table(db)
    create_job(db, kind, APPEND if kind == "cursor" else COPY)
    stop_at(db, 1900)
    assert (len(rows(db, "copy")), percent(db)) == (1800, 90)
    assert "backfill is not finished" in str(db.sql("SELECT * FROM rivet_verify('j')"))
    assert not db.sql("SELECT * FROM rivet_check('j') c WHERE c::text LIKE '%%error%%'")

    # The cursor of the updated rows stays behind the rows that have been sent.
    db.sql("DELETE FROM t WHERE id = 1950; UPDATE t SET v = 1 WHERE id = 1960; INSERT INTO t VALUES (-1, 0)")
    db.sql("VACUUM FREEZE t")
    assert go_on(db).rows_read == 200 + (kind == "cdc")
    assert (rows(db, "copy"), percent(db), db.run("j").rows_read) == (rows(db, "t"), None, 0)


@pytest.mark.parametrize("kind", ["cdc", "incremental"])
def test_change_log_has_each_row_once_and_one_truncate_at_most(cdc_db, kind):
    db = cdc_db
    create_table(db)
    files, secondary = Dataset(db), Dataset(db)
    create_job(db, kind, [{"path": str(files.path)}, {"path": str(secondary.path), "role": "secondary"}])
    db.run("j")
    db.sql("UPDATE t SET v = 1 WHERE id = 7")
    db.run("j")
    for log in files, secondary:
        changes = log.query("SELECT __op, id, __pos, __seq FROM read_parquet({files}) ORDER BY __pos, __seq")
        assert [change[:2] for change in changes] == [*(("insert", i) for i in range(ROWS)), ("update", 7)]
        assert (len({change[2:] for change in changes}), len(log.files())) == (ROWS + 1, ROWS / STEP + 1)


@pytest.mark.parametrize("kind", ["cdc", "incremental"])
def test_rewrite_repeats_only_the_partition_under_way(cdc_db, kind):
    db = cdc_db
    create_table(db, partitioned=True)
    create_job(db, kind)
    stop_at(db, 1500)
    db.sql("CREATE INDEX backwards ON t (id DESC)")
    db.sql("CLUSTER t USING backwards")
    assert go_on(db).rows_read == 800
    assert rows(db, "copy") == rows(db, "t")
    assert any(" again" in notice for notice in db.notices)


def test_append_keeps_a_rewrite_waiting_and_never_repeats_a_row(db):
    create_table(db)
    create_job(db, "cursor", APPEND, {"max_rows_per_s": 4000})
    run = db.run_in_background("j")
    wait_until(lambda: percent(db))
    db.sql("VACUUM FULL t")
    run.result()
    assert rows(db, "copy") == rows(db, "t")

    db.sql("DROP TABLE copy; SELECT rivet_reset('j')")
    stop_at(db, 1000, keyed=False)
    db.sql("VACUUM FULL t")
    assert (db.run_error("j").hint, len(rows(db, "copy"))) == ("Empty the target and call rivet_reset().", 1000)


def test_partitions_may_come_and_go_between_steps(db):
    create_table(db, partitioned=True)
    create_job(db, "cursor", APPEND)
    db.sql("ALTER TABLE t DETACH PARTITION t_0")
    stop_at(db, 700)
    db.sql("ALTER TABLE t DETACH PARTITION t_1200; ALTER TABLE t ATTACH PARTITION t_0 FOR VALUES FROM (0) TO (400)")
    db.sql("ALTER TABLE copy DROP CONSTRAINT stop, ADD CONSTRAINT stop CHECK (id <> 1900)")
    db.run_error("j")
    db.sql("ALTER TABLE t ATTACH PARTITION t_1200 FOR VALUES FROM (1200) TO (1600)")
    go_on(db)
    assert rows(db, "copy") == rows(db, "t")


def test_copy_that_replaces_rows_is_all_at_once(cdc_db):
    db = cdc_db
    create_table(db)
    create_job(db, "cdc")
    db.run("j")
    db.sql("ALTER TABLE t ALTER v TYPE int USING 1; ALTER TABLE copy ADD CONSTRAINT stop CHECK (id + v <> 2000)")
    db.run_error("j")
    assert db.row("SELECT count(*), max(v) FROM copy") == (ROWS, 0)


def test_change_log_starts_over_all_at_once(db):
    create_table(db)
    files = Dataset(db)
    db.run(files.define({"table": "t", "replication": KINDS["incremental"]}))
    db.sql("SELECT rivet_reset('j')")
    db.run("j")
    assert len(files.files()) == ROWS / STEP + 1


def test_copy_that_is_upset_again_and_again_ends_in_one_step(cdc_db):
    db = cdc_db
    create_table(db)
    create_job(db, "cdc")
    stop_at(db, 1000)
    for number in 1, 2, 3:
        db.sql(f"ALTER TABLE t ALTER v TYPE int USING {number}")
        db.run_error("j")
    assert db.column("SELECT DISTINCT v FROM copy") == [2]
    go_on(db)
    assert rows(db, "copy") == rows(db, "t")


def test_failing_table_and_failing_secondary_stop_no_backfill(cdc_db):
    db = cdc_db
    create_table(db)
    db.sql("CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id); CREATE TABLE u_copy (LIKE u, CHECK (false))")
    db.create_job("j", {"tables": ["u", "t"], "replication": KINDS["cdc"]}, {"table": "{table}_copy"})
    assert "1 of 2 tables failed" in db.run_error("j").message
    assert rows(db, "t_copy") == rows(db, "t")

    db.sql("CREATE TABLE second (LIKE t INCLUDING ALL, CONSTRAINT stop CHECK (id <> 900))")
    db.create_job(
        "k", {"table": "t", "replication": KINDS["incremental"]}, [COPY, {"table": "second", "role": "secondary"}]
    )
    db.run("k")
    assert (len(rows(db, "copy")), sum("secondary sink" in notice for notice in db.notices)) == (ROWS, 1)
    db.sql("ALTER TABLE second DROP CONSTRAINT stop; UPDATE t SET v = 1 WHERE id = 1500")
    assert (db.run("k").rows_written, rows(db, "second")) == (1 + 1200, rows(db, "t"))


def test_dead_letters_of_all_steps_stand(db):
    create_table(db)
    db.sql("CREATE TABLE copy (LIKE t INCLUDING ALL, CONSTRAINT odd CHECK (id % 300 <> 0))")
    create_job(db, "incremental", options={"on_bad_row": "dead_letter"})
    db.run("j")
    assert db.value("SELECT count(*) FROM rivet.dead_letters") == 7
    db.sql("ALTER TABLE copy DROP CONSTRAINT odd")
    db.sql("SELECT rivet_retry('j')")
    assert rows(db, "copy") == rows(db, "t")


def test_plan_with_an_index_steps_only_if_it_reads_much(db):
    create_table(db, rows=20_000)
    db.sql("ANALYZE t")
    db.set({"rivet.checkpoint_rows": 1000})
    for job, where, count, steps in ("few", "id < 10", 10, 1), ("many", "id >= 16000", 4000, 4):
        files = Dataset(db)
        files.define({"table": "t", "where": where, "replication": KINDS["incremental"]}, job)
        assert "Index" in str(db.sql(f"EXPLAIN SELECT * FROM t WHERE {where}"))
        db.run(job)
        assert (len(set(files.ids())), len(files.ids()), len(files.files())) == (count, count, steps)


def xmins(db):
    query = "SELECT backend_xmin::text::bigint FROM pg_stat_activity WHERE datname = %s AND backend_xmin IS NOT NULL"
    return db.column(query, [db.name])


def test_vacuum_and_the_slot_move_on_while_a_slow_copy_runs(cdc_db):
    db = cdc_db
    create_table(db, rows=40_000)
    db.set({"rivet.checkpoint_rows": 10_000, "rivet.checkpoint_interval": "10ms"})
    create_job(db, "cdc", options={"max_rows_per_s": 2000})
    run = db.run_in_background("j")
    wait_until(lambda: percent(db))
    xid, lsn = db.row("SELECT pg_current_xact_id()::xid::text::bigint, pg_current_wal_lsn()::text")
    confirmed = "SELECT confirmed_flush_lsn > %s FROM pg_replication_slots WHERE database = current_database()"
    wait_until(lambda: min(xmins(db)) > xid and db.value(confirmed, [lsn]))
    assert 0 < percent(db) <= db.value("SELECT percent FROM rivet.progress") < 100
    run.cancel()
    run.error()


@pytest.mark.parametrize(
    ("statement", "lets_go"),
    [
        ("SELECT rivet_run('j')", True),
        ("SELECT status FROM rivet_run('j')", True),
        ("SELECT rivet_run('j'), (SELECT count(*) FROM t)", False),
        ("SELECT rivet_run(job) FROM rivet.jobs", False),
        ("DO $$DECLARE r record; BEGIN FOR r IN SELECT rivet_run('j') LOOP END LOOP; END$$", False),
        ("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT rivet_run('j')", False),
        ("BEGIN; DECLARE c CURSOR FOR TABLE t; SELECT rivet_run('j')", False),
    ],
)
def test_caller_keeps_its_snapshot_only_if_it_may_use_it(db, statement, lets_go):
    create_table(db, rows=1)
    db.create_job("j", {"table": "t"}, COPY, {"max_rows_per_s": 0.001})
    run = db.in_background(statement)
    wait_until(lambda: db.column("SELECT waiting_for FROM rivet.progress") == ["the rate limit"])
    holds = "SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE query = %s AND wait_event_type = 'Extension'"
    assert wait_until(lambda: db.column(holds, [statement])) == [not lets_go]
    run.cancel()
    assert run.error().sqlstate == "57014"


def test_frozen_row_whose_xid_has_come_round_is_copied(make_cluster):
    cluster = make_cluster()
    cluster.allow_cdc()
    db = cluster.create_database()
    create_table(db, rows=1000)
    start = db.value("SELECT pg_current_xact_id()::text::bigint")
    insert = "INSERT INTO t VALUES (i, 0, repeat('x', 164))"
    db.sql(f"DO $$BEGIN FOR i IN 1000..{ROWS - 1} LOOP {insert}; COMMIT; END LOOP; END$$")
    db.sql("VACUUM FREEZE")
    cluster.set_next_xid(1, start + 1)
    db.reconnect()
    create_job(db, "cdc")
    stop_at(db, 500)
    db.sql("DO $$BEGIN FOR i IN 1..1000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END$$")
    go_on(db)
    assert (len(rows(db, "copy")), rows(db, "copy")) == (ROWS, rows(db, "t"))


# The rate limit


@pytest.mark.parametrize("limit", [{"max_rows_per_s": 4000}, {"max_mb_per_s": 0.5, "max_rows_per_s": 1e6}])
def test_rate_limit_holds_for_any_job(db, limit):
    create_table(db)
    db.create_job("j", {"query": "TABLE t"}, COPY, limit)
    assert db.run("j").duration.total_seconds() > 0.4
    assert "max_mb_per_s" in db.create_job_error("k", {"table": "t"}, COPY, {"max_mb_per_s": 0}).text


def test_workers_share_the_rate_limit(db):
    create_table(db, rows=60_000)
    files = Dataset(db)
    db.create_job("j", {"table": "t"}, {"path": str(files.path)}, {"parallel": 3, "max_rows_per_s": 40_000})
    run = db.run_in_background("j")
    wait_until(lambda: db.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel worker'"))
    assert (run.result().duration.total_seconds() > 1.4, len(files.ids())) == (True, 60_000)


def test_rate_limit_does_not_hold_up_changes(cdc_db):
    create_table(cdc_db, rows=0)
    create_job(cdc_db, "cdc", options={"max_rows_per_s": 10, "timeout": "30s"})
    cdc_db.run("j")
    cdc_db.sql("INSERT INTO t SELECT generate_series(1, 1000)")
    assert cdc_db.run("j").rows_read == 1000


# A model


class Model:
    """Random work beside runs that are killed at random, until one has finished."""

    def __init__(self, db, seed):
        self.db = db
        self.random = Random(seed)
        self.kind = ["cdc", "incremental"][seed % 2]
        self.partitioned = seed % 4 >= 2
        self.files = Dataset(db)
        self.version = 0
        self.moves_rows = self.random.random() < 0.5
        create_table(db, self.partitioned)
        db.set({"rivet.checkpoint_rows": 100})
        self.slow = db.connect()
        for session in db, self.slow:
            session.sql("SET lock_timeout = '20ms'")
        create_job(db, self.kind, [COPY, {"path": str(self.files.path)}], {"max_rows_per_s": 20_000})

    def statement(self):
        self.version += 1
        some = f"id % 97 = {self.random.randrange(97)}"
        leaf = f"t_{self.random.randrange(5) * 400}" if self.partitioned else "t"
        choices = [f"UPDATE t SET v = {self.version} WHERE {some}"] * 3 + [f"DELETE FROM t WHERE {some}"] * 2
        choices += [f"INSERT INTO t SELECT id, {self.version} FROM ids WHERE {some} ON CONFLICT DO NOTHING"] * 2
        choices += ["VACUUM t", "VACUUM FREEZE t"]
        choices += [f"VACUUM FULL {leaf}", f"CLUSTER {leaf} USING {leaf}_pkey"] * self.moves_rows
        return self.random.choice(choices)

    def work(self):
        """One session's transactions span steps."""
        statement = self.statement()
        is_slow = self.random.random() < 0.2 and not statement.startswith(("VACUUM", "CLUSTER"))
        print(statement, "-- slow" * is_slow)
        try:
            if is_slow:
                self.slow.sql(self.random.choice(["COMMIT", "COMMIT", "ROLLBACK"]) + f"; BEGIN; {statement}")
            else:
                self.db.sql(statement)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            self.slow.sql("ROLLBACK")

    def run_until_killed(self):
        run = self.db.run_in_background("j")
        before = percent(self.db)
        while not run.done() and (percent(self.db) == before or self.random.random() < 0.7):
            self.work()
            if self.db.sql("SELECT pid FROM rivet.progress WHERE waiting_for LIKE '%%lock%%'"):
                self.slow.sql("COMMIT")
        time.sleep(self.random.random() * 0.01)
        print("-- killed at", percent(self.db))
        self.db.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM ({WORKER}) worker")
        try:
            run.result()
        except psycopg.OperationalError:
            return False
        finally:
            run.close()
        return True

    def play(self):
        self.db.sql("CREATE TABLE ids AS SELECT id FROM t")
        while not self.run_until_killed():
            self.work()
        self.slow.sql("COMMIT")
        self.db.run("j")

        source = rows(self.db, "t")
        living = {key for key, _ in source}
        for target in rows(self.db, "copy"), self.files.query(f"SELECT id, v FROM ({CURRENT_STATE}) ORDER BY id"):
            assert [row for row in target if self.kind == "cdc" or row[0] in living] == source
        versions = Counter(self.files.query("SELECT id, v FROM read_parquet({files}) WHERE v IS NOT NULL"))
        assert self.moves_rows or max(versions.values()) == 1


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_killed_backfill_ends_exact(cdc_db, seed):
    Model(cdc_db, seed).play()
