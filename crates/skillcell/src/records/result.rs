//! The one result of a run, for every front end.

use serde::Serialize;

use super::FileChange;

/// How a run ended. In JSON it is written in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It exited with 0.
    Success,
    /// It exited with another code, or died of a signal.
    NonzeroExit,
    /// It was stopped at its time limit.
    Timeout,
    /// It was stopped at its limit of memory, processes or disk.
    LimitExceeded,
    /// The caller stopped it.
    Cancelled,
    /// The manifest, a rule or the approver refused it.
    Denied,
    /// It waits for a person; see `request_id` and `hint`.
    ApprovalRequired,
    /// It has not ended yet.
    Running,
}

/// A TCP port that a run has listened on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Port {
    /// Its number in the sandbox.
    pub port: u16,
    /// Where the user reaches it while it listens; `None` unless it is published.
    pub url: Option<String>,
}

impl Port {
    pub(crate) fn of(port: skillcell_sandbox::Port) -> Self {
        Self { port: port.inside, url: port.published.map(|number| format!("http://127.0.0.1:{number}")) }
    }
}

/// What came of a run. A field is `None` where it does not apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunResult {
    /// Every run has one, even a denied one.
    pub run_id: String,
    /// The session that it used or was given.
    pub session_id: Option<String>,
    /// How it ended.
    pub status: RunStatus,
    /// The skill's name.
    pub skill_name: Option<String>,
    /// The script's path in the skill, or under `/workspace`.
    pub script_name: Option<String>,
    /// Whether it was allowed to run.
    pub approved: bool,
    /// Whether it started.
    pub executed: bool,
    /// The interpreter or program.
    pub runner: Option<String>,
    /// The script's or program's arguments.
    pub args: Vec<String>,
    /// Its current folder inside the sandbox.
    pub cwd: String,
    /// Its time limit.
    pub timeout_seconds: u32,
    /// For a signal, 128 plus its number.
    pub exit_code: Option<i32>,
    /// If it was cut, its head and tail with a marker between them.
    pub stdout: Option<String>,
    /// Likewise.
    pub stderr: Option<String>,
    /// Whether `stdout` was cut.
    pub stdout_truncated: bool,
    /// Whether `stderr` was cut.
    pub stderr_truncated: bool,
    /// How long it ran, without any build.
    pub duration_ms: Option<u64>,
    /// What it changed in the workspace.
    pub files: Vec<FileChange>,
    /// Whether there may be more changes than are listed.
    pub files_truncated: bool,
    /// The workspace on the host. For a server's tenant it is `/workspace`.
    pub workspace: Option<String>,
    /// The kind of sandbox.
    pub isolation: Option<String>,
    /// Each as `host:port`.
    pub blocked_hosts: Vec<String>,
    /// The cell that it ran in.
    #[serde(default)]
    pub cell_id: Option<String>,
    /// The last 8 KiB that processes which earlier runs left in its cell have written since the last result.
    #[serde(default)]
    pub background_output: Option<String>,
    /// The first 64 ports that it listened on. In a cell, those that are listening at its end.
    #[serde(default)]
    pub ports: Vec<Port>,
    /// The request that a person has to approve: for the run, or for the hosts that it was kept from.
    pub request_id: Option<String>,
    /// One sentence. For a denial, the reason.
    pub outcome: String,
    /// What to do next.
    pub hint: Option<String>,
    /// Whether it was cancelled because its server stopped.
    pub interrupted: bool,
    /// Protected paths that it created, which were moved out of the workspace.
    pub set_aside: Vec<String>,
    /// What else the user should know.
    pub notes: Vec<String>,
}

impl RunResult {
    /// Of a run that is cancelled before it is planned.
    pub(crate) fn blank(run_id: String) -> Self {
        Self {
            run_id,
            session_id: None,
            status: RunStatus::Cancelled,
            skill_name: None,
            script_name: None,
            approved: false,
            executed: false,
            runner: None,
            args: Vec::new(),
            cwd: super::INSIDE.into(),
            timeout_seconds: 0,
            exit_code: None,
            stdout: None,
            stderr: None,
            stdout_truncated: false,
            stderr_truncated: false,
            duration_ms: None,
            files: Vec::new(),
            files_truncated: false,
            workspace: None,
            isolation: None,
            blocked_hosts: Vec::new(),
            cell_id: None,
            background_output: None,
            ports: Vec::new(),
            request_id: None,
            outcome: "It was cancelled before it started.".into(),
            hint: None,
            interrupted: false,
            set_aside: Vec::new(),
            notes: Vec::new(),
        }
    }
}
