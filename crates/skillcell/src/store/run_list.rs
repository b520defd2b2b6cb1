//! The list of runs. It is an index of the audit trail, which is brought up to date when it is read, so it costs a run nothing.

use jiff::Timestamp;
use serde::Deserialize;

use super::Store;
use super::audit::events_between;
use super::sql::{Db, Outcome, Row};
use crate::error::Result;
use crate::host::now;
use crate::records::{AuditEventKind, RunFilter, RunSummary, command_line, shortened};

const COLUMNS: &str =
    r#"id, "user", session_id, skill_name, command, status, exit_code, duration_ms, started_at, seq"#;
const HEAD: &str = "SELECT coalesce(max(seq), 0) FROM run_list_heads WHERE tenant = ?";
/// Each tenant whose trail is ahead of its list.
const BEHIND: &str = "SELECT trail.tenant FROM audit_heads AS trail
    LEFT JOIN run_list_heads AS list ON list.tenant = trail.tenant WHERE trail.seq > coalesce(list.seq, 0)";

/// What the list takes from an event of a run.
#[derive(Deserialize)]
struct RunEvent {
    seq: i64,
    kind: AuditEventKind,
    time: String,
    run_id: String,
    user: Option<String>,
    session_id: Option<String>,
    skill_name: Option<String>,
    runner: Option<String>,
    script_name: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    status: Option<String>,
    exit_code: Option<i64>,
    duration_ms: Option<i64>,
}

fn take_in(db: &dyn Db, tenant: &str, event: RunEvent) -> Outcome<u64> {
    let RunEvent { seq, run_id, user, session_id, skill_name, exit_code, duration_ms, .. } = &event;
    let status = event.status.as_deref().unwrap_or("running");
    match event.kind {
        AuditEventKind::RunAllowed | AuditEventKind::RunDenied | AuditEventKind::RunPending => {
            let command = shortened(&command_line(&event.runner, &event.script_name, &event.args));
            let time = event.time.parse().map_or(0, Timestamp::as_second);
            let sql = format!(
                "INSERT INTO run_list (tenant, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?) ON CONFLICT DO NOTHING"
            );
            db.execute(&sql, &[&tenant, run_id, user, session_id, skill_name, &command, &status, &time, seq])
        }
        AuditEventKind::RunEnded => {
            let sql = "UPDATE run_list SET end_seq = ?, status = ?, exit_code = ?, duration_ms = ?,
                session_id = coalesce(?, session_id) WHERE tenant = ? AND id = ?";
            db.execute(sql, &[seq, &status, exit_code, duration_ms, session_id, &tenant, run_id])
        }
        _ => Ok(0),
    }
}

/// Takes in the next page of events. False if there was none.
fn catch_up(db: &dyn Db, tenant: &str) -> Outcome<bool> {
    let head = db.number(HEAD, &[&tenant])?;
    let page = events_between(db, tenant, head, Some(i64::MAX))?;
    let Some(last) = page.last() else { return Ok(false) };
    for event in page.iter().filter_map(|row| serde_json::from_str(&row.event).ok()) {
        take_in(db, tenant, event)?;
    }
    let sql = "INSERT INTO run_list_heads (tenant, seq) VALUES (?1, ?2) ON CONFLICT (tenant) DO UPDATE SET seq = ?2";
    db.execute(sql, &[&tenant, &last.seq]).map(|_| true)
}

/// With the number of its first event.
fn read(row: &mut Row) -> Outcome<(RunSummary, i64)> {
    let run = RunSummary {
        run_id: row.text()?,
        user: row.maybe_text()?,
        session_id: row.maybe_text()?,
        skill_name: row.maybe_text()?,
        command: row.text()?,
        status: row.text()?,
        exit_code: row.maybe_integer()?,
        duration_ms: row.maybe_integer()?,
        started_at: row.integer()?,
    };
    Ok((run, row.integer()?))
}

impl Store {
    /// For every tenant, so that little is left to do when a list is read.
    pub async fn update_run_lists(&self) -> Result<()> {
        for tenant in self.read(|db, _| db.all(BEHIND, &[], Row::text)).await? {
            self.of_user(&tenant, "").update_run_list().await?;
        }
        Ok(())
    }

    /// A page at a time, so that other queries come between. It does not chase the events that come meanwhile.
    async fn update_run_list(&self) -> Result<()> {
        let end = self.last_event().await?;
        let is_behind = move |db: &dyn Db, tenant: &str| Ok(db.number(HEAD, &[&tenant])? < end);
        while self.read(is_behind).await? && self.without_flush().write(catch_up).await? {}
        Ok(())
    }

    /// The runs that match, the newest first, and the number before which the next page starts.
    pub async fn list_runs(
        &self,
        filter: RunFilter,
        before: i64,
        limit: u32,
    ) -> Result<(Vec<RunSummary>, Option<i64>)> {
        self.update_run_list().await?;
        let sql = format!(
            r#"SELECT {COLUMNS} FROM run_list WHERE tenant = ?1 AND seq < ?2 AND (?3 IS NULL OR "user" = ?3)
            AND (?4 IS NULL OR lower(skill_name) = lower(?4)) AND (?5 IS NULL OR status = ?5) AND (?6 IS NULL OR session_id = ?6)
            ORDER BY seq DESC LIMIT ?7"#
        );
        let found = self.read(move |db, tenant| {
            let RunFilter { user, skill, status, session_id } = &filter;
            db.all(&sql, &[&tenant, &before, user, skill, status, session_id, &(i64::from(limit) + 1)], read)
        });
        let (mut runs, limit) = (found.await?, limit as usize);
        let next = runs.get(limit).map(|(_, seq)| seq + 1);
        runs.truncate(limit);
        Ok((runs.into_iter().map(|(run, _)| run).collect(), next))
    }

    /// One run of any user, with the text of its first event and of any that ended it.
    pub async fn listed_run(&self, id: String) -> Result<Option<(RunSummary, Vec<String>)>> {
        self.update_run_list().await?;
        self.read(move |db, tenant| {
            let sql = format!("SELECT {COLUMNS}, end_seq FROM run_list WHERE tenant = ? AND id = ?");
            let found = db.first(&sql, &[&tenant, &id], |row| Ok((read(row)?, row.maybe_integer()?)))?;
            let Some(((run, first), last)) = found else { return Ok(None) };
            let sql = "SELECT event FROM audit WHERE tenant = ? AND seq IN (?, ?) ORDER BY seq";
            Ok(Some((run, db.all(sql, &[&tenant, &first, &last], Row::text)?)))
        })
        .await
    }

    /// Lists as cancelled the runs that began this long ago, and that no process owns. An end that still comes corrects that.
    pub async fn list_lost_runs_as_cancelled(&self, seconds: i64) -> Result<()> {
        self.update_run_list().await?;
        let sql = "UPDATE run_list SET status = 'cancelled' WHERE tenant = ?1 AND status = 'running' AND started_at < ?2
            AND id NOT IN (SELECT id FROM runs WHERE server IS NOT NULL)";
        self.without_flush()
            .write(move |db, tenant| db.execute(sql, &[&tenant, &(now() - seconds)]).map(drop))
            .await
    }
}
