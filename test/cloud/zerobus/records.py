"""Matches a stream's descriptor to its table, and turns its records into rows."""

import json
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

from ..descriptors import Decoder, is_map
from ..engine import Row
from ..faults import Fail
from .types import SCALARS, Column

_MAX_COLUMNS = 2000
_PROTO_TYPES = descriptor_pb2.FieldDescriptorProto.Type

Convert = Callable[[Any], Any]


class RecordReader:
    """`proto` is the DescriptorProto as it was sent."""

    def __init__(self, descriptor: bytes, columns: tuple[Column, ...]) -> None:
        try:
            self.proto = descriptor_pb2.DescriptorProto.FromString(descriptor)
            _require(len(self.proto.field) <= _MAX_COLUMNS, f"more than {_MAX_COLUMNS} columns")
            self._decoder = Decoder(self.proto)
            self._convert = _struct(self._decoder.descriptor, columns)
            _check_required(self._decoder.descriptor, columns)
        except (DecodeError, ValueError) as error:
            raise Fail("INVALID_ARGUMENT", f"Schema validation failed: {error}") from error

    def fits(self, columns: tuple[Column, ...]) -> bool:
        """Whether an open stream can go on after the table has changed."""
        try:
            _struct(self._decoder.descriptor, columns)
        except ValueError:
            return False
        return True

    def read(self, records: list[bytes]) -> list[Row]:
        try:
            return [self._convert(self._decoder.decode(record)) for record in records]
        except (ValueError, OverflowError) as error:
            raise Fail("INVALID_ARGUMENT", f"Record decoder/encoder error: {error}") from error


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_required(message: Any, columns: tuple[Column, ...]) -> None:
    for column in columns:
        if field := message.fields_by_name.get(column.name):
            _require(
                not (field.is_required and column.nullable), f"'{column.name}' is nullable, and its field required"
            )
            inner = column.members[0] if column.kind == "array" else column
            if inner.kind == "struct":
                _check_required(field.message_type, inner.members)


def _struct(message: Any, columns: tuple[Column, ...]) -> Convert:
    by_name = {column.name: column for column in columns}
    for field in message.fields:
        _require(field.name in by_name, f"unrecognized field name '{field.name}'")
    for column in columns:
        _require(column.nullable or column.name in message.fields_by_name, f"'{column.name}' is NOT NULL, and missing")
    converters = {field.name: _field(field, by_name[field.name]) for field in message.fields}
    return lambda row: {name: None if row.get(name) is None else converters[name](row[name]) for name in by_name}


def _field(field: Any, column: Column) -> Convert:
    shape = "map" if is_map(field) else "array" if field.is_repeated else None
    _require(shape == (column.kind if column.kind in ("array", "map") else None), _mismatch(column))
    if shape == "map":
        key, value = map(_single, field.message_type.fields, column.members)
        return lambda entries: {key(name): value(item) for name, item in entries.items()}
    if shape == "array":
        element = _single(field, column.members[0])
        return lambda items: list(map(element, items))
    _require(field.is_required or column.nullable, f"'{column.name}' is NOT NULL, and its field is optional")
    return _single(field, column)


def _single(field: Any, column: Column) -> Convert:
    if column.kind == "struct" and field.message_type:
        return _struct(field.message_type, column.members)
    scalar = SCALARS.get(column.kind)
    _require(scalar and _PROTO_TYPES.Name(field.type) == f"TYPE_{scalar.proto}", _mismatch(column))
    return partial(_CONVERTERS.get(column.kind, lambda _, value: value), column)


def _mismatch(column: Column) -> str:
    return f"field '{column.name}' does not fit the type {column.type_text}"


def _integer(column: Column, value: int) -> int:
    limit = 1 << (column.arrow_type.bit_width - 1)
    _require(-limit <= value < limit, _mismatch(column))
    return value


def _varchar(column: Column, value: str) -> str:
    _require(len(value) <= column.sizes[0], _mismatch(column))
    return value


def _decimal(column: Column, value: str) -> Decimal:
    precision, scale = column.sizes
    found = re.fullmatch(r"-?(?=[0-9])0*([0-9]*)(?:\.(?=[0-9])([0-9]*?)0*)?", value)
    _require(found and len(found[1]) <= precision - scale and len(found[2] or "") <= scale, _mismatch(column))
    return Decimal(value)


def _variant(column: Column, value: str) -> str:
    json.loads(value, parse_int=str, parse_constant=lambda _: _require(False, _mismatch(column)))
    return value


# Python's dates end at the years 1 and 9999, which are also all that Databricks is known to take.
_CONVERTERS: dict[str, Callable[[Column, Any], Any]] = {
    "tinyint": _integer,
    "smallint": _integer,
    "varchar": _varchar,
    "decimal": _decimal,
    "variant": _variant,
    "date": lambda _, days: date(1970, 1, 1) + timedelta(days),
    "timestamp": lambda _, value: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value),
    "timestamp_ntz": lambda _, value: datetime(1970, 1, 1) + timedelta(microseconds=value),
}
