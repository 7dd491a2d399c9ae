"""Commits concurrent requests together."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from storage.chunks import FragmentsByTrace
from storage.database import Database, StorageError
from storage.locks import retry_while_locked
from storage.open_sessions import EvaluationWindow
from storage.record_splitting import RecordSplitter
from storage.traces import add_fragments


@dataclass(slots=True)
class _CommitGroup:
    fragments: FragmentsByTrace = field(default_factory=dict)
    locked_trace_ids: set[bytes] = field(default_factory=set)
    is_done: bool = False
    failure: str | None = None
    """Not the exception, whose traceback would keep the requests in a reference cycle."""


class GroupCommit:
    """Stores requests. Those that arrive during one commit share the next."""

    def __init__(self, database: Database, window: EvaluationWindow, max_spans: int) -> None:
        self._database, self._window, self._max_spans = database, window, max_spans
        self._next_group, self._splitter = _CommitGroup(), RecordSplitter()
        self._commit_lock = asyncio.Lock()

    async def __call__(self, fragments: FragmentsByTrace) -> None:
        """A trace whose session is locked joins a later group, so it delays only its own request."""
        if locked_fragments := await self._join_group(fragments):
            await retry_while_locked(self._join_group, locked_fragments)

    async def _join_group(self, fragments: FragmentsByTrace) -> FragmentsByTrace:
        """Return the fragments that were not stored.

        The first request of a group to acquire the lock commits the group. If it is cancelled, the next one does.
        """
        group = self._next_group
        for trace_id, trace_fragments in fragments.items():
            group.fragments.setdefault(trace_id, []).extend(trace_fragments)
        async with self._commit_lock:
            if group is self._next_group:
                self._next_group = _CommitGroup()
            if not group.is_done:
                try:
                    await self._commit_group(group)
                except StorageError as error:
                    group.failure = str(error)
                group.is_done = True
        if group.failure is not None:
            raise StorageError(group.failure)
        return {trace_id: fragments[trace_id] for trace_id in group.locked_trace_ids if trace_id in fragments}

    async def _commit_group(self, group: _CommitGroup) -> None:
        remaining = iter(group.fragments.items())
        while fragments := dict(islice(remaining, self._database.max_traces_per_transaction)):
            group.locked_trace_ids |= await self._database.run_ingest_transaction(
                partial(
                    add_fragments,
                    fragments=fragments,
                    window=self._window,
                    max_spans=self._max_spans,
                    splitter=self._splitter,
                )
            )
