"""Unity Catalog's tables and views, and the rows in them."""

import time
import uuid
from typing import Any

from ..engine import Row
from .types import Column, check_names


class Table:
    """A Delta table, or with `view_definition` a view.

    `rows` are those that a query would see, in order of arrival and with any duplicates. `fallback` holds the rows
    that were accepted but that a breaking ALTER kept out of the table. `overrides` replace parts of what the catalog
    says about it, as in `table.overrides["table_type"] = "EXTERNAL"`.
    """

    def __init__(self, name: str, columns: tuple[Column, ...], view_definition: str | None = None) -> None:
        self.name = name
        self.view_definition = view_definition
        self.id = str(uuid.uuid4())
        self.comment: str | None = None
        self.properties: dict[str, str] = {}
        self.overrides: dict[str, Any] = {}
        self.fallback: list[Row] = []
        self._batches: list[tuple[float, list[Row]]] = []
        self._schemas = [(time.monotonic(), columns)]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._schemas[-1][1]

    @property
    def row_type(self) -> Column:
        return Column(self.name, "struct", members=self.columns)

    @property
    def types(self) -> dict[str, str]:
        """Such as {"id": "bigint", "tags": "array<string>"}."""
        return {column.name: column.type_text for column in self.columns}

    @property
    def rows(self) -> list[Row]:
        now, row_type = time.monotonic(), self.row_type
        visible = [rows for since, rows in self._batches if since <= now]
        return [row_type.complete(row) for rows in visible for row in rows]

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows]

    def columns_as_of(self, seconds_ago: float) -> tuple[Column, ...] | None:
        then = time.monotonic() - seconds_ago
        return next((columns for since, columns in reversed(self._schemas) if since <= then), None)

    def append(self, rows: list[Row], delay: float = 0) -> None:
        self._batches.append((time.monotonic() + delay, rows))

    def set_columns(self, columns: tuple[Column, ...]) -> None:
        check_names(columns)
        self._schemas.append((time.monotonic(), columns))

    def replace_column(self, old: Column, new: Column | None) -> None:
        """A breaking change: the rows that are not yet visible never will be."""
        now = time.monotonic()
        self.set_columns(tuple(filter(None, (new if column is old else column for column in self.columns))))
        self.fallback += [row for since, rows in self._batches if since > now for row in rows]
        self._batches = [(since, rows) for since, rows in self._batches if since <= now]
        for _, rows in self._batches:
            for row in rows:
                value = row.pop(old.name, None)
                if new:
                    row[new.name] = value

    def resource(self) -> dict[str, Any]:
        catalog, schema, name = self.name.split(".")
        resource = {
            "name": name,
            "catalog_name": catalog,
            "schema_name": schema,
            "full_name": self.name,
            "table_id": self.id,
            "table_type": "VIEW" if self.view_definition else "MANAGED",
            "data_source_format": None if self.view_definition else "DELTA",
            "view_definition": self.view_definition,
            "comment": self.comment,
            "properties": self.properties,
            "columns": [column.resource(position) for position, column in enumerate(self.columns)],
        }
        return {key: value for key, value in (resource | self.overrides).items() if value is not None}


class Catalog:
    """Names are qualified and in lower case. At first there is one schema, main.default.

    `grants` holds a (privilege, name, principal) for all that GRANT has given.
    """

    def __init__(self) -> None:
        self.catalogs = {"main"}
        self.schemas = {"main.default"}
        self.tables: dict[str, Table] = {}
        self.grants: set[tuple[str, str, str]] = set()
