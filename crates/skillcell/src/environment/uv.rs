//! Gets hold of uv, and runs it in a fetching sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use semver::Version;
use skillcell_sandbox::{Mount, Spec};
use toml::Table;

use super::build::{Builder, last_words, words};
use super::digests::Digests;
use super::interpreter::Python;
use super::programs::{Provided, Recipe};
use super::steering::Steering;
use super::{Finder, index};
use crate::cache::{Shelf, Staged};
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::needs::{Requirement, Wanted};

/// What is installed on a machine that has no uv, or one that is too old.
pub(crate) const PINNED: &str = "uv==0.13.15";

/// The first release that has every option and setting which is passed to it.
const OLDEST: Version = Version::new(0, 8, 15);

/// The shim looks here too.
const INSIDE: &str = "/skillcell/uv";
const PROJECT: &str = "/skillcell/pinned/pyproject.toml";

/// Starts pip for a Python with `-IS`. A `.pth` file, as an editable install leaves one, would let it import from a project.
pub(super) const PIP: &str = "
import runpy, site, sys
sys.path += [site.getusersitepackages(), *site.getsitepackages()]
runpy.run_module('pip', run_name='__main__', alter_sys=True)
";

/// The program uv, set up to run in a sandbox with the user's indexes.
pub(super) struct Uv<'a> {
    pub builder: &'a Builder<'a>,
    /// Reaches the index, and has uv and its cache.
    pub spec: Spec,
    pub config: Table,
    /// What the lock pins archives to.
    pub sha256: Digests,
    steering: Steering,
    _held: (Option<Lease>, UvProgram),
}

/// The program itself, held so that `gc` leaves it.
pub(super) struct UvProgram {
    pub mounts: Vec<Mount>,
    _held: (Option<Lease>, Option<Provided>),
}

impl UvProgram {
    pub async fn get(builder: &Builder<'_>, pythons: &[Python]) -> Result<Self> {
        match find_or_install(builder, pythons).await {
            Ok((program, lease)) => {
                Ok(Self { mounts: vec![builder.show_program(program, INSIDE)], _held: (lease, None) })
            }
            // It comes with the approval of a Python.
            Err(error)
                if error.code == ErrorCode::EnvironmentFailed
                    && builder.programs.provides("python").is_some() =>
            {
                let uv = builder.provide(&Recipe::uv()).await.map_err(|own| both(error, &own))?;
                let mounts = vec![uv.mount(), Mount::link(INSIDE, format!("{}/bin/uv", uv.inside))];
                Ok(Self { mounts, _held: (None, Some(uv)) })
            }
            Err(error) => Err(error),
        }
    }
}

/// The user's uv: the configured one, one beside this program, or one on `PATH`.
pub(crate) fn installed(config: &Config, finder: &Finder<'_>) -> Option<PathBuf> {
    if finder.machine.is_some() {
        return finder.program("uv").map(|uv| uv.path);
    }
    let beside = || finder.real(&std::env::current_exe().ok()?.with_file_name("uv"));
    config.uv.clone().or_else(|| beside().or_else(|| finder.program("uv")).map(|uv| uv.path))
}

impl<'a> Uv<'a> {
    pub async fn get(builder: &'a Builder<'a>, pythons: &[Python], wanted: &Wanted) -> Result<Self> {
        let (mut spec, mut config) = index::for_python(&builder.environments.host)?;
        if let Some(date) = wanted.exclude_newer.as_deref().filter(|_| wanted.locked.is_empty()) {
            config.entry("exclude-newer").or_insert(date.into());
        }
        let steering = Steering::new(&wanted.routes, &mut spec, &mut config);
        let (cache, downloads) = builder.share_downloads(&mut spec, "uv")?;
        let program = UvProgram::get(builder, pythons).await?;
        spec.mounts.extend(program.mounts.iter().cloned());
        spec.set("UV_CACHE_DIR", cache);
        spec.set("UV_PYTHON_DOWNLOADS", "never");
        spec.set("UV_NO_WRAP", "1");
        Ok(Self {
            builder,
            spec,
            config,
            sha256: wanted.sha256.clone(),
            steering,
            _held: (downloads, program),
        })
    }

