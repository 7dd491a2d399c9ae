"""The `ungrouped_sessions` table: the sessions whose results were stored before there were issues."""

from collections.abc import Collection

from storage.database import Connection, Row
from trajectory.findings import FAILED_SCORE, UNRAISED_SCORE


async def list_session_ids(connection: Connection, limit: int) -> list[str]:
    return [key for (key,) in await connection.execute("SELECT session_id FROM ungrouped_sessions LIMIT ?", limit)]


async def delete_sessions(transaction: Connection, session_ids: Collection[str]) -> set[str]:
    """Return those that no other replica has deleted."""
    sql = "DELETE FROM ungrouped_sessions WHERE session_id IN ({values}) RETURNING session_id"
    return {session_id for (session_id,) in await transaction.execute_in(sql, values=session_ids)}


async def count_unraised_scores(connection: Connection, session_id: str) -> list[Row]:
    """Each binding that has failed scores and no finding, with the number of those scores."""
    return await connection.execute(
        "SELECT binding, count(*) FROM scores WHERE session_id = ? AND passed = 0 AND binding NOT IN (SELECT subject "
        "FROM findings WHERE session_id = ? AND detector IN (?, ?) AND withdrawn_at IS NULL) GROUP BY binding",
        *(session_id, session_id, FAILED_SCORE, UNRAISED_SCORE),
    )
