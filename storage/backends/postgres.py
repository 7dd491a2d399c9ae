"""The PostgreSQL backend, which replicas share: its connection pool, and its recovery from other replicas' faults."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Any
from urllib.parse import unquote_plus

import psycopg
import structlog
from psycopg.conninfo import conninfo_to_dict

from storage.backends.postgres_connection import TIMEOUT_SECONDS, Mode, PostgresConnection
from storage.backends.postgres_pipeline import DeadlockError
from storage.database import Connection, Database, Result, StorageError, TransactionCallback
from storage.locks import MAX_LOCKED_SESSIONS, retry_while_locked
from storage.schema import get_upgrade_statements

_MAX_CONNECTIONS = 6
_MAX_DEADLOCK_RETRIES = 3
_TCP_TIMEOUT_MILLISECONDS = 10_000  # After a partition, a statement would otherwise wait for its full timeout.
_SELECT_WRITERS = (
    "SELECT virtualtransaction FROM pg_locks WHERE relation = to_regclass(?) AND mode = 'RowExclusiveLock' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_SEARCH_PATH = re.compile(r"(?<=[?&])search_path=([^&]*)&?")
_INVALID_URL = "the URL is not valid; percent-encode any special character in its password"

log = structlog.get_logger()


class _PostgresDatabase(Database):
    max_traces_per_transaction = MAX_LOCKED_SESSIONS

    def __init__(self, url: str, clock: Callable[[], float] | None) -> None:
        super().__init__()
        self._clock = clock
        self._parameters, self._search_path = _parse_url(url)
        # Not psycopg_pool: it hides the cause of a failed connection, and delays recovery by its backoff.
        self._idle_connections: list[PostgresConnection] = []
        self._connection_slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    def begin_transaction(self) -> AbstractAsyncContextManager[Connection]:
        return self.open_connection("write")

    def begin_read(self) -> AbstractAsyncContextManager[Connection]:
        return self.open_connection("read")

    async def run_transaction(self, callback: TransactionCallback[Result]) -> Result:
        for _ in range(_MAX_DEADLOCK_RETRIES):
            with suppress(DeadlockError):
                return await super().run_transaction(callback)
        return await super().run_transaction(callback)

    async def wait_for_writers(self, table: str) -> None:
        async def list_writers() -> set[str]:
            async with self.begin_read() as connection:
                return {writer for (writer,) in await connection.execute(_SELECT_WRITERS, table)}

        async def select_unfinished(writers: set[str]) -> set[str]:
            return writers and writers & await list_writers()

        await retry_while_locked(select_unfinished, await list_writers())

    @asynccontextmanager
    async def open_connection(self, mode: Mode) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS if self._connection_slots.locked() else None):
                await self._connection_slots.acquire()
            try:
                connection = await self._acquire_connection()
                try:
                    connection.begin(mode)
                    if self._clock:
                        connection.now = self._clock()
                    yield connection
                    await connection.commit()
                except BaseException:
                    connection.close()  # Rolls back, and unlike a ROLLBACK cannot hang.
                    raise
                self._idle_connections.append(connection)
            finally:
                self._connection_slots.release()
        except TimeoutError:
            raise StorageError("timed out waiting for PostgreSQL") from None
        except psycopg.Error as error:
            raise StorageError(str(error).partition("\n")[0]) from None  # The later lines can quote a row.

    async def _acquire_connection(self) -> PostgresConnection:
        """Skips the idle connections that the server has closed."""
        while True:
            is_reused = bool(self._idle_connections)
            connection = self._idle_connections.pop() if is_reused else await self._connect()
            try:
                if connection.needs_check() and (process_ids := await connection.check_server()):
                    await self._terminate_stalled_writers(process_ids)
            except BaseException as error:
                connection.close()
                if not (is_reused and isinstance(error, psycopg.Error | StorageError)):
                    raise
            else:
                return connection

    async def _terminate_stalled_writers(self, process_ids: list[int]) -> None:
        """Uses its own connection, since the role may lack the privilege."""
        log.warning("ending the transactions of a replica that stopped responding", backend_pids=process_ids)
        with suppress(psycopg.Error, StorageError), closing(await self._connect()) as connection:
            for process_id in process_ids:
                await connection.execute("SELECT pg_terminate_backend(?)", process_id)

    async def _connect(self) -> PostgresConnection:
        return await PostgresConnection.connect(self._parameters, self._search_path)

    async def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()

    async def get_size(self) -> int:
        """Sums the content, since PostgreSQL's relation sizes include deleted rows until their space is reused."""
        async with self.begin_read() as connection:
            sizes = (f"(SELECT coalesce(sum(octet_length(data)), 0) FROM {table})" for table in ("chunks", "prefixes"))
            [(size,)] = await connection.execute(f"SELECT {' + '.join(sizes)}")
        return int(size)

    async def scrub(self) -> None:
        """A no-op: autovacuum removes deleted rows."""


def _parse_url(url: str) -> tuple[dict[str, Any], str]:
    """libpq's connection parameters, and `search_path`, which is not one of them. No error quotes the password."""
    search_paths = _SEARCH_PATH.findall(url)
    try:
        parameters: dict[str, Any] = conninfo_to_dict(_SEARCH_PATH.sub("", url))
    except (psycopg.Error, ValueError) as error:
        unknown_parameter = re.match(r'invalid URI query parameter: "\w+"', str(error))
        raise StorageError(unknown_parameter[0] if unknown_parameter else _INVALID_URL) from None
    # An unencoded @ or / puts a part of the password in the host or the port.
    if "@" in parameters.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise StorageError(_INVALID_URL)
    defaults = {
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", TIMEOUT_SECONDS),
        "tcp_user_timeout": _TCP_TIMEOUT_MILLISECONDS,
    }
    return defaults | parameters | {"client_encoding": "UTF8"}, unquote_plus(search_paths[-1]) if search_paths else ""


@asynccontextmanager
async def open_postgres(url: str, must_exist: bool, clock: Callable[[], float] | None) -> AsyncIterator[Database]:
    """Migrates the database. Without a `clock`, the server's is used. Raises StorageError."""
    database = _PostgresDatabase(url, clock)
    try:
        async with database.begin_read() as connection:  # So that a read-only database opens.
            is_outdated = await _get_missing_statements(connection, must_exist)
        if is_outdated:
            async with database.open_connection("migration") as transaction:
                for statement in await _get_missing_statements(transaction, must_exist):
                    await transaction.execute(statement)
        yield database
    finally:
        await database.close()


async def _get_missing_statements(connection: Connection, must_exist: bool) -> list[str]:
    version = 0
    if await connection.execute(
        "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'sidelong_versions'"
    ):
        [(version,)] = await connection.execute("SELECT coalesce(max(version), 0) FROM sidelong_versions")
    statements, latest_version = get_upgrade_statements(connection.dialect, version, must_exist)
    return statements and [
        "CREATE TABLE IF NOT EXISTS sidelong_versions (version INTEGER PRIMARY KEY)",
        *map(_translate_ddl, statements),
        f"INSERT INTO sidelong_versions VALUES ({latest_version})",
    ]


def _translate_ddl(statement: str) -> str:
    key = "id BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY"
    return re.sub(r"\bid INTEGER PRIMARY KEY( AUTOINCREMENT)?", key, statement).removesuffix("WITHOUT ROWID")
