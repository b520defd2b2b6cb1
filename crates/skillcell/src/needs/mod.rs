//! What a skill needs, found by reading it. Nothing here runs or installs anything.
//!
//! Manifests cover only a fifth of the skills that need packages, so imports are evidence too. An import
//! becomes a package only if the skill names that package or our table knows the module.

pub(crate) mod claim;
mod code;
mod declared;
mod foreign;
mod installs;
mod markdown;
mod report;
mod requirement;
mod resolve;
mod select;
pub(crate) mod shell;
mod sources;
mod syntax;
pub(crate) mod tables;
#[cfg(test)]
mod tests;
mod vendor;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skillcell_format::{Lookup, Manifest, RelPath, is_manifest_name};

use self::claim::Claim;
use self::code::Code;
use self::declared::Group;
pub(crate) use self::report::program_hint;
pub use self::report::{Missing, MissingKind, Need, NeedsReport};
pub(crate) use self::requirement::{Ecosystem, Requirement, normal_python_name};
use self::resolve::{Resolver, Unit};
pub(crate) use self::select::{Entry, Selection, Wanted};
pub(crate) use self::syntax::javascript_fault;
use crate::cache::{read_record, write_record};
use crate::config::SkillSettings;
use crate::error::Result;
use crate::records::Access;
use crate::runner::Runner;
use crate::snapshot::Snapshot;

/// Larger files are bundles or data, and are not read.
const MAX_FILE_BYTES: u64 = 2 << 20;
const CONFIGURATION: &str = "configuration";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Needs {
    /// In order of authority: configuration, manifests, install lines, then what imports imply.
    groups: Vec<Group>,
    scripts: BTreeMap<RelPath, Unit>,
    /// The code in each Markdown file.
    samples: BTreeMap<RelPath, Unit>,
    /// Each with its source.
    programs: BTreeMap<String, String>,
    secrets: BTreeMap<String, String>,
    hosts: BTreeMap<String, String>,
    /// For a program, others that would do as well.
    stand_ins: BTreeMap<String, Vec<String>>,
    /// What the configuration or the manifest says that it needs, as opposed to what its code suggests.
    pub declared: Access,
    /// What install lines say about indexes. Manifests keep their own claims.
    claims: Vec<Claim>,
    /// Whether the user has said that no claim about an index counts.
    use_own_index: bool,
    /// Scripts that [`Runner::adapt`] changes.
    pub adapted_scripts: Vec<RelPath>,
}

impl Needs {
    /// Reads the snapshot once; the result is kept beside it.
    pub fn of(snapshot: &Snapshot, manifest: &Manifest, settings: &SkillSettings) -> Result<Self> {
        let key = crate::text::hash(format!("{} {settings:?}", env!("CARGO_PKG_VERSION")));
        let path = snapshot.beside(&format!("needs-{key}.json"));
        if let Some(needs) = read_record(&path) {
            return Ok(needs);
        }
        let needs = Self::find(snapshot, manifest, settings);
        write_record(&path, &needs).map(|()| needs)
    }

