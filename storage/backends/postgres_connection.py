"""One connection to PostgreSQL: its transactions, locks and clock.

A write that returns nothing is queued, and sent with the next query or the commit. Behind a connection pooler, no
server state outlives a transaction. A direct connection prepares statements, and applies its settings once.
"""

import math
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, Self

import msgspec
import psycopg
from psycopg.sql import quote

from storage.backends.postgres_pipeline import Statement, StatementPipeline
from storage.database import Connection, Row
from storage.locks import LOCK_TIMEOUT_SECONDS
from storage.session_users import get_lock_name

Mode = Literal["read", "write", "migration"]

TIMEOUT_SECONDS = 5  # Below the exporters' timeout of 10 s.
_STATEMENT_TIMEOUT_SECONDS = 60
_CHECK_INTERVAL_SECONDS = 1
_MAX_QUEUED_STATEMENTS = 64
_SETTINGS = {
    "statement_timeout": f"{_STATEMENT_TIMEOUT_SECONDS}s",
    "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{TIMEOUT_SECONDS}s",
    "jit": "off",  # The planner overestimates recursive queries, which it would compile for half a second.
}

# Every write shares this lock, and a migration takes it exclusively.
_LOCK_CLASS, _SCHEMA_HASH = int.from_bytes(b"SdLg"), "hashtext(current_schema())"
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_SCHEMA_LOCKS = {
    "read": [],
    "write": [f"SELECT pg_advisory_xact_lock_shared({_LOCK_CLASS}, {_SCHEMA_HASH})"],
    "migration": ["SET LOCAL lock_timeout = 0", f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {_SCHEMA_HASH})"],
}
# Advisory locks, since a new session has no row to lock.
_NAMES, _NAME_HASH = "json_array_elements_text(?::json) AS name", f"hashtextextended(name, {_SCHEMA_HASH})"
_LOCK = f"SELECT count(pg_advisory_xact_lock({_NAME_HASH})) FROM {_NAMES}"
_TRY_LOCK = f"SELECT name FROM {_NAMES} WHERE NOT pg_try_advisory_xact_lock({_NAME_HASH})"
_RESOURCE_PREFIX = "~user-"  # No session's lock name contains it.
# The idle timeout misses a client that froze while it sent a batch or received rows, and so does `statement_timeout`.
_SELECT_CLOCK_AND_STALLED_WRITERS = (
    "SELECT date_part('epoch', clock_timestamp()), array("
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' "
    f"AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{TIMEOUT_SECONDS} s' "
    "AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 "
    f"AND classid = {_LOCK_CLASS} AND objid = {_SCHEMA_HASH}::oid))"
)


@lru_cache(maxsize=128)
def _is_write_without_rows(sql: str) -> bool:
    return bool(re.match(r"INSERT|UPDATE|DELETE", sql)) and "RETURNING" not in sql


def _encode_names(names: Iterable[str]) -> str:
    """Sorted, so that transactions wait for locks in the same order."""
    return msgspec.json.encode(sorted(names)).decode()


