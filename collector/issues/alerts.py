"""One issue's alerts: which webhook is told what, so that each hears of a problem once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from collector.exporters.webhooks.events import IssueEventType, build_issue_event, compute_message_id
from collector.exporters.webhooks.settings import WebhookSettings
from storage import issue_alerts, issue_queries, issues, outbox
from storage.database import Connection
from storage.issue_alerts import Alert
from storage.issues import IssueState
from storage.outbox import Delivery
from trajectory.findings import SEVERITIES, get_severity_rank
from trajectory.values import to_text


@dataclass(frozen=True)
class Subscribers:
    min_ranks: dict[str, int]
    """The rank of `min_severity` by endpoint, for the webhooks that take issue events."""
    get_issue_url: Callable[[str], str]

    @classmethod
    def from_settings(cls, webhooks: Sequence[WebhookSettings], get_issue_url: Callable[[str], str]) -> "Subscribers":
        subscribed = (webhook for webhook in webhooks if "issue" in webhook.effective_events)
        return cls({webhook.endpoint: get_severity_rank(webhook.min_severity) for webhook in subscribed}, get_issue_url)


@dataclass
class IssueUpdate:
    """Collects the changes to one locked issue, and stores them with their messages in one transaction."""

    transaction: Connection
    subscribers: Subscribers
    state: IssueState
    alerts: dict[str, Alert]
    """By endpoint."""
    transitions: list[IssueEventType] = field(default_factory=list)
    """For the metrics and the log, whether or not a webhook is told."""
    rates: tuple[float, float] | None = None
    """If it escalates: its share of recent sessions, and of those of the baseline."""
    _messages: list[tuple[IssueEventType, str, Alert]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._stored_alerts = dict(self.alerts)

    @property
    def has_messages(self) -> bool:
        return bool(self._messages)

    def trigger(self, event_type: IssueEventType, reason: str, alert: Alert) -> None:
        self.alerts[alert.endpoint] = alert
        self._messages.append((event_type, reason, alert))

    def resolve(self, endpoint: str, reason: str) -> None:
        alert = self.alerts.pop(endpoint)
        if endpoint in self.subscribers.min_ranks:
            self._messages.append(("issue.resolved", reason, alert))

    async def save(self) -> None:
        state, now = self.state, self.transaction.now
        if self._messages:
            issue = await issue_queries.summarize_issue(self.transaction, state)
            url = self.subscribers.get_issue_url(state.id)
            for event_type, reason, alert in self._messages:
                state.event_count += 1
                severity = SEVERITIES[alert.severity_rank]
                event = to_text(build_issue_event(event_type, reason, issue, severity, url, now, self.rates))
                message_id = compute_message_id(alert.endpoint, state.id, f"{state.created_at} {state.event_count}")
                delivery = Delivery(message_id, alert.endpoint, None, event)
                await outbox.add_issue_delivery(
                    self.transaction, delivery, state.id, state.event_count, is_urgent=severity == "critical"
                )
        if self.alerts != self._stored_alerts:
            await issue_alerts.replace_alerts(self.transaction, state.id, self.alerts.values())
        await issues.save_state(self.transaction, state)


async def begin_updates(
    transaction: Connection, subscribers: Subscribers, issue_ids: Collection[str]
) -> list[IssueUpdate]:
    states = await issues.lock_states(transaction, issue_ids)
    alerts = await issue_alerts.load_alerts(transaction, issue_ids)
    return [IssueUpdate(transaction, subscribers, state, alerts[state.id]) for state in states]
