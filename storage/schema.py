"""The migrations, in order, and the tables that hold session data. A released migration is never edited."""

import re
from importlib.resources import files

from storage.database import Dialect, StorageError

# tests/storage/test_schema.py compares these with the catalogue of both databases.
SESSION_TABLES = (
    "checkpoints",
    "expired_attributes",
    "feedback",
    "findings",
    "gate_attempts",
    "labels",
    "occurrences",
    "open_sessions",
    "outbox",
    "profiles",
    "pending_withdrawals",
    "scores",
    "search_backlog",
    "search_documents",
    "session_aliases",
    "session_users",
    "traces",
    "ungrouped_sessions",
    "usage",
    "verdicts",
)
"""The tables with a `session_id` column. Retention and `forget` delete their rows by it."""
ORIGIN_TABLES = ("gate_cases",)
"""The tables with an `origin` column. Their rows outlive that session's retention, and only `forget` erases them."""


def load_migrations(dialect: Dialect) -> list[list[str]]:
    """Return the statements of each version, from version 1. `-- only: sqlite` limits the next one to that dialect."""
    scripts = sorted((files("storage") / "migrations").iterdir(), key=lambda script: script.name)
    ignored = re.compile(rf"-- only: (?!{dialect}\n)[^;]*;|--.*")
    texts = (ignored.sub("", script.read_text(encoding="utf-8")) for script in scripts)
    return [[statement for statement in text.split(";") if statement.strip()] for text in texts]


def get_upgrade_statements(dialect: Dialect, version: int, must_exist: bool) -> tuple[list[str], int]:
    """Return the statements that upgrade a database of `version`, and the latest version."""
    all_migrations = load_migrations(dialect)
    if version > len(all_migrations):
        raise StorageError(
            f"it was written by a newer Sidelong (format {version}; this one reads up to {len(all_migrations)}). "
            "Upgrade Sidelong, or give it another database"
        )
    if must_exist and version < len(all_migrations):
        raise StorageError("it is empty or of an older format. Start `sidelong serve` on it first")
    return [statement for migration in all_migrations[version:] for statement in migration], len(all_migrations)
