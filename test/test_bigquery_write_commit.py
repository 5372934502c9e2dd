"""The write method is exactly once, wherever a run stops and whatever BigQuery answers to its commit."""

import json
import os
import signal

import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Malformed, Stall
from harness.bigquery_job import JOB, define_write, incremental, leftovers, stored
from harness.process import wait_until
from routes import worker_pid

SIX = [1, 2, 3, 4, 5, 6]
COMMIT = "BatchCommitWriteStreams"
GET = "GetWriteStream"
STEPS = ["CreateWriteStream", "AppendRows", "FinalizeWriteStream", COMMIT]
both_routes = pytest.mark.parametrize("mode", ["append", "replace"])


def set_up(db, bigquery, mode="append"):
    """Six rows, which take two requests. In mode "replace" the table starts with row 0."""
    bigquery.create_server(db, "bigquery")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.sql("INSERT INTO t SELECT generate_series(1, 6), repeat('x', 400000)")
    if mode == "replace":
        bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}).rows.append({"id": 0, "v": ""})
    define_write(db, None if mode == "replace" else incremental("id"), mode=mode)


def assert_six_rows_once(db, bigquery):
    db.run(JOB)
    assert (stored(bigquery, "id"), leftovers(db, bigquery)) == (SIX, [])


def assert_nothing_shows(db, bigquery, mode):
    assert (stored(bigquery, "id"), db.bookmark(JOB)) == ([0] if mode == "replace" else [], None)


def leave_intent(db, bigquery, committed):
    """Fail a run so that it cannot know whether its commit took effect."""
    if committed:
        bigquery.write.faults.add(LostReply(), on=COMMIT)
    for call in (COMMIT, GET):
        bigquery.write.faults.add(Fail("UNAVAILABLE"), on=call, times=ALWAYS)
    assert "could not learn whether" in db.run_error(JOB).message
    assert (len(db.sql("TABLE rivet.intents")), db.bookmark(JOB)) == (1, None)
    bigquery.write.faults.clear()


def stream_error(code):
    """A commit's reply with one StorageError."""
    return Malformed(b"\x12\x0b\x08" + bytes([code]) + b"\x1a\x07no good")


@both_routes
def test_case_4_the_commit_fails(db, bigquery, mode):
    set_up(db, bigquery, mode)
    bigquery.write.faults.add(Fail("INVALID_ARGUMENT", "no good"), on=COMMIT)
    assert "no good" in db.run_error(JOB).detail
    assert (len(bigquery.write.calls("AppendRows")), leftovers(db, bigquery)) == (2, [])
    assert_nothing_shows(db, bigquery, mode)
    assert_six_rows_once(db, bigquery)


def test_case_4_the_swap_fails(db, bigquery):
    set_up(db, bigquery, "replace")
    bigquery.fail_jobs("invalid", "no good", nth=2)
    assert ("no good" in db.run_error(JOB).detail, leftovers(db, bigquery)) == (True, [])
    assert_nothing_shows(db, bigquery, "replace")
    assert_six_rows_once(db, bigquery)


def test_commit_that_is_refused_inside_a_successful_reply(db, bigquery):
    set_up(db, bigquery)
    bigquery.write.faults.add(Stall(0.3), on=COMMIT)
    run = db.run_in_background(JOB)
    name = bigquery.write.wait_for(COMMIT).message.write_streams[0]
    bigquery.write.streams[name].finalized = False
    assert ("Invalid stream state" in run.error().detail, leftovers(db, bigquery)) == (True, [])
    assert_nothing_shows(db, bigquery, "append")
    assert_six_rows_once(db, bigquery)


@pytest.mark.parametrize(("reply", "commits"), [(stream_error(5), 1), (stream_error(13), 2), (Malformed(b""), 2)])
def test_commit_time_decides_whatever_the_reply(db, bigquery, reply, commits):
    set_up(db, bigquery)
    bigquery.write.faults.add(reply, on=COMMIT)
    assert_six_rows_once(db, bigquery)
    assert len(bigquery.write.calls(COMMIT)) == commits


