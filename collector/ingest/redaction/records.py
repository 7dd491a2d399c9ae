"""Rewrites one serialised OTLP message: replaces media, masks secrets, repairs UTF-8 and truncates long values."""

import hashlib
from collections.abc import Sequence
from itertools import compress
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from collector.ingest.redaction.media import replace_binary_media, replace_inline_media, replace_media_members
from collector.ingest.redaction.settings import RedactionSettings
from collector.ingest.redaction.values import Masker
from storage.record_splitting import LongRecord
from trajectory.otlp.long_values import LongValue
from trajectory.otlp.schema import LENIENT, RECORD_TYPES
from trajectory.values import TRUNCATION_ATTRIBUTE, TRUNCATION_MARK

_MIN_LIST_BYTES = 4096  # Scanning all of a shorter list is faster than finding its new items.
_CONTEXT_BYTES = 64  # Of a long value, which are scanned with its key, since a hint can span both.
_MAX_CLEAN_DIGESTS = 2**13
_RECORDS_PER_SCAN = 16  # Each scan has a fixed cost, and after a hit each record of the group is scanned again.
_ID_FIELDS = frozenset({"trace_id", "span_id", "parent_span_id"})
_SCALAR_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}


class Redactor:
    def __init__(self, settings: RedactionSettings, default_hash_key: str) -> None:
        self.block_seed = int.from_bytes(hashlib.blake2b(default_hash_key.encode(), digest_size=8).digest())
        hash_key = settings.hash_key.reveal() if settings.hash_key else default_hash_key
        self.masker = Masker(settings, hash_key, self.block_seed)
        self.max_value_size = settings.max_value_size
        self._clean_digests: set[bytes] = set()
        """Of the long values that need no redaction, unless their key is sensitive."""

    def scan_short_records(self, records: Sequence[bytes], length_limit: int) -> list[bool]:
        """Returns whether each record is known to be clean. Those shorter than `length_limit` are scanned in groups."""
        cleared = []
        for start in range(0, len(records), _RECORDS_PER_SCAN):
            group = records[start : start + _RECORDS_PER_SCAN]
            is_short = [len(record) < length_limit for record in group]
            has_hit = self.masker.may_need_redaction(b"".join(compress(group, is_short)))
            cleared += [False] * len(group) if has_hit else is_short
        return cleared

    def may_need_rewrite(self, record: bytes | LongRecord) -> bool:
        """It scans a long value once, and of a history only the new messages."""
        if isinstance(record, bytes):
            return self.masker.may_need_redaction(record)
        data, other_parts, position = record.data, [], 0
        for value in record.values:
            if value.digests[-1] not in self._clean_digests and not self._check_value(data, value):
                return True
            other_parts.append(data[position : value.start + _CONTEXT_BYTES])
            position = value.start + value.block_ends[-1]
        return self.masker.may_need_redaction(b"".join([*other_parts, data[position:]]))  # Finds a sensitive key.

    def _check_value(self, record: bytes, value: LongValue) -> bool:
        """Returns whether `value` is clean."""
        text = record[value.start : value.start + value.block_ends[-1]]
        redacted = self.masker.redact_object_list("", text, value) if len(text) > _MIN_LIST_BYTES else None
        if is_clean := redacted is text or (redacted is None and not self.masker.may_need_redaction(text)):
            if len(self._clean_digests) >= _MAX_CLEAN_DIGESTS:
                self._clean_digests = set()
            self._clean_digests.add(value.digests[-1])
        return is_clean

    def redact_message(self, type_name: str, serialised: bytes) -> bytes:
        """Raises DecodeError."""
        message = LENIENT[type_name].FromString(serialised)
        message.DiscardUnknownFields()  # Unknown fields cannot be redacted.
        rewriter = _MessageRewriter(self.masker, self.max_value_size)
        rewriter.rewrite_message(message)
        if rewriter.is_truncated and type_name in RECORD_TYPES.values():
            message.attributes.add(key=TRUNCATION_ATTRIBUTE.encode()).value.bool_value = True
        return bytes(message.SerializeToString())

    def redact_attribute(self, key: str, text: str) -> str:
        """Returns `text` as it would be stored in the span attribute `key`."""
        masked = self.masker.mask_member(key, _decode_text(replace_inline_media(text.encode())))
        return _MessageRewriter(self.masker, self.max_value_size)._truncate_text(masked).decode()


