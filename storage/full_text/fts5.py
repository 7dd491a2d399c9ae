"""The full-text index on SQLite. Each evaluation adds one document, with the session's new words.

The FTS5 table `search_index` is contentless, so a rowid may be inserted again with more words. All documents of a
session have the rowid of its first, and one MATCH finds words from different turns. A word must never be inserted
twice for one rowid: a deletion would cancel only the later entry, and leave the word in the file.
"""

from collections.abc import Collection, Mapping

from storage.database import Connection, Database
from storage.full_text.match_sql import RECENT_DOCUMENT_COUNT, MatchSql
from trajectory.values import to_text

_ROWID_OF_SESSION = "(SELECT min(id) FROM search_documents AS first WHERE first.session_id = {})"
_ROWID = _ROWID_OF_SESSION.format("search_documents.session_id")
_MATCHING_ROWIDS = "SELECT rowid FROM search_index WHERE search_index MATCH ?"
_MAX_REBUILT_PAGES = 256
_PAGES_PER_MERGE = 128
_STRUCTURE_RECORD_ID = 10
_TRIMMED_LEVELS = 256


def build_match_sql(words: list[str]) -> MatchSql:
    arguments = [" ".join(f'"{word}"' for word in words)]
    first_recent_id = f"(SELECT max(id) FROM search_documents) - {RECENT_DOCUMENT_COUNT}"
    return MatchSql(
        all_matches=(_MATCHING_ROWIDS, arguments),
        recent_matches=(f"{_MATCHING_ROWIDS} AND rowid > {first_recent_id}", arguments),
        lookup=(
            f"sessions.id IN (SELECT session_id FROM search_documents WHERE id IN ({_MATCHING_ROWIDS}))",
            arguments,
        ),
        scan=(f"{_ROWID_OF_SESSION.format('sessions.id')} IN ({_MATCHING_ROWIDS})", arguments),
    )


async def add_documents(transaction: Connection, documents: Mapping[str, str]) -> None:
    sql = "INSERT INTO search_documents (session_id, words) VALUES {rows} RETURNING id"
    first_id = min(document_id for (document_id,) in await transaction.execute_values(sql, documents.items()))
    await _index_documents(transaction, first_id)


async def _index_documents(transaction: Connection, first_id: int) -> None:
    """In order of rowid, since FTS5 starts a new segment whenever it decreases."""
    await transaction.execute(
        f"INSERT INTO search_index (rowid, words) SELECT {_ROWID}, words FROM search_documents "
        "WHERE id >= ? ORDER BY 1",
        first_id,
    )


async def find_indexed_words(connection: Connection, session_id: str, words: Collection[bytes]) -> set[bytes]:
    rows = await connection.execute(
        "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM search_index "
        f"""WHERE search_index MATCH '"' || value || '"' AND rowid = {_ROWID_OF_SESSION.format("?")})""",
        *(to_text([word.decode() for word in words]), session_id),
    )
    return {word.encode() for (word,) in rows}


async def unindex_sessions(transaction: Connection, session_ids: Collection[str]) -> None:
    await transaction.execute_in(
        f"INSERT INTO search_index (search_index, rowid, words) SELECT 'delete', {_ROWID}, words "
        "FROM search_documents WHERE session_id IN ({values}) ORDER BY 2",
        values=session_ids,
    )


async def purge_deleted_words(database: Database) -> None:
    """A deletion only adds markers, which hold the words too. They go when all segments merge into the last level.

    FTS5 merges into that level only if the segments are on several levels, as they are after one merge and one
    insertion unless the index is small. Its `secure-delete` option needs SQLite 3.42, and changes the file format.
    """
    for _ in range(2):
        if await database.run_transaction(_rebuild_if_small):
            return
        await database.run_transaction(_add_segment)
        await database.run_transaction(_start_full_merge)
        while await database.run_transaction(_continue_merge):
            pass


async def _rebuild_if_small(transaction: Connection) -> bool:
    if await transaction.execute("SELECT 1 FROM search_index_data LIMIT 1 OFFSET ?", _MAX_REBUILT_PAGES):
        return False
    await transaction.execute("INSERT INTO search_index (search_index) VALUES ('delete-all')")
    await _index_documents(transaction, first_id=0)
    return True


async def _add_segment(transaction: Connection) -> None:
    """No document has this id, and no query this word."""
    await transaction.execute("INSERT INTO search_index (rowid, words) VALUES (0, '¶')")


async def _start_full_merge(transaction: Connection) -> None:
    await transaction.execute("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", -_PAGES_PER_MERGE)
    await _trim_empty_levels(transaction)


async def _continue_merge(transaction: Connection) -> bool:
    """Return whether there was work to do (https://www.sqlite.org/fts5.html#the_merge_command)."""
    [(changes_before,)] = await transaction.execute("SELECT total_changes()")
    await transaction.execute("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", _PAGES_PER_MERGE)
    [(changes_after,)] = await transaction.execute("SELECT total_changes()")
    return bool(changes_after - changes_before >= 2)


async def _trim_empty_levels(transaction: Connection) -> None:
    """Up to SQLite 3.40, each full merge adds empty levels, and an index with over 2,000 levels is reported as corrupt.

    The structure record has a cookie of four bytes and then the level count, as a varint. An empty level is two zero
    bytes (https://www.sqlite.org/fts5.html#structure_record_format). Later versions never have enough to be trimmed.
    """
    [(record,)] = await transaction.execute("SELECT block FROM search_index_data WHERE id = ?", _STRUCTURE_RECORD_ID)
    empty_levels = bytes(2 * _TRIMMED_LEVELS)
    if 2 * empty_levels in record[6:]:
        level_count = ((record[4] & 0x7F) << 7 | record[5]) - _TRIMMED_LEVELS
        header = record[:4] + bytes([0x80 | level_count >> 7, level_count & 0x7F])
        trimmed = header + record[6:].replace(2 * empty_levels, empty_levels, 1)
        await transaction.execute("UPDATE search_index_data SET block = ? WHERE id = ?", trimmed, _STRUCTURE_RECORD_ID)
