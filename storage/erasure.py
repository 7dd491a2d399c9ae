"""Deleting sessions and their content from every table, for retention and for `forget`."""

import math
from collections.abc import Collection

from storage import checkpoints, expired_attributes, gate_runs, occurrences, outbox, prefixes, scores
from storage.database import Connection
from storage.expiry import FROM_CHUNKS
from storage.full_text import documents
from storage.schema import ORIGIN_TABLES, SESSION_TABLES
from storage.usage import SessionCounts
from trajectory.values import to_text

_NOT_OPEN = "NOT EXISTS (SELECT 1 FROM open_sessions WHERE open_sessions.session_id = {0})"
_NOT_LABELLED = "NOT EXISTS (SELECT 1 FROM labels WHERE labels.session_id = {0})"
_MAY_EXPIRE = f"{_NOT_OPEN} AND {_NOT_LABELLED}"
_TRACE_BYTES = " + ".join(
    f"(SELECT coalesce(sum(length(data)), 0) FROM {source} WHERE trace = traces.id)"
    for source in ("chunks", "prefix_references JOIN prefixes USING (digest)")
)


async def get_oldest_arrival_time(connection: Connection) -> float:
    """Of the content that may be deleted. Infinite if there is none."""
    sql = f"SELECT arrived_at FROM traces WHERE {_MAY_EXPIRE.format('traces.session_id')} ORDER BY arrived_at LIMIT 1"
    return next((arrived_at for (arrived_at,) in await connection.execute(sql)), math.inf)


async def select_oldest_sessions(connection: Connection, size: int, limit: int) -> set[str]:
    """Return the fewest oldest sessions whose content totals at least `size` bytes.

    Content that traces share counts for each, so the caller may have to repeat the deletion.
    """
    oldest = await connection.execute(
        f"SELECT session_id FROM traces WHERE {_MAY_EXPIRE.format('traces.session_id')} ORDER BY arrived_at LIMIT ?",
        limit,
    )
    rows = await connection.execute_in(
        f"SELECT session_id, min(arrived_at), sum({_TRACE_BYTES}) FROM traces WHERE session_id IN ({{values}}) "
        "GROUP BY session_id",
        values={session_id for (session_id,) in oldest},
    )
    selected_ids = set()
    for session_id, _, session_size in sorted(rows, key=lambda row: row[1]):
        if size > 0:
            selected_ids.add(session_id)
        size -= int(session_size)
    return selected_ids


async def find_expired_sessions(connection: Connection, cutoff: float, limit: int) -> set[str]:
    rows = await connection.execute(
        f"SELECT id FROM sessions WHERE evaluated_at < ? AND {_MAY_EXPIRE.format('sessions.id')} "
        "AND NOT EXISTS (SELECT 1 FROM outbox WHERE session_id = sessions.id AND state = 'pending') "
        "ORDER BY evaluated_at LIMIT ?",
        *(cutoff, limit),
    )
    return {session_id for (session_id,) in rows}


async def delete_content(transaction: Connection, session_ids: Collection[str]) -> None:
    """Delete the spans and all text that quotes them. Names, counts, findings and scores are kept."""
    await _delete_chunks(transaction, session_ids)
    await documents.delete_words(transaction, session_ids)
    await transaction.execute_in("DELETE FROM traces WHERE session_id IN ({values})", values=session_ids)
    await transaction.execute_in(
        "UPDATE findings SET evidence = '[]', expired_at = ? WHERE session_id IN ({values})",
        transaction.now,
        values=session_ids,
    )
    # If the session continues, its next evaluation sees only new spans, none of which has been counted.
    await transaction.execute_in(
        "UPDATE sessions SET tally = ?, expired_until = evaluated_at WHERE id IN ({values})",
        to_text(SessionCounts()),
        values=session_ids,
    )
    await scores.delete_content(transaction, session_ids)
    await checkpoints.delete_checkpoints(transaction, session_ids)


async def find_partly_expired_sessions(connection: Connection, session_ids: Collection[str]) -> set[str]:
    """Return the sessions whose earlier turns have expired. A reply may refer to a call that is no longer stored."""
    rows = await connection.execute_in(
        "SELECT id FROM sessions WHERE expired_until IS NOT NULL AND id IN ({values})", values=session_ids
    )
    return {session_id for (session_id,) in rows}


