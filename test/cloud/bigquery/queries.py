"""Runs GoogleSQL: sqlglot parses it, and DuckDB evaluates each SELECT.

Besides SELECT it knows transactions, TRUNCATE TABLE, DELETE ... WHERE TRUE, INSERT ... SELECT, MERGE, ASSERT,
LOAD DATA and ALTER COLUMN ... SET DATA TYPE.
"""

import copy
import decimal
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow
import sqlglot
from sqlglot import exp

from ..engine import Engine, Row
from ..faults import Fail
from . import merge, writes
from .api import require
from .files import ParquetReader
from .schema import Field, normalize_fields
from .store import Table

if TYPE_CHECKING:
    from .service import BigQuery

_ARROW_TYPES = {
    "BOOLEAN": pyarrow.bool_(),
    "BYTES": pyarrow.binary(),
    "DATE": pyarrow.date32(),
    "DATETIME": pyarrow.timestamp("us"),
    "FLOAT": pyarrow.float64(),
    "INTEGER": pyarrow.int64(),
    "STRING": pyarrow.string(),
    "TIMESTAMP": pyarrow.timestamp("us", "UTC"),
}
_WIDENINGS = {"INTEGER": {"NUMERIC", "BIGNUMERIC", "FLOAT"}, "NUMERIC": {"BIGNUMERIC", "FLOAT"}}
_NAME = r"(?:`(?:\\.|[^`\\])*`|\w+)"
_TABLE = rf"{_NAME}(?:\.{_NAME})*"


@dataclass
class Result:
    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    statement_type: str = "SELECT"
    changed_rows: int | None = None


def run(bigquery: "BigQuery", sql: str) -> Result:
    """A script gives the result of its last statement."""
    require(len(sql) <= 1 << 20, "The query is too large.")
    script = _Script(bigquery)
    try:
        statements = _split(sql)
        results = [script.run(statement) for statement in statements]
        require(script.saved is None, "The script ends inside a transaction.")
    except (sqlglot.errors.SqlglotError, duckdb.Error) as error:
        raise Fail(400, str(error), "invalidQuery") from error
    finally:
        for table, rows in script.saved or []:
            table.rows = rows
    return results[0] if len(results) == 1 else Result(results[-1].columns, results[-1].rows, "SCRIPT")


def _split(sql: str) -> list[str]:
    ends = [t.start for t in sqlglot.tokenize(sql, "bigquery") if t.token_type == sqlglot.TokenType.SEMICOLON]
    pieces = [sql[start + 1 : end].strip() for start, end in zip([-1, *ends], [*ends, len(sql)], strict=True)]
    return [piece for piece in pieces if piece]


def _parse(sql: str) -> Any:
    return sqlglot.parse_one(sql, "bigquery")


def _quote_nulls(tree: Any) -> Any:
    """TO_JSON_STRING(NULL) is 'null', where DuckDB's function gives NULL."""
    for call in reversed(list(tree.find_all(exp.JSONFormat))):
        call.replace(exp.func("COALESCE", call.copy(), exp.Literal.string("null")))
    return tree


def _field_of(column: Any) -> Field:
    kind, mode = column.args["kind"], "REQUIRED" if column.find(exp.NotNullColumnConstraint) else "NULLABLE"
    if kind.is_type("array"):
        kind, mode = kind.expressions[0], "REPEATED"
    nested = {"fields": [_field_of(member) for member in kind.expressions]} if kind.is_type("struct") else {}
    return {"name": column.name, "type": re.split("[<(]", kind.sql("bigquery"))[0], "mode": mode} | nested


def _parse_fields(columns: str) -> list[Field]:
    return normalize_fields([_field_of(column) for column in _parse(f"CREATE TABLE t {columns}").this.expressions])


def _arrow_type(column: Field) -> Any:
    return _ARROW_TYPES.get(column["type"]) if column.get("mode") != "REPEATED" else None


