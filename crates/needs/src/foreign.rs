//! Code from outside the skill: a command line, or a script in the workspace with the files that it loads.

use std::collections::BTreeSet;

use skillcell_format::RelPath;

use crate::claim::Claim;
use crate::code::{Code, Import};
use crate::declared::{self, Group};
use crate::resolve::{Unit, lookalikes};
use crate::runner::Runner;
use crate::{Context, Ecosystem, Needs, Requirement, project, tables};

/// How many files of the workspace are read for one run, and how many paths are tried.
const MAX_FILES: usize = 64;
const MAX_PATHS: usize = 6400;
const COMMAND: &str = "the command";
const SOURCE: &str = "the script";

/// Gives a file of the workspace by its path from the code's own folder.
pub(crate) type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Needs {
    /// What the code uses of the skill. Any other package is in its own PEP 723 block, or only [implied](crate::Implied).
    pub(crate) fn foreign(
        &self,
        context: Option<Context<'_>>,
        runner: &Runner,
        text: &str,
        read: Read<'_>,
    ) -> Unit {
        let (code, inline) = with_own_files(runner, text, read);
        let mut unit = match context {
            Some(context) => self.use_of_skill(context, &code),
            None => Unit::running(&code),
        };
        unit.tools.retain(|tool| {
            let is_it = |command: &&String| tables::package_of_command(command).as_ref() == Some(tool);
            !code.started.iter().filter(is_it).any(|command| code.project.has_command(command, read))
        });
        // A bundled script keeps its own environment, whatever project it is started in.
        if inline.is_none()
            && unit
                .files
                .keys()
                .all(|file| code.mentions.iter().all(|word| !word.ends_with(file.file_name())))
        {
            unit.project = project::manifests(&code, &self.lacking(&code), read);
        }
        unit.fetched = self.fetched(&code, read);
        if !unit.project.is_empty() || !unit.fetched.packages.is_empty() || !unit.tools.is_empty() {
            bind_to_indexes(&mut unit, &code, read);
        }
        Unit { inline, ..unit }
    }

    /// The keys of the packages that may have a Python module which the code imports, and which the skill lacks.
    fn lacking(&self, code: &Code) -> BTreeSet<String> {
        let named =
            BTreeSet::from_iter(self.all_groups().flat_map(|group| &group.packages).map(Requirement::key));
        let is_package = |import: &&Import| {
            let top = import.module.split('.').next().unwrap_or_default();
            import.ecosystem == Ecosystem::Python && !tables::is_standard(Ecosystem::Python, top)
        };
        let choices = code.imports.iter().filter(is_package).map(|import| {
            let known = tables::providers(Ecosystem::Python, &import.module);
            Vec::from_iter(
                known.iter().map(Requirement::key).chain(lookalikes(Ecosystem::Python, &import.module)),
            )
        });
        choices.filter(|keys| keys.iter().all(|key| !named.contains(key))).flatten().collect()
    }

    fn names(&self, package: &Requirement) -> bool {
        let is_it =
            |own: &Requirement| own == package || own.key() == package.key() && package.detail.is_empty();
        self.all_groups().any(|group| group.packages.iter().any(is_it))
    }

    /// The packages that the code names for one command, apart from the skill's and the project's own.
    fn fetched(&self, code: &Code, read: Read<'_>) -> Group {
        let is_there = |package: &Requirement| {
            self.names(package)
                || package.ecosystem == Ecosystem::Node && code.project.has_command(&package.name, read)
        };
        let packages =
            Vec::from_iter(code.fetched.iter().filter(|package| !is_there(package)).take(MAX_FILES).cloned());
        Group { is_inferred: true, ..Group::named(COMMAND, packages) }
    }

    fn use_of_skill(&self, context: Context<'_>, code: &Code) -> Unit {
        let scripts = self.scripts.keys().cloned().collect();
        let resolver = self.resolver(context, &scripts);
        let mut others = Vec::new();
        let mut unit = resolver.unit(code, None, &mut others);
        for package in code.installs.iter().flatten() {
            unit.packages.entry(package.key()).or_default();
        }
        unit.packages.retain(|key, _| resolver.named.contains(key));
        let is_unwritten =
            code.imports.is_empty() && code.mentions.iter().any(|word| resolver.mentioned(word).is_empty());
        let lists_packages = ["pip", "pip3", "npm"].iter().any(|program| code.started.contains(*program));
        // A module or program that is none of the skill's packages may still come with one of them.
        unit.opaque |= is_unwritten
            || lists_packages
            || !others.is_empty()
            || !unit.unknown.is_empty()
            || !unit.other_commands.is_empty();
        unit
    }
}

