//! A server's runs: stored before they start and before their results are told, and marked if the server dies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Redactor, held, peers};
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::records::{RunResult, RunStatus};
use crate::run::{Run, RunRequest};
use crate::runtime::Runtime;
use crate::store::RunRow;
use crate::task::{joined, locked};
use crate::text::new_id;

/// Hears how each run ends.
pub type Observer = Box<dyn Fn(&str, &Result<RunResult>) + Send + Sync>;

pub(crate) struct Server {
    pub(super) id: String,
    /// The kernel ends it with this process, by which others on this machine know that our runs are orphans.
    pub(super) lease: Lease,
    /// Each with whether it is in the store yet.
    pub(super) going: Mutex<HashMap<String, (Run, bool)>>,
    /// Interrupts every run.
    pub stopping: CancellationToken,
    pub redactor: Arc<Redactor>,
    observer: Observer,
}

/// An idempotency key, and a hash of the request that came with it.
pub(crate) type Key = (String, String);

pub(super) fn interrupted(result: RunResult) -> RunResult {
    let outcome = "It was interrupted, because its server stopped.".into();
    let hint = Some(
        "It may have done part of its work. Look at the session's files before you run it again.".into(),
    );
    RunResult { status: RunStatus::Cancelled, interrupted: true, outcome, hint, ..result }
}

impl Server {
    pub fn new(runtime: &Runtime, observer: Observer) -> Result<Self> {
        let id = new_id("srv");
        let lease = runtime.cache.hold(&runtime.host.state.join("servers").join(&id))?;
        let redactor = Redactor::new(runtime).into();
        Ok(Self {
            id,
            lease,
            going: Mutex::default(),
            stopping: CancellationToken::new(),
            redactor,
            observer,
        })
    }

    pub fn going(&self) -> Vec<Run> {
        locked(&self.going).values().map(|(run, _)| run.clone()).collect()
    }

    /// It goes on even if the caller's future is dropped, so that a stored run is never left unstarted.
    pub async fn start(
        self: &Arc<Self>,
        runtime: &Runtime,
        request: RunRequest,
        key: Option<Key>,
    ) -> Result<Run> {
        joined(tokio::spawn(self.clone().admit(runtime.clone(), request, key))).await
    }

    async fn admit(
        self: Arc<Self>,
        runtime: Runtime,
        mut request: RunRequest,
        key: Option<Key>,
    ) -> Result<Run> {
        let reservation = held::reserve(&runtime, &mut request).await?;
        let (run, request, ending) = Run::follow(request);
        let (key, request_hash) = key.unzip();
        let outcome = Ok(RunResult::blank(run.id.clone()));
        let row = RunRow {
            id: run.id.clone(),
            server: Some(self.id.clone()),
            request_hash: request_hash.clone(),
            outcome,
            progress: None,
        };
        locked(&self.going).insert(run.id.clone(), (run.clone(), false));
        if let Some(earlier) = runtime.store.put_run(row, key).await.transpose() {
            locked(&self.going).remove(&run.id);
            return match earlier? {
                earlier if earlier.request_hash == request_hash => self.find(&runtime, &earlier.id).await,
                _ => Err(Error::arguments(
                    "This Idempotency-Key came with another request before.",
                    "Use a new key for each request.",
                )),
            };
        }
        locked(&self.going).insert(run.id.clone(), (run.clone(), true));
        let mut followed = run.clone();
        tokio::spawn(async move {
            let mut outcome = tokio::select! {
                outcome = runtime.run(request) => outcome,
                never = self.attend(&runtime, &mut followed) => never,
            };
            drop(reservation);
            if self.stopping.is_cancelled() {
                outcome = outcome.map(|result| {
                    if result.status == RunStatus::Cancelled { interrupted(result) } else { result }
                });
            }
            // What has not started can safely be asked for again.
            let has_started = followed.so_far.borrow().as_ref().is_some_and(|result| result.executed);
            let (id, result) = (&followed.id, outcome.clone());
            let store = || {
                runtime.store.end_run(id.clone(), result.clone(), Some(followed.standing(true)), has_started)
            };
            let mut stored = store().await;
            match (&stored, &mut outcome) {
                (Err(error), Ok(result)) => {
                    result.notes.push(format!("This result could not be stored. {error}"))
                }
                // The others took this server for dead, and have told what they made of the run.
                (Ok(false), _) => {
                    outcome =
                        runtime.store.run(id.clone()).await.ok().flatten().map_or(outcome, |row| row.outcome)
                }
                _ => {}
            }
            (self.observer)(runtime.store.tenant(), &outcome);
            ending.send_replace(Some(outcome));
            while stored.is_err()
                && self
                    .stopping
                    .run_until_cancelled(tokio::time::sleep(Duration::from_secs(2)))
                    .await
                    .is_some()
            {
                stored = store().await;
            }
            locked(&self.going).remove(&followed.id);
        });
        Ok(run)
    }

    /// Stores how the run stands once it has started, and cancels it if the server stops.
    async fn attend(&self, runtime: &Runtime, run: &mut Run) -> Result<RunResult> {
        let note = async {
            let started = run.so_far.wait_for(|result| result.as_ref().is_some_and(|result| result.executed));
            if let Some(so_far) = started.await.ok().and_then(|result| result.clone()) {
                // Without it, an interrupted run only says less.
                _ = runtime.store.note_run(so_far).await;
            }
            std::future::pending::<()>().await
        };
        self.stopping.run_until_cancelled(note).await;
        run.cancel();
        std::future::pending().await
    }

    pub async fn find(&self, runtime: &Runtime, id: &str) -> Result<Run> {
        // Before the row is read, since a run leaves this table after its end is stored.
        let going = locked(&self.going).get(id).map(|(run, _)| run.clone());
        let not_found = || {
            Error::new(
                ErrorCode::RunNotFound,
                format!("There is no run `{id}`; it may have been too long ago."),
                "Check the id.",
            )
        };
        let row = runtime.store.run(id.into()).await?.ok_or_else(not_found)?;
        match going {
            Some(run) => Ok(run),
            None => peers::watch(self, runtime, row).await,
        }
    }
}
