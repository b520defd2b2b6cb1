//! Which index each package of an environment may come from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Ecosystem;
use crate::claim::patterns;

/// Where an environment's packages may come from. Each address is that of one of the user's indexes, with no credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// By package: its only index.
    pub pinned: BTreeMap<String, String>,
    /// Searched before any other.
    pub first: Vec<String>,
    /// By package or pattern: why it cannot be had.
    pub refused: BTreeMap<String, String>,
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn refusal(&self, package: &str) -> Option<&String> {
        patterns(package).find_map(|pattern| self.refused.get(&pattern))
    }
}

/// The next step for a claim that is not met.
pub fn how_to_define(ecosystem: Ecosystem) -> String {
    let place = match ecosystem {
        Ecosystem::Python => "their own uv.toml or pip.conf, or as UV_INDEX=NAME=URL",
        Ecosystem::Node => "their own .npmrc, as `registry` or `@SCOPE:registry`",
    };
    format!(
        "Ask the user to define that index in {place}. If it only mirrors public packages, they can set `use_own_index = true` under [skills.NAME] in their skillcell.toml."
    )
}
