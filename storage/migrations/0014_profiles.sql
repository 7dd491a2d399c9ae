-- What each agent of a session ran with, to find what sets an issue's sessions apart.
CREATE TABLE profiles (
    session_id TEXT NOT NULL,
    agent_key TEXT NOT NULL,  -- the service and the agent
    started_at DOUBLE PRECISION NOT NULL,  -- on the agent's clock
    sample_key INTEGER NOT NULL,  -- uniform from 0 to 65535
    agent_version TEXT,
    features BYTEA,  -- MessagePack: names of models and environments, and digests of the rest. NULL if not recorded.
    PRIMARY KEY (session_id, agent_key)
);
INSERT INTO profiles (session_id, agent_key, started_at, sample_key, agent_version)
SELECT
    id, coalesce(service, '') || ' / ' || coalesce(agent, ''), start_ns / 1e9,
    row_number() OVER (ORDER BY id) * 40503 % 65536, agent_version
FROM sessions WHERE spans > 0;
CREATE INDEX profiles_by_agent ON profiles (agent_key, started_at, sample_key);
