//! Stored approvals.

use std::collections::BTreeSet;

use skillcell_format::FileIndex;

use super::Store;
use super::sql::{Db, Outcome, Param, Row, json, page_end};
use crate::error::Result;
use crate::records::{Access, GrantScope, LocalAccess};

const COLUMNS: &str =
    "digest, scope, skill_id, skill_name, packages, granted_at, hosts, secrets, local_access";
/// About the size of a grant without its files.
const BYTES: &str = "200 + octet_length(packages) + octet_length(hosts) + octet_length(secrets)";

/// A grant as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct GrantRow {
    pub digest: String,
    pub scope: GrantScope,
    pub skill_id: String,
    pub skill_name: String,
    pub packages: BTreeSet<String>,
    pub granted_at: i64,
    pub access: Access,
}

impl GrantRow {
    pub fn with(mut self, local: LocalAccess) -> Self {
        self.access.local = local;
        self
    }

    fn add(&mut self, other: Self) {
        self.packages.extend(other.packages);
        self.access = self.access.union(&other.access);
    }
}

fn read(row: &mut Row) -> Outcome<GrantRow> {
    Ok(GrantRow {
        digest: row.text()?,
        scope: row.text()?.into(),
        skill_id: row.text()?,
        skill_name: row.text()?,
        packages: row.json()?,
        granted_at: row.integer()?,
        access: Access { hosts: row.json()?, secrets: row.json()?, local: row.json()? },
    })
}

/// Adds to any grant with the same digest and scope. Must run in a transaction.
pub(super) fn put(db: &dyn Db, tenant: &str, mut grant: GrantRow, files: &FileIndex) -> Outcome<GrantRow> {
    let sql = format!("DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ? RETURNING {COLUMNS}");
    if let Some(earlier) = db.first(&sql, &[&tenant, &grant.digest, &grant.scope.to_string()], read)? {
        grant.add(earlier);
    }
    let GrantRow { digest, scope, skill_id, skill_name, packages, granted_at, access } = &grant;
    let [files, packages, hosts, secrets, local] =
        [json(files)?, json(packages)?, json(&access.hosts)?, json(&access.secrets)?, json(&access.local)?];
    db.execute(
        &format!("INSERT INTO grants (tenant, files, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"),
        &[
            &tenant,
            &files,
            digest,
            &scope.to_string(),
            skill_id,
            skill_name,
            &packages,
            granted_at,
            &hosts,
            &secrets,
            &local,
        ],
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

    /// A page of grants in the order of their skill, digest and scope, and the three after which the next starts.
    pub async fn grants_after(
        &self,
        after: [String; 3],
        limit: u32,
    ) -> Result<(Vec<GrantRow>, Option<[String; 3]>)> {
        self.read(move |db, tenant| {
            let ([name, digest, scope], key) = (&after, "skill_name, digest, scope");
            // Three empty texts come before every grant, since each has a scope.
            let later = format!("FROM grants WHERE tenant = ? AND ({key}) > (?, ?, ?)");
            let sql = format!("SELECT {key}, CAST({BYTES} AS BIGINT) {later} ORDER BY {key} LIMIT ?");
            let sized = db.all(&sql, &[&tenant, name, digest, scope, &(i64::from(limit) + 1)], |row| {
                Ok(([row.text()?, row.text()?, row.text()?], row.integer()?))
            })?;
            let Some((last, has_more)) = page_end(sized, limit) else { return Ok((Vec::new(), None)) };
            let sql = format!("SELECT {COLUMNS} {later} AND ({key}) <= (?, ?, ?) ORDER BY {key}");
            let rows = db.all(&sql, &[&tenant, name, digest, scope, &last[0], &last[1], &last[2]], read)?;
            Ok((rows, has_more.then_some(last)))
        })
        .await
    }

    /// With a `scope`, only the grants that hold in it.
    pub async fn grants_for(&self, digest: String, scope: Option<GrantScope>) -> Result<Vec<GrantRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM grants WHERE tenant = ?1 AND digest = ?2 AND (?3 IS NULL OR scope IN (?3, ?4))"
        );
        let (one, other) = (scope.map(|scope| scope.to_string()), GrantScope::Anywhere.to_string());
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &digest, &one, &other], read)).await
    }

    /// About how large `grant` would be once it is stored, and how large all the tenant's grants would be.
    pub async fn grant_bytes_with(&self, grant: GrantRow) -> Result<(i64, i64)> {
        self.read(move |db, tenant| {
            let (mut merged, same) = (grant.clone(), "digest = ? AND scope = ?");
            let values: [&dyn Param; 3] = [&tenant, &grant.digest, &grant.scope.to_string()];
            if let Some(earlier) = db.first(&format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? AND {same}"), &values, read)? {
                merged.add(earlier);
            }
            let own = json(&(&merged.packages, &merged.access))?.len() as i64;
            let sql = format!("SELECT CAST(coalesce(sum({BYTES}), 0) AS BIGINT) FROM grants WHERE tenant = ? AND NOT ({same})");
            Ok((own, own + db.number(&sql, &values)?))
        })
        .await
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
                db.execute(sql, &[&tenant, &grant.digest, &grant.scope.to_string()])?;
            }
            requests.iter().try_for_each(|id| {
                db.execute("DELETE FROM requests WHERE tenant = ? AND id = ?", &[&tenant, id]).map(drop)
            })
        })
        .await
    }
}
