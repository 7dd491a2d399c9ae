"""The `revoked_cookies` table, through which a sign-out reaches every replica and survives a restart."""

from storage.database import Connection


async def revoke_cookie(transaction: Connection, cookie_id: str, expires_at: float) -> None:
    await transaction.execute("DELETE FROM revoked_cookies WHERE expires_at < ?", transaction.now)
    await transaction.execute("INSERT INTO revoked_cookies VALUES (?, ?) ON CONFLICT DO NOTHING", cookie_id, expires_at)


async def is_cookie_revoked(connection: Connection, cookie_id: str) -> bool:
    return bool(await connection.execute("SELECT 1 FROM revoked_cookies WHERE id = ?", cookie_id))
