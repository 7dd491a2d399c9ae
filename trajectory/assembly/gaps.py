"""Locates missing telemetry on the steps and turns that it affects."""

from collections import Counter
from typing import Any

from trajectory.assembly.node import Node
from trajectory.assembly.tree import SpanTree
from trajectory.model import AgentRun, ModelCall, Session, Step, StepGap, ToolCall, Turn, TurnGap
from trajectory.otlp.schema import is_later_part
from trajectory.otlp.spans import Span
from trajectory.values import TRUNCATION_ATTRIBUTE, TRUNCATION_MARK, is_known

_OVER_LIMIT = "{} spans over the limit of a session were not read"
_TRUNCATED = "{} spans had a value over the size limit, which was cut"
_DROPPED = "{} spans lost attributes or events to the limits of the app's OpenTelemetry SDK"
_SINGLE_CALL = "the trace is one model call with no session id, so what followed its request for a tool is elsewhere"
_SPLIT = "a trace is over the limit of spans that are read together, so a turn may be split between two of its parts"
_EXPIRED = "retention has deleted the earlier turns"

_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200  # Bits of OTLP's `SpanFlags`.
_ENTRY_KINDS = (2, 5)  # SPAN_KIND_SERVER and SPAN_KIND_CONSUMER.


class GapLocator:
    """Receives a session's traces in order of start. `apply` runs after tool calls are paired with their results."""

    def __init__(self) -> None:
        self._span_counts: Counter[str] = Counter()
        self._damaged_steps: list[tuple[Step, bool]] = []
        """Each with whether its span dropped attributes."""
        self._truncated_traces: set[str] = set()
        self._traces_with_unidentified_span: set[str] = set()
        self._traces_with_missing_parent: set[str] = set()
        self._traces_rooted_at_call: set[str] = set()
        self._has_unread_trace = False
        self._parts: list[tuple[str, bool]] = []

    def add_unread_spans(self, trace_id: str, span_count: int, is_whole_trace: bool) -> None:
        self._span_counts[_OVER_LIMIT] += span_count
        self._truncated_traces.add(trace_id)
        self._has_unread_trace |= is_whole_trace

    def add_part(self, trace_id: str, is_continued: bool) -> None:
        self._parts.append((trace_id, is_continued))

    def add_tree(self, tree: SpanTree) -> None:
        has_damaged_duplicate = False
        for node in tree.parents_first:
            span, message = node.span, node.span.message
            if node.parent is None:
                self._add_top_node(node, tree)
            is_truncated = TRUNCATION_ATTRIBUTE in span.keys or (span.events and _has_truncated_event(span))
            has_dropped = message.dropped_attributes_count or message.dropped_events_count
            if is_truncated or has_dropped:
                self._span_counts.update([_TRUNCATED] * bool(is_truncated) + [_DROPPED] * bool(has_dropped))
                self._add_damaged_node(node, tree)
                has_damaged_duplicate |= node.is_duplicate and type(node.step) is ModelCall
        if has_damaged_duplicate:  # Its content was merged into another model call of the trace.
            self._damaged_steps += [(node.step, False) for node in tree.steps if type(node.step) is ModelCall]

    def _add_top_node(self, node: Node, tree: SpanTree) -> None:
        if node.span.parent_id and _has_local_parent(node):
            self._traces_with_missing_parent.add(tree.trace_id)
        elif type(node.step) in (ModelCall, ToolCall):
            self._traces_rooted_at_call.add(tree.trace_id)

    def _lacks_parent(self, turn: Turn) -> bool:
        """Where the application traces calls alone, no span marks the end of a turn that stops at a tool call."""
        last_step = turn.steps[-1]
        is_requested_call = type(last_step) is ToolCall and last_step.requested_by is not None
        return last_step.trace_id in self._traces_with_missing_parent or (
            is_requested_call and last_step.trace_id in self._traces_rooted_at_call
        )

    def _add_damaged_node(self, node: Node, tree: SpanTree) -> None:
        message = node.span.message
        if node.step is not None:
            self._damaged_steps.append((node.step, bool(message.dropped_attributes_count)))
        elif message.dropped_attributes_count:
            self._traces_with_unidentified_span.add(tree.trace_id)

    def apply(self, session: Session) -> None:
        session.incomplete = [text.format(count) for text, count in self._span_counts.items()]
        if session.incomplete:
            has_tool_spans = any(_has_own_span(call) for call in session.tool_calls)
            for step, has_dropped_attributes in self._damaged_steps:
                step.gaps |= _get_step_gaps(step, may_hide_tool_call=has_dropped_attributes and not has_tool_spans)
            for turn in session.turns:
                if self._may_lack_steps(turn, has_tool_spans):
                    turn.gaps |= {"steps"}
        if self._traces_with_missing_parent or self._traces_rooted_at_call:
            _add_turn_gap([turn for turn in session.turns if turn.steps and self._lacks_parent(turn)], "parent")
        if self._parts:
            self._mark_split_turns(session)
        if self._has_unread_trace:
            _add_turn_gap(session.turns[:1], "earlier_turns")
        if session.spans == 1 and not session.has_id and any(not call.ran for call in session.tool_calls):
            session.incomplete.append(_SINGLE_CALL)
            _add_turn_gap(session.turns[-1:], "later_spans")

    def _mark_split_turns(self, session: Session) -> None:
        session.incomplete.append(_SPLIT)
        for trace_id, is_continued in self._parts:
            turns = [turn for turn in session.turns if any(step.trace_id == trace_id for step in turn.steps)]
            if is_later_part(trace_id):
                _add_turn_gap(turns[:1], "steps")
            if is_continued:
                _add_turn_gap(turns[-1:], "steps")  # A span may arrive after those that followed it.
                _add_turn_gap(turns[-1:], "later_spans")

    def _may_lack_steps(self, turn: Turn, has_tool_spans: bool) -> bool:
        """A tool call is recorded twice, in the model's output and in its own span, so it is lost only with both."""
        trace_ids = {step.trace_id for step in turn.steps}
        if not trace_ids.isdisjoint(self._truncated_traces):
            return True
        model_calls = [step for step in turn.steps if type(step) is ModelCall]
        if not trace_ids.isdisjoint(self._traces_with_unidentified_span):
            return any(
                call.reply is None or ("output" in call.gaps and not call.reply.requests) for call in model_calls
            )
        return not has_tool_spans and any("output" in call.gaps for call in model_calls)


