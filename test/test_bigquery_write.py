"""The write method's modes, besides what test_bigquery_load.py checks for both methods."""

import pytest

from harness.bigquery_job import JOB, define_load, define_write, incremental, insert_all, leftovers, stored


@pytest.fixture
def warehouse(db, bigquery_emulator):
    bigquery_emulator.create_server(db)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    return bigquery_emulator


@pytest.fixture
def stand_in(db, bigquery):
    bigquery.create_server(db, "bigquery")
    return bigquery


def define(db, warehouse, source=None, **keys):
    return define_write(db, source, dataset_id=warehouse.dataset, **keys)


def pairs(warehouse):
    return [(row["id"], row["v"]) for row in warehouse.rows("t")]


def test_append_of_many_requests(db, warehouse):
    db.sql("INSERT INTO t SELECT i, repeat(i::text, 3000) FROM generate_series(3, 500) i")
    db.run(define(db, warehouse, incremental(), mode="append"))
    db.sql("INSERT INTO t VALUES (501, '')")
    db.run(JOB)
    assert pairs(warehouse) == db.sql("TABLE t ORDER BY id")


def test_spanner_straight_to_bigquery(db, warehouse, spanner_emulator):
    spanner = spanner_emulator.create_database("CREATE TABLE T (id INT64, v STRING(MAX), u INT64) PRIMARY KEY (id)")
    replication = {"type": "incremental", "column": "u", "initial_value": 0}
    define(db, warehouse, {"server": spanner.create_server(db), "table": "T", "replication": replication})
    for rows in ([(1, "é\0", 1), (2, "b", 2)], [(3, None, 3)]):
        spanner.write("T", [dict(zip(["id", "v", "u"], row, strict=True)) for row in rows])
        db.run(JOB)
    assert (pairs(warehouse), db.bookmark(JOB)) == ([(1, "é\0"), (2, "b"), (3, None)], "3")


@pytest.mark.parametrize("mode", ["append", "changes", "replace"])
def test_empty_source_creates_the_table_and_no_stream(db, stand_in, mode):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.run(define_write(db, None if mode == "replace" else incremental(), mode=mode))
    assert (stored(stand_in, "id"), stand_in.write.requests, stand_in.jobs) == ([], [], {})


def test_replace_spares_anothers_rows_and_keeps_the_policies(db, stand_in):
    table = stand_in.create_table("shop", "t", {"id": "INT64"})
    table.rows, table.row_access_policies = [{"id": 0}], ["eu_only"]
    source = {"query": "SELECT 1 AS id"}
    assert '"replace"' in db.run_error(define_write(db, source)).hint
    db.run(define_write(db, source, mode="replace"))
    assert (table.rows, table.row_access_policies) == ([{"id": 1}], ["eu_only"])


def test_replace_keeps_to_the_limit_of_partitions(db, stand_in):
    db.sql("CREATE TABLE t AS SELECT i AS id, date '1990-01-01' + i AS day FROM generate_series(1, 4100) i")
    db.run(define_write(db, partition_by="day"))
    db.run(JOB)
    assert (stored(stand_in, "id"), leftovers(db, stand_in)) == (list(range(1, 4101)), [])


def test_resync_marks_a_log_whose_columns_cannot_be_null(db, stand_in):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, tags int[] NOT NULL); INSERT INTO t VALUES (1, '{7}')")
    db.run(define_write(db, incremental()))
    db.sql("SELECT rivet_reset('j')")
    db.run(JOB)
    log = [(row["__op"], row["tags"]) for row in stand_in.table("shop", "t__changes").rows]
    assert log == [("insert", [7]), ("truncate", []), ("insert", [7])]


def test_backfill_by_load_goes_on_by_write(db, stand_in):
    db.sql("CREATE TABLE t AS SELECT 1 AS id, date '1990-01-01' AS day; ALTER TABLE t ADD PRIMARY KEY (id)")
    db.run(define_load(db, incremental(), mode="append", partition_by="day"))
    db.sql("INSERT INTO t VALUES (2, now())")
    db.run(define_write(db, incremental(), mode="append", partition_by="day"))
    assert (stored(stand_in, "id"), len(stand_in.jobs), len(stand_in.write.streams)) == ([1, 2], 1, 1)


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_secondary_sink(db, stand_in, mode):
    source = {"query": "SELECT i AS id, repeat('x', 400000) AS v FROM generate_series(1, 6) i"}
    db.create_job(JOB, source, [{"table": "copy"}, insert_all(method="write", mode=mode, role="secondary")])
    db.run(JOB)
    assert (stored(stand_in, "id"), leftovers(db, stand_in)) == ([1, 2, 3, 4, 5, 6], [])
