"""The `search_documents` and `search_backlog` tables."""

from collections import Counter
from collections.abc import Collection, Mapping

from storage.database import Connection
from storage.full_text import fts5, tsvector

_MIN_LOADED_DOCUMENTS = 32
_MAX_FIRST_BYTES = 64 * 1024
_WORDS_AS_TEXT = {"sqlite": "words", "postgres": "array_to_string(tsvector_to_array(words), ' ')"}


async def add_words(transaction: Connection, words_by_session: Mapping[str, bytes]) -> None:
    """Each value of `words_by_session` is from `extract_words` for a new session, else from `select_new_words`."""
    add_documents = fts5.add_documents if transaction.dialect == "sqlite" else tsvector.add_documents
    if documents := {session_id: words.decode() for session_id, words in words_by_session.items() if words}:
        await add_documents(transaction, documents)


async def select_new_words(
    connection: Connection, words_by_session: Mapping[str, bytes], step_count: int = 0
) -> dict[str, bytes]:
    """Return `words_by_session` without the words that are indexed. None is from more than `step_count` steps.

    Each step adds at most one document, so older ones are not loaded, and the cost does not grow with a session.
    """
    limit, loaded_counts = max(_MIN_LOADED_DOCUMENTS, step_count + 1), Counter[str]()
    remaining = {session_id: set(words.split()) for session_id, words in words_by_session.items()}
    for session_id, words in await connection.execute_in(
        f"SELECT session_id, {_WORDS_AS_TEXT[connection.dialect]} FROM sessions "
        "JOIN search_documents ON session_id = sessions.id AND search_documents.id > coalesce("
        "(SELECT id FROM search_documents WHERE session_id = sessions.id ORDER BY id DESC LIMIT 1 OFFSET ?), 0) "
        "WHERE sessions.id IN ({values})",
        limit,
        values=remaining,
    ):
        remaining[session_id].difference_update(words.encode().split())
        loaded_counts[session_id] += 1
    for session_id, loaded_count in loaded_counts.items():
        if loaded_count == limit and connection.dialect == "sqlite":  # On PostgreSQL a repeated word does no harm.
            remaining[session_id] -= await fts5.find_indexed_words(connection, session_id, remaining[session_id])
    return {session_id: b" ".join(words) for session_id, words in remaining.items()}


async def look_up_new_words(connection: Connection, session_id: str, words: bytes) -> bytes:
    """As `select_new_words`, for a few turns of a long session, whose documents may be large.

    Its first documents have its commonest words, and loading a word is hundreds of times cheaper than looking it up.
    """
    if connection.dialect != "sqlite":
        return (await select_new_words(connection, {session_id: words}))[session_id]
    distinct, remaining_bytes = set(words.split()), _MAX_FIRST_BYTES
    sql = "SELECT CAST(words AS BLOB) FROM search_documents WHERE session_id = ? ORDER BY id LIMIT ?"
    for (document,) in await connection.execute(sql, session_id, _MIN_LOADED_DOCUMENTS):
        if (remaining_bytes := remaining_bytes - len(document)) >= 0:
            distinct.difference_update(document.split())
    return b" ".join(distinct - await fts5.find_indexed_words(connection, session_id, distinct))


async def delete_words(transaction: Connection, session_ids: Collection[str]) -> None:
    """On SQLite, copies of the words stay in the index until `Database.scrub`."""
    await transaction.execute_in("DELETE FROM search_backlog WHERE session_id IN ({values})", values=session_ids)
    if transaction.dialect == "sqlite":
        await fts5.unindex_sessions(transaction, session_ids)
    await transaction.execute_in("DELETE FROM search_documents WHERE session_id IN ({values})", values=session_ids)


async def reindex_sessions(transaction: Connection, session_ids: Collection[str]) -> None:
    """For sessions that have lost some of their spans: delete their words, and add them to the backlog."""
    await delete_words(transaction, session_ids)
    await transaction.execute_values(
        "INSERT INTO search_backlog (session_id) VALUES {rows}", [(session_id,) for session_id in sorted(session_ids)]
    )


async def list_backlog(connection: Connection, limit: int) -> dict[str, int]:
    """Return the id of each entry by its session, newest first."""
    rows = await connection.execute("SELECT session_id, id FROM search_backlog ORDER BY id DESC LIMIT ?", limit)
    return {str(session_id): entry_id for session_id, entry_id in rows}


async def delete_backlog_entries(transaction: Connection, entry_ids: Collection[int]) -> set[str]:
    """Return the sessions whose entry still existed. Any other has lost spans since its entry was listed."""
    sql = "DELETE FROM search_backlog WHERE id IN ({values}) RETURNING session_id"
    return {session_id for (session_id,) in await transaction.execute_in(sql, values=entry_ids)}
