"""Change streams, whose partitions a test splits and merges."""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..faults import Fail
from .database import Database, Relation, Row, Table
from .tokens import invalid
from .types import Type, Wire, format_timestamp, parse_timestamp, read_value, to_wire

SLOTS = 64
_GOOGLESQL = (
    r"SELECT ChangeRecord FROM `?READ_(\w+)`?\(start_timestamp => @(\w+), end_timestamp => @(\w+), "
    r"partition_token => @(\w+), heartbeat_milliseconds => (\d+)\)"
)
_POSTGRESQL = r'SELECT \* FROM "spanner"\."read_json_(\w+)"\(\$(\d+), \$(\d+), \$(\d+), (\d+), null\)'
_RECORD = Type.parse(
    "ARRAY<STRUCT<data_change_record ARRAY<STRUCT<commit_timestamp TIMESTAMP, record_sequence STRING, "
    "table_name STRING, mods ARRAY<STRUCT<keys JSON, new_values JSON, old_values JSON>>, mod_type STRING>>, "
    "heartbeat_record ARRAY<STRUCT<timestamp TIMESTAMP>>, "
    "child_partitions_record ARRAY<STRUCT<start_timestamp TIMESTAMP, record_sequence STRING, "
    "child_partitions ARRAY<STRUCT<token STRING, parent_partition_tokens ARRAY<STRING>>>>>>>"
)


@dataclass
class Partition:
    """It has the keys that hash to `slots`, from `start` until just before `end`."""

    token: str
    slots: frozenset[int]
    start: int
    parents: list[str] = field(default_factory=list)
    end: float = float("inf")


class ChangeStream:
    """A stream FOR ALL. `live` are the partitions that have not ended; there is one at first."""

    def __init__(self, database: Database, name: str, options: dict[str, str]) -> None:
        self.name = name
        self.options = options
        self.retention_seconds = 7 * 86400
        self._database = database
        self._partitions = [Partition("partition-0", frozenset(range(SLOTS)), database.now())]

    @property
    def live(self) -> list[Partition]:
        return [partition for partition in self._partitions if partition.end == float("inf")]

    def split(self, parent: Partition) -> None:
        slots = sorted(parent.slots)
        self._succeed([parent], [frozenset(slots[::2]), frozenset(slots[1::2])])

    def merge(self, *parents: Partition) -> None:
        self._succeed(list(parents), [frozenset().union(*(parent.slots for parent in parents))])

    def _succeed(self, parents: list[Partition], children: list[frozenset[int]]) -> None:
        now = self._database.now()
        for parent in parents:
            parent.end = now
        for slots in children:
            self._partitions.append(
                Partition(f"partition-{len(self._partitions)}", slots, now, [p.token for p in parents])
            )

    def records(self, start: int, end: int, token: str | None) -> Iterator[dict[str, Any]]:
        now = self._database.now()
        if start < max(self._partitions[0].start, now - self.retention_seconds * 10**9):
            raise Fail("OUT_OF_RANGE", "Specified start_timestamp is too far in the past.")
        if not start <= end <= now:
            raise invalid("The stand-in reads only from a start_timestamp to an end_timestamp that has passed.")
        if token is None:
            yield from (_announce(p, start, []) for p in self._partitions if p.start <= start < p.end)
            return
        partition = next((p for p in self._partitions if p.token == token and p.start <= start < p.end), None)
        if partition is None:
            raise Fail("OUT_OF_RANGE", "Specified start_timestamp is invalid for the partition.")
        yield from self._changes(partition, start, min(end, partition.end - 1))
        if partition.end > end:
            yield {"heartbeat_record": {"timestamp": format_timestamp(end)}}
        else:
            yield from (_announce(p, p.start, p.parents) for p in self._partitions if token in p.parents)

    def _changes(self, partition: Partition, start: int, end: float) -> Iterator[dict[str, Any]]:
        for commit, sequence, table, before, after in self._database.log:
            keys = {name: value for name, value in _named(table, after or before).items() if name in table.key}
            if not start <= commit <= end or zlib.crc32(repr(keys).encode()) % SLOTS not in partition.slots:
                continue
            old = _named(table, before)
            new = {name: value for name, value in _named(table, after).items() if name not in keys}
            if before and not self.options.get("value_capture_type", "").startswith("NEW_ROW"):
                new = {name: value for name, value in new.items() if value != old[name]}
            record = {
                "commit_timestamp": format_timestamp(commit),
                "record_sequence": f"{sequence:08}",
                "table_name": f"{table.schema}.{table.name}".removeprefix(f"{self._database.default_schema}."),
                "mods": [{"keys": keys, "new_values": new, "old_values": {}}],
                "mod_type": "DELETE" if not after else "UPDATE" if before else "INSERT",
            }
            yield {"data_change_record": record}


def compile_read(database: Database, query: Any) -> Relation | None:
    """The answer to a query of a change stream, or None for any other query."""
    found = re.fullmatch(_POSTGRESQL if database.postgresql else _GOOGLESQL, query.sql)
    if not found:
        return None
    name, *parameters, heartbeat = found.groups()
    if not query.transaction.single_use.read_only.strong:
        raise invalid("Change stream queries must be strong reads executed via single use transactions.")
    if name not in database.change_streams or not 1000 <= int(heartbeat) <= 300000:
        raise invalid(f"Invalid call of the read function of {name}.")
    prefix = "p" if database.postgresql else ""
    start, end, token = (read_value(query.params.fields[prefix + parameter]) for parameter in parameters)
    records = list(database.change_streams[name].records(parse_timestamp(start), parse_timestamp(end), token))
    if database.postgresql:
        return Relation([(f"read_json_{name}", Type.parse("PG_JSONB"))], lambda _: [[json.dumps(r)] for r in records])
    return Relation([("ChangeRecord", _RECORD)], lambda _: [[_positional(record, _RECORD)] for record in records])


def _named(table: Table, row: Row | None) -> dict[str, Wire]:
    return {column.name: value for column, value in zip(table.columns, row, strict=True)} if row else {}


def _announce(child: Partition, start: int, parents: list[str]) -> dict[str, Any]:
    children = [{"token": child.token, "parent_partition_tokens": parents}]
    record = {"start_timestamp": format_timestamp(start), "record_sequence": "00000000", "child_partitions": children}
    return {"child_partitions_record": record}


def _positional(value: Any, kind: Type) -> Wire:
    if kind.element:
        return [_positional(item, kind.element) for item in ([value] if isinstance(value, dict) else value or [])]
    return [_positional(value.get(name), member) for name, member in kind.fields] if kind.fields else to_wire(value)
