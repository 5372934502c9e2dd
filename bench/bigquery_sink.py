"""A BigQuery whose insertAll only counts."""

import re
from dataclasses import dataclass, replace

from cloud.auth import GoogleAuth
from cloud.bigquery import BigQuery
from cloud.bigquery.insert_all import MAX_REQUEST_BYTES
from cloud.faults import Fail
from cloud.rest import Reply
from cloud.service import Request
from cloud.tls import Identity

# Inside a JSON string the quotes would be escaped, so this finds only the key column.
_KEY = re.compile(rb'"id":"?(\d+)')


@dataclass
class Tally:
    rows: int = 0
    key_sum: int = 0


class BigQuerySink(BigQuery):
    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self._tally = Tally()
        self.routes = [
            replace(route, handler=BigQuerySink._count) if route.name == "insertAll" else route for route in self.routes
        ]

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def _count(self, request: Request, **_: str) -> Reply:
        self.requests.clear()
        if len(request.body) > MAX_REQUEST_BYTES:
            raise Fail(400, "Request payload size exceeds the limit.")
        keys = _KEY.findall(request.body)
        self._tally.rows += len(keys)
        self._tally.key_sum += sum(map(int, keys))
        return Reply({"kind": "bigquery#tableDataInsertAllResponse"})
