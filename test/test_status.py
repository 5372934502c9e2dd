"""rivet.status, and what it and rivet.runs say after a crash."""

import os
import signal
from datetime import timedelta

import pytest

from cloud.faults import ALWAYS, Fail
from harness import wait_until
from harness.history import add_runs, create_jobs_with_a_run, explain_status, rows_read_from
from test_bigquery_load_faults import JOB, set_up
from test_every import CDC, CONTINUOUS, COPY, HOURLY, PRELOAD, await_copy, with_table
from test_pg_cron import SETTINGS as CRON_SETTINGS
from test_pg_cron import require_pg_cron
from test_runs import close_gate, start_gated_run, waiting_workers

SECRET = "s3cret"


def line(db, job="j"):
    return db.row("SELECT * FROM rivet.status WHERE job = %s", [job])


def lines(db):
    return db.sql("SELECT source_table, state, rows_written, sqlstate FROM rivet.status")


def test_line_follows_a_job_through_failure_pause_and_repair(db):
    with_table(db).create_job("j", {"TABLE": "t", "query": None}, COPY)
    assert line(db) == ("j", "t", "new", *[None] * 5, 0, *[None] * 5)
    db.run("j")
    good = line(db)
    assert (good.state, good.rows_written, good.error, good.remedy) == ("ok", 1, None, None)
    assert timedelta(0) <= db.value("SELECT now()") - good.last_success < timedelta(minutes=1)

    db.set({"rivet.history_limit": 1})
    db.sql("UPDATE rivet.standings SET current_as_of = current_as_of - interval '1 hour'")
    db.sql("ALTER TABLE t RENAME TO u")
    error = db.run_error("j")
    bad = line(db)
    assert (bad.state, bad.sqlstate, bad.last_success, bad.rows_written) == ("failed", "42P01", good.last_success, 1)
    assert bad.error.startswith(error.message) and "\n" not in bad.error
    assert bad.remedy == (error.hint or "Mend the cause, if it lasts, and then: SELECT rivet_run('j');")
    assert timedelta(hours=1) <= bad.lag < timedelta(minutes=61)

    db.sql("SELECT rivet_pause('j'); ALTER TABLE u RENAME TO t")
    assert (line(db).state, line(db).sqlstate) == ("paused", "42P01")
    db.sql(line(db).remedy)
    db.run("j")
    assert (line(db).state, line(db).error, line(db).lag < timedelta(minutes=1)) == ("ok", None, True)

    db.create_job("j", {"query": "TABLE t"}, COPY, replace=True)
    assert lines(db) == [("(query)", "new", None, None)]


def test_each_table_has_its_own_line(db):
    db.sql("CREATE SCHEMA s; CREATE TABLE s.a AS SELECT 1 AS id; CREATE TABLE s.b AS SELECT generate_series(1, 2) id")
    db.create_job("j", {"tables": ["s.*"]}, {"table": "public.{table}"})
    assert lines(db) == [(None, "new", None, None)]
    db.run("j")
    db.sql("ALTER TABLE a ADD CHECK (id < 5); INSERT INTO s.a VALUES (5); INSERT INTO s.b VALUES (5)")
    db.run_error("j")
    assert lines(db) == [("s.a", "failed", 1, "23514"), ("s.b", "ok", 3, None)]

    db.sql("DROP TABLE s.a; CREATE TABLE s.c AS SELECT 1 AS id")
    keeper = db.connect()
    keeper.sql("BEGIN; LOCK b")
    run = db.run_in_background("j")
    wait_until(lambda: waiting_workers(db))
    assert [row.state for row in lines(db)] == ["retrying", "running"]
    run.cancel()
    run.error()
    wait_until(lambda: lines(db) == [("s.b", "cancelled", 3, "57P01"), ("s.c", "cancelled", None, "57P01")])


