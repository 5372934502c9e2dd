"""MERGE, as one outer join that computes every clause's condition and values. It knows no NOT MATCHED BY SOURCE."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from ..engine import Row
from . import writes
from .api import require
from .schema import Field
from .store import Table

# A column that `select` must add to the target, with each row's index.
ROW_NUMBER = "row number"


@dataclass
class _Clause:
    matched: bool
    condition: Any
    values: dict[str, Any] | None  # by column; None for a DELETE


def _field(table: Table, name: str) -> Field:
    found = [field for field in table.fields if field["name"].lower() == name.lower()]
    require(found, f"Unrecognized name: {name}")
    return found[0]


def _default(field: Field) -> Any:
    return sqlglot.parse_one(field.get("defaultValueExpression", "NULL"), "bigquery")


def _values(table: Table, pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    values = {}
    for column, value in pairs:
        field = _field(table, column.name)
        require(field["name"] not in values, f"Column {column.name} is assigned more than once.")
        values[field["name"]] = (
            _default(field)
            if value.name.upper() == "DEFAULT" and not value.is_string and not value.text("table")
            else value
        )
    return values


def _clause(table: Table, when: Any) -> _Clause:
    action, matched = when.args["then"], bool(when.args["matched"])
    require(not when.args.get("source"), "The stand-in knows no NOT MATCHED BY SOURCE.")
    require(isinstance(action, exp.Insert) != matched, "Only WHEN NOT MATCHED can INSERT, and it can do nothing else.")
    values = None
    if isinstance(action, exp.Insert):
        columns, given = action.this.expressions, action.expression.expressions
        require(len(columns) == len(given), "Inserted row has wrong column count.")
        defaults = {field["name"]: _default(field) for field in table.fields}
        values = defaults | _values(table, list(zip(columns, given, strict=True)))
    elif isinstance(action, exp.Update):
        values = _values(table, [(item.this, item.expression) for item in action.expressions])
    return _Clause(matched, when.args.get("condition") or exp.true(), values)


def _check_join(table: Table, alias: str, condition: Any) -> Any:
    """Returns the condition with BigQuery's meaning, in which NaN equals nothing."""
    terms = list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
    equalities = [term for term in terms if isinstance(term, exp.EQ)]
    require(equalities, "OUTER JOIN cannot be used without an equality of fields from both sides of the join.")
    for side in [side for term in equalities for side in (term.this, term.expression)]:
        if isinstance(side, exp.Column) and side.table == alias:
            field = _field(table, side.name)
            comparable = field["type"] not in ("JSON", "GEOGRAPHY") and field.get("mode") != "REPEATED"
            require(comparable, f"Equality is not defined for the type of {side.name}.")
            if field["type"] == "FLOAT":
                condition = exp.and_(condition, exp.not_(exp.IsNan(this=side.copy())))
    return condition


def _join(tree: Any, table: Table, clauses: list[_Clause]) -> Any:
    alias = tree.this.alias_or_name
    outputs = {ROW_NUMBER: exp.column(ROW_NUMBER, alias, quoted=True)}
    for i, clause in enumerate(clauses):
        outputs[f"{i}"] = clause.condition
        outputs |= {f"{i} {name}": value for name, value in (clause.values or {}).items()}
    query = exp.select(*(exp.alias_(value, name, quoted=True) for name, value in outputs.items()))
    return query.from_(tree.args["using"]).join(
        tree.this, on=_check_join(table, alias, tree.args["on"]), join_type="left"
    )


def run(tree: Any, table: Table, select: Callable[[Any], list[Row]]) -> int:
    """All or nothing. Returns the number of rows that it inserted, updated or deleted."""
    require(table.resource["type"] == "TABLE", "DML over a view is not supported.")
    require(not table.resource.get("requirePartitionFilter"), "Cannot query over the table without a partition filter.")
    clauses = [_clause(table, when) for when in tree.args["whens"].expressions]
    pairs = select(_join(tree, table, clauses))
    matches = [pair[ROW_NUMBER] for pair in pairs if pair[ROW_NUMBER] is not None]
    require(
        len(matches) == len(set(matches)) or not any(clause.matched for clause in clauses),
        "UPDATE/MERGE must match at most one source row for each target row",
    )

    kept, removed, written, count = dict(enumerate(table.rows)), [], [], 0
    for pair in pairs:
        matched = pair[ROW_NUMBER] is not None
        i = next((i for i, clause in enumerate(clauses) if clause.matched == matched and pair[f"{i}"]), None)
        if i is None:
            continue
        count += 1
        old = kept.pop(pair[ROW_NUMBER], {})
        removed.append(old)
        if (values := clauses[i].values) is not None:
            written.append(writes.shape(table.fields, old | {name: pair[f"{i} {name}"] for name in values}))
    writes.count_partitions(table, removed + written, [*kept.values(), *written])
    table.rows = [*kept.values(), *written]
    return count
