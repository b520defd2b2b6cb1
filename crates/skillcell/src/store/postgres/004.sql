-- As in ../sqlite/006.sql.

ALTER TABLE grants ADD COLUMN limited_digest TEXT;
ALTER TABLE grants ADD COLUMN "user" TEXT;
ALTER TABLE grants ADD COLUMN expires_at BIGINT;
ALTER TABLE grants ADD COLUMN granted_by TEXT;
CREATE INDEX limited_grants ON grants (tenant, limited_digest) WHERE limited_digest IS NOT NULL;

ALTER TABLE requests ADD COLUMN script TEXT;
ALTER TABLE requests ADD COLUMN is_covered BIGINT NOT NULL DEFAULT 0;

CREATE TABLE answers (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    "user" TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    changed_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX answers_by_age ON answers (tenant, changed_at);
CREATE INDEX answers_by_fingerprint ON answers (tenant, fingerprint);

CREATE TABLE copies (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    used_at BIGINT NOT NULL,
    texts BYTEA NOT NULL,
    PRIMARY KEY (tenant, digest)
);

CREATE TABLE notices (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts BIGINT NOT NULL DEFAULT 0,
    due_at BIGINT NOT NULL
);
CREATE INDEX notices_due ON notices (due_at);
CREATE INDEX notices_of_tenant ON notices (tenant, due_at);

CREATE TABLE run_list (
    tenant TEXT NOT NULL,
    seq BIGINT NOT NULL,
    end_seq BIGINT,
    id TEXT NOT NULL,
    "user" TEXT,
    session_id TEXT,
    skill_name TEXT,
    command TEXT NOT NULL,
    status TEXT NOT NULL,
    exit_code BIGINT,
    duration_ms BIGINT,
    started_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, seq),
    UNIQUE (tenant, id)
);
CREATE INDEX runs_listed_as_going ON run_list (tenant, started_at) WHERE status = 'running';
CREATE TABLE run_list_heads (tenant TEXT PRIMARY KEY, seq BIGINT NOT NULL);
