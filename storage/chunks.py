"""Deduplicates a trace's records, tracks its session, and unpacks stored traces. No I/O."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import cast

import msgspec

from storage.chunk_format import (
    Chunk,
    Prefix,
    Prefixes,
    SplitBatch,
    compress_records,
    decode_chunk,
    decompress_prefixes,
    get_decoded_size,
    get_joined_length,
    join_batch,
    list_digests,
)
from storage.record_splitting import LongRecord, RecordSplitter, UnsplitChunk, hash_record
from trajectory.assembly.reader import Trace
from trajectory.otlp.schema import Signal
from trajectory.otlp.spans import MAX_PARSED_BYTES

MAX_TIMESTAMP_NS = 2**63 - 1
DEFAULT_PRECEDENCE = "~"
"""The precedence of a trace with no session id. All other precedences sort before it."""
MAX_LOG_RECORDS_PER_SPAN = 4
_MAX_CACHED_CHUNK_BYTES = 128 * 1024
_BURST_BYTES = 2**20
MAX_DECOMPRESSED_BYTES = 16 * 2**20
"""Of a trace's chunks. The records of its other chunks are held compressed."""

RankedId = tuple[str, str]
"""The precedence of a record that names a session or a user, and the id."""


class TraceFragment(msgspec.Struct):
    """The records that one batch has for one trace."""

    signal: Signal
    resource: bytes
    scope: bytes
    records: dict[bytes, bytes | LongRecord] = {}
    """By an eight-byte key that identifies a retransmitted record."""
    start: int = MAX_TIMESTAMP_NS
    session: RankedId | None = None
    """The session id with the lowest precedence value among the records."""
    user: RankedId | None = None
    """Likewise the user id. After redaction, the id is a keyed hash."""
    stored: int = 0
    pending: dict[bytes, bytes | LongRecord] = {}
    """The records that no part of the trace has. Those that remain after `add_to_trace` are refused."""


FragmentsByTrace = dict[bytes, list[TraceFragment]]
"""By trace id."""


class TraceState(msgspec.Struct):
    session_id: str
    precedence: str = DEFAULT_PRECEDENCE
    start: int = MAX_TIMESTAMP_NS
    spans: int = 0
    refused: int = 0
    size: int = 0
    record_keys: bytes = b""
    user_hash: str = ""
    user_precedence: str = DEFAULT_PRECEDENCE
    is_continued: int = 0
    """1 once its new records go to a later part."""

    def add_fragments(self, fragments: Sequence[TraceFragment], max_spans: int) -> UnsplitChunk:
        """Takes the `pending` records that it has already or has room for. Returns those to store."""
        seen_keys, keys = self._find_stored_keys(fragments), [self.record_keys]
        log_record_count = len(self.record_keys) // 8 - self.spans
        chunk: UnsplitChunk = {}
        for fragment in fragments:
            if fragment.session is not None:
                self.precedence, self.session_id = min(fragment.session, (self.precedence, self.session_id))
            if fragment.user is not None:
                self.user_precedence, self.user_hash = min(fragment.user, (self.user_precedence, self.user_hash))
            records = (
                {key: record for key, record in fragment.pending.items() if key not in seen_keys}
                if seen_keys
                else fragment.pending
            )
            seen_keys.update(records)
            capacity = (
                max_spans - self.spans
                if fragment.signal == "traces"
                else MAX_LOG_RECORDS_PER_SPAN * max_spans - log_record_count
            )
            count = 0 if self.is_continued else max(0, min(capacity, len(records)))
            fragment.stored += count
            fragment.pending = dict(islice(records.items(), count, None)) if count < len(records) else {}
            if fragment.signal == "traces":
                self.spans += count
            else:
                log_record_count += count
            if count:
                keys += islice(records, count)
                accepted_records = [*islice(records.values(), count)]
                chunk.setdefault((fragment.signal, fragment.resource, fragment.scope), []).extend(accepted_records)
                self.size += sum(map(len, accepted_records))
        self.record_keys = b"".join(keys)
        return chunk

    def _find_stored_keys(self, fragments: Sequence[TraceFragment]) -> set[bytes]:
        """Compares the keys as integers, which needs one pass over the stored keys."""
        if not self.record_keys:
            return set()
        incoming_keys = set(memoryview(b"".join([key for fragment in fragments for key in fragment.pending])).cast("Q"))
        return {
            number.to_bytes(8, sys.byteorder)
            for number in incoming_keys.intersection(memoryview(self.record_keys).cast("Q"))
        }


