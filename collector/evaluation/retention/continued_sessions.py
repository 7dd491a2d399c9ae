"""Expires the oldest turns of a session that has newer ones.

The session is evaluated with and without the expired spans. The difference says what the next evaluation will no longer
see, so that it neither withdraws, repeats nor recounts anything.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field

import anyio
from msgspec.structs import replace

from collector.evaluation.chunk_loader import ChunkLoader
from detectors.engine import Engine
from scoring.targets import CONTEXT_TURN_COUNT
from storage import checkpoints, expiry, open_sessions, results, scores, traces
from storage.chunks import StoredTrace, Unpacker
from storage.database import Connection, Database, StorageError
from storage.expiry import ExpiredChunk
from storage.full_text import documents
from storage.open_sessions import EvaluationWindow
from storage.usage import SessionCounts
from trajectory.findings import Finding


@dataclass
class PartialExpiry:
    session_id: str
    horizon: float
    chunks: set[ExpiredChunk]
    expired_counts: SessionCounts = field(default_factory=SessionCounts)
    findings_before: list[Finding] = field(default_factory=list)
    findings_after: list[Finding] = field(default_factory=list)


async def plan_expiry(database: Database, engine: Engine, session_id: str, horizon: float) -> PartialExpiry:
    loader = ChunkLoader(database)
    async with database.begin_read() as connection:
        plan = PartialExpiry(session_id, horizon, await expiry.find_expired_chunks(connection, session_id, horizon))
        if await results.is_session_quarantined(connection, session_id):
            return plan
        findings, _ = await results.load_results(connection, session_id)
        stored = (await traces.load_trace_headers(connection, [session_id])).get(session_id, [])
        await loader.load_sessions(connection, [stored], engine.conventions.max_spans)
    engine = engine if findings else engine.copy_without_detectors()

    def evaluate_traces(excluded_keys: set[int]) -> tuple[SessionCounts, list[Finding]]:
        unpacked = Unpacker()(_remove_chunks(stored, excluded_keys))
        evaluation = engine.evaluate(session_id, unpacked, has_expired_turns=True)
        return SessionCounts.from_session(evaluation.session), evaluation.findings

    expired_keys = {chunk.key for chunk in plan.chunks}
    counts_before, plan.findings_before = await anyio.to_thread.run_sync(evaluate_traces, set[int]())
    counts_after, plan.findings_after = await anyio.to_thread.run_sync(evaluate_traces, expired_keys)
    if loader.failure:
        raise StorageError(loader.failure)
    plan.expired_counts = counts_before.combine(counts_after, operator.sub)
    return plan


def _remove_chunks(stored: list[StoredTrace], chunk_keys: set[int]) -> Iterator[StoredTrace]:
    for trace in (trace.ensure_loaded() for trace in stored if trace.spans):
        if chunks := [data for key, data in zip(trace.chunk_keys, trace.chunks, strict=True) if key not in chunk_keys]:
            yield replace(trace, chunks=chunks)


async def apply_expiry(transaction: Connection, plan: PartialExpiry, window: EvaluationWindow) -> None:
    session_id, trace_ids = plan.session_id, {chunk.trace_id.hex() for chunk in plan.chunks}
    judged_with_context = await _find_following_traces(transaction, session_id, trace_ids)
    await expiry.delete_chunks(transaction, session_id, plan.horizon)
    await documents.reindex_sessions(transaction, [session_id])
    await checkpoints.delete_checkpoints(transaction, [session_id])
    stripped_scores = await scores.delete_content(transaction, [session_id], trace_ids | judged_with_context)
    failed_bindings = {score.binding for score in stripped_scores if score.passed is False}
    await results.expire_findings(
        transaction, session_id, trace_ids, failed_bindings, plan.findings_before, plan.findings_after
    )
    await results.subtract_counts(transaction, session_id, plan.expired_counts)
    if any(score.latest_attempt.state == "queued" for score in stripped_scores):  # To queue them on what remains.
        await open_sessions.touch_sessions(transaction, [session_id], window)


async def _find_following_traces(connection: Connection, session_id: str, trace_ids: set[str]) -> set[str]:
    """The traces whose judge was shown one of `trace_ids` as context."""
    headers = (await traces.load_trace_headers(connection, [session_id])).get(session_id, [])
    ordered = [trace.trace_id.hex() for trace in headers]
    return {
        following
        for index, trace_id in enumerate(ordered)
        if trace_id in trace_ids
        for following in ordered[index + 1 : index + 1 + CONTEXT_TURN_COUNT]
    }