@both_routes
@pytest.mark.parametrize("repeat_succeeds", [False, True])
def test_every_reply_is_lost_once(db, bigquery, mode, repeat_succeeds):
    set_up(db, bigquery, mode)
    bigquery.write.repeated_commit_succeeds = repeat_succeeds
    lost = [bigquery.write.faults.add(LostReply(), on=step) for step in STEPS]
    assert_six_rows_once(db, bigquery)
    assert ([rule.fired for rule in lost], bigquery.write.calls(GET)) == ([1] * 4, [])


@pytest.mark.parametrize("code", ["CANCELLED", "UNKNOWN", "DEADLINE_EXCEEDED", "ABORTED", "INTERNAL", "NOT_FOUND"])
def test_every_step_is_retried(db, bigquery, code):
    set_up(db, bigquery)
    faults = [bigquery.write.faults.add(Fail(code), on=step) for step in STEPS]
    assert_six_rows_once(db, bigquery)
    assert [rule.fired for rule in faults] == [1] * 4


@both_routes
def test_stream_with_too_few_rows_is_not_committed(db, bigquery, mode):
    set_up(db, bigquery, mode)
    bigquery.write.faults.add(Malformed(b"\x08\x05"), on="FinalizeWriteStream")
    assert ("took 5 of the 6 rows" in db.run_error(JOB).message, bigquery.write.calls(COMMIT)) == (True, [])
    assert_nothing_shows(db, bigquery, mode)
    assert_six_rows_once(db, bigquery)


def test_old_rows_stay_unless_the_staging_table_has_all_new_ones(db, bigquery):
    set_up(db, bigquery, "replace")
    bigquery.write.faults.add(Stall(0.3), on=COMMIT)
    run = db.run_in_background(JOB)
    bigquery.write.streams[bigquery.write.wait_for(COMMIT).message.write_streams[0]].rows.pop()
    assert ("took 5 of the 6 rows" in run.error().message, leftovers(db, bigquery)) == (True, [])
    assert_nothing_shows(db, bigquery, "replace")


@both_routes
def test_nothing_shows_if_the_intent_cannot_be_stored(db, bigquery, mode):
    set_up(db, bigquery, mode)
    db.sql("ALTER TABLE rivet.intents ADD CHECK (false)")
    assert (db.run_error(JOB).sqlstate, bigquery.write.calls(COMMIT)) == ("23514", [])
    assert_nothing_shows(db, bigquery, mode)


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("then", ["run", "reset", "drop_job", "replace"])
def test_open_intent_is_settled_first(db, bigquery, then, committed):
    set_up(db, bigquery)
    leave_intent(db, bigquery, committed)
    source = incremental("id") | {"where": "id > 0"}
    act = (lambda: define_write(db, source, mode="append")) if then == "replace" else None
    act = act or (lambda: db.sql(f"SELECT rivet_{then}('j')"))

    bigquery.write.faults.add(Fail("PERMISSION_DENIED"), on=GET)
    with pytest.raises(Exception, match="could not learn whether"):
        act()
    commits = len(bigquery.write.calls(COMMIT))
    act()
    assert (stored(bigquery, "id"), leftovers(db, bigquery), len(bigquery.write.streams)) == (SIX, [], 1)
    assert len(bigquery.write.calls(COMMIT)) - commits == (0 if committed else 1)
    assert db.bookmark(JOB) == ("6" if then in ("run", "replace") else None)


def test_commit_that_may_still_succeed_is_not_given_up(db, bigquery):
    set_up(db, bigquery)
    bigquery.write.faults.add(Stall(), on=COMMIT)
    run = db.run_in_background(JOB)
    bigquery.write.wait_for(COMMIT)
    run.cancel()
    assert run.error().sqlstate == "57014"
    bigquery.write.faults.add(Fail("PERMISSION_DENIED"), on=COMMIT)
    db.error("SELECT rivet_reset('j')")
    assert_six_rows_once(db, bigquery)
    assert len(bigquery.write.streams) == 1


def test_expired_stream_that_never_reached_the_table_is_read_again(db, bigquery):
    set_up(db, bigquery)
    leave_intent(db, bigquery, committed=False)
    bigquery.write.streams.clear()
    assert_six_rows_once(db, bigquery)
    assert "will be read again" in db.notices[-1]


