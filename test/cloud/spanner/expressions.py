"""Typed expressions, with Spanner's rules for what may be compared with what."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .database import Row
from .tokens import invalid
from .types import BOOL, DATE, FLOAT64, INT64, STRING, TIMESTAMP, Type, Wire, cast, comparable

COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMBERS = {"INT64", "FLOAT32", "FLOAT64", "NUMERIC"}


@dataclass
class Expression:
    """`adapt` is set where the context may choose the type: on NULL, string literals and untyped parameters."""

    type: Type
    evaluate: Callable[[Row], Wire]
    name: str = ""
    adapt: Callable[[Type], "Expression"] | None = None

    def towards(self, kind: Type) -> "Expression":
        return self.adapt(kind) if self.adapt else self


def constant(kind: Type, value: Wire) -> Expression:
    return Expression(kind, lambda _: value)


def null() -> Expression:
    return Expression(INT64, lambda _: None, adapt=lambda kind: constant(kind, None))


def number_literal(text: str) -> Expression:
    return constant(INT64, text) if text.lstrip("-").isdigit() else constant(FLOAT64, float(text))


def string_literal(text: str, postgresql: bool) -> Expression:
    def adapt(kind: Type) -> Expression:
        literal = constant(STRING, text)
        return converted(literal, kind) if postgresql or kind in (DATE, TIMESTAMP) else literal

    return Expression(STRING, lambda _: text, adapt=adapt)


def typed_parameter(name: str, kind: Type, value: Wire) -> Expression:
    try:
        if value is not None:
            comparable(value, kind)
    except ValueError as error:
        raise invalid(f"Invalid value for bind parameter {name}: Expected {kind.code}.") from error
    return constant(kind, value)


def untyped_parameter(name: str, value: Wire) -> Expression:
    guess = BOOL if isinstance(value, bool) else FLOAT64 if isinstance(value, float) else STRING
    return Expression(guess, lambda _: value, adapt=lambda kind: typed_parameter(name, kind, value))


def converted(operand: Expression, kind: Type) -> Expression:
    return Expression(kind, lambda row: cast(operand.evaluate(row), operand.type, kind))


def comparison(symbol: str, left: Expression, right: Expression) -> Expression:
    right = right.towards(left.type)
    left = left.towards(right.type)
    codes = {left.type.code, right.type.code}
    if (len(codes) > 1 and not codes <= _NUMBERS) or codes & {"ARRAY", "JSON", "STRUCT"}:
        raise _no_signature(f"operator {symbol}", left, right)

    def evaluate(row: Row) -> bool | None:
        first, second = left.evaluate(row), right.evaluate(row)
        if first is None or second is None:
            return None
        return bool(COMPARISONS[symbol](comparable(first, left.type), comparable(second, right.type)))

    return Expression(BOOL, evaluate)


def condition(operand: Expression) -> Expression:
    operand = operand.towards(BOOL)
    if operand.type != BOOL:
        raise invalid(f"A condition should return type BOOL, but returns {operand.type.code}")
    return operand


def junction(decisive: bool, operands: list[Expression]) -> Expression:
    """OR if `decisive` is true, AND if it is false, in three-valued logic."""
    if len(operands) == 1:
        return operands[0]
    conditions = [condition(operand) for operand in operands]

    def evaluate(row: Row) -> bool | None:
        values = [operand.evaluate(row) for operand in conditions]
        return decisive if decisive in values else None if None in values else not decisive

    return Expression(BOOL, evaluate)


def negation(operand: Expression) -> Expression:
    return _strict(BOOL, operator.not_, condition(operand))


def is_null(operand: Expression) -> Expression:
    return Expression(BOOL, lambda row: operand.evaluate(row) is None)


def call(name: str, argument: Expression) -> Expression:
    if name == "TIMESTAMP" and argument.type in (STRING, DATE):
        return converted(argument, TIMESTAMP)
    if name in ("LOWER", "UPPER") and argument.type == STRING:
        return _strict(STRING, str.lower if name == "LOWER" else str.upper, argument)
    raise _no_signature(f"function {name}", argument)


def _strict(kind: Type, function: Callable[[Any], Wire], operand: Expression) -> Expression:
    return Expression(kind, lambda row: None if (value := operand.evaluate(row)) is None else function(value))


def _no_signature(what: str, *operands: Expression) -> Exception:
    types = ", ".join(str(operand.type.code) for operand in operands)
    return invalid(f"No matching signature for {what} for argument types: {types}")
