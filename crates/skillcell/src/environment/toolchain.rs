//! Puts together the programs, interpreters and environments that one run gets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use skillcell_sandbox::{Mount, SYSTEM_PATH, is_system_path};

use super::build::Environment;
use super::interpreter::Python;
use super::programs::{Provided, Recipe, node_to_provide};
use super::python::{PYTHON_HOME, site_packages};
use super::uv::UvProgram;
use super::{Builder, Program, Providers, Record, node, routes};
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::needs::{Demand, ProgramSpec, Requirement, Selection, Wanted, tables};
use crate::text::run_again_with;

/// ES modules ignore `NODE_PATH`, so packages go in the one folder above both the skill and the workspace.
const NODE_MODULES: &str = "/node_modules";

const BUN: &str = "/skillcell/bun";

/// Under this, by the script's path, is the environment of a script that cannot share the run's. The shim looks here.
const APART: &str = "/skillcell/apart";

/// All that a run gets besides its skill and workspace.
#[derive(Default)]
pub(crate) struct Toolchain {
    pub mounts: Vec<Mount>,
    /// Each interpreter by name, with its path inside the sandbox.
    pub interpreters: BTreeMap<String, PathBuf>,
    /// Such as `3.12`.
    pub python_version: Option<String>,
    /// Of the skill's own environments.
    pub records: Vec<Record>,
    /// The programs and interpreters that skillcell provides.
    pub provided: Vec<Arc<Provided>>,
    /// The absolute paths at which the run's code looks for programs.
    pub usual_paths: BTreeSet<String>,
    /// Inside the sandbox, whether it is ours or the machine's.
    pub browser: Option<PathBuf>,
    pub wants_browser: bool,
    /// Where the packages are on this machine.
    pub site_packages: Option<PathBuf>,
    pub node_modules: Option<PathBuf>,
    /// What provided fonts and libraries need.
    pub variables: BTreeMap<&'static str, String>,
    /// Optional packages that are absent, with the reason.
    pub left_out: Vec<(Requirement, String)>,
    /// Why an environment of optional packages only could not be built at all.
    pub optional_build_error: Option<Error>,
    /// The programs that the run may not need and that could not be installed, each with why.
    pub optional_program_errors: Vec<(ProgramSpec, Error)>,
    /// Why an environment's record has no digests.
    pub digest_error: Option<Error>,
    /// On packages that were installed in the place of others.
    pub notes: Vec<String>,
    pub providers: Providers,
    folders: Vec<String>,
    /// Where the packages' commands are on this machine.
    command_folders: Vec<PathBuf>,
    leases: Vec<Lease>,
    uv: Option<UvProgram>,
}

impl Toolchain {
    pub fn path(&self) -> String {
        self.folders.iter().map(String::as_str).chain([SYSTEM_PATH]).collect::<Vec<_>>().join(":")
    }

    /// The path inside the sandbox of a command that skillcell provides.
    pub fn provided_command(&self, name: &str) -> Option<String> {
        let program = self.provided.iter().find(|program| program.commands.iter().any(|own| own == name))?;
        Some(format!("{}/{name}", program.command_folder()))
    }

    /// Whether one of the run's packages or programs has this command.
    pub fn has_command(&self, name: &str) -> bool {
        self.provided_command(name).is_some()
            || self.command_folders.iter().any(|folder| folder.join(name).symlink_metadata().is_ok())
    }

    /// What to do about a command that the run missed.
    pub fn how_to_add(&self, command: &str) -> String {
        if let Some(package) = tables::package_of_command(command) {
            let way = run_again_with(&[&package.to_string()]);
            return format!("`{command}` comes from the package `{}`. To add it, {way}.", package.name);
        }
        let missed = ProgramSpec::command(command);
        match self.optional_program_errors.iter().find(|(program, _)| missed.is_covered_by(program)) {
            Some(_) => {
                format!("`{command}` is missing because it could not be installed. The notes say why.")
            }
            None => self.providers.how_to_add(command),
        }
    }

    fn add_provided(&mut self, program: Arc<Provided>) {
        if self.provided.iter().all(|known| known.inside != program.inside) {
            self.mounts.push(program.mount());
            if !program.commands.is_empty() {
                self.folders.push(program.command_folder());
            }
            self.provided.push(program);
        }
    }

