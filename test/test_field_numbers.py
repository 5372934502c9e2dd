"""Our .proto files, and the numbers in our C, against the descriptors of the services' own clients.

Databricks' SDK has no descriptor to read, so for Zerobus they are the stand-in's, which test_zerobus_sdk.py has that
SDK check.
"""

import re

import grpc
import pytest
from google.cloud import spanner_v1
from google.cloud.bigquery_storage_v1 import types as storage
from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2, wrappers_pb2
from google.protobuf.descriptor import FieldDescriptor as Field
from google.rpc import error_details_pb2, status_pb2

from cloud.bigquery.write_rows import COLUMN_NAME_OPTION
from cloud.zerobus import messages as zerobus
from harness import ROOT
from harness.process import run

SOURCES = ROOT / "src"
WIRE_TYPES = {Field.TYPE_DOUBLE: "FIXED64"} | dict.fromkeys(
    [Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE], "BYTES"
)

# For each file, the messages that are sent or received whole. The others are reached through their fields.
MESSAGES = {
    "spanner/spanner.proto": [
        ("CreateSessionRequest", spanner_v1.CreateSessionRequest),
        ("ExecuteSqlRequest", spanner_v1.ExecuteSqlRequest),
        ("PartitionResponse", spanner_v1.PartitionResponse),
        ("Transaction", spanner_v1.Transaction),
    ],
    "bigquery/write_api.proto": [
        ("CreateRequest", storage.CreateWriteStreamRequest),
        ("StreamRequest", storage.GetWriteStreamRequest),
        ("StreamRequest", storage.FinalizeWriteStreamRequest),
        ("FinalizeResponse", storage.FinalizeWriteStreamResponse),
        ("CommitRequest", storage.BatchCommitWriteStreamsRequest),
        ("CommitResponse", storage.BatchCommitWriteStreamsResponse),
        ("AppendResponse", storage.AppendRowsResponse),
    ],
    "net/rpc_status.proto": [
        ("Status", status_pb2.Status),
        ("RetryInfo", error_details_pb2.RetryInfo),
        ("ResourceInfo", error_details_pb2.ResourceInfo),
    ],
    "zerobus/zerobus.proto": [("Reply", zerobus.StreamResponse)],
}
OFFICIAL_NAMES = {
    "write_api.Stream.type": "type_",
    "zerobus.Reply.created": "create_stream_response",
    "zerobus.Reply.ack": "ingest_record_response",
    "zerobus.Reply.close_signal": "close_stream_signal",
    "zerobus.Ack.up_to_offset": "durability_ack_up_to_offset",
    "zerobus.CloseSignal.time_left": "duration",
}


def descriptor(message):
    return (message.pb() if hasattr(message, "pb") else message).DESCRIPTOR


def field(message, path):
    """The field at a path such as "proto_rows.rows"."""
    within = descriptor(message)
    for name in path.split("."):
        found = within.fields_by_name[name]
        within = found.message_type
    return found


def fields(prefix, message, **paths):
    return {prefix + name: field(message, path) for name, path in paths.items()}


def values(prefix, enum):
    return {prefix + name: int(value) for name, value in getattr(enum, "__members__", enum).items()}