/// What the command and the project say about where a package comes from holds for those that are implied, and leaves
/// the skill's own alone.
fn bind_to_indexes(unit: &mut Unit, code: &Code, read: Read<'_>) {
    let mut all = Group::named(COMMAND, unit.fetched.packages.iter().chain(&unit.tools).cloned().collect());
    code.project.bind(&mut all, read);
    unit.fetched.packages.retain(|package| all.packages.contains(package));
    unit.tools.retain(|package| all.packages.contains(package));
    let of_line = code.claims.iter().chain(code.file_claims.iter().map(|(_, claim)| claim));
    all.claims.extend(of_line.map(|claim| Claim { source: COMMAND.into(), ..claim.clone() }));
    let implied = Vec::from_iter(unit.project.iter().chain([&all]).flat_map(|group| &group.packages));
    let narrow = |claim: &Claim| {
        let covered = implied.iter().filter(|package| claim.covers(&package.name));
        Claim { packages: covered.map(|package| package.name.clone()).collect(), ..claim.clone() }
    };
    unit.fetched.claims = all.claims.iter().map(narrow).filter(|claim| !claim.packages.is_empty()).collect();
}

/// The code together with what it loads from the workspace, which comes before the skill and any package.
fn with_own_files(runner: &Runner, text: &str, read: Read<'_>) -> (Code, Option<Group>) {
    let mut code = Code::of(runner, text);
    let mut inline = if *runner == Runner::Python { declared::inline(SOURCE, text) } else { None };
    let (mut tried, mut own, mut folders) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::from([String::new()]));
    while own.len() < MAX_FILES && tried.len() < MAX_PATHS {
        let started = code.mentions.iter().map(|word| (word.clone(), word.clone()));
        let imported = code.imports.iter().flat_map(|import| {
            folders
                .iter()
                .flat_map(|folder| file_names(import).into_iter().map(move |name| format!("{folder}{name}")))
                .map(|path| (import.module.clone(), path))
        });
        let found = started
            .chain(imported)
            .filter(|(_, path)| tried.insert(path.clone()))
            .find_map(|(name, path)| Some((name, read(&path)?, path)));
        let Some((name, text, path)) = found else { break };
        if let Some(runner) = RelPath::new(path.rsplit('/').next().unwrap_or_default())
            .ok()
            .and_then(|path| Runner::of(&path, text.as_bytes()))
        {
            if inline.is_none() && code.mentions.contains(&name) {
                inline = declared::inline(SOURCE, &text);
            }
            code.read(&runner, &text);
        }
        folders.extend(path.rsplit_once('/').map(|(folder, _)| format!("{folder}/")));
        own.insert(name);
    }
    code.imports.retain(|import| !own.contains(&import.module));
    code.mentions.retain(|word| !own.contains(word));
    (code, inline)
}

fn file_names(import: &Import) -> Vec<String> {
    match import.ecosystem {
        Ecosystem::Python => {
            let stem = import.module.trim_start_matches('.').replace('.', "/");
            let above = stem.rsplit_once('/').map_or(stem.as_str(), |(above, _)| above);
            vec![format!("{stem}.py"), format!("{above}.py"), format!("{above}/__init__.py")]
        }
        Ecosystem::Node if import.module.starts_with('.') => {
            ["", ".js", ".ts"].map(|ending| format!("{}{ending}", import.module)).into()
        }
        Ecosystem::Node => Vec::new(),
    }
}
