//! Builds wheels for packages that publish only source.
//!
//! Fetching and building never share a sandbox. uv finds the archive without running it, by being told
//! that the package has no dependencies; the archive and its build tools are downloaded; and only then does
//! the package's code run, with no network, no credentials and no shared cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcell_sandbox::{Limits, Mount, SYSTEM_PATH, Spec};

use super::build::{failed, words};
use super::digests::differs;
use super::interpreter::Python;
use super::python::{PYTHON_HOME, install_wheels};
use super::uv::{PipCall, Uv};
use crate::cache::Staged;
use crate::disk::children;
use crate::error::{At, Result};
use crate::needs::{Ecosystem, Requirement, normal_python_name};
use crate::text::pattern;

/// Generous enough for a compiler, and still a bound on a build that runs away.
pub(super) const BUILD_LIMITS: Limits =
    Limits { memory_bytes: Some(8 << 30), processes: Some(2048), disk_bytes: Some(8 << 30), cpus: None };

/// The wheels built for one environment. No other environment gets them.
pub(super) struct Wheelhouse<'a> {
    pub uv: &'a Uv<'a>,
    pub folder: Staged,
    /// Compiling can take an hour, which only a package that cannot be had otherwise is worth.
    pub may_compile: bool,
    /// See [`Record::held_back`](super::build::Record::held_back).
    pub held_back: Vec<(String, Requirement)>,
    /// By package and minor version of Python: the wheel, or why it could not be built.
    tried: BTreeMap<(String, u32), Result<PathBuf, String>>,
}

fn lacking_wheels(reason: &str) -> impl Iterator<Item = String> {
    pattern!(r"Wheels are required for `([^`]+)`")
        .captures_iter(reason)
        .map(|found| normal_python_name(&found[1]))
}

impl<'a> Wheelhouse<'a> {
    pub fn new(uv: &'a Uv<'a>) -> Result<Self> {
        Ok(Self {
            uv,
            folder: uv.builder.environments.cache.stage()?,
            may_compile: true,
            held_back: Vec::new(),
            tried: BTreeMap::new(),
        })
    }

    /// Tells uv of these wheels.
    pub fn option(&self) -> String {
        format!("--find-links={}", self.uv.builder.inside(self.folder.path()))
    }

    /// By package, with each wheel's path in a fetching sandbox.
    pub fn built_for(&self, python: &Python) -> BTreeMap<String, String> {
        let own = self.tried.iter().filter(|((_, minor), _)| *minor == python.minor);
        own.filter_map(|((name, _), wheel)| {
            Some((name.clone(), self.uv.builder.inside(wheel.as_ref().ok()?)))
        })
        .collect()
    }

    pub fn could_help(reason: &str) -> bool {
        lacking_wheels(reason).next().is_some()
    }

    /// Whether an installation has failed for want of a wheel, and not because the packages conflict.
    pub fn is_to_blame(&self, reason: &str) -> bool {
        Self::could_help(reason)
            || self.tried.values().any(|wheel| wheel.as_ref().is_err_and(|failure| failure == reason))
    }

    /// Like [`install_wheels`], building what `reason` and later reasons say is missing.
    pub async fn install(
        &mut self,
        python: &Python,
        packages: &[Requirement],
        pins: &[Requirement],
        install: bool,
        mut reason: String,
    ) -> Result<Result<Staged, String>> {
        loop {
            let archives = match self.locate(python, packages, pins, &reason).await? {
                Ok(archives) => archives,
                Err(reason) => return Ok(Err(reason)),
            };
            let built = self.tried.len();
            for (name, archive) in archives {
                let key = (name, python.minor);
                if !self.tried.contains_key(&key) {
                    let wheel = self.build(python, &key.0, &archive).await?;
                    self.tried.insert(
                        key.clone(),
                        wheel.map_err(|said| format!("Building `{}` from source failed:\n{said}", key.0)),
                    );
                }
                if let Err(failure) = &self.tried[&key] {
                    return Ok(Err(failure.clone()));
                }
            }
            match install_wheels(self, python, packages, pins, install).await? {
                // A built wheel's own dependencies may lack wheels too.
                Err(next) if Self::could_help(&next) && self.tried.len() > built => reason = next,
                result => return Ok(result),
            }
        }
    }

