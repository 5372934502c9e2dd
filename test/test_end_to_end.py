"""Every type travels from Google's Spanner emulator to an independent BigQuery emulator with its value intact."""

import base64
import json
import math
import struct
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from google.cloud.spanner import COMMIT_TIMESTAMP


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


# For each Spanner type: its type in Postgres, its type in BigQuery, and values.
TYPES = {
    "BOOL": ("boolean", "BOOL", [True, False]),
    "INT64": ("bigint", "INT64", [0, -1, 2**53 + 1, -(2**63), 2**63 - 1]),
    "FLOAT32": ("real", "FLOAT64", [0.0, -1.5, 2.0**-149, float32(0.1), float32(3.4e38), math.inf, math.nan]),
    "FLOAT64": ("double precision", "FLOAT64", [0.1, 1 / 3, 5e-324, sys.float_info.max, math.inf, -math.inf, math.nan]),
    "NUMERIC": (
        "numeric(38,9)",
        "NUMERIC",
        [Decimal(text) for text in ("0", "12.5", "-0.000000001", f"{'9' * 29}.{'9' * 9}", f"-{'9' * 29}.{'9' * 9}")],
    ),
    "STRING(MAX)": (
        "text",
        "STRING",
        ["", "NULL", "Zürich 東京都 🦀", "\"'\\ {a,b} \t\r\n\x01\x7f\u2028", " padded ", "\U0010ffff"],
    ),
    "BYTES(MAX)": ("bytea", "BYTES", [b"", b"\0", b"\xff\xfe", bytes(range(256))]),
    "DATE": ("date", "DATE", [date.min, date(1582, 10, 10), date(1969, 12, 31), date(2024, 2, 29), date.max]),
    "TIMESTAMP": (
        "timestamp with time zone",
        "TIMESTAMP",
        [
            moment.replace(tzinfo=UTC)
            for moment in (
                datetime.min,
                datetime(1969, 12, 31, 23, 59, 59, 999999),
                datetime(2024, 2, 29),
                datetime.max,
            )
        ],
    ),
    "JSON": ("jsonb", "JSON", [{}, {"é": [1, 2.5, None, {'"': "\\🦀\n"}]}, [True], "text", 2**63 - 1]),
}


def column_of(spanner_type):
    return spanner_type.removesuffix("(MAX)").lower() + "_value"


def build_rows():
    """Each value alone; each type's values as one array, and an empty one; and NULL for the rest."""
    columns = {}
    for kind, (_, _, values) in TYPES.items():
        columns[column_of(kind)] = values
        columns[column_of(kind) + "s"] = [values, [], values[:1]]
    count = max(map(len, columns.values())) + 1
    return [
        {"id": number} | {name: values[number] if number < len(values) else None for name, values in columns.items()}
        for number in range(count)
    ]


ROWS = build_rows()
POSTGRES_TYPES = {"id": "bigint"}
BIGQUERY_TYPES = {"id": "INT64"}
for kind, (in_postgres, in_bigquery, _) in TYPES.items():
    POSTGRES_TYPES |= {column_of(kind): in_postgres, column_of(kind) + "s": f"{in_postgres}[]"}
    BIGQUERY_TYPES |= {column_of(kind): in_bigquery, column_of(kind) + "s": f"ARRAY<{in_bigquery}>"}


def for_spanner(name, value):
    if value is None:
        return None
    if name.endswith("values"):
        return [for_spanner(name.removesuffix("s"), element) for element in value]
    return {"json_value": json.dumps, "bytes_value": base64.b64encode}.get(name, lambda same: same)(value)