    /// The user's indexes, with their credentials.
    pub fn addresses(&self) -> Vec<String> {
        let logins =
            index::logins(&self.builder.environments.host, &index::defined(&self.spec, &self.config));
        index::addresses(&self.config).into_iter().map(String::from).chain(logins).collect()
    }

    /// Runs `uv pip` with wheels only, so that no package's code runs where the network and credentials are.
    pub async fn pip(&self, job: PipCall<'_>) -> Result<Result<String, String>> {
        let mut listed = self.steering.pinned_among(job.packages);
        loop {
            let said = match self.attempt(&job, &listed).await? {
                Ok(output) => return Ok(Ok(output)),
                Err(said) => said,
            };
            let missed = self.steering.missed(&said, &listed);
            if missed.is_empty() {
                return Ok(Err(self.steering.explain(said)));
            }
            listed.extend(missed);
        }
    }

    /// `listed` holds the packages that are taken from an index of their own.
    async fn attempt(&self, job: &PipCall<'_>, listed: &[Requirement]) -> Result<Result<String, String>> {
        let pins = self.steering.constraints(job.pins, listed);
        let lines = |packages: &[Requirement]| {
            packages.iter().map(|package| package.text() + "\n").collect::<String>()
        };
        let mut config = self.config.clone();
        config.extend(job.config.clone());
        let mut spec = self.spec.clone();
        for folder in job.folders {
            self.builder.lend(&mut spec, folder);
        }
        spec.mounts.extend(job.python.program.mounts(&self.builder.environments.host));
        spec.mounts.extend([
            Mount::file("/skillcell/uv.toml", config.to_string()),
            Mount::file("/skillcell/requirements.txt", lines(job.packages)),
            Mount::file(
                "/skillcell/constraints.txt",
                String::from_iter(pins.iter().map(|pin| self.with_digests(pin, job))),
            ),
        ]);
        let mut argv = words([INSIDE, "--config-file=/skillcell/uv.toml", "--color=never", "pip"]);
        argv.extend(job.command.iter().cloned());
        argv.push("/skillcell/requirements.txt".into());
        if !listed.is_empty() {
            spec.mounts.push(Mount::file(PROJECT, self.steering.project(listed, &job.built)));
            argv.extend(job.command.last().filter(|word| *word == "--requirement").cloned());
            argv.push(PROJECT.into());
        }
        argv.push("--only-binary=:all:".into());
        if !pins.is_empty() {
            argv.push("--constraint=/skillcell/constraints.txt".to_owned());
        }
        self.builder.step(spec, argv).await
    }

    /// A line of constraints. A wheel that was built here has no digest in the lock; its source was checked.
    fn with_digests(&self, pin: &Requirement, job: &PipCall<'_>) -> String {
        let mut line = pin.text();
        if !job.built.contains_key(&pin.name) {
            line.extend(
                self.sha256
                    .get(&pin.text())
                    .into_iter()
                    .flatten()
                    .map(|digest| format!(" --hash=sha256:{digest}")),
            );
        }
        line + "\n"
    }
}

/// One call of `uv pip`.
pub(super) struct PipCall<'a> {
    /// The words after `uv pip`. The file of requirements follows them.
    pub command: Vec<String>,
    pub python: &'a Python,
    pub packages: &'a [Requirement],
    pub pins: &'a [Requirement],
    /// By package: the path of the wheel that was built from its source.
    pub built: BTreeMap<String, String>,
    /// Added to the user's.
    pub config: Table,
    /// Those that the command names.
    pub folders: &'a [&'a Staged],
}

