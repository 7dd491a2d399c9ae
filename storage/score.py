"""A judge's result for a session or a part of one, as it is stored."""

from typing import Literal

import msgspec

from trajectory.findings import Category

ScoreState = Literal["queued", "scored", "skipped", "error"]

ANALYST = "analyst"
"""The binding under which the analyst's result is stored. It has a category and a fix instead of a score."""


class Citation(msgspec.Struct, frozen=True):
    step: int
    """The step number that the judge's reason refers to."""
    trace_id: str
    span_id: str


class Criterion(msgspec.Struct):
    text: str
    met: bool
    reason: str = ""
    inferred: bool = False
    """The judge inferred it from the conversation, since none was configured."""


class Score(msgspec.Struct, kw_only=True):
    binding: str
    metric: str
    target: str = ""
    """Empty for the whole session. Else the id of a trace, or of the span that makes a turn."""
    trace_id: str | None = None
    state: ScoreState = "queued"
    score: float | None = None
    threshold: float | None = None
    passed: bool | None = None
    reason: str | None = None
    """The judge's explanation, which may quote the session; or the cause of a missing score."""
    citations: list[Citation] = []
    criteria: list[Criterion] = []
    error_types: list[str] = []
    category: Category | None = None
    fix: str | None = None
    shortened: bool = False
    """The judge was not shown all of the evidence."""
    model: str | None = None
    rubric_version: str | None = None
    version: str | None = None
    """Of the rubric and the judge together. Scores of one version can be compared."""
    evidence_key: str | None = None
    """A digest of what the judge reads. None if no judge request is needed."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    """In US dollars."""
    newer_attempt: "Score | None" = None
    """Set if this verdict is outdated: the attempt on the current evidence, which is queued, skipped or an error."""

    @property
    def latest_attempt(self) -> "Score":
        return self.newer_attempt or self

    def apply_attempt(self, attempt: "Score") -> "Score":
        """Return the score to store after `attempt`. Only a verdict replaces a verdict."""
        if self.state != "scored" or attempt.state == "scored":
            return attempt
        return msgspec.structs.replace(self.apply_threshold(attempt.threshold), newer_attempt=attempt)

    def apply_threshold(self, threshold: float | None) -> "Score":
        passed = None if self.score is None or threshold is None else self.score >= threshold
        return msgspec.structs.replace(self, threshold=threshold, passed=passed)

    def mark_unscored(self, state: Literal["skipped", "error"], reason: str) -> "Score":
        return msgspec.structs.replace(self, state=state, reason=reason)

    def strip_content(self) -> "Score":
        """Remove the judge's text, which may quote the session."""
        attempt = self.newer_attempt and self.newer_attempt.strip_content()
        if attempt and attempt.state == "queued":
            attempt = attempt.mark_unscored("skipped", "the session's content expired")
        return msgspec.structs.replace(
            self, reason=None, fix=None, criteria=[], citations=[], evidence_key=None, newer_attempt=attempt
        )

    @property
    def outcome(self) -> str:
        """`passed` or `failed`, or else the state."""
        return {True: "passed", False: "failed", None: self.state}[self.passed]

    @property
    def is_unanswered(self) -> bool:
        """A judge request is needed, and has no verdict yet."""
        return self.evidence_key is not None and self.state != "scored"

    @property
    def is_expired(self) -> bool:
        """A verdict on content that retention has deleted."""
        return self.evidence_key is None and self.state == "scored"

    def has_same_request(self, other: "Score") -> bool:
        return (self.evidence_key, self.version) == (other.evidence_key, other.version)


decode_score = msgspec.json.Decoder(Score).decode
