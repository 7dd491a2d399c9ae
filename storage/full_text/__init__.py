"""The full-text index of sessions: FTS5 on SQLite, and a GIN index of `tsvector` on PostgreSQL."""
