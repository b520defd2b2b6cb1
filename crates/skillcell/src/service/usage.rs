//! Counts what a tenant uses of its quotas.

use super::Caller;
use crate::error::Result;
use crate::records::{Usage, Use};
use crate::store::MAX_WAITING;

impl Caller {
    /// Of the whole tenant, since a quota binds all its users together.
    pub async fn usage(&self) -> Result<Usage> {
        let (parts, who, store) = (&self.runtime.parts, &self.runtime.who, self.store());
        let (limits, quotas) = (parts.foundation.config.limits, who.tenant().map(|tenant| &tenant.quotas));
        let ((going, waiting), cells) = match who.tenant() {
            Some(tenant) => {
                let owners = parts.cells.owners();
                (
                    tenant.queue.counts(),
                    owners.iter().filter(|owner| owner.tenant_name() == who.tenant_name()).count(),
                )
            }
            None => ((store.count_runs_going().await? as usize, 0), self.runtime.cells().await?.len()),
        };
        let of = |used: usize, limit: Option<u32>| Use { used: used as u64, limit: limit.map(u64::from) };
        Ok(Usage {
            concurrent_runs: of(going, quotas.map(|quotas| quotas.concurrent_runs)),
            queued_runs: of(waiting, quotas.map(|quotas| quotas.queued_runs)),
            sessions: of(store.count_sessions().await? as usize, quotas.map(|quotas| quotas.sessions)),
            cells: of(cells, Some(quotas.map_or(limits.cells, |quotas| quotas.cells))),
            disk_bytes: Use {
                used: store.bytes_used().await?,
                limit: quotas.map(|quotas| quotas.disk_bytes()),
            },
            pending_requests: of(store.open_request_ids().await?.len(), Some(MAX_WAITING as u32)),
            hosts: quotas
                .and_then(|quotas| Some(quotas.hosts.as_ref()?.iter().map(ToString::to_string).collect())),
        })
    }
}
