//! The entries of the audit trail, and how to ask for some.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One entry of the trail.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditEvent {
    /// Its place, from 1.
    pub seq: u64,
    /// In RFC 3339, in UTC.
    pub time: String,
    /// What happened.
    pub kind: AuditEventKind,
    /// Who asked for it.
    pub actor: String,
    /// For the events of a run.
    pub run_id: Option<String>,
    /// If a skill was involved.
    pub skill_name: Option<String>,
    /// The other fields, which depend on the kind.
    #[serde(flatten)]
    pub details: Map<String, Value>,
    /// Covers this event and all before it.
    #[serde(default)]
    pub hash: String,
}

/// The kinds of event. In JSON they are written in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AuditEventKind {
    /// A run may go ahead. Nothing has been installed or started for it yet.
    RunAllowed,
    /// A run was refused, or given up before it was allowed.
    RunDenied,
    /// A run needs a person's approval, and did not start.
    RunPending,
    /// What came of a run that was allowed.
    RunEnded,
    /// A person gave a grant, or approved a pending request.
    Approved,
    /// A person said no to a pending request.
    Declined,
    /// Grants were removed.
    Revoked,
    /// A secret was stored.
    SecretSet,
    /// A secret was removed.
    SecretRemoved,
    /// A tenant uploaded a version of a skill.
    SkillUploaded,
    /// A tenant deleted a skill.
    SkillDeleted,
    /// A tenant's policy was replaced.
    PolicyChanged,
    /// The operator made a token.
    TokenCreated,
    /// The operator revoked a token.
    TokenRevoked,
    /// A cell was opened. Nothing has run in it yet.
    CellStarted,
    /// A cell tried hosts for the first time, or made protected paths that were set aside, during a run or between two.
    CellActive,
    /// A cell ended.
    CellEnded,
    /// A Python is being started ahead of a run, and may import packages.
    SpareStarted,
}

/// Which events to list. All conditions must hold.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AuditFilter {
    pub(crate) before: Option<u64>,
    pub(crate) skill: Option<String>,
    pub(crate) run_id: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) status: Option<String>,
    pub(crate) since: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) limit: Option<u32>,
}

impl AuditFilter {
    /// Of the skill with this name or id.
    pub fn skill(self, skill: impl Into<String>) -> Self {
        Self { skill: Some(skill.into()), ..self }
    }

    /// Of what this user did or asked for.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Of this run.
    pub fn run(self, run_id: impl Into<String>) -> Self {
        Self { run_id: Some(run_id.into()), ..self }
    }

    /// Of this kind.
    pub fn kind(self, kind: AuditEventKind) -> Self {
        Self { kind: serde_json::json!(kind).as_str().map(Into::into), ..self }
    }

    /// Of runs with this status, as it is written in JSON, or `error`.
    pub fn status(self, status: impl Into<String>) -> Self {
        Self { status: Some(status.into()), ..self }
    }

    /// From this time on, in seconds since 1970.
    pub fn since(self, seconds: i64) -> Self {
        Self {
            since: Some(timestamp(Timestamp::from_second(seconds.max(0)).unwrap_or(Timestamp::MAX))),
            ..self
        }
    }

    /// With a lower `seq` than this.
    pub fn before(self, seq: u64) -> Self {
        Self { before: Some(seq), ..self }
    }

    /// Only the latest that match.
    pub fn limit(self, count: u32) -> Self {
        Self { limit: Some(count), ..self }
    }
}

/// Whether the trail is as it was written.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AuditVerification {
    /// Whether the whole chain holds.
    pub ok: bool,
    /// How many events it holds for.
    pub verified: u64,
    /// The hash of the last of those. Keep it elsewhere: whoever can write the database can make a new chain.
    pub head: Option<String>,
    /// Where it breaks.
    pub problem: Option<String>,
}

/// Of one length, so that times compare as text.
pub(crate) fn timestamp(time: Timestamp) -> String {
    format!("{time:.3}")
}
