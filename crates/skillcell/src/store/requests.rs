//! Requests that wait for a person. Each expires, and can be used once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skillcell_format::FileIndex;

use super::sql::{Db, Outcome, Param, Row, json, page_end};
use super::{GrantRow, Store, Verdict, answers, grants};
use crate::error::Result;
use crate::host::now;
use crate::records::{ApprovalRequest, GrantScope};

/// How long a pending request lasts.
pub const REQUEST_SECONDS: i64 = 3600;
/// Past either, others make way.
pub(crate) const MAX_WAITING: usize = 1000;
const MAX_WAITING_BYTES: i64 = 32 << 20;
const COLUMNS: &str = "id, request, scope, approved_once, expires_at, fingerprint";
const WAITING: &str = "tenant = ? AND id = ? AND expires_at > ? AND approved_once = 0";
/// Those that a person has yet to look at, at some time.
const OPEN: &str = "expires_at > ? AND approved_once = 0 AND is_covered = 0";

/// A request for approval as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct RequestRow {
    pub id: String,
    pub request: ApprovalRequest,
    pub scope: GrantScope,
    pub approved_once: bool,
    pub expires_at: i64,
    pub fingerprint: String,
}

/// A request to store, with what a person needs to judge it.
pub(crate) struct NewRequest {
    pub fingerprint: String,
    pub request: ApprovalRequest,
    pub scope: GrantScope,
    pub files: FileIndex,
    pub script: Option<Script>,
}

/// The script that a request starts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Script {
    pub path: String,
    /// `None` for a file of the skill, which is in the skill's copy.
    pub text: Option<String>,
    pub note: Option<String>,
}

fn read(row: &mut Row) -> Outcome<RequestRow> {
    Ok(RequestRow {
        id: row.text()?,
        request: row.json()?,
        scope: row.text()?.into(),
        approved_once: row.integer()? == 1,
        expires_at: row.integer()?,
        fingerprint: row.text()?,
    })
}

/// Makes room for a request of this size. The oldest of the user who holds the most go first.
fn make_way(db: &dyn Db, tenant: &str, fingerprint: &str, bytes: i64) -> Outcome<()> {
    let size =
        "CAST(octet_length(request) + octet_length(files) + coalesce(octet_length(script), 0) AS BIGINT)";
    let (others, values): (_, [&dyn Param; 2]) =
        ("FROM requests WHERE tenant = ? AND fingerprint != ?", [&tenant, &fingerprint]);
    let sizes = db.all(&format!("SELECT {size} {others}"), &values, Row::integer)?;
    let (mut count, mut bytes) = (sizes.len(), bytes + sizes.iter().sum::<i64>());
    if count < MAX_WAITING && bytes <= MAX_WAITING_BYTES {
        return Ok(());
    }
    let sql = format!(
        "SELECT coalesce({}, ''), id, {size} {others} ORDER BY rowid DESC",
        db.field("request", "user")
    );
    let mut by_user = BTreeMap::<String, Vec<(String, i64)>>::new();
    for (user, id, size) in db.all(&sql, &values, |row| Ok((row.text()?, row.text()?, row.integer()?)))? {
        by_user.entry(user).or_default().push((id, size));
    }
    while count >= MAX_WAITING || bytes > MAX_WAITING_BYTES {
        let weight = |size: i64| if bytes > MAX_WAITING_BYTES { size } else { 1 };
        let heaviest =
            by_user.values_mut().max_by_key(|own| own.iter().map(|(_, size)| weight(*size)).sum::<i64>());
        let Some((id, size)) = heaviest.and_then(Vec::pop) else { break };
        db.execute("DELETE FROM requests WHERE tenant = ? AND id = ?", &[&tenant, &id])?;
        (count, bytes) = (count - 1, bytes - size);
    }
    Ok(())
}

