"""The partitions of a query, which serve only the request that they were made for."""

import secrets
from dataclasses import dataclass
from typing import Any

from .database import Relation, Row
from .sessions import Session
from .tokens import invalid


@dataclass
class Partition:
    """Number `index` of `count`. `turn` shifts the rows among them, since no two cuts need agree."""

    request: Any
    transaction: bytes
    index: int
    count: int
    turn: int

    def of(self, relation: Relation) -> Relation:
        """Of several partitions the last is empty, and the others are not in the key's order."""

        def rows(timestamp: int) -> list[Row]:
            found = relation.rows(timestamp)
            if self.count == 1:
                return found
            return [row for n, row in enumerate(found) if (n + self.turn) % (self.count - 1) == self.index][::-1]

        return Relation(relation.columns, rows)


def split(session: Session, request: Any, transaction: bytes, count: int, turn: int) -> list[bytes]:
    made = {b"\0" + secrets.token_bytes(15): Partition(request, transaction, n, count, turn) for n in range(count)}
    session.partitions |= made
    return list(made)


def find_partition(session: Session, query: Any) -> Partition:
    partition: Partition | None = session.partitions.get(query.partition_token)
    if partition is None or query.transaction.id != partition.transaction:
        raise invalid("The partition token is not of this session and transaction.")
    if query.query_mode or any(
        getattr(query, name) != getattr(partition.request, name) for name in ("sql", "params", "param_types")
    ):
        raise invalid("The request differs from the one that yielded the partition token.")
    return partition
