"""The `occurrences` table: the sessions of each issue. Writing it changes no row that two sessions share."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from storage import issue_changes
from storage.database import Connection
from storage.issue_changes import Fault
from trajectory.findings import Finding, get_severity_rank
from trajectory.issues import OVERFLOW, IssueKey
from trajectory.values import to_text

MAX_ISSUES = 2500
MAX_SIGNATURES_PER_TOOL = 25
_CRITICAL_LIMIT_FACTOR = 2  # Lesser issues cannot take the capacity that a critical one needs.


class _Occurrence(NamedTuple):
    issue_id: str
    session_id: str
    severity_rank: int
    first_occurred_at: float
    occurred_at: float
    agent_version: str | None
    user_hash: str | None
    reported_at: float = 0
    endpoints: str = "[]"


class Report(NamedTuple):
    """A finding of a live evaluation, and the webhooks whose `where` it matches."""

    session_id: str
    finding: Finding
    endpoints: list[str]
    is_new: bool
    """It is a new fault, or more severe than before."""


_MAX_DATED_TRACES = 64  # So that the cost of an evaluation does not grow with its session.
_COLUMNS = ", ".join(_Occurrence._fields)
KEY_COLUMNS = ", ".join(IssueKey.__struct_fields__)


async def assign_issues(
    transaction: Connection, findings: Collection[Finding], provisional_ids: Container[str] = ()
) -> None:
    """Set each finding's `issue_id`, and queue the issues that do not exist.

    `provisional_ids` are the findings whose session lacks the span that may name the agent. With no agent,
    they join the same issue of a named agent. Otherwise each long turn would open and close an issue of its own.
    """
    keys = [IssueKey.from_finding(finding) for finding in findings]
    for finding, key in zip(findings, keys, strict=True):
        finding.issue_id = key.id
    issue_ids = {finding.issue_id for finding in findings}
    sql = "SELECT id FROM issues WHERE emptied_at IS NULL AND id IN ({values})"  # An empty one may soon be deleted.
    if len(await transaction.execute_in(sql, values=issue_ids)) == len(issue_ids):
        return
    # The queue is read first, since the worker moves its rows to `issues`.
    known_keys, new_keys = await issue_changes.load_new_issues(transaction), {}
    rows = await transaction.execute(f"SELECT id, {KEY_COLUMNS} FROM issues WHERE emptied_at IS NULL")
    known_keys |= {issue_id: IssueKey(*fields) for issue_id, *fields in rows}
    signature_counts = Counter(_get_tool_key(key) for key in known_keys.values() if key.signature)
    for finding, key in zip(findings, keys, strict=True):
        if key.id not in known_keys and key.agent is None and finding.id in provisional_ids:
            key = next((known for known in known_keys.values() if replace(known, agent=None) == key), key)
        if key.id not in known_keys:
            factor = _CRITICAL_LIMIT_FACTOR if finding.severity == "critical" else 1
            if signature_counts[_get_tool_key(key)] >= MAX_SIGNATURES_PER_TOOL * factor:
                key = _get_tool_key(key)
            if key.id not in known_keys and len(known_keys) >= MAX_ISSUES * factor:
                key = IssueKey(None, None, key.detector, "", OVERFLOW)
        finding.issue_id = key.id
        if key.id not in known_keys:
            known_keys[key.id] = new_keys[key.id] = key
            signature_counts[_get_tool_key(key)] += bool(key.signature)
    await issue_changes.add_new_issues(transaction, new_keys)


def _get_tool_key(key: IssueKey) -> IssueKey:
    return replace(key, signature=OVERFLOW, error_type="")


async def replace_occurrences(
    transaction: Connection, findings_by_session: Mapping[str, list[Finding]], source_id: str | None = None
) -> None:
    """`source_id` is the session from which some of the findings are being moved."""
    inherited = await _load_occurrences(transaction, [source_id] if source_id else [])
    rows = await transaction.execute_in(
        f"DELETE FROM occurrences WHERE session_id IN ({{values}}) RETURNING {_COLUMNS}", values=findings_by_session
    )
    previous = {(row[0], row[1]): _Occurrence(*row) for row in rows}
    user_rows = await transaction.execute_in(
        "SELECT session_id, user_hash FROM session_users WHERE user_hash <> '' AND session_id IN ({values})",
        values=[session_id for session_id, findings in findings_by_session.items() if findings],
    )
    users = {row[0]: row[1] for row in user_rows}
    current: dict[tuple[str, str], _Occurrence] = {}
    for session_id, findings in findings_by_session.items():
        for finding in findings:
            if finding.issue_id is None:  # It is older than the migration, and not yet grouped.
                continue
            key = finding.issue_id, session_id
            rank, times = get_severity_rank(finding.severity), (finding.first_occurred_at, finding.occurred_at)
            if other := current.get(key):
                rank = max(rank, other.severity_rank)
                times = min(times[0], other.first_occurred_at), max(times[1], other.occurred_at)
            candidates = filter(None, (previous.get(key), inherited.get((finding.issue_id, source_id or ""))))
            report = max(((row.reported_at, row.endpoints) for row in candidates), default=(0.0, "[]"))
            current[key] = _Occurrence(*key, rank, *times, finding.agent_version, users.get(session_id), *report)
    await transaction.execute_values(f"INSERT INTO occurrences ({_COLUMNS}) VALUES {{rows}}", current.values())
    reduced_ids = {
        row.issue_id
        for key, row in previous.items()
        if key not in current or current[key].severity_rank < row.severity_rank
    }
    await issue_changes.request_review(transaction, reduced_ids)


async def _load_occurrences(connection: Connection, session_ids: Collection[str]) -> dict[tuple[str, str], _Occurrence]:
    sql = f"SELECT {_COLUMNS} FROM occurrences WHERE session_id IN ({{values}})"
    return {(row[0], row[1]): _Occurrence(*row) for row in await connection.execute_in(sql, values=session_ids)}


async def report_faults(transaction: Connection, reports: Collection[Report]) -> None:
    """Queue the `reports` that may cause an alert. What only `backfill` or the upgrade found causes none."""
    stored = await _load_occurrences(transaction, session_ids := {report.session_id for report in reports})
    arrivals = await transaction.execute_in(
        "SELECT id, (SELECT coalesce(max(arrived_at), 0) FROM (SELECT arrived_at FROM traces "
        f"WHERE session_id = sessions.id ORDER BY start_ns DESC LIMIT {_MAX_DATED_TRACES}) AS latest) "
        "FROM sessions WHERE id IN ({values})",
        values=session_ids,
    )
    arrival_times, faults, updated = {row[0]: row[1] for row in arrivals}, [], {}
    for session_id, finding, endpoints, is_new in reports:
        if (row := stored.get(key := (finding.issue_id or "", session_id))) is None:  # It is labelled Wrong.
            continue
        known_endpoints = msgspec.json.decode(row.endpoints, type=set[str])
        if is_new or (row.reported_at and not known_endpoints.issuperset(endpoints)):
            reported_at = transaction.now if is_new else row.reported_at
            all_endpoints = to_text(sorted(known_endpoints.union(endpoints)))
            stored[key] = updated[key] = row._replace(reported_at=reported_at, endpoints=all_endpoints)
            details = get_severity_rank(finding.severity), finding.occurred_at, finding.agent_version, endpoints
            faults.append((row.issue_id, Fault(*details, reported_at, arrival_times.get(session_id, 0), is_new)))
    await transaction.execute_values(
        f"INSERT INTO occurrences ({_COLUMNS}) VALUES {{rows}} ON CONFLICT (issue_id, session_id) "
        "DO UPDATE SET reported_at = excluded.reported_at, endpoints = excluded.endpoints",
        updated.values(),
    )
    await issue_changes.add_faults(transaction, faults)


async def delete_occurrences(transaction: Connection, session_ids: Iterable[str]) -> None:
    await replace_occurrences(transaction, {session_id: [] for session_id in session_ids})
