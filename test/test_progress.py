"""Watching a run: rivet.progress, notices and pg_stat_activity."""

import re
from datetime import timedelta

from cloud.faults import Stall
from harness import wait_until
from routes import Push
from test_runs import GATE, close_gate, waiting_workers


def await_notice(run, pattern):
    wait_until(lambda: any(re.fullmatch(pattern, notice) for notice in run.session.notices), what=pattern)


def test_counts_are_exact_while_a_run_waits_for_a_lock(db):
    db.set({"rivet.progress_interval": "50ms"})
    db.sql(
        "CREATE TABLE t AS SELECT generate_series(1, 1000) AS id; ANALYZE t;"
        "CREATE FUNCTION gate(id int) RETURNS int LANGUAGE plpgsql AS "
        f"'BEGIN IF id = 251 THEN PERFORM pg_advisory_xact_lock_shared({GATE}); END IF; RETURN id; END';"
        "CREATE VIEW a AS TABLE t LIMIT 7; CREATE VIEW b AS SELECT gate(id) AS id FROM t"
    )
    db.create_job("j's", {"tables": ["a", "b"]}, {"table": "copy_{table}"})
    keeper = close_gate(db)
    run = db.run_in_background("j's")
    (worker,) = wait_until(lambda: waiting_workers(db))

    now = db.row("TABLE rivet.progress")
    assert now[:5] == ("j's", "b", "copying", f"a lock of process {keeper.pid}", 257)
    assert (now.percent, now.tables_done, now.tables, now.pid) == (25, 1, 2, worker)
    assert now.run_id == db.last_run("j's").run_id
    assert db.value("SELECT query FROM pg_stat_activity WHERE pid = %s", [worker]) == "rivet job 'j''s': copying b"
    await_notice(
        run,
        rf"""job "j's": copying b \(table 2 of 2\), 257 rows at \d+/s, 25%, about \d+ s left, """
        rf"waiting for a lock of process {keeper.pid}",
    )
    await_notice(db.in_background("SELECT * FROM rivet_wait('j''s')"), """job "j's": copying b .*""")

    # Three quarters are left, so the time left grows three times as fast as the time taken.
    wait_until(lambda: db.value("SELECT time_left FROM rivet.progress") >= timedelta(seconds=1))
    later = db.row("SELECT *, clock_timestamp() - started_at AS taken FROM rivet.progress")
    assert later.time_left <= 3 * later.taken
    assert 257 // later.taken.total_seconds() <= later.rows_per_second <= 257 * 3

    keeper.close()
    assert run.result().rows_read == 1007
    wait_until(lambda: not db.sql("TABLE rivet.progress"))


def test_no_percent_past_the_estimate_and_no_notice_when_off(db):
    query = f"SELECT n, CASE n WHEN 5000 THEN pg_advisory_xact_lock_shared({GATE})::text END AS gate FROM many() n"
    db.sql("CREATE FUNCTION many() RETURNS SETOF int ROWS 10 LANGUAGE sql AS 'SELECT generate_series(1, 5000)'")
    db.create_job("j", {"query": query}, {"table": "copy"})
    close_gate(db)
    run = db.run_in_background("j")
    wait_until(lambda: waiting_workers(db))
    assert db.row("SELECT rows_read, percent, time_left FROM rivet.progress") == (4999, None, None)
    assert run.session.notices == []


def test_wait_for_a_service_is_told(db, bigquery, make_db):
    db.set({"rivet.progress_interval": "50ms"})
    route = Push(db, bigquery).create()
    bigquery.faults.add(Stall(30), on=route.call)
    run = db.run_in_background("j")
    await_notice(run, r'job "j": finishing t, \d+ rows at \d+/s, waiting for a service')
    assert db.value("SELECT bytes FROM rivet.progress") > 0
    assert make_db().sql("TABLE rivet.progress") == []


def test_job_can_read_its_own_progress(db):
    db.create_job("j", {"query": "SELECT job, phase FROM rivet.progress"}, {"table": "copy"})
    assert db.run("j").rows_written == 1
    assert db.sql("TABLE copy") == [("j", "copying")]