/// The user's uv, or one that the user's pip installs.
async fn find_or_install(builder: &Builder<'_>, pythons: &[Python]) -> Result<(PathBuf, Option<Lease>)> {
    let is_remote = builder.finder.machine.is_some();
    match installed(&builder.environments.config, &builder.finder) {
        Some(program) if is_remote => Ok((program, None)),
        Some(program) if program.is_file() => match version_if_too_old(builder, &program).await {
            None => Ok((program, None)),
            Some(version) => {
                let too_old = Error::new(
                    ErrorCode::EnvironmentFailed,
                    format!("{} is uv {version}, and skillcell needs {OLDEST} or later.", program.display()),
                    "Upgrade it, or name another with `uv = \"…\"` in skillcell.toml.",
                );
                install(builder, pythons).await.map_err(|error| both(too_old, &error))
            }
        },
        Some(program) => Err(Error::new(
            ErrorCode::InvalidConfig,
            format!("There is no uv at {}.", program.display()),
            "Correct or remove `uv` in skillcell.toml.",
        )),
        None if is_remote => Err(Error::new(
            ErrorCode::EnvironmentFailed,
            "Packages are installed with uv, and the sandbox's image has none.",
            "Build one that has: `skillcell image build`.",
        )),
        None => install(builder, pythons).await,
    }
}

async fn version_if_too_old(builder: &Builder<'_>, program: &Path) -> Option<Version> {
    let mut command = tokio::process::Command::from(builder.environments.host.program(program).ok()?);
    let said = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?.stdout;
    let version = String::from_utf8(said).ok()?.split_whitespace().nth(1)?.parse().ok()?;
    (version < OLDEST).then_some(version)
}

fn both(first: Error, second: &Error) -> Error {
    Error { message: format!("{}\n{}", first.message, second.message), ..first }
}

/// Installs the pinned uv into our cache. The user's pip runs outside a sandbox, with the user's settings;
/// it unpacks one wheel of our choosing and runs nothing from it.
async fn install(builder: &Builder<'_>, pythons: &[Python]) -> Result<(PathBuf, Option<Lease>)> {
    let with_path = |lease: Lease| (lease.path().join("bin/uv"), Some(lease));
    let (cache, host) = (&builder.environments.cache, &builder.environments.host);
    let key = PINNED.replace("==", "-");
    let _turn =
        cache.take_turn(&key, || (builder.progress)("Waiting for another run that is installing uv")).await?;
    if let Some(lease) = cache.get(Shelf::Tools, &key)? {
        return Ok(with_path(lease));
    }
    builder.check_may_install()?;
    (builder.progress)("Installing uv with pip");
    let on_path = host.program_folders().flat_map(|folder| ["pip3", "pip"].map(|name| folder.join(name)));
    let on_path = on_path.map(|pip| (pip, &[][..]));
    let modules = pythons.iter().map(|python| (python.program.path.clone(), &["-ISc", PIP][..]));
    let mut said = "no pip was found".to_owned();
    for (program, arguments) in modules.chain(on_path) {
        let Ok(pip) = host.program(program) else { continue };
        let staged = cache.stage()?;
        let output = tokio::process::Command::from(pip)
            .args(arguments)
            .args([
                "install",
                "--quiet",
                "--no-deps",
                "--no-input",
                "--only-binary=:all:",
                "--disable-pip-version-check",
                "--target=.",
                PINNED,
            ])
            .envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_REQUIRE_HASHES", "0")])
            .env_remove("PYTHONPATH")
            .current_dir(staged.path())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output();
        let Ok(output) = output.await else { continue };
        if staged.path().join("bin/uv").is_file() {
            return cache.publish(staged, Shelf::Tools, &key).map(with_path);
        }
        said = last_words(&String::from_utf8_lossy(&output.stderr));
        // A pip that ran and could not get it speaks for the others too.
        if said.contains("ERROR:") {
            break;
        }
    }
    let hint = "Install uv or pip, or name a uv program with `uv = \"…\"` in skillcell.toml.";
    Err(Error::new(
        ErrorCode::EnvironmentFailed,
        format!("Packages are installed with uv, and pip could not install {PINNED}:\n{said}"),
        hint,
    ))
}
