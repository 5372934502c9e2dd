"""A run's life: its worker, its lock, its history, and the ways in which it can be stopped."""

import os
import signal
from datetime import timedelta

import pytest

from harness import wait_until

GATE = 7


@pytest.fixture
def job(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    db.create_job("j", {"table": "t"}, {"table": "copy"})


def create_gated_job(db, name="gated", options=None):
    """A job that waits while some session holds the advisory lock GATE."""
    query = f"SELECT 1 AS id FROM pg_advisory_xact_lock_shared({GATE})"
    db.create_job(name, {"query": query}, {"table": f"{name}_copy"}, options)


def close_gate(db):
    keeper = db.connect()
    keeper.sql("SELECT pg_advisory_lock(%s)", [GATE])
    return keeper


def waiting_workers(db):
    return db.column(
        "SELECT pid FROM pg_stat_activity "
        "WHERE backend_type = 'rivet run' AND datname = current_database() AND wait_event_type = 'Lock'"
    )


def start_gated_run(db):
    create_gated_job(db)
    keeper = close_gate(db)
    run = db.run_in_background("gated")
    wait_until(lambda: waiting_workers(db))
    return keeper, run, waiting_workers(db)[0]


def test_result_matches_history(db, job):
    result = db.run("j")
    assert (result.status, result.rows_read, result.rows_written) == ("succeeded", 2, 2)
    assert timedelta(0) < result.duration < timedelta(seconds=60)
    record = db.last_run("j")
    assert tuple(getattr(record, field) for field in result._fields) == tuple(result)
    assert record.error is None


def test_run_id_is_a_label_that_runs_may_share(db, job):
    for _ in range(2):
        assert db.value("SELECT run_id FROM rivet_run('j', run_id => 'night''ly')") == "night'ly"
    assert db.run("j").run_id != db.run("j").run_id
    assert db.column("SELECT number FROM rivet.runs WHERE run_id = 'night''ly' ORDER BY 1") == [1, 2]
    assert db.error("SELECT rivet_run('j', repeat('x', 128))").sqlstate == "42602"


def test_run_sends_only_committed_rows_and_survives_rollback(db, job):
    db.sql("BEGIN; INSERT INTO t VALUES (3, 'c')")
    db.run("j")
    db.sql("ROLLBACK")
    assert db.column("SELECT id FROM copy ORDER BY id") == [1, 2]
    assert db.last_run("j").status == "succeeded"


def test_failure_is_raised_and_recorded(db):
    db.create_job("j", {"table": "missing"}, {"table": "copy"})
    error = db.run_error("j")
    assert error.sqlstate == "42P01"
    record = db.last_run("j")
    assert (record.status, record.sqlstate) == ("failed", "42P01")
    assert error.message in record.error and error.hint in record.error


def test_notices_reach_the_caller(db):
    db.sql(
        "CREATE FUNCTION chatty(i int) RETURNS int LANGUAGE plpgsql AS "
        "$$BEGIN RAISE NOTICE '% %', i, repeat('x', 20000); RETURN i; END$$"
    )
    db.create_job("j", {"query": "SELECT chatty(i) FROM generate_series(1, 20) i"}, {"table": "copy"})
    db.run("j")
    assert [notice for notice in db.notices if "xxx" in notice] == [f"{i} {'x' * 20000}" for i in range(1, 21)]


def test_uncommitted_job_is_refused(db):
    error = db.error("""SELECT rivet_create_job('j', '{"table": "t"}', '{"table": "c"}'); SELECT rivet_run('j')""")
    assert error.sqlstate == "55000"
    assert "Commit" in error.hint


def test_running_job_cannot_be_run_or_changed(db):
    keeper, run, _ = start_gated_run(db)
    assert db.last_run("gated").status == "running"
    for call in ["rivet_run('gated')", "rivet_drop_job('gated')", "rivet_reset('gated')"]:
        assert db.error(f"SELECT {call}").sqlstate == "55P03"
    create_gated_job(db)  # Repeating the definition changes nothing, so it may.
    keeper.close()
    assert run.result().status == "succeeded"
    assert db.value("SELECT count(*) FROM rivet.runs") == 1


@pytest.mark.parametrize(
    ("function", "target", "sqlstate"),
    [("cancel", "caller", "57014"), ("cancel", "worker", "57014"), ("terminate", "worker", "57P01")],
)
def test_stopping_either_side_cancels_the_run(db, function, target, sqlstate):
    keeper, run, worker = start_gated_run(db)
    db.sql(f"SELECT pg_{function}_backend(%s)", [worker if target == "worker" else run.session.pid])
    assert run.error().sqlstate == sqlstate
    assert db.last_run("gated").status == "cancelled"
    keeper.close()
    assert db.run("gated").status == "succeeded"


def test_run_ends_with_its_caller(db):
    _, run, _ = start_gated_run(db)
    db.sql("SELECT pg_terminate_backend(%s)", [run.session.pid])
    wait_until(lambda: db.last_run("gated").status == "cancelled")
    assert waiting_workers(db) == []


def test_timeout_fails_the_run(db):
    create_gated_job(db, options={"timeout": "200ms"})
    close_gate(db)
    error = db.run_error("gated")
    assert error.sqlstate == "57014"
    assert "timeout" in error.message
    assert db.last_run("gated").status == "failed"


def test_worker_blocked_by_its_caller_is_a_deadlock(db, job):
    db.sql("SET deadlock_timeout = '50ms'; BEGIN; LOCK TABLE t")
    assert db.run_error("j").sqlstate == "40P01"
    db.sql("ROLLBACK")
    assert db.run("j").rows_written == 2


def test_deadlock_through_another_session(db, job):
    db.sql("CREATE TABLE other (); SET deadlock_timeout = '50ms'")
    db.sql("BEGIN; LOCK TABLE other")
    middle = db.in_background("BEGIN; LOCK TABLE t; LOCK TABLE other; COMMIT")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", [middle.session.pid]))
    assert db.run_error("j").sqlstate == "40P01"
    db.sql("ROLLBACK")
    middle.result()


def test_deadlock_between_two_callers(db, job):
    db.sql("CREATE TABLE u (id int)")
    db.create_job("k", {"table": "u"}, {"table": "copy_of_u"})
    db.sql("SET deadlock_timeout = '50ms'; BEGIN; LOCK TABLE u")
    other = db.in_background("SET deadlock_timeout = '1h'; BEGIN; LOCK TABLE t; SELECT rivet_run('k'); COMMIT")
    wait_until(lambda: waiting_workers(db.connect()))
    assert db.run_error("j").sqlstate == "40P01"
    db.sql("ROLLBACK")
    other.result()


def test_history_is_bounded(db, job):
    db.set({"rivet.history_limit": 2})
    for _ in range(4):
        db.run("j")
    assert db.column("SELECT number FROM rivet.runs ORDER BY number") == [3, 4]


def test_owner_settings_do_not_stop_a_run(db, job):
    db.set({"default_transaction_isolation": "serializable", "default_transaction_read_only": "on"})
    assert db.run("j").rows_written == 2


def test_job_keeps_its_search_path(db):
    db.sql("CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT 'sales' AS v; CREATE TABLE t AS SELECT 'public' AS v")
    db.sql("SET search_path = sales, public")
    db.create_job("j", {"table": "t"}, {"table": "copy"})
    db.sql("RESET search_path")
    db.run("j")
    assert db.column("SELECT v FROM sales.copy") == ["sales"]


def test_drop_keeps_the_target(db, job):
    db.run("j")
    db.sql("SELECT rivet_drop_job('j')")
    assert db.value("SELECT (SELECT count(*) FROM rivet.jobs) + (SELECT count(*) FROM rivet.runs)") == 0
    assert db.value("SELECT count(*) FROM copy") == 2


def test_runs_queue_for_worker_slots(make_cluster):
    db = make_cluster({"max_worker_processes": 2, "max_logical_replication_workers": 0}).create_database()
    names = [f"gated{i}" for i in range(6)]
    for name in names:
        create_gated_job(db, name)
    keeper = close_gate(db)
    runs = [db.run_in_background(name) for name in names]
    wait_until(lambda: len(waiting_workers(db)) == 2)
    keeper.close()
    assert [run.result().status for run in runs] == ["succeeded"] * 6


def test_crashed_run_is_marked_by_the_next(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    _, _, worker = start_gated_run(db)
    with cluster.expect_crash():
        os.kill(worker, signal.SIGKILL)
    db.reconnect()
    db.run("gated")
    assert db.sql("SELECT status, sqlstate FROM rivet.runs ORDER BY number") == [
        ("failed", "57P02"),
        ("succeeded", None),
    ]


def test_standby_refuses_to_run(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    create_gated_job(db)
    cluster.stop()
    (cluster.data / "standby.signal").touch()
    cluster.start()
    db.reconnect()
    error = db.run_error("gated")
    assert error.sqlstate == "25006"
    assert "primary" in error.hint
