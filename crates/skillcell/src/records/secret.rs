//! What can be told of a secret without its value.

use std::fmt;

use serde::Serialize;

/// A stored secret, without its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SecretInfo {
    /// The variable.
    pub name: String,
    /// `None` if it is for any skill that is granted it.
    pub skill_name: Option<String>,
    /// On a server, the user whose own it is; `None` if it is the whole tenant's.
    pub user: Option<String>,
    /// The hosts that it is bound to.
    pub hosts: Vec<String>,
    /// Where its key is: `environment`, `keyring` or `file`.
    pub key_source: String,
    /// In seconds since 1970.
    pub set_at: i64,
}

/// Where the key that encrypts a secret is kept. Its text is what the store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeySource {
    Environment,
    Keyring,
    File,
}

impl fmt::Display for KeySource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Environment => "environment",
            Self::Keyring => "keyring",
            Self::File => "file",
        })
    }
}

impl From<String> for KeySource {
    fn from(text: String) -> Self {
        match text.as_str() {
            "environment" => Self::Environment,
            "keyring" => Self::Keyring,
            _ => Self::File,
        }
    }
}
