"""The response of /api/overview."""

from msgspec import Struct

from sidelong.times import Time
from sidelong.web.schemas.sessions import OpenSessions, SessionRow
from sidelong.web.schemas.status import DetectorPrecision, Setup
from trajectory.findings import Category


class ScoreTotals(Struct):
    binding: str
    count: int
    mean: float
    passed: int


class Totals(Struct):
    sessions: int
    flagged: int
    critical: int
    tool_calls: int
    failed_calls: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    unpriced_tokens: int
    unpriced_scores: int
    cost: float | None
    judge_cost: float | None
    scores: list[ScoreTotals]


class VersionTotals(Totals):
    service: str | None
    agent: str | None
    agent_version: str | None


class ModelTotals(Struct):
    model: str | None
    llm_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class ChartBucket(Struct):
    since: Time
    until: Time
    info: int
    warn: int
    critical: int


class DetectorTotals(DetectorPrecision):
    findings: int
    info: int
    warn: int
    critical: int


class ToolFailures(Struct):
    name: str
    failures: int
    sessions: int


class CauseTotals(Struct):
    category: Category
    findings: int
    analyses: int


class BlindSessions(Struct):
    service: str | None
    sessions: int


class Overview(Struct):
    since: Time
    until: Time
    totals: Totals
    versions: list[VersionTotals]
    models: list[ModelTotals]
    chart: list[ChartBucket]
    detectors: list[DetectorTotals]
    tools: list[ToolFailures]
    causes: list[CauseTotals]
    latest_critical: list[SessionRow]
    blind: list[BlindSessions]
    open: OpenSessions
    setup: Setup | None
