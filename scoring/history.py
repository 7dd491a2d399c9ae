"""Loads and judges stored sessions for `backfill` and `calibrate`. `serve` may use the database concurrently."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from detectors.engine import Engine
from scoring.budget import BudgetMeter
from scoring.registry import JudgeRegistry
from scoring.request import JudgeRequest
from scoring.scheduler import StoredScores, load_stored_scores
from scoring.settings import Assignment, ScoringSettings
from storage import erasure, scores, session_lists, traces
from storage.backends.factory import open_database
from storage.chunks import StoredTrace, Unpacker
from storage.database import Database
from storage.score import Score
from trajectory.findings import Evaluation

_SESSIONS_PER_PAGE = 32

Result = TypeVar("Result")
ProgressTracker = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a label and a total, and provides the function that advances the progress."""


class LoadedSession(NamedTuple):
    evaluation: Evaluation
    traces: list[StoredTrace]
    stored_scores: StoredScores
    evaluated_at: float | None
    """None while the session is open."""

    @property
    def id(self) -> str:
        return self.evaluation.session.id


@dataclass(frozen=True)
class SessionHistory:
    database: Database
    engine: Engine
    registry: JudgeRegistry
    enforce_budget: bool
    concurrency: int
    """The sum over all judges."""
    track_progress: ProgressTracker

    async def process_sessions(
        self,
        session_ids: Sequence[str],
        progress_label: str,
        process_session: Callable[[LoadedSession], Awaitable[Result]],
    ) -> AsyncGenerator[list[tuple[LoadedSession, Result]], None]:
        """Yield pages of sessions with the results of `process_session`.

        The order is that of completion, so a slow response delays no other session.
        """
        running: set[asyncio.Task[tuple[LoadedSession, Result]]] = set()
        page: list[tuple[LoadedSession, Result]] = []

        async def process_and_pair(loaded: LoadedSession) -> tuple[LoadedSession, Result]:
            return loaded, await process_session(loaded)

        with self.track_progress(progress_label, len(session_ids)) as advance:
            try:
                for start in range(0, len(session_ids), _SESSIONS_PER_PAGE):
                    end = start + _SESSIONS_PER_PAGE
                    sessions = await self._load_sessions(session_ids[start:end])
                    running.update(asyncio.create_task(process_and_pair(loaded)) for loaded in sessions)
                    while len(running) > (self.concurrency if end < len(session_ids) else 0):
                        finished, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                        page += [task.result() for task in finished]
                        advance(len(finished))
                        if len(page) >= _SESSIONS_PER_PAGE:
                            yield page
                            page = []
                if page:
                    yield page
            finally:
                for task in running:
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)

    async def _load_sessions(self, session_ids: Sequence[str]) -> list[LoadedSession]:
        """Omits sessions whose spans were deleted."""
        async with self.database.begin_read() as connection:
            evaluation_times = await session_lists.load_evaluation_times(connection, session_ids)
            stored = await load_stored_scores(connection, session_ids)
            partly_expired_ids = await erasure.find_partly_expired_sessions(connection, session_ids)
            traces_by_session = await traces.load_traces(connection, session_ids, max_spans=math.inf)
        sessions = (
            LoadedSession(
                self.engine.evaluate(
                    session_id, Unpacker()(session_traces), has_expired_turns=session_id in partly_expired_ids
                ),
                session_traces,
                stored[session_id],
                evaluation_times.get(session_id),
            )
            for session_id, session_traces in traces_by_session.items()
        )
        return [loaded for loaded in sessions if loaded.evaluation.session.spans]

    async def request_score(self, assignment: Assignment, request: JudgeRequest) -> Score:
        meter = BudgetMeter(self.database, assignment) if self.enforce_budget else None
        return await self.registry.get_judge(assignment).score_with_retry(request, meter)

    async def get_or_request_score(self, assignment: Assignment, loaded: LoadedSession, request: JudgeRequest) -> Score:
        """A new verdict is cached immediately, so that an interrupted command repeats no billed request."""
        if (score := loaded.stored_scores.get_cached_score(request)) is None:
            score = await self.request_score(assignment, request)
            if score.state == "scored":
                async with self.database.begin_transaction() as transaction:
                    await transaction.lock_sessions([loaded.id])
                    if not await traces.has_lost_records(transaction, loaded.id, loaded.traces):
                        await scores.save_verdict(transaction, loaded.id, score)
        return score


@asynccontextmanager
async def open_history(
    settings: ScoringSettings,
    database_url: str,
    create_engine: Callable[[Database], Awaitable[Engine]],
    enforce_budget: bool,
    track_progress: ProgressTracker,
) -> AsyncIterator[SessionHistory]:
    async with open_database(database_url, must_exist=True) as database, JudgeRegistry(settings) as registry:
        concurrency = sum(judge.concurrency for judge in settings.judges.values())
        yield SessionHistory(
            database, await create_engine(database), registry, enforce_budget, concurrency, track_progress
        )
