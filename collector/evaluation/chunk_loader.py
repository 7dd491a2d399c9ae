"""Loads the chunks for one evaluation. Release 0.1.0 stored the whole history in each trace, so some are deferred."""

from collections.abc import Collection
from functools import partial

import anyio
from msgspec.structs import replace

from storage import traces
from storage.chunks import StoredTrace, split_at_span_limit
from storage.database import Connection, Database, StorageError

LARGE_SESSION_BYTES = 64 * 2**20
MAX_PRELOADED_TRACE_BYTES = 256 * 1024  # In a large session. Deferring a trace costs a query.


class ChunkLoader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.failure: str | None = None
        """Why a deferred trace could not be loaded. If it is set, the evaluation must be discarded."""

    async def load_sessions(
        self, connection: Connection, sessions: Collection[list[StoredTrace]], max_spans: int
    ) -> None:
        """Sets either `chunks` or `load_chunks` of each trace. At most `max_spans` of a session are preloaded."""
        preloaded: list[StoredTrace] = []
        for session_traces in sessions:
            deferred, latest = split_at_span_limit(session_traces, max_spans)
            deferred_keys: set[int] = set()
            if sum([trace.size for trace in session_traces]) > LARGE_SESSION_BYTES:
                deferred_keys = {trace.key for trace in latest if trace.size > MAX_PRELOADED_TRACE_BYTES}
                deferred_keys -= await traces.find_sharing_traces(connection, deferred_keys)
            for trace in latest:
                (deferred if trace.key in deferred_keys else preloaded).append(trace)
            for trace in deferred:
                trace.load_chunks = partial(self._load_deferred_trace, replace(trace))
        await traces.load_trace_chunks(connection, preloaded)

    def _load_deferred_trace(self, header: StoredTrace) -> StoredTrace:
        """Must be called in a worker thread."""
        try:
            return anyio.from_thread.run(self._load_trace, header)
        except StorageError as error:
            self.failure = str(error)
            raise

    async def _load_trace(self, header: StoredTrace) -> StoredTrace:
        async with self._database.begin_read() as connection:
            await traces.load_trace_chunks(connection, [trace := replace(header)])
        if not trace.chunks:
            raise StorageError(f"trace {trace.trace_id.hex()} was deleted during the evaluation")
        return trace
