"""Lists of session ids for commands that read a sidecar's database. A closed session has no row in `open_sessions`."""

from collections.abc import Collection

import msgspec

from storage.database import Connection
from storage.search import Scope

_FROM_CLOSED_SESSIONS = "FROM sessions WHERE NOT EXISTS (SELECT 1 FROM open_sessions WHERE session_id = sessions.id)"
_NOT_QUARANTINED = "NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session_id AND status = 'quarantined')"
_HAS_CALLS = "EXISTS (SELECT 1 FROM usage WHERE usage.session_id = traces.session_id AND llm_calls + tool_calls > 0)"
_HAS_SERVICE = "EXISTS (SELECT 1 FROM sessions WHERE sessions.id = traces.session_id AND service = ?)"
_TRACES_PER_PAGE = 1000


async def list_sessions_in_scope(connection: Connection, scope: Scope) -> list[str]:
    """Newest first."""
    condition, arguments = scope.build_condition()
    sql = f"SELECT id {_FROM_CLOSED_SESSIONS} AND {condition} ORDER BY active_at DESC"
    return [session_id for (session_id,) in await connection.execute(sql, *arguments)]


async def load_evaluation_times(connection: Connection, session_ids: Collection[str]) -> dict[str, float]:
    rows = await connection.execute_in(
        f"SELECT id, evaluated_at {_FROM_CLOSED_SESSIONS} AND id IN ({{values}})", values=session_ids
    )
    return {str(session_id): timestamp for session_id, timestamp in rows}


async def list_closed_session_ids(
    connection: Connection, limit: int, has_calls: bool, service: str | None = None
) -> list[str]:
    """Return the closed sessions with the newest traces, of `service` if given.

    `has_calls` selects those with a model or tool call, or those without. A trace with only log records is ignored.
    """
    sql = (
        f"SELECT id, session_id FROM traces WHERE id < ? AND spans > 0 AND {'' if has_calls else 'NOT '}{_HAS_CALLS} "
        f"AND {_NOT_QUARANTINED} AND NOT EXISTS (SELECT 1 FROM open_sessions WHERE session_id = traces.session_id) "
        f"{'' if service is None else f'AND {_HAS_SERVICE}'} ORDER BY id DESC LIMIT ?"
    )
    service_parameters = () if service is None else (service,)
    session_ids: dict[str, None] = {}
    before, page_size = 2**63 - 1, min(limit, _TRACES_PER_PAGE)
    while len(session_ids) < limit and (rows := await connection.execute(sql, before, *service_parameters, page_size)):
        session_ids |= dict.fromkeys(session_id for _, session_id in rows)
        before = rows[-1][0]
    return list(session_ids)[:limit]


async def list_open_session_ids(connection: Connection, limit: int) -> list[str]:
    """Return the largest open sessions, which are the most likely to be an agent's and to be complete."""
    size = "SELECT coalesce(sum(size), 0) FROM traces WHERE traces.session_id = open_sessions.session_id"
    sql = f"SELECT session_id FROM open_sessions WHERE {_NOT_QUARANTINED} ORDER BY ({size}) DESC LIMIT ?"
    return [session_id for (session_id,) in await connection.execute(sql, limit)] if limit > 0 else []


async def load_distinct_names(connection: Connection, limit: int) -> set[tuple[str | None, str | None, frozenset[str]]]:
    """Each combination of service, agent and called tools among the `limit` sessions that were evaluated last."""
    rows = await connection.execute(
        "SELECT DISTINCT cohorts.service, cohorts.agent, latest.tools "
        "FROM (SELECT id, tools FROM sessions ORDER BY evaluated_at DESC LIMIT ?) AS latest "
        "JOIN usage ON usage.session_id = latest.id JOIN cohorts ON cohorts.id = usage.cohort",
        limit,
    )
    return {(service, agent, frozenset(msgspec.json.decode(tools))) for service, agent, tools in rows}
