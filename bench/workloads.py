"""The tables that are moved. Values come from a seeded generator, so each run sees the same data."""

import math
from dataclasses import dataclass, replace

from harness import Database

# Of the 64, two are not ASCII and one needs escaping in JSON.
WORDS = """
    basket courier arrives tomorrow between seven eleven kindly knock loudly porch garage side entrance buzzer broken
    phone ahead birthday present ribbon glass inside keep upright third storey lift service holiday receipt enclosed
    exchange wrong colour size overnight freight evening concierge collects parcel coupon redeemed monthly standing
    verify postcode depot eastern western counter drop box sticker printed business contact confirmed backorder credit
    "asap" Malmö 大阪府
""".split()  # noqa: SIM905

EPOCH = "timestamptz '2024-01-01 00:00Z'"


@dataclass(frozen=True)
class Column:
    """`expression` is SQL, in which `id` is the row's number."""

    name: str
    type: str
    expression: str

    @property
    def base_type(self) -> str:
        return self.type.partition("(")[0]


@dataclass(frozen=True)
class Workload:
    """A table of `columns` after the key `id`, which counts from 1. The speed targets hold where `judged` is set.

    With `partitions`, the table is split into that many ranges of the key.
    """

    name: str
    rows: int
    columns: tuple[Column, ...]
    judged: bool = False
    partitions: int = 0


@dataclass(frozen=True)
class Dataset:
    """A workload in the database: its rows `copies` times over, each time under new keys."""

    workload: Workload
    copies: int = 1

    @property
    def relation(self) -> str:
        return self.workload.name if self.copies == 1 else f"{self.workload.name}_x{self.copies}"

    @property
    def rows(self) -> int:
        return self.workload.rows * self.copies


def integer(low: int, high: int) -> str:
    return f"({low} + floor(random() * {high - low + 1})::int)"


def one_of(*choices: str) -> str:
    literals = ", ".join(f"'{choice}'" for choice in choices)
    return f"(ARRAY[{literals}])[{integer(1, len(choices))}]"


def words(count: int) -> str:
    return f"concat_ws(' ', {', '.join([one_of(*WORDS)] * count)})"


def money(limit: int) -> str:
    return f"{integer(0, limit * 100 - 1)} * 0.01"


def moment(step_microseconds: int) -> str:
    """A time that rises with the key, at a random point within each step."""
    return f"{EPOCH} + floor((id + random()) * {step_microseconds}) * interval '1 microsecond'"


def sometimes(share: float, expression: str) -> str:
    return f"CASE WHEN random() < {share} THEN {expression} END"


def document(**members: str) -> str:
    pairs = ", ".join(f"'{name}', {value}" for name, value in members.items())
    return f"jsonb_build_object({pairs})"


_NAME = one_of("ines", "jonas", "kofi", "leilani", "mateo", "noor", "oskar", "priya")
_EMAIL = f"{_NAME} || '.' || {integer(1_000_000, 1_999_999)} || '@example.' || {one_of('com', 'net', 'org')}"
_ITEM = document(sku=f"'SKU-' || {integer(0, 99_999)}", quantity=integer(1, 5), price=money(1000))
_PAYLOAD = document(
    visit="md5((id / 20)::text)",
    request="md5(random()::text)::uuid",
    user=document(id=integer(0, 999_999), plan=one_of("free", "team", "enterprise"), verified="random() < 0.5"),
    device=document(
        browser=f"'Mozilla/5.0 (Windows NT 10.0; x64) Gecko/2010 Firefox/' || {integer(100, 129)}",
        width=integer(320, 2559),
        locale=one_of("en-GB", "sv-SE", "ko-KR", "es-MX"),
    ),
    path=f"'/product/' || {integer(0, 99_999)} || '/' || md5((id % 5000)::text)",
    items=f"jsonb_build_array({_ITEM}, {_ITEM})",
    comment=words(7),
    latency_ms=integer(0, 1999),
    referrer="NULL",
)

ORDERS = Workload(
    "orders",
    400_000,
    (
        Column("customer_id", "bigint", integer(1, 1_000_000)),
        Column("quantity", "int", integer(1, 20)),
        Column("amount", "numeric(12,2)", money(10_000)),
        Column("score", "float8", "random()"),
        Column("is_gift", "bool", "random() < 0.1"),
        Column("status", "text", one_of("new", "paid", "picked", "shipped", "delivered", "cancelled")),
        Column("email", "text", _EMAIL),
        Column("note", "text", sometimes(0.8, words(9))),
        Column("token", "uuid", "md5(id::text)::uuid"),
        Column("ship_date", "date", f"date '2024-01-01' + (id / 86400)::int + {integer(0, 13)}"),
        Column("created_at", "timestamptz", moment(1_000_000)),
    ),
    judged=True,
)
EVENTS = Workload(
    "events",
    100_000,
    (
        Column("occurred_at", "timestamptz", moment(10_000)),
        Column("kind", "text", one_of("view", "click", "search", "add_to_cart", "checkout")),
        Column("payload", "jsonb", _PAYLOAD),
        Column("tags", "text[]", f"(string_to_array({words(3)}, ' '))[1:{integer(0, 3)}]"),
    ),
    judged=True,
)
METRICS = Workload(
    "metrics",
    600_000,
    (
        Column("measured_at", "timestamptz", f"{EPOCH} + id * interval '1 millisecond'"),
        Column("sensor_id", "int", "id % 1000"),
        Column("v1", "float8", "random()"),
        Column("v2", "float8", "random() * 100"),
        Column("v3", "float8", "random() * 80 - 30"),
        Column("v4", "float8", "random() * 1e6"),
    ),
    judged=True,
)

