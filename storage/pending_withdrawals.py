"""The `pending_withdrawals` table: withdrawals by `backfill` that `serve` has yet to send to the webhooks."""

from collections.abc import Iterable

from storage.database import Connection
from storage.results import EvaluationDelta


async def add_withdrawals(transaction: Connection, changes: Iterable[EvaluationDelta]) -> None:
    rows = [
        (item.evaluation.session.id, finding.id) for item in changes for finding in item.withdrawn + item.downgraded
    ]
    await transaction.execute_values("INSERT INTO pending_withdrawals VALUES {rows} ON CONFLICT DO NOTHING", rows)


async def list_session_ids(connection: Connection, limit: int) -> set[str]:
    return {key for (key,) in await connection.execute("SELECT session_id FROM pending_withdrawals LIMIT ?", limit)}


async def pop_finding_ids(transaction: Connection, session_id: str) -> set[str]:
    sql = "DELETE FROM pending_withdrawals WHERE session_id = ? RETURNING finding_id"
    return {finding_id for (finding_id,) in await transaction.execute(sql, session_id)}
