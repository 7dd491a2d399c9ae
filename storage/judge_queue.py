"""The queue of judge requests: the rows of `scores` whose `question` column is set."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from storage import scores
from storage.database import Connection
from storage.leases import LEASE_SECONDS, Lease
from storage.score import Score, decode_score

_REMOVED_BINDING_REASON = "the binding is no longer in the configuration"
# Seconds from a target's first, second, ... request to its next one.
_REJUDGING_DELAY = "CASE question_count WHEN 0 THEN 0 WHEN 1 THEN 300 WHEN 2 THEN 900 WHEN 3 THEN 3600 ELSE 7200 END"
_DUE_CLAUSE = "FROM scores WHERE question IS NOT NULL AND due_at <= ? AND leased_until <= ? AND binding IN ({values})"


class JudgeJob(NamedTuple):
    id: str
    session_id: str
    question: str
    attempts: int
    """Including the current attempt."""


def create_lease() -> Lease:
    return Lease("scores", "id")


async def has_due_jobs(connection: Connection, bindings: Collection[str]) -> bool:
    return bool(
        await connection.execute_in(f"SELECT 1 {_DUE_CLAUSE} LIMIT 1", connection.now, connection.now, values=bindings)
    )


async def acquire_job(transaction: Connection, lease: Lease, bindings: Collection[str]) -> JudgeJob | None:
    """A job's first attempt counts as a request of its target, and delays that target's next one."""
    now, due_clause = transaction.now, _DUE_CLAUSE.format(values=",".join("?" * len(bindings)))
    rows = await transaction.execute_last(
        "UPDATE scores SET lease = ?, leased_until = ?, attempts = attempts + 1, "
        "question_count = question_count + CASE WHEN attempts = 0 THEN 1 ELSE 0 END, "
        f"backoff_until = CASE WHEN attempts = 0 THEN ? + {_REJUDGING_DELAY} ELSE backoff_until END "
        f"WHERE id = (SELECT id {due_clause} ORDER BY due_at LIMIT 1 {transaction.skip_locked}) "
        f"RETURNING {', '.join(JudgeJob._fields)}",
        *(lease.token, now + LEASE_SECONDS, now, now, now, *bindings),
    )
    return JudgeJob(*rows[0]) if rows else None


async def get_job_session_id(connection: Connection, lease: Lease, job: JudgeJob) -> str | None:
    """Return the job's current session id, or None if the lease was lost or the request has changed."""
    rows = await connection.execute("SELECT session_id FROM scores WHERE id = ? AND lease = ?", job.id, lease.token)
    return rows[0][0] if rows else None


async def find_cached_verdict(connection: Connection, job: JudgeJob, queued_score: Score) -> Score | None:
    """Return the verdict for the same request, if a command obtained one while the job was queued."""
    rows = await connection.execute(
        "SELECT body FROM verdicts WHERE session_id = ? AND binding = ? AND target = ? AND version = ?",
        *(job.session_id, queued_score.binding, queued_score.target, queued_score.version),
    )
    return next(filter(queued_score.has_same_request, (decode_score(body) for (body,) in rows)), None)


async def postpone_job(transaction: Connection, lease: Lease, job: JudgeJob, seconds: float) -> None:
    await transaction.execute(
        "UPDATE scores SET due_at = ?, lease = NULL, leased_until = 0 WHERE id = ? AND lease = ?",
        *(transaction.now + seconds, job.id, lease.token),
    )


async def count_queued_jobs(connection: Connection) -> Counter[str]:
    """By binding."""
    rows = await connection.execute("SELECT binding, count(*) FROM scores WHERE question IS NOT NULL GROUP BY binding")
    return Counter({str(binding): count for binding, count in rows})


async def count_backlog(connection: Connection) -> Counter[str]:
    """Like `count_queued_jobs`, but excludes the requests that only wait for their re-judging delay."""
    rows = await connection.execute(
        "SELECT binding, count(*) FROM scores WHERE question IS NOT NULL AND (due_at <= ? OR attempts > 0) "
        "GROUP BY binding",
        connection.now,
    )
    return Counter({str(binding): count for binding, count in rows})


async def skip_unassigned_jobs(transaction: Connection, assigned: Collection[str]) -> None:
    """Mark as skipped the requests of bindings that are not in `assigned`, so they are not sent or left queued."""
    removed = (await count_queued_jobs(transaction)).keys() - assigned
    for session_id, body in await transaction.execute_in(
        "SELECT session_id, body FROM scores WHERE question IS NOT NULL AND binding IN ({values}) ORDER BY id "
        + transaction.for_update,
        values=removed,
    ):
        attempt = decode_score(body).latest_attempt.mark_unscored("skipped", _REMOVED_BINDING_REASON)
        await scores.save_attempt(transaction, session_id, attempt)
