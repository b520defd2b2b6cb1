//! Reads a whole skill, file by file, into its [`Needs`].

use std::collections::BTreeSet;

use serde::Serialize;
use skillcell_format::{Lookup, Manifest, RelPath, Tree, decode, is_manifest_name, is_outside, pattern};

use crate::claim::Claim;
use crate::code::Code;
use crate::declared::{self, Group, Read};
use crate::limits::{Budget, TooLarge};
use crate::program_needs::Mention;
use crate::resolve::{Resolver, Unit};
use crate::runner::Runner;
use crate::starts::{Starts, has_cjk, is_built_in, is_incidental};
use crate::versions::LeastVersions;
use crate::{Context, KnownProgram, Needs, ProgramSpec, Requirement, markdown, programs, vendor};

/// Larger files are bundles or data, and are not read.
const MAX_FILE_BYTES: u64 = 2 << 20;
/// Enough of a file to hold its `#!` line.
const START_BYTES: u64 = 256;
const CONFIGURATION: &str = "configuration";

/// Gives at most so many bytes from the start of a file of the skill, or `None` if it cannot be read.
pub type ReadFile<'a> = &'a dyn Fn(&RelPath, u64) -> Option<Vec<u8>>;

/// What the user's configuration adds to a skill's needs.
#[derive(Debug, Default, Serialize)]
pub struct Settings {
    pub packages: Vec<Requirement>,
    pub programs: Vec<ProgramSpec>,
    /// Specifiers that the Python interpreter must meet.
    pub python: Option<String>,
    pub hosts: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    /// Whether packages come from the user's index, whichever one the skill names.
    pub use_own_index: bool,
}

impl Needs {
    /// Reads a skill. The order of the steps is the order of authority: the first to name a package decides its version.
    pub fn find(
        context: Context<'_>,
        read_file: ReadFile<'_>,
        manifest: &Manifest,
        settings: &Settings,
    ) -> Result<Self, TooLarge> {
        let budget = &Budget::default();
        let read =
            |path: &RelPath| Some(decode(&budget.read(|| read_file(path, MAX_FILE_BYTES))?).into_owned());
        let files = files_to_read(context.tree);

        let mut needs = Self::configured(settings);
        for group in files.iter().flat_map(|path| declared::in_file(path, &read)) {
            needs.groups.push(group.within(budget)?);
        }
        needs.read_frontmatter(manifest);

        let (mut scripts, mut samples) = (Vec::new(), Vec::new());
        for path in files {
            if path.extension() == "md" && is_outside(path.as_str()) {
                needs.read_others_instructions(path, &read, budget)?;
            } else if path.extension() == "md" {
                samples.push((path, needs.read_markdown(path, &read, budget)?));
            } else if let Some(runner) = Runner::of(path, &read_file(path, START_BYTES).unwrap_or_default()) {
                scripts.push((path, needs.read_script(context.tree, path, &runner, &read, budget)?));
            }
        }
        for (path, code) in scripts.iter().chain(&samples) {
            needs.note_file_claims(code, path, &read, budget)?;
        }
        needs.resolve_imports(context, &scripts, &samples, budget)?;
        needs.note_programs_of_packages();
        needs.drop_own_commands(context.tree, &scripts);
        Ok(needs)
    }

    fn configured(settings: &Settings) -> Self {
        let packages = Group::named(CONFIGURATION, settings.packages.clone());
        let mut needs = Self {
            groups: vec![Group { python: settings.python.clone(), ..packages }],
            declared_hosts: settings.hosts.clone(),
            declared_secrets: settings.secrets.clone(),
            use_own_index: settings.use_own_index,
            ..Self::default()
        };
        let mut code = Code::default();
        (code.secrets, code.hosts) = (settings.secrets.clone(), settings.hosts.clone());
        needs.note(&code, CONFIGURATION);
        needs.programs.configured = settings.programs.clone();
        for program in &settings.programs {
            needs.programs.mention(&program.name(), CONFIGURATION, true);
        }
        needs
    }

    fn read_frontmatter(&mut self, manifest: &Manifest) {
        let stated = vendor::read(&manifest.frontmatter);
        self.note(&stated.code, "SKILL.md frontmatter");
        self.programs.stand_ins = stated.stand_ins;
        self.declared_hosts.extend(stated.code.hosts);
        self.declared_secrets.extend(stated.required_secrets);
        self.programs.has_cjk = has_cjk(&manifest.body);
        let fields = manifest.frontmatter.values().filter_map(|value| value.as_str());
        self.programs.least = LeastVersions::stated_in(fields.chain([&*manifest.body]).flat_map(str::lines));
    }

