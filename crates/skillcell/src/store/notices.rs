//! What the webhook has yet to be told. A notice is stored with the change that it tells of, so a restart loses none.

use jiff::Timestamp;
use serde_json::json;

use super::sql::{Db, Outcome, Row};
use super::{RequestRow, Store, Verdict};
use crate::error::Result;
use crate::host::now;
use crate::records::{RequestState, timestamp};
use crate::text::new_id;

/// Of one tenant. Past it, those that have failed most often make way.
const MAX_WAITING: i64 = 10_000;

/// One message for the webhook.
pub(crate) struct Notice {
    pub id: String,
    pub body: String,
    /// With the one that it was claimed for.
    pub attempts: i64,
}

/// The body names the request and holds nothing of its work: no argument, input, script or secret.
pub(super) fn put(db: &dyn Db, tenant: &str, row: &RequestRow, verdict: &Verdict) -> Outcome<()> {
    let kind = match verdict.state {
        RequestState::Approved => "request.approved",
        RequestState::Declined => "request.declined",
        _ => "request.pending",
    };
    let data = json!({
        "tenant": tenant, "request_id": row.id, "user": row.request.user, "skill_name": row.request.skill_name,
        "expires_at": row.expires_at, "state": verdict.state, "reason": verdict.reason, "answered_by": verdict.actor,
    });
    let body = json!({"type": kind, "timestamp": timestamp(Timestamp::now()), "data": data}).to_string();
    let sql = "INSERT INTO notices (id, tenant, body, due_at) VALUES (?, ?, ?, ?)";
    db.execute(sql, &[&new_id("msg"), &tenant, &body, &now()])?;
    let sql = "DELETE FROM notices WHERE id IN (SELECT id FROM notices WHERE tenant = ?1 ORDER BY due_at DESC LIMIT 1)
        AND (SELECT count(*) FROM notices WHERE tenant = ?1) > ?2";
    db.execute(sql, &[&tenant, &MAX_WAITING]).map(drop)
}

impl Store {
    /// Takes notices of every tenant that are due, and keeps other servers from them for this many seconds.
    pub async fn claim_notices(&self, most: i64, seconds: i64) -> Result<Vec<Notice>> {
        let due = "SELECT id FROM notices WHERE due_at <= ?1 ORDER BY due_at LIMIT ?2";
        if self.read(move |db, _| db.first(due, &[&now(), &1_i64], Row::text)).await?.is_none() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "UPDATE notices SET due_at = ?3, attempts = attempts + 1 WHERE id IN ({due}) RETURNING id, body, attempts"
        );
        let read =
            |row: &mut Row| Ok(Notice { id: row.text()?, body: row.text()?, attempts: row.integer()? });
        self.without_flush()
            .write(move |db, _| db.all(&sql, &[&now(), &most, &(now() + seconds)], read))
            .await
    }

    pub async fn postpone_notice(&self, id: String, seconds: i64) -> Result<()> {
        let sql = "UPDATE notices SET due_at = ? WHERE id = ?";
        self.without_flush().write(move |db, _| db.execute(sql, &[&(now() + seconds), &id]).map(drop)).await
    }

    pub async fn remove_notice(&self, id: String) -> Result<()> {
        self.without_flush()
            .write(move |db, _| db.execute("DELETE FROM notices WHERE id = ?", &[&id]).map(drop))
            .await
    }
}
