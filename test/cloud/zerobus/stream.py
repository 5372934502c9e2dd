"""One ingest stream: its batches, their acknowledgements, and the faults that only Zerobus has.

    zerobus.faults.add(StopAcks(repeat_every=0.05), on="batch", nth=5)    # "durable up to 3", for ever
    zerobus.faults.add(FailAfterStoring("UNAVAILABLE"), on="batch", nth=2)
    zerobus.faults.add(Rotate(grace=1), on="batch", nth=3)

Those of `cloud.faults` work too: Fail (the batch is not stored), Stall, Reset, LostReply, GoAway, Malformed and so on.
"""

import math
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..engine import Row
from ..faults import Fail, Fault
from ..rpc import Call
from ..service import Request
from .catalog import Table
from .messages import StreamResponse
from .records import RecordReader

if TYPE_CHECKING:
    from .service import Zerobus

# Batches that fall due within one tick share an acknowledgement.
_TICK_SECONDS = 0.005


@dataclass
class StopAcks(Fault):
    """This batch and the stream's later ones are stored and never acknowledged, and the stream stays open.

    The last acknowledgement is sent again every `repeat_every` seconds.
    """

    repeat_every: float = math.inf


@dataclass
class FailAfterStoring(Fault):
    """The batch is stored, and the call ends with `status` before it is acknowledged."""

    status: str = "UNAVAILABLE"


class EarlyOk(Fault):
    """The batch is dropped, and the call ends with OK."""


@dataclass
class Rotate(Fault):
    """CloseStreamSignal is sent, and `grace` seconds later the call ends. With None it has no duration."""

    grace: float | None = 5.0


@dataclass
class Ack(Fault):
    """An acknowledgement of `offset` is sent at once, right or wrong. With None it has no offset."""

    offset: int | None


@dataclass
class Batch:
    """A message of `count` records and `size` bytes. Times are monotonic. A refused batch was never `stored`."""

    offset: int
    count: int
    size: int
    received: float
    rows: list[Row] = field(default_factory=list, repr=False)
    stored: bool = False
    acked: float | None = None


