//! The rules that allow or deny runs, and whose they are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// From the most permissive to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[serde(alias = "approve")]
    Allow,
    #[serde(alias = "prompt")]
    Ask,
    Deny,
}

/// One `[approval]` table: a mode for each skill or script that it names, and one for the others.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rules {
    pub default: Option<Mode>,
    pub rules: BTreeMap<String, Mode>,
}

impl Rules {
    pub fn check(&self) -> Result<(), String> {
        // A rule that can never match would be a restriction that silently does nothing.
        let is_pattern =
            |key: &&String| *key != "*" && (key.contains('*') || key.is_empty() || key.ends_with(':'));
        if let Some(key) = self.rules.keys().find(is_pattern) {
            return Err(format!("the rule `{key}` is none of `SKILL:SCRIPT`, `SKILL` and `*`"));
        }
        Ok(())
    }
}

/// Who provided a skill or a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Origin {
    User,
    /// It came with a repository.
    Project,
}

/// A tenant's own rules. The operator's configuration caps them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct TenantPolicy {
    /// For a run that no rule matches.
    default: Option<Mode>,
    /// By `SKILL:SCRIPT`, `SKILL` or `*`.
    rules: BTreeMap<String, Mode>,
    /// False stops the tenant's runs, and denies new ones.
    scripts_enabled: bool,
}

impl Default for TenantPolicy {
    fn default() -> Self {
        Self { default: None, rules: BTreeMap::new(), scripts_enabled: true }
    }
}

impl TenantPolicy {
    pub(crate) fn approval(&self) -> Rules {
        Rules { default: self.default, rules: self.rules.clone() }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.scripts_enabled
    }
}
