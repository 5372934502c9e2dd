"""Dead letters of Parquet, BigQuery, Zerobus and Spanner, and how they commit with an intent."""

import pytest

from cloud.faults import ALWAYS, Fail, LostReply
from harness import zerobus_job
from harness.bigquery_job import incremental, insert_all, stored
from harness.letters import KEEP, keys, letters, retry
from harness.parquet_dataset import Dataset

# The bad value has columns of every kind on both sides of it.
TABLE = """CREATE TABLE t (id int PRIMARY KEY, a bool, b text, c int[], day date, n numeric(5, 1), d text, e float8);
    INSERT INTO t SELECT i, nullif(i % 3 = 0, i % 2 = 0), 'b' || i, ARRAY[i, i], date '2020-01-09' - i % 4,
        CASE WHEN i IN (1, 4, 5, 9) THEN 'NaN' ELSE i::numeric END, nullif('d' || i, 'd7'), nullif(i, 4)
    FROM generate_series(1, 9) i"""
BAD, GOOD = [1, 4, 5, 9], [2, 3, 6, 7, 8]


@pytest.mark.parametrize("partition_by", [None, "day"])
def test_parquet_has_nothing_of_a_dead_row(db, partition_by):
    dataset = Dataset(db)
    db.sql(TABLE)
    db.create_job("j", {"table": "t"}, {"path": str(dataset.path), "partition_by": partition_by}, KEEP)
    assert (db.run("j").rows_written, keys(db)) == (5, BAD)
    columns = "id, a, b, c, day, n, d, e"
    assert dataset.rows(columns) == db.sql(f"SELECT {columns} FROM t WHERE n <> 'NaN' ORDER BY id")
    assert ([row["id"] for row in dataset.arrow()], "day=2020-01-08" in dataset.folders()) == (GOOD, False)


@pytest.mark.parametrize(
    ("method", "mode"),
    [("load", "replace"), ("load", "upsert"), ("write", "upsert"), ("write", "append"), ("insert_all", "append")],
)
def test_bigquery_has_nothing_of_a_dead_row(db, bigquery, method, mode):
    bigquery.create_server(db, "bigquery")
    db.sql(TABLE)
    if (method, mode) == ("load", "replace"):
        db.sql("ALTER TABLE t ADD j jsonb DEFAULT '1'")  # So that the file is JSON.
    source = {"table": "t"} if mode == "replace" else incremental()
    db.create_job("j", source, insert_all(method=method, mode=mode), KEEP)
    assert (db.run("j").rows_written, keys(db), stored(bigquery, "b")) == (5, BAD, [f"b{i}" for i in GOOD])
    db.sql("UPDATE t SET n = 0 WHERE id IN (1, 4)")
    retry(db)
    assert (keys(db), stored(bigquery, "id")) == ([5, 9], [1, 2, 3, 4, 6, 7, 8])


