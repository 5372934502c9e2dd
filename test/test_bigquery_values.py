"""Every PostgreSQL type reaches BigQuery exactly, or is refused with its row, column and remedy."""

import json
import math
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest
from psycopg.types.json import Jsonb

from cloud.bigquery.values import JSON_NULL
from harness import bigquery_job
from harness.bigquery_job import stored
from value_cases import GENERATORS, NATURAL, NOON, PLACE_SQL, REFUSED, TYPES, UUID, by_column, create_table, load

# An expression, the type that the job gives it, and what arrives.
CHOSEN = [
    ("'2024-02-29 12:34:56.789012Z'::timestamptz", "text", "2024-02-29 12:34:56.789012+00"),
    ("false", "STRING", "false"),
    ("12.5::money", "STRING", "12.50"),
    ("'{1,NULL}'::int[]", " string ", "{1,NULL}"),
    ("'{1,2}'::int[]", "array< STRING >", ["1", "2"]),
    ("'-9223372036854775808'::int8", "NUMERIC", -(2**63)),
    ("9007199254740992", "FLOAT64", 2.0**53),
    ("0.1", "FLOAT64", 0.1),
    ("12.000", "INT64", 12),
    ("1e18::float8", "INT64", 10**18),
    ("0.30000000000000004::float8", "BIGNUMERIC", Decimal("0.30000000000000004")),
    ("1.5000000000000", "NUMERIC", Decimal("1.5")),
    ("'1960-02-29'::date", "DATETIME", datetime(1960, 2, 29)),
    ("'2024-02-29 12:34:56.789012'::timestamp", "TIMESTAMP", NOON.replace(tzinfo=UTC)),
    ("'2024-02-29 12:34:56.789012Z'::timestamptz", "DATETIME", NOON),
    ("'-14 months 3 days -00:00:01.5'::interval", "INTERVAL", "-1-2 3 -0:0:1.500000"),
    ("'POINT(1 2)'::text", "GEOGRAPHY", "POINT(1 2)"),
    ("'é'::text", "BYTES", "é".encode()),
    (f"'{UUID}'::uuid", "BYTES", bytes.fromhex(UUID.replace("-", ""))),
    ("'{\"a\": 1}'::text", "JSON", {"a": 1}),
    ("'{NaN,0.1,-Infinity}'::float8[]", "JSON", ["NaN", 0.1, "-Infinity"]),
    (PLACE_SQL, "JSON", {"Zip.code": 7, "name": "é", "at": "2024-02-29 12:34:56.789012+00"}),
    ("'null'::jsonb", "JSON", JSON_NULL),
    ("""'{"\\u0000": "\\ud83d\\ude00", "a": {"a": 1e23}}'::json""", "JSON", {"\0": "😀", "a": {"a": 1e23}}),
    ("'[18446744073709551615, 0.30000000000000004]'::jsonb", "JSON", [2**64 - 1, 0.1 + 0.2]),
]


@pytest.fixture(autouse=True)
def types(db, bigquery):
    bigquery.create_server(db, "bigquery")
    db.sql(TYPES)
    db.set({"TimeZone": "Asia/Kathmandu"})


@pytest.fixture(params=["insert_all", "write"])
def method(request):
    return request.param


@pytest.fixture
def define(method):
    return partial(bigquery_job.define, method=method)


def test_every_type(db, bigquery, define):
    create_table(db, NATURAL)
    db.run(define(db))
    table = bigquery.table("shop", "t")
    assert table.types == {"id": "INTEGER"} | by_column(NATURAL, 1)
    assert table.rows == [{"id": 1} | by_column(NATURAL, 2)]
    db.run("j")  # Now the types come from the table.
    assert table.rows[1] == table.rows[0]


def test_every_type_on_the_independent_emulator(db, bigquery_emulator, define, method):
    # The emulator cannot read the Storage Write API's packed times.
    cases = [case for case in NATURAL if method != "write" or case[1] not in ("TIME", "DATETIME")]
    create_table(db, cases)
    bigquery_emulator.create_server(db, "emulator")
    db.run(define(db, server="emulator", dataset_id=bigquery_emulator.dataset))
    assert bigquery_emulator.rows("t") == [{"id": 1} | by_column(cases, 2)]


def test_nulls(db, bigquery, define):
    cases = [case for case in NATURAL if not case[1].startswith("REPEATED")]
    create_table(db, cases)
    db.sql("TRUNCATE t; INSERT INTO t (id) VALUES (1)")
    db.run(define(db))
    assert bigquery.table("shop", "t").rows == [{"id": 1} | dict.fromkeys(by_column(cases, 0))]


def test_chosen_types(db, bigquery, define):
    create_table(db, CHOSEN)
    db.run(define(db, columns={name: {"type": kind} for name, kind in by_column(CHOSEN, 1).items()}))
    assert bigquery.table("shop", "t").rows == [{"id": 1} | by_column(CHOSEN, 2)]


def test_cases_14_to_17_are_refused_and_the_remedy_works(db, bigquery, define):
    create_table(db, REFUSED)
    for name, (expression, kind, words, remedy, _) in zip(by_column(REFUSED, 0), REFUSED, strict=True):
        error = db.run_error(define(db, {"table": "t", "select": ["id", name]}, columns={name: {"type": kind}}))
        assert f'column "{name}"' in error.message, expression
        assert error.detail.startswith("Row (id)=(1): "), expression
        assert words in error.detail, expression
        assert f'"type": "{remedy}"' in error.hint, expression
    db.run(define(db, columns={name: {"type": kind} for name, kind in by_column(REFUSED, 3).items()}))
    assert bigquery.table("shop", "t").rows == [{"id": 1} | by_column(REFUSED, 4)]


