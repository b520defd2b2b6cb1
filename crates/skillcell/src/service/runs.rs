//! A server's runs: stored before they start and before their results are told, and marked if the server dies.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::audit::EventKind;
use crate::error::{Error, ErrorCode, Result};
use crate::host::{joined, locked};
use crate::lease::{Lease, children, is_leased, remove_if_idle};
use crate::run::{Run, RunRequest, RunResult, Status};
use crate::runtime::Runtime;
use crate::store::RunRow;
use crate::text::new_id;

/// Hears how each run ends.
pub type Observer = Box<dyn Fn(&str, &Result<RunResult>) + Send + Sync>;

pub(crate) struct Server {
    id: String,
    /// The kernel ends it with this process, by which others know that our runs are orphans.
    lease: Lease,
    going: Mutex<HashMap<String, Run>>,
    /// Interrupts every run.
    pub stopping: CancellationToken,
    observer: Observer,
}

/// An idempotency key, and a hash of the request that came with it.
pub(crate) type Key = (String, String);

fn interrupted(result: RunResult) -> RunResult {
    let outcome = "It was interrupted, because its server stopped.".into();
    let hint = Some(
        "It may have done part of its work. Look at the session's files before you run it again.".into(),
    );
    RunResult { status: Status::Cancelled, interrupted: true, outcome, hint, ..result }
}

impl Server {
    pub fn new(runtime: &Runtime, observer: Observer) -> Result<Self> {
        let id = new_id("srv");
        let lease = runtime.cache.hold(&runtime.host.state.join("servers").join(&id))?;
        Ok(Self { id, lease, going: Mutex::default(), stopping: CancellationToken::new(), observer })
    }

    pub fn going(&self) -> Vec<Run> {
        locked(&self.going).values().cloned().collect()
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

    async fn admit(self: Arc<Self>, runtime: Runtime, request: RunRequest, key: Option<Key>) -> Result<Run> {
        let (run, request, ending) = Run::follow(request);
        let (key, request_hash) = key.unzip();
        let outcome = Ok(RunResult::blank(run.id.clone()));
        let row = RunRow {
            tenant: runtime.store.tenant().into(),
            id: run.id.clone(),
            server: Some(self.id.clone()),
            request_hash: request_hash.clone(),
            outcome,
        };
        locked(&self.going).insert(run.id.clone(), run.clone());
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
        let mut followed = run.clone();
        tokio::spawn(async move {
            let mut outcome = tokio::select! {
                outcome = runtime.run(request) => outcome,
                never = self.attend(&runtime, &mut followed) => never,
            };
            if self.stopping.is_cancelled() {
                outcome = outcome.map(|result| {
                    if result.status == Status::Cancelled { interrupted(result) } else { result }
                });
            }
            // What has not started can safely be asked for again.
            let has_started = followed.so_far.borrow().as_ref().is_some_and(|result| result.executed);
            if let (Err(error), Ok(result)) =
                (runtime.store.end_run(followed.id.clone(), outcome.clone(), has_started).await, &mut outcome)
            {
                result.notes.push(format!("This result could not be stored. {error}"));
            }
            (self.observer)(runtime.store.tenant(), &outcome);
            ending.send_replace(Some(outcome));
            locked(&self.going).remove(&followed.id);
        });
        Ok(run)
    }

    /// Stores how the run stands once it has started, and cancels it if the server or its tenant stops.
    async fn attend(&self, runtime: &Runtime, run: &mut Run) -> Result<RunResult> {
        let switch = runtime.tenant.as_ref().map(|tenant| tenant.switch()).unwrap_or_default();
        let note = async {
            let started = run.so_far.wait_for(|result| result.as_ref().is_some_and(|result| result.executed));
            if let Some(so_far) = started.await.ok().and_then(|result| result.clone()) {
                // Without it, an interrupted run only says less.
                _ = runtime.store.note_run(so_far).await;
            }
            std::future::pending::<()>().await
        };
        self.stopping.run_until_cancelled(switch.run_until_cancelled(note)).await;
        run.cancel();
        std::future::pending().await
    }

    pub async fn find(&self, runtime: &Runtime, id: &str) -> Result<Run> {
        // Before the row is read, since a run leaves this table after its end is stored.
        let going = locked(&self.going).get(id).cloned();
        let not_found = || {
            Error::new(
                ErrorCode::RunNotFound,
                format!("There is no run `{id}`; it may have been too long ago."),
                "Check the id.",
            )
        };
        let row = runtime.store.run(id.into()).await?.ok_or_else(not_found)?;
        Ok(match going {
            Some(run) => run,
            None if row.server.is_none() => Run::settled(row.id, row.outcome),
            None if self.is_orphan(&row) => Run::settled(row.id.clone(), Self::bury(runtime, row).await?),
            None => Run::settled(
                row.id,
                row.outcome.map(|result| RunResult {
                    status: Status::Running,
                    outcome: "It is going on another server.".into(),
                    ..result
                }),
            ),
        })
    }

    fn folder_of(&self, server: &str) -> PathBuf {
        self.lease.path().with_file_name(server)
    }

    fn is_orphan(&self, row: &RunRow) -> bool {
        row.server.as_ref().is_some_and(|server| !is_leased(&self.folder_of(server)))
    }

    async fn bury(runtime: &Runtime, row: RunRow) -> Result<Result<RunResult>> {
        let (owner, outcome) =
            (runtime.acting_for(&row.tenant, "", "the server".into()), row.outcome.map(interrupted));
        if let (true, Ok(result)) = (owner.store.end_run(row.id, outcome.clone(), true).await?, &outcome) {
            let event = json!({"run_id": result.run_id, "skill_name": result.skill_name, "status": result.status, "outcome": result.outcome});
            owner.record(EventKind::RunEnded, [event], &Default::default()).await?;
        }
        Ok(outcome)
    }

    /// Marks the runs of servers that are gone.
    pub async fn recover(&self, runtime: &Runtime) -> Result<()> {
        for row in runtime.store.runs_going().await?.into_iter().filter(|row| self.is_orphan(row)) {
            Self::bury(runtime, row).await.map(drop)?;
        }
        children(&self.folder_of("")).iter().try_for_each(|folder| remove_if_idle(folder).map(drop))
    }
}
