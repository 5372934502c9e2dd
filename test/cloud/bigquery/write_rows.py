"""Checks a Storage Write descriptor against a table, and turns its records into rows."""

import base64
import datetime
import decimal
import json
import math
import re
from typing import Any

from google.cloud.bigquery_storage_v1 import types
from google.protobuf import unknown_fields
from google.protobuf.descriptor import FieldDescriptor as Kind

from ..descriptors import Decoder, DescriptorError
from ..faults import Fail
from .schema import DECIMAL_DIGITS, Field
from .values import InvalidValueError, read_row

COLUMN_NAME_OPTION = 454943157
_EPOCH = datetime.datetime(1970, 1, 1)
_INTEGERS = {Kind.TYPE_INT32, Kind.TYPE_INT64}
_ENCODINGS = {
    "BOOLEAN": {Kind.TYPE_BOOL},
    "INTEGER": _INTEGERS,
    "FLOAT": {Kind.TYPE_DOUBLE, Kind.TYPE_FLOAT},
    "BYTES": {Kind.TYPE_BYTES},
    "DATE": {Kind.TYPE_STRING, *_INTEGERS},
    "TIMESTAMP": {Kind.TYPE_INT64},
    "TIME": {Kind.TYPE_STRING, Kind.TYPE_INT64},
    "DATETIME": {Kind.TYPE_STRING, Kind.TYPE_INT64},
    "NUMERIC": {Kind.TYPE_STRING, Kind.TYPE_BYTES},
    "BIGNUMERIC": {Kind.TYPE_STRING, Kind.TYPE_BYTES},
    "RECORD": {Kind.TYPE_MESSAGE},
}

# Each field of a message by its name: its column, and the same for a nested message.
Columns = dict[str, tuple[Field, "Columns"]]


def storage_error(code: str, message: str, entity: str = "") -> Any:
    return types.StorageError.pb()(code=code, entity=entity, error_message=message)


class RowReader:
    def __init__(self, descriptor: Any, fields: list[Field]) -> None:
        try:
            self._decoder = Decoder(descriptor)
        except DescriptorError as error:
            raise Fail("INVALID_ARGUMENT", f"Invalid proto schema: {error}") from error
        self._fields = fields
        self._columns = _match(self._decoder.descriptor, fields)

    def read(self, record: bytes) -> dict[str, Any]:
        """Raises InvalidValueError."""
        try:
            return read_row(self._fields, _as_json(self._columns, self._decoder.decode(record)))
        except (DescriptorError, ValueError, OverflowError) as error:
            raise InvalidValueError("", str(error)) from error


def _column_name(field: Any) -> str:
    options = field.GetOptions()
    named = [value for option, value in options.ListFields() if option.number == COLUMN_NAME_OPTION]
    named += [f.data.decode() for f in unknown_fields.UnknownFieldSet(options) if f.field_number == COLUMN_NAME_OPTION]
    return str(named[0] if named else field.name)


def _match(message: Any, fields: list[Field]) -> Columns:
    unclaimed = {field["name"].lower(): field for field in fields}
    columns = {}
    for field in message.fields:
        name = _column_name(field)
        column = unclaimed.pop(name.lower(), None)
        if not column:
            text = f"Input schema has more fields than BigQuery schema, extra fields: '{name}'"
            raise Fail("INVALID_ARGUMENT", text, details=(storage_error("SCHEMA_MISMATCH_EXTRA_FIELDS", text),))
        fits = field.type in _ENCODINGS.get(column["type"], {Kind.TYPE_STRING})
        if not fits or field.is_repeated != (column.get("mode") == "REPEATED") or not re.fullmatch(r"\w+", field.name):
            raise Fail("INVALID_ARGUMENT", f"The proto field mismatched with BigQuery field at {field.full_name}.")
        columns[field.name] = column, _match(field.message_type, column["fields"]) if field.message_type else {}
    return columns


def _as_json(columns: Columns, row: dict[str, Any]) -> dict[str, Any]:
    """In insertAll's form, so that one set of checks serves both."""
    given = {name: value for name, value in row.items() if value is not None}
    return {columns[name][0]["name"]: _value_as_json(*columns[name], value) for name, value in given.items()}


def _value_as_json(column: Field, members: Columns, value: Any) -> Any:
    match value, column["type"]:
        case list(), _:
            return [_value_as_json(column, members, item) for item in value]
        case dict(), _:
            return _as_json(members, value)
        case bytes(), "BYTES":
            return base64.b64encode(value).decode()
        case bytes(), kind:
            unscaled = int.from_bytes(value, "little", signed=True)
            return str(decimal.Decimal(f"{unscaled}e-{DECIMAL_DIGITS[kind][1]}"))
        case float(), _ if not math.isfinite(value):
            return json.dumps(value)
        case int(), "INTEGER":
            return str(value)
        case int(), "DATE":
            return (_EPOCH + datetime.timedelta(days=value)).date().isoformat()
        case int(), "TIMESTAMP":
            return (_EPOCH + datetime.timedelta(microseconds=value)).isoformat() + "Z"
        case int(), "TIME":
            return _unpack_time(value, hours=value >> 32).isoformat()
        case int(), "DATETIME":
            day = datetime.date(value >> 46, value >> 42 & 15, value >> 37 & 31)
            return datetime.datetime.combine(day, _unpack_time(value, hours=value >> 32 & 31)).isoformat()
    return value


def _unpack_time(packed: int, hours: int) -> datetime.time:
    return datetime.time(hours, packed >> 26 & 63, packed >> 20 & 63, packed & 0xFFFFF)
