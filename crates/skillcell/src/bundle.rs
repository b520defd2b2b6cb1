//! A skill as it was digested, with what that copy says of itself.

use std::collections::BTreeSet;

use skillcell_format::{Digest, Manifest, OUTSIDE, RelPath};

use crate::cache::{CacheKey, read_record, write_record};
use crate::catalog::Skill;
use crate::config::{Config, SkillSettings};
use crate::error::{Error, ErrorCode, Result};
use crate::host::has_system_program;
use crate::needs::{Context, Needs, PARSER_VERSION, Settings};
use crate::outside::Outside;
use crate::records::Access;
use crate::snapshot::Snapshot;
use crate::tenant::Share;
use crate::text::quote;

/// Where a skill with outside files is in a sandbox, among them.
pub(crate) const AROUND: &str = "/skills/_";

/// A skill with the copy of it that will run, and what was read from that copy.
pub(crate) struct Bundle {
    pub skill: Skill,
    pub snapshot: Snapshot,
    pub outside: Outside,
    pub manifest: Manifest,
    pub settings: SkillSettings,
    pub needs: Needs,
    /// The hosts and secrets that the configuration or the manifest asks for, as opposed to what the code suggests.
    pub declared: Access,
}

impl Bundle {
    pub fn of(
        skill: &Skill,
        (snapshot, outside): (Snapshot, Outside),
        config: &Config,
        share: &Share,
    ) -> Result<Self> {
        let manifest = skill.manifest_in(&snapshot.files())?;
        let settings = skill.settings(config);
        let needs = share.one_at_a_time(|| cached_needs(&snapshot, &manifest, &settings))?;
        let declared = Access::of(&needs.declared_hosts, &needs.declared_secrets);
        Ok(Self { skill: skill.clone(), snapshot, outside, manifest, settings, needs, declared })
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
            && !["node_modules", "_"].contains(&&**name)
            && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        if is_safe { name } else { &self.skill.id }
    }

    /// What instructions may call its folder.
    pub fn names(&self) -> [&str; 2] {
        let real = self.snapshot.tree.place().map_or(self.skill.folder.as_path(), std::path::Path::new);
        [self.folder_name(), real.file_name().and_then(|name| name.to_str()).unwrap_or(self.folder_name())]
    }

    /// Of its folder alone, as a lock has it.
    pub fn own_digest(&self) -> &Digest {
        self.outside.found.as_ref().map_or(&self.snapshot.digest, |(own, _)| own)
    }

    /// `$SKILL_DIR`.
    pub fn inside(&self) -> String {
        self.snapshot.tree.place().map_or_else(|| self.by_name(), |place| self.path_inside(place))
    }

    /// That folder, or a link to it.
    pub fn by_name(&self) -> String {
        format!("/skills/{}", self.folder_name())
    }

    /// A path to it that a shell takes as it is.
    pub fn plain_inside(&self) -> String {
        Some(self.inside()).filter(|inside| quote(inside) == *inside).unwrap_or_else(|| self.by_name())
    }

    /// Where a path of its tree is in a sandbox.
    pub fn path_inside(&self, path: &str) -> String {
        match path.strip_prefix(OUTSIDE).filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) if self.snapshot.tree.place().is_some() => format!("{AROUND}{rest}"),
            _ if path.is_empty() => self.inside(),
            _ => format!("{}/{path}", self.inside()),
        }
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