    fn read_markdown(&mut self, path: &RelPath, read: Read<'_>, budget: &Budget) -> Result<Code, TooLarge> {
        let (mut code, commands) = markdown::read(&read(path).unwrap_or_default());
        // Commands in prose show how to call the scripts, and do not make their needs the prose's.
        code.mentions.clear();
        code.hosts.clear();
        if is_manifest_name(path.as_str()) {
            budget.keep(commands.len())?;
            for (command, blocks) in &commands {
                self.note_unlisted(command, path, *blocks > 1);
            }
            for word in BTreeSet::from_iter(&code.requirement_files) {
                if let Some(group) = declared::named_by_instructions(word, read) {
                    self.groups.push(group.within(budget)?);
                }
            }
        } else {
            // References speak of old versions and of other people's machines too.
            for package in code.installs.iter_mut().flatten() {
                *package = package.bare();
            }
            let Starts { started, .. } = std::mem::take(&mut code.starts);
            self.programs
                .in_references
                .extend(started.into_iter().filter(|name| KnownProgram::started_by(name).is_some()));
            code.secrets.clear();
        }
        budget.keep(code.size())?;
        self.note(&code, path.as_str());
        Ok(code)
    }

    /// A neighbour's say which packages its scripts' imports mean.
    fn read_others_instructions(
        &mut self,
        path: &RelPath,
        read: Read<'_>,
        budget: &Budget,
    ) -> Result<(), TooLarge> {
        if is_manifest_name(path.file_name()) {
            let Code { installs, claims, .. } = markdown::read(&read(path).unwrap_or_default()).0;
            let mut code = Code::default();
            (code.installs, code.claims) = (installs, claims);
            budget.keep(code.size())?;
            self.note(&code, path.as_str());
        }
        Ok(())
    }

    fn read_script(
        &mut self,
        tree: &Tree,
        path: &RelPath,
        runner: &Runner,
        read: Read<'_>,
        budget: &Budget,
    ) -> Result<Code, TooLarge> {
        let text = read(path).unwrap_or_default();
        let mut code = Code::of(runner, &text);
        if tree.is_neighbours(path) {
            code.secrets.clear();
            code.hosts.clear();
        }
        if runner.adapt(&text).is_some() {
            self.adapted_scripts.push(path.clone());
        }
        budget.keep(code.size())?;
        if *runner == Runner::Bash {
            for command in &code.started {
                self.note_unlisted(command, path, !code.probes.contains(command));
            }
        }
        self.note(&code, path.as_str());
        let inline = if *runner == Runner::Python { declared::inline(path.as_str(), &text) } else { None };
        let inline = inline.map(|group| group.within(budget)).transpose()?;
        self.scripts.insert(path.clone(), Unit { inline, ..Unit::default() });
        Ok(code)
    }

    /// Adds what `code` installs, starts and names. Each need keeps the first source that had it.
    fn note(&mut self, code: &Code, source: &str) {
        self.groups.extend(code.installs.iter().map(|packages| Group::named(source, packages.clone())));
        self.claims.extend(code.claims.iter().map(|claim| Claim { source: source.into(), ..claim.clone() }));
        self.programs.note(&code.starts, source);
        for (known, found) in [(&mut self.secrets, &code.secrets), (&mut self.hosts, &code.hosts)] {
            for name in found {
                known.entry(name.clone()).or_insert_with(|| source.to_owned());
            }
        }
    }

    /// For a command of shell code, which counts if it looks like the name of a program that our table lacks.
    fn note_unlisted(&mut self, command: &str, source: &RelPath, is_required: bool) {
        let is_unlisted = pattern!(r"^[a-z][a-z0-9_+-]{1,39}$").is_match(command)
            && !is_built_in(command)
            && !is_incidental(command)
            && KnownProgram::named(command).is_none()
            && Runner::for_program(command).is_none();
        if is_unlisted {
            let new = || Mention { source: source.to_string(), is_required };
            self.programs.unlisted.entry(command.into()).or_insert_with(new).is_required |= is_required;
        }
    }

