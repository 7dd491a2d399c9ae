"""The `sessions` and `findings` tables: evaluation results, stored so that a re-evaluation reports only changes."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec

from storage import issue_changes, occurrences, profiles, scores, usage
from storage.chunks import MAX_TIMESTAMP_NS
from storage.database import Connection
from storage.finding_rows import (
    FindingKey,
    FindingsByKey,
    StoredFinding,
    get_key,
    list_current,
    load_findings,
    replace_findings,
)
from storage.usage import SessionCounts
from trajectory.assembly.fault_times import assign_fault_times
from trajectory.findings import (
    FAILED_SCORE,
    UNRAISED_SCORE,
    Evaluation,
    Evidence,
    Finding,
    Unchecked,
    get_severity_rank,
)
from trajectory.model import Session
from trajectory.values import to_text

QUARANTINE_REASON = "the session was set aside"
"""The start of a quarantined session's `unchecked` reasons in the API."""


@dataclass(slots=True)
class EvaluationDelta:
    """How an evaluation differs from the session's earlier ones."""

    evaluation: Evaluation
    is_first: bool
    uncounted: SessionCounts
    raised: list[Finding] = field(default_factory=list)
    """New, or above their previous highest severity."""
    at_peak: list[Finding] = field(default_factory=list)
    """At their highest severity, whether new or not."""
    withdrawn: list[Finding] = field(default_factory=list)
    downgraded: list[Finding] = field(default_factory=list)
    """Less severe than at the previous evaluation."""
    returned: list[Finding] = field(default_factory=list)
    """Found again after a withdrawal, or more severe again after a downgrade."""
    return_counts: dict[str, int] = field(default_factory=dict)
    """How often each finding above has returned, by its id."""
    current: list[Finding] = field(default_factory=list)
    """All that the evaluation found, including those of `UNRAISED_SCORE`, which the lists above omit."""
    new_fault_ids: set[str] = field(default_factory=set)
    """Those of `current` that are new, more severe, in another issue, or have a further fault."""


_SCORE_DETECTORS = (FAILED_SCORE, UNRAISED_SCORE)  # Only `revise_findings` raises and withdraws these.


async def save_evaluations(
    transaction: Connection, evaluations: list[Evaluation], is_quarantined: bool = False
) -> list[EvaluationDelta]:
    """A finding that was stored before is given its stored id."""
    session_ids = [evaluation.session.id for evaluation in evaluations]
    stored_counts = await _load_counts(transaction, session_ids)
    findings = await load_findings(transaction, session_ids)
    await occurrences.assign_issues(
        transaction,
        [finding for item in evaluations for finding in item.findings],
        {finding.id for item in evaluations if item.lacks_parent_span for finding in item.findings},
    )
    changes, rows, usage_entries = [], [], []
    for evaluation in evaluations:
        session = evaluation.session
        status = "quarantined" if is_quarantined else "evaluated" if session.spans else "unreadable"
        if status != "evaluated" and session.id in stored_counts:  # Its stored results are kept.
            sql = "UPDATE sessions SET status = ?, evaluated_at = ?, unchecked = ? WHERE id = ?"
            await transaction.execute(sql, status, transaction.now, to_text(evaluation.unchecked), session.id)
            changes.append(EvaluationDelta(evaluation, False, SessionCounts()))
            del stored_counts[session.id]
            findings.pop(session.id, None)
            continue
        uncounted = counts = SessionCounts.from_session(session)
        if evaluation.is_blind:
            counts.sessions["blind"] = 1
        usage_entries.append((session, counts))
        tools = to_text(counts.calls), to_text(counts.failures) if counts.failures else None
        if (counted := stored_counts.get(session.id)) is not None:
            uncounted, counts = counts.combine(counted, operator.sub), counts.combine(counted, max)
        changes.append(change := EvaluationDelta(evaluation, counted is None, uncounted))
        if evaluation.findings or session.id in findings:
            stored = findings.setdefault(session.id, {})
            _reconcile_findings(
                stored, evaluation.findings, _select_rechecked(stored, evaluation), change, transaction.now
            )
        times = min(session.start, MAX_TIMESTAMP_NS), min(session.end, MAX_TIMESTAMP_NS)
        identity = session.id, session.service, session.agent, session.agent_version
        outcome = (
            usage.get_activity_time(session, transaction.now),
            transaction.now,
            to_text(counts),
            to_text(evaluation.unchecked),
        )
        rows.append((*identity, *times, session.spans, *outcome, *tools, status, int(evaluation.is_blind)))
    await transaction.execute_values(
        "INSERT INTO sessions (id, service, agent, agent_version, start_ns, end_ns, spans, active_at, evaluated_at, "
        "tally, unchecked, tools, failed_tools, status, is_blind) VALUES {rows} ON CONFLICT (id) DO UPDATE SET "
        "status = excluded.status, is_blind = excluded.is_blind, service = excluded.service, "
        "agent = excluded.agent, agent_version = excluded.agent_version, start_ns = excluded.start_ns, "
        "end_ns = excluded.end_ns, spans = excluded.spans, evaluated_at = excluded.evaluated_at, "
        "tally = excluded.tally, unchecked = excluded.unchecked, tools = excluded.tools, "
        "failed_tools = excluded.failed_tools, active_at = excluded.active_at",
        rows,
    )
    await usage.save_usage(transaction, usage_entries, outdated_ids=stored_counts)
    await replace_findings(transaction, findings)
    return changes


