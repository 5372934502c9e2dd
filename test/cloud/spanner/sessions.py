"""Sessions, and the read timestamps of their transactions."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from google.rpc import error_details_pb2

from ..faults import Fail
from .tokens import invalid


@dataclass
class Session:
    """`transactions` maps ids to read timestamps. `resume_points` and `partitions` are by token."""

    name: str
    multiplexed: bool
    transactions: dict[bytes, int] = field(default_factory=dict)
    resume_points: dict[bytes, Any] = field(default_factory=dict)
    partitions: dict[bytes, Any] = field(default_factory=dict)

    def start_transaction(self) -> None:
        """A regular session has one transaction at a time, and a lone query counts as one."""
        if not self.multiplexed:
            self.transactions.clear()
            self.resume_points.clear()
            self.partitions.clear()

    def begin(self, timestamp: int) -> bytes:
        self.start_transaction()
        transaction = b"\0" + secrets.token_bytes(15)
        self.transactions[transaction] = timestamp
        return transaction

    def timestamp_of(self, transaction: bytes) -> int:
        if transaction not in self.transactions:
            raise Fail("FAILED_PRECONDITION", "This transaction has been invalidated, or is not of this session.")
        return self.transactions[transaction]


def read_timestamp(options: Any, now: int, single_use: bool) -> int:
    if options.WhichOneof("mode") != "read_only":
        raise invalid("The stand-in serves only read-only transactions.")
    bounds = options.read_only
    match bounds.WhichOneof("timestamp_bound"):
        case "exact_staleness":
            return now - int(bounds.exact_staleness.ToNanoseconds())
        case "read_timestamp":
            return int(bounds.read_timestamp.ToNanoseconds())
        case "max_staleness" | "min_read_timestamp" if not single_use:
            raise invalid("Bounded staleness is only allowed in single-use transactions.")
    return now


def not_found(kind: str, name: str) -> Fail:
    """`kind` is "Session", "Database" or "Instance"."""
    package = "v1" if kind == "Session" else f"admin.{kind.lower()}.v1"
    resource = error_details_pb2.ResourceInfo(
        resource_type=f"type.googleapis.com/google.spanner.{package}.{kind}", resource_name=name
    )
    return Fail("NOT_FOUND", f"{kind} not found: {name}", details=(resource,))
