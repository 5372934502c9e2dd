"""The Zerobus sink: its modes, its limits, and the settings of its pool."""

import math
import time
from pathlib import Path

import pytest
from psycopg.types.json import Jsonb

from cloud.faults import ALWAYS, Fail
from harness.process import wait_until
from harness.zerobus_job import (
    INCREMENTAL,
    ROW_BY_ROW,
    TARGET,
    add_rows,
    connect,
    current,
    define,
    ids,
    sink,
    stored,
    upto,
)


@pytest.fixture(autouse=True)
def lake(db, zerobus):
    connect(db, zerobus)


def series(count, width=1):
    return {"query": f"SELECT i AS id, repeat('x', {width}) AS v FROM generate_series(1, {count}) i"}


def streams_of_run(db, zerobus):
    zerobus.streams.clear()
    db.run("j")
    return zerobus.streams


def test_incremental_job_appends_by_default(db, zerobus):
    run = db.run(define(db, INCREMENTAL, mode=None))
    (stream,) = zerobus.streams
    assert (run.rows_written, db.bookmark("j")) == (10, "10")
    assert run.bytes == 10 * len(b"\x0a\x05" + b"\x08\x01" + b"\x12\x01v")
    assert stream.half_closed > stream.batches[-1].acked
    add_rows(db, 2)
    db.run("j")
    assert zerobus.table(TARGET).rows == [{"id": i, "v": "v"} for i in upto(12)]


def test_run_without_rows_opens_no_connection(db, zerobus):
    db.run(define(db, {"table": "t", "where": "false"}, streams_per_table=4))
    assert (stored(zerobus), zerobus.requests) == ([], [])


def test_full_job_must_name_a_mode_that_zerobus_has(db):
    for mode in (None, "replace", "upsert"):
        assert "append" in db.create_job_error("j", {"table": "t"}, sink(mode=mode)).text


def test_view_of_a_full_job_shows_only_complete_snapshots(db, zerobus):
    zerobus.ack_delay = 0.05
    db.run(define(db, mode="changes", streams_per_table=3, **ROW_BY_ROW))
    batches = [batch for stream in zerobus.streams for batch in stream.batches]
    (marker,) = [batch for batch in batches if batch.rows[0]["__op"] == "truncate"]
    assert all(batch.acked < marker.received for batch in batches if batch is not marker)

    db.sql("UPDATE t SET id = id + 100")
    zerobus.faults.add(Fail("FAILED_PRECONDITION"), on="batch", nth=8)
    db.run_error("j")
    assert current(zerobus) == upto(10)
    db.run("j")
    assert current(zerobus) == upto(110, 101)


def test_spanner_to_zerobus_needs_no_local_table(db, zerobus, spanner):
    db.sql("DROP TABLE t")
    spanner.create_server(db, "shop")
    table = spanner.create_table("T", {"id": "INT64", "s": "STRING(MAX)"}, key=["id"])
    table.upsert([(1, "a\0東"), (2, None)])
    replication = {"type": "incremental", "column": "id", "initial_value": 0}
    db.run(define(db, {"server": "shop", "table": "T", "replication": replication, "batch_size": 1}))
    table.upsert([(3, "")])
    db.run("j")
    assert zerobus.table(TARGET).rows == [{"id": 1, "s": "a\0東"}, {"id": 2, "s": None}, {"id": 3, "s": ""}]
    assert (db.bookmark("j"), db.sql("SELECT FROM pg_tables WHERE schemaname = 'public'")) == ("3", [])


def test_case_18_wide_rows(db, zerobus):
    db.sql("TRUNCATE t; INSERT INTO t SELECT i, repeat(lpad(i::text, 10), 1024) FROM generate_series(1, 1200) i")
    db.sql("UPDATE t SET v = repeat('x', 10420000) WHERE id = 30")
    db.run(define(db, {"query": "SELECT * FROM t ORDER BY id"}))
    assert zerobus.table(TARGET).column("v") == db.column("SELECT v FROM t ORDER BY id")
    assert len(zerobus.streams) == 1

    db.sql("TRUNCATE t; INSERT INTO t VALUES (7000, repeat('x', 11000000))")
    error = db.run_error(define(db))
    assert (error.sqlstate, len(zerobus.streams)) == ("54000", 1)
    assert all(words in error.text for words in ['column "v"', "(id)=(7000)", "11000000 bytes", "10420224"])


def test_stalled_pool_stops_the_source_within_its_memory(db, zerobus):
    zerobus.ack_delay, zerobus.keeps_rows = math.inf, False
    db.sql("CREATE SEQUENCE taken")
    db.sql("CREATE VIEW wide AS SELECT nextval('taken') AS id, repeat('x', 10000) AS v FROM generate_series(1, 50000)")
    run = db.run_in_background(define(db, {"table": "wide"}, streams_per_table=8))
    wait_until(lambda: sum(stream.max_unacked_bytes for stream in zerobus.streams) > 39e6)
    time.sleep(0.2)
    pid = db.value("SELECT pid FROM pg_stat_activity WHERE datname = %s AND backend_type LIKE 'rivet%%'", [db.name])
    kilobytes = int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
    run.cancel()
    assert run.error(5).sqlstate == "57014"
    assert kilobytes < 64_000
    assert db.value("SELECT last_value FROM taken") < 4100


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("streams_per_table", 0),
        ("streams_per_table", 257),
        ("per_stream_mb_ceiling", 0),
        ("peak_mb_per_s", -1),
        ("peak_mb_per_s", 25601),
        ("ack_channel_capacity", 0),
        ("max_in_flight_records", 0),
        ("preserve_order_by_partition", "maybe"),
        ("server_ack_timeout", "0s"),
        ("drain_budget", "-1s"),
        ("retry_backoff", "2 days"),
        ("max_ack_retries", -1),
    ],
)
def test_bad_setting_is_refused_at_creation(db, setting, value):
    error = db.create_job_error("j", {"table": "t"}, sink(**{setting: value}))
    assert (error.sqlstate, f"sink.{setting}" in error.text) == ("22023", True)


