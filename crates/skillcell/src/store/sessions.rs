//! Sessions, their extra packages, and where their files are in the bucket. A session is its user's alone.

use super::Store;
use super::sql::{Row, json};
use crate::error::Result;
use crate::host::now;
use crate::records::SessionInfo;

impl Store {
    /// False if the tenant has `most` already.
    pub async fn put_session(&self, id: String, skills: Option<Vec<String>>, most: u32) -> Result<bool> {
        let sql = r#"INSERT INTO sessions (tenant, id, created_at, used_at, "user", skills)
            SELECT ?1, ?2, ?3, ?3, ?4, ?5 WHERE (SELECT count(*) FROM sessions WHERE tenant = ?1 AND id != ?2) < ?6
            ON CONFLICT (tenant, id) DO UPDATE SET used_at = ?3"#;
        let user = self.user.to_string();
        self.write(move |db, tenant| {
            let skills = skills.as_ref().map(json).transpose()?;
            Ok(db.execute(sql, &[&tenant, &id, &now(), &user, &skills, &i64::from(most)])? == 1)
        })
        .await
    }

    /// When it was last used, and the only skills that it may use.
    pub async fn session(&self, id: String) -> Result<Option<(i64, Option<Vec<String>>)>> {
        let (sql, user) = (
            r#"SELECT used_at, skills FROM sessions WHERE tenant = ? AND "user" = ? AND id = ?"#,
            self.user.to_string(),
        );
        self.read(move |db, tenant| {
            db.first(sql, &[&tenant, &user, &id], |row| Ok((row.integer()?, row.json()?)))
        })
        .await
    }

    /// Marks the session as used now, and as holding this much.
    pub async fn touch_session(&self, id: String, bytes: Option<u64>) -> Result<()> {
        let sql = "UPDATE sessions SET used_at = ?1, bytes = coalesce(?4, bytes) WHERE tenant = ?2 AND id = ?3 AND (used_at != ?1 OR bytes != ?4)";
        self.without_flush()
            .write(move |db, tenant| {
                db.execute(sql, &[&now(), &tenant, &id, &bytes.map(|bytes| bytes as i64)]).map(drop)
            })
            .await
    }

    /// Of all the tenant's users.
    pub async fn count_sessions(&self) -> Result<i64> {
        self.read(|db, tenant| db.number("SELECT count(*) FROM sessions WHERE tenant = ?", &[&tenant])).await
    }

    /// The most recently used first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let sql = r#"SELECT id, created_at, used_at FROM sessions WHERE tenant = ? AND "user" = ? ORDER BY used_at DESC, rowid DESC"#;
        let read = |row: &mut Row| {
            Ok(SessionInfo { session_id: row.text()?, created_at: row.integer()?, used_at: row.integer()? })
        };
        let user = self.user.to_string();
        self.read(move |db, tenant| db.all(sql, &[&tenant, &user], read)).await
    }

    /// Of every tenant, each with its tenant.
    pub async fn idle_sessions(&self, since: i64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT tenant, id FROM sessions WHERE used_at < ?";
        self.read(move |db, _| db.all(sql, &[&since], |row| Ok((row.text()?, row.text()?)))).await
    }

    pub async fn remove_session(&self, id: String) -> Result<()> {
        let statements = [
            "DELETE FROM sessions WHERE tenant = ? AND id = ?",
            "DELETE FROM session_packages WHERE tenant = ? AND session_id = ?",
            "DELETE FROM manifests WHERE tenant = ? AND session_id = ?",
            "DELETE FROM grants WHERE tenant = ? AND scope = 'session:' || ?",
        ];
        self.write(move |db, tenant| {
            statements.iter().try_for_each(|sql| db.execute(sql, &[&tenant, &id]).map(drop))
        })
        .await
    }

    /// Each with the id of the skill that it is for.
    pub async fn session_packages(&self, id: String) -> Result<Vec<(String, String)>> {
        let sql = "SELECT skill_id, requirement FROM session_packages WHERE tenant = ? AND session_id = ? ORDER BY name";
        self.read(move |db, tenant| db.all(sql, &[&tenant, &id], |row| Ok((row.text()?, row.text()?)))).await
    }

    /// Replaces any earlier requirement for the package `name`.
    pub async fn put_session_package(
        &self,
        id: String,
        skill_id: String,
        name: String,
        requirement: String,
    ) -> Result<()> {
        let sql = "INSERT INTO session_packages (tenant, session_id, skill_id, name, requirement) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (tenant, session_id, skill_id, name) DO UPDATE SET requirement = ?5";
        self.write(move |db, tenant| {
            db.execute(sql, &[&tenant, &id, &skill_id, &name, &requirement]).map(drop)
        })
        .await
    }

    /// With its version. The `known` one comes without its bytes.
    pub async fn manifest(&self, id: String, known: i64) -> Result<Option<(i64, Vec<u8>)>> {
        let sql = "SELECT version, CASE WHEN version = ? THEN ? ELSE manifest END FROM manifests WHERE tenant = ? AND session_id = ?";
        self.read(move |db, tenant| {
            db.first(sql, &[&known, &Vec::new(), &tenant, &id], |row| Ok((row.integer()?, row.bytes()?)))
        })
        .await
    }

    pub async fn remove_manifest(&self, id: String) -> Result<()> {
        let sql = "DELETE FROM manifests WHERE tenant = ? AND session_id = ?";
        self.write(move |db, tenant| db.execute(sql, &[&tenant, &id]).map(drop)).await
    }

    /// Stores it as `version` if the stored one is still `replaced`. `None` if the session is gone, or if it
    /// is for a run that other servers have marked as interrupted, since later changes may have been acknowledged.
    pub async fn put_manifest(
        &self,
        id: String,
        run: Option<String>,
        replaced: i64,
        version: i64,
        manifest: Vec<u8>,
    ) -> Result<Option<bool>> {
        self.write(move |db, tenant| {
            let sql = "SELECT count(*) FROM sessions WHERE tenant = ?1 AND id = ?2
                AND NOT EXISTS (SELECT 1 FROM runs WHERE tenant = ?1 AND id = ?3 AND server IS NULL)";
            if db.number(sql, &[&tenant, &id, &run])? == 0 {
                return Ok(None);
            }
            let sql = "INSERT INTO manifests (tenant, session_id, version, manifest) VALUES (?1, ?2, ?3, ?4)
                ON CONFLICT (tenant, session_id) DO UPDATE SET version = ?3, manifest = ?4 WHERE manifests.version = ?5";
            Ok(Some(db.execute(sql, &[&tenant, &id, &version, &manifest, &replaced])? == 1))
        })
        .await
    }
}
