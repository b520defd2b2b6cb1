//! A server's runs: stored before they start and before their results are told, and marked if the server dies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::members::Members;
use super::peers;
use super::reserve::reserve;
use super::uploads::Uploads;
use crate::audit::Audit;
use crate::cache::Cache;
use crate::cell::Cells;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::lease::Lease;
use crate::principal::Principal;
use crate::records::{RunResult, RunStatus};
use crate::run::{Executor, Run, RunRequest};
use crate::runtime::Parts;
use crate::store::{RunRow, Store};
use crate::task::{joined, locked};
use crate::tenant::Reservation;
use crate::text::new_id;
use crate::tools::Runs;

/// Hears how each run ends.
pub type Observer = Box<dyn Fn(&str, &Result<RunResult>) + Send + Sync>;

/// The runs of one server process.
pub(super) struct Server {
    pub id: String,
    /// The kernel ends it with this process, by which others on this machine know that our runs are orphans.
    pub lease: Lease,
    /// Each with whether it is in the store yet.
    pub going: Mutex<HashMap<String, (Run, bool)>>,
    /// Interrupts every run.
    pub stopping: CancellationToken,
    pub store: Store,
    pub audit: Audit,
    pub members: Members,
    pub cells: Arc<Cells>,
    /// The user's own, in which a private server does all its work.
    pub folder: std::sync::OnceLock<std::path::PathBuf>,
    cache: Cache,
    executor: Arc<Executor>,
    observer: Observer,
}

/// An idempotency key, and a hash of the request that came with it.
pub(super) type Key = (String, String);

pub(super) fn interrupted(result: RunResult) -> RunResult {
    let outcome = "It was interrupted, because its server stopped.".into();
    let hint = Some(
        "It may have done part of its work. Look at the session's files before you run it again.".into(),
    );
    RunResult { status: RunStatus::Cancelled, interrupted: true, outcome, hint, ..result }
}

impl Server {
    pub fn new(parts: &Arc<Parts>, observer: Observer) -> Result<Self> {
        let (id, Foundation { host, config, cache, store, .. }) = (new_id("srv"), parts.foundation.clone());
        Ok(Self {
            lease: cache.hold(&host.state.join("servers").join(&id))?,
            id,
            going: Mutex::default(),
            stopping: CancellationToken::new(),
            store,
            audit: parts.audit.clone(),
            members: Members::new(config, Uploads::new(parts.clone())),
            cells: parts.cells.clone(),
            folder: Default::default(),
            cache,
            executor: parts.executor.clone(),
            observer,
        })
    }

    pub fn going(&self) -> Vec<Run> {
        locked(&self.going).values().map(|(run, _)| run.clone()).collect()
    }

    /// Starts a run, unless its key has started one already. It goes on even if the caller's future is dropped, so that
    /// a stored run is never left unstarted.
    pub async fn start_once(
        self: &Arc<Self>,
        who: &Principal,
        request: RunRequest,
        key: Option<Key>,
    ) -> Result<Run> {
        joined(tokio::spawn(self.clone().store_and_start(who.clone(), request, key))).await
    }

    async fn store_and_start(
        self: Arc<Self>,
        who: Principal,
        mut request: RunRequest,
        key: Option<Key>,
    ) -> Result<Run> {
        request.job.workspace = self.folder.get().cloned();
        let memory = reserve(&who, &self.cache, &mut request).await?;
        let handover = self.handover(&who, &mut request).await?;
        let (run, request, ending) = Run::follow(request);
        if let Some(earlier) = self.store_start(&who, &run, key).await? {
            return self.find(&who, &earlier).await;
        }
        if let Some((server, handed)) = handover {
            // While it is on its way, it is neither ours to cancel nor an orphan.
            locked(&self.going).insert(run.id.clone(), (run.clone(), false));
            let sent = self.store.of(&who).hand_run(run.id.clone(), server, handed).await;
            locked(&self.going).remove(&run.id);
            return sent.and(self.find(&who, &run.id).await);
        }
        tokio::spawn(self.execute(who, run.clone(), request, ending, Ok(memory)));
        Ok(run)
    }

    /// For a run that is in the store already, under the id that its request has.
    pub async fn start_stored(self: &Arc<Self>, who: Principal, mut request: RunRequest) {
        let memory = reserve(&who, &self.cache, &mut request).await;
        let (run, request, ending) = Run::follow(request);
        locked(&self.going).insert(run.id.clone(), (run.clone(), true));
        tokio::spawn(self.clone().execute(who, run, request, ending, memory));
    }

