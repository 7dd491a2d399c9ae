"""One trace: its spans as a tree, and one of them in full."""

import re

import anyio
import msgspec

from sidelong.pipeline import Pipeline
from sidelong.session_json import serialize_finding, serialize_score, serialize_tool_call
from sidelong.web.parameters import Json, PageNumber, RequestError, find_page, paginate_items
from sidelong.web.span_summaries import load_full_spans, walk_depth_first
from sidelong.web.views.sessions import serialize_time_range
from sidelong.web.views.stored import StoredSession, load_session
from storage import search, traces
from storage.chunks import Unpacker
from storage.score import ANALYST
from trajectory.assembly.conventions import Conventions
from trajectory.content.errors import read_span_error
from trajectory.dialects.dialect import IgnoredSpan, TurnSpan
from trajectory.model import AgentRun, Error, Guardrail, Handoff, ModelCall, Retrieval, Step, ToolCall
from trajectory.otlp.spans import AttributeSource, Span

SPANS_PER_PAGE = 100
_KINDS = {
    ModelCall: "model",
    ToolCall: "tool",
    AgentRun: "agent",
    Retrieval: "retrieval",
    Guardrail: "guardrail",
    Handoff: "handoff",
}


class TraceQuery(msgspec.Struct):
    id: str
    span: str | None = None
    page: PageNumber | None = None


async def get_trace(pipeline: Pipeline, query: TraceQuery) -> Json:
    return await anyio.to_thread.run_sync(_serialize_trace, await get_trace_page(pipeline, query))


def _serialize_trace(page: Json) -> Json:
    return page | {
        "span": page["span"] | {"tool_calls": list(map(serialize_tool_call, page["span"]["tool_calls"]))},
        "tool_calls": list(map(serialize_tool_call, page["tool_calls"])),
        "findings": list(map(serialize_finding, page["findings"])),
        "scores": list(map(serialize_score, page["scores"])),
    }


async def get_trace_page(pipeline: Pipeline, query: TraceQuery) -> Json:
    part = None
    if re.fullmatch(r"(?:[0-9a-fA-F]{2})+", query.id):
        async with pipeline.database.begin_read() as connection:
            part = await traces.find_part(connection, bytes.fromhex(query.id), query.span)
    if part is None:
        raise RequestError(404, "no such trace; retention may have deleted it")
    session_id, part_id = part[0], part[1].hex()
    stored = await load_session(pipeline, session_id, part_id)
    stored.check_has_spans()
    return await anyio.to_thread.run_sync(lambda: _TracePageBuilder(stored, part_id, pipeline).build_page(query))


