//! Each tenant's chain of events.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::Store;
use super::sql::{Row, json};
use crate::audit::{AuditFilter, AuditVerification};
use crate::error::Result;

const LAST_EVENT: &str = "SELECT coalesce(max(seq), 0) FROM audit_heads WHERE tenant = ?";

fn link(last: &str, event: &str) -> String {
    hex::encode(Sha256::new().chain_update(last).chain_update("\n").chain_update(event).finalize())
}

impl Store {
    pub async fn append_event(&self, event: Map<String, Value>) -> Result<()> {
        self.write(move |db, tenant| {
            let sql = "SELECT seq, hash FROM audit_heads WHERE tenant = ?";
            let head = db.first(sql, &[&tenant], |row| Ok((row.integer()?, row.text()?)))?;
            let ((last, hash), mut event) = (head.unwrap_or_else(|| (0, tenant.into())), event.clone());
            event.insert("seq".into(), (last + 1).into());
            let (seq, event) = (last + 1, json(&event)?);
            let hash = link(&hash, &event);
            db.execute(
                "INSERT INTO audit (tenant, seq, hash, event) VALUES (?, ?, ?, ?)",
                &[&tenant, &seq, &hash, &event],
            )?;
            let sql = "INSERT INTO audit_heads (tenant, seq, hash) VALUES (?1, ?2, ?3)
                ON CONFLICT (tenant) DO UPDATE SET seq = ?2, hash = ?3";
            db.execute(sql, &[&tenant, &seq, &hash]).map(drop)
        })
        .await
    }

    /// Each event's text with its hash, the newest first.
    pub async fn events(&self, filter: AuditFilter) -> Result<Vec<(String, String)>> {
        let AuditFilter { before, skill, run_id, kind, status, since, limit } = filter;
        let before = before.and_then(|seq| i64::try_from(seq).ok()).unwrap_or(i64::MAX);
        let (skill, limit) =
            (skill.map(|skill| skill.to_ascii_lowercase()), limit.map_or(i64::MAX, i64::from));
        self.read(move |db, tenant| {
            let [name, id, run, what, how, time] = ["skill_name", "skill_id", "run_id", "kind", "status", "time"].map(|name| db.field("event", name));
            let sql = format!(
                "SELECT event, hash FROM audit WHERE tenant = ?1 AND seq < ?2 AND (?3 IS NULL OR ?3 IN (lower({name}), {id}))
                AND (?4 IS NULL OR {run} = ?4) AND (?5 IS NULL OR {what} = ?5) AND (?6 IS NULL OR {how} = ?6)
                AND (?7 IS NULL OR {time} >= ?7) ORDER BY seq DESC LIMIT ?8"
            );
            db.all(&sql, &[&tenant, &before, &skill, &run_id, &kind, &status, &since, &limit], |row| Ok((row.text()?, row.text()?)))
        })
        .await
    }

    /// The number of the newest event; 0 if there is none.
    pub async fn last_event(&self) -> Result<i64> {
        self.read(|db, tenant| db.number(LAST_EVENT, &[&tenant])).await
    }

    /// The text of each `revoked` event after this one, and the number of the last event that was looked at.
    pub async fn revocations_after(&self, seq: i64) -> Result<(Vec<String>, i64)> {
        self.read(move |db, tenant| {
            let (last, kind) = (db.number(LAST_EVENT, &[&tenant])?, db.field("event", "kind"));
            let sql = format!(
                "SELECT event FROM audit WHERE tenant = ? AND seq > ? AND seq <= ? AND {kind} = 'revoked'"
            );
            Ok((db.all(&sql, &[&tenant, &seq, &last], Row::text)?, last))
        })
        .await
    }

    /// Up to where the chain ended when it began.
    pub async fn verify_events(&self) -> Result<AuditVerification> {
        self.read(|db, tenant| {
            let sql = "SELECT (SELECT max(seq) FROM audit WHERE tenant = ?1), (SELECT seq FROM audit_heads WHERE tenant = ?1),
                (SELECT hash FROM audit_heads WHERE tenant = ?1)";
            let ends = db.first(sql, &[&tenant], |row| Ok((row.maybe_integer()?, row.maybe_integer()?, row.maybe_text()?)))?;
            let (end, head, head_hash) = ends.unwrap_or_default();
            let (mut count, mut last, mut problem) = (0, tenant.to_owned(), None);
            let sql = "SELECT seq, hash, event FROM audit WHERE tenant = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT 1000";
            let read = |row: &mut Row| Ok((row.integer()?, row.text()?, row.text()?));
            'pages: while let page = db.all(sql, &[&tenant, &if count == 0 { i64::MIN } else { count }, &end], read)?
                && !page.is_empty()
            {
                for (seq, hash, event) in page {
                    if seq != count + 1 || hash != link(&last, &event) {
                        let what = if seq == count + 1 { "was changed" } else { "is missing" };
                        problem = Some(format!("Event {} {what}.", count + 1));
                        break 'pages;
                    }
                    (count, last) = (seq, hash);
                }
            }
            let head = head.unwrap_or_default();
            if (head, head_hash.as_deref().unwrap_or(tenant)) != (count, &last) {
                problem.get_or_insert(format!("The trail ends at event {count}, which is not its recorded end, event {head}."));
            }
            Ok(AuditVerification { ok: problem.is_none(), verified: count as u64, head: (count > 0).then_some(last), problem })
        })
        .await
    }
}
