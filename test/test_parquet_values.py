"""pyarrow and DuckDB read back exactly what the Parquet writer was given, and its statistics are true."""

import json
import math
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from bench.meter import Meter, Statement
from harness.bigquery_job import define_load, stored

BOUND_LENGTH = 64
CHARACTERS = 'ab "\\,{()\n\x7fé\u07ff大\ud7ff\uffff😀\U0010ffff'
SPECIAL_FLOATS = [0.0, -0.0, math.inf, -math.inf, 2.0**-149, -1.5]


@dataclass(frozen=True)
class Kind:
    """A type in SQL, the one that pyarrow sees, and a source of its values."""

    sql: str
    arrow: pa.DataType
    draw: Callable


def integers(bits):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return lambda rng: (
        rng.choice([low, high, 0]) if rng.random() < 0.001 else rng.randint(low, high) >> rng.randrange(9)
    )


def floats(code):
    def draw(rng):
        value = rng.choice(SPECIAL_FLOATS) if rng.random() < 0.001 else rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)
        return struct.unpack(code, struct.pack(code, value))[0]

    return draw


def decimals(precision, scale):
    def draw(rng):
        limit = 10 ** rng.randint(0, precision)
        digits = rng.choice([limit - 1, limit // 10, rng.randrange(limit)])
        return Decimal(f"{digits * rng.choice([1, -1])}e-{scale}")

    return Kind(f"numeric({precision},{scale})", pa.decimal128(precision, scale), draw)


def draw_text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 3, 4, 5, 9, 40])))


def draw_moment(rng):
    return datetime.min + timedelta(
        days=rng.randrange(date.max.toordinal()), microseconds=rng.randrange(86_400 * 10**6)
    )


def maybe(kind, rng):
    return None if rng.random() < 0.2 else kind.draw(rng)


def list_of(kind):
    def draw(rng):
        return [maybe(kind, rng) for _ in range(rng.choice([0, 1, 2, 2, 3, 11]))]

    return Kind(f"{kind.sql}[]", pa.list_(pa.field("element", kind.arrow)), draw)


def struct_of(name, **fields):
    arrow = pa.struct({field: kind.arrow for field, kind in fields.items()})
    return Kind(name, arrow, lambda rng: {field: maybe(kind, rng) for field, kind in fields.items()})


INT4 = Kind("int4", pa.int32(), integers(32))
TEXT = Kind("text", pa.string(), draw_text)
BOOL = Kind("bool", pa.bool_(), lambda rng: rng.random() < 0.5)
SCALARS = [
    BOOL,
    Kind("int2", pa.int16(), integers(16)),
    INT4,
    Kind("int8", pa.int64(), integers(64)),
    Kind("float4", pa.float32(), floats("f")),
    Kind("float8", pa.float64(), floats("d")),
    *(decimals(*sizes) for sizes in [(1, 0), (9, 9), (10, 3), (18, 0), (18, 17), (19, 2), (26, 7), (38, 0), (38, 38)]),
    TEXT,
    Kind("bytea", pa.binary(), lambda rng: rng.randbytes(rng.choice([0, 1, 7, 8, 64, 65]))),
    Kind("uuid", pa.string(), lambda rng: str(UUID(int=rng.getrandbits(128)))),
    Kind("json", pa.json_(), lambda rng: json.dumps({"a": [draw_text(rng), rng.random()]})),
    Kind("date", pa.date32(), lambda rng: draw_moment(rng).date()),
    Kind("time", pa.time64("us"), lambda rng: draw_moment(rng).time()),
    Kind("timestamp", pa.timestamp("us"), draw_moment),
    Kind("timestamptz", pa.timestamp("us", "UTC"), lambda rng: draw_moment(rng).replace(tzinfo=UTC)),
]
TYPES = """
    CREATE TYPE stop AS (n int4, names text[], open bool);
    CREATE TYPE trip AS (start stop, stops stop[], title text);
"""
STOP = struct_of("stop", n=INT4, names=list_of(TEXT), open=BOOL)
TRIP = struct_of("trip", start=STOP, stops=list_of(STOP), title=TEXT)
KINDS = [*SCALARS, *map(list_of, SCALARS), TRIP]


def literal(value):
    """A value as PostgreSQL reads it."""

    def item(member, null):
        return null if member is None else '"' + literal(member).replace("\\", "\\\\").replace('"', '\\"') + '"'

    match value:
        case None:
            return None
        case list():
            return "{" + ",".join(item(member, "NULL") for member in value) + "}"
        case dict():
            return "(" + ",".join(item(member, "") for member in value.values()) + ")"
        case bytes():
            return "\\x" + value.hex()
    return str(value)