class Stream:
    """The record of a stream whose handshake succeeded.

    - `table`, `descriptor` (a DescriptorProto), `connection`, and `batches` in order; `rows` are the stored ones.
    - `max_unacked_batches`, `max_unacked_rows` and `max_unacked_bytes`: the most that had arrived unacknowledged.
    - `opened`, `signalled` (to close), `half_closed` (by the client) and `closed`: monotonic times, or None.
    - `status`: the name of the code that it ended with, "CANCELLED" if it was broken off, or None.

    grpcio first reports a client that leaves as one that half-closes, so with all acknowledged that may end as "OK".
    """

    def __init__(self, service: "Zerobus", call: Call, table: Table, reader: RecordReader) -> None:
        self.id = str(uuid.uuid4())
        self.table = table
        self.descriptor = reader.proto
        self.connection = call.opening.connection
        self.batches: list[Batch] = []
        self.max_unacked_batches = self.max_unacked_rows = self.max_unacked_bytes = 0
        self.opened = time.monotonic()
        self.signalled: float | None = None
        self.half_closed: float | None = None
        self.closed: float | None = None
        self._service, self._call, self._reader = service, call, reader
        self._lock = threading.RLock()
        self._unacked: deque[Batch] = deque()
        self._last_ack: int | None = None
        self._last_ack_time = self._admit_at = self.opened
        self._acks_end_at = self._repeat_every = self._deadline = math.inf

    @property
    def status(self) -> int | str | None:
        return self._call.opening.status

    @property
    def rows(self) -> list[Row]:
        return [row for batch in self.batches if batch.stored for row in batch.rows]

    def rotate(self, grace: float | None) -> None:
        signal = StreamResponse(close_stream_signal={})
        if grace is not None:
            duration = signal.close_stream_signal.duration
            duration.seconds, duration.nanos = divmod(int(grace * 1e9), 10**9)
        self.signalled = time.monotonic()
        self._deadline = self.signalled + (grace or 0)
        self._call.send(signal)

    def serve(self, requests: Any) -> None:
        self._call.send(StreamResponse(create_stream_response={"stream_id": self.id}))
        threading.Thread(target=self._keep_time, daemon=True).start()
        try:
            for request in requests:
                if not self._receive(request):
                    return
        except Fail:
            if self._service.acks_before_failure:
                self._acknowledge(math.inf)
            raise
        self.half_closed = time.monotonic()
        while self._unacked and not self._call.ended.wait(_TICK_SECONDS):
            pass
        # The last acknowledgement is queued under the lock, and must precede the status.
        with self._lock:
            self._call.end()

    def _receive(self, request: Request) -> bool:
        """Returns whether the call goes on."""
        fault = self._call.fault
        if isinstance(fault, EarlyOk):
            return False
        self._service.check_message(request)
        offset, records = _unpack(request.message)
        if offset != len(self.batches):
            raise Fail("INVALID_ARGUMENT", f"Expected offset {len(self.batches)}, but received {offset}.")
        batch = Batch(offset, len(records), len(request.body), request.time)
        if isinstance(fault, StopAcks):
            self._acks_end_at, self._repeat_every = min(offset, self._acks_end_at), fault.repeat_every
        elif isinstance(fault, FailAfterStoring):
            self._acks_end_at = offset
        self._count(batch)
        self._throttle(batch)
        self._store(batch, records)
        match fault:
            case FailAfterStoring():
                raise Fail(fault.status)
            case Rotate():
                self.rotate(fault.grace)
            case Ack():
                self._send_ack(fault.offset)
        return True

    def _count(self, batch: Batch) -> None:
        with self._lock:
            self.batches.append(batch)
            self._unacked.append(batch)
            self.max_unacked_batches = max(self.max_unacked_batches, len(self._unacked))
            self.max_unacked_rows = max(self.max_unacked_rows, sum(each.count for each in self._unacked))
            self.max_unacked_bytes = max(self.max_unacked_bytes, sum(each.size for each in self._unacked))

    def _throttle(self, batch: Batch) -> None:
        service, early = self._service, self._admit_at - time.monotonic()
        if early > 0 and service.over_rate_fails:
            raise Fail("RESOURCE_EXHAUSTED", "The stream's throughput quota is exceeded.")
        self._call.ended.wait(early)
        cost = max(batch.size / service.bytes_per_second, batch.count / service.rows_per_second)
        self._admit_at = max(self._admit_at, batch.received) + cost

    def _store(self, batch: Batch, records: list[bytes]) -> None:
        service = self._service
        if service.keeps_rows:
            batch.rows = self._reader.read(records)
        if any(map(service.refuse_row, batch.rows)):
            raise Fail("INVALID_ARGUMENT", "Record decoder/encoder error. Error Code: 4044, Error State: 0.")
        with service.workspace.lock:
            if service.workspace.catalog.tables.get(self.table.name) is not self.table:
                raise Fail("NOT_FOUND", f"Table {self.table.name} no longer exists.")
            if self._reader.fits(self.table.columns):
                self.table.append([row.copy() for row in batch.rows], service.visible_delay)
            else:
                self.table.fallback += batch.rows
        batch.stored = True

    def _keep_time(self) -> None:
        service = self._service
        while not self._call.ended.wait(_TICK_SECONDS):
            now = time.monotonic()
            self._acknowledge(now - service.ack_delay)
            if self._last_ack is not None and now >= self._last_ack_time + self._repeat_every:
                self._send_ack(self._last_ack)
            if self.signalled is None and now >= self.opened + service.stream_lifetime:
                self.rotate(service.rotation_grace)
            if now >= self._deadline:
                self._call.send(Fail("UNAVAILABLE", "The stream has reached the end of its life."))
                self._call.ended.wait()
        self.closed = time.monotonic()

    def _acknowledge(self, received_by: float) -> None:
        with self._lock:
            before = self._last_ack
            while self._unacked:
                batch = self._unacked[0]
                if not batch.stored or batch.received > received_by or batch.offset >= self._acks_end_at:
                    break
                batch.acked, self._last_ack = time.monotonic(), batch.offset
                self._unacked.popleft()
            if self._last_ack != before:
                self._send_ack(self._last_ack)

    def _send_ack(self, offset: int | None) -> None:
        self._last_ack_time = time.monotonic()
        self._call.send(StreamResponse(ingest_record_response={"durability_ack_up_to_offset": offset}))


def _unpack(message: Any) -> tuple[int, Any]:
    kind = message.WhichOneof("payload")
    if kind not in ("ingest_record", "ingest_record_batch"):
        raise Fail("INVALID_ARGUMENT", "Only records may follow create_stream.")
    ingest = getattr(message, kind)
    if not ingest.HasField("offset_id"):
        raise Fail("INVALID_ARGUMENT", "offset_id is required.")
    match ingest.WhichOneof("payload"):
        case "proto_encoded_record":
            return ingest.offset_id, [ingest.proto_encoded_record]
        case "proto_encoded_batch" if ingest.proto_encoded_batch.records:
            return ingest.offset_id, ingest.proto_encoded_batch.records
    raise Fail("INVALID_ARGUMENT", "The message holds no records of the stream's type.")
