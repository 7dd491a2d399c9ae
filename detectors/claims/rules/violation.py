"""The result of an evidence rule."""

from typing import Literal, NamedTuple

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.values.confirmation import Mismatch

Rule = Literal["failed_call", "pending_call", "no_call", "missing_target", "stale_check", "different_value"]

CRITICAL_CONFIDENCE = 0.7


class Violation(NamedTuple):
    rule: Rule
    claim: Claim
    has_hard_evidence: bool
    record: CallRecord | None = None
    mismatch: Mismatch | None = None
    unused_tools: tuple[str, ...] = ()

    @property
    def is_critical(self) -> bool:
        return self.has_hard_evidence and self.claim.confidence >= CRITICAL_CONFIDENCE
