"""Loads everything that is stored about one session."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from sidelong.query_context import QueryContext
from sidelong.web.parameters import RequestError
from sidelong.web.session_cache import read_session
from sidelong.web.span_summaries import SpanSummary, summarize_spans
from storage import feedback, labels, open_sessions, results, scores, search, traces, usage
from storage.chunks import StoredTrace, Unpacker, split_at_span_limit
from storage.database import Connection
from storage.labels import Label
from storage.score import Score
from storage.search import SessionSummary
from storage.usage import ModelKey, ModelUsage
from trajectory.findings import Evaluation, get_severity_rank
from trajectory.model import Session

EXPIRED_MESSAGE = "retention has deleted the spans and all that quoted them; findings and scores are kept"


@dataclass
class StoredSession:
    evaluation: Evaluation
    is_open: bool
    scores: list[Score]
    labels: list[Label]
    traces: list[StoredTrace]
    span_summaries: dict[bytes, list[SpanSummary]]
    summary: SessionSummary | None
    """None until its first evaluation."""
    usage_by_model: dict[ModelKey, ModelUsage]

    def get_span_summaries(self, trace: StoredTrace) -> list[SpanSummary]:
        return self.span_summaries.get(trace.trace_id) or summarize_spans(*Unpacker()([trace]))

    def check_has_spans(self) -> None:
        if not self.traces:
            raise RequestError(409, "; ".join(self.evaluation.session.incomplete) or "the session has no spans")

    def count_model_calls(self) -> int:
        if self.traces:
            return len(self.evaluation.session.model_calls)
        return sum(int(model_usage.llm_calls) for model_usage in self.usage_by_model.values())


async def resolve_session_id(connection: Connection, session_id: str) -> str:
    """Return the session's current id, which differs from `session_id` after a merge or for an alias."""
    if (current_id := await traces.resolve_session_id(connection, session_id)) is None:
        raise RequestError(404, "no such session")
    return current_id


async def load_session(context: QueryContext, session_id: str, trace_id: str | None = None) -> StoredSession:
    """Reads the latest `max_spans` spans, or those up to `trace_id` if it is before them."""
    async with context.database.begin_read() as connection:
        session_id = await resolve_session_id(connection, session_id)
        # This read order ensures that an evaluated session has its scores, and that a score has its finding.
        is_open = await open_sessions.is_open(connection, session_id)
        session_scores = (await scores.load_scores(connection, [session_id])).get(session_id, [])
        findings, unchecked = await results.load_results(connection, session_id)
        summary = await search.load_session_summary(connection, session_id)
        usage_by_model = await usage.load_session_usage(connection, session_id)
        session_labels = await labels.load_session_labels(connection, [session_id])
        stored_ratings = await feedback.load_feedback(connection, session_id)
        quarantine_reason = None
        if await results.is_session_quarantined(connection, session_id):
            quarantine_reason = unchecked[0].reason if unchecked else results.QUARANTINE_REASON
        ids_to_load = [] if quarantine_reason else [session_id]
        max_spans = context.engine.conventions.max_spans
        stored_traces = (await traces.load_trace_headers(connection, ids_to_load)).get(session_id, [])
        skipped_ids = [trace.trace_id.hex() for trace in split_at_span_limit(stored_traces, max_spans)[0]]
        if trace_id in skipped_ids:
            del stored_traces[skipped_ids.index(trace_id) + 1 :]
        await traces.load_chunks(connection, [stored_traces], max_spans)
    if summary is not None and not any(trace.spans for trace in stored_traces):
        stored_traces = []  # A rating can outlive the spans.
        session = _build_session_from_summary(summary, usage_by_model.values(), quarantine_reason or EXPIRED_MESSAGE)
        span_summaries: dict[bytes, list[SpanSummary]] = {}
    else:
        session, span_summaries = await read_session(context.engine, session_id, stored_traces)
    # Within a severity, false claims sort first: the other findings are often only their cause.
    findings.sort(
        key=lambda finding: (-get_severity_rank(finding.severity), not any(entry.claim for entry in finding.evidence))
    )
    readable_keys = {rating.key for rating in session.feedback}
    expired_ratings = [rating for rating in stored_ratings if rating.key not in readable_keys]
    evaluation = Evaluation(replace(session, feedback=session.feedback + expired_ratings), findings, unchecked)
    return StoredSession(
        evaluation,
        is_open,
        session_scores,
        session_labels,
        stored_traces,
        span_summaries,
        summary,
        usage_by_model,
    )


def _build_session_from_summary(summary: SessionSummary, usages: Collection[ModelUsage], reason: str) -> Session:
    return Session(
        summary.id,
        service=summary.service,
        agent=summary.agent,
        agent_version=summary.agent_version,
        spans=summary.spans,
        start=summary.start_ns,
        end=summary.end_ns,
        input_tokens=sum(int(model_usage.input_tokens) for model_usage in usages),
        output_tokens=sum(int(model_usage.output_tokens) for model_usage in usages),
        incomplete=[reason],
    )
