"""Large pulls from Spanner: partitions, Data Boost, the version window, and checkpoints."""

import base64
import itertools
import random
import threading

import pytest

from cloud.faults import ALWAYS, Fail, Reset, Stall
from cloud.spanner import COMMIT_TIMESTAMP, Shape
from harness.parquet_dataset import Dataset
from harness.process import wait_until

ROWS = 150
HOUR = 3600
READ = {"on": "ExecuteStreamingSql", "containing": "FROM `T`"}
BY_TIME = {"replication": {"type": "incremental", "column": "u"}}
BY_NUMBER = {"replication": {"type": "incremental", "column": "n"}}
CDC = {"replication": {"type": "cdc", "change_stream": "feed"}}
BY_QUERY = {
    "query": "SELECT * FROM T WHERE u > @bookmark",
    "key": ["id"],
    "replication": {"type": "incremental", "column": "u", "initial_value": "2000-01-01T00:00:00Z", "lookback": 0},
}


class Shop:
    """A table whose `n` and `u` rise with each write, and not with the key."""

    def __init__(self, db, spanner):
        self.db, self.spanner = db, spanner
        spanner.create_server(db, "shop")
        spanner.create_change_stream("feed")
        spanner.partitions, spanner.shape = 4, Shape(message_size=300)
        self.numbers = itertools.count(1)
        self.table = self.create_table("T")

    def create_table(self, name):
        columns = {"id": "INT64 NOT NULL", "n": "INT64 NOT NULL", "u": "TIMESTAMP NOT NULL"}
        self.table = self.spanner.create_table(name, columns, key=["id"], commit_timestamps=["u"])
        self.write(random.Random(1).sample(range(0, 2 * ROWS, 2), ROWS))
        return self.table

    def write(self, keys):
        self.table.upsert([(key, next(self.numbers), COMMIT_TIMESTAMP) for key in keys])

    def define(self, source=None, sink=None, options=None):
        """A range has 64 pages."""
        named = {} if {"query", "tables"} & set(source or {}) else {"table": "T"}
        source = {"server": "shop", "batch_size": 1} | named | (source or {})
        self.db.create_job("j", source, sink or {"table": "copy"}, options)

    def pull(self, *definition):
        self.define(*definition)
        return self.db.run("j")

    def rows(self):
        return [(int(key), int(n)) for key, n, _ in self.table.rows_at(self.spanner.database.now())]

    def copied(self, table="copy"):
        return self.db.sql(f"SELECT id, n FROM {table} ORDER BY id, n")

    def at_message(self, number, action):
        """Once, just before that message of rows is sent."""
        count = itertools.count(1)
        self.spanner.on_rows = lambda _: next(count) == number and action()

    def refuse_partitions(self):
        self.spanner.faults.add(Fail("PERMISSION_DENIED"), on="PartitionQuery", times=ALWAYS)


@pytest.fixture
def shop(db, spanner):
    return Shop(db, spanner)


# Partitions


@pytest.mark.parametrize(("options", "streams"), [({}, 4), ({"parallel": 2}, 2), ({"parallel": 1}, 1)])
def test_parallel_bounds_the_streams_that_run_at_once(db, spanner, shop, options, streams):
    spanner.partitions = 9
    release, started = threading.Event(), set()
    spanner.on_rows = lambda query: (started.add(query.partition_token), release.wait(30))
    shop.define(options=options)
    run = db.run_in_background("j")
    wait_until(lambda: len(started) >= streams and db.value("SELECT waiting_for FROM rivet.progress"))
    assert len(spanner.queries()) == streams
    release.set()
    run.result()
    assert shop.copied() == shop.rows() and len(started) == 9


def test_each_partition_resumes_by_itself(spanner, shop):
    spanner.shape = Shape(message_size=100, token_every=2)
    spanner.faults.add(Fail("UNAVAILABLE"), **READ, nth=2, times=3, after=3)
    spanner.faults.add(Reset(), **READ, nth=6, after=3)
    shop.pull({}, {"table": "copy", "mode": "append"})
    assert shop.copied() == shop.rows()
    assert len({query.partition_token for query in spanner.queries() if query.resume_token}) > 1


