"""Runs Databricks SQL: sqlglot parses it, and DuckDB evaluates each SELECT.

It knows CREATE CATALOG, SCHEMA, TABLE and VIEW, DROP TABLE and VIEW, GRANT, ALTER VIEW ... AS, and ALTER TABLE with
ADD COLUMNS (in structs too), DROP COLUMN, RENAME COLUMN, ALTER COLUMN and SET TBLPROPERTIES.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
import sqlglot
from sqlglot import exp

from ..engine import Engine, Row
from ..faults import Fail
from .catalog import Catalog, Table
from .types import Column, check_names, parse_column, parse_type, require

_DIALECT = "databricks"
# CREATE TABLE turns these on by itself, and ALTER TABLE does not.
_FEATURES = {"timestamp_ntz": "delta.feature.timestampNtz", "variant": "delta.feature.variantType"}
_PRIVILEGES = {"CATALOG": {"USE CATALOG"}, "SCHEMA": {"USE SCHEMA", "CREATE TABLE"}, "TABLE": {"SELECT", "MODIFY"}}


def run(catalog: Catalog, sql: str) -> list[Row]:
    """Run one statement, or raise Fail."""
    try:
        # sqlglot can parse neither a grant on a catalog nor the altering of a nested field.
        for pattern, handler in [
            (r"GRANT ([A-Z, ]+) ON (CATALOG|SCHEMA|TABLE) (\S+) TO `([^`]+)`", _grant),
            (r"ALTER TABLE (\S+) ALTER COLUMN (\S+) DROP NOT NULL", _drop_not_null),
        ]:
            if found := re.fullmatch(rf"\s*{pattern};?\s*", sql):
                handler(catalog, *found.groups())
                return []
        statements = sqlglot.parse(sql, _DIALECT)
        require(len(statements) == 1, "PARSE_SYNTAX_ERROR", "A request holds one statement.")
        match tree := statements[0]:
            case exp.Query():
                return _select(catalog, tree)[1]
            case exp.Create(kind="CATALOG" | "SCHEMA"):
                _create_container(catalog, tree)
            case exp.Create(kind="TABLE" | "VIEW"):
                _create(catalog, tree, sql)
            case exp.Alter(kind="TABLE"):
                for action in tree.actions:
                    _alter(_find(catalog, tree.this), action)
            case exp.Alter(kind="VIEW") if isinstance(tree.actions[0], exp.Query):
                view = _find(catalog, tree.this)
                require(view.view_definition, "EXPECT_VIEW_NOT_TABLE", f"{view.name} is not a view.")
                changed = _new_view(catalog, view.name, tree.actions[0], sql)
                view.view_definition = changed.view_definition
                view.set_columns(changed.columns)
            case exp.Drop(kind="TABLE" | "VIEW"):
                (name,) = tree.args["tables"]
                if _name(name) in catalog.tables or not tree.args.get("exists"):
                    del catalog.tables[_find(catalog, name).name]
            case _:
                require(False, "PARSE_SYNTAX_ERROR", f"The stand-in does not know this statement: {sql:.60}")
    except sqlglot.errors.SqlglotError as error:
        raise Fail(400, f"[PARSE_SYNTAX_ERROR] {error}", "BAD_REQUEST") from error
    except duckdb.Error as error:
        raise Fail(400, f"[UNRESOLVED_COLUMN] {error}", "BAD_REQUEST") from error
    return []


def _name(name: Any, count: int = 3) -> str:
    parts = [part.name.lower() for part in name.parts]
    is_valid = len(parts) == count and all(re.fullmatch(r"[^. /\x00-\x1f\x7f]{1,255}", part) for part in parts)
    require(is_valid, "INVALID_PARAMETER_VALUE", f"{name.sql(_DIALECT)} is not a valid name of {count} parts.")
    return ".".join(parts)


def _find(catalog: Catalog, name: Any) -> Table:
    require(_name(name) in catalog.tables, "TABLE_OR_VIEW_NOT_FOUND", f"{_name(name)} cannot be found.")
    return catalog.tables[_name(name)]


def _select(catalog: Catalog, tree: Any) -> tuple[list[str], list[Row]]:
    def relation(name: Any) -> Any:
        table = _find(catalog, name)
        if table.view_definition:
            return sqlglot.parse_one(table.view_definition, _DIALECT)
        rows = table.rows
        return {column.name: (column.arrow_type, [row[column.name] for row in rows]) for column in table.columns}

    return Engine(relation).select(tree)


def _create_container(catalog: Catalog, tree: Any) -> None:
    is_schema = tree.kind == "SCHEMA"
    name, existing = _name(tree.this, 1 + is_schema), catalog.schemas if is_schema else catalog.catalogs
    require(not is_schema or name.split(".")[0] in catalog.catalogs, "NO_SUCH_CATALOG_EXCEPTION", f"For {name}.")
    require(name not in existing or tree.args.get("exists"), f"{tree.kind}_ALREADY_EXISTS", f"{name} exists.")
    existing.add(name)


def _create(catalog: Catalog, tree: Any, sql: str) -> None:
    name = _name(tree.this.find(exp.Table))
    schema = name.rpartition(".")[0]
    require(schema in catalog.schemas, "SCHEMA_NOT_FOUND", f"The schema {schema} cannot be found.")
    if old := catalog.tables.get(name):
        if tree.args.get("exists"):
            return
        require(tree.args.get("replace"), "TABLE_OR_VIEW_ALREADY_EXISTS", f"{name} already exists.")
        is_alike = bool(old.view_definition) == (tree.kind == "VIEW")
        require(is_alike, "EXPECT_VIEW_NOT_TABLE", f"{name} is not a {tree.kind.lower()}.")

    table = _new_view(catalog, name, tree.expression, sql) if tree.kind == "VIEW" else _new_table(name, tree)
    check_names(table.columns)
    _set_properties(table, tree)
    catalog.tables[name] = table


def _new_table(name: str, tree: Any) -> Table:
    require(tree.this.expressions, "DELTA_EMPTY_DATA", "A table needs columns.")
    table = Table(name, tuple(map(parse_column, tree.this.expressions)))
    table.properties = dict.fromkeys(_features(table.columns), "supported")
    return table


def _new_view(catalog: Catalog, name: str, query: Any, sql: str) -> Table:
    require(isinstance(query, exp.Query), "PARSE_SYNTAX_ERROR", "A view needs a query.")
    tables = [_find(catalog, node) for node in query.find_all(exp.Table) if node.db]
    known = {column.name: column for table in tables for column in table.columns}
    for window in query.find_all(exp.Window):
        for key in window.args.get("partition_by") or []:
            kinds = known[key.name].kinds() if isinstance(key, exp.Column) and key.name in known else set()
            require(not kinds & {"map", "variant"}, "DATATYPE_MISMATCH", f"Cannot partition by {key}.")
    names, _ = _select(catalog, query.copy())
    # Spark keeps the text from the query's first token on, so a comment before that is lost.
    tokens = sqlglot.tokenize(sql, _DIALECT)
    start = next(tokens[i + 1].start for i, token in enumerate(tokens) if token.token_type == sqlglot.TokenType.ALIAS)
    return Table(name, tuple(known.get(column, Column(column, "string")) for column in names), sql[start:])


def _grant(catalog: Catalog, listed: str, kind: str, securable: str, principal: str) -> None:
    privileges = set(listed.split(", "))
    require(privileges <= _PRIVILEGES[kind], "INVALID_PARAMETER_VALUE", f"Not all apply to a {kind}.")
    name = _name(exp.to_table(securable, dialect=_DIALECT), list(_PRIVILEGES).index(kind) + 1)
    exists = name in {*catalog.catalogs, *catalog.schemas, *catalog.tables}
    require(exists, f"{kind}_DOES_NOT_EXIST", f"{name} does not exist.")
    catalog.grants |= {(privilege, name, principal) for privilege in privileges}


def _features(columns: tuple[Column, ...]) -> set[str]:
    return {_FEATURES[kind] for column in columns for kind in column.kinds() if kind in _FEATURES}


def _set_properties(table: Table, tree: Any) -> None:
    for found in tree.find_all(exp.Property):
        if isinstance(found, exp.SchemaCommentProperty):
            table.comment = found.name
        elif isinstance(found, exp.FileFormatProperty):
            table.overrides["data_source_format"] = found.name.upper()
        elif type(found) is exp.Property:
            table.properties[found.name] = found.args["value"].name


def _column(table: Table, name: str) -> Column:
    found = [column for column in table.columns if column.name.lower() == name.lower()]
    require(found, "UNRESOLVED_COLUMN", f"{table.name} has no column `{name}`.")
    return found[0]


def _alter(table: Table, action: Any) -> None:
    require(not table.view_definition, "EXPECT_TABLE_NOT_VIEW", f"{table.name} is a view.")
    match action:
        case exp.Schema() | exp.ColumnDef():
            _add_columns(table, action.expressions if isinstance(action, exp.Schema) else [action])
        case exp.AlterSet():
            _set_properties(table, action)
        case exp.Drop():
            for name in action.find_all(exp.Identifier):
                table.replace_column(_column(table, name.name), None)
        case exp.RenameColumn():
            old = _column(table, action.this.name)
            table.replace_column(old, replace(old, name=action.args["to"].name))
        case exp.AlterColumn() if action.args.get("dtype"):
            old = _column(table, action.name)
            table.replace_column(old, parse_type(old.name, action.args["dtype"], old.nullable))
        case exp.AlterColumn() if action.args.get("allow_null") is False:
            old = _column(table, action.name)
            table.replace_column(old, replace(old, nullable=False))
        case _:
            require(False, "PARSE_SYNTAX_ERROR", f"The stand-in does not know this action: {action}")


def _add_columns(table: Table, definitions: list[Any]) -> None:
    columns = tuple(map(parse_column, definitions))
    are_nullable = all(column.nullable for column in columns)
    require(are_nullable, "DELTA_OPERATION_NOT_ALLOWED", "NOT NULL in ALTER TABLE ADD COLUMNS is not supported.")
    enabled = {name.removesuffix("-preview") for name, value in table.properties.items() if value == "supported"}
    missing = _features(columns) - enabled
    require(not missing, "DELTA_FEATURES_REQUIRE_MANUAL_ENABLEMENT", f"Set {sorted(missing)} to 'supported' first.")
    row = table.row_type
    for definition, column in zip(definitions, columns, strict=True):
        path = [part.name for part in definition.this.find_all(exp.Identifier, bfs=False)]
        row = _changed(row, path[:-1], partial(_with_member, column))
    table.set_columns(row.members)


def _with_member(new: Column, parent: Column) -> Column:
    require(parent.kind == "struct", "INVALID_FIELD_NAME", f"`{parent.name}` is not a struct.")
    check_names((*parent.members, new))
    return replace(parent, members=(*parent.members, new))


def _drop_not_null(catalog: Catalog, name: str, field: str) -> None:
    table = _find(catalog, exp.to_table(name, dialect=_DIALECT))
    path = [token.text for token in sqlglot.tokenize(field, _DIALECT)[::2]]
    table.set_columns(_changed(table.row_type, path, partial(replace, nullable=True)).members)


def _changed(parent: Column, path: list[str], change: Callable[[Column], Column]) -> Column:
    """`parent`, with `change` applied to what `path` leads to."""
    if not path:
        return change(parent)
    names = ["element"] if parent.kind == "array" else [member.name.lower() for member in parent.members]
    require(path[0].lower() in names, "FIELD_NOT_FOUND", f"`{parent.name}` has no field `{path[0]}`.")
    members, index = list(parent.members), names.index(path[0].lower())
    members[index] = _changed(members[index], path[1:], change)
    return replace(parent, members=tuple(members))
