-- The ports and folders that a grant opens on the user's machine.
ALTER TABLE grants ADD COLUMN local_access TEXT NOT NULL DEFAULT '{}';