def test_silent_partition_is_resumed(db, spanner, shop):
    db.set({"rivet.network_timeout": "150ms", "rivet.max_retries": 30})
    spanner.faults.add(Stall(), **READ, nth=2, after=1)
    shop.pull()
    assert shop.copied() == shop.rows()


def test_percent_follows_the_partitions(db, spanner, shop):
    spanner.partitions, spanner.shape = 6, Shape()
    spanner.faults.add(Stall(), **READ, nth=5)
    shop.define(options={"parallel": 1})
    run = db.run_in_background("j")
    wait_until(lambda: len(spanner.queries()) == 4)
    assert db.value("SELECT percent FROM rivet.progress") == 50
    run.cancel()
    run.error()


@pytest.mark.parametrize(
    ("query", "count", "asks"),
    [
        ("SELECT * FROM T LIMIT 7", 7, 0),
        ("SELECT * FROM T order\nby id", ROWS, 0),
        ("SELECT * FROM (SELECT * FROM T LIMIT 7) AS t", 7, 1),
    ],
)
def test_what_cannot_be_split_is_one_stream(db, spanner, shop, query, count, asks):
    shop.pull({"query": query})
    assert db.sql("SELECT id, n FROM copy") == shop.rows()[:count]
    assert [query.partition_token for query in spanner.queries()] == [b""]
    assert len(spanner.calls("PartitionQuery")) == asks


def test_only_an_incremental_read_after_a_large_one_asks_for_partitions(db, spanner, shop):
    def calls_after_writing(count):
        shop.write(range(count))
        before = len(spanner.calls("PartitionQuery")), len(spanner.calls("ExecuteStreamingSql"))
        db.run("j")
        assert shop.copied() == shop.rows()
        return len(spanner.calls("PartitionQuery")) - before[0], len(spanner.calls("ExecuteStreamingSql")) - before[1]

    shop.pull(BY_TIME)
    # The dialect, the columns, the key, the plan, the kind of cursor, and the rows.
    assert [calls_after_writing(count) for count in (3, 100, 3, 3)] == [(0, 6), (0, 6), (1, 9), (0, 6)]


def test_data_boost_serves_every_row(db, spanner, shop):
    shop.pull(BY_QUERY | {"data_boost": True})
    shop.write([1])
    db.run("j")
    assert shop.copied() == shop.rows()
    assert {query.data_boost_enabled for query in spanner.queries()} == {True}


def test_data_boost_is_never_left_out_quietly(db, spanner, shop):
    source = {"server": "shop", "query": "SELECT * FROM T LIMIT 7", "data_boost": True}
    assert "ORDER BY or LIMIT" in db.create_job_error("j", source, {"table": "copy"}).text

    db.create_job("limited", source | {"query": "SELECT * FROM (SELECT * FROM T LIMIT 7) AS t"}, {"table": "other"})
    error = db.run_error("limited")
    assert error.sqlstate == "0A000" and "not root partitionable" in error.detail
    assert "can partition" in str(db.sql("SELECT * FROM rivet_check('limited')"))

    shop.define({"data_boost": True})
    spanner.may_boost = False
    assert "databaseReaderWithDataBoost" in db.run_error("j").hint
    spanner.may_boost = True
    shop.refuse_partitions()
    assert db.run_error("j").sqlstate == "42501"


# The version window


def test_partitions_keep_a_full_copy_in_one_snapshot(spanner, shop):
    before = shop.rows()
    shop.at_message(2, lambda: (shop.write(range(50)), spanner.database.let_pass(2 * HOUR)))
    assert shop.pull({}, None, {"parallel": 1}).rows_read == ROWS
    assert shop.copied() == before


