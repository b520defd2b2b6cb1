//! The cells of replicas, and the runs that one replica hands to another. Only a shared database has these.

use super::Store;
use super::sql::{Outcome, Param, Row, json};
use crate::error::Result;
use crate::records::CellInfo;

const COLUMNS: &str = "info, server, used_at, ended";
const LIVES: &str = "ended IS NULL AND server IN (SELECT id FROM servers)";

/// The latest cell of one key.
#[derive(Clone)]
pub(crate) struct CellRow {
    pub info: CellInfo,
    pub server: String,
    /// When its last run ended, in seconds since 1970.
    pub used_at: i64,
    /// Why, if it has ended and could say so.
    pub ended: Option<String>,
}

fn read(row: &mut Row) -> Outcome<CellRow> {
    Ok(CellRow { info: row.json()?, server: row.text()?, used_at: row.integer()?, ended: row.maybe_text()? })
}

impl Store {
    /// The user's.
    pub async fn living_cells(&self) -> Result<Vec<CellRow>> {
        let (sql, user) = (
            format!(r#"SELECT {COLUMNS} FROM cells WHERE tenant = ? AND "user" = ? AND {LIVES}"#),
            self.user.to_string(),
        );
        self.read(move |db, tenant| db.all(&sql, &[&tenant, &user], read)).await
    }

    /// Returns the row that it replaces. If that one lives on another server, it stays, and is the inner error.
    pub async fn put_cell(
        &self,
        key: String,
        cell: CellRow,
    ) -> Result<Result<Option<CellRow>, Box<CellRow>>> {
        let user = self.user.to_string();
        self.write(move |db, tenant| {
            let find = format!(r#"SELECT {COLUMNS} FROM cells WHERE tenant = ?1 AND "user" = ?2 AND key = ?3"#);
            let elsewhere = format!("{find} AND server != ?4 AND {LIVES}");
            if let Some(living) = db.first(&elsewhere, &[&tenant, &user, &key, &cell.server], read)? {
                return Ok(Err(living.into()));
            }
            let earlier = db.first(&find, &[&tenant, &user, &key], read)?;
            let sql = r#"INSERT INTO cells (tenant, "user", key, id, info, server, used_at) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                ON CONFLICT (tenant, "user", key) DO UPDATE SET id = ?4, info = ?5, server = ?6, used_at = ?7, ended = NULL, is_stopped = 0"#;
            db.execute(sql, &[&tenant, &user, &key, &cell.info.id, &json(&cell.info)?, &cell.server, &cell.used_at])?;
            Ok(Ok(earlier))
        })
        .await
    }

    pub async fn note_cell(&self, info: CellInfo, used_at: i64) -> Result<()> {
        let sql = "UPDATE cells SET info = ?, used_at = ? WHERE tenant = ? AND id = ?";
        self.write(move |db, tenant| db.execute(sql, &[&json(&info)?, &used_at, &tenant, &info.id]).map(drop))
            .await
    }

    /// `None` if another cell has taken its place.
    pub async fn is_cell_stopped(&self, id: String) -> Result<Option<bool>> {
        let sql = "SELECT is_stopped FROM cells WHERE tenant = ? AND id = ?";
        self.read(move |db, tenant| db.first(sql, &[&tenant, &id], |row| Ok(row.integer()? == 1))).await
    }

    pub async fn stop_cell(&self, id: String) -> Result<()> {
        let sql = "UPDATE cells SET is_stopped = 1 WHERE tenant = ? AND id = ?";
        self.write(move |db, tenant| db.execute(sql, &[&tenant, &id]).map(drop)).await
    }

    pub async fn end_cell(&self, id: String, reason: String) -> Result<()> {
        let sql = "UPDATE cells SET ended = ? WHERE tenant = ? AND id = ?";
        self.write(move |db, tenant| db.execute(sql, &[&reason, &tenant, &id]).map(drop)).await
    }

    /// Those of every tenant that have ended, and were last used before then.
    pub async fn forget_cells(&self, before: i64) -> Result<()> {
        let sql = format!("DELETE FROM cells WHERE used_at < ? AND NOT ({LIVES})");
        self.write(move |db, _| db.execute(&sql, &[&before]).map(drop)).await
    }

    /// Gives a run that is stored as ours to another server, with all that it takes to start it.
    pub async fn hand_run(&self, id: String, server: String, request: String) -> Result<()> {
        let sql =
            "UPDATE runs SET server = ?, request = ? WHERE tenant = ? AND id = ? AND server IS NOT NULL";
        self.write(move |db, tenant| db.execute(sql, &[&server, &request, &tenant, &id]).map(drop)).await
    }

    /// What was handed to this server with a run. It is given once.
    pub async fn take_handed(&self, id: String, server: String) -> Result<Option<String>> {
        self.write(move |db, tenant| {
            let (this, values): (_, [&dyn Param; 3]) =
                ("tenant = ? AND id = ? AND server = ?", [&tenant, &id, &server]);
            let request =
                db.first(&format!("SELECT request FROM runs WHERE {this}"), &values, Row::maybe_text)?;
            db.execute(&format!("UPDATE runs SET request = NULL WHERE {this}"), &values)?;
            Ok(request.flatten())
        })
        .await
    }
}
