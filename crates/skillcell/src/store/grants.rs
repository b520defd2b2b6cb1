//! Stored approvals.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use skillcell_format::FileIndex;

use super::{Store, from_json, to_json};
use crate::approval::Access;
use crate::error::Result;

const COLUMNS: &str = "digest, scope, skill_id, skill_name, packages, granted_at, hosts, secrets";

#[derive(Clone, Debug)]
pub(crate) struct GrantRow {
    pub digest: String,
    pub scope: String,
    pub skill_id: String,
    pub skill_name: String,
    pub packages: BTreeSet<String>,
    pub granted_at: i64,
    pub access: Access,
}

fn read(row: &Row<'_>) -> rusqlite::Result<GrantRow> {
    Ok(GrantRow {
        digest: row.get(0)?,
        scope: row.get(1)?,
        skill_id: row.get(2)?,
        skill_name: row.get(3)?,
        packages: from_json(row, 4)?,
        granted_at: row.get(5)?,
        access: Access { hosts: from_json(row, 6)?, secrets: from_json(row, 7)? },
    })
}

/// Adds to any grant with the same digest and scope. Must run in a transaction.
pub(super) fn put(
    db: &Connection,
    tenant: &str,
    mut grant: GrantRow,
    files: &FileIndex,
) -> rusqlite::Result<GrantRow> {
    let sql = format!("DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ? RETURNING {COLUMNS}");
    if let Some(earlier) = db.query_row(&sql, params![tenant, grant.digest, grant.scope], read).optional()? {
        grant.packages.extend(earlier.packages);
        grant.access = grant.access.and(&earlier.access);
    }
    let GrantRow { digest, scope, skill_id, skill_name, packages, granted_at, access } = &grant;
    db.execute(
        &format!("INSERT INTO grants (tenant, files, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"),
        params![
            tenant,
            to_json(files)?,
            digest,
            scope,
            skill_id,
            skill_name,
            to_json(packages)?,
            granted_at,
            to_json(&access.hosts)?,
            to_json(&access.secrets)?
        ],
    )?;
    Ok(grant)
}

impl Store {
    pub async fn put_grant(&self, grant: GrantRow, files: FileIndex) -> Result<GrantRow> {
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let grant = put(&transaction, tenant, grant, &files)?;
            transaction.commit().map(|()| grant)
        })
        .await
    }

    pub async fn grants(&self) -> Result<Vec<GrantRow>> {
        self.with(|db, tenant| {
            let sql = format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? ORDER BY skill_name, rowid");
            db.prepare(&sql)?.query_map([tenant], read)?.collect()
        })
        .await
    }

    pub async fn grants_for(&self, digest: String) -> Result<Vec<GrantRow>> {
        self.with(move |db, tenant| {
            let sql = format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? AND digest = ?");
            db.prepare(&sql)?.query_map([tenant, &digest], read)?.collect()
        })
        .await
    }

    /// The latest grant for the skill with this id, or failing that for one of its name.
    pub async fn last_grant(&self, id: String, name: String) -> Result<Option<(GrantRow, FileIndex)>> {
        self.with(move |db, tenant| {
            let sql = format!(
                "SELECT {COLUMNS}, files FROM grants WHERE tenant = ?1 AND (skill_id = ?2 OR skill_name = ?3)
                 ORDER BY skill_id = ?2 DESC, rowid DESC LIMIT 1"
            );
            db.query_row(&sql, [tenant, &id, &name], |row| Ok((read(row)?, from_json(row, 8)?))).optional()
        })
        .await
    }

    /// Removes these grants and requests together.
    pub async fn remove_grants(&self, grants: Vec<GrantRow>, requests: Vec<String>) -> Result<()> {
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for grant in grants {
                let sql = "DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ?";
                transaction.execute(sql, [tenant, &grant.digest, &grant.scope])?;
            }
            for id in requests {
                transaction.execute("DELETE FROM requests WHERE tenant = ? AND id = ?", [tenant, &id])?;
            }
            transaction.commit()
        })
        .await
    }
}