class _TracePageBuilder:
    def __init__(self, stored: StoredSession, trace_id: str, pipeline: Pipeline) -> None:
        self._stored, self._id = stored, trace_id
        self._conventions: Conventions = pipeline.engine.conventions
        self._stored_traces = [trace for trace in stored.traces if trace.trace_id.hex() == trace_id]
        self._spans = [summary for trace in self._stored_traces for summary in stored.get_span_summaries(trace)]
        if not self._spans:
            raise RequestError(404, "none of this trace's spans has arrived")
        session = stored.evaluation.session
        self._failures = {
            failure.span_id: failure.error for failure in session.failures if failure.trace_id == trace_id
        }
        self._steps: dict[str, Step] = {}
        for step in (step for turn in session.turns for step in turn.steps if step.trace_id == trace_id):
            self._steps.setdefault(step.span_id, step)  # A tool call without a span shares that of its model call.
        self._finding_ids_by_span: dict[str, list[str]] = {}
        for finding in stored.evaluation.findings:
            for span_id in dict.fromkeys(
                evidence.span_id for evidence in finding.evidence if evidence.trace_id == trace_id
            ):
                self._finding_ids_by_span.setdefault(span_id, []).append(finding.id)

    def build_page(self, query: TraceQuery) -> Json:
        session, tree = self._stored.evaluation.session, list(walk_depth_first(self._spans))
        selected_id = query.span or next(iter(self._failures | self._finding_ids_by_span), None)
        selected = next((span for span, _ in tree if span.id == selected_id), None)
        if selected is None and query.span:
            raise RequestError(404, "span: this trace has no such span")
        selected = selected or tree[0][0]
        page = query.page or find_page([span is selected for span, _ in tree], SPANS_PER_PAGE)
        page_slice, page_info = paginate_items(len(tree), page, SPANS_PER_PAGE)
        span_ids = {span.id for span, _ in tree[page_slice]}
        [trace] = Unpacker()(self._stored_traces)
        full_spans = load_full_spans(trace, [selected, *(span for span, _ in tree[page_slice])])
        calls = [call for call in session.tool_calls if call.trace_id == self._id]
        finding_ids = {finding_id for ids in self._finding_ids_by_span.values() for finding_id in ids}
        return {
            "id": self._id,
            "name": tree[0][0].name,
            "session_id": session.id,
            **{key: getattr(session, key) for key in search.NAME_COLUMNS},
            **serialize_time_range(self._spans[0].start, max(span.end for span in self._spans)),
            "errors": len(self._failures),
            "spans": [
                self._serialize_span_row(full_spans[span.id]) | {"depth": depth} for span, depth in tree[page_slice]
            ],
            "paging": page_info,
            "span": self._serialize_span_details(full_spans[selected.id])
            | {"tool_calls": [call for call in calls if call.span_id == selected.id]},
            "tool_calls": [call for call in calls if call.span_id in span_ids],
            "findings": [finding for finding in self._stored.evaluation.findings if finding.id in finding_ids],
            "scores": [
                score
                for score in self._stored.scores
                if score.binding != ANALYST and score.trace_id in (None, self._id)
            ],
            "labels": [label._asdict() for label in self._stored.labels],
        }

    def _get_step(self, span: Span) -> Step | None:
        step = self._steps.get(span.id) or self._conventions.read_span(span, set())
        return None if type(step) in (IgnoredSpan, TurnSpan) else step

    def _get_error(self, span: Span) -> Error | None:
        """Ignores control-flow exceptions, such as a pause for approval."""
        error = self._failures.get(span.id) or read_span_error(span)
        return None if self._conventions.control_flow.matches_any(error) else error

    def _serialize_span_row(self, span: Span) -> Json:
        step = self._get_step(span)
        return {
            "id": span.id,
            "parent_id": span.parent_id or None,
            "name": span.name,
            "kind": _KINDS.get(type(step), "span") if step else "span",
            "tool": step.name if type(step) is ToolCall else None,
            "offset": (span.start - self._spans[0].start) / 1e9,
            "seconds": max(0, span.end - span.start) / 1e9,
            "failed": span.id in self._failures,
            "error": self._get_error(span),
            "finding_ids": self._finding_ids_by_span.get(span.id, []),
        }

    def _serialize_span_details(self, span: Span) -> Json:
        step = self._get_step(span)
        return self._serialize_span_row(span) | {
            "model_call": _serialize_model_call(step) if type(step) is ModelCall else None,
            "attributes": _serialize_attributes(span),
            "events": [
                {"name": event.name, "attributes": _serialize_attributes(event), "body": event.body}
                for event in span.events
            ],
            "resource": _serialize_attributes(span.resource),
        }


def _serialize_model_call(call: ModelCall) -> Json:
    fields = ("model", "provider", "input_tokens", "output_tokens", "finish_reason", "messages", "reply")
    document: Json = msgspec.to_builtins({key: getattr(call, key) for key in fields}, enc_hook=str)
    return document | {"extends": call.extends and {"trace_id": call.extends.trace_id, "span_id": call.extends.span_id}}


def _serialize_attributes(source: AttributeSource) -> Json:
    return {key: source.get(key) for key in sorted(source.keys)}
