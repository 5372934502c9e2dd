"""Spanner's types and values.

A value is kept in its wire form: None, a bool, a float, a string or a list of those.
"""

import base64
import datetime
import decimal
import json
import math
import re
import zoneinfo
from dataclasses import dataclass, replace
from typing import Any

from google.cloud import spanner_v1

Wire = Any

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?)?(Z|[+-]\d\d(?::\d\d)?)?")
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_POSTGRESQL_NAMES = {
    "BOOL": "boolean",
    "INT64": "bigint",
    "FLOAT32": "real",
    "FLOAT64": "double precision",
    "STRING": "character varying",
    "BYTES": "bytea",
    "TIMESTAMP": "timestamp with time zone",
    "JSON": "jsonb",
}
_POSTGRESQL_ANNOTATIONS = {"NUMERIC": "PG_NUMERIC", "JSON": "PG_JSONB"}


@dataclass(frozen=True)
class Type:
    """`code` is a TypeCode's name, or any number. Most callers give text, which `parse` reads."""

    code: str | int
    element: "Type | None" = None
    fields: tuple[tuple[str, "Type"], ...] = ()
    annotation: str | None = None
    proto_name: str = ""

    @staticmethod
    def parse(text: "str | int | Type") -> "Type":
        """Read the likes of "STRING(MAX)", "ARRAY<STRUCT<a INT64, BOOL>>", "ENUM<shop.Kind>", "PG_JSONB" or 99."""
        if not isinstance(text, str):
            return text if isinstance(text, Type) else Type(text)
        name, _, inner = text.strip().removesuffix(">").partition("<")
        name = name.partition("(")[0].upper()
        if name == "ARRAY":
            return Type(name, element=Type.parse(inner))
        if name == "STRUCT":
            return Type(name, fields=tuple(_parse_field(field) for field in _split_fields(inner)))
        if name.startswith("PG_"):
            return Type({"PG_NUMERIC": "NUMERIC", "PG_JSONB": "JSON", "PG_OID": "INT64"}[name], annotation=name)
        return Type(int(name) if name.isdigit() else spanner_v1.TypeCode[name].name, proto_name=inner)

    @staticmethod
    def from_proto(message: Any) -> "Type":
        return Type(
            spanner_v1.TypeCode(message.code).name,
            element=Type.from_proto(message.array_element_type) if message.HasField("array_element_type") else None,
            annotation=spanner_v1.TypeAnnotationCode(message.type_annotation).name if message.type_annotation else None,
        )

    def to_proto(self) -> Any:
        message = spanner_v1.Type.pb()(code=self.code, type_annotation=self.annotation, proto_type_fqn=self.proto_name)
        if self.element:
            message.array_element_type.CopyFrom(self.element.to_proto())
        for name, field_type in self.fields:
            message.struct_type.fields.add(name=name, type_=field_type.to_proto())
        return message

    def in_postgresql(self) -> "Type":
        """This type as a PostgreSQL-dialect database has it."""
        if self.element:
            return replace(self, element=self.element.in_postgresql())
        return replace(self, annotation=self.annotation or _POSTGRESQL_ANNOTATIONS.get(str(self.code)))

    def postgresql_name(self) -> str:
        if self.element:
            return f"{self.element.postgresql_name()}[]"
        return _POSTGRESQL_NAMES.get(str(self.code), str(self.code).lower())


BOOL, DATE, FLOAT64, INT64, STRING, TIMESTAMP = map(Type, ["BOOL", "DATE", "FLOAT64", "INT64", "STRING", "TIMESTAMP"])

Columns = list[tuple[str, Type]]


