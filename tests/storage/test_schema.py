"""The migrations, and the declaration of the tables that `forget` erases."""

import hashlib
import json
from importlib.resources import files

import pytest

from storage.backends.factory import open_database
from storage.schema import ORIGIN_TABLES, SESSION_TABLES
from testkit import databases

CATALOGUE_QUERIES = {
    "sqlite": "SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns"
    " WHERE tables.type = 'table' AND tables.name != 'sqlite_sequence'",
    "postgres": "SELECT table_name, column_name FROM information_schema.columns "
    "WHERE table_schema = current_schema() AND table_name != 'sidelong_versions'",
}
ERASED_BY_ANOTHER_KEY = {"sessions", "chunks", "prefixes", "prefix_references", "cohorts", "gate_runs"}
FTS5_TABLES = {"search_index", "search_index_config", "search_index_data", "search_index_idx"}
WITHOUT_SESSION_DATA = {"facts", "forwarding", "spend", "judge_failures", "revoked_cookies"}
WITHOUT_SESSION_DATA |= {"issues", "issue_alerts", "issue_changes"}


def test_released_migrations_are_unchanged_and_come_first():
    expected = json.loads((databases.RELEASED_DATA / "migrations.json").read_text())
    scripts = sorted((files("storage") / "migrations").iterdir(), key=lambda script: script.name)
    assert {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in scripts[: len(expected)]} == expected


@pytest.mark.anyio
async def test_every_table_is_declared_as_erased_or_as_without_session_data(tmp_path, each_database):
    async with open_database(databases.get_database_url(tmp_path)) as database, database.begin_read() as connection:
        columns = await connection.execute(CATALOGUE_QUERIES[each_database])
    assert {table for table, column in columns if column == "session_id"} == set(SESSION_TABLES)
    assert {table for table, column in columns if column == "origin"} == set(ORIGIN_TABLES)
    other_tables = {table for table, _ in columns} - {*SESSION_TABLES, *ORIGIN_TABLES}
    assert other_tables - FTS5_TABLES == ERASED_BY_ANOTHER_KEY | WITHOUT_SESSION_DATA
