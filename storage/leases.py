"""Leases on queue rows. They are short, so that the work of a killed process is soon acquired by another."""

import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import anyio

from storage.database import Database, StorageError

LEASE_SECONDS = 10
RENEW_SECONDS = 3


@dataclass(frozen=True)
class Lease:
    """On rows of a table that has the columns `lease` and `leased_until`."""

    table: str
    key_column: str
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    async def renew(self, database: Database, keys: Collection[object]) -> None:
        async with database.begin_transaction() as transaction:
            # Waiting for several rows could deadlock. A row that is skipped is renewed the next time.
            locking = transaction.skip_locked if len(keys) > 1 else transaction.for_update
            await transaction.execute_in(
                f"UPDATE {self.table} SET leased_until = ? WHERE {self.key_column} IN (SELECT {self.key_column} "
                f"FROM {self.table} WHERE lease = ? AND {self.key_column} IN ({{values}}) {locking})",
                transaction.now + LEASE_SECONDS,
                self.token,
                values=keys,
            )

    @asynccontextmanager
    async def keep_alive(self, database: Database, keys: Collection[object]) -> AsyncIterator[None]:
        async def renew_periodically() -> None:
            while True:
                await anyio.sleep(RENEW_SECONDS)
                with suppress(StorageError):  # The next renewal may succeed. The release detects a lost lease.
                    await self.renew(database, keys)

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(renew_periodically)
                yield
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
