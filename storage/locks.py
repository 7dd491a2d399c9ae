"""Waiting for what another transaction has locked, without holding a connection or other locks meanwhile."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from contextlib import asynccontextmanager
from typing import TypeVar

from sidelong_common.backoff import Backoff
from storage.database import Connection, Database, StorageError

Work = TypeVar("Work", bound=Sized)

LOCK_TIMEOUT_SECONDS = 8
"""Longer than a frozen replica keeps its locks, and shorter than the exporters' timeout of 10 s."""
MAX_LOCKED_SESSIONS = 256
"""In one transaction. By default, PostgreSQL has room for about 6,400 locks in all."""
_BACKOFF = Backoff((0.004, 0.01, 0.02, 0.04), jitter=(0.5, 1.5))


class LockTimeoutError(StorageError):
    """Another transaction kept its lock for the whole timeout."""


class _LockWait:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._started_at, self._attempt_count = timeout, time.monotonic(), 0

    async def sleep(self) -> None:
        if time.monotonic() - self._started_at > self._timeout:
            raise LockTimeoutError(f"timed out after {self._timeout} s waiting for another transaction's lock")
        self._attempt_count += 1
        await asyncio.sleep(_BACKOFF.get_delay(self._attempt_count))


async def retry_while_locked(
    attempt: Callable[[Work], Awaitable[Work]], work: Work, timeout: float = LOCK_TIMEOUT_SECONDS
) -> None:
    """`attempt` returns the part of `work` that was locked. Raises LockTimeoutError after `timeout`."""
    wait = _LockWait(timeout)
    while work := await attempt(work):
        await wait.sleep()


@asynccontextmanager
async def begin_session_transaction(database: Database, session_id: str) -> AsyncIterator[Connection]:
    """A transaction that holds the session's lock. For workers that are numerous enough to take every connection."""
    wait = _LockWait(LOCK_TIMEOUT_SECONDS)
    while True:
        async with database.begin_transaction() as transaction:
            if not await transaction.try_lock_sessions([session_id]):
                yield transaction
                return
        await wait.sleep()
