//! A cell's preloaded Python. There is one only between runs, so only what earlier runs have left can see it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use skillcell_sandbox::{Outcome, Spec, Supervision};

use super::living::Living;
use crate::error::Result;
use crate::preload::{PAUSE, Preloaded, Template};
use crate::records::AuditEventKind;
use crate::text::new_id;

/// One that is ready, with the run that it was made like.
pub(super) struct Waiting {
    id: String,
    template: Template,
    python: Preloaded,
}

impl Living {
    /// Runs a program, in the spare if that suits. Also returns the spare's id then.
    pub async fn run_program(&self, spec: &Spec, how: Supervision) -> (Result<Outcome>, Option<String>) {
        let waiting = self.spare.lock().await.take();
        if let Some(Waiting { id, template, python }) = waiting {
            if !Template::of(spec).is_some_and(|wanted| wanted.has_sandbox_of(&template)) {
                python.end().await;
            } else if let Some(released) = python.release(how.lifetime(), None).await {
                return (released.run(Some(&self.cell), spec, how).await, Some(id));
            }
        }
        (self.cell.run(spec, how).await.map_err(Into::into), None)
    }

    /// After a pause, starts a spare like this run, and ends it if no run takes it in time.
    pub fn expect_another(self: &Arc<Self>, spec: &Spec) {
        let (limits, backend) = (self.services.config.limits, self.services.sandboxes.backend());
        let is_allowed = self.who.tenant().is_none_or(|tenant| tenant.quotas.spare_memory_mib > 0)
            && limits.spare_memory_mib > 0;
        let Some(template) = Template::of(spec) else { return };
        if !is_allowed || !backend.is_ok_and(|backend| backend.has_spares(true)) {
            return;
        }
        let (living, ended, id) = (Arc::downgrade(self), self.gone.clone(), new_id("spare"));
        tokio::spawn(ended.run_until_cancelled_owned(async move {
            tokio::time::sleep(PAUSE).await;
            living.upgrade()?.start_spare(&id, template).await?;
            tokio::time::sleep(Duration::from_secs(limits.spare_idle_seconds.into())).await;
            living.upgrade()?.spare.lock().await.take_if(|waiting| waiting.id == id)
        }));
    }

    async fn start_spare(&self, id: &str, template: Template) -> Option<()> {
        let mut place = self.spare.lock().await;
        let has_secrets = !self.network.lock().await.access.secrets.is_empty();
        if has_secrets || place.is_some() || !self.runs.is_empty() || self.end.initialized() {
            return None;
        }
        self.record(AuditEventKind::SpareStarted, json!({"spare_id": id, "script": template.script()}))
            .await
            .ok()?;
        let python = Preloaded::start_in(&self.cell, &template).await?;
        *place = Some(Waiting { id: id.into(), template, python });
        Some(())
    }
}
