//! How much a tenant uses of what it may.

use serde::Serialize;

/// A tenant's use of each quota. With replicas, runs and cells are those of the replica that answers.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Usage {
    /// Runs that have their turn.
    pub concurrent_runs: Use,
    /// Runs that wait for it.
    pub queued_runs: Use,
    /// Of all its users.
    pub sessions: Use,
    /// Likewise.
    pub cells: Use,
    /// In sessions and uploaded skills.
    pub disk_bytes: Use,
    /// Those that wait for a person.
    pub pending_requests: Use,
    /// The most that its grants can open; `None` for any public host.
    pub hosts: Option<Vec<String>>,
}

/// An amount, and the most that it may be.
#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Use {
    /// Now.
    pub used: u64,
    /// `None` if there is no quota.
    pub limit: Option<u64>,
}
