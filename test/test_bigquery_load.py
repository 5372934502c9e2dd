"""The load method on the independent emulators, which run its jobs and its SQL; and what "write" shares with it."""

import datetime
import json
from decimal import Decimal

import pytest

from harness.bigquery_job import JOB, define_load, incremental

UTC = datetime.UTC
every_route = pytest.mark.parametrize("warehouse", ["direct", "bucket", "write"], indirect=True)


@pytest.fixture
def warehouse(request, db, bigquery_emulator):
    route = getattr(request, "param", None)
    bigquery_emulator.method = "write" if route == "write" else None
    folder = bigquery_emulator.dataset
    bigquery_emulator.create_server(db, **{"staging_uri": f"gs://bucket/{folder}"} if route == "bucket" else {})
    yield bigquery_emulator
    assert [
        path for path in (bigquery_emulator.emulator.storage / "bucket" / folder).rglob("*") if path.is_file()
    ] == []
    assert {table.table_id for table in bigquery_emulator.client.list_tables(folder)} <= {"t", "t__changes"}


def define(db, warehouse, source=None, **keys):
    return define_load(db, source, dataset_id=warehouse.dataset, method=warehouse.method, **keys)


def pairs(warehouse):
    return [(row["id"], row["v"]) for row in warehouse.rows("t")]


@every_route
def test_full_job_replaces_the_rows(db, warehouse):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    db.run(define(db, warehouse))
    assert pairs(warehouse) == [(1, "a"), (2, "b")]

    db.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, NULL)")
    db.run(JOB)
    assert (pairs(warehouse), db.last_run(JOB).rows_landed) == ([(2, "b"), (3, None)], 2)

    db.sql("TRUNCATE t")
    db.run(JOB)
    assert (pairs(warehouse), warehouse.schema("t")) == ([], {"id": "INT64", "v": "STRING"})


@every_route
def test_view_shows_the_current_state(db, warehouse):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    db.run(define(db, warehouse, incremental()))
    db.sql("UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (3, 'c')")
    db.run(JOB)
    assert warehouse.rows("t") == [{"id": 1, "v": "a"}, {"id": 2, "v": "B"}, {"id": 3, "v": "c"}]
    assert list(warehouse.schema("t__changes")) == ["__op", "__pos", "__seq", "id", "v"]
    assert len(warehouse.rows("t__changes")) == 4

    db.sql("DELETE FROM t WHERE id = 1; SELECT rivet_reset('j')")
    db.run(JOB)
    assert pairs(warehouse) == [(2, "B"), (3, "c")]


COLUMNS = {
    "id": ("1", "INT64", 1),
    "order": ("9007199254740993", "INT64", 9007199254740993),
    "flag": ("true", "BOOL", True),
    "ratio": ("0.1::float8", "FLOAT64", 0.1),
    "price": ("12345.678::numeric(38,9)", "NUMERIC", Decimal("12345.678")),
    "note": (r"E'two\nlines é'", "STRING", "two\nlines é"),
    "uid": (f"'{'f' * 32}'::uuid", "STRING", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    "day": ("date '2024-02-29'", "DATE", datetime.date(2024, 2, 29)),
    "clock": ("time '01:02:03.000004'", "TIME", datetime.time(1, 2, 3, 4)),
    "wall": ("timestamp '2024-02-29 01:02:03'", "DATETIME", datetime.datetime(2024, 2, 29, 1, 2, 3)),
    "moment": ("timestamptz '2024-02-29 01:00+01'", "TIMESTAMP", datetime.datetime(2024, 2, 29, tzinfo=UTC)),
    "tags": ("ARRAY['a', 'b']", "ARRAY<STRING>", ["a", "b"]),
}


@pytest.mark.parametrize("with_json", [False, True])
def test_columns_land_in_their_own_types(db, warehouse, with_json):
    document = {"a": [1, "x\ny"]}
    columns = dict(COLUMNS)
    if with_json:
        columns["doc"] = (f"'{json.dumps(document, indent=1)}'::json", "JSON", document)
        # The emulator takes BYTES for base64 in Parquet too, so the stand-in checks those.
        columns["raw"] = (r"'\x00ff'::bytea", "BYTES", b"\0\xff")
    db.sql("CREATE TABLE t AS SELECT " + ", ".join(f'{sql} AS "{name}"' for name, (sql, _, _) in columns.items()))
    db.sql("INSERT INTO t (id, tags) VALUES (2, '{}')")
    define(db, warehouse)
    for _ in ("straight into a new table", "by way of a staging table"):
        db.run(JOB)
        full, empty = warehouse.rows("t")
        assert warehouse.schema("t") == {name: kind for name, (_, kind, _) in columns.items()}
        assert full == {name: value for name, (_, _, value) in columns.items()}
        assert {name for name, value in empty.items() if value} == {"id"}


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_split_load_lands_every_row_once(db, warehouse, mode):
    db.sql("""CREATE TABLE t AS SELECT i AS id, timestamptz '2024-01-01Z' + i * interval '12 h' AS at
              FROM generate_series(0, 9) i UNION ALL VALUES (10, NULL), (11, timestamptz '1959-12-31 23:59Z')""")
    define(db, warehouse, mode=mode, partition_by="DATE(at)", cluster_by=["id"], max_partitions_per_job=2)
    db.run(JOB)
    db.run(JOB)
    assert [row["id"] for row in warehouse.rows("t")] == sorted([*range(12)] * (2 if mode == "append" else 1))
    assert (warehouse.table("t").time_partitioning.field, warehouse.table("t").clustering_fields) == ("at", ["id"])


def logged(warehouse):
    return [row["id"] for row in warehouse.rows("t__changes")]


def test_equal_and_null_cursor_values_arrive_once(db, warehouse):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, u date); INSERT INTO t VALUES (1, '2024-01-03')")
    db.run(define(db, warehouse, incremental("u")))
    db.sql("INSERT INTO t VALUES (2, '2024-01-03'), (3, NULL)")
    assert [db.run(JOB).rows_written for _ in range(2)] == [2, 0]
    assert logged(warehouse) == [1, 2, 3]


@pytest.mark.parametrize("cursor", ["timestamptz DEFAULT now()", "bigserial"])
def test_late_commit_arrives(db, warehouse, cursor):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, u {cursor})")
    late = db.connect()
    late.sql("BEGIN; INSERT INTO t VALUES (1)")
    db.sql("INSERT INTO t VALUES (2)")
    db.run(define(db, warehouse, incremental("u")))
    late.sql("COMMIT")
    db.run(JOB)
    assert logged(warehouse) == [1, 2]


@pytest.mark.parametrize("warehouse", ["direct", "write"], indirect=True)
def test_awkward_column_names(db, warehouse):
    db.sql('CREATE TABLE t (id int PRIMARY KEY, "Total" int, total int, "seg.date" date)')
    db.sql("INSERT INTO t VALUES (1, 10, 20, '2024-01-01')")
    assert '"Total" and "total"' in db.run_error(define(db, warehouse, incremental("seg.date"))).message
    db.run(define(db, warehouse, incremental("seg.date"), columns={"Total": {"name": "grand"}}))
    db.sql("""UPDATE t SET "seg.date" = '2024-01-02'""")
    db.run(JOB)
    assert warehouse.rows("t") == [{"id": 1, "grand": 10, "total": 20, "seg_date": datetime.date(2024, 1, 2)}]