@pytest.mark.parametrize(
    ("source", "mode"), [({}, "append"), ({}, "replace"), (BY_NUMBER, "append"), (BY_TIME, "upsert"), (CDC, "upsert")]
)
def test_session_that_expires_after_the_window(spanner, shop, source, mode):
    shop.at_message(6, lambda: (shop.write([1, 299]), spanner.database.let_pass(2 * HOUR), spanner.expire_sessions()))
    shop.pull(source, {"table": "copy", "mode": mode})
    assert shop.copied() == shop.rows()


@pytest.mark.parametrize(
    "source", [{}, {"query": "SELECT * FROM (SELECT * FROM T) AS t", "key": ["id"]}, BY_NUMBER, BY_QUERY, CDC]
)
def test_read_without_partitions_moves_from_snapshot_to_snapshot(db, spanner, shop, source):
    """An hour is enough for a range, and not for the table."""
    db.set({"rivet.checkpoint_interval": 0})
    shop.refuse_partitions()
    spanner.on_rows = lambda query: "READ_" in query.sql or spanner.database.let_pass(HOUR // 12)
    shop.pull(source)
    assert shop.copied() == shop.rows()
    assert any("starts again" in notice for notice in db.notices)


def test_later_incremental_read_that_outlasts_the_window(db, spanner, shop):
    shop.pull(BY_NUMBER, {"table": "copy", "mode": "append"})
    shop.write(range(1, 2 * ROWS, 2))
    spanner.on_rows = lambda _: spanner.database.let_pass(HOUR // 12)
    db.run("j")
    assert shop.copied() == shop.rows()


def test_tables_of_a_cdc_job_need_not_fit_in_one_snapshot(spanner, shop):
    for name in "UV":
        shop.create_table(name)
    shop.at_message(2, lambda: spanner.database.let_pass(2 * HOUR))
    shop.pull(CDC | {"tables": list("TUV"), "batch_size": 1000}, {"table": "copy_{table}"})
    copies = shop.db.column("SELECT quote_ident(tablename) FROM pg_tables WHERE tablename ~ '^copy_'")
    assert [len(shop.copied(name)) for name in copies] == [ROWS] * 3


def test_read_that_can_never_finish_fails(db, spanner, shop):
    shop.define({"query": "SELECT * FROM T ORDER BY id"})
    spanner.on_rows = lambda _: spanner.database.let_pass(HOUR)
    assert '"key"' in db.run_error("j").hint and len(spanner.queries()) == 1


def test_restarts_are_bounded(db, spanner, shop):
    shop.define()
    spanner.on_rows = lambda _: spanner.expire_sessions()
    assert "Session not found" in db.run_error("j").text and len(spanner.calls("PartitionQuery")) == 4


# Checkpoints


def fail_at_nine_tenths(db, spanner, shop, *definition):
    db.set({"rivet.checkpoint_rows": 45})
    shop.define(*definition)
    spanner.faults.add(Fail("DATA_LOSS"), on="PartitionQuery", nth=4 if "query" not in definition[0] else 7)
    db.run_error("j")
    assert len(shop.copied()) == 135


@pytest.mark.parametrize("source", [BY_TIME, BY_NUMBER, BY_QUERY, CDC])
def test_failed_backfill_goes_on_a_day_later_and_is_exact(db, spanner, shop, source):
    fail_at_nine_tenths(db, spanner, shop, source)
    shop.write([0, 1, 298, 299])
    if source is CDC:
        shop.table.delete([2, 296])
    spanner.database.let_pass(24 * HOUR)
    assert 15 < db.run("j").rows_read < 25
    assert shop.copied() == shop.rows()
    assert db.run("j").rows_read == 0


@pytest.mark.parametrize("source", [BY_TIME, BY_NUMBER])
def test_appending_backfill_has_each_row_once(db, spanner, shop, source):
    fail_at_nine_tenths(db, spanner, shop, source, {"table": "copy", "mode": "append"})
    shop.write([1])
    shop.write([299])
    assert db.run("j").rows_written == 17
    assert shop.copied() == shop.rows()


def test_cdc_backfill_under_writes_leaves_an_exact_table_and_log(db, spanner, shop):
    db.set({"rivet.checkpoint_rows": 40})
    dataset, chance, left = Dataset(db), random.Random(2), iter(range(25))

    def churn(_):
        if next(left, None) is not None:
            shop.write(chance.sample(range(2 * ROWS), 4))
            shop.table.delete([chance.choice(shop.rows())[0]])

    spanner.on_rows = churn
    shop.pull(CDC, [{"table": "copy"}, {"path": str(dataset.path), "mode": "changes"}])
    spanner.on_rows = lambda _: None
    db.run("j")
    assert shop.copied() == shop.rows()
    log = dataset.query("SELECT __op, id, n, __pos, __seq FROM {files} WHERE __op <> 'truncate' ORDER BY __pos, __seq")
    last = {key: (op, n) for op, key, n, *_ in log}
    assert sorted((key, n) for key, (op, n) in last.items() if op != "delete") == shop.rows()
    assert len({row[3:] for row in log}) == len(log)


def test_key_that_changes_during_a_backfill(db, spanner, shop):
    fail_at_nine_tenths(db, spanner, shop, BY_NUMBER, {"table": "copy", "mode": "append"})
    shop.table.key = ["n"]
    assert "rivet_reset" in db.run_error("j").hint


# On Google's emulator

KEYS = {
    "nulls and directions": (
        "googlesql",
        "CREATE TABLE t (a STRING(9), b INT64, c BYTES(9), n INT64) PRIMARY KEY (a DESC, b, c DESC)",
        {"a": [None, "", "é'"], "b": [None, -1], "c": [None, base64.b64encode(b"\0\xff")]},
    ),
    "a float ends the bound": (
        "googlesql",
        "CREATE TABLE t (a TIMESTAMP, b FLOAT64, n INT64) PRIMARY KEY (a, b)",
        {"a": [None, *(f"2024-01-01T00:00:00.00000000{n}Z" for n in range(3))], "b": [None, float("nan"), 1.5]},
    ),
    "postgresql": (
        "postgresql",
        "CREATE TABLE t (a text, b date, n bigint, PRIMARY KEY (a, b))",
        {"a": ["", "B", "a", "é"], "b": ["0001-01-01", "2024-02-29", "9999-12-31"]},
    ),
}


@pytest.mark.parametrize("case", KEYS)
def test_key_ranges_on_the_emulator(db, spanner_emulator, case):
    dialect, ddl, values = KEYS[case]
    shop = spanner_emulator.create_database(ddl, dialect=dialect)
    shop.create_server(db, "shop")
    keys = itertools.product(*values.values())
    shop.write("t", [dict(zip(values, key, strict=True), n=n) for n, key in enumerate(keys)])
    db.set({"rivet.checkpoint_rows": 1 if case == "nulls and directions" else 2})
    source = {"server": "shop", "table": "t", "select": ["n"], "data_boost": True} | BY_NUMBER
    db.create_job("j", source, {"table": "copy", "mode": "append"})
    db.run("j")
    assert db.column("SELECT n FROM copy ORDER BY n") == list(range(12))
    assert db.value("SELECT count(DISTINCT xmin::text) FROM copy") >= 4


def test_joins_and_aggregates_on_the_emulator(db, spanner_emulator):
    shop = spanner_emulator.create_database("CREATE TABLE t (id INT64, n INT64) PRIMARY KEY (id)")
    shop.create_server(db, "shop")
    shop.write("t", [{"id": i, "n": i % 3} for i in range(9)])
    for number, query in enumerate(
        [
            "SELECT a.id, b.n FROM t a JOIN t b ON a.n = b.id",
            "SELECT n, COUNT(*) AS c FROM t GROUP BY n",
            "SELECT DISTINCT n FROM t",
            "SELECT * FROM t WHERE id > 100",
            "WITH few AS (SELECT * FROM t ORDER BY id DESC LIMIT 2) SELECT * FROM few",
        ]
    ):
        db.create_job(f"j{number}", {"server": "shop", "query": query, "where": "n >= 0"}, {"table": f"c{number}"})
        db.run(f"j{number}")
        assert sorted(db.sql(f"TABLE c{number}")) == sorted(shop.query(query))
