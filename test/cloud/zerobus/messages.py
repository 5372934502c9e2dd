"""The messages of EphemeralStream.

Databricks' Python SDK has them only as compiled Rust, so they are declared here, apart from rivet's own declaration,
and test_zerobus_sdk.py has that SDK check them.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool

from ..descriptors import message_classes

PROTO = 1

_Field = descriptor_pb2.FieldDescriptorProto
# By message and field number: "name type", then "repeated" or "oneof".
_MESSAGES = {
    "Request": {
        1: "create_stream Create oneof",
        2: "ingest_record Record oneof",
        3: "ingest_record_batch Batch oneof",
    },
    "Create": {1: "table_name string", 3: "descriptor_proto bytes", 4: "record_type int32"},
    "Record": {1: "offset_id int64", 2: "proto_encoded_record bytes oneof", 3: "json_record string oneof"},
    "Batch": {1: "offset_id int64", 2: "proto_encoded_batch Records oneof", 3: "json_batch Records oneof"},
    "Records": {1: "records bytes repeated"},
    "Response": {
        1: "create_stream_response Created oneof",
        2: "ingest_record_response Ack oneof",
        3: "close_stream_signal CloseSignal oneof",
    },
    "Created": {1: "stream_id string"},
    "Ack": {1: "durability_ack_up_to_offset int64"},
    "CloseSignal": {1: "duration Duration"},
    "Duration": {1: "seconds int64", 2: "nanos int32"},
}


def _declare(message: Any, number: int, name: str, kind: str, mode: str = "") -> None:
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if mode == "repeated" else _Field.LABEL_OPTIONAL
    if kind in _MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    if mode == "oneof":
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="payload")


def _build() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="zerobus.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            _declare(message, number, *declaration.split())
    return message_classes(descriptor_pool.DescriptorPool().Add(file).message_types_by_name.values())


_CLASSES = _build()
StreamRequest: Any = _CLASSES["Request"]
StreamResponse: Any = _CLASSES["Response"]
