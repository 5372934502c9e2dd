"""The Postgres sink converts a value exactly, or names it."""

import pytest

from harness.postgres_sink import copy, copy_error, rows

TYPES = """
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN short AS varchar(2);
    CREATE DOMAIN needed AS int NOT NULL;
    CREATE TYPE mood AS ENUM ('ok')
"""

# The source's value, the target's type, and the value that is stored, or None if it is refused.
CONVERSIONS = [
    ("7::bigint", "smallint", "7"),
    ("2147483648", "int", None),
    ("1.0", "int", "1"),
    ("1.5", "int", None),
    ("1.5", "numeric(4, 2)", "1.50"),
    ("1.555", "numeric(4, 2)", None),
    ("100.0", "numeric(4, 2)", None),
    ("0.9999999999999999", "float8", "0.9999999999999999"),
    ("0.12345678901234567890", "float8", None),
    ("9007199254740993", "float8", None),
    ("0.1::float8 + 0.2", "numeric", "0.30000000000000004"),
    ("0.5::float8", "real", "0.5"),
    ("0.1::float8", "real", None),
    ("'NaN'::float8", "real", "NaN"),
    ("1.005", "money", None),
    ("2", "boolean", None),
    ("'ab'::text", "varchar(2)", "ab"),
    ("'ab '::text", "varchar(2)", None),
    ("'abc'::text", "short", None),
    ("'a '::text", "char(3)", None),
    ("repeat('x', 64)", "name", None),
    ("'2024-01-01 12:00:00.5Z'::timestamptz", "timestamp(1)", "2024-01-01 12:00:00.5"),
    ("'2024-01-01 12:00:00.5Z'::timestamptz", "timestamptz(0)", None),
    ("'2024-01-01 00:00Z'::timestamptz", "date", "2024-01-01"),
    ("'2024-01-01 12:00Z'::timestamptz", "date", None),
    ("'2024-01-01 12:00Z'::timestamptz", "time", None),
    ("'2024-01-02 12:00Z'::timestamptz", "text", "2024-01-02 12:00:00+00"),
    ("'1 day 1 hour'::interval", "interval day", None),
    ("'007'::text", "int", "7"),
    ("'seven'::text", "int", None),
    ("'1.50'::text", "float8", "1.5"),
    ("'0.12345678901234567890'::text", "float8", None),
    ("'2024-01-01T12:00:00.123456000Z'::text", "timestamp", "2024-01-01 12:00:00.123456"),
    ("'2024-01-01T12:00:00.123456789Z'::text", "timestamptz", None),
    ("'2024-01-01 12:00'::text", "date", None),
    ("'12:00+02'::text", "time", None),
    ("'ok'::text", "mood", "ok"),
    ("'bad'::text", "mood", None),
    (r"'\x41'::text", "bytea", r"\x5c783431"),
    ("""'{"b":1,  "a":"x:y"}'::json""", "jsonb", '{"a": "x:y", "b": 1}'),
    ("""'{"a": 1, "a": 2}'::json""", "jsonb", None),
    (r"""'"\u0000"'::json""", "jsonb", None),
    ("'{{1,NULL},{3,4}}'::bigint[]", "int[]", "{{1,NULL},{3,4}}"),
    ("'{1.5}'::numeric[]", "int[]", None),
    ("'{abc}'::text[]", "varchar(2)[]", None),
    ("'{1.5}'::text", "real[]", "{1.5}"),
    ("'{1,0}'::int[]", "positive[]", None),
    ("1", "positive", "1"),
    ("0", "positive", None),
    ("NULL::int", "needed", None),
]


def source(value):
    return {"query": f"SELECT 42 AS id, {value} AS v", "key": "id"}


def test_conversions(db):
    db.sql(TYPES)
    db.set({"timezone": "Asia/Tokyo", "datestyle": "German", "extra_float_digits": -3})
    db.sql("SET datestyle = ISO; SET extra_float_digits = 1")

    def outcome(value, type, expected):
        db.sql(f"DROP TABLE IF EXISTS dst; CREATE TABLE dst (id int, v {type})")
        if expected is not None:
            copy(db, source(value), mode="append")
            return db.value("SELECT v::text FROM dst")
        error = copy_error(db, source(value), mode="append")
        named = "Row (id)=(42)" in error.detail and '"v"' in error.message and error.hint
        return None if named else error.text

    for case in CONVERSIONS:
        assert outcome(*case) == case[2], case


def test_types_without_a_conversion_fail_before_any_row(db):
    db.sql("CREATE TABLE dst (id int, v uuid)")
    assert "from date to uuid" in copy_error(db, source("current_date") | {"where": "false"}, mode="append").message


def test_invalid_values_become_null_on_request(db):
    values = {"query": "SELECT * FROM (VALUES (1, '1'), (2, 'x'), (3, '3.5'), (4, '4')) AS rows (id, v)"}
    copy(db, values, columns={"v": {"type": "numeric(2)", "invalid": "null"}})
    assert rows(db) == [(1, 1), (2, None), (3, None), (4, 4)]


def test_a_domain_can_refuse_that_null(db):
    db.sql(f"{TYPES}; CREATE TABLE dst (id int, v needed)")
    error = copy_error(db, source("1.5"), mode="append", columns={"v": {"invalid": "null"}})
    assert (error.sqlstate, error.detail[:14]) == ("23502", "Row (id)=(42):")


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_the_source_keeps_its_time_zone(db, mode):
    db.set({"timezone": "Asia/Tokyo"})
    values = "SELECT i::bigint AS id, to_char(to_timestamp(i), 'HH24') AS v FROM generate_series(1, 2) i"
    copy(db, {"query": values, "key": "id"}, mode=mode, columns={"id": {"type": "int"}})
    assert rows(db) == [(1, "09"), (2, "09")]


@pytest.mark.parametrize(
    "type", ["int", "smallint", "numeric(6,2)", "numeric(3,3)", "numeric(2,4)", "numeric(3,-2)", "numeric(99,70)"]
)
def test_narrowed_numbers_are_what_a_cast_gives_or_null(db, type):
    if "numeric" in type:
        values = """SELECT m * ('1e' || e)::numeric
            FROM unnest('{0,1,-1,99,1.50,9999,NaN}'::numeric[]) m, generate_series(-6, 6) e"""
    else:
        values = """SELECT s * (1::bigint << e) + d
            FROM unnest('{1,-1}'::int[]) s, unnest('{0,15,31,32}'::int[]) e, generate_series(-1, 1) d"""
    db.sql(f"""
        CREATE TABLE src AS SELECT row_number() OVER () AS id, v FROM ({values}) t (v);
        CREATE TABLE dst (id bigint, v {type});
        CREATE FUNCTION exactly(v anyelement) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
            RETURN CASE WHEN v::{type} = v THEN v::{type} END;
        EXCEPTION WHEN numeric_value_out_of_range THEN RETURN NULL; END $$""")
    copy(db, {"table": "src"}, mode="append", columns={"v": {"invalid": "null"}})
    assert db.sql("SELECT id, v::text FROM dst ORDER BY id") == db.sql("SELECT id, exactly(v) FROM src ORDER BY id")
