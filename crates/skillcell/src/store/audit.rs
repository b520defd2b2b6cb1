//! Each tenant's chain of events.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Store, to_json};
use crate::audit::{LogFilter, Verification};
use crate::error::Result;

fn link(last: &str, event: &[u8]) -> String {
    hex::encode(Sha256::new().chain_update(last).chain_update("\n").chain_update(event).finalize())
}

fn head(db: &Connection, tenant: &str) -> rusqlite::Result<(i64, String)> {
    let head =
        db.query_row("SELECT seq, hash FROM audit_heads WHERE tenant = ?", [tenant], |row| row.try_into());
    Ok(head.optional()?.unwrap_or_else(|| (0, tenant.into())))
}

impl Store {
    pub async fn append_event(&self, mut event: Map<String, Value>) -> Result<()> {
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (last, hash) = head(&transaction, tenant)?;
            event.insert("seq".into(), (last + 1).into());
            let event = to_json(&event)?;
            let row = params![tenant, last + 1, link(&hash, event.as_bytes()), event];
            transaction.execute("INSERT INTO audit (tenant, seq, hash, event) VALUES (?, ?, ?, ?)", row)?;
            transaction.execute(
                "INSERT OR REPLACE INTO audit_heads (tenant, seq, hash) VALUES (?, ?, ?)",
                &row[..3],
            )?;
            transaction.commit()
        })
        .await
    }

    /// Each event's text with its hash, the newest first.
    pub async fn events(&self, filter: LogFilter) -> Result<Vec<(String, String)>> {
        let sql = "SELECT event, hash FROM audit WHERE tenant = ?1 AND seq < ?2 AND CASE WHEN json_valid(event) THEN
                (?3 IS NULL OR ?3 COLLATE NOCASE IN (event ->> 'skill_name', event ->> 'skill_id'))
                AND (?4 IS NULL OR event ->> 'run_id' = ?4)
                AND (?5 IS NULL OR event ->> 'kind' = ?5)
                AND (?6 IS NULL OR event ->> 'status' = ?6)
                AND (?7 IS NULL OR event ->> 'time' >= ?7) END
            ORDER BY seq DESC LIMIT ?8";
        let LogFilter { before, skill, run_id, kind, status, since, limit } = filter;
        let before = before.and_then(|seq| i64::try_from(seq).ok()).unwrap_or(i64::MAX);
        self.with(move |db, tenant| {
            let values =
                params![tenant, before, skill, run_id, kind, status, since, limit.map_or(-1, i64::from)];
            db.prepare(sql)?.query_map(values, |row| row.try_into())?.collect()
        })
        .await
    }

    pub async fn verify_events(&self) -> Result<Verification> {
        self.with(|db, tenant| {
            let transaction = db.transaction()?;
            let mut query = transaction
                .prepare("SELECT seq, hash, CAST(event AS BLOB) FROM audit WHERE tenant = ? ORDER BY seq")?;
            let (mut count, mut last, mut problem) = (0, tenant.to_owned(), None);
            for row in query.query_map([tenant], |row| <(i64, String, Vec<u8>)>::try_from(row))? {
                let (seq, hash, event) = row?;
                if seq != count + 1 || hash != link(&last, &event) {
                    problem = Some(format!(
                        "Event {} {}.",
                        count + 1,
                        if seq == count + 1 { "was changed" } else { "is missing" }
                    ));
                    break;
                }
                (count, last) = (seq, hash);
            }
            let head = head(&transaction, tenant)?;
            if head != (count, last.clone()) {
                problem.get_or_insert(format!(
                    "The trail ends at event {count}, which is not its recorded end, event {}.",
                    head.0
                ));
            }
            Ok(Verification {
                ok: problem.is_none(),
                verified: count as u64,
                head: (count > 0).then_some(last),
                problem,
            })
        })
        .await
    }
}