async def preview_evaluation(connection: Connection, evaluation: Evaluation) -> EvaluationDelta:
    """Return how saving `evaluation` would change the session's findings."""
    stored = (await load_findings(connection, [evaluation.session.id])).get(evaluation.session.id, {})
    change = EvaluationDelta(evaluation, False, SessionCounts())
    _reconcile_findings(stored, evaluation.findings, _select_rechecked(stored, evaluation), change, connection.now)
    return change


def _select_rechecked(stored: FindingsByKey, evaluation: Evaluation) -> set[FindingKey]:
    skipped_detectors = {*evaluation.crashed, *_SCORE_DETECTORS}
    return {key for key in stored if key[0] not in skipped_detectors and key[:2] not in evaluation.deferred}


async def revise_findings(
    transaction: Connection, change: EvaluationDelta, names: Collection[tuple[str, str]], findings: list[Finding]
) -> None:
    """Replace the findings whose detector and subject are in `names`, and add the differences to `change`."""
    session = change.evaluation.session
    stored = (await load_findings(transaction, [session.id])).get(session.id, {})
    rechecked = {key for key in stored if key[:2] in names}
    if findings or rechecked:
        undated = [finding for finding in findings if not finding.occurred_at]
        assign_fault_times(undated, session)
        for finding in (finding for finding in undated if not finding.evidence):  # A later turn must not move it.
            entry = stored.get(get_key(finding))
            if entry and entry.withdrawn_at is None and entry.finding.count >= finding.count:
                finding.first_occurred_at = entry.finding.first_occurred_at
                finding.occurred_at = entry.finding.occurred_at
        await occurrences.assign_issues(transaction, findings)
        _reconcile_findings(stored, findings, rechecked, change, transaction.now)
        for listed in (change.raised, change.at_peak, change.withdrawn, change.downgraded, change.returned):
            listed[:] = [finding for finding in listed if finding.detector != UNRAISED_SCORE]
        await replace_findings(transaction, {session.id: stored})


async def group_stored_findings(transaction: Connection, evaluation: Evaluation) -> None:
    """Date and group the session's findings that have no issue. Only `evaluation` has their errors' signatures."""
    stored = await load_findings(transaction, [evaluation.session.id])
    findings = [finding for entries in stored.values() for finding in list_current(entries) if not finding.issue_id]
    signatures = {get_key(finding): finding.error_signature for finding in evaluation.findings}
    for finding in findings:
        finding.error_signature = signatures.get(get_key(finding))
    if evaluation.session.spans:
        assign_fault_times([finding for finding in findings if finding.evidence], evaluation.session)
    await occurrences.assign_issues(transaction, findings)
    await replace_findings(transaction, stored)


