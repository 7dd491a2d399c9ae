"""The bytes of a chunk: zstd over MessagePack over serialised OTLP records, without their shared prefixes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import zstandard
from msgspec.structs import replace

from trajectory.otlp.schema import Batch, Signal

Prefix = tuple[bytes | None, bytes]
"""The digest of the shorter prefix that it extends, and the bytes that it adds."""
Prefixes = dict[bytes, Prefix]
"""By digest."""


class MissingPrefixError(LookupError):
    """A record refers to a prefix that was not loaded."""


class SplitRecord(msgspec.Struct, array_like=True, gc=False):
    """Stored as an array: keep the field order."""

    length: int
    literals: list[bytes]
    digests: list[bytes]
    """Of the prefixes that go between the `literals`."""


class SplitBatch(msgspec.Struct, array_like=True):
    """A `Batch` as it is stored."""

    signal: Signal
    resource: bytes
    scope: bytes
    records: Sequence[bytes | SplitRecord]


Chunk = list[SplitBatch]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Chunk).decode
_RECORDS_PER_GROUP = 16
_DEFAULT_WINDOW_BYTES = 512 * 1024  # The window at level -1, which misses a long result that several spans have.
_LONG_WINDOW_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, window_log=25, enable_ldm=True)


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compress_fast = zstandard.ZstdCompressor(level=-1).compress  # No entropy coding, which is half the time.
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


def encode_chunk(chunk: Chunk) -> bytes:
    if len(encoded := _encode(chunk)) > _DEFAULT_WINDOW_BYTES:
        return zstandard.ZstdCompressor(compression_params=_LONG_WINDOW_PARAMETERS).compress(encoded)
    return _codecs.compress(encoded) if list_digests(chunk) else _codecs.compress_fast(encoded)


def decode_chunk(data: bytes) -> Chunk:
    return _decode(_codecs.decompress(data))


def get_decoded_size(data: bytes) -> int:
    return zstandard.frame_content_size(data)


def get_record_length(record: bytes | SplitRecord) -> int:
    return len(record) if isinstance(record, bytes) else record.length


def get_joined_length(batches: Iterable[SplitBatch]) -> int:
    return sum([get_record_length(record) for batch in batches for record in batch.records])


def list_digests(batches: Iterable[SplitBatch]) -> set[bytes]:
    return {
        digest
        for batch in batches
        for record in batch.records
        if not isinstance(record, bytes)
        for digest in record.digests
    }


def compress_prefixes(prefixes: Prefixes) -> Prefixes:
    return {digest: (parent, _codecs.compress(content)) for digest, (parent, content) in prefixes.items()}


def decompress_prefixes(
    digests: Iterable[bytes], get_stored: Callable[[bytes], Prefix | None], known: Prefixes
) -> Prefixes:
    """Returns those of `digests` and their ancestors that are stored. `known` has some that are decompressed."""
    prefixes: Prefixes = {}
    digest: bytes | None
    for digest in digests:
        while digest and digest not in prefixes:
            if (prefix := known.get(digest)) is None:
                if (stored := get_stored(digest)) is None:
                    break
                prefix = stored[0], _codecs.decompress(stored[1])
            prefixes[digest], digest = prefix, prefix[0]
    return prefixes


def join_record(record: bytes | SplitRecord, prefixes: Prefixes) -> bytes:
    if isinstance(record, bytes):
        return record
    parts = [record.literals[-1]]
    try:
        for index in range(len(record.digests) - 1, -1, -1):
            digest: bytes | None = record.digests[index]
            while digest:
                digest, content = prefixes[digest]
                parts.append(content)
            parts.append(record.literals[index])
    except KeyError:
        raise MissingPrefixError("a stored record refers to a deleted prefix") from None
    parts.reverse()
    return b"".join(parts)


class _JoinedRecords(Sequence[bytes]):
    """Joins a record at each access, so that memory follows the distinct content."""

    def __init__(self, records: Sequence[bytes | SplitRecord], prefixes: Prefixes) -> None:
        self._records, self._prefixes = records, prefixes

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        return join_record(self._records[index], self._prefixes)


class _CompressedRecords(Sequence[bytes | SplitRecord]):
    """Small groups, so that reading in any order costs little more than reading in sequence."""

    def __init__(self, records: Sequence[bytes | SplitRecord], decode_group: Callable[[bytes], Chunk]) -> None:
        self._length, self._decode_group = len(records), decode_group
        groups = (records[start : start + _RECORDS_PER_GROUP] for start in range(0, len(records), _RECORDS_PER_GROUP))
        # The copy frees the compressor's buffer, which is as large as its input.
        self._groups = [bytes(memoryview(encode_chunk([SplitBatch("traces", b"", b"", group)]))) for group in groups]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        group_index, record_index = divmod(range(self._length)[index], _RECORDS_PER_GROUP)
        return self._decode_group(self._groups[group_index])[0].records[record_index]


def compress_records(batch: SplitBatch, decode_group: Callable[[bytes], Chunk]) -> SplitBatch:
    """Returns a copy that holds its records compressed, and cannot be encoded. `decode_group` caches `decode_chunk`."""
    return replace(batch, records=_CompressedRecords(batch.records, decode_group))


def join_batch(batch: SplitBatch, prefixes: Prefixes, is_lazy: bool = False) -> Batch:
    records = (
        _JoinedRecords(batch.records, prefixes)
        if is_lazy
        else [record if type(record) is bytes else join_record(record, prefixes) for record in batch.records]
    )
    return Batch(batch.signal, batch.resource, batch.scope, records)
