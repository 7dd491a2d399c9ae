"""Groups the findings and failed scores that an earlier release stored. It alerts nobody."""

import math

import anyio

from detectors.engine import Engine
from sidelong_common.worker import Worker
from storage import results, search, traces, ungrouped_sessions
from storage.chunks import Unpacker
from storage.database import Connection, Database
from storage.results import EvaluationDelta
from storage.usage import SessionCounts
from trajectory.assembly.origins import get_trace_origin
from trajectory.findings import UNRAISED_SCORE, Evaluation, Finding, build_finding_id
from trajectory.model import Session

_SESSIONS_PER_TRANSACTION = 32


class UpgradeWorker(Worker):
    def __init__(self, database: Database, engine: Engine, issue_worker: Worker) -> None:
        super().__init__()
        self._database, self._engine, self._issue_worker = database, engine, issue_worker

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            session_ids = await ungrouped_sessions.list_session_ids(connection, _SESSIONS_PER_TRANSACTION)
        if not session_ids:
            self.poll_seconds = math.inf  # Only the migration adds rows.
            return False
        evaluations = [await self._evaluate_session(session_id) for session_id in session_ids]
        async with self._database.begin_transaction() as transaction:
            busy_ids = await transaction.try_lock_sessions(session_ids)
            acquired_ids = await ungrouped_sessions.delete_sessions(transaction, set(session_ids) - busy_ids)
            for evaluation in (item for item in evaluations if item.session.id in acquired_ids):
                await results.group_stored_findings(transaction, evaluation)
                await _group_failed_scores(transaction, evaluation)
        self._issue_worker.wake()
        return bool(acquired_ids)

    async def _evaluate_session(self, session_id: str) -> Evaluation:
        """The times of the steps and the signatures of the errors are only in the spans."""
        async with self._database.begin_read() as connection:
            summary = await search.load_session_summary(connection, session_id)
            readable_ids = [] if await results.is_session_quarantined(connection, session_id) else [session_id]
            stored = await traces.load_traces(connection, readable_ids, self._engine.conventions.max_spans)
        if session_id in stored:
            evaluation = await anyio.to_thread.run_sync(
                self._engine.evaluate, session_id, Unpacker()(stored[session_id])
            )
            evaluation.session.drop_content()
            return evaluation
        session = Session(session_id)
        if summary is not None:
            session.service, session.agent, session.agent_version = summary[1:4]
            session.end = summary.end_ns
        return Evaluation(session)


async def _group_failed_scores(transaction: Connection, evaluation: Evaluation) -> None:
    session = evaluation.session
    findings = [
        Finding(
            **get_trace_origin(session, None)._asdict(),
            id=build_finding_id(session.id, UNRAISED_SCORE, binding, session.service or ""),
            detector=UNRAISED_SCORE,
            subject=binding,
            severity="warn",
            count=failure_count,
            summary=f"{binding} scored under its threshold",
            evidence=[],
        )
        for binding, failure_count in await ungrouped_sessions.count_unraised_scores(transaction, session.id)
    ]
    await results.revise_findings(transaction, EvaluationDelta(evaluation, False, SessionCounts()), [], findings)
