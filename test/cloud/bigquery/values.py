"""Checks the JSON values of insertAll against a schema, and turns them into Python values.

A form that the service does not document is refused. Where the service loses data silently (excess
decimals, wide numbers in JSON, the sign of zero) so does this, so that a test sees the loss.
"""

import base64
import datetime
import decimal
import json
import math
import re
from collections.abc import Callable
from typing import Any

from .api import refuse_constant
from .schema import DECIMAL_DIGITS, Field

# A JSON column's `null`, which is not SQL NULL.
JSON_NULL = type("JsonNull", (), {"__repr__": lambda _: "JSON_NULL"})()

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?"
_ZONE = r"(Z| UTC|[+-]\d\d(:\d\d)?)?"
_DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_INTERVAL = (
    r"[+-]?\d+-\d+ [+-]?\d+ [+-]?\d+:\d+:\d+(\.\d{1,6})?"
    r"|P(?=.)(-?\d+Y)?(-?\d+M)?(-?\d+W)?(-?\d+D)?(T(?=.)(-?\d+H)?(-?\d+M)?(-?\d+(\.\d{1,6})?S)?)?"
)
_EXACT = decimal.Context(prec=100, rounding=decimal.ROUND_HALF_UP)
_BIGNUMERIC_LIMIT = _EXACT.scaleb(2**255, -38)


class InvalidValueError(Exception):
    def __init__(self, location: str, message: str) -> None:
        super().__init__(message)
        self.location = location


def read_row(fields: list[Field], row: Any, ignore_unknown: bool = False, prefix: str = "") -> dict[str, Any]:
    """One row or RECORD, with every column: NULL is None, and a NULL array is empty."""
    if not isinstance(row, dict):
        raise InvalidValueError(prefix.rstrip("."), "This field is a record, but got no object.")
    given = {name.lower(): value for name, value in row.items()}
    if len(given) != len(row):
        raise InvalidValueError(prefix.rstrip("."), "A field is given twice, in different cases.")

    result = {}
    for field in fields:
        name, location = field["name"], prefix + field["name"]
        if field.get("mode") == "REPEATED":
            items = given.pop(name.lower(), [])
            if not isinstance(items, list):
                raise InvalidValueError(location, "Repeated value added outside of an array.")
            if None in items:
                raise InvalidValueError(location, "Field value cannot be empty.")
            result[name] = [_read_value(field, item, ignore_unknown, location) for item in items]
        elif (value := given.pop(name.lower(), None)) is not None:
            result[name] = _read_value(field, value, ignore_unknown, location)
        elif field.get("mode") == "REQUIRED":
            raise InvalidValueError(location, f"Missing required field: {location}.")
        else:
            result[name] = None
    if given and not ignore_unknown:
        location = prefix + next(iter(given))
        raise InvalidValueError(location, f"no such field: {location}.")
    return result


def _read_value(field: Field, value: Any, ignore_unknown: bool, location: str) -> Any:
    if field["type"] == "RECORD":
        return read_row(field["fields"], value, ignore_unknown, f"{location}.")
    try:
        return _READERS[field["type"]](value, field)
    except (ValueError, ArithmeticError, RecursionError) as error:
        message = f"Cannot convert value to {field['type']} ({error}): {value!r:.100}"
        raise InvalidValueError(location, message) from error


def _check(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _text(value: Any, pattern: str | None = None) -> str:
    _check(isinstance(value, str), "not a string")
    _check(pattern is None or re.fullmatch(pattern, value, re.ASCII), "bad format")
    return str(value)


def _integer(value: Any, _: Field) -> int:
    if type(value) is int:
        _check(abs(value) < 2**53, "a number this wide must be sent as a string")
        return value
    number = int(_text(value, r"[+-]?\d+"))
    _check(-(2**63) <= number < 2**63, "out of range")
    return number


def _float(value: Any, _: Field) -> float:
    if type(value) in (int, float):
        _check(math.isfinite(value), "out of range")
    else:
        _text(value, rf"{_DECIMAL}|(?i:nan|[+-]?inf(inity)?)")
    return float(value) + 0.0


def _decimal(value: Any, field: Field) -> decimal.Decimal:
    whole, scale = DECIMAL_DIGITS[field["type"]]
    limit = _BIGNUMERIC_LIMIT if field["type"] == "BIGNUMERIC" else 10**whole
    if "precision" in field:
        scale = int(field.get("scale", 0))
        limit = 10 ** (int(field["precision"]) - scale)
    number = _EXACT.quantize(decimal.Decimal(_text(value, _DECIMAL)), _EXACT.scaleb(1, -scale))
    _check(number.copy_abs() < limit, "out of range")
    return _EXACT.normalize(number)


def _boolean(value: Any, _: Field) -> bool:
    return value if isinstance(value, bool) else _text(value, "true|false") == "true"


def _string(value: Any, field: Field) -> str:
    _text(value).encode()  # Refuses half of a surrogate pair.
    _check(len(value) <= int(field.get("maxLength", len(value))), "too long")
    return str(value)


def _bytes(value: Any, field: Field) -> bytes:
    data = base64.b64decode(_text(value), validate=True)
    _check(len(data) <= int(field.get("maxLength", len(data))), "too long")
    return data


def _timestamp(value: Any, _: Field) -> datetime.datetime:
    text = _text(value, f"{_DATE}[T ]{_TIME}{_ZONE}").removesuffix(" UTC")
    moment = datetime.datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(datetime.UTC)


def _json(value: Any, _: Field) -> Any:
    def integer(text: str) -> int | float:
        return int(text) if -(2**63) <= int(text) < 2**64 else fraction(text)

    def fraction(text: str) -> float:
        _check(math.isfinite(float(text)), "a number is out of range")
        return float(text)

    document = json.loads(
        _text(value),
        parse_int=integer,
        parse_float=fraction,
        parse_constant=refuse_constant,
        object_pairs_hook=lambda pairs: dict(reversed(pairs)),  # The first of a repeated key wins.
    )
    _check(_depth(document) <= 500, "nested too deeply")
    return JSON_NULL if document is None else document


def _depth(document: Any) -> int:
    depth, level = 0, [document]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    return depth


def _range(value: Any, field: Field) -> tuple[Any, Any]:
    _check(isinstance(value, dict) and set(value) <= {"start", "end"}, "not a range")
    read = _READERS[field["rangeElementType"]["type"]]
    start, end = (None if value.get(k) is None else read(value[k], field) for k in ("start", "end"))
    _check(start is None or end is None or start < end, "the start must come before the end")
    return start, end


_READERS: dict[str, Callable[[Any, Field], Any]] = {
    "INTEGER": _integer,
    "FLOAT": _float,
    "NUMERIC": _decimal,
    "BIGNUMERIC": _decimal,
    "BOOLEAN": _boolean,
    "STRING": _string,
    "GEOGRAPHY": _string,
    "BYTES": _bytes,
    "DATE": lambda value, _: datetime.date.fromisoformat(_text(value, _DATE)),
    "TIME": lambda value, _: datetime.time.fromisoformat(_text(value, _TIME)),
    "DATETIME": lambda value, _: datetime.datetime.fromisoformat(_text(value, f"{_DATE}[T ]{_TIME}")),
    "TIMESTAMP": _timestamp,
    "INTERVAL": lambda value, _: _text(value, _INTERVAL),
    "JSON": _json,
    "RANGE": _range,
}
