"""The list of sessions."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import groupby, islice
from typing import Annotated, Literal, Self

import anyio
import msgspec

from sidelong.query_context import QueryContext
from sidelong.times import format_iso_time
from sidelong.web.parameters import Json, RequestError
from sidelong.web.time_parameter import TimeParameter
from sidelong.web.views.names import list_known_names, resolve_names
from sidelong_common.settings import Settings
from storage import open_sessions, search, traces, usage
from storage.chunks import StoredTrace, Unpacker
from storage.database import Connection
from storage.full_text.query import MAX_QUERY_LENGTH, prepare_search
from storage.search import FeedbackFilter, Scope, ScoreOutcome, SessionFilter, SessionSummary
from trajectory.findings import Category, Severity
from trajectory.otlp.schema import Batch
from trajectory.otlp.spans import find_attributes


class AttributeFilter:
    """`key=glob`, or only a key to match any value. It scans the stored spans, so that ingest maintains no index."""

    def __init__(self, key: str, glob: str) -> None:
        self._keys, self._glob = {key, key.lower()}, glob.casefold()

    @classmethod
    def parse(cls, value: object) -> Self:
        key, equals, glob = str(value).partition("=")
        if not key.strip():
            raise ValueError("expected key=value, such as app.flow=booking")
        return cls(key.strip(), glob.strip() if equals else "*")

    def matches_batches(self, batches: list[Batch]) -> bool:
        return any(fnmatchcase(value.casefold(), self._glob) for _, value in find_attributes(batches, self._keys))


def _find_matching_sessions(
    filters: Sequence[AttributeFilter], sessions: Mapping[str, list[StoredTrace]]
) -> Iterator[str]:
    """Yield, in order, the ids of the sessions that match all `filters`."""
    session_ids = {trace.trace_id.hex(): session_id for session_id, traces in sessions.items() for trace in traces}
    unpacked = Unpacker()(trace for traces in sessions.values() for trace in traces)  # One call, for long bursts.
    for session_id, session_traces in groupby(unpacked, key=lambda trace: session_ids[trace.id]):
        unmatched = list(filters)
        for trace in session_traces:
            batches = [batch for batch in trace.batches if batch.signal == "traces"]
            unmatched = [candidate for candidate in unmatched if not candidate.matches_batches(batches)]
        if not unmatched:
            yield session_id


MAX_SPANS_PER_SEARCH = 20_000
MAX_BYTES_PER_SEARCH = 32 * 2**20
MAX_PAGE_SIZE = 1000
_MAX_SUGGESTIONS = 200
_MAX_OPEN_SESSIONS_LISTED = 5

Ratio = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Cursor:
    """The sort key of the last session that a page scanned. Unlike an offset, it is stable while sessions arrive."""

    def __init__(self, sort_key: tuple[float, str]) -> None:
        self.sort_key = sort_key

    @classmethod
    def parse(cls, value: object) -> Self:
        time, _, session_id = str(value).partition("_")
        try:
            return cls((msgspec.json.decode(time, type=float), session_id))
        except ValueError:
            raise ValueError("expected the `next` of the page before") from None

    @staticmethod
    def format_cursor(summary: SessionSummary) -> str:
        return f"{summary.active_at!r}_{summary.id}"


class ScopeQuery(Settings, frozen=True):
    since: TimeParameter | None = None
    until: TimeParameter | None = None
    service: str | None = None
    agent: str | None = None
    version: str | None = None

    def to_scope(self, now: float) -> Scope:
        since, until = (bound.to_timestamp(now) if bound else None for bound in (self.since, self.until))
        if self.until and until is not None and since is not None and since >= until:
            until += self.until.resolution  # The same day in both fields is that whole day.
        if since is not None and until is not None and since >= until:
            raise RequestError(400, "since: expected a time before `until`")
        return Scope(since=since, until=until, service=self.service, agent=self.agent, agent_version=self.version)


class SessionsQuery(ScopeQuery, frozen=True):
    q: Annotated[str, msgspec.Meta(max_length=MAX_QUERY_LENGTH)] | None = None
    evaluated_since: TimeParameter | None = None
    issue: str | None = None
    id_part: str | None = None
    tool: str | None = None
    failed_tool: str | None = None
    detector: str | None = None
    category: Category | None = None
    severity: Literal[Severity, "none"] | None = None
    binding: str | None = None
    score: ScoreOutcome | None = None
    min_score: Ratio | None = None
    max_score: Ratio | None = None
    feedback: FeedbackFilter | None = None
    attribute: tuple[AttributeFilter, ...] = ()
    cursor: Cursor | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 50

    async def build_filter(self, connection: Connection) -> SessionFilter:
        now, text = connection.now, (self.q or "").strip()
        scope_fields: Json = msgspec.structs.asdict(self.to_scope(now)) | {"has_content": bool(self.attribute)}
        scope_fields["evaluated_since"] = self.evaluated_since and self.evaluated_since.to_timestamp(now)
        scope_fields["text_search"] = await prepare_search(connection, text) if text else None
        return SessionFilter(
            **scope_fields,
            **{key: getattr(self, key) for key in SessionFilter.__struct_fields__ if key not in scope_fields},
        )


async def list_sessions(context: QueryContext, query: SessionsQuery, has_total: bool = True) -> Json:
    async with context.database.begin_read() as connection:
        query = await resolve_names(connection, context, query)
        session_filter, before = await query.build_filter(connection), query.cursor.sort_key if query.cursor else None
        scan_limit = MAX_PAGE_SIZE if query.attribute else query.limit
        candidates = await search.list_sessions(connection, session_filter, scan_limit + 1, before)
        matches = scanned = candidates[:scan_limit]
        if query.attribute:
            matches, scanned = await _filter_by_attributes(
                connection, scanned, query, context.engine.conventions.max_spans
            )
        has_more = len(scanned) < len(candidates)
        total = None
        if not has_more and before is None:
            total = len(matches)
        elif has_total and not query.attribute:
            total = await search.count_matches(connection, session_filter)
        return {
            "total": total,
            "sessions": await load_session_rows(connection, matches),
            "next": Cursor.format_cursor(scanned[-1]) if has_more else None,
            "searched_to": format_iso_time(scanned[-1].active_at) if has_more else None,
            "open": await load_open_sessions(connection),
        }


async def _filter_by_attributes(
    connection: Connection, candidates: list[SessionSummary], query: SessionsQuery, max_spans: int
) -> tuple[list[SessionSummary], list[SessionSummary]]:
    """Return the `candidates` that match `query.attribute`, and the candidates that were scanned."""
    trace_headers = await traces.load_trace_headers(connection, [candidate.id for candidate in candidates])
    traces_by_session, span_count, byte_count = {}, 0, 0
    for candidate in candidates:
        if span_count >= MAX_SPANS_PER_SEARCH or byte_count >= MAX_BYTES_PER_SEARCH:
            break
        session_traces = traces_by_session[candidate.id] = trace_headers.get(candidate.id, [])
        span_count, byte_count = span_count + candidate.spans, byte_count + sum(trace.size for trace in session_traces)
    await traces.load_chunks(connection, traces_by_session.values(), max_spans)
    scanned = candidates[: len(traces_by_session)]
    matching_ids = _find_matching_sessions(query.attribute, traces_by_session)
    ids = await anyio.to_thread.run_sync(set, islice(matching_ids, query.limit))
    matches = [candidate for candidate in scanned if candidate.id in ids]
    return matches, scanned[: scanned.index(matches[-1]) + 1] if len(matches) == query.limit else scanned


async def load_session_rows(connection: Connection, summaries: list[SessionSummary]) -> list[Json]:
    ids = [summary.id for summary in summaries]
    finding_summaries = await search.load_finding_summaries(connection, ids)
    lowest_scores = await search.load_score_summaries(connection, ids)
    usage_sums = await usage.sum_usage(connection, ids)

    def serialize_row(summary: SessionSummary) -> Json:
        findings = [finding for finding in finding_summaries.get(summary.id, ()) if finding.withdrawn_at is None]
        return {key: getattr(summary, key) for key in ("id", *search.NAME_COLUMNS, "spans")} | {
            "evaluated_at": format_iso_time(summary.evaluated_at),
            "active_at": format_iso_time(summary.active_at),
            **serialize_time_range(summary.start_ns, summary.end_ns),
            **_serialize_counts(usage_sums.get(summary.id, {})),
            "severity": findings[0].severity if findings else None,
            "findings": [dict(zip(finding._fields[:-1], finding, strict=False)) for finding in findings],
            "scores": [score._asdict() for score in lowest_scores.get(summary.id, ())],
        }

    return await anyio.to_thread.run_sync(list, map(serialize_row, summaries))


def _serialize_counts(usage_sums: dict[str, int]) -> Json:
    return {
        key: usage_sums.get(key, 0)
        for key in ("tool_calls", "failed_calls", "llm_calls", "input_tokens", "output_tokens")
    }


def serialize_time_range(start_ns: int, end_ns: int) -> Json:
    if not start_ns:
        return {"started_at": None, "seconds": None}
    return {"started_at": format_iso_time(start_ns / 1e9), "seconds": max(0, end_ns - start_ns) / 1e9}


async def load_open_sessions(connection: Connection) -> Json:
    latest = await search.list_open_sessions(connection, _MAX_OPEN_SESSIONS_LISTED)
    return {
        "count": (await open_sessions.count_sessions(connection))[0],
        "latest": [{"id": session_id, "due_at": format_iso_time(due_at)} for session_id, due_at in latest],
    }


async def get_choices(context: QueryContext, _: object = None) -> Json:
    """Return suggested values for the filters."""
    async with context.database.begin_read() as connection:
        names = await list_known_names(connection, context)
    return {key: values[:_MAX_SUGGESTIONS] for key, values in names.items()}


async def get_sessions_page(context: QueryContext, query: SessionsQuery) -> Json:
    return await list_sessions(context, query) | {"choices": await get_choices(context)}
