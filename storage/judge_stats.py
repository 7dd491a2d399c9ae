"""The `spend` and `judge_failures` tables: each binding's cost, errors and skips by UTC day."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from storage.database import Connection
from storage.score import Score

_SECONDS_PER_DAY = 86400


class Spend(NamedTuple):
    calls: int = 0
    usd: float = 0.0
    unpriced_calls: int = 0
    """The calls that `usd` does not include."""


def get_current_day(connection: Connection) -> int:
    return int(connection.now // _SECONDS_PER_DAY)


async def add_spend(
    transaction: Connection,
    binding: str,
    day: int,
    amount: Spend,
    max_calls: float | None = None,
    max_usd: float | None = None,
) -> bool:
    """Add `amount` unless a limit is already reached, and commit. Returns whether it was added."""
    limits = [math.inf if limit is None else float(limit) for limit in (max_calls, max_usd)]
    return min(limits) > 0 and bool(
        await transaction.execute_last(
            "INSERT INTO spend (binding, day, calls, usd, unpriced_calls) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (binding, day) DO UPDATE SET calls = spend.calls + excluded.calls, "
            "usd = spend.usd + excluded.usd, unpriced_calls = spend.unpriced_calls + excluded.unpriced_calls "
            "WHERE spend.calls < ? AND spend.usd < ? RETURNING 1",
            *(binding, day, *amount, *limits),
        )
    )


async def load_daily_spend(connection: Connection) -> dict[str, Spend]:
    """By binding."""
    rows = await connection.execute(
        "SELECT binding, calls, usd, unpriced_calls FROM spend WHERE day = ?", get_current_day(connection)
    )
    return {binding: Spend(*amounts) for binding, *amounts in rows}


# A reason continues with details after either delimiter. They may quote the session, and `forget` skips this table.
_REASON_DETAILS = re.compile(r"(: | \().*", re.DOTALL)


class FailureSummary(NamedTuple):
    count_today: int
    last_cause: str
    last_at: float


async def record_failures(transaction: Connection, attempts: Iterable[Score]) -> None:
    """Attempts in a state other than `error` or `skipped` are ignored."""
    failures = [attempt for attempt in attempts if attempt.state in ("error", "skipped")]
    counts = Counter((failure.binding, failure.state) for failure in failures)
    causes = {(failure.binding, failure.state): _REASON_DETAILS.sub("", failure.reason or "") for failure in failures}
    for key, count in sorted(counts.items()):
        await transaction.execute_at_commit(
            "INSERT INTO judge_failures (binding, state, day, daily_count, last_cause, last_at) "
            "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (binding, state) DO UPDATE SET daily_count = excluded.daily_count "
            "+ CASE WHEN judge_failures.day = excluded.day THEN judge_failures.daily_count ELSE 0 END, "
            "day = excluded.day, last_cause = excluded.last_cause, last_at = excluded.last_at",
            *(*key, get_current_day(transaction), count, causes[key], transaction.now),
        )


async def load_failure_summaries(connection: Connection) -> dict[tuple[str, str], FailureSummary]:
    """By binding and state."""
    rows = await connection.execute(
        "SELECT binding, state, CASE WHEN day = ? THEN daily_count ELSE 0 END, last_cause, last_at FROM judge_failures",
        get_current_day(connection),
    )
    return {(binding, state): FailureSummary(*summary) for binding, state, *summary in rows}
