//! How each request stands, so that whoever asked can learn it after the request is gone.

use super::sql::{Db, Outcome, Row, json};
use super::{REQUEST_SECONDS, RequestRow, Store, notices};
use crate::error::Result;
use crate::host::now;
use crate::records::{RequestState, RequestStatus};

const KEPT_SECONDS: i64 = 24 * 3600;
/// Of one tenant. Past it, the oldest make way.
const MAX_KEPT: i64 = 10_000;

/// What has become of a request, why, and who said so.
#[derive(Clone)]
pub(crate) struct Verdict {
    pub state: RequestState,
    pub reason: Option<String>,
    pub actor: Option<String>,
}

impl Verdict {
    pub(super) const PENDING: Self = Self { state: RequestState::Pending, reason: None, actor: None };

    pub fn approved(reason: &str, actor: &str) -> Self {
        let reason = (!reason.is_empty()).then(|| format!("{reason:.4000}"));
        Self { state: RequestState::Approved, reason, actor: Some(actor.into()) }
    }

    pub fn declined(reason: &str, actor: &str) -> Self {
        Self { state: RequestState::Declined, ..Self::approved(reason, actor) }
    }
}

/// Notes how a request stands, for whoever asked and for the webhook. Must run in a transaction.
pub(super) fn put(db: &dyn Db, store: &Store, row: &RequestRow, verdict: &Verdict) -> Outcome<()> {
    let (tenant, user) = (store.tenant(), row.request.user.as_deref().unwrap_or_default());
    let sql = r#"INSERT INTO answers (tenant, id, "user", fingerprint, state, reason, changed_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
        ON CONFLICT (tenant, id) DO UPDATE SET state = ?5, reason = ?6, changed_at = ?7"#;
    db.execute(
        sql,
        &[&tenant, &row.id, &user, &row.fingerprint, &json(&verdict.state)?, &verdict.reason, &now()],
    )?;
    if verdict.state == RequestState::Pending {
        let sql = "DELETE FROM answers WHERE tenant = ?1 AND (changed_at < ?2
            OR changed_at < (SELECT changed_at FROM answers WHERE tenant = ?1 ORDER BY changed_at DESC LIMIT 1 OFFSET ?3))";
        db.execute(sql, &[&tenant, &(now() - KEPT_SECONDS), &MAX_KEPT])?;
    }
    if store.notifies { notices::put(db, tenant, row, verdict) } else { Ok(()) }
}

/// For a request that is being removed unused, which then reads as expired.
pub(super) fn take_back(db: &dyn Db, tenant: &str, id: &str) -> Outcome<u64> {
    let sql = "UPDATE answers SET state = ?, reason = NULL WHERE tenant = ? AND id = ?";
    db.execute(sql, &[&json(&RequestState::Pending)?, &tenant, &id])
}

impl Store {
    /// How a request stands, and who asked. `None` if it is unknown or long gone.
    pub async fn request_status(&self, id: String) -> Result<Option<(RequestStatus, String)>> {
        self.read(move |db, tenant| {
            // First, since an answer takes the request away.
            let sql = format!("SELECT coalesce({}, ''), approved_once FROM requests WHERE tenant = ? AND id = ? AND expires_at > ?", db.field("request", "user"));
            let waiting = db.first(&sql, &[&tenant, &id, &now()], |row| Ok((row.text()?, row.integer()? == 1)))?;
            let sql = r#"SELECT state, reason, "user" FROM answers WHERE tenant = ? AND id = ?"#;
            let read = |row: &mut Row| Ok((RequestStatus { state: row.json()?, reason: row.maybe_text()? }, row.text()?));
            let only = |state, user| Some((RequestStatus { state, reason: None }, user));
            Ok(match (db.first(sql, &[&tenant, &id], read)?, waiting) {
                (Some((status, user)), None) if status.state == RequestState::Pending => only(RequestState::Expired, user),
                (None, Some((user, true))) => only(RequestState::Approved, user),
                (None, Some((user, false))) => only(RequestState::Pending, user),
                (answer, _) => answer,
            })
        })
        .await
    }

    /// Why a person has declined this very request within the last hour, if they have.
    pub async fn recent_refusal(&self, fingerprint: String) -> Result<Option<String>> {
        let sql = "SELECT coalesce(reason, '') FROM answers WHERE tenant = ? AND fingerprint = ? AND state = ? AND changed_at > ?
            ORDER BY changed_at DESC LIMIT 1";
        self.read(move |db, tenant| {
            let (declined, since) = (json(&RequestState::Declined)?, now() - REQUEST_SECONDS);
            db.first(sql, &[&tenant, &fingerprint, &declined, &since], Row::text)
        })
        .await
    }
}
