import asyncio
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from storage import metadata, schema
from storage.backends.sqlite import open_sqlite
from storage.database import StorageError

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a #1?.db"


@pytest.mark.parametrize("exists", [False, True])
async def test_database_files_are_readable_only_by_owner(path, exists):
    if exists:
        path.touch(0o644)
    async with open_sqlite(path):
        assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


async def test_close_removes_auxiliary_files(path):
    async with open_sqlite(path) as database:
        await metadata.get_or_create_value(database, "name", "value")
    assert list(path.parent.iterdir()) == [path]


async def test_migration_runs_once_and_preserves_data(path, monkeypatch):
    async with open_sqlite(path) as database:
        await metadata.get_or_create_value(database, "name", "first")
    released_migrations = schema.load_migrations("sqlite")
    monkeypatch.setattr(
        schema, "load_migrations", lambda _: [*released_migrations, ["ALTER TABLE facts ADD note TEXT"]]
    )
    for _ in range(2):
        async with open_sqlite(path) as database, database.begin_read() as connection:
            assert await connection.execute("SELECT value, note FROM facts") == [("first", None)]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 999", "newer Sidelong"), ("PRAGMA application_id = 1", "another program")],
)
async def test_incompatible_database_is_rejected_unmodified(path, statement, cause):
    async with open_sqlite(path):
        pass
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    original_bytes = path.read_bytes()
    with pytest.raises(StorageError, match=cause):
        async with open_sqlite(path):
            pass
    assert path.read_bytes() == original_bytes


async def test_failed_transaction_is_rolled_back(path):
    async with open_sqlite(path) as database:
        with pytest.raises(StorageError):
            async with database.begin_transaction() as transaction:
                await transaction.execute_values(
                    "INSERT INTO facts VALUES {rows}", [(str(index % 900), "") for index in range(999)]
                )
        assert await metadata.get_or_create_value(database, "1", "free") == "free"


async def test_run_transaction_rolls_back_callback_that_fails_or_suspends(path):
    async def insert_row(transaction, next_step):
        await transaction.execute("INSERT INTO facts VALUES ('name', 'lost')")
        await next_step(transaction)

    async with open_sqlite(path) as database:
        with pytest.raises(StorageError, match="no such table"):
            await database.run_transaction(
                partial(insert_row, next_step=lambda transaction: transaction.execute("DELETE FROM absent"))
            )
        with pytest.raises(RuntimeError, match="awaited"):
            await database.run_transaction(partial(insert_row, next_step=lambda _: asyncio.sleep(0)))
        assert await metadata.get_or_create_value(database, "name", "free") == "free"


async def test_open_rolls_back_hot_journal_of_interrupted_first_start(path, tmp_path):
    with closing(sqlite3.connect(interrupted_path := tmp_path / "begun.db")) as connection:
        connection.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT randomblob(1e6)")
        for suffix in ("", "-journal"):
            shutil.copy(f"{interrupted_path}{suffix}", f"{path}{suffix}")
    async with open_sqlite(path) as database:
        assert await metadata.get_or_create_value(database, "name", "value") == "value"