def draw_column(kind, rng, count):
    """Stretches of NULLs, of one value, of a few and of all different ones, as the encodings tell apart."""
    values = []
    while len(values) < count:
        length = rng.choice([1, 7, 8, 9, 64, 65, count // 3 + 1, count])
        pool = [maybe(kind, rng) for _ in range(rng.choice([1, 1, 2, 5, 40, min(length, 300)]))]
        values += rng.choices(pool, k=length) if rng.random() < 0.8 else [kind.draw(rng) for _ in range(length)]
    return values[:count]


def fill(db, kinds, columns):
    db.sql(f"CREATE TABLE t ({', '.join(f'c{n} {kind.sql}' for n, kind in enumerate(kinds))})")
    db.sql("ALTER TABLE t ADD place serial")
    names = ", ".join(f"c{n}" for n in range(len(kinds)))
    with db.connection.cursor().copy(f"COPY t ({names}) FROM STDIN") as copy:
        for row in zip(*columns, strict=True):
            copy.write_row([literal(value) for value in row])
    return f"SELECT {names} FROM t ORDER BY place"


def define(db, query, **sink):
    folder = db.cluster.make_directory()
    job = db.cluster.unique_name("job")
    db.create_job(job, {"query": query}, {"path": str(folder), **sink})
    return job, folder


def write(db, query, **sink):
    job, folder = define(db, query, **sink)
    db.run(job)
    (path,) = folder.rglob("*.parquet")
    return path


def duck(query, path):
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}).sql(query, params=[str(path)])


def read(path):
    """The file's table, on which both readers agree, with its statistics checked."""
    table = pq.read_table(path)
    table.validate(full=True)
    other = duck("FROM read_parquet(?)", path).to_arrow_table()
    for name in table.column_names:
        assert other[name].cast(table[name].type).equals(table[name]), name
    check_statistics(path)
    return table


def leaves(array):
    if pa.types.is_list(array.type):
        return leaves(array.flatten())
    if pa.types.is_struct(array.type):
        return [leaf for member in array.flatten() for leaf in leaves(member)]
    return [array]


def check_bounds(statistics, leaf):
    if leaf.null_count == len(leaf) or leaf.type == pa.json_():
        assert not statistics.has_min_max
        return
    least, greatest = (bound.as_py() for bound in pc.min_max(leaf).values())
    for bound, value, order in [(statistics.min, least, -1), (statistics.max, greatest, 1)]:
        size = len(value.encode() if isinstance(value, str) else value) if isinstance(value, str | bytes) else 0
        if size > BOUND_LENGTH:
            assert (bound > value) - (bound < value) == order
        else:
            assert bound == value


def check_statistics(path):
    file = pq.ParquetFile(path)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        arrays = [leaf for column in file.read_row_group(index).columns for leaf in leaves(column.combine_chunks())]
        assert len(arrays) == group.num_columns
        for position, leaf in enumerate(arrays):
            chunk = group.column(position)
            assert chunk.num_values - chunk.statistics.null_count == len(leaf) - leaf.null_count
            check_bounds(chunk.statistics, leaf)


def chunks(path, column=0):
    metadata = pq.read_metadata(path)
    return [metadata.row_group(index).column(column) for index in range(metadata.num_row_groups)]


def check_round_trip(db, kinds, columns, **sink):
    table = read(write(db, fill(db, kinds, columns), **sink))
    assert table.schema.types == [kind.arrow for kind in kinds]
    for kind, found, expected in zip(kinds, table.columns, columns, strict=True):
        assert found.to_pylist() == expected, kind.sql


@pytest.mark.parametrize(("seed", "count"), list(enumerate([1, 7, 8, 9, 65, 500, 1500])))
def test_every_type_comes_back(db, seed, count):
    rng = random.Random(seed)
    db.sql(TYPES)
    columns = [draw_column(kind, rng, count) for kind in KINDS]
    check_round_trip(db, KINDS, columns, compression=["zstd", "none"][seed % 2])


def test_every_type_crosses_pages(db):
    """Among this many columns, each page and dictionary holds only a few kilobytes."""
    rng = random.Random(0)
    db.sql(TYPES)
    columns = [draw_column(kind, rng, 4000) for kind in KINDS]
    padding = ", ".join(f"NULL::int AS pad{n}" for n in range(1500))
    table = read(write(db, fill(db, KINDS, columns).replace(" FROM", f", {padding} FROM")))
    for kind, found, expected in zip(KINDS, table.columns, columns, strict=False):
        assert found.to_pylist() == expected, kind.sql


