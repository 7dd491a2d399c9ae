"""The `issue_alerts` table, and the queries by which the issue workers decide what to send."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from storage.database import Connection
from storage.usage import SECONDS_PER_DAY
from trajectory.values import to_text

EMPTY_ISSUE_LIFETIME_SECONDS = 7 * SECONDS_PER_DAY  # Links to it keep working meanwhile.

_IS_EXPIRED = "emptied_at < ? AND (status <> 'muted' OR muted_until < ?)"
# A fault cannot be later than its report, whatever the agent's clock says.
_OCCURRED_SINCE = "issue_id = ? AND occurred_at >= ? AND (reported_at = 0 OR reported_at >= ?)"


class Alert(NamedTuple):
    """A webhook was told of an issue, and not yet of its resolution."""

    issue_id: str
    endpoint: str
    severity_rank: int
    """The highest that it was told."""
    required_rank: int
    """The alert is resolved once no occurrence has this rank."""
    occurred_at: float
    """Of the fault that caused its last message."""


_COLUMNS = ", ".join(Alert._fields)


async def load_alerts(connection: Connection, issue_ids: Collection[str]) -> dict[str, dict[str, Alert]]:
    """By issue id and endpoint. Every one of `issue_ids` has an entry."""
    alerts: dict[str, dict[str, Alert]] = {issue_id: {} for issue_id in issue_ids}
    sql = f"SELECT {_COLUMNS} FROM issue_alerts WHERE issue_id IN ({{values}})"
    for alert in map(Alert._make, await connection.execute_in(sql, values=issue_ids)):
        alerts[alert.issue_id][alert.endpoint] = alert
    return alerts


async def replace_alerts(transaction: Connection, issue_id: str, alerts: Collection[Alert]) -> None:
    await transaction.execute("DELETE FROM issue_alerts WHERE issue_id = ?", issue_id)
    await transaction.execute_values(f"INSERT INTO issue_alerts ({_COLUMNS}) VALUES {{rows}}", alerts)


async def delete_alert(transaction: Connection, issue_id: str, endpoint: str) -> None:
    await transaction.execute("DELETE FROM issue_alerts WHERE issue_id = ? AND endpoint = ?", issue_id, endpoint)


async def has_occurrence(
    connection: Connection, issue_id: str, reported_since: float = 0, min_rank: int = 0, endpoint: str | None = None
) -> bool:
    sql = "SELECT 1 FROM occurrences WHERE issue_id = ? AND reported_at >= ? AND severity_rank >= ?"
    arguments = [issue_id, reported_since, min_rank]
    if endpoint is not None:
        sql += " AND replace(endpoints, ?, '') <> endpoints"
        arguments.append(to_text([endpoint])[1:-1])
    return bool(await connection.execute(f"{sql} LIMIT 1", *arguments))


async def count_occurrences(connection: Connection, issue_id: str, since: float, reported_since: float = 0) -> int:
    sql = f"SELECT count(*) FROM occurrences WHERE {_OCCURRED_SINCE} AND reported_at >= ?"
    [(session_count,)] = await connection.execute(sql, issue_id, since, since, reported_since)
    return int(session_count)


async def count_by_endpoint(connection: Connection, issue_id: str, since: float) -> Counter[tuple[str, int]]:
    """The number of occurrences by the endpoint that selects them and by severity rank."""
    counts: Counter[tuple[str, int]] = Counter()
    for endpoints, rank, session_count in await connection.execute(
        f"SELECT endpoints, severity_rank, count(*) FROM occurrences WHERE {_OCCURRED_SINCE} GROUP BY 1, 2",
        *(issue_id, since, since),
    ):
        counts.update({(endpoint, rank): session_count for endpoint in msgspec.json.decode(endpoints)})
    return counts


async def list_unchecked_issues(connection: Connection) -> list[str]:
    """The issues that had a fault since their rate was last checked."""
    return [issue_id for (issue_id,) in await connection.execute("SELECT id FROM issues WHERE check_at IS NOT NULL")]


async def has_pending_work(connection: Connection) -> bool:
    """Whether a change is queued, or an empty issue has expired."""
    sql = f"SELECT 1 WHERE EXISTS (SELECT 1 FROM issue_changes) OR EXISTS (SELECT 1 FROM issues WHERE {_IS_EXPIRED})"
    return bool(await connection.execute(sql, connection.now - EMPTY_ISSUE_LIFETIME_SECONDS, connection.now))


async def delete_expired_issues(transaction: Connection) -> None:
    sql = f"DELETE FROM issues WHERE {_IS_EXPIRED}"
    await transaction.execute(sql, transaction.now - EMPTY_ISSUE_LIFETIME_SECONDS, transaction.now)
