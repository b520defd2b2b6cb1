-- A grant for one user or for a time has its skill's digest here, and a key of its own in `digest`. So a process of an
-- earlier release that is still running never takes it for a grant without limits.
ALTER TABLE grants ADD COLUMN limited_digest TEXT;
ALTER TABLE grants ADD COLUMN "user" TEXT;
ALTER TABLE grants ADD COLUMN expires_at INTEGER;
ALTER TABLE grants ADD COLUMN granted_by TEXT;
CREATE INDEX limited_grants ON grants (tenant, limited_digest) WHERE limited_digest IS NOT NULL;

-- The script that it starts, with its text unless that is in `copies`.
ALTER TABLE requests ADD COLUMN script TEXT;
-- A grant that was given for something else covers it.
ALTER TABLE requests ADD COLUMN is_covered INTEGER NOT NULL DEFAULT 0;

-- How each request stands, for a while longer than the request lasts.
CREATE TABLE answers (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    "user" TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    -- 'pending', 'approved' or 'declined', as JSON.
    state TEXT NOT NULL,
    reason TEXT,
    changed_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX answers_by_age ON answers (tenant, changed_at);
CREATE INDEX answers_by_fingerprint ON answers (tenant, fingerprint);

-- The text of each version of a skill that a request or a latest grant is about.
CREATE TABLE copies (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    used_at INTEGER NOT NULL,
    -- A JSON object from path to text, in gzip.
    texts BLOB NOT NULL,
    PRIMARY KEY (tenant, digest)
);

-- What the webhook has yet to be told.
CREATE TABLE notices (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due_at INTEGER NOT NULL
);
CREATE INDEX notices_due ON notices (due_at);
CREATE INDEX notices_of_tenant ON notices (tenant, due_at);

-- An index of the audit trail, with a row for each run. It is brought up to date when it is read.
CREATE TABLE run_list (
    tenant TEXT NOT NULL,
    -- The run's first event, and the one that ended it.
    seq INTEGER NOT NULL,
    end_seq INTEGER,
    id TEXT NOT NULL,
    "user" TEXT,
    session_id TEXT,
    skill_name TEXT,
    command TEXT NOT NULL,
    status TEXT NOT NULL,
    exit_code INTEGER,
    duration_ms INTEGER,
    started_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, seq),
    UNIQUE (tenant, id)
) WITHOUT ROWID;
CREATE INDEX runs_listed_as_going ON run_list (tenant, started_at) WHERE status = 'running';
-- The last event that it has taken in.
CREATE TABLE run_list_heads (tenant TEXT PRIMARY KEY, seq INTEGER NOT NULL);
