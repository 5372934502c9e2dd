"""No row or value is lost on the way to Parquet files: cursors, types, changes of columns, and Spanner."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from harness.parquet_dataset import Dataset

BY_U = {"table": "t", "replication": {"type": "incremental", "column": "u"}}


@pytest.fixture
def out(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    return Dataset(db)


@pytest.mark.parametrize("mode", ["append", "changes"])
def test_cases_1_and_3_equal_and_null_cursors(db, out, mode):
    db.sql("ALTER TABLE t ADD u date")
    out.define(BY_U, mode=mode)
    for row in ["1, '2024-01-03'", "2, '2024-01-03'", "3, NULL"]:
        db.sql(f"INSERT INTO t VALUES ({row})")
        db.run("j")
    assert (db.run("j").rows_written, out.ids()) == (0, [1, 2, 3])


@pytest.mark.parametrize("cursor", ["timestamptz DEFAULT now()", "bigserial"])
def test_case_2_a_late_commit(db, out, cursor):
    db.sql(f"ALTER TABLE t ADD u {cursor}")
    late = db.connect()
    late.sql("BEGIN; INSERT INTO t VALUES (1)")
    db.sql("INSERT INTO t VALUES (2)")
    db.run(out.define(BY_U, mode="append"))
    late.sql("COMMIT")
    db.run("j")
    assert out.ids() == [1, 2]


def test_case_13_awkward_names(db, out):
    db.sql("""ALTER TABLE t ADD "Total" int, ADD total int, ADD "seg.date" date""")
    db.sql("INSERT INTO t VALUES (1, 2, 3, '2024-01-01')")
    source = {"table": "t", "replication": {"type": "incremental", "column": "seg.date"}}
    assert '"Total" and "total"' in db.run_error(out.define(source)).message
    db.run(out.define(source, columns={"total": {"name": "net total"}}, replace=True))
    assert out.rows('"Total", "net total", "seg.date"') == [(2, 3, date(2024, 1, 1))]


WIDE = '{"n":18446744073709551616}'
EXACT = [
    ("0.9999999999999999::numeric", "0.9999999999999999"),
    ("1e-39::numeric", "0." + "0" * 38 + "1"),
    ("'NaN'::numeric", "NaN"),
    (f"'{'9' * 28}.{'9' * 10}'::numeric(38,10)", Decimal(f"{'9' * 28}.{'9' * 10}")),
    (f"'{'9' * 29}.{'9' * 10}'::numeric(39,10)", f"{'9' * 29}.{'9' * 10}"),
    (f"'{WIDE}'::jsonb", WIDE),
    ("""'{"a": 1e400, "a": 2}'::json""", '{"a": 1e400, "a": 2}'),
    ("'{1,NULL,3}'::int[]", [1, None, 3]),
    ("'{}'::int[]", []),
    ("NULL::int[]", None),
]


def test_cases_14_16_and_17_arrive_exactly(db, out):
    columns = ", ".join(f"{value} AS c{i}" for i, (value, _) in enumerate(EXACT))
    db.run(out.define({"query": f"SELECT 1 AS id, {columns}"}))
    expected = [1, *(value for _, value in EXACT)]
    assert list(out.rows()[0]) == list(out.arrow()[0].values()) == expected


def test_decimal_of_the_jobs_choosing(db, out):
    db.sql("ALTER TABLE t ADD n numeric; INSERT INTO t VALUES (1, 12.5)")
    db.run(out.define(columns={"n": {"type": " Decimal( 5, 2 )"}}))
    assert out.rows("n, typeof(n)") == [(Decimal("12.50"), "DECIMAL(5,2)")]
    db.sql("INSERT INTO t VALUES (2, 0.125)")
    assert "(id)=(2)" in db.run_error("j").detail


def test_first_and_last_times(db, out):
    query = "SELECT 1 AS id, '4713-01-01 BC'::timestamp AS a, '294246-12-31 23:59:59.999999'::timestamp AS b"
    db.run(out.define({"query": query}))
    assert out.rows("a::text, b::text") == [("4713-01-01 (BC) 00:00:00", "294246-12-31 23:59:59.999999")]


@pytest.mark.parametrize("value", ["'-infinity'::timestamptz", "'infinity'::timestamp", "'infinity'::date"])
def test_case_15_infinite_times(db, out, value):
    source = {"query": f"SELECT 7 AS id, {value} AS x", "key": "id"}
    error = db.run_error(out.define(source))
    assert ('"x"' in error.message, "(id)=(7)" in error.detail, '"STRING"' in error.hint) == (True, True, True)
    assert list(out.path.iterdir()) == []
    db.run(out.define(source, columns={"x": {"type": "STRING"}}, replace=True))
    assert out.rows("x") == [(value.split("'")[1],)]


def test_case_18_wide_rows_and_files_that_roll_over(db, out):
    query = "SELECT i AS id, repeat(md5(i::text), CASE i WHEN 1201 THEN 360000 ELSE 1600 END) AS v "
    query += "FROM generate_series(1, 1202) i"
    db.run(out.define({"query": query}, compression="none", file_mb=1))
    assert len(out.files()) > 1
    assert out.rows("id, md5(v)") == db.sql(f"SELECT id, md5(v) FROM ({query}) q")


def test_changes_of_columns(db, out):
    db.sql("ALTER TABLE t ADD old text, ADD n int; INSERT INTO t VALUES (1, 'a', 1)")
    db.run(out.define({"table": "t", "replication": {"type": "incremental"}}))
    db.sql("ALTER TABLE t DROP old, ADD new text; INSERT INTO t VALUES (2, 2, 'b')")
    db.run("j")
    assert out.rows("old, n, new") == [("a", 1, None), (None, 2, "b")]
    db.sql("ALTER TABLE t ALTER n TYPE date USING '2024-01-01'")
    assert '"n"' in db.run_error("j").message
    assert out.ids() == [1, 2]


def test_replace_takes_any_change_of_columns(db, out):
    db.sql("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 1)")
    db.run(out.define())
    db.sql("ALTER TABLE t ALTER n TYPE date USING '2024-01-01'")
    db.run("j")
    assert out.rows() == [(1, date(2024, 1, 1))]


def test_from_spanner(make_db, spanner):
    db = make_db("LATIN1")
    out = Dataset(db)
    spanner.create_server(db, "shop")
    columns = {"id": "INT64", "s": "STRING(MAX)", "a": "ARRAY<STRING(MAX)>", "j": "JSON", "at": "TIMESTAMP"}
    table = spanner.create_table("T", columns, key=["id"])
    source = {"server": "shop", "table": "T", "replication": {"type": "incremental", "column": "id"}}
    out.define(source, partition_by="at", mode="append")
    for ids in ([1, 2], [3]):
        table.upsert([(i, "a\0東", ["é", None], '{"k":"\\u0000"}', f"2024-01-0{9 - i}T10:00:00Z") for i in ids])
        db.run("j")
    arrived = [(row["id"], row["s"], row["a"], json.loads(row["j"]), row["at"]) for row in out.arrow()]
    assert arrived == [
        (i, "a\0東", ["é", None], {"k": "\0"}, datetime(2024, 1, 9 - i, 10, tzinfo=UTC)) for i in (1, 2, 3)
    ]
    assert (db.bookmark("j"), len(out.folders())) == ("3", 3)