async def load_withdrawals(connection: Connection, session_id: str, finding_ids: Collection[str]) -> EvaluationDelta:
    """Return those of `finding_ids` that are still withdrawn or downgraded."""
    change = EvaluationDelta(Evaluation(Session(session_id)), False, SessionCounts())
    for entry in (await load_findings(connection, [session_id])).get(session_id, {}).values():
        is_withdrawn = entry.withdrawn_at is not None
        if entry.finding.id in finding_ids and (is_withdrawn or entry.finding.severity != entry.highest_severity):
            (change.withdrawn if is_withdrawn else change.downgraded).append(entry.finding)
            change.return_counts[entry.finding.id] = entry.return_count
    return change


async def has_failed_score(connection: Connection, session_id: str, binding: str) -> bool:
    sql = "SELECT 1 FROM findings WHERE session_id = ? AND detector IN (?, ?) AND subject = ?"
    return bool(await connection.execute(sql, session_id, *_SCORE_DETECTORS, binding))


async def apply_labels(transaction: Connection, session_ids: Collection[str]) -> None:
    """Call after the labels of `session_ids` have changed."""
    findings = await load_findings(transaction, session_ids)
    await replace_findings(transaction, findings)
    issue_ids = {entry.finding.issue_id for stored in findings.values() for entry in stored.values()}
    await issue_changes.request_review(transaction, [*filter(None, issue_ids)])


def _update_entry(entry: StoredFinding, finding: Finding, change: EvaluationDelta) -> None:
    """Replace the finding of `entry` with `finding`, and record the transition in `change`."""
    severities = finding.severity, entry.finding.severity, entry.highest_severity
    rank, previous_rank, highest_rank = map(get_severity_rank, severities)
    if entry.finding is finding or entry.withdrawn_at is not None or _has_new_fault(finding, entry.finding):
        change.new_fault_ids.add(entry.finding.id)
    change.current.append(finding)
    if entry.finding is finding or rank > highest_rank:
        entry.highest_severity = finding.severity
        change.raised.append(finding)
    if entry.withdrawn_at is not None or previous_rank < rank <= highest_rank:
        entry.highest_severity, entry.return_count = finding.severity, entry.return_count + 1
        change.returned.append(finding)
    elif rank < previous_rank:
        change.downgraded.append(finding)
    if finding.severity == entry.highest_severity:
        change.at_peak.append(finding)
    finding.id = entry.finding.id
    entry.finding, entry.withdrawn_at = finding, None
    change.return_counts[finding.id] = entry.return_count


def _has_new_fault(finding: Finding, previous: Finding) -> bool:
    return (
        finding.count > previous.count
        or finding.occurred_at > previous.occurred_at
        or get_severity_rank(finding.severity) > get_severity_rank(previous.severity)
        or previous.issue_id not in (None, finding.issue_id)
    )


def _reconcile_findings(
    stored: FindingsByKey, findings: list[Finding], rechecked: set[FindingKey], change: EvaluationDelta, now: float
) -> None:
    """Add `findings` to `stored`, and withdraw the `rechecked` keys that are not among them."""
    absent = {key for key in rechecked.difference(map(get_key, findings)) if stored[key].expired_at is None}
    for finding in findings:
        key = get_key(finding)
        if key not in stored and (previous_key := _find_previous_key(finding, stored, absent)):
            absent.remove(previous_key)
            stored[key] = stored.pop(previous_key)
        new_entry = StoredFinding(finding, finding.severity, now)
        entry = stored.setdefault(key, new_entry)
        if entry.expired_at is not None:
            if not _matches_expired_finding(finding, entry):  # The same fault in later spans is a new finding.
                entry = stored[key] = new_entry
            elif get_severity_rank(finding.severity) <= get_severity_rank(entry.highest_severity):
                _update_expired_finding(entry.finding, finding, change)
                continue
        _update_entry(entry, finding, change)
    for key in absent:
        if (entry := stored[key]).withdrawn_at is None:
            entry.withdrawn_at = now
            # The quoted traces may have moved to another user's session, where `forget` would not find this copy.
            entry.finding.evidence = [Evidence(cited.trace_id, cited.span_id, "") for cited in entry.finding.evidence]
            change.withdrawn.append(entry.finding)
            change.return_counts[entry.finding.id] = entry.return_count


