"""Reads with Google's Spanner client, and writes with psycopg's COPY."""

import base64
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import psycopg
from google.cloud import spanner
from google.cloud.spanner_v1 import _helpers
from psycopg.types.json import set_json_dumps

from bench.peers.drivers.processes import in_processes

# Or else the client asks metadata.google.internal for its region, whatever GCE_METADATA_HOST and its settings say.
_helpers._cloud_region = "global"

_PARSERS: dict[str, Callable[[str], Any]] = {
    "bigint": int,
    "int": int,
    "numeric": Decimal,
    "uuid": UUID,
    "date": date.fromisoformat,
    "timestamptz": datetime.fromisoformat,
    "bytea": base64.b64decode,
}


def main(url: str, queries: list[str], access: dict[str, str], table: str, types: list[str], binary: bool) -> None:
    in_processes(partial(_copy, url, access, table, types, binary), queries)
    with psycopg.connect(url) as connection:
        connection.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")


def _copy(url: str, access: dict[str, str], table: str, types: list[str], binary: bool, query: str) -> None:
    client: Any = spanner.Client(access["project_id"], disable_builtin_metrics=True)
    database = client.instance(access["instance"]).database(access["database"])
    decoders = [_decoder(kind, binary) for kind in types]
    with psycopg.connect(url) as connection, database.snapshot() as snapshot:
        set_json_dumps(str, connection)
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT {'binary' if binary else 'text'})") as copy:
            if binary:
                copy.set_types(["int4" if kind == "int" else kind for kind in types])
            for row in snapshot.execute_sql(query, lazy_decode=True):
                copy.write_row([decode(value) for decode, value in zip(decoders, row, strict=True)])


def _decoder(kind: str, binary: bool) -> Callable[[Any], Any]:
    """These are faster than the client's own, which parse JSON and keep nanoseconds. Text COPY needs less parsed."""
    if kind.endswith("[]"):
        item = _decoder(kind.removesuffix("[]"), binary)
        return lambda value: None if value.HasField("null_value") else list(map(item, value.list_value.values))
    if kind == "bool":
        return lambda value: value.bool_value or (None if value.HasField("null_value") else False)
    if kind.startswith("float"):
        return lambda value: value.number_value or (None if value.HasField("null_value") else 0.0)
    if kind in _PARSERS and (binary or kind == "bytea"):
        parse = _PARSERS[kind]
        return lambda value: parse(text) if (text := value.string_value) or value.HasField("string_value") else None
    return lambda value: value.string_value or (None if value.HasField("null_value") else "")
