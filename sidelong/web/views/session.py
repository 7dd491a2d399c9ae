"""The page and the JSON of one session."""

from collections import Counter

import anyio
import msgspec

from detectors.pricing import Prices
from sidelong.query_context import QueryContext
from sidelong.session_json import SessionState, serialize_feedback, serialize_session
from sidelong.times import format_iso_time
from sidelong.web.conversation import build_conversation
from sidelong.web.parameters import Json, PageNumber, find_page, paginate_items
from sidelong.web.span_summaries import SpanSummary
from sidelong.web.views.sessions import serialize_time_range
from sidelong.web.views.stored import EXPIRED_MESSAGE, StoredSession, load_session
from storage import search, usage
from storage.score import ANALYST
from storage.usage import ModelKey, ModelUsage


def estimate_cost(prices: Prices, model: ModelKey, model_usage: ModelUsage) -> float | None:
    """Return None if the price is unknown. Prices the average call, because a price may depend on call size."""
    if not (token_count := model_usage.input_tokens + model_usage.output_tokens):
        return None
    input_tokens, output_tokens, cache_reads, cache_writes = (
        -(-int(amount) // max(1, int(model_usage.llm_calls))) for amount in model_usage[1:]
    )
    average_cost = prices.compute_cost(
        model[1], model[0], input_tokens, output_tokens, cache_read_tokens=cache_reads, cache_write_tokens=cache_writes
    )
    return None if average_cost is None else average_cost * token_count / (input_tokens + output_tokens)


def serialize_usage(stored: StoredSession, prices: Prices) -> Json:
    usage_by_model = usage.compute_usage_by_model(stored.evaluation.session) if stored.traces else stored.usage_by_model
    costs = [
        estimate_cost(prices, model, model_usage)
        for model, model_usage in usage_by_model.items()
        if model_usage.input_tokens or model_usage.output_tokens
    ]
    return {
        "models": sorted({model for _, model in usage_by_model if model}),
        "cost": sum(filter(None, costs)) if costs and None not in costs else None,
    }


_TRACES_PER_PAGE = 25


class SessionQuery(msgspec.Struct):
    """Other keys are ignored, since mail and chat programs add their own to a link."""

    id: str
    page: PageNumber | None = None
    traces_page: PageNumber | None = None


async def get_session(context: QueryContext, query: SessionQuery) -> Json:
    stored = await load_session(context, query.id)
    state: SessionState = "open" if stored.is_open else "evaluated"
    document = await anyio.to_thread.run_sync(serialize_session, stored.evaluation, state, stored.scores)
    return document | {"llm_calls": stored.count_model_calls()}


async def get_details(context: QueryContext, query: SessionQuery) -> Json:
    return await _build_details(context, await load_session(context, query.id), query.traces_page)


async def get_session_page(context: QueryContext, query: SessionQuery) -> Json:
    stored = await load_session(context, query.id)
    return {
        "session": stored.evaluation.session,
        "findings": stored.evaluation.findings,
        "unchecked": stored.evaluation.unchecked,
        "is_open": stored.is_open,
        "model_call_count": stored.count_model_calls(),
        "scores": [score for score in stored.scores if score.binding != ANALYST],
        "feedback": serialize_feedback(stored.evaluation.session.feedback),
        "analysis": next((score for score in stored.scores if score.binding == ANALYST), None),
        "conversation": await anyio.to_thread.run_sync(build_conversation, stored.evaluation, query.page),
        "details": await _build_details(context, stored, query.traces_page),
    }


async def _build_details(context: QueryContext, stored: StoredSession, page: int | None) -> Json:
    """The stored fields that `check --format json` does not have."""
    session = stored.evaluation.session
    async with context.database.begin_read() as connection:
        finding_summaries = (await search.load_finding_summaries(connection, [session.id])).get(session.id, [])

    def serialize_details() -> Json:
        return {
            "id": session.id,
            "expired": EXPIRED_MESSAGE in session.incomplete,
            "evaluated_at": stored.summary and format_iso_time(stored.summary.evaluated_at),
            **serialize_time_range(session.start, session.end),
            **serialize_usage(stored, Prices(context.config.prices)),
            "labels": [label._asdict() for label in stored.labels],
            "withdrawn": [
                finding._asdict() | {"withdrawn_at": format_iso_time(finding.withdrawn_at)}
                for finding in finding_summaries
                if finding.withdrawn_at
            ],
            **_build_timeline(stored, page),
        }

    return await anyio.to_thread.run_sync(serialize_details)


def _build_timeline(stored: StoredSession, page: int | None) -> Json:
    """`page` defaults to the page with the first evidence of the most severe finding."""
    session = stored.evaluation.session
    traces = {trace.trace_id.hex(): trace for trace in stored.traces if trace.spans}
    error_counts = Counter(failure.trace_id for failure in session.failures)
    turn_numbers: dict[str, list[int]] = {}
    for number, turn in enumerate(session.turns, 1):
        for trace_id in {turn.trace_id, *(step.trace_id for step in turn.steps)}:
            turn_numbers.setdefault(trace_id, []).append(number)
    cited_traces = [
        (finding, {evidence.trace_id for evidence in finding.evidence}) for finding in stored.evaluation.findings
    ]
    top_finding_traces = cited_traces[0][1] if cited_traces else set()
    page = page or find_page([trace_id in top_finding_traces for trace_id in traces], _TRACES_PER_PAGE)
    page_slice, page_info = paginate_items(len(traces), page, _TRACES_PER_PAGE, "traces_page")
    rows = [
        {"id": trace_id}
        | _serialize_trace_row(stored.get_span_summaries(traces[trace_id]), session.start)
        | {
            "turns": turn_numbers.get(trace_id, []),
            "errors": error_counts[trace_id],
            "finding_ids": [finding.id for finding, ids in cited_traces if trace_id in ids],
        }
        for trace_id in list(traces)[page_slice]
    ]
    return {"traces": rows, "paging": page_info}


def _serialize_trace_row(spans: list[SpanSummary], session_start: int) -> Json:
    start, end = spans[0].start, max(span.end for span in spans)
    name, offset = min(spans, key=lambda span: bool(span.parent_id)).name, max(0, start - session_start) / 1e9
    return {"name": name, "spans": len(spans), "offset": offset} | serialize_time_range(start, end)
