//! Files, sessions and uploaded skills, as they are listed.

use serde::Serialize;

/// Where a sandbox sees the workspace.
pub(crate) const INSIDE: &str = "/workspace";

/// A file of a skill or a workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FileInfo {
    /// Relative to the skill or workspace.
    pub path: String,
    /// In bytes.
    pub size: u64,
}

/// A file that a run changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FileChange {
    /// Relative to the workspace.
    pub path: String,
    /// In bytes; 0 for a deleted file.
    pub size: u64,
    /// What happened to it.
    pub change: FileChangeKind,
}

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileChangeKind {
    /// It is new.
    Created,
    /// Its content or mode was written.
    Modified,
    /// It is gone.
    Deleted,
}

/// A session in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SessionInfo {
    /// What runs and file calls take.
    pub session_id: String,
    /// In seconds since 1970.
    pub created_at: i64,
    /// When it was last used, likewise.
    pub used_at: i64,
}

/// One upload of a skill.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Version {
    /// The skill's name.
    pub name: String,
    /// What tells it from the others.
    pub digest: String,
    /// What it takes up on disk.
    pub bytes: u64,
    /// In seconds since 1970.
    pub uploaded_at: i64,
}