    /// Executes a stored run, and stores its end. Without its `memory`, it ends with that error.
    async fn execute(
        self: Arc<Self>,
        who: Principal,
        mut run: Run,
        request: RunRequest,
        ending: watch::Sender<Option<Result<RunResult>>>,
        memory: Result<Reservation>,
    ) {
        let store = self.store.of(&who);
        let outcome = match memory {
            Ok(_held) => tokio::select! {
                outcome = self.executor.run(&who, request) => outcome,
                never = self.attend(&store, &mut run) => never,
            },
            Err(error) => Err(error),
        };
        self.store_end(&store, &run, outcome, ending).await;
        locked(&self.going).remove(&run.id);
    }

    /// Returns the id of the run that the key has started before, if it has.
    async fn store_start(&self, who: &Principal, run: &Run, key: Option<Key>) -> Result<Option<String>> {
        let ((key, request_hash), outcome) = (key.unzip(), Ok(RunResult::blank(run.id.clone())));
        let row = RunRow {
            id: run.id.clone(),
            server: Some(self.id.clone()),
            request_hash: request_hash.clone(),
            outcome,
            progress: None,
        };
        locked(&self.going).insert(run.id.clone(), (run.clone(), false));
        let Some(earlier) = self.store.of(who).put_run(row, key).await.transpose() else {
            locked(&self.going).insert(run.id.clone(), (run.clone(), true));
            return Ok(None);
        };
        locked(&self.going).remove(&run.id);
        let earlier = earlier?;
        if earlier.request_hash != request_hash {
            let message = "This Idempotency-Key came with another request before.";
            return Err(Error::arguments(message, "Use a new key for each request."));
        }
        Ok(Some(earlier.id))
    }

    /// Stores how the run stands once it has started, and cancels it if the server stops.
    async fn attend(&self, store: &Store, run: &mut Run) -> Result<RunResult> {
        let note = async {
            let started = run.so_far.wait_for(|result| result.as_ref().is_some_and(|result| result.executed));
            if let Some(so_far) = started.await.ok().and_then(|result| result.clone()) {
                // Without it, an interrupted run only says less.
                _ = store.note_run(so_far).await;
            }
            std::future::pending::<()>().await
        };
        self.stopping.run_until_cancelled(note).await;
        run.cancel();
        std::future::pending().await
    }

    /// Stores the outcome, and then tells it through `ending`. If the store is away, it tells it all the same, and keeps trying.
    async fn store_end(
        &self,
        store: &Store,
        run: &Run,
        mut outcome: Result<RunResult>,
        ending: watch::Sender<Option<Result<RunResult>>>,
    ) {
        if self.stopping.is_cancelled() {
            outcome =
                outcome.map(
                    |result| if result.status == RunStatus::Cancelled { interrupted(result) } else { result },
                );
        }
        // What has not started can safely be asked for again.
        let has_started = run.so_far.borrow().as_ref().is_some_and(|result| result.executed);
        let original = outcome.clone();
        let attempt =
            || store.end_run(run.id.clone(), original.clone(), Some(run.standing(true)), has_started);
        let mut stored = attempt().await;
        match (&stored, &mut outcome) {
            (Err(error), Ok(result)) => {
                result.notes.push(format!("This result could not be stored. {error}"))
            }
            // The others took this server for dead, and have told what they made of the run.
            (Ok(false), _) => {
                outcome = store.run(run.id.clone()).await.ok().flatten().map_or(outcome, |row| row.outcome)
            }
            _ => {}
        }
        (self.observer)(store.tenant(), &outcome);
        ending.send_replace(Some(outcome));
        while stored.is_err()
            && self.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(2))).await.is_some()
        {
            stored = attempt().await;
        }
    }
}

#[async_trait]
impl Runs for Server {
    async fn start(self: Arc<Self>, who: &Principal, request: RunRequest) -> Result<Run> {
        self.start_once(who, request, None).await
    }

    async fn find(&self, who: &Principal, id: &str) -> Result<Run> {
        // Before the row is read, since a run leaves this table after its end is stored.
        let going = locked(&self.going).get(id).map(|(run, _)| run.clone());
        let store = self.store.of(who);
        let Some(row) = store.run(id.into()).await? else {
            let message = format!("There is no run `{id}`; it may have been too long ago.");
            return Err(Error::new(ErrorCode::RunNotFound, message, "Check the id."));
        };
        match going {
            Some(run) => Ok(run),
            None => peers::watch(self, store, row).await,
        }
    }
}
