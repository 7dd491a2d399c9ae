"""The SQLite backend.

The reader and the writer each have a thread. A transaction of the hot path runs in the writer's thread as a whole,
because a thread switch for every statement would be most of the cost of a small commit.
"""

import asyncio
import sqlite3
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import anyio

from storage.backends.call_thread import CallThread
from storage.backends.disk_reserve import MIN_RESERVE_BYTES, DiskReserve
from storage.database import Connection, Database, DiskError, Result, Row, StorageError, TransactionCallback
from storage.full_text.fts5 import purge_deleted_words
from storage.schema import get_upgrade_statements

_APPLICATION_ID = int.from_bytes(b"SdLg")
_BUSY_TIMEOUT_SECONDS = 3  # Well below the exporters' timeout of 10 s.
_LOCK_TIMEOUT_SECONDS = 4
_TRUNCATE_ATTEMPTS, _TRUNCATE_RETRY_SECONDS = 4, 0.5
_MAX_VALUES_ROWS = 64
_PAGE_SIZE = 4096  # SQLite's default.
# A cached statement keeps its last arguments, chunks included, so the cache is small.
_CONNECT_OPTIONS: dict[str, Any] = {
    "uri": True,
    "isolation_level": None,
    "timeout": _BUSY_TIMEOUT_SECONDS,
    "cached_statements": 128,
}