def to_wire(value: Any, kind: Type | None = None) -> Wire:
    """The wire form of a Python value. A string is taken to be in that form already."""
    code = kind.code if kind else None
    if value is None or isinstance(value, str):
        return value
    if code == "JSON" or isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    if isinstance(value, bool):
        return value
    if isinstance(value, list | tuple):
        if kind and kind.fields:
            return [to_wire(item, field) for item, (_, field) in zip(value, kind.fields, strict=True)]
        return [to_wire(item, kind.element if kind else None) for item in value]
    if isinstance(value, float) or code in ("FLOAT32", "FLOAT64"):
        return float(value) if math.isfinite(value) else _NON_FINITE[str(value)]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime):
        return format_timestamp((value - _EPOCH) // datetime.timedelta(microseconds=1) * 1000)
    return str(value)


def add_values(target: Any, values: list[Wire]) -> None:
    """Append to a repeated google.protobuf.Value."""
    for value in values:
        if isinstance(value, str):
            target.add(string_value=value)
        elif value is None:
            target.add(null_value=0)
        elif isinstance(value, bool):
            target.add(bool_value=value)
        elif isinstance(value, float):
            target.add(number_value=value)
        else:
            add_values(target.add(list_value={}).list_value.values, value)


def read_value(message: Any) -> Wire:
    kind = message.WhichOneof("kind")
    if kind == "list_value":
        return [read_value(item) for item in message.list_value.values]
    if kind in (None, "struct_value"):
        raise ValueError("the value has no kind that Spanner uses")
    return None if kind == "null_value" else getattr(message, kind)


def comparable(value: Wire, kind: Type) -> Any:
    """What a value other than NULL sorts by. Raises ValueError if it is not in its type's wire form."""
    match kind.code, value:
        case "BOOL", bool():
            return value
        case "FLOAT32" | "FLOAT64", float() | "NaN" | "Infinity" | "-Infinity":
            return float(value)
        case "INT64" | "ENUM", str() if re.fullmatch(r"-?\d+", value) and -(2**63) <= int(value) < 2**63:
            return int(value)
        case "NUMERIC", str() if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|NaN", value):
            return decimal.Decimal(value.replace("NaN", "Infinity"))
        case "TIMESTAMP", str() if "T" in value and value.endswith("Z"):
            return parse_timestamp(value)
        case "DATE", str() if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return datetime.date.fromisoformat(value)
        case "BYTES" | "PROTO", str():
            return base64.b64decode(value, validate=True)
        case "STRING" | "JSON" | "UUID" | "INTERVAL", str():
            return value
        case "ARRAY", list() if kind.element:
            return [sort_key(item, kind.element) for item in value]
    raise ValueError(f"expected {kind.code}")


def sort_key(value: Wire, kind: Type) -> tuple[Any, ...]:
    """NULL sorts first."""
    return () if value is None else (comparable(value, kind),)


def cast(value: Wire, source: Type, target: Type) -> Wire:
    if value is None or source.code == target.code:
        return value
    if target.code == "TIMESTAMP":
        return format_timestamp(parse_timestamp(value))
    if target.code in ("FLOAT32", "FLOAT64"):
        return to_wire(float(value))
    result = str(value).lower() if isinstance(value, bool) else str(value)
    comparable(result, target)
    return result


def parse_timestamp(text: str) -> int:
    """Nanoseconds since 1970. Text without a zone is in the database's default zone."""
    found = _TIMESTAMP.fullmatch(text)
    if not found:
        raise ValueError(f"Invalid timestamp: '{text}'")
    date, time, fraction, zone = found.groups("")
    moment = datetime.datetime.fromisoformat(f"{date}T{time or '00:00:00'}{zone}")
    if not zone:
        moment = moment.replace(tzinfo=zoneinfo.ZoneInfo("America/Los_Angeles"))
    return (moment - _EPOCH) // datetime.timedelta(seconds=1) * 10**9 + int(fraction.ljust(9, "0"))


def format_timestamp(nanoseconds: int) -> str:
    """Trailing zeros are dropped, so the order of the text is not the order in time."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    moment = (_EPOCH + datetime.timedelta(seconds=seconds)).replace(tzinfo=None)
    return moment.isoformat() + f".{fraction:09}".rstrip("0").rstrip(".") + "Z"


def _split_fields(text: str) -> list[str]:
    fields, depth = [""], 0
    for char in text:
        depth += (char == "<") - (char == ">")
        if char == "," and depth == 0:
            fields.append("")
        else:
            fields[-1] += char
    return fields


def _parse_field(text: str) -> tuple[str, Type]:
    named = re.fullmatch(r"\s*(\w+)\s+(.+)", text)
    return (named[1], Type.parse(named[2])) if named else ("", Type.parse(text))
