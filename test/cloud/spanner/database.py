"""The tables that the stand-in holds, with every past version, and their information schema."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .types import BOOL, INT64, STRING, Columns, Type, Wire, format_timestamp, sort_key, to_wire

# Write this to a column to store the time of the commit.
COMMIT_TIMESTAMP = "spanner.commit_timestamp()"

Row = Sequence[Wire]


@dataclass
class Relation:
    """A table or a query's result. `rows(timestamp)` reads it as of nanoseconds since 1970."""

    columns: Columns
    rows: Callable[[int], list[Row]]
    partitionable: bool = False


@dataclass
class Column:
    name: str
    type: Type
    ddl: str
    nullable: bool
    commit_timestamp: bool


class Table:
    """Each call of `upsert` or `delete` is one commit, and returns its timestamp."""

    def __init__(self, database: "Database", schema: str, name: str, columns: list[Column], key: list[str]) -> None:
        self.schema = schema
        self.name = name
        self.columns = columns
        self.key = key
        self._database = database
        self._positions = {column.name: position for position, column in enumerate(columns)}
        self._history: dict[tuple[Any, ...], list[tuple[int, Row | None]]] = {}

    def upsert(self, rows: Iterable[Mapping[str, Any] | Sequence[Any]]) -> str:
        """A row is a tuple of all columns, or a dict of the key and the columns to set.

        Values are Python's (int, Decimal, bytes, an aware datetime, a dict for JSON...), or text as on the wire,
        such as "2024-01-01T00:00:00.000001100Z".
        """
        with self._database.lock:
            commit = self._database.begin()
            for row in rows:
                given = self._encode(row, format_timestamp(commit))
                history = self._history.setdefault(self._key_of(given), [])
                values = list((history and history[-1][1]) or [None] * len(self.columns))
                for name, value in given.items():
                    values[self._positions[name]] = value
                self._record(history, commit, values)
        return format_timestamp(commit)

    def delete(self, keys: Iterable[Any]) -> str:
        """A key of several columns is a tuple."""
        with self._database.lock:
            commit = self._database.begin()
            for key in keys:
                parts = dict(zip(self.key, key if isinstance(key, tuple) else (key,), strict=True))
                self._record(self._history[self._key_of(self._encode(parts, ""))], commit, None)
        return format_timestamp(commit)

    def rows_at(self, timestamp: int) -> list[Row]:
        with self._database.lock:
            histories = [self._history[key] for key in sorted(self._history)]
            versions = [next((row for at, row in reversed(h) if at <= timestamp), None) for h in histories]
        return [row for row in versions if row is not None]

    def _record(self, history: list[tuple[int, Row | None]], commit: int, row: Row | None) -> None:
        before = history[-1][1] if history else None
        if before or row:
            self._database.log.append((commit, next(self._database.sequence), self, before, row))
        history.append((commit, row))

    def _encode(self, row: Mapping[str, Any] | Sequence[Any], commit: str) -> dict[str, Wire]:
        pairs = row.items() if isinstance(row, Mapping) else zip(self._positions, row, strict=True)
        return {
            name: commit if value is COMMIT_TIMESTAMP else to_wire(value, self._type_of(name)) for name, value in pairs
        }

    def _key_of(self, row: dict[str, Wire]) -> tuple[Any, ...]:
        return tuple(sort_key(row[name], self._type_of(name)) for name in self.key)

    def _type_of(self, name: str) -> Type:
        return self.columns[self._positions[name]].type