    /// For fonts or a library, which the machine's programs and Python's packages must find.
    fn add_variables(&mut self, name: &str, program: &Provided) {
        if name == "fonts" {
            self.variables.insert("FONTCONFIG_FILE", program.font_settings());
        } else {
            self.variables.entry("FONTCONFIG_FILE").or_insert_with(|| program.font_settings());
            let others =
                self.variables.get("LD_LIBRARY_PATH").map(|others| format!(":{others}")).unwrap_or_default();
            self.variables.insert("LD_LIBRARY_PATH", format!("{}/lib{others}", program.inside));
        }
    }

    /// Makes an interpreter visible under its own path.
    fn show(&mut self, program: &Program, builder: &Builder<'_>) {
        match &program.provided {
            Some(provided) => self.add_provided(provided.clone()),
            None => self.mounts.extend(program.mounts(&builder.environments.host)),
        }
    }

    fn add_interpreter(&mut self, name: &str, program: &Program, builder: &Builder<'_>) {
        self.show(program, builder);
        if program.provided.is_none() && !is_system_path(&program.path) {
            self.folders.push(program.folder().to_string_lossy().into_owned());
        }
        self.interpreters.insert(name.into(), program.path.clone());
    }

    fn add_environment(&mut self, environment: Environment, part: &str, target: &str, programs: &str) {
        self.mounts.push(Mount::fixed(environment.lease.path().join(part), target));
        self.folders.push(format!("{target}/{programs}"));
        self.command_folders.push(environment.lease.path().join(part).join(programs));
        self.left_out.extend(environment.record.left_out.iter().cloned());
        if target != BUN {
            self.records.push(environment.record);
        }
        self.leases.push(environment.lease);
    }

    /// Lets a run go on without packages that it may never import, as when the index cannot be reached.
    fn tolerate_if_optional<T>(&mut self, wanted: &Wanted, built: Result<T>) -> Result<Option<T>> {
        match built {
            Err(error) if error.code == ErrorCode::EnvironmentFailed && wanted.required.is_empty() => {
                self.left_out
                    .extend(wanted.optional.iter().map(|package| (package.clone(), error.message.clone())));
                self.optional_build_error = Some(error);
                Ok(None)
            }
            built => built.map(Some),
        }
    }

    /// The same for a program that it may never start, or can do without.
    fn tolerate_unless<T>(
        &mut self,
        is_required: bool,
        program: &ProgramSpec,
        installed: Result<T>,
    ) -> Result<Option<T>> {
        match installed {
            Err(error) if error.code == ErrorCode::EnvironmentFailed && !is_required => {
                self.optional_program_errors.push((program.clone(), error));
                Ok(None)
            }
            installed => installed.map(Some),
        }
    }
}

