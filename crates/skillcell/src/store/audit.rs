//! Each tenant's chain of events.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::Store;
use super::sql::{Db, Outcome, Row, json, page_end};
use crate::error::Result;
use crate::records::{AuditFilter, AuditVerification};

const LAST_EVENT: &str = "SELECT coalesce(max(seq), 0) FROM audit_heads WHERE tenant = ?";
/// A trail has no end to its length, so each query looks at one page of it, and others come between.
const PAGE_EVENTS: u32 = 500;
const SIZES: &str = "SELECT seq, CAST(octet_length(event) AS BIGINT) FROM audit WHERE tenant = ?";

/// An event as it is stored.
pub(crate) struct EventRow {
    pub seq: i64,
    pub hash: String,
    pub event: String,
}

fn read(row: &mut Row) -> Outcome<EventRow> {
    Ok(EventRow { seq: row.integer()?, hash: row.text()?, event: row.text()? })
}

fn sized(row: &mut Row) -> Outcome<(i64, i64)> {
    Ok((row.integer()?, row.integer()?))
}

/// The matches in the page that ends just `before`, and where that page starts if there is another.
fn search(
    db: &dyn Db,
    tenant: &str,
    filter: &AuditFilter,
    before: i64,
    limit: i64,
) -> Outcome<(Vec<EventRow>, Option<i64>)> {
    let sql = format!("{SIZES} AND seq < ? ORDER BY seq DESC LIMIT {}", PAGE_EVENTS + 1);
    let Some((start, has_more)) = page_end(db.all(&sql, &[&tenant, &before], sized)?, PAGE_EVENTS) else {
        return Ok((Vec::new(), None));
    };
    let AuditFilter { skill, run_id, kind, status, since, user, .. } = filter;
    let skill = skill.as_ref().map(|skill| skill.to_ascii_lowercase());
    let [name, id, run, what, how, time, asker, actor, holder] =
        ["skill_name", "skill_id", "run_id", "kind", "status", "time", "user", "actor", "for_user"]
            .map(|name| db.field("event", name));
    let sql = format!(
        "SELECT seq, hash, event FROM audit WHERE tenant = ?1 AND seq < ?2 AND seq >= ?9
        AND (?3 IS NULL OR ?3 IN (lower({name}), {id})) AND (?4 IS NULL OR {run} = ?4) AND (?5 IS NULL OR {what} = ?5)
        AND (?6 IS NULL OR {how} = ?6) AND (?7 IS NULL OR {time} >= ?7)
        AND (?10 IS NULL OR ?10 IN ({asker}, {actor}, {holder}) OR substr({actor}, 1, length(?10) + 2) = ?10 || ' (')
        ORDER BY seq DESC LIMIT ?8"
    );
    let found =
        db.all(&sql, &[&tenant, &before, &skill, run_id, kind, status, since, &limit, &start, user], read)?;
    Ok((found, has_more.then_some(start)))
}

/// The page that starts just `after`, and goes no further than `end`.
pub(super) fn events_between(
    db: &dyn Db,
    tenant: &str,
    after: i64,
    end: Option<i64>,
) -> Outcome<Vec<EventRow>> {
    let range = "AND seq > ? AND seq <= ? ORDER BY seq";
    let sizes = db.all(&format!("{SIZES} {range} LIMIT {PAGE_EVENTS}"), &[&tenant, &after, &end], sized)?;
    let last = page_end(sizes, PAGE_EVENTS).map(|(last, _)| last);
    db.all(
        &format!("SELECT seq, hash, event FROM audit WHERE tenant = ? {range}"),
        &[&tenant, &after, &last],
        read,
    )
}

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

    /// The events that match, the newest first. It stops early once it has `most_bytes`, and then says so.
    pub async fn events(&self, filter: AuditFilter, most_bytes: i64) -> Result<(Vec<EventRow>, bool)> {
        let mut before = filter.before.and_then(|seq| i64::try_from(seq).ok()).unwrap_or(i64::MAX);
        let (mut events, mut bytes, limit) = (Vec::new(), 0, filter.limit.map_or(i64::MAX, i64::from));
        loop {
            let (filter, wanted) = (filter.clone(), limit - events.len() as i64);
            let (found, next) =
                self.read(move |db, tenant| search(db, tenant, &filter, before, wanted)).await?;
            bytes += found.iter().map(|row| row.event.len() as i64).sum::<i64>();
            events.extend(found);
            match next {
                Some(next) if (events.len() as i64) < limit && bytes < most_bytes => before = next,
                _ => return Ok((events, next.is_some() && bytes >= most_bytes)),
            }
        }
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
        let sql = "SELECT (SELECT max(seq) FROM audit WHERE tenant = ?1), (SELECT seq FROM audit_heads WHERE tenant = ?1),
            (SELECT hash FROM audit_heads WHERE tenant = ?1)";
        let ends = |row: &mut Row| Ok((row.maybe_integer()?, row.maybe_integer()?, row.maybe_text()?));
        let (end, head, head_hash) =
            self.read(move |db, tenant| db.first(sql, &[&tenant], ends)).await?.unwrap_or_default();
        let (mut count, mut last, mut problem) = (0, self.tenant().to_owned(), None);
        'pages: loop {
            let after = if count == 0 { i64::MIN } else { count };
            let page = self.read(move |db, tenant| events_between(db, tenant, after, end)).await?;
            if page.is_empty() {
                break;
            }
            for EventRow { seq, hash, event } in page {
                if seq != count + 1 || hash != link(&last, &event) {
                    let what = if seq == count + 1 { "was changed" } else { "is missing" };
                    problem = Some(format!("Event {} {what}.", count + 1));
                    break 'pages;
                }
                (count, last) = (seq, hash);
            }
        }
        let head = head.unwrap_or_default();
        if (head, head_hash.as_deref().unwrap_or(self.tenant())) != (count, &last) {
            problem.get_or_insert(format!(
                "The trail ends at event {count}, which is not its recorded end, event {head}."
            ));
        }
        Ok(AuditVerification {
            ok: problem.is_none(),
            verified: count as u64,
            head: (count > 0).then_some(last),
            problem,
        })
    }
}
