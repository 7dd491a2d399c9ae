"""The `feedback` table: ratings without their text, for filters and for sessions whose spans have expired."""

import hashlib
from collections.abc import Collection, Iterable

import msgspec

from storage.chunks import MAX_TIMESTAMP_NS
from storage.database import Connection
from trajectory.feedback import Feedback, select_current
from trajectory.model import Session
from trajectory.otlp.schema import TRACE_ID_LENGTH

_COLUMNS = "trace_id, target, name, time_ns, value, outcome"


async def save_feedback(transaction: Connection, sessions: Iterable[Session]) -> None:
    """Keeps the ratings of the traces that `sessions` do not hold."""
    rows = [
        (
            session.id,
            _compute_digest(rating),
            *rating.key,
            min(rating.time, MAX_TIMESTAMP_NS),
            rating.value,
            rating.outcome,
        )
        for session in sessions
        if session.feedback
        for rating in select_current(session.feedback)
    ]
    await transaction.execute_values(
        f"INSERT INTO feedback (session_id, digest, {_COLUMNS}) VALUES {{rows}} ON CONFLICT (session_id, digest) "
        "DO UPDATE SET time_ns = excluded.time_ns, value = excluded.value, outcome = excluded.outcome",
        rows,
    )


def _compute_digest(rating: Feedback) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(rating.key), digest_size=8).digest()


async def load_feedback(connection: Connection, session_id: str) -> list[Feedback]:
    rows = await connection.execute(f"SELECT {_COLUMNS} FROM feedback WHERE session_id = ?", session_id)
    return [
        Feedback(trace_id=trace_id, target=target, name=name, time=time, value=value, outcome=outcome)
        for trace_id, target, name, time, value, outcome in rows
    ]


async def delete_session_feedback(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM feedback WHERE session_id IN ({values})", values=session_ids)


async def delete_trace_feedback(transaction: Connection, session_id: str, trace_ids: Iterable[bytes]) -> None:
    sql = "DELETE FROM feedback WHERE session_id = ? AND trace_id IN ({values})"
    await transaction.execute_in(sql, session_id, values=[trace_id.hex() for trace_id in trace_ids])


async def find_last_trace(connection: Connection, session_id: str) -> bytes | None:
    sql = "SELECT trace_id FROM traces WHERE session_id = ? AND spans > 0 ORDER BY start_ns DESC LIMIT 1"
    return next((trace_id[:TRACE_ID_LENGTH] for (trace_id,) in await connection.execute(sql, session_id)), None)
