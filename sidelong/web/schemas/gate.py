"""The responses about the gate's runs and cases."""

from msgspec import Struct

from sidelong.gate.results import CaseResult, DimensionResult, OverrideResult
from sidelong.gate.settings import Override
from sidelong.times import Time
from sidelong.web.schemas.common import Paging


class StoredRun(Struct, kw_only=True):
    id: int
    url: str | None
    finished_at: Time
    expired: bool
    passed: bool
    source: str
    evaluator_version: str
    baseline: str | None
    dimensions: list[DimensionResult]
    overrides: list[OverrideResult]
    dropped_cases: list[str]
    unmatched: list[str] = []
    cases: int
    failed_cases: int


class StoredCase(CaseResult, kw_only=True):
    run: int
    agent_version: str
    prompt_version: str
    model: str
    tool_schema: str
    evaluator_version: str
    waived_by: list[Override]


class ComparedCase(StoredCase, kw_only=True):
    """`change` is regressed, fixed, changed, added, removed or unchanged."""

    change: str


class RunList(Struct):
    total: int
    runs: list[StoredRun]
    next: int | None


class RunPage(Struct):
    run: StoredRun
    previous_run: int | None
    cases: list[StoredCase]
    paging: Paging


class RunComparison(Struct):
    before: StoredRun
    after: StoredRun
    counts: dict[str, int]
    cases: list[ComparedCase]
    paging: Paging


class CaseList(Struct):
    total: int
    cases: list[StoredCase]
    next_page: int | None


class AddedCase(Struct):
    session_id: str
    case_id: str
    forbidden_findings: list[str]
    required_metrics: list[str]
    notes: list[str]
    file: str
