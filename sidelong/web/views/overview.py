"""Aggregates over a time range."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import Any

import anyio
import msgspec

from detectors.pricing import Prices
from sidelong.pipeline import Pipeline
from sidelong.times import format_iso_time
from sidelong.web.parameters import Json, RequestError
from sidelong.web.views.issues import IssuesQuery, list_issues
from sidelong.web.views.names import resolve_names
from sidelong.web.views.session import estimate_cost
from sidelong.web.views.sessions import ScopeQuery, get_choices, load_open_sessions, load_session_rows
from sidelong.web.views.setup import SetupQuery, get_setup
from storage import search, totals
from storage.database import Row
from storage.labels import Precision
from storage.score import ANALYST
from storage.search import NAME_COLUMNS, SessionFilter
from storage.usage import AMOUNTS, SECONDS_PER_DAY, ModelUsage
from trajectory.findings import SEVERITIES
from trajectory.versions import compare_versions

_BUCKET_SIZES_SECONDS = (
    *(60 * minutes for minutes in (1, 5, 15, 30)),
    *(3600 * hours for hours in (1, 3, 6, 12)),
    *(SECONDS_PER_DAY * days for days in (1, 2, 7)),
)
_MAX_BUCKETS = 60
_MAX_RANKED_ROWS = 10
_MAX_OPEN_ISSUES = 8
_MAX_VERSIONS = 30
_MAX_CRITICAL_SESSIONS = 5
_COUNT_KEYS = (
    *("sessions", "flagged", "critical", "tool_calls", "failed_calls"),
    *("llm_calls", "input_tokens", "output_tokens", "unpriced_tokens", "unpriced_scores"),
)


@dataclass
class _Totals:
    amounts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_binding: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    timestamps: list[float] = field(default_factory=list)

    def add(self, **amounts: float | None) -> None:
        for key, amount in amounts.items():
            if amount is not None:
                self.amounts[key] += amount

    def to_json(self) -> Json:
        scores = [
            {"binding": binding, "count": sums["count"], "mean": sums["sum"] / sums["count"], "passed": sums["passed"]}
            for binding, sums in sorted(self.by_binding.items())
        ]
        costs = {key: self.amounts.get(key) for key in ("cost", "judge_cost")}
        return {key: int(self.amounts.get(key, 0)) for key in _COUNT_KEYS} | costs | {"scores": scores}


async def get_overview(pipeline: Pipeline, query: ScopeQuery) -> Json:
    async with pipeline.database.begin_read() as connection:
        query = await resolve_names(connection, pipeline, query)
        scope = query.to_scope(connection.now)
        if scope.since is None and scope.until is None:
            active_at, evaluated_at = await totals.get_latest_session_times(connection)
            if active_at < connection.now - SECONDS_PER_DAY < evaluated_at:  # Only old traces were just imported.
                scope.until = active_at + 1
        scope.until = until = connection.now + 1 if scope.until is None else scope.until
        scope.since = since = max(0.0, until - SECONDS_PER_DAY) if scope.since is None else scope.since
        if since >= until:
            raise RequestError(400, "since: expected a time before now, or before `until`")
        fitting_sizes = (size for size in _BUCKET_SIZES_SECONDS if until - since <= (_MAX_BUCKETS + 1) * size)
        bucket_seconds = next(fitting_sizes, (until - since) // _MAX_BUCKETS)
        usage_rows = await totals.sum_usage(connection, scope, since, until)
        finding_rows = await totals.count_findings(connection, scope, float(bucket_seconds))
        flagged_rows = await totals.count_flagged_sessions(connection, scope)
        score_rows = await totals.sum_scores(connection, scope)
        failure_rows = await totals.count_tool_failures(connection, scope)
        duplicate_counts = await totals.count_duplicate_sessions(connection, scope)
        precision = await totals.compute_precision(connection, scope)
        critical_filter = SessionFilter(**msgspec.structs.asdict(scope), severity="critical")
        has_critical = any(row[-1] for row in flagged_rows)
        latest = await search.list_sessions(connection, critical_filter, _MAX_CRITICAL_SESSIONS) if has_critical else []
        blind_rows = await totals.count_blind_sessions(connection, scope)
        extra_fields: Json = {
            "latest_critical": await load_session_rows(connection, latest),
            "blind": [{"service": service, "sessions": count} for service, count in blind_rows[:_MAX_RANKED_ROWS]],
            "open": await load_open_sessions(connection),
        }
        has_data = await totals.has_any_calls(connection)

    def aggregate_rows() -> Json:
        return {
            "since": format_iso_time(since),
            "until": format_iso_time(until),
            **_aggregate_totals(usage_rows, flagged_rows, score_rows, duplicate_counts, Prices(pipeline.config.prices)),
            "chart": _build_chart(finding_rows, since, until, bucket_seconds),
            "detectors": _rank_detectors(finding_rows, precision),
            "tools": _rank_failing_tools(failure_rows),
            "causes": _rank_causes(finding_rows, score_rows),
        }

    extra_fields |= {"setup": None} if has_data else await get_setup(pipeline, SetupQuery())
    return await anyio.to_thread.run_sync(aggregate_rows) | extra_fields


async def get_overview_page(pipeline: Pipeline, query: ScopeQuery) -> Json:
    """An open issue is listed whatever the time range."""
    names: Json = {"service": query.service, "agent": query.agent, "version": query.version}
    open_issues = await list_issues(pipeline, IssuesQuery(**names, status="open", limit=_MAX_OPEN_ISSUES))
    return await get_overview(pipeline, query) | {"open_issues": open_issues, "choices": await get_choices(pipeline)}


def _aggregate_totals(
    usage_rows: list[Row],
    flagged_rows: list[Row],
    score_rows: list[Row],
    duplicate_counts: tuple[int, int, int],
    prices: Prices,
) -> Json:
    """Return the overall totals, and the totals by version and by model."""
    total = _Totals()
    total.add(sessions=-duplicate_counts[0], flagged=-duplicate_counts[1], critical=-duplicate_counts[2])
    versions: dict[tuple[Any, ...], _Totals] = defaultdict(_Totals)
    models: dict[str | None, _Totals] = defaultdict(_Totals)
    for service, agent, version, provider, model, first_at, last_at, *amounts in usage_rows:
        model_usage = ModelUsage._make(amounts[-len(ModelUsage._fields) :])
        cost_usd = estimate_cost(prices, (provider, model), model_usage)
        unpriced_tokens = model_usage.input_tokens + model_usage.output_tokens if cost_usd is None else 0
        for sums in (total, versions[service, agent, version], models[model]):
            sums.add(**dict(zip(AMOUNTS, amounts, strict=True)), cost=cost_usd, unpriced_tokens=unpriced_tokens)
            sums.timestamps += first_at, last_at
    for *names, flagged_count, critical_count in flagged_rows:
        for sums in (total, versions[tuple(names)]):
            sums.add(flagged=flagged_count, critical=critical_count)
    for *names, binding, _, count, score_sum, passed_count, cost_usd in score_rows:
        for sums in (total, versions[tuple(names)]):
            sums.add(judge_cost=cost_usd, unpriced_scores=count if cost_usd is None else 0)
            if binding != ANALYST:
                sums.by_binding[binding].update({"count": count, "sum": score_sum or 0, "passed": passed_count or 0})
    return {"totals": total.to_json(), "versions": _serialize_versions(versions), "models": _serialize_models(models)}


def _serialize_versions(versions: dict[tuple[Any, ...], _Totals]) -> list[Json]:
    """Return the most recent versions, grouped by agent and sorted by number, or else by first appearance."""
    timestamps = {names: sums.timestamps for names, sums in versions.items() if sums.timestamps}
    latest = sorted(timestamps, key=lambda names: -max(timestamps[names]))[:_MAX_VERSIONS]
    latest.sort(key=lambda names: (min(timestamps[names]), names[2] or ""))
    # Versions that run side by side first appear in the period in any order.
    version_key = cmp_to_key(_compare_optional_versions)
    latest.sort(key=lambda names: (names[0] or "", names[1] or "", version_key(names[2])))
    return [dict(zip(NAME_COLUMNS, names, strict=True)) | versions[names].to_json() for names in latest]


def _compare_optional_versions(left: str | None, right: str | None) -> int:
    return compare_versions(left or "", right or "") or 0


def _serialize_models(models: dict[str | None, _Totals]) -> list[Json]:
    keys = ("llm_calls", "input_tokens", "output_tokens", "cost")
    rows: list[Json] = [{"model": model} | {key: sums.to_json()[key] for key in keys} for model, sums in models.items()]
    rows.sort(key=lambda row: (-(row["cost"] or 0), -row["llm_calls"]))
    return [row for row in rows if row["llm_calls"] or row["input_tokens"]][:_MAX_RANKED_ROWS]


def _build_chart(finding_rows: list[Row], since: float, until: float, bucket_seconds: float) -> list[Json]:
    counts = Counter[tuple[int, str]]()
    for *_, bucket, _, severity, _, count in finding_rows:
        counts[int(bucket), severity] += count
    return [
        {"since": format_iso_time(bucket * bucket_seconds), "until": format_iso_time((bucket + 1) * bucket_seconds)}
        | {level: counts[bucket, level] for level in SEVERITIES}
        for bucket in range(int(since // bucket_seconds), int(-(-until // bucket_seconds)))
    ]


def _rank_detectors(finding_rows: list[Row], precision: dict[str, Precision]) -> list[Json]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for *_, detector, severity, _, count in finding_rows:
        counts[detector][severity] += count
    return [
        {"name": name, "findings": counts[name].total()}
        | {level: counts[name][level] for level in SEVERITIES}
        | precision.get(name, Precision(0, 0))._asdict()
        for name in sorted(counts, key=lambda name: (-counts[name].total(), name))
    ]


def _rank_failing_tools(failure_rows: list[Row]) -> list[Json]:
    calls, sessions = Counter[str](), Counter[str]()
    for by_tool, session_count in failure_rows:
        for tool, count in msgspec.json.decode(by_tool).items():
            calls[tool] += count * session_count
            sessions[tool] += session_count
    return [
        {"name": tool, "failures": count, "sessions": sessions[tool]}
        for tool, count in calls.most_common(_MAX_RANKED_ROWS)
    ]


def _rank_causes(finding_rows: list[Row], score_rows: list[Row]) -> list[Json]:
    by_detectors, by_analyst = Counter[str](), Counter[str]()
    for *_, category, count in finding_rows:
        by_detectors[category] += count
    for *_, binding, category, count, _, _, _ in score_rows:
        if binding == ANALYST and category:
            by_analyst[category] += count
    return [
        {"category": category, "findings": by_detectors[category], "analyses": by_analyst[category]}
        for category, _ in (by_detectors + by_analyst).most_common()
    ]
