//! The runs of a server, so that their results outlast it and other servers can tell of them. A run is its user's alone.

use super::Store;
use super::sql::{Db, Outcome, Row, json};
use crate::error::Result;
use crate::host::now;
use crate::records::{RunResult, Standing};

const COLUMNS: &str = "id, server, request_hash, outcome, progress";
const FORGOTTEN_AT_ONCE: i64 = 200;
const GOING: &str = "tenant = ?1 AND id = ?2 AND server IS NOT NULL";

/// A server's record of a run, which any replica can read.
pub(crate) struct RunRow {
    pub id: String,
    /// `None` once it has ended.
    pub server: Option<String>,
    pub request_hash: Option<String>,
    pub outcome: Result<RunResult>,
    pub progress: Option<Standing>,
}

/// What other servers want of a run that is going.
pub(crate) struct Wish {
    pub tenant: String,
    pub id: String,
    pub is_cancelled: bool,
    pub is_followed: bool,
}

fn read(row: &mut Row) -> Outcome<RunRow> {
    Ok(RunRow {
        id: row.text()?,
        server: row.maybe_text()?,
        request_hash: row.maybe_text()?,
        outcome: row.json()?,
        progress: row.json()?,
    })
}

impl Store {
    /// If the idempotency key is taken, it stores nothing and returns the run that has it.
    pub async fn put_run(&self, run: RunRow, key: Option<String>) -> Result<Option<RunRow>> {
        let user = self.user.to_string();
        // The audit trail's first event follows before anything runs.
        self.without_flush().write(move |db, tenant| {
            let sql = format!(r#"SELECT {COLUMNS} FROM runs WHERE tenant = ? AND "user" = ? AND idempotency_key = ?"#);
            if key.is_some() && let Some(earlier) = db.first(&sql, &[&tenant, &user, &key], read)? {
                return Ok(Some(earlier));
            }
            let sql = format!(r#"INSERT INTO runs (tenant, {COLUMNS}, "user", idempotency_key, created_at) VALUES (?, ?, ?, ?, ?, NULL, ?, ?, ?)"#);
            db.execute(&sql, &[&tenant, &run.id, &run.server, &run.request_hash, &json(&run.outcome)?, &user, &key, &now()]).map(|_| None)
        })
        .await
    }

    pub async fn run(&self, id: String) -> Result<Option<RunRow>> {
        let (sql, user) = (
            format!(r#"SELECT {COLUMNS} FROM runs WHERE tenant = ? AND "user" = ? AND id = ?"#),
            self.user.to_string(),
        );
        self.read(move |db, tenant| db.first(&sql, &[&tenant, &user, &id], read)).await
    }

    /// For a run that has not ended yet.
    pub async fn note_run(&self, so_far: RunResult) -> Result<()> {
        let sql = format!("UPDATE runs SET outcome = ?3 WHERE {GOING}");
        self.without_flush()
            .write(move |db, tenant| {
                db.execute(&sql, &[&tenant, &so_far.run_id, &json(&Ok::<_, ()>(&so_far))?]).map(drop)
            })
            .await
    }

    pub async fn note_progress(&self, id: String, progress: Standing) -> Result<()> {
        let sql = format!("UPDATE runs SET progress = ?3 WHERE {GOING}");
        self.without_flush()
            .write(move |db, tenant| db.execute(&sql, &[&tenant, &id, &json(&progress)?]).map(drop))
            .await
    }

    /// False if it had ended already. `last` is kept only for those who follow it.
    pub async fn end_run(
        &self,
        id: String,
        outcome: Result<RunResult>,
        last: Option<Standing>,
        keeps_key: bool,
    ) -> Result<bool> {
        let sql = format!(
            "UPDATE runs SET outcome = ?3, server = NULL, progress = CASE WHEN is_followed = 1 THEN ?4 END,
            idempotency_key = CASE WHEN ?5 = 1 THEN idempotency_key END WHERE {GOING}"
        );
        self.write(move |db, tenant| {
            Ok(db.execute(&sql, &[&tenant, &id, &json(&outcome)?, &json(&last)?, &keeps_key])? == 1)
        })
        .await
    }

    pub async fn cancel_run(&self, id: String) -> Result<()> {
        let sql = format!("UPDATE runs SET is_cancelled = 1 WHERE {GOING}");
        self.write(move |db, tenant| db.execute(&sql, &[&tenant, &id]).map(drop)).await
    }

    pub async fn follow_run(&self, id: String) -> Result<()> {
        let sql = format!("UPDATE runs SET is_followed = 1 WHERE {GOING}");
        self.write(move |db, tenant| db.execute(&sql, &[&tenant, &id]).map(drop)).await
    }

    pub async fn remove_run(&self, id: String) -> Result<()> {
        let sql = "DELETE FROM runs WHERE tenant = ? AND id = ?";
        self.without_flush().write(move |db, tenant| db.execute(sql, &[&tenant, &id]).map(drop)).await
    }

    /// For each run that is going on this server, of every tenant.
    pub async fn wishes(&self, server: String) -> Result<Vec<Wish>> {
        let sql = "SELECT tenant, id, is_cancelled, is_followed FROM runs WHERE server = ?";
        let read = |row: &mut Row| {
            Ok(Wish {
                tenant: row.text()?,
                id: row.text()?,
                is_cancelled: row.integer()? == 1,
                is_followed: row.integer()? == 1,
            })
        };
        self.read(move |db, _| db.all(sql, &[&server], read)).await
    }

    /// Of all the tenant's users.
    pub async fn count_runs_going(&self) -> Result<i64> {
        self.read(|db, tenant| {
            db.number("SELECT count(*) FROM runs WHERE server IS NOT NULL AND tenant = ?", &[&tenant])
        })
        .await
    }

    /// Those that have runs going.
    pub async fn busy_servers(&self) -> Result<Vec<String>> {
        self.read(|db, _| db.all("SELECT DISTINCT server FROM runs WHERE server IS NOT NULL", &[], Row::text))
            .await
    }

    /// Of any user, if it has not ended.
    pub async fn run_going(&self, id: String) -> Result<Option<RunRow>> {
        let sql = format!("SELECT {COLUMNS} FROM runs WHERE {GOING}");
        self.read(move |db, tenant| db.first(&sql, &[&tenant, &id], read)).await
    }

    /// Of every tenant. It takes a few at a time, so that other queries come between.
    pub async fn forget_runs(&self, before: i64) -> Result<()> {
        // SQLite has no index of their ages, but keeps its rows in that order.
        let age = if self.is_shared() { "created_at" } else { "rowid" };
        let sql = format!(
            "DELETE FROM runs WHERE created_at < ?1
            AND (tenant, id) IN (SELECT tenant, id FROM runs WHERE server IS NULL ORDER BY {age} LIMIT ?2)"
        );
        loop {
            let sql = sql.clone();
            let forget = move |db: &dyn Db, _: &str| db.execute(&sql, &[&before, &FORGOTTEN_AT_ONCE]);
            if self.without_flush().write(forget).await? == 0 {
                return Ok(());
            }
        }
    }
}