FIELD_PROTO = descriptor_pb2.FieldDescriptorProto
# For each file, the prefixes that mark a constant as the service's, and what each such constant must equal.
CONSTANTS = {
    "spanner/type.h": (
        "SPANNER_",
        values("SPANNER_", spanner_v1.TypeCode)
        | values("SPANNER_", spanner_v1.TypeAnnotationCode)
        | {"SPANNER_UNTYPED": spanner_v1.TypeCode.TYPE_CODE_UNSPECIFIED},
    ),
    "spanner/type.c": (
        "STRUCT_ FIELD_ TYPE_",
        fields("", spanner_v1.StructType, STRUCT_FIELD="fields", FIELD_NAME="fields.name", FIELD_TYPE="fields.type_")
        | fields("TYPE_", spanner_v1.Type, CODE="code", ELEMENT="array_element_type", STRUCT="struct_type")
        | fields("TYPE_", spanner_v1.Type, ANNOTATION="type_annotation"),
    ),
    "spanner/wire.h": (
        "VALUE_ WIRE_LIST_",
        {f"VALUE_{kind.name.removesuffix('_value').upper()}": kind for kind in struct_pb2.Value.DESCRIPTOR.fields}
        | fields("WIRE_LIST_", struct_pb2.ListValue, ELEMENT="values"),
    ),
    "spanner/assembler.c": (
        "PART_",
        fields("PART_", spanner_v1.PartialResultSet, METADATA="metadata", VALUE="values")
        | fields("PART_", spanner_v1.PartialResultSet, CHUNKED="chunked_value", RESUME_TOKEN="resume_token"),
    ),
    "spanner/stream.c": (
        "METADATA_",
        fields("METADATA_", spanner_v1.ResultSetMetadata, ROW_TYPE="row_type", TRANSACTION="transaction"),
    ),
    "spanner/client.c": ("QUERY_MODE_", values("QUERY_MODE_", spanner_v1.ExecuteSqlRequest.QueryMode)),
    "spanner/client.h": ("PRIORITY_", values("", spanner_v1.RequestOptions.Priority)),
    "bigquery/write_stream.c": (
        "STREAM_ TABLE_ KMS_",
        values("STREAM_", storage.WriteStream.Type) | values("", storage.StorageError.StorageErrorCode),
    ),
    "bigquery/write_append.c": (
        "REQUEST_ DATA_ ONLY_",
        fields("REQUEST_", storage.AppendRowsRequest, WRITE_STREAM="write_stream", OFFSET="offset")
        | fields("", storage.AppendRowsRequest, REQUEST_PROTO_ROWS="proto_rows")
        | fields("DATA_", storage.AppendRowsRequest.ProtoData, WRITER_SCHEMA="writer_schema", ROWS="rows")
        | fields("ONLY_", wrappers_pb2.Int64Value, FIELD="value"),
    ),
    "format/proto_field.c": (
        "MESSAGE_ FIELD_ OPTION_ LABEL_ TYPE_",
        {f"MESSAGE_{part.name.upper()}": part for part in descriptor_pb2.DescriptorProto.DESCRIPTOR.fields}
        | {f"FIELD_{part.name.upper()}": part for part in FIELD_PROTO.DESCRIPTOR.fields}
        | values("", FIELD_PROTO.Label)
        | values("", FIELD_PROTO.Type)
        | {"OPTION_COLUMN_NAME": COLUMN_NAME_OPTION},
    ),
    "net/grpc.h": ("GRPC_", {f"GRPC_{code.name}": code.value[0] for code in grpc.StatusCode}),
    "zerobus/stream.c": (
        "REQUEST_ CREATE_ BATCH_ RECORD_TYPE_",
        fields(
            "",
            zerobus.StreamRequest,
            REQUEST_CREATE_STREAM="create_stream",
            REQUEST_BATCH="ingest_record_batch",
            CREATE_TABLE_NAME="create_stream.table_name",
            CREATE_DESCRIPTOR="create_stream.descriptor_proto",
            CREATE_RECORD_TYPE="create_stream.record_type",
            BATCH_OFFSET="ingest_record_batch.offset_id",
            BATCH_PROTO_RECORDS="ingest_record_batch.proto_encoded_batch",
        )
        | {"RECORD_TYPE_PROTO": zerobus.PROTO},
    ),
    "zerobus/sink.c": (
        "RECORDS_",
        fields("RECORDS_", zerobus.StreamRequest, FIELD="ingest_record_batch.proto_encoded_batch.records"),
    ),
}


def wire_type(official):
    return WIRE_TYPES.get(official.type, "VARINT")


def compare(ours, official, seen):
    """An enum may be read as an int32, and anything with a length as bytes."""
    if (ours.name, official.full_name) in seen:
        return
    seen.add((ours.name, official.full_name))
    for own in ours.fields:
        theirs = official.fields_by_name[OFFICIAL_NAMES.get(own.full_name, own.name)]
        assert (own.number, own.is_repeated) == (theirs.number, theirs.is_repeated), own.full_name
        is_enum = (own.type, theirs.type) == (Field.TYPE_INT32, Field.TYPE_ENUM)
        is_raw = own.type == Field.TYPE_BYTES and wire_type(theirs) == "BYTES"
        assert own.type == theirs.type or is_enum or is_raw, own.full_name
        if own.message_type:
            compare(own.message_type, theirs.message_type, seen)


@pytest.mark.parametrize("path", [str(path.relative_to(SOURCES)) for path in sorted(SOURCES.glob("*/*.proto"))])
def test_proto_file(path, tmp_path):
    run(["protoc-c", f"--proto_path={SOURCES}", f"--descriptor_set_out={tmp_path / 'set'}", path])
    (file,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    ours = descriptor_pool.DescriptorPool().Add(file).message_types_by_name
    seen = set()
    for name, official in MESSAGES[path]:
        compare(ours[name], descriptor(official), seen)
    assert {name for name, _ in seen} == set(ours)


def constants_of(text):
    """Yields the name, the wire type if it is given, and the number of each macro and each member of an enum."""
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    value = r"(?:WIRE_(\w+)\()?(\d+)\)?"
    for name, wire, number in re.findall(rf"^#define (\w+) {value}\s*$", text, re.M):
        yield name, wire, int(number)
    for members in re.findall(r"enum[^{;(]*\{(.*?)\}", text, re.S):
        last = -1
        for name, wire, number in re.findall(rf"(\w+)(?: = {value})?", members):
            last = int(number) if number else last + 1
            yield name, wire, last


@pytest.mark.parametrize("path", CONSTANTS)
def test_constants(path):
    prefixes, official = CONSTANTS[path]
    ours = list(constants_of((SOURCES / path).read_text()))
    for prefix in prefixes.split():
        marked = [constant for constant in ours if constant[0].startswith(prefix)]
        assert marked, prefix
        for name, wire, number in marked:
            assert number == getattr(official[name], "number", official[name]), name
            assert not wire or wire == wire_type(official[name]), name


def test_messages_that_share_numbers():
    def numbers(message):
        return [(part.name, part.number) for part in descriptor(message).fields[:5]]

    assert numbers(spanner_v1.PartitionQueryRequest) == numbers(spanner_v1.ExecuteSqlRequest)
    only = [field(storage.ProtoSchema, "proto_descriptor"), field(storage.ProtoRows, "serialized_rows")]
    assert {part.number for part in only} == {field(wrappers_pb2.Int64Value, "value").number}
