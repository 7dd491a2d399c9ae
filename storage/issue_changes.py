"""The `issue_changes` table: the queue from the transactions that write sessions to the issue worker."""

from collections.abc import Collection, Iterable, Mapping

import msgspec

from storage.database import Connection
from trajectory.issues import IssueKey
from trajectory.values import to_text


class Fault(msgspec.Struct):
    """An occurrence that a live evaluation reported. It names no session, so `forget` has nothing to erase."""

    severity_rank: int
    occurred_at: float
    agent_version: str | None
    endpoints: list[str]
    reported_at: float
    received_at: float
    """When the session's last trace began to arrive."""
    is_new: bool
    """False if only `endpoints` changed."""


class IssueChanges(msgspec.Struct):
    key: IssueKey | None = None
    faults: list[Fault] = []
    needs_review: bool = False
    """Its status or its occurrences changed by other means than `faults`."""


async def add_new_issues(transaction: Connection, keys: Mapping[str, IssueKey]) -> None:
    rows = [(issue_id, to_text(key)) for issue_id, key in keys.items()]
    await transaction.execute_values("INSERT INTO issue_changes (issue_id, issue_key) VALUES {rows}", rows)


async def add_faults(transaction: Connection, faults: Iterable[tuple[str, Fault]]) -> None:
    rows = [(issue_id, to_text(fault)) for issue_id, fault in faults]
    await transaction.execute_values("INSERT INTO issue_changes (issue_id, fault) VALUES {rows}", rows)


async def request_review(transaction: Connection, issue_ids: Collection[str]) -> None:
    rows = [(issue_id,) for issue_id in issue_ids]
    await transaction.execute_values("INSERT INTO issue_changes (issue_id) VALUES {rows}", rows)


async def load_new_issues(connection: Connection) -> dict[str, IssueKey]:
    """By id, the issues whose rows the worker has yet to insert."""
    rows = await connection.execute("SELECT issue_id, issue_key FROM issue_changes WHERE issue_key IS NOT NULL")
    return {issue_id: msgspec.json.decode(key, type=IssueKey) for issue_id, key in rows}


async def pop_changes(transaction: Connection, limit: int) -> dict[str, IssueChanges]:
    """Delete the oldest `limit` rows and return them by issue id. A rollback restores them."""
    rows = await transaction.execute(
        "DELETE FROM issue_changes WHERE id IN (SELECT id FROM issue_changes ORDER BY id LIMIT ?) "
        "RETURNING id, issue_id, issue_key, fault",
        limit,
    )
    changes_by_issue: dict[str, IssueChanges] = {}
    for _, issue_id, key, fault in sorted(rows, key=lambda row: row[0]):
        changes = changes_by_issue.setdefault(issue_id, IssueChanges())
        if fault is not None:
            changes.faults.append(msgspec.json.decode(fault, type=Fault))
        else:
            changes.needs_review = True
            changes.key = msgspec.json.decode(key, type=IssueKey) if key else changes.key
    return changes_by_issue
