"""The `open_sessions` table: the queue of sessions to evaluate."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from storage.chunks import MAX_TIMESTAMP_NS
from storage.database import Connection
from storage.leases import LEASE_SECONDS, Lease

MAX_ATTEMPTS = 4  # High enough that unrelated kills of the process do not quarantine a session.
_RELEASE = f"lease = NULL, leased_until = 0, leased_from_ns = {MAX_TIMESTAMP_NS}"


class EvaluationWindow(NamedTuple):
    quiet: float
    max_wait: float


class LeasedSession(NamedTuple):
    session_id: str
    revision: int
    due_at: float
    attempts: int
    """This attempt and the earlier ones that never finished."""
    quiet: bool
    quiet_seconds: float = 0
    """Since the quiet window ended."""
    changed_from_ns: int = 0
    """No trace that starts before this has changed since the last finished evaluation."""


def _build_minimum_sql(left: str, right: str) -> str:
    return f"CASE WHEN {left} < {right} THEN {left} ELSE {right} END"


def create_lease() -> Lease:
    return Lease("open_sessions", "session_id")


_UPSERT_SESSIONS = (
    "INSERT INTO open_sessions (session_id, quiet_at, wait_until, due_at, changed_from_ns) VALUES {rows} "
    "ON CONFLICT (session_id) DO UPDATE SET quiet_at = excluded.quiet_at, revision = open_sessions.revision + 1, "
    f"due_at = {_build_minimum_sql('excluded.quiet_at', 'open_sessions.wait_until')}, "
    f"changed_from_ns = {_build_minimum_sql('excluded.changed_from_ns', 'open_sessions.changed_from_ns')}"
)


async def touch_sessions(
    transaction: Connection,
    session_ids: Collection[str],
    window: EvaluationWindow,
    changed_from_ns: Mapping[str, int] = {},
) -> None:
    """Open the sessions, or restart their quiet window.

    `changed_from_ns` has the start of each one's earliest changed trace. A session that it lacks is read again whole.
    """
    quiet_at, wait_until = transaction.now + window.quiet, transaction.now + max(window)
    await transaction.execute_values(
        _UPSERT_SESSIONS,
        [(key, quiet_at, wait_until, quiet_at, changed_from_ns.get(key, 0)) for key in sorted(session_ids)],
    )


async def delete_sessions(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM open_sessions WHERE session_id IN ({values})", values=session_ids)


def _build_due_clause(is_isolated: bool, skip_retries: bool) -> str:
    """`is_isolated` is a literal in the SQL, since a partial index is not used for a parameter."""
    retry_condition = " AND tries = 0" if skip_retries else ""
    return f"FROM open_sessions WHERE alone = {is_isolated:d} AND due_at <= ? AND leased_until <= ?{retry_condition}"


async def count_due_sessions(connection: Connection, is_isolated: bool, limit: int, skip_retries: bool = False) -> int:
    """Count the sessions that can be acquired, up to `limit`."""
    sql = f"SELECT count(*) FROM (SELECT 1 {_build_due_clause(is_isolated, skip_retries)} LIMIT ?) AS some_due"
    [(count,)] = await connection.execute(sql, connection.now, connection.now, limit)
    return int(count)


async def acquire_sessions(
    transaction: Connection, lease: Lease, is_isolated: bool, limit: int, skip_retries: bool = False
) -> list[LeasedSession]:
    """`skip_retries` omits the sessions whose last attempt never finished."""
    now, due_clause = transaction.now, _build_due_clause(is_isolated, skip_retries)
    due = f"SELECT session_id {due_clause} ORDER BY due_at LIMIT ? {transaction.skip_locked}"
    rows = await transaction.execute_last(
        f"WITH due AS MATERIALIZED ({due}) UPDATE open_sessions SET lease = ?, leased_until = ?, tries = tries + 1, "
        f"leased_from_ns = {_build_minimum_sql('leased_from_ns', 'changed_from_ns')}, "
        f"changed_from_ns = {MAX_TIMESTAMP_NS} WHERE session_id IN (SELECT session_id FROM due) "
        "RETURNING session_id, revision, due_at, tries, quiet_at, leased_from_ns",
        *(now, now, limit, lease.token, now + LEASE_SECONDS),
    )
    return [
        LeasedSession(session_id, revision, due_at, attempts, quiet_at <= now, now - quiet_at, changed_from_ns)
        for session_id, revision, due_at, attempts, quiet_at, changed_from_ns in rows
    ]


async def isolate_sessions(
    transaction: Connection, lease: Lease, session_ids: Collection[str], delay_seconds: float = 0
) -> None:
    """Release the sessions without counting the attempt. They are no longer evaluated in a batch."""
    for session_id in sorted(session_ids):  # The order in which `touch_sessions` locks rows.
        await transaction.execute(
            "UPDATE open_sessions SET alone = 1, tries = tries - 1, lease = NULL, leased_until = ? "
            "WHERE lease = ? AND session_id = ?",
            *(transaction.now + delay_seconds, lease.token, session_id),
        )


async def revoke_leases(transaction: Connection, session_ids: Collection[str]) -> None:
    """Discard the results of the evaluations in progress, without counting their attempts."""
    await transaction.execute_in(
        "UPDATE open_sessions SET lease = NULL, leased_until = 0, tries = tries - 1 "
        "WHERE lease IS NOT NULL AND session_id IN ({values})",
        values=session_ids,
    )


async def release_sessions(
    transaction: Connection,
    lease: Lease,
    leased_sessions: list[LeasedSession],
    window: EvaluationWindow,
    deferred: Collection[str] = (),
    turn_timeout: float = 0,
) -> set[str]:
    """Close the sessions that stayed quiet. Those in `deferred` stay open until `turn_timeout` after they went quiet.

    Returns the ids that `lease` still held. Only their results may be stored.
    """
    leased_by_id = {leased.session_id: leased for leased in leased_sessions}
    rows = await transaction.execute_in(
        "SELECT session_id, revision FROM open_sessions WHERE lease = ? AND session_id IN ({values}) "
        + transaction.for_update,
        lease.token,
        values=leased_by_id,
    )
    held_ids = {session_id for session_id, _ in rows}
    closed_ids = {key for key, revision in rows if leased_by_id[key].quiet and leased_by_id[key].revision == revision}
    await delete_sessions(transaction, closed_ids.difference(deferred))
    await transaction.execute_in(
        f"UPDATE open_sessions SET {_RELEASE}, tries = 0, wait_until = ?, "
        "due_at = quiet_at + ? WHERE session_id IN ({values})",
        *(transaction.now + max(window), turn_timeout),
        values=closed_ids.intersection(deferred),
    )
    await transaction.execute_in(
        f"UPDATE open_sessions SET {_RELEASE}, wait_until = ?, "
        f"tries = CASE WHEN tries > {MAX_ATTEMPTS} THEN tries ELSE 0 END, "  # Quarantined while it stays open.
        f"due_at = {_build_minimum_sql('quiet_at', '?')} WHERE session_id IN ({{values}})",
        *[transaction.now + max(window)] * 3,
        values=held_ids - closed_ids,
    )
    return held_ids


async def is_open(connection: Connection, session_id: str) -> bool:
    return bool(await connection.execute("SELECT 1 FROM open_sessions WHERE session_id = ?", session_id))


async def count_sessions(connection: Connection) -> tuple[int, int]:
    """Return the number of open sessions, and the number that are due."""
    [(open_count, due_count)] = await connection.execute(
        "SELECT count(*), count(CASE WHEN due_at <= ? THEN 1 END) FROM open_sessions", connection.now
    )
    return open_count, due_count