def test_rows_cross_row_groups(db):
    count = 2**20 + 1
    query = f"SELECT n, n % 3 = 0 AS b, nullif(n / 1000 % 5, 0) AS few FROM (SELECT generate_series(1, {count}) n) s"
    path = write(db, query)
    assert [chunk.num_values for chunk in chunks(path)] == [2**20, 1]
    assert read(path).num_rows == count
    same = "n = file_row_number + 1 AND b = (n % 3 = 0) AND few IS NOT DISTINCT FROM nullif(n // 1000 % 5, 0)"
    matches = duck(f"SELECT count(*) FROM read_parquet(?, file_row_number = true) WHERE {same}", path)
    assert matches.fetchall() == [(count,)]


def test_dictionary_is_used_only_while_it_pays(db):
    query = """
        SELECT 'status ' || n % 7 AS few, n::int8 AS unique_number,
               CASE WHEN n < 50000 THEN 'same' ELSE md5(n::text) END AS changing
        FROM generate_series(0, 99999) n"""
    path = write(db, query, compression="none")
    table = read(path)
    assert table["changing"].to_pylist() == db.column(f"SELECT changing FROM ({query}) s")
    few, unique, changing = (chunks(path, column)[0] for column in range(3))
    assert few.total_compressed_size < 100_000 * 3 / 8 + 1000
    assert not unique.has_dictionary_page
    assert changing.has_dictionary_page
    assert changing.data_page_offset - changing.dictionary_page_offset < 1.1 * 2**20 < 50_000 * 36


def test_compression_follows_the_data(db):
    """Noise is stored and hex digits are only entropy coded, yet repeats that come later are found."""
    query = """
        SELECT sha512(int8send(n)) AS noise, md5(n::text) AS hex,
               CASE WHEN n < 20000 THEN sha512(int8send(n)) ELSE sha512('') || int8send(n) END AS changing
        FROM generate_series(0, 99999) n"""
    path = write(db, query)
    assert [tuple(row.values()) for row in read(path).to_pylist()] == db.sql(query)
    noise, digits, changing = (chunks(path, column)[0].total_compressed_size / 100_000 for column in range(3))
    assert noise < 69
    assert digits < 21
    assert changing < 35


@pytest.mark.parametrize("kind", ["float4", "float8"])
def test_bounds_of_floats(db, kind):
    query = f"SELECT a::{kind}, b::{kind}, c::{kind} FROM (VALUES ('0', '-0', '1'), ('1', '-1', 'NaN')) v (a, b, c)"
    path = write(db, query)
    above, below, with_nan = (chunks(path, column)[0].statistics for column in range(3))
    assert repr((above.min, above.max, below.min, below.max)) == "(-0.0, 1.0, -1.0, 0.0)"
    assert not with_nan.has_min_max
    assert repr(pq.read_table(path).to_pydict()) == "{'a': [0.0, 1.0], 'b': [-0.0, -1.0], 'c': [1.0, nan]}"
    assert duck("SELECT count(*) FROM read_parquet(?) WHERE c > 5", path).fetchall() == [(1,)]


def test_long_bounds_are_cut_safely(db):
    cases = [
        ("repeat('a', 64)", ("a" * 64, "a" * 64)),
        ("repeat('a', 65)", ("a" * 64, "a" * 63 + "b")),
        ("repeat('a', 63) || '大'", ("a" * 63, "a" * 62 + "b")),
        ("repeat('é', 40)", ("é" * 32, "é" * 31 + "ê")),
        ("'a' || repeat(chr(1114111) || chr(127), 20)", ("a" + "\U0010ffff\x7f" * 12, "b")),
        ("repeat(chr(1114111), 20)", (None, None)),
        ("decode('01' || repeat('ff', 70), 'hex')", (b"\x01" + b"\xff" * 63, b"\x02")),
        ("decode(repeat('ff', 70), 'hex')", (None, None)),
    ]
    path = write(db, "SELECT " + ", ".join(f"{value} AS c{n}" for n, (value, _) in enumerate(cases)))
    found = [chunks(path, column)[0].statistics for column in range(len(cases))]
    assert [(statistics.min, statistics.max) for statistics in found] == [bounds for _, bounds in cases]