def mark_expired_turns(session: Session) -> None:
    session.incomplete.append(_EXPIRED)
    session.has_earlier_totals = False
    _add_turn_gap(session.turns[:1], "earlier_turns")


def _add_turn_gap(turns: list[Turn], gap: TurnGap) -> None:
    for turn in turns:
        turn.gaps |= {gap}


def _has_local_parent(node: Node) -> bool:
    """A parent in another process may never be exported here, so its absence does not show a running turn."""
    message = node.span.message
    if message.flags & _HAS_IS_REMOTE:
        return not message.flags & _IS_REMOTE
    return message.kind not in _ENTRY_KINDS and type(node.step) is not AgentRun


def _has_truncated_event(span: Span) -> bool:
    return any(TRUNCATION_ATTRIBUTE in event.keys for event in span.events)


def _has_own_span(call: ToolCall) -> bool:
    return not call.is_hosted and (call.requested_by is None or call.span_id != call.requested_by.span_id)


def _get_step_gaps(step: Step, may_hide_tool_call: bool) -> set[StepGap]:
    """A value that is recorded with no truncation mark is complete, whatever else its span lost."""
    if type(step) is ModelCall:
        # A dropped attribute may have held a tool call of the output, unless a finish reason shows otherwise.
        is_output_intact = _is_intact(step.reply) and not (may_hide_tool_call and step.finish_reason is None)
        return {"input"} if is_output_intact else {"input", "output"}
    if type(step) is ToolCall:
        output = step.error if step.result is None else step.result
        values: dict[StepGap, Any] = {"input": step.arguments, "output": output}
        return {gap for gap, value in values.items() if not _is_intact(value)}
    return {"input", "output"}


def _is_intact(value: Any) -> bool:
    return is_known(value) and TRUNCATION_MARK not in repr(value)
