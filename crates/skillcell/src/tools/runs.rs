//! Where a toolbox keeps the runs that it has started, so that a later call can ask for one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use crate::error::{Error, ErrorCode, Result};
use crate::principal::Principal;
use crate::run::{Executor, Run, RunRequest};
use crate::task::locked;
use crate::text::nearest;

/// How many ended runs can still be asked for.
const KEPT: usize = 100;

/// Starts runs that outlast a call, and finds them again. A server keeps them in its store.
#[async_trait]
pub(crate) trait Runs: Send + Sync {
    async fn start(self: Arc<Self>, who: &Principal, request: RunRequest) -> Result<Run>;

    async fn find(&self, who: &Principal, id: &str) -> Result<Run>;

    /// Waits for the runs that nobody else would see to their end.
    async fn wait_for_own(&self) {}
}

/// The latest runs of one toolbox, in memory.
pub(super) struct RecentRuns {
    executor: Arc<Executor>,
    runs: Mutex<VecDeque<Run>>,
}

impl RecentRuns {
    pub fn new(executor: Arc<Executor>) -> Self {
        Self { executor, runs: Mutex::default() }
    }
}

#[async_trait]
impl Runs for RecentRuns {
    async fn start(self: Arc<Self>, who: &Principal, request: RunRequest) -> Result<Run> {
        let ((run, request, ending), executor, who) =
            (Run::follow(request), self.executor.clone(), who.clone());
        tokio::spawn(async move { ending.send_replace(Some(executor.run(&who, request).await)) });
        let mut runs = locked(&self.runs);
        if runs.len() >= KEPT
            && let Some(oldest) = runs.iter().position(Run::has_ended)
        {
            runs.remove(oldest);
        }
        runs.push_back(run.clone());
        Ok(run)
    }

    async fn find(&self, _: &Principal, id: &str) -> Result<Run> {
        let runs = locked(&self.runs);
        runs.iter().find(|run| run.id == id).cloned().ok_or_else(|| {
            let hint =
                nearest(id, runs.iter().map(|run| &*run.id), "Nothing has run since the server started.");
            Error::new(
                ErrorCode::RunNotFound,
                format!("There is no run `{id}`; only the last {KEPT} are kept."),
                hint,
            )
        })
    }

    async fn wait_for_own(&self) {
        let runs = locked(&self.runs).clone();
        for mut run in runs {
            _ = run.ended().await;
        }
    }
}