/// Answers the requests that a new grant covers. They leave the lists, but someone who has one's id can still answer it.
pub(super) fn answer_covered(db: &dyn Db, store: &Store, grant: &GrantRow, verdict: &Verdict) -> Outcome<()> {
    let (tenant, digest) = (store.tenant(), db.field("request", "digest"));
    let sql =
        format!("SELECT {COLUMNS} FROM requests WHERE tenant = ? AND {OPEN} AND coalesce({digest}, '') = ?");
    for row in db.all(&sql, &[&tenant, &now(), &grant.digest], read)? {
        if grant.covers(&row.request, &row.scope) {
            db.execute(
                "UPDATE requests SET is_covered = 1 WHERE tenant = ? AND id = ?",
                &[&tenant, &row.id],
            )?;
            answers::put(db, store, &row, verdict)?;
        }
    }
    Ok(())
}

impl Store {
    /// Returns the request's id, which stays the same if the same request is still waiting.
    pub async fn put_request(&self, new: NewRequest) -> Result<String> {
        let store = self.clone();
        self.write(move |db, tenant| {
            let (id, fingerprint) = (crate::text::new_id("req"), &new.fingerprint);
            let [request, files, script] = [json(&new.request)?, json(&new.files)?, json(&new.script)?];
            // An id always stands for what a person may have been shown under it.
            let sql = "DELETE FROM requests WHERE tenant = ?
                AND (expires_at <= ? OR fingerprint = ? AND (request != ? OR is_covered = 1))";
            db.execute(sql, &[&tenant, &now(), fingerprint, &request])?;
            make_way(db, tenant, fingerprint, (request.len() + files.len() + script.len()) as i64)?;
            let sql = format!(
                "INSERT INTO requests (tenant, id, fingerprint, request, scope, files, script, expires_at)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (tenant, fingerprint) DO UPDATE SET expires_at = excluded.expires_at RETURNING {COLUMNS}"
            );
            let (scope, expires_at) = (new.scope.to_string(), now() + REQUEST_SECONDS);
            match db.first(&sql, &[&tenant, &id, fingerprint, &request, &scope, &files, &script, &expires_at], read)? {
                Some(row) if row.id == id => answers::put(db, &store, &row, &Verdict::PENDING).map(|()| id),
                earlier => Ok(earlier.map_or(id, |row| row.id)),
            }
        })
        .await
    }

