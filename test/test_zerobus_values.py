"""Every PostgreSQL type reaches Databricks exactly, or is refused with its row, column and remedy."""

import json
import math
import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from harness.databricks_job import TABLE, define, select
from value_cases import (
    GENERATORS,
    NATURAL,
    NOON,
    PLACE_SQL,
    REFUSED,
    TYPES,
    UUID,
    by_column,
    create_table,
    load,
)

PLACE_TYPE = "struct<Zip_code:int,name:string,at:timestamp>"

# Delta's name for the type that a value takes in BigQuery.
DELTA_TYPES = {
    "BOOLEAN": "boolean",
    "INTEGER": "bigint",
    "FLOAT": "double",
    "STRING": "string",
    "BYTES": "binary",
    "DATE": "date",
    "DATETIME": "timestamp_ntz",
    "TIMESTAMP": "timestamp",
    "RECORD": PLACE_TYPE,
    "REPEATED STRING": "array<string>",
    "REPEATED INTEGER": "array<int>",
    "REPEATED NUMERIC": "array<string>",
}

# By how an expression ends: where Delta has another type than that.
OTHER_TYPES = {
    "::int2": "smallint",
    "::int4": "int",
    "::float4": "float",
    "::trip": f"struct<start:{PLACE_TYPE},stops:array<{PLACE_TYPE}>>",
}

# An expression, the type that the job gives it, Delta's name for that, and what arrives.
CHOSEN = [
    ("'-1234.5'::low_price", "decimal(12, 2)", "decimal(12,2)", Decimal("-1234.5")),
    ("1e37", "NUMERIC(38)", "decimal(38,0)", 10**37),
    ("0.9999999999999999", "DECIMAL(16,16)", "decimal(16,16)", Decimal("0.9999999999999999")),
    ("'{1.25}'::numeric[]", "ARRAY<DECIMAL(5,2)>", "array<decimal(5,2)>", [Decimal("1.25")]),
    ("-128::int8", "TINYINT", "tinyint", -128),
    ("32767.0", "SMALLINT", "smallint", 32767),
    ("-2147483648::int8", "integer", "int", -(2**31)),
    ("1::int2", "INT64", "bigint", 1),
    ("0.5::float8", "FLOAT", "float", 0.5),
    ("'-inf'::float8", "real", "float", -math.inf),
    ("0.1::float4", "DOUBLE", "double", 0.10000000149011612),
    ("""'{"a": [1.5, null]}'::jsonb""", "VARIANT", "variant", '{"a":[1.5,null]}'),
    ("'null'::json", "jsonb", "variant", "null"),
    (f"'{UUID}'::uuid", "bytea", "binary", bytes.fromhex(UUID.replace("-", ""))),
    ("'1960-02-29'::date", "TIMESTAMP_NTZ", "timestamp_ntz", datetime(1960, 2, 29)),
    ("'2024-02-29 12:34:56.789012'::timestamp", "TIMESTAMP", "timestamp", NOON.replace(tzinfo=UTC)),
    (PLACE_SQL, "text", "string", '(7,é,"2024-02-29 12:34:56.789012+00")'),
]

# BigQuery refuses these for a type that Delta takes only on request, or never.
AS_TEXT = ("no NaN", "39 after", "40 digits", "24:00", "would round", "repeats a key", "surrogate", "500 deep")
SPARED = [case for case in REFUSED if case[1] is None and case[2].startswith(AS_TEXT)]
STILL_REFUSED = [
    *(case for case in REFUSED if case not in SPARED and case[1] != "INTERVAL"),
    *((case[0], "VARIANT", *case[2:]) for case in SPARED if "::json" in case[0]),
    ("1e-39", "DECIMAL(38,38)", "39 after", "STRING", "0." + "0" * 38 + "1"),
    ("'NaN'::numeric", "DECIMAL(5,2)", "no NaN", "STRING", "NaN"),
    ("128", "TINYINT", "cannot hold", "BIGINT", 128),
    ("-32769", "SMALLINT", "cannot hold", "BIGINT", -32769),
    ("2147483648::oid", "INT", "cannot hold", "BIGINT", 2**31),
    ("0.1::float8", "FLOAT", "cannot hold", "DOUBLE", 0.1),
    ("1e300::float8", "FLOAT", "cannot hold", "DOUBLE", 1e300),
]


@pytest.fixture(autouse=True)
def types(db, zerobus):
    zerobus.ack_delay = 0
    zerobus.create_server(db, "lake")
    db.sql(TYPES)
    db.set({"TimeZone": "Asia/Kathmandu"})


def in_delta(db, expression, kind, value):
    """A case of NATURAL as Delta has it: decimals, times of day and JSON are PostgreSQL's text."""
    if kind not in DELTA_TYPES:
        as_number = "::numeric" if expression.endswith("money") else ""
        return expression, "string", db.value(f"SELECT ({expression}){as_number}::text")
    other = next((name for end, name in OTHER_TYPES.items() if expression.endswith(end)), None)
    return expression, other or DELTA_TYPES[kind], list(map(str, value)) if kind == "REPEATED NUMERIC" else value