class _Script:
    def __init__(self, bigquery: "BigQuery") -> None:
        self.bigquery = bigquery
        self.saved: list[tuple[Table, list[Row]]] | None = None

    def run(self, sql: str) -> Result:
        for pattern, handler in [
            (r"(BEGIN|COMMIT) TRANSACTION", self._transaction),
            (rf"(?:TRUNCATE TABLE\s+({_TABLE})|DELETE FROM\s+({_TABLE})\s+WHERE TRUE)", self._empty),
            (rf"INSERT\s+(?:INTO\s+)?({_TABLE})\s*(\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\))?\s*(SELECT.*)", self._insert),
            (r"(MERGE\s.*)", self._merge),
            (r"ASSERT\s+(.*)\s+AS\s+['\"](.*)['\"]", self._assert),
            (rf"LOAD DATA\s+(INTO|OVERWRITE)\s+({_TABLE})\s*(\(.*\))\s*FROM FILES\s*\((.*)\)", self._load),
            (rf"ALTER TABLE\s+({_TABLE})\s+(ALTER COLUMN.*)", self._alter),
        ]:
            if found := re.fullmatch(pattern, sql, re.DOTALL | re.IGNORECASE):
                return handler(*found.groups())  # type: ignore[operator,no-any-return]
        return self._select(sql)

    def _table(self, name: Any) -> Table:
        table = _parse(f"SELECT 1 FROM {name}").find(exp.Table) if isinstance(name, str) else name
        return self.bigquery.store.table(table.catalog or self.bigquery.project, table.db, table.name)

    def _transaction(self, verb: str) -> Result:
        require((self.saved is None) == (verb.upper() == "BEGIN"), "Transactions do not nest.")
        tables = [table for dataset in self.bigquery.store.datasets.values() for table in dataset.tables.values()]
        self.saved = [(table, table.rows) for table in tables] if self.saved is None else None
        return Result()

    def _empty(self, truncated: str | None, deleted: str | None) -> Result:
        table = self._table(truncated or deleted)
        count, table.rows = len(table.rows), []
        return Result(statement_type="TRUNCATE_TABLE" if truncated else "DELETE", changed_rows=count)

    def _insert(self, name: str, columns: str | None, select: str) -> Result:
        table, result = self._table(name), self._select(select)
        names = [column["name"] for column in table.fields]
        if columns:
            listed = [column.name for column in _parse(f"SELECT {columns[1:-1]}").expressions]
            require({name.lower() for name in listed} <= {name.lower() for name in names}, "No such column.")
            names = listed
        require(len(names) == len(result.columns), "Inserted row has wrong column count.")
        writes.write(table, [dict(zip(names, row.values(), strict=True)) for row in result.rows], "WRITE_APPEND")
        return Result(statement_type="INSERT", changed_rows=len(result.rows))

    def _merge(self, sql: str) -> Result:
        tree = _parse(sql)
        table = self._table(tree.this)

        def relation(name: Any) -> Any:
            numbers = {merge.ROW_NUMBER: (pyarrow.int64(), list(range(len(table.rows))))}
            return self._relation(name) | numbers if self._table(name) is table else self._relation(name)

        changed = merge.run(tree, table, lambda query: Engine(relation).select(_quote_nulls(query))[1])
        return Result(statement_type="MERGE", changed_rows=changed)

    def _assert(self, condition: str, message: str) -> Result:
        if self._select(f"SELECT {condition} AS holds").rows != [{"holds": True}]:
            raise Fail(400, message, "invalidQuery")
        return Result(statement_type="ASSERT")

    def _load(self, verb: str, name: str, columns: str, options: str) -> Result:
        require(self.saved is None, "LOAD DATA is not supported in a transaction.")
        given = {option.this.name.lower(): option.expression for option in _parse(f"SELECT {options}").expressions}
        require(given["format"].name.upper() == "PARQUET", "The stand-in's LOAD DATA reads only Parquet.")
        fields = _parse_fields(columns)
        inference = given.get("enable_list_inference") == exp.true()
        decimals = [kind.name for kind in given.get("decimal_target_types", _parse("['NUMERIC']")).expressions]
        names = given.get("column_name_character_map", exp.Literal.string(self.bigquery.character_map)).name
        reader = ParquetReader(True, True, inference, decimals, names)
        files = [data for uri in given["uris"].expressions for data in self.bigquery.storage.matching(uri.name)]
        rows = [row for data in files for row in reader.read(data, fields)]
        writes.write(self._table(name), rows, "WRITE_APPEND" if verb.upper() == "INTO" else "WRITE_TRUNCATE", fields)
        return Result(statement_type="LOAD_DATA", changed_rows=len(rows))

    def _alter(self, name: str, actions: str) -> Result:
        table = self._table(name)
        fields = copy.deepcopy(table.fields)
        for column, kind in re.findall(rf"ALTER COLUMN\s+({_NAME})\s+SET DATA TYPE\s+(\w+(?:\([^)]*\))?)", actions):
            (new,) = _parse_fields(f"({column} {kind})")
            old = next((field for field in fields if field["name"].lower() == new["name"].lower()), {"type": ""})
            require(
                new["type"] in _WIDENINGS.get(old["type"], set()) | {old["type"]}, f"Cannot alter {column} to {kind}"
            )
            for key in ("precision", "scale", "maxLength"):
                old.pop(key, None)
            old["type"] = new["type"]
            convert = {"FLOAT": float, "NUMERIC": decimal.Decimal, "BIGNUMERIC": decimal.Decimal}.get(new["type"])
            for row in table.rows:
                if convert and row[old["name"]] is not None:
                    row[old["name"]] = convert(row[old["name"]])
        table.replace_schema(fields)
        return Result(statement_type="ALTER_TABLE")

    def _select(self, sql: str) -> Result:
        tree = _parse(sql)
        require(isinstance(tree, exp.Query), f"The stand-in does not know this statement: {sql:.60}")
        return Result(*Engine(self._relation).select(tree))

    def _relation(self, name: Any) -> Any:
        table = self._table(name)
        if table.resource["type"] == "VIEW":
            require(table.resource["view"].get("useLegacySql") is False, "The view is in legacy SQL.")
            return _parse(table.resource["view"]["query"])
        return {column["name"]: (_arrow_type(column), table.column(column["name"])) for column in table.fields}
