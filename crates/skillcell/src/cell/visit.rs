//! What a run brings to its cell and takes away. The cell may be another process's, so all of it is plain data.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Limit, Outcome, Spec, Traffic};

use crate::approval::Footing;
use crate::records::Access;
use crate::text::hash;
use crate::workspace::Workspace;

/// How long processes have between `SIGTERM` and their end.
const GRACE: Duration = Duration::from_secs(3);

/// Which of a user's cells a run belongs in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub session: Option<String>,
    /// The user's own folder, if the run is in one.
    pub folder: Option<String>,
    /// Empty for commands with no skill.
    pub skill_id: String,
    /// The kind of sandbox, which another process may have chosen otherwise.
    pub backend: String,
}

impl Key {
    /// Short, since it is part of a socket's path.
    pub fn name(&self) -> String {
        hash(serde_json::json!(self).to_string())[..16].into()
    }
}

/// A skill as it was approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SkillVersion {
    pub name: String,
    pub digest: String,
}

/// One authorized run, as its cell needs to know it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Visit {
    pub key: Key,
    pub skill: Option<SkillVersion>,
    pub footing: Footing,
    pub access: Access,
    /// The part of that which the configuration gives.
    pub configured: Access,
    /// The bound secrets that it gets, each with a hash of how it is stored. The cell opens them itself.
    pub secrets: BTreeMap<String, String>,
    /// Without the proxy's variables and the secrets' placeholders, which are the cell's.
    pub spec: Spec,
    /// The user's own folders among its mounts.
    pub watched: Vec<Workspace>,
    /// As a result shows it.
    pub workspace: String,
    /// Where what it makes at a protected path is set aside.
    pub keep: PathBuf,
}

/// What a run is told when its cell has let it in.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Admission {
    pub cell_id: String,
    pub isolation: String,
    pub notes: Vec<String>,
}

/// What came of a run in a cell, and of the cell since its last run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Visited {
    pub outcome: Outcome,
    pub traffic: Traffic,
    /// The ports that no earlier result has had.
    pub new_ports: Vec<u16>,
    pub set_aside: Vec<String>,
    pub notes: Vec<String>,
    /// If the cell has ended under it.
    pub end: Option<End>,
    /// The preloaded Python that has served it.
    #[serde(default)]
    pub spare_id: Option<String>,
}

/// Why a cell ends. It is shown as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Stopped,
    /// For this many seconds.
    Idle(u32),
    OwnerEnded,
    SessionEnded,
    SkillChanged,
    SecretChanged,
    Narrowed,
    Exceeded(Limit),
    /// These two have a sentence of their own.
    Withdrawn(String),
    Failed(String),
}

impl End {
    /// What is no longer allowed or protected gets none.
    pub fn grace(&self) -> Duration {
        match self {
            Self::Stopped | Self::Idle(_) | Self::OwnerEnded | Self::SessionEnded | Self::SkillChanged => {
                GRACE
            }
            _ => Duration::ZERO,
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => write!(out, "It was stopped."),
            Self::Idle(seconds) => {
                write!(out, "It had no run for {seconds} s, which is `keep_idle_seconds`.")
            }
            Self::OwnerEnded => write!(out, "The process that held it was told to end."),
            Self::SessionEnded => write!(out, "Its session ended."),
            Self::SkillChanged => write!(out, "Its skill was changed or removed."),
            Self::SecretChanged => write!(out, "A secret that it used was changed or removed."),
            Self::Narrowed => write!(out, "Its skill no longer has all the access that it had."),
            Self::Exceeded(Limit::Memory) => write!(out, "It passed its limit of memory."),
            Self::Exceeded(Limit::Processes) => write!(out, "It passed its limit of processes."),
            Self::Exceeded(Limit::Disk) => write!(out, "It passed its limit of disk."),
            Self::Withdrawn(sentence) | Self::Failed(sentence) => out.write_str(sentence),
        }
    }
}
