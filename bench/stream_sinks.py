"""A Zerobus and a Storage Write API that only count, at a pace that can be set."""

import math
import time
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pb2

from bench.bigquery_sink import BigQuerySink, Tally
from cloud.auth import GoogleAuth
from cloud.bigquery import write_service
from cloud.descriptors import Decoder
from cloud.rpc import Call
from cloud.tls import Identity
from cloud.zerobus import Zerobus, stream


@dataclass(frozen=True)
class Pace:
    """The seconds that an acknowledgement takes, and what one stream may carry in a second."""

    ack_delay: float = 0
    rows_per_second: float = math.inf
    bytes_per_second: float = math.inf


def _key_list(number: int) -> Any:
    """Protobuf merges what is concatenated, so records that are joined give the list of one of their fields."""
    key = descriptor_pb2.FieldDescriptorProto(name="id", number=number, type="TYPE_INT64", label="LABEL_REPEATED")
    return Decoder(descriptor_pb2.DescriptorProto(name="Keys", field=[key])).message_class


class _KeyReader:
    _key_list = _key_list(1)

    def count_change_logs(self) -> None:
        """There the key follows __op, __pos and __seq."""
        self._key_list = _key_list(4)

    def _keys(self, records: list[bytes]) -> list[int]:
        return list(self._key_list.FromString(b"".join(records)).id)


class ZerobusSink(Zerobus, _KeyReader):
    def __init__(self, _: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(tls)
        self.tally = Tally()
        self.set_pace(Pace())

    def set_pace(self, pace: Pace) -> None:
        self.ack_delay = pace.ack_delay
        self.rows_per_second, self.bytes_per_second = pace.rows_per_second, pace.bytes_per_second

    def take_tally(self) -> Tally:
        return self.tally.take()

    def _open(self, call: Call, create: Any) -> stream.Stream:
        opened = super()._open(call, create)
        opened._store = self._count  # type: ignore[method-assign]
        return opened

    def _count(self, batch: stream.Batch, records: list[bytes]) -> None:
        self.requests.clear()
        with self.lock:
            self.tally.add(lambda: self._keys(records))
        batch.stored = True


class WriteSink(BigQuerySink, _KeyReader):
    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.write._append = self._append  # type: ignore[method-assign]
        self._pace = Pace()
        self._free_at = 0.0

    def set_pace(self, pace: Pace) -> None:
        self._pace = pace
        self.write.latency = pace.ack_delay

    def _append(self, stream: write_service.Stream, reader: Any, message: Any) -> Any:
        self.write.requests.clear()
        if self._pace.bytes_per_second < math.inf:  # To find a message's size, protobuf encodes it again.
            wait = max(self._free_at - time.monotonic(), 0)
            self._free_at = time.monotonic() + wait + message.ByteSize() / self._pace.bytes_per_second
            time.sleep(wait)
        records = message.proto_rows.rows.serialized_rows
        self.tally.add(lambda: self._keys(records))
        stream.discarded += len(records)
        return write_service.acknowledgement(stream, message)
