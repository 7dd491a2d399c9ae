"""Applies the queued changes to the issues.

A change is deleted in the transaction that stores its effects and its messages, so it is applied exactly once.
"""

from collections.abc import Sequence

import structlog

from collector.exporters.prometheus.metrics import Metrics
from collector.issues.alerts import IssueUpdate, Subscribers, begin_updates
from collector.issues.baselines import BaselineStarts
from collector.issues.escalation import EscalationWorker
from collector.issues.lifecycle import apply_changes
from sidelong_common.worker import Worker
from storage import issue_alerts, issue_changes, issues
from storage.database import Connection, Database

_MAX_CHANGES_PER_TRANSACTION = 500
_LOCK_RETRY_SECONDS = 0.1
_TRANSITIONS = ("issue.created", "issue.regressed", "issue.escalated")

log = structlog.get_logger()


class IssueWorker(Worker):
    def __init__(
        self,
        database: Database,
        subscribers: Subscribers,
        baseline_starts: BaselineStarts,
        senders: Sequence[Worker],
        metrics: Metrics,
    ) -> None:
        super().__init__()
        self._database, self._subscribers, self._senders = database, subscribers, senders
        counter = metrics.get_counter("issue_transitions", "Issues created, regressed or escalated.", "transition")
        self._counters = {name: counter.labels(name.removeprefix("issue.")) for name in _TRANSITIONS}
        self.escalation_worker = EscalationWorker(database, subscribers, baseline_starts, self._handle_commit)

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            if not await issue_alerts.has_pending_work(connection):
                self.poll_seconds = IssueWorker.poll_seconds
                return False
        updates = await self._database.run_transaction(self._apply_changes)
        if updates is None:
            self.poll_seconds = _LOCK_RETRY_SECONDS
            return False
        self._handle_commit(updates)
        self.escalation_worker.wake()
        return True

    async def _apply_changes(self, transaction: Connection) -> list[IssueUpdate] | None:
        """Returns None if another replica is applying changes."""
        if not await issues.try_lock_lifecycle(transaction):
            return None
        changes = await issue_changes.pop_changes(transaction, _MAX_CHANGES_PER_TRANSACTION)
        if not changes:
            await issue_alerts.delete_expired_issues(transaction)
        new_ids = await issues.add_issues(transaction, {key: item.key for key, item in changes.items() if item.key})
        updates = await begin_updates(transaction, self._subscribers, changes)
        for update in updates:
            if update.state.id in new_ids:
                update.transitions.append("issue.created")
            await apply_changes(update, changes[update.state.id])
            await update.save()
        return updates

    def _handle_commit(self, updates: list[IssueUpdate]) -> None:
        for update in updates:
            key = update.state.key
            for transition in update.transitions:
                self._counters[transition].inc()
                log.info(transition, issue=update.state.id, title=key.title, service=key.service, agent=key.agent)
        if any(update.has_messages for update in updates):
            for sender in self._senders:
                sender.wake()