# The rest show what fixed costs and other shapes do to the ratios. Do not tune for them.
SMALL = replace(ORDERS, name="small", rows=100, judged=False)
_SPARSE_KINDS = [
    ("bigint", integer(-1000, 1000)),
    ("text", words(1)),
    ("numeric(20,6)", "random() * 1e9"),
    ("date", f"date '1950-01-01' + {integer(0, 30_000)}"),
    ("float4", "random()"),
    ("bigint[]", f"ARRAY[{integer(0, 99)}, {integer(0, 99_999)}]"),
]
SPARSE = Workload(
    "sparse",
    25_000,
    tuple(Column(f"attribute_{n}", kind, sometimes(0.1, value)) for n, (kind, value) in enumerate(_SPARSE_KINDS * 50)),
)
ARTICLES = Workload(
    "articles",
    3_000,
    (
        Column("title", "text", words(5)),
        Column("body", "text", f"(SELECT string_agg({words(12)}, E'\\n') FROM generate_series(0, id % 200))"),
        Column("thumbnail", "bytea", "(SELECT string_agg(sha512(int8send(id * n)), '') FROM generate_series(1, 40) n)"),
    ),
)
# Each is about 100 kB as text, compressed and out of line. The reference to `id` makes a subquery run for each row.
_SECTIONS = f"SELECT jsonb_agg({document(n='n', hash='md5(random()::text)', item=_ITEM, text=words(12))})"
DOCUMENTS = Workload(
    "documents",
    500,
    (
        Column("title", "text", words(5)),
        Column("content", "jsonb", f"({_SECTIONS} FROM generate_series(1, 450 + id % 50) n)"),
    ),
)
ARRAYS = Workload(
    "arrays",
    50_000,
    (
        Column("visits", "bigint[]", f"ARRAY(SELECT {integer(0, 999_999)} FROM generate_series(1, id % 40))"),
        Column("embedding", "float8[]", "ARRAY(SELECT random() FROM generate_series(id, id + 31))"),
        Column("labels", "text[]", f"ARRAY(SELECT {words(1)} FROM generate_series(1, id % 10))"),
    ),
)
NUMERICS = Workload(
    "numerics",
    300_000,
    (
        Column("units", "numeric", integer(0, 999)),
        Column("price", "numeric", money(10_000)),
        Column("rate", "numeric", "round(random()::numeric, 9)"),
        Column("balance", "numeric", f"round((random() * 2e6 - 1e6)::numeric, {integer(0, 6)})"),
        Column("total", "numeric", f"{money(10_000_000)} * {integer(1, 999_999_999)} * 1000"),
    ),
)
PARTITIONED = replace(ORDERS, name="partitioned", rows=200_000, judged=False, partitions=500)

WORKLOADS = {
    workload.name: workload
    for workload in (ORDERS, EVENTS, METRICS, SMALL, SPARSE, ARTICLES, DOCUMENTS, ARRAYS, NUMERICS, PARTITIONED)
}


def generate(db: Database, workload: Workload) -> Dataset:
    values = ", ".join(f"({column.expression})::{column.type} AS {column.name}" for column in workload.columns)
    db.sql("SELECT setseed(0.5)")
    rows = f"SELECT id, {values} FROM generate_series(1::bigint, {workload.rows}) id"
    if workload.partitions:
        _create_partitions(db, workload)
    db.sql(f"INSERT INTO {workload.name} {rows}" if workload.partitions else f"CREATE TABLE {workload.name} AS {rows}")
    db.sql(f"ALTER TABLE {workload.name} ADD PRIMARY KEY (id)")
    db.sql(f"VACUUM (FREEZE, ANALYZE) {workload.name}")
    return Dataset(workload)


def _create_partitions(db: Database, workload: Workload) -> None:
    name, step = workload.name, math.ceil(workload.rows / workload.partitions)
    columns = ", ".join(f"{column.name} {column.type}" for column in workload.columns)
    db.sql(f"CREATE TABLE {name} (id bigint, {columns}) PARTITION BY RANGE (id)")
    for n in range(workload.partitions):
        db.sql(
            f"CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES FROM ({n * step + 1}) TO ({(n + 1) * step + 1})"
        )


def multiply(db: Database, workload: Workload, copies: int) -> Dataset:
    """A view stands in for a larger table, which would take too long to generate."""
    data = Dataset(workload, copies)
    names = ", ".join(column.name for column in workload.columns)
    parts = [f"SELECT id + {copy * workload.rows} AS id, {names} FROM {workload.name}" for copy in range(copies)]
    db.sql(f"CREATE OR REPLACE VIEW {data.relation} AS {' UNION ALL '.join(parts)}")
    return data
