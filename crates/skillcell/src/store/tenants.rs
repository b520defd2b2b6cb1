//! What a server keeps for its tenants: tokens, policies and uploaded skills.

use serde_json::{Map, Value};

use super::Store;
use super::sql::{Outcome, Row, json};
use crate::error::Result;
use crate::host::now;
use crate::records::{TenantPolicy, Token, Version};

const TOKEN_COLUMNS: &str = r#"id, tenant, "user", role, created_at, expires_at"#;
const POLICY: &str = "SELECT policy FROM policies WHERE tenant = ?";

fn token(row: &mut Row) -> Outcome<Token> {
    Ok(Token {
        id: row.text()?,
        tenant: row.text()?,
        user: row.text()?,
        role: row.json()?,
        created_at: row.integer()?,
        expires_at: row.maybe_integer()?,
    })
}

impl Store {
    pub async fn put_token(
        &self,
        Token { id, tenant, user, role, created_at, expires_at }: Token,
        hash: String,
    ) -> Result<()> {
        let sql = format!("INSERT INTO tokens ({TOKEN_COLUMNS}, hash) VALUES (?, ?, ?, ?, ?, ?, ?)");
        self.write(move |db, _| {
            db.execute(&sql, &[&id, &tenant, &user, &json(&role)?, &created_at, &expires_at, &hash]).map(drop)
        })
        .await
    }

    /// Unless it has expired.
    pub async fn token(&self, hash: String) -> Result<Option<Token>> {
        let sql =
            format!("SELECT {TOKEN_COLUMNS} FROM tokens WHERE hash = ? AND coalesce(expires_at > ?, TRUE)");
        self.read(move |db, _| db.first(&sql, &[&hash, &now()], token)).await
    }

    /// Of every tenant.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.read(|db, _| {
            db.all(&format!("SELECT {TOKEN_COLUMNS} FROM tokens ORDER BY tenant, rowid"), &[], token)
        })
        .await
    }

    pub async fn remove_token(&self, id: String) -> Result<()> {
        self.write(move |db, tenant| {
            db.execute("DELETE FROM tokens WHERE tenant = ? AND id = ?", &[&tenant, &id]).map(drop)
        })
        .await
    }

    pub async fn policy(&self) -> Result<TenantPolicy> {
        self.read(|db, tenant| Ok(db.first(POLICY, &[&tenant], Row::json)?.unwrap_or_default())).await
    }

    /// Replaces these fields. If scripts are then off, the tenant's runs are cancelled, on every server.
    pub async fn change_policy(&self, fields: Map<String, Value>) -> Result<()> {
        self.write(move |db, tenant| {
            let mut policy: Map<String, Value> = db.first(POLICY, &[&tenant], Row::json)?.unwrap_or_default();
            policy.extend(fields.clone());
            let policy: TenantPolicy = serde_json::from_value(policy.into())?;
            let sql = "INSERT INTO policies (tenant, policy) VALUES (?1, ?2) ON CONFLICT (tenant) DO UPDATE SET policy = ?2";
            db.execute(sql, &[&tenant, &json(&policy)?])?;
            if !policy.is_enabled() {
                db.execute("UPDATE runs SET is_cancelled = 1 WHERE tenant = ? AND server IS NOT NULL", &[&tenant])?;
            }
            Ok(())
        })
        .await
    }

    /// It becomes the latest, even if it was there.
    pub async fn put_upload(&self, Version { name, digest, bytes, uploaded_at }: Version) -> Result<()> {
        self.write(move |db, tenant| {
            db.execute(
                "DELETE FROM uploads WHERE tenant = ? AND name = ? AND digest = ?",
                &[&tenant, &name, &digest],
            )?;
            let sql = "INSERT INTO uploads (tenant, name, digest, bytes, uploaded_at) VALUES (?, ?, ?, ?, ?)";
            db.execute(sql, &[&tenant, &name, &digest, &(bytes as i64), &uploaded_at]).map(drop)
        })
        .await
    }

    /// The latest first.
    pub async fn uploads(&self) -> Result<Vec<Version>> {
        let sql = "SELECT name, digest, bytes, uploaded_at FROM uploads WHERE tenant = ? ORDER BY rowid DESC";
        let read = |row: &mut Row| {
            Ok(Version {
                name: row.text()?,
                digest: row.text()?,
                bytes: row.integer()? as u64,
                uploaded_at: row.integer()?,
            })
        };
        self.read(move |db, tenant| db.all(sql, &[&tenant], read)).await
    }

    /// The name and digest of each skill's version in use, the latest first.
    pub async fn latest_uploads(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT name, digest FROM uploads WHERE tenant = ?1
            AND rowid IN (SELECT max(rowid) FROM uploads WHERE tenant = ?1 GROUP BY name) ORDER BY rowid DESC";
        self.read(move |db, tenant| db.all(sql, &[&tenant], |row| Ok((row.text()?, row.text()?)))).await
    }

    pub async fn remove_uploads(&self, name: String) -> Result<()> {
        self.write(move |db, tenant| {
            db.execute("DELETE FROM uploads WHERE tenant = ? AND name = ?", &[&tenant, &name]).map(drop)
        })
        .await
    }

    /// In sessions and uploaded skills.
    pub async fn bytes_used(&self) -> Result<u64> {
        let sql = "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT)
            FROM (SELECT bytes FROM sessions WHERE tenant = ?1 UNION ALL SELECT bytes FROM uploads WHERE tenant = ?1) AS stored";
        self.read(move |db, tenant| Ok(db.number(sql, &[&tenant])? as u64)).await
    }
}
