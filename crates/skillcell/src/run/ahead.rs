//! Starts a sandbox or a preloaded interpreter for a run that is likely to come.

use std::sync::atomic::Ordering;
use std::time::Duration;

use skillcell_sandbox::{Network, Spec};

use super::Executor;
use super::credentials::Credentials;
use super::execution::Execution;
use super::request::Control;
use crate::error::Result;
use crate::plan::Job;
use crate::preload::Wish;
use crate::principal::Principal;
use crate::records::RunResult;

impl Executor {
    /// Lets the backend start on what every sandbox has, which holds nothing of any skill or grant.
    pub(super) fn start_sandbox_ahead(&self) {
        self.sandbox_starter()();
    }

    /// The same, for when a run has taken that sandbox. After one run there may be no other, but after two there will be.
    pub(super) fn next_sandbox_starter(&self) -> Option<impl FnOnce() + use<>> {
        self.has_run.load(Ordering::Relaxed).then(|| self.sandbox_starter())
    }

    fn sandbox_starter(&self) -> impl FnOnce() + use<> {
        let (sandboxes, limits) = (self.sandboxes.clone(), self.config.limits.for_sandbox(None));
        move || {
            let private = sandboxes.private_paths().into();
            if let Ok(backend) = sandboxes.backend() {
                backend.expect(&Spec { limits, private, network: Network::Proxied, ..Spec::new([""; 0]) });
            }
        }
    }

    /// Whether a spare could be started for such a run.
    pub async fn may_expect(&self, who: &Principal, job: Job) -> Result<bool> {
        if !self.spares.are_possible(who) {
            return Ok(false);
        }
        let (plan, _memory) = self.plan(who, job).await?;
        Ok(self.authorizer.standing(&plan).await?.is_some())
    }

    /// Starts one if a rule or a grant allows the run, it gets no secret, and all that it needs is installed.
    pub async fn expect(&self, who: &Principal, job: Job) -> Result<()> {
        let (plan, _memory) = self.plan(who, job).await?;
        let Some(authorized) = self.authorizer.standing(&plan).await? else { return Ok(()) };
        if !authorized.access().secrets.is_empty() {
            return Ok(());
        }
        let (credentials, control) =
            (Credentials::open(self, &authorized).await?, Control { is_ahead: true, ..Control::default() });
        Execution::new(self, &authorized, credentials, &control, RunResult::blank(String::new()))
            .expect()
            .await
    }

    /// No spare starts while runs have all the processors.
    pub(super) fn start_spare(&self, wish: Wish, pause: Duration) {
        let queue = self.queue.clone();
        self.spares.start(wish, pause, move || queue.counts().0 >= crate::host::processors());
    }
}
