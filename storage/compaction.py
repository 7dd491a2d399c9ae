"""Merges the small chunks of an evaluated session's traces, which then compress together."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from storage.chunk_format import encode_chunk
from storage.chunks import StoredTrace, Unpacker
from storage.database import Connection
from storage.expiry import FROM_CHUNKS

_MIN_MERGED_CHUNKS = 3
_MAX_MERGED_BYTES = 16 * 2**20  # A chunk is forwarded in one request.
_MAX_ARRIVAL_SPREAD_SECONDS = 300  # A merged chunk expires with its oldest source chunk.


class Compaction(NamedTuple):
    session_id: str
    trace_key: int
    chunk_keys: list[int]
    data: bytes
    arrived_at: float


def plan_compactions(
    session_id: str, traces: list[StoredTrace], max_merged_key: float, unpacker: Unpacker
) -> list[Compaction]:
    """Chunks after `max_merged_key` are not merged: they are not yet forwarded, or more may follow."""
    return [
        Compaction(
            session_id,
            trace.key,
            trace.chunk_keys,
            encode_chunk([batch for data in trace.chunks for batch in unpacker.decode_chunk(data)]),
            min(trace.chunk_arrival_times),
        )
        for trace in traces
        if len(trace.chunks) >= _MIN_MERGED_CHUNKS and _can_merge(trace, max_merged_key)
    ]


def _can_merge(trace: StoredTrace, max_merged_key: float) -> bool:
    spread = max(trace.chunk_arrival_times) - min(trace.chunk_arrival_times)
    is_small = trace.size <= _MAX_MERGED_BYTES
    return is_small and trace.chunk_keys[-1] <= max_merged_key and spread <= _MAX_ARRIVAL_SPREAD_SECONDS


async def save_compactions(
    transaction: Connection, compactions: Iterable[Compaction], session_ids: Collection[str]
) -> None:
    """Saves those of `session_ids`, whose locks and leases the caller holds, unless a chunk has left the session.

    A merged chunk takes the key of the last one, so a reader that iterates in key order misses nothing.
    """
    compactions = [item for item in compactions if item.session_id in session_ids]
    rows = await transaction.execute_in(
        f"SELECT chunks.id, session_id {FROM_CHUNKS} WHERE chunks.id IN ({{values}})",
        values=[key for item in compactions for key in item.chunk_keys],
    )
    sessions_by_chunk = {int(key): session_id for key, session_id in rows}
    valid = [item for item in compactions if {*map(sessions_by_chunk.get, item.chunk_keys)} == {item.session_id}]
    await transaction.execute_in(
        "DELETE FROM chunks WHERE id IN ({values})", values=[key for item in valid for key in item.chunk_keys]
    )
    await transaction.execute_values(
        "INSERT INTO chunks (id, trace, data, arrived_at) VALUES {rows}",
        [(item.chunk_keys[-1], item.trace_key, item.data, item.arrived_at) for item in valid],
    )
