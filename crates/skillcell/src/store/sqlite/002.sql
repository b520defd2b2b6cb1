ALTER TABLE grants ADD COLUMN hosts TEXT NOT NULL DEFAULT '[]';
ALTER TABLE grants ADD COLUMN secrets TEXT NOT NULL DEFAULT '[]';

CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    -- Empty for the whole tenant, as skill is for every skill that is granted the name.
    user TEXT NOT NULL,
    skill TEXT NOT NULL,
    name TEXT NOT NULL,
    hosts TEXT NOT NULL,
    -- 'environment', 'keyring' or 'file'.
    key_source TEXT NOT NULL,
    -- A version byte, a nonce, and the ciphertext, which also authenticates the five columns before key_source.
    sealed BLOB NOT NULL,
    set_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, user, skill, name)
);

CREATE TABLE audit (
    tenant TEXT NOT NULL,
    seq INTEGER NOT NULL,
    event TEXT NOT NULL,
    -- SHA-256 of the last hash, or for the first event the tenant, then a line feed, then the event.
    hash TEXT NOT NULL,
    PRIMARY KEY (tenant, seq)
);

-- The end of each chain, so that events cut from there are missed.
CREATE TABLE audit_heads (
    tenant TEXT PRIMARY KEY,
    seq INTEGER NOT NULL,
    hash TEXT NOT NULL
);
