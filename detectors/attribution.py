"""Assigns each finding the service, agent and version of the turn that it cites."""

from collections.abc import Iterator

from detectors.detector import Context, Detector
from trajectory.assembly.origins import assign_origin, get_trace_origin, select_service
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session


def assign_origins(
    results: list[Finding | Unchecked], detector: Detector, context: Context
) -> Iterator[Finding | Unchecked]:
    """`results` are those of `detector` on the whole session, since one service's turn can depend on another's.

    A finding that sums the faults of several services is replaced by those that each service has alone.
    """
    session, per_service = context.session, {}
    for result in results:
        if isinstance(result, Unchecked):
            yield result
            continue
        assign_origin(result, session)
        parts = []
        for service in _list_summed_services(result, session):
            if service not in per_service:
                per_service[service] = _detect_in_service(detector, context, service)
            parts += [part for part in per_service[service] if _has_shared_evidence(part, result)]
        yield from parts or [result]


def _list_summed_services(finding: Finding, session: Session) -> list[str | None]:
    """Empty if `finding` cites one service, or is about one claim."""
    if any(evidence.claim for evidence in finding.evidence):
        return []
    services = dict.fromkeys(get_trace_origin(session, evidence.trace_id).service for evidence in finding.evidence)
    return list(services) if len(services) > 1 else []


def _detect_in_service(detector: Detector, context: Context, service: str | None) -> list[Finding]:
    part = select_service(context.session, service)
    findings = [result for result in detector.detect(part, context.narrow(part)) if isinstance(result, Finding)]
    for finding in findings:
        assign_origin(finding, part)
    return findings


def _has_shared_evidence(part: Finding, whole: Finding) -> bool:
    span_ids = {evidence.span_id for evidence in whole.evidence}
    return part.subject == whole.subject and any(evidence.span_id in span_ids for evidence in part.evidence)
