"""Tables with a column of every type, and awkward values for each."""

import base64
import math
import random
import struct

SPANNER_TABLES = {
    "googlesql": """CREATE TABLE T (k STRING(MAX), i INT64, s STRING(MAX), f FLOAT64, r FLOAT32, n NUMERIC,
                    b BYTES(MAX), o BOOL, d DATE, at_ TIMESTAMP, a ARRAY<STRING(MAX)>, fs ARRAY<FLOAT64>)
                    PRIMARY KEY (k)""",
    "postgresql": """CREATE TABLE "T" (k text PRIMARY KEY, i bigint, s text, f float8, r float4, n numeric, b bytea,
                     o bool, d date, at_ timestamptz, a text[], fs float8[])""",
}
FLOATS = [
    0.0,
    -0.0,
    0.1,
    1.0,
    -8.0,
    2**0.5,
    1 - 2**-53,
    2.0**-1022,
    5e-324,
    1.7976931348623157e308,
    math.inf,
    -math.inf,
]
TEXTS = ["", "N", "é😀", "a\\x41'\"`", " ,1:", "two\nlines"]


def random_float(chance):
    return struct.unpack("d", chance.randbytes(8))[0]


def spanner_rows(chance, count):
    choices = {
        "i": [0, -1, 2**63 - 1, -(2**63)],
        "s": TEXTS,
        "f": [*FLOATS, math.nan],
        "r": [0.1, -3.0],
        "n": ["0", "100", "-0.50", "0.000000001", "9" * 29],
        "b": [base64.b64encode(data) for data in (b"", b'\0\xff"')],
        "o": [True, False],
        "d": ["0001-01-01", "1969-12-31", "9999-12-31"],
        "at_": ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999999Z", "9999-12-31T23:59:59.999999Z"],
        "a": [[], [None], TEXTS],
    }
    return [
        {"k": f"{chance.choice(TEXTS[:4])}{n}", "fs": [random_float(chance), None]}
        | {name: [*values, None][n % (len(values) + 1)] for name, values in choices.items()}
        for n in range(count)
    ]


def fill_with_every_type(db, count):
    chance = random.Random(count)
    db.set({"timezone": "Asia/Kathmandu"})
    db.sql("""CREATE TYPE pair AS (x int, y text);
              CREATE TABLE t (id int PRIMARY KEY, s text, f float8, r real, n numeric(12,3), b bytea, o bool, d date,
                              tm time, dt timestamp, ts timestamptz, u uuid, a text[], p pair, ps pair[])""")
    db.sql(
        """INSERT INTO t SELECT n, (%s::text[])[n %% 7], (%s::float8[])[n], 0.1, (n - 5) * 2.5, '\\x00ff', n %% 2 = 0,
                  '1969-12-01'::date + n, '23:59:59.5', '2024-03-31 02:30:00.000001', '1969-12-31 23:59:59.5+02',
                  md5(n::text)::uuid, (%s::text[])[1:n %% 4], (n, NULL)::pair, ARRAY[(1, 'x')::pair]
           FROM generate_series(1, %s) n""",
        [TEXTS, [*FLOATS, math.nan, *(random_float(chance) for _ in range(count))], TEXTS, count],
    )
    db.sql("INSERT INTO t (id, a, ps) VALUES (0, '{}', '{}')")
