"""Sends statements to PostgreSQL in batches of one round trip, through libpq's pipeline mode.

psycopg's own pipeline writes each statement to the socket separately. Here a small batch is one write, so a process
cannot freeze between a statement and the COMMIT that follows it.
"""

import asyncio
import itertools
import re
import select
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from storage.database import Row, StorageError

Statement = tuple[str, Row]
"""The SQL, with `?` placeholders, and its arguments."""
_Signature = tuple[bytes, tuple[int, ...] | None]

_PREPARE_THRESHOLD = 5  # Executions before a statement is prepared.
_MAX_PREPARED_STATEMENTS = 200
_DEADLOCK_DETECTED = b"40P01"


class DeadlockError(StorageError):
    """The server rolled the transaction back, and it may be run again."""


@lru_cache(maxsize=128)
def _number_placeholders(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class StatementPipeline:
    """After any exception, it must be closed."""

    def __init__(self, connection: psycopg.AsyncConnection[Row]) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._poller = select.poll()
        self._poller.register(self._libpq.socket, select.POLLIN)
        self._transformer = Transformer(connection)
        self.prepares_statements = False
        self._use_counts: Counter[int] = Counter()
        self._prepared_names: dict[_Signature, bytes] = {}

    def has_input(self) -> bool:
        """Between batches, input normally means that the server has closed the connection."""
        return bool(self._poller.poll(0))

    def close(self) -> None:
        self._libpq.finish()

    async def run_batch(self, statements: Sequence[Statement], timeout: float) -> list[list[Row]]:
        """Return each statement's rows. Raises TimeoutError if the server is silent for `timeout` seconds."""
        if len(self._prepared_names) > _MAX_PREPARED_STATEMENTS:
            self._prepared_names.clear()
            self._use_counts.clear()
            await self.run_batch([("DEALLOCATE ALL", ())], timeout)
        elif len(self._use_counts) > 5 * _MAX_PREPARED_STATEMENTS:
            self._use_counts.clear()
        result_counts = [self._send_statement(*statement) for statement in statements]
        self._libpq.pipeline_sync()
        results = await self._receive_results(timeout)
        return [self._load_rows(results[end - 1]) for end in itertools.accumulate(result_counts)]

    def _send_statement(self, sql: str, arguments: Row) -> int:
        """Return the number of results to expect."""
        query, transformer = _number_placeholders(sql), self._transformer
        values = transformer.dump_sequence(arguments, [PyFormat.AUTO] * len(arguments))
        signature, result_count = (query, transformer.types), 1
        name = self._prepared_names.get(signature)
        if name is None and self.prepares_statements:
            self._use_counts[key := hash(signature)] += 1
            if self._use_counts[key] > _PREPARE_THRESHOLD:
                name = self._prepared_names[signature] = b"s%d" % len(self._prepared_names)
                self._libpq.send_prepare(name, query, transformer.types)
                result_count = 2
        if name is None:
            self._libpq.send_query_params(query, values, transformer.types, transformer.formats, Format.BINARY)
        else:
            self._libpq.send_query_prepared(name, values, transformer.formats, Format.BINARY)
        return result_count

    async def _receive_results(self, timeout: float) -> list[PGresult]:
        results: list[PGresult] = []
        while True:
            await self._wait_for_socket(timeout, has_output=bool(self._libpq.flush()))
            self._libpq.consume_input()
            while not self._libpq.is_busy():
                if (result := self._libpq.get_result()) is None:  # The end of one statement's results.
                    continue
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return results
                if result.status == ExecStatus.FATAL_ERROR:
                    is_deadlock = result.error_field(DiagnosticField.SQLSTATE) == _DEADLOCK_DETECTED
                    message = result.get_error_message().partition("\n")[0]  # The later lines can quote a row.
                    raise (DeadlockError if is_deadlock else StorageError)(message)
                results.append(result)

    async def _wait_for_socket(self, timeout: float, has_output: bool) -> None:
        loop, socket, event = asyncio.get_running_loop(), self._libpq.socket, asyncio.Event()
        loop.add_reader(socket, event.set)
        if has_output:
            loop.add_writer(socket, event.set)
        try:
            async with asyncio.timeout(timeout):
                await event.wait()
        finally:
            loop.remove_reader(socket)
            if has_output:
                loop.remove_writer(socket)

    def _load_rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        rows: list[Row] = self._transformer.load_rows(0, result.ntuples, tuple)
        self._transformer.set_pgresult(None)
        return rows
