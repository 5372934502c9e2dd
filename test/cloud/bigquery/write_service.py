"""The Storage Write API, on Google's own protos. It has pending and committed streams."""

import re
import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import grpc
from google.cloud.bigquery_storage_v1 import types

from ..faults import Fail
from ..rpc import Call, Method, RpcService, StreamMethod
from ..service import Request
from . import insert_all, writes
from .schema import Field
from .store import Table
from .values import InvalidValueError
from .write_rows import RowReader, storage_error

if TYPE_CHECKING:
    from .service import BigQuery

SERVICE_NAME = "google.cloud.bigquery.storage.v1.BigQueryWrite"
MAX_REQUEST_BYTES = 10_000_000
_TABLE_NAME = r"projects/([^/]+)/datasets/([^/]+)/tables/([^/]+)"
_ROUTING = {"CreateWriteStream": "parent", "BatchCommitWriteStreams": "parent"}


@dataclass
class Stream:
    """`resource` is its WriteStream. `holder` is the one call that may append. `discarded` rows only count."""

    resource: Any
    table: Table
    rows: list[dict[str, Any]] = field(default_factory=list)
    discarded: int = 0
    finalized: bool = False
    holder: Call | None = None

    @property
    def count(self) -> int:
        return len(self.rows) + self.discarded

    @property
    def pending(self) -> bool:
        return bool(self.resource.type_ == types.WriteStream.Type.PENDING)

    @property
    def committed(self) -> bool:
        return bool(self.resource.HasField("commit_time"))


