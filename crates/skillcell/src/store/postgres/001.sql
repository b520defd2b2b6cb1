-- The tables of ../sqlite, where their columns are explained, and what only replicas need. `rowid` orders rows by age.

CREATE TABLE grants (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    scope TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    skill_name TEXT COLLATE "C" NOT NULL,
    packages TEXT NOT NULL,
    files TEXT NOT NULL,
    granted_at BIGINT NOT NULL,
    hosts TEXT NOT NULL,
    secrets TEXT NOT NULL,
    rowid BIGSERIAL,
    PRIMARY KEY (tenant, digest, scope)
);

CREATE TABLE requests (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    request TEXT NOT NULL,
    scope TEXT NOT NULL,
    files TEXT NOT NULL,
    approved_once BIGINT NOT NULL DEFAULT 0,
    expires_at BIGINT NOT NULL,
    rowid BIGSERIAL,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, fingerprint)
);

CREATE TABLE sessions (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    "user" TEXT NOT NULL,
    skills TEXT,
    bytes BIGINT NOT NULL DEFAULT 0,
    rowid BIGSERIAL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE session_packages (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    requirement TEXT NOT NULL,
    PRIMARY KEY (tenant, session_id, skill_id, name)
);

CREATE TABLE manifests (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    manifest BYTEA NOT NULL,
    PRIMARY KEY (tenant, session_id)
);

CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    "user" TEXT COLLATE "C" NOT NULL,
    skill TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    hosts TEXT NOT NULL,
    key_source TEXT NOT NULL,
    sealed BYTEA NOT NULL,
    set_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, "user", skill, name)
);

CREATE TABLE audit (
    tenant TEXT NOT NULL,
    seq BIGINT NOT NULL,
    event TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (tenant, seq)
);

CREATE TABLE audit_heads (tenant TEXT PRIMARY KEY, seq BIGINT NOT NULL, hash TEXT NOT NULL);

CREATE TABLE tokens (
    tenant TEXT COLLATE "C" NOT NULL,
    id TEXT NOT NULL UNIQUE,
    hash TEXT PRIMARY KEY,
    "user" TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    rowid BIGSERIAL
);

CREATE TABLE policies (tenant TEXT PRIMARY KEY, policy TEXT NOT NULL);

CREATE TABLE uploads (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    uploaded_at BIGINT NOT NULL,
    rowid BIGSERIAL,
    PRIMARY KEY (tenant, name, digest)
);

CREATE TABLE runs (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    "user" TEXT NOT NULL,
    server TEXT,
    idempotency_key TEXT,
    request_hash TEXT,
    outcome TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    progress TEXT,
    is_cancelled BIGINT NOT NULL DEFAULT 0,
    is_followed BIGINT NOT NULL DEFAULT 0,
    -- Of a session's runs that are going, the one with the lowest ticket has its turn.
    session_id TEXT,
    ticket BIGINT,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, "user", idempotency_key)
);
CREATE INDEX runs_going ON runs (server) WHERE server IS NOT NULL;
CREATE INDEX runs_in_line ON runs (session_id) WHERE server IS NOT NULL;
CREATE INDEX runs_by_age ON runs (created_at);
CREATE SEQUENCE tickets;

-- Each replica that is alive keeps counting.
CREATE TABLE servers (id TEXT PRIMARY KEY, beats BIGINT NOT NULL);