def chosen(cases, part, **keys):
    return {name: {"type": kind} | keys for name, kind in by_column(cases, part).items()}


def test_every_type(db, zerobus):
    cases = [in_delta(db, *case) for case in NATURAL]
    create_table(db, cases)
    zerobus.refuses_decimal = True
    db.run(define(db))
    table = zerobus.table(TABLE)
    assert table.types == {"id": "int"} | by_column(cases, 1)
    db.run("j")  # Now the types come from the table.
    assert table.rows == [{"id": 1} | by_column(cases, 2)] * 2
    assert len(zerobus.workspace.statements) == 2


def test_every_type_in_a_view(db, zerobus):
    cases = [case if case[1] == "NUMERIC" else in_delta(db, *case) for case in NATURAL]
    create_table(db, cases)
    db.run(define(db, mode="changes"))
    assert zerobus.sql(f"SELECT * FROM {TABLE}") == [{"id": 1} | by_column(cases, 2)]


def test_nulls(db, zerobus):
    cases = [case for case in NATURAL if not case[1].startswith("REPEATED")]
    create_table(db, cases)
    db.sql("TRUNCATE t; INSERT INTO t (id) VALUES (1)")
    db.run(define(db))
    assert zerobus.table(TABLE).rows == [{"id": 1} | dict.fromkeys(by_column(cases, 0))]


def test_types_that_the_job_or_the_table_chooses(db, zerobus):
    create_table(db, CHOSEN)
    db.run(define(db, columns=chosen(CHOSEN, 1)))
    table = zerobus.table(TABLE)
    assert table.types == {"id": "int"} | by_column(CHOSEN, 2)
    assert "If it is UTC" in db.run_error(define(db)).hint
    db.run(
        define(db, columns={name: {"type": "TIMESTAMP"} for name, kind in table.types.items() if kind == "timestamp"})
    )
    assert table.rows == [{"id": 1} | by_column(CHOSEN, 3)] * 2


def test_cases_14_and_16_arrive_exactly(db, zerobus):
    create_table(db, SPARED)
    db.run(define(db))
    (row,) = zerobus.table(TABLE).rows
    assert row == {"id": 1} | by_column(SPARED, 4)
    assert {'{"n": 18446744073709551616}', "0." + "0" * 38 + "1", "24:00:00"} <= set(row.values())


def test_cases_15_and_17_are_refused_and_the_remedy_works(db, zerobus):
    cases = [(*case[:3], case[3].replace("JSON", "VARIANT"), case[4]) for case in STILL_REFUSED]
    create_table(db, cases)
    for name, (expression, kind, words, remedy, _) in zip(by_column(cases, 0), cases, strict=True):
        error = db.run_error(define(db, {"table": "t", "select": ["id", name]}, columns={name: {"type": kind}}))
        assert f'column "{name}"' in error.message, expression
        assert error.detail.startswith("Row (id)=(1): "), expression
        assert words in error.detail, expression
        assert f'"type": "{remedy}"' in error.hint, expression

    db.run(define(db, columns=chosen(cases, 3)))
    ((_, *values),) = select(zerobus)
    for value, (expression, _, _, remedy, expected) in zip(values, cases, strict=True):
        assert (json.loads(value) if remedy == "VARIANT" and value else value) == expected, expression


def test_invalid_values_become_null_on_request(db, zerobus):
    create_table(db, STILL_REFUSED)
    db.run(define(db, columns=chosen(STILL_REFUSED, 1, invalid="null")))
    ((_, *values),) = select(zerobus)
    assert all(value in (None, []) for value in values)
    assert db.last_run("j").nulled_values == len(values)


def test_another_encoding(make_db, zerobus):
    db = make_db("LATIN1")
    zerobus.create_server(db, "lake")
    db.sql("""CREATE TABLE t AS SELECT 1 AS id, 'é'::text AS "é", '"é"'::jsonb AS j""")
    db.run(define(db, {"table": "t", "key": ["id"]}, mode="changes"))
    assert zerobus.sql(f"SELECT * FROM {TABLE}") == [{"id": 1, "_u00e9": "é", "j": '"é"'}]


@pytest.mark.parametrize("kind", GENERATORS)
def test_random_values_arrive_exactly(db, zerobus, kind):
    rng = random.Random(kind)
    values = [GENERATORS[kind](rng) for _ in range(500)]
    load(db, kind, map(json.dumps, values) if kind.startswith("json") else values)
    db.run(define(db))
    if kind in ("numeric", "time", "json", "jsonb"):
        values = db.column("SELECT v::text FROM t ORDER BY id")
    assert [row["v"] for row in sorted(zerobus.table(TABLE).rows, key=lambda row: row["id"])] == values
