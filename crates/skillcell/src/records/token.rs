//! A server's credentials, and what each may do.

use serde::{Deserialize, Serialize};

/// Each of the first three may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Reads skills, and has its own sessions, runs and secrets.
    Run,
    /// Approves runs, and uploads skills.
    Approve,
    /// Sets the tenant's policy and secrets, and reads its audit trail.
    Admin,
    /// Reads the metrics, and nothing of any tenant's.
    Operator,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A credential, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    /// What revoking takes.
    pub id: String,
    /// `local` for an operator's.
    pub tenant: String,
    /// Whose sessions, runs and secrets it reaches.
    pub user: String,
    /// What it may do.
    pub role: Role,
    /// In seconds since 1970.
    pub created_at: i64,
    /// Likewise.
    pub expires_at: Option<i64>,
}

impl Token {
    /// Whether a tenant or a user can have this name.
    pub(crate) fn is_name(name: &str) -> bool {
        crate::text::pattern!(r"^[A-Za-z0-9][\w.@+-]{0,127}$").is_match(name)
    }
}
