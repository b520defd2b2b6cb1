//! Finds interpreters and makes them visible in a sandbox.
//!
//! Version managers put shims on `PATH` that need the user's home to work, so we look for the real
//! programs where those managers keep them, and mount the installation but never the home.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcell_sandbox::{Executable, Machine, Mount, is_system_path};

use super::programs::Provided;
use crate::disk::{children, follow};
use crate::host::{Host, has_system_program, read_start, system_program};

/// Minor versions of Python 3 that are looked for by name. Older ones are used only if they are all there is.
const PYTHON_MINORS: std::ops::RangeInclusive<u32> = 8..=20;

/// Where a manager keeps its versions: the variable for its root, the usual root, and the folder in it.
/// `{}` stands for the language.
const MANAGERS: &[(&str, &str, &str)] =
    &[("MISE_DATA_DIR", ".local/share/mise", "installs/{}"), ("ASDF_DATA_DIR", ".asdf", "installs/{}")];
const PYTHON_MANAGERS: &[(&str, &str, &str)] =
    &[("PYENV_ROOT", ".pyenv", "versions"), ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "")];
const NODE_MANAGERS: &[(&str, &str, &str)] =
    &[("NVM_DIR", ".nvm", "versions/node"), ("VOLTA_HOME", ".volta", "tools/image/node")];
/// Desktop programs start us with a bare `PATH`.
const USUAL_IN_HOME: &[&str] =
    &[".local/bin", ".bun/bin", "miniforge3/bin", "miniconda3/bin", "anaconda3/bin"];

/// A real executable.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// With no links in it.
    pub path: PathBuf,
    /// It tells one version from another.
    pub size: u64,
    /// Set if skillcell has installed it. `path` is then where a sandbox sees it.
    pub provided: Option<Arc<Provided>>,
    links: Vec<(PathBuf, PathBuf)>,
}

/// A Python interpreter that a run could use.
#[derive(Clone, Debug)]
pub(crate) struct Python {
    pub program: Program,
    pub minor: u32,
    is_here: bool,
}

/// Looks for interpreters, and passes over any that a script could have replaced.
pub(crate) struct Finder<'a> {
    pub host: &'a Host,
    /// Set if scripts run elsewhere. Its system's programs are then all there is.
    pub machine: Option<Arc<Machine>>,
}

impl<'a> Finder<'a> {
    pub fn here(host: &'a Host) -> Self {
        Self { host, machine: None }
    }

    pub fn has_system_program(&self, name: &str) -> bool {
        self.machine
            .as_ref()
            .map_or_else(|| has_system_program(name), |machine| machine.programs.contains_key(name))
    }

    /// Whether there is an npm to go with this Node.
    pub fn has_npm(&self, node: &Program) -> bool {
        node.provided.is_some()
            || self.machine.is_none() && node.folder().join("npm").exists()
            || self.has_system_program("npm")
    }

    /// The system's Chromium or Chrome. Ubuntu's is only a script that starts a snap, which a sandbox cannot do.
    pub fn browser(&self) -> Option<PathBuf> {
        let names = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
        if let Some(machine) = &self.machine {
            return names.iter().find_map(|name| Some(machine.programs.get(*name)?.path.clone()));
        }
        let is_snap = |path: &PathBuf| {
            read_start(path, 4096).is_some_and(|start| memchr::memmem::find(&start, b"/snap/bin/").is_some())
        };
        names
            .into_iter()
            .filter_map(system_program)
            .find(|path| !is_snap(path) && !follow(path).end.ends_with("snap"))
    }

    pub fn processor(&self) -> Arc<Machine> {
        self.machine.clone().unwrap_or_else(|| Machine::processor().into())
    }

    /// The newest first, and one for each minor version.
    pub fn pythons(&self) -> Vec<Python> {
        self.find_pythons(false)
    }

