"""The responses about sessions and traces."""

from typing import Any, Literal

from msgspec import Struct

from sidelong.session_json import SessionState
from sidelong.times import Time
from sidelong.web.schemas.common import Origin, Paging
from storage.labels import LabelKind
from storage.score import Citation, Criterion, ScoreState
from trajectory.feedback import Outcome
from trajectory.findings import Category, Evidence, Layer, Severity, Unchecked
from trajectory.messages import Approval, Message
from trajectory.model import BlindSpot, Error


class FindingRow(Struct):
    id: str
    detector: str
    subject: str
    severity: Severity
    summary: str


class WithdrawnFinding(FindingRow):
    withdrawn_at: Time


class Finding(FindingRow):
    count: int
    category: Category
    layer: Layer
    service: str | None
    agent: str | None
    agent_version: str | None
    span_ids: list[str]
    issue_id: str | None
    evidence: list[Evidence]


class LowestScore(Struct):
    binding: str
    state: ScoreState
    score: float | None
    passed: bool | None


class SessionRow(Origin):
    id: str
    spans: int
    evaluated_at: Time
    active_at: Time
    started_at: Time | None
    seconds: float | None
    tool_calls: int
    failed_calls: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    severity: Severity | None
    findings: list[FindingRow]
    scores: list[LowestScore]


class OpenSession(Struct):
    id: str
    due_at: Time


class OpenSessions(Struct):
    count: int
    latest: list[OpenSession]


class SessionList(Struct):
    """`total` is null if it would be slow to count. Pass `next` as `cursor` until it is null."""

    total: int | None
    sessions: list[SessionRow]
    next: str | None
    searched_to: Time | None
    open: OpenSessions


class Choices(Struct):
    service: list[str]
    agent: list[str]
    version: list[str]
    tool: list[str]
    detector: list[str]
    binding: list[str]


class TurnMessage(Struct):
    role: Literal["user", "agent"]
    text: str
    agent: str | None
    span_id: str


class Turn(Struct):
    input: str | None
    output: str | None
    messages: list[TurnMessage]
    trace_id: str
    span_ids: list[str]


class ToolCall(Struct):
    name: str
    arguments: Any
    result: Any
    failed: bool
    error: Error | None
    ran: bool
    approval: Approval | None
    hosted: bool
    agent: str | None
    trace_id: str
    span_id: str


class NewerAttempt(Struct):
    state: ScoreState
    reason: str | None


class JudgeResult(Struct):
    state: ScoreState
    reason: str | None
    newer_attempt: NewerAttempt | None
    shortened: bool
    model: str | None
    version: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None


class SessionScore(JudgeResult):
    binding: str
    metric: str
    target: str
    trace_id: str | None
    score: float | None
    threshold: float | None
    passed: bool | None
    citations: list[Citation]
    criteria: list[Criterion]
    error_types: list[str]
    rubric_version: str | None
    span_ids: list[str]


class Analysis(JudgeResult):
    root_cause: str | None
    category: Category | None
    step: Citation | None
    fix: str | None


class Feedback(Struct):
    name: str
    value: float | None
    label: str | None
    outcome: Outcome | None
    comment: str | None
    time: Time | None
    replaced: bool


class Session(Origin):
    id: str
    state: SessionState
    spans: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    turns: list[Turn]
    tool_calls: list[ToolCall]
    findings: list[Finding]
    unchecked: list[Unchecked]
    incomplete: list[str]
    blind_spots: list[BlindSpot]
    feedback: list[Feedback]
    scores: list[SessionScore]
    analysis: Analysis | None


class Label(Struct):
    session_id: str
    kind: LabelKind
    name: str
    subject: str
    faulty: bool
    note: str
    service: str


class LabelResponse(Struct):
    label: Label | None


class TraceRow(Struct):
    id: str
    name: str
    turns: list[int]
    spans: int
    offset: float
    started_at: Time | None
    seconds: float | None
    errors: int
    finding_ids: list[str]


class Details(Struct):
    id: str
    expired: bool
    evaluated_at: Time | None
    started_at: Time | None
    seconds: float | None
    models: list[str]
    cost: float | None
    labels: list[Label]
    withdrawn: list[WithdrawnFinding]
    traces: list[TraceRow]
    paging: Paging


class SpanFields(Struct):
    id: str
    parent_id: str | None
    name: str
    kind: str
    tool: str | None
    offset: float
    seconds: float
    failed: bool
    error: Error | None
    finding_ids: list[str]


class SpanRow(SpanFields):
    depth: int


class SpanReference(Struct):
    trace_id: str
    span_id: str


class ModelCall(Struct):
    model: str | None
    provider: str | None
    input_tokens: int | None
    output_tokens: int | None
    finish_reason: str | None
    messages: list[Message] | None
    reply: Message | None
    extends: SpanReference | None


class SpanEvent(Struct):
    name: str | None
    attributes: dict[str, Any]
    body: Any


class Span(SpanFields):
    model_call: ModelCall | None
    attributes: dict[str, Any]
    events: list[SpanEvent]
    resource: dict[str, Any]
    tool_calls: list[ToolCall]


class Trace(Origin):
    id: str
    name: str
    session_id: str
    started_at: Time | None
    seconds: float | None
    errors: int
    spans: list[SpanRow]
    paging: Paging
    span: Span
    tool_calls: list[ToolCall]
    findings: list[Finding]
    scores: list[SessionScore]
    labels: list[Label]
