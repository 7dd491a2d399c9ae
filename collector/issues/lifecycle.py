"""The transitions of an issue that its faults, its withdrawals and a user's commands cause."""

from collector.issues.alerts import IssueUpdate
from storage.issue_alerts import Alert, has_occurrence
from storage.issue_changes import Fault, IssueChanges
from storage.issues import Resolution

_MAX_LATENESS_SECONDS = 3600


async def apply_changes(update: IssueUpdate, changes: IssueChanges) -> None:
    state, faults = update.state, changes.faults
    if changes.needs_review:
        await _review_issue(update)
    if state.status == "resolved":
        faults = await _reopen_on_recurrence(update, faults)
    elif state.resolution is not None:
        faults = [fault for fault in faults if _is_recurrence(fault, state.resolution)]
    if state.status == "open":
        await _alert_subscribers(update, faults)
    if faults:
        state.check_at = update.transaction.now


async def _review_issue(update: IssueUpdate) -> None:
    """Bring the status and the alerts in line with the occurrences that remain."""
    state, transaction = update.state, update.transaction
    is_empty = not await has_occurrence(transaction, state.id)
    state.emptied_at = (state.emptied_at or transaction.now) if is_empty else None
    if state.status == "resolved" and state.resolution is not None:
        for endpoint in list(update.alerts):
            update.resolve(endpoint, "user")
        return
    since = (state.regressed_at or 0) if state.resolution else 0  # A regression needs a session of its own.
    if is_empty or (since and not await has_occurrence(transaction, state.id, since)):
        if state.status == "open":
            state.status, state.resolved_at, state.regressed_at = "resolved", transaction.now, None
    elif state.status == "resolved":
        state.status = "open"
    for endpoint, alert in list(update.alerts.items()):
        if not await has_occurrence(transaction, state.id, since, alert.required_rank, endpoint):
            update.resolve(endpoint, "withdrawn")


def _is_recurrence(fault: Fault, resolution: Resolution) -> bool:
    """The agent's clock may be wrong, so a fault that was received after the resolution counts, unless it is old."""
    is_later = fault.occurred_at > resolution.resolved_at or (
        fault.received_at > resolution.resolved_at and fault.occurred_at > resolution.last_seen - _MAX_LATENESS_SECONDS
    )
    return is_later and not resolution.is_older_version(fault.agent_version)


async def _reopen_on_recurrence(update: IssueUpdate, faults: list[Fault]) -> list[Fault]:
    """Returns the faults that reopened the issue."""
    state, resolution = update.state, update.state.resolution
    faults = [
        fault
        for fault in faults
        if fault.is_new
        and (resolution is None or (fault.reported_at >= resolution.resolved_at and _is_recurrence(fault, resolution)))
    ]
    since = min((fault.reported_at for fault in faults), default=None)
    if since is None or not await has_occurrence(update.transaction, state.id, since):
        return []
    state.status, state.emptied_at = "open", None
    if resolution is not None:
        state.regressed_at = since
        update.transitions.append("issue.regressed")
    return faults


async def _alert_subscribers(update: IssueUpdate, faults: list[Fault]) -> None:
    """A webhook is told of the first fault that it selects, and again only of a more severe one."""
    state = update.state
    for endpoint, min_rank in update.subscribers.min_ranks.items():
        alert = update.alerts.get(endpoint)
        lowest_rank = max(min_rank, alert.severity_rank + 1 if alert else 0)
        selected = [fault for fault in faults if endpoint in fault.endpoints and fault.severity_rank >= lowest_rank]
        for rank in sorted({fault.severity_rank for fault in selected}, reverse=True):
            since = min(fault.reported_at for fault in selected)
            if await has_occurrence(update.transaction, state.id, since, rank, endpoint):  # Else it was withdrawn.
                occurred_at = min(fault.occurred_at for fault in selected)
                required_rank = min(min_rank, alert.required_rank) if alert else min_rank
                new_alert = Alert(state.id, endpoint, rank, required_rank, occurred_at)
                if alert:
                    update.trigger("issue.escalated", "severity", new_alert)
                elif state.resolution:
                    update.trigger("issue.regressed", "recurrence", new_alert)
                else:
                    update.trigger("issue.created", "new", new_alert)
                break
