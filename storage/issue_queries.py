"""Reading issues. Counts are aggregated from `occurrences`, and times are those of the faulty steps."""

import math
from collections import Counter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from storage import issues
from storage.database import Connection, Row
from storage.issues import IssueState, IssueStatus
from storage.search import Condition, Scope
from storage.usage import SECONDS_PER_DAY
from trajectory.findings import SEVERITIES, Severity

_SECONDS_PER_HOUR = 3600
_HOURLY_TREND_SECONDS = 2 * SECONDS_PER_DAY
_MIN_TREND_BUCKETS = 24
_MAX_TREND_BUCKETS = 90
_TOTALS = "count(*), max(severity_rank), min(first_occurred_at), max(occurred_at)"

Time = TypeVar("Time")


class IssueFields(msgspec.Struct, Generic[Time], kw_only=True):
    """`first_seen` and `last_seen` are None if `session_count` is 0."""

    id: str
    title: str
    status: IssueStatus
    severity: Severity
    """The highest of its sessions."""
    detector: str
    subject: str
    service: str | None
    agent: str | None
    session_count: int
    first_seen: Time | None
    last_seen: Time | None
    first_version: str | None
    last_version: str | None
    muted_until: Time | None
    """If `status` is `muted`, None means until it escalates."""
    resolved_at: Time | None
    fixed_version: str | None
    regressed_at: Time | None
    escalated_at: Time | None


class Issue(IssueFields[float]):
    """Times are Unix seconds."""


class IssuePage(NamedTuple):
    issues: list[Issue]
    total: int
    """The number of issues that have the requested status."""
    status_counts: Counter[IssueStatus]


class TrendBucket(NamedTuple):
    since: float
    until: float
    session_count: int


class IssueDetails(NamedTuple):
    issue: Issue
    user_count: int
    """Distinct user ids. Sessions with none are not counted."""
    agent_session_count: int
    """All sessions of its service and agent since it was first seen."""
    share: float
    trend: list[TrendBucket]
    """Oldest first, by hour or by day."""


class _Totals(NamedTuple):
    session_count: int
    severity_rank: int | None
    first_seen: float | None
    last_seen: float | None


def _build_occurrence_condition(scope: Scope) -> Condition:
    clauses = {"occurred_at >= ?": scope.since, "first_occurred_at < ?": scope.until}
    clauses_with_version = clauses | {"coalesce(agent_version, '') = ?": scope.agent_version}
    present = {sql: value for sql, value in clauses_with_version.items() if value is not None}
    return " AND ".join(present) or "TRUE", [*present.values()]


async def list_issues(
    connection: Connection, status: IssueStatus | None, scope: Scope | None = None, limit: int = 50, offset: int = 0
) -> IssuePage:
    """The issues that have a session in `scope`, by severity and then by the number of those sessions."""
    scope = scope or Scope()
    condition, arguments = _build_occurrence_condition(scope)
    sql = f"SELECT issue_id, {_TOTALS} FROM occurrences WHERE {condition} GROUP BY issue_id"
    totals = {issue_id: _Totals(*values) for issue_id, *values in await connection.execute(sql, *arguments)}
    states = [
        state
        for state in await issues.load_states(connection, totals)
        if scope.service in (None, state.key.service or "") and scope.agent in (None, state.key.agent or "")
    ]
    selected = [state for state in states if status in (None, state.status)]
    selected.sort(key=lambda state: (-(totals[state.id].severity_rank or 0), -totals[state.id].session_count, state.id))
    versions = await _load_versions(connection, [state.id for state in selected[offset : offset + limit]])
    page = [_build_issue(state, totals[state.id], versions[state.id]) for state in selected if state.id in versions]
    return IssuePage(page, len(selected), Counter(state.status for state in states))


async def load_issue(connection: Connection, issue_id: str) -> Issue | None:
    states = await issues.load_states(connection, [issue_id])
    return await summarize_issue(connection, states[0]) if states else None


async def summarize_issue(connection: Connection, state: IssueState) -> Issue:
    [totals] = await connection.execute(f"SELECT {_TOTALS} FROM occurrences WHERE issue_id = ?", state.id)
    versions = await _load_versions(connection, [state.id])
    return _build_issue(state, _Totals(*totals), versions.get(state.id, (None, None)))


