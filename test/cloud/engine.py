"""Evaluates a parsed SELECT in DuckDB, over a stand-in's tables.

A value that DuckDB has no exact type for goes through it as a token, so it can be selected, grouped and compared for
equality, and nothing more.
"""

from collections.abc import Callable
from typing import Any

import duckdb
import pyarrow
from sqlglot import exp

Row = dict[str, Any]
# By name: an Arrow type, or None for tokens, and the values.
Columns = dict[str, tuple[Any, list[Any]]]

_TOKEN_PREFIX = "\uf8ffvalue "


class Engine:
    """`resolve(name)` gives what a qualified table name stands for: Columns, or a view's parsed query."""

    def __init__(self, resolve: Callable[[Any], Any]) -> None:
        self._resolve = resolve
        self._tokens: dict[str, Any] = {}

    def select(self, tree: Any) -> tuple[list[str], list[Row]]:
        """The names of the result's columns, and its rows."""
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.sql("SET TimeZone = 'UTC'")
            database.sql("CREATE MACRO conv(digits, base, to_base) AS ('0x' || digits)::UBIGINT::VARCHAR")
            found = database.sql(self._widen_decimals(self._bind_tables(database, tree)).sql("duckdb")).to_arrow_table()
        rows = [{name: self._untoken(value) for name, value in row.items()} for row in found.to_pylist()]
        return found.column_names, rows

    @staticmethod
    def _widen_decimals(tree: Any) -> Any:
        """BigQuery's NUMERIC has more digits than DuckDB's bare DECIMAL. Only whole numbers are cast to it."""
        for cast in tree.find_all(exp.Cast):
            if cast.to.is_type("decimal") and not cast.to.expressions:
                cast.set("to", exp.DataType.build("DECIMAL(29, 0)"))
        return tree

    def _bind_tables(self, database: Any, tree: Any) -> Any:
        for node in list(tree.find_all(exp.Table)):
            if not node.db:
                continue
            relation, alias = self._resolve(node), exp.to_identifier(node.alias or node.name, quoted=True)
            if isinstance(relation, exp.Query):
                node.replace(self._bind_tables(database, relation).subquery(alias))
            else:
                name = "/".join(part.name for part in node.parts).encode().hex()
                database.register(f"t{name}", self._to_arrow(relation))
                node.replace(exp.table_(f"t{name}", alias=alias))
        return tree

    def _to_arrow(self, columns: Columns) -> Any:
        return pyarrow.table(
            {
                name: pyarrow.array(values if kind else map(self._token, values), kind or "string")
                for name, (kind, values) in columns.items()
            }
        )

    def _token(self, value: Any) -> str | None:
        if value is None:
            return None
        self._tokens[_TOKEN_PREFIX + repr(value)] = value
        return _TOKEN_PREFIX + repr(value)

    def _untoken(self, value: Any) -> Any:
        return self._tokens.get(value, value) if isinstance(value, str) else value
