"""One way to script faults, for every stand-in.

    bigquery.faults.add(Fail(503), on="insertAll", nth=2)
    bigquery.faults.add(Fail(403, reason="rateLimitExceeded", retry_after=1), times=3)
    bigquery.faults.add(LostReply(), on="tables.insert")
    spanner.faults.add(Fail("UNAVAILABLE"), on="ExecuteStreamingSql", after=4, containing="Orders")
    google_auth.faults.add(Stall(), times=ALWAYS)
    bigquery.faults.clear()

Fail, Reset and an endless Stall strike before the call takes effect; the others after it has.
"""

import math
import threading
from dataclasses import dataclass, field
from typing import Any

ALWAYS = math.inf


class Fault:
    """Something that goes wrong with one call."""

    def __repr__(self) -> str:
        """Without an address, so that it can name a test."""
        return type(self).__name__


@dataclass
class Fail(Fault, Exception):
    """An error in the service's own format. The stand-ins raise it to refuse a call, too.

    `status` is an HTTP status, or for gRPC a code's name. `reason` is BigQuery's reason or the
    OAuth error code; by default it follows from the status. `retry_after` (seconds) becomes
    Retry-After or RetryInfo. `body` replaces the HTTP body, as a proxy would; `headers` are added
    to the headers or trailers. `details` are protobuf messages for a gRPC status.
    """

    status: int | str
    message: str = "scripted failure"
    reason: str | None = None
    retry_after: float | None = None
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    details: tuple[Any, ...] = ()


@dataclass
class Stall(Fault):
    """Silence for `seconds`, after which the call goes on; by default, silence for ever."""

    seconds: float | None = None


class Reset(Fault):
    """The TCP connection is reset."""


class LostReply(Fault):
    """The call takes effect, and then the connection is reset with no reply."""


@dataclass
class GoAway(Fault):
    """gRPC only: every open connection gets GOAWAY, and is closed after `grace` seconds. New ones are served."""

    grace: float = 0.1


class Truncated(Fault):
    """The connection ends halfway through the reply's body or message."""


@dataclass
class Malformed(Fault):
    """A successful reply whose body or message is `body`: by default neither JSON nor protobuf."""

    body: bytes = b'\x12\xff\xff{"unfinished'


@dataclass
class Oversized(Fault):
    """A well-formed successful reply, padded to at least `size` bytes."""

    size: int = 64 << 20


@dataclass
class Rule:
    """A scripted fault. `fired` counts the calls that it struck."""

    fault: Fault
    on: str | None
    containing: str
    nth: int
    times: float
    after: int
    seen: int = 0
    fired: int = 0


class Faults:
    """A stand-in's script. When several rules are due, the one added first strikes."""

    def __init__(self) -> None:
        self._rules: list[Rule] = []
        self._lock = threading.Lock()

    def add(
        self,
        fault: Fault,
        *,
        on: str | None = None,
        containing: str = "",
        nth: int = 1,
        times: float = 1,
        after: int = 0,
    ) -> Rule:
        """Strike `times` calls (or ALWAYS), starting at the `nth` that matches from now on.

        A call matches if it is named `on` (default: any) and its body has the text `containing`.
        A streamed reply sends `after` messages first; if it has fewer, the fault comes at its end.
        """
        rule = Rule(fault, on, containing, nth, times, after)
        with self._lock:
            self._rules.append(rule)
        return rule

    def clear(self) -> None:
        with self._lock:
            self._rules.clear()

    def due(self, name: str, body: bytes) -> Rule | None:
        """Count a call, and return the rule that strikes it."""
        with self._lock:
            matching = [rule for rule in self._rules if rule.on in (None, name) and rule.containing.encode() in body]
            for rule in matching:
                rule.seen += 1
            for rule in matching:
                if rule.seen >= rule.nth and rule.fired < rule.times:
                    rule.fired += 1
                    return rule
        return None
