"""Decodes protobuf rows that arrive with their own DescriptorProto, using Google's protobuf library.

decoder = Decoder(descriptor_pb2.DescriptorProto.FromString(data))
decoder.decode(record)    # {"id": 1, "note": None, "tags": ["a"], "address": {"city": "Oslo"}}
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from google.protobuf.message import DecodeError


class DescriptorError(ValueError):
    """The descriptor, or a record, is not valid."""


class Decoder:
    """`descriptor` is the library's Descriptor of a row, whose types must all be nested inside it."""

    def __init__(self, proto: descriptor_pb2.DescriptorProto) -> None:
        file = descriptor_pb2.FileDescriptorProto(name="row.proto", syntax="proto2", message_type=[proto])
        _as_proto2(file.message_type[0], proto.name)
        try:
            self.descriptor = descriptor_pool.DescriptorPool().Add(file).message_types_by_name[proto.name]
        except TypeError as error:
            raise DescriptorError(str(error)) from error
        self._classes = message_classes(self.descriptor.file.message_types_by_name.values())
        self.message_class = self._classes[proto.name]

    def decode(self, record: bytes) -> dict[str, Any]:
        """Every field by name: None if absent, a list if repeated, a dict for a message or a map.

        A missing required field, a field that is unknown or of the wrong wire type, and bad UTF-8 are errors.
        """
        try:
            message = self.message_class.FromString(record)
        except DecodeError as error:
            raise DescriptorError(str(error)) from error
        if not message.IsInitialized():
            raise DescriptorError(f"missing required fields: {', '.join(message.FindInitializationErrors())}")
        return _to_dict(message)


def message_classes(descriptors: Any) -> dict[str, Any]:
    """The classes of these messages and of all within them, by full name.

    Keep the result while any of them is in use. The library holds classes only weakly, and crashes if one thread
    takes up a class that another is collecting.
    """
    classes = {}
    for descriptor in descriptors:
        classes[descriptor.full_name] = message_factory.GetMessageClass(descriptor)
        classes |= message_classes(descriptor.nested_types)
    return classes


def is_map(field: Any) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _as_proto2(message: Any, root: str) -> None:
    """Drop what a message keeps from its own file: the package in type names, and proto3's mark of presence."""
    for field in message.field:
        field.ClearField("proto3_optional")
        if field.type_name.startswith(".") and f".{root}." in field.type_name:
            field.type_name = field.type_name[field.type_name.index(f".{root}.") :]
    for nested in message.nested_type:
        _as_proto2(nested, root)


def _to_dict(message: Any) -> dict[str, Any]:
    if unknown := unknown_fields.UnknownFieldSet(message):
        raise DescriptorError(f"field {unknown[0].field_number} is unknown or has the wrong wire type")
    row = {field.name: _empty(field) for field in message.DESCRIPTOR.fields}
    for field, value in message.ListFields():
        if not field.is_repeated:
            row[field.name] = _value(field, value)
        elif is_map(field):
            key, item = field.message_type.fields
            row[field.name] = {_value(key, name): _value(item, value[name]) for name in value}
        else:
            row[field.name] = [_value(field, item) for item in value]
    return row


def _empty(field: Any) -> Any:
    if not field.is_repeated:
        return None
    return {} if is_map(field) else []


def _value(field: Any, value: Any) -> Any:
    # In proto2 the library hands over a string that is not UTF-8 as bytes.
    if field.type == field.TYPE_STRING and isinstance(value, bytes):
        raise DescriptorError(f"field {field.name} is not valid UTF-8")
    return _to_dict(value) if field.message_type else value
