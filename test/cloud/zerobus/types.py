"""Delta's types: as DDL spells them, as Unity Catalog describes them, and as Python holds their values.

DATE, TIMESTAMP (in UTC), TIMESTAMP_NTZ (naive) and DECIMAL are Python's own types, VARIANT is its JSON text, ARRAY is
a list, and MAP and STRUCT are dicts.
"""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow
from sqlglot import exp

from ..faults import Fail


class Scalar(NamedTuple):
    parsed_as: str
    spark: str
    catalog: str
    proto: str
    arrow: Any


SCALARS = {
    "boolean": Scalar("BOOLEAN", "boolean", "BOOLEAN", "BOOL", pyarrow.bool_()),
    "tinyint": Scalar("TINYINT", "byte", "BYTE", "INT32", pyarrow.int8()),
    "smallint": Scalar("SMALLINT", "short", "SHORT", "INT32", pyarrow.int16()),
    "int": Scalar("INT", "integer", "INT", "INT32", pyarrow.int32()),
    "bigint": Scalar("BIGINT", "long", "LONG", "INT64", pyarrow.int64()),
    "float": Scalar("FLOAT", "float", "FLOAT", "FLOAT", pyarrow.float32()),
    "double": Scalar("DOUBLE", "double", "DOUBLE", "DOUBLE", pyarrow.float64()),
    "string": Scalar("TEXT", "string", "STRING", "STRING", pyarrow.string()),
    "varchar": Scalar("VARCHAR", "string", "STRING", "STRING", pyarrow.string()),
    "binary": Scalar("BINARY", "binary", "BINARY", "BYTES", pyarrow.binary()),
    "date": Scalar("DATE", "date", "DATE", "INT32", pyarrow.date32()),
    "timestamp": Scalar("TIMESTAMPTZ", "timestamp", "TIMESTAMP", "INT64", pyarrow.timestamp("us", "UTC")),
    "timestamp_ntz": Scalar("TIMESTAMPNTZ", "timestamp_ntz", "TIMESTAMP_NTZ", "INT64", pyarrow.timestamp("us")),
    "decimal": Scalar("DECIMAL", "decimal", "DECIMAL", "STRING", None),
    "variant": Scalar("VARIANT", "variant", "VARIANT", "STRING", None),
}
_KINDS = {scalar.parsed_as: kind for kind, scalar in SCALARS.items()}


@dataclass(frozen=True)
class Column:
    """A column, or a part of one. `members` are a struct's fields, an array's element, or a map's key and value.

    `sizes` are a decimal's precision and scale, or a varchar's length.
    """

    name: str
    kind: str
    nullable: bool = True
    sizes: tuple[int, ...] = ()
    members: tuple["Column", ...] = ()

    @property
    def type_text(self) -> str:
        if self.members:
            parts = [(f"{part.name}:" if self.kind == "struct" else "") + part.type_text for part in self.members]
            return f"{self.kind}<{','.join(parts)}>"
        return self.kind + (f"({','.join(map(str, self.sizes))})" if self.sizes else "")

    @property
    def arrow_type(self) -> Any:
        if self.kind == "decimal":
            return pyarrow.decimal128(*self.sizes)
        if not self.members:
            return SCALARS[self.kind].arrow
        fields = {member.name: member.arrow_type for member in self.members}
        if self.kind == "map" or any(kind is None for kind in fields.values()):
            return None
        return pyarrow.list_(*fields.values()) if self.kind == "array" else pyarrow.struct(fields)

    def kinds(self) -> set[str]:
        return {self.kind}.union(*(member.kinds() for member in self.members))

    def complete(self, value: Any) -> Any:
        """A stored value as it reads now: with NULL for the fields that were added since."""
        if value is None or self.kind not in ("struct", "array"):
            return value
        if self.kind == "array":
            return [self.members[0].complete(element) for element in value]
        return {member.name: member.complete(value.get(member.name)) for member in self.members}

    def resource(self, position: int) -> dict[str, Any]:
        return {
            "name": self.name,
            "type_text": self.type_text,
            "type_name": self.kind.upper() if self.members else SCALARS[self.kind].catalog,
            "type_json": json.dumps(self._spark_field(), separators=(",", ":")),
            "position": position,
            "nullable": self.nullable,
        }

    def _spark_field(self) -> dict[str, Any]:
        return {"name": self.name, "type": self._spark_type(), "nullable": self.nullable, "metadata": {}}

    def _spark_type(self) -> Any:
        parts = [member._spark_type() for member in self.members]
        match self.kind:
            case "array":
                return {"type": "array", "elementType": parts[0], "containsNull": True}
            case "map":
                return {"type": "map", "keyType": parts[0], "valueType": parts[1], "valueContainsNull": True}
            case "struct":
                return {"type": "struct", "fields": [member._spark_field() for member in self.members]}
            case "decimal":
                return self.type_text
        return SCALARS[self.kind].spark


def require(condition: object, error_class: str, message: str) -> None:
    """Refuse a statement in the way that Spark words it."""
    if not condition:
        raise Fail(400, f"[{error_class}] {message}", "BAD_REQUEST")


def check_names(columns: tuple[Column, ...]) -> None:
    names = [column.name.lower() for column in columns]
    require(len(set(names)) == len(names), "COLUMN_ALREADY_EXISTS", "A column is named twice.")
    for name in names:
        is_valid = name and not set(name) & set(" ,;{}()\n\t=")
        require(is_valid, "DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES", f"Found invalid characters in `{name}`.")


def parse_column(definition: Any) -> Column:
    is_typed = isinstance(definition, exp.ColumnDef) and definition.kind
    require(is_typed, "PARSE_SYNTAX_ERROR", f"Not a column with a type: {definition}")
    nullable = not any(isinstance(rule.kind, exp.NotNullColumnConstraint) for rule in definition.constraints)
    return parse_type(definition.this.name, definition.kind, nullable)


def parse_type(name: str, parsed: Any, nullable: bool = True) -> Column:
    kind, parts = parsed.this.name, parsed.expressions
    if kind == "STRUCT" and parts:
        fields = tuple(map(parse_column, parts))
        check_names(fields)
        return Column(name, "struct", nullable, members=fields)
    if (kind, len(parts)) in {("ARRAY", 1), ("MAP", 2)}:
        return Column(name, kind.lower(), nullable, members=tuple(parse_type(name, part) for part in parts))

    require(kind in _KINDS, "UNSUPPORTED_DATATYPE", f"Unsupported data type {parsed}.")
    sizes = tuple(int(part.name) for part in parts)
    if kind == "DECIMAL":
        sizes += (10, 0)[len(sizes) :]
        require(sizes[1] <= sizes[0] <= 38, "DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", f"{parsed} is out of range.")
    else:
        require(len(sizes) == (kind == "VARCHAR"), "UNSUPPORTED_DATATYPE", f"Unsupported data type {parsed}.")
    return Column(name, _KINDS[kind], nullable, sizes)
