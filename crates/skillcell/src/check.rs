//! Compares what a skill needs with what this machine and the vault have.

use std::cell::OnceCell;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::catalog::Skill;
use crate::environment::{Environments, Finder, OwnIndexes};
use crate::error::Result;
use crate::foundation::Foundation;
use crate::hints;
use crate::host::Host;
use crate::needs::{NeedsReport, ProgramSpec};
use crate::principal::Principal;
use crate::secret::Vault;
use crate::skills::Skills;

/// Says what a skill needs and what of that is missing. It installs nothing, and runs nothing of the skill's.
pub(crate) struct Checker {
    host: Arc<Host>,
    skills: Arc<Skills>,
    environments: Arc<Environments>,
    vault: Arc<Vault>,
}

impl Checker {
    pub fn new(
        foundation: &Foundation,
        skills: Arc<Skills>,
        environments: Arc<Environments>,
        vault: Arc<Vault>,
    ) -> Self {
        Self { host: foundation.host.clone(), skills, environments, vault }
    }

    /// For a skill by its name or id.
    pub async fn check(self: &Arc<Self>, who: &Principal, skill: &str) -> Result<NeedsReport> {
        let (checker, asker) = (self.clone(), who.clone());
        self.skills.with_skill(who, skill, move |skill| checker.report(&asker, skill)).await
    }

    /// Blocks.
    pub fn report(&self, who: &Principal, skill: &Skill) -> Result<NeedsReport> {
        // While an engine is down, this machine's programs are the best guess.
        let finder =
            Handle::current().block_on(self.environments.finder()).unwrap_or(Finder::here(&self.host));
        let bundle = self.skills.bundle(who, skill)?;
        let mut unset = bundle.declared.secrets.clone();
        if !unset.is_empty() {
            let stored = Handle::current().block_on(self.vault.available_to(who, skill))?;
            unset.retain(|name| !stored.contains_key(name));
        }
        let with_hint = |name: String| (name.clone(), hints::set_secret(&self.host, who, skill, &name));
        let indexes = OnceCell::new();
        let (providers, every_run) = (self.environments.providers(&finder), bundle.needs.all_programs());
        let supply = |name: &str| {
            let program = ProgramSpec::parse(name).unwrap_or_else(|_| ProgramSpec::command(name));
            Handle::current().block_on(self.environments.supply_of(&finder, &providers, &program, &every_run))
        };
        let report = bundle.needs.check(
            &skill.name,
            &bundle.outside.listing(&bundle.snapshot.tree),
            supply,
            unset.into_iter().map(with_hint).collect(),
            |claim| {
                indexes
                    .get_or_init(|| OwnIndexes::read(&finder))
                    .as_ref()
                    .is_ok_and(|indexes| indexes.meet(claim))
            },
        );
        // Settings that cannot be read are the cause, and not the index that they would have defined.
        indexes.into_inner().transpose()?;
        Ok(report.with_client_commands(&bundle.manifest))
    }
}
