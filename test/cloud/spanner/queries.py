"""Answers ExecuteStreamingSql, from the tables held or from a script."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from google.cloud import spanner_v1

from ..faults import Fail
from . import expressions
from .database import Database, Relation
from .expressions import Expression
from .sessions import Session
from .sql import compile_query
from .stream import Part, Shape, cut, metadata_of
from .tokens import invalid
from .types import Columns, Type, read_value


def asks_for_rows(sql: str) -> bool:
    """And not for the information schema, or for the end of a key range."""
    return "information_schema" not in sql.lower() and " LIMIT 1 OFFSET " not in sql


@dataclass
class Script:
    """`received` holds the ExecuteSqlRequest of each attempt so far."""

    columns: Columns
    attempts: Sequence[Iterable[Any]]
    containing: str
    received: list[Any] = field(default_factory=list)

    @property
    def resume_tokens(self) -> list[bytes]:
        """The token that each attempt was asked to resume from; empty for a fresh start."""
        return [query.resume_token for query in self.received]

    def answers(self, sql: str) -> bool:
        return self.containing in sql if self.containing else asks_for_rows(sql)

    def play(self, query: Any, metadata: Any) -> Iterator[Any]:
        if query.resume_token:
            _check_identical(query, self.received[-1] if self.received else None)
        self.received.append(query)
        for step in self.attempts[min(len(self.received), len(self.attempts)) - 1]:
            if isinstance(step, Part):
                yield step.to_proto(None if query.resume_token else metadata)
                metadata = None
            else:
                yield step


@dataclass
class Result:
    """A query's answer from the tables, already cut into parts."""

    query: Any
    timestamp: int
    metadata: Any
    parts: list[Part]

    def play(self, session: Session, shape: Shape, start: int) -> Iterator[Any]:
        metadata = self.metadata if start == 0 or shape.repeat_metadata else None
        for sent, part in enumerate(self.parts[start:], start + 1):
            message = part.to_proto(metadata)
            if shape.token_every and sent % shape.token_every == 0:
                message.resume_token = b"\0" + secrets.token_bytes(15)
                session.resume_points[message.resume_token] = self, sent
            yield message
            metadata = None


def compile_request(database: Database, query: Any) -> Relation:
    parameters = {database.fold(name): _parameter(database, query, name) for name in query.params.fields}
    if getattr(query, "query_mode", None) == spanner_v1.ExecuteSqlRequest.QueryMode.PLAN:
        parameters = _Undeclared(parameters)
    return compile_query(database, query.sql, parameters)


def execute(relation: Relation, query: Any, timestamp: int, metadata: Any, shape: Shape) -> Result:
    try:
        rows = relation.rows(timestamp)
    except ValueError as error:
        raise Fail("OUT_OF_RANGE", str(error)) from error
    return Result(query, timestamp, metadata, list(cut((value for row in rows for value in row), shape)))


def resume_point(session: Session, query: Any) -> tuple[Result, int]:
    result, start = session.resume_points.get(query.resume_token, (None, 0))
    _check_identical(query, result and result.query)
    return result, start


def describe(columns: Columns, transaction: Any) -> Any:
    metadata = metadata_of(columns)
    if transaction is not None:
        metadata.transaction.CopyFrom(transaction)
    return metadata


class _Undeclared(dict[str, Expression]):
    """PLAN mode needs no values: it infers the types of the parameters that were left out."""

    def __contains__(self, _: object) -> bool:
        return True

    def __missing__(self, name: str) -> Expression:
        return expressions.untyped_parameter(name, None)


def _parameter(database: Database, query: Any, name: str) -> Expression:
    try:
        value = read_value(query.params.fields[name])
        kind = Type.from_proto(query.param_types[name]) if name in query.param_types else None
    except ValueError as error:
        raise invalid(f"Invalid value for bind parameter {name}: {error}") from error
    if kind is None:
        return expressions.untyped_parameter(name, value)
    if database.postgresql and kind != kind.in_postgresql():
        raise invalid(f"Unsupported type for bind parameter {name}: {kind.code} needs its type annotation.")
    return expressions.typed_parameter(name, kind, value)


def _check_identical(query: Any, original: Any) -> None:
    if original is None:
        raise invalid("Invalid resume token.")
    expected = type(original)()
    expected.CopyFrom(original)
    expected.resume_token = query.resume_token
    if original.transaction.HasField("begin"):
        # Google's clients name the transaction that the query began. To ask again could begin another.
        expected.transaction.id = query.transaction.id or b"?"
    if query != expected:
        raise invalid("The request differs from the one that yielded the resume token.")
