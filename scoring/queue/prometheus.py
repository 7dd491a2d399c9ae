"""The judges' Prometheus series, which exist only if a binding or the analyst is configured."""

from collections.abc import Sequence
from typing import get_args

from scoring.providers.provider import ErrorCause, JudgeResponse
from scoring.queue.interfaces import MetricRegistry
from scoring.settings import Assignment, Binding
from storage import judge_queue, judge_stats
from storage.database import Connection
from storage.score import Score
from trajectory.findings import FAILED_SCORE, Category
from trajectory.model import Session

_SCORE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)


class JudgingMetrics:
    def __init__(self, metrics: MetricRegistry, assignments: Sequence[Assignment]) -> None:
        self.registry, self._assignments = metrics, assignments
        metrics.initialize_series(
            (FAILED_SCORE, assignment.severity)
            for assignment in assignments
            if isinstance(assignment, Binding) and assignment.severity
        )
        self._outcomes = metrics.get_counter("scores", "Scores by outcome.", "binding", "outcome")
        self._scores = metrics.get_histogram("score", "Scores.", _SCORE_BUCKETS, "binding", *metrics.agent_labels)
        self._analyses = metrics.get_counter("analyses", "Root causes that the analyst gave.", "category")
        self._calls = metrics.get_counter("judge_calls", "Requests to judges.", "binding")
        self._errors = metrics.get_counter("judge_errors", "Requests that gave no verdict.", "binding", "cause")
        self._judge_tokens = metrics.get_counter("judge_tokens", "Tokens that judges used.", "binding", "direction")
        self._cost = metrics.get_counter("judge_cost_usd", "What judges cost, where the price is known.", "binding")
        self._queue_depth = metrics.get_database_gauge("judge_queue_depth", "Scores that await a judge.", "binding")
        self._budget_used = metrics.get_database_gauge(
            "judge_budget_used_ratio", "The share of today's budget that is spent.", "binding"
        )
        for assignment in assignments:
            self._calls.labels(assignment.name)
            for direction in ("input", "output"):
                self._judge_tokens.labels(assignment.name, direction)
            for category in () if isinstance(assignment, Binding) else get_args(Category):
                self._analyses.labels(category)
            for cause in get_args(ErrorCause):
                self._errors.labels(assignment.name, cause)
            scored_outcomes = ("passed", "failed") if isinstance(assignment, Binding) else ("scored",)
            for outcome in (*scored_outcomes, "skipped", "error"):
                self._outcomes.labels(assignment.name, outcome)

    def create_cost_series(self, binding: str) -> None:
        """A binding whose model has no price has no such series, because 0 would mean that it is free."""
        self._cost.labels(binding)

    def record_score(self, score: Score, session: Session) -> None:
        self._outcomes.labels(score.binding, score.outcome).inc()
        if score.score is not None:
            self._scores.labels(score.binding, *self.registry.get_agent_labels(session)).observe(score.score)
        if score.category is not None:
            self._analyses.labels(score.category).inc()

    def record_call(self, binding: str, response: JudgeResponse, cost: float | None) -> None:
        self._calls.labels(binding).inc()
        if cost is not None:
            self._cost.labels(binding).inc(cost)
        if response.usage is not None:
            self._judge_tokens.labels(binding, "input").inc(response.usage.input_tokens)
            self._judge_tokens.labels(binding, "output").inc(response.usage.output_tokens)
        if response.error_cause is not None:
            self._errors.labels(binding, response.error_cause).inc()

    async def refresh_gauges(self, connection: Connection) -> None:
        queue_depths = await judge_queue.count_backlog(connection)
        spend_by_name = await judge_stats.load_daily_spend(connection)
        for assignment in self._assignments:
            self._queue_depth.labels(assignment.name).set(queue_depths.get(assignment.name, 0))
            spend = spend_by_name.get(assignment.name, judge_stats.Spend())
            self._budget_used.labels(assignment.name).set(assignment.daily_budget.compute_used_ratio(spend))
