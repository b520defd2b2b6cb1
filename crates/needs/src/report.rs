//! A skill's needs as `check` reports them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use skillcell_format::{RelPath, is_outside};

use crate::claim::Claim;
use crate::program_needs::Mention;
use crate::routes::how_to_define;
use crate::runner::Runner;
use crate::{Ecosystem, Entry, Implied, KnownProgram, Needs, Provider, Requirement, tables};

/// What a skill needs, and what of it this machine lacks.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NeedsReport {
    /// Installed when a run needs them.
    pub python_packages: Vec<Need>,
    /// Likewise.
    pub node_packages: Vec<Need>,
    /// Commands and interpreters, each with its provider.
    pub programs: Vec<Need>,
    /// Variables that are declared as secrets, or look like them.
    pub secrets: Vec<Need>,
    /// Hosts that are declared, or that scripts name.
    pub hosts: Vec<Need>,
    /// The files and neighbouring skills outside its folder that go with it, each by its path from the skill.
    pub outside: Vec<Need>,
    /// What Claude Code would run by itself, outside the sandbox. The source is `inline line` or `frontmatter hook`.
    pub client_commands: Vec<Need>,
    /// What skillcell cannot supply by itself.
    pub missing: Vec<Missing>,
    /// Whether everything that is missing is optional.
    pub ready: bool,
}

/// One thing that a skill needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Need {
    /// A package's name has no version.
    pub name: String,
    /// The file that says so, or `configuration`.
    pub source: String,
    /// For a package, its name with any version.
    pub requirement: Option<String>,
    /// For a program, where it comes from, if anywhere.
    pub provider: Option<Provider>,
}

/// Where a program would come from on this machine, or else how the user can supply it.
pub type Supply = Result<Provider, String>;

/// One thing that a person has to supply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Missing {
    /// The program, module, line or secret.
    pub name: String,
    /// The file that needs it.
    pub source: String,
    /// What kind of thing it is.
    pub kind: MissingKind,
    /// Whether only a sample or a guarded import needs it.
    pub optional: bool,
    /// How to supply it.
    pub hint: String,
}

/// The kinds of thing that can be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MissingKind {
    /// A program that a sandbox would not find, and that skillcell cannot provide.
    Program,
    /// An import that no known package provides.
    Module,
    /// A line of a manifest that is not a registry package, or that names an index which the user has not defined.
    Requirement,
    /// A declared secret that is not set.
    Secret,
}

impl Needs {
    /// Reports what the skill needs, and what of it is missing.
    ///
    /// `outside` has the source of each path. `supply` is asked about each program by its name. `unset` holds secrets, each with its hint.
    /// `is_met` says whether the user has defined the indexes of a claim.
    pub fn check(
        &self,
        skill: &str,
        outside: &BTreeMap<String, String>,
        supply: impl Fn(&str) -> Supply,
        unset: Vec<(String, String)>,
        is_met: impl Fn(&Claim) -> bool,
    ) -> NeedsReport {
        let (python_packages, node_packages) = self.packages_to_report();
        let programs = self.programs_to_report(&supply, &python_packages, &node_packages);

        let mut missing = Vec::from_iter(self.refused_lines());
        missing.extend(self.undefined_indexes(is_met));
        missing.extend(programs.iter().filter_map(|(name, (mention, supply))| {
            let (hint, name, source) = (supply.clone().err()?, name.clone(), mention.source.clone());
            Some(Missing { name, source, kind: MissingKind::Program, optional: !mention.is_required, hint })
        }));
        missing.extend(unset.into_iter().map(|(name, hint)| {
            let source = self.secrets.get(&name).cloned().unwrap_or_default();
            Missing { name, source, kind: MissingKind::Secret, optional: false, hint }
        }));
        missing.extend(self.unknown_modules(skill));

        NeedsReport {
            python_packages,
            node_packages,
            programs: Vec::from_iter(programs.into_iter().map(|(name, (mention, supply))| Need {
                name,
                source: mention.source,
                requirement: None,
                provider: supply.ok(),
            })),
            secrets: list(&self.secrets),
            hosts: list(&self.hosts),
            outside: list(outside),
            client_commands: Vec::new(),
            ready: missing.iter().all(|missing| missing.optional),
            missing,
        }
    }

