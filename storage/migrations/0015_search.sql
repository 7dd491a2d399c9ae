-- The distinct words of each session, in one or more documents. See storage/full_text/.

-- only: sqlite
CREATE TABLE search_documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL,
    words TEXT NOT NULL  -- separated by spaces
);
-- only: sqlite
CREATE VIRTUAL TABLE search_index USING fts5 (words, content = '', detail = none, columnsize = 0, tokenize = ascii);

-- only: postgres
CREATE TABLE search_documents (
    id INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    words TSVECTOR NOT NULL,
    is_first BOOLEAN NOT NULL,
    is_split BOOLEAN NOT NULL  -- the session has several documents
);
-- only: postgres
CREATE UNIQUE INDEX search_documents_first ON search_documents (session_id) WHERE is_first;
-- only: postgres
CREATE INDEX search_index ON search_documents USING gin (words) WHERE NOT is_split;
-- only: postgres
CREATE INDEX search_index_split ON search_documents USING gin (words) WHERE is_split;

CREATE INDEX search_documents_by_session ON search_documents (session_id, id);

-- The sessions whose stored spans are yet to be indexed, from the highest id down.
CREATE TABLE search_backlog (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL UNIQUE
);
INSERT INTO search_backlog (session_id)
SELECT id FROM sessions WHERE EXISTS (SELECT 1 FROM traces WHERE session_id = sessions.id) ORDER BY evaluated_at;