class _MessageRewriter:
    def __init__(self, masker: Masker, max_value_size: int) -> None:
        self._masker, self._max_size = masker, max_value_size
        self.is_truncated = False

    def rewrite_message(self, message: Any) -> None:
        for field, content in message.ListFields():
            if field.name == "attributes":
                for pair in content:
                    self._rewrite_attribute(pair)
            elif field.name == "body":
                self._write_value(content, self._masker.mask_value(_read_value(content)))
            elif field.type == field.TYPE_MESSAGE:
                for child in content if field.is_repeated else (content,):
                    self.rewrite_message(child)
            elif field.type == field.TYPE_BYTES and field.is_repeated:
                content[:] = [self._redact_string(item) for item in content]
            elif field.type == field.TYPE_BYTES and field.name not in _ID_FIELDS:
                setattr(message, field.name, self._redact_string(content))

    def _rewrite_attribute(self, pair: Any) -> None:
        text = pair.value.string_value
        if len(text) > _MIN_LIST_BYTES and (redacted := self._masker.redact_object_list(_decode_text(pair.key), text)):
            if redacted is not text or len(text) > self._max_size:
                pair.value.string_value = self._truncate_bytes(redacted)
        elif self._needs_rewrite(pair):
            self._write_value(pair.value, self._masker.mask_member(_decode_text(pair.key), _read_value(pair.value)))
        else:
            return
        pair.key = self._redact_string(pair.key)

    def _needs_rewrite(self, pair: Any) -> bool:
        if len(serialised := pair.SerializeToString()) > self._max_size or self._masker.may_need_redaction(serialised):
            return True
        try:
            KeyValue.FromString(serialised)  # Fails on invalid UTF-8.
        except DecodeError:
            return True
        return False

    def _redact_string(self, text: bytes) -> bytes:
        if text.isascii() and not self._masker.may_need_redaction(text):
            return self._truncate_bytes(text)
        return self._truncate_text(self._masker.mask_value(_decode_text(replace_inline_media(text))))

    def _truncate_text(self, text: str) -> bytes:
        return self._truncate_bytes(text.encode())

    def _truncate_bytes(self, encoded: bytes) -> bytes:
        if len(encoded) <= self._max_size:
            return encoded
        self.is_truncated = True
        return (encoded[: self._max_size].decode(errors="ignore") + TRUNCATION_MARK).encode()

    def _write_value(self, target: Any, value: Any) -> None:
        target.Clear()
        match value:
            case str():
                target.string_value = self._truncate_text(value)
            case list():
                target.array_value.SetInParent()
                for item in value:
                    self._write_value(target.array_value.values.add(), item)
            case dict():
                target.kvlist_value.SetInParent()
                for key, member in value.items():
                    self._write_value(target.kvlist_value.values.add(key=self._truncate_text(key)).value, member)
            case bytes() if len(value) > self._max_size:
                target.bytes_value, self.is_truncated = value[: self._max_size], True
            case _ if value is not None:
                setattr(target, _SCALAR_FIELDS[type(value)], value)


def _decode_text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _read_value(value: Any) -> Any:
    """Returns the AnyValue `value` as Python values, with placeholders for its media."""
    match value.WhichOneof("value"):
        case None:
            return None
        case "string_value":
            return _decode_text(replace_inline_media(value.string_value))
        case "bytes_value":
            return replace_binary_media(value.bytes_value)
        case "array_value":
            return [_read_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return replace_media_members(
                {_decode_text(pair.key): _read_value(pair.value) for pair in value.kvlist_value.values}
            )
        case field:
            return getattr(value, field)
