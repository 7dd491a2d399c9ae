"""Updates the full-text index with each evaluation, and from a backlog after an upgrade or a partial deletion."""

from collections.abc import Iterable, Mapping

import anyio

from detectors.engine import Engine
from sidelong_common.worker import Worker
from storage import results, traces
from storage.chunks import StoredTrace, Unpacker
from storage.database import Connection, Database
from storage.full_text import documents
from storage.full_text.extraction import extract_words
from storage.results import EvaluationDelta

_BATCH_SIZE = 32


async def index_evaluations(
    transaction: Connection, changes: Iterable[EvaluationDelta], words_by_session: Mapping[str, bytes]
) -> None:
    """Only adds words, so an evaluation need not hold the turns that an earlier one held."""
    new_words, reopened_words, max_step_count = {}, {}, 0
    for change in changes:
        session = change.evaluation.session
        if (words := words_by_session.get(session.id)) and change.is_first:
            new_words[session.id] = words
        elif words and session.list_earlier_turns():
            new_words[session.id] = await documents.look_up_new_words(transaction, session.id, words)
        elif words:
            reopened_words[session.id] = words
            max_step_count = max(max_step_count, len(session.model_calls) + len(session.tool_calls))
    new_words |= await documents.select_new_words(transaction, reopened_words, max_step_count)
    await documents.add_words(transaction, new_words)


class SearchBacklogWorker(Worker):
    poll_seconds = 5

    def __init__(self, database: Database, engine: Engine) -> None:
        super().__init__()
        self._database, self._engine = database, engine

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            entry_ids = await documents.list_backlog(connection, _BATCH_SIZE)
        if not entry_ids:
            return False
        words = {session_id: await self._load_words(session_id) for session_id in entry_ids}

        async def save_words(transaction: Connection) -> bool:
            locked_ids = await transaction.try_lock_sessions(entry_ids)
            unlocked_entry_ids = [entry_ids[session_id] for session_id in entry_ids.keys() - locked_ids]
            session_ids = await documents.delete_backlog_entries(transaction, unlocked_entry_ids)
            # A session's first evaluation indexes all of its words, and must find none there.
            session_ids = await results.find_evaluated_sessions(transaction, session_ids)
            new_words = await documents.select_new_words(transaction, {key: words[key] for key in session_ids})
            await documents.add_words(transaction, new_words)
            return bool(unlocked_entry_ids)

        return await self._database.run_transaction(save_words)

    async def _load_words(self, session_id: str) -> bytes:
        async with self._database.begin_read() as connection:
            if await results.is_session_quarantined(connection, session_id):
                return b""
            stored = await traces.load_traces(connection, [session_id], self._engine.conventions.max_spans)
        return await anyio.to_thread.run_sync(self._read_words, session_id, stored.get(session_id, []))

    def _read_words(self, session_id: str, stored_traces: list[StoredTrace]) -> bytes:
        return extract_words(self._engine.read(session_id, Unpacker()(stored_traces)))
