//! Interpreters and packages for a run: built once in sandboxes, cached, and read-only afterwards.

mod build;
mod index;
mod interpreter;
mod node;
mod public_index;
mod python;
mod recent;
mod routes;
mod source;
mod steering;
mod trial;
pub(crate) mod uv;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use skillcell_sandbox::{Mount, SYSTEM_PATH, is_system_path};

use self::build::Environment;
pub(crate) use self::build::{Builder, Record};
pub(crate) use self::interpreter::{Finder, Program};
use self::python::PYTHON_HOME;
use self::recent::Recent;
pub(crate) use self::routes::{OwnIndexes, Routes, how_to_define};
use crate::cache::Cache;
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::lease::Lease;
use crate::needs::{Requirement, Selection, Wanted, program_hint};
use crate::sandboxes::Sandboxes;

/// ES modules ignore `NODE_PATH`, so packages go in the one folder above both the skill and the workspace.
const NODE_MODULES: &str = "/node_modules";

const BUN: &str = "/skillcell/bun";

/// Under this, by the script's path, is the environment of a script that cannot share the run's. The shim looks here.
const APART: &str = "/skillcell/apart";

/// Provides interpreters and packages, from the cache or by building them.
pub(crate) struct Environments {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    sandboxes: Arc<Sandboxes>,
    recent: Recent,
}

impl Environments {
    pub fn new(foundation: &Foundation) -> Self {
        let Foundation { host, config, cache, sandboxes, .. } = foundation.clone();
        Self { host, config, cache, sandboxes, recent: Recent::default() }
    }

    /// Finds programs where scripts will run.
    pub async fn finder(&self) -> Result<Finder<'_>> {
        Ok(Finder { machine: self.sandboxes.backend()?.machine().await?, ..Finder::here(&self.host) })
    }
}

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
    pub setback: Option<Error>,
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
        self.folders.extend(
            (!is_system_path(&program.path)).then(|| program.folder().to_string_lossy().into_owned()),
        );
        self.interpreters.insert(name.into(), program.path.clone());
    }

    fn add_environment(&mut self, environment: Environment, part: &str, target: &str, programs: &str) {
        self.mounts.push(Mount::fixed(environment.lease.path().join(part), target));
        self.folders.push(format!("{target}/{programs}"));
        self.left_out.extend(environment.record.left_out.iter().cloned());
        self.records.extend((target != BUN).then_some(environment.record));
        self.leases.push(environment.lease);
    }

    /// Lets a run go on without packages that it may never import, as when the index cannot be reached.
    fn excuse<T>(&mut self, wanted: &Wanted, built: Result<T>) -> Result<Option<T>> {
        match built {
            Err(error) if error.code == ErrorCode::EnvironmentFailed && wanted.required.is_empty() => {
                self.left_out
                    .extend(wanted.optional.iter().map(|package| (package.clone(), error.message.clone())));
                self.setback = Some(error);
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
        let usual = self.interpreters(
            runner != Some("python") || selection.bun || selection.node.packages().next().is_some(),
        );
        let takes_any = selection.python.python.is_empty() && selection.python.packages().next().is_none();
        let pythons = match if takes_any {
            Ok(Vec::from_iter(usual.python))
        } else {
            self.pythons_for(&selection.python)
        } {
            // A script in another language need not wait for a Python that it may never start.
            Err(_) if runner.is_some_and(|name| name != "python") && selection.python.required.is_empty() => {
                Vec::new()
            }
            pythons => pythons?,
        };
        if !pythons.is_empty() {
            let (python, environment) =
                match toolchain.excuse(&selection.python, self.python(&pythons, &selection.python).await)? {
                    Some(built) => built,
                    None => self.python(&pythons, &Wanted::default()).await?,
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
        } else if runner == Some("python") || !selection.python.required.is_empty() {
            return Err(self.missing("python3"));
        }

        let node = usual.node;
        let npm = || {
            node.as_ref()
                .filter(|node| {
                    self.finder.machine.is_none() && node.folder().join("npm").exists()
                        || self.finder.has_system_program("npm")
                })
                .ok_or_else(|| self.missing("npm"))
        };
        node.iter().for_each(|node| toolchain.add_program("node", node, self));
        if !selection.node.required.is_empty() || (!selection.node.optional.is_empty() && npm().is_ok()) {
            let built = toolchain.excuse(&selection.node, self.node(npm()?, &selection.node).await)?;
            built.into_iter().for_each(|environment| {
                toolchain.add_environment(environment, "files/node_modules", NODE_MODULES, ".bin")
            });
        }
        if selection.bun {
            if let Some(bun) = self.finder.program("bun") {
                toolchain.mounts.push(self.show_program(bun.path, "/skillcell/bun/bin/bun"));
                toolchain.folders.push("/skillcell/bun/bin".into());
            } else {
                let package = node::bun_package(&self.finder.processor());
                let part = format!("files/node_modules/{}", package.name);
                let environment =
                    self.node(npm()?, &Wanted { required: [package].into(), ..Wanted::default() }).await?;
                toolchain.add_environment(environment, &part, BUN, "bin");
            }
            toolchain.interpreters.insert("bun".into(), "/skillcell/bun/bin/bun".into());
        }
        if let Some(name) = runner.filter(|name| {
            !toolchain.interpreters.contains_key(*name) && !self.finder.has_system_program(name)
        }) {
            toolchain.add_program(name, &self.finder.program(name).ok_or_else(|| self.missing(name))?, self);
        }
        Ok(toolchain)
    }

    fn missing(&self, program: &str) -> Error {
        let message = format!("This needs `{program}`, which is not installed.");
        Error::new(ErrorCode::RunnerMissing, message, program_hint(program, self.finder.machine.is_some()))
    }
}

impl Finder<'_> {
    /// Whether a run would find a program of this name.
    pub fn has(&self, name: &str) -> bool {
        match name {
            "python" | "python3" => !self.pythons().is_empty(),
            "node" | "npm" => self.program("node").is_some(),
            _ => self.has_system_program(name),
        }
    }
}