    /// Those of references are for other jobs too, and so are left out.
    fn note_programs_of_packages(&mut self) {
        let instructions = self.samples.iter().filter(|(path, _)| is_manifest_name(path.as_str()));
        for (path, unit) in self.scripts.iter().chain(instructions) {
            for program in unit.packages.keys().flat_map(|package| programs::needed_by(package)) {
                self.programs.mention(program, path.as_str(), true);
                self.programs.only_stated.remove(program);
            }
        }
    }

    /// Forgets the commands that are the skill's own functions and files, or have the name of a configured package of
    /// conda-forge. One that a package may bring is optional.
    fn drop_own_commands(&mut self, tree: &Tree, scripts: &[(&RelPath, Code)]) {
        let functions = scripts.iter().flat_map(|(_, code)| &code.functions).map(String::as_str);
        let files = tree.files().filter_map(|(path, _)| path.file_name().split('.').next());
        for name in functions.chain(files) {
            self.programs.unlisted.remove(name);
        }
        let is_package = |program: &ProgramSpec| matches!(program, ProgramSpec::Conda(_));
        for program in self.programs.configured.iter().filter(|program| is_package(program)) {
            let name = program.key().replace("conda:", "");
            if KnownProgram::named(&name).is_none() {
                self.programs.unlisted.remove(&name);
                self.programs.named.remove(&name);
            }
        }
        if self.programs.configured.iter().any(is_package)
            || self.all_groups().any(|group| !group.is_inferred && !group.packages.is_empty())
        {
            for mention in self.programs.unlisted.values_mut() {
                mention.is_required = false;
            }
        }
    }

    /// Where the file cannot be found, the claim stays one for every package.
    fn note_file_claims(
        &mut self,
        code: &Code,
        source: &RelPath,
        read: Read<'_>,
        budget: &Budget,
    ) -> Result<(), TooLarge> {
        for (word, claim) in &code.file_claims {
            let mut claim = Claim { source: source.to_string(), ..claim.clone() };
            if let Some((_, file)) = declared::named_by_command(word, read) {
                claim.packages =
                    file.within(budget)?.packages.into_iter().map(|package| package.name).collect();
            }
            if !claim.packages.is_empty() {
                self.claims.push(claim);
            }
        }
        budget.keep(0)
    }

    /// This comes last, because an import is looked up among all the scripts and all the packages that were named.
    fn resolve_imports(
        &mut self,
        context: Context<'_>,
        scripts: &[(&RelPath, Code)],
        samples: &[(&RelPath, Code)],
        budget: &Budget,
    ) -> Result<(), TooLarge> {
        let paths = self.scripts.keys().cloned().collect();
        let resolver = self.resolver(context, &paths);
        for &(path, ref code) in scripts {
            let unit = self.resolve_file(&resolver, code, path, Some(path));
            budget.keep(unit.files.len())?;
            let inline = self.scripts.remove(path).and_then(|unresolved| unresolved.inline);
            self.scripts.insert(path.clone(), Unit { inline, ..unit });
        }
        for &(path, ref code) in samples {
            let unit = self.resolve_file(&resolver, code, path, None);
            budget.keep(unit.files.len())?;
            self.samples.insert(path.clone(), unit);
        }
        Ok(())
    }

    /// Also adds a group for each package that only an import points to.
    fn resolve_file(
        &mut self,
        resolver: &Resolver<'_>,
        code: &Code,
        source: &RelPath,
        script: Option<&RelPath>,
    ) -> Unit {
        let mut inferred = Vec::new();
        let unit = resolver.unit(code, script, &mut inferred);
        for package in BTreeSet::from_iter(inferred) {
            self.groups.push(Group { is_inferred: true, ..Group::named(source, vec![package]) });
        }
        unit
    }
}

/// The files that are no links and not too large: `SKILL.md` first, other Markdown last, and the shallow before the deep.
fn files_to_read(tree: &Tree) -> Vec<&RelPath> {
    let is_real = |path: &RelPath| tree.follow(path) == Lookup::File(path.clone());
    let readable = tree.files().filter(|(path, size)| *size <= MAX_FILE_BYTES && is_real(path));
    let mut files: Vec<&RelPath> = readable.map(|(path, _)| path).collect();
    files.sort_by_key(|path| {
        (!is_manifest_name(path.as_str()), path.extension() == "md", path.as_str().matches('/').count())
    });
    files
}
