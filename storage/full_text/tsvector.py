"""The full-text index on PostgreSQL.

New words are appended to a session's first document, so that one tsquery finds words from different turns. That
rewrites the document. So once it is large the session is split: it gets further documents, and is searched by word.
"""

from collections.abc import Mapping

from storage.database import Connection
from storage.full_text.match_sql import RECENT_DOCUMENT_COUNT, MatchSql

MAX_REWRITTEN_WORDS = 4000
_MAX_ADDED_WORDS = 10_000  # A tsvector holds 1 MB.
_INSERT = (
    "INSERT INTO search_documents AS stored (session_id, words, is_first, is_split) "
    "SELECT column1, array_to_tsvector(string_to_array(column2, ' ')), column3, column4 FROM (VALUES {rows}) AS added"
)
_MUST_SPLIT = f"stored.is_split OR excluded.is_split OR length(stored.words) > {MAX_REWRITTEN_WORDS}"
_UPSERT_FIRST = (
    f"{_INSERT} ON CONFLICT (session_id) WHERE is_first DO UPDATE SET is_split = {_MUST_SPLIT}, "
    f"words = CASE WHEN {_MUST_SPLIT} THEN stored.words ELSE stored.words || excluded.words END "
    "RETURNING session_id, is_split"
)
_HAS_WORDS = "words @@ (SELECT ?::tsquery)"  # The subquery hides the words from the planner, so it uses the index.


def build_match_sql(words: list[str]) -> MatchSql:
    lexemes = [f"'{word}'" for word in words]
    arguments = [" & ".join(lexemes), *lexemes]
    split_matches = " INTERSECT ".join(
        [f"SELECT session_id FROM search_documents WHERE is_split AND {_HAS_WORDS}"] * len(words)
    )
    matches = f"SELECT session_id FROM search_documents WHERE NOT is_split AND {_HAS_WORDS} UNION ALL ({split_matches})"
    recent_documents = f"SELECT words FROM search_documents ORDER BY id DESC LIMIT {RECENT_DOCUMENT_COUNT}"
    is_match = f"CASE WHEN NOT is_split THEN {_HAS_WORDS} ELSE session_id IN ({split_matches}) END"
    return MatchSql(
        all_matches=(matches, arguments),
        recent_matches=(f"SELECT 1 FROM ({recent_documents}) AS recent WHERE {_HAS_WORDS}", arguments[:1]),
        lookup=(f"sessions.id = ANY (ARRAY({matches}))", arguments),
        scan=(f"(SELECT {is_match} FROM search_documents WHERE is_first AND session_id = sessions.id)", arguments),
    )


async def add_documents(transaction: Connection, documents: Mapping[str, str]) -> None:
    first_rows = [
        (session_id, words, True, False) if words.count(" ") < _MAX_ADDED_WORDS else (session_id, "", True, True)
        for session_id, words in sorted(documents.items())
    ]
    further_rows = []
    for session_id, is_split in await transaction.execute_values(_UPSERT_FIRST, first_rows):
        words = documents[session_id].split(" ") if is_split else []
        further_rows += [
            (session_id, " ".join(words[start : start + _MAX_ADDED_WORDS]), False, True)
            for start in range(0, len(words), _MAX_ADDED_WORDS)
        ]
    await transaction.execute_values(_INSERT, further_rows)
