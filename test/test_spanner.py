"""Pulling from Google's Spanner emulator: tables, queries, types and cursors, in both dialects."""

import base64
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from google.cloud.spanner import COMMIT_TIMESTAMP

DIALECTS = {
    "googlesql": """CREATE TABLE Orders (region STRING(8) NOT NULL, id INT64 NOT NULL, `Order` STRING(MAX), d DATE,
        u TIMESTAMP, c TIMESTAMP NOT NULL OPTIONS (allow_commit_timestamp = true)) PRIMARY KEY (id, region)""",
    "postgresql": """CREATE TABLE "Orders" (region varchar(8), id bigint, "Order" text, d date,
        u timestamptz, c spanner.commit_timestamp NOT NULL, PRIMARY KEY (id, region))""",
}
APPEND = {"table": "copy", "mode": "append"}


def order(number, **values):
    return {
        "region": "eu",
        "id": number,
        "Order": f"o{number}",
        "d": date(2024, 1, number),
        "u": datetime(2024, 1, number, tzinfo=UTC),
        "c": COMMIT_TIMESTAMP,
    } | values


def create_shop(db, spanner_emulator, dialect):
    database = spanner_emulator.create_database(DIALECTS[dialect], dialect=dialect)
    database.create_server(db, "shop")
    database.write("Orders", [order(1), order(2), order(3)])
    database.dialect = dialect
    database.orders = "Orders" if dialect == "googlesql" else '"Orders"'
    return database


@pytest.fixture
def shop(db, spanner_emulator):
    return create_shop(db, spanner_emulator, "googlesql")


@pytest.fixture(params=DIALECTS)
def either_shop(request, db, spanner_emulator):
    return create_shop(db, spanner_emulator, request.param)


def incremental(column, **more):
    return {"type": "incremental", "column": column, **more}


def ids(db, table="copy"):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def test_table_comes_with_its_key(db, either_shop):
    db.create_job("j", {"server": "shop", "table": "orders"}, {"table": "copy"})
    result = db.run("j")
    assert (result.rows_read, result.rows_written, result.bytes > 0) == (3, 3, True)
    assert db.sql('SELECT region, "Order", d FROM copy WHERE id = 2') == [("eu", "o2", date(2024, 1, 2))]
    assert db.value("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'copy'::regclass") == (
        "PRIMARY KEY (id, region)"
    )

    either_shop.dml(f"DELETE FROM {either_shop.orders} WHERE id = 1")
    db.run("j")
    assert ids(db) == [2, 3]


@pytest.mark.parametrize("by", ["table", "query"])
def test_select_where_and_params(db, either_shop, by):
    google = either_shop.dialect == "googlesql"
    source = {
        "server": "shop",
        by: "Orders" if by == "table" else "SELECT * FROM Orders;" if google else 'SELECT * FROM "Orders" -- all',
        "select": ["order", "ID"],
        "where": "id > @low AND region = @r AND @f < 1 AND @yes" if google else "id > $1 AND region = $2 -- why",
        "params": {"low": 2, "r": "eu", "f": 0.5, "yes": True} if google else {"p1": 2, "p2": "eu"},
    }
    db.create_job("j", source, {"table": "copy"})
    db.run("j")
    assert db.sql("TABLE copy") == [("o3", 3)]


def test_bookmark_as_queries_write_it(db, either_shop):
    google = either_shop.dialect == "googlesql"
    forms = [
        ("u", "u > @bookmark"),
        ("u", "u>@Bookmark"),
        ("d", "d > CAST(@bookmark AS DATE)"),
        ("id", "id > @bookmark"),
    ]
    if google:
        forms += [("u", "u > TIMESTAMP(@bookmark)"), ("u", "u > CAST(@bookmark AS TIMESTAMP)")]
    for number, (column, condition) in enumerate(forms):
        query = f"WITH o AS (SELECT * FROM {either_shop.orders}) SELECT * FROM o WHERE {condition}"
        replication = incremental(column, initial_value=1 if column == "id" else "2024-01-01T00:00:00Z")
        db.create_job(
            f"j{number}", {"server": "shop", "query": query, "replication": replication}, {"table": f"t{number}"}
        )
        db.run(f"j{number}")
    either_shop.write("Orders", [order(4)])
    for number, form in enumerate(forms):
        assert db.run(f"j{number}").rows_read == 1, form
        assert ids(db, f"t{number}") == [2, 3, 4], form
    assert not any("@bookmark" in notice for notice in db.notices)


def test_query_without_bookmark_is_filtered_here(db, shop):
    query = "SELECT id, '@bookmark' AS a, r'''\\'@bookmark''' AS b"
    query += " FROM (SELECT * FROM Orders LIMIT 9) /* @bookmark */ # @bookmark"
    db.create_job("j", {"server": "shop", "query": query, "replication": incremental("id", initial_value=1)}, APPEND)
    assert [db.run("j").rows_written for _ in range(2)] == [2, 0]
    assert db.value("SELECT DISTINCT a FROM copy") == "@bookmark"
    assert any("reads all its rows" in notice for notice in db.notices)


