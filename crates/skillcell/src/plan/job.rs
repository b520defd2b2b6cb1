//! The part of a request that an approval is for.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// What a caller wants to run, where and with what, as they gave it.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Job {
    pub skill: Option<String>,
    pub target: Target,
    pub args: Vec<String>,
    pub workspace: Option<PathBuf>,
    pub session: Option<String>,
    pub inputs: Vec<PathBuf>,
    pub work_dir: Option<String>,
    pub timeout_seconds: Option<u32>,
    pub memory_mib: Option<u32>,
    pub variables: BTreeMap<String, String>,
    pub packages: Vec<String>,
    /// Whether it is to run in its cell.
    pub keep: bool,
    /// Whether the skill is to go without the files outside its folder.
    #[serde(default)]
    pub is_alone: bool,
    /// Of standard input, if it is known beforehand.
    pub stdin_hash: Option<String>,
    pub stdin_start: Option<String>,
}

/// What a job starts. `Prepare` starts nothing, and only builds environments.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) enum Target {
    Script(String),
    Shell(String),
    Program(String),
    #[default]
    Prepare,
}
