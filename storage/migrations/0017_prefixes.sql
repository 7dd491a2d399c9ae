-- The start of a long value that several records have, in any sessions. See storage/prefixes.py.
CREATE TABLE prefixes (
    id INTEGER PRIMARY KEY,
    digest BYTEA NOT NULL,  -- of the whole prefix. Not unique, so that no replica waits for another.
    parent BYTEA,  -- the digest of the shorter prefix that it extends
    data BYTEA NOT NULL  -- zstd over what it adds
);
CREATE INDEX prefixes_by_digest ON prefixes (digest);
CREATE INDEX prefixes_by_parent ON prefixes (parent) WHERE parent IS NOT NULL;

-- The prefixes that a trace's records name.
CREATE TABLE prefix_references (
    trace BIGINT NOT NULL,
    digest BYTEA NOT NULL,
    PRIMARY KEY (trace, digest)
) WITHOUT ROWID;
CREATE INDEX prefix_references_by_digest ON prefix_references (digest);
