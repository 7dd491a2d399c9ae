-- Times that end in _at or _until are Unix seconds on the database's clock. Span times end in _ns.

CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE traces (
    id INTEGER PRIMARY KEY,
    trace_id BYTEA NOT NULL UNIQUE,
    session_id TEXT NOT NULL,
    precedence TEXT NOT NULL,  -- of the span that named the session. The lowest wins.
    start_ns BIGINT NOT NULL,
    spans INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    size BIGINT NOT NULL,  -- of its records, in bytes, uncompressed
    arrived_at DOUBLE PRECISION NOT NULL,  -- its first record
    record_keys BYTEA NOT NULL  -- eight bytes for each stored record, to know one that is sent again
);
CREATE INDEX traces_by_session ON traces (session_id);

-- What one commit brought for one trace, or several such joined: zstd over MessagePack over serialised OTLP records.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, since forwarding goes by it
    trace BIGINT NOT NULL,
    data BYTEA NOT NULL
);
CREATE INDEX chunks_by_trace ON chunks (trace);

-- A session is open while it has a row here.
CREATE TABLE open_sessions (
    session_id TEXT PRIMARY KEY,
    quiet_at DOUBLE PRECISION NOT NULL,
    wait_until DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,  -- the earlier of those two
    revision INTEGER NOT NULL DEFAULT 0,
    tries INTEGER NOT NULL DEFAULT 0,  -- evaluations begun since the last one that ended
    alone INTEGER NOT NULL DEFAULT 0,  -- 1: it is not evaluated in a batch
    lease TEXT,
    leased_until DOUBLE PRECISION NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX open_sessions_by_due ON open_sessions (due_at);
CREATE INDEX open_sessions_alone ON open_sessions (due_at) WHERE alone = 1;

-- The latest evaluation of each session.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    service TEXT,
    agent TEXT,
    agent_version TEXT,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,
    spans INTEGER NOT NULL,
    evaluated_at DOUBLE PRECISION NOT NULL,
    expired_until DOUBLE PRECISION,  -- content up to this evaluation has been deleted
    tally TEXT NOT NULL,  -- JSON: what the metrics have already counted
    unchecked TEXT NOT NULL  -- JSON
);

CREATE TABLE findings (
    session_id TEXT NOT NULL,
    detector TEXT NOT NULL,
    subject TEXT NOT NULL,
    id TEXT NOT NULL,
    severity TEXT NOT NULL,
    highest_severity TEXT NOT NULL,  -- that it has ever had
    count INTEGER NOT NULL,
    category TEXT NOT NULL,
    layer TEXT NOT NULL,
    summary TEXT NOT NULL,
    evidence TEXT NOT NULL,  -- JSON, which quotes the session
    found_at DOUBLE PRECISION NOT NULL,
    withdrawn_at DOUBLE PRECISION,
    expired_at DOUBLE PRECISION,  -- when its evidence was deleted
    PRIMARY KEY (session_id, detector, subject)
);

-- Finished rows stay, since their ids are what keeps a finding from being sent twice.
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    endpoint TEXT NOT NULL,
    session_id TEXT,  -- NULL for a digest
    event TEXT NOT NULL,  -- JSON
    state TEXT NOT NULL DEFAULT 'pending',  -- or delivered, folded, failed
    attempts INTEGER NOT NULL DEFAULT 0,
    outcome TEXT,
    due_at DOUBLE PRECISION NOT NULL,
    tried_at DOUBLE PRECISION,
    lease TEXT,
    leased_until DOUBLE PRECISION NOT NULL DEFAULT 0
);
CREATE INDEX outbox_by_due ON outbox (endpoint, due_at) WHERE state = 'pending';
CREATE INDEX outbox_by_try ON outbox (endpoint, tried_at);
