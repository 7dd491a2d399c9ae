"""The `facts` table: values that all processes on one database share."""

import secrets

from storage.database import Connection, Database


async def get_or_create_value(database: Database, name: str, default: str) -> str:
    """Return the stored value of `name`, after storing `default` if it has none."""
    async with database.begin_read() as connection:  # Avoids a write, which a read-only database would refuse.
        if rows := await connection.execute("SELECT value FROM facts WHERE name = ?", name):
            return str(rows[0][0])
    async with database.begin_transaction() as transaction:
        await transaction.execute("INSERT INTO facts (name, value) VALUES (?, ?) ON CONFLICT DO NOTHING", name, default)
        [(value,)] = await transaction.execute("SELECT value FROM facts WHERE name = ?", name)
    return str(value)


async def get_value(connection: Connection, name: str) -> str | None:
    rows = await connection.execute("SELECT value FROM facts WHERE name = ?", name)
    return rows[0][0] if rows else None


async def set_value(transaction: Connection, name: str, value: str) -> None:
    await transaction.execute_at_commit(
        "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, value
    )


async def get_hash_key(database: Database) -> str:
    """Return the redaction key, which gives a secret the same mask in every process."""
    return await get_or_create_value(database, "hash_key", secrets.token_hex())


async def request_scrub(transaction: Connection) -> None:
    """In the transaction that deletes, so that the request survives a kill."""
    await set_value(transaction, "scrub_request", secrets.token_hex(8))


async def get_scrub_request(connection: Connection) -> str | None:
    return await get_value(connection, "scrub_request")


async def clear_scrub_request(transaction: Connection, token: str) -> None:
    """A request made during the scrub has another token, and stays."""
    await transaction.execute("DELETE FROM facts WHERE name = 'scrub_request' AND value = ?", token)
