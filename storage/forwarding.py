"""The `forwarding` table: each destination's position in the stored chunks. Receiving writes nothing extra for it."""

import math
from collections.abc import Collection
from typing import NamedTuple

from storage import traces
from storage.database import Connection, Database
from storage.expiry import CHUNK_ARRIVAL
from storage.leases import LEASE_SECONDS, Lease


class UnsentChunk(NamedTuple):
    key: int
    data: bytes


def create_lease() -> Lease:
    return Lease("forwarding", "name")


async def register_destination(transaction: Connection, name: str) -> None:
    """A new destination starts after the last stored chunk."""
    sql = "INSERT INTO forwarding (name, chunk) VALUES (?, ?) ON CONFLICT DO NOTHING"
    await transaction.execute(sql, name, await traces.get_last_chunk_key(transaction))


async def load_unsent_chunks(database: Database, name: str, limit: int) -> tuple[int, list[UnsentChunk]]:
    """Return the key of the last chunk sent, and the next chunks: none while another process has the lease."""
    async with database.begin_read() as connection:
        [(position, leased_until, last_key)] = await connection.execute(
            "SELECT chunk, leased_until, (SELECT coalesce(max(id), 0) FROM chunks) FROM forwarding WHERE name = ?", name
        )
    if leased_until > connection.now or last_key <= position:
        return position, []
    await database.wait_for_writers("chunks")  # Keys do not commit in order.
    async with database.begin_read() as connection:
        rows = await traces.load_chunks_after(connection, position, limit)
    return position, [UnsentChunk(key, data) for key, _, data in rows if key <= last_key]


async def get_last_sent_key(connection: Connection, names: Collection[str]) -> float:
    """The key of the last chunk that all of the destinations `names` have. Infinite if there are none."""
    rows = await connection.execute_in("SELECT chunk FROM forwarding WHERE name IN ({values})", values=names)
    return min((position for (position,) in rows), default=math.inf)


async def load_expiring_unsent_chunks(
    connection: Connection, name: str, session_ids: Collection[str], horizon: float
) -> list[bytes]:
    rows = await connection.execute_in(
        "SELECT data FROM chunks JOIN traces ON traces.id = chunks.trace "
        f"WHERE chunks.id > (SELECT chunk FROM forwarding WHERE name = ?) AND {CHUNK_ARRIVAL} < ? "
        "AND session_id IN ({values})",
        *(name, horizon),
        values=session_ids,
    )
    return [data for (data,) in rows]


async def acquire_destination(transaction: Connection, lease: Lease, name: str, position: int) -> bool:
    return bool(
        await transaction.execute_last(
            "UPDATE forwarding SET lease = ?, leased_until = ? WHERE name = ? AND chunk = ? AND leased_until <= ? "
            "RETURNING name",
            *(lease.token, transaction.now + LEASE_SECONDS, name, position, transaction.now),
        )
    )


async def release_destination(
    transaction: Connection, lease: Lease, name: str, position: int, delay_seconds: float
) -> None:
    await transaction.execute(
        "UPDATE forwarding SET chunk = ?, lease = NULL, leased_until = ? WHERE name = ? AND lease = ?",
        *(position, transaction.now + delay_seconds, name, lease.token),
    )


async def count_backlog(connection: Connection, name: str) -> int:
    [(position,)] = await connection.execute("SELECT chunk FROM forwarding WHERE name = ?", name)
    return max(0, await traces.get_last_chunk_key(connection) - int(position))
