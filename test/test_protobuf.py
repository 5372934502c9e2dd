"""Protobuf records, as Google's library reads them by the descriptor that was sent: on both paths."""

import datetime
import json
import math
import random
import re
import struct
import uuid
from dataclasses import dataclass
from decimal import Decimal

import pytest
from psycopg.sql import Literal

from cloud.faults import ALWAYS
from harness import bigquery_job, zerobus_job
from value_cases import GENERATORS, TYPES

# The shortest and longest numbers of each length on the wire.
EDGES = [sign * (2 ** (7 * size) - less) for size in range(9) for less in (0, 1) for sign in (1, -1)]
SCALARS = {kind: generate for kind, generate in GENERATORS.items() if kind != "text[]"} | {
    "bool": lambda rng: rng.random() < 0.5,
    "int2": lambda rng: rng.randrange(-(2**15), 2**15) >> rng.randrange(16),
    "int4": lambda rng: rng.randrange(-(2**31), 2**31) >> rng.randrange(32),
    "bigint": lambda rng: rng.choice([*EDGES, -(2**63), 2**63 - 1]),
    "float4": lambda rng: struct.unpack("f", struct.pack("f", rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)))[0],
    "float8": lambda rng: rng.choice([0.0, math.inf, rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300)]),
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "varchar": lambda rng: "x" * rng.choice([0, 1, *range(120, 132), *range(16378, 16388)]),
}
INVALID = object()


class Write:
    def __init__(self, db, bigquery):
        self.db, self.service = db, bigquery
        bigquery.create_server(db, "bigquery")

    def define(self, source=None, **keys):
        return bigquery_job.define(self.db, source, method="write", **keys)

    def table(self, name):
        return self.service.table("shop", name)

    def descriptor(self):
        return self.service.write.calls("AppendRows")[0].message.proto_rows.writer_schema.proto_descriptor

    def refuse(self, where):
        self.service.fail_rows(where, "invalid", ALWAYS)

    def stored_form(self, kind, value):
        return value


class Zerobus:
    def __init__(self, db, zerobus):
        self.db, self.service = db, zerobus
        zerobus.create_server(db, "lake")
        zerobus.ack_delay = zerobus.workspace.pending_polls = 0

    def define(self, source=None, **keys):
        return zerobus_job.define(self.db, source, **keys)

    def table(self, name):
        return self.service.table(f"main.default.{name}")

    def descriptor(self):
        return self.service.streams[0].descriptor

    def refuse(self, where):
        self.service.refuse_row = where

    def stored_form(self, kind, value):
        """Delta has these as text."""
        if kind in ("numeric", "time", "json", "jsonb"):
            from_text = {"numeric": Decimal, "time": datetime.time.fromisoformat}.get(kind, json.loads)
            return from_text(value)
        return value


@pytest.fixture(params=["bigquery", "zerobus"])
def path(request, db):
    return {"bigquery": Write, "zerobus": Zerobus}[request.param](db, request.getfixturevalue(request.param))


def rows_of(path):
    return sorted(path.table("t").rows, key=lambda row: row["id"])


@dataclass
class Type:
    """A scalar, an array of `element`, or a composite of `fields`."""

    name: str
    element: "Type | None" = None
    fields: "dict[str, Type] | None" = None


