"""Prometheus metrics. Labels hold names, never conversation text, and their cardinality is bounded."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from collector.exporters.prometheus.labels import BoundedSeriesMap
from collector.ingest.receivers.errors import STATUS_CODES
from detectors.analysis.tool_catalog import UNKNOWN_TOOL
from scoring.queue.interfaces import MetricRegistry
from storage import open_sessions, outbox
from storage.database import Connection, Database, StorageError
from storage.results import EvaluationDelta
from trajectory.assembly.origins import select_finding_context
from trajectory.model import Session
from trajectory.otlp.schema import Signal
from trajectory.values import to_text

MAX_AGENTS = 50
MAX_TOOLS = 200
MAX_GROUPS = 200
DELIVERY_OUTCOMES = ("delivered", "retried", "failed", "folded")

Collector = TypeVar("Collector", Counter, Gauge, Histogram)


class _AgentSeries(NamedTuple):
    labels: tuple[str, ...]
    sessions: Counter
    blind_sessions: Counter
    tokens: Mapping[str, Counter]


class _ToolSeries(NamedTuple):
    calls: Counter
    failures: Counter
    duration: Histogram


class Metrics(MetricRegistry):
    """One instance per process. After a reload, the `get_*` methods return the existing collectors."""

    def __init__(self, custom_labels: Mapping[str, str]) -> None:
        # `_created` series would double the series count, and counters are initialised to zero anyway.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.agent_labels, self._label_attributes = ("service", "agent", *custom_labels), tuple(custom_labels.values())
        self.has_custom_labels = bool(custom_labels)
        self._collectors: dict[str, Any] = {}
        self._scrape_lock = asyncio.Lock()
        self._database_gauges: set[Gauge] = set()
        self.refreshers: list[Callable[[Connection], Awaitable[None]]] = []
        self._finding_kinds: set[tuple[str, str]] = set()
        self._endpoints: set[str] = set()
        self._received = {
            "traces": self.get_counter("spans_received", "Spans stored. One that is sent again counts once."),
            "logs": self.get_counter("log_records_received", "GenAI log records stored."),
        }
        self._rejected = {
            "traces": self.get_counter("spans_rejected", "Spans rejected in a partial success."),
            "logs": self.get_counter("log_records_rejected", "Log records rejected in a partial success."),
        }
        self.rejected_requests = self.get_counter("requests_rejected", "Export requests rejected.", "reason")
        self._open_sessions = self.get_gauge("sessions_open", "Sessions that await an evaluation.")
        self._due_sessions = self.get_gauge("evaluation_backlog", "Open sessions whose evaluation is due.")
        self._evaluated = self.get_counter(
            "sessions_evaluated", "Sessions evaluated. One that is reopened counts once."
        )
        self._crashes = self.get_counter("evaluation_errors", "Evaluations that raised an exception or did not finish.")
        self.lag = self.get_histogram(
            "evaluation_lag_seconds", "From when a session was due to its findings.", (0.5, 2, 10, 60)
        )
        self._session_duration = self.get_histogram(
            "session_duration_seconds",
            "From a session's first span to its last, when first evaluated.",
            (1, 5, 15, 60, 300, 1800),
        )
        self._findings = self.get_counter(
            "findings", "Findings that are new or more severe.", "detector", "severity", *self.agent_labels
        )
        self._tokens = self.get_counter("tokens", "Tokens that the agents used.", "direction", *self.agent_labels)
        self._sessions = self.get_counter("agent_sessions", "Sessions evaluated, by agent.", *self.agent_labels)
        self._blind_sessions = self.get_counter(
            "blind_sessions", "Sessions whose replies or tool calls could not be seen.", *self.agent_labels
        )
        self._tool_calls = self.get_counter("tool_calls", "Tool calls.", "tool")
        self._tool_failures = self.get_counter("tool_failures", "Tool calls that failed.", "tool")
        self._tool_duration = self.get_histogram(
            "tool_duration_seconds", "Tool calls that have a span.", (0.1, 0.5, 2, 10, 60), "tool"
        )
        self.deliveries = self.get_counter(
            "webhook_deliveries", "Webhook attempts, and messages merged into a digest.", "endpoint", "outcome"
        )
        self._webhook_backlog = self.get_gauge("webhook_backlog", "Webhooks not yet delivered.", "endpoint")
        self._database_up = self.get_gauge("database_up", "Whether the database responded during this scrape.")

        self._agents = BoundedSeriesMap(MAX_AGENTS, lambda *names: names)
        self._groups = BoundedSeriesMap(MAX_GROUPS, self._create_agent_series)
        self._tools = BoundedSeriesMap(MAX_TOOLS, self._create_tool_series)
        for reason in STATUS_CODES:
            self.rejected_requests.labels(reason)

    def initialize_series(self, finding_kinds: Iterable[tuple[str, str]], endpoints: Iterable[str] = ()) -> None:
        """Initialises to zero the series of each (detector, severity) in `finding_kinds` and of each endpoint."""
        self._finding_kinds.update(finding_kinds)
        for series in (self._get_agent_series(None, None, {}), *self._groups.values()):
            self._create_agent_series(*series.labels)
        self._endpoints.update(endpoints)
        for endpoint, outcome in product(self._endpoints, DELIVERY_OUTCOMES):
            self.deliveries.labels(endpoint, outcome)

    def get_counter(self, name: str, description: str, *labels: str) -> Counter:
        return self._get_or_create_collector(Counter, name, description, labels)

    def get_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return self._get_or_create_collector(Gauge, name, description, labels)

    def get_histogram(self, name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return self._get_or_create_collector(Histogram, name, description, labels, buckets=buckets)

    def _get_or_create_collector(
        self, collector_type: type[Collector], name: str, description: str, labels: tuple[str, ...], **options: Any
    ) -> Collector:
        if name not in self._collectors:
            self._collectors[name] = collector_type(
                f"sidelong_{name}", description, labels, registry=self.registry, **options
            )
        collector: Collector = self._collectors[name]
        return collector

    def get_database_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        """Returns a gauge that is cleared before each scrape, so that a reload leaves no stale series."""
        self._database_gauges.add(gauge := self.get_gauge(name, description, *labels))
        return gauge

    def get_agent_labels(self, session: Session) -> tuple[str, ...]:
        return self._get_agent_series(session.service, session.agent, session.attributes).labels

    def _get_agent_series(
        self, service: str | None, agent: str | None, attributes: Mapping[str, list[Any]]
    ) -> _AgentSeries:
        """Beyond `MAX_GROUPS`, the custom labels become `other`, and the service and agent labels are kept."""
        custom_values = (
            to_text(values[0]) if (values := attributes.get(key)) else "" for key in self._label_attributes
        )
        return self._groups.get_with_prefix(self._agents[service, agent], tuple(custom_values))

    def _create_agent_series(self, *labels: str) -> _AgentSeries:
        for kind in self._finding_kinds:
            self._findings.labels(*kind, *labels)
        tokens = {direction: self._tokens.labels(direction, *labels) for direction in ("input", "output")}
        return _AgentSeries(labels, self._sessions.labels(*labels), self._blind_sessions.labels(*labels), tokens)

    def _create_tool_series(self, tool: str) -> _ToolSeries:
        return _ToolSeries(
            self._tool_calls.labels(tool), self._tool_failures.labels(tool), self._tool_duration.labels(tool)
        )

    def record_ingest(
        self, signal: Signal, stored_count: int, rejected_count: int, agents: Iterable[tuple[str | None, str | None]]
    ) -> None:
        self._received[signal].inc(stored_count)
        if rejected_count:
            self._rejected[signal].inc(rejected_count)
        for names in agents:  # Initialised before the first finding, so that `increase()` counts that finding.
            if names not in self._agents:
                self._get_agent_series(*names, {})

    def record_evaluations(self, changes: Iterable[EvaluationDelta]) -> None:
        """Increments each counter once for all `changes`, since each increment takes a lock."""
        totals: dict[Counter, int] = defaultdict(int)
        for change in changes:
            self._accumulate_change(change, totals)
        for counter, total in totals.items():
            counter.inc(total)

    def _accumulate_change(self, change: EvaluationDelta, totals: dict[Counter, int]) -> None:
        session, unknown_tools, uncounted = change.evaluation.session, change.evaluation.made_up_tools, change.uncounted
        agent = self._get_agent_series(session.service, session.agent, session.attributes)
        if change.is_first:
            totals[self._evaluated] += 1
            totals[agent.sessions] += 1
            self._session_duration.observe(max(0, session.end - session.start) / 1e9)
        if "blind" in uncounted.sessions:
            totals[agent.blind_sessions] += 1
        if change.evaluation.crashed:
            totals[self._crashes] += 1
        for finding in change.raised:
            labels = self.get_agent_labels(select_finding_context(session, finding))
            totals[self._findings.labels(finding.detector, finding.severity, *labels)] += 1
        for direction, tokens in uncounted.tokens.items():
            totals[agent.tokens[direction]] += tokens
        for tool, failures in uncounted.failures.items():
            totals[self._tools[UNKNOWN_TOOL if tool in unknown_tools else tool,].failures] += failures
        for tool, call_count in uncounted.calls.items():
            totals[self._tools[UNKNOWN_TOOL if tool in unknown_tools else tool,].calls] += call_count
        calls = dict(uncounted.calls)
        for call in reversed(session.tool_calls):
            if calls.get(call.name):
                calls[call.name] -= 1
                if call.end > call.start:
                    series = self._tools[UNKNOWN_TOOL if call.name in unknown_tools else call.name,]
                    series.duration.observe((call.end - call.start) / 1e9)

    async def refresh_gauges(self, database: Database) -> None:
        """Sets the gauges whose values come from `database`."""
        try:
            async with self._scrape_lock, database.begin_read() as connection:
                open_count, due_count = await open_sessions.count_sessions(connection)
                pending_counts = await outbox.count_backlog(connection)
                for gauge in self._database_gauges:
                    gauge.clear()
                for refresh in self.refreshers:
                    await refresh(connection)
            await database.check_writable(max_age=5)
        except StorageError:  # Counters must still be served during a database outage.
            self._database_up.set(0)
            return
        self._database_up.set(1)
        self._endpoints.update(pending_counts)
        self._open_sessions.set(open_count)
        self._due_sessions.set(due_count)
        for endpoint in self._endpoints:
            self._webhook_backlog.labels(endpoint).set(pending_counts.get(endpoint, 0))
