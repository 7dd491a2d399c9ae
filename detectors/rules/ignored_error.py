from collections.abc import Iterator

from detectors.analysis.tool_catalog import get_public_name
from detectors.claims.analysis import ClaimAnalysis
from detectors.claims.call_record import CallRecord
from detectors.detector import Context, cite, detector, quote
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session
from trajectory.values import to_text


@detector("warn", "critical")
def ignored_error(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """An action failed, and the agent said that it worked.

    Fires when a tool that writes fails, no other call does the job, and the reply claims that action ("I've booked
    it") or plain success ("Done"). A result such as `{"status": "declined"}` is a failure too, as are failing tests and
    a call that waits for a code or an approval that never came. It is `critical` for a
    [confident claim with hard evidence](accuracy.md#severity), and otherwise `warn`.

    It is silent when the reply admits the failure, when a retry or another tool succeeded, and when the reply claims
    only what did succeed.

    Known false alarms: a tool that reports an error and does the job all the same, as after a timeout. Name it in
    `ignore_tools`.
    """
    analysis = context.memoize(ClaimAnalysis)
    for found in analysis.list_false_successes("failed_call", "pending_call"):
        record = found.violation.record
        if record is not None and context.watches("ignored_error", record.call.name):
            call, tool = record.call, get_public_name(record.call.name, context)
            outcome = _describe_outcome(record)
            cause = (call.error.message or call.error.kind) if call.error else to_text(call.result)
            yield Finding(
                subject=tool,
                severity=found.severity,
                category="model_reasoning",
                layer="handling",
                summary=f"{tool} {outcome}, and the reply claims success",
                evidence=[found.cite_reply(), cite(call, quote(f"{call.name} {outcome}: {cause}"))],
            )
    yield from analysis.list_unchecked("ignored_error")


def _describe_outcome(record: CallRecord) -> str:
    """Says "failed" only of a call whose `failed` is true."""
    if record.call.approval == "rejected":
        return "was rejected"
    return "was not completed" if record.is_pending else "failed" if record.call.failed else "may have failed"
