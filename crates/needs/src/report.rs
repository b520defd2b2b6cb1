//! A skill's needs as `check` reports them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::claim::Claim;
use crate::routes::how_to_define;
use crate::runner::Runner;
use crate::{Ecosystem, Entry, Needs, Requirement, tables};

/// What a skill needs, and what of it this machine lacks.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NeedsReport {
    /// Installed when a run needs them.
    pub python_packages: Vec<Need>,
    /// Likewise.
    pub node_packages: Vec<Need>,
    /// System programs, which skillcell does not install.
    pub programs: Vec<Need>,
    /// Variables that are declared as secrets, or look like them.
    pub secrets: Vec<Need>,
    /// Hosts that are declared, or that scripts name.
    pub hosts: Vec<Need>,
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
}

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
    /// A system program that a sandbox would not find.
    Program,
    /// An import that no known package provides.
    Module,
    /// A line of a manifest that is not a registry package, or that names an index which the user has not defined.
    Requirement,
    /// A declared secret that is not set.
    Secret,
}

impl Needs {
    /// `lacks` says how to install a program that a sandbox would not find. `unset` holds secrets, each with its hint.
    /// `is_met` says whether the user has defined the indexes of a claim.
    pub fn check(
        &self,
        skill: &str,
        lacks: impl Fn(&str) -> Option<String>,
        unset: Vec<(String, String)>,
        is_met: impl Fn(&Claim) -> bool,
    ) -> NeedsReport {
        let mut check = NeedsReport::default();
        let mut seen = BTreeSet::new();
        for group in self.all_groups() {
            for package in group.packages.iter().filter(|package| seen.insert(package.key())) {
                let list = if package.ecosystem == Ecosystem::Python {
                    &mut check.python_packages
                } else {
                    &mut check.node_packages
                };
                list.push(Need {
                    name: package.name.clone(),
                    source: group.source.clone(),
                    requirement: Some(package.text()),
                });
            }
            check.missing.extend(group.refused.iter().map(|line| {
                Missing {
                    name: line.clone(),
                    source: group.source.clone(),
                    kind: MissingKind::Requirement,
                    optional: line.starts_with("`--"),
                    hint:
                        "It is ignored. Add what it stands for by name, in skillcell.toml or with `--with`."
                            .into(),
                }
            }));
        }
        check.missing.extend(self.undefined_indexes(is_met));
        if let Some((path, _)) =
            self.scripts.iter().find(|(_, unit)| unit.bun && seen.insert("npm:bun".into()))
        {
            check.node_packages.push(Need {
                name: "bun".into(),
                source: path.to_string(),
                requirement: Some("bun".into()),
            });
        }
        let list = |found: &BTreeMap<String, String>| {
            found
                .iter()
                .map(|(name, source)| Need { name: name.clone(), source: source.clone(), requirement: None })
                .collect::<Vec<_>>()
        };
        let at_hand = |name: &String| {
            let mut choices = [name].into_iter().chain(self.stand_ins.get(name)?);
            choices.find(|choice| lacks(choice).is_none()).cloned()
        };
        let mut programs: BTreeMap<_, _> = self
            .programs
            .iter()
            .map(|(name, source)| (at_hand(name).unwrap_or(name.clone()), source.clone()))
            .collect();
        for script in self.scripts.keys() {
            let program = match Runner::for_extension(&script.extension()) {
                Some(Runner::Python) => "python3",
                Some(Runner::Node) => "node",
                _ => continue,
            };
            programs.entry(program.into()).or_insert_with(|| script.to_string());
        }
        // These come with an environment.
        let is_supplied = |name: &str| {
            matches!(name, "pip" | "pip3" | "uv" | "uvx" | "npx" | "bun")
                || seen.contains(name)
                || seen.contains(&format!("npm:{name}"))
        };
        programs.retain(|name, _| !is_supplied(name));
        (check.programs, check.secrets, check.hosts) =
            (list(&programs), list(&self.secrets), list(&self.hosts));
        check.missing.extend(programs.into_iter().filter_map(|(name, source)| {
            Some(Missing { hint: lacks(&name)?, kind: MissingKind::Program, optional: false, name, source })
        }));

        check.missing.extend(unset.into_iter().map(|(name, hint)| {
            let source = self.secrets.get(&name).cloned().unwrap_or_default();
            Missing { name, source, kind: MissingKind::Secret, optional: false, hint }
        }));

        let units = self
            .scripts
            .iter()
            .map(|script| (script, true))
            .chain(self.samples.iter().map(|sample| (sample, false)));
        let mut unknown: Vec<_> = units
            .flat_map(|((path, unit), is_script)| {
                unit.unknown.iter().map(move |(module, required)| (!(is_script && *required), module, path))
            })
            .collect();
        unknown.sort_by_key(|(optional, ..)| *optional);
        check.missing.extend(unknown.into_iter().filter(|(_, module, _)| seen.insert(format!("import {module}"))).map(|(optional, module, path)| {
            let (key, name) = module.strip_prefix("npm:").map_or(("python_packages", module.as_str()), |name| ("node_packages", name));
            let hint = format!("No known package provides it. If you know which does, add that to `{key}` under [skills.{}] in skillcell.toml, or pass `--with`.", toml_key(skill));
            Missing { name: name.into(), source: path.to_string(), kind: MissingKind::Module, optional, hint }
        }));
        check.python_packages.sort_by(|a, b| a.name.cmp(&b.name));
        check.node_packages.sort_by(|a, b| a.name.cmp(&b.name));
        check.ready = check.missing.iter().all(|missing| missing.optional);
        check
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
        let selections = self.scripts().map(|script| self.select(None, Entry::Bundled(script), &[]));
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

/// `in_image` is for a remote sandbox, which does not see this machine's programs.
pub fn program_hint(program: &str, in_image: bool) -> String {
    match tables::system_package(program) {
        package if in_image => format!(
            "Ask the user to add `{program}` to the sandbox's image, with `skillcell image build --packages {}`.",
            package.unwrap_or("PACKAGE")
        ),
        Some(package) => format!(
            "Ask the user to install `{program}` on this machine; its usual package is `{package}` (`sudo apt install {package}`)."
        ),
        None => format!(
            "Ask the user to install `{program}` under /usr or /usr/local, where a sandbox can see it."
        ),
    }
}

fn toml_key(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        name.into()
    } else {
        toml::Value::from(name).to_string()
    }
}
