//! Requests that wait for a person. Each expires, and can be used once.

use rusqlite::{OptionalExtension, Row, TransactionBehavior, params};
use skillcell_format::FileIndex;

use super::{GrantRow, Store, from_json, grants, to_json};
use crate::approval::ApprovalRequest;
use crate::error::Result;
use crate::host::now;

const LIFETIME_SECONDS: i64 = 3600;
/// The oldest make way.
const MAX_WAITING: i64 = 1000;
const COLUMNS: &str = "id, request, scope, approved_once, expires_at";

#[derive(Clone, Debug)]
pub(crate) struct RequestRow {
    pub id: String,
    pub request: ApprovalRequest,
    pub scope: String,
    pub approved_once: bool,
    pub expires_at: i64,
}

fn read(row: &Row<'_>) -> rusqlite::Result<RequestRow> {
    Ok(RequestRow {
        id: row.get(0)?,
        request: from_json(row, 1)?,
        scope: row.get(2)?,
        approved_once: row.get(3)?,
        expires_at: row.get(4)?,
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
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // An id always stands for what a person may have been shown under it.
            let sql = "DELETE FROM requests WHERE tenant = ? AND (expires_at <= ? OR fingerprint = ? AND request != ?)";
            transaction.execute(sql, params![tenant, now(), fingerprint, to_json(&request)?])?;
            let sql = "DELETE FROM requests WHERE rowid IN (SELECT rowid FROM requests WHERE tenant = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
            transaction.execute(sql, params![tenant, MAX_WAITING])?;
            let id = transaction.query_row(
                "INSERT INTO requests (tenant, id, fingerprint, request, scope, files, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (tenant, fingerprint) DO UPDATE SET expires_at = excluded.expires_at RETURNING id",
                params![tenant, crate::text::new_id("req"), fingerprint, to_json(&request)?, scope, to_json(&files)?, now() + LIFETIME_SECONDS],
                |row| row.get(0),
            )?;
            transaction.commit().map(|()| id)
        })
        .await
    }

    pub async fn requests(&self) -> Result<Vec<RequestRow>> {
        self.with(|db, tenant| {
            let sql =
                format!("SELECT {COLUMNS} FROM requests WHERE tenant = ? AND expires_at > ? ORDER BY rowid");
            db.prepare(&sql)?.query_map(params![tenant, now()], read)?.collect()
        })
        .await
    }

    /// Lets the next run with this request's fingerprint go ahead.
    pub async fn approve_once(&self, id: String) -> Result<Option<RequestRow>> {
        self.with(move |db, tenant| {
            let sql = format!(
                "UPDATE requests SET approved_once = 1 WHERE tenant = ? AND id = ? AND expires_at > ? AND NOT approved_once RETURNING {COLUMNS}"
            );
            db.query_row(&sql, params![tenant, id, now()], read).optional()
        })
        .await
    }

    /// Replaces a waiting request by the grant that `grant` makes of it.
    pub async fn approve_always(
        &self,
        id: String,
        grant: fn(&RequestRow) -> GrantRow,
    ) -> Result<Option<RequestRow>> {
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let sql = format!("DELETE FROM requests WHERE tenant = ? AND id = ? AND expires_at > ? AND NOT approved_once RETURNING {COLUMNS}, files");
            let found = transaction.query_row(&sql, params![tenant, id, now()], |row| Ok((read(row)?, from_json(row, 5)?)));
            let Some((request, files)) = found.optional()? else { return Ok(None) };
            grants::put(&transaction, tenant, grant(&request), &files)?;
            transaction.commit().map(|()| Some(request))
        })
        .await
    }

    /// Uses up an approval for one run. Of two runs that race for it, one gets it.
    pub async fn take_approval(&self, fingerprint: String) -> Result<Option<RequestRow>> {
        self.with(move |db, tenant| {
            let sql = format!("DELETE FROM requests WHERE tenant = ? AND fingerprint = ? AND approved_once AND expires_at > ? RETURNING {COLUMNS}");
            db.query_row(&sql, params![tenant, fingerprint, now()], read).optional()
        })
        .await
    }
}
