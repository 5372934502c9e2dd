"""The Zerobus sink when things go wrong: retries, rotation, poison, refused rows and stalls."""

import itertools
import math
import time

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloud.faults import ALWAYS, Fail, GoAway, LostReply, Malformed, Oversized, Reset, Stall, Truncated
from cloud.spanner import Part
from cloud.zerobus import Ack, EarlyOk, FailAfterStoring, Rotate, StopAcks
from harness.process import wait_until
from harness.zerobus_job import INCREMENTAL, ROW_BY_ROW, TARGET, add_rows, connect, current, define, ids, stored, upto

ONE_AT_A_TIME = {"max_in_flight_records": 1}


@pytest.fixture(autouse=True)
def lake(db, zerobus):
    connect(db, zerobus)


def openings(zerobus):
    return zerobus.calls("EphemeralStream.open")


def test_only_unacknowledged_rows_are_sent_again(db, zerobus):
    zerobus.acks_before_failure = True
    zerobus.faults.add(FailAfterStoring(), on="batch", nth=4)
    run = db.run(define(db, **ROW_BY_ROW))
    assert [ids(stream.rows) for stream in zerobus.streams] == [upto(4), upto(10, 4)]
    assert (run.rows_written, run.bytes) == (10, 70)


@pytest.mark.parametrize("retries", [0, 2, None])
def test_max_ack_retries(db, zerobus, retries):
    """A handshake is no progress."""
    zerobus.faults.add(Fail("INTERNAL", "out of order"), on="batch", times=ALWAYS)
    error = db.run_error(define(db, INCREMENTAL, max_ack_retries=retries))
    assert len(zerobus.streams) == 1 + (4 if retries is None else retries)
    assert all(words in error.text for words in [TARGET, "out of order", "max_ack_retries"])
    assert db.bookmark("j") is None


def test_acknowledgement_renews_the_retries(db, zerobus):
    for nth in (2, 4, 6):
        zerobus.faults.add(Fail("RESOURCE_EXHAUSTED"), on="batch", nth=nth)
    db.run(define(db, max_ack_retries=1, **ONE_AT_A_TIME))
    assert (stored(zerobus), len(zerobus.streams)) == (upto(10), 4)


def test_retry_backoff_holds_up_only_the_stream_that_failed(db, zerobus):
    zerobus.faults.add(Fail("UNAVAILABLE"), on="batch")
    db.run(define(db, retry_backoff="600ms", streams_per_table=2, **ROW_BY_ROW))
    *first, again = zerobus.streams
    assert 0.6 <= again.opened - zerobus.calls("batch")[0].time < 2
    assert max(len(stream.rows) for stream in first) == 5
    assert stored(zerobus) == upto(10)


@pytest.mark.parametrize(
    ("status", "sqlstate"),
    [
        ("INVALID_ARGUMENT", "22023"),
        ("NOT_FOUND", "42704"),
        ("FAILED_PRECONDITION", "55000"),
        ("UNIMPLEMENTED", "0A000"),
    ],
)
def test_refused_handshake_is_not_retried(db, zerobus, status, sqlstate):
    zerobus.sql(f"CREATE TABLE {TARGET} (id INT, v STRING)")
    zerobus.faults.add(Fail(status), on="create", times=ALWAYS)
    error = db.run_error(define(db))
    assert (error.sqlstate, len(openings(zerobus)), bool(error.hint)) == (sqlstate, 1, True)


def test_refusal_just_after_a_schema_change_is_no_retry(db, zerobus):
    zerobus.schema_delay = 0.4
    db.run(define(db, INCREMENTAL, max_ack_retries=0))
    db.sql("ALTER TABLE t ADD c int; INSERT INTO t VALUES (11, 'v', 7)")
    db.run("j")
    assert zerobus.table(TARGET).rows[-1] == {"id": 11, "v": "v", "c": 7}
    assert {call.status for call in openings(zerobus)} >= {"NOT_FOUND", "INVALID_ARGUMENT"}
    assert len(openings(zerobus)) < 14


def test_rotation_is_no_retry_and_repeats_nothing(db, zerobus):
    zerobus.ack_delay = 0.03
    add_rows(db, 50)
    for nth in (5, 25, 45):
        zerobus.faults.add(Rotate(), on="batch", nth=nth)
    db.run(define(db, max_ack_retries=0, retry_backoff="1h", **ROW_BY_ROW))
    assert (stored(zerobus), len(zerobus.streams)) == (upto(60), 4)
    assert all(stream.half_closed > stream.batches[-1].acked for stream in zerobus.streams)


@pytest.mark.parametrize("grace", [None, 0.1])
def test_rotation_resends_what_its_time_left_unacknowledged(db, zerobus, grace):
    zerobus.faults.add(StopAcks(), on="batch", nth=8)
    zerobus.faults.add(Rotate(grace), on="batch", nth=10)
    db.run(define(db, max_ack_retries=0, retry_backoff="1h", **ROW_BY_ROW))
    assert ids(zerobus.streams[1].rows)[-3:] == [8, 9, 10]


