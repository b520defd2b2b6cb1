-- Times are seconds since 1970. Lists and maps are JSON.

CREATE TABLE grants (
    tenant TEXT NOT NULL,
    -- Empty, like skill_id and skill_name, for commands with no skill.
    digest TEXT NOT NULL,
    -- 'anywhere', 'managed', 'session:ID', or a folder's absolute path.
    scope TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    skill_name TEXT NOT NULL,
    packages TEXT NOT NULL,
    -- What each path held, to show what has changed at the next question.
    files TEXT NOT NULL,
    granted_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, digest, scope)
);

CREATE TABLE requests (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    -- A hash of everything that makes it that exact request.
    fingerprint TEXT NOT NULL,
    request TEXT NOT NULL,
    scope TEXT NOT NULL,
    files TEXT NOT NULL,
    approved_once INTEGER NOT NULL DEFAULT 0,
    expires_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, id),
    UNIQUE (tenant, fingerprint)
);

CREATE TABLE sessions (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE session_packages (
    tenant TEXT NOT NULL,
    session_id TEXT NOT NULL,
    skill_id TEXT NOT NULL,
    name TEXT NOT NULL,
    requirement TEXT NOT NULL,
    PRIMARY KEY (tenant, session_id, skill_id, name)
);
