"""The `outbox` table: webhook deliveries. A folded delivery is sent as a part of a digest."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import msgspec

from storage.database import Connection, Row
from storage.leases import LEASE_SECONDS, Lease

DeliveryState = Literal["pending", "delivered", "folded", "failed", "cancelled"]


class Delivery(NamedTuple):
    id: str
    endpoint: str
    session_id: str | None
    event: str
    attempts: int = 0


class DeliveryStatus(NamedTuple):
    """A delivery. If it was folded, the fields after `digest_id` are those of its digest."""

    id: str
    endpoint: str
    event: str
    digest_id: str | None
    state: DeliveryState
    outcome: str | None
    tried_at: float | None
    due_at: float
    leased_until: float


_COLUMNS = ", ".join(Delivery._fields)
_DUE_CLAUSE = (
    "FROM outbox WHERE state = 'pending' AND endpoint = ? AND due_at <= ? AND leased_until <= ? "
    "AND (issue_id IS NULL OR NOT EXISTS (SELECT 1 FROM outbox AS earlier WHERE earlier.state = 'pending' "
    "AND earlier.endpoint = outbox.endpoint AND earlier.issue_id = outbox.issue_id "
    "AND earlier.sequence < outbox.sequence))"
)


def create_lease() -> Lease:
    return Lease("outbox", "id")


async def add_deliveries(transaction: Connection, deliveries: Collection[Delivery], not_before: float = 0) -> None:
    """A delivery whose id is already stored is ignored."""
    await transaction.execute_values(
        f"INSERT INTO outbox ({_COLUMNS}, due_at) VALUES {{rows}} ON CONFLICT DO NOTHING",
        [(*delivery, max(transaction.now, not_before)) for delivery in deliveries],
    )


async def add_issue_delivery(
    transaction: Connection, delivery: Delivery, issue_id: str, sequence: int, is_urgent: bool
) -> None:
    """It is not sent before the issue's earlier deliveries, so those become urgent with it."""
    await transaction.execute(
        f"INSERT INTO outbox ({_COLUMNS}, due_at, issue_id, sequence) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(*delivery, transaction.now, issue_id, sequence),
    )
    if is_urgent:
        sql = "UPDATE outbox SET is_urgent = 1 WHERE state = 'pending' AND endpoint = ? AND issue_id = ?"
        await transaction.execute(sql, delivery.endpoint, issue_id)


async def has_due_deliveries(connection: Connection, endpoint: str) -> bool:
    return bool(await connection.execute(f"SELECT 1 {_DUE_CLAUSE} LIMIT 1", endpoint, connection.now, connection.now))


async def load_due_deliveries(
    transaction: Connection, endpoint: str, limit: int, only_urgent: bool = False
) -> list[Delivery]:
    condition = "AND is_urgent = 1" if only_urgent else ""
    rows = await transaction.execute(
        f"SELECT {_COLUMNS} {_DUE_CLAUSE} {condition} ORDER BY due_at LIMIT ? {transaction.skip_locked}",
        *(endpoint, transaction.now, transaction.now, limit),
    )
    return [Delivery(*row) for row in rows]


async def list_attempt_times(connection: Connection, endpoint: str, seconds: float, limit: int) -> list[float]:
    """Return the latest `limit` times within the last `seconds`, newest first, excluding test deliveries."""
    rows = await connection.execute(
        "SELECT tried_at FROM outbox WHERE endpoint = ? AND tried_at > ? AND is_test = 0 "
        "ORDER BY tried_at DESC LIMIT ?",
        *(endpoint, connection.now - seconds, limit),
    )
    return [tried_at for (tried_at,) in rows]


async def acquire_deliveries(transaction: Connection, lease: Lease, delivery_ids: Collection[str]) -> None:
    await transaction.execute_in(
        "UPDATE outbox SET lease = ?, leased_until = ?, tried_at = ? WHERE id IN ({values})",
        *(lease.token, transaction.now + LEASE_SECONDS, transaction.now),
        values=delivery_ids,
    )


async def fold_into_digest(transaction: Connection, delivery_ids: Collection[str], digest: Delivery) -> None:
    await transaction.execute_in(
        "UPDATE outbox SET state = 'folded', outcome = ? WHERE id IN ({values})", digest.id, values=delivery_ids
    )
    await add_deliveries(transaction, [digest])


async def record_attempt(
    transaction: Connection,
    lease: Lease,
    delivery_ids: Collection[str],
    state: DeliveryState,
    outcome: str,
    retry_delay: float,
) -> None:
    await transaction.execute_in(
        "UPDATE outbox SET state = CASE WHEN state = 'cancelled' AND ? = 'pending' THEN state ELSE ? END, outcome = ?, "
        "due_at = ?, attempts = attempts + 1, lease = NULL, leased_until = 0 WHERE lease = ? AND id IN ({values})",
        *(state, state, outcome, transaction.now + retry_delay, lease.token),
        values=delivery_ids,
    )


