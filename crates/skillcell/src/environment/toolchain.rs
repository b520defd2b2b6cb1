//! Puts together the interpreters and environments that one run gets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skillcell_sandbox::{Mount, SYSTEM_PATH, is_system_path};

use super::build::Environment;
use super::interpreter::Python;
use super::python::PYTHON_HOME;
use super::{Builder, Program, Record, node, routes};
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::needs::{Requirement, Selection, Wanted, program_hint};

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
    /// Optional packages that are absent, with the reason.
    pub left_out: Vec<(Requirement, String)>,
    /// Why an environment of optional packages only could not be built at all.
    pub optional_build_error: Option<Error>,
    /// Whether programs are an image's, and not this machine's.
    pub is_remote: bool,
    folders: Vec<String>,
    leases: Vec<Lease>,
}

impl Toolchain {
    pub fn path(&self) -> String {
        self.folders.iter().map(String::as_str).chain([SYSTEM_PATH]).collect::<Vec<_>>().join(":")
    }

    fn add_program(&mut self, name: &str, program: &Program, builder: &Builder<'_>) {
        self.mounts.extend(program.mounts(&builder.environments.host));
        if !is_system_path(&program.path) {
            self.folders.push(program.folder().to_string_lossy().into_owned());
        }
        self.interpreters.insert(name.into(), program.path.clone());
    }

    fn add_environment(&mut self, environment: Environment, part: &str, target: &str, programs: &str) {
        self.mounts.push(Mount::fixed(environment.lease.path().join(part), target));
        self.folders.push(format!("{target}/{programs}"));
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
        let mut toolchain =
            Toolchain { is_remote: self.finder.machine.is_some(), left_out, ..Toolchain::default() };
        let may_need_node =
            runner != Some("python") || selection.bun || selection.node.packages().next().is_some();
        let usual = self.interpreters(may_need_node);
        let pythons = self.choose_pythons(usual.python, &selection.python, runner)?;
        if !pythons.is_empty() {
            self.add_python(&mut toolchain, &pythons, &selection).await?;
        }
        self.add_node(&mut toolchain, usual.node.as_ref(), &selection.node).await?;
        if selection.bun {
            self.add_bun(&mut toolchain, usual.node.as_ref()).await?;
        }
        if let Some(name) = runner
            && !toolchain.interpreters.contains_key(name)
            && !self.finder.has_system_program(name)
        {
            toolchain.add_program(name, &self.finder.program(name).ok_or_else(|| self.missing(name))?, self);
        }
        Ok(toolchain)
    }

    /// The Pythons to try, best first. There may be none for a run that can do without.
    fn choose_pythons(
        &self,
        usual: Option<Python>,
        wanted: &Wanted,
        runner: Option<&str>,
    ) -> Result<Vec<Python>> {
        let takes_any = wanted.python.is_empty() && wanted.packages().next().is_none();
        let pythons = if takes_any { Ok(Vec::from_iter(usual)) } else { self.pythons_for(wanted) };
        match pythons {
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
        let (python, environment) = match toolchain
            .tolerate_if_optional(&selection.python, self.python(pythons, &selection.python).await)?
        {
            Some(built) => built,
            None => self.python(pythons, &Wanted::default()).await?,
        };
        toolchain.mounts.extend(python.program.mounts(&self.environments.host));
        toolchain.add_environment(environment, "files", PYTHON_HOME, "bin");
        toolchain.interpreters.insert("python".into(), format!("{PYTHON_HOME}/bin/python").into());
        toolchain.python_version = Some(python.version());
        for (script, wanted) in &selection.apart {
            let (python, environment) = self.python(&self.pythons_for(wanted)?, wanted).await?;
            toolchain.mounts.extend(python.program.mounts(&self.environments.host));
            toolchain
                .mounts
                .push(Mount::fixed(environment.lease.path().join("files"), format!("{APART}/{script}")));
            toolchain.records.push(environment.record);
            toolchain.leases.push(environment.lease);
        }
        Ok(())
    }

    async fn add_node(
        &self,
        toolchain: &mut Toolchain,
        node: Option<&Program>,
        wanted: &Wanted,
    ) -> Result<()> {
        if let Some(node) = node {
            toolchain.add_program("node", node, self);
        }
        if wanted.required.is_empty() && (wanted.optional.is_empty() || self.with_npm(node).is_err()) {
            return Ok(());
        }
        if let Some(environment) =
            toolchain.tolerate_if_optional(wanted, self.node(self.with_npm(node)?, wanted).await)?
        {
            toolchain.add_environment(environment, "files/node_modules", NODE_MODULES, ".bin");
        }
        Ok(())
    }

    /// Takes the machine's Bun, or else installs the one that is published as an npm package.
    async fn add_bun(&self, toolchain: &mut Toolchain, node: Option<&Program>) -> Result<()> {
        let inside = format!("{BUN}/bin/bun");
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

    /// `node`, if there is an npm to go with it.
    fn with_npm<'a>(&self, node: Option<&'a Program>) -> Result<&'a Program> {
        let has_npm = |node: &&Program| {
            self.finder.machine.is_none() && node.folder().join("npm").exists()
                || self.finder.has_system_program("npm")
        };
        node.filter(has_npm).ok_or_else(|| self.missing("npm"))
    }

    pub(super) fn missing(&self, program: &str) -> Error {
        let message = format!("This needs `{program}`, which is not installed.");
        Error::new(ErrorCode::RunnerMissing, message, program_hint(program, self.finder.machine.is_some()))
    }
}
