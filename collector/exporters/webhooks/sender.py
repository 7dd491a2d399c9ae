"""Delivers one endpoint's messages. Each endpoint has its own sender, so a failing one delays no other."""

import asyncio
import math
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
import msgspec
import structlog
from standardwebhooks import Webhook

from collector.exporters.endpoint import REQUEST_TIMEOUT_SECONDS, get_retry_delay
from collector.exporters.prometheus.metrics import Metrics
from collector.exporters.webhooks.events import build_digest_event, compute_message_id
from collector.exporters.webhooks.pagerduty import build_pagerduty_event
from collector.exporters.webhooks.settings import WebhookSettings
from collector.exporters.webhooks.slack import build_slack_message
from sidelong_common.backoff import Backoff
from sidelong_common.http_errors import describe_request_error
from sidelong_common.worker import Worker
from storage import issue_alerts, issues, outbox
from storage.database import Connection, Database
from storage.outbox import Delivery
from trajectory.values import to_text

_BACKOFF = Backoff((2, 5, 15, 60, 300, 1800, 7200, 18000, 36000, 86400, 86400), jitter=(0.8, 1.2))
_MAX_CONCURRENT_DELIVERIES = 32
_MAX_DIGEST_SIZE = 10_000
_OPENING_EVENTS = ("issue.created", "issue.regressed")  # If one fails, the issue's next fault sends it again.

log = structlog.get_logger()


class DeliveryResult(NamedTuple):
    outcome: str
    succeeded: bool = False
    retry_delay: float = 0
    """Seconds for which the endpoint requests no further messages."""


class Blocker(NamedTuple):
    reason: str
    until: float


