"""Enqueues webhooks and evaluation events in the transaction that stores a finding or a score."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import msgspec
import structlog
from msgspec.structs import replace

from collector.exporters.forwarding import events
from collector.exporters.prometheus.metrics import Metrics
from collector.exporters.session_ids import mask_session_id
from collector.exporters.webhooks.events import WITHDRAWAL, build_finding_event, compute_message_id
from collector.exporters.webhooks.sender import WebhookSender
from collector.exporters.webhooks.settings import WebhookSettings
from scoring.queue.interfaces import ChangePublisher
from sidelong_common.worker import Worker
from storage import issues, occurrences, outbox, session_users
from storage.database import Connection
from storage.occurrences import Report
from storage.outbox import Delivery, DeliveryStatus
from storage.results import EvaluationDelta
from storage.score import Score
from trajectory.assembly.origins import get_finding_origin, select_finding_context
from trajectory.findings import Finding, get_severity_rank
from trajectory.model import Session
from trajectory.values import to_text

_NOT_RECEIVED_PREFIXES = ("HTTP ", "ClientConnector")  # The endpoint refused the request, or no connection was made.


async def _cancel_outdated_deliveries(
    transaction: Connection, session_id: str, endpoints_by_finding: Mapping[str, Collection[str]]
) -> dict[str, dict[str, float]]:
    """Cancel the undelivered messages about each finding id in `endpoints_by_finding` to its endpoints.

    Returns, by finding id, the endpoints that may have received the finding, each with the earliest time at
    which a withdrawal will not overtake a message in flight.
    """
    notified_endpoints: dict[str, dict[str, float]] = {finding_id: {} for finding_id in endpoints_by_finding}
    await outbox.lock_pending_deliveries(transaction, [session_id])
    history = [
        (msgspec.json.decode(delivery.event), delivery)
        for delivery in await outbox.load_history(transaction, session_id)
    ]
    for event, status in sorted(history, key=lambda item: (item[0]["timestamp"], item[1].tried_at or 0)):
        if status.endpoint not in endpoints_by_finding.get(event["data"]["id"], ()):
            continue
        endpoints = notified_endpoints[event["data"]["id"]]
        if event["type"] == WITHDRAWAL:
            if status.state == "delivered":
                endpoints.pop(status.endpoint, None)
        elif _may_have_arrived(status):
            endpoints[status.endpoint] = _get_delivery_end_time(status)
        if status.state == "pending" and not (status.digest_id and _may_have_arrived(status)):
            await outbox.cancel_delivery(transaction, status)
    return notified_endpoints


def _may_have_arrived(status: DeliveryStatus) -> bool:
    """After a timeout or a lost connection, the endpoint may have acted on the request."""
    is_unknown = status.outcome is not None and not status.outcome.startswith(_NOT_RECEIVED_PREFIXES)
    return status.state == "delivered" or status.leased_until > 0 or is_unknown


def _get_delivery_end_time(status: DeliveryStatus) -> float:
    will_be_retried = status.state == "pending" and status.digest_id is not None
    return max(status.leased_until, status.due_at + 1 if will_be_retried else 0)


log = structlog.get_logger()


class Notifier(ChangePublisher):
    def __init__(
        self,
        senders: list[WebhookSender],
        issue_worker: Worker,
        get_session_url: Callable[[str], str],
        forwards_logs: bool,
        hash_key: str,
    ) -> None:
        self._senders, self._get_session_url, self._forwards_logs = senders, get_session_url, forwards_logs
        self._issue_worker, self._hash_key = issue_worker, hash_key
        self._finding_webhooks, self._issue_webhooks = (
            [sender.settings for sender in senders if kind in sender.settings.effective_events]
            for kind in ("finding", "issue")
        )

    async def publish_changes(
        self, transaction: Connection, changes: list[EvaluationDelta], scores: Iterable[tuple[Score, Session]] = ()
    ) -> None:
        aliases, deliveries = dict[str, str](), list[Delivery]()
        muted_ids = await self._find_muted_issues(transaction, changes)
        for change in changes:
            session_id = change.evaluation.session.id
            if (public_id := mask_session_id(session_id, self._hash_key)) != session_id:
                aliases[public_id] = session_id
            if change.withdrawn or change.downgraded or change.returned:
                await self._publish_withdrawals(transaction, change, public_id)
            deliveries += self._build_deliveries(change, public_id, muted_ids, transaction.now)
        await session_users.add_aliases(transaction, aliases)
        await outbox.add_deliveries(transaction, deliveries)
        await occurrences.report_faults(transaction, [*self._build_reports(changes)])
        if self._forwards_logs:
            for change in changes:
                for finding in change.raised:
                    await events.store_finding(transaction, change.evaluation.session, finding)
            for score, session in scores:
                await events.store_score(transaction, session, score)

    async def _find_muted_issues(self, transaction: Connection, changes: list[EvaluationDelta]) -> set[str]:
        if all(webhook.format == "json" for webhook in self._finding_webhooks):
            return set()
        issue_ids = {finding.issue_id for change in changes for finding in change.at_peak if finding.issue_id}
        return {state.id for state in await issues.load_states(transaction, issue_ids) if state.status == "muted"}

    def _build_reports(self, changes: list[EvaluationDelta]) -> Iterator[Report]:
        """`where` is matched here, since the issue worker has no session."""
        for change in changes:
            session = change.evaluation.session
            for finding in change.current:
                context = select_finding_context(session, finding) if self._issue_webhooks else session
                selectable = [replace(finding, detector=finding.get_public_detector())]
                endpoints = [hook.endpoint for hook in self._issue_webhooks if hook.where.matches(context, selectable)]
                yield Report(session.id, finding, endpoints, finding.id in change.new_fault_ids)

    def _build_deliveries(
        self, change: EvaluationDelta, public_id: str, muted_ids: Collection[str], now: float
    ) -> Iterator[Delivery]:
        """Includes existing findings, since a late span can make `where` match. The outbox deduplicates by id."""
        session = change.evaluation.session
        for finding in change.at_peak if self._finding_webhooks else ():
            context = select_finding_context(session, finding)
            for webhook in self._finding_webhooks:
                if finding.issue_id in muted_ids and webhook.format != "json":  # A program still takes every finding.
                    continue
                if _is_severe_enough(finding, webhook) and webhook.where.matches(context, [finding]):
                    event = to_text(build_finding_event(finding, public_id, self._get_session_url(public_id), now))
                    delivery_id = _get_delivery_id(webhook.endpoint, finding, finding.severity, change)
                    yield Delivery(delivery_id, webhook.endpoint, session.id, event)

    async def _publish_withdrawals(self, transaction: Connection, change: EvaluationDelta, public_id: str) -> None:
        session_id, url = change.evaluation.session.id, self._get_session_url(public_id)
        webhooks = [sender.settings for sender in self._senders]
        endpoints_by_finding = {
            finding.id: [webhook.endpoint for webhook in webhooks] for finding in (*change.withdrawn, *change.returned)
        } | {
            finding.id: [webhook.endpoint for webhook in webhooks if not _is_severe_enough(finding, webhook)]
            for finding in change.downgraded
        }
        notified_endpoints = await _cancel_outdated_deliveries(transaction, session_id, endpoints_by_finding)
        for finding in (*change.withdrawn, *change.downgraded):
            event = to_text(build_finding_event(finding, public_id, url, transaction.now, WITHDRAWAL))
            topic = f"{WITHDRAWAL} {finding.severity}" if finding in change.downgraded else WITHDRAWAL
            for endpoint, not_before in notified_endpoints[finding.id].items():
                delivery = Delivery(_get_delivery_id(endpoint, finding, topic, change), endpoint, session_id, event)
                await outbox.add_deliveries(transaction, [delivery], not_before)

    def wake(self) -> None:
        for sender in self._senders:
            sender.wake()
        self._issue_worker.wake()


def _is_severe_enough(finding: Finding, webhook: WebhookSettings) -> bool:
    return get_severity_rank(finding.severity) >= get_severity_rank(webhook.min_severity)


def _get_delivery_id(endpoint: str, finding: Finding, topic: str, change: EvaluationDelta) -> str:
    """The id is stable across evaluations until `finding` returns after a withdrawal."""
    return_count = change.return_counts[finding.id]
    return compute_message_id(endpoint, finding.id, f"{topic} {return_count}" if return_count else topic)


def record_changes(changes: list[EvaluationDelta], metrics: Metrics) -> None:
    """Counts and logs the committed `changes`."""
    metrics.record_evaluations(changes)
    for change in changes:
        for finding in change.raised:
            log_fields = get_finding_origin(finding)._asdict() | {"session": change.evaluation.session.id}
            log.info(finding.summary, detector=finding.detector, severity=finding.severity, **log_fields)