def test_commit_timestamps_need_no_lookback(db, either_shop):
    db.create_job("j", {"server": "shop", "table": "Orders", "replication": incremental("c")}, APPEND)
    assert db.run("j").rows_written == 3
    committed = either_shop.write("Orders", [order(2, Order="changed"), order(4)])
    assert [db.run("j").rows_written for _ in range(2)] == [2, 0]
    assert datetime.fromisoformat(db.bookmark("j")) == committed


def test_equal_dates_today_all_arrive(db, shop):
    today = datetime.now(UTC).date()
    db.create_job("j", {"server": "shop", "table": "Orders", "replication": incremental("d")}, {"table": "copy"})
    for number in (4, 5):
        shop.write("Orders", [order(number, d=today)])
        db.run("j")
    assert (ids(db), db.bookmark("j")) == ([1, 2, 3, 4, 5], "2024-01-03")


@pytest.mark.parametrize(
    "source", [{"table": "Orders"}, {"query": "SELECT * FROM Orders WHERE u > TIMESTAMP(@bookmark)"}]
)
def test_nanoseconds_are_cut_and_counted_but_kept_in_the_bookmark(db, shop, source):
    replication = incremental("u", initial_value="2024-02-01")
    db.create_job("j", {"server": "shop", "replication": replication} | source, APPEND)
    for number, fraction in [(4, "000001100"), (5, "000001900")]:
        shop.write("Orders", [order(number, u=f"2024-02-01T00:00:00.{fraction}Z")])
        assert (db.run("j").rows_written, db.last_run("j").cut_timestamps) == (1, 1)
    assert (db.run("j").rows_read, db.last_run("j").cut_timestamps) == (0, 0)
    assert db.column("SELECT u FROM copy") == [datetime(2024, 2, 1, microsecond=1, tzinfo=UTC)] * 2
    assert db.bookmark("j") == "2024-02-01T00:00:00.0000019Z"


def test_times_compare_as_values_and_not_as_text(db, shop):
    db.create_job("j", {"server": "shop", "table": "Orders", "replication": incremental("u")}, APPEND)
    db.run("j")
    shop.write("Orders", [order(4, u="2024-01-03T00:00:00.5Z")])
    assert db.run("j").rows_written == 1


def test_nanoseconds_in_a_key_need_text(db, shop):
    shop.write("Orders", [order(4, u="2024-02-01T00:00:00.0000011Z"), order(5, u="2024-02-01T00:00:00.0000019Z")])
    source = {"server": "shop", "table": "Orders", "key": ["u"]}
    db.create_job("j", source, {"table": "copy"})
    assert '"text"' in db.run_error("j").hint
    db.create_job("j", source, {"table": "copy", "columns": {"u": {"type": "text"}}}, replace=True)
    assert db.run("j").rows_written == db.value("SELECT count(DISTINCT u) FROM copy") == 5


@pytest.mark.parametrize(
    ("expression", "remedy", "expected"),
    [("'a\\x00b'", "bytea", "\\x610062"), ("""JSON r'{"k":"\\u0000"}'""", "json", '{"k":"\\u0000"}')],
)
def test_nul_character_fails_until_its_remedy(db, shop, expression, remedy, expected):
    source = {"server": "shop", "query": f"SELECT {expression} AS v, 7 AS id", "key": "id"}
    db.create_job("j", source, {"table": "copy"})
    error = db.run_error("j")
    assert ('"v"' in error.message, "(id)=(7)" in error.detail, f'"{remedy}"' in error.hint) == (True,) * 3

    db.create_job("j", source, {"table": "copy", "columns": {"v": {"type": remedy}}}, replace=True)
    db.run("j")
    assert db.value("SELECT v::text FROM copy") == expected

    db.create_job("k", source, {"table": "lossy", "columns": {"v": {"invalid": "null"}}})
    db.run("k")
    assert (db.sql("TABLE lossy"), db.last_run("k").nulled_values) == ([(None, 7)], 1)


def test_bad_key_still_names_its_row(db, shop):
    db.create_job("j", {"server": "shop", "query": "SELECT 'a\\x00' AS id", "key": "id"}, {"table": "copy"})
    assert "(id)=(\\x6100)" in db.run_error("j").detail


