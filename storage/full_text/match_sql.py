"""What each dialect provides for a search."""

from typing import Any, NamedTuple

Sql = tuple[str, list[Any]]
"""A query or an expression, and its arguments."""

RECENT_DOCUMENT_COUNT = 500


class MatchSql(NamedTuple):
    all_matches: Sql
    """A query with one row for each matching session."""
    recent_matches: Sql
    """Likewise, among the last `RECENT_DOCUMENT_COUNT` documents."""
    lookup: Sql
    """A condition on `sessions` that makes the planner fetch every match by its id."""
    scan: Sql
    """An equivalent condition that makes it test each session in turn."""