def test_a_rejected_value_leaves_nothing_behind(db):
    db.sql("CREATE TYPE visit AS (name text, days date[], at time)")
    query = """
        SELECT n, day,
               ARRAY[ROW('a', '{}', '1:00'), ROW(repeat('b', n), ARRAY[NULL, '2024-01-01', day], NULL)]::visit[] AS v
        FROM generate_series(1, 900) n, CAST(CASE n % 3 WHEN 0 THEN 'infinity' ELSE '2024-01-02' END AS date) day"""
    path = write(db, query, columns={"day": {"invalid": "null"}, "v": {"invalid": "null"}})

    def row(n):
        days = [None, date(2024, 1, 1), date(2024, 1, 2)]
        visits = [{"name": "a", "days": [], "at": time(1)}, {"name": "b" * n, "days": days, "at": None}]
        return {"n": n, "day": days[2], "v": visits} if n % 3 else {"n": n, "day": None, "v": None}

    assert read(path).to_pylist() == [row(n) for n in range(1, 901)]


def test_a_list_of_numbers_is_taken_back_whole(db):
    query = """
        SELECT n, ARRAY['2024-01-01', day, '2024-01-03'] AS days, array_fill(n::float8, ARRAY[n % 50]) AS reals
        FROM generate_series(1, 9000) n, CAST(CASE n % 3 WHEN 0 THEN 'infinity' ELSE '2024-01-02' END AS date) day"""
    path = write(db, query, columns={"days": {"invalid": "null"}})

    days = [date(2024, 1, day) for day in (1, 2, 3)]
    expected = [{"n": n, "days": days if n % 3 else None, "reals": [n] * (n % 50)} for n in range(1, 9001)]
    assert read(path).to_pylist() == expected


def test_the_widest_decimals_reach_bigquery(db, bigquery):
    bigquery.create_server(db, "bigquery")
    rng = random.Random(0)
    values = [Decimal(f"{sign}{'9' * 76}e-38") for sign in "+-"] + [decimals(38, 20).draw(rng) for _ in range(100)]
    values += [Decimal(f"{rng.randrange(-(10**digits), 10**digits)}e-38") for digits in range(77)]
    db.sql("CREATE TABLE t AS SELECT * FROM unnest(%s::numeric[]) WITH ORDINALITY u (v, id)", [values])
    db.run(define_load(db))
    assert stored(bigquery, "v") == values


def test_a_row_too_large_for_bigquery_loses_its_widest_value_only_if_allowed(db, bigquery):
    bigquery.create_server(db, "bigquery")
    query = """
        SELECT id, ARRAY['x', repeat('a', size * 3)] AS a, repeat('b', size * 2) AS b
        FROM (VALUES (1, 1), (2, 10000000), (3, 1)) v (id, size)"""
    error = db.run_error(define_load(db, {"query": query}))
    assert (error.sqlstate, 'column "a"' in error.message) == ("54000", True)

    db.run(define_load(db, {"query": query}, columns={"a": {"invalid": "null"}}))
    assert db.last_run("j").nulled_values == 1
    assert stored(bigquery, "a") == [["x", "aaa"], [], ["x", "aaa"]]
    assert [len(value) for value in stored(bigquery, "b")] == [2, 20_000_000, 2]


@pytest.mark.parametrize(
    ("ncolumns", "size", "nrows"), [(1, 10_000_000, 7), (1, 100_000, 700), (300, 100_000, 3), (1600, 64, 700)]
)
def test_memory_is_bounded(db, ncolumns, size, nrows):
    """Each case is more than 64 MB that does not compress. The widest has a footer that spills."""
    rng = random.Random(0)
    values = sorted(rng.randbytes(size) for _ in range(nrows))
    db.sql("CREATE TABLE t (value bytea); ALTER TABLE t ALTER value SET STORAGE EXTERNAL")
    db.connection.cursor().executemany("INSERT INTO t VALUES (%b)", [[value] for value in values])
    columns = ", ".join(f"value AS c{n}" for n in range(ncolumns))
    job, folder = define(db, f"SELECT {columns} FROM t")
    peak = Meter(db).peak_memory(Statement(f"SELECT rivet_run('{job}')"))
    (path,) = folder.rglob("*.parquet")
    assert path.stat().st_size > 64 * 10**6 > peak > 10**7
    last = f"c{ncolumns - 1}"
    assert sorted(pq.read_table(path, columns=[last])[last].to_pylist()) == values
    assert duck(f"SELECT count(DISTINCT {last}) FROM read_parquet(?)", path).fetchall() == [(nrows,)]
