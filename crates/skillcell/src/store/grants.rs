//! Stored approvals.

use std::collections::BTreeSet;

use skillcell_format::FileIndex;

use super::sql::{Db, Outcome, Param, Row, json, page_end};
use super::{Store, Verdict, answers, requests};
use crate::error::Result;
use crate::host::now;
use crate::records::{Access, ApprovalRequest, GrantScope, LocalAccess};

const COLUMNS: &str = r#"coalesce(limited_digest, digest), scope, skill_id, skill_name, packages, granted_at, hosts,
    secrets, local_access, "user", expires_at, granted_by"#;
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
    /// The only user for whom it holds.
    pub user: Option<String>,
    pub expires_at: Option<i64>,
    pub granted_by: Option<String>,
}

impl GrantRow {
    pub fn with(mut self, local: LocalAccess) -> Self {
        self.access.local = local;
        self
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= now())
    }

    pub fn is_for(&self, user: Option<&str>) -> bool {
        self.user.is_none() || self.user.as_deref() == user
    }

    /// Whether a request would get all that it asks for in this scope.
    pub(super) fn covers(&self, request: &ApprovalRequest, scope: &GrantScope) -> bool {
        let is_in_scope = [scope, &GrantScope::Anywhere].contains(&&self.scope)
            || *scope == GrantScope::Managed && !self.digest.is_empty();
        let wanted = Access { local: request.offer.clone(), ..request.access() };
        request.digest.as_deref().unwrap_or_default() == self.digest
            && is_in_scope
            && self.is_for(request.user.as_deref())
            && request.packages.iter().all(|package| self.packages.contains(package))
            && wanted.without(&self.access) == Access::default()
    }

    pub fn is_limited(&self) -> bool {
        self.user.is_some() || self.expires_at.is_some()
    }

    /// What the column `digest` has. Grants with other limits are never merged.
    fn key(&self) -> String {
        if !self.is_limited() {
            return self.digest.clone();
        }
        let (user, end) = (self.user.as_deref().unwrap_or_default(), self.expires_at.unwrap_or_default());
        format!("{} for {user} until {end}", self.digest)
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
        user: row.maybe_text()?,
        expires_at: row.maybe_integer()?,
        granted_by: row.maybe_text()?,
    })
}

/// Adds to any grant with the same key and scope, and answers the requests that it then covers. Must run in a transaction.
pub(super) fn put(db: &dyn Db, store: &Store, mut grant: GrantRow, files: &FileIndex) -> Outcome<GrantRow> {
    let (tenant, key) = (store.tenant(), grant.key());
    // A skill's last grant stays after its time, to show what has changed since.
    let sql = "DELETE FROM grants WHERE tenant = ? AND skill_id = ? AND expires_at <= ?";
    db.execute(sql, &[&tenant, &grant.skill_id, &now()])?;
    let sql = format!("DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ? RETURNING {COLUMNS}");
    if let Some(earlier) = db.first(&sql, &[&tenant, &key, &grant.scope.to_string()], read)? {
        grant.add(earlier);
    }
    insert(db, tenant, &grant, files)?;
    let verdict = Verdict::approved("A grant covers it.", grant.granted_by.as_deref().unwrap_or_default());
    requests::answer_covered(db, store, &grant, &verdict).map(|()| grant)
}

fn insert(db: &dyn Db, tenant: &str, grant: &GrantRow, files: &FileIndex) -> Outcome<u64> {
    let GrantRow { skill_id, skill_name, packages, granted_at, access, user, expires_at, granted_by, .. } =
        grant;
    let [files, packages, hosts, secrets, local] =
        [json(files)?, json(packages)?, json(&access.hosts)?, json(&access.secrets)?, json(&access.local)?];
    let (key, limited_digest) = (grant.key(), grant.is_limited().then(|| grant.digest.clone()));
    let sql = r#"INSERT INTO grants (tenant, digest, limited_digest, scope, skill_id, skill_name, files, packages, hosts,
        secrets, local_access, granted_at, granted_by, "user", expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"#;
    let names: [&dyn Param; 6] =
        [&tenant, &key, &limited_digest, &grant.scope.to_string(), skill_id, skill_name];
    let gives: [&dyn Param; 5] = [&files, &packages, &hosts, &secrets, &local];
    db.execute(sql, &[&names[..], &gives, &[granted_at, granted_by, user, expires_at]].concat())
}

impl Store {
    pub async fn put_grant(&self, grant: GrantRow, files: FileIndex) -> Result<GrantRow> {
        let store = self.clone();
        self.write(move |db, _| put(db, &store, grant.clone(), &files)).await
    }

    /// Those whose time is up too.
    pub async fn grants(&self) -> Result<Vec<GrantRow>> {
        let sql = format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? ORDER BY skill_name, rowid");
        self.read(move |db, tenant| db.all(&sql, &[&tenant], read)).await
    }

