//! The one error type: a code for programs, a message and a next step for people.

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;
use skillcell_format::{ManifestError, TreeError};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A denial, a time-out and a script's own failure are results, not errors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// What kind of fault it is.
    pub code: ErrorCode,
    /// What went wrong. It can quote a skill's text, control characters included.
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
}

/// The kinds of error. In JSON they are written in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// No skill has that name or id.
    SkillNotFound,
    /// A skill's files cannot be read.
    SkillUnreadable,
    /// A `SKILL.md` has no usable frontmatter or description.
    InvalidManifest,
    /// The configuration switches the skill off.
    SkillDisabled,
    /// A path is empty or absolute, or leaves the skill or workspace.
    InvalidPath,
    /// There is no such file.
    ResourceNotFound,
    /// The file is not text.
    ResourceNotText,
    /// The manifest's tool list forbids the call.
    ToolNotAllowed,
    /// The script's name is empty, or there is no way to run that file.
    InvalidScript,
    /// There is no such script.
    ScriptNotFound,
    /// The script is a folder, or cannot be read.
    ScriptUnreadable,
    /// The script's interpreter is not installed.
    RunnerMissing,
    /// The packages could not be installed.
    EnvironmentFailed,
    /// An argument has a wrong value.
    InvalidArguments,
    /// A secret that the skill needs is not set.
    SecretMissing,
    /// No sandbox can start here.
    SandboxUnavailable,
    /// There is no such session, or it has expired.
    SessionNotFound,
    /// A run is using the session.
    SessionBusy,
    /// There is no such pending request, or it has expired or been answered.
    RequestNotFound,
    /// There is no such run, or it ended too long ago.
    RunNotFound,
    /// No such tool is offered.
    UnknownTool,
    /// Too many runs are going or waiting.
    Overloaded,
    /// A tenant has used up its sessions or its disk space, or anyone their cells.
    QuotaExceeded,
    /// A server was given no good token.
    Unauthorized,
    /// The token's role, or the request's host or origin, is not allowed.
    Forbidden,
    /// A server has no such route.
    RouteNotFound,
    /// A configuration file or a lock is wrong.
    InvalidConfig,
    /// An archive, repository or index is damaged or unsafe, or holds no skill.
    InvalidArchive,
    /// A source of skills cannot be reached.
    SourceUnavailable,
    /// A source gave other bytes than a lock or an index pins.
    DigestMismatch,
    /// An installed skill has been edited.
    LocalChanges,
    /// Input is past a fixed limit.
    TooLarge,
    /// skillcell's state, its cache or a workspace could not be read or written.
    StorageFailed,
    /// A fault in skillcell itself.
    Internal,
    /// There is no such cell, or it has ended.
    CellNotFound,
}

impl Error {
    /// An error with a next step.
    pub fn new(code: ErrorCode, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: Some(hint.into()) }
    }

    pub(crate) fn storage(path: &Path, cause: impl Display) -> Self {
        let message = format!("Cannot use {}: {cause}.", path.display());
        let hint =
            "Check its permissions and the free disk space. SKILLCELL_HOME moves skillcell's own files.";
        Self::new(ErrorCode::StorageFailed, message, hint)
    }

    /// For what the configuration asks of a feature that was left out.
    #[cfg_attr(all(feature = "kubernetes", feature = "postgres", feature = "s3"), expect(dead_code))]
    pub(crate) fn not_built(what: &str) -> Self {
        let hint = "Build the program with `--features cluster`, or the library with `kubernetes`, `postgres` and `s3`.";
        Self::new(ErrorCode::InvalidConfig, format!("This build of skillcell cannot use {what}."), hint)
    }

    pub(crate) fn session_gone(id: &str) -> Self {
        let message = format!("The session `{id}` has expired or been removed.");
        Self::new(ErrorCode::SessionNotFound, message, "Start a new one.")
    }

    pub(crate) fn arguments(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidArguments, message, hint)
    }
}

/// Names the path at which storage failed.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::storage(path.as_ref(), cause))
    }
}

#[doc(hidden)]
impl From<skillcell_sandbox::Error> for Error {
    fn from(error: skillcell_sandbox::Error) -> Self {
        Self::new(ErrorCode::SandboxUnavailable, format!("No sandbox: {}.", error.cause), error.fix)
    }
}

#[doc(hidden)]
impl From<TreeError> for Error {
    fn from(error: TreeError) -> Self {
        let (code, hint) = match error {
            TreeError::TooLarge(_) => {
                (ErrorCode::TooLarge, "Move data that the skill does not need out of its folder.")
            }
            TreeError::Io { .. } => (ErrorCode::SkillUnreadable, "Check the skill's files, then try again."),
        };
        Self::new(code, format!("The skill cannot be used: {error}."), hint)
    }
}

#[doc(hidden)]
impl From<ManifestError> for Error {
    fn from(error: ManifestError) -> Self {
        let (code, hint) = match error {
            ManifestError::TooLarge(_) => (ErrorCode::TooLarge, "Move long content into reference files."),
            ManifestError::Unreadable(_) => {
                (ErrorCode::SkillUnreadable, "Check the file and its permissions.")
            }
            _ => (
                ErrorCode::InvalidManifest,
                "Start the file with `---`, `name: …`, `description: …` and `---` lines.",
            ),
        };
        Self::new(code, format!("The manifest cannot be used: {error}."), hint)
    }
}
