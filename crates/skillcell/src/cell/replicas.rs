//! Servers that share a database have no folder in common, so each tells of its cells there, and is told there to stop one.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::living::Living;
use super::place::LOST;
use super::visit::{End, Key};
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::principal::Principal;
use crate::records::CellInfo;
use crate::store::{CellRow, Store};
use crate::task::locked;

/// How long another replica gets to stop a cell.
const PATIENCE: Duration = Duration::from_secs(20);

/// This server's part in that. Until it has [joined](Replicas::join), it does nothing.
pub(crate) struct Replicas {
    store: Store,
    server: OnceLock<String>,
    /// What was last stored of each cell, by its id.
    told: Mutex<HashMap<String, CellInfo>>,
}

impl Replicas {
    pub(super) fn new(store: Store) -> Self {
        Self { store, server: OnceLock::new(), told: Mutex::default() }
    }

    pub fn join(&self, server: &str) {
        _ = self.server.set(server.into());
    }

    fn of(&self, who: &Principal) -> Option<(Store, String)> {
        Some((self.store.of(who), self.server.get().filter(|_| who.is_member())?.clone()))
    }

    pub(super) fn has_joined(&self, who: &Principal) -> bool {
        self.of(who).is_some()
    }

    /// The other replica that has a cell of this session, to which its runs must go.
    pub async fn elsewhere(&self, who: &Principal, session: &str) -> Result<Option<String>> {
        let rows = self.others(who).await?;
        Ok(rows.into_iter().find(|row| row.info.session_id.as_deref() == Some(session)).map(|row| row.server))
    }

    async fn others(&self, who: &Principal) -> Result<Vec<CellRow>> {
        let Some((store, server)) = self.of(who) else { return Ok(Vec::new()) };
        Ok(store.living_cells().await?.into_iter().filter(|row| row.server != server).collect())
    }

    pub(super) async fn list(&self, who: &Principal) -> Result<Vec<CellInfo>> {
        let aged = |CellRow { info, used_at, .. }| CellInfo {
            idle_seconds: if info.runs == 0 { (now() - used_at).max(0) as u64 } else { 0 },
            ..info
        };
        Ok(self.others(who).await?.into_iter().map(aged).collect())
    }

    /// Stores a new cell, and returns the id of the last one of its key with why that ended.
    pub(super) async fn claim(
        &self,
        who: &Principal,
        key: &Key,
        info: &CellInfo,
    ) -> Result<Option<(String, String)>> {
        let Some((store, server)) = self.of(who) else { return Ok(None) };
        let row = CellRow { info: info.clone(), server, used_at: now(), ended: None };
        let elsewhere = |_| {
            Error::new(
                ErrorCode::Overloaded,
                "Another replica has just started this cell.",
                "Run it again, and it goes there.",
            )
        };
        let earlier = store.put_cell(key.name(), row).await?.map_err(elsewhere)?;
        Ok(earlier.map(|row| (row.info.id, row.ended.unwrap_or_else(|| LOST.into()))))
    }

    /// Stores how a cell is now, and returns why it must end, if it must.
    pub(super) async fn keep_up(&self, living: &Living) -> Result<Option<End>> {
        let Some((store, _)) = self.of(&living.who) else { return Ok(None) };
        let (info, id) = (living.info().await, living.about.id.clone());
        let (used_at, info) = (now() - info.idle_seconds as i64, CellInfo { idle_seconds: 0, ..info });
        if locked(&self.told).get(&id) != Some(&info) || used_at >= now() - 1 {
            store.note_cell(info.clone(), used_at).await?;
            locked(&self.told).insert(id.clone(), info);
        }
        Ok(match store.is_cell_stopped(id).await? {
            Some(is_stopped) => is_stopped.then_some(End::Stopped),
            None => Some(End::Failed("The other replicas took this one for dead.".into())),
        })
    }

    pub(super) async fn note_end(&self, who: &Principal, id: &str, reason: String) {
        locked(&self.told).remove(id);
        if let Some((store, _)) = self.of(who) {
            // If this fails, its row is replaced when its next run comes here.
            _ = store.end_cell(id.into(), reason).await;
        }
    }

    /// Returns once another replica's cell has ended.
    pub(super) async fn stop(&self, who: &Principal, id: &str) -> Result<()> {
        let (store, started) = (self.store.of(who), Instant::now());
        store.stop_cell(id.into()).await?;
        while self.others(who).await?.iter().any(|row| row.info.id == id) {
            if started.elapsed() > PATIENCE {
                let message =
                    format!("The replica that has the cell {id} has been told to stop it, and has not yet.");
                return Err(Error::new(ErrorCode::Overloaded, message, "Ask again shortly."));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
