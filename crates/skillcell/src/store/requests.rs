//! Requests that wait for a person. Each expires, and can be used once.

use skillcell_format::FileIndex;

use super::sql::{Db, Outcome, Row, json, page_end};
use super::{GrantRow, Store, grants};
use crate::error::Result;
use crate::host::now;
use crate::records::{ApprovalRequest, GrantScope};

/// How long a pending request lasts.
pub const REQUEST_SECONDS: i64 = 3600;
/// Past either, the oldest make way.
const MAX_WAITING: usize = 1000;
const MAX_WAITING_BYTES: i64 = 32 << 20;
const COLUMNS: &str = "id, request, scope, approved_once, expires_at";
const WAITING: &str = "tenant = ? AND id = ? AND expires_at > ? AND approved_once = 0";

/// A request for approval as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct RequestRow {
    pub id: String,
    pub request: ApprovalRequest,
    pub scope: GrantScope,
    pub approved_once: bool,
    pub expires_at: i64,
}

fn read(row: &mut Row) -> Outcome<RequestRow> {
    Ok(RequestRow {
        id: row.text()?,
        request: row.json()?,
        scope: row.text()?.into(),
        approved_once: row.integer()? == 1,
        expires_at: row.integer()?,
    })
}

/// Removes the oldest requests until there is room for one of this size.
fn make_way(db: &dyn Db, tenant: &str, fingerprint: &str, mut bytes: i64) -> Outcome<()> {
    let sql = "SELECT rowid, CAST(octet_length(request) + octet_length(files) AS BIGINT) FROM requests
        WHERE tenant = ? AND fingerprint != ? ORDER BY rowid DESC";
    let others = db.all(sql, &[&tenant, &fingerprint], |row| Ok((row.integer()?, row.integer()?)))?;
    for (newer, (rowid, size)) in others.into_iter().enumerate() {
        bytes += size;
        if bytes > MAX_WAITING_BYTES || newer >= MAX_WAITING {
            let sql = "DELETE FROM requests WHERE tenant = ? AND fingerprint != ? AND rowid <= ?";
            return db.execute(sql, &[&tenant, &fingerprint, &rowid]).map(drop);
        }
    }
    Ok(())
}

impl Store {
    /// Returns the request's id, which stays the same if the same request is still waiting.
    pub async fn put_request(
        &self,
        fingerprint: String,
        request: ApprovalRequest,
        scope: GrantScope,
        files: FileIndex,
    ) -> Result<String> {
        self.write(move |db, tenant| {
            let (id, request) = (crate::text::new_id("req"), json(&request)?);
            // An id always stands for what a person may have been shown under it.
            let sql = "DELETE FROM requests WHERE tenant = ? AND (expires_at <= ? OR fingerprint = ? AND request != ?)";
            db.execute(sql, &[&tenant, &now(), &fingerprint, &request])?;
            let files = json(&files)?;
            make_way(db, tenant, &fingerprint, (request.len() + files.len()) as i64)?;
            let sql = "INSERT INTO requests (tenant, id, fingerprint, request, scope, files, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (tenant, fingerprint) DO UPDATE SET expires_at = excluded.expires_at RETURNING id";
            let expires_at = now() + REQUEST_SECONDS;
            Ok(db.first(sql, &[&tenant, &id, &fingerprint, &request, &scope.to_string(), &files, &expires_at], Row::text)?.unwrap_or(id))
        })
        .await
    }

    pub async fn requests(&self) -> Result<Vec<RequestRow>> {
        let sql =
            format!("SELECT {COLUMNS} FROM requests WHERE tenant = ? AND expires_at > ? ORDER BY rowid");
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &now()], read)).await
    }

    /// A page of requests in the order of their ids, and the id after which the next page starts.
    pub async fn requests_after(
        &self,
        after: String,
        limit: u32,
    ) -> Result<(Vec<RequestRow>, Option<String>)> {
        self.read(move |db, tenant| {
            let later = "FROM requests WHERE tenant = ? AND id > ? AND expires_at > ?";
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

    /// The ids of the requests that pass `test`. They are read a page at a time.
    pub async fn request_ids(&self, test: impl Fn(&ApprovalRequest) -> bool) -> Result<Vec<String>> {
        let (mut ids, mut next) = (Vec::new(), Some(String::new()));
        while let Some(after) = next {
            let rows;
            (rows, next) = self.requests_after(after, MAX_WAITING as u32).await?;
            ids.extend(rows.into_iter().filter(|row| test(&row.request)).map(|row| row.id));
        }
        Ok(ids)
    }

    /// Lets the next run with this request's fingerprint go ahead.
    pub async fn approve_once(&self, id: String) -> Result<Option<RequestRow>> {
        let sql = format!("UPDATE requests SET approved_once = 1 WHERE {WAITING} RETURNING {COLUMNS}");
        self.write(move |db, tenant| db.first(&sql, &[&tenant, &id, &now()], read)).await
    }

    /// Replaces a waiting request by the grant that `grant` makes of it.
    pub async fn approve_always(
        &self,
        id: String,
        grant: impl Fn(&RequestRow) -> GrantRow + Send + Sync + 'static,
    ) -> Result<Option<RequestRow>> {
        let sql = format!("DELETE FROM requests WHERE {WAITING} RETURNING {COLUMNS}, files");
        self.write(move |db, tenant| {
            let found = db.first(&sql, &[&tenant, &id, &now()], |row| Ok((read(row)?, row.json()?)))?;
            let Some((request, files)) = found else { return Ok(None) };
            grants::put(db, tenant, grant(&request), &files).map(|_| Some(request))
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
