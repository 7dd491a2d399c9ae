"""Faster views of OTLP messages: the standard schema with a few field types changed and the same wire format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

import msgspec
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

Signal = Literal["traces", "logs"]

TRACE_ID_LENGTH = 16
"""In bytes. A later part of a long trace is stored under a longer id, which starts with the trace's."""


def is_later_part(trace_id: str) -> bool:
    return len(trace_id) > 2 * TRACE_ID_LENGTH


class Batch(msgspec.Struct, array_like=True):
    """Serialised spans or log records that share a resource and a scope. Stored as an array: keep the field order."""

    signal: Signal
    resource: bytes
    scope: bytes
    records: Sequence[bytes]


def _build_schema_view(edit: Callable[[str, DescriptorProto, FieldDescriptorProto], None]) -> dict[str, Any]:
    """Returns the OTLP message classes by name, with `edit` applied to every field."""
    pool: Any = DescriptorPool()
    classes = {}
    for module in (common_pb2, resource_pb2, trace_pb2, logs_pb2):
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = list(_walk_messages(file.package, file.message_type))
        for full_name, message in messages:
            for field in message.field:
                edit(full_name, message, field)
        pool.Add(file)
        for full_name, message in messages:
            classes[message.name] = message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))
    return classes


def _walk_messages(prefix: str, messages: Any) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        yield f"{prefix}.{message.name}", message
        yield from _walk_messages(f"{prefix}.{message.name}", message.nested_type)


def _convert_attributes_to_map(full_name: str, message: DescriptorProto, field: FieldDescriptorProto) -> None:
    if field.name == "attributes":
        entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=field.TYPE_STRING)
        entry.field.add(name="value", number=2, type_name=f".{common_pb2.AnyValue.DESCRIPTOR.full_name}")
        field.type_name = f".{full_name}.{entry.name}"


def _convert_body_to_bytes(full_name: str, message: DescriptorProto, field: FieldDescriptorProto) -> None:
    _convert_attributes_to_map(full_name, message, field)
    if field.name == "body":
        _set_bytes_type(field)


def _convert_strings_to_bytes(full_name: str, message: DescriptorProto, field: FieldDescriptorProto) -> None:
    if field.type == field.TYPE_STRING:
        field.type = field.TYPE_BYTES


def _convert_records_to_bytes(full_name: str, message: DescriptorProto, field: FieldDescriptorProto) -> None:
    if field.name in ("resource", "scope", "spans"):
        _set_bytes_type(field)


def _set_bytes_type(field: FieldDescriptorProto) -> None:
    field.type = field.TYPE_BYTES
    field.ClearField("type_name")


KEYED = _build_schema_view(_convert_attributes_to_map)
"""Attributes are a map, so a lookup does not iterate over them."""

StoredLogRecord = _build_schema_view(_convert_body_to_bytes)["LogRecord"]
"""Keyed too. Its body is left serialised, since each model call logs the earlier messages again."""

LENIENT = _build_schema_view(_convert_strings_to_bytes)
"""Parses text that is not UTF-8."""

Envelope = _build_schema_view(_convert_records_to_bytes)["TracesData"]
"""A request with its records left serialised. Logs have the same field numbers, so it reads them too."""

RECORD_TYPES: dict[Signal, str] = {"traces": "Span", "logs": "LogRecord"}


def unpack_request(signal: Signal, request: bytes) -> list[Batch]:
    """Returns the batches of a serialised export request. Raises DecodeError."""
    return [
        Batch(signal, by_resource.resource, by_scope.scope, by_scope.spans[:])
        for by_resource in Envelope.FromString(request).resource_spans
        for by_scope in by_resource.scope_spans
    ]


def pack_request(batches: Iterable[Batch]) -> bytes:
    """Returns the serialised export request for `batches`, which all have one signal."""
    request = Envelope()
    for (resource, scope), group in groupby(batches, key=lambda batch: (batch.resource, batch.scope)):
        records = [record for batch in group for record in batch.records]
        request.resource_spans.add(resource=resource).scope_spans.add(scope=scope, spans=records)
    return bytes(request.SerializeToString())
