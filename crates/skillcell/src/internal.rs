//! What skillcell's own server and program need beyond the public API. Anything here can change in any release.

use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
pub use skillcell_sandbox::fork_early;

pub use crate::approval::{Next, ask_until_settled};
pub use crate::json::count_json_values;
pub use crate::page::media_type;
pub use crate::records::{
    InboxEntry, LaterReview, Role, RunFilter, RunRecord, RunSummary, TenantPolicy, Token, Usage, Version,
};
pub use crate::redact::Redactor;
pub use crate::run::{News, Run};
pub use crate::service::{Caller, Operator, Service, Spool, auditor_of, create_token, revoke_token, tokens};
pub use crate::session::{all_files, page_of_files};
pub use crate::standard::StandardSkill;
pub use crate::store::REQUEST_SECONDS;
pub use crate::task::locked;
pub use crate::tenant::{Budget, Reservation, Share};
pub use crate::tools::WAIT;
use crate::{Question, Result, RunResult, Runtime, Toolbox};

/// For building the image.
pub fn container_settings(runtime: &Runtime) -> skillcell_backends::ContainerSettings {
    runtime.parts.foundation.config.container.clone()
}

/// The share of the tenant for whom the runtime acts.
pub fn share_of(runtime: &Runtime) -> Share {
    runtime.who.share()
}

/// The question that a run has raised, if it still waits.
pub async fn question_of(runtime: &Runtime, result: &RunResult) -> Result<Option<Question>> {
    runtime.parts.authorizer.question_of(&runtime.who, result).await
}

/// The same for a run of this toolbox's user that has ended on any replica.
pub async fn question_after(toolbox: &Toolbox, run_id: &str) -> Option<Question> {
    toolbox.question_after(run_id).await
}

/// From now on each new cell gets a process of its own: this program with these arguments, which calls [`hold_cell`].
pub fn use_holders(runtime: &Runtime, arguments: Vec<std::ffi::OsString>) {
    runtime.parts.cells.use_holders(arguments);
}

/// Opens the cell that standard input describes, and returns when it has ended.
pub async fn hold_cell(runtime: &Runtime, stop: tokio_util::sync::CancellationToken) -> Result<()> {
    runtime.parts.cells.hold(&runtime.who, stop).await
}

/// Ends the cells that this runtime has started.
pub async fn end_own_cells(runtime: &Runtime) {
    runtime.parts.cells.end_own().await;
}

/// The folders that a runtime works from.
pub struct Folders {
    pub home: Option<PathBuf>,
    /// The current folder, and those above it up to the top of the project.
    pub project: Vec<PathBuf>,
    pub state: PathBuf,
}

pub fn folders_of(runtime: &Runtime) -> Folders {
    let host = &runtime.parts.foundation.host;
    Folders {
        home: host.home.clone(),
        project: host.project_folders().map(Into::into).collect(),
        state: host.state.clone(),
    }
}

/// Each skill's handle and real folder. Blocks.
pub fn skill_folders(runtime: &Runtime) -> Vec<(String, PathBuf)> {
    let catalog = runtime.parts.skills.scan(&runtime.who);
    catalog.skills.iter().map(|skill| (skill.handle().into(), skill.folder.clone())).collect()
}

/// The most seconds that a run may ask for.
pub fn longest_timeout(runtime: &Runtime) -> u32 {
    runtime.parts.foundation.config.limits.max_timeout_seconds
}

/// Keeps the skills in these folders out of the toolbox's descriptions, as its client lists them already.
pub fn leave_unlisted(toolbox: &mut Toolbox, is_listed: impl Fn(&Path) -> bool + Send + Sync + 'static) {
    toolbox.listed_by_client = Some(Box::new(is_listed));
}

/// The three lines of a question that matter most.
pub fn brief_of(request: &crate::ApprovalRequest) -> String {
    request.brief()
}

/// The line with which a question starts.
pub fn heading_of(request: &crate::ApprovalRequest) -> String {
    request.heading()
}

/// Who and what a grant with these terms covers, in words.
pub fn covered_by(request: &crate::ApprovalRequest, terms: &crate::GrantTerms, is_anywhere: bool) -> String {
    request.covers(terms, is_anywhere)
}

/// The requests that a person has yet to look at, the newest first.
pub async fn open_request_ids(runtime: &Runtime) -> Result<Vec<String>> {
    runtime.parts.authorizer.open_ids(&runtime.who.as_approver()?).await
}

/// A command for a program outside any sandbox, found only where no script can write.
pub fn host_program(runtime: &Runtime, name: &str) -> std::io::Result<std::process::Command> {
    runtime.parts.foundation.host.program(name)
}

/// The best skills for a query, in a process that searches only once. Blocks.
pub fn search_once(runtime: &Runtime, query: &str, limit: usize) -> Vec<crate::Skill> {
    runtime.parts.skills.search_once(&runtime.who, query, limit)
}
