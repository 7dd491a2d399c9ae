"""The interface that the backends implement. Queries use the SQL that SQLite and PostgreSQL share."""

# ruff: noqa: B027 - An empty method is the default for a backend that needs no such step.

import math
import os
import random
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Literal, TypeVar

from sidelong_common.errors import BackendError

Dialect = Literal["sqlite", "postgres"]
Row = Sequence[Any]
Result = TypeVar("Result")

_MAX_ROWS_PER_STATEMENT = 512
_RECOVERY_PROBE_BYTES = 128 * 1024


class StorageError(BackendError):
    """The database is temporarily or permanently unavailable. The message has the cause."""


class DiskError(StorageError):
    """A disk write failed. A smaller transaction may succeed."""


class Connection(ABC):
    """The locks last until the transaction ends. They are no-ops by default, since SQLite has one writer at a time."""

    dialect: Dialect
    now: float
    """The database's clock at the start of the transaction, in Unix seconds."""
    is_exclusive = True
    """Whether no other transaction can write meanwhile."""
    for_update = ""
    """The clause of a SELECT that locks its rows."""
    skip_locked = ""
    """Like `for_update`, but omits the rows that another transaction has locked."""
    share_unlocked = ""
    """Like `skip_locked`, but others may take the same lock. It only prevents the rows' deletion."""

    @abstractmethod
    async def execute(self, sql: str, *arguments: Any) -> list[Row]:
        """Run a statement with `?` placeholders, and return its rows.

        A write without RETURNING may be sent later, so a later call or the commit may raise its error.
        """

    async def execute_last(self, sql: str, *arguments: Any) -> list[Row]:
        """Run the transaction's last statement. The commit is sent with it, so a frozen process holds no row."""
        return await self.execute(sql, *arguments)

    async def execute_at_commit(self, sql: str, *arguments: Any) -> None:
        """Write a row that sessions share. It may be deferred, so that the row is locked only during the commit."""
        await self.execute(sql, *arguments)

    async def execute_in(self, sql: str, *arguments: Any, values: Collection[Any]) -> list[Row]:
        """Run a statement whose last placeholder is `IN ({values})`."""
        rows: list[Row] = []
        remaining = iter(values)
        while batch := [*islice(remaining, _MAX_ROWS_PER_STATEMENT)]:
            step = 1 << max(0, len(batch).bit_length() - 3)
            batch += batch[-1:] * (-len(batch) % step)  # Few distinct lengths, so that the statement is cached.
            rows += await self.execute(_expand_placeholders(sql, len(batch), 1), *arguments, *batch)
        return rows

    async def execute_values(self, sql: str, values: Collection[Row]) -> list[Row]:
        """Run a statement with `VALUES {rows}`. Unlike `executemany`, it gives up the GIL once, not once a row."""
        rows: list[Row] = []
        remaining, remaining_count = iter(values), len(values)
        while remaining_count:
            batch = [*islice(remaining, self._choose_row_count(remaining_count))]
            remaining_count -= len(batch)
            rows += await self.execute(
                _expand_placeholders(sql, len(batch[0]), len(batch)), *chain.from_iterable(batch)
            )
        return rows

    def _choose_row_count(self, remaining_count: int) -> int:
        """How many rows the next statement of `execute_values` gets."""
        return min(remaining_count, _MAX_ROWS_PER_STATEMENT)

    async def lock_sessions(self, session_ids: Iterable[str]) -> None:
        """Wait for the exclusive right to write the sessions' rows."""

    async def try_lock_sessions(self, session_ids: Iterable[str]) -> set[str]:
        """Lock the sessions that are free, and return those that another transaction holds."""
        return set()

    def prefetch_session_locks(self, session_ids: Iterable[str]) -> None:
        """Send the attempt with the next query, so that `try_lock_sessions` needs no round trip of its own."""

    async def lock_resource(self, name: str) -> None:
        """Wait for the lock on something that sessions share. To avoid deadlocks, lock sessions first."""

    async def try_lock_resource(self, name: str) -> bool:
        return True

    async def lock_table(self, table: str) -> None:
        """Wait for the writers of `table`, and block new ones."""


TransactionCallback = Callable[[Connection], Coroutine[Any, Any, Result]]


@lru_cache(maxsize=256)
def _expand_placeholders(sql: str, column_count: int, row_count: int) -> str:
    placeholders = ",".join("?" * column_count)
    return sql.format(values=placeholders, rows=",".join([f"({placeholders})"] * row_count))


class Database(ABC):
    max_traces_per_transaction = sys.maxsize

    def __init__(self) -> None:
        self._last_ingest_time = -math.inf
        self._has_ingest_failed = False

    @abstractmethod
    def begin_transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Commits, durably, when the block ends without an exception."""

    async def run_transaction(self, callback: TransactionCallback[Result]) -> Result:
        """A transaction for the hot path. `callback` may await only its connection, so it can run in any thread.

        After a deadlock, `callback` is run again.
        """
        async with self.begin_transaction() as transaction:
            return await callback(transaction)

    async def run_ingest_transaction(self, callback: TransactionCallback[Result]) -> Result:
        """`run_transaction` for new spans, which are rejected before the disk is too full to delete anything."""

        async def run_checked_callback(transaction: Connection) -> Result:
            await self._check_capacity(transaction)
            return await callback(transaction)

        try:
            result = await self.run_transaction(run_checked_callback)
        except StorageError:
            self._has_ingest_failed = True
            raise
        self._has_ingest_failed, self._last_ingest_time = False, time.monotonic()
        return result

    async def check_writable(self, max_age: float = 0) -> None:
        """Raises StorageError if spans cannot be stored. A success within `max_age` seconds replaces the probe."""
        if self._has_ingest_failed:  # A small row may still fit in a page where a request does not.
            await self.run_ingest_transaction(partial(_write_probe, size=_RECOVERY_PROBE_BYTES))
        elif time.monotonic() - self._last_ingest_time >= max_age:
            await self.run_ingest_transaction(partial(_write_probe, size=1))

    async def _check_capacity(self, transaction: Connection) -> None:
        """Raises StorageError if new spans must be rejected."""

    @abstractmethod
    def begin_read(self) -> AbstractAsyncContextManager[Connection]:
        """For read-only queries, which do not block transactions and share no snapshot."""

    async def wait_for_writers(self, table: str) -> None:
        """Wait for the transactions that are writing `table`. No id below one read earlier can then still appear."""

    @abstractmethod
    async def get_size(self) -> int:
        """Return the bytes in use, which decrease as soon as rows are deleted."""

    @abstractmethod
    async def scrub(self) -> None:
        """Remove all copies of deleted rows from the disk."""


async def _write_probe(transaction: Connection, size: int) -> None:
    key = -random.randrange(1, 2**31)  # Replicas that used the same key would wait for each other.
    await transaction.execute("INSERT INTO chunks (id, trace, data) VALUES (?, -1, ?)", key, os.urandom(size))
    await transaction.execute("DELETE FROM chunks WHERE id = ?", key)
