"""Values of every PostgreSQL type, with what BigQuery makes of them. Other sinks' tests say how they differ."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'happy');
    CREATE DOMAIN price AS numeric(12, 2);
    CREATE DOMAIN low_price AS price;
    CREATE DOMAIN pair AS int[];
    CREATE TYPE place AS (gone int, "Zip.code" int, name text, at timestamptz);
    ALTER TYPE place DROP ATTRIBUTE gone;
    CREATE TYPE trip AS (start place, stops place[]);
    CREATE TYPE nothing AS ();
"""
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NOON = datetime(2024, 2, 29, 12, 34, 56, 789012)
PLACE = {"Zip_code": 7, "name": "é", "at": NOON.replace(tzinfo=UTC)}
PLACE_SQL = "ROW(7, 'é', '2024-02-29 12:34:56.789012Z')::place"

# An expression, the type that it takes, and what arrives.
NATURAL = [
    ("true", "BOOLEAN", True),
    ("'-32768'::int2", "INTEGER", -32768),
    ("'-2147483648'::int4", "INTEGER", -(2**31)),
    ("'-9223372036854775808'::int8", "INTEGER", -(2**63)),
    ("9007199254740993", "INTEGER", 2**53 + 1),
    ("4294967295::oid", "INTEGER", 2**32 - 1),
    ("0.1::float4", "FLOAT", 0.10000000149011612),
    ("0.1::float8", "FLOAT", 0.1),
    ("'-inf'::float8", "FLOAT", -math.inf),
    ("'-1234.5'::low_price", "NUMERIC", Decimal("-1234.5")),
    ("1e28::numeric(38, 9)", "NUMERIC", 10**28),
    ("1200::numeric(2, -2)", "NUMERIC", 1200),
    ("0.00012::numeric(2, 5)", "NUMERIC", Decimal("0.00012")),
    ("0.9999999999999999", "BIGNUMERIC", Decimal("0.9999999999999999")),
    ("1.5::numeric(50, 2)", "STRING", "1.50"),
    ("'-92233720368547758.08'::money", "NUMERIC", Decimal("-92233720368547758.08")),
    ("E'a\"\\\\\\n\\x01 東京 😀'::text", "STRING", 'a"\\\n\x01 東京 😀'),
    ("''::varchar(3)", "STRING", ""),
    ("'a'::char(3)", "STRING", "a  "),
    ("'n'::name", "STRING", "n"),
    ("'c'::\"char\"", "STRING", "c"),
    ("'\\x00ff10'::bytea", "BYTES", b"\x00\xff\x10"),
    (f"'{UUID}'::uuid", "STRING", UUID),
    ("'0001-01-01'::date", "DATE", date.min),
    ("'9999-12-31'::date", "DATE", date.max),
    ("'23:59:59.999999'::time", "TIME", time.max),
    ("'12:00+05:30'::timetz", "STRING", "12:00:00+05:30"),
    ("'9999-12-31 23:59:59.999999'::timestamp", "DATETIME", datetime.max),
    ("'1969-12-31 23:59:59.5Z'::timestamptz", "TIMESTAMP", datetime(1969, 12, 31, 23, 59, 59, 500000, UTC)),
    ("'1 year -2 days 3.5 seconds'::interval", "STRING", "P1Y-2DT3.5S"),
    ("""'{"a": [1.5, null, "é\\n"], "b": {}}'::json""", "JSON", {"a": [1.5, None, "é\n"], "b": {}}),
    (
        """'{"a": [true, false, []], "n": -9007199254740993}'::jsonb""",
        "JSON",
        {"a": [True, False, []], "n": -(2**53) - 1},
    ),
    ("'\"s\"'::jsonb", "JSON", "s"),
    ("'{1,2}'::int[]", "REPEATED INTEGER", [1, 2]),
    ("'{}'::text[]", "REPEATED STRING", []),
    ("'{1.25}'::numeric(5, 2)[]", "REPEATED NUMERIC", [Decimal("1.25")]),
    ("'{sad,happy}'::mood[]", "REPEATED STRING", ["sad", "happy"]),
    ('\'{"{1,2}","{3}"}\'::pair[]', "JSON", [[1, 2], [3]]),
    (PLACE_SQL, "RECORD", PLACE),
    ("ROW(NULL, NULL, NULL)::place", "RECORD", dict.fromkeys(PLACE)),
    (f"ROW(NULL, ARRAY[{PLACE_SQL}])::trip", "RECORD", {"start": None, "stops": [PLACE]}),
    ("ROW()::nothing", "JSON", {}),
    ("tstzrange('2024-01-01 00:00Z', NULL)", "STRING", '["2024-01-01 00:00:00+00",)'),
    ("'empty'::daterange", "STRING", "empty"),
    ("'{[1,3),[5,6)}'::int4multirange", "STRING", "{[1,3),[5,6)}"),
    ("'18446744073709551615'::xid8", "STRING", "18446744073709551615"),
    ("'FF/1'::pg_lsn", "STRING", "FF/1"),
    ("'1 2'::int2vector", "STRING", "1 2"),
    ("'10.0.0.1/8'::inet", "STRING", "10.0.0.1/8"),
    ("'08:00:2b:01:02:03'::macaddr", "STRING", "08:00:2b:01:02:03"),
    ("B'101'", "STRING", "101"),
    ("'a:1 b'::tsvector", "STRING", "'a':1 'b'"),
    ("point(0.1, 2)", "STRING", "(0.1,2)"),
    ("'<a/>'::xml", "STRING", "<a/>"),
    ("'$.a'::jsonpath", "STRING", '$."a"'),
]