impl Builder<'_> {
    /// `runner` names the interpreter that the run cannot do without, if there is one.
    pub async fn toolchain(&self, selection: &Selection, runner: Option<&str>) -> Result<Toolchain> {
        if let Some(line) = selection.refused.first() {
            let message = format!("The script's `# /// script` block cannot be used: {line}.");
            return Err(Error::new(
                ErrorCode::EnvironmentFailed,
                message,
                "It must be TOML, and name packages by registry name, not by URL or path.",
            ));
        }
        let (selection, left_out) = routes::route(&self.finder, selection)?;
        let mut toolchain = Toolchain { providers: self.providers(), left_out, ..Toolchain::default() };
        let may_need_node =
            runner != Some("python") || selection.bun || selection.node.packages().next().is_some();
        let usual = self.environments.interpreters(&self.finder, may_need_node);
        let pythons = self.choose_pythons(&mut toolchain, usual.python, &selection.python, runner).await?;
        if !pythons.is_empty() {
            self.add_python(&mut toolchain, &pythons, &selection).await?;
            if selection.uv {
                self.add_uv(&mut toolchain, &pythons).await?;
            }
        }
        let node = self.choose_node(&mut toolchain, usual.node).await?;
        self.add_node(&mut toolchain, node.as_ref(), &selection.node).await?;
        if selection.bun {
            self.add_bun(&mut toolchain, node.as_ref()).await?;
        }
        self.add_programs(&mut toolchain).await?;
        if let Some(name) = runner {
            self.add_runner(&mut toolchain, name)?;
        }
        self.keep_cache_in_bounds().await;
        Ok(toolchain)
    }

    /// The Pythons to try, best first. There may be none for a run that can do without.
    async fn choose_pythons(
        &self,
        toolchain: &mut Toolchain,
        usual: Option<Python>,
        wanted: &Wanted,
        runner: Option<&str>,
    ) -> Result<Vec<Python>> {
        let takes_any = wanted.python.is_empty() && wanted.packages().next().is_none();
        let own = || if takes_any { Ok(Vec::from_iter(usual.clone())) } else { self.pythons_for(wanted) };
        if let Some(demand) = self.programs.provides("python").filter(|demand| *demand > Demand::Spare) {
            let has_own = own().is_ok_and(|own| !own.is_empty());
            let provided = self.best_provided_python(wanted).await;
            let is_required = demand == Demand::Asked || demand == Demand::Required && !has_own;
            if let Some(python) =
                toolchain.tolerate_unless(is_required, &ProgramSpec::command("python"), provided)?
            {
                return Ok(vec![python]);
            }
        }
        match own() {
            // A script in another language need not wait for a Python that it may never start.
            Err(_) if runner.is_some_and(|name| name != "python") && wanted.required.is_empty() => {
                Ok(Vec::new())
            }
            Ok(none) if none.is_empty() && (runner == Some("python") || !wanted.required.is_empty()) => {
                Err(self.missing("python3"))
            }
            pythons => pythons,
        }
    }

    async fn add_python(
        &self,
        toolchain: &mut Toolchain,
        pythons: &[Python],
        selection: &Selection,
    ) -> Result<()> {
        let build = |wanted| async move { self.python_or_another(pythons, &wanted).await };
        let built = self.or_fallback(&selection.python, &mut toolchain.notes, build).await;
        let (python, mut environment) = match toolchain.tolerate_if_optional(&selection.python, built)? {
            Some(built) => built,
            None => self.python(pythons, &Wanted::default()).await?,
        };
        self.add_python_digests(toolchain, &python, &mut environment).await;
        toolchain.show(&python.program, self);
        toolchain.site_packages = Some(site_packages(&python, environment.lease.path()));
        toolchain.add_environment(environment, "files", PYTHON_HOME, "bin");
        toolchain.interpreters.insert("python".into(), format!("{PYTHON_HOME}/bin/python").into());
        toolchain.python_version = Some(python.version());
        for (script, wanted) in &selection.apart {
            let pythons = match self.pythons_for(wanted) {
                Ok(own) if !own.is_empty() => own,
                _ if self.programs.provides("python").is_some() => {
                    vec![self.best_provided_python(wanted).await?]
                }
                lacking => lacking?,
            };
            let (python, mut environment) = self.python_or_another(&pythons, wanted).await?;
            self.add_python_digests(toolchain, &python, &mut environment).await;
            toolchain.show(&python.program, self);
            toolchain
                .mounts
                .push(Mount::fixed(environment.lease.path().join("files"), format!("{APART}/{script}")));
            toolchain.records.push(environment.record);
            toolchain.leases.push(environment.lease);
        }
        Ok(())
    }

    /// The code may never get to start it, so a failure is only a note.
    async fn add_uv(&self, toolchain: &mut Toolchain, pythons: &[Python]) -> Result<()> {
        let uv = Box::pin(UvProgram::get(self, pythons)).await;
        toolchain.uv = toolchain.tolerate_unless(false, &ProgramSpec::command("uv"), uv)?;
        toolchain.mounts.extend(toolchain.uv.iter().flat_map(|uv| uv.mounts.clone()));
        Ok(())
    }

    async fn add_python_digests(
        &self,
        toolchain: &mut Toolchain,
        python: &Python,
        environment: &mut Environment,
    ) {
        if self.lacks_digests(environment) {
            let digests = self.python_digests(python, environment).await;
            toolchain.digest_error = digests.and_then(|digests| environment.keep_digests(digests)).err();
        }
    }

    /// The machine's Node is better than none, whatever its version.
    async fn choose_node(
        &self,
        toolchain: &mut Toolchain,
        usual: Option<Program>,
    ) -> Result<Option<Program>> {
        let Some((demand, major)) = self.programs.provides("node").zip(node_to_provide(self.programs)) else {
            return Ok(usual);
        };
        let is_required = demand == Demand::Asked || demand == Demand::Required && usual.is_none();
        let provided = self.provide(&Recipe::node(major)).await;
        let provided = toolchain.tolerate_unless(is_required, &ProgramSpec::command("node"), provided)?;
        Ok(provided.map(|node| Program::provided(node, "bin/node")).or(usual))
    }

    async fn add_node(
        &self,
        toolchain: &mut Toolchain,
        node: Option<&Program>,
        wanted: &Wanted,
    ) -> Result<()> {
        if let Some(node) = node {
            toolchain.add_interpreter("node", node, self);
        }
        if wanted.required.is_empty() && (wanted.optional.is_empty() || self.with_npm(node).is_err()) {
            return Ok(());
        }
        let node = self.with_npm(node)?;
        let built = self
            .or_fallback(wanted, &mut toolchain.notes, |wanted| async move { self.node(node, &wanted).await })
            .await;
        let Some(mut environment) = toolchain.tolerate_if_optional(wanted, built)? else {
            return Ok(());
        };
        if self.lacks_digests(&environment) {
            let digests = self.node_digests(node, &environment.lease.path().join("files")).await;
            toolchain.digest_error = digests.and_then(|digests| environment.keep_digests(digests)).err();
        }
        toolchain.node_modules = Some(environment.lease.path().join("files/node_modules"));
        toolchain.add_environment(environment, "files/node_modules", NODE_MODULES, ".bin");
        Ok(())
    }

    /// Takes a provided Bun, or the machine's, or else the one that is published as an npm package.
    async fn add_bun(&self, toolchain: &mut Toolchain, node: Option<&Program>) -> Result<()> {
        let inside = format!("{BUN}/bin/bun");
        if let Some(recipe) = self.programs.provides("bun").and(Recipe::of(&ProgramSpec::command("bun"))) {
            let bun = Program::provided(self.provide(&recipe).await?, "bin/bun");
            toolchain.add_interpreter("bun", &bun, self);
            return Ok(());
        }
        if let Some(bun) = self.finder.program("bun") {
            toolchain.mounts.push(self.show_program(bun.path, &inside));
            toolchain.folders.push(format!("{BUN}/bin"));
        } else {
            let package = node::bun_package(&self.finder.processor());
            let part = format!("files/node_modules/{}", package.name);
            let wanted = Wanted { required: [package].into(), ..Wanted::default() };
            toolchain.add_environment(self.node(self.with_npm(node)?, &wanted).await?, &part, BUN, "bin");
        }
        toolchain.interpreters.insert("bun".into(), inside.into());
        Ok(())
    }

    /// All but the interpreters, which come with their packages.
    async fn add_programs(&self, toolchain: &mut Toolchain) -> Result<()> {
        for (program, demand) in &self.programs.provided {
            let known = program.known();
            let Some(recipe) = Recipe::of(program) else { continue };
            if known.is_some_and(|row| row.is_interpreter()) {
                continue;
            }
            let Some(provided) = toolchain.tolerate_unless(
                *demand >= Demand::Required,
                program,
                self.provide(&recipe).await,
            )?
            else {
                continue;
            };
            if let Some(row) = known.filter(|row| !row.has_command()) {
                toolchain.add_variables(row.name(), &provided);
            }
            toolchain.add_provided(provided.into());
        }
        let is_browser = |program: &ProgramSpec| program.known().is_some_and(|row| row.name() == "chromium");
        toolchain.wants_browser = self.programs.all.keys().any(is_browser);
        toolchain.browser =
            toolchain.provided_command("chromium").map(PathBuf::from).or_else(|| self.finder.browser());
        toolchain.usual_paths = self.programs.paths.clone();
        Ok(())
    }

    /// For an interpreter such as Ruby, which a version manager may have.
    fn add_runner(&self, toolchain: &mut Toolchain, name: &str) -> Result<()> {
        let is_there = toolchain.interpreters.contains_key(name)
            || toolchain.provided_command(name).is_some()
            || self.finder.has_system_program(name);
        if !is_there {
            toolchain.add_interpreter(
                name,
                &self.finder.program(name).ok_or_else(|| self.missing(name))?,
                self,
            );
        }
        Ok(())
    }

    /// `node`, if there is an npm to go with it.
    fn with_npm<'a>(&self, node: Option<&'a Program>) -> Result<&'a Program> {
        node.filter(|node| self.finder.has_npm(node)).ok_or_else(|| self.missing("npm"))
    }

    pub(super) fn missing(&self, program: &str) -> Error {
        let message = format!("This needs `{program}`, which is not installed.");
        Error::new(ErrorCode::RunnerMissing, message, self.providers().how_to_add(program))
    }
}