def test_invalid_values_become_null_on_request(db, bigquery, define, method):
    create_table(db, REFUSED)
    db.run(
        define(db, columns={name: {"type": kind, "invalid": "null"} for name, kind in by_column(REFUSED, 1).items()})
    )
    if method == "write":
        assert bigquery.write.calls("AppendRows")[0].message.proto_rows.rows.serialized_rows == [b"\x08\x01"]
    else:
        assert bigquery.calls("insertAll")[0].json == {"rows": [{"json": {"id": 1}}]}
    assert db.last_run("j").nulled_values == len(REFUSED)


def test_short_strings_that_are_all_escapes(db, bigquery, define):
    """Room for a row's short strings is made before their lengths are known."""
    names = [f"c{n}" for n in range(14)]  # More would be compressed.
    columns = ", ".join(f"repeat(chr(1), id) AS {name}" for name in names)
    db.sql(f"CREATE TABLE t AS SELECT id, {columns} FROM generate_series(126, 100, -1) id")
    db.run(define(db))
    rows = sorted(bigquery.table("shop", "t").rows, key=lambda row: row["id"])
    assert rows == [{"id": n} | dict.fromkeys(names, "\x01" * n) for n in range(100, 127)]


def test_limits_of_an_existing_column(db, bigquery, define):
    fields = [{"name": "n", "type": "NUMERIC", "precision": "4", "scale": "1"}, {"name": "at", "type": "TIMESTAMP"}]
    table = bigquery.create_table("shop", "t", [*fields, {"name": "s", "type": "STRING", "maxLength": "2"}])
    for columns, words in [
        ("1.25 AS n", "holds 3 and 1"),
        ("1000 AS n", "holds 3 and 1"),
        ("'abc' AS s", "holds 2"),
        ("localtimestamp AS at", "If it is UTC"),
    ]:
        assert words in db.run_error(define(db, {"query": f"SELECT {columns}"})).text
    db.run(define(db, {"query": "SELECT 999.90 AS n, '東京' AS s"}))
    assert table.rows == [{"n": Decimal("999.9"), "at": None, "s": "東京"}]


@pytest.mark.parametrize(
    ("encoding", "good", "bad"), [("LATIN1", "e9", None), ("WIN1252", "e9", "81"), ("SQL_ASCII", "c3a9", "e9")]
)
def test_other_encodings(make_db, bigquery, encoding, good, bad, define):
    db = make_db(encoding)
    bigquery.create_server(db, "bigquery")
    text = "convert_from('\\x{}', '" + encoding + "')"
    db.sql(f"CREATE TABLE t AS SELECT 1 AS id, v, to_jsonb(v) AS j, ARRAY[v] AS a FROM {text.format(good)} v")
    db.sql('ALTER TABLE t ADD "é" int DEFAULT 1')
    db.run(define(db))
    assert bigquery.table("shop", "t").rows == [{"id": 1, "v": "é", "j": "é", "a": ["é"], "é": 1}]
    if bad:
        db.sql(f"UPDATE t SET v = {text.format(bad)}")
        assert '"type": "BYTES"' in db.run_error("j").hint
        db.run(define(db, table_id="raw", columns={"v": {"type": "BYTES"}}))
        assert bigquery.table("shop", "raw").column("v") == [bytes.fromhex(bad)]


def test_doubles_are_exact_and_shortest(db, bigquery, define, method):
    rng = random.Random(1)
    values = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    for exponent in range(-90, 5):
        mantissas = [2**52, 2**52 + 1, 2**53 - 1, *(rng.getrandbits(52) | 2**52 for _ in range(150))]
        mantissas += [(rng.getrandbits(52) | 2**52) >> shift << shift for shift in range(52)]
        values += [math.ldexp(rng.choice([-1, 1]) * mantissa, exponent) for mantissa in mantissas]
    for digits in range(1, 18):
        values += [float(f"{rng.randrange(10**digits)}e{rng.randint(-12, 17) - digits}") for _ in range(500)]
    values += [math.nextafter(10.0**power, to) for power in range(-12, 18) for to in (0, 10.0**power, math.inf)]
    values = [value for value in values if math.isfinite(value)]
    load(db, "float8", values)
    db.run(define(db))
    assert stored(bigquery, "v") == values
    if method == "write":
        return

    rows = [
        row["json"]
        for call in bigquery.calls("insertAll")
        for row in json.loads(call.body, parse_float=Decimal)["rows"]
    ]
    sent = [row["v"] for row in sorted(rows, key=lambda row: row["id"])]
    assert sent == [Decimal(text) for text in db.column("SELECT v::text FROM t ORDER BY id")]


@pytest.mark.parametrize("kind", GENERATORS)
def test_random_values_arrive_exactly(db, bigquery, kind, define):
    rng = random.Random(kind)
    values = [GENERATORS[kind](rng) for _ in range(1000)]
    load(db, kind, map(Jsonb, values) if kind.startswith("json") else values)
    db.run(define(db))
    assert stored(bigquery, "v") == values