DEEP = "[" * 501 + "]" * 501

# An expression, the job's type for it, words of the error, the type that its hint offers, and what then arrives.
REFUSED = [
    ("1e-39", None, "39 after", "STRING", "0." + "0" * 38 + "1"),  # case 14
    ("1e39", None, "40 digits before", "STRING", "1" + "0" * 39),
    ("'NaN'::numeric(5, 2)", None, "no NaN", "STRING", "NaN"),
    ("'-Infinity'::numeric", None, "no NaN or infinity", "STRING", "-Infinity"),
    ("1e-10", "NUMERIC", "10 after", "STRING", "0.0000000001"),
    ("1.5", "INT64", "no 64-bit integer", "STRING", "1.5"),
    ("9223372036854775808", "INT64", "no 64-bit integer", "STRING", "9223372036854775808"),
    ("9007199254740993", "FLOAT64", "would round", "STRING", "9007199254740993"),
    ("'-infinity'::timestamptz", None, "no infinite", "STRING", "-infinity"),  # case 15
    ("'infinity'::timestamp", None, "no infinite", "STRING", "infinity"),
    ("'infinity'::date", None, "no infinite", "STRING", "infinity"),
    ("'0001-12-31 BC'::date", None, "years 1 to 9999", "STRING", "0001-12-31 BC"),
    ("'10000-01-01'::date", None, "years 1 to 9999", "STRING", "10000-01-01"),
    ("'9999-12-31 23:00-01'::timestamptz", None, "years 1 to 9999", "STRING", "10000-01-01 00:00:00+00"),
    ("'24:00'::time", None, "24:00:00", "STRING", "24:00:00"),
    ("'10001 years'::interval", "INTERVAL", "10000 years", "STRING", "P10001Y"),
    (
        """'{"n":18446744073709551616}'::jsonb""",
        None,
        "would round",
        "STRING",
        '{"n": 18446744073709551616}',
    ),  # case 16
    ("'[0.12345678901234567890]'::json", None, "would round", "STRING", "[0.12345678901234567890]"),
    ("'1e999'::json", None, "would round", "STRING", "1e999"),
    ("'1e-999'::json", None, "would round", "STRING", "1e-999"),
    ("""'{"a":1,"b":{"c":1},"\\u0061":2}'::json""", None, "repeats a key", "STRING", '{"a":1,"b":{"c":1},"\\u0061":2}'),
    ("""'"\\ud800"'::json""", None, "surrogate", "STRING", '"\\ud800"'),
    (f"'{DEEP}'::json", None, "500 deep", "STRING", DEEP),
    (f"'{DEEP}'::jsonb", None, "500 deep", "STRING", DEEP),
    ("'{'::text", "JSON", "not JSON", "STRING", "{"),
    ("'{1,NULL,3}'::int[]", None, "NULL in an array", "JSON", [1, None, 3]),  # case 17
    ("NULL::int[]", None, "as an empty one", "JSON", None),
    ("'{{1,2},{3,4}}'::int[]", None, "2 dimensions", "JSON", [[1, 2], [3, 4]]),
    ("'[0:1]={1,2}'::int[]", None, "start at 1", "STRING", "[0:1]={1,2}"),
    ("'[0:1]={1,2}'::int[]", "JSON", "start at 1", "STRING", "[0:1]={1,2}"),
    ("ROW(1, 'a', 'infinity')::place", None, "no infinite", "STRING", "(1,a,infinity)"),
]


