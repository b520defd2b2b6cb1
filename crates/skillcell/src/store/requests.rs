//! Requests that wait for a person. Each expires, and can be used once.

use skillcell_format::FileIndex;

use super::sql::{Outcome, Row, json};
use super::{GrantRow, Store, grants};
use crate::approval::ApprovalRequest;
use crate::error::Result;
use crate::host::now;

/// How long a pending request lasts.
pub const REQUEST_SECONDS: i64 = 3600;
/// The oldest make way.
const MAX_WAITING: i64 = 1000;
const COLUMNS: &str = "id, request, scope, approved_once, expires_at";
const WAITING: &str = "tenant = ? AND id = ? AND expires_at > ? AND approved_once = 0";

#[derive(Clone, Debug)]
pub(crate) struct RequestRow {
    pub id: String,
    pub request: ApprovalRequest,
    pub scope: String,
    pub approved_once: bool,
    pub expires_at: i64,
}

fn read(row: &mut Row) -> Outcome<RequestRow> {
    Ok(RequestRow {
        id: row.text()?,
        request: row.json()?,
        scope: row.text()?,
        approved_once: row.integer()? == 1,
        expires_at: row.integer()?,
    })
}

impl Store {
    /// Returns the request's id, which stays the same if the same request is still waiting.
    pub async fn put_request(
        &self,
        fingerprint: String,
        request: ApprovalRequest,
        scope: String,
        files: FileIndex,
    ) -> Result<String> {
        self.write(move |db, tenant| {
            let (id, request) = (crate::text::new_id("req"), json(&request)?);
            // An id always stands for what a person may have been shown under it.
            let sql = "DELETE FROM requests WHERE tenant = ? AND (expires_at <= ? OR fingerprint = ? AND request != ?)";
            db.execute(sql, &[&tenant, &now(), &fingerprint, &request])?;
            let sql = "DELETE FROM requests WHERE tenant = ?1
                AND rowid <= (SELECT rowid FROM requests WHERE tenant = ?1 ORDER BY rowid DESC LIMIT 1 OFFSET ?2)";
            db.execute(sql, &[&tenant, &MAX_WAITING])?;
            let sql = "INSERT INTO requests (tenant, id, fingerprint, request, scope, files, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (tenant, fingerprint) DO UPDATE SET expires_at = excluded.expires_at RETURNING id";
            let expires_at = now() + REQUEST_SECONDS;
            Ok(db.first(sql, &[&tenant, &id, &fingerprint, &request, &scope, &json(&files)?, &expires_at], Row::text)?.unwrap_or(id))
        })
        .await
    }

    pub async fn requests(&self) -> Result<Vec<RequestRow>> {
        let sql =
            format!("SELECT {COLUMNS} FROM requests WHERE tenant = ? AND expires_at > ? ORDER BY rowid");
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &now()], read)).await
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
        grant: fn(&RequestRow) -> GrantRow,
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