@pytest.mark.parametrize("way_out", ["set_bookmark('j', '6')", "reset('j')", "drop_job('j')"])
def test_expired_stream_that_may_have_been_committed_is_never_repeated(db, bigquery, way_out):
    set_up(db, bigquery)
    leave_intent(db, bigquery, committed=True)
    bigquery.write.streams.clear()
    error = db.run_error(JOB)
    assert (error.sqlstate, "of 6 rows" in error.detail, "rivet_set_bookmark" in error.hint) == ("08007", True, True)
    with pytest.raises(Exception, match="could not learn whether"):
        define_write(db, incremental("id") | {"where": "id > 0"}, mode="append")

    db.sql(f"SELECT rivet_{way_out}")
    assert (stored(bigquery, "id"), leftovers(db, bigquery)) == (SIX, [])
    assert any("could not learn whether" in notice for notice in db.notices)
    if "bookmark" in way_out:
        assert_six_rows_once(db, bigquery)


def test_expired_stream_of_a_log_is_read_again(db, bigquery):
    set_up(db, bigquery, "changes")
    leave_intent(db, bigquery, committed=True)
    bigquery.write.streams.clear()
    db.run(JOB)
    assert sorted(row["id"] for row in bigquery.query("SELECT id FROM `test-project.shop.t`")) == SIX


@pytest.mark.parametrize("recreated", [False, True])
def test_intent_whose_table_is_gone(db, bigquery, recreated):
    set_up(db, bigquery)
    leave_intent(db, bigquery, committed=True)
    bigquery.store.datasets.clear()
    if recreated:
        bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}).streamed_rows = 1
    assert_six_rows_once(db, bigquery)


def kill_points(bigquery, mode):
    """Before and after each step takes effect. A Stall with `after` holds back the call's end."""
    for step in STEPS:
        yield bigquery.write, step, {}
        yield bigquery.write, step, {"nth": 2} if step == "AppendRows" else {"after": 1}
    if mode == "replace":
        yield bigquery, "jobs.insert", {"nth": 2}
        yield bigquery, "jobs.get", {"nth": 2}
        yield bigquery, "tables.delete", {}


@both_routes
def test_killed_between_each_two_steps(make_cluster, bigquery, mode):
    cluster = make_cluster()
    db = cluster.create_database()
    set_up(db, bigquery, mode)
    db.run(JOB)
    table = bigquery.table("shop", "t")
    for service, step, when in kill_points(bigquery, mode):
        db.sql("SELECT rivet_reset('j')")
        table.rows = before = [{"id": 0, "v": ""}] if mode == "replace" else []
        streams = len(bigquery.write.streams)
        stall = service.faults.add(Stall(), on=step, **when)
        db.run_in_background(JOB)
        wait_until(lambda stall=stall: stall.fired)
        if when.get("after") and step == COMMIT and mode == "append":
            wait_until(lambda: table.rows)
        with cluster.expect_crash():
            os.kill(worker_pid(db), signal.SIGKILL)
        db.reconnect()
        assert table.rows == before or stored(bigquery, "id") == SIX, step

        intents = [json.loads(intent) for intent in db.column("SELECT intent FROM rivet.intents")]
        assert len(intents) == (step not in STEPS[:3]), step
        assert_six_rows_once(db, bigquery)
        if intents and mode == "append":
            assert list(bigquery.write.streams)[streams:] == [intents[0]["stream"]]
        cluster.take_log()


def test_staging_table_of_a_run_that_failed_midway_goes_with_the_next(db, bigquery):
    set_up(db, bigquery, "replace")
    theirs = [f"_other_{i}" for i in range(60)] + ["_rivet_theirs"]
    for name in theirs:
        bigquery.create_table("shop", name, {"id": "INT64"})
    query = "SELECT id, v FROM t WHERE 1 / (%d - id) >= 0"
    for _ in range(2):
        assert db.run_error(define_write(db, {"query": query % 6}, mode="replace")).sqlstate == "22012"
        assert len(leftovers(db, bigquery)) == len(theirs) + 1
    db.run(define_write(db, {"query": query % 7}, mode="replace"))
    assert (stored(bigquery, "id"), set(leftovers(db, bigquery))) == (SIX, set(theirs))

    bigquery.faults.add(Fail(403, reason="accessDenied"), on="tables.list")
    db.run(JOB)
    assert "old staging tables" in db.notices[-1]
