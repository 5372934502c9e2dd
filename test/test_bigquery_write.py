"""The write method's modes, on the independent emulator wherever that has the feature."""

import pytest

from harness.bigquery_job import JOB, define_write, incremental, leftovers, stored


@pytest.fixture
def warehouse(db, bigquery_emulator):
    bigquery_emulator.create_server(db)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    yield bigquery_emulator
    tables = bigquery_emulator.client.list_tables(bigquery_emulator.dataset)
    assert {table.table_id for table in tables} <= {"t", "t__changes"}


@pytest.fixture
def stand_in(db, bigquery):
    bigquery.create_server(db, "bigquery")
    return bigquery


def define(db, warehouse, source=None, **keys):
    return define_write(db, source, dataset_id=warehouse.dataset, **keys)


def pairs(warehouse):
    return [(row["id"], row["v"]) for row in warehouse.rows("t")]


def test_full_job_replaces_the_rows(db, warehouse):
    db.run(define(db, warehouse))
    assert pairs(warehouse) == [(1, "a"), (2, "b")]

    db.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, NULL)")
    db.run(JOB)
    assert (pairs(warehouse), db.last_run(JOB).rows_landed) == ([(2, "b"), (3, None)], 2)

    db.sql("TRUNCATE t")
    db.run(JOB)
    assert (pairs(warehouse), warehouse.schema("t")) == ([], {"id": "INT64", "v": "STRING"})


def test_view_shows_the_current_state(db, warehouse):
    db.run(define(db, warehouse, incremental()))
    db.sql("UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (3, 'c')")
    db.run(JOB)
    assert (pairs(warehouse), len(warehouse.rows("t__changes"))) == ([(1, "a"), (2, "B"), (3, "c")], 4)

    db.sql("DELETE FROM t WHERE id = 1; SELECT rivet_reset('j')")
    db.run(JOB)
    assert pairs(warehouse) == [(2, "B"), (3, "c")]


def test_append_of_many_requests(db, warehouse):
    db.sql("INSERT INTO t SELECT i, repeat(i::text, 3000) FROM generate_series(3, 500) i")
    db.run(define(db, warehouse, incremental(), mode="append"))
    db.sql("INSERT INTO t VALUES (501, '')")
    db.run(JOB)
    assert pairs(warehouse) == db.sql("TABLE t ORDER BY id")


def test_case_13_awkward_column_names(db, warehouse):
    db.sql("""ALTER TABLE t ADD "V" int DEFAULT 10, ADD "seg.date" int DEFAULT 1""")
    assert '"v" and "V"' in db.run_error(define(db, warehouse, incremental("seg.date"))).message
    db.run(define(db, warehouse, incremental("seg.date"), columns={"V": {"name": "grand"}}))
    db.sql("""UPDATE t SET "seg.date" = 2""")
    db.run(JOB)
    assert warehouse.rows("t")[0] == {"id": 1, "v": "a", "grand": 10, "seg_date": 2}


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
