"""Builds a `Session` from its stored spans."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

import msgspec

from trajectory.assembly.approvals import ApprovalTracker, resolve_approvals
from trajectory.assembly.blind_spots import BlindSpotFinder
from trajectory.assembly.conventions import Conventions
from trajectory.assembly.feedback_events import find_end_before_feedback, read_log_feedback, read_span_feedback
from trajectory.assembly.gaps import GapLocator
from trajectory.assembly.node import Node
from trajectory.assembly.origins import add_attribute_values, complete_origins
from trajectory.assembly.pairing import CallPairer
from trajectory.assembly.prompts import PromptDeduplicator, decode_recent_messages
from trajectory.assembly.tree import SpanTree
from trajectory.assembly.turns import TurnBuilder
from trajectory.dialects import find_log_format
from trajectory.model import AgentRun, Failure, ModelCall, Origin, Session, ToolCall, TraceSummary
from trajectory.otlp.schema import TRACE_ID_LENGTH, Batch, is_later_part
from trajectory.otlp.spans import AttributeSource, DecodeCache, Span, read_scope_name, read_spans
from trajectory.values import to_name

_MAX_COMPARED = 64
_SPAN, _END, _SORT_KEY = attrgetter("span"), attrgetter("end"), attrgetter("start", "span_id")


class Trace(msgspec.Struct):
    id: str
    batches: list[Batch]
    rejected_span_count: int = 0
    """Spans that were over the limit when they arrived."""
    is_continued: bool = False
    """It is a part of a long trace, and not the last."""


class SessionReader:
    """Receives traces in order of start. It keeps none, since a long session's inputs are huge."""

    def __init__(self, session: Session, conventions: Conventions) -> None:
        """Adds to `session`, which must have no turns."""
        self._session, self._conventions = session, conventions
        self._prompts, self._turns = PromptDeduplicator(), TurnBuilder(conventions)
        self._gaps, self._blind_spots, self._approvals = GapLocator(), BlindSpotFinder(), ApprovalTracker(conventions)
        self._cache: DecodeCache = {}
        self._scopes: set[str] = set()
        self._dialects: set[str] = set()
        self.turn_count = 0
        self.may_continue_turn = self._turns.may_continue_turn

    def add_trace(self, trace: Trace, is_context: bool = False) -> tuple[int, bool]:
        """Returns the number of spans read, and whether the trace has turns and continues no earlier one.

        `is_context` is for a trace of the previous window, whose prompts repeat all the windows before it.
        """
        conventions = self._conventions
        self._session.has_id = self._session.id != trace.id[: 2 * TRACE_ID_LENGTH]
        spans = _read_trace_spans(trace, self._cache, self._scopes)
        self._session.feedback += read_log_feedback(trace.id, trace.batches)
        if excess_count := trace.rejected_span_count + max(0, len(spans) - conventions.max_spans):
            self._gaps.add_unread_spans(trace.id, excess_count, is_whole_trace=not spans)
        if not (spans := spans[: conventions.max_spans]):
            return 0, False
        tree = SpanTree(trace.id, spans, conventions)
        _add_trace(self._session, tree, spans, self._prompts, conventions)
        for node in tree.steps if is_context else ():
            if type(node.step) is ModelCall and node.step.extends is None:
                decode_recent_messages(node.step)
        self._gaps.add_tree(tree)
        if trace.is_continued or is_later_part(trace.id):
            self._gaps.add_part(trace.id, trace.is_continued)
        self._blind_spots.add_tree(tree)
        self._dialects |= tree.dialects
        self._approvals.add_tree(tree, self._scopes)
        added_count, has_continued = self._turns.add_tree(tree)
        self.turn_count += added_count
        return len(spans), added_count > 0 and not has_continued

    def build_session(self) -> Session:
        session = self._session
        session.scopes, session.dialects = sorted(self._scopes - {""}), sorted(self._dialects)
        session.turns = self._turns.build_turns()
        _pair_calls(session)
        resolve_approvals(session)
        self._gaps.apply(session)
        self._blind_spots.apply(session)
        complete_origins(session)
        return session


def read_session(session_id: str, traces: Iterable[Trace], conventions: Conventions) -> Session:
    reader = SessionReader(Session(session_id), conventions)
    for trace in traces:
        reader.add_trace(trace)
    return reader.build_session()


