"""The responses about the sidecar's own state."""

from typing import Any

from msgspec import Struct

from sidelong.doctor.diagnosis import Diagnosis
from sidelong.times import Time
from sidelong.web.schemas.common import Paging
from storage.outbox import DeliveryState
from trajectory.findings import Severity


class RejectedRequests(Struct):
    reason: str
    status: int
    count: int
    fix: str


class Setup(Struct):
    http: str
    grpc: str
    needs_token: bool
    quiet_window: float
    last: int
    rejected_requests: list[RejectedRequests]
    services: list[Diagnosis]


class SetupResponse(Struct):
    setup: Setup


class SessionBacklog(Struct):
    open: int
    due: int


class DetectorPrecision(Struct):
    name: str
    right: int
    labelled: int


class Spend(Struct):
    calls: int | None
    usd: float | None


class JudgeFailures(Struct):
    today: int
    last_cause: str | None
    last_at: Time | None


class JudgeStatus(Struct):
    name: str
    metric: str | None
    model: str
    sample: float
    daily_budget: Spend
    queued: int
    today: Spend
    unpriced_calls: int
    errors: JudgeFailures
    skips: JudgeFailures


class WebhookStatus(Struct):
    name: str
    format: str
    min_severity: Severity
    pending: int
    delivered: int
    folded: int
    failed: int


class Delivery(Struct):
    id: str
    webhook: str
    type: str
    state: DeliveryState
    attempts: int
    outcome: str | None
    tried_at: Time | None
    next_try_at: Time | None
    waiting_reason: str | None
    session_id: str | None
    detector: str | None
    severity: Severity | None


class Status(Struct):
    sessions: SessionBacklog
    detectors: list[DetectorPrecision]
    judges: list[JudgeStatus]
    webhooks: list[WebhookStatus]
    deliveries: list[Delivery]
    paging: Paging
    unmatched: list[str]
    config: dict[str, Any]


class WebhookTest(Struct):
    id: str
    state: DeliveryState
    outcome: str