def test_rotations_without_progress_time_out(db, zerobus):
    zerobus.ack_delay, zerobus.stream_lifetime, zerobus.rotation_grace = math.inf, 0, None
    error = db.run_error(define(db, max_ack_retries=0, server_ack_timeout="500ms"))
    assert "server_ack_timeout" in error.hint
    assert len(zerobus.streams) <= 7


def test_case_25_acknowledgements_that_make_no_progress(db, zerobus):
    zerobus.faults.add(StopAcks(repeat_every=0.05), on="batch", nth=5)
    db.run(define(db, server_ack_timeout="1s", **ROW_BY_ROW))
    first, second = zerobus.streams
    assert 1 <= second.opened - first.batches[3].acked < 4
    assert (ids(second.rows), second.connection != first.connection) == (upto(10, 5), True)


def test_bookmark_never_covers_an_unacknowledged_row(db, zerobus):
    db.run(define(db, INCREMENTAL))
    add_rows(db, 10)
    zerobus.faults.add(StopAcks(), on="batch", nth=10)
    error = db.run_error(define(db, INCREMENTAL, server_ack_timeout="500ms", max_ack_retries=0, **ROW_BY_ROW))
    assert (error.sqlstate, "0.5 s" in error.detail, db.bookmark("j")) == ("08006", True, "10")


def test_slow_source_is_not_held_against_the_server(db, zerobus):
    source = {"query": "SELECT i AS id, pg_sleep(CASE i WHEN 2 THEN 1.2 ELSE 0 END)::text FROM generate_series(1, 2) i"}
    db.run(define(db, source, server_ack_timeout="1s", max_ack_retries=0, **ROW_BY_ROW))
    assert stored(zerobus) == [1, 2]


def test_loss_of_an_idle_stream_is_no_retry(db, zerobus, spanner):
    spanner.create_server(db, "shop")
    spanner.script({"id": "INT64"}, [Part([1], token=b"1"), Stall(0.5), Part([2], token=b"2"), Stall(1), Part([3])])
    zerobus.faults.add(GoAway(grace=0.3), on="batch", nth=2)
    db.run(define(db, {"server": "shop", "query": "SELECT id FROM T"}, max_ack_retries=0, **ROW_BY_ROW))
    assert [ids(stream.rows) for stream in zerobus.streams] == [[1, 2], [3]]


@pytest.mark.parametrize("fault", [Ack(1), Ack(2**63 - 1), Ack(None), Malformed()], ids=repr)
def test_impossible_acknowledgement_is_not_believed(db, zerobus, fault):
    zerobus.ack_delay = 0.1
    zerobus.faults.add(fault, on="batch")
    assert db.run_error(define(db, INCREMENTAL, max_ack_retries=0)).sqlstate == "08P01"
    assert db.bookmark("j") is None


@pytest.mark.parametrize(("budget", "ack_delay"), [("30s", 0.6), ("0s", 20), ("500ms", 20)])
def test_poison_drains_within_its_budget(db, zerobus, budget, ack_delay):
    zerobus.ack_delay = ack_delay
    add_rows(db, 90)
    zerobus.faults.add(Fail("FAILED_PRECONDITION", "table is frozen"), on="batch", nth=20)
    error = db.run_error(define(db, INCREMENTAL, drain_budget=budget, streams_per_table=2, **ROW_BY_ROW))
    seconds = time.monotonic() - zerobus.calls("batch")[19].time
    assert ("table is frozen" in error.detail, db.bookmark("j"), len(zerobus.calls("batch"))) == (True, None, 20)

    (healthy,) = [stream for stream in zerobus.streams if len(stream.batches) == 10]
    assert all(batch.acked for batch in healthy.batches) == (budget == "30s")
    assert (0.5 if budget == "500ms" else 0) <= seconds < 5


@pytest.mark.parametrize("bad", [1, 1234, 3000])
def test_refused_row_is_named(db, zerobus, bad):
    add_rows(db, 2990)
    zerobus.refuse_row = lambda row: row["id"] == bad
    error = db.run_error(define(db, INCREMENTAL, max_ack_retries=0))
    assert (error.sqlstate, f"(id)=({bad})" in error.detail, db.bookmark("j")) == ("22023", True, None)
    assert len(zerobus.streams) <= 14

    zerobus.refuse_row = lambda _: False
    db.run("j")
    assert sorted(set(stored(zerobus))) == upto(3000)


def test_refused_row_without_a_key_is_named_by_its_number(db, zerobus):
    zerobus.refuse_row = lambda row: row["id"] == 150
    source = {"query": "SELECT generate_series(101, 200) AS id"}
    error = db.run_error(define(db, source, streams_per_table=3, ack_channel_capacity=4, max_in_flight_records=28))
    assert "Row number 50: " in error.detail


