"""Attributing traces and findings to a service, an agent and a version, in a session that has several."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from trajectory.findings import Finding
from trajectory.model import Origin, Session

MAX_ATTRIBUTE_VALUES = 1000


def complete_origins(session: Session) -> None:
    """A trace inherits the names that it lacks from its service's other traces, and a turn has one origin."""
    summaries = list(session.traces.values())
    if not has_several_origins(session):
        return
    for ordered in (summaries, summaries[::-1]):
        latest: dict[str | None, Origin] = {}
        for summary in ordered:
            service, agent, version = summary.origin
            service = service or session.service
            neighbor = latest.get(service, summary.origin)
            summary.origin = latest[service] = Origin(
                service, agent or neighbor.agent, version or neighbor.agent_version
            )
    first_traces = {turn.trace_id for turn in session.turns}
    for turn in session.turns:
        for trace_id in {step.trace_id for step in turn.steps} & session.traces.keys() - first_traces:
            session.traces[trace_id].origin = session.traces[turn.trace_id].origin


def list_origins(session: Session) -> list[Origin]:
    """In order of first appearance."""
    return list(dict.fromkeys(summary.origin for summary in session.traces.values()))


def has_several_origins(session: Session) -> bool:
    return len(session.traces) > 1 and len(list_origins(session)) > 1


def get_trace_origin(session: Session, trace_id: str | None) -> Origin:
    """The session's own names if it has no trace `trace_id`."""
    summary = session.traces.get(trace_id or "")
    return summary.origin if summary else Origin(session.service, session.agent, session.agent_version)


def get_finding_origin(finding: Finding) -> Origin:
    return Origin(finding.service, finding.agent, finding.agent_version)


def find_own_trace(finding: Finding, session: Session) -> str | None:
    """A finding's own turn is the latest that it cites; if it is about a claim, the latest with that claim."""
    evidence = [item for item in finding.evidence if item.claim] or finding.evidence
    cited = {item.trace_id for item in evidence} & session.traces.keys()
    return max(cited, key=lambda key: (session.traces[key].start, key), default=None)


def assign_origin(finding: Finding, session: Session) -> None:
    finding.service, finding.agent, finding.agent_version = get_trace_origin(session, find_own_trace(finding, session))


def select_origins(session: Session, predicate: Callable[[Origin], bool]) -> Session:
    """The part of `session` whose traces satisfy `predicate`, or `session` itself if all or none do."""
    accepted = set(filter(predicate, list_origins(session)))
    trace_ids = {trace_id for trace_id, summary in session.traces.items() if summary.origin in accepted}
    return session if len(trace_ids) in (0, len(session.traces)) else select_traces(session, trace_ids)


def select_traces(session: Session, trace_ids: Container[str]) -> Session:
    traces = {trace_id: summary for trace_id, summary in session.traces.items() if trace_id in trace_ids}
    summaries = list(traces.values())
    part = replace(
        session,
        **get_trace_origin(session, next(iter(traces), None))._asdict(),
        traces=traces,
        attributes={},
        spans=sum(summary.span_count for summary in summaries),
        start=summaries[0].start if summaries else 0,
        end=max((summary.end for summary in summaries), default=0),
        input_tokens=sum(summary.input_tokens for summary in summaries),
        output_tokens=sum(summary.output_tokens for summary in summaries),
        turns=[turn for turn in session.turns if turn.trace_id in traces],
        model_calls=[call for call in session.model_calls if call.trace_id in traces],
        tool_calls=[call for call in session.tool_calls if call.trace_id in traces],
        failures=[failure for failure in session.failures if failure.trace_id in traces],
    )
    for summary in summaries:
        for key, values in summary.attributes.items():
            add_attribute_values(part.attributes.setdefault(key, []), values)
    return part


def select_service(session: Session, service: str | None) -> Session:
    return select_origins(session, lambda origin: origin.service == service)


def select_finding_context(session: Session, finding: Finding) -> Session:
    """What a selector or a metric label sees of `finding`: its own names, and its service's tools and attributes."""
    return replace(select_service(session, finding.service), **get_finding_origin(finding)._asdict(), traces={})


def add_attribute_values(target: list[object], values: list[object]) -> None:
    for value in values:
        if len(target) < MAX_ATTRIBUTE_VALUES and value not in target:
            target.append(value)
