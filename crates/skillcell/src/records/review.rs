//! What a person reads before they answer a request.

use std::pin::Pin;

use serde::Serialize;

use super::{ApprovalRequest, ListedPackage};
use crate::error::Result;

/// A review that is only worked out if it is awaited.
pub type LaterReview<'a> = Pin<Box<dyn Future<Output = Result<Review>> + Send + 'a>>;

/// A request with its code. The text is as it was when the request was made, and is not safe to print as it is.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Review {
    /// The id by which it is answered.
    pub request_id: String,
    /// In seconds since 1970.
    pub expires_at: i64,
    /// What was asked.
    pub request: ApprovalRequest,
    /// What it runs, as a line for a shell.
    pub command: String,
    /// Who and what a grant with no limits would cover.
    pub covers: String,
    /// Its packages and programs, each once.
    pub packages: Vec<ListedPackage>,
    /// The script that it starts. For a command, the first script of the skill or the workspace that the command names.
    pub script: Option<ReviewedFile>,
    /// How the skill differs from its last grant. It is empty if there was none.
    pub changes: Vec<ChangedFile>,
    /// The path of every file of the skill.
    pub files: Vec<String>,
}

/// One file in a review.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ReviewedFile {
    /// In the skill, or under `/workspace`.
    pub path: String,
    /// `None` if it cannot be shown.
    pub content: Option<String>,
    /// Why it is not shown, or what to know when reading it.
    pub note: Option<String>,
}

/// A file that differs between two versions of a skill.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ChangedFile {
    /// In the skill.
    pub path: String,
    /// How it differs.
    pub change: SkillChange,
    /// The hunks of a unified diff. Only a line feed ends a line. `None` if it cannot be shown.
    pub diff: Option<String>,
    /// Why there is no diff, or what to know when reading it.
    pub note: Option<String>,
}

/// How a skill's file differs from an earlier version. In JSON it is written in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SkillChange {
    /// It is new.
    Added,
    /// It has other content.
    Modified,
    /// It is gone.
    Removed,
}

/// One line in a list of the requests that wait.
#[derive(Clone, Debug, Serialize)]
pub struct InboxEntry {
    /// The id by which it is answered.
    pub request_id: String,
    /// On a server, the user who asks.
    pub user: Option<String>,
    /// `None` for a command with no skill.
    pub skill_name: Option<String>,
    /// Its start.
    pub command: String,
    /// Whether the skill differs from its last grant.
    pub is_changed: bool,
    /// How many it asks for.
    pub hosts: usize,
    /// Likewise.
    pub secrets: usize,
    /// Likewise.
    pub packages: usize,
    /// In seconds since 1970.
    pub expires_at: i64,
}
