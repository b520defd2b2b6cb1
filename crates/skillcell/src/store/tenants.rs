//! What a server keeps for its tenants: tokens, policies and uploaded skills.

use rusqlite::{OptionalExtension, Row, params};

use super::{Store, from_json, to_json};
use crate::error::Result;
use crate::host::now;
use crate::service::{TenantPolicy, Token, Version};

const TOKEN_COLUMNS: &str = "id, tenant, user, role, created_at, expires_at";

fn token(row: &Row<'_>) -> rusqlite::Result<Token> {
    Ok(Token {
        id: row.get(0)?,
        tenant: row.get(1)?,
        user: row.get(2)?,
        role: from_json(row, 3)?,
        created_at: row.get(4)?,
        expires_at: row.get(5)?,
    })
}

impl Store {
    pub async fn put_token(
        &self,
        Token { id, tenant, user, role, created_at, expires_at }: Token,
        hash: String,
    ) -> Result<()> {
        let sql = format!("INSERT INTO tokens ({TOKEN_COLUMNS}, hash) VALUES (?, ?, ?, ?, ?, ?, ?)");
        self.with(move |db, _| {
            db.execute(&sql, params![id, tenant, user, to_json(&role)?, created_at, expires_at, hash])
                .map(drop)
        })
        .await
    }

    /// Unless it has expired.
    pub async fn token(&self, hash: String) -> Result<Option<Token>> {
        let sql =
            format!("SELECT {TOKEN_COLUMNS} FROM tokens WHERE hash = ? AND coalesce(expires_at > ?, TRUE)");
        self.with(move |db, _| db.query_row(&sql, params![hash, now()], token).optional()).await
    }

    /// Of every tenant.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.with(|db, _| {
            db.prepare(&format!("SELECT {TOKEN_COLUMNS} FROM tokens ORDER BY tenant, rowid"))?
                .query_map([], token)?
                .collect()
        })
        .await
    }

    pub async fn remove_token(&self, id: String) -> Result<()> {
        self.with(move |db, tenant| {
            db.execute("DELETE FROM tokens WHERE tenant = ? AND id = ?", [tenant, &id]).map(drop)
        })
        .await
    }

    pub async fn policy(&self) -> Result<TenantPolicy> {
        let sql = "SELECT policy FROM policies WHERE tenant = ?";
        self.with(|db, tenant| {
            Ok(db.query_row(sql, [tenant], |row| from_json(row, 0)).optional()?.unwrap_or_default())
        })
        .await
    }

    pub async fn put_policy(&self, policy: TenantPolicy) -> Result<()> {
        self.with(move |db, tenant| {
            db.execute(
                "INSERT OR REPLACE INTO policies (tenant, policy) VALUES (?, ?)",
                [tenant, &to_json(&policy)?],
            )
            .map(drop)
        })
        .await
    }

    pub async fn put_upload(&self, Version { name, digest, bytes, uploaded_at }: Version) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO uploads (tenant, name, digest, bytes, uploaded_at) VALUES (?, ?, ?, ?, ?)";
        self.with(move |db, tenant| {
            db.execute(sql, params![tenant, name, digest, bytes as i64, uploaded_at]).map(drop)
        })
        .await
    }

    /// The latest first.
    pub async fn uploads(&self) -> Result<Vec<Version>> {
        self.with(|db, tenant| {
            let read = |row: &Row<'_>| {
                Ok(Version {
                    name: row.get(0)?,
                    digest: row.get(1)?,
                    bytes: row.get::<_, i64>(2)? as u64,
                    uploaded_at: row.get(3)?,
                })
            };
            db.prepare(
                "SELECT name, digest, bytes, uploaded_at FROM uploads WHERE tenant = ? ORDER BY rowid DESC",
            )?
            .query_map([tenant], read)?
            .collect()
        })
        .await
    }

    pub async fn remove_uploads(&self, name: String) -> Result<()> {
        self.with(move |db, tenant| {
            db.execute("DELETE FROM uploads WHERE tenant = ? AND name = ?", [tenant, &name]).map(drop)
        })
        .await
    }

    /// In sessions and uploaded skills.
    pub async fn bytes_used(&self) -> Result<u64> {
        let sql = "SELECT (SELECT total(bytes) FROM sessions WHERE tenant = ?1) + (SELECT total(bytes) FROM uploads WHERE tenant = ?1)";
        self.with(|db, tenant| db.query_row(sql, [tenant], |row| Ok(row.get::<_, f64>(0)? as u64))).await
    }
}