class WebhookSender(Worker):
    def __init__(
        self, settings: WebhookSettings, database: Database, client: aiohttp.ClientSession, metrics: Metrics
    ) -> None:
        super().__init__()
        self.settings = settings
        self._endpoint = settings.endpoint
        self._database, self._client, self._metrics = database, client, metrics
        self._signer = Webhook(settings.secret.reveal()) if settings.secret else None
        self._paused_until = 0.0
        self._takes_issues = "issue" in settings.effective_events

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            is_paused = connection.now < self._paused_until
            if is_paused or not await outbox.has_due_deliveries(connection, self._endpoint):
                return False
        lease = outbox.create_lease()
        async with self._database.begin_transaction() as transaction:
            deliveries = await self._select_deliveries(transaction)
            delivery_ids = [delivery.id for delivery in deliveries]
            await outbox.acquire_deliveries(transaction, lease, delivery_ids)
        if not deliveries:
            return False
        async with lease.keep_alive(self._database, delivery_ids):
            results = await asyncio.gather(*map(self.send_delivery, deliveries))
        async with self._database.begin_read() as connection:
            now = connection.now
        attempts = [
            (delivery, result.outcome, *self._handle_result(delivery, result, now))
            for delivery, result in zip(deliveries, results, strict=True)
        ]

        async def record_attempts(transaction: Connection) -> None:
            for delivery, outcome, state, retry_delay in attempts:
                if state == "failed" and (event := msgspec.json.decode(delivery.event))["type"] in _OPENING_EVENTS:
                    await issues.lock_states(transaction, [issue_id := event["data"]["id"]])
                    await issue_alerts.delete_alert(transaction, issue_id, self._endpoint)
                await outbox.record_attempt(transaction, lease, [delivery.id], state, outcome, retry_delay)

        await self._database.run_transaction(record_attempts)  # It is retried, or a deadlock would repeat a message.
        return True

    async def get_blocker(self, connection: Connection) -> Blocker | None:
        """Returns the condition that currently prevents sending, if any."""
        if self._paused_until == math.inf:
            return Blocker("the endpoint responded with 410, so nothing is sent until the next start", math.inf)
        if connection.now < self._paused_until:
            return Blocker("the endpoint requested a pause", self._paused_until)
        if limit := self.settings.effective_rate_limit:
            attempt_times = await outbox.list_attempt_times(connection, self._endpoint, limit.per, limit.messages)
            if len(attempt_times) == limit.messages:
                reason = f"the rate limit of {limit.messages} per {limit.per:g} s is reached"
                return Blocker(reason, attempt_times[-1] + limit.per)
        return None

    async def _select_deliveries(self, transaction: Connection) -> list[Delivery]:
        """If more deliveries are due than the rate limit allows, the last allowed message is a digest of the excess.

        Events of critical issues go first, and are exempt from the limit.
        """
        if self._takes_issues and (
            urgent := await outbox.load_due_deliveries(transaction, self._endpoint, _MAX_CONCURRENT_DELIVERIES, True)
        ):
            return urgent
        if (limit := self.settings.effective_rate_limit) is None:
            return await outbox.load_due_deliveries(transaction, self._endpoint, _MAX_CONCURRENT_DELIVERIES)
        if not await transaction.try_lock_resource(f"webhook {self._endpoint}"):  # Another replica is counting.
            return []
        attempt_times = await outbox.list_attempt_times(transaction, self._endpoint, limit.per, limit.messages)
        if (allowed_count := limit.messages - len(attempt_times)) <= 0:
            return []
        due_deliveries = await outbox.load_due_deliveries(transaction, self._endpoint, allowed_count + _MAX_DIGEST_SIZE)
        excess = [delivery for delivery in due_deliveries[allowed_count - 1 :] if delivery.session_id is not None]
        if len(excess) < 2 or allowed_count > _MAX_CONCURRENT_DELIVERIES or self.settings.format == "pagerduty":
            return due_deliveries[: min(allowed_count, _MAX_CONCURRENT_DELIVERIES)]
        delivery_ids = [delivery.id for delivery in excess]
        event = build_digest_event([msgspec.json.decode(delivery.event) for delivery in excess], transaction.now)
        digest = Delivery(compute_message_id(*delivery_ids), self._endpoint, None, to_text(event))
        await outbox.fold_into_digest(transaction, delivery_ids, digest)
        self._metrics.deliveries.labels(self._endpoint, "folded").inc(len(excess))
        return [*due_deliveries[: allowed_count - 1], digest]

    async def send_delivery(self, delivery: Delivery) -> DeliveryResult:
        body = delivery.event
        if self.settings.format == "slack":
            body = to_text(build_slack_message(msgspec.json.decode(body)))
        elif routing_key := self.settings.routing_key:
            body = to_text(build_pagerduty_event(msgspec.json.decode(body), routing_key.reveal()))
        now = datetime.now(UTC)
        headers = {"content-type": "application/json", "webhook-id": delivery.id}
        headers["webhook-timestamp"] = str(int(now.timestamp()))
        if self._signer is not None:
            headers["webhook-signature"] = self._signer.sign(delivery.id, now, body)
        try:
            async with self._client.post(
                self.settings.url.reveal(), data=body.encode(), headers=headers, allow_redirects=False
            ) as response:
                retry_delay = math.inf if response.status == 410 else get_retry_delay(response)
                return DeliveryResult(f"HTTP {response.status}", 200 <= response.status < 300, retry_delay)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            return DeliveryResult(describe_request_error(error))

    def _handle_result(
        self, delivery: Delivery, result: DeliveryResult, now: float
    ) -> tuple[outbox.DeliveryState, float]:
        """Returns the next state of `delivery` and the delay in seconds before its next attempt."""
        counter = self._metrics.deliveries
        if result.retry_delay:
            self._paused_until = max(self._paused_until, now + result.retry_delay)
        if result.succeeded:
            counter.labels(self._endpoint, "delivered").inc()
            return "delivered", 0
        log_fields = {"endpoint": self._endpoint, "id": delivery.id, "outcome": result.outcome}
        is_invalid = self.settings.format == "pagerduty" and result.outcome == "HTTP 400"  # It asks for no retry.
        if is_invalid or not _BACKOFF.can_retry(delivery.attempts + 1):
            counter.labels(self._endpoint, "failed").inc()
            log.error("a webhook failed after its last retry", **log_fields)
            return "failed", 0
        counter.labels(self._endpoint, "retried").inc()
        if result.retry_delay == math.inf:
            log.error("an endpoint is gone; its webhooks are kept until the next start", **log_fields)
        else:
            log.warning("a webhook will be retried", **log_fields)
        return "pending", _BACKOFF.get_delay(delivery.attempts + 1)


def create_http_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
        trust_env=True,
    )
