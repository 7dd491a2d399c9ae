from collections.abc import Iterator

from detectors.claims.analysis import ClaimAnalysis
from detectors.claims.rules.violation import Rule
from detectors.detector import Context, detector
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session

_SUMMARIES: dict[Rule, str] = {
    "no_call": "the reply claims an action ({}) that no call carried out",
    "missing_target": "the reply claims an action ({}) on a target that no call was given",
    "stale_check": "the reply claims a check ({}) that did not run after the last edit",
}


@detector("warn", "critical")
def unbacked_claim(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The agent said that it did something, and no call did it.

    Fires when a reply claims a completed action ("Booked.", "I've sent the invoice", "All tests pass") and no
    successful call in the session, or replayed in its first prompt, could have done it. Each action of a reply needs
    its own call. A call from an earlier turn backs a recap ("Yes, I booked that earlier"), and not the answer to a new
    request. It is `critical` for a [confident claim with hard evidence](accuracy.md#severity), and otherwise `warn`.

    It is silent on offers, plans, questions, admissions and drafts, on a state that a look-up or the user reported,
    and on changes to text in the reply itself. It is unchecked where a [gap](accuracy.md#gaps) may hide the call.

    Known false alarms: an action that the application carries out with no tool call, a write that is named like a
    look-up, and a role play. [Declare your tools](accuracy.md#declaring-actions) in `actions`.
    """
    analysis = context.memoize(ClaimAnalysis)
    for found in analysis.list_false_successes(*_SUMMARIES):
        if all(context.watches("unbacked_claim", tool) for tool in found.violation.unused_tools):
            yield Finding(
                subject=found.action,
                severity=found.severity,
                category="model_reasoning",
                layer="selection",
                summary=_SUMMARIES[found.violation.rule].format(found.action),
                evidence=[found.cite_reply()],
            )
    yield from analysis.list_unchecked("unbacked_claim")