    fn find(snapshot: &Snapshot, manifest: &Manifest, settings: &SkillSettings) -> Self {
        let read = |path: &RelPath| {
            Some(skillcell_format::decode(&snapshot.read(path, MAX_FILE_BYTES).ok()?).into_owned())
        };
        let configured = Group {
            python: settings.python_versions(),
            ..Group::named(CONFIGURATION, settings.packages().unwrap_or_default())
        };
        let mut needs =
            Self { groups: vec![configured], use_own_index: settings.use_own_index, ..Self::default() };
        let (secrets, hosts) =
            (settings.secrets.iter().cloned().collect(), settings.hosts.iter().cloned().collect());
        let mut configured = Code::default();
        (configured.secrets, configured.hosts) = (secrets, hosts);
        needs.note(&configured, CONFIGURATION);

        let is_real = |path: &RelPath| snapshot.tree.follow(path) == Lookup::File(path.clone());
        let mut files: Vec<&RelPath> = snapshot
            .tree
            .files()
            .filter(|(path, size)| *size <= MAX_FILE_BYTES && is_real(path))
            .map(|(path, _)| path)
            .collect();
        files.sort_by_key(|path| {
            (!is_manifest_name(path.as_str()), path.extension() == "md", path.as_str().matches('/').count())
        });
        needs.groups.extend(files.iter().flat_map(|path| declared::in_file(path, &read)));
        let (stated, required) = vendor::read(&manifest.frontmatter);
        needs.note(&stated, "SKILL.md frontmatter");
        needs.stand_ins.clone_from(&stated.stand_ins);
        needs.declared =
            Access::of(settings.hosts.iter().chain(&stated.hosts), settings.secrets.iter().chain(&required));

        let (mut scripts, mut samples) = (Vec::new(), Vec::new());
        for path in files {
            if path.extension() == "md" {
                let mut code = markdown::read(&read(path).unwrap_or_default());
                // Commands in prose show how to call the scripts, and do not make their needs the prose's.
                code.mentions.clear();
                code.hosts.clear();
                if !is_manifest_name(path.as_str()) {
                    // References speak of old versions and of other people's machines too.
                    code.installs.iter_mut().flatten().for_each(|package| *package = package.bare());
                    code.programs.clear();
                    code.secrets.clear();
                } else {
                    needs.groups.extend(
                        BTreeSet::from_iter(&code.requirement_files)
                            .into_iter()
                            .filter_map(|word| declared::named_by_instructions(word, &read)),
                    );
                }
                needs.note(&code, path.as_str());
                samples.push((path, code));
            } else if let Some(runner) = Runner::of(path, &snapshot.read(path, 256).unwrap_or_default()) {
                let text = read(path).unwrap_or_default();
                let mut code = Code::of(&runner, &text);
                if runner.adapt(&text).is_some() {
                    needs.adapted_scripts.push(path.clone());
                }
                if let Runner::Other(program, _) = &runner {
                    code.programs.insert(program.clone());
                }
                needs.note(&code, path.as_str());
                let inline = declared::inline(path.as_str(), &text).filter(|_| runner == Runner::Python);
                needs.scripts.insert(path.clone(), Unit { inline, ..Unit::default() });
                scripts.push((path, code));
            }
        }

        for (path, code) in scripts.iter().chain(&samples) {
            needs.note_file_claims(code, path, &read);
        }

        let paths = needs.scripts.keys().cloned().collect();
        let resolver = needs.resolver(snapshot, &paths);
        for (path, code, is_script) in scripts
            .iter()
            .map(|(path, code)| (path, code, true))
            .chain(samples.iter().map(|(path, code)| (path, code, false)))
        {
            let mut inferred = Vec::new();
            let unit = resolver.unit(code, is_script.then_some(*path), &mut inferred);
            inferred.sort();
            inferred.dedup();
            needs.groups.extend(
                inferred
                    .into_iter()
                    .map(|package| Group { is_inferred: true, ..Group::named(path, vec![package]) }),
            );
            let slot = if is_script { &mut needs.scripts } else { &mut needs.samples }
                .entry((*path).clone())
                .or_default();
            *slot = Unit { inline: slot.inline.take(), ..unit };
        }
        needs
    }

    fn note(&mut self, code: &Code, source: &str) {
        self.groups.extend(code.installs.iter().map(|packages| Group::named(source, packages.clone())));
        self.claims.extend(code.claims.iter().map(|claim| Claim { source: source.into(), ..claim.clone() }));
        for (known, found) in [
            (&mut self.programs, &code.programs),
            (&mut self.secrets, &code.secrets),
            (&mut self.hosts, &code.hosts),
        ] {
            found.iter().for_each(|name| _ = known.entry(name.clone()).or_insert_with(|| source.to_owned()));
        }
    }

    /// Where the file cannot be found, the claim stays one for every package.
    fn note_file_claims(&mut self, code: &Code, source: &RelPath, read: declared::Read<'_>) {
        for (word, claim) in &code.file_claims {
            let mut claim = Claim { source: source.to_string(), ..claim.clone() };
            if let Some((_, file)) = declared::named_by_command(word, read) {
                claim.packages = file.packages.into_iter().map(|package| package.name).collect();
            }
            if !claim.packages.is_empty() {
                self.claims.push(claim);
            }
        }
    }

    /// Every group, with the scripts' own blocks after the configuration.
    fn all_groups(&self) -> impl Iterator<Item = &Group> {
        let (configured, others) = self.groups.split_at(self.groups.len().min(1));
        configured.iter().chain(self.scripts.values().filter_map(|unit| unit.inline.as_ref())).chain(others)
    }

    fn resolver<'a>(&self, snapshot: &'a Snapshot, scripts: &'a BTreeSet<RelPath>) -> Resolver<'a> {
        let named = self.all_groups().flat_map(|group| &group.packages).map(Requirement::key).collect();
        Resolver { tree: &snapshot.tree, scripts, named, local: self.local_node_packages().collect() }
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

    /// Declared or not.
    pub fn secret_names(&self) -> BTreeSet<String> {
        Access::of([], self.secrets.keys()).secrets
    }

    pub fn scripts(&self) -> impl Iterator<Item = &RelPath> {
        self.scripts.keys()
    }
}
