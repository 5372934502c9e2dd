"""Reads the files of a load into rows, by a declared schema and with the service's traps."""

import base64
import datetime
import decimal
import gzip
import io
import json
import math
import re
from typing import Any

from ..faults import Fail
from .api import refuse_constant, require
from .schema import DECIMAL_DIGITS, Field
from .values import InvalidValueError, read_row

Row = dict[str, Any]


def read_json_lines(data: bytes, fields: list[Field]) -> list[Row]:
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    try:
        lines = [_parse_line(line) for line in data.decode().split("\n") if line.strip()]
        return [read_row(fields, _quote_documents(fields, line)) for line in lines]
    except (ValueError, InvalidValueError) as error:
        raise Fail(400, f"Error while reading data: {error}") from error


def _parse_line(line: str) -> Any:
    require(len(line) <= 100_000_000, "Row size is larger than: 100000000.")
    return json.loads(line, parse_constant=refuse_constant)


def _quote_documents(fields: list[Field], row: Any) -> Any:
    """In a file a JSON column holds the bare value, where insertAll has its text. A bare null is JSON's."""
    if not isinstance(row, dict):
        return row
    by_name = {field["name"].lower(): field for field in fields}

    def quote(field: Field | None, value: Any, is_element: bool = False) -> Any:
        if not field or (
            value is None and (field["type"] != "JSON" or field.get("mode") == "REPEATED") and not is_element
        ):
            return value
        if field.get("mode") == "REPEATED" and not is_element and isinstance(value, list):
            return [quote(field, item, is_element=True) for item in value]
        if field["type"] == "RECORD":
            return _quote_documents(field["fields"], value)
        return json.dumps(value) if field["type"] == "JSON" else value

    return {name: quote(by_name.get(name.lower()), value) for name, value in row.items()}


class ParquetReader:
    """`declared` says that the job or statement lists the columns; `statement` that it is LOAD DATA."""

    def __init__(
        self, declared: bool, statement: bool, list_inference: bool, decimal_types: list[str], character_map: str
    ) -> None:
        self.character_map = character_map
        self.declared, self.statement = declared, statement
        self.list_inference, self.decimal_types = list_inference, decimal_types

    def read(self, data: bytes, fields: list[Field]) -> list[Row]:
        import pyarrow  # Slow to import, and most tests do without it.
        import pyarrow.parquet

        self._types = pyarrow.types
        try:
            file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
            table = file.read()
        except (pyarrow.ArrowException, OSError) as error:
            raise Fail(400, f"Error while reading data: {error}") from error
        for name in table.schema.names:
            require("." not in name, f"Character '.' found in field name: {name}")
        if self.character_map == "V1":
            table = table.rename_columns([re.sub(r"\W", "_", name, flags=re.ASCII) for name in table.schema.names])
        self._check_fields(fields, list(table.schema))
        try:
            return [read_row(fields, _as_json(fields, row)) for row in table.to_pylist()]
        except InvalidValueError as error:
            raise Fail(400, f"Error while reading data: {error}") from error

    def _check_fields(self, fields: list[Field], columns: list[Any]) -> None:
        by_name = {field["name"].lower(): field for field in fields}
        for column in columns:
            field = by_name.get(column.name.lower())
            require(field or self.declared, f"Provided Schema does not match Table. Cannot add field {column.name}")
            if not field:
                continue  # It vanishes without a word.
            kind = column.type
            require(self._types.is_list(kind) == (field.get("mode") == "REPEATED"), f"{column.name} has changed mode")
            if self._types.is_list(kind):
                require(self.list_inference and kind.value_field.name == "element", f"{column.name} is a RECORD")
                kind = kind.value_type
            if field["type"] == "RECORD" and self._types.is_struct(kind):
                self._check_fields(field["fields"], list(kind))
            else:
                require(field["type"] != "JSON" or self.statement, "Unsupported field type: JSON")
                require(field["type"] in self._landing_types(kind), f"Field {column.name} has changed type from {kind}")

    def _landing_types(self, kind: Any) -> set[str]:
        types = self._types
        if types.is_timestamp(kind) and kind.unit != "ns":
            return {"TIMESTAMP", "DATETIME"} if self.declared else {"TIMESTAMP"}
        if types.is_decimal(kind):
            if self.declared:
                return set(self.decimal_types if self.statement else DECIMAL_DIGITS)
            listed = [name for name in DECIMAL_DIGITS if name in self.decimal_types]
            whole = kind.precision - kind.scale
            fits = [
                name for name in listed if whole <= DECIMAL_DIGITS[name][0] and kind.scale <= DECIMAL_DIGITS[name][1]
            ]
            return set(fits[:1] or listed[-1:])
        if types.is_string(kind) or getattr(kind, "extension_name", "") == "arrow.json":
            return {"STRING", "JSON", "GEOGRAPHY"} if self.declared else {"STRING"}
        checks = {
            "BOOLEAN": types.is_boolean,
            "INTEGER": types.is_integer,
            "FLOAT": types.is_floating,
            "BYTES": types.is_binary,
            "DATE": types.is_date32,
            "TIME": types.is_time,
        }
        return {name for name, check in checks.items() if check(kind)}


def _as_json(fields: list[Field], row: Row) -> Row:
    """In insertAll's form, so that one set of checks serves both."""
    by_name = {field["name"].lower(): field for field in fields}
    known = {name: value for name, value in row.items() if name.lower() in by_name and value is not None}
    return {name: _value_as_json(by_name[name.lower()], value) for name, value in known.items()}


def _value_as_json(field: Field, value: Any) -> Any:
    match value:
        case list():
            return [_value_as_json(field, item) for item in value]
        case dict():
            return _as_json(field["fields"], value)
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.datetime():
            return value.replace(tzinfo=None).isoformat() + ("Z" if field["type"] == "TIMESTAMP" else "")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case decimal.Decimal() | int() if not isinstance(value, bool):
            return str(value)
    return value