def test_values_arrive_exactly(db, shop):
    values = {
        "-9223372036854775808": ("bigint", -(2**63)),
        "CAST('-inf' AS FLOAT64)": ("double precision", -math.inf),
        "CAST(0.1 AS FLOAT32)": ("real", 0.1),
        "NUMERIC '-99999999999999999999999999999.999999999'": ("numeric(38,9)", Decimal(f"-{'9' * 29}.{'9' * 9}")),
        "NUMERIC '1e-9'": ("numeric(38,9)", Decimal("1e-9")),
        "DATE '0001-01-01'": ("date", date.min),
        "TIMESTAMP '9999-12-31 23:59:59.999999+00'": ("timestamp with time zone", datetime.max.replace(tzinfo=UTC)),
        "b'\\x00\\xff'": ("bytea", b"\x00\xff"),
        "'Zürich 東京 😀'": ("text", "Zürich 東京 😀"),
        "JSON 'null'": ("jsonb", None),
        "[1, NULL, 3]": ("bigint[]", [1, None, 3]),
        "ARRAY<STRING>[]": ("text[]", []),
        "CAST(NULL AS ARRAY<BOOL>)": ("boolean[]", None),
        "ARRAY(SELECT AS STRUCT 1 AS a, 'x' AS a, [true])": ("jsonb", [{"a": 1, "a_2": "x", "_3": [True]}]),
    }
    query = "SELECT " + ", ".join(f"{expression} AS c{i}" for i, expression in enumerate(values))
    db.create_job("j", {"server": "shop", "query": query}, {"table": "copy"})
    db.run("j")
    types = db.column(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'copy'::regclass AND attnum > 0 "
        "ORDER BY attnum"
    )
    assert list(zip(types, db.row("TABLE copy"), strict=True)) == list(values.values())
    assert db.value("SELECT c9 IS NOT NULL FROM copy")


def test_large_values_come_in_chunks(db, spanner_emulator):
    database = spanner_emulator.create_database(
        "CREATE TABLE T (id INT64, s STRING(MAX), b BYTES(MAX)) PRIMARY KEY (id)"
    )
    text, blob = "é東x" * 800_000, bytes(range(256)) * 12_000
    database.write("T", [{"id": 1, "s": text, "b": base64.b64encode(blob)}])
    db.create_job("j", {"server": database.create_server(db), "table": "T"}, {"table": "copy"})
    db.run("j")
    assert db.value("SELECT s = %s AND b = %s FROM copy", [text, blob])


def test_other_database_encodings(make_db, spanner_emulator):
    db = make_db("LATIN1")
    shop = create_shop(db, spanner_emulator, "googlesql")
    shop.write("Orders", [order(1, Order="Zürich")])
    db.create_job(
        "j", {"server": "shop", "table": "Orders", "where": "`Order` = 'Zürich' OR id = 4"}, {"table": "copy"}
    )
    db.run("j")
    assert db.column('SELECT "Order" FROM copy') == ["Zürich"]
    shop.write("Orders", [order(4, Order="東京")])
    assert "(id, region)=(4, eu)" in db.run_error("j").detail


def test_bad_sources_fail_clearly(db, shop):
    for source, sqlstate, expected in [
        ({"table": "Order"}, "42P01", 'Perhaps you meant "Orders"'),
        ({"table": "Orders` WHERE true --"}, "42P01", "does not exist"),
        ({"table": "Orders", "select": ["regoin"]}, "42703", 'Perhaps you meant "region"'),
        ({"table": "Orders", "key": ["nope"]}, "42703", "source.key"),
        ({"query": "SELECT id FROM Orders", "replication": incremental("u")}, "42703", "source.replication.column"),
        ({"query": "SELECT id FROM Nowhere"}, None, "Table not found"),
        ({"query": "DELETE FROM Orders WHERE true"}, None, "could not read from Spanner"),
        ({"query": "SELECT id, id FROM Orders"}, "42701", "two columns"),
        ({"query": "SELECT 1"}, "42611", "no name"),
    ]:
        db.create_job("j", {"server": "shop"} | source, {"table": "copy"}, replace=True)
        error = db.run_error("j")
        assert expected in error.text and error.hint and sqlstate in (None, error.sqlstate), error
        assert (db.last_run("j").status, db.bookmark("j")) == ("failed", None)
    assert len(shop.query("SELECT id FROM Orders")) == 3


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"params": {"a b": 1}}, "letters, digits"),
        ({"params": {"a": [1]}}, "string, a number or a boolean"),
        ({"params": {"a": 2**63}}, "INT64"),
        ({"params": {"Bookmark": 1}, "replication": incremental("u")}, "initial_value"),
        ({"where": "u > @bookmark", "replication": incremental("u")}, "initial_value"),
        ({"replication": {"type": "incremental"}}, "cursor column"),
        ({"table": None, "query": "SELECT * FROM T ORDER BY u limit 9", "replication": incremental("u")}, "LIMIT"),
        ({"batch_size": 1_000_001}, "1000000"),
        ({"priority": "urgent"}, '"low", "medium" and "high"'),
    ],
)
def test_bad_keys_are_refused_at_creation(db, keys, expected):
    options = {"project_id": "p", "instance": "i", "database": "d", "endpoint": "http://127.0.0.1:1"}
    source = {"server": db.create_server("shop", "rivet_spanner", options), "table": "T"} | keys
    assert expected in db.create_job_error("j", source, {"table": "copy"}).text
