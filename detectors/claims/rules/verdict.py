"""What the written rules conclude of one claim."""

from typing import Literal, NamedTuple, get_args

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.rules.violation import Violation

Source = Literal["none", "other", "earlier_call", "call"]
SOURCES: tuple[Source, ...] = get_args(Source)


class Verdict(NamedTuple):
    claim: Claim
    source: Source = "none"
    """What may make the claim true. `other` is a look-up, the user, the instructions or the reply's own text."""
    violation: Violation | None = None
    backing: tuple[CallRecord, ...] = ()