    /// The Python and the Node packages by name, each as the group with the most authority has it.
    fn packages_to_report(&self) -> (Vec<Need>, Vec<Need>) {
        let (mut python, mut node) = (BTreeMap::new(), BTreeMap::new());
        let need = |name: &str, source: &str, text| Need {
            name: name.into(),
            source: source.into(),
            requirement: Some(text),
            provider: None,
        };
        for group in self.all_groups() {
            for package in &group.packages {
                let known = if package.ecosystem == Ecosystem::Python { &mut python } else { &mut node };
                known
                    .entry(&*package.name)
                    .or_insert_with(|| need(&package.name, &group.source, package.text()));
            }
        }
        for (path, unit) in self.scripts.iter().chain(&self.samples) {
            for package in &unit.tools {
                let known = if package.ecosystem == Ecosystem::Python { &mut python } else { &mut node };
                known
                    .entry(&*package.name)
                    .or_insert_with(|| need(&package.name, path.as_str(), package.text()));
            }
        }
        if let Some((path, _)) = self.scripts.iter().find(|(_, unit)| unit.bun) {
            node.entry("bun").or_insert_with(|| need("bun", path.as_str(), "bun".into()));
        }
        (python.into_values().collect(), node.into_values().collect())
    }

    /// The programs by name. Where a stand-in can be had, that is named.
    fn programs_to_report(
        &self,
        supply: &impl Fn(&str) -> Supply,
        python: &[Need],
        node: &[Need],
    ) -> BTreeMap<String, (Mention, Supply)> {
        let at_hand = |name: &String| {
            let choices = Vec::from_iter([name].into_iter().chain(self.programs.stand_ins.get(name)?));
            let own = choices.iter().find(|choice| supply(choice) == Ok(Provider::Host));
            own.or_else(|| choices.iter().find(|choice| supply(choice).is_ok()))
                .map(|choice| choice.to_string())
        };
        let named = self.programs.named.iter();
        let mut programs = BTreeMap::from_iter(
            named.map(|(name, mention)| (at_hand(name).unwrap_or(name.clone()), mention.clone())),
        );
        for script in self.scripts.keys() {
            let program = match Runner::for_extension(&script.extension()) {
                Some(Runner::Python) => "python3",
                Some(Runner::Node) => "node",
                _ => continue,
            };
            programs
                .entry(program.into())
                .or_insert_with(|| Mention { source: script.to_string(), is_required: true });
        }
        for (name, packages) in [("python3", python), ("node", node)] {
            if let Some(first) = packages.first()
                && supply(name) != Ok(Provider::Host)
            {
                programs
                    .entry(name.into())
                    .or_insert_with(|| Mention { source: first.source.clone(), is_required: true });
            }
        }
        let lacking = self.programs.unlisted.iter().filter(|(name, _)| supply(name).is_err());
        programs.extend(lacking.map(|(name, mention)| (name.clone(), mention.clone())));
        // These come with an environment.
        let of_packages = python.iter().chain(node).filter_map(|package| package.name.rsplit('/').next());
        for name in of_packages.chain(["pip", "pip3", "uv", "uvx", "npx", "bun", "bunx"]) {
            if KnownProgram::started_by(name).is_none_or(|row| row.source.is_none()) {
                programs.remove(name);
            }
        }
        programs.retain(|name, _| tables::package_of_command(name).is_none());
        programs.into_iter().map(|(name, mention)| (name.clone(), (mention, supply(&name)))).collect()
    }

