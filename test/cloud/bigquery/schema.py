"""BigQuery's rules for names, schemas, partitioning and clustering."""

import re
import unicodedata
from typing import Any

from .api import require

Field = dict[str, Any]

_SYNONYMS = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
_TIMES = {"DATE", "DATETIME", "TIMESTAMP"}
_ORDERED = _TIMES | {"BIGNUMERIC", "BOOLEAN", "INTEGER", "NUMERIC", "STRING"}
_CLUSTERING_TYPES = _ORDERED | {"GEOGRAPHY", "RANGE"}
_KEY_TYPES = _ORDERED | {"BYTES"}
_TYPES = _CLUSTERING_TYPES | {"BYTES", "FLOAT", "INTERVAL", "JSON", "RECORD", "TIME"}
_RESERVED_PREFIXES = (
    "_TABLE_",
    "_FILE_",
    "_PARTITION",
    "_ROW_TIMESTAMP",
    "__ROOT__",
    "_COLIDENTIFIER",
    "_CHANGE_TYPE",
    "_CHANGE_SEQUENCE_NUMBER",
    "_CHANGE_TIMESTAMP",
)
# Digits before and after the point.
DECIMAL_DIGITS = {"NUMERIC": (29, 9), "BIGNUMERIC": (38, 38)}


def check_dataset_id(name: str) -> None:
    require(re.fullmatch(r"[A-Za-z0-9_]{1,1024}", name), f'Invalid dataset ID "{name}".')


def check_table_id(name: str) -> None:
    require(0 < len(name.encode()) <= 1024 and _made_of(name, ""), f'Invalid table ID "{name}".')


def normalize_fields(fields: list[Field], depth: int = 1) -> list[Field]:
    """Check a schema, and return it as the service reports it: INTEGER for INT64, and so on."""
    require(depth <= 15, "The schema is nested more than 15 levels deep.")
    require(len(fields) <= 10_000, "Too many fields: the limit is 10000.")
    seen = set()
    for field in fields:
        name = field.get("name", "")
        require(0 < len(name) <= 300 and _made_of(name, "&%=+:'<>#|\t"), f'Invalid field name "{name}".')
        require(
            not name.upper().startswith(_RESERVED_PREFIXES),
            f'Invalid field name "{name}". Its prefix is reserved.',
        )
        require(name.lower() not in seen, f"Field {name} already exists in schema")
        seen.add(name.lower())
    return [_normalize_field(field, depth) for field in fields]


def check_layout(table: dict[str, Any]) -> None:
    """Check that a table is partitioned, clustered and keyed by columns that allow it."""
    columns = {
        field["name"].lower(): field["type"] for field in table["schema"]["fields"] if field.get("mode") != "REPEATED"
    }

    def check(names: list[str], types: set[str], purpose: str) -> None:
        for name in names:
            require(columns.get(name.lower()) in types, f"Field {name} cannot serve for {purpose}.")

    if by_time := table.get("timePartitioning"):
        unit = by_time.get("type")
        require(unit in ("HOUR", "DAY", "MONTH", "YEAR"), f"Invalid partitioning type {unit}.")
        if "field" in by_time:
            types = _TIMES - {"DATE"} if unit == "HOUR" else _TIMES
            check([by_time["field"]], types, "time partitioning")
    if by_range := table.get("rangePartitioning"):
        require(not by_time, "A table is partitioned by time or by range, not both.")
        check([by_range.get("field", "")], {"INTEGER"}, "range partitioning")
    clustering = (table.get("clustering") or {}).get("fields", [])
    require(len(clustering) <= 4, "Too many clustering fields: the limit is 4.")
    check(clustering, _CLUSTERING_TYPES, "clustering")
    key = (table.get("tableConstraints") or {}).get("primaryKey", {}).get("columns", [])
    check(key, _KEY_TYPES, "a primary key")


def check_evolution(old: list[Field], new: list[Field]) -> None:
    """A patch may only relax REQUIRED, and add columns that are not REQUIRED at the end."""
    mismatch = "Provided Schema does not match Table."
    for position, before in enumerate(old):
        name = before["name"]
        after = new[position] if position < len(new) else {"name": ""}
        require(after["name"].lower() == name.lower(), f"{mismatch} Field {name} is missing.")
        require(after["type"] == before["type"], f"{mismatch} Field {name} has changed type.")
        modes = before.get("mode", "NULLABLE"), after.get("mode", "NULLABLE")
        require(
            modes[0] == modes[1] or modes == ("REQUIRED", "NULLABLE"),
            f"{mismatch} Field {name} has changed mode.",
        )
        check_evolution(before.get("fields", []), after.get("fields", []))
    for added in new[len(old) :]:
        require(added.get("mode") != "REQUIRED", f"{mismatch} Cannot add required fields.")


def _normalize_field(field: Field, depth: int) -> Field:
    name, kind = field["name"], str(field.get("type")).upper()
    kind = _SYNONYMS.get(kind, kind)
    require(kind in _TYPES, f"Invalid value for type: {kind} is not a valid value")
    require(
        field.get("mode", "NULLABLE") in ("NULLABLE", "REQUIRED", "REPEATED"),
        f"Field {name} has an invalid mode.",
    )
    require(
        bool(field.get("fields")) == (kind == "RECORD"),
        f"Field {name} must have subfields if, and only if, it is a RECORD.",
    )
    if kind == "RANGE":
        element = field.get("rangeElementType", {}).get("type")
        require(element in _TIMES, f"Field {name} has an invalid range element type.")
    if "precision" in field or "scale" in field:
        whole, fraction = DECIMAL_DIGITS.get(kind, (-1, -1))
        precision, scale = int(field.get("precision", 0)), int(field.get("scale", 0))
        require(
            0 <= scale <= fraction and max(1, scale) <= precision <= scale + whole,
            f"Field {name} has an invalid precision or scale.",
        )

    sizes = {key: str(field[key]) for key in ("precision", "scale", "maxLength") if key in field}
    normal = field | sizes | {"type": kind}
    if kind == "RECORD":
        normal["fields"] = normalize_fields(field["fields"], depth + 1)
    return normal


def _made_of(name: str, others: str) -> bool:
    """Letters, marks, digits, connectors, dashes and spaces, or `others`."""
    return all(
        unicodedata.category(char).startswith(("L", "M", "N", "Pc", "Pd", "Zs")) or char in others for char in name
    )
