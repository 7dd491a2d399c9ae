CREATE TABLE gate_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, since reports link to it
    finished_at DOUBLE PRECISION NOT NULL,
    expired_at DOUBLE PRECISION,  -- when its content was deleted
    passed INTEGER NOT NULL,
    source TEXT NOT NULL,  -- run, url, traces or replay
    cases INTEGER NOT NULL,
    failed_cases INTEGER NOT NULL,
    body TEXT NOT NULL  -- JSON: the report, less its cases
);
CREATE INDEX gate_runs_by_age ON gate_runs (finished_at, expired_at);

-- A version column lists each value that the case's attempts showed, with a comma and a space between.
CREATE TABLE gate_cases (
    run BIGINT NOT NULL,
    place INTEGER NOT NULL,
    case_id TEXT NOT NULL,
    origin TEXT,  -- the session that it was made of, or a trace of that. The case outlives it, unless it is forgotten.
    status TEXT NOT NULL,
    agent_version TEXT NOT NULL,
    prompt_version TEXT NOT NULL,
    model TEXT NOT NULL,
    tool_schema TEXT NOT NULL,
    evaluator_version TEXT NOT NULL,
    body TEXT NOT NULL,  -- JSON: the case as the report has it, with a stand-in for each attempt
    document TEXT,  -- JSON, for a failed run: the case as it was written
    PRIMARY KEY (run, place)
);
CREATE INDEX gate_cases_by_case ON gate_cases (case_id, run);
CREATE INDEX gate_cases_by_origin ON gate_cases (origin);

-- All that quotes the agent is here, so that it goes when a recorded session does.
CREATE TABLE gate_attempts (
    run BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    session_id TEXT,  -- only for a recorded session
    body TEXT NOT NULL,  -- JSON: the attempt as the report has it, less all that quotes the case or the agent
    quoting TEXT,  -- JSON: the whole of it, until the run's content expires
    recording BYTEA,  -- zstd over MessagePack, for a failed run: what the agent did
    PRIMARY KEY (run, case_id, attempt)
);
CREATE INDEX gate_attempts_by_session ON gate_attempts (session_id);