def _update_expired_finding(expired: Finding, finding: Finding, change: EvaluationDelta) -> None:
    """`finding` lacks the expired faults, so only its time shows a new one. `expired` keeps its count."""
    finding.id, expired.evidence = expired.id, finding.evidence
    if finding.occurred_at > expired.occurred_at:
        expired.occurred_at, expired.agent_version = finding.occurred_at, finding.agent_version
        expired.issue_id, expired.error_signature = finding.issue_id, finding.error_signature
        change.current.append(finding)
        change.new_fault_ids.add(finding.id)


def _matches_expired_finding(finding: Finding, expired: StoredFinding) -> bool:
    """Whether `finding` is the same finding as `expired`, detected in the spans that have not expired."""
    span_ids = {evidence.span_id for evidence in expired.finding.evidence}
    shares_evidence = any(evidence.span_id in span_ids for evidence in finding.evidence)
    return expired.withdrawn_at is None and (shares_evidence or finding.detector in _SCORE_DETECTORS)


async def expire_findings(
    transaction: Connection,
    session_id: str,
    trace_ids: set[str],
    failed_bindings: Collection[str],
    before: list[Finding],
    after: list[Finding],
) -> None:
    """Mark as expired each finding that depends on `trace_ids` or on the scores of `failed_bindings`.

    `before` and `after` are the session's findings with and without the expired spans. An expired finding is never
    withdrawn, and cites only what `after` does.
    """
    stored = (await load_findings(transaction, [session_id])).get(session_id, {})
    found_before, found_after = ({get_key(finding): finding for finding in found} for found in (before, after))
    for key, entry in stored.items():
        finding_before, finding_after = found_before.get(key), found_after.get(key)
        is_changed = finding_before and not (
            finding_after
            and (finding_after.severity, finding_after.count) == (finding_before.severity, finding_before.count)
        )
        has_expired_score = entry.finding.detector in _SCORE_DETECTORS and entry.finding.subject in failed_bindings
        if has_expired_score or _get_trace_ids(entry.finding) & trace_ids or (is_changed and entry.expired_at is None):
            entry.expired_at, entry.finding.evidence = transaction.now, finding_after.evidence if finding_after else []
    await replace_findings(transaction, {session_id: stored})


async def subtract_counts(transaction: Connection, session_id: str, expired: SessionCounts) -> None:
    """Record that the spans counted in `expired` are deleted, so that later spans are still counted."""
    for counted in (await _load_counts(transaction, [session_id])).values():
        sql = "UPDATE sessions SET tally = ?, expired_until = evaluated_at WHERE id = ?"
        await transaction.execute(sql, to_text(counted.combine(expired, operator.sub)), session_id)


def _find_previous_key(finding: Finding, stored: FindingsByKey, absent: set[FindingKey]) -> FindingKey | None:
    """A late root can change a trace's service, and with it the key of a stored finding."""
    trace_ids, name = _get_trace_ids(finding), (finding.detector, finding.subject)
    candidates = ((key, _get_trace_ids(stored[key].finding)) for key in absent if key[:2] == name)
    return next((key for key, cited in candidates if cited == trace_ids or cited & trace_ids), None)


def _get_trace_ids(finding: Finding) -> set[str]:
    return {evidence.trace_id for evidence in finding.evidence}


async def merge_sessions(transaction: Connection, moves: Mapping[str, str]) -> None:
    """Merge the counts, findings and scores of each key of `moves` into the session that is its value."""
    counts_by_session = await _load_counts(transaction, moves)
    await scores.merge_sessions(transaction, {source_id: moves[source_id] for source_id in counts_by_session})
    await profiles.delete_profiles(transaction, counts_by_session)  # The target is evaluated again.
    for source_id, source_counts in counts_by_session.items():
        target_id = moves[source_id]
        if (target_counts := (await _load_counts(transaction, [target_id])).get(target_id)) is None:
            await transaction.execute("UPDATE sessions SET id = ? WHERE id = ?", target_id, source_id)
            await usage.rename_session(transaction, source_id, target_id)
        else:
            total = to_text(source_counts.combine(target_counts, operator.add))
            await transaction.execute("UPDATE sessions SET tally = ? WHERE id = ?", total, target_id)
            await transaction.execute("DELETE FROM sessions WHERE id = ?", source_id)
            await usage.delete_usage(transaction, [source_id])
    for source_id, stored in (await load_findings(transaction, moves)).items():
        await _add_findings(transaction, moves[source_id], stored, source_id)
        await replace_findings(transaction, {source_id: {}})


