//! Python environments: a virtual environment on the newest interpreter that the packages resolve for.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use skillcell_sandbox::{Mount, Spec};

use super::behind::Behind;
use super::build::{Builder, Environment, Installer, Record, failed, words};
use super::digests::differs;
use super::interpreter::Python;
use super::programs::pythons_to_provide;
use super::source::Wheelhouse;
use super::trial::Remedy;
use super::uv::{PipCall, Uv};
use crate::cache::Staged;
use crate::disk::children;
use crate::error::{At, Error, ErrorCode, Result};
use crate::needs::{ProgramSpec, Requirement, Wanted, tables};
use crate::text::{pattern, run_again_with};

/// Where a sandbox sees the environment.
pub(crate) const PYTHON_HOME: &str = "/skillcell/python";
/// Importable after everything else, so that they shadow neither the standard library nor a package.
const IMPORTABLE: &str = "/skillcell/skill\n/skillcell/skill/scripts\n/skillcell/skill/src\n/skillcell/lib\n";
/// How many interpreters are tried for one environment.
const MAX_INTERPRETERS: usize = 5;
/// For how many of them packages are built from source.
const MAX_BUILDS: usize = 2;
const MAX_REMEDIES: usize = 6;

impl Builder<'_> {
    /// The interpreters that `wanted` allows, the newest first; none only if the machine has no Python.
    pub(super) fn pythons_for(&self, wanted: &Wanted) -> Result<Vec<Python>> {
        let all = self.finder.pythons();
        let text = wanted.python.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        if text.is_empty() || all.is_empty() {
            return Ok(all);
        }
        let specifiers = text.parse().map_err(|_| {
            Error::new(
                ErrorCode::EnvironmentFailed,
                format!("`{text}` is not a range of Python versions."),
                "Correct `requires-python`; an example is \">=3.11\".",
            )
        })?;
        let fitting: Vec<Python> = all.iter().filter(|python| python.meets(&specifiers)).cloned().collect();
        if fitting.is_empty() {
            let found: Vec<String> = all.iter().map(Python::version).collect();
            let message = format!("This needs Python {text}, and this machine has {}.", found.join(", "));
            return Err(Error::new(ErrorCode::RunnerMissing, message, self.how_to_get_python(wanted, &text)));
        }
        Ok(fitting)
    }

    fn how_to_get_python(&self, wanted: &Wanted, range: &str) -> String {
        match pythons_to_provide(wanted, self.programs).first() {
            Some(minor) if self.providers().of(&ProgramSpec::command("python")).is_ok() => {
                format!("To have it installed, {}.", run_again_with(&[&format!("program:python3.{minor}")]))
            }
            _ => format!("Ask the user to install one, for example with `uv python install '{range}'`."),
        }
    }

    pub(super) async fn python(&self, pythons: &[Python], wanted: &Wanted) -> Result<(Python, Environment)> {
        let bare = Wanted::default();
        let (pythons, wanted) =
            if wanted.packages().next().is_none() { (&pythons[..1], &bare) } else { (pythons, wanted) };
        let as_locked = pythons.iter().find(|python| Some(python.version()) == wanted.locked_python);
        let pythons = as_locked.map_or(pythons, std::slice::from_ref);
        let recipe = |python: &Python| {
            self.recipe(&format!("python {} {}", python.version(), python.program.path.display()), wanted)
        };
        let recipes: Vec<Record> = pythons.iter().map(recipe).collect();
        let with_interpreter = |environment: Environment| {
            let place =
                recipes.iter().position(|recipe| recipe.base == environment.record.base).unwrap_or_default();
            (pythons[place].clone(), environment)
        };
        if let Some(environment) = self.find(&recipes)? {
            return Ok(with_interpreter(environment));
        }
        if *wanted == bare {
            return self
                .publish(self.empty_environment(&pythons[0])?, recipe(&pythons[0]))
                .map(with_interpreter);
        }
        let _turn = self.take_turn(wanted).await?;
        if let Some(environment) = self.find(&recipes)? {
            return Ok(with_interpreter(environment));
        }
        let uv = Box::pin(Uv::get(self, pythons, wanted)).await?;
        let mut wheels = Wheelhouse::new(&uv)?;
        // Its state is large, and an unoptimised build would copy it on the stack of every run.
        let (python, staged, left_out) = Box::pin(self.install(&mut wheels, pythons, wanted)).await?;
        let built_from_source = wheels.built_for(python).into_keys().collect();
        let installed = releases_in(python, staged.path())
            .into_iter()
            .map(|(name, version)| format!("{name}=={version}"));
        let mut record =
            Record { installed: installed.collect(), left_out, built_from_source, ..recipe(python) };
        record.installed.sort();
        wheels.held_back.retain(|(release, _)| record.installed.contains(release));
        record.held_back = wheels.held_back;
        self.publish(staged, record).map(with_interpreter)
    }

    /// Installs, and does so again with a remedy for as long as an old release or a trial import suggests one.
    async fn install<'a>(
        &self,
        wheels: &mut Wheelhouse<'a>,
        pythons: &'a [Python],
        wanted: &Wanted,
    ) -> Result<(&'a Python, Staged, Vec<(Requirement, String)>)> {
        let pythons = &pythons[..pythons.len().min(MAX_INTERPRETERS)];
        let mut installer = PythonInstaller { pythons, pins: wanted.python_pins(), wheels, done: None };
        let (mut wanted, mut best) = (wanted.clone(), None);
        for _ in 0..MAX_REMEDIES {
            let left_out = match self.settle(&wanted, &mut installer).await {
                Err(_) if best.is_some() => break,
                left_out => left_out?,
            };
            let Some((python, staged)) = installer.done.take() else { break };
            let (compiled, behind) = tokio::join!(
                self.compile(python, staged.path()),
                installer.behind(python, staged.path(), &wanted)
            );
            compiled?;
            if best.is_none() && installer.can_have(&wanted, &left_out, &behind).await {
                wanted.required.extend(behind.bounds);
                best = Some((python, staged, left_out));
                continue;
            }
            let remedy = self.trial(python, staged.path(), &wanted).await?;
            // An older interpreter that fails in the same way is no better.
            if best.is_none() || !matches!(remedy, Some(Remedy::OlderPython)) {
                best = Some((python, staged, left_out));
            }
            let older = pythons.iter().position(|other| other.minor < python.minor);
            match (remedy, older) {
                (Some(Remedy::Add(package)), _) => _ = wanted.optional.insert(package),
                (Some(Remedy::Newer(package)), _) => _ = wanted.required.insert(package),
                (Some(Remedy::OlderPython), Some(older)) => installer.pythons = &pythons[older..],
                _ => break,
            }
        }
        best.ok_or_else(|| failed("uv", "it installed nothing"))
    }

    pub(super) fn empty_environment(&self, python: &Python) -> Result<Staged> {
        let staged = self.environments.cache.stage()?;
        let (files, site) = (staged.path().join("files"), site_packages(python, staged.path()));
        let settings = format!(
            "home = {}\ninclude-system-site-packages = false\nrelocatable = true\n",
            python.program.folder().display()
        );
        let make = || {
            fs::create_dir_all(&site)?;
            fs::create_dir(files.join("bin"))?;
            symlink("lib", files.join("lib64"))?;
            for name in ["python".into(), "python3".into(), format!("python{}", python.version())] {
                symlink(&python.program.path, files.join("bin").join(name))?;
            }
            fs::write(files.join("pyvenv.cfg"), settings)?;
            fs::write(site.join("skillcell.pth"), IMPORTABLE)
        };
        make().at(&files).map(|()| staged)
    }

    /// Runs cannot write bytecode, and without it imports take three times as long. uv could compile it, but
    /// would start the environment's Python beside the network, and with it any package's `.pth` file.
    async fn compile(&self, python: &Python, environment: &Path) -> Result<()> {
        (self.progress)("Compiling bytecode");
        let mut spec = Spec::new([""; 0]);
        spec.mounts = python.program.mounts(&self.environments.host);
        spec.mounts.push(Mount::writable(environment.join("files"), PYTHON_HOME));
        let (program, library) = (python.program.path.to_string_lossy(), format!("{PYTHON_HOME}/lib"));
        // It fails if any file is not valid for this version, which is common and harmless.
        self.step(
            spec,
            words([
                &program,
                "-IS",
                "-Wignore",
                "-m",
                "compileall",
                "-qq",
                "-j0",
                "-x",
                "/tests?/",
                &library,
            ]),
        )
        .await
        .map(drop)
    }
}

