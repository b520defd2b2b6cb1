//! What only a shared database has: which replicas are alive, and whose turn it is in a session.

use std::collections::HashMap;

use super::Store;
use crate::error::Result;

impl Store {
    /// Returns each server's count of beats.
    pub async fn beat(&self, server: String) -> Result<HashMap<String, i64>> {
        self.write(move |db, _| {
            db.execute("INSERT INTO servers (id, beats) VALUES (?, 0) ON CONFLICT (id) DO UPDATE SET beats = servers.beats + 1", &[&server])?;
            db.all("SELECT id, beats FROM servers", &[], |row| Ok((row.text()?, row.integer()?))).map(HashMap::from_iter)
        })
        .await
    }

    /// Returns how many are left.
    pub async fn forget_server(&self, server: String) -> Result<i64> {
        self.write(move |db, _| {
            db.execute("DELETE FROM servers WHERE id = ?", &[&server])?;
            db.number("SELECT count(*) FROM servers", &[])
        })
        .await
    }

    /// Those that still have runs going.
    pub async fn forgotten_servers(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT server FROM runs WHERE server IS NOT NULL AND server NOT IN (SELECT id FROM servers)";
        self.read(move |db, _| db.all(sql, &[], super::sql::Row::text)).await
    }

    /// Puts a run at the end of its session's line, where it stays until it has ended.
    pub async fn line_up(&self, run: String, session: String) -> Result<()> {
        let sql = "UPDATE runs SET session_id = ?, ticket = nextval('tickets') WHERE tenant = ? AND id = ?";
        self.write(move |db, tenant| db.execute(sql, &[&session, &tenant, &run]).map(drop)).await
    }

    /// How many of a session's runs are going or waiting, before this one or at all.
    pub async fn in_line(&self, session: String, before: Option<String>) -> Result<i64> {
        let sql = "SELECT count(*) FROM runs WHERE tenant = ?1 AND session_id = ?2 AND server IS NOT NULL
            AND (?3 IS NULL OR ticket < (SELECT ticket FROM runs WHERE tenant = ?1 AND id = ?3))";
        self.read(move |db, tenant| db.number(sql, &[&tenant, &session, &before])).await
    }
}