class Database:
    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.postgresql = dialect == "POSTGRESQL"
        self.default_schema = "public" if self.postgresql else ""
        self.lock = threading.RLock()
        self.tables: dict[tuple[str, str], Table] = {}
        self.change_streams: dict[str, Any] = {}
        self.log: list[tuple[int, int, Table, Row | None, Row | None]] = []
        """Every change: its commit, its number within that, its table, and the row before and after."""
        self.sequence = itertools.count()
        self._shared_commit: int | None = None
        self._clock = 0

    def begin(self) -> int:
        """Start a transaction, and return its commit timestamp."""
        self.sequence = itertools.count()
        return self._shared_commit or self.now()

    @contextmanager
    def at_one_time(self) -> Iterator[None]:
        """The transactions within share their commit timestamp, as those that write different data may."""
        with self.lock:
            self._shared_commit = self.now()
            yield
            self._shared_commit = None

    def let_pass(self, seconds: int) -> None:
        with self.lock:
            self._clock = self.now() + seconds * 10**9

    def now(self) -> int:
        """A timestamp in whole microseconds, later than every commit and read before it."""
        with self.lock:
            self._clock = max(self._clock + 1000, time.time_ns() // 1000 * 1000)
            return self._clock

    def fold(self, name: str) -> str:
        """GoogleSQL ignores the case of names."""
        return name if self.postgresql else name.lower()

    def create_table(
        self, name: str, columns: Mapping[str, str], key: Sequence[str], commit_timestamps: Sequence[str]
    ) -> Table:
        schema, _, name = name.rpartition(".")
        definitions = [self._column(column, ddl, column in commit_timestamps) for column, ddl in columns.items()]
        table = Table(self, schema or self.default_schema, name, definitions, list(key))
        self.tables[self.fold(table.schema), self.fold(name)] = table
        return table

    def relation(self, schema: str | None, name: str) -> Relation | None:
        if schema and self.fold(schema) == "information_schema":
            return self._information_schema(self.fold(name))
        table = self.tables.get((self.fold(schema or self.default_schema), self.fold(name)))
        return Relation([(c.name, c.type) for c in table.columns], table.rows_at, True) if table else None

    def _column(self, name: str, definition: str, commit_timestamp: bool) -> Column:
        ddl = definition.removesuffix(" NOT NULL")
        nullable, kind = ddl == definition, Type.parse(ddl)
        if self.postgresql:
            kind = kind.in_postgresql()
            ddl = "spanner.commit_timestamp" if commit_timestamp else kind.postgresql_name()
        return Column(name, kind, ddl, nullable, commit_timestamp)

    def _information_schema(self, view: str) -> Relation | None:
        if view not in _VIEWS:
            return None
        names, rows_of = _VIEWS[view]
        if view in ("database_options", "schemata", "change_streams", "change_stream_options"):
            rows = rows_of(self)
        else:
            names = f"table_catalog table_schema table_name {names}"
            rows = [("", t.schema, t.name, *row) for t in self.tables.values() for row in rows_of(t)]
        types = {"ordinal_position": INT64, "all": STRING if self.postgresql else BOOL}
        columns = [(name, types.get(name, STRING)) for name in names.split()]
        return Relation(columns, lambda _: [to_wire(row) for row in rows])


def _yes_no(condition: bool) -> str:
    return "YES" if condition else "NO"


# Each view's columns, and its rows for one table (or for the database).
_VIEWS: dict[str, tuple[str, Callable[[Any], list[Any]]]] = {
    "database_options": (
        "catalog_name schema_name option_name option_type option_value",
        lambda database: [("", database.default_schema, "database_dialect", "STRING", database.dialect)],
    ),
    "schemata": (
        "schema_name",
        lambda database: [(name,) for name in {database.default_schema, *(t.schema for t in database.tables.values())}],
    ),
    "change_streams": (
        "change_stream_name all",
        lambda database: [(name, "YES" if database.postgresql else True) for name in database.change_streams],
    ),
    "change_stream_options": (
        "change_stream_name option_name option_value",
        lambda database: [(s.name, *option) for s in database.change_streams.values() for option in s.options.items()],
    ),
    "tables": ("table_type", lambda _: [("BASE TABLE",)]),
    "columns": (
        "column_name ordinal_position spanner_type is_nullable is_generated",
        lambda table: [(c.name, n, c.ddl, _yes_no(c.nullable), "NEVER") for n, c in enumerate(table.columns, 1)],
    ),
    "index_columns": (
        "index_name index_type column_name ordinal_position column_ordering",
        lambda table: [("PRIMARY_KEY", "PRIMARY_KEY", name, n, "ASC") for n, name in enumerate(table.key, 1)],
    ),
    # The PostgreSQL dialect marks such a column by its type instead.
    "column_options": (
        "column_name option_name option_type option_value",
        lambda table: [
            (c.name, "allow_commit_timestamp", "BOOL", "TRUE")
            for c in table.columns
            if c.commit_timestamp and c.ddl == "TIMESTAMP"
        ],
    ),
}
