-- With these, the overview joins findings and scores to their sessions without reading a table's rows.
-- PostgreSQL uses a hash join there, and limits the size of an index entry.

-- only: sqlite
CREATE UNIQUE INDEX session_names ON sessions (id, active_at, service, agent, agent_version);
-- only: sqlite
CREATE INDEX listed_findings ON findings (
    session_id, service, agent, agent_version, severity, occurred_at, detector, category, is_listed
) WHERE is_listed = 1;
-- only: sqlite
DROP INDEX sessions_with_failures;
-- only: sqlite
CREATE INDEX sessions_with_failures ON sessions (active_at, failed_tools) WHERE failed_tools IS NOT NULL;
