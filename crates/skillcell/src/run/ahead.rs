//! Starts a preloaded interpreter for a run that is likely to come.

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
    pub(super) fn start_spare(&self, wish: Wish) {
        let queue = self.queue.clone();
        self.spares.start(wish, move || queue.counts().0 >= crate::host::processors());
    }
}