async def _load_versions(connection: Connection, issue_ids: list[str]) -> dict[str, Row]:
    """The versions of the first and the last fault, by issue id."""
    version = "SELECT agent_version FROM occurrences WHERE issue_id = issues.id ORDER BY {} LIMIT 1"
    columns = f"id, ({version.format('first_occurred_at')}), ({version.format('occurred_at DESC')})"
    rows = await connection.execute_in(f"SELECT {columns} FROM issues WHERE id IN ({{values}})", values=issue_ids)
    return {row[0]: row[1:] for row in rows}


def _build_issue(state: IssueState, totals: _Totals, versions: Row) -> Issue:
    first_version, last_version = versions
    key, is_resolved = state.key, state.status == "resolved"
    return Issue(
        id=state.id,
        title=key.title,
        status=state.status,
        severity=SEVERITIES[totals.severity_rank or 0],
        detector=key.detector,
        subject=key.subject,
        service=key.service,
        agent=key.agent,
        session_count=totals.session_count,
        first_seen=totals.first_seen,
        last_seen=totals.last_seen,
        first_version=first_version,
        last_version=last_version,
        muted_until=state.muted_until,
        resolved_at=state.resolved_at if is_resolved else None,
        fixed_version=state.resolution.fixed_version if state.resolution else None,
        regressed_at=state.regressed_at,
        escalated_at=state.escalated_at,
    )


async def load_issue_details(connection: Connection, issue_id: str) -> IssueDetails | None:
    if not (states := await issues.load_states(connection, [issue_id])):
        return None
    issue = await summarize_issue(connection, states[0])
    if issue.first_seen is None or issue.last_seen is None:
        return IssueDetails(issue, 0, 0, 0, [])
    [(user_count,)] = await connection.execute(
        "SELECT count(*) FROM (SELECT DISTINCT user_hash FROM occurrences WHERE issue_id = ? "
        "AND user_hash IS NOT NULL) AS users",
        issue_id,
    )
    traffic = max(issue.session_count, await issues.count_agent_sessions(connection, states[0].key, issue.first_seen))
    trend = await _load_trend(connection, issue_id, issue.first_seen, issue.last_seen)
    return IssueDetails(issue, user_count, traffic, issue.session_count / traffic, trend)


async def _load_trend(connection: Connection, issue_id: str, first_seen: float, last_seen: float) -> list[TrendBucket]:
    """The trend ends now, unless the issue's last session would then be outside it."""
    end = connection.now if 0 < connection.now - last_seen < (_MAX_TREND_BUCKETS - 1) * SECONDS_PER_DAY else last_seen
    size = _SECONDS_PER_HOUR if end - first_seen < _HOURLY_TREND_SECONDS else SECONDS_PER_DAY
    last_index = math.floor(end / size)
    bucket_count = min(_MAX_TREND_BUCKETS, max(_MIN_TREND_BUCKETS, last_index - math.floor(first_seen / size) + 1))
    starts = [float(index * size) for index in range(last_index - bucket_count + 1, last_index + 1)]
    count = "(SELECT count(*) FROM occurrences WHERE issue_id = ? AND occurred_at >= ? AND occurred_at < ?)"
    arguments: list[Any] = [value for start in starts for value in (issue_id, start, start + size)]
    [counts] = await connection.execute(f"SELECT {', '.join([count] * bucket_count)}", *arguments)
    return [TrendBucket(start, start + size, count) for start, count in zip(starts, counts, strict=True)]


async def list_session_ids(
    connection: Connection, issue_id: str, limit: int, offset: int = 0, scope: Scope | None = None
) -> list[str]:
    """The session with the latest fault first."""
    condition, arguments = _build_occurrence_condition(scope or Scope())
    rows = await connection.execute(
        f"SELECT session_id FROM occurrences WHERE issue_id = ? AND {condition} "
        "ORDER BY occurred_at DESC, session_id DESC LIMIT ? OFFSET ?",
        *(issue_id, *arguments, limit, offset),
    )
    return [session_id for (session_id,) in rows]
