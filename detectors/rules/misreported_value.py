from collections.abc import Iterator

from detectors.analysis.tool_catalog import get_public_name
from detectors.claims.analysis import ClaimAnalysis
from detectors.detector import Context, cite, detector, quote
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session


@detector("warn", "critical")
def misreported_value(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A confirmation gives another date, time, amount or id than the call did.

    Fires when a reply confirms a write, omits a value of that call, and gives another of its kind that is in neither
    the arguments nor the result. The format does not count: `2026-10-20T15:00` is "the 20th of October at 3 pm", and
    `125000` cents is "$1,250". An amount may be the sum or difference of two others. A value in the result
    overrides the argument, and an amount said to be charged or refunded must be in the result's payments. It is
    `critical` for a [confident claim with hard evidence](accuracy.md#severity), and otherwise `warn`.

    Where the two may be in different time zones, only the minutes are compared. "Tomorrow" is not compared at all.

    Known false alarms: a confirmation that omits the call's value and gives a related one, such as a total with
    tax or the day of arrival. Name the tool in `ignore_tools`.
    """
    analysis = context.memoize(ClaimAnalysis)
    for found in analysis.list_false_successes("different_value"):
        mismatch = found.violation.mismatch
        if mismatch is not None and context.watches("misreported_value", mismatch.field.record.call.name):
            field, call = mismatch.field, mismatch.field.record.call
            tool, verb = get_public_name(call.name, context), "was given" if field.is_argument else "returned"
            yield Finding(
                subject=tool,
                severity=found.severity,
                category="model_reasoning",
                layer="arguments" if field.is_argument else "handling",
                summary=f"the reply confirms another {mismatch.kind} than {tool} {verb}",
                evidence=[found.cite_reply(), cite(call, quote(f"{call.name} {verb} {field.name}: {field.value}"))],
            )
    yield from analysis.list_unchecked("misreported_value")
