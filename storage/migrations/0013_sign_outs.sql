-- The sign-in cookies that were signed out, until they would have expired.
CREATE TABLE revoked_cookies (
    id TEXT PRIMARY KEY,
    expires_at DOUBLE PRECISION NOT NULL
);
