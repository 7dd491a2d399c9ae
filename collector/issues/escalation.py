"""Escalates the issues whose rate has risen. It has its own worker, so its queries delay no first alert."""

from collections.abc import Callable
from typing import NamedTuple

from collector.issues.alerts import IssueUpdate, Subscribers, begin_updates
from collector.issues.baselines import BaselineStarts
from collector.issues.rates import MIN_SESSIONS, Rate, is_significant_rise
from sidelong_common.worker import Worker
from storage import issue_alerts, issues
from storage.database import Connection, Database
from storage.issue_alerts import Alert
from storage.issues import IssueState
from storage.usage import SECONDS_PER_DAY
from trajectory.findings import SEVERITIES

WINDOWS_SECONDS = (3600, SECONDS_PER_DAY)
BASELINE_SECONDS = 7 * SECONDS_PER_DAY
_MAX_PAUSE_SECONDS = 60
_SESSIONS_PER_PAUSE_SECOND = 5000  # A pause in proportion to the sessions counted bounds the CPU share.


class _Rise(NamedTuple):
    since: float
    recent: Rate
    baseline: Rate


class EscalationWorker(Worker):
    poll_seconds = 5.0

    def __init__(
        self,
        database: Database,
        subscribers: Subscribers,
        baseline_starts: BaselineStarts,
        on_commit: Callable[[list[IssueUpdate]], None],
    ) -> None:
        super().__init__()
        self._database, self._subscribers, self._on_commit = database, subscribers, on_commit
        self._baseline_starts, self._paused_until = baseline_starts, 0.0
        self._session_counts: dict[tuple[str | None, str | None, float], int] = {}

    async def step(self) -> bool:
        self._session_counts.clear()
        async with self._database.begin_read() as connection:
            if 0 < (remaining_pause := self._paused_until - connection.now) <= _MAX_PAUSE_SECONDS:
                self.poll_seconds = max(remaining_pause, 0.1)
                return False
            states = await issues.load_states(connection, await issue_alerts.list_unchecked_issues(connection))
            rises = {state.id: await self._find_rise(connection, state) for state in states}
        self.poll_seconds = EscalationWorker.poll_seconds
        if not states:
            return False
        pause = 1 + sum(self._session_counts.values()) / _SESSIONS_PER_PAUSE_SECOND
        self._paused_until = connection.now + min(pause, _MAX_PAUSE_SECONDS)
        checked = {state.id: state for state in states}
        async with self._database.begin_transaction() as transaction:
            if not await issues.try_lock_lifecycle(transaction):
                return False
            updates = await begin_updates(transaction, self._subscribers, checked)
            for update in updates:
                state, previous = update.state, checked[update.state.id]
                if state.check_at == previous.check_at:  # Else a fault came meanwhile.
                    state.check_at = None
                is_unchanged = (state.escalated_at, state.status) == (previous.escalated_at, previous.status)
                if (rise := rises[state.id]) and is_unchanged:
                    await _escalate_issue(update, rise)
                await update.save()
        self._on_commit(updates)
        return False

    async def _find_rise(self, connection: Connection, state: IssueState) -> _Rise | None:
        """The baseline starts again at an escalation, so a rate that stays high is reported once."""
        if state.status == "resolved" or state.muted_until is not None:
            return None
        for window in WINDOWS_SECONDS:
            since = connection.now - window
            baseline_since = max(
                since - BASELINE_SECONDS, state.escalated_at or 0, self._baseline_starts.get_start(state.key)
            )
            if baseline_since >= since:
                break
            if (affected := await issue_alerts.count_occurrences(connection, state.id, since)) < MIN_SESSIONS:
                continue
            if state.status == "muted":  # The user has seen the sessions before the mute.
                new_count = await issue_alerts.count_occurrences(connection, state.id, since, state.muted_at or 0)
                if new_count < MIN_SESSIONS:
                    continue
            total = await self._count_sessions(connection, state, since)
            baseline = Rate(
                await issue_alerts.count_occurrences(connection, state.id, baseline_since) - affected,
                await self._count_sessions(connection, state, baseline_since) - total,
            )
            if is_significant_rise(recent := Rate(affected, max(total, affected)), baseline):
                return _Rise(since, recent, baseline)
        return None

    async def _count_sessions(self, connection: Connection, state: IssueState, since: float) -> int:
        if (key := (state.key.service, state.key.agent, since)) not in self._session_counts:
            self._session_counts[key] = await issues.count_agent_sessions(connection, state.key, since)
        return self._session_counts[key]


async def _escalate_issue(update: IssueUpdate, rise: _Rise) -> None:
    """A rise counts as one level more severe than its sessions."""
    state, now = update.state, update.transaction.now
    was_muted = state.status == "muted"
    state.status, state.escalated_at = "open", now
    update.transitions.append("issue.escalated")
    update.rates = rise.recent.affected / rise.recent.total, rise.baseline.affected / rise.baseline.total
    counts = await issue_alerts.count_by_endpoint(update.transaction, state.id, rise.since)
    for endpoint, min_rank in update.subscribers.min_ranks.items():
        ranks = range(len(SEVERITIES))
        frequent = [rank for rank in ranks if sum(counts[endpoint, other] for other in ranks[rank:]) >= MIN_SESSIONS]
        if not frequent or (rank := min(frequent[-1] + 1, ranks[-1])) < min_rank:
            continue
        alert = update.alerts.get(endpoint)
        # The message that this rise began with has reported it already.
        if was_muted or alert is None or alert.occurred_at < rise.since or alert.severity_rank < rank:
            told_rank = max(rank, alert.severity_rank if alert else 0)
            update.trigger("issue.escalated", "rate", Alert(state.id, endpoint, told_rank, max(min_rank - 1, 0), now))
