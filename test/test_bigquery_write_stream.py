"""The write method's requests, and what it does when their connection or their rows meet trouble."""

import time
from pathlib import Path

import pytest
from google.cloud.bigquery_storage_v1 import types
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from cloud.faults import ALWAYS, Fail, GoAway, LostReply, Malformed, Reset, Stall, Truncated
from cloud.rpc import Call
from harness.bigquery_job import JOB, define_write, incremental, stored
from harness.process import wait_until
from routes import assert_no_secret, worker_pid

APPEND = "AppendRows"
OPEN = "AppendRows.open"
TEN = list(range(1, 11))


@pytest.fixture(autouse=True)
def ten_rows(db, bigquery):
    """They take five requests."""
    bigquery.create_server(db, "bigquery")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.sql("INSERT INTO t SELECT generate_series(1, 10), repeat('x', 600000)")
    define_write(db, incremental(), mode="append")


def append(db, query, **keys):
    return define_write(db, {"query": query}, mode="append", **keys)


def offsets(bigquery):
    """Those of each call's requests."""
    calls = []
    for request in bigquery.write.calls(APPEND):
        if request.message.write_stream:
            calls.append([])
        calls[-1].append(request.message.offset.value)
    return calls


def reply(**fields):
    return Malformed(types.AppendRowsResponse.pb()(**fields).SerializeToString())


def assert_ten_rows_once(db, bigquery):
    db.run(JOB)
    assert stored(bigquery, "id") == TEN


def fails(db, bigquery):
    error = db.run_error(JOB)
    assert (stored(bigquery, "id"), db.sql("TABLE rivet.bookmarks"), db.sql("TABLE rivet.intents")) == ([], [], [])
    return error


def test_one_stream_for_a_run_with_rows_and_none_without(db, bigquery):
    run = db.run(JOB)
    db.run(JOB)
    names = [request.name for request in bigquery.write.requests]
    assert names == ["CreateWriteStream", OPEN, *[APPEND] * 5, "FinalizeWriteStream", "BatchCommitWriteStreams"]
    assert (offsets(bigquery), stored(bigquery, "id"), bigquery.jobs) == ([[0, 2, 4, 6, 8]], TEN, {})
    assert all(call.message.HasField("offset") for call in bigquery.write.calls(APPEND))
    assert (run.rows_written, run.bytes) == (10, 10 * 600_010)


def test_requests_do_not_wait_for_each_other(db, bigquery, monkeypatch):
    monkeypatch.setattr(Call, "send", lambda *_: None)
    run = db.run_in_background(JOB)
    bigquery.write.wait_for(APPEND, 5)
    run.cancel()
    assert (offsets(bigquery), run.error().sqlstate) == ([[0, 2, 4, 6, 8]], "57014")


def test_table_name_stays_text_in_the_routing_header(db, bigquery):
    db.run(append(db, "SELECT 1 AS id", table_id="é 東-1"))
    assert bigquery.table("shop", "é 東-1").rows == [{"id": 1}]
    header = bigquery.write.requests[0].headers["x-goog-request-params"]
    assert header == "parent=projects/test-project/datasets/shop/tables/%C3%A9%20%E6%9D%B1-1"


def test_times_are_packed_as_in_googles_examples(db, bigquery):
    db.run(append(db, "SELECT time '12:34:56.789012' AS a, timestamp '2024-02-29 12:34:56.789012' AS b"))
    (record,) = bigquery.write.calls(APPEND)[0].message.proto_rows.rows.serialized_rows
    fields = UnknownFieldSet(Empty.FromString(record))
    assert [field.data for field in fields] == [53880818196, 142439173919083028]


@pytest.mark.parametrize(
    "fault",
    [
        Reset(),
        LostReply(),
        Truncated(),
        Fail("ABORTED", "Closing the stream because it has been inactive for 600 seconds."),
        Fail("RESOURCE_EXHAUSTED"),
        reply(error={"code": 11, "message": "expected offset 2, received 4"}),
        reply(error={"code": 13}),
        reply(error={"code": 14}),
        reply(error={"code": 99}),
        reply(append_result={"offset": {"value": 5}}),
        reply(),
    ],
)
def test_only_unacknowledged_rows_are_sent_again(db, bigquery, fault):
    bigquery.write.faults.add(fault, on=APPEND, nth=3)
    assert_ten_rows_once(db, bigquery)
    assert (offsets(bigquery)[1:], len(bigquery.write.streams)) == ([[4, 6, 8]], 1)


def test_already_exists_in_the_trailers(db, bigquery):
    bigquery.write.faults.add(LostReply(), on=APPEND, nth=3)
    bigquery.write.faults.add(Fail("ALREADY_EXISTS"), on=APPEND, nth=4)
    assert_ten_rows_once(db, bigquery)
    assert offsets(bigquery)[-1] == [6, 8]


def test_server_that_restarts(db, bigquery):
    bigquery.write.faults.add(GoAway(0), on=APPEND, nth=2)
    assert_ten_rows_once(db, bigquery)