def _read_trace_spans(trace: Trace, cache: DecodeCache, scopes: set[str]) -> list[Span]:
    """Also adds the names of the trace's instrumentation scopes to `scopes`."""
    log_format = None
    for batch in trace.batches:
        if batch.scope and batch.signal == "traces":
            scopes.add(name := read_scope_name(batch.scope))
            log_format = log_format or find_log_format(name)
    spans = read_spans(trace.batches, cache)
    return log_format.arrange_spans(spans) if log_format and spans else spans


def _add_trace(
    session: Session, tree: SpanTree, spans: list[Span], prompts: PromptDeduplicator, conventions: Conventions
) -> None:
    for node in tree.steps:
        if type(node.step) is ModelCall:
            prompts.strip_history(node.step)
            session.model_calls.append(node.step)
    session.failures += tree.failures
    session.input_tokens += tree.input_tokens
    session.output_tokens += tree.output_tokens

    resources = {span.resource: None for span in spans}
    service, version = conventions.service.find_first(resources), conventions.version.find_first([*spans, *resources])
    origin, end = Origin(service, _find_agent_name(tree, resources, conventions), version), max(map(_END, spans))
    if ratings := read_span_feedback(tree.trace_id, spans):
        session.feedback += ratings
        end = find_end_before_feedback(spans, tree.steps) or session.end or end
    context = conventions.context_attributes.read_trace(tree.parents_first[0].span, spans)
    summary = TraceSummary(origin, {}, len(spans), spans[0].start, end, tree.input_tokens, tree.output_tokens, context)
    for source in (*spans, *resources) if conventions.selected_attributes else ():
        for key in source.keys & conventions.selected_attributes:
            found = source.get(key)
            add_attribute_values(summary.attributes.setdefault(key, []), found if type(found) is list else [found])

    session.traces[tree.trace_id] = summary
    session.spans += len(spans)
    session.start = session.start or summary.start
    session.end = max(session.end, end)
    session.service = session.service or service
    session.agent = session.agent or origin.agent
    session.agent_version = session.agent_version or version
    for key, values in summary.attributes.items():
        add_attribute_values(session.attributes.setdefault(key, []), values)


def _find_agent_name(tree: SpanTree, resources: Iterable[AttributeSource], conventions: Conventions) -> str | None:
    """Other spans may carry a default name or a sub-agent's, so the top one and the agent's own come first."""
    nodes = chain(tree.parents_first[:1], tree.agent_runs, filter(_belongs_to_main_agent, tree.parents_first))
    if name := conventions.agent.find_first(chain(map(_SPAN, nodes), resources)):
        return name
    runs = (node.step for node in tree.agent_runs)
    return next((to_name(run.name) for run in runs if type(run) is AgentRun and run.name), None)


def _belongs_to_main_agent(node: Node) -> bool:
    return node.tool_call is None or node.tool_call is node.step


def _pair_calls(session: Session) -> None:
    pairer = CallPairer()
    pairer.pair_calls(session.turns)
    session.tool_calls = [step for turn in session.turns for step in turn.steps if type(step) is ToolCall]
    if pairer.failed_by_message:
        _add_failures(session.failures, pairer.failed_by_message)
    session.failures.sort(key=_SORT_KEY)


def _add_failures(failures: list[Failure], calls: list[ToolCall]) -> None:
    """A call that a framework rejected has no span, but the span of the agent's step may have the same error."""
    recorded_calls = {failure.tool_call for failure in failures}
    unassigned: dict[str, list[Failure]] = {}
    for failure in failures:
        if failure.tool_call is None and failure.error.message:
            unassigned.setdefault(failure.trace_id, []).append(failure)
    for call in calls:
        if call.error is None or call in recorded_calls:
            continue
        message, candidates = call.error.message or "", unassigned.get(call.trace_id, [])[-_MAX_COMPARED:]
        match = next(
            (item for item in candidates if item.tool_call is None and str(item.error.message) in message), None
        )
        if match is not None:
            match.tool_call = call
        else:
            failures.append(Failure(call.trace_id, call.span_id, call.start, call.name, call.error, call))