def create_table(db, cases):
    """Row 1 has the cases' values in columns c0, c1 and so on."""
    columns = ", ".join(f"{case[0]} AS c{i}" for i, case in enumerate(cases))
    db.sql(f"CREATE TABLE t AS SELECT 1 AS id, {columns}; ALTER TABLE t ADD PRIMARY KEY (id)")


def by_column(cases, part):
    return {f"c{i}": case[part] for i, case in enumerate(cases)}


def load(db, kind, values):
    db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id serial PRIMARY KEY, v {kind})")
    with db.connection.cursor().copy("COPY t (v) FROM STDIN") as copy:
        for value in values:
            copy.write_row([value])


def random_text(rng):
    alphabet = rng.choice(["abc", 'abcdefghijklmnop"', '"\\\n\t\x01\x1f\x7f é東😀a'])
    return "".join(rng.choices(alphabet, k=rng.choice([rng.randrange(70)] * 50 + [rng.randrange(20_000)])))


def random_document(rng, depth=0):
    size = rng.choice([0, 1, 3, 70 if depth == 0 else 2])
    return rng.choice(
        [
            lambda: {random_text(rng)[:9]: random_document(rng, depth + 1) for _ in range(size)},
            lambda: [random_document(rng, depth + 1) for _ in range(size)],
            lambda: random_text(rng)[:99],
            lambda: rng.choice(
                [True, False, None, rng.randrange(-(2**63), 2**64), rng.random(), rng.randrange(99) / 8]
            ),
        ][0 if depth < 3 else 2 :]
    )()


def random_moment(rng):
    step = 10 ** rng.randrange(8)
    return datetime.min + timedelta(microseconds=rng.randrange(315_537_897_600 * 10**6) // step * step)


def random_decimal(rng):
    return Decimal(f"{rng.choice('+-')}{rng.randrange(10 ** rng.randint(1, 30))}e{rng.randint(-38, 8)}")


GENERATORS = {
    "int8": lambda rng: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    "numeric": random_decimal,
    "text": random_text,
    "bytea": lambda rng: rng.randbytes(rng.randrange(40)),
    "date": lambda rng: random_moment(rng).date(),
    "time": lambda rng: random_moment(rng).time(),
    "timestamp": random_moment,
    "timestamptz": lambda rng: random_moment(rng).replace(tzinfo=UTC),
    "json": lambda rng: [random_document(rng)],
    "jsonb": lambda rng: [random_document(rng)],
    "text[]": lambda rng: [random_text(rng) for _ in range(rng.randrange(3))],
}
