//! Servers that share a store. They never call each other: each tells how its runs stand through the store, does what
//! the others ask of them there, and marks the runs of one that has died.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::runs::{Server, interrupted};
use crate::disk::children;
use crate::error::Result;
use crate::lease::{is_leased, remove_if_idle};
use crate::principal::Principal;
use crate::records::{AuditEventKind, Standing};
use crate::run::{Relay, Run};
use crate::store::{RunRow, Store, Wish};
use crate::task::locked;

const PULSE: Duration = Duration::from_millis(250);
const BEAT: Duration = Duration::from_secs(2);
/// A replica is dead once another has beaten this many times and it has not. No clocks are compared, and while
/// the database is away nobody counts.
const MISSED_BEATS: u32 = 6;

/// A handle on a run that has ended, or is another server's.
pub(super) async fn watch(server: &Server, store: Store, row: RunRow) -> Result<Run> {
    let (run, relay) = Run::relayed(row.id.clone());
    if row.server.is_some() {
        relay.tell(row.outcome.ok(), row.progress);
        server.recover().await?;
        tokio::spawn(keep_up(store, row.id, relay, [run.cancel.clone(), run.followed.clone()]));
    } else {
        relay.end(row.outcome, row.progress);
    }
    Ok(run)
}

async fn keep_up(
    store: Store,
    id: String,
    relay: Relay,
    [cancel, followed]: [tokio_util::sync::CancellationToken; 2],
) {
    let (mut is_cancelled, mut is_followed) = (false, false);
    loop {
        let is_watched = tokio::time::timeout(PULSE / 2, relay.unwatched()).await.is_err();
        is_cancelled = is_cancelled || cancel.is_cancelled() && store.cancel_run(id.clone()).await.is_ok();
        if !is_watched {
            return;
        }
        is_followed = is_followed || followed.is_cancelled() && store.follow_run(id.clone()).await.is_ok();
        match store.run(id.clone()).await {
            Ok(Some(row)) if row.server.is_some() => relay.tell(row.outcome.ok(), row.progress),
            Ok(Some(row)) => return relay.end(row.outcome, row.progress),
            Ok(None) => return,
            Err(error) => return relay.end(Err(error), None),
        }
    }
}

impl Server {
    /// Never ends. What fails is tried again at the next turn.
    pub async fn attend_to_peers(self: Arc<Self>) {
        let pulse = async {
            let (mut told, mut asked) = (HashMap::new(), Instant::now());
            loop {
                sleep(PULSE).await;
                // A run may be handed to a replica that has a cell.
                let is_busy = !locked(&self.going).is_empty()
                    || self.store.is_shared() && !self.cells.owners().is_empty();
                if is_busy || asked.elapsed() > 5 * BEAT {
                    asked = Instant::now();
                    _ = self.pulse(&mut told).await;
                }
            }
        };
        let beat = async {
            let mut seen = HashMap::new();
            loop {
                sleep(BEAT).await;
                if self.beat(&mut seen).await.is_err() {
                    seen.clear();
                }
            }
        };
        tokio::select! {
            () = pulse => {}
            () = beat => {}
        }
    }

    async fn pulse(self: &Arc<Self>, told: &mut HashMap<String, Standing>) -> Result<()> {
        let mut stored = locked(&self.going).clone();
        stored.retain(|_, (_, is_stored)| *is_stored);
        told.retain(|id, _| stored.contains_key(id));
        for Wish { tenant, id, is_cancelled, is_followed } in self.store.wishes(self.id.clone()).await? {
            let Some((run, _)) = stored.remove(&id) else {
                let is_ours = locked(&self.going).contains_key(&id);
                if !is_ours && !self.take_over(&tenant, &id).await? {
                    // It was stored, though the connection broke before the store could say so.
                    self.bury(&self.id, &tenant, id).await?;
                }
                continue;
            };
            if is_cancelled {
                run.cancel();
            }
            if is_followed || self.store.is_shared() {
                let standing = run.standing(is_followed);
                if told.get(&id) != Some(&standing) {
                    self.store.of_user(&tenant, "").note_progress(id.clone(), standing.clone()).await?;
                    told.insert(id, standing);
                }
            }
        }
        // These have just ended, or the others took us for dead and have given their turns away.
        stored.values().for_each(|(run, _)| run.cancel());
        Ok(())
    }

    /// `seen` has each server's count, and how often it has been the same.
    async fn beat(&self, seen: &mut HashMap<String, (i64, u32)>) -> Result<()> {
        if self.store.is_shared() {
            let (started, counts) = (Instant::now(), self.store.beat(self.id.clone()).await?);
            // If we had to wait, so had the others.
            let missed = |id: &String, count| {
                seen.get(id)
                    .filter(|known| known.0 == count && started.elapsed() < BEAT)
                    .map_or(0, |known| known.1 + 1)
            };
            *seen = counts.into_iter().map(|(id, count)| (id.clone(), (count, missed(&id, count)))).collect();
            for (dead, _) in seen.iter().filter(|(_, (_, missed))| *missed >= MISSED_BEATS) {
                self.store.forget_server(dead.clone()).await?;
            }
            // A cell ends when its skill changes, also by an upload to another replica.
            for who in
                HashMap::<_, _>::from_iter(self.cells.owners().iter().map(|who| (who.tenant_name(), who)))
                    .into_values()
            {
                self.members.uploads.refresh(who).await?;
            }
        }
        self.recover().await
    }

    /// Marks the runs of servers that are gone.
    pub async fn recover(&self) -> Result<()> {
        let (store, folder_of) = (&self.store, |server: &str| self.lease.path().with_file_name(server));
        for folder in children(&folder_of("")).iter().filter(|folder| !is_leased(folder)) {
            if store.is_shared() {
                store.forget_server(folder.file_name().unwrap_or_default().to_string_lossy().into()).await?;
            }
            remove_if_idle(folder)?;
        }
        let gone = if store.is_shared() {
            store.forgotten_servers().await?
        } else {
            store.busy_servers().await?.into_iter().filter(|server| !is_leased(&folder_of(server))).collect()
        };
        for server in gone.into_iter().filter(|server| *server != self.id) {
            for Wish { tenant, id, .. } in store.wishes(server.clone()).await? {
                self.bury(&server, &tenant, id).await?;
            }
        }
        Ok(())
    }

    /// Ends a run that no server has any longer, as interrupted.
    async fn bury(&self, server: &str, tenant: &str, id: String) -> Result<()> {
        let who = Principal::operator_of(tenant, "the server");
        let store = self.store.of(&who);
        // It may have been handed to another replica since.
        let Some(row) = store.run_going(id).await?.filter(|row| row.server.as_deref() == Some(server)) else {
            return Ok(());
        };
        if store.is_shared() {
            store.take_handed(row.id.clone(), server.into()).await?;
        }
        let outcome = row.outcome.map(interrupted);
        if let (true, Ok(result)) =
            (store.end_run(row.id, outcome.clone(), row.progress, true).await?, &outcome)
        {
            let event = json!({"run_id": result.run_id, "skill_name": result.skill_name, "status": result.status, "outcome": result.outcome});
            self.audit.record(&who, AuditEventKind::RunEnded, [event]).await?;
        }
        Ok(())
    }
}
