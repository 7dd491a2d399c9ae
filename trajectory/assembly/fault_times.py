"""Dating a finding by the steps that it cites."""

from itertools import chain

from trajectory.findings import Finding
from trajectory.model import Session

_NANOSECONDS_PER_SECOND = 1e9


def assign_fault_times(findings: list[Finding], session: Session) -> None:
    """A finding about a claim has the time of that claim. One with no evidence has that of the session's end."""
    steps = chain(*(turn.steps for turn in session.turns), session.model_calls, session.tool_calls)
    starts = {step.span_id: step.start for step in steps} | {item.span_id: item.start for item in session.failures}
    for finding in findings:
        evidence = [item for item in finding.evidence if item.claim] or finding.evidence
        times = [
            starts.get(item.span_id) or session.traces[item.trace_id].start
            for item in evidence
            if item.trace_id in session.traces
        ] or [session.start if evidence and session.has_earlier_totals else session.end]
        finding.first_occurred_at = min(times) / _NANOSECONDS_PER_SECOND
        finding.occurred_at = max(times) / _NANOSECONDS_PER_SECOND
