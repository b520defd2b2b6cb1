//! Encrypted secrets.

use std::collections::BTreeSet;

use super::Store;
use super::sql::{Outcome, Row, json};
use crate::error::Result;
use crate::records::KeySource;

const COLUMNS: &str = r#""user", skill, name, hosts, key_source, sealed, set_at"#;

/// An encrypted secret as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct SecretRow {
    pub user: String,
    pub skill: String,
    pub name: String,
    pub hosts: BTreeSet<String>,
    pub key_source: KeySource,
    pub sealed: Vec<u8>,
    pub set_at: i64,
}

fn read(row: &mut Row) -> Outcome<SecretRow> {
    Ok(SecretRow {
        user: row.text()?,
        skill: row.text()?,
        name: row.text()?,
        hosts: row.json()?,
        key_source: row.text()?.into(),
        sealed: row.bytes()?,
        set_at: row.integer()?,
    })
}

impl Store {
    pub async fn put_secret(&self, secret: SecretRow) -> Result<()> {
        let SecretRow { user, skill, name, hosts, key_source, sealed, set_at } = secret;
        let sql = format!(
            r#"INSERT INTO secrets (tenant, {COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT (tenant, "user", skill, name) DO UPDATE SET hosts = ?5, key_source = ?6, sealed = ?7, set_at = ?8"#
        );
        self.write(move |db, tenant| {
            db.execute(
                &sql,
                &[&tenant, &user, &skill, &name, &json(&hosts)?, &key_source.to_string(), &sealed, &set_at],
            )
            .map(drop)
        })
        .await
    }

    /// The tenant's and the user's, by name; of one name, the most particular first. `sealed` is left empty.
    pub async fn secrets(&self) -> Result<Vec<SecretRow>> {
        let sql = format!(
            r#"SELECT {} FROM secrets WHERE tenant = ? AND "user" IN ('', ?) ORDER BY name, "user" DESC, skill DESC"#,
            COLUMNS.replace("sealed", "?")
        );
        let user = self.user.to_string();
        self.read(move |db, tenant| db.all(&sql, &[&Vec::new(), &tenant, &user], read)).await
    }

    /// One that was listed, as it is now and with its sealed value.
    pub async fn sealed_secret(&self, listed: SecretRow) -> Result<Option<SecretRow>> {
        let sql = format!(
            r#"SELECT {COLUMNS} FROM secrets WHERE tenant = ? AND "user" = ? AND skill = ? AND name = ?"#
        );
        self.read(move |db, tenant| {
            db.first(&sql, &[&tenant, &listed.user, &listed.skill, &listed.name], read)
        })
        .await
    }

    pub async fn remove_secret(&self, secret: SecretRow) -> Result<()> {
        let sql = r#"DELETE FROM secrets WHERE tenant = ? AND "user" = ? AND skill = ? AND name = ?"#;
        self.write(move |db, tenant| {
            db.execute(sql, &[&tenant, &secret.user, &secret.skill, &secret.name]).map(drop)
        })
        .await
    }
}
