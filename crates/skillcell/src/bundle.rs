//! A skill as it was digested, with what that copy says of itself.

use std::collections::BTreeSet;

use skillcell_format::{Manifest, RelPath};

use crate::cache::{Cache, CacheKey, read_record, write_record};
use crate::catalog::Skill;
use crate::config::{Config, SkillSettings};
use crate::error::{Error, ErrorCode, Result};
use crate::host::has_system_program;
use crate::needs::{Context, Needs, PARSER_VERSION, Settings};
use crate::records::Access;
use crate::snapshot::Snapshot;
use crate::tenant::Share;

/// A skill with the copy of it that will run, and what was read from that copy.
pub(crate) struct Bundle {
    pub skill: Skill,
    pub snapshot: Snapshot,
    pub manifest: Manifest,
    pub settings: SkillSettings,
    pub needs: Needs,
    /// The hosts and secrets that the configuration or the manifest asks for, as opposed to what the code suggests.
    pub declared: Access,
}

impl Bundle {
    pub fn of(skill: &Skill, config: &Config, cache: &Cache, share: &Share) -> Result<Self> {
        let snapshot = Snapshot::take(cache, &skill.folder)?;
        let manifest = skill.manifest_in(&snapshot.files())?;
        let settings = skill.settings(config);
        let needs = share.one_at_a_time(|| cached_needs(&snapshot, &manifest, &settings))?;
        let declared = Access::of(&needs.declared_hosts, &needs.declared_secrets);
        Ok(Self { skill: skill.clone(), snapshot, manifest, settings, needs, declared })
    }

    /// What the names in a run's code are looked up in.
    pub fn context(&self) -> Context<'_> {
        context_of(&self.snapshot)
    }

    /// The secrets that the skill reads, declared or not.
    pub fn secret_names(&self) -> BTreeSet<String> {
        Access::of([], self.needs.secrets()).secrets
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

fn context_of(snapshot: &Snapshot) -> Context<'_> {
    Context { tree: &snapshot.tree, has_program: has_system_program }
}

/// Reads the snapshot once for each parser and set of settings, and keeps the result beside it.
fn cached_needs(snapshot: &Snapshot, manifest: &Manifest, settings: &SkillSettings) -> Result<Needs> {
    let settings = Settings {
        packages: settings.packages().unwrap_or_default(),
        programs: settings.programs().unwrap_or_default(),
        python: settings.python_versions(),
        hosts: settings.hosts.iter().cloned().collect(),
        secrets: settings.secrets.iter().cloned().collect(),
        use_own_index: settings.use_own_index,
    };
    let key = CacheKey::of(&(PARSER_VERSION, &settings));
    let path = snapshot.beside(&format!("needs-{key}.json"));
    if let Some(needs) = read_record(&path) {
        return Ok(needs);
    }
    let read = |path: &RelPath, most| snapshot.read(path, most).ok();
    let needs = Needs::find(context_of(snapshot), &read, manifest, &settings).map_err(|cause| {
        let message = format!("The skill `{}` cannot be read: {cause}.", manifest.name);
        Error::new(
            ErrorCode::TooLarge,
            message,
            "Take generated or unused code out of it, or split it into several skills.",
        )
    })?;
    write_record(&path, &needs)?;
    Ok(needs)
}