async def move_findings(transaction: Connection, source_id: str, targets: Mapping[bytes, str]) -> dict[str, str]:
    """Move each finding whose cited traces all go to one session. `targets` has the new session by trace id.

    Returns the new session by finding id.
    """
    stored, moved = (await load_findings(transaction, [source_id])).get(source_id, {}), {}
    by_trace = {trace_id.hex(): session_id for trace_id, session_id in targets.items()}
    for key, entry in list(stored.items()):
        session_ids = {by_trace.get(trace_id) for trace_id in _get_trace_ids(entry.finding)}
        if len(session_ids) == 1 and (session_id := session_ids.pop()) is not None:
            moved[entry.finding.id] = session_id
            await _add_findings(transaction, session_id, {key: stored.pop(key)}, source_id)
    if moved:
        await replace_findings(transaction, {source_id: stored})
    return moved


async def _add_findings(transaction: Connection, session_id: str, added: FindingsByKey, source_id: str) -> None:
    """Of two findings with the same key, the one with the higher `highest_severity` is kept."""
    existing = (await load_findings(transaction, [session_id])).get(session_id, {})
    merged = dict(
        sorted([*added.items(), *existing.items()], key=lambda item: get_severity_rank(item[1].highest_severity))
    )
    await replace_findings(transaction, {session_id: merged}, source_id)


async def load_results(connection: Connection, session_id: str) -> tuple[list[Finding], list[Unchecked]]:
    """Return the findings that are not withdrawn, most severe first, and the unchecked detectors."""
    stored = (await load_findings(connection, [session_id])).get(session_id, {})
    findings = [finding for finding in list_current(stored) if finding.detector != UNRAISED_SCORE]
    rows = await connection.execute("SELECT unchecked FROM sessions WHERE id = ?", session_id)
    unchecked = msgspec.json.decode(rows[0][0], type=list[Unchecked]) if rows else []
    return sorted(findings, key=lambda finding: -get_severity_rank(finding.severity)), unchecked


async def is_session_quarantined(connection: Connection, session_id: str) -> bool:
    """Reading the spans of such a session may kill the process."""
    return bool(await connection.execute("SELECT 1 FROM sessions WHERE id = ? AND status = 'quarantined'", session_id))


async def find_evaluated_sessions(connection: Connection, session_ids: Collection[str]) -> set[str]:
    rows = await connection.execute_in("SELECT id FROM sessions WHERE id IN ({values})", values=session_ids)
    return {session_id for (session_id,) in rows}


async def find_sessions_with_results(connection: Connection, session_ids: Collection[str]) -> set[str]:
    """Before its first evaluation, a session may have the findings that `move_findings` gave it."""
    rows = await connection.execute_in(
        "SELECT id FROM (SELECT id FROM sessions UNION ALL SELECT session_id FROM findings) AS results "
        "WHERE id IN ({values})",
        values=session_ids,
    )
    return {session_id for (session_id,) in rows}


async def get_service_and_agent(connection: Connection, session_id: str) -> tuple[str | None, str | None]:
    rows = await connection.execute("SELECT service, agent FROM sessions WHERE id = ?", session_id)
    return (rows[0][0], rows[0][1]) if rows else (None, None)


async def _load_counts(connection: Connection, session_ids: Collection[str]) -> dict[str, SessionCounts]:
    rows = await connection.execute_in("SELECT id, tally FROM sessions WHERE id IN ({values})", values=session_ids)
    return {session_id: msgspec.json.decode(counts_json, type=SessionCounts) for session_id, counts_json in rows}
