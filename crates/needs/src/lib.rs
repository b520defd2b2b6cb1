//! Finds the packages, programs, hosts and secrets that a skill needs, by reading its files.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! Nothing here runs, installs or caches anything, or looks at this machine: the caller hands in the files and
//! whatever else is known. [`Needs::find`] reads a skill, [`Needs::select`] chooses the packages for one run, and
//! [`Needs::check`] reports what is missing.
//!
//! Manifests cover only a fifth of the skills that need packages, so imports are evidence too. An import
//! becomes a package only if the skill names that package or our table knows the module.

pub mod claim;
mod client_commands;
mod code;
mod declared;
mod find;
mod foreign;
mod installs;
mod limits;
mod markdown;
pub mod operands;
pub mod outside;
mod poetry;
mod program_needs;
mod programs;
mod project;
pub mod references;
mod report;
mod requirement;
mod resolve;
mod routes;
pub mod runner;
mod select;
mod selection;
pub mod shell;
mod sources;
mod starts;
mod syntax;
pub mod tables;
#[cfg(test)]
mod tests;
mod vendor;
mod versions;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skillcell_format::{RelPath, Tree, is_outside};

use self::claim::Claim;
use self::declared::Group;
pub use self::find::{ReadFile, Settings};
pub use self::limits::TooLarge;
use self::program_needs::ProgramNeeds;
pub use self::program_needs::{LockedProgram, WantedPrograms};
pub use self::programs::{Demand, KnownProgram, ProgramSpec, Provider, Source};
pub use self::report::{Missing, MissingKind, Need, NeedsReport, Supply};
pub use self::requirement::{Ecosystem, Requirement, normal_python_name};
use self::resolve::{Resolver, Unit};
pub use self::routes::{Routes, how_to_define};
pub use self::select::{Entry, Implied};
pub use self::selection::{Selection, Wanted};
pub use self::syntax::javascript_fault;

/// Changes with this crate's version, source and tables. It belongs in the key of any cached [`Needs`].
pub const PARSER_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_HASH"));

/// What the names in a skill's code are looked up in.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The skill's files.
    pub tree: &'a Tree,
    /// Whether the system has a program of this name.
    pub has_program: fn(&str) -> bool,
}

/// Everything that a skill's files and the user's settings say that it needs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Needs {
    /// In order of authority: configuration, manifests, install lines, then what imports imply.
    groups: Vec<Group>,
    scripts: BTreeMap<RelPath, Unit>,
    /// The code in each Markdown file.
    samples: BTreeMap<RelPath, Unit>,
    programs: ProgramNeeds,
    /// Each with its source.
    secrets: BTreeMap<String, String>,
    hosts: BTreeMap<String, String>,
    /// The hosts that the configuration or the manifest names, as opposed to those that its code suggests. Not validated.
    pub declared_hosts: BTreeSet<String>,
    /// The same for secrets.
    pub declared_secrets: BTreeSet<String>,
    /// What install lines say about indexes. Manifests keep their own claims.
    claims: Vec<Claim>,
    /// Whether the user has said that no claim about an index counts.
    use_own_index: bool,
    /// Scripts that [`runner::Runner::adapt`] changes.
    pub adapted_scripts: Vec<RelPath>,
}

impl Needs {
    /// Every group, with the scripts' own blocks after the configuration.
    fn all_groups(&self) -> impl Iterator<Item = &Group> {
        let (configured, others) = self.groups.split_at(self.groups.len().min(1));
        configured.iter().chain(self.scripts.values().filter_map(|unit| unit.inline.as_ref())).chain(others)
    }

    fn resolver<'a>(&self, context: Context<'a>, scripts: &'a BTreeSet<RelPath>) -> Resolver<'a> {
        let named = self.all_groups().flat_map(|group| &group.packages).map(Requirement::key).collect();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for script in scripts {
            by_name.entry(script.file_name()).or_default().push(script);
        }
        Resolver { context, scripts, by_name, named, local: self.local_node_packages().collect() }
    }

    pub fn local_node_packages(&self) -> impl Iterator<Item = (String, RelPath)> {
        self.groups.iter().flat_map(|group| group.local.clone())
    }

    /// What scripts import and nothing declares: each with its script, and whether it is a known package's
    /// key or else a module.
    pub fn undeclared(&self) -> Vec<(&RelPath, String, bool)> {
        let inferred = self.groups.iter().filter(|group| group.is_inferred);
        let known = inferred.filter_map(|group| {
            Some((self.scripts.get_key_value(&*group.source)?.0, group.packages.first()?.key(), true))
        });
        let unknown = self.scripts.iter().flat_map(|(path, unit)| {
            unit.unknown
                .iter()
                .filter(|(_, required)| **required)
                .map(move |(module, _)| (path, module.clone(), false))
        });
        let mut seen = BTreeSet::new();
        known.chain(unknown).filter(|(_, key, _)| seen.insert(key.clone())).collect()
    }

    /// The programs that it starts or looks for, whether or not our table has them.
    pub fn programs_named(&self) -> impl Iterator<Item = &str> {
        self.programs.named.keys().chain(self.programs.unlisted.keys()).map(String::as_str)
    }

    /// The names of its secrets, declared or not. Not validated.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.secrets.keys()
    }

    /// Without those from outside its folder.
    pub fn scripts(&self) -> impl Iterator<Item = &RelPath> {
        self.scripts.keys().filter(|script| !is_outside(script.as_str()))
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
