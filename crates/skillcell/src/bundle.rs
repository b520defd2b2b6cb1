//! A skill as it was digested, with what that copy says of itself.

use skillcell_format::Manifest;

use crate::catalog::Skill;
use crate::config::SkillSettings;
use crate::error::Result;
use crate::needs::Needs;
use crate::runtime::Runtime;
use crate::service::Share;
use crate::snapshot::Snapshot;

pub(crate) struct Bundle {
    pub skill: Skill,
    pub snapshot: Snapshot,
    pub manifest: Manifest,
    pub settings: SkillSettings,
    pub needs: Needs,
}

impl Bundle {
    pub fn of(runtime: &Runtime, skill: &Skill) -> Result<Self> {
        let snapshot = Snapshot::take(&runtime.cache, &skill.folder)?;
        let manifest = skill.manifest_in(&snapshot.files())?;
        let settings = skill.settings(&runtime.config);
        let needs = Share::of(runtime).one_at_a_time(|| Needs::of(&snapshot, &manifest, &settings))?;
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