def test_failing_secondary_sink_shows_until_it_catches_up(db):
    with_table(db).sql("CREATE TABLE spare (id int PRIMARY KEY, v text CONSTRAINT never CHECK (false))")
    db.create_job("j", {"table": "t"}, [COPY, {"table": "spare", "role": "secondary", "mode": "replace"}])
    db.run("j")
    assert lines(db) == [("t", "secondary failed", 1, "23514")]
    assert line(db).error.startswith('secondary sink "spare": ')
    db.sql("ALTER TABLE spare DROP CONSTRAINT never")
    db.run("j")
    assert lines(db) == [("t", "ok", 2, None)]


def test_dead_letters_are_counted_and_the_remedy_sends_them(db):
    with_table(db).sql("CREATE TABLE copy (id int PRIMARY KEY, v text CONSTRAINT never CHECK (false))")
    db.create_job("j", {"table": "t"}, COPY | {"mode": "upsert"}, {"on_bad_row": "dead_letter"})
    db.run("j")
    assert (line(db).state, line(db).dead_letters) == ("dead letters", 1)
    db.sql("ALTER TABLE copy DROP CONSTRAINT never")
    db.sql(line(db).remedy.split("then: ")[1])
    assert (line(db).state, line(db).dead_letters) == ("ok", 0)


def test_open_intent_is_in_doubt(db, bigquery):
    set_up(db, bigquery, "direct")
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    error = db.run_error(JOB)
    doubt = line(db, JOB)
    assert (doubt.state, doubt.remedy, "HINT" in doubt.error) == ("in doubt", error.hint, False)
    bigquery.faults.clear()
    db.run(JOB)
    assert line(db, JOB).state == "ok"


def test_owner_sees_all_monitor_no_values_and_others_nothing(db):
    owner, other = (db.connect(db.create_role()) for _ in range(2))
    monitor = db.connect(db.create_role(attributes="LOGIN IN ROLE pg_monitor"))
    db.sql(f"GRANT CREATE ON SCHEMA public TO PUBLIC; CREATE VIEW v AS SELECT '{SECRET}'::text::int AS id")
    db.sql("GRANT SELECT ON v TO PUBLIC")
    owner.create_job("j", {"table": "v"}, COPY)
    owner.run_error("j")
    assert SECRET in line(owner).error
    assert (line(monitor).state, line(monitor).sqlstate, SECRET in str(line(monitor))) == ("failed", "22P02", False)
    _, _, worker = start_gated_run(owner)
    assert monitor.column("SELECT pid FROM rivet.progress") == [worker]
    assert monitor.sql("TABLE rivet.runs") == monitor.sql("TABLE rivet.standings") == []

    other.sql(
        "CREATE FUNCTION tell(text) RETURNS boolean COST 0.0001 LANGUAGE plpgsql "
        "AS $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$"
    )
    for view in ("status", "progress", "runs", "history", "standings"):
        assert other.sql(f"SELECT FROM rivet.{view} WHERE tell(job)") == other.notices == []


@pytest.mark.parametrize("crash", ["kill", "immediate"])
def test_crashed_run_shows_as_failed_at_once(make_cluster, crash):
    cluster = make_cluster()
    db = cluster.create_database()
    _, _, worker = start_gated_run(db)
    assert (line(db, "gated").state, db.last_run("gated").status) == ("running", "running")
    if crash == "kill":
        with cluster.expect_crash():
            os.kill(worker, signal.SIGKILL)
    else:
        cluster.restart("immediate")
    db.reconnect()
    run = db.last_run("gated")
    assert (run.status, run.sqlstate, "crash" in run.error) == ("failed", "57P02", True)
    assert (lines(db), line(db, "gated").error) == ([("(query)", "failed", None, "57P02")], run.error)
    assert db.sql("TABLE rivet.progress") == []
    assert db.connect(db.create_role()).value("SELECT rivet.crash_of('gated', 1)") is None

    close_gate(db)
    db.run_in_background("gated")
    wait_until(lambda: waiting_workers(db))
    assert lines(db) == [("(query)", "retrying", None, "57P02")]

    # On a standby, the run may be going on in the primary.
    (cluster.data / "standby.signal").touch()
    cluster.restart("immediate")
    db.reconnect()
    assert (db.last_run("gated").status, lines(db)) == ("running", [("(query)", "failed", None, "57P02")])