    /// The lines of manifests that name something other than a registry package.
    fn refused_lines(&self) -> impl Iterator<Item = Missing> {
        const HINT: &str =
            "It is ignored. Add what it stands for by name, in skillcell.toml or with `--with`.";
        self.all_groups().flat_map(|group| {
            group.refused.iter().map(|line| Missing {
                name: line.clone(),
                source: group.source.clone(),
                kind: MissingKind::Requirement,
                optional: line.starts_with("`--"),
                hint: HINT.into(),
            })
        })
    }

    /// The imports that no known package provides, with those that a script cannot do without first.
    fn unknown_modules(&self, skill: &str) -> Vec<Missing> {
        let mut unknown = Vec::new();
        for (units, are_scripts) in [(&self.scripts, true), (&self.samples, false)] {
            for (path, unit) in units {
                unknown.extend(unit.unknown.iter().map(|(module, required)| {
                    (!(are_scripts && *required) || is_outside(path.as_str()), module, path)
                }));
            }
        }
        unknown.sort_by_key(|(optional, ..)| *optional);
        let mut seen = BTreeSet::new();
        unknown.retain(|(_, module, _)| seen.insert(*module));
        let describe = |(optional, module, path): (bool, &String, &RelPath)| {
            let (key, name) = match module.strip_prefix("npm:") {
                Some(name) => ("node_packages", name),
                None => ("python_packages", module.as_str()),
            };
            let hint = format!(
                "No known package provides it. If you know which does, add that to `{key}` under [skills.{}] in skillcell.toml, or pass `--with`.",
                toml_key(skill)
            );
            Missing { name: name.into(), source: path.to_string(), kind: MissingKind::Module, optional, hint }
        };
        unknown.into_iter().map(describe).collect()
    }

    /// A claim is optional if it is not a manifest's, and keeps no script from starting.
    fn undefined_indexes(&self, is_met: impl Fn(&Claim) -> bool) -> Vec<Missing> {
        let of_groups = self
            .all_groups()
            .flat_map(|group| group.claims.iter().map(|claim| (claim, group.folder.is_some())));
        let mut unmet = Vec::from_iter(of_groups.chain(self.claims.iter().map(|claim| (claim, false))));
        unmet.retain(|(claim, _)| !self.use_own_index && !is_met(claim));
        if unmet.is_empty() {
            return Vec::new();
        }
        let selections =
            self.scripts().map(|script| self.select(None, Entry::Bundled(script), &[], Implied::Included));
        let mut stoppers = BTreeSet::new();
        for wanted in selections.flat_map(|selection| [selection.python, selection.node]) {
            let stops = |claim: &&Claim| wanted.required.iter().any(|package| claim.covers(&package.name));
            stoppers.extend(
                wanted.claims.iter().filter(stops).map(|claim| (claim.source.clone(), claim.indexes.clone())),
            );
        }
        let mut seen = BTreeSet::new();
        let missing = unmet.into_iter().map(|(claim, is_of_manifest)| Missing {
            name: claim.summary(),
            source: claim.source.clone(),
            kind: MissingKind::Requirement,
            optional: !is_of_manifest && !stoppers.contains(&(claim.source.clone(), claim.indexes.clone())),
            hint: format!("It is not taken from any other index. {}", how_to_define(claim.ecosystem)),
        });
        missing.filter(|missing| seen.insert((missing.name.clone(), missing.source.clone()))).collect()
    }

    /// The skill's requirement for the package that provides `module`, or else the table's.
    pub fn provider(&self, ecosystem: Ecosystem, module: &str) -> Option<Requirement> {
        let known = tables::providers(ecosystem, module);
        let mut own = self.all_groups().flat_map(|group| &group.packages);
        own.find(|package| known.iter().any(|known| known.key() == package.key())).or(known.first()).cloned()
    }
}

/// `found` has the source of each name.
fn list(found: &BTreeMap<String, String>) -> Vec<Need> {
    found
        .iter()
        .map(|(name, source)| Need {
            name: name.clone(),
            source: source.clone(),
            requirement: None,
            provider: None,
        })
        .collect()
}

fn toml_key(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        name.into()
    } else {
        toml::Value::from(name).to_string()
    }
}
