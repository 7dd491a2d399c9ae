"""The `issues` table: each issue's identity and lifecycle. Only the issue worker and a user's command write it."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

import msgspec

from storage import issue_changes
from storage.database import Connection
from storage.occurrences import KEY_COLUMNS
from storage.usage import SECONDS_PER_DAY
from trajectory.issues import OVERFLOW, IssueKey
from trajectory.values import to_text
from trajectory.versions import compare_versions

IssueStatus = Literal["open", "resolved", "muted"]

_RUNNING_VERSION_SECONDS = 3600
_MAX_OLDER_VERSIONS = 200
_MAX_DAY = 2**31 - 1


class Resolution(msgspec.Struct):
    resolved_at: float
    last_seen: float
    fixed_version: str | None
    earlier_versions: list[str]
    """The versions that were seen before `fixed_version`, which orders those whose text has no order."""

    def is_older_version(self, version: str | None) -> bool:
        if version is None or self.fixed_version is None:
            return False
        order = compare_versions(version, self.fixed_version)
        return version in self.earlier_versions if order is None else order < 0


class IssueState(msgspec.Struct):
    id: str
    key: IssueKey
    created_at: float
    resolution: Resolution | None
    """The last time that a user resolved it."""
    status: IssueStatus
    muted_at: float | None
    muted_until: float | None
    resolved_at: float | None
    regressed_at: float | None
    escalated_at: float | None
    check_at: float | None
    emptied_at: float | None
    event_count: int


_MUTABLE_COLUMNS = IssueState.__struct_fields__[3:]


async def add_issues(transaction: Connection, keys: Mapping[str, IssueKey]) -> set[str]:
    """Return the ids that were not stored before."""
    rows = await transaction.execute_values(
        f"INSERT INTO issues (id, {KEY_COLUMNS}, created_at) VALUES {{rows}} ON CONFLICT DO NOTHING RETURNING id",
        [(issue_id, *msgspec.structs.astuple(keys[issue_id]), transaction.now) for issue_id in sorted(keys)],
    )
    return {issue_id for (issue_id,) in rows}


async def try_lock_lifecycle(transaction: Connection) -> bool:
    """One replica at a time advances the issues. The lock ends with the transaction, or with a killed process."""
    return await transaction.try_lock_resource("issues")


async def load_states(connection: Connection, issue_ids: Collection[str], suffix: str = "") -> list[IssueState]:
    """An issue whose mute has ended is open. `suffix` is appended to the query."""
    rows = await connection.execute_in(
        f"SELECT id, {KEY_COLUMNS}, created_at, {', '.join(_MUTABLE_COLUMNS)} FROM issues "
        f"WHERE id IN ({{values}}) {suffix}",
        values=issue_ids,
    )
    states, key_end = [], 1 + len(IssueKey.__struct_fields__)
    for row in rows:
        created_at, resolution, *lifecycle = row[key_end:]
        resolution = resolution and msgspec.json.decode(resolution, type=Resolution)
        states.append(state := IssueState(row[0], IssueKey(*row[1:key_end]), created_at, resolution, *lifecycle))
        if state.muted_until is not None and state.muted_until <= connection.now:
            state.status, state.muted_until = "open", None
    return states


async def lock_states(transaction: Connection, issue_ids: Collection[str]) -> list[IssueState]:
    return await load_states(transaction, issue_ids, transaction.for_update)


async def save_state(transaction: Connection, state: IssueState) -> None:
    await transaction.execute(
        f"UPDATE issues SET {', '.join(f'{column} = ?' for column in _MUTABLE_COLUMNS)} WHERE id = ?",
        state.resolution and to_text(state.resolution),
        *(getattr(state, column) for column in _MUTABLE_COLUMNS[1:]),
        state.id,
    )


async def set_status(
    transaction: Connection,
    issue_id: str,
    status: IssueStatus,
    mute_seconds: float | None = None,
    fixed_version: str | None = None,
) -> bool:
    """Returns whether the issue exists. The issue worker of any `serve` process then sends `issue.resolved`.

    Without `mute_seconds`, a mute lasts until the issue escalates. `fixed_version` defaults to the agent's newest
    running version. Raises ValueError if an argument does not apply to `status`.
    """
    if mute_seconds is not None and (status != "muted" or not 0 < mute_seconds < math.inf):
        raise ValueError("a mute duration must be positive, and needs the status muted")
    if fixed_version is not None and status != "resolved":
        raise ValueError("a fixed version needs the status resolved")
    if not (states := await lock_states(transaction, [issue_id])):
        return False
    state, now = states[0], transaction.now
    if status != "resolved":
        state.resolution = None if state.status == "resolved" else state.resolution
    elif state.status != "resolved" or state.resolution is None or fixed_version:
        state.resolution, state.resolved_at = await _build_resolution(transaction, state, fixed_version), now
        state.regressed_at = None
    if status == "muted":
        state.muted_at = now
    state.status, state.muted_until = status, mute_seconds and now + mute_seconds
    await save_state(transaction, state)
    await issue_changes.request_review(transaction, [issue_id])
    return True


async def _build_resolution(connection: Connection, state: IssueState, fixed_version: str | None) -> Resolution:
    condition, arguments = _build_agent_condition(state.key)
    rows = await connection.execute(
        "SELECT agent_version, max(last_at) FROM (SELECT cohort, min(active_at) AS first_at, "
        "max(active_at) AS last_at FROM usage GROUP BY day, cohort) AS daily JOIN cohorts ON id = cohort "
        f"WHERE agent_version IS NOT NULL AND {condition} GROUP BY 1 ORDER BY min(first_at), 1",
        *arguments,
    )
    versions = [version for version, _ in rows]
    if not fixed_version and rows:
        cutoff = max(last_at for _, last_at in rows) - _RUNNING_VERSION_SECONDS
        for version in (version for version, last_at in rows if last_at >= cutoff):
            if not fixed_version or (compare_versions(version, fixed_version) or 0) >= 0:
                fixed_version = version
    earlier_versions = versions[: versions.index(fixed_version)] if fixed_version in versions else versions
    sql = "SELECT coalesce(max(occurred_at), 0) FROM occurrences WHERE issue_id = ?"
    [(last_seen,)] = await connection.execute(sql, state.id)
    return Resolution(connection.now, last_seen, fixed_version or None, earlier_versions[-_MAX_OLDER_VERSIONS:])


def _build_agent_condition(key: IssueKey) -> tuple[str, list[str]]:
    if key.signature == OVERFLOW and key.service is None:  # It has the findings of every agent.
        return "TRUE", []
    return "coalesce(service, '') = ? AND coalesce(agent, '') = ?", [key.service or "", key.agent or ""]


async def count_agent_sessions(connection: Connection, key: IssueKey, since: float, until: float = math.inf) -> int:
    """The sessions of the issue's service and agent."""
    condition, arguments = _build_agent_condition(key)
    [(session_count,)] = await connection.execute(
        "SELECT sum(sessions) FROM usage WHERE day BETWEEN ? AND ? AND active_at >= ? AND active_at < ? "
        f"AND cohort + 0 IN (SELECT id FROM cohorts WHERE {condition})",
        *(int(min(time / SECONDS_PER_DAY, _MAX_DAY)) for time in (since, until)),
        *(since, until, *arguments),
    )
    return int(session_count or 0)