def comparable(value):
    """Make NaN equal to itself, and keep 1, 1.0 and True apart."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return type(value).__name__, value.hex() if isinstance(value, float) else value


def read_postgres(db, table):
    # In binary, because the text of a real is rounded to the fewest digits that identify it.
    cursor = db.connection.execute(f"SELECT * FROM {table} ORDER BY id", binary=True)
    return [row._asdict() for row in cursor]


# BigQuery has no NULL array, so the job must allow the empty one that it stores instead.
NULL_ARRAYS = {"columns": {f"{column_of(kind)}s": {"invalid": "null"} for kind in TYPES}}


def bigquery_sink(db, bigquery, table):
    target = {"server": bigquery.create_server(db), "dataset_id": bigquery.dataset, "table_id": table}
    return target | {"method": "insert_all", "mode": "append"}


def check_bigquery(bigquery):
    assert {name: kind.removesuffix(" NOT NULL") for name, kind in bigquery.schema("every").items()} == BIGQUERY_TYPES
    expected = [
        {name: (value or []) if name.endswith("values") else value for name, value in row.items()} for row in ROWS
    ]
    rows = bigquery.rows("every")
    for row in rows:
        # The emulator keeps the elements of a BYTES or JSON array as the text that it was sent.
        row["bytes_values"] = [base64.b64decode(text, validate=True) for text in row["bytes_values"]]
        row["json_values"] = [json.loads(text) for text in row["json_values"]]
    for row, wanted in zip(comparable(rows), comparable(expected), strict=True):
        assert {name: (value, wanted[name]) for name, value in row.items() if value != wanted[name]} == {}


@pytest.fixture
def every_type(db, spanner_emulator):
    """The source of a job that reads ROWS from Spanner."""
    columns = ", ".join(f"{column_of(kind)} {kind}, {column_of(kind)}s ARRAY<{kind}>" for kind in TYPES)
    spanner = spanner_emulator.create_database(f"CREATE TABLE Every (id INT64 NOT NULL, {columns}) PRIMARY KEY (id)")
    spanner.write("Every", [{name: for_spanner(name, value) for name, value in row.items()} for row in ROWS])
    return {"server": spanner.create_server(db), "table": "Every"}


def test_every_type_through_postgres(db, every_type, bigquery_emulator):
    db.create_job("pull", every_type, {"table": "every"})
    assert db.run("pull").rows_written == len(ROWS)
    types = db.sql(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
        " WHERE attrelid = 'every'::regclass AND attnum > 0"
    )
    assert dict(types) == POSTGRES_TYPES
    assert comparable(read_postgres(db, "every")) == comparable(ROWS)

    db.create_job("push", {"table": "every"}, bigquery_sink(db, bigquery_emulator, "every") | NULL_ARRAYS)
    assert db.run("push").rows_written == len(ROWS)
    check_bigquery(bigquery_emulator)


def test_every_type_straight_to_bigquery(db, every_type, bigquery_emulator):
    db.create_job("straight", every_type, bigquery_sink(db, bigquery_emulator, "every") | NULL_ARRAYS)
    assert db.run("straight").rows_written == len(ROWS)
    check_bigquery(bigquery_emulator)
    assert db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


def test_incremental_straight_to_bigquery_sends_each_row_once(db, spanner_emulator, bigquery_emulator):
    spanner = spanner_emulator.create_database(
        "CREATE TABLE Notes (id INT64, body STRING(MAX), written TIMESTAMP OPTIONS (allow_commit_timestamp = true))"
        " PRIMARY KEY (id)"
    )
    replication = {"type": "incremental", "column": "written"}
    source = {"server": spanner.create_server(db), "table": "Notes", "replication": replication}
    db.create_job("notes", source, bigquery_sink(db, bigquery_emulator, "notes"))

    expected = []
    # Spanner sends a value of over a megabyte in chunks.
    for number, body in enumerate(["short", "東京" * 400_000]):
        committed = spanner.write("Notes", [{"id": number, "body": body, "written": COMMIT_TIMESTAMP}])
        expected.append({"id": number, "body": body, "written": committed})
        assert db.run("notes").rows_written == 1
    assert db.run("notes").rows_read == 0
    assert bigquery_emulator.rows("notes") == expected
