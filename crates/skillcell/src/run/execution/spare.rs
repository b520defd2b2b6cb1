//! The steps of a run that take a spare, and start the next one.

use std::sync::atomic::Ordering;
use std::time::Duration;

use skillcell_sandbox::Spec;

use super::Execution;
use crate::environment::Toolchain;
use crate::error::Result;
use crate::preload::{PAUSE, Preloaded, Template, Wish};

impl Execution<'_> {
    /// Starts a spare for a run that nobody has asked for yet, with the sandbox that it would get.
    pub async fn expect(mut self) -> Result<()> {
        let toolchain = self.build_environment().await?;
        let folders = self.set_up_folders(false).await?;
        let (spec, _) = self.lay_out_sandbox(&toolchain, &folders, false).await?;
        self.start_spare(self.template(&spec));
        Ok(())
    }

    pub(super) fn start_spare(&self, template: Option<Template>) {
        if let Some(wish) = template.and_then(|template| Wish::after(self.authorized, template)) {
            self.executor.start_spare(wish, PAUSE);
        }
    }

    /// For a run that has got none, so that a call which follows it at once does. A package might read what this run has
    /// yet to write, so a spare with any waits for its end.
    pub(super) fn start_spare_beside(&self, template: Option<&Template>, toolchain: &Toolchain) {
        // Only a run tells whether this machine can have spares.
        if self.executor.has_run.load(Ordering::Relaxed)
            && toolchain.records.iter().all(|record| record.installed.is_empty())
            && let Some(wish) = template.and_then(|template| Wish::after(self.authorized, template.clone()))
        {
            self.executor.start_spare(wish, Duration::ZERO);
        }
    }

    /// `None` unless a later run could have the same sandbox, in a process that is likely to see one.
    pub(super) fn template(&self, spec: &Spec) -> Option<Template> {
        let is_served = self.control.is_ahead
            || self.control.so_far.is_some()
            || self.executor.has_run.load(Ordering::Relaxed);
        let is_private = !self.authorized.access().local.publish;
        if is_served
            && is_private
            && self.plan.workspace.is_some()
            && self.executor.spares.are_possible(&self.plan.who)
        {
            Template::of(spec)
        } else {
            None
        }
    }

    /// It waits for one that is still importing.
    pub(super) async fn take_spare(
        &self,
        template: Option<&Template>,
    ) -> Result<Option<(String, Preloaded)>> {
        let Some(template) = template else { return Ok(None) };
        Ok(self.executor.spares.take(&self.plan.who, template, || self.plan.code()).await)
    }
}
