//! Sessions, and the extra packages that each has been given. A session is its user's alone.

use rusqlite::{OptionalExtension, TransactionBehavior, params};

use super::{Store, from_json, to_json};
use crate::error::Result;
use crate::host::now;
use crate::session::SessionInfo;

impl Store {
    /// False if the tenant has `most` already.
    pub async fn put_session(&self, id: String, skills: Option<Vec<String>>, most: u32) -> Result<bool> {
        let sql = "INSERT INTO sessions (tenant, id, created_at, used_at, user, skills)
            SELECT ?1, ?2, ?3, ?3, ?4, ?5 WHERE (SELECT count(*) FROM sessions WHERE tenant = ?1 AND id != ?2) < ?6
            ON CONFLICT (tenant, id) DO UPDATE SET used_at = ?3";
        let user = self.user.clone();
        self.with(move |db, tenant| {
            Ok(db.execute(
                sql,
                params![tenant, id, now(), user, skills.as_ref().map(to_json).transpose()?, most],
            )? == 1)
        })
        .await
    }

    /// When it was last used, and the only skills that it may use.
    pub async fn session(&self, id: String) -> Result<Option<(i64, Option<Vec<String>>)>> {
        let (sql, user) = (
            "SELECT used_at, coalesce(skills, 'null') FROM sessions WHERE tenant = ? AND user = ? AND id = ?",
            self.user.clone(),
        );
        self.with(move |db, tenant| {
            db.query_row(sql, [tenant, &user, &id], |row| Ok((row.get(0)?, from_json(row, 1)?))).optional()
        })
        .await
    }

    /// Marks the session as used now, and as holding this much.
    pub async fn touch_session(&self, id: String, bytes: Option<u64>) -> Result<()> {
        let sql = "UPDATE sessions SET used_at = ?1, bytes = coalesce(?4, bytes) WHERE tenant = ?2 AND id = ?3 AND (used_at != ?1 OR bytes != ?4)";
        self.with(move |db, tenant| {
            db.execute(sql, params![now(), tenant, id, bytes.map(|bytes| bytes as i64)]).map(drop)
        })
        .await
    }

    /// The most recently used first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let user = self.user.clone();
        self.with(move |db, tenant| {
            let sql = "SELECT id, created_at, used_at FROM sessions WHERE tenant = ? AND user = ? ORDER BY used_at DESC, rowid DESC";
            let read = |row: &rusqlite::Row<'_>| Ok(SessionInfo { session_id: row.get(0)?, created_at: row.get(1)?, used_at: row.get(2)? });
            db.prepare(sql)?.query_map([tenant, &user], read)?.collect()
        })
        .await
    }

    /// Of every tenant, each with its tenant.
    pub async fn idle_sessions(&self, since: i64) -> Result<Vec<(String, String)>> {
        self.with(move |db, _| {
            db.prepare("SELECT tenant, id FROM sessions WHERE used_at < ?")?
                .query_map([since], |row| row.try_into())?
                .collect()
        })
        .await
    }

    pub async fn remove_session(&self, id: String) -> Result<()> {
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute("DELETE FROM sessions WHERE tenant = ? AND id = ?", [tenant, &id])?;
            transaction
                .execute("DELETE FROM session_packages WHERE tenant = ? AND session_id = ?", [tenant, &id])?;
            transaction
                .execute("DELETE FROM grants WHERE tenant = ? AND scope = 'session:' || ?", [tenant, &id])?;
            transaction.commit()
        })
        .await
    }

    /// Each with the id of the skill that it is for.
    pub async fn session_packages(&self, id: String) -> Result<Vec<(String, String)>> {
        self.with(move |db, tenant| {
            let sql = "SELECT skill_id, requirement FROM session_packages WHERE tenant = ? AND session_id = ? ORDER BY name";
            db.prepare(sql)?.query_map([tenant, &id], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
        .await
    }

    /// Replaces any earlier requirement for the package `name`.
    pub async fn put_session_package(
        &self,
        id: String,
        skill_id: String,
        name: String,
        requirement: String,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO session_packages (tenant, session_id, skill_id, name, requirement) VALUES (?, ?, ?, ?, ?)";
        self.with(move |db, tenant| db.execute(sql, [tenant, &id, &skill_id, &name, &requirement]).map(drop))
            .await
    }
}
