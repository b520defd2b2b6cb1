-- The latest cell of each session and skill. It lives while it has not ended and its server is in `servers`.
CREATE TABLE cells (
    tenant TEXT NOT NULL,
    "user" TEXT NOT NULL,
    key TEXT NOT NULL,
    id TEXT NOT NULL,
    info TEXT NOT NULL,
    server TEXT NOT NULL,
    used_at BIGINT NOT NULL,
    is_stopped BIGINT NOT NULL DEFAULT 0,
    ended TEXT,
    PRIMARY KEY (tenant, "user", key),
    UNIQUE (tenant, id)
);

-- A run that one replica has handed to the one with its cell, until that starts it.
ALTER TABLE runs ADD COLUMN request TEXT;