def random_type(db, rng, depth):
    if depth < 3 and rng.random() < 0.3:
        fields = {f"f{n}": random_type(db, rng, depth + 1) for n in range(rng.choice([1, 2, 4, 17 // (depth + 1)]))}
        kind = Type(db.cluster.unique_name("record"), fields=fields)
        db.sql(f"CREATE TYPE {kind.name} AS ({declare(fields)})")
    else:
        kind = Type(rng.choice([*SCALARS]))
    return Type(f"{kind.name}[]", element=kind) if rng.random() < 0.25 else kind


def declare(fields):
    return ", ".join(f"{name} {kind.name}" for name, kind in fields.items())


def random_value(rng, kind, may_be_null=True):
    """Its SQL, and what should arrive."""
    if may_be_null and rng.random() < (0.02 if kind.element else 0.2):
        return "NULL", INVALID if kind.element else None
    if kind.element or kind.fields:
        members = kind.fields.values() if kind.fields else [kind.element] * rng.choice([0, 1, 3])
        parts = [random_value(rng, member, may_be_null=bool(kind.fields)) for member in members]
        sql, values = ", ".join(part[0] for part in parts), [part[1] for part in parts]
        whole = dict(zip(kind.fields, values, strict=True)) if kind.fields else values
        return f"ROW({sql})::{kind.name}" if kind.fields else f"ARRAY[{sql}]::{kind.name}", (
            INVALID if INVALID in values else whole
        )
    if kind.name in ("date", "timestamp", "timestamptz") and rng.random() < 0.05:
        return f"'{rng.choice(['infinity', '10000-01-01', '0001-12-31 BC'])}'::{kind.name}", INVALID
    value = SCALARS[kind.name](rng)
    given = json.dumps(value) if kind.name.startswith("json") else value
    return f"({Literal(given).as_string()})::{kind.name}", value


def arrived(path, kind, value):
    if value is None:
        return None
    if kind.element:
        return [arrived(path, kind.element, item) for item in value]
    if kind.fields:
        return {name: arrived(path, field, value[name]) for name, field in kind.fields.items()}
    return path.stored_form(kind.name, value)


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_arrive_exactly_or_as_null(db, path, seed):
    rng = random.Random(seed)
    kinds = [Type(name) for name in SCALARS] + [random_type(db, rng, 0) for _ in range(12)]
    kinds = rng.sample(kinds, [2, 8, 20, len(kinds)][seed])
    columns = {f"c{n}": kind for n, kind in enumerate(kinds)}
    rows = [[random_value(rng, kind) for kind in kinds] for _ in range(60)]
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {declare(columns)})")
    values = ", ".join(f"({n}, {', '.join(sql for sql, _ in row)})" for n, row in enumerate(rows))
    db.sql(f"INSERT INTO t VALUES {values}")

    db.run(path.define(columns={name: {"invalid": "null"} for name in columns}))

    for stored, row in zip(rows_of(path), rows, strict=True):
        for (name, kind), (sql, value) in zip(columns.items(), row, strict=True):
            expected = value if value is not INVALID else [] if kind.element else None
            assert arrived(path, kind, stored[name]) == expected, sql
    assert db.last_run("j").nulled_values == sum(value is INVALID for row in rows for _, value in row)


def test_lengths_of_every_size_follow_each_other(db, path):
    """A record's length is given the room that the last one's took, and a nested one's a single byte."""
    sizes = [size + step for size in (120, 16370, 120) for step in range(16)] + [2**21, 0, 2**21, 200, 0]
    db.sql("CREATE TYPE parcel AS (v text)")
    db.sql(
        "CREATE TABLE t AS SELECT id, ROW(repeat('x', n))::parcel b FROM unnest(%s::int[]) WITH ORDINALITY u (n, id)",
        [sizes],
    )
    db.run(path.define())
    assert [row["b"] for row in rows_of(path)] == [{"v": "x" * size} for size in sizes]


def test_made_up_names_avoid_the_tables_own(db, path):
    db.sql("""
        CREATE TYPE parcel AS (rivet0_struct1 int, "x y" int);
        CREATE TABLE t AS SELECT 1 AS id, 2 AS "2nd", 3 AS "Rivet_field2", ROW(4, 5)::parcel AS rivet_struct1,
            6 AS a_b, 7 AS "aB", 8 AS "Row"
    """)
    db.run(path.define())
    (row,) = rows_of(path)
    assert [*row.pop("rivet_struct1").values(), *row.values()] == [4, 5, 1, 2, 3, 6, 7, 8]
    # Protobuf's C++ library wants fields and nested types named apart, and BigQuery ignores case.
    names = [part.name.lower() for part in (*path.descriptor().field, *path.descriptor().nested_type)]
    assert len(set(filter(str.isidentifier, names))) == 8


def test_fields_follow_the_catalog(db, zerobus):
    path = Zerobus(db, zerobus)
    zerobus.sql(f"CREATE TABLE {zerobus_job.TARGET} (spare INT, v STRING, tags ARRAY<INT>, id BIGINT NOT NULL)")
    db.run(path.define({"query": "SELECT 1 AS id, ARRAY[0, -1] AS tags, '' AS v"}))
    fields = [(field.name, field.number, field.Label.Name(field.label)) for field in path.descriptor().field]
    assert fields == [("v", 2, "LABEL_OPTIONAL"), ("tags", 3, "LABEL_REPEATED"), ("id", 4, "LABEL_REQUIRED")]
    assert rows_of(path) == [{"spare": None, "v": "", "tags": [0, -1], "id": 1}]

    error = db.run_error(path.define({"query": "SELECT NULL::int AS id"}, columns={"id": {"invalid": "null"}}))
    assert error.sqlstate == "23502"


@pytest.mark.parametrize("wide", ["repeat('a', 6000000)", "array_fill(repeat('a', 6000), ARRAY[1000])"])
def test_row_that_is_too_wide_only_as_a_whole(db, path, wide):
    source = {"query": f"SELECT 1 AS id, 'infinity'::date AS d, {wide} AS a, repeat('b', 5000000) AS b"}
    nulling = {"d": {"invalid": "null"}}
    error = db.run_error(path.define(source, columns=nulling))
    assert (error.sqlstate, 'column "a"' in error.message) == ("54000", True)

    db.run(path.define(source, columns=nulling | {"a": {"invalid": "null"}}))
    (row,) = rows_of(path)
    assert (row["d"], row["a"] or None, len(row["b"])) == (None, None, 5_000_000)
    assert db.last_run("j").nulled_values == 2


def test_largest_row_arrives(db, zerobus):
    path = Zerobus(db, zerobus)
    # Two bytes for the key, and five each for the tags and lengths of the text and the record.
    largest = 10_420_224 - 12
    db.run(path.define({"query": f"SELECT 1 AS id, repeat('x', {largest}) AS v"}))
    assert len(rows_of(path)[0]["v"]) == largest
    error = db.run_error(path.define({"query": f"SELECT 1 AS id, repeat('x', {largest + 1}) AS v"}))
    assert "at least 10420225 bytes" in error.detail


KEYS = {
    "true": "t",
    "'-5'::int2": "-5",
    "'-9223372036854775808'::int8": "-9223372036854775808",
    "0.5::float4": "0.5",
    "0.1::float8": "0.1",
    "-1.50::numeric(5, 2)": "-1.50",
    "'東京'::text": "東京",
    "repeat('x', 5000)": None,
    "'\\x00ff'::bytea": "\\x00ff",
    "'1969-12-31'::date": "1969-12-31",
    "'23:59:58.5'::time": "23:59:58.5",
    "'0001-02-03 04:05:06.000007'::timestamp": "0001-02-03 04:05:06.000007",
    "'2024-02-29 12:00+02'::timestamptz": "2024-02-29 10:00:00+00",
    "ARRAY[1, 2]": "{1,2}",
    "ROW(7, 'é', NULL)::place": "(7,é,)",
    "NULL::int": "null",
}


def test_refused_row_is_named_by_a_key_of_any_type(db, path):
    db.sql(TYPES)
    keys = {f"k{n}": sql for n, sql in enumerate(KEYS)}
    columns = ", ".join(f"{sql} AS {name}" for name, sql in keys.items())
    path.refuse(lambda row: row["id"] == 2)
    source = {"query": f"SELECT {columns}, id FROM generate_series(1, 3) id", "key": ["id", *keys]}
    detail = db.run_error(path.define(source)).detail
    shown = ", ".join(re.escape(text) if text else r"x{1,200}\.\.\." for text in KEYS.values())
    assert re.search(rf"\(id, {', '.join(keys)}\)=\(2, {shown}\)", detail), detail


def test_truncate_marker_needs_no_array(db, path):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, tags int[]); INSERT INTO t VALUES (1, '{5}')")
    db.run(path.define(mode="changes"))
    assert sorted((row["__op"], row["tags"]) for row in path.table("t__changes").rows) == [
        ("insert", [5]),
        ("truncate", []),
    ]
    assert db.last_run("j").nulled_values == 0
