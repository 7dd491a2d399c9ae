"""Processes the queue of judge requests. Each judge has its own workers, so an unavailable one delays no other."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import anyio
import msgspec
import structlog
from anyio import sleep

from detectors.engine import Engine
from scoring.budget import BudgetMeter
from scoring.judge import OVER_BUDGET_REASON, Judge
from scoring.providers.provider import JudgeRequestError
from scoring.queue.interfaces import ChangePublisher
from scoring.queue.prometheus import JudgingMetrics
from scoring.request import JudgeRequest
from scoring.scheduler import QUEUE_FULL_REASON, RequestPlan, ScoreScheduler, apply_verdict, load_stored_scores
from scoring.settings import Binding
from sidelong_common.backoff import Backoff
from sidelong_common.worker import LogThrottle, Worker
from storage import judge_queue, judge_stats, results, scores, traces
from storage.chunks import Unpacker
from storage.database import Connection, Database, StorageError
from storage.judge_queue import JudgeJob
from storage.leases import Lease
from storage.locks import begin_session_transaction
from storage.results import EvaluationDelta
from storage.score import Score
from storage.usage import SessionCounts
from trajectory.findings import Evaluation
from trajectory.model import Session

_REQUEST_BACKOFF = Backoff((2, 5, 15, 60, 300, 1800, 7200), jitter=(0.8, 1.2))
_DEFAULT_PAUSE_SECONDS = 1  # Without Retry-After. It keeps an outage from failing the whole queue at once.
_STORAGE_BACKOFF = Backoff((1, 2, 5, 15, 60))

log = structlog.get_logger()


@dataclass
class _JudgeState:
    judge: Judge
    binding_names: list[str]
    paused_until: float = 0


class JudgeQueue:
    def __init__(
        self,
        database: Database,
        engine: Engine,
        scheduler: ScoreScheduler,
        notifier: ChangePublisher,
        metrics: JudgingMetrics,
        on_commit: Callable[[list[EvaluationDelta]], None],
    ) -> None:
        self.scheduler, self._on_commit = scheduler, on_commit
        self._database, self._engine, self._notifier, self.metrics = database, engine, notifier, metrics
        self._log_throttle = LogThrottle()
        judge_states: dict[str, _JudgeState] = {}
        for name, assignment in scheduler.assignments.items():
            judge = scheduler.registry.get_judge(assignment)
            judge_states.setdefault(judge.name, _JudgeState(judge, [])).binding_names.append(name)
            if judge.pricing.has_price():
                metrics.create_cost_series(name)
        self.workers = [
            JudgeWorker(self, state) for state in judge_states.values() for _ in range(state.judge.settings.concurrency)
        ]

    async def enqueue_requests(
        self, transaction: Connection, changes: list[EvaluationDelta], plans: dict[str, RequestPlan]
    ) -> list[tuple[Score, Session]]:
        """Return the scores to pass to `handle_commit` after `transaction` commits."""
        stored_scores = await load_stored_scores(transaction, [change.evaluation.session.id for change in changes])
        uncounted = []
        queue_depths = await judge_queue.count_queued_jobs(transaction)
        for change in changes:
            session = change.evaluation.session
            attempts = await self.scheduler.schedule_requests(
                transaction, change, plans[session.id], stored_scores[session.id], queue_depths
            )
            for attempt in attempts:
                self._log_failure(attempt, session)
                if await scores.mark_counted(transaction, session.id, attempt):
                    uncounted.append((attempt, session))
        return uncounted

    def handle_commit(self, uncounted: Iterable[tuple[Score, Session]]) -> None:
        for score, session in uncounted:
            self.metrics.record_score(score, session)
        for worker in self.workers:
            worker.wake()

    async def process_next_job(self, state: _JudgeState) -> bool:
        async with self._database.begin_read() as connection:
            is_paused = connection.now < state.paused_until
            if is_paused or not await judge_queue.has_due_jobs(connection, state.binding_names):
                return False
        lease = judge_queue.create_lease()
        async with self._database.begin_transaction() as transaction:
            job = await judge_queue.acquire_job(transaction, lease, state.binding_names)
        if job is not None:
            async with lease.keep_alive(self._database, [job.id]):
                if (score := await self._score_job(state, lease, job)) is not None:
                    await self._store_score_with_retry(lease, job, score)
        return True

    async def _score_job(self, state: _JudgeState, lease: Lease, job: JudgeJob) -> Score | None:
        """Return None if the job was postponed for a retry."""
        request = msgspec.json.decode(job.question, type=JudgeRequest)
        assignment = self.scheduler.assignments[request.score.binding]
        if isinstance(assignment, Binding):
            request.score.threshold = assignment.threshold
        async with self._database.begin_read() as connection:
            verdict = await judge_queue.find_cached_verdict(connection, job, request.score)
        if verdict is not None:
            return apply_verdict(verdict, request)
        if not _REQUEST_BACKOFF.can_retry(job.attempts - 1):
            return request.score.mark_unscored("error", "every attempt was interrupted")
        meter = BudgetMeter(self._database, assignment, self.metrics.record_call)
        try:
            return await state.judge.score_request(request, meter)
        except JudgeRequestError as error:
            if self._log_throttle.should_log(state.judge.name):
                log.warning("a judge request failed", judge=state.judge.name, cause=error.cause)
            failure = request.score.mark_unscored("error", str(error))
            if not _REQUEST_BACKOFF.can_retry(job.attempts):
                return failure
            delay = max(error.retry_after, _REQUEST_BACKOFF.get_delay(job.attempts))
            async with self._database.begin_transaction() as transaction:
                await judge_queue.postpone_job(transaction, lease, job, delay)
                await judge_stats.record_failures(transaction, [failure])
            state.paused_until = max(
                state.paused_until, transaction.now + (error.retry_after or _DEFAULT_PAUSE_SECONDS)
            )
            return None

    async def _store_score_with_retry(self, lease: Lease, job: JudgeJob, score: Score) -> None:
        """Retry on `StorageError`: losing `score` would repeat a billed judge request."""
        for delay in _STORAGE_BACKOFF.delays:
            try:
                return await self._store_score(lease, job, score)
            except StorageError:
                await sleep(delay)
        return await self._store_score(lease, job, score)

    async def _store_score(self, lease: Lease, job: JudgeJob, score: Score) -> None:
        while True:
            async with self._database.begin_read() as connection:
                if (session_id := await judge_queue.get_job_session_id(connection, lease, job)) is None:
                    return
                affects_finding = score.state == "scored" and (
                    score.passed is False or await results.has_failed_score(connection, session_id, score.binding)
                )
            session = await self._load_session(
                session_id, with_spans=affects_finding or self.metrics.registry.has_custom_labels
            )
            change = EvaluationDelta(Evaluation(session), False, SessionCounts())
            async with begin_session_transaction(self._database, session_id) as transaction:
                if await judge_queue.get_job_session_id(transaction, lease, job) != session_id:
                    continue  # The job's trace was merged into another session.
                stored = await self.scheduler.store_attempt(transaction, session_id, score)
                is_uncounted = await scores.mark_counted(transaction, session_id, score)
                await self.scheduler.revise_findings(transaction, change, [score.binding] if affects_finding else [])
                await self._notifier.publish_changes(
                    transaction, [change], [] if stored.newer_attempt else [(score, session)]
                )
            break
        self._notifier.wake()
        self._on_commit([change])
        self._log_failure(score, session)
        if is_uncounted:
            self.metrics.record_score(score, session)

    async def _load_session(self, session_id: str, with_spans: bool) -> Session:
        """Only a webhook's `where` and custom metric labels need more than the service and agent names."""
        async with self._database.begin_read() as connection:
            if not with_spans:
                service, agent = await results.get_service_and_agent(connection, session_id)
                return Session(session_id, service=service, agent=agent)
            stored = await traces.load_traces(connection, [session_id], self._engine.conventions.max_spans)
        return await anyio.to_thread.run_sync(self._engine.read, session_id, Unpacker()(stored.get(session_id, ())))

    def _log_failure(self, score: Score, session: Session) -> None:
        if score.reason == OVER_BUDGET_REASON and self._log_throttle.should_log(f"budget {score.binding}"):
            log.warning("a daily budget is spent, so scores are skipped until midnight UTC", binding=score.binding)
        elif score.reason == QUEUE_FULL_REASON and self._log_throttle.should_log(f"full {score.binding}"):
            log.warning("a judge's queue is full, so scores are skipped", binding=score.binding)
        elif score.state == "error" and self._log_throttle.should_log(f"error {score.binding}"):
            log.warning(
                "scoring failed; the session's page shows the reason", binding=score.binding, session=session.id
            )


class JudgeWorker(Worker):
    def __init__(self, queue: JudgeQueue, state: _JudgeState) -> None:
        super().__init__()
        self._queue, self._state = queue, state

    async def step(self) -> bool:
        return await self._queue.process_next_job(self._state)
