-- The user is empty for the tenant 'local', which is whoever runs the program.
ALTER TABLE sessions ADD COLUMN user TEXT NOT NULL DEFAULT '';
-- The ids of the only skills that it may use, or NULL.
ALTER TABLE sessions ADD COLUMN skills TEXT;
ALTER TABLE sessions ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;

CREATE TABLE tokens (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    -- SHA-256 of the token, which is random, so no slower hash is needed.
    hash TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER
);

CREATE TABLE policies (tenant TEXT PRIMARY KEY, policy TEXT NOT NULL);

-- The latest row of a name is the version in use.
CREATE TABLE uploads (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    uploaded_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, name, digest)
);

CREATE TABLE runs (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    user TEXT NOT NULL,
    -- The server that has it going; NULL once it has ended.
    server TEXT,
    idempotency_key TEXT,
    request_hash TEXT,
    -- {"Ok": RESULT} or {"Err": ERROR}.
    outcome TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, user, idempotency_key)
);
CREATE INDEX runs_going ON runs (server) WHERE server IS NOT NULL;
