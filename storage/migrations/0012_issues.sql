-- first_occurred_at and occurred_at are the starts of the first and the last faulty step, on the agent's clock.
ALTER TABLE findings ADD COLUMN issue_id TEXT;
ALTER TABLE findings ADD COLUMN first_occurred_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE findings ADD COLUMN occurred_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE findings ADD COLUMN error_signature TEXT;  -- JSON
-- 0 if it is withdrawn, labelled Wrong, or the failed score of a binding that raises no finding
ALTER TABLE findings ADD COLUMN is_listed INTEGER NOT NULL DEFAULT 1;
UPDATE findings SET occurred_at = coalesce((SELECT end_ns / 1e9 FROM sessions WHERE sessions.id = session_id), found_at);
UPDATE findings SET first_occurred_at = occurred_at, is_listed = CASE WHEN withdrawn_at IS NULL THEN 1 ELSE 0 END;

-- The finding as it was reviewed. The label does not apply once the finding has more faults, or a later one.
ALTER TABLE labels ADD COLUMN reviewed_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE labels ADD COLUMN reviewed_until DOUBLE PRECISION NOT NULL DEFAULT 0;
UPDATE labels SET (reviewed_count, reviewed_until) = (
    SELECT coalesce(max(count), 0), coalesce(max(occurred_at), 0) FROM findings
    WHERE findings.session_id = labels.session_id AND detector = name AND findings.subject = labels.subject
) WHERE kind = 'finding';

-- Grouping needs the spans, so the issue worker does it for the sessions that were stored before this migration.
CREATE TABLE ungrouped_sessions (session_id TEXT PRIMARY KEY);
INSERT INTO ungrouped_sessions SELECT session_id FROM findings UNION SELECT session_id FROM scores WHERE passed = 0;

-- A row has no counts. They are aggregated from occurrences when read, so they cannot become stale.
CREATE TABLE issues (
    id TEXT PRIMARY KEY,
    service TEXT,
    agent TEXT,
    detector TEXT NOT NULL,
    subject TEXT NOT NULL,
    signature TEXT NOT NULL,
    error_type TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    status TEXT NOT NULL DEFAULT 'open',  -- or resolved, muted
    muted_at DOUBLE PRECISION,  -- The last time that a user muted it
    muted_until DOUBLE PRECISION,  -- NULL: until it escalates
    resolved_at DOUBLE PRECISION,
    resolution TEXT,  -- JSON: the last time that a user resolved it
    regressed_at DOUBLE PRECISION,
    escalated_at DOUBLE PRECISION,
    check_at DOUBLE PRECISION,  -- of its last fault, until its rate has been compared with its baseline
    emptied_at DOUBLE PRECISION,  -- when it lost its last occurrence
    event_count INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX issues_by_check ON issues (check_at) WHERE check_at IS NOT NULL;
CREATE INDEX empty_issues ON issues (emptied_at) WHERE emptied_at IS NOT NULL;

-- One row for each session of an issue.
CREATE TABLE occurrences (
    issue_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    severity_rank INTEGER NOT NULL,  -- 0 info, 1 warn, 2 critical
    first_occurred_at DOUBLE PRECISION NOT NULL,
    occurred_at DOUBLE PRECISION NOT NULL,
    agent_version TEXT,
    user_hash TEXT,  -- copied from session_users, since a join would make counting users slow
    reported_at DOUBLE PRECISION NOT NULL DEFAULT 0,  -- of its last new fault; 0 if backfill or the upgrade found it
    endpoints TEXT NOT NULL DEFAULT '[]',  -- JSON: the webhooks whose `where` it matches
    PRIMARY KEY (issue_id, session_id)
) WITHOUT ROWID;
CREATE INDEX occurrences_by_session ON occurrences (session_id);
CREATE INDEX occurrences_by_time ON occurrences (issue_id, occurred_at);
CREATE INDEX occurrences_by_first_time ON occurrences (issue_id, first_occurred_at);

-- The issue worker's queue. Other transactions only insert, so they share no row.
CREATE TABLE issue_changes (
    id INTEGER PRIMARY KEY,
    issue_id TEXT NOT NULL,
    issue_key TEXT,  -- JSON, if the issue has no row yet
    fault TEXT  -- JSON, if a live evaluation reported one
);
CREATE INDEX new_issues ON issue_changes (issue_id) WHERE issue_key IS NOT NULL;

-- The webhooks that were told of an issue, and not yet of its resolution.
CREATE TABLE issue_alerts (
    issue_id TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    severity_rank INTEGER NOT NULL,  -- the highest that it was told
    required_rank INTEGER NOT NULL,  -- the alert is resolved once no occurrence has this rank
    occurred_at DOUBLE PRECISION NOT NULL,  -- of the fault that caused its last message
    PRIMARY KEY (issue_id, endpoint)
);

-- The messages about one issue reach an endpoint in the order of `sequence`.
ALTER TABLE outbox ADD COLUMN issue_id TEXT;
ALTER TABLE outbox ADD COLUMN sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN is_urgent INTEGER NOT NULL DEFAULT 0;
CREATE INDEX urgent_outbox ON outbox (endpoint, due_at) WHERE state = 'pending' AND is_urgent = 1;
CREATE INDEX outbox_by_issue ON outbox (endpoint, issue_id, sequence) WHERE state = 'pending' AND issue_id IS NOT NULL;

-- A session's time is the end of its last step, or that of its evaluation if the agent's clock is ahead.
ALTER TABLE sessions ADD COLUMN active_at DOUBLE PRECISION NOT NULL DEFAULT 0;
UPDATE sessions SET active_at = CASE WHEN end_ns > 0 AND end_ns / 1e9 < evaluated_at THEN end_ns / 1e9 ELSE evaluated_at END;
CREATE INDEX sessions_by_activity ON sessions (active_at);
DROP INDEX sessions_with_failures;
CREATE INDEX sessions_with_failures ON sessions (active_at) WHERE failed_tools IS NOT NULL;
DROP INDEX blind_sessions;
CREATE INDEX blind_sessions ON sessions (active_at) WHERE is_blind = 1;
ALTER TABLE usage RENAME COLUMN evaluated_at TO active_at;
UPDATE usage SET active_at = sessions.active_at, day = end_ns / 86400000000000
FROM sessions WHERE sessions.id = session_id AND sessions.active_at < evaluated_at;

-- The findings that `backfill` withdrew or downgraded. `serve`, which has the webhooks' settings, tells them.
CREATE TABLE pending_withdrawals (
    session_id TEXT NOT NULL,
    finding_id TEXT NOT NULL,
    PRIMARY KEY (session_id, finding_id)
);
