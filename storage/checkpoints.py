"""The `checkpoints` table: the states from which the evaluation of a long session can resume."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from storage.database import Connection

_RETENTION_FACTOR = 4


class CheckpointHeader(NamedTuple):
    window_count: int
    engine_digest: str
    first_start_ns: int
    first_trace_id: bytes
    until_ns: int
    span_count: int


_HEADER_COLUMNS = ", ".join(CheckpointHeader._fields)


@dataclass
class CheckpointUpdate:
    """Replaces the session's checkpoints after the one from which an evaluation resumed."""

    session_id: str
    resumed_window_count: int = 0
    added: list[tuple[CheckpointHeader, bytes]] = field(default_factory=list)

    def add_checkpoint(self, header: CheckpointHeader, state: bytes) -> None:
        """Older checkpoints are kept further apart. So a late span costs in proportion to the turns after it."""
        self.added = [item for item in self.added if _compute_expiry(item[0].window_count) > header.window_count]
        self.added.append((header, state))


def _compute_expiry(window_count: int) -> int:
    """The `window_count` of the checkpoint that deletes this one."""
    return window_count + _RETENTION_FACTOR * (window_count & -window_count)


async def load_headers(connection: Connection, session_ids: Collection[str]) -> dict[str, list[CheckpointHeader]]:
    """Oldest first. Sessions with no checkpoint are omitted."""
    headers: dict[str, list[CheckpointHeader]] = {}
    for session_id, *values in await connection.execute_in(
        f"SELECT session_id, {_HEADER_COLUMNS} FROM checkpoints WHERE session_id IN ({{values}}) ORDER BY window_count",
        values=session_ids,
    ):
        headers.setdefault(session_id, []).append(CheckpointHeader(*values))
    return headers


async def load_state(connection: Connection, session_id: str, window_count: int) -> bytes | None:
    sql = "SELECT state FROM checkpoints WHERE session_id = ? AND window_count = ?"
    return next((state for (state,) in await connection.execute(sql, session_id, window_count)), None)


async def save_updates(
    transaction: Connection, updates: Iterable[CheckpointUpdate], session_ids: Collection[str]
) -> None:
    """Saves those of `session_ids`, whose locks and leases the caller holds."""
    for update in (update for update in updates if update.session_id in session_ids):
        await transaction.execute(
            "DELETE FROM checkpoints WHERE session_id = ? AND "
            f"(window_count > ? OR window_count + {_RETENTION_FACTOR} * (window_count & -window_count) <= ?)",
            *(update.session_id, update.resumed_window_count, update.added[-1][0].window_count if update.added else 0),
        )
        await transaction.execute_values(
            f"INSERT INTO checkpoints (session_id, {_HEADER_COLUMNS}, state) VALUES {{rows}}",
            [(update.session_id, *header, state) for header, state in update.added],
        )


async def delete_checkpoints(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in("DELETE FROM checkpoints WHERE session_id IN ({values})", values=session_ids)
