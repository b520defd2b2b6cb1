//! The packages and programs that have been chosen for one run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skillcell_format::RelPath;

use crate::claim::Claim;
use crate::routes::Routes;
use crate::{Demand, Ecosystem, ProgramSpec, Requirement, WantedPrograms};

/// The packages and programs that one run gets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub python: Wanted,
    pub node: Wanted,
    pub bun: bool,
    pub programs: WantedPrograms,
    /// Bundled scripts that the run may start, and whose versions conflict with its own.
    pub apart: BTreeMap<RelPath, Wanted>,
    /// What the script's own block asks for and cannot have.
    pub refused: Vec<String>,
    /// The same for the manifests in force, each line with its file.
    pub ignored: Vec<(String, String)>,
    /// Whether it holds packages that are not the skill's.
    pub has_extras: bool,
    /// Whether it holds any that are only [implied](crate::Implied).
    pub has_implied: bool,
    /// Whether it starts uv for work on a project, which takes the real program.
    pub uv: bool,
    /// The commands that it starts, and that neither the system nor a program of our table has. A package still may.
    pub other_commands: BTreeSet<String>,
}

/// The packages and versions that one environment is built from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub required: BTreeSet<Requirement>,
    /// Left out if they cannot be installed.
    pub optional: BTreeSet<Requirement>,
    /// Versions that hold if something needs the package.
    pub pins: BTreeSet<Requirement>,
    /// Specifiers that the interpreter must meet.
    pub python: BTreeSet<String>,
    pub npm_lock: Option<RelPath>,
    /// The date after which no release of a Python package counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude_newer: Option<String>,
    /// Every version that `skillcell.lock` holds it to, and the Python that they were resolved for.
    pub locked: BTreeSet<Requirement>,
    pub locked_python: Option<String>,
    /// For each locked version, the SHA-256 of every archive that may stand for it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sha256: BTreeMap<String, BTreeSet<String>>,
    /// What the skill says about indexes, and what the user's settings make of that.
    #[serde(skip)]
    pub claims: Vec<Claim>,
    #[serde(default, skip_serializing_if = "Routes::is_empty")]
    pub routes: Routes,
    /// The required and the optional packages to try if these cannot be had together.
    #[serde(skip)]
    pub fallback: Option<(BTreeSet<Requirement>, BTreeSet<Requirement>)>,
}

impl Wanted {
    pub fn packages(&self) -> impl Iterator<Item = &Requirement> {
        self.required.union(&self.optional)
    }

    /// With its fallback in place of its packages. What a lock holds has none.
    pub fn falling_back(&self) -> Option<Self> {
        let (required, mut optional) = self.fallback.clone().filter(|_| self.locked.is_empty())?;
        optional.retain(|package| self.routes.refusal(&package.name).is_none());
        Some(Self {
            required,
            optional,
            pins: BTreeSet::new(),
            npm_lock: None,
            exclude_newer: None,
            fallback: None,
            ..self.clone()
        })
    }

    /// The versions that hold for Python's packages, from manifests and from the lock.
    pub fn python_pins(&self) -> Vec<Requirement> {
        self.pins.union(&self.locked).filter(|pin| pin.ecosystem == Ecosystem::Python).cloned().collect()
    }
}

impl Selection {
    /// As a person is shown them, and a grant holds them.
    pub fn packages(&self) -> BTreeSet<String> {
        let all = || self.python.packages().chain(self.node.packages());
        // A bare name beside a versioned one is only its fallback.
        let is_fallback = |bare: &Requirement| all().any(|other| other != bare && other.bare() == *bare);
        let apart = self
            .apart
            .values()
            .flat_map(|wanted| &wanted.required)
            .filter(|package| !package.detail.is_empty());
        let listed = all().filter(|package| !is_fallback(package)).chain(apart).map(ToString::to_string);
        let bun_is_a_package = self.bun && self.programs.provides("bun").is_none();
        listed.chain(bun_is_a_package.then(|| "npm:bun".to_owned())).collect()
    }

    /// Adds programs that the caller or the configuration names.
    pub fn ask_for(&mut self, programs: &[ProgramSpec]) {
        for program in programs {
            match program.interpreter_version() {
                Some(("python", version)) => self.python.python = [format!("=={version}.*")].into(),
                Some((_, major)) => self.programs.node_versions = vec![major.into()],
                None => {}
            }
            self.programs.all.retain(|found, demand| *demand == Demand::Asked || !found.is_in(program));
            let interpreter = program.known().filter(|row| row.is_interpreter());
            self.bun |= interpreter.is_some_and(|row| row.name() == "bun");
            self.programs.add(
                interpreter.map_or(program.clone(), |row| ProgramSpec::command(row.name())),
                Demand::Asked,
            );
        }
        if !programs.is_empty() {
            self.programs.add_companions(false);
        }
    }

    /// A package cannot be installed or used without its interpreter.
    pub(crate) fn add_interpreters(&mut self) {
        for (name, wanted) in [("python", &self.python), ("node", &self.node)] {
            if !wanted.required.is_empty() {
                self.programs.add(ProgramSpec::command(name), Demand::Required);
            } else if !wanted.optional.is_empty() {
                self.programs.add(ProgramSpec::command(name), Demand::Possible);
            }
        }
        if self.bun {
            self.programs.add(ProgramSpec::command("bun"), Demand::Required);
        }
    }

    pub(crate) fn add(&mut self, package: &Requirement, required: bool) {
        let wanted = if package.ecosystem == Ecosystem::Python { &mut self.python } else { &mut self.node };
        if required {
            wanted.optional.remove(package);
            wanted.required.insert(package.clone());
        } else if !wanted.required.contains(package) {
            wanted.optional.insert(package.clone());
        }
    }
}