    /// The source archive of each package that has no wheel, as its entry in a `pylock.toml`.
    async fn locate(
        &self,
        python: &Python,
        packages: &[Requirement],
        pins: &[Requirement],
        reason: &str,
    ) -> Result<Result<Vec<(String, Value)>, String>> {
        // Where a dependency has no wheel, uv also complains of the old releases that it tried in order to do without it.
        // So packages are taken as source one at a time, the deepest first.
        let is_asked_for = |name: &String| packages.iter().any(|package| package.name == *name);
        let deepest = |reason: &str, taken: &BTreeSet<String>| {
            lacking_wheels(reason).filter(|name| !taken.contains(name)).max_by_key(|name| !is_asked_for(name))
        };
        let mut names = BTreeSet::from_iter(deepest(reason, &BTreeSet::new()));
        let lock = loop {
            let mut command = words([
                "compile",
                "--format=pylock.toml",
                "--python",
                &python.program.path.to_string_lossy(),
                &self.option(),
            ]);
            command.extend(names.iter().map(|name| format!("--no-binary={name}")));
            let no_dependencies = names
                .iter()
                .map(|name| toml::Table::from_iter([("name".to_owned(), name.as_str().into())]))
                .collect::<Vec<_>>();
            let config = toml::Table::from_iter([("dependency-metadata".to_owned(), no_dependencies.into())]);
            match self
                .uv
                .pip(PipCall {
                    command,
                    python,
                    packages,
                    pins,
                    built: self.built_for(python),
                    config,
                    folders: &[&self.folder],
                })
                .await?
            {
                Ok(lock) => break lock,
                Err(reason) => match deepest(&reason, &names) {
                    Some(name) => _ = names.insert(name),
                    None => return Ok(Err(reason)),
                },
            }
        };
        let lock: Value = toml::from_str(&lock).map_err(|cause| failed("uv", cause.message()))?;
        let locked = lock["packages"].as_array().into_iter().flatten();
        Ok(Ok(locked
            .filter_map(|package| {
                Some((names.get(package["name"].as_str()?)?.clone(), package["sdist"].clone()))
            })
            .collect()))
    }

    async fn build(&self, python: &Python, name: &str, archive: &Value) -> Result<Result<PathBuf, String>> {
        let builder = self.uv.builder;
        self.check_against_lock(name, archive)?;
        (builder.progress)(&format!("Building {name} from source"));
        let work = builder.environments.cache.stage()?;
        let mut fetching = self.uv.spec.clone();
        fetching.mounts.extend(python.program.mounts(&builder.environments.host));
        builder.lend(&mut fetching, &work);
        fetching.set("INDEX_ADDRESSES", self.uv.addresses().join(" "));
        let (program, script) = (python.program.path.to_string_lossy(), include_str!("fetch_source.py"));
        let argv = words([
            &program,
            "-ISc",
            script,
            &archive.to_string(),
            &builder.inside(&work.path().join("archive")),
        ]);
        let pyproject =
            builder.step(fetching, argv).await?.map_err(|said| failed("Downloading the source", &said))?;
        let system = toml::from_str::<Value>(&pyproject).unwrap_or_default()["build-system"].take();
        let mut tools =
            requirements(system.get("requires").unwrap_or(&serde_json::json!(["setuptools", "wheel"])));
        // The first hook may ask for more tools, and the second builds.
        for hook in ["get_requires_for_build_wheel", "build_wheel"] {
            let environment = match install_wheels(self, python, &tools, &[], true).await? {
                Ok(environment) => environment,
                Err(reason) => return Ok(Err(reason)),
            };
            let output = work.path().join(hook);
            fs::create_dir(&output).at(&output)?;
            let mut spec = Spec { limits: BUILD_LIMITS, cwd: "/output".into(), ..Spec::new([""; 0]) };
            spec.set("PATH", format!("{PYTHON_HOME}/bin:{SYSTEM_PATH}"));
            if !self.may_compile {
                spec.env.extend(["CARGO", "CC", "CXX", "FC"].map(|name| (name.into(), "false".into())));
            }
            spec.mounts = python.program.mounts(&builder.environments.host);
            spec.mounts.extend([
                Mount::read_only(environment.path().join("files"), PYTHON_HOME),
                Mount::read_only(work.path().join("archive"), "/archive"),
                Mount::writable(&output, "/output"),
            ]);
            match builder
                .step(
                    spec,
                    words(["python", "-c", include_str!("build_wheel.py"), &system.to_string(), hook]),
                )
                .await?
            {
                Ok(answer) => tools.extend(requirements(&serde_json::from_str(&answer).unwrap_or_default())),
                Err(said) => return Ok(Err(said)),
            }
        }
        self.keep(name, &work.path().join("build_wheel"))
    }

    /// The download is checked against the digest that `archive` has, so that must be one of the lock's.
    fn check_against_lock(&self, name: &str, archive: &Value) -> Result<()> {
        let mut locked =
            self.uv.sha256.iter().filter(|(package, _)| package.split("==").next() == Some(name));
        let digest = archive["hashes"]["sha256"].as_str().unwrap_or_default();
        match locked.next() {
            Some((package, digests)) if !digests.contains(digest) => Err(differs(package)),
            _ => Ok(()),
        }
    }

    /// Takes the one wheel that the package was to make. Its code could have left anything there.
    fn keep(&self, name: &str, output: &Path) -> Result<Result<PathBuf, String>> {
        let is_its_wheel = |file: &str| {
            file.ends_with(".whl")
                && file.split('-').next().is_some_and(|start| normal_python_name(start) == name)
        };
        for path in children(output)
            .into_iter()
            .filter(|path| path.symlink_metadata().is_ok_and(|file| file.is_file()))
        {
            if let Some(file) =
                path.file_name().and_then(|file| file.to_str()).filter(|file| is_its_wheel(file))
            {
                let kept = self.folder.path().join(file);
                return fs::rename(&path, &kept).at(&path).map(|()| Ok(kept));
            }
        }
        Ok(Err("it made no wheel of that name".into()))
    }
}

fn requirements(list: &Value) -> Vec<Requirement> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|text| Requirement::parse(Ecosystem::Python, text.as_str()?).ok())
        .collect()
}