@pytest.mark.parametrize("method", ["insert_all", "write"])
def test_rows_that_bigquery_refuses_or_that_are_too_large(db, bigquery, method):
    bigquery.create_server(db, "bigquery")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v text);
              INSERT INTO t SELECT i, repeat('x', CASE i WHEN 7 THEN 10000000 ELSE 100000 END)
              FROM generate_series(1, 40) i""")
    refused = [1, 2, 5, 12, 40]
    bigquery.fail_rows(lambda row: row["id"] in refused, "invalid", times=ALWAYS)
    db.create_job("j", incremental(), insert_all(method=method), KEEP)
    assert (db.run("j").rows_written, keys(db)) == (34, sorted([*refused, 7]))
    assert stored(bigquery, "id") == sorted(set(range(1, 41)) - {*refused, 7})
    assert all(letter.row_data == letter.key | {"v": "x" * 256 + "..."} for letter in letters(db))

    refused.clear()
    assert (retry(db).rows_written, keys(db), len(stored(bigquery, "id"))) == (5, [7], 39)


def test_rows_that_zerobus_refuses(db, zerobus):
    zerobus_job.connect(db, zerobus, rows=500)
    refused = [1, 2, 250, 500]
    zerobus.refuse_row = lambda row: row["id"] in refused
    db.sql("ALTER TABLE t ADD n numeric(5, 1); INSERT INTO t (id, n) VALUES (0, 'NaN')")
    db.create_job("j", incremental(), zerobus_job.sink(mode="changes", max_ack_retries=0), KEEP)
    assert (db.run("j").rows_written, keys(db)) == (496, [0, *refused])
    assert zerobus_job.current(zerobus) == sorted(set(range(1, 501)) - set(refused))
    refused.clear()
    assert (retry(db).rows_written, keys(db), zerobus_job.current(zerobus)) == (4, [0], zerobus_job.upto(500))


@pytest.mark.parametrize("committed", [True, False])
def test_letters_wait_for_their_intent(db, bigquery, committed):
    def lose_commit(function):
        if committed:
            bigquery.write.faults.add(LostReply(), on="BatchCommitWriteStreams")
        for call in ("BatchCommitWriteStreams", "GetWriteStream"):
            bigquery.write.faults.add(Fail("UNAVAILABLE"), on=call, times=ALWAYS)
        assert "could not learn whether" in db.error(f"SELECT {function}('j')").message
        bigquery.write.faults.clear()

    bigquery.create_server(db, "bigquery")
    db.sql(TABLE)
    db.create_job("j", incremental(), insert_all(method="write"), KEEP)
    bigquery.write.faults.add(Fail("INVALID_ARGUMENT"), on="BatchCommitWriteStreams")
    db.run_error("j")
    assert (keys(db), db.sql("TABLE rivet.intent_letters")) == ([], [])

    lose_commit("rivet_run")
    assert keys(db) == []
    db.run("j")
    assert (keys(db), stored(bigquery, "id")) == (BAD, GOOD)

    db.sql("UPDATE t SET n = 0 WHERE id IN (1, 4, 5)")
    lose_commit("rivet_retry")
    assert keys(db) == BAD
    retry(db)
    assert (keys(db), stored(bigquery, "id")) == ([9], list(range(1, 9)))


def test_retry_is_ordered_among_changes(cdc_db):
    db, dataset = cdc_db, Dataset(cdc_db)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 1)); INSERT INTO t VALUES (1, 1)")
    source = {"table": "t", "replication": {"type": "cdc"}}
    db.create_job("j", source, {"path": str(dataset.path)}, KEEP)
    db.run("j")
    db.sql("UPDATE t SET n = 2; UPDATE t SET n = 'NaN'")
    db.run("j")
    sink = {"path": str(dataset.path), "columns": {"n": {"invalid": "null"}}}
    db.create_job("j", source, sink, KEEP, replace=True)
    retry(db)
    db.sql("UPDATE t SET n = 3")
    db.run("j")
    assert (dataset.query("SELECT n FROM {files} ORDER BY __pos, __seq"), keys(db)) == ([(1,), (2,), (None,), (3,)], [])


@pytest.mark.parametrize(
    "source",
    [
        {"table": "T", "replication": {"type": "incremental", "column": "id"}},
        {"table": "T", "replication": {"type": "cdc", "change_stream": "feed"}},
        {
            "query": "SELECT * FROM T WHERE id > @bookmark",
            "key": ["id"],
            "replication": {"type": "incremental", "column": "id", "initial_value": 0},
        },
    ],
)
def test_value_that_spanner_cannot_yield(db, spanner_emulator, source):
    shop = spanner_emulator.create_database(
        "CREATE TABLE T (id INT64, v STRING(MAX)) PRIMARY KEY (id)", "CREATE CHANGE STREAM feed FOR ALL"
    )
    source |= {"server": shop.create_server(db, "shop")}
    shop.write("T", [{"id": 1, "v": "a"}, {"id": 2, "v": "b\0c"}, {"id": 3, "v": "d"}])
    sinks = [{"table": "t"}, {"table": "raw", "columns": {"v": {"type": "bytea"}}}, {"table": "u", "role": "secondary"}]
    db.create_job("j", source, sinks, KEEP)
    db.run("j")
    shown = {"id": "2", "v": "b\\000c"}
    assert [(letter.target, letter.row_data) for letter in letters(db)] == [("t", shown), ("u", shown)]
    assert (db.column("SELECT id FROM t ORDER BY 1"), len(db.sql("TABLE raw"))) == ([1, 3], 3)

    sinks[0] |= {"columns": {"v": {"invalid": "null"}}}
    db.create_job("j", source, sinks, KEEP, replace=True)
    assert (retry(db).rows_written, [letter.target for letter in letters(db)]) == (1, ["u"])
    assert db.sql("TABLE t ORDER BY id") == [(1, "a"), (2, None), (3, "d")]


def test_key_that_spanner_cannot_yield(db, spanner_emulator):
    shop = spanner_emulator.create_database("CREATE TABLE T (id STRING(9), n INT64) PRIMARY KEY (id)")
    source = {"server": shop.create_server(db), "table": "T", "replication": {"type": "incremental", "column": "n"}}
    shop.write("T", [{"id": "a\0", "n": 1}, {"id": "b\0", "n": 2}, {"id": "c", "n": 3}])
    db.create_job("j", source, {"table": "t"}, KEEP)
    db.run("j")
    assert [letter.key for letter in letters(db)] == [{"id": "\\x6100"}, {"id": "\\x6200"}]
    db.sql("ALTER TABLE t ALTER id TYPE bytea USING id::bytea")
    assert (retry(db).rows_written, letters(db)) == (2, [])
    assert db.column("SELECT id FROM t ORDER BY 1") == [b"a\0", b"b\0", b"c"]


def test_version_sent_before_a_refusal_comes_supersedes_it(cdc_db, bigquery):
    db = cdc_db
    bigquery.create_server(db, "bigquery")
    bigquery.fail_rows(lambda row: row["v"] == "bad", "invalid", times=ALWAYS)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, n numeric(5, 1))")
    db.create_job("j", {"table": "t", "replication": {"type": "cdc"}}, insert_all(mode="changes"), KEEP)
    db.run("j")
    db.sql("""INSERT INTO t SELECT generate_series(1, 4), 'bad'; UPDATE t SET v = 'good' WHERE id = 1;
              DELETE FROM t WHERE id = 2; UPDATE t SET n = 'NaN' WHERE id = 3""")
    assert db.run("j").rows_written == 2
    assert [(letter.key["id"], letter.row_data["n"]) for letter in letters(db)] == [("3", "NaN"), ("4", None)]
