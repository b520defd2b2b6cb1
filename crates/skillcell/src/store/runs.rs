//! The runs of a server, so that their results outlast it. A run is its user's alone.

use rusqlite::{OptionalExtension, Row, TransactionBehavior, params};

use super::{Store, from_json, to_json};
use crate::error::Result;
use crate::host::now;
use crate::run::RunResult;

const COLUMNS: &str = "tenant, id, server, request_hash, outcome";

pub(crate) struct RunRow {
    pub tenant: String,
    pub id: String,
    /// `None` once it has ended.
    pub server: Option<String>,
    pub request_hash: Option<String>,
    pub outcome: Result<RunResult>,
}

fn read(row: &Row<'_>) -> rusqlite::Result<RunRow> {
    Ok(RunRow {
        tenant: row.get(0)?,
        id: row.get(1)?,
        server: row.get(2)?,
        request_hash: row.get(3)?,
        outcome: from_json(row, 4)?,
    })
}

impl Store {
    /// If the idempotency key is taken, it stores nothing and returns the run that has it.
    pub async fn put_run(&self, run: RunRow, key: Option<String>) -> Result<Option<RunRow>> {
        let user = self.user.clone();
        self.with(move |db, tenant| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let sql = format!("SELECT {COLUMNS} FROM runs WHERE tenant = ? AND user = ? AND idempotency_key = ?");
            if let Some(earlier) = transaction.query_row(&sql, params![tenant, user, key], read).optional()? {
                return Ok(Some(earlier));
            }
            let sql = format!("INSERT INTO runs ({COLUMNS}, user, idempotency_key, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
            transaction.execute(&sql, params![tenant, run.id, run.server, run.request_hash, to_json(&run.outcome)?, user, key, now()])?;
            transaction.commit().map(|()| None)
        })
        .await
    }

    pub async fn run(&self, id: String) -> Result<Option<RunRow>> {
        let (sql, user) = (
            format!("SELECT {COLUMNS} FROM runs WHERE tenant = ? AND user = ? AND id = ?"),
            self.user.clone(),
        );
        self.with(move |db, tenant| db.query_row(&sql, [tenant, &user, &id], read).optional()).await
    }

    /// For a run that has not ended yet.
    pub async fn note_run(&self, so_far: RunResult) -> Result<()> {
        let sql = "UPDATE runs SET outcome = ? WHERE tenant = ? AND id = ? AND server IS NOT NULL";
        self.with(move |db, tenant| {
            db.execute(sql, [&to_json(&Ok::<_, ()>(&so_far))?, tenant, &so_far.run_id]).map(drop)
        })
        .await
    }

    /// False if it had ended already.
    pub async fn end_run(&self, id: String, outcome: Result<RunResult>, keeps_key: bool) -> Result<bool> {
        let sql = "UPDATE runs SET outcome = ?, server = NULL, idempotency_key = iif(?, idempotency_key, NULL) WHERE tenant = ? AND id = ? AND server IS NOT NULL";
        self.with(move |db, tenant| {
            Ok(db.execute(sql, params![to_json(&outcome)?, keeps_key, tenant, id])? == 1)
        })
        .await
    }

    /// Of every tenant.
    pub async fn runs_going(&self) -> Result<Vec<RunRow>> {
        self.with(|db, _| {
            db.prepare(&format!("SELECT {COLUMNS} FROM runs WHERE server IS NOT NULL"))?
                .query_map([], read)?
                .collect()
        })
        .await
    }

    /// Of every tenant.
    pub async fn forget_runs(&self, before: i64) -> Result<()> {
        self.with(move |db, _| {
            db.execute("DELETE FROM runs WHERE server IS NULL AND created_at < ?", [before]).map(drop)
        })
        .await
    }
}