    /// With `newest_only`, older ones may be left out.
    pub(super) fn find_pythons(&self, newest_only: bool) -> Vec<Python> {
        if self.machine.is_some() {
            let python = |minor| Some(Python::elsewhere(self.program(&format!("python3.{minor}"))?, minor));
            return PYTHON_MINORS.rev().filter_map(python).collect();
        }
        let mut found: Vec<Python> = Vec::new();
        for (folder, on_path) in self.folders("python", PYTHON_MANAGERS) {
            let is_new = |minor: &u32| {
                found.iter().all(|known| known.minor < *minor || !newest_only && known.minor > *minor)
            };
            let version = if on_path {
                None
            } else {
                folder.parent().and_then(|version| version.file_name()?.to_str())
            };
            let named = version.and_then(|name| {
                name.trim_start_matches("cpython-").strip_prefix("3.")?.split('.').next()?.parse().ok()
            });
            if named.is_some_and(|minor| !is_new(&minor)) {
                continue;
            }
            let versioned = Vec::from_iter(
                PYTHON_MINORS
                    .filter(|minor| on_path && is_new(minor))
                    .map(|minor| format!("python3.{minor}")),
            );
            for name in ["python3".to_owned()].into_iter().chain(versioned) {
                let python = self.real(&folder.join(name)).and_then(Python::at);
                found.extend(python.filter(|python| found.iter().all(|known| known.minor != python.minor)));
            }
        }
        if found.is_empty() {
            found.extend(
                self.behind_wrapper("python3", &["-ISc", "import sys; print(sys.executable)"])
                    .and_then(Python::at),
            );
        }
        found.sort_by_key(|python| std::cmp::Reverse(python.minor));
        found
    }

    /// The first on `PATH`, or else a manager's newest.
    pub fn program(&self, name: &str) -> Option<Program> {
        if let Some(machine) = &self.machine {
            let Executable { path, size } = machine.programs.get(name)?.clone();
            return is_system_path(&path).then_some(Program {
                path,
                size,
                provided: None,
                links: Vec::new(),
            });
        }
        let mut folders = self.folders(name, if name == "node" { NODE_MANAGERS } else { &[] });
        folders
            .find_map(|(folder, _)| self.real(&folder.join(name)))
            .or_else(|| (name == "node").then(|| self.behind_wrapper(name, &["-p", "process.execPath"]))?)
    }

    /// Folders of programs, best first, each with whether it is a plain folder and not a manager's.
    fn folders<'s>(
        &'s self,
        language: &'s str,
        own: &'s [(&str, &str, &str)],
    ) -> impl Iterator<Item = (PathBuf, bool)> {
        let managed = move |root: PathBuf, inside: &str| {
            let names = [language, if language == "node" { "nodejs" } else { "" }];
            let folders = names
                .into_iter()
                .filter(|name| *name == language || !name.is_empty() && inside.contains("{}"));
            let mut versions: Vec<PathBuf> =
                folders.flat_map(|name| children(&root.join(inside.replace("{}", name)))).collect();
            versions.retain(|version| !is_preview(version));
            versions.sort_by_cached_key(|version| std::cmp::Reverse(numbers(version)));
            versions.into_iter().map(|version| (version.join("bin"), false)).collect::<Vec<_>>()
        };
        let managers = move || own.iter().chain(MANAGERS);
        let mut seen = std::collections::HashSet::new();
        let on_path = self.host.program_folders().flat_map(move |folder| match folder.parent() {
            Some(root) if folder.ends_with("shims") => managers()
                .filter(|(.., inside)| !inside.is_empty())
                .flat_map(|(.., inside)| managed(root.to_owned(), inside))
                .collect(),
            _ => vec![(folder, true)],
        });
        let in_home = |usual: &str| self.host.home.as_ref().map(|home| home.join(usual));
        let installed = managers().flat_map(move |(variable, usual, inside)| {
            self.host
                .variable(variable)
                .map(PathBuf::from)
                .or_else(|| in_home(usual))
                .map(|root| managed(root, inside))
                .unwrap_or_default()
        });
        let usual = USUAL_IN_HOME.iter().filter_map(move |usual| Some((in_home(usual)?, false)));
        on_path.chain(installed).chain(usual).filter(move |(folder, _)| seen.insert(folder.clone()))
    }

    /// `None` for a script, such as a shim.
    pub fn real(&self, path: &Path) -> Option<Program> {
        if !path.is_file() || !self.host.trusts(path) {
            return None;
        }
        let mut magic = [0; 4];
        File::open(path).and_then(|mut file| file.read_exact(&mut magic)).ok()?;
        let route = follow(path);
        // One program that acts on the name it was called by is a shim too.
        let is_shim = route
            .end
            .file_name()
            .is_some_and(|name| ["mise", "volta-shim", "snap"].iter().any(|shim| name == *shim));
        (magic == *b"\x7fELF" && !is_shim).then_some(Program {
            size: path.metadata().ok()?.len(),
            path: route.end,
            provided: None,
            links: route.links,
        })
    }

    /// Asks an unknown kind of shim what it starts, away from any project's settings.
    fn behind_wrapper(&self, name: &str, question: &[&str]) -> Option<Program> {
        let answer = self.host.program(name).ok()?.args(question).output().ok()?;
        self.real(Path::new(std::str::from_utf8(&answer.stdout).ok()?.trim()))
    }
}

