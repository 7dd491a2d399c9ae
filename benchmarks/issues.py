"""The time to read issues at 100,000 sessions: `python -m benchmarks.issues [DATABASE_URL]`.

The rows are inserted directly, into an empty database. They span 30 days, and every session has a user and an
occurrence: half in one issue, and the rest in 500 others.
"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from storage import issue_queries, issues
from storage.backends.factory import open_database
from storage.database import Connection, Database
from storage.search import Scope
from storage.usage import AMOUNTS, SECONDS_PER_DAY
from trajectory.issues import IssueKey

SESSION_COUNT = 100_000
KEYS = [IssueKey("clinic", "scheduler", "retry_loop", f"tool_{number}") for number in range(501)]


async def populate_database(database: Database) -> None:
    generator, start = random.Random(0), time.time() - 30 * SECONDS_PER_DAY
    await database.run_transaction(lambda transaction: issues.add_issues(transaction, {key.id: key for key in KEYS}))
    for first in range(0, SESSION_COUNT, 5000):
        numbers = range(first, first + 5000)
        sessions = [(generator.randbytes(16).hex(), start + n * 30 * SECONDS_PER_DAY / SESSION_COUNT) for n in numbers]
        rows_by_table = {
            "occurrences (issue_id, session_id, severity_rank, first_occurred_at, occurred_at, user_hash)": [
                (generator.choice([KEYS[0], generator.choice(KEYS)]).id, key, 1, at, at, key[:4])
                for key, at in sessions
            ],
            f"usage (session_id, day, cohort, active_at, {', '.join(AMOUNTS)})": [
                (key, int(at // SECONDS_PER_DAY), 1, at, *[1.0] * len(AMOUNTS)) for key, at in sessions
            ],
        }
        async with database.begin_transaction() as transaction:
            for table, rows in rows_by_table.items():
                await transaction.execute_values(f"INSERT INTO {table} VALUES {{rows}}", rows)
    async with database.begin_transaction() as transaction:
        await transaction.execute("INSERT INTO cohorts VALUES (1, 'clinic', 'scheduler', '1.5', NULL, NULL)")
        if transaction.dialect == "postgres":  # As autovacuum would have.
            await transaction.execute("ANALYZE occurrences, usage, cohorts, issues")


async def measure_queries(database_url: str) -> None:
    queries: dict[str, Callable[[Connection], Awaitable[object]]] = {
        "Open issues": lambda connection: issue_queries.list_issues(connection, "open"),
        "Open issues of a day": lambda connection: issue_queries.list_issues(
            connection, "open", Scope(since=connection.now - SECONDS_PER_DAY)
        ),
        "Issue of 50,000 sessions": lambda connection: issue_queries.load_issue_details(connection, KEYS[0].id),
        "  its sessions": lambda connection: issue_queries.list_session_ids(connection, KEYS[0].id, 50),
        "Issue of 100 sessions": lambda connection: issue_queries.load_issue_details(connection, KEYS[1].id),
    }
    async with open_database(database_url) as database:
        await populate_database(database)
        print(f"{'ms':30}{'best':>8}{'median':>8}")
        for name, run_query in queries.items():
            durations = []
            for _ in range(9):
                started = time.perf_counter()
                async with database.begin_read() as connection:
                    await run_query(connection)
                durations.append((time.perf_counter() - started) * 1000)
            print(f"{name:30}{min(durations):8.0f}{statistics.median(durations):8.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        anyio.run(measure_queries, sys.argv[1] if sys.argv[1:] else str(Path(directory) / "sidelong.db"))
