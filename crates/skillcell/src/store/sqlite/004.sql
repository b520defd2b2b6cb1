-- How a run stands, as its server last told the others.
ALTER TABLE runs ADD COLUMN progress TEXT;
-- What the others ask of its server.
ALTER TABLE runs ADD COLUMN is_cancelled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN is_followed INTEGER NOT NULL DEFAULT 0;

-- Where a session's files are in the bucket. `version` is a random number that differs after each change.
CREATE TABLE manifests (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    manifest BLOB NOT NULL,
    PRIMARY KEY (tenant, session_id)
);
