"""Triggers that fail any write to a session's rows on PostgreSQL by a transaction that lacks the session's lock."""

from storage.schema import SESSION_TABLES

_FUNCTION = """
CREATE OR REPLACE FUNCTION require_session_lock() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE session_id text;
BEGIN
    FOREACH session_id IN ARRAY ARRAY[to_jsonb(OLD) ->> TG_ARGV[0], to_jsonb(NEW) ->> TG_ARGV[0]] LOOP
        IF session_id IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
            AND (classid::bigint << 32 | objid::bigint)
                = hashtextextended(split_part(session_id, '~user-', 1), hashtext(current_schema()))
        ) THEN
            RAISE EXCEPTION '% on % without the session lock: %', TG_OP, TG_TABLE_NAME, current_query();
        END IF;
    END LOOP;
    RETURN NULL;
END $$"""
_QUEUE_TABLES = ("open_sessions", "outbox", "scores")  # Their rows are leased under row locks alone.


async def install_lock_guard(database):
    columns = dict.fromkeys(SESSION_TABLES, "session_id") | {"sessions": "id"}
    del columns["gate_attempts"]  # It has its own lock.
    async with database.begin_transaction() as transaction:
        await transaction.execute(_FUNCTION)
        for table, column in columns.items():
            updates = "UPDATE OF session_id" if table in _QUEUE_TABLES else "UPDATE"
            await transaction.execute(
                f"CREATE OR REPLACE TRIGGER lock_guard AFTER INSERT OR DELETE OR {updates} ON {table} "
                f"FOR EACH ROW EXECUTE FUNCTION require_session_lock('{column}')"
            )
