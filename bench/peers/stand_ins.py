"""The counting stand-ins, with the calls and row formats that only the peers use."""

import json
import struct
from typing import Any

import pyarrow as pa
from google.cloud import spanner_v1
from google.protobuf import descriptor_pb2

from bench.bigquery_sink import Tally
from bench.spanner_source import SpannerSource
from bench.stream_sinks import WriteSink, ZerobusSink
from bench.workloads import Dataset
from cloud.auth import GoogleAuth
from cloud.bigquery import write_service
from cloud.bigquery.schema import Field
from cloud.descriptors import Decoder
from cloud.faults import Fail
from cloud.rpc import Call, Method, StreamMethod
from cloud.service import Request
from cloud.spanner.service import SERVICE_NAME as SPANNER
from cloud.spanner.stream import Part, metadata_of
from cloud.spanner.types import Type
from cloud.tls import Identity
from cloud.zerobus.service import TABLE_HEADER


def _bytes_message(**numbers: int) -> Any:
    fields = [{"name": name, "number": number, "type": "TYPE_BYTES"} for name, number in numbers.items()]
    return Decoder(descriptor_pb2.DescriptorProto(name="Message", field=fields)).message_class


_FlightData = _bytes_message(data_header=2, app_metadata=3, data_body=1000)
_PutResult = _bytes_message(app_metadata=1)


def _read_schema(message: bytes, names: list[str]) -> Any:
    schema = pa.ipc.read_schema(pa.py_buffer(message))
    if schema.names != names:
        raise Fail("INVALID_ARGUMENT", f"The columns are {schema.names}, not {names}.")
    return schema


def _count_batch(tally: Tally, message: bytes, schema: Any) -> int:
    batch = pa.ipc.read_record_batch(pa.py_buffer(message), schema)
    tally.add(batch["id"].to_pylist)
    return len(batch)


class BigQuery(WriteSink):
    """It also takes Arrow batches."""

    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.tally.patient = True
        self.write.skip_relay()
        self._proto_reader = self.write._reader
        self.write._reader = self._reader  # type: ignore[method-assign]

    def access(self) -> dict[str, Any]:
        assert self.auth
        return self.server_options() | {"token": self.auth.issue("peer")["access_token"]}

    def _reader(self, message: Any, fields: list[Field]) -> Any:
        if not message.HasField("arrow_rows"):
            return self._proto_reader(message, fields)
        return _read_schema(message.arrow_rows.writer_schema.serialized_schema, [field["name"] for field in fields])

    def _append(self, stream: write_service.Stream, reader: Any, message: Any) -> Any:
        if not message.HasField("arrow_rows"):
            return super()._append(stream, reader, message)
        self.write.requests.clear()
        stream.discarded += _count_batch(self.tally, message.arrow_rows.rows.serialized_record_batch, reader)
        return write_service.acknowledgement(stream, message)


class Zerobus(ZerobusSink):
    """It also speaks Arrow Flight."""

    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.tally.patient = True
        self.skip_relay()
        self.add_methods("arrow.flight.protocol.FlightService", [StreamMethod("DoPut", _FlightData, self._put)])

    def access(self) -> dict[str, Any]:
        return self.server_options() | self.mapping_options()

    def _put(self, call: Call) -> None:
        names = [column.name for column in self.table(call.opening.headers[TABLE_HEADER]).columns]
        schema, offset, rows = None, -1, 0
        for request in call:
            self.requests.clear()
            data = request.message
            # Flight splits an IPC message in two, and leaves out its prefix.
            message = b"".join([struct.pack("<iI", -1, len(data.data_header)), data.data_header, data.data_body])
            if schema is None:
                schema = _read_schema(message, names)
            else:
                offset = json.loads(data.app_metadata)["offset_id"]
                with self.lock:
                    rows += _count_batch(self.tally, message, schema)
            acknowledgement = {"ack_up_to_offset": offset, "ack_up_to_records": rows}
            call.send(_PutResult(app_metadata=json.dumps(acknowledgement).encode()))


class Spanner(SpannerSource):
    """Like Google's emulator, it asks for no token or routing header, and makes sessions in batches."""

    def __init__(self, auth: GoogleAuth, tls: Identity | None) -> None:
        super().__init__(auth, tls)
        self.skip_relay()
        batch = Method("BatchCreateSessions", spanner_v1.BatchCreateSessionsRequest.pb(), self._create_sessions)
        self.add_methods(SPANNER, [batch])

    def access(self) -> dict[str, Any]:
        return self.server_options() | {"address": self.address}

    def split(self, data: Dataset, count: int) -> list[str]:
        """Queries that each give a share of the rows, as the partitions of a query would."""
        queries = [f"SELECT * FROM {data.relation} /* part {n} of {count} */" for n in range(count)]
        for n, query in enumerate(queries):
            self._serve_also(self._scripts[0].columns, slice(n, None, count), query)
        return queries

    def serve_ingestr(self) -> None:
        """It learns the columns from a first row, and would read every UUID as NULL."""
        columns = [(name, Type("STRING") if kind.code == "UUID" else kind) for name, kind in self._scripts[0].columns]
        self._serve_also(columns, slice(None), "")
        self._serve_also(columns, slice(1), "LIMIT 1")

    def serve_only_table(self) -> None:
        del self._scripts[1:]

    def _serve_also(self, columns: Any, share: slice, containing: str) -> None:
        messages = [step for step in self._scripts[0].attempts[0] if isinstance(step, bytes)]
        first, *rest = messages[share] or [b""]
        # faucet takes a message without values for the end, so the metadata joins the first rows.
        metadata = Part().to_proto(metadata_of(columns)).SerializeToString()
        self.script(columns, [metadata + first, *rest], containing=containing)

    def _admit(self, request: Request) -> None:
        pass

    def _create_sessions(self, request: Request) -> list[Any]:
        count = request.message.session_count
        request.message = spanner_v1.CreateSessionRequest.pb()(session={})
        sessions = [self._create_session(request)[0] for _ in range(count)]
        return [spanner_v1.BatchCreateSessionsResponse.pb()(session=sessions)]