def test_rows_that_the_stream_lost_fail_the_run(db, bigquery):
    bigquery.write.faults.add(Stall(0.5), on=APPEND, nth=3)
    run = db.run_in_background(JOB)
    bigquery.write.wait_for(APPEND, 3)
    next(iter(bigquery.write.streams.values())).rows.pop()
    assert "OUT_OF_RANGE" in run.error().detail
    assert_ten_rows_once(db, bigquery)


def test_connection_that_is_closed_while_the_source_is_slow(db, bigquery):
    db.set({"rivet.max_retries": 1, "rivet.network_timeout": "1s"})
    query = "SELECT id, v FROM t WHERE id <> 5 OR pg_sleep(1.5) IS NOT NULL"
    run = db.run_in_background(append(db, query))
    bigquery.write.wait_for(APPEND)
    (stream,) = bigquery.write.streams.values()
    wait_until(lambda: len(stream.rows) == 4)
    with bigquery.lock:
        stream.holder.send(Fail("ABORTED", "Closing the stream because it has been inactive."))
    run.result()
    assert (offsets(bigquery), stored(bigquery, "id")) == ([[0, 2], [4, 6, 8]], TEN)


def test_case_25_acknowledgement_that_never_comes(db, bigquery):
    db.set({"rivet.network_timeout": "1s"})
    bigquery.write.faults.add(Stall(), on=APPEND, nth=3, times=ALWAYS)
    assert (fails(db, bigquery).sqlstate, offsets(bigquery)) == ("08006", [[0, 2, 4], [4]])

    bigquery.write.faults.clear()
    bigquery.write.faults.add(Stall(), on=APPEND, nth=3)
    assert_ten_rows_once(db, bigquery)
    assert offsets(bigquery)[-1] == [4, 6, 8]


def test_case_25_acknowledgements_that_make_no_progress(db, bigquery):
    bigquery.write.faults.add(reply(append_result={"offset": {"value": 2}}), on=APPEND, nth=3, times=ALWAYS)
    assert "does not fit" in fails(db, bigquery).detail
    assert [call[0] for call in offsets(bigquery)] == [0, 4, 4, 4, 4]


@pytest.mark.parametrize(
    ("fault", "sqlstate", "hint", "calls"),
    [
        (Fail("PERMISSION_DENIED"), "42501", "bigquery.tables.updateData", 1),
        (Fail("INVALID_ARGUMENT"), "22023", "columns", 1),
        (Fail("RESOURCE_EXHAUSTED"), "53000", "quota", 5),
        (reply(error={"code": 3}, row_errors=[{"index": 2}, {"index": -1}]), "22023", "columns", 1),
    ],
)
def test_lasting_failure(db, bigquery, fault, sqlstate, hint, calls):
    bigquery.write.faults.add(fault, on=APPEND, times=ALWAYS)
    error = fails(db, bigquery)
    assert (error.sqlstate, hint in error.hint, len(bigquery.write.calls(OPEN))) == (sqlstate, True, calls)


def test_quota_of_streams(db, bigquery):
    bigquery.write.stream_quota = 0
    assert "10,000 write streams an hour" in fails(db, bigquery).hint
    assert len(bigquery.write.requests) == 5

    bigquery.write.stream_quota = 1
    bigquery.write.faults.add(Fail("RESOURCE_EXHAUSTED", retry_after=0.3), on="CreateWriteStream")
    assert_ten_rows_once(db, bigquery)
    refused, granted = bigquery.write.calls("CreateWriteStream")[-2:]
    assert granted.time - refused.time >= 0.3


def test_case_21_token_is_renewed(db, bigquery, google_auth):
    bigquery.write.faults.add(Stall(0.3), on=APPEND, nth=2)
    bigquery.write.faults.add(Fail("UNAUTHENTICATED"), on=APPEND, nth=3)
    bigquery.write.faults.add(Stall(0.3), on="FinalizeWriteStream", after=1)
    run = db.run_in_background(JOB)
    for call, count in [(APPEND, 2), ("FinalizeWriteStream", 1)]:
        bigquery.write.wait_for(call, count)
        google_auth.revoke_tokens()
    run.result()
    assert (stored(bigquery, "id"), len(google_auth.calls("token"))) == (TEN, 3)


def test_case_21_new_tokens_are_refused_too(db, bigquery, google_auth):
    bigquery.write.faults.add(Fail("UNAUTHENTICATED"), on=OPEN, times=ALWAYS)
    error = fails(db, bigquery)
    assert (error.sqlstate, len(bigquery.write.calls(OPEN))) == ("28000", 3)
    assert_no_secret(google_auth, error.text, db.cluster.log())


def test_refused_row_is_named(db, bigquery):
    bigquery.fail_rows(lambda row: row["id"] in (6, 9), "invalid")
    error = fails(db, bigquery)
    assert (error.sqlstate, error.detail, '"where"' in error.hint) == ("22000", "Row (id)=(6): scripted failure", True)

    bigquery.fail_rows(lambda row: row["id"] == 8, "invalid")
    assert db.run_error(append(db, "TABLE t")).detail.startswith("Row number 8: ")