    /// A page of the grants that hold, in the order of their skill, digest and scope, and the three after which the next starts.
    pub async fn grants_after(
        &self,
        after: [String; 3],
        limit: u32,
    ) -> Result<(Vec<GrantRow>, Option<[String; 3]>)> {
        self.read(move |db, tenant| {
            let ([name, digest, scope], key) = (&after, "skill_name, digest, scope");
            // Three empty texts come before every grant, since each has a scope.
            let time = now();
            let later = format!(
                "FROM grants WHERE tenant = ? AND coalesce(expires_at > ?, TRUE) AND ({key}) > (?, ?, ?)"
            );
            let sql = format!("SELECT {key}, CAST({BYTES} AS BIGINT) {later} ORDER BY {key} LIMIT ?");
            let sized =
                db.all(&sql, &[&tenant, &time, name, digest, scope, &(i64::from(limit) + 1)], |row| {
                    Ok(([row.text()?, row.text()?, row.text()?], row.integer()?))
                })?;
            let Some((last, has_more)) = page_end(sized, limit) else { return Ok((Vec::new(), None)) };
            let sql = format!("SELECT {COLUMNS} {later} AND ({key}) <= (?, ?, ?) ORDER BY {key}");
            let rows =
                db.all(&sql, &[&tenant, &time, name, digest, scope, &last[0], &last[1], &last[2]], read)?;
            Ok((rows, has_more.then_some(last)))
        })
        .await
    }

    /// The grants that hold for this store's user now. With a `scope`, only those that hold in it.
    pub async fn grants_for(&self, digest: String, scope: Option<GrantScope>) -> Result<Vec<GrantRow>> {
        let select =
            format!("SELECT {COLUMNS} FROM grants WHERE tenant = ?1 AND (?3 IS NULL OR scope IN (?3, ?4))");
        let sql = format!(
            r#"{select} AND digest = ?2 UNION ALL
            {select} AND limited_digest = ?2 AND coalesce("user" = ?5, TRUE) AND coalesce(expires_at > ?6, TRUE)"#
        );
        let (one, other) = (scope.map(|scope| scope.to_string()), GrantScope::Anywhere.to_string());
        let user = self.user.to_string();
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &digest, &one, &other, &user, &now()], read))
            .await
    }

    /// About how large `grant` would be once it is stored, and how large all the tenant's grants would be.
    pub async fn grant_bytes_with(&self, grant: GrantRow) -> Result<(i64, i64)> {
        self.read(move |db, tenant| {
            let (mut merged, same) = (grant.clone(), "digest = ? AND scope = ?");
            let values: [&dyn Param; 3] = [&tenant, &grant.key(), &grant.scope.to_string()];
            if let Some(earlier) = db.first(&format!("SELECT {COLUMNS} FROM grants WHERE tenant = ? AND {same}"), &values, read)? {
                merged.add(earlier);
            }
            let own = json(&(&merged.packages, &merged.access))?.len() as i64;
            let sql = format!("SELECT CAST(coalesce(sum({BYTES}), 0) AS BIGINT) FROM grants WHERE tenant = ? AND NOT ({same})");
            Ok((own, own + db.number(&sql, &values)?))
        })
        .await
    }

    /// The latest grant for the skill with this id, or failing that for one of its name. One for this store's user
    /// comes before another user's.
    pub async fn last_grant(&self, id: String, name: String) -> Result<Option<(GrantRow, FileIndex)>> {
        let sql = format!(
            r#"SELECT {COLUMNS}, files FROM grants WHERE tenant = ?1 AND (skill_id = ?2 OR skill_name = ?3)
             ORDER BY skill_id = ?2 DESC, coalesce("user" = ?4, TRUE) DESC, rowid DESC LIMIT 1"#
        );
        let user = self.user.to_string();
        self.read(move |db, tenant| {
            db.first(&sql, &[&tenant, &id, &name, &user], |row| Ok((read(row)?, row.json()?)))
        })
        .await
    }

    /// The latest for this very skill that is for this store's user, and not for a time.
    pub async fn last_lasting_grant(&self, id: String) -> Result<Option<GrantRow>> {
        let sql = format!(
            r#"SELECT {COLUMNS} FROM grants WHERE tenant = ? AND skill_id = ? AND coalesce("user" = ?, TRUE)
             AND expires_at IS NULL ORDER BY rowid DESC LIMIT 1"#
        );
        let user = self.user.to_string();
        self.read(move |db, tenant| db.first(&sql, &[&tenant, &id, &user], read)).await
    }

    /// Removes these grants and requests together.
    pub async fn remove_grants(&self, grants: Vec<GrantRow>, requests: Vec<String>) -> Result<()> {
        self.write(move |db, tenant| {
            for grant in &grants {
                let sql = "DELETE FROM grants WHERE tenant = ? AND digest = ? AND scope = ?";
                db.execute(sql, &[&tenant, &grant.key(), &grant.scope.to_string()])?;
            }
            requests.iter().try_for_each(|id| {
                answers::take_back(db, tenant, id)?;
                db.execute("DELETE FROM requests WHERE tenant = ? AND id = ?", &[&tenant, id]).map(drop)
            })
        })
        .await
    }
}