class StorageWrite(RpcService):
    """It is `bigquery.write`, and follows `bigquery.metadata_delay` and `bigquery.fail_rows(..., "invalid")`.

    Calls are named "CreateWriteStream", "GetWriteStream", "FinalizeWriteStream", "BatchCommitWriteStreams",
    "AppendRows.open" and, for each message, "AppendRows". `streams` holds each by name; clear it to expire them.

    - `stream_quota`: how many more streams may be created.
    - `repeated_commit_succeeds`: or else it reports STREAM_ALREADY_COMMITTED; the service's choice is not documented.
    """

    def __init__(self, bigquery: "BigQuery") -> None:
        self.bigquery = bigquery
        self.streams: dict[str, Stream] = {}
        self.stream_quota = 10_000
        self.repeated_commit_succeeds = False
        methods: list[Method | StreamMethod] = [
            Method("CreateWriteStream", types.CreateWriteStreamRequest.pb(), self._create),
            Method("GetWriteStream", types.GetWriteStreamRequest.pb(), self._get),
            Method("FinalizeWriteStream", types.FinalizeWriteStreamRequest.pb(), self._finalize),
            Method("BatchCommitWriteStreams", types.BatchCommitWriteStreamsRequest.pb(), self._commit),
            StreamMethod("AppendRows", types.AppendRowsRequest.pb(), self._append_rows),
        ]
        super().__init__(SERVICE_NAME, methods, bigquery.tls)
        self.lock = bigquery.lock

    def _admit(self, request: Request) -> None:
        try:
            if self.bigquery.auth:
                self.bigquery.auth.verify(request, "bigquery")
        except Fail as failure:
            raise Fail("UNAUTHENTICATED" if failure.status == 401 else "PERMISSION_DENIED", failure.message) from None
        if request.message is not None:
            key = _ROUTING.get(request.name, "name")
            _check_routing(request, key, getattr(request.message, key))

    def _table(self, name: str) -> Table:
        if not (found := re.fullmatch(_TABLE_NAME, name)):
            raise Fail("INVALID_ARGUMENT", f"Invalid table name: {name}")
        try:
            return self.bigquery.store.table(*found.groups())
        except Fail as failure:
            raise Fail("NOT_FOUND", failure.message) from None

    def _known_fields(self, table: Table) -> list[Field]:
        try:
            return insert_all.streaming_schema(self.bigquery, table)
        except Fail as failure:
            raise Fail("NOT_FOUND" if failure.status == 404 else "INVALID_ARGUMENT", failure.message) from None

    def _stream_named(self, name: str) -> Stream:
        table = self._table(name.rpartition("/streams/")[0])
        if name not in self.streams or self.streams[name].table is not table:
            raise Fail("NOT_FOUND", f"Stream not found: {name}", details=(storage_error("STREAM_NOT_FOUND", "", name),))
        return self.streams[name]

    def _create(self, request: Request) -> list[Any]:
        table, kind = self._table(request.message.parent), request.message.write_stream.type_
        self._known_fields(table)
        if kind not in (types.WriteStream.Type.PENDING, types.WriteStream.Type.COMMITTED):
            raise Fail("INVALID_ARGUMENT", "The stand-in has pending and committed streams.")
        if self.stream_quota <= 0:
            raise Fail("RESOURCE_EXHAUSTED", "Exceeds 'CreateWriteStream requests' quota.")
        self.stream_quota -= 1
        resource = types.WriteStream.pb()(
            name=f"{request.message.parent}/streams/{secrets.token_urlsafe(30)}", type_=kind
        )
        resource.create_time.GetCurrentTime()
        self.streams[resource.name] = Stream(resource, table)
        return [resource]

    def _get(self, request: Request) -> list[Any]:
        return [self._stream_named(request.message.name).resource]

    def _finalize(self, request: Request) -> list[Any]:
        stream = self._stream_named(request.message.name)
        stream.finalized = True
        return [types.FinalizeWriteStreamResponse.pb()(row_count=stream.count)]

    def _commit_error(self, table: Table, name: str) -> str | None:
        stream = self.streams.get(name)
        if not stream or stream.table is not table:
            return "STREAM_NOT_FOUND"
        if stream.committed:
            return None if self.repeated_commit_succeeds else "STREAM_ALREADY_COMMITTED"
        return "INVALID_STREAM_TYPE" if not stream.pending else None if stream.finalized else "INVALID_STREAM_STATE"

    def _commit(self, request: Request) -> list[Any]:
        table, names = self._table(request.message.parent), request.message.write_streams
        reply = types.BatchCommitWriteStreamsResponse.pb()()
        for name in names:
            if code := self._commit_error(table, name):
                reply.stream_errors.append(storage_error(code, code.replace("_", " ").capitalize(), name))
        if not reply.stream_errors:
            reply.commit_time.FromNanoseconds(time.time_ns())
            for stream in (self.streams[name] for name in names if not self.streams[name].committed):
                stream.resource.commit_time.CopyFrom(reply.commit_time)
                _show(table, stream.rows)
        return [reply]

    def _append_rows(self, call: Call) -> None:
        stream, reader = None, None
        for request in call:
            message = request.message
            if len(request.body) >= MAX_REQUEST_BYTES:
                raise Fail("INVALID_ARGUMENT", "The request is too large.")
            with self.lock:
                if stream is None or reader is None:
                    _check_routing(request, "write_stream", message.write_stream)
                    stream = self._stream_named(message.write_stream)
                    stream.holder = call
                    reader = self._reader(message, self._known_fields(stream.table))
                if self._stream_named(message.write_stream or stream.resource.name).holder is not call:
                    raise Fail("ABORTED", "The stream has another connection.")
                call.send(self._append(stream, reader, message))

    def _reader(self, message: Any, fields: list[Field]) -> Any:
        return RowReader(message.proto_rows.writer_schema.proto_descriptor, fields)

    def _append(self, stream: Stream, reader: RowReader, message: Any) -> Any:
        end, records = stream.count, message.proto_rows.rows.serialized_rows
        offset = message.offset.value if message.HasField("offset") else end
        if stream.finalized:
            return _refusal("INVALID_ARGUMENT", "The stream is finalized.", "STREAM_FINALIZED")
        if offset != end:
            status = "ALREADY_EXISTS" if offset < end else "OUT_OF_RANGE"
            return _refusal(status, f"Bad offset: expected offset {end}, received {offset}", f"OFFSET_{status}")
        if not records:
            return _refusal("INVALID_ARGUMENT", "Rows must be specified.")

        rows, errors = {}, {}
        for index, record in enumerate(records):
            try:
                rows[index] = reader.read(record)
                insert_all.check_partition(stream.table, rows[index])
            except InvalidValueError as error:
                errors[index] = f"Field {error.location}: {error}"
        errors |= {i: e["message"] for i, e in insert_all.scripted_errors(self.bigquery.row_faults, rows).items()}
        if errors:
            reply = _refusal("INVALID_ARGUMENT", "Errors found while processing rows. See row_errors.")
            for index, text in errors.items():
                reply.row_errors.add(index=index, code="FIELDS_ERROR", message=text)
            return reply

        stream.rows += rows.values()
        if not stream.pending:
            _show(stream.table, list(rows.values()))
        return acknowledgement(stream, message)


def acknowledgement(stream: Stream, message: Any) -> Any:
    reply = types.AppendRowsResponse.pb()(write_stream=stream.resource.name)
    reply.append_result.SetInParent()
    if message.HasField("offset"):
        reply.append_result.offset.CopyFrom(message.offset)
    return reply


def _check_routing(request: Request, key: str, value: str) -> None:
    """Without this header the service finds only tables in the US."""
    if unquote(request.headers.get("x-goog-request-params", "")) != f"{key}={value}":
        raise Fail("NOT_FOUND", f"Requested entity was not found: x-goog-request-params must be {key}={value}")


def _show(table: Table, rows: list[dict[str, Any]]) -> None:
    table.rows = table.rows + [writes.shape(table.fields, row) for row in rows]


def _refusal(status: str, text: str, storage_code: str | None = None) -> Any:
    reply = types.AppendRowsResponse.pb()()
    reply.error.code, reply.error.message = grpc.StatusCode[status].value[0], text
    if storage_code:
        reply.error.details.add().Pack(storage_error(storage_code, text))
    return reply
