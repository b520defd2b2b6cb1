//! Runs as the audit trail has them.

use serde::Serialize;
use serde_json::Value;

use super::FileChange;

/// One run in a list.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct RunSummary {
    /// By which its user gets its result.
    pub run_id: String,
    /// On a server, who asked for it.
    pub user: Option<String>,
    /// The session that it used or was given.
    pub session_id: Option<String>,
    /// `None` for a command with no skill.
    pub skill_name: Option<String>,
    /// The start of what it runs.
    pub command: String,
    /// As in a result, or `error`.
    pub status: String,
    /// For a signal, 128 plus its number.
    pub exit_code: Option<i64>,
    /// How long it ran, without any build.
    pub duration_ms: Option<i64>,
    /// When it was allowed or refused, in seconds since 1970.
    pub started_at: i64,
}

/// Which runs to list. All conditions must hold.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Who asked for it.
    pub user: Option<String>,
    /// Its skill's name.
    pub skill: Option<String>,
    /// As in a result, or `error`.
    pub status: Option<String>,
    /// Its session.
    pub session_id: Option<String>,
}

/// What the audit trail knows of one run. That is never its output.
#[derive(Clone, Debug, Serialize)]
pub struct RunRecord {
    /// As in a list.
    pub run: RunSummary,
    /// Whether it is the caller's, who can then have its output and files.
    pub is_own: bool,
    /// One sentence, once it has ended.
    pub outcome: Option<String>,
    /// The user's folder that it worked in; `None` for a managed workspace.
    pub workspace: Option<String>,
    /// What it changed there.
    pub files: Vec<FileChange>,
    /// Each host that it tried, with what came of that.
    pub hosts_tried: Vec<Value>,
}