class StoredTrace(msgspec.Struct):
    trace_id: bytes
    start: int
    spans: int
    refused: int
    is_continued: int = 0
    chunks: list[bytes] = []
    size: int = 0
    key: int = 0
    chunk_keys: list[int] = []
    chunk_arrival_times: list[float] = []
    get_prefix: Callable[[bytes], Prefix | None] | None = None
    """Returns a compressed prefix by its digest. None if no record is split."""
    load_chunks: Callable[[], "StoredTrace"] | None = None
    """If set, `chunks` is empty, and it returns a copy that has them."""

    def ensure_loaded(self) -> "StoredTrace":
        return self.load_chunks() if self.load_chunks and self.spans else self


get_trace_order = attrgetter("start", "trace_id")


def split_at_span_limit(traces: list[StoredTrace], max_spans: float) -> tuple[list[StoredTrace], list[StoredTrace]]:
    """`traces` are in order of start. The second list has the fewest latest ones that reach `max_spans`."""
    index = len(traces)
    while index and max_spans > 0:
        index -= 1
        max_spans -= traces[index].spans
    return traces[:index], traces[index:]


class Unpacker:
    """Decodes traces. It keeps the prefixes of the last one, which the next mostly repeats. Not thread-safe."""

    def __init__(self) -> None:
        self._prefixes: Prefixes = {}
        self._decode_cached = lru_cache(maxsize=64)(decode_chunk)

    def __call__(self, traces: Iterable[StoredTrace]) -> Iterator[Trace]:
        """Decompresses in bursts. Each decompression releases the GIL too briefly for a waiting thread to acquire
        it, and resets that thread's switch interval, so evenly spaced decompressions would starve the receivers.
        """
        decoded, burst_size = [], 0
        for trace in map(StoredTrace.ensure_loaded, traces):
            split_batches, prefixes = self.decode_chunks(trace)
            size = trace.size or get_joined_length(split_batches)
            batches = [join_batch(batch, prefixes, size > MAX_PARSED_BYTES) for batch in split_batches]
            decoded.append(Trace(trace.trace_id.hex(), batches, trace.refused, bool(trace.is_continued)))
            if (burst_size := burst_size + size) >= _BURST_BYTES:
                yield from decoded
                decoded, burst_size = [], 0
        yield from decoded

    def decode_chunk(self, data: bytes) -> Chunk:
        """Caches the last small ones for compaction, which follows the evaluation. Never mutate the result."""
        return self._decode_cached(data) if get_decoded_size(data) <= _MAX_CACHED_CHUNK_BYTES else decode_chunk(data)

    def decode_chunks(self, trace: StoredTrace) -> tuple[list[SplitBatch], Prefixes]:
        batches: list[SplitBatch] = []
        decoded_size, digests, splitter, new_prefixes = 0, set[bytes](), None, Prefixes()
        decode_group = None
        for data in trace.chunks:
            chunk, decoded_size = self.decode_chunk(data), decoded_size + get_decoded_size(data)
            if trace.get_prefix:
                digests |= list_digests(chunk)
            if len(trace.chunks) > 1 and decoded_size > MAX_PARSED_BYTES:  # Release 0.1.0 stored each history whole.
                splitter = splitter or RecordSplitter()
                chunk = [split for batch in chunk for split in _split_batch(batch, splitter, new_prefixes)]
            if decoded_size > MAX_DECOMPRESSED_BYTES:
                decode_group = decode_group or lru_cache(maxsize=2)(decode_chunk)
                chunk = [compress_records(batch, decode_group) for batch in chunk]
            batches += chunk
        if trace.get_prefix:
            self._prefixes = decompress_prefixes(digests, trace.get_prefix, self._prefixes)
        return batches, self._prefixes | new_prefixes if splitter else self._prefixes


def _split_batch(batch: SplitBatch, splitter: RecordSplitter, prefixes: Prefixes) -> Chunk:
    """Returns `batch` itself if it has a split record."""
    if list_digests([batch]):
        return [batch]
    records = [hash_record(batch.signal, cast(bytes, record), 0) for record in batch.records]
    chunk, new_prefixes = splitter.split_locally({(batch.signal, batch.resource, batch.scope): records}, prefixes)
    prefixes |= new_prefixes
    return chunk
