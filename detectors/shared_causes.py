"""Puts the findings that describe the same failed calls in one issue, so that one problem is alerted once."""

from bisect import bisect_left
from operator import attrgetter

from detectors.analysis.signatures import count_signatures
from detectors.detector import Context
from trajectory.findings import ErrorSignature, Finding
from trajectory.model import Failure, Session

_START = attrgetter("start")


def link_shared_causes(findings: list[Finding], context: Context) -> None:
    """A loop of failing calls joins the issue of their error, and the errors of invalid calls join `invalid_call`."""
    if not context.session.failures:
        return
    errors = {finding.service: finding.error_signature for finding in findings if finding.detector == "error"}
    replacements: dict[ErrorSignature | None, ErrorSignature] = {}
    for finding in findings:
        if finding.detector in ("invalid_call", "retry_loop"):
            signatures = count_signatures(failures := _list_cited_failures(finding, context.session), context)
            if finding.detector == "invalid_call":
                own_signatures = (item for item in signatures if item.tool == finding.subject)
                replacements |= dict.fromkeys(own_signatures, ErrorSignature(finding.subject, "", "", finding.detector))
            elif 2 * len(failures) >= min(finding.count, len(finding.evidence)) > 0:
                preferred = errors.get(finding.service)
                finding.error_signature = preferred if preferred in signatures else signatures.most_common(1)[0][0]
    for finding in findings if replacements else ():
        finding.error_signature = replacements.get(finding.error_signature, finding.error_signature)


def _list_cited_failures(finding: Finding, session: Session) -> list[Failure]:
    """A model call's failure may begin in a span within it, such as its HTTP request."""
    span_ids = {evidence.span_id for evidence in finding.evidence}
    if finding.subject:
        return [item for item in session.failures if item.tool_call and item.tool_call.span_id in span_ids]
    calls = [call for call in session.model_calls if call.failed and call.span_id in span_ids]
    indexes = {bisect_left(session.failures, call.start, key=_START): call for call in calls}
    return [
        failure
        for index, call in indexes.items()
        for failure in session.failures[index : index + 1]
        if failure.start <= call.end
    ]
