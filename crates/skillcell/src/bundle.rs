//! A skill as it was digested, with what that copy says of itself.

use skillcell_format::Manifest;

use crate::cache::Cache;
use crate::catalog::Skill;
use crate::config::{Config, SkillSettings};
use crate::error::Result;
use crate::needs::Needs;
use crate::snapshot::Snapshot;
use crate::tenant::Share;

/// A skill with the copy of it that will run, and what was read from that copy.
pub(crate) struct Bundle {
    pub skill: Skill,
    pub snapshot: Snapshot,
    pub manifest: Manifest,
    pub settings: SkillSettings,
    pub needs: Needs,
}

impl Bundle {
    pub fn of(skill: &Skill, config: &Config, cache: &Cache, share: &Share) -> Result<Self> {
        let snapshot = Snapshot::take(cache, &skill.folder)?;
        let manifest = skill.manifest_in(&snapshot.files())?;
        let settings = skill.settings(config);
        let needs = share.one_at_a_time(|| Needs::of(&snapshot, &manifest, &settings))?;
        Ok(Self { skill: skill.clone(), snapshot, manifest, settings, needs })
    }

    /// The skill's name, as far as it can be a folder's.
    pub fn folder_name(&self) -> &str {
        let name = &self.skill.name;
        let is_safe = name.len() < 200
            && !name.starts_with('.')
            && name != "node_modules"
            && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        if is_safe { name } else { &self.skill.id }
    }

    /// `$SKILL_DIR`.
    pub fn inside(&self) -> String {
        format!("/skills/{}", self.folder_name())
    }
}