def test_pool_size_function(db):
    query = "SELECT rivet_zerobus_pool_size(%s, %s::float8)"
    cases = [({}, 0), ({}, 100), ({}, 100.1), (sink(role="primary"), 250), ({"streams_per_table": 4}, 250)]
    cases.append(({"per_stream_mb_ceiling": 80}, 250))
    assert [db.value(query, [Jsonb(settings), peak]) for settings, peak in cases] == [1, 1, 2, 3, 4, 4]
    for peak in (-1, math.inf, math.nan, 1e300):
        assert db.error(query, [Jsonb({}), peak]).sqlstate == "22003"
    assert "streams_per_table" in db.error(query, [Jsonb({"stream_per_table": 4}), 1]).text


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({}, 1),
        ({"streams_per_table": 3, "peak_mb_per_s": 150}, 3),
        ({"peak_mb_per_s": 150}, 2),
        ({"peak_mb_per_s": 150, "per_stream_mb_ceiling": 40}, 4),
        ({"streams_per_table": 30}, 10),
    ],
)
def test_each_stream_that_has_rows_has_a_connection(db, zerobus, settings, size):
    db.run(define(db, **ROW_BY_ROW | settings))
    assert len(zerobus.streams) == len({request.connection for request in zerobus.requests}) == size
    assert stored(zerobus) == upto(10)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (series(6000, 2000), {"per_stream_mb_ceiling": 20, "ack_channel_capacity": 8}),
        (series(120_000), {"per_stream_mb_ceiling": 1e6}),
    ],
    ids=["bytes", "records"],
)
def test_pool_grows_past_what_got_through_it(db, zerobus, source, settings):
    """The first run takes over a second, and so stays below what one stream is good for."""
    zerobus.ack_delay, zerobus.keeps_rows = 0.5, False
    define(db, source, **settings)
    assert len(streams_of_run(db, zerobus)) == 1
    zerobus.ack_delay = 0
    assert len(streams_of_run(db, zerobus)) > 1
    define(db, source, peak_mb_per_s=0, **settings)
    assert len(streams_of_run(db, zerobus)) == 1


@pytest.mark.parametrize(
    ("settings", "source", "batches", "rows"),
    [
        ({}, series(60_000), 20, 50_000),
        ({"ack_channel_capacity": 3}, series(50, 200_000), 3, 9),
        ({"max_in_flight_records": 7}, series(50), 7, 7),
        ({"max_in_flight_records": 1000, "ack_channel_capacity": 500}, series(5000), 20, 1000),
    ],
)
def test_window_fills_to_its_bound(db, zerobus, settings, source, batches, rows):
    zerobus.ack_delay, zerobus.keeps_rows = math.inf, False
    run = db.run_in_background(define(db, source, **settings))
    zerobus.wait_for("batch", batches)
    time.sleep(0.2)
    zerobus.ack_delay = 0
    run.result()
    (stream,) = zerobus.streams
    assert (stream.max_unacked_batches, stream.max_unacked_rows) == (batches, rows)


def test_table_scan_fills_every_window_by_default(db, zerobus):
    zerobus.ack_delay, zerobus.keeps_rows = math.inf, False
    add_rows(db, 160_000)
    run = db.run_in_background(define(db, streams_per_table=3))
    zerobus.wait_for("batch", 3 * 20)
    zerobus.ack_delay = 0
    assert run.result().rows_written == 160_010
    assert [stream.max_unacked_batches for stream in zerobus.streams] == [20] * 3


def test_preserve_order_by_partition(db, zerobus):
    def shares(**settings):
        define(db, INCREMENTAL, streams_per_table=2, max_in_flight_records=32, **settings)
        return sorted(ids(stream.rows) for stream in streams_of_run(db, zerobus))

    assert shares() == [[1, 2, 3, 4, 9, 10], [5, 6, 7, 8]]
    add_rows(db, 40)
    assert shares() == [upto(50, 11)]
    assert "one of its 2 streams" in db.notices[-1]
    add_rows(db, 6)
    assert shares(preserve_order_by_partition=False) == [[51, 53, 55], [52, 54, 56]]


def test_secondary_role_fails_alone_and_catches_up(db, zerobus):
    zerobus.faults.add(Fail("FAILED_PRECONDITION", "closed for now"), on="batch", times=ALWAYS)
    db.create_job("j", INCREMENTAL, [{"table": "copy"}, sink(role="primary")])
    db.run_error("j")

    db.create_job("j", INCREMENTAL, [{"table": "copy"}, sink(role="secondary")], replace=True)
    db.run("j")
    assert "closed for now" in db.last_run("j").secondary_errors[TARGET]
    assert (db.value("SELECT count(*) FROM copy"), stored(zerobus)) == (10, [])
    zerobus.faults.clear()
    db.run("j")
    assert stored(zerobus) == upto(10)