async def delete_sessions(transaction: Connection, session_ids: Collection[str]) -> None:
    """Delete the sessions from every table in SESSION_TABLES."""
    await gate_runs.lock_runs(transaction)  # A digest is deleted with the last of its session and its gate cases.
    await _delete_chunks(transaction, session_ids)
    await documents.delete_words(transaction, session_ids)
    await occurrences.delete_occurrences(transaction, session_ids)
    for table in SESSION_TABLES:
        if table != "expired_attributes":
            await transaction.execute_in(f"DELETE FROM {table} WHERE session_id IN ({{values}})", values=session_ids)
    await transaction.execute_in("DELETE FROM sessions WHERE id IN ({values})", values=session_ids)
    await expired_attributes.delete_unreferenced_digests(transaction, session_ids)


async def delete_unused_cohorts(transaction: Connection) -> None:
    await transaction.lock_table("cohorts")  # An evaluation may be about to commit a use of one.
    await transaction.execute("DELETE FROM cohorts WHERE id NOT IN (SELECT DISTINCT cohort FROM usage)")


async def delete_webhook_digests(transaction: Connection, cutoff: float) -> None:
    await transaction.execute(
        "DELETE FROM outbox WHERE session_id IS NULL AND state != 'pending' AND due_at < ?", cutoff
    )


async def is_session_referenced(connection: Connection, session_id: str) -> bool:
    """Whether any table refers to `session_id`. A gate run can refer to a session from a file, or an expired one."""
    columns = [(table, "session_id") for table in SESSION_TABLES] + [(table, "origin") for table in ORIGIN_TABLES]
    condition = " OR ".join(f"EXISTS (SELECT 1 FROM {table} WHERE {column} = ?)" for table, column in columns)
    return bool(await connection.execute(f"SELECT 1 WHERE {condition}", *[session_id] * len(columns)))


async def erase_sessions(transaction: Connection, session_ids: Collection[str]) -> None:
    """Also deletes derived gate cases and digests. The other deliveries of an unsent digest become pending again."""
    await transaction.lock_sessions(session_ids)
    traces = await transaction.execute_in(
        "SELECT trace_id FROM traces WHERE session_id IN ({values})", values=session_ids
    )
    await gate_runs.erase_cases(transaction, {*session_ids, *(trace_id.hex() for (trace_id,) in traces)})
    await outbox.lock_pending_deliveries(transaction, session_ids)
    rows = await transaction.execute_in(
        "SELECT DISTINCT outcome FROM outbox WHERE state = 'folded' AND session_id IN ({values})", values=session_ids
    )
    digest_ids = [digest for (digest,) in rows]
    await transaction.execute_in(
        "UPDATE outbox SET state = 'pending', outcome = NULL WHERE state = 'folded' "
        "AND outcome IN (SELECT id FROM outbox WHERE state = 'pending' AND id IN ({values}))",
        values=digest_ids,
    )
    await transaction.execute_in("DELETE FROM outbox WHERE id IN ({values})", values=digest_ids)
    await delete_sessions(transaction, session_ids)


async def delete_one_row(transaction: Connection, session_id: str) -> bool:
    """For a full disk: delete a chunk of the session, or else its newest prefix. Returns whether there was one."""
    await transaction.lock_sessions([session_id])
    chunk_key = f"SELECT chunks.id {FROM_CHUNKS} WHERE session_id = ? LIMIT 1"
    if await transaction.execute(f"DELETE FROM chunks WHERE id = ({chunk_key}) RETURNING id", session_id):
        return True
    rows = await transaction.execute(
        "SELECT trace, digest FROM prefix_references JOIN prefixes USING (digest) "
        "WHERE trace IN (SELECT id FROM traces WHERE session_id = ?) ORDER BY prefixes.id DESC LIMIT 1",
        session_id,
    )
    for trace_key, digest in rows:
        await prefixes.release_digests(transaction, trace_key, [digest])
    return bool(rows)


async def _delete_chunks(transaction: Connection, session_ids: Collection[str]) -> None:
    rows = await transaction.execute_in("SELECT id FROM traces WHERE session_id IN ({values})", values=session_ids)
    trace_keys = [key for (key,) in rows]
    await transaction.execute_in("DELETE FROM chunks WHERE trace IN ({values})", values=trace_keys)
    await prefixes.release_traces(transaction, trace_keys)
