"""The index against a model of it, and what stays of deleted words in SQLite's files."""

import random
import re
from functools import partial

import pytest

from storage.backends.factory import open_database
from storage.full_text import documents, fts5, query, tsvector
from testkit import databases
from tests.support.stored_text import read_sqlite_files

pytestmark = pytest.mark.anyio


@pytest.fixture
async def database(tmp_path):
    async with open_database(databases.get_database_url(tmp_path)) as database:
        yield database


async def add_words(database, words_by_session):
    async def insert_rows(transaction):
        await transaction.execute_values(
            "INSERT INTO sessions (id, start_ns, end_ns, spans, evaluated_at, tally, unchecked) VALUES {rows} "
            "ON CONFLICT DO NOTHING",
            [(session_id, 0, 0, 1, 0.0, "{}", "[]") for session_id in words_by_session],
        )
        encoded = {session_id: " ".join(words).encode() for session_id, words in words_by_session.items()}
        await documents.add_words(transaction, await documents.select_new_words(transaction, encoded))

    await database.run_transaction(insert_rows)


async def delete_words(database, session_ids):
    await database.run_transaction(partial(documents.delete_words, session_ids=session_ids))


async def find_sessions(database, text):
    async with database.begin_read() as connection:
        sql, arguments = (await query.prepare_search(connection, text)).condition
        return {key for (key,) in await connection.execute(f"SELECT id FROM sessions WHERE {sql}", *arguments)}


@pytest.mark.parametrize("min_matches_for_scan", [1, 1000], ids=["scan", "lookup"])
async def test_index_agrees_with_model(each_database, database, monkeypatch, min_matches_for_scan):
    monkeypatch.setattr(query, "_MIN_MATCHES_FOR_SCAN", min_matches_for_scan)
    monkeypatch.setattr(query, "_MIN_RECENT_MATCHES_FOR_SCAN", 1)
    generator, vocabulary = random.Random(1), [f"w{index}" for index in range(12)]
    long_text = [f"x{index}" for index in range(tsvector.MAX_REWRITTEN_WORDS + 1)]
    await add_words(database, model := {"s0": set(long_text), "s1": {f"y{index}" * 9 for index in range(25_000)}})
    for step in range(25):
        added = {f"s{index}": set(generator.sample(vocabulary, 2)) for index in generator.sample(range(8), 3)}
        await add_words(database, added)
        for session_id, words in added.items():
            model[session_id] = model.get(session_id, set()) | words
        if step % 3 == 2:
            await delete_words(database, [deleted_id := f"s{generator.randrange(2, 8)}"])
            model.pop(deleted_id, None)
        for words in (generator.sample(vocabulary, 2), ["x7", generator.choice(vocabulary)], ["y24999" * 9]):
            expected = {session_id for session_id, indexed in model.items() if indexed.issuperset(words)}
            assert await find_sessions(database, " ".join(words)) == expected


def find_marked_sessions(directory):
    return {int(number) for number in re.findall(rb"marker(\d+)end", read_sqlite_files(directory))}


@pytest.mark.parametrize("max_rebuilt_pages", [4, 256], ids=["merge", "rebuild"])
async def test_scrub_removes_deleted_words_from_sqlite_files(tmp_path, database, monkeypatch, max_rebuilt_pages):
    monkeypatch.setattr(fts5, "_MAX_REBUILT_PAGES", max_rebuilt_pages)
    monkeypatch.setattr(fts5, "_PAGES_PER_MERGE", 2)
    monkeypatch.setattr(documents, "_MIN_LOADED_DOCUMENTS", 1)
    generator, words_by_index = random.Random(2), {}

    def generate_words(index):
        """FTS5 omits the prefix that a word shares with the previous one, so the marker follows a random prefix."""
        return [f"{generator.randbytes(4).hex()}marker{index}end" for _ in range(generator.choice([2, 200]))]

    for round_index in range(4):
        words_by_index |= {index: generate_words(index) for index in range(round_index * 10, round_index * 10 + 10)}
        for _ in range(2):  # Later turns repeat the words of the first.
            await add_words(database, {str(index): words for index, words in words_by_index.items()})
            await add_words(database, {str(index): generate_words(index) for index in words_by_index})
        for index in generator.sample(sorted(words_by_index), 6):
            await delete_words(database, [str(index)])
            del words_by_index[index]
        assert find_marked_sessions(tmp_path) > words_by_index.keys()
        await database.scrub()
        assert find_marked_sessions(tmp_path) == words_by_index.keys()


async def test_scrub_removes_deleted_words_when_all_segments_are_on_the_first_level(tmp_path, database, monkeypatch):
    """A large new segment pulls the older ones down to its level. In SQLite 3.45, one merge then leaves words."""
    monkeypatch.setattr(fts5, "_MAX_REBUILT_PAGES", 4)
    generator = random.Random(3)
    for index, word_count in enumerate([1000, 3000, 10]):
        await add_words(
            database, {str(index): [f"{generator.randbytes(4).hex()}marker{index}end" for _ in range(word_count)]}
        )
        for _ in range(2 if index == 0 else 0):
            await database.scrub()
    await delete_words(database, ["2"])
    await database.scrub()
    assert find_marked_sessions(tmp_path) == {0, 1}


async def test_index_survives_thousands_of_full_merges(database):
    """SQLite 3.40 and older report corruption after 2,000 levels, and each of these merges adds two."""

    async def merge_repeatedly(transaction):
        for index in range(1100):
            await transaction.execute("INSERT INTO search_index (rowid, words) VALUES (?, 'other')", 10 + index)
            await transaction.execute("SAVEPOINT flush_segment")
            await transaction.execute("RELEASE flush_segment")
            await fts5._start_full_merge(transaction)

    await add_words(database, {"s": [f"w{index}" for index in range(1500)]})
    await database.run_transaction(merge_repeatedly)
    await add_words(database, {"s": ["last"]})
    assert await find_sessions(database, "w0 last") == {"s"}
