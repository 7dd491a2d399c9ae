-- The current ratings of each session, which outlive its spans. Their comments are only in the spans.
CREATE TABLE feedback (
    session_id TEXT NOT NULL,
    digest BYTEA NOT NULL,  -- of trace_id, target and name, which together can be too long for an index
    trace_id TEXT NOT NULL,
    target TEXT NOT NULL,
    name TEXT NOT NULL,
    time_ns BIGINT NOT NULL,
    value DOUBLE PRECISION,
    outcome TEXT,  -- negative or positive
    PRIMARY KEY (session_id, digest)
) WITHOUT ROWID;