    /// Those that a person has yet to look at, the newest first, each as `describe` gives it.
    pub async fn open_requests<T: Send + 'static>(&self, describe: fn(RequestRow) -> T) -> Result<Vec<T>> {
        let sql = format!("SELECT {COLUMNS} FROM requests WHERE tenant = ? AND {OPEN} ORDER BY rowid DESC");
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &now()], |row| read(row).map(describe))).await
    }

    /// Their ids, likewise.
    pub async fn open_request_ids(&self) -> Result<Vec<String>> {
        let sql = format!("SELECT id FROM requests WHERE tenant = ? AND {OPEN} ORDER BY rowid DESC");
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &now()], Row::text)).await
    }

    /// How many there are, of every tenant.
    pub async fn count_open_requests(&self) -> Result<i64> {
        let sql = format!("SELECT count(*) FROM requests WHERE {OPEN}");
        self.read(move |db, _| db.number(&sql, &[&now()])).await
    }

    /// A waiting request, with the files of its skill and its script.
    pub async fn request_with_files(
        &self,
        id: String,
    ) -> Result<Option<(RequestRow, FileIndex, Option<Script>)>> {
        let sql = format!("SELECT {COLUMNS}, files, script FROM requests WHERE {WAITING}");
        let read_all = |row: &mut Row| Ok((read(row)?, row.json()?, row.json()?));
        self.read(move |db, tenant| db.first(&sql, &[&tenant, &id, &now()], read_all)).await
    }

    pub async fn requests(&self) -> Result<Vec<RequestRow>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM requests WHERE tenant = ? AND expires_at > ? AND is_covered = 0 ORDER BY rowid"
        );
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &now()], read)).await
    }

    /// A page of requests in the order of their ids, and the id after which the next page starts.
    pub async fn requests_after(
        &self,
        after: String,
        limit: u32,
    ) -> Result<(Vec<RequestRow>, Option<String>)> {
        self.read(move |db, tenant| {
            let later = "FROM requests WHERE tenant = ? AND id > ? AND expires_at > ? AND is_covered = 0";
            let sql = format!("SELECT id, CAST(octet_length(request) AS BIGINT) {later} ORDER BY id LIMIT ?");
            let sized = db.all(&sql, &[&tenant, &after, &now(), &(i64::from(limit) + 1)], |row| {
                Ok((row.text()?, row.integer()?))
            })?;
            let Some((last, has_more)) = page_end(sized, limit) else { return Ok((Vec::new(), None)) };
            let sql = format!("SELECT {COLUMNS} {later} AND id <= ? ORDER BY id");
            Ok((db.all(&sql, &[&tenant, &after, &now(), &last], read)?, has_more.then_some(last)))
        })
        .await
    }

    /// Unless it has expired or been answered.
    pub async fn waiting_request(&self, id: String) -> Result<Option<RequestRow>> {
        let sql = format!("SELECT {COLUMNS} FROM requests WHERE {WAITING}");
        self.read(move |db, tenant| db.first(&sql, &[&tenant, &id, &now()], read)).await
    }

    /// The ids of the requests that pass `test`, answered or not. It is given only their user and skill.
    pub async fn request_ids(&self, test: impl Fn(&ApprovalRequest) -> bool) -> Result<Vec<String>> {
        let named = self.read(|db, tenant| {
            let names =
                ["user", "skill_name", "skill_id", "digest"].map(|name| db.field("request", name)).join(", ");
            db.all(
                &format!("SELECT id, {names} FROM requests WHERE tenant = ? AND expires_at > ?"),
                &[&tenant, &now()],
                |row| {
                    let id = row.text()?;
                    let [user, skill_name, skill_id, digest] =
                        [row.maybe_text()?, row.maybe_text()?, row.maybe_text()?, row.maybe_text()?];
                    Ok((
                        id,
                        ApprovalRequest { user, skill_name, skill_id, digest, ..ApprovalRequest::default() },
                    ))
                },
            )
        });
        Ok(named.await?.into_iter().filter(|(_, request)| test(request)).map(|(id, _)| id).collect())
    }

    /// Lets the next run with this request's fingerprint go ahead.
    pub async fn approve_once(&self, id: String, verdict: Verdict) -> Result<Option<RequestRow>> {
        self.close("UPDATE requests SET approved_once = 1, is_covered = 0", id, verdict).await
    }

    /// Removes a waiting request. The same run would make a new one.
    pub async fn decline(&self, id: String, verdict: Verdict) -> Result<Option<RequestRow>> {
        self.close("DELETE FROM requests", id, verdict).await
    }

    async fn close(&self, change: &str, id: String, verdict: Verdict) -> Result<Option<RequestRow>> {
        let (sql, store) = (format!("{change} WHERE {WAITING} RETURNING {COLUMNS}"), self.clone());
        self.write(move |db, tenant| {
            let Some(row) = db.first(&sql, &[&tenant, &id, &now()], read)? else { return Ok(None) };
            answers::put(db, &store, &row, &verdict).map(|()| Some(row))
        })
        .await
    }

    /// Replaces a waiting request by this grant.
    pub async fn approve_always(
        &self,
        id: String,
        grant: GrantRow,
        verdict: Verdict,
    ) -> Result<Option<RequestRow>> {
        let (sql, store) =
            (format!("DELETE FROM requests WHERE {WAITING} RETURNING {COLUMNS}, files"), self.clone());
        self.write(move |db, tenant| {
            let found = db.first(&sql, &[&tenant, &id, &now()], |row| Ok((read(row)?, row.json()?)))?;
            let Some((row, files)) = found else { return Ok(None) };
            answers::put(db, &store, &row, &verdict)?;
            grants::put(db, &store, grant.clone(), &files).map(|_| Some(row))
        })
        .await
    }

    /// Uses up an approval for one run. Of two runs that race for it, one gets it.
    pub async fn take_approval(&self, fingerprint: String) -> Result<Option<RequestRow>> {
        let sql = format!(
            "DELETE FROM requests WHERE tenant = ? AND fingerprint = ? AND approved_once = 1 AND expires_at > ? RETURNING {COLUMNS}"
        );
        self.write(move |db, tenant| db.first(&sql, &[&tenant, &fingerprint, &now()], read)).await
    }
}