def test_run_that_ended_after_our_snapshot_has_not_crashed(db):
    keeper, run, worker = start_gated_run(db)
    reader = db.connect()
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    keeper.close()
    run.result()
    wait_until(lambda: not db.sql("SELECT FROM pg_stat_activity WHERE pid = %s", [worker]))
    assert (reader.last_run("gated").status, line(reader, "gated").error) == ("running", None)


def test_next_run_lag_and_retained_wal_of_launched_jobs(make_cluster):
    cluster = make_cluster(PRELOAD)
    cluster.allow_cdc()
    db = with_table(cluster.create_database())
    db.create_job("j", {"table": "t"}, {"table": "hourly"}, HOURLY)
    db.create_job("broken", {"table": "missing"}, {"table": "never"}, HOURLY)
    db.create_job("live", CDC, COPY, CONTINUOUS)
    wait_until(lambda: line(db).state == "ok" and line(db).next_run)
    assert (line(db).schedule, line(db).retained_wal) == ("1 hour", None)
    assert abs(line(db).next_run - db.last_run("j").started_at - timedelta(hours=1)) < timedelta(seconds=30)
    retry = "SELECT next_run < now() + interval '3 minutes' FROM rivet.status WHERE job = 'broken'"
    wait_until(lambda: db.value(retry))
    assert db.connect(db.create_role()).sql("SELECT rivet.timetable()") == []

    # An idle job writes nothing, and yet does not fall behind.
    await_copy(db)
    stale = "SELECT lag = '0' FROM rivet.status JOIN rivet.standings USING (job) WHERE job = 'live' AND current_as_of"
    wait_until(lambda: db.column(f"{stale} < now() - interval '1.1 s'") == [True])
    assert (line(db, "live").state, line(db, "live").next_run) == ("running", None)
    activity = "SELECT state, query FROM pg_stat_activity WHERE backend_type = 'rivet continuous run'"
    wait_until(lambda: db.row(activity) == ("idle", "rivet job 'live': idle"))

    db.sql("SELECT rivet_pause('live'); SELECT rivet_pause('j')")
    wait_until(lambda: line(db).next_run is None)
    before = line(db, "live").retained_wal
    db.sql("SELECT pg_logical_emit_message(false, 'filler', repeat('x', 1000000))")
    assert 1_000_000 < line(db, "live").retained_wal - before < 2_000_000


def test_schedules_of_pg_cron_show(make_cluster):
    require_pg_cron()
    db = with_table(make_cluster(CRON_SETTINGS).connect())
    db.sql("CREATE EXTENSION rivet; CREATE EXTENSION pg_cron")
    db.create_job("j's", {"table": "t"}, COPY)
    commands = ["select * from RIVET_RUN( name => 'j''s')", "SELECT rivet_start('j''s')", "SELECT rivet_run('j')"]
    for minute, command in enumerate([*commands, commands[0]]):
        db.sql("SELECT cron.schedule(%s, %s)", [f"{minute} 0 30 2 *", command])
    db.sql("SELECT cron.alter_job(4, active => false)")
    assert line(db, "j's").schedule == "0 0 30 2 *, 1 0 30 2 *"
    assert line(db.connect(db.create_role(attributes="LOGIN IN ROLE pg_monitor")), "j's").schedule is None


def test_status_reads_one_run_for_each_line(db):
    jobs = 50
    create_jobs_with_a_run(db, jobs)
    add_runs(db, 100, "succeeded")
    add_runs(db, 1000, "failed", jobs=1)
    for statistics in ("SELECT", "ANALYZE"):
        db.sql(statistics)
        whole, one = explain_status(db), explain_status(db, "job = 'j0'")
        assert (whole["Plan"]["Actual Rows"], rows_read_from("history", whole["Plan"])) == (jobs, jobs)
        assert (one["Plan"]["Actual Rows"], rows_read_from("history", one["Plan"])) == (1, 1)
        assert rows_read_from("standings", whole["Plan"]) == jobs
    assert (line(db, "j0").state, line(db, "j0").last_success) == ("failed", line(db, "j1").last_success)
