"""Turns a user's search text into a condition on the `sessions` table."""

from typing import NamedTuple

from storage.database import Connection
from storage.full_text import fts5, tsvector
from storage.full_text.match_sql import Sql
from storage.full_text.words import split_query

MAX_QUERY_LENGTH = 500
_MIN_MATCHES_FOR_SCAN = 5000
_MIN_RECENT_MATCHES_FOR_SCAN = 10


class TextSearch(NamedTuple):
    condition: Sql
    matches: Sql | None = None
    """A query with one row for each match, which is faster to count than `condition`."""
    is_scan: bool = False


async def prepare_search(connection: Connection, text: str) -> TextSearch:
    """Selects the sessions that have every word of `text`, and the session whose id it is."""
    search = await _prepare_word_search(connection, split_query(text))
    if await connection.execute("SELECT 1 FROM sessions WHERE id = ?", text.strip()):
        sql, arguments = search.condition
        return TextSearch((f"(sessions.id = ? OR {sql})", [text.strip(), *arguments]))
    return search


async def _prepare_word_search(connection: Connection, words: list[str]) -> TextSearch:
    """Neither planner can estimate the matches. A scan from the newest session is faster if it soon fills a page."""
    if not words:
        return TextSearch(("FALSE", []))
    sql = fts5.build_match_sql(words) if connection.dialect == "sqlite" else tsvector.build_match_sql(words)
    is_recent = await _has_rows(connection, sql.recent_matches, _MIN_RECENT_MATCHES_FOR_SCAN)
    if is_recent and await _has_rows(connection, sql.all_matches, _MIN_MATCHES_FOR_SCAN):
        return TextSearch(sql.scan, sql.all_matches, is_scan=True)
    return TextSearch(sql.lookup, sql.all_matches)


async def _has_rows(connection: Connection, query: Sql, min_count: int) -> bool:
    sql, arguments = query
    return bool(
        await connection.execute(f"SELECT 1 FROM ({sql}) AS matches LIMIT 1 OFFSET ?", *arguments, min_count - 1)
    )
