"""The `profiles` table: what each agent of a session ran with. It holds no text of a prompt, a tool or an attribute."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from storage.database import Connection

SAMPLE_KEY_COUNT = 65536
_MAX_CASES = 500
_MAX_CONTROLS = 1500
_RECENT_SESSION_COUNT = 500
_MIN_MARGIN_SESSIONS = 1000
_MAX_MARGIN_SECONDS = 30 * 86400

_FROM_CASES = (
    "FROM occurrences CROSS JOIN profiles "
    "WHERE issue_id = ? AND profiles.session_id = occurrences.session_id AND agent_key = ?"
)
_IS_CONTROL = "NOT EXISTS (SELECT 1 FROM occurrences WHERE issue_id = ? AND session_id = profiles.session_id)"


class ProfileRow(NamedTuple):
    session_id: str
    agent_key: str
    started_at: float
    sample_key: int
    agent_version: str | None
    features: bytes | None


class SampledSession(NamedTuple):
    session_id: str
    started_at: float
    agent_version: str | None
    features: bytes | None
    is_case: bool
    """It has the issue. The agent's other sessions are controls."""
    is_random: bool
    """It is in the uniform sample of its group, on which tests are valid. The others only make rates more precise."""
    weight: float
    """How many sessions it stands for in a rate."""


def build_agent_key(service: str | None, agent: str | None) -> str:
    return f"{service or ''} / {agent or ''}"


async def save_profiles(transaction: Connection, rows: Collection[ProfileRow], outdated_ids: Collection[str]) -> None:
    await delete_profiles(transaction, outdated_ids)
    sql = f"INSERT INTO profiles ({', '.join(ProfileRow._fields)}) VALUES {{rows}} ON CONFLICT DO NOTHING"
    await transaction.execute_values(sql, rows)


async def delete_profiles(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM profiles WHERE session_id IN ({values})", values=session_ids)


async def sample_sessions(connection: Connection, issue_id: str, agent_key: str) -> list[SampledSession]:
    """Return the issue's sessions and the agent's others, or a bounded sample of each.

    The others are those during the issue, and about as many on either side of it. The latest are all included, since
    a uniform sample may have too few of a new release.
    """
    start_time = f"(SELECT started_at {_FROM_CASES} ORDER BY {{}} LIMIT 1)"
    [(case_count, *start_times)] = await connection.execute(
        "SELECT (SELECT count(*) FROM occurrences WHERE issue_id = ?), "
        f"{start_time.format('first_occurred_at')}, {start_time.format('occurred_at DESC')}",
        *(issue_id, issue_id, agent_key, issue_id, agent_key),
    )
    if None in start_times:
        return []
    first_time, last_time = sorted(start_times)
    inner_count = await _count_sessions(connection, agent_key, first_time, last_time)
    margin_count = max(_MIN_MARGIN_SESSIONS, inner_count)
    since = await _find_time_bound(connection, agent_key, first_time, -margin_count)
    until = await _find_time_bound(connection, agent_key, last_time, margin_count)
    recent_since = max(since, await _find_time_bound(connection, agent_key, last_time, -_RECENT_SESSION_COUNT))
    control_count = inner_count - case_count
    for margin in (since, math.nextafter(first_time, -math.inf)), (math.nextafter(last_time, math.inf), until):
        control_count += await _count_sessions(connection, agent_key, *margin)
    case_limit = _compute_key_limit(case_count, _MAX_CASES)
    control_limit = _compute_key_limit(control_count, _MAX_CONTROLS)

    # Sessions that share a start time must not make the recent ones unbounded.
    if await _count_sessions(connection, agent_key, recent_since, last_time) > 2 * _RECENT_SESSION_COUNT:
        recent_since = last_time + 1
    columns = "SELECT profiles.session_id, started_at, sample_key, {0}.agent_version, features"
    is_selected = "(sample_key < ? OR started_at BETWEEN ? AND ?)"
    case_rows = await connection.execute(
        f"{columns.format('occurrences')} {_FROM_CASES} AND {is_selected}",
        *(issue_id, agent_key, case_limit, recent_since, last_time),
    )
    control_rows = await connection.execute(
        f"{columns.format('profiles')} FROM profiles WHERE agent_key = ? AND started_at BETWEEN ? AND ? "
        f"AND {is_selected} AND {_IS_CONTROL}",
        *(agent_key, since, until, control_limit, recent_since, last_time, issue_id),
    )
    return [
        SampledSession(
            *(session_id, started_at, version, features, is_case),
            is_random=sample_key < key_limit,
            weight=1 if recent_since <= started_at <= last_time else SAMPLE_KEY_COUNT / key_limit,
        )
        for rows, is_case, key_limit in ((case_rows, True, case_limit), (control_rows, False, control_limit))
        for session_id, started_at, sample_key, version, features in rows
    ]


def _compute_key_limit(session_count: int, max_count: int) -> int:
    return max(1, SAMPLE_KEY_COUNT * max_count // max(max_count, session_count))


async def _count_sessions(connection: Connection, agent_key: str, since: float, until: float) -> int:
    sql = "SELECT count(*) FROM profiles WHERE agent_key = ? AND started_at BETWEEN ? AND ?"
    [(session_count,)] = await connection.execute(sql, agent_key, since, until)
    return int(session_count)


async def _find_time_bound(connection: Connection, agent_key: str, time: float, offset: int) -> float:
    """The start of the session `offset` sessions after `time`, or before if negative, within `_MAX_MARGIN_SECONDS`."""
    limit = time + (_MAX_MARGIN_SECONDS if offset > 0 else -_MAX_MARGIN_SECONDS)
    rows = await connection.execute(
        "SELECT started_at FROM profiles WHERE agent_key = ? AND started_at > ? AND started_at < ? "
        f"ORDER BY started_at {'ASC' if offset > 0 else 'DESC'} LIMIT 1 OFFSET ?",
        *(agent_key, *sorted((time, limit)), abs(offset)),
    )
    return float(rows[0][0]) if rows else limit


async def find_smallest_readable_session(
    connection: Connection, session_ids: Iterable[str], max_size: int
) -> str | None:
    """Of `session_ids`, the smallest that has lost no spans to retention and has at most `max_size` bytes."""
    rows = await connection.execute_in(
        "SELECT sum(size), session_id FROM traces JOIN sessions ON sessions.id = session_id "
        "WHERE status = 'evaluated' AND expired_until IS NULL AND session_id IN ({values}) GROUP BY session_id",
        values=list(session_ids),
    )
    return next((session_id for size, session_id in sorted(map(tuple, rows)) if size <= max_size), None)