async def record_test(transaction: Connection, delivery: Delivery, state: DeliveryState, outcome: str) -> None:
    await transaction.execute(
        "INSERT INTO outbox (id, endpoint, event, state, outcome, due_at, tried_at, attempts, is_test) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, 1, 1)",
        *(delivery.id, delivery.endpoint, delivery.event, state, outcome, transaction.now, transaction.now),
    )


async def lock_pending_deliveries(transaction: Connection, session_ids: Collection[str]) -> None:
    """Keep the senders from acquiring or folding the sessions' deliveries, and the digests that contain them."""
    own = "session_id IN ({values})"
    digests = f"id IN (SELECT outcome FROM outbox WHERE state = 'folded' AND {own})"
    # `own` again, since a digest may have been cancelled while its lock was awaited.
    for condition in () if transaction.is_exclusive else (own, digests, own):
        sql = f"SELECT 1 FROM outbox WHERE state = 'pending' AND {condition} ORDER BY id {transaction.for_update}"
        await transaction.execute_in(sql, values=session_ids)


async def load_history(connection: Connection, session_id: str) -> list[DeliveryStatus]:
    """A digest whose row has been deleted counts as delivered."""
    rows = await connection.execute(
        "SELECT own.id, own.endpoint, own.event, CASE WHEN own.state = 'folded' THEN own.outcome END, "
        "coalesce(sent.state, 'delivered'), sent.outcome, sent.tried_at, coalesce(sent.due_at, 0), "
        "coalesce(sent.leased_until, 0) FROM outbox AS own LEFT JOIN outbox AS sent "
        "ON sent.id = CASE WHEN own.state = 'folded' THEN own.outcome ELSE own.id END WHERE own.session_id = ?",
        session_id,
    )
    return [DeliveryStatus(*row) for row in rows]


async def cancel_delivery(transaction: Connection, status: DeliveryStatus) -> None:
    """If the delivery is in a digest, the digest is deleted and its other deliveries become pending again."""
    if status.digest_id is not None:
        sql = "UPDATE outbox SET state = 'pending', outcome = NULL WHERE state = 'folded' AND outcome = ?"
        await transaction.execute(sql, status.digest_id)
        await transaction.execute("DELETE FROM outbox WHERE id = ?", status.digest_id)
    await transaction.execute("UPDATE outbox SET state = 'cancelled' WHERE id = ?", status.id)


async def merge_sessions(transaction: Connection, moves: Mapping[str, str]) -> None:
    """Reassign the rows of each key of `moves` to its value, so that they are erased with that session."""
    sql = "SELECT DISTINCT session_id FROM outbox WHERE session_id IN ({values})"
    for (source_id,) in await transaction.execute_in(sql, values=moves):
        await transaction.execute("UPDATE outbox SET session_id = ? WHERE session_id = ?", moves[source_id], source_id)


async def move_findings(transaction: Connection, source_id: str, targets: Mapping[str, str]) -> None:
    """Reassign the deliveries of moved findings. `targets` has the new session id by finding id."""
    rows = await transaction.execute("SELECT id, event FROM outbox WHERE session_id = ?", source_id) if targets else []
    for delivery_id, event in rows:
        if session_id := targets.get(msgspec.json.decode(event)["data"]["id"]):
            await transaction.execute("UPDATE outbox SET session_id = ? WHERE id = ?", session_id, delivery_id)


async def count_backlog(connection: Connection) -> dict[str, int]:
    """Return the number of pending deliveries by endpoint."""
    rows = await connection.execute("SELECT endpoint, count(*) FROM outbox WHERE state = 'pending' GROUP BY endpoint")
    return {str(endpoint): count for endpoint, count in rows}


async def count_deliveries(connection: Connection) -> dict[tuple[str, str], int]:
    """By endpoint and state."""
    rows = await connection.execute("SELECT endpoint, state, count(*) FROM outbox GROUP BY endpoint, state")
    return {(endpoint, state): count for endpoint, state, count in rows}


async def list_deliveries(connection: Connection, limit: int, offset: int) -> list[Row]:
    """Each row has the id, endpoint, event, state, attempts, outcome, tried_at and due_at. Newest first."""
    return await connection.execute(
        "SELECT id, endpoint, event, state, attempts, outcome, tried_at, due_at FROM outbox "
        "ORDER BY coalesce(tried_at, due_at) DESC, id LIMIT ? OFFSET ?",
        limit,
        offset,
    )