def _convert_error(error: sqlite3.Error) -> StorageError:
    """An exceeded quota is SQLITE_IOERR."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return (DiskError if primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else StorageError)(str(error))


class _Connection(Connection):
    dialect = "sqlite"

    def __init__(self, fetch_rows: Callable[[str, Row], Awaitable[Any]], now: float) -> None:
        self._fetch_rows, self.now = fetch_rows, now

    async def execute(self, sql: str, *arguments: Any) -> list[Row]:
        try:
            return cast(list[Row], await self._fetch_rows(sql, arguments))
        except sqlite3.Error as error:
            raise _convert_error(error) from error

    def _choose_row_count(self, remaining_count: int) -> int:
        """A power of two, so that the statement is cached. Compiling its rows takes as long as inserting them."""
        return min(1 << remaining_count.bit_length() - 1, _MAX_VALUES_ROWS)


class _ThreadedConnection:
    """A connection, and the thread that runs its calls in order."""

    def __init__(self, uri: str) -> None:
        self._connection = sqlite3.connect(uri, check_same_thread=False, **_CONNECT_OPTIONS)
        self._thread = CallThread()

    async def fetch_rows(self, sql: str, arguments: Row = ()) -> list[Row]:
        return await self._thread.submit_call(partial(self._fetch_rows_blocking, sql, arguments))

    async def run_transaction(self, callback: TransactionCallback[Result], now: float) -> Result:
        """Runs all of `callback` in the thread."""

        async def fetch_rows_inline(sql: str, arguments: Row) -> list[Row]:
            return self._fetch_rows_blocking(sql, arguments)

        def run_callback() -> Result:
            with self._connection:  # Commits, or rolls back.
                self._connection.execute("BEGIN IMMEDIATE")
                try:
                    callback(_Connection(fetch_rows_inline, now)).send(None)  # It never suspends, so it needs no loop.
                except StopIteration as completion:
                    return cast(Result, completion.value)
                raise RuntimeError("the callback awaited something other than its connection")

        try:
            return await self._thread.submit_call(run_callback)
        except sqlite3.Error as error:
            raise _convert_error(error) from error

    async def roll_back(self) -> None:
        with anyio.CancelScope(shield=True), suppress(sqlite3.Error):
            await asyncio.shield(self._thread.submit_call(self._connection.rollback))  # A cancelled call is skipped.

    async def close(self) -> None:
        await self._thread.submit_call(self._connection.close)
        self._thread.stop()

    def _fetch_rows_blocking(self, sql: str, arguments: Row) -> list[Row]:
        return cast(list[Row], self._connection.execute(sql, arguments).fetchall())


class _WriteLock:
    """A lock with a timeout. If the database hangs, each writer would otherwise wait for all others to time out."""

    def __init__(self) -> None:
        self._semaphore = asyncio.Semaphore()  # Unlike a Lock, it reports `locked` while it has waiters.

    async def __aenter__(self) -> None:
        if not self._semaphore.locked():  # The usual case needs no timer.
            await self._semaphore.acquire()
            return
        try:
            async with asyncio.timeout(_LOCK_TIMEOUT_SECONDS):
                await self._semaphore.acquire()
        except TimeoutError:
            raise StorageError(f"timed out after {_LOCK_TIMEOUT_SECONDS} s acquiring the database write lock") from None

    async def __aexit__(self, *exception: object) -> None:
        self._semaphore.release()


class _SQLiteDatabase(Database):
    def __init__(
        self,
        path: Path,
        writer: _ThreadedConnection,
        reader: _ThreadedConnection,
        reserve: DiskReserve,
        clock: Callable[[], float],
    ) -> None:
        self._path, self._writer, self._reader, self._reserve, self._clock = path, writer, reader, reserve, clock
        self._write_lock, self._is_disk_full = _WriteLock(), False
        super().__init__()

    @asynccontextmanager
    async def begin_transaction(self) -> AsyncIterator[Connection]:
        async with self._write_lock:
            connection = _Connection(self._writer.fetch_rows, self._clock())
            try:
                await connection.execute("BEGIN IMMEDIATE")
                yield connection
                await connection.execute("COMMIT")
            except BaseException as error:
                await self._writer.roll_back()
                if isinstance(error, DiskError):
                    await self._release_reserve()
                raise

    async def run_transaction(self, callback: TransactionCallback[Result]) -> Result:
        async with self._write_lock:
            try:
                return await self._writer.run_transaction(callback, self._clock())
            except DiskError:
                await self._release_reserve()
                raise

    async def _check_capacity(self, transaction: Connection) -> None:
        """Without the whole reserve, spans may only reuse the pages that deletions have freed."""
        [(page_count,)] = await transaction.execute("PRAGMA page_count")
        required_size = self._reserve.get_required_size(page_count * _PAGE_SIZE)
        has_reserve = self._reserve.ensure_size(required_size)
        await self._set_disk_full(transaction, not has_reserve)
        if not has_reserve:
            [(free_page_count,)] = await transaction.execute("PRAGMA freelist_count")
            if free_page_count * _PAGE_SIZE < required_size / 4:
                raise StorageError("the disk is full")

    async def _release_reserve(self) -> None:
        self._reserve.release_half()
        with suppress(StorageError):
            connection = _Connection(self._writer.fetch_rows, self._clock())
            await self._set_disk_full(connection, True)
            await connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # The next transaction reuses the log's space.

    async def _set_disk_full(self, connection: Connection, is_disk_full: bool) -> None:
        """On a full disk every commit is checkpointed, so the log holds only one transaction."""
        if is_disk_full != self._is_disk_full:
            self._is_disk_full = is_disk_full
            page_count = 1 if is_disk_full else _get_checkpoint_page_count(self._reserve)
            await connection.execute(f"PRAGMA wal_autocheckpoint = {page_count}")

    @asynccontextmanager
    async def begin_read(self) -> AsyncIterator[Connection]:
        yield _Connection(self._reader.fetch_rows, self._clock())

    async def get_size(self) -> int:
        [(size,)] = await _Connection(self._reader.fetch_rows, self._clock()).execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(size)

    async def scrub(self) -> None:
        await purge_deleted_words(self)
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("scrub_script.py")), str(self._path)]
        result = await anyio.run_process(command, check=False)
        if result.returncode:
            if self._reserve.get_free_space() < MIN_RESERVE_BYTES:
                self._reserve.release_half()
            raise StorageError(f"deleted rows may remain in the file: {result.stderr.decode().strip()}")
        for _ in range(_TRUNCATE_ATTEMPTS):  # SQLite does not wait for another process's checkpoint.
            async with self._write_lock:
                connection = _Connection(self._writer.fetch_rows, self._clock())
                [(is_busy, _, _)] = await connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                return
            await anyio.sleep(_TRUNCATE_RETRY_SECONDS)
        raise StorageError("the write-ahead log is in use, and still holds deleted rows")


def _get_checkpoint_page_count(reserve: DiskReserve) -> int:
    """The reserve must cover the growth of the file at the next checkpoint."""
    return reserve.max_size // 4 // _PAGE_SIZE


@asynccontextmanager
async def open_sqlite(
    path: Path, must_exist: bool = False, clock: Callable[[], float] | None = None
) -> AsyncIterator[Database]:
    """Creates and migrates the file, unless `must_exist`. Raises StorageError."""
    clock = clock or time.time
    uri, exit_stack = path.absolute().as_uri(), AsyncExitStack()

    try:
        try:
            _ensure_file_exists(path, must_exist)
            reserve = DiskReserve(path)
            if reserve.get_free_space() < MIN_RESERVE_BYTES:  # Even reading creates the -shm file.
                reserve.release_half()
            # Opened first to roll back a hot journal, and closed last to checkpoint.
            writer = _ThreadedConnection(f"{uri}?mode=rw")
            exit_stack.push_async_callback(writer.close)
            # An incompatible file is rejected here, before any write.
            is_outdated = await _get_missing_statements(_Connection(writer.fetch_rows, clock()), must_exist)
            _restrict_permissions(path)
            for setting in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "cache_size = -16000",
                f"wal_autocheckpoint = {_get_checkpoint_page_count(reserve)}",
                f"journal_size_limit = {reserve.max_size // 2}",
                "secure_delete = ON",
                "temp_store = MEMORY",
            ):
                await writer.fetch_rows(f"PRAGMA {setting}")
            reader = _ThreadedConnection(f"{uri}?mode=ro")
            exit_stack.push_async_callback(reader.close)
            database = _SQLiteDatabase(path, writer, reader, reserve, clock)
            if is_outdated:
                async with database.begin_transaction() as transaction:
                    for statement in await _get_missing_statements(transaction, must_exist):
                        await transaction.execute(statement)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(error.strerror if isinstance(error, OSError) else str(error)) from error
        yield database
    finally:
        with anyio.CancelScope(shield=True):
            await exit_stack.aclose()


def _ensure_file_exists(path: Path, must_exist: bool) -> None:
    if path.is_dir():
        raise StorageError("it is a directory")
    if not path.exists():
        if must_exist:
            raise StorageError("there is no such file")
        path.touch(mode=0o600)


def _restrict_permissions(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        file = Path(f"{path}{suffix}")
        if file.exists() and file.stat().st_mode & 0o077:
            file.chmod(0o600)


async def _get_missing_statements(connection: Connection, must_exist: bool) -> list[str]:
    [(application_id, version, table_count)] = await connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    if table_count and application_id != _APPLICATION_ID:
        raise StorageError("it belongs to another program")
    statements, latest_version = get_upgrade_statements(connection.dialect, version, must_exist)
    return statements and [
        *statements,
        f"PRAGMA application_id = {_APPLICATION_ID}",
        f"PRAGMA user_version = {latest_version}",
    ]