def test_partitions_beyond_streamings_reach(db, bigquery):
    db.sql("""UPDATE t SET v = ''; ALTER TABLE t ADD day int, ADD "day.2" date DEFAULT now()""")
    db.sql("""UPDATE t SET "day.2" = '2001-01-01' WHERE id = 7""")
    define_write(db, incremental(), mode="append", partition_by="day_2")
    error = fails(db, bigquery)
    assert ('column "day.2"' in error.message, "(id)=(7)" in error.detail, '"load"' in error.hint) == (True,) * 3
    db.run(define_write(db, partition_by="day_2", table_id="whole"))
    assert len(bigquery.table("shop", "whole").rows) == 10


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_new_table_and_column_reach_streaming_late(db, bigquery, mode):
    bigquery.metadata_delay = 0.5
    db.sql("UPDATE t SET v = ''")
    db.run(define_write(db, mode=mode))
    assert len(bigquery.write.calls("CreateWriteStream")) > 5
    db.sql("ALTER TABLE t ADD n int; TRUNCATE t; INSERT INTO t VALUES (11, '', 7)")
    db.run(JOB)
    assert stored(bigquery, "n")[-1] == 7


def test_nullable_column_reaches_streaming_late(db, bigquery):
    db.sql("UPDATE t SET v = ''; ALTER TABLE t ALTER v SET NOT NULL")
    bigquery.create_table("shop", "t", {"id": "INT64", "v": "REQUIRED STRING"})
    db.run(JOB)
    bigquery.table("shop", "t").schemas[0] = (0, bigquery.table("shop", "t").fields)
    bigquery.metadata_delay = 0.5
    db.sql("ALTER TABLE t ALTER v DROP NOT NULL; INSERT INTO t VALUES (11, NULL)")
    db.run(JOB)
    assert (stored(bigquery, "v")[-1], len(bigquery.write.calls(OPEN)) > 5) == (None, True)


def test_wait_for_streaming_is_bounded_and_can_be_cancelled(db, bigquery):
    bigquery.metadata_delay = 3600
    db.set({"rivet.retry_delay": "1ms"})
    assert ("a few minutes" in fails(db, bigquery).hint, len(bigquery.write.requests)) == (True, 59)

    db.set({"rivet.retry_delay": "1min"})
    run = db.run_in_background(JOB)
    bigquery.write.wait_for("CreateWriteStream", 60)
    run.cancel()
    assert run.error(10).sqlstate == "57014"


def test_column_that_another_added_lately(db, bigquery):
    db.sql("UPDATE t SET v = ''")
    table = bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"})
    table.schemas.insert(0, (0, table.fields[:1]))
    bigquery.metadata_delay = 1
    assert_ten_rows_once(db, bigquery)
    assert len(bigquery.write.calls(OPEN)) > 5


def test_table_that_is_dropped_midway_is_not_waited_for(db, bigquery):
    bigquery.write.faults.add(Stall(0.3), on=APPEND)
    run = db.run_in_background(JOB)
    bigquery.write.wait_for(APPEND)
    bigquery.store.datasets.clear()
    assert ("was dropped" in run.error().hint, len(bigquery.write.calls(OPEN))) == (True, 1)


def test_case_18_wide_rows(db, bigquery):
    db.sql("TRUNCATE t; INSERT INTO t SELECT i, repeat(lpad(i::text, 10), 1024) FROM generate_series(1, 1200) i")
    db.sql("INSERT INTO t VALUES (1201, repeat('x', 9995000))")
    db.run(JOB)
    assert stored(bigquery, "v") == db.column("SELECT v FROM t ORDER BY id")
    assert 9_995_000 < max(len(call.body) for call in bigquery.write.calls(APPEND)) < 10_000_000

    db.sql("INSERT INTO t VALUES (7000, repeat('x', 11000000))")
    error = db.run_error(JOB)
    assert (error.sqlstate, len(bigquery.write.streams)) == ("54000", 1)
    assert all(words in error.text for words in ['column "v"', "(id)=(7000)", "11000000 bytes", "9995"])


@pytest.mark.parametrize("width", [100, 9_000_000])
def test_memory_is_bounded_with_a_stalled_server(db, bigquery, width):
    bigquery.write.faults.add(Stall(), on=APPEND)
    run = db.run_in_background(append(db, f"SELECT generate_series(1, 1000000000) AS id, repeat('x', {width}) AS v"))
    bigquery.write.wait_for(APPEND)
    status, sizes = Path(f"/proc/{worker_pid(db)}/status"), [0]
    while len(sizes) < 4 or sizes[-1] != sizes[-4]:
        time.sleep(0.1)
        sizes.append(int(status.read_text().split("RssAnon:")[1].split()[0]))
    run.cancel()
    assert (run.error(10).sqlstate, sizes[-1] < 64_000) == ("57014", True), sizes
