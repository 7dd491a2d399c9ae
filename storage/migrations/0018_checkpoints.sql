-- The start of the earliest trace that has changed since the session was last leased. Leasing moves it to
-- leased_from_ns, where it stays until an evaluation finishes. The largest BIGINT stands for none.
ALTER TABLE open_sessions ADD COLUMN changed_from_ns BIGINT NOT NULL DEFAULT 0;
ALTER TABLE open_sessions ADD COLUMN leased_from_ns BIGINT NOT NULL DEFAULT 9223372036854775807;

-- Where the evaluation of a long session can resume.
CREATE TABLE checkpoints (
    session_id TEXT NOT NULL,
    window_count INTEGER NOT NULL,
    engine_digest TEXT NOT NULL,
    first_start_ns BIGINT NOT NULL,  -- these two are of the first trace to read
    first_trace_id BYTEA NOT NULL,
    until_ns BIGINT NOT NULL,  -- it depends on the traces that start up to this time
    span_count BIGINT NOT NULL,  -- of the traces before the first to read
    state BYTEA NOT NULL,  -- JSON, which quotes the session
    PRIMARY KEY (session_id, window_count)
);

DROP INDEX traces_by_session;
CREATE INDEX traces_by_session ON traces (session_id, start_ns);
