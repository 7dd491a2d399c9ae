"""Splits a session into targets, each of which gets one score."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from scoring.settings import Binding
from trajectory.assembly.origins import get_trace_origin
from trajectory.assembly.prompts import find_user_message
from trajectory.assembly.reader import Trace
from trajectory.findings import Evaluation, Finding
from trajectory.model import ModelCall, Session, Step, ToolCall, Turn
from trajectory.otlp.spans import Span, read_spans
from trajectory.selector import matches_any_name

CONTEXT_TURN_COUNT = 5


class Target(NamedTuple):
    session: Session
    """With only the target's own turns and calls."""
    findings: Sequence[Finding] = ()
    id: str = ""
    trace_id: str | None = None
    previous_turns: Sequence[Turn] = ()
    """The preceding turns, which the judge needs as context for a reply such as "yes, done"."""


def find_judged_traces(session: Session) -> set[str]:
    """If a long session has only its latest turns, the first of those are context, and keep their scores."""
    return {turn.trace_id for turn in session.turns[CONTEXT_TURN_COUNT if session.list_earlier_turns() else 0 :]}


def build_trace_targets(evaluation: Evaluation, binding: Binding, traces: Iterable[Trace]) -> Iterator[Target]:
    """Yield one target per trace, or per match of `binding.turn_spans`. Later traces change no earlier target."""
    session, attribute_keys = evaluation.session, {*binding.where.list_attribute_keys(), *binding.find_attribute_keys()}
    turns_by_trace: dict[str, list[Turn]] = {}
    for turn in session.turns:
        turns_by_trace.setdefault(turn.trace_id, []).append(turn)
    previous_turns: list[Turn] = []
    judged_ids = find_judged_traces(session)
    for trace in (trace for trace in traces if trace.id in turns_by_trace):
        trace_id, turns = trace.id, turns_by_trace[trace.id]
        spans = read_spans(trace.batches) if attribute_keys or binding.turn_spans else []
        attributes = session.attributes | _collect_attributes(spans, attribute_keys)
        turns_by_target = (
            _group_turns_by_span(turns, spans, binding.turn_spans) if binding.turn_spans else {trace_id: turns}
        )
        for target_id, target_turns in turns_by_target.items():
            steps = [step for turn in target_turns for step in turn.steps]
            target_session = replace(
                session,
                **get_trace_origin(session, trace_id)._asdict(),
                traces={},
                attributes=attributes,
                incomplete=[],  # Session-wide, so later traces would change it.
                turns=target_turns,
                model_calls=[step for step in steps if isinstance(step, ModelCall)],
                tool_calls=[step for step in steps if isinstance(step, ToolCall)],
            )
            target_ids = {trace_id} if target_id == trace_id else {target_id, *(step.span_id for step in steps)}
            findings = [
                finding
                for finding in evaluation.findings
                if any({cited.trace_id, cited.span_id} & target_ids for cited in finding.evidence)
            ]
            if trace_id in judged_ids:
                yield Target(target_session, findings, target_id, trace_id, previous_turns)
            previous_turns = [*previous_turns, *target_turns][-CONTEXT_TURN_COUNT:]


def _collect_attributes(spans: list[Span], keys: set[str]) -> dict[str, list[Any]]:
    """Return the distinct values of `keys` in `spans` and their resources."""
    values_by_key: dict[str, dict[str, Any]] = {}
    for source in (*spans, *{span.resource: None for span in spans}):
        for key in source.keys & keys:
            value = source.get(key)
            values_by_key.setdefault(key, {}).update(
                {repr(item): item for item in (value if isinstance(value, list) else [value])}
            )
    return {key: list(values.values()) for key, values in values_by_key.items()}


def _group_turns_by_span(turns: list[Turn], spans: list[Span], name_patterns: Sequence[str]) -> dict[str, list[Turn]]:
    """Group steps by their outermost ancestor span that matches `name_patterns`. Steps with none are omitted."""
    children: dict[str, list[str]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span.id)
    ancestor_ids: dict[str, str] = {}
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        pending_ids = [span.id] if matches_any_name(name_patterns, [span.name]) else []
        for span_id in pending_ids:
            if span_id not in ancestor_ids:
                ancestor_ids[span_id] = span.id
                pending_ids += children.get(span_id, ())
    turns_by_span: dict[str, list[Turn]] = {}
    for turn in turns:
        steps_by_ancestor: dict[str, list[Step]] = {}
        for step in turn.steps:
            if step.span_id in ancestor_ids:
                steps_by_ancestor.setdefault(ancestor_ids[step.span_id], []).append(step)
        for ancestor_id, steps in steps_by_ancestor.items():
            turns_by_span.setdefault(ancestor_id, []).append(_build_partial_turn(turn, steps))
    return turns_by_span


def _build_partial_turn(turn: Turn, steps: list[Step]) -> Turn:
    calls = [step for step in steps if isinstance(step, ModelCall) and step.within is None]
    user_message, reply = (find_user_message(calls[0]), calls[-1].reply) if calls else (None, None)
    final_output = turn.output if steps[-1] is turn.steps[-1] else None
    return Turn(turn.trace_id, steps, user_message or turn.input, (reply and reply.text) or final_output)