/// The version of each package in an environment.
fn releases_in(python: &Python, environment: &Path) -> BTreeMap<String, String> {
    let release = |path: PathBuf| {
        let (name, version) = path.file_name()?.to_str()?.strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some((crate::needs::normal_python_name(name), version.to_owned()))
    };
    children(&site_packages(python, environment)).into_iter().filter_map(release).collect()
}

pub(super) fn site_packages(python: &Python, environment: &Path) -> PathBuf {
    environment.join(format!("files/lib/python{}/site-packages", python.version()))
}

/// Installs into a new environment, or with `install` false only resolves. Each call has an environment of
/// its own, because uv starts its Python, which must never have packages in it at that point.
pub(super) async fn install_wheels(
    wheels: &Wheelhouse<'_>,
    python: &Python,
    packages: &[Requirement],
    pins: &[Requirement],
    install: bool,
) -> Result<Result<Staged, String>> {
    let builder = wheels.uv.builder;
    let staged = builder.empty_environment(python)?;
    let mut command = words([
        "install",
        "--python",
        &builder.inside(&staged.path().join("files/bin/python")),
        &wheels.option(),
    ]);
    if !install {
        command.push("--dry-run".to_owned());
    }
    command.push("--requirement".into());
    match wheels
        .uv
        .pip(PipCall {
            command,
            python,
            packages,
            pins,
            built: wheels.built_for(python),
            config: Default::default(),
            folders: &[&wheels.folder, &staged],
        })
        .await?
    {
        Ok(_) => Ok(Ok(staged)),
        Err(said) => match said.find("No solution found") {
            Some(at) => Ok(Err(said[at..].to_owned())),
            None if said.contains("Hash mismatch") && !wheels.uv.sha256.is_empty() => Err(differs(&said)),
            None if said.contains("requirements are unsatisfiable")
                || said.contains("Couldn't parse requirement") =>
            {
                Ok(Err(said))
            }
            None => Err(failed("uv", &said)),
        },
    }
}

