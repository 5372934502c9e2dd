"""Google's own client writes to the stand-in's Storage Write API."""

import datetime
import decimal

import grpc
import pytest
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient, types
from google.cloud.bigquery_storage_v1.services.big_query_write.transports import BigQueryWriteGrpcTransport
from google.protobuf import descriptor_pb2

from .bigquery import BigQuery
from .descriptors import Decoder

TABLE = "projects/test-project/datasets/d/tables/t"
FIELDS = [("n", "TYPE_BYTES"), ("t", "TYPE_INT64"), ("at", "TYPE_INT64")]
DESCRIPTOR = descriptor_pb2.DescriptorProto(
    name="Row", field=[{"name": name, "number": n, "type": kind} for n, (name, kind) in enumerate(FIELDS, 1)]
)
# A decimal in little-endian bytes, and two bit-packed times.
RECORD = Decoder(DESCRIPTOR).message_class(n=bytes.fromhex("00d197a6"), t=53880818196, at=142439173919083028)
MOMENT = datetime.datetime(2024, 2, 29, 12, 34, 56, 789012)


@pytest.fixture
def service(start):
    service = start(BigQuery())
    service.create_table("d", "t", {"n": "NUMERIC", "t": "TIME", "at": "DATETIME"})
    return service


def test_pending_stream_shows_each_offset_once_and_only_when_committed(service):
    with grpc.insecure_channel(service.write.address) as channel:
        client = BigQueryWriteClient(transport=BigQueryWriteGrpcTransport(channel=channel))
        name = client.create_write_stream(parent=TABLE, write_stream={"type_": "PENDING"}).name
        data = {
            "writer_schema": {"proto_descriptor": DESCRIPTOR},
            "rows": {"serialized_rows": [RECORD.SerializeToString()]},
        }
        requests = [types.AppendRowsRequest(write_stream=name, offset=offset, proto_rows=data) for offset in (0, 0, 5)]
        routing = [("x-goog-request-params", f"write_stream={name}")]
        replies = client.transport.append_rows(iter(requests), metadata=routing)
        assert [reply.error.code for reply in replies] == [0, 6, 11]

        def commit():
            reply = client.batch_commit_write_streams({"parent": TABLE, "write_streams": [name]})
            return [error.code.name for error in reply.stream_errors], len(service.table("d", "t").rows)

        assert commit() == (["INVALID_STREAM_STATE"], 0)
        assert client.finalize_write_stream(name=name).row_count == 1
        assert [commit(), commit()] == [([], 1), (["STREAM_ALREADY_COMMITTED"], 1)]
    assert service.table("d", "t").rows == [{"n": decimal.Decimal("-1.5"), "t": MOMENT.time(), "at": MOMENT}]
