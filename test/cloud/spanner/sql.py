"""Compiles the SELECT statements that the stand-in understands, in either dialect.

    SELECT {* | alias.* | expression [[AS] name]}, ... [FROM {[schema.]table | (SELECT ...)} [[AS] alias]]
    [WHERE condition] [ORDER BY expression [ASC | DESC], ...] [LIMIT count [OFFSET count]]

Expressions: columns, literals, parameters, comparisons, AND, OR, NOT, IS [NOT] NULL, IN (...), CAST, ::, TIMESTAMP(),
LOWER() and UPPER().
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TypeVar

from . import expressions
from .database import Database, Relation, Row
from .expressions import Expression
from .tokens import Tokens, invalid
from .types import BOOL, INT64, STRING, Columns, Type, sort_key

T = TypeVar("T")

_TYPE_NAMES = "BOOL DATE FLOAT32 FLOAT64 INT64 NUMERIC STRING TIMESTAMP"
_POSTGRESQL_TYPES = {
    "BIGINT": "INT64",
    "BOOLEAN": "BOOL",
    "DATE": "DATE",
    "FLOAT8": "FLOAT64",
    "NUMERIC": "PG_NUMERIC",
    "TEXT": "STRING",
    "TIMESTAMPTZ": "TIMESTAMP",
    "VARCHAR": "STRING",
}


def compile_query(database: Database, sql: str, parameters: dict[str, Expression]) -> Relation:
    tokens = Tokens(sql, database.postgresql)
    result = _Select(database, tokens, parameters).compile()
    tokens.accept(";")
    tokens.take("end")
    return result


@dataclass
class _Ordering:
    expression: Expression
    descending: bool
    nulls_are_greatest: bool

    def key(self, row: Row) -> tuple[object, ...]:
        value = self.expression.evaluate(row)
        return value is None and self.nulls_are_greatest, *sort_key(value, self.expression.type)


class _Select:
    def __init__(self, database: Database, tokens: Tokens, parameters: dict[str, Expression]) -> None:
        self._database = database
        self._tokens = tokens
        self._parameters = parameters
        self._alias = ""
        self._columns: Columns = []

    def compile(self) -> Relation:
        tokens = self._tokens
        tokens.expect("SELECT")
        source, outputs = self._source_and_outputs()
        where = expressions.condition(self._expression()) if tokens.accept("WHERE") else None
        order = self._list(self._ordering) if tokens.accept("ORDER", "BY") else []
        limit = self._count() if tokens.accept("LIMIT") else None
        offset = self._count() if limit is not None and tokens.accept("OFFSET") else 0

        def rows(timestamp: int) -> list[Row]:
            found = [row for row in source.rows(timestamp) if not where or where.evaluate(row)]
            for ordering in reversed(order):
                found.sort(key=ordering.key, reverse=ordering.descending)
            return [[output.evaluate(row) for output in outputs] for row in found[offset:][:limit]]

        partitionable = source.partitionable and not order and limit is None
        return Relation([(output.name, output.type) for output in outputs], rows, partitionable)

    def _count(self) -> int:
        return int(self._operand().towards(INT64).evaluate(()))

    def _source_and_outputs(self) -> tuple[Relation, list[Expression]]:
        """FROM is read first, because the select list refers to it."""
        tokens = self._tokens
        start = tokens.position
        has_source = tokens.skip_to("FROM")
        source = self._source() if has_source else Relation([], lambda _: [()])
        self._columns, end = source.columns, tokens.position

        tokens.position = start
        outputs = [output for item in self._list(self._outputs) for output in item]
        if has_source:
            tokens.expect("FROM")
            tokens.position = end
        return source, outputs

    def _source(self) -> Relation:
        tokens = self._tokens
        if tokens.accept("("):
            subquery = _Select(self._database, tokens, self._parameters).compile()
            tokens.expect(")")
            self._alias = self._optional_alias()
            if self._database.postgresql and not self._alias:
                raise invalid("subquery in FROM must have an alias")
            return subquery
        schema, name = self._qualified_name()
        self._alias = self._optional_alias() or name
        if table := self._database.relation(schema, name):
            return table
        raise invalid(f'relation "{name}" does not exist' if self._database.postgresql else f"Table not found: {name}")

    def _outputs(self) -> list[Expression]:
        if self._tokens.at(".", 1) and self._tokens.at("*", 2):
            self._check_alias(self._tokens.identifier())
            self._tokens.expect(".")
        if self._tokens.accept("*"):
            return self._all_columns()
        expression = self._expression()
        return [replace(expression, name=self._optional_alias() or expression.name)]

    def _ordering(self) -> _Ordering:
        expression = self._expression()
        descending = not self._tokens.accept("ASC") and self._tokens.accept("DESC")
        return _Ordering(expression, descending, self._database.postgresql)

    def _expression(self) -> Expression:
        return expressions.junction(True, self._list(self._conjunction, "OR"))

    def _conjunction(self) -> Expression:
        return expressions.junction(False, self._list(self._predicate, "AND"))

    def _predicate(self) -> Expression:
        tokens = self._tokens
        if tokens.accept("NOT"):
            return expressions.negation(self._predicate())
        left = self._operand()
        if tokens.accept("IS", "NULL"):
            return expressions.is_null(left)
        if tokens.accept("IS", "NOT", "NULL"):
            return expressions.negation(expressions.is_null(left))
        if tokens.accept("IN", "("):
            choices = self._list(self._operand)
            tokens.expect(")")
            return expressions.junction(True, [expressions.comparison("=", left, choice) for choice in choices])
        for symbol in expressions.COMPARISONS:
            if tokens.accept(symbol):
                return expressions.comparison(symbol, left, self._operand())
        return left

    def _operand(self) -> Expression:
        operand = self._primary()
        while self._database.postgresql and self._tokens.accept("::"):
            operand = self._cast(operand)
        return operand

    def _primary(self) -> Expression:
        tokens = self._tokens
        if tokens.accept("("):
            return self._closed(self._expression())
        if tokens.accept("CAST", "("):
            operand = self._expression()
            tokens.expect("AS")
            return self._closed(self._cast(operand))
        if tokens.peek().kind == "word" and tokens.at("(", 1):
            function = tokens.identifier().upper()
            if function == "TIMESTAMP" and self._database.postgresql:
                raise tokens.unexpected()
            tokens.expect("(")
            return self._closed(expressions.call(function, self._expression()))
        if tokens.peek().kind == "word" and tokens.peek(1).kind == "string":
            kind = self._type()
            return expressions.converted(expressions.constant(STRING, tokens.take("string").text), kind)
        if tokens.peek().kind in ("word", "name"):
            return self._column(*self._qualified_name())
        return self._constant()

    def _constant(self) -> Expression:
        tokens = self._tokens
        if tokens.accept("NULL"):
            return expressions.null()
        if tokens.at("TRUE") or tokens.at("FALSE"):
            return expressions.constant(BOOL, tokens.take("keyword").text.upper() == "TRUE")
        if tokens.accept("-"):
            return expressions.number_literal("-" + tokens.take("number").text)
        token = tokens.take("number", "string", "parameter")
        if token.kind == "number":
            return expressions.number_literal(token.text)
        if token.kind == "string":
            return expressions.string_literal(token.text, self._database.postgresql)
        if token.text not in self._parameters:
            raise invalid(f"No parameter found for binding: {token.text}")
        return self._parameters[token.text]

    def _column(self, alias: str | None, name: str) -> Expression:
        if alias:
            self._check_alias(alias)
        fold = self._database.fold
        found = [column for column in self._all_columns() if fold(column.name) == fold(name)]
        if len(found) != 1:
            raise invalid(f"Column name {name} is ambiguous" if found else f"Unrecognized name: {name}")
        return replace(found[0], name=name)

    def _all_columns(self) -> list[Expression]:
        return [Expression(kind, itemgetter(index), name) for index, (name, kind) in enumerate(self._columns)]

    def _check_alias(self, alias: str) -> None:
        if self._database.fold(alias) != self._database.fold(self._alias):
            raise invalid(f"Unrecognized name: {alias}")

    def _cast(self, operand: Expression) -> Expression:
        return expressions.converted(operand, self._type())

    def _type(self) -> Type:
        name = self._tokens.identifier().upper()
        known = _POSTGRESQL_TYPES if self._database.postgresql else {name: name for name in _TYPE_NAMES.split()}
        if name not in known:
            raise invalid(f"Type not found: {name}")
        return Type.parse(known[name])

    def _qualified_name(self) -> tuple[str | None, str]:
        first = self._tokens.identifier()
        return (first, self._tokens.identifier()) if self._tokens.accept(".") else (None, first)

    def _optional_alias(self) -> str:
        named = self._tokens.accept("AS") or self._tokens.peek().kind in ("word", "name")
        return self._tokens.identifier() if named else ""

    def _closed(self, expression: Expression) -> Expression:
        self._tokens.expect(")")
        return expression

    def _list(self, read: Callable[[], T], separator: str = ",") -> list[T]:
        items = [read()]
        while self._tokens.accept(separator):
            items.append(read())
        return items
