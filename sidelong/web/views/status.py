"""The sidecar's own state: its configuration, detectors, judges and webhooks."""

import math
import re
import secrets
from typing import Any

import msgspec

from collector.exporters.webhooks.events import build_finding_event, compute_message_id
from collector.exporters.webhooks.sender import Blocker
from detectors.contracts.unmatched import UnmatchedNames
from detectors.pricing import Prices
from scoring.settings import Assignment, Binding
from sidelong.config import Config
from sidelong.pipeline import Pipeline
from sidelong.times import format_iso_time
from sidelong.web.parameters import Json, PageNumber, RequestError, paginate_items
from sidelong_common.settings import Settings
from storage import judge_queue, judge_stats, labels, open_sessions, outbox, session_lists
from storage.database import Connection, Row
from storage.judge_stats import FailureSummary, Spend
from storage.labels import Precision
from storage.outbox import Delivery
from trajectory.findings import Finding
from trajectory.model import Session, ToolCall
from trajectory.values import to_text

SESSION_LIMIT = 5000


async def list_unmatched_names(connection: Connection, config: Config) -> list[str]:
    """Reads only the stored names, which include neither attributes nor tools that were offered and not called."""
    unmatched = UnmatchedNames(config)
    for assignment in config.list_assignments():
        unmatched.add_selector(f"binding {assignment.name}", assignment.where)
    for webhook in config.webhooks:
        unmatched.add_selector(f"webhook {webhook.endpoint}", webhook.where)
    unmatched.ignore_attributes()
    if config.contracts or config.list_assignments() or config.webhooks:
        for service, agent, tools in await session_lists.load_distinct_names(connection, SESSION_LIMIT):
            calls = [ToolCall(name=tool) for tool in tools]
            unmatched.add_session(Session("", service=service, agent=agent, tool_calls=calls))
    return unmatched.list_messages()


MASK = "********"
_DELIVERIES_PER_PAGE = 10
_SECRET_KEY_PATTERN = re.compile(
    r"(?:key|token|secrets?|password|auth|authorization|cookie|credentials?)$", re.IGNORECASE
)
_URL_SECRET_PATTERN = re.compile(r"(?<=://)[^?]*(?=@)|(?<=\?).*")


class StatusQuery(Settings, frozen=True):
    page: PageNumber = 1


class WebhookTestRequest(Settings, frozen=True):
    name: str


async def get_status(pipeline: Pipeline, query: StatusQuery) -> Json:
    config = pipeline.config
    async with pipeline.database.begin_read() as connection:
        open_count, due_count = await open_sessions.count_sessions(connection)
        queued, spent = await judge_queue.count_queued_jobs(connection), await judge_stats.load_daily_spend(connection)
        failures = await judge_stats.load_failure_summaries(connection)
        precision, counts = await labels.compute_precision(connection), await outbox.count_deliveries(connection)
        page_slice, page_info = paginate_items(sum(counts.values()), query.page, _DELIVERIES_PER_PAGE)
        latest = await outbox.list_deliveries(connection, _DELIVERIES_PER_PAGE, page_slice.start)
        blockers = {sender.settings.endpoint: await sender.get_blocker(connection) for sender in pipeline.senders}
        unmatched = await list_unmatched_names(connection, config)
    enabled = [detector.name for detector in pipeline.engine.detectors]
    return {
        "sessions": {"open": open_count, "due": due_count},
        "detectors": [
            {"name": name} | precision.get(name, Precision(0, 0))._asdict() for name in sorted({*enabled, *precision})
        ],
        "judges": [
            _serialize_assignment(config, assignment)
            | {"queued": queued.get(assignment.name, 0)}
            | _serialize_spend(config, assignment, spent.get(assignment.name, Spend()))
            | {"errors": _serialize_failures(failures.get((assignment.name, "error")))}
            | {"skips": _serialize_failures(failures.get((assignment.name, "skipped")))}
            for assignment in config.list_assignments()
        ],
        "webhooks": [
            {"name": webhook.endpoint, "format": webhook.format, "min_severity": webhook.min_severity}
            | {
                state: counts.get((webhook.endpoint, state), 0)
                for state in ("pending", "delivered", "folded", "failed")
            }
            for webhook in config.webhooks
        ],
        "deliveries": [_serialize_delivery(row, blockers, connection.now) for row in latest],
        "paging": page_info,
        "unmatched": unmatched,
        "config": _mask_secrets(msgspec.to_builtins(config, enc_hook=_encode_setting)),
    }


