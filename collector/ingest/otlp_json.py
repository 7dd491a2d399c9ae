"""Decodes OTLP/JSON to batches by writing protobuf's wire format directly.

Filling protobuf's classes is measurably slower. `json_format` is far slower still, and reads hex ids as base64.
"""

import base64
import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from trajectory.otlp.schema import LENIENT, RECORD_TYPES, Batch, Signal

Encode = Callable[[Any], bytes]


class EnvelopeKeys(NamedTuple):
    """The accepted keys of the three nested lists of a request."""

    resources: tuple[str, ...]
    scopes: tuple[str, ...]
    records: tuple[str, ...]


ENVELOPE_KEYS: dict[Signal, EnvelopeKeys] = {
    "traces": EnvelopeKeys(
        ("resourceSpans", "resource_spans", "batches"),
        ("scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
        ("spans",),
    ),
    "logs": EnvelopeKeys(("resourceLogs", "resource_logs"), ("scopeLogs", "scope_logs"), ("logRecords", "log_records")),
}
SCOPE_KEYS = ("scope", "instrumentationLibrary")

CONVERSION_ERRORS = (TypeError, ValueError, AttributeError, KeyError, OverflowError, struct.error)
"""Raised by a JSON value of the wrong type."""

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5  # Protobuf's wire types.
_KEEP_SURROGATES = "surrogatepass"  # A lone surrogate becomes invalid UTF-8, which the redactor repairs.
_INT64 = range(-(2**63), 2**63)
_pack_fixed64, _pack_fixed32, _pack_double = (struct.Struct(layout).pack for layout in ("<Q", "<I", "<d"))


class MalformedError(Exception):
    """The input is not valid OTLP. The message gives the cause and never quotes the input."""


def decode_json_request(signal: Signal, document: Any) -> tuple[list[Batch], list[str]]:
    """Returns the batches of `document`, and an error message for each record that could not be decoded."""
    if type(document) is not dict:
        raise MalformedError("the top level is not a JSON object")
    envelope_keys = ENVELOPE_KEYS[signal]
    batches, record_errors = [], []
    for resource_entry in _get_object_list(document, envelope_keys.resources):
        resource = encode_message("Resource", resource_entry.get("resource") or {})
        for scope_entry in _get_object_list(resource_entry, envelope_keys.scopes):
            scope = next(filter(None, map(scope_entry.get, SCOPE_KEYS)), None)
            records: list[bytes] = []
            batches.append(Batch(signal, resource, encode_message("InstrumentationScope", scope or {}), records))
            for record in _get_object_list(scope_entry, envelope_keys.records):
                try:
                    records.append(encode_message(RECORD_TYPES[signal], record))
                except MalformedError as error:
                    record_errors.append(str(error))
    return batches, record_errors


def _get_object_list(parent: dict[str, Any], keys: tuple[str, ...]) -> list[dict[str, Any]]:
    for key in keys:
        if (items := parent.get(key)) is not None:
            if type(items) is not list or any(type(item) is not dict for item in items):
                raise MalformedError(f"{key} is not a list of objects")
            return items
    return []


def encode_message(type_name: str, item: Any) -> bytes:
    """Returns the JSON object `item` as a serialised protobuf message of `type_name`. Raises MalformedError."""
    if type(item) is not dict:
        raise MalformedError(f"a {type_name} is not a JSON object")
    encoders, fields = _get_field_encoders(type_name), []
    try:
        for key, value in item.items():
            if value is not None and (encode := encoders.get(key)):
                fields.append(encode(value))
    except CONVERSION_ERRORS as error:
        raise MalformedError(f"{key} has a value of the wrong type or out of range") from error
    except RecursionError as error:
        raise MalformedError("a value nests more than 100 deep") from error
    return b"".join(fields)


@cache
def _get_field_encoders(type_name: str) -> dict[str, Encode]:
    encoders = {}
    for field in LENIENT[type_name].DESCRIPTOR.fields:
        encoders[field.name] = encoders[field.json_name] = _create_field_encoder(field)
    return encoders


def _create_field_encoder(field: Any) -> Encode:
    """Returns a function from the JSON value of `field` to its tag and payload."""
    wire_type, encode_payload = _get_payload_encoder(field)
    tag = _encode_varint(field.number << 3 | wire_type)
    if field.is_repeated and field.message_type and field.message_type.name == "KeyValue":
        return partial(_encode_attributes, tag)
    if field.is_repeated:
        return lambda items: b"".join(
            [tag + _encode_varint(len(data)) + data for data in map(encode_payload, list.__iter__(items))]
        )
    if wire_type == _LENGTH_DELIMITED:
        return lambda value: tag + _encode_varint(len(data := encode_payload(value))) + data
    return lambda value: tag + encode_payload(value)


def _get_payload_encoder(field: Any) -> tuple[int, Encode]:
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE:
            return _LENGTH_DELIMITED, partial(encode_message, field.message_type.name)
        case FieldDescriptor.TYPE_BYTES:
            encode_bytes = _decode_base64 if field.name == "bytes_value" else _encode_string
            return _LENGTH_DELIMITED, _decode_id if field.name.endswith("_id") else encode_bytes
        case FieldDescriptor.TYPE_ENUM:
            numbers = {value.name: value.number for value in field.enum_type.values}
            return _VARINT, lambda value: _encode_int64(numbers.get(value, value))
        case FieldDescriptor.TYPE_BOOL:
            return _VARINT, {True: b"\1", False: b"\0", "true": b"\1", "false": b"\0"}.__getitem__
        case FieldDescriptor.TYPE_DOUBLE:
            return _FIXED64, lambda value: _pack_double(float(value))
        case FieldDescriptor.TYPE_FIXED64:
            return _FIXED64, lambda value: _pack_fixed64(int(value))
        case FieldDescriptor.TYPE_FIXED32:
            return _FIXED32, lambda value: _pack_fixed32(int(value))
    return _VARINT, _encode_int64


def _encode_attributes(tag: bytes, pairs: list[dict[str, Any]]) -> bytes:
    """A fast path for `KeyValue` lists: most of a span is attributes, and most attributes are strings."""
    parts: list[bytes] = []
    for pair in list.__iter__(pairs):
        key, value = pair.get("key", "").encode("utf-8", _KEEP_SURROGATES), pair.get("value") or {}
        if (text := value.get("stringValue")) is not None:
            data = text.encode("utf-8", _KEEP_SURROGATES)
            prefixes = _build_string_pair_prefixes(tag, len(key), len(data))
        else:
            data = (
                _encode_int_value(number)
                if (number := value.get("intValue")) is not None
                else encode_message("AnyValue", value)
            )
            prefixes = _build_pair_prefixes(tag, len(key), len(data))
        parts += prefixes[0], key, prefixes[1], data
    return b"".join(parts)


@lru_cache(maxsize=2**12)
def _build_pair_prefixes(tag: bytes, key_size: int, value_size: int) -> tuple[bytes, bytes]:
    """Returns the bytes that precede the key and those that precede the value."""
    before_key, before_value = b"\x0a" + _encode_varint(key_size), b"\x12" + _encode_varint(value_size)
    return tag + _encode_varint(len(before_key) + key_size + len(before_value) + value_size) + before_key, before_value


@lru_cache(maxsize=2**14)
def _build_string_pair_prefixes(tag: bytes, key_size: int, text_size: int) -> tuple[bytes, bytes]:
    before_text = b"\x0a" + _encode_varint(text_size)
    before_key, before_value = _build_pair_prefixes(tag, key_size, len(before_text) + text_size)
    return before_key, before_value + before_text


def _encode_int_value(value: Any) -> bytes:
    """JavaScript exporters send any whole number as `intValue`. Beyond int64 it becomes a double."""
    if (number := int(value)) in _INT64:
        return b"\x18" + _encode_varint(number % 2**64)
    return encode_message("AnyValue", {"doubleValue": value})


@lru_cache(maxsize=2**14)
def _encode_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encode_varint(number >> 7)


def _encode_int64(value: Any) -> bytes:
    if (number := int(value)) not in _INT64:
        raise OverflowError
    return _encode_varint(number % 2**64)


def _encode_string(text: str) -> bytes:
    return str.encode(text, "utf-8", _KEEP_SURROGATES)


def _decode_base64(text: str) -> bytes:
    return base64.b64decode(text + "==", altchars=b"-_")


def _decode_id(text: str) -> bytes:
    """Accepts hex, or the base64 that some exporters send. Otherwise returns no bytes, and the span is rejected."""
    try:
        return bytes.fromhex(text) if len(text) in (16, 32) else _decode_base64(text)
    except ValueError:
        return b""
