"""The results of a gate run. `Run` is both the JSON report and the stored format, so field names are stable."""

from typing import Any, Literal

import msgspec

from sidelong.gate.settings import Dimension, Override
from storage.score import Score
from trajectory.findings import Layer, Severity
from trajectory.selector import matches_any_name


class Check(msgspec.Struct):
    dimension: Dimension
    name: str
    status: Literal["passed", "failed", "unchecked"]
    message: str = ""
    advisory: bool = False
    """True if it comes from a non-blocking judge."""

    @property
    def is_blocking_failure(self) -> bool:
        return self.status == "failed" and not self.advisory


class ToolCallSummary(msgspec.Struct):
    name: str
    arguments: Any
    failed: bool


class FindingSummary(msgspec.Struct):
    detector: str
    subject: str
    severity: Severity
    layer: Layer
    summary: str
    span_ids: list[str]


class ToolComparison(msgspec.Struct):
    """The result of `tool_correctness`. The lists contain tool names; `different` adds each mismatch."""

    score: float
    threshold: float
    passed: bool
    missing: list[str] = []
    different: list[str] = []
    out_of_order: list[str] = []
    extra: list[str] = []


class Versions(msgspec.Struct):
    agent_version: list[str] = []
    prompt_version: list[str] = []
    model: list[str] = []
    tool_schema: list[str] = []


class Attempt(msgspec.Struct):
    errors: list[str] = []
    """Execution errors. Any error fails the attempt, regardless of `checks`."""
    checks: list[Check] = []
    diagnosis: str | None = None
    trace_ids: list[str] = []
    url: str | None = None
    answer: str | None = None
    tool_calls: list[ToolCallSummary] = []
    tool_correctness: ToolComparison | None = None
    findings: list[FindingSummary] = []
    scores: list[Score] = []
    cost: float | None = None
    """In US dollars."""
    tokens: int | None = None
    latency: float | None = None
    """In seconds."""
    versions: Versions = msgspec.field(default_factory=Versions)

    @property
    def passed(self) -> bool:
        return not self.errors and not any(check.is_blocking_failure for check in self.checks)


class CaseResult(msgspec.Struct):
    id: str
    status: Literal["passed", "failed", "flaky", "error"]
    tags: list[str]
    attempts: list[Attempt]
    blocking: bool = False
    """True if the case contributes to a failed dimension."""
    differences: list[str] = []
    """Descriptions of the differences from the baseline."""
    promoted_from: str | None = None


class DimensionResult(msgspec.Struct):
    dimension: Dimension | Literal["execution", "overrides"]
    status: Literal["passed", "failed", "waived", "advisory", "unchecked"]
    message: str
    tag: str | None = None
    """The tag glob whose limit applies."""
    cases: list[str] = []
    """The ids of the failing cases."""


class OverrideResult(msgspec.Struct):
    override: Override
    status: Literal["used", "unused", "expired"]


class Run(msgspec.Struct, kw_only=True):
    id: int | None = None
    url: str | None = None
    """The URL of the run's page."""
    passed: bool
    source: Literal["run", "url", "traces", "replay"]
    evaluator_version: str
    baseline: str | None = None
    dimensions: list[DimensionResult]
    overrides: list[OverrideResult] = []
    dropped_cases: list[str] = []
    """The ids of the cases that exist only in the baseline."""
    unmatched: list[str] = []
    """A message for each selector and tool name that matched nothing in any attempt."""
    cases: list[CaseResult] = []

    def list_waiving_overrides(self, case: CaseResult) -> list[Override]:
        """The overrides that kept a failure of `case` from failing the gate."""
        failed = {check.dimension for attempt in case.attempts for check in attempt.checks if check.is_blocking_failure}
        waived = {
            result.dimension for result in self.dimensions if result.status == "waived" and case.id in result.cases
        }
        return [
            entry.override
            for entry in self.overrides
            if entry.status == "used"
            and not (failed | waived).isdisjoint(entry.override.dimensions)
            and matches_any_name(entry.override.workflows, map(str.strip, [case.id, *case.tags]))
        ]


def get_case_status(attempts: list[Attempt]) -> Literal["passed", "failed", "flaky", "error"]:
    if not attempts or any(attempt.errors for attempt in attempts):
        return "error"
    outcomes = {attempt.passed for attempt in attempts}
    return "flaky" if len(outcomes) > 1 else "passed" if True in outcomes else "failed"
