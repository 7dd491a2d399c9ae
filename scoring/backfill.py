"""Runs the current detectors and bindings over stored sessions. Webhooks are told only of withdrawals."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from scoring.history import LoadedSession, SessionHistory
from scoring.request import JudgeRequest
from scoring.scheduler import RequestPlan, ScoreScheduler, StoredScores, load_stored_scores
from scoring.settings import Assignment
from storage import checkpoints, issue_changes, issues, judge_queue, pending_withdrawals, results, session_lists, traces
from storage.results import EvaluationDelta
from storage.score import Score
from storage.usage import SessionCounts

_MAX_CONSECUTIVE_ERRORS = 16


class BackfillAbortedError(Exception):
    """Too many consecutive judge requests failed."""


@dataclass
class BackfillEstimate:
    calls: int = 0
    input_tokens: int = 0
    cost: float | None = 0
    """None if the price is unknown."""
    cached_count: int = 0
    queued_count: int = 0


@dataclass
class BackfillResult:
    session_count: int = 0
    new_finding_count: int = 0
    outcome_counts: Counter[str] = field(default_factory=Counter)
    unscored_counts: Counter[str] = field(default_factory=Counter)
    """By reason."""
    cost: float = 0
    unpriced_count: int = 0


class Backfill:
    def __init__(
        self,
        session_history: SessionHistory,
        session_ids: list[str],
        assignments: Sequence[Assignment],
        run_detectors: bool,
        automatic_names: Collection[str],
    ) -> None:
        """`automatic_names` are the assignments whose queue `serve` processes."""
        self._history, self._session_ids = session_history, session_ids
        self._run_detectors, self._automatic_names = run_detectors, automatic_names
        self._scheduler = ScoreScheduler(session_history.registry, assignments)
        self._result, self._consecutive_errors = BackfillResult(), 0

    async def estimate_costs(self) -> dict[str, BackfillEstimate]:
        """Return estimates by assignment name, without judge requests."""
        estimates = {name: BackfillEstimate() for name in self._scheduler.assignments}
        session_ids = self._session_ids if estimates else []
        async for page in self._history.process_sessions(session_ids, "Estimating", self._plan_requests):
            for loaded, plan in page:
                for name, requests in plan.items():
                    for request in (request for request in requests if request.is_pending):
                        self._add_to_estimate(estimates[name], loaded, request)
        return estimates

    async def _plan_requests(self, loaded: LoadedSession) -> RequestPlan:
        return self._scheduler.plan_requests(loaded.evaluation, loaded.traces)

    def _add_to_estimate(self, estimate: BackfillEstimate, loaded: LoadedSession, request: JudgeRequest) -> None:
        if self._is_queued_for_serve(loaded, request):
            estimate.queued_count += 1
        elif loaded.stored_scores.get_cached_score(request) is not None:
            estimate.cached_count += 1
        else:
            judge = self._history.registry.get_judge(self._scheduler.assignments[request.score.binding])
            cost = judge.pricing.estimate_cost(request)
            estimate.calls += 1
            estimate.input_tokens += request.estimated_input_tokens
            estimate.cost = None if cost is None or estimate.cost is None else estimate.cost + cost

    def _is_queued_for_serve(self, loaded: LoadedSession, request: JudgeRequest) -> bool:
        """Sending such a request could be billed twice, and would suppress the webhook of a live failure."""
        previous = loaded.stored_scores.get_latest_attempt(request)
        return (
            previous is not None
            and previous.state == "queued"
            and previous.binding in self._automatic_names
            and previous.has_same_request(request.score)
        )

    async def run(self) -> BackfillResult:
        """Raises BackfillAbortedError after `_MAX_CONSECUTIVE_ERRORS` errors."""
        pages = self._history.process_sessions(self._session_ids, "Backfilling", self._score_session)
        async with aclosing(pages):
            async for page in pages:
                await self._store_page(page)
                if self._consecutive_errors >= _MAX_CONSECUTIVE_ERRORS:
                    [(reason, _)] = self._result.unscored_counts.most_common(1)
                    raise BackfillAbortedError(
                        f"stopped after {self._consecutive_errors} consecutive errors: {reason!r}"
                    )
        return self._result

    async def _score_session(self, loaded: LoadedSession) -> RequestPlan:
        plan = await self._plan_requests(loaded)
        return {
            name: await asyncio.gather(*(self._resolve_request(loaded, request) for request in planned))
            for name, planned in plan.items()
        }

    async def _resolve_request(self, loaded: LoadedSession, request: JudgeRequest) -> JudgeRequest:
        """Return a request that holds its final score, unless `serve` will send it."""
        if self._is_queued_for_serve(loaded, request):
            self._result.outcome_counts["queued"] += 1
            return request
        assignment = self._scheduler.assignments[request.score.binding]
        score = await self._history.get_or_request_score(assignment, loaded, request)
        self._count_score(score, is_new=loaded.stored_scores.get_cached_score(request) is None)
        return JudgeRequest(score)

    def _count_score(self, score: Score, is_new: bool) -> None:
        self._result.outcome_counts[score.outcome] += 1
        if score.is_unanswered or score.state == "error":
            self._result.unscored_counts[f"{score.binding}: {score.reason}"] += 1
        if is_new:
            self._result.cost += score.cost or 0
            self._result.unpriced_count += score.state == "scored" and score.cost is None
            self._consecutive_errors = self._consecutive_errors + 1 if score.state == "error" else 0

    async def _store_page(self, page: list[tuple[LoadedSession, RequestPlan]]) -> None:
        """Skips sessions that have since lost spans, or were reopened: `serve` evaluates their new spans."""
        plans = {loaded.id: plan for loaded, plan in page}
        async with self._history.database.begin_transaction() as transaction:
            await transaction.lock_sessions(plans)
            evaluation_times = await session_lists.load_evaluation_times(transaction, plans)
            evaluations = [
                loaded.evaluation
                for loaded, _ in page
                if loaded.id in evaluation_times
                and evaluation_times[loaded.id] == loaded.evaluated_at
                and not await traces.has_lost_records(transaction, loaded.id, loaded.traces)
            ]
            if self._run_detectors:
                changes = await results.save_evaluations(transaction, evaluations)
                await checkpoints.delete_checkpoints(transaction, [item.session.id for item in evaluations])
            else:
                changes = [EvaluationDelta(evaluation, False, SessionCounts()) for evaluation in evaluations]
            stored = await load_stored_scores(transaction, evaluation_times)
            queue_depths = await judge_queue.count_queued_jobs(transaction)
            for change in changes:
                session_id = change.evaluation.session.id
                plan = _preserve_queued_requests(plans[session_id], stored[session_id])
                await self._scheduler.schedule_requests(transaction, change, plan, stored[session_id], queue_depths)
            await pending_withdrawals.add_withdrawals(transaction, changes)
        async with self._history.database.begin_transaction() as transaction:  # `serve` may not be running.
            await issues.add_issues(transaction, await issue_changes.load_new_issues(transaction))
        self._result.session_count += len(changes)
        self._result.new_finding_count += sum(len(change.raised) for change in changes)


def _preserve_queued_requests(plan: RequestPlan, stored: StoredScores) -> RequestPlan:
    """Keep a queued request in the queue if the backfill has no verdict for it."""

    def preserve_request(request: JudgeRequest) -> JudgeRequest:
        previous = stored.get_latest_attempt(request)
        if previous and request.score.is_unanswered and (request.is_pending or previous.state == "queued"):
            return JudgeRequest(previous)
        return request

    return {name: list(map(preserve_request, requests)) for name, requests in plan.items()}
