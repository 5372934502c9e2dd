"""The load method is exactly once, and leaves nothing behind, whatever goes wrong."""

import json
import os
import signal

import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Stall
from harness.bigquery_job import JOB, define_load, incremental, leftovers, stored
from harness.process import wait_until

SIX = [1, 2, 3, 4, 5, 6]

# Each way into the table, with the call that submits the job that changes it.
SUBMISSIONS = {"direct": "upload.put", "bucket": "jobs.insert", "split": "jobs.insert"}
every_route = pytest.mark.parametrize("route", SUBMISSIONS)


def set_up(db, bigquery, route):
    bigquery.create_server(db, "bigquery")
    if route == "bucket":
        db.sql("ALTER SERVER bigquery OPTIONS (ADD staging_uri 'gs://bucket/staging')")
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 6)")
    split = {"partition_by": "RANGE_BUCKET(id, GENERATE_ARRAY(0, 10, 2))", "max_partitions_per_job": 2}
    define_load(db, incremental(), mode="append", **split if route == "split" else {})


def assert_six_rows_once(db, bigquery):
    db.run(JOB)
    bigquery.release_jobs()
    assert (stored(bigquery, "id"), leftovers(db, bigquery)) == (SIX, [])


def final_job_id(db):
    wait_until(lambda: db.sql("TABLE rivet.intents"))
    return json.loads(db.value("SELECT intent FROM rivet.intents"))["job"]


@every_route
def test_last_step_fails(db, bigquery, route):
    set_up(db, bigquery, route)
    bigquery.fail_jobs("invalid", "no good", kind="query" if route == "split" else "load")
    assert "no good" in db.run_error(JOB).detail
    assert (stored(bigquery, "id"), db.sql("TABLE rivet.bookmarks"), leftovers(db, bigquery)) == ([], [], [])
    assert_six_rows_once(db, bigquery)


@every_route
def test_lost_reply(db, bigquery, route):
    set_up(db, bigquery, route)
    lost = bigquery.faults.add(LostReply(), on=SUBMISSIONS[route])
    assert_six_rows_once(db, bigquery)
    assert (lost.fired, len(bigquery.jobs)) == (1, 2 if route == "split" else 1)


@pytest.mark.parametrize("route", ["direct", "bucket"])
@pytest.mark.parametrize("then", ["SELECT rivet_run('j')", "SELECT rivet_drop_job('j')"])
def test_unknown_outcome_is_kept_until_it_is_known(db, bigquery, route, then):
    set_up(db, bigquery, route)
    bigquery.faults.add(Fail(503), on="jobs.get", times=ALWAYS)
    db.run_error(JOB)
    db.error(then)
    intent = db.value("SELECT intent FROM rivet.intents")
    assert ("upload_id" in intent, "http" in intent, db.sql("TABLE rivet.bookmarks")) == (False, False, [])
    bigquery.faults.clear()
    db.sql(then)
    assert (stored(bigquery, "id"), len(bigquery.jobs), leftovers(db, bigquery)) == (SIX, 1, [])


@every_route
def test_job_that_was_still_on_its_way_cannot_start_late(db, bigquery, route):
    set_up(db, bigquery, route)
    bigquery.faults.add(Stall(1.5), on=SUBMISSIONS[route])
    run = db.run_in_background(JOB)
    late = bigquery.wait_for(SUBMISSIONS[route])
    assert db.sql("TABLE rivet.intents")
    run.cancel()
    assert run.error().sqlstate == "57014"
    db.run(JOB)
    wait_until(lambda: late.status is not None)
    assert_six_rows_once(db, bigquery)


def test_killed_just_after_submitting(make_cluster, bigquery):
    cluster = make_cluster()
    for route in SUBMISSIONS:
        db = cluster.create_database()
        bigquery.store.datasets.clear()
        bigquery.jobs.clear()
        set_up(db, bigquery, route)
        bigquery.hold_jobs = True
        db.run_in_background(JOB)
        job_id = final_job_id(db)
        wait_until(lambda: bigquery.jobs)
        with cluster.expect_crash():
            os.kill(db.value("SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'rivet%'"), signal.SIGKILL)
        db.reconnect()
        bigquery.hold_jobs = False
        assert_six_rows_once(db, bigquery)
        # The split load was still filling its staging table, so its rows were read again.
        assert (job_id in db.last_run(JOB).remote_jobs) == (route != "split")
        cluster.take_log()


