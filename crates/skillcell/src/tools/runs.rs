//! The runs that a toolbox has started.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::error::{Error, ErrorCode, Result};
use crate::run::{Run, RunRequest};
use crate::runtime::Runtime;
use crate::task::locked;

/// How many ended runs can still be asked for. A server keeps its own in the store.
const KEPT: usize = 100;

#[derive(Default)]
pub(super) struct Runs(Mutex<VecDeque<Run>>);

impl Runs {
    pub async fn start(&self, runtime: &Runtime, request: RunRequest) -> Result<Run> {
        if let Some(server) = &runtime.server {
            return server.start(runtime, request, None).await;
        }
        let ((run, request, ending), runtime) = (Run::follow(request), runtime.clone());
        tokio::spawn(async move { ending.send_replace(Some(runtime.run(request).await)) });
        let mut runs = locked(&self.0);
        if runs.len() >= KEPT {
            runs.iter().position(Run::has_ended).and_then(|oldest| runs.remove(oldest));
        }
        runs.push_back(run.clone());
        Ok(run)
    }

    pub async fn find(&self, runtime: &Runtime, id: &str) -> Result<Run> {
        if let Some(server) = &runtime.server {
            return server.find(runtime, id).await;
        }
        let runs = locked(&self.0);
        runs.iter().find(|run| run.id == id).cloned().ok_or_else(|| {
            let hint = crate::text::nearest(
                id,
                runs.iter().map(|run| &*run.id),
                "Nothing has run since the server started.",
            );
            Error::new(
                ErrorCode::RunNotFound,
                format!("There is no run `{id}`; only the last {KEPT} are kept."),
                hint,
            )
        })
    }

    pub fn all(&self) -> Vec<Run> {
        locked(&self.0).iter().cloned().collect()
    }
}
