"""Finding the spans that have expired, and deleting them from a session that keeps newer ones.

A session's `horizon` is the arrival time before which its chunks are deleted.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from storage import prefixes
from storage.chunk_format import decode_chunk, get_joined_length, list_digests
from storage.database import Connection, Row
from storage.open_sessions import EvaluationWindow
from storage.trace_parts import get_part_id_range
from trajectory.otlp.schema import TRACE_ID_LENGTH

CHUNK_ARRIVAL = "coalesce(chunks.arrived_at, traces.arrived_at)"
FROM_CHUNKS = "FROM chunks JOIN traces ON traces.id = chunks.trace"
_EARLY_FRACTION = 0.01  # Content within this fraction of its lifetime expires too, so most sessions expire at once.
_LOAD_MARGIN_SECONDS = 1  # An evaluation may have loaded its chunks a little before it ended.


class ExpiredChunk(NamedTuple):
    key: int
    trace_id: bytes


async def find_horizons(
    connection: Connection, lifetime: float, window: EvaluationWindow, limit: int
) -> dict[str, float]:
    """By session, for the oldest ones that have expired chunks. A chunk is never deleted before its evaluation."""
    cutoff = connection.now - lifetime
    evaluation_offset = max(window) + _LOAD_MARGIN_SECONDS  # `wait_until` is set at each evaluation, and on opening.
    rows = await connection.execute(
        "SELECT traces.session_id, wait_until FROM traces "
        "LEFT JOIN open_sessions ON open_sessions.session_id = traces.session_id "
        "WHERE arrived_at < ? AND (wait_until IS NULL OR (arrived_at < wait_until - ? AND leased_until <= ?)) "
        "AND NOT EXISTS (SELECT 1 FROM labels WHERE labels.session_id = traces.session_id) "
        "ORDER BY arrived_at LIMIT ?",
        *(cutoff, evaluation_offset, connection.now, limit),
    )
    horizon = cutoff + lifetime * _EARLY_FRACTION
    return {
        session_id: horizon if wait_until is None else min(horizon, wait_until - evaluation_offset)
        for session_id, wait_until in rows
    }


async def find_continued_sessions(connection: Connection, horizons: Mapping[str, float]) -> set[str]:
    """Return the sessions that have a chunk newer than their horizon."""
    rows = await connection.execute_in(
        f"SELECT session_id, max({CHUNK_ARRIVAL}) {FROM_CHUNKS} WHERE session_id IN ({{values}}) GROUP BY session_id",
        values=horizons,
    )
    return {session_id for session_id, last_arrival in rows if last_arrival >= horizons[session_id]}


async def list_chunk_keys(connection: Connection, session_ids: Collection[str]) -> dict[int, str]:
    """Return the session id by chunk key."""
    sql = f"SELECT chunks.id, session_id {FROM_CHUNKS} WHERE session_id IN ({{values}}) ORDER BY trace"
    return {int(key): session_id for key, session_id in await connection.execute_in(sql, values=session_ids)}


async def load_chunks(connection: Connection, chunk_keys: Collection[int]) -> list[Row]:
    sql = "SELECT id, data FROM chunks WHERE id IN ({values}) ORDER BY trace"
    return await connection.execute_in(sql, values=chunk_keys)


async def find_expired_chunks(connection: Connection, session_id: str, horizon: float) -> set[ExpiredChunk]:
    sql = f"SELECT chunks.id, trace_id {FROM_CHUNKS} WHERE session_id = ? AND {CHUNK_ARRIVAL} < ?"
    return {ExpiredChunk(*row) for row in await connection.execute(sql, session_id, horizon)}


async def delete_chunks(transaction: Connection, session_id: str, horizon: float) -> None:
    """A trace is deleted with its last chunk. In any other trace, the deleted spans are subtracted from the counts."""
    has_newer_chunk = "EXISTS (SELECT 1 FROM chunks WHERE trace = traces.id AND chunks.arrived_at >= ?)"
    old_traces = "FROM traces WHERE session_id = ? AND arrived_at < ?"
    rows = await transaction.execute(f"SELECT id, {has_newer_chunk} {old_traces}", horizon, session_id, horizon)
    for key, is_kept in rows:
        if is_kept:
            await _trim_trace(transaction, key, horizon)
    await prefixes.release_traces(transaction, [key for key, is_kept in rows if not is_kept])
    await transaction.execute(f"DELETE FROM chunks WHERE trace IN (SELECT id {old_traces})", session_id, horizon)
    first_parts = f"SELECT trace_id {old_traces} AND is_continued = 1 AND length(trace_id) = {TRACE_ID_LENGTH}"
    for (trace_id,) in await transaction.execute(first_parts, session_id, horizon):
        await _keep_first_part(transaction, trace_id, horizon)
    await transaction.execute(f"DELETE {old_traces}", session_id, horizon)


async def _keep_first_part(transaction: Connection, trace_id: bytes, horizon: float) -> None:
    """Its empty row stays as long as a later part, since ingest and links find the parts through it."""
    sql = "SELECT min(arrived_at) FROM traces WHERE trace_id BETWEEN ? AND ? AND arrived_at >= ?"
    [(arrived_at,)] = await transaction.execute(sql, *get_part_id_range(trace_id), horizon)
    if arrived_at is not None:
        sql = "UPDATE traces SET spans = 0, refused = 0, size = 0, record_keys = ?, arrived_at = ? WHERE trace_id = ?"
        await transaction.execute(sql, b"", arrived_at, trace_id)


async def _trim_trace(transaction: Connection, trace_key: int, horizon: float) -> None:
    span_count, size, digests = 0, 0, set[bytes]()
    for (data,) in await transaction.execute(
        "DELETE FROM chunks WHERE trace = ? AND coalesce(arrived_at, 0) < ? RETURNING data", trace_key, horizon
    ):
        digests |= list_digests(chunk := decode_chunk(data))
        batches = [batch for batch in chunk if batch.signal == "traces"]
        span_count, size = span_count + sum(len(batch.records) for batch in batches), size + get_joined_length(batches)
    await transaction.execute(
        "UPDATE traces SET spans = spans - ?, size = size - ?, record_keys = substr(record_keys, ?), "
        "arrived_at = (SELECT min(chunks.arrived_at) FROM chunks WHERE trace = traces.id) WHERE id = ?",
        *(span_count, size, 8 * span_count + 1, trace_key),
    )
    if digests:
        for (data,) in await transaction.execute("SELECT data FROM chunks WHERE trace = ?", trace_key):
            digests -= list_digests(decode_chunk(data))
        await prefixes.release_digests(transaction, trace_key, digests)