def _serialize_assignment(config: Config, assignment: Assignment) -> Json:
    return {
        "name": assignment.name,
        "metric": assignment.metric if isinstance(assignment, Binding) else None,
        "model": config.judges[config.resolve_judge_name(assignment.judge)].model,
        "sample": assignment.sample,
        "daily_budget": msgspec.to_builtins(assignment.daily_budget),
    }


def _serialize_spend(config: Config, assignment: Assignment, today: Spend) -> Json:
    """`usd` is None if no call has a price. Before the day's first call, the configuration decides."""
    from scoring.pricing import JudgePricing  # Judging is not loaded without an assignment.

    pricing = JudgePricing(config.judges[config.resolve_judge_name(assignment.judge)], Prices(config.prices))
    has_price = today.unpriced_calls < today.calls if today.calls else pricing.has_price()
    usd = abs(round(today.usd, 12)) if has_price else None  # Corrections leave a rounding error around 0.
    return {"today": {"calls": today.calls, "usd": usd}, "unpriced_calls": today.unpriced_calls}


def _serialize_failures(summary: FailureSummary | None) -> Json:
    if summary is None:
        return {"today": 0, "last_cause": None, "last_at": None}
    return {"today": summary.count_today, "last_cause": summary.last_cause, "last_at": format_iso_time(summary.last_at)}


def _serialize_delivery(row: Row, blockers: dict[str, Blocker | None], now: float) -> Json:
    key, endpoint, text, state, attempts, outcome, tried_at, due_at = row
    event = msgspec.json.decode(text)
    event_data = event["data"] if event["type"].startswith(("finding", "issue.")) else {}
    reason, next_try = None, math.inf
    if state == "pending" and endpoint not in blockers:
        reason = "no webhook of that name is configured"
    elif state == "pending":
        reason, next_try = "the last attempt failed" if attempts else "it is next in the queue", due_at
        if (blocker := blockers[endpoint]) and blocker.until > max(now, due_at):
            reason, next_try = blocker
    return {"id": key, "webhook": endpoint, "type": event["type"], "state": state, "attempts": attempts} | {
        "outcome": outcome,
        "tried_at": tried_at and format_iso_time(tried_at),
        "next_try_at": format_iso_time(next_try) if math.isfinite(next_try) else None,
        "waiting_reason": reason,
        **{key: event_data.get(key) for key in ("session_id", "detector", "severity")},
    }


def _encode_setting(value: object) -> object:
    """`str` of a Secret is its mask."""
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), str(value))


def _mask_secrets(value: Any, key: str = "") -> Any:
    """Drop unset keys, sort scalars first, and mask the untyped secrets in URLs and `parameters`."""
    if isinstance(value, dict):
        set_items = [(name, member) for name, member in value.items() if member not in (None, "", (), [], {})]
        set_items.sort(key=lambda item: isinstance(item[1], dict | list | tuple))
        return {name: _mask_secrets(member, str(name)) for name, member in set_items}
    if isinstance(value, list | tuple):
        return [_mask_secrets(item, key) for item in value]
    if isinstance(value, str) and _SECRET_KEY_PATTERN.search(key):
        return MASK
    return _URL_SECRET_PATTERN.sub(MASK, value) if isinstance(value, str) and re.match(r"[\w+]+://", value) else value


async def send_test_webhook(pipeline: Pipeline, request: WebhookTestRequest) -> Json:
    """Make one attempt, signed and formatted like any other, and record it as a delivery."""
    sender = next((sender for sender in pipeline.senders if sender.settings.endpoint == request.name), None)
    if sender is None:
        raise RequestError(404, "name: no webhook has that name")
    finding = Finding(id="test", detector="test", severity="info", summary="a test from Sidelong", evidence=[])
    async with pipeline.database.begin_read() as connection:
        event = build_finding_event(finding, "test", pipeline.config.base_url, connection.now, "test")
    delivery = Delivery(compute_message_id(secrets.token_hex()), request.name, None, to_text(event))
    attempt = await sender.send_delivery(delivery)
    state: outbox.DeliveryState = "delivered" if attempt.succeeded else "failed"
    async with pipeline.database.begin_transaction() as transaction:
        await outbox.record_test(transaction, delivery, state, attempt.outcome)
    return {"id": delivery.id, "state": state, "outcome": attempt.outcome}
