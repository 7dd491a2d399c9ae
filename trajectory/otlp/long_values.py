"""Finds the long values of a record and hashes their prefixes, by which repeated content is recognised.

A value is divided into blocks at fixed offsets, and a block's digest covers the value up to the block's end. So a value
that extends another has all of its digests but the last. The division is of bytes, and knows no dialect.
"""

from collections.abc import Iterator

import msgspec
from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest, xxh3_128

from trajectory.otlp.schema import Signal

MIN_VALUE_LENGTH = 1024
MIN_RECORD_LENGTHS: dict[Signal, int] = {"traces": 6144, "logs": MIN_VALUE_LENGTH}  # A log record has one message.
LARGE_VALUE_LENGTH = 32 * 1024

_SMALL_BLOCK_LENGTH, _LARGE_BLOCK_LENGTH = 1024, 8192
_FIRST_LARGE_END = LARGE_VALUE_LENGTH + _LARGE_BLOCK_LENGTH
_MESSAGE_MARKER = b"role"
_MEAN_ANCHOR_DISTANCE = 16 * 1024
_ATTRIBUTE = "KeyValue"
_CHILD_TYPES = {  # By tag. Any other field is not split, except in an `AnyValue`.
    "Span": {0x4A: _ATTRIBUTE, 0x5A: "Event"},
    "Event": {0x1A: _ATTRIBUTE},
    "LogRecord": {0x2A: "AnyValue", 0x32: _ATTRIBUTE},
    _ATTRIBUTE: {0x12: "AnyValue"},
    "AnyValue": {0x32: "KeyValueList"},
    "KeyValueList": {0x0A: _ATTRIBUTE},
}
_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_LENGTHS = {_FIXED64: 8, _FIXED32: 4}


class LongValue(msgspec.Struct, gc=False):
    start: int
    """Its offset in the record."""
    block_ends: list[int]
    """From `start`. The last is the value's length."""
    digests: list[bytes]


def hash_value(view: memoryview, start: int, end: int, seed: int) -> LongValue:
    """`seed` is secret, so that nobody can craft a collision."""
    block_ends, hasher, digests, position = list_block_ends(end - start), xxh3_128(seed=seed), [], start
    for block_end in block_ends:
        hasher.update(view[position : (position := start + block_end)])
        digests.append(hasher.digest())
    return LongValue(start, block_ends, digests)


def list_block_ends(length: int) -> list[int]:
    """Small blocks repeat less of a value's last block, and large ones take less time."""
    if length <= LARGE_VALUE_LENGTH:
        return [*range(_SMALL_BLOCK_LENGTH, length, _SMALL_BLOCK_LENGTH), length]
    return [*list_block_ends(LARGE_VALUE_LENGTH), *range(_FIRST_LARGE_END, length, _LARGE_BLOCK_LENGTH), length]


def split_at_anchors(record: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Splits after the messages that their hash selects, which are the same wherever they are in a history."""
    position = start
    for message in record[start:end].split(_MESSAGE_MARKER, (end - start) // 64)[:-1]:
        position += len(message) + len(_MESSAGE_MARKER)
        if xxh3_64_intdigest(message) % _MEAN_ANCHOR_DISTANCE < len(message) and position < end:
            yield start, (start := position)
    yield start, end


def find_long_values(record: bytes, type_name: str) -> list[tuple[int, int]]:
    """Returns their offsets. Consecutive attributes that flatten a list, from `messages.0.role` on, are one value.

    On invalid protobuf it raises DecodeError, or returns arbitrary offsets.
    """
    ranges: list[tuple[int, int]] = []
    try:
        _add_ranges(ranges, record, 0, len(record), type_name)
    except (IndexError, RecursionError) as error:
        raise DecodeError from error
    return [(start, end) for start, end in ranges if end - start >= MIN_VALUE_LENGTH]


def _add_ranges(ranges: list[tuple[int, int]], record: bytes, position: int, end: int, type_name: str) -> None:
    child_types, list_prefix = _CHILD_TYPES[type_name], b""
    while position < end:
        field_start, tag, start = position, record[position], position + 1
        if tag > 0x7F:
            tag, start = _read_varint(record, position)
        if (wire_type := tag & 7) != _LENGTH_DELIMITED:
            # The rest of a message is not split after a group, which OTLP does not use.
            position = (
                _read_varint(record, start)[1] if wire_type == _VARINT else start + _FIXED_LENGTHS.get(wire_type, end)
            )
            continue
        if (length := record[start]) <= 0x7F:
            start += 1
        elif record[start + 1] <= 0x7F:
            length, start = length - 0x80 + (record[start + 1] << 7), start + 2
        else:
            length, start = _read_varint(record, start)
        position, child_type = start + length, child_types.get(tag)
        if child_type is _ATTRIBUTE and length > 2:
            key = record[start + 2 : start + 2 + record[start + 1]]
            if list_prefix and key.startswith(list_prefix):
                ranges[-1] = ranges[-1][0], position
                continue
            if (index := key.find(b".0.")) >= 0:
                list_prefix = key[: index + 1]
                ranges.append((field_start, position))
                continue
        list_prefix = b""
        if length >= MIN_VALUE_LENGTH:
            if child_type:
                _add_ranges(ranges, record, start, position, child_type)
            elif type_name == "AnyValue":
                ranges.append((start, position))


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := data[position]) & 0x7F) << shift
        position += 1
        if byte <= 0x7F:
            return number, position
    raise DecodeError
