"""Deletes expired data and, above `max_size`, the oldest content. Then removes its copies from the database's files."""

import math
import time
from collections.abc import Collection, Mapping
from itertools import islice

import anyio
import structlog

from collector.evaluation.retention.continued_sessions import apply_expiry, plan_expiry
from collector.evaluation.retention.settings import RetentionSettings
from collector.exporters.forwarding.forwarder import Forwarder
from collector.exporters.prometheus.metrics import Metrics
from detectors.engine import Engine
from sidelong_common.worker import LogThrottle, Worker
from storage import erasure, expired_attributes, expiry, gate_runs, metadata, open_sessions, prefixes
from storage.database import Connection, Database, DiskError
from storage.expired_attributes import compute_digest
from storage.open_sessions import EvaluationWindow
from trajectory.otlp.schema import Batch
from trajectory.otlp.spans import find_attributes

_CHUNKS_PER_QUERY = 50
_MAX_BATCH_SIZE = 100  # Few enough sessions that the receivers do not wait long for their locks.
_RUN_BATCH_SIZE = 1  # A run of the gate may have thousands of cases.

log = structlog.get_logger()


class RetentionWorker(Worker):
    def __init__(
        self,
        settings: RetentionSettings,
        database: Database,
        metrics: Metrics,
        forwarders: list[Forwarder],
        engine: Engine,
        window: EvaluationWindow,
    ) -> None:
        super().__init__()
        self._settings, self._database, self._forwarders = settings, database, forwarders
        self._engine, self._window = engine, window
        self._user_keys = expired_attributes.BUILT_IN_KEYS | engine.conventions.user.keys
        self._batch_size = _MAX_BATCH_SIZE
        self._interval = self.poll_seconds = min(5 if settings.max_size else 60, max(1, settings.content / 4))
        expired = metrics.get_counter("sessions_expired", "Sessions whose content or metadata was deleted.", "reason")
        self._expired = {reason: expired.labels(reason) for reason in ("content", "metadata", "size")}
        self._size = metrics.get_gauge("database_size_bytes", "Size of the stored data.")
        self._log_throttle = LogThrottle()

    async def step(self) -> bool:
        try:
            for delete_batch in (self._expire_content, self._expire_metadata, self._expire_runs, self._enforce_size):
                if await delete_batch():
                    return True
        except DiskError:  # The batch did not fit in the write-ahead log.
            if self._batch_size == 1:
                raise
            self._batch_size //= 2
            return True
        self._batch_size = _MAX_BATCH_SIZE
        return False

    async def _find_horizons(self, connection: Connection) -> dict[str, float]:
        return await expiry.find_horizons(connection, self._settings.content, self._window, self._batch_size)

    async def _expire_content(self) -> bool:
        async with self._database.begin_read() as connection:
            horizons = await self._find_horizons(connection)
            continued = await expiry.find_continued_sessions(connection, horizons)
        session_count = await self._expire_whole_sessions(horizons.keys() - continued)
        for session_id in continued:
            session_count += await self._expire_oldest_turns(session_id, horizons[session_id])
        return session_count > 0

    async def _expire_whole_sessions(self, session_ids: set[str]) -> int:
        if not session_ids:
            return 0
        digests = await self._collect_digests(session_ids)
        async with self._database.begin_transaction() as transaction:
            session_ids -= await transaction.try_lock_sessions(session_ids)
            horizons = await self._find_horizons(transaction)
            session_ids &= horizons.keys() - await expiry.find_continued_sessions(transaction, horizons)
            await self._prepare_deletion(transaction, session_ids, digests)
            await erasure.delete_content(transaction, session_ids)
        self._expired["content"].inc(len(session_ids))
        return len(session_ids)

    async def _expire_oldest_turns(self, session_id: str, horizon: float) -> bool:
        digests = await self._collect_digests([session_id])
        plan = await plan_expiry(self._database, self._engine, session_id, horizon)
        async with self._database.begin_transaction() as transaction:
            is_locked = await transaction.try_lock_sessions([session_id])
            if is_locked or session_id not in await self._find_horizons(transaction):
                return False
            if plan.chunks != await expiry.find_expired_chunks(transaction, session_id, horizon):
                return False
            await self._prepare_deletion(transaction, [session_id], digests, horizon)
            await apply_expiry(transaction, plan, self._window)
        self._expired["content"].inc()
        return True

    async def _collect_digests(self, session_ids: Collection[str]) -> dict[str, set[bytes]]:
        """By session, the digests of the user attributes, which `forget` needs once the content has expired."""
        digests: dict[str, set[bytes]] = {session_id: set() for session_id in session_ids}
        hash_key = await metadata.get_hash_key(self._database)

        def add_digests(session_id: str, batches: list[Batch]) -> None:
            attributes = set(find_attributes(batches, self._user_keys))
            digests[session_id].update(compute_digest(hash_key, *pair) for pair in attributes)

        async with self._database.begin_read() as connection:
            sessions_by_chunk = await expiry.list_chunk_keys(connection, session_ids)
            remaining_keys = iter(sessions_by_chunk)
            while chunk_keys := [*islice(remaining_keys, _CHUNKS_PER_QUERY)]:
                chunks = await expiry.load_chunks(connection, chunk_keys)
                tagged_chunks = [(sessions_by_chunk[key], data) for key, data in chunks]
                async for session_id, batches in prefixes.read_chunks(connection, tagged_chunks):
                    add_digests(session_id, batches)
                    await anyio.lowlevel.checkpoint()
        return digests

    async def _prepare_deletion(
        self,
        transaction: Connection,
        session_ids: Collection[str],
        digests: Mapping[str, set[bytes]],
        horizon: float = math.inf,
    ) -> None:
        for forwarder in self._forwarders:
            await forwarder.record_expired(transaction, session_ids, horizon)
        await expired_attributes.add_digests(transaction, {key: digests[key] for key in session_ids}, self._user_keys)
        await open_sessions.revoke_leases(transaction, session_ids)  # An evaluation may quote the deleted spans.
        await metadata.request_scrub(transaction)

    async def _find_old_sessions(self, connection: Connection) -> set[str]:
        return await erasure.find_expired_sessions(
            connection, connection.now - self._settings.metadata, self._batch_size
        )

    async def _expire_metadata(self) -> bool:
        async with self._database.begin_read() as connection:
            if not (session_ids := await self._find_old_sessions(connection)):
                return False
        async with self._database.begin_transaction() as transaction:
            session_ids -= await transaction.try_lock_sessions(session_ids)
            session_ids &= await self._find_old_sessions(transaction)
            if not session_ids:
                return False
            await erasure.delete_sessions(transaction, session_ids)
            await erasure.delete_webhook_digests(transaction, transaction.now - self._settings.metadata)
            await metadata.request_scrub(transaction)
        self._expired["metadata"].inc(len(session_ids))
        return True

    async def _expire_runs(self) -> bool:
        lifetimes = self._settings.content, self._settings.metadata
        async with self._database.begin_read() as connection:
            if not await gate_runs.has_expired_runs(connection, *lifetimes):
                return False
        async with self._database.begin_transaction() as transaction:
            await gate_runs.delete_expired_runs(transaction, *lifetimes, _RUN_BATCH_SIZE)
            await metadata.request_scrub(transaction)
        return True

    async def _enforce_size(self) -> bool:
        started_at = time.monotonic()
        self._size.set(size := await self._database.get_size())
        self.poll_seconds = max(self._interval, 50 * (time.monotonic() - started_at))  # On PostgreSQL it is a scan.
        excess_bytes = size - (self._settings.max_size or size)
        return excess_bytes > 0 and await self._delete_oldest_content(excess_bytes)

    async def _delete_oldest_content(self, excess_bytes: int) -> bool:
        """Keeps open and labelled sessions, and all metadata."""
        async with self._database.begin_transaction() as transaction:
            if await gate_runs.delete_content(
                transaction, await erasure.get_oldest_arrival_time(transaction), _RUN_BATCH_SIZE
            ):
                await metadata.request_scrub(transaction)
                return True
            session_ids = await erasure.select_oldest_sessions(transaction, excess_bytes, self._batch_size)
        if not session_ids:
            if self._log_throttle.should_log("full"):
                log.warning("the database is over retention.max_size, with no content left that may be deleted")
            return False
        digests = await self._collect_digests(session_ids)
        async with self._database.begin_transaction() as transaction:
            session_ids -= await transaction.try_lock_sessions(session_ids)
            session_ids &= await erasure.select_oldest_sessions(transaction, excess_bytes, self._batch_size)
            await self._prepare_deletion(transaction, session_ids, digests)
            await erasure.delete_content(transaction, session_ids)
        self._expired["size"].inc(len(session_ids))
        return bool(session_ids)


_MAX_SCRUB_TIME_FRACTION = 0.01  # A scrub reads the whole file, so a larger one is scrubbed less often.


class ScrubWorker(Worker):
    poll_seconds = 5

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._next_scrub_at = 0.0

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            if connection.now < self._next_scrub_at or not (token := await metadata.get_scrub_request(connection)):
                return False
        started_at = time.monotonic()
        try:
            await self._database.scrub()
        finally:
            self._next_scrub_at = connection.now + (time.monotonic() - started_at) / _MAX_SCRUB_TIME_FRACTION
        async with self._database.begin_transaction() as transaction:
            await metadata.clear_scrub_request(transaction, token)
        return False
