"""Cuts a result into PartialResultSet messages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from google.cloud import spanner_v1

from .types import Columns, Type, Wire, add_values, to_wire


@dataclass
class Part:
    """One PartialResultSet. `values` is a flat run; with `chunked`, its last value goes on in the next part.

    Values are in wire form, or are Python values with only one such form: 7 is sent as "7", bytes in base64.
    """

    values: list[Any] = field(default_factory=list)
    chunked: bool = False
    token: bytes = b""
    last: bool = False

    def to_proto(self, metadata: Any = None) -> Any:
        message = spanner_v1.PartialResultSet.pb()(
            metadata=metadata, chunked_value=self.chunked, resume_token=self.token, last=self.last
        )
        add_values(message.values, to_wire(self.values))
        return message


@dataclass
class Shape:
    """How the results of held tables are streamed.

    A message holds about `message_size` characters, wherever in a row that ends. With `chunking` it also ends inside
    strings and lists. Every `token_every`th message has a resume token (0: none has). A resumed stream starts with
    the metadata again if `repeat_metadata` is on.
    """

    message_size: int = 1 << 16
    chunking: bool = True
    token_every: int = 1
    repeat_metadata: bool = False


def metadata_of(columns: Columns) -> Any:
    return spanner_v1.ResultSetMetadata.pb()(row_type=Type("STRUCT", fields=tuple(columns)).to_proto().struct_type)


def cut(values: Iterable[Wire], shape: Shape) -> Iterator[Part]:
    """There is always at least one part."""
    part, room = Part(), shape.message_size
    for value in values:
        if room <= 0:
            yield part
            part, room = Part(), shape.message_size
        while shape.chunking and _size(value) > room and (pieces := _split(value, room)):
            yield Part([*part.values, pieces[0]], chunked=True)
            part, room, value = Part(), shape.message_size, pieces[1]
        part.values.append(value)
        room -= _size(value)
    yield part


def _size(value: Wire) -> int:
    if isinstance(value, list):
        return sum(map(_size, value)) or 1
    return (len(value) or 1) if isinstance(value, str) else 1


def _split(value: Wire, room: int) -> tuple[Wire, Wire] | None:
    """Two pieces that merge into `value`, the second smaller than the whole; None if there are none."""
    if isinstance(value, str):
        return (value[:room], value[room:]) if len(value) > room else None
    if not isinstance(value, list):
        return None

    for index, item in enumerate(value):
        if _size(item) > room > 0 and (pieces := _split(item, room)):
            return [*value[:index], pieces[0]], [pieces[1], *value[index + 1 :]]
        # The second piece may start with a filler, so the first must take more than that to make headway.
        if _size(item) > room and _size(value[:index]) > 1:
            previous = value[index - 1]
            filler = [type(previous)()] if isinstance(previous, str | list) else []
            return value[:index], filler + value[index:]
        room -= _size(item)
    return None
