//! A skill's programs: what its files say of them, which of them one run gets, and which are missing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::code::Code;
use crate::programs::{self, Demand, KnownProgram, ProgramSpec};
use crate::starts::{Starts, is_incidental};
use crate::versions::LeastVersions;

/// What the files of a skill say about programs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProgramNeeds {
    /// What the scripts, `SKILL.md` and the configuration name, by name.
    pub named: BTreeMap<String, Mention>,
    /// Those that only an install line or a manifest's field names.
    pub only_stated: BTreeSet<String>,
    /// Commands of shell code that our table does not know. Most are the system's own, such as `ls`.
    pub unlisted: BTreeMap<String, Mention>,
    /// Those that the other Markdown files start.
    pub in_references: BTreeSet<String>,
    /// For a program, others that would do as well.
    pub stand_ins: BTreeMap<String, Vec<String>>,
    /// Every run gets these.
    pub configured: Vec<ProgramSpec>,
    pub least: LeastVersions,
    /// Whether the instructions have any Chinese, Japanese or Korean.
    pub has_cjk: bool,
}

/// Where a skill first names a program, and whether its job depends on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mention {
    pub source: String,
    pub is_required: bool,
}

/// The programs of one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UnitPrograms {
    /// Those that our table knows, each with whether it is started without a test for it.
    known: BTreeMap<String, bool>,
    paths: BTreeSet<String>,
    is_open: bool,
    has_cjk: bool,
    pub python: bool,
    pub node: bool,
}

/// The programs that one run can start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedPrograms {
    /// Whether or not the machine has them. Python, Node and Bun are among them if the run uses them.
    pub all: BTreeMap<ProgramSpec, Demand>,
    /// Absolute paths at which the code looks for one of them.
    pub paths: BTreeSet<String>,
    /// npm's ranges of Node's version, from `engines`.
    pub node_versions: Vec<String>,
    pub least: LeastVersions,
    /// Those that skillcell is to install. The caller fills it in, since that depends on the machine.
    pub provided: BTreeMap<ProgramSpec, Demand>,
    /// What `skillcell.lock` holds them to.
    pub locked: Vec<LockedProgram>,
}

/// The archives that one provided program was made of.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockedProgram {
    pub name: String,
    /// It holds only on this, such as `conda-forge x86_64`.
    pub platform: String,
    /// By each archive's file name.
    pub sha256: BTreeMap<String, String>,
}

impl UnitPrograms {
    pub fn of(code: &Code) -> Self {
        let Starts { started, sought, paths, is_open, has_cjk, .. } = &code.starts;
        let known = started.union(sought).filter(|name| KnownProgram::started_by(name).is_some());
        Self {
            known: known.map(|name| (name.clone(), !sought.contains(name))).collect(),
            paths: paths.clone(),
            is_open: *is_open,
            has_cjk: *has_cjk,
            python: code.uses_python,
            node: code.uses_node,
        }
    }
}

impl ProgramNeeds {
    /// Each program keeps the first source that had it.
    pub fn note(&mut self, starts: &Starts, source: &str) {
        for name in &starts.stated {
            if !self.named.contains_key(name) {
                self.only_stated.insert(name.clone());
            }
            self.mention(name, source, true);
        }
        for name in starts.started.union(&starts.sought) {
            self.only_stated.remove(KnownProgram::named(name).map_or(name.as_str(), |row| row.name()));
            self.mention(name, source, starts.started.contains(name) && !is_incidental(name));
        }
    }

    pub fn mention(&mut self, name: &str, source: &str, is_required: bool) {
        let new = || Mention { source: source.into(), is_required };
        self.named.entry(name.into()).or_insert_with(new).is_required |= is_required;
    }

    /// `units` and `packages` are what the run can reach, each with whether it always does.
    pub fn select<'a>(
        &self,
        units: impl Iterator<Item = (&'a UnitPrograms, bool)>,
        packages: &BTreeMap<String, bool>,
    ) -> WantedPrograms {
        let mut wanted = WantedPrograms { least: self.least, ..WantedPrograms::default() };
        let demand = |is_required| if is_required { Demand::Required } else { Demand::Possible };
        let mut has_cjk = self.has_cjk;
        for (unit, always) in units {
            for (name, is_required) in &unit.known {
                wanted.add(ProgramSpec::command(name), demand(always && *is_required));
            }
            if unit.is_open {
                for name in &self.only_stated {
                    wanted.add(ProgramSpec::command(name), Demand::Possible);
                }
            }
            for (name, is_used) in [("python", unit.python), ("node", unit.node)] {
                if is_used {
                    wanted.add(ProgramSpec::command(name), demand(always));
                }
            }
            wanted.paths.extend(unit.paths.iter().cloned());
            has_cjk |= unit.has_cjk;
        }
        for (package, is_required) in packages {
            for name in programs::needed_by(package) {
                wanted.add(ProgramSpec::command(name), demand(*is_required));
            }
        }
        wanted.add_companions(has_cjk);
        wanted
    }

    /// Adds all that the scripts and `SKILL.md` name.
    pub fn add_named(&self, wanted: &mut WantedPrograms) {
        for name in self
            .named
            .keys()
            .filter(|name| KnownProgram::named(name).is_some_and(|row| !row.is_interpreter()))
        {
            wanted.add(ProgramSpec::command(name), Demand::Possible);
        }
        wanted.add_companions(self.has_cjk);
    }
}

impl WantedPrograms {
    pub fn add(&mut self, program: ProgramSpec, demand: Demand) {
        let known = self.all.entry(program).or_insert(demand);
        *known = demand.max(*known);
    }

    pub(crate) fn add_companions(&mut self, has_cjk: bool) {
        let rows = Vec::from_iter(self.all.keys().filter_map(ProgramSpec::known));
        let direct = Vec::from_iter(rows.iter().flat_map(|row| row.companions(has_cjk)));
        let indirect = direct
            .iter()
            .filter_map(|name| KnownProgram::named(name))
            .flat_map(|row| row.companions(has_cjk));
        for name in indirect.chain(direct.iter().copied()) {
            self.add(ProgramSpec::command(name), Demand::Possible);
        }
    }

    /// How much the run depends on the program with this name, if skillcell is to install it.
    pub fn provides(&self, name: &str) -> Option<Demand> {
        self.provided.get(&ProgramSpec::command(name)).copied()
    }
}
