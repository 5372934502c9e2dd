"""A BigQuery whose insertAll and direct uploads only count."""

import io
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pyarrow.parquet

from cloud.auth import GoogleAuth
from cloud.bigquery import BigQuery
from cloud.bigquery.insert_all import MAX_REQUEST_BYTES
from cloud.faults import Fail
from cloud.rest import Reply
from cloud.service import Request
from cloud.tls import Identity

# Inside a JSON string the quotes would be escaped, so this finds only the key column.
_KEY = re.compile(rb'"id": ?"?(\d+)')
_KEY_OF_LINE = re.compile(rb'^\{"id":"?(\d+)', re.MULTILINE)

Keys = Callable[[], Sequence[bytes | int]]


@dataclass
class Tally:
    """While `patient`, it keeps what arrives and reads the keys in `take`, so as to leave the cores to the run."""

    rows: int = 0
    key_sum: int = 0
    first_at: float = field(default=0, compare=False)
    last_at: float = field(default=0, compare=False)
    patient: bool = field(default=False, compare=False, repr=False)
    _unread: list[Keys] = field(default_factory=list, compare=False, repr=False)

    def add(self, keys: Keys) -> None:
        self.last_at = time.monotonic()
        self.first_at = self.first_at or self.last_at
        self._unread.append(keys)
        if not self.patient:
            self._read()

    def take(self) -> "Tally":
        """The counts so far, which start again from zero."""
        self._read()
        taken = replace(self, _unread=[])
        self.rows = self.key_sum = self.first_at = 0
        return taken

    def _read(self) -> None:
        while self._unread:
            keys = self._unread.pop()()
            self.rows += len(keys)
            self.key_sum += sum(map(int, keys))


class BigQuerySink(BigQuery):
    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.tally = Tally()
        counters = {"insertAll": BigQuerySink._count, "upload.begin": BigQuerySink._count_upload}
        self.routes = [replace(route, handler=counters.get(route.name, route.handler)) for route in self.routes]
        self.routes.sort(key=lambda route: route.name != "insertAll")  # Each route that is tried costs time.

    def take_tally(self) -> Tally:
        return self.tally.take()

    def _count(self, request: Request, **_: str) -> Reply:
        self.requests.clear()
        if len(request.body) > MAX_REQUEST_BYTES:
            raise Fail(400, "Request payload size exceeds the limit.")
        self.tally.add(lambda: _KEY.findall(request.body))
        return Reply({"kind": "bigquery#tableDataInsertAllResponse"})

    def _count_upload(self, request: Request, **_: str) -> Reply:
        def finish(data: bytes, _: Request) -> Reply:
            self.requests.clear()
            self.uploads.sessions.clear()
            if data.startswith(b"PAR1"):
                keys = pyarrow.parquet.read_table(io.BytesIO(data), columns=["id"])["id"].to_pylist()
            else:
                keys = _KEY_OF_LINE.findall(data)
            self.tally.add(lambda: keys)
            return Reply({"status": {"state": "DONE"}, "statistics": {"load": {"outputRows": str(len(keys))}}})

        return self.uploads.begin(self.url, request, finish)
