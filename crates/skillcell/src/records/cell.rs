//! What is told of a cell.

use serde::{Deserialize, Serialize};

use super::Port;

/// A sandbox that lasts across runs, as it is now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct CellInfo {
    /// What stopping it takes.
    pub id: String,
    /// `None` for commands with no skill.
    pub skill_name: Option<String>,
    /// The session that it belongs to.
    pub session_id: Option<String>,
    /// The workspace on the host. For a server's tenant it is `/workspace`.
    pub workspace: String,
    /// The first 100, the oldest first.
    pub processes: Vec<CellProcess>,
    /// The first 64 that are listening.
    pub ports: Vec<Port>,
    /// How many runs are going in it.
    pub runs: u32,
    /// Since its last run ended.
    pub idle_seconds: u64,
    /// The last 8 KiB that its processes wrote to the output of runs that had ended.
    pub output: String,
}

/// One process in a cell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct CellProcess {
    /// The start of its command line, which the process can change.
    pub command: String,
}