class PostgresConnection(Connection):
    dialect = "postgres"
    is_exclusive = False
    for_update, skip_locked = "FOR UPDATE", "FOR UPDATE SKIP LOCKED"
    share_unlocked = "FOR KEY SHARE SKIP LOCKED"

    def __init__(self, pipeline: StatementPipeline, settings: list[Statement]) -> None:
        self._pipeline, self._settings = pipeline, settings
        self._checked_at, self._clock_offset = -math.inf, 0.0
        self.begin("read")

    @classmethod
    async def connect(cls, parameters: dict[str, Any], search_path: str) -> Self:
        connection = await psycopg.AsyncConnection.connect(autocommit=True, **parameters)
        pipeline = StatementPipeline(connection)
        try:
            # A pooler reports its own process id at login, since it must route cancel requests.
            [rows] = await pipeline.run_batch([("SELECT pg_backend_pid()", ())], TIMEOUT_SECONDS)
            is_pooled = rows != [(connection.info.backend_pid,)]
            settings = _SETTINGS | ({"search_path": search_path} if search_path else {})
            calls = (f"set_config('{name}', {quote(value)}, {is_pooled})" for name, value in settings.items())
            statements: list[Statement] = [(f"SELECT {', '.join(calls)}", ())]
            if not is_pooled:
                await pipeline.run_batch([statements.pop()], TIMEOUT_SECONDS)
                pipeline.prepares_statements = True
        except BaseException:
            pipeline.close()
            raise
        return cls(pipeline, statements)

    def close(self) -> None:
        self._pipeline.close()

    def needs_check(self) -> bool:
        return time.monotonic() - self._checked_at > _CHECK_INTERVAL_SECONDS or self._pipeline.has_input()

    async def check_server(self) -> list[int]:
        """Read the server's clock, and return the process ids of the transactions whose replica has stalled."""
        self._checked_at = time.monotonic()  # Before the query, so that a delayed answer is not used for long.
        statements = [*self._settings, (_SELECT_CLOCK_AND_STALLED_WRITERS, ())]
        [(server_time, process_ids)] = (await self._pipeline.run_batch(statements, TIMEOUT_SECONDS))[-1]
        self._clock_offset = server_time - time.monotonic()
        return list(process_ids)

    def begin(self, mode: Mode) -> None:
        """Sends nothing, so a transaction starts on the server with its first batch."""
        self.now = time.monotonic() + self._clock_offset
        self._mode, self._is_open = mode, False
        self._queue: list[Statement] = []
        self._deferred: list[Statement] = []
        self._tried_names: set[str] = set()
        self._refused_names: set[str] = set()

    async def commit(self) -> None:
        if self._is_open or self._queue or self._deferred:
            await self._flush(is_last=True)

    async def execute(self, sql: str, *arguments: Any) -> list[Row]:
        self._queue.append((sql, arguments))
        if self._mode != "read" and len(self._queue) < _MAX_QUEUED_STATEMENTS and _is_write_without_rows(sql):
            return []
        return (await self._flush())[-1]

    async def execute_last(self, sql: str, *arguments: Any) -> list[Row]:
        self._queue.append((sql, arguments))
        return (await self._flush(is_last=True))[-1]

    async def execute_at_commit(self, sql: str, *arguments: Any) -> None:
        self._deferred.append((sql, arguments))

    async def _flush(self, is_last: bool = False) -> list[list[Row]]:
        """Send the queued statements, and return the rows of each."""
        queue, self._queue = self._queue, []
        prefix, suffix = [] if self._is_open else self._settings, list[Statement]()
        if self._mode != "read":  # Without BEGIN, each batch is its own transaction.
            if not self._is_open:
                prefix = [(_BEGIN, ()), *prefix, *[(sql, ()) for sql in _SCHEMA_LOCKS[self._mode]]]
            if is_last:
                suffix, self._deferred = [*self._deferred, ("COMMIT", ())], []
            self._is_open = not is_last
        # This timeout covers a server that does not enforce its own.
        timeout = _STATEMENT_TIMEOUT_SECONDS + TIMEOUT_SECONDS
        results = await self._pipeline.run_batch([*prefix, *queue, *suffix], timeout)
        results = results[len(prefix) : len(prefix) + len(queue)]
        for (sql, _), rows in zip(queue, results, strict=True):
            if sql is _TRY_LOCK:
                self._refused_names.update(name for (name,) in rows)
        return results

    async def lock_sessions(self, session_ids: Iterable[str]) -> None:
        self._queue.append((_LOCK, [_encode_names(set(map(get_lock_name, session_ids)))]))

    def prefetch_session_locks(self, session_ids: Iterable[str]) -> None:
        self._queue_lock_attempt(map(get_lock_name, session_ids))

    async def try_lock_sessions(self, session_ids: Iterable[str]) -> set[str]:
        names = {session_id: get_lock_name(session_id) for session_id in session_ids}
        refused_names = await self._try_lock(names.values())
        return {session_id for session_id, name in names.items() if name in refused_names}

    async def lock_resource(self, name: str) -> None:
        self._queue.append((_LOCK, [_encode_names([_RESOURCE_PREFIX + name])]))

    async def try_lock_resource(self, name: str) -> bool:
        return _RESOURCE_PREFIX + name not in await self._try_lock([_RESOURCE_PREFIX + name])

    async def lock_table(self, table: str) -> None:
        self._queue.append((f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE", ()))

    def _queue_lock_attempt(self, names: Iterable[str]) -> None:
        if new_names := set(names) - self._tried_names:
            self._tried_names |= new_names
            self._queue.append((_TRY_LOCK, [_encode_names(new_names)]))

    async def _try_lock(self, names: Iterable[str]) -> set[str]:
        self._queue_lock_attempt(names)
        if any(sql is _TRY_LOCK for sql, _ in self._queue):
            await self._flush()
        return self._refused_names
