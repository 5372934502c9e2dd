"""The tables of a job wait for their sinks together, and no bookmark moves before its rows are durable."""

import pytest

from cloud.faults import ALWAYS, Fail
from cloud.zerobus import StopAcks
from harness import wait_until
from harness.zerobus_job import connect, sink

INCREMENTAL = {"type": "incremental"}
SLOW = {"table": "s.t2", "where": "pg_sleep(600) IS NOT NULL"}


def make(db, count=3):
    db.sql("CREATE SCHEMA s")
    for number in range(count):
        db.sql(f"CREATE TABLE s.t{number} (id int PRIMARY KEY); INSERT INTO s.t{number} VALUES ({number})")


def to_lake(db, zerobus, tables=("s.*",), replication=INCREMENTAL, **settings):
    connect(db, zerobus)
    source = {"tables": list(tables), "replication": replication}
    db.create_job("j", source, sink(table="main.default.{table}", **settings))


def to_files(db, tables):
    root = db.cluster.make_directory()
    db.create_job("j", {"tables": tables, "replication": INCREMENTAL}, {"path": f"{root}/{{table}}"})
    return root


def files(root):
    return sorted(file.relative_to(root).parts[0] + file.suffix for file in root.rglob("*") if file.is_file())


def bookmarked(db):
    return db.column("SELECT source_table FROM rivet.bookmarks ORDER BY 1")


def start_until(db, wait_event):
    db.sql("SELECT rivet_start('j')")
    query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"
    wait_until(lambda: db.sql(query, [wait_event]), what=wait_event)


def cancel(db):
    db.sql("SELECT rivet_cancel('j')")
    wait_until(lambda: db.last_run("j").status == "cancelled")


@pytest.mark.parametrize("kind", ["incremental", "cdc"])
def test_later_tables_are_sent_while_the_first_awaits_its_acknowledgement(cdc_db, zerobus, kind):
    db = cdc_db
    make(db)
    to_lake(db, zerobus, replication={"type": kind}, mode="changes", server_ack_timeout="10min")
    db.run("j")
    first = "SELECT value, state FROM rivet.bookmarks WHERE source_table = 's.t0'"
    bookmark, sent = db.sql(first), len(zerobus.calls("batch"))

    db.sql("".join(f"INSERT INTO s.t{number} VALUES (9);" for number in range(3)))
    zerobus.faults.add(StopAcks(), on="batch")
    db.sql("SELECT rivet_start('j')")
    wait_until(lambda: len(zerobus.calls("batch")) == sent + 3, what="all three tables' rows")
    cancel(db)
    assert db.sql(first) == bookmark

    db.run("j")
    assert db.last_run("j").table_rows["s.t0"] == 1


def test_failure_of_a_pending_table_is_its_own(db, zerobus):
    make(db)
    to_lake(db, zerobus)
    zerobus.faults.add(Fail("FAILED_PRECONDITION"), on="batch", nth=2)
    error = db.run_error("j")
    (failed,) = db.column("SELECT source_table FROM rivet.standings WHERE failed")
    others = [table for table in ("s.t0", "s.t1", "s.t2") if table != failed]
    assert error.message.startswith(f'1 of 3 tables failed; the first, "{failed}"')
    assert (bookmarked(db), db.last_run("j").table_rows) == (others, dict.fromkeys(others, 1))


def test_pending_tables_are_bounded_and_hand_on_their_connections(db, zerobus):
    make(db, 36)
    to_lake(db, zerobus)
    assert db.run("j").rows_written == len(zerobus.streams) == 36
    assert zerobus.streams[1].opened < zerobus.streams[0].half_closed < zerobus.streams[32].opened
    assert len({stream.connection for stream in zerobus.streams}) <= 32


def test_pending_table_is_sent_again_after_a_lost_call(db, zerobus):
    make(db)
    to_lake(db, zerobus)
    zerobus.faults.add(Fail("UNAVAILABLE"), on="batch", times=3)
    db.run("j")
    assert [zerobus.table(f"main.default.t{number}").column("id") for number in range(3)] == [[0], [1], [2]]


def test_insert_all_moves_only_the_bookmarks_of_tables_that_landed(db, bigquery):
    make(db)
    bigquery.create_server(db, "bq")
    target = {"server": "bq", "dataset_id": "d", "table_id": "{table}", "method": "insert_all"}
    for number in range(3):
        bigquery.create_table("d", f"t{number}", {"id": "INT64"})
    db.create_job("j", {"tables": ["s.*"], "replication": INCREMENTAL}, target)
    bigquery.faults.add(Fail(400), on="insertAll", containing='"id":1', times=ALWAYS)
    db.run_error("j")
    assert bookmarked(db) == ["s.t0", "s.t2"]


def test_tables_commit_before_one_that_may_take_long(db):
    make(db, 2)
    db.sql("CREATE TABLE s.t2 (id int PRIMARY KEY, v text); ALTER TABLE s.t2 ALTER v SET STORAGE EXTERNAL")
    db.sql("INSERT INTO s.t2 VALUES (1, repeat('x', 17000000))")
    root = to_files(db, ["s.t0", "s.t1", SLOW])
    start_until(db, "PgSleep")
    cancel(db)
    assert (bookmarked(db), files(root)) == (["s.t0", "s.t1"], ["t0.parquet", "t1.parquet"])


def test_cancel_leaves_nothing_of_pending_files(db):
    make(db)
    root = to_files(db, ["s.t0", "s.t1", SLOW])
    start_until(db, "PgSleep")
    assert files(root) == ["t0", "t1"]
    cancel(db)
    assert (bookmarked(db), files(root)) == ([], [])


@pytest.mark.parametrize("target", ["files", "tables"])
def test_run_waits_for_a_synchronous_standby(make_cluster, target):
    """And shows no file before the standby has its intent."""
    with make_cluster({"synchronous_standby_names": "absent"}).connect() as admin:
        admin.sql("SET synchronous_commit = local; CREATE EXTENSION rivet")
        make(admin)
        root = to_files(admin, ["s.*"])
        if target == "tables":
            admin.sql("SELECT rivet_drop_job('j')")
            admin.create_job("j", {"tables": ["s.*"]}, {"table": "public.{table}"})
        start_until(admin, "SyncRep")
        assert not list(root.rglob("*.parquet"))


def test_a_connection_is_not_handed_on_past_the_servers_limit_of_streams(db, zerobus):
    """The stand-in, like any server on gRPC's core, counts a stream until its application has let go of it."""
    db.set({"rivet.checkpoint_rows": 1})
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text) WITH (fillfactor = 10)")
    db.sql("INSERT INTO t SELECT i, repeat('x', 600) FROM generate_series(1, 130) i; ANALYZE t")
    sink = {"server": zerobus.create_server(db, "lake"), "table": "main.default.t", "mode": "append"}
    db.create_job("j", {"table": "t", "replication": {"type": "incremental"}}, sink | {"max_ack_retries": 0})
    assert db.run("j").rows_written == 130
    assert len(zerobus.calls("batch")) > 100
