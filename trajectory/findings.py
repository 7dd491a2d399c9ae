"""The results of evaluating a session."""

import hashlib
from typing import Any, Literal, get_args

import msgspec

from trajectory.model import Session

Severity = Literal["info", "warn", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

Category = Literal[
    "retrieval_miss",
    "tool_schema",
    "authorization",
    "prompt_injection",
    "state_or_memory",
    "model_reasoning",
    "timeout",
    "retry",
    "cost",
    "human_handoff",
    "unknown",
]
"""The root cause."""

Layer = Literal["selection", "arguments", "results", "handling"]
"""What broke: the choice of a tool, what it was given, what it returned, or what the agent made of that."""

FAILED_SCORE = "failed_score"
"""The detector of the findings that bindings raise. Their subject is the binding."""
UNRAISED_SCORE = "failed_score:unraised"
"""As `FAILED_SCORE`, for a binding with no `severity`. Such a finding joins an issue, and is never shown or sent."""
NEGATIVE_FEEDBACK = "negative_feedback"
"""The detector of the finding that a user's low rating raises."""


def get_severity_rank(severity: Severity) -> int:
    return SEVERITIES.index(severity)


class Evidence(msgspec.Struct):
    trace_id: str
    span_id: str
    note: str
    """May quote the session, so it stays out of webhooks, metrics and logs."""
    claim: str | None = None
    """The words of a reply that the finding is about, exactly as they stand in it."""


class ErrorSignature(msgspec.Struct, frozen=True, omit_defaults=True):
    """What tells one kind of error from another. No field quotes the error."""

    tool: str
    """Empty if the failure was outside any tool."""
    digest: str
    error_type: str
    detector: str = "error"
    """The detector of its issue."""


class Finding(msgspec.Struct, kw_only=True):
    """A session has at most one for each detector, subject and service.

    The engine fills in `id`, `detector`, `service`, `agent`, `agent_version` and the times.
    """

    id: str = ""
    detector: str = ""
    subject: str = ""
    """A tool or a rule; empty for the session itself."""
    severity: Severity
    count: int = 1
    category: Category = "unknown"
    layer: Layer = "handling"
    summary: str
    """Leaves the machine: it may name tools, and never quotes a message, an argument, a result or an error."""
    evidence: list[Evidence]
    service: str | None = None
    """Of the finding's own turn, as are `agent` and `agent_version`."""
    agent: str | None = None
    agent_version: str | None = None
    issue_id: str | None = None
    """Set when the finding is stored."""
    first_occurred_at: float = 0
    occurred_at: float = 0
    """The start of the last faulty step, in Unix seconds."""
    error_signature: ErrorSignature | None = None
    """If it is set, it decides the issue, in place of `detector` and `subject`."""

    def get_public_detector(self) -> str:
        return FAILED_SCORE if self.detector == UNRAISED_SCORE else self.detector

    def without_evidence(self) -> dict[str, Any]:
        """Returns the finding's fields without `evidence`, which may quote the session, and the internal ones."""
        fields = msgspec.structs.asdict(self)
        del fields["first_occurred_at"], fields["occurred_at"], fields["error_signature"]
        span_ids = dict.fromkeys(evidence.span_id for evidence in fields.pop("evidence"))
        return fields | {"span_ids": list(span_ids)}


class Unchecked(msgspec.Struct, kw_only=True):
    """A detector lacked the evidence that it needs."""

    detector: str = ""
    reason: str


class Evaluation(msgspec.Struct):
    session: Session
    findings: list[Finding] = []
    unchecked: list[Unchecked] = []
    crashed: set[str] = set()
    """Detectors that returned no result. Their earlier findings are kept."""
    made_up_tools: set[str] = set()
    """Their names are the model's own text, which must not become a label."""
    deferred: set[tuple[str, str]] = set()
    """The detector and subject of each check that waits for the last turn to end. An earlier finding is kept."""
    lacks_parent_span: bool = False
    """It has a finding, and a turn whose enclosing span, which may name the agent, has not arrived."""

    @property
    def is_blind(self) -> bool:
        """Whether the session has ended, and the reader cannot see part of what the agent did."""
        return self.session.quiet and bool(self.session.blind_spots)


def build_finding_id(session_id: str, detector: str, subject: str, trace_id: str = "") -> str:
    """`trace_id` keeps a new finding's id distinct from that of an earlier one that moved or expired."""
    return hashlib.blake2b(msgspec.json.encode([session_id, detector, subject, trace_id]), digest_size=12).hexdigest()
