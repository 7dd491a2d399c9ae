"""Decides which prefixes of long values are stored once and shared, and removes them from the records. No I/O.

A prefix is shared when it is seen a second time. Content that is seen once stays in its chunk, where it compresses
best. Splitting has two steps, so that one query can look up the prefixes of all the records of a request.
"""

from collections.abc import Container

import msgspec

from storage.chunk_format import Chunk, Prefixes, SplitBatch, SplitRecord
from trajectory.otlp.long_values import (
    LARGE_VALUE_LENGTH,
    MIN_RECORD_LENGTHS,
    MIN_VALUE_LENGTH,
    LongValue,
    find_long_values,
    hash_value,
    split_at_anchors,
)
from trajectory.otlp.schema import RECORD_TYPES, Signal

MAX_SEEN_DIGESTS = 2**16


class LongRecord(msgspec.Struct, gc=False):
    data: bytes
    values: list[LongValue]
    seed: int
    """Of the digests in `values`."""
    shared_counts: list[tuple[LongValue, int]] = []
    """Set by `plan_chunk`: the values or parts of values, and how many of their blocks to share."""

    def __len__(self) -> int:
        return len(self.data)


UnsplitChunk = dict[tuple[Signal, bytes, bytes], list[bytes | LongRecord]]
"""The records by signal, resource and scope."""


def hash_record(signal: Signal, record: bytes, seed: int) -> bytes | LongRecord:
    """Returns `record` if it has no long value. Invalid protobuf gives DecodeError or arbitrary values."""
    if len(record) < MIN_RECORD_LENGTHS[signal] or not (ranges := find_long_values(record, RECORD_TYPES[signal])):
        return record
    view = memoryview(record)
    return LongRecord(record, [hash_value(view, start, end, seed) for start, end in ranges], seed)


class RecordSplitter:
    """Its cache holds no text, and changes only how much is shared."""

    def __init__(self) -> None:
        self._is_stored: dict[bytes, bool] = {}
        """By the digest of each block that was seen: whether a stored prefix ended with it."""

    def plan_chunk(self, chunk: UnsplitChunk) -> list[bytes]:
        """Returns the digests to look up for `split_chunk`."""
        if len(self._is_stored) > MAX_SEEN_DIGESTS:
            self._is_stored = {}
        digests: list[bytes] = []
        for records in chunk.values():
            for record in records:
                if isinstance(record, LongRecord):
                    record.shared_counts = [item for value in record.values for item in self._plan_value(record, value)]
                    for value, _ in record.shared_counts:
                        index = len(value.digests) - 1
                        while index and not self._is_stored.get(value.digests[index]):
                            index -= 1
                        digests += value.digests[index:]  # Another replica may have stored a longer one.
        return digests

    def _plan_value(self, record: LongRecord, value: LongValue) -> list[tuple[LongValue, int]]:
        """A large value is shared at once. If it is mostly new, it may be an edited history, whose parts are known."""
        seen_count, length = self._add_digests(value.digests), value.block_ends[-1]
        if length <= LARGE_VALUE_LENGTH:
            return [(value, seen_count)]
        if seen_count and 2 * value.block_ends[seen_count - 1] >= length:
            return [(value, max(seen_count, len(value.digests) - 1))]
        ranges = split_at_anchors(record.data, value.start, value.start + length)
        *parts, last = [hash_value(memoryview(record.data), start, end, record.seed) for start, end in ranges]
        last_count = max(self._add_digests(last.digests), len(last.digests) - 1)  # The next call extends it.
        return [*((part, len(part.digests)) for part in parts), (last, last_count)]

    def _add_digests(self, digests: list[bytes]) -> int:
        """Returns how many had been seen."""
        count, is_stored = len(digests), self._is_stored
        while count and digests[count - 1] not in is_stored:
            is_stored[digests[count := count - 1]] = False
        return count

    def split_chunk(self, chunk: UnsplitChunk, stored_digests: Container[bytes], new_prefixes: Prefixes) -> Chunk:
        """Call `plan_chunk` first. Adds to `new_prefixes` those that must be stored with the result."""
        return [
            SplitBatch(
                *origin,
                [
                    record if isinstance(record, bytes) else self._split_record(record, stored_digests, new_prefixes)
                    for record in records
                ],
            )
            for origin, records in chunk.items()
        ]

    def _split_record(
        self, record: LongRecord, stored_digests: Container[bytes], new_prefixes: Prefixes
    ) -> bytes | SplitRecord:
        data, literals, digests, position = record.data, [], [], 0
        for value, shared_count in record.shared_counts:
            count, start = len(value.digests), value.start
            while count and (digest := value.digests[count - 1]) not in stored_digests and digest not in new_prefixes:
                count -= 1
            parent, end = (digest, start + value.block_ends[count - 1]) if count else (None, start)
            if (
                shared_count > count
                and (shared_end := start + value.block_ends[shared_count - 1]) - end >= MIN_VALUE_LENGTH
            ):
                new_prefixes[digest := value.digests[shared_count - 1]] = parent, data[end : (end := shared_end)]
            elif parent is None:
                continue
            self._is_stored[digest] = True
            literals.append(data[position:start])
            digests.append(digest)
            position = end
        return SplitRecord(len(data), [*literals, data[position:]], digests) if digests else data

    def split_locally(self, chunk: UnsplitChunk, stored_digests: Container[bytes]) -> tuple[Chunk, Prefixes]:
        """Both steps, for a store whose lookups are cheap. Also returns the new prefixes."""
        self.plan_chunk(chunk)
        new_prefixes: Prefixes = {}
        return self.split_chunk(chunk, stored_digests, new_prefixes), new_prefixes
