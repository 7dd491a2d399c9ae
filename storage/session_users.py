"""The `session_users` and `session_aliases` tables.

Traces with different user ids are never one session, even if they declare the same session id.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping

from storage.database import Connection

NO_USER = ""
_SUFFIX = re.compile(r"~user-[0-9a-f]{12}\Z")
_PLACEHOLDERS = frozenset({"default", "default_session", "default_thread", "session", "unknown", "anonymous", "test"})

SessionsByUser = dict[str, str]
"""The sessions of one declared id, by user hash."""


def get_declared_id(session_id: str) -> str:
    """Return the session id as it appears in the spans."""
    return _SUFFIX.sub("", session_id)


def get_lock_name(session_id: str) -> str:
    """The sessions of one declared id share a lock, since a new user can move traces between them."""
    return session_id.partition("~user-")[0]


def is_shared_by_anonymous_users(session_id: str) -> bool:
    """Whether `session_id` is a placeholder, or that of the traces with no user id beside several users."""
    is_placeholder = session_id.lower().replace("-", "_") in _PLACEHOLDERS
    return is_placeholder or session_id == _build_session_id(get_declared_id(session_id), b"")


def _build_session_id(declared_id: str, trace_id: bytes) -> str:
    return f"{declared_id}~user-{hashlib.blake2b(trace_id, digest_size=6).hexdigest()}"


def assign_session(sessions: SessionsByUser, declared_id: str, user_hash: str, trace_id: bytes = b"") -> str:
    """Return the session id of a trace, and add it to `sessions` if it is new.

    The first user keeps `declared_id`. Traces with no user join the only user's session; beside several users they
    form their own. A suffix derives from `trace_id`, so it discloses nothing about the user and needs no key.
    """
    if user_hash in sessions:
        return sessions[user_hash]
    if user_hash == NO_USER and len(sessions) < 2:
        return next(iter(sessions.values()), declared_id)
    if user_hash != NO_USER and declared_id not in sessions.values():
        sessions[user_hash] = declared_id
    else:
        sessions[user_hash] = _build_session_id(declared_id, b"" if user_hash == NO_USER else trace_id)
    return sessions[user_hash]


async def load_sessions(connection: Connection, declared_ids: Collection[str]) -> dict[str, SessionsByUser]:
    """By declared id. Ids with no known user are omitted."""
    sessions_by_id: dict[str, SessionsByUser] = {}
    for declared_id, user_hash, session_id in await connection.execute_in(
        "SELECT declared_id, user_hash, session_id FROM session_users WHERE declared_id IN ({values})",
        values=declared_ids,
    ):
        sessions_by_id.setdefault(declared_id, {})[user_hash] = session_id
    return sessions_by_id


async def add_users(transaction: Connection, rows: Collection[tuple[str, str, str]]) -> None:
    """Each of `rows` is a declared id, a user hash and a session id."""
    await transaction.execute_values(
        "INSERT INTO session_users (declared_id, user_hash, session_id) VALUES {rows} ON CONFLICT DO NOTHING", rows
    )


async def delete_users(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM session_users WHERE session_id IN ({values})", values=session_ids)


async def find_declaring_sessions(connection: Connection, declared_ids: Iterable[str]) -> set[str]:
    """The sessions of every user of `declared_ids`."""
    sessions_by_id = await load_sessions(connection, set(declared_ids))
    return {session_id for sessions in sessions_by_id.values() for session_id in sessions.values()}


async def add_aliases(transaction: Connection, session_ids: Mapping[str, str]) -> None:
    """`session_ids` is keyed by alias: the masked id that logs and webhooks use if the id contains personal data."""
    await transaction.execute_values(
        "INSERT INTO session_aliases (alias, session_id) VALUES {rows} "
        "ON CONFLICT (alias) DO UPDATE SET session_id = excluded.session_id",
        session_ids.items(),
    )


async def merge_aliases(transaction: Connection, moves: Mapping[str, str]) -> None:
    """Point the aliases of each key of `moves` at its value, so that links already sent keep working."""
    sql = "SELECT alias, session_id FROM session_aliases WHERE session_id IN ({values})"
    rows = await transaction.execute_in(sql, values=moves)
    await add_aliases(transaction, {alias: moves[source_id] for alias, source_id in rows})
