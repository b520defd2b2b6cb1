//! Approvals that are stored, and requests that wait for one.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ApprovalRequest;

/// Where a stored grant holds. Its text is what the store and [`Grant::place`] have.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum GrantScope {
    Anywhere,
    Managed,
    /// Only for commands with no skill, whose grants are for one workspace.
    Session(String),
    /// By its absolute path.
    Folder(String),
}

impl fmt::Display for GrantScope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anywhere => out.write_str("anywhere"),
            Self::Managed => out.write_str("managed"),
            Self::Session(id) => write!(out, "session:{id}"),
            Self::Folder(path) => out.write_str(path),
        }
    }
}

impl From<String> for GrantScope {
    fn from(text: String) -> Self {
        match (text.as_str(), text.strip_prefix("session:")) {
            ("anywhere", _) => Self::Anywhere,
            ("managed", _) => Self::Managed,
            (_, Some(id)) => Self::Session(id.into()),
            _ => Self::Folder(text),
        }
    }
}

/// Where a new grant holds, besides managed workspaces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GrantPlace {
    /// Nowhere else.
    Managed,
    /// In this folder. One that is too wide to be a workspace, such as the home folder, adds nothing.
    Folder(PathBuf),
    /// In every folder.
    Anywhere,
}

/// For whom a new grant holds, and how long. By default that is every user of the tenant, until it is revoked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct GrantTerms {
    pub(crate) user: Option<String>,
    pub(crate) seconds: Option<u32>,
}

impl GrantTerms {
    /// Only for this user of a server's tenant.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Only for this long. Runs and cells that rest on it end with it.
    pub fn expires_in_seconds(self, seconds: u32) -> Self {
        Self { seconds: Some(seconds), ..self }
    }
}

/// A stored approval to run anything with one skill digest, its packages, and what it opens.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Grant {
    /// `None` for commands with no skill.
    pub skill_name: Option<String>,
    /// The id that the skill had.
    pub skill_id: Option<String>,
    /// The digest that was approved.
    pub digest: Option<String>,
    /// `anywhere`, `managed`, `session:ID`, or a folder's path.
    pub place: String,
    /// The packages that were approved.
    pub packages: Vec<String>,
    /// The hosts that it opens.
    pub hosts: Vec<String>,
    /// The names of the secrets that it opens.
    pub secrets: Vec<String>,
    /// Whether a run's ports are published.
    pub publish: bool,
    /// The folders and files that a run can read.
    pub read: Vec<String>,
    /// Those that it can write as well.
    pub write: Vec<String>,
    /// In seconds since 1970.
    pub granted_at: i64,
    /// Who gave it, or last added to it. `None` for a grant from before that was stored.
    pub granted_by: Option<String>,
    /// The only user for whom it holds; `None` for all.
    pub user: Option<String>,
    /// In seconds since 1970; `None` if it lasts until it is revoked.
    pub expires_at: Option<i64>,
}

/// A request that waits for a person, or for the one run that it was approved for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PendingRequest {
    /// The id by which it is answered.
    pub request_id: String,
    /// What was asked.
    #[serde(flatten)]
    pub request: ApprovalRequest,
    /// Whether it has been approved for one run that has not come yet.
    pub approved_once: bool,
    /// In seconds since 1970.
    pub expires_at: i64,
}

/// How a request stands, as whoever asked is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RequestStatus {
    /// What has become of it.
    pub state: RequestState,
    /// What the person who answered gave as their reason.
    pub reason: Option<String>,
}

/// What has become of a request. In JSON it is written in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RequestState {
    /// It waits for a person.
    Pending,
    /// The same run will go ahead when it is asked for again.
    Approved,
    /// A person said no.
    Declined,
    /// It went unanswered: its time ran out, a newer one took its place, or its skill's grants were revoked.
    Expired,
}

/// Everything that has been approved or is waiting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Approvals {
    /// By skill.
    pub grants: Vec<Grant>,
    /// The oldest first.
    pub pending: Vec<PendingRequest>,
}