/// One installation of Python packages, which may try several interpreters.
struct PythonInstaller<'a, 'w> {
    pythons: &'a [Python],
    pins: Vec<Requirement>,
    wheels: &'w mut Wheelhouse<'a>,
    done: Option<(&'a Python, Staged)>,
}

impl PythonInstaller<'_, '_> {
    async fn behind(&self, python: &Python, environment: &Path, wanted: &Wanted) -> Behind {
        let installed = releases_in(python, environment);
        let present = Vec::from_iter(
            wanted.packages().filter(|package| installed.contains_key(&package.name)).cloned(),
        );
        if wanted.locked.is_empty() {
            self.wheels.behind(python, &present, &self.pins, &installed).await
        } else {
            Behind::default()
        }
    }

    /// Whether anything is `behind`, and can be raised without compiling or leaving out more.
    async fn can_have(
        &mut self,
        wanted: &Wanted,
        left_out: &[(Requirement, String)],
        behind: &Behind,
    ) -> bool {
        if behind.releases.is_empty() {
            return false;
        }
        let kept = wanted.packages().filter(|package| left_out.iter().all(|(other, _)| other != *package));
        let all = Vec::from_iter(kept.chain(&behind.bounds).cloned());
        self.wheels.may_compile = false;
        let attempt = self.attempt(&all, false).await;
        if matches!(&attempt, Ok(Err(reason)) if self.wheels.is_to_blame(reason)) {
            self.wheels.held_back.clone_from(&behind.releases);
        }
        let is_possible = matches!(attempt, Ok(Ok(())));
        self.wheels.may_compile = !is_possible;
        is_possible
    }
}

#[async_trait]
impl Installer for PythonInstaller<'_, '_> {
    /// An older interpreter with wheels is better than a newer one with a build from source.
    async fn attempt(&mut self, packages: &[Requirement], install: bool) -> Result<Result<(), String>> {
        let mut reasons = Vec::new();
        for python in self.pythons {
            match install_wheels(self.wheels, python, packages, &self.pins, install).await? {
                Ok(staged) => {
                    self.done = Some((python, staged));
                    return Ok(Ok(()));
                }
                // No other interpreter would change that.
                Err(reason) if reason.contains("was not found in the") => return Ok(Err(reason)),
                Err(reason) => reasons.push((python, reason)),
            }
        }
        let (mut first_failure, mut builds, mut below) = (None, 0, u32::MAX);
        for (python, reason) in reasons.iter().filter(|(_, reason)| Wheelhouse::could_help(reason)) {
            if python.minor >= below || builds == MAX_BUILDS {
                continue;
            }
            builds += 1;
            match self.wheels.install(python, packages, &self.pins, install, reason.clone()).await? {
                Ok(staged) => {
                    self.done = Some((python, staged));
                    return Ok(Ok(()));
                }
                Err(reason) => {
                    // A build that needs a module which Python has removed fails on every version that lacks it.
                    let lacking = pattern!(r"No module named '(\w+)'").captures(&reason);
                    below = lacking.and_then(|found| tables::removed_in(&found[1])).unwrap_or(below);
                    first_failure.get_or_insert(reason);
                }
            }
        }
        Ok(Err(first_failure.or(reasons.into_iter().next().map(|(_, reason)| reason)).unwrap_or_default()))
    }
}
