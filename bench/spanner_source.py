"""A Spanner that replays a workload from ready-made bytes."""

import json
from collections.abc import Iterator
from typing import Any

import psycopg

from bench.workloads import Column, Dataset
from cloud.spanner import Part, Spanner
from cloud.spanner.types import add_values

MESSAGE_BYTES = 1 << 20

# For each PostgreSQL type: Spanner's, and SQL that gives a value of it in wire form.
_TYPES = {
    "bigint": ("INT64", "{}::text"),
    "bigint[]": ("ARRAY<INT64>", "{}::text[]"),
    "bool": ("BOOL", "{}"),
    "bytea": ("BYTES(MAX)", "translate(encode({}, 'base64'), E'\\n', '')"),
    "date": ("DATE", "{}::text"),
    "float4": ("FLOAT32", "{}::float8"),
    "float8": ("FLOAT64", "{}"),
    "float8[]": ("ARRAY<FLOAT64>", "{}"),
    "int": ("INT64", "{}::text"),
    "jsonb": ("JSON", "{}"),
    "numeric": ("NUMERIC", "trim_scale({})::text"),
    "text": ("STRING(MAX)", "{}"),
    "text[]": ("ARRAY<STRING(MAX)>", "{}"),
    "timestamptz": ("TIMESTAMP", "translate(({} AT TIME ZONE 'UTC')::text, ' ', 'T') || 'Z'"),
    "uuid": ("UUID", "{}::text"),
}


class SpannerSource(Spanner):
    def load(self, conninfo: str, data: Dataset) -> None:
        """Serve `data`, under its relation's name, to any query."""
        columns = {"id": "INT64"} | {column.name: _spanner_form(column)[0] for column in data.workload.columns}
        self.create_table(data.relation, columns | {"id": "INT64 NOT NULL"}, key=["id"])
        messages = _Messages(_encode_rows(conninfo, data), data.copies)
        self.script(columns, list(messages) if data.copies == 1 else messages)


class _Messages:
    """Joins rows into messages. Protobuf merges what is concatenated, so each row is only given its key."""

    def __init__(self, rows: list[bytes], copies: int) -> None:
        self._rows = rows
        self._copies = copies

    def __iter__(self) -> Iterator[Part | bytes]:
        yield Part()
        message = bytearray()
        for key, row in enumerate(self._rows * self._copies, 1):
            digits = b"%d" % key
            message += b"\x12%c\x1a%c%b%b" % (len(digits) + 2, len(digits), digits, row)  # values { string_value }
            if len(message) >= MESSAGE_BYTES:
                yield bytes(message + Part(token=digits).to_proto().SerializeToString())
                message.clear()
        yield bytes(message)


def _spanner_form(column: Column) -> tuple[str, str]:
    spanner_type, expression = _TYPES[column.base_type]
    return spanner_type, expression.format(column.name)


def _encode_rows(conninfo: str, data: Dataset) -> list[bytes]:
    """Each row but for its key, as a PartialResultSet."""
    expressions = ", ".join(_spanner_form(column)[1] for column in data.workload.columns)
    message, rows = Part().to_proto(), []
    with psycopg.connect(conninfo) as connection, connection.cursor("rows", binary=True) as cursor:
        psycopg.types.json.set_json_loads(_compact_json, cursor)
        cursor.itersize = 5000
        for row in cursor.execute(f"SELECT {expressions} FROM {data.workload.name} ORDER BY id"):
            add_values(message.values, list(row))
            rows.append(message.SerializeToString())
            message = type(message)()
    return rows


def _compact_json(text: str | bytes) -> Any:
    return json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True, ensure_ascii=False)