fn numbers(version: &Path) -> Vec<u32> {
    let name = version.file_name().unwrap_or_default().to_string_lossy();
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

/// Such as `3.15.0a2`, `3.14-dev` or the free-threaded `3.14.0t`, for which few wheels exist.
fn is_preview(version: &Path) -> bool {
    let name = version.file_name().unwrap_or_default().to_string_lossy();
    let after_digit = |mark: &str| {
        name.match_indices(mark).any(|(at, _)| name[..at].ends_with(|c: char| c.is_ascii_digit()))
    };
    ["a", "b", "rc", "t", "-dev", "+freethreaded"].into_iter().any(after_digit)
}

impl Program {
    /// `path` is from the top of what was installed.
    pub(super) fn provided(provided: Provided, path: &str) -> Self {
        let size = provided.files().join(path).metadata().map_or(0, |file| file.len());
        Self {
            path: Path::new(&provided.inside).join(path),
            size,
            provided: Some(provided.into()),
            links: Vec::new(),
        }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn prefix(&self) -> &Path {
        self.folder().parent().unwrap_or(&self.path)
    }

    /// What a sandbox needs to start it under its own path.
    pub fn mounts(&self, host: &Host) -> Vec<Mount> {
        if let Some(provided) = &self.provided {
            return vec![provided.mount()];
        }
        let mut paths = Vec::new();
        if !is_system_path(&self.path) {
            let prefix = self.prefix();
            let is_shared =
                host.is_too_wide(prefix) || prefix.ends_with(".local") || !self.folder().ends_with("bin");
            if let Some(brew) =
                prefix.ancestors().find(|folder| folder.ends_with("Cellar")).and_then(Path::parent)
            {
                paths.extend(["Cellar", "lib", "opt"].map(|part| brew.join(part)));
            } else if is_shared {
                let is_own = |path: &PathBuf| {
                    path.file_name().is_some_and(|name| {
                        ["python3.", "libpython3", "node_modules"]
                            .iter()
                            .any(|start| name.to_string_lossy().starts_with(start))
                    })
                };
                paths.extend(
                    children(&prefix.join("lib")).into_iter().filter(is_own).chain([self.path.clone()]),
                );
            } else {
                // Not the whole prefix: its top holds settings with tokens, such as `.condarc` and `etc/npmrc`.
                paths.extend(
                    ["bin", "include", "lib", "lib64", "libexec", "ssl", "share/terminfo", "share/zoneinfo"]
                        .map(|part| prefix.join(part)),
                );
            }
        }
        let binds = paths.iter().filter(|path| path.exists()).map(|path| Mount::read_only(path, path));
        // An installation can know itself by a path that goes through these.
        let links = self
            .links
            .iter()
            .filter(|(link, _)| !is_system_path(link))
            .map(|(link, to)| Mount::link(link, to));
        binds.chain(links).collect()
    }
}

impl Python {
    /// One whose path is not a path of this machine.
    pub(super) fn elsewhere(program: Program, minor: u32) -> Self {
        Self { program, minor, is_here: false }
    }

    fn at(program: Program) -> Option<Self> {
        let named = program
            .path
            .file_name()?
            .to_str()?
            .strip_prefix("python3.")
            .and_then(|minor| minor.trim_end_matches('m').parse().ok());
        let has_library = |minor: &u32| {
            ["lib", "lib64"]
                .iter()
                .any(|lib| program.prefix().join(format!("{lib}/python3.{minor}/os.py")).exists())
        };
        let minor = named
            .or_else(|| PYTHON_MINORS.rev().find(has_library))
            .filter(|minor| *minor >= 6 && has_library(minor))?;
        Some(Self { program, minor, is_here: true })
    }

    pub fn version(&self) -> String {
        format!("3.{}", self.minor)
    }

    pub fn meets(&self, specifiers: &pep440_rs::VersionSpecifiers) -> bool {
        is_in_range(self.minor, self.patch(), specifiers)
    }

    fn patch(&self) -> Option<u64> {
        if !self.is_here {
            return None;
        }
        let header = self.program.prefix().join(format!("include/python3.{}/patchlevel.h", self.minor));
        let text = std::fs::read_to_string(header).ok()?;
        text.lines().find_map(|line| line.strip_prefix("#define PY_MICRO_VERSION")?.trim().parse().ok())
    }
}

/// For a version of Python 3. If its patch version is not known, any may meet the specifiers.
pub(crate) fn is_in_range(minor: u32, patch: Option<u64>, specifiers: &pep440_rs::VersionSpecifiers) -> bool {
    let mut patches = patch.map_or(0..=40, |patch| patch..=patch);
    patches.any(|patch| specifiers.contains(&pep440_rs::Version::new([3, minor.into(), patch])))
}
