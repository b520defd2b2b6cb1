//! Encrypted secrets.

use std::collections::BTreeSet;

use rusqlite::params;

use super::{Store, from_json, to_json};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct SecretRow {
    pub user: String,
    pub skill: String,
    pub name: String,
    pub hosts: BTreeSet<String>,
    pub key_source: String,
    pub sealed: Vec<u8>,
    pub set_at: i64,
}

impl Store {
    pub async fn put_secret(&self, secret: SecretRow) -> Result<()> {
        let SecretRow { user, skill, name, hosts, key_source, sealed, set_at } = secret;
        let sql = "INSERT OR REPLACE INTO secrets (tenant, user, skill, name, hosts, key_source, sealed, set_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.with(move |db, tenant| {
            db.execute(sql, params![tenant, user, skill, name, to_json(&hosts)?, key_source, sealed, set_at])
                .map(drop)
        })
        .await
    }

    /// The tenant's and the user's, by name; of one name, the most particular first.
    pub async fn secrets(&self) -> Result<Vec<SecretRow>> {
        let user = self.user.clone();
        self.with(move |db, tenant| {
            let sql = "SELECT user, skill, name, hosts, key_source, sealed, set_at FROM secrets WHERE tenant = ? AND user IN ('', ?) ORDER BY name, user DESC, skill DESC";
            let read = |row: &rusqlite::Row<'_>| {
                Ok(SecretRow { user: row.get(0)?, skill: row.get(1)?, name: row.get(2)?, hosts: from_json(row, 3)?, key_source: row.get(4)?, sealed: row.get(5)?, set_at: row.get(6)? })
            };
            db.prepare(sql)?.query_map([tenant, &user], read)?.collect()
        })
        .await
    }

    pub async fn remove_secret(&self, secret: SecretRow) -> Result<()> {
        let sql = "DELETE FROM secrets WHERE tenant = ? AND user = ? AND skill = ? AND name = ?";
        self.with(move |db, tenant| {
            db.execute(sql, [tenant, &secret.user, &secret.skill, &secret.name]).map(drop)
        })
        .await
    }
}
