"""Schedules due sessions for evaluation: in batches, or in isolation if one could delay or crash the others."""

import asyncio
import math
from abc import abstractmethod
from contextlib import suppress
from functools import partial

from collector.evaluation.evaluator import Evaluator
from collector.evaluation.session_inputs import SessionInput
from sidelong_common.worker import Worker
from storage import open_sessions
from storage.database import Database, StorageError
from storage.leases import LEASE_SECONDS, Lease
from storage.locks import LockTimeoutError
from storage.open_sessions import MAX_ATTEMPTS

BATCH_SIZE = 64
MAX_BATCHED_SESSION_BYTES = 2 * 2**20
STARTUP_SECONDS = 5
"""Until then no unfinished attempt is repeated, so a process that keeps dying at start-up quarantines no session."""
_LOCKED_SESSION_DELAY_SECONDS = 1


class _Scheduler(Worker):
    _is_isolated: bool

    def __init__(self, database: Database, evaluator: Evaluator) -> None:
        super().__init__()
        self._database, self._evaluator = database, evaluator
        self.lag = 0.0
        """Seconds for which a full batch has been due. A backlog from before a restart does not count."""
        self._backlog_since = math.inf
        self._interrupted_work: tuple[Lease, list[str], float] | None = None
        """Work interrupted by shutdown or `StorageError`, which must not count as a failed attempt, and its delay."""
        self._started_at: float | None = None

    async def step(self) -> bool:
        try:
            await self._release_interrupted_sessions()
            return await self._process_due_sessions()
        except (StorageError, asyncio.CancelledError):
            self.lag, self._backlog_since = 0, math.inf
            with suppress(StorageError):
                await self._release_interrupted_sessions()
            raise

    async def _process_due_sessions(self) -> bool:
        async with self._database.begin_read() as connection:
            self._started_at = self._started_at or connection.now
            skip_retries = self._is_isolated and 0 <= connection.now - self._started_at < STARTUP_SECONDS
            due_count = await open_sessions.count_due_sessions(connection, self._is_isolated, BATCH_SIZE, skip_retries)
        lease, limit = open_sessions.create_lease(), 1 if self._is_isolated else BATCH_SIZE
        acquire_sessions = partial(
            open_sessions.acquire_sessions,
            lease=lease,
            is_isolated=self._is_isolated,
            limit=limit,
            skip_retries=skip_retries,
        )
        sessions = await self._database.run_transaction(acquire_sessions) if due_count else []
        self._backlog_since = min(self._backlog_since, connection.now) if due_count == BATCH_SIZE else math.inf
        self.lag = max(0, connection.now - max([self._backlog_since, *(session.due_at for session in sessions)]))
        if sessions:
            session_ids = [session.session_id for session in sessions]
            try:
                async with lease.keep_alive(self._database, session_ids):
                    await self._evaluate_sessions(await self._evaluator.load_inputs(sessions), lease)
            except (StorageError, asyncio.CancelledError) as error:
                delay_seconds = _LOCKED_SESSION_DELAY_SECONDS if isinstance(error, LockTimeoutError) else LEASE_SECONDS
                self._interrupted_work = lease, session_ids, delay_seconds
                raise
        return len(sessions) == limit

    async def _release_interrupted_sessions(self) -> None:
        """Releases them with a delay, so that a session that can never be saved does not block the others."""
        if self._interrupted_work is not None:
            lease, session_ids, delay_seconds = self._interrupted_work
            isolate_sessions = partial(
                open_sessions.isolate_sessions, lease=lease, session_ids=session_ids, delay_seconds=delay_seconds
            )
            await self._database.run_transaction(isolate_sessions)
            self._interrupted_work = None

    @abstractmethod
    async def _evaluate_sessions(self, inputs: list[SessionInput], lease: Lease) -> None: ...


class IsolatedScheduler(_Scheduler):
    """Evaluates a session that is large, or whose last evaluation did not finish and may have crashed the process."""

    _is_isolated = True

    async def _evaluate_sessions(self, inputs: list[SessionInput], lease: Lease) -> None:
        if inputs[0].leased.attempts > MAX_ATTEMPTS:
            reason = f"{MAX_ATTEMPTS} evaluations did not finish, as when the process runs out of memory"
            await self._evaluator.quarantine_session(inputs[0].leased, lease, reason)
        else:
            await self._evaluator.evaluate(inputs, lease)


class BatchScheduler(_Scheduler):
    poll_seconds = 0.2
    _is_isolated = False

    def __init__(self, database: Database, evaluator: Evaluator, isolated_scheduler: IsolatedScheduler) -> None:
        super().__init__(database, evaluator)
        self._isolated_scheduler = isolated_scheduler

    async def _evaluate_sessions(self, inputs: list[SessionInput], lease: Lease) -> None:
        isolated_ids = {
            item.leased.session_id
            for item in inputs
            if item.leased.attempts > 1 or sum([trace.size for trace in item.traces]) > MAX_BATCHED_SESSION_BYTES
        }
        if isolated_ids:
            await self._database.run_transaction(
                partial(open_sessions.isolate_sessions, lease=lease, session_ids=isolated_ids)
            )
            self._isolated_scheduler.wake()
            inputs[:] = [item for item in inputs if item.leased.session_id not in isolated_ids]
        if inputs:
            await self._evaluator.evaluate(inputs, lease)