def test_cancelled_swap_is_awaited_by_the_next_run(db, bigquery):
    set_up(db, bigquery, "split")
    bigquery.faults.add(Stall(), on="jobs.get", nth=2)
    run = db.run_in_background(JOB)
    bigquery.wait_for("jobs.get", 2)
    run.cancel()
    run.error()
    assert final_job_id(db) in bigquery.jobs
    assert_six_rows_once(db, bigquery)
    assert (len(bigquery.jobs), db.last_run(JOB).rows_read, db.last_run(JOB).rows_landed) == (2, 0, 6)


@pytest.mark.parametrize("route", ["direct", "bucket"])
def test_nothing_shows_if_the_intent_cannot_be_stored(db, bigquery, route):
    set_up(db, bigquery, route)
    db.sql("ALTER TABLE rivet.intents ADD CHECK (false)")
    assert db.run_error(JOB).sqlstate == "23514"
    assert (bigquery.jobs, leftovers(db, bigquery)) == ({}, [])


@every_route
def test_account_that_may_start_no_job_leaves_no_intent(db, bigquery, route):
    set_up(db, bigquery, route)
    for call in ("upload.begin", "jobs.insert"):
        bigquery.faults.add(Fail(403, reason="accessDenied"), on=call, times=ALWAYS)
    assert ("jobUser" in db.run_error(JOB).hint, leftovers(db, bigquery)) == (True, [])


def test_bookmark_does_not_pass_rows_that_a_load_lost(db, bigquery):
    set_up(db, bigquery, "direct")
    bigquery.rows_lost_by_loads = 1
    assert "took 5 of the 6 rows" in db.run_error(JOB).message
    assert (db.sql("TABLE rivet.bookmarks"), leftovers(db, bigquery)) == ([], [])


def test_daily_quota(db, bigquery):
    set_up(db, bigquery, "direct")
    db.run(JOB)
    bookmarks = db.sql("TABLE rivet.bookmarks")
    db.sql("INSERT INTO t VALUES (7)")
    bigquery.fail_jobs("quotaExceeded", times=ALWAYS)
    error = db.run_error(JOB)
    assert ("1,500" in error.hint, "less often" in error.hint, len(bigquery.jobs)) == (True, True, 2)
    assert db.sql("TABLE rivet.bookmarks") == bookmarks


def test_refused_staging_table_leaves_no_file(db, bigquery):
    set_up(db, bigquery, "bucket")
    db.run(JOB)
    db.sql("SELECT rivet_reset('j')")
    bigquery.faults.add(Fail(403, reason="accessDenied"), on="tables.insert")
    assert "bigquery.tables.create" in db.run_error(define_load(db, mode="replace")).hint
    assert (stored(bigquery, "id"), leftovers(db, bigquery)) == (SIX, [])


def test_staged_files_outlive_a_job_that_failed_by_chance(db, bigquery):
    set_up(db, bigquery, "bucket")
    bigquery.create_table("shop", "t", {"id": "INT64"})
    define_load(db, mode="replace")
    fault = bigquery.fail_jobs("backendError", kind="load")
    assert_six_rows_once(db, bigquery)
    assert (fault.fired, len(bigquery.storage.calls("upload.begin"))) == (1, 1)


def test_corrupted_file_is_not_loaded(db, bigquery):
    set_up(db, bigquery, "bucket")
    bigquery.storage.corrupt_uploads = True
    assert "CRC32C" in db.run_error(JOB).text
    assert (bigquery.jobs, leftovers(db, bigquery)) == ({}, [])


def test_failed_clean_up_is_a_warning_and_is_made_up_for(db, bigquery):
    set_up(db, bigquery, "bucket")
    bigquery.storage.faults.add(Fail(403), on="objects.list")
    db.run(JOB)
    assert (stored(bigquery, "id"), len(leftovers(db, bigquery)), len(db.notices)) == (SIX, 1, 1)

    bigquery.storage.buckets["bucket"]["staging/theirs.parquet"] = b""
    db.sql("INSERT INTO t VALUES (7)")
    db.run(JOB)
    assert leftovers(db, bigquery) == ["staging/theirs.parquet"]


def test_file_of_a_run_that_failed_midway_goes_with_the_next(db, bigquery):
    set_up(db, bigquery, "bucket")
    query = """SELECT i AS id, repeat('x', 500000) AS v, interval '1 s' / (6 - i) AS s
               FROM generate_series(1, %d) i"""
    keys = {"max_file_mb": 1, "columns": {"s": {"type": "INTERVAL"}}}
    assert db.run_error(define_load(db, {"query": query % 6}, **keys)).sqlstate == "22012"
    assert len(bigquery.storage.buckets["bucket"]) == 1
    db.run(define_load(db, {"query": query % 5}, **keys))
    assert (stored(bigquery, "id"), leftovers(db, bigquery)) == (SIX[:5], [])
