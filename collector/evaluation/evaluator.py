"""Evaluates leased sessions and stores the results."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio
import structlog

from collector.evaluation.chunk_loader import ChunkLoader
from collector.evaluation.search_indexer import index_evaluations
from collector.evaluation.session_inputs import CheckpointRecorder, SessionInput, load_inputs, select_changed_turns
from collector.exporters.notifier import Notifier, record_changes
from collector.exporters.prometheus.metrics import Metrics
from collector.ingest.filter import FilterSettings
from collector.issues.profiles import build_profile_rows
from detectors.engine import Engine
from sidelong_common.stages import Stages, run_in_lockstep
from storage import checkpoints, compaction, erasure, feedback, forwarding, open_sessions, profiles, results
from storage.checkpoints import CheckpointUpdate
from storage.chunks import Unpacker
from storage.database import Connection, Database, StorageError
from storage.full_text.extraction import extract_words
from storage.leases import Lease
from storage.locks import retry_while_locked
from storage.open_sessions import EvaluationWindow, LeasedSession
from storage.score import Score
from trajectory.findings import Evaluation, Unchecked
from trajectory.model import Session

if TYPE_CHECKING:
    from scoring.queue.workers import JudgeQueue
    from scoring.scheduler import RequestPlan

_LOCK_TIMEOUT_SECONDS = 1  # Short, since the next batch waits meanwhile.
_GROUP_BYTES = 2 * 2**20
_DISABLED_REASON = "automatic.detectors is off"

log = structlog.get_logger()


@dataclass
class _BatchResult:
    evaluations: list[Evaluation] = field(default_factory=list)
    plans: dict[str, "RequestPlan"] = field(default_factory=dict)
    compactions: list[compaction.Compaction] = field(default_factory=list)
    words_by_session: dict[str, bytes] = field(default_factory=dict)
    profile_rows: list[profiles.ProfileRow] = field(default_factory=list)
    checkpoint_updates: list[CheckpointUpdate] = field(default_factory=list)
    is_quarantined: bool = False


async def _save_profiles(
    transaction: Connection, rows: list[profiles.ProfileRow], changes: list[results.EvaluationDelta]
) -> None:
    """A session that could not be read keeps its earlier rows, as does one whose first turns were not read again."""
    is_outdated = {
        change.evaluation.session.id: not (change.is_first or change.evaluation.session.list_earlier_turns())
        for change in changes
    }
    saved_rows = [row for row in rows if row.session_id in is_outdated]
    outdated_ids = {row.session_id for row in saved_rows if is_outdated[row.session_id]}
    await profiles.save_profiles(transaction, saved_rows, outdated_ids)


class Evaluator:
    def __init__(
        self,
        database: Database,
        engine: Engine,
        notifier: Notifier,
        metrics: Metrics,
        window: EvaluationWindow,
        judges: "JudgeQueue | None",
        detectors_enabled: bool,
        filter_settings: FilterSettings,
        destinations: list[str],
        turn_timeout: float,
    ) -> None:
        self._database, self._notifier = database, notifier
        self._engine = engine if detectors_enabled else engine.copy_without_detectors()
        self._disabled_names = [] if detectors_enabled else [detector.name for detector in engine.detectors]
        self._metrics, self._window, self._destinations = metrics, window, destinations
        self._judges, self._filter = judges, filter_settings
        self._turn_timeout = turn_timeout

    async def load_inputs(self, sessions: list[LeasedSession]) -> list[SessionInput]:
        async with self._database.begin_read() as connection:
            return await load_inputs(connection, sessions, self._engine, self._may_be_judged)

    def _may_be_judged(self, session_id: str) -> bool:
        return self._judges is not None and self._judges.scheduler.may_judge(session_id)

    async def evaluate(self, inputs: list[SessionInput], lease: Lease) -> None:
        """Loads the chunks into the traces of `inputs`, which are removed session by session to bound memory."""
        loader, sessions = ChunkLoader(self._database), [item.leased for item in inputs]
        async with self._database.begin_read() as connection:
            await loader.load_sessions(connection, [item.traces for item in inputs], self._engine.conventions.max_spans)
            partly_expired_ids = await erasure.find_partly_expired_sessions(
                connection, [session.session_id for session in sessions]
            )
            last_sent_key = await forwarding.get_last_sent_key(connection, self._destinations)
        result = await anyio.to_thread.run_sync(
            partial(self._evaluate_sessions, inputs, partly_expired_ids, last_sent_key),
            abandon_on_cancel=True,
        )
        if loader.failure:  # `Engine` has caught it. The scheduler retries the session.
            raise StorageError(loader.failure)
        await self._save_results(sessions, lease, result)

    async def quarantine_session(self, leased_session: LeasedSession, lease: Lease, reason: str) -> None:
        log.error("a session was quarantined", session=leased_session.session_id, reason=reason)
        session = Session(leased_session.session_id, incomplete=[f"{results.QUARANTINE_REASON}: {reason}"])
        result = _BatchResult([self._engine.build_unchecked_evaluation(session)], {session.id: {}}, is_quarantined=True)
        result.checkpoint_updates.append(CheckpointUpdate(session.id))
        await self._save_results([leased_session], lease, result)

    async def _save_results(self, sessions: list[LeasedSession], lease: Lease, result: _BatchResult) -> None:
        """Raises StorageError if a session stays locked, after the others are saved."""
        await retry_while_locked(partial(self._save_unlocked_results, lease, result), sessions, _LOCK_TIMEOUT_SECONDS)

    async def _save_unlocked_results(
        self, lease: Lease, result: _BatchResult, sessions: list[LeasedSession]
    ) -> list[LeasedSession]:
        """Returns the sessions that another transaction has locked."""
        deferred = {evaluation.session.id for evaluation in result.evaluations if evaluation.deferred}

        async def write_results(
            transaction: Connection,
        ) -> tuple[float, set[str], list[results.EvaluationDelta], list[tuple[Score, Session]]]:
            locked_ids = await transaction.try_lock_sessions(session.session_id for session in sessions)
            unlocked = [session for session in sessions if session.session_id not in locked_ids]
            released_ids = await open_sessions.release_sessions(
                transaction, lease, unlocked, self._window, deferred, self._turn_timeout
            )
            evaluations = [evaluation for evaluation in result.evaluations if evaluation.session.id in released_ids]
            changes = await results.save_evaluations(transaction, evaluations, result.is_quarantined)
            await index_evaluations(transaction, changes, result.words_by_session)
            await feedback.save_feedback(transaction, [evaluation.session for evaluation in evaluations])
            await _save_profiles(transaction, result.profile_rows, changes)
            scores = await self._judges.enqueue_requests(transaction, changes, result.plans) if self._judges else []
            await self._notifier.publish_changes(transaction, changes)
            await compaction.save_compactions(transaction, result.compactions, released_ids)
            await checkpoints.save_updates(transaction, result.checkpoint_updates, released_ids)
            return transaction.now, locked_ids, changes, scores

        now, locked_ids, changes, scores = await self._database.run_transaction(write_results)
        self._notifier.wake()
        if self._judges:
            self._judges.handle_commit(scores)
        for leased_session in sessions:
            if leased_session.session_id not in locked_ids:
                self._metrics.lag.observe(max(0, now - leased_session.due_at))
        record_changes(changes, self._metrics)
        return [session for session in sessions if session.session_id in locked_ids]

    def _evaluate_sessions(
        self, inputs: list[SessionInput], partly_expired_ids: set[str], last_sent_key: float
    ) -> _BatchResult:
        result = _BatchResult()
        for group in _group_by_size(inputs):
            run_in_lockstep(
                self._evaluate_session(item, item.leased.session_id in partly_expired_ids, last_sent_key, result)
                for item in group
            )
        return result

    def _evaluate_session(
        self, item: SessionInput, has_expired_turns: bool, last_sent_key: float, result: _BatchResult
    ) -> Stages[None]:
        leased, session_id, session_traces = item.leased, item.leased.session_id, item.traces
        unpacker, recorder, evaluation = Unpacker(), CheckpointRecorder(item, self._engine), None
        if any(trace.spans for trace in session_traces):
            evaluation = yield from self._engine.evaluate_in_stages(
                session_id,
                unpacker(session_traces),
                leased.quiet,
                has_expired_turns,
                may_resume=leased.quiet_seconds < self._turn_timeout,
                encoded_state=item.encoded_state,
                add_checkpoint=recorder.add_checkpoint,
            )
        item.traces, is_read = [], evaluation is not None and evaluation.session.spans > 0
        if item.has_checkpoints or recorder.update.added:  # If it was not read, a checkpoint may be at fault.
            result.checkpoint_updates.append(recorder.update if is_read else CheckpointUpdate(session_id))
        if is_read:
            max_merged_key = last_sent_key if leased.quiet else 0
            result.compactions += compaction.plan_compactions(session_id, session_traces, max_merged_key, unpacker)
        if evaluation is None or self._filter.should_ignore_session(session := evaluation.session):
            return
        evaluation.unchecked += [Unchecked(detector=name, reason=_DISABLED_REASON) for name in self._disabled_names]
        result.evaluations.append(evaluation)
        if self._judges:
            result.plans[session_id] = self._judges.scheduler.plan_requests(evaluation, session_traces)
        yield
        result.words_by_session[session_id] = extract_words(select_changed_turns(session, item, session_traces))
        yield
        result.profile_rows += build_profile_rows(session)
        session.drop_content()


def _group_by_size(inputs: list[SessionInput]) -> list[list[SessionInput]]:
    """A group's sessions are in memory together."""
    groups: list[list[SessionInput]] = []
    remaining_bytes = 0
    for item in inputs:
        if remaining_bytes <= 0:
            groups.append([])
            remaining_bytes = _GROUP_BYTES
        groups[-1].append(item)
        remaining_bytes -= sum([trace.size for trace in item.traces])
    return groups