def test_refusal_that_does_not_recur_loses_nothing(db, zerobus):
    zerobus.faults.add(Fail("OUT_OF_RANGE"), on="batch")
    db.run(define(db, max_ack_retries=0))
    assert stored(zerobus) == upto(10)
    assert zerobus.streams[1].batches[0].count == 5


def test_case_4_the_last_step_fails(db, zerobus):
    db.sql("DELETE FROM t WHERE id > 6")
    zerobus.faults.add(FailAfterStoring("FAILED_PRECONDITION"), on="batch", nth=2)
    db.run_error(define(db, INCREMENTAL, mode="changes", ack_channel_capacity=1, max_in_flight_records=3))
    assert (len(zerobus.streams[0].rows), db.bookmark("j")) == (6, None)
    db.run("j")
    assert (current(zerobus), db.bookmark("j")) == (upto(6), "6")


def test_case_21_token_expires_mid_run(db, zerobus):
    workspace = zerobus.workspace
    workspace.token_lifetime, workspace.refused_early = 60, 59.5
    zerobus.expiry_ends_streams, zerobus.ack_delay = True, 0.1
    db.run(define(db, max_ack_retries=0, **ONE_AT_A_TIME))
    assert stored(zerobus) == upto(10)
    assert "UNAUTHENTICATED" in {call.status for call in openings(zerobus)}


@pytest.mark.parametrize(("status", "sqlstate"), [("UNAUTHENTICATED", "28000"), ("PERMISSION_DENIED", "42501")])
def test_case_21_new_tokens_are_refused_too(db, zerobus, status, sqlstate):
    secret = zerobus.workspace.client_secret
    zerobus.faults.add(Fail(status, f"not for {secret}"), on="batch", times=ALWAYS)
    error = db.run_error(define(db))
    tokens = [call.headers["authorization"] for call in openings(zerobus)]
    assert (error.sqlstate, 1 < len(set(tokens)) == len(tokens) < 5) == (sqlstate, True)
    assert not [secret for secret in zerobus.workspace.secrets() if secret in error.text + db.cluster.log()]


@pytest.mark.parametrize(
    "fault", [Stall(), Fail("UNAVAILABLE"), Fail("FAILED_PRECONDITION")], ids=["waiting", "backoff", "draining"]
)
def test_cancel_interrupts_waiting_backoff_and_draining(db, zerobus, fault):
    zerobus.ack_delay = math.inf
    zerobus.faults.add(fault, on="batch", nth=10)
    run = db.run_in_background(define(db, INCREMENTAL, retry_backoff="1h", streams_per_table=2, **ROW_BY_ROW))
    zerobus.wait_for("batch", 10)
    time.sleep(0.1)
    run.cancel()
    assert run.error(5).sqlstate == "57014"
    wait_until(lambda: db.last_run("j").status == "cancelled", 5)
    assert db.bookmark("j") is None


def test_fast_shutdown_does_not_wait_for_acknowledgements(make_cluster, zerobus):
    cluster = make_cluster()
    with cluster.create_database() as db:
        connect(db, zerobus)
        zerobus.ack_delay = math.inf
        run = db.run_in_background(define(db))
        zerobus.wait_for("batch")
        cluster.stop("fast", timeout=5)
        run.error(5)


def test_no_fault_loses_a_row(db, zerobus):
    add_rows(db, 190)
    numbers = itertools.count()
    faults = [Fail("UNAVAILABLE"), Fail("ABORTED"), Fail("UNAUTHENTICATED"), FailAfterStoring(), EarlyOk(), Reset()]
    faults += [LostReply(), Truncated(), GoAway(), Malformed(), Oversized(1 << 20), Rotate(None), Rotate(0.05)]
    faults += [StopAcks(0.02), Ack(None), Ack(-5), Ack(10**6), Fail("FAILED_PRECONDITION"), Fail("INVALID_ARGUMENT")]

    @settings(max_examples=20)
    @given(
        script=st.lists(st.tuples(st.sampled_from(faults), st.integers(1, 20)), min_size=1, max_size=4),
        pool=st.fixed_dictionaries(
            {
                "streams_per_table": st.integers(1, 3),
                "ack_channel_capacity": st.integers(3, 8),
                "max_in_flight_records": st.integers(10, 30),
                "preserve_order_by_partition": st.booleans(),
            }
        ),
    )
    def check(script, pool):
        table = f"{TARGET}{next(numbers)}"
        db.sql("SELECT rivet_drop_job(job) FROM rivet.jobs")
        define(db, INCREMENTAL, table=table, server_ack_timeout="300ms", **pool)
        zerobus.faults.clear()
        for fault, nth in script:
            zerobus.faults.add(fault, on="batch", nth=nth)
        try:
            db.run("j")
        except psycopg.Error:
            assert db.bookmark("j") is None
            zerobus.faults.clear()
            db.run(define(db, INCREMENTAL, table=table))
        assert sorted(set(zerobus.table(table).column("id"))) == upto(200)

    check()
