//! Stored approvals.

use std::collections::BTreeSet;

use skillcell_format::FileIndex;

use super::Store;
use super::sql::{Db, Outcome, Row, json};
use crate::access::Access;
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

fn read(row: &mut Row) -> Outcome<GrantRow> {
    Ok(GrantRow {
        digest: row.text()?,
        scope: row.text()?,
        skill_id: row.text()?,
        skill_name: row.text()?,
        packages: row.json()?,
        granted_at: row.integer()?,
        access: Access { hosts: row.json()?, secrets: row.json()? },
    })
}

/// Adds to any grant with the same digest and scope. Must run in a transaction.
pub(super) fn put(db: &dyn Db, tenant: &str, mut grant: GrantRow, files: &FileIndex) -> Outcome<GrantRow> {
    let sql = format!("DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ? RETURNING {COLUMNS}");
    if let Some(earlier) = db.first(&sql, &[&tenant, &grant.digest, &grant.scope], read)? {
        grant.packages.extend(earlier.packages);
        grant.access = grant.access.and(&earlier.access);
    }
    let GrantRow { digest, scope, skill_id, skill_name, packages, granted_at, access } = &grant;
    let [files, packages, hosts, secrets] =
        [json(files)?, json(packages)?, json(&access.hosts)?, json(&access.secrets)?];
    db.execute(
        &format!("INSERT INTO grants (tenant, files, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"),
        &[&tenant, &files, digest, scope, skill_id, skill_name, &packages, granted_at, &hosts, &secrets],
    )?;
    Ok(grant)
}

impl Store {
    pub async fn put_grant(&self, grant: GrantRow, files: FileIndex) -> Result<GrantRow> {
        self.write(move |db, tenant| put(db, tenant, grant.clone(), &files)).await
    }

    pub async fn grants(&self) -> Result<Vec<GrantRow>> {
        let sql = format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? ORDER BY skill_name, rowid");
        self.read(move |db, tenant| db.all(&sql, &[&tenant], read)).await
    }

    pub async fn grants_for(&self, digest: String) -> Result<Vec<GrantRow>> {
        let sql = format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? AND digest = ?");
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &digest], read)).await
    }

    /// The latest grant for the skill with this id, or failing that for one of its name.
    pub async fn last_grant(&self, id: String, name: String) -> Result<Option<(GrantRow, FileIndex)>> {
        let sql = format!(
            "SELECT {COLUMNS}, files FROM grants WHERE tenant = ?1 AND (skill_id = ?2 OR skill_name = ?3)
             ORDER BY skill_id = ?2 DESC, rowid DESC LIMIT 1"
        );
        self.read(move |db, tenant| {
            db.first(&sql, &[&tenant, &id, &name], |row| Ok((read(row)?, row.json()?)))
        })
        .await
    }

    /// Removes these grants and requests together.
    pub async fn remove_grants(&self, grants: Vec<GrantRow>, requests: Vec<String>) -> Result<()> {
        self.write(move |db, tenant| {
            for grant in &grants {
                let sql = "DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ?";
                db.execute(sql, &[&tenant, &grant.digest, &grant.scope])?;
            }
            requests.iter().try_for_each(|id| {
                db.execute("DELETE FROM requests WHERE tenant = ? AND id = ?", &[&tenant, id]).map(drop)
            })
        })
        .await
    }
}
