//! What building any environment involves: taking turns, sandboxed steps, and leaving out what is
//! optional and cannot be had.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use skillcell_sandbox::{Ending, Mount, Network, Spec, Supervision, supervise};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::digests::Digests;
use super::{Environments, Finder, advice, how_to_define};
use crate::cache::{CacheKey, Shelf, Staged, read_record, write_record};
use crate::disk::children;
use crate::egress;
use crate::error::{Error, ErrorCode, Result};
use crate::lease::Lease;
use crate::needs::{Requirement, Wanted, WantedPrograms};
use crate::snapshot::Snapshot;
use crate::task::blocking;
use crate::text::{hash, some_of};

/// Where a fetching sandbox sees the download caches and the staging folders.
const BUILD: &str = "/build";
const STEP_TIMEOUT: Duration = Duration::from_secs(3600);
const RECORD: &str = "environment.json";

/// Finds or builds the environments of one run.
pub(crate) struct Builder<'a> {
    pub environments: &'a Environments,
    pub finder: Finder<'a>,
    pub snapshot: Option<&'a Snapshot>,
    /// Whether other sessions of the skill may use what is built.
    pub shared: bool,
    /// Those that have been approved, and what the lock holds them to.
    pub programs: &'a WantedPrograms,
    /// Whether the records are going into a lock, and so need digests.
    pub is_for_lock: bool,
    /// Without it, anything that is not in the cache is an error.
    pub may_install: bool,
    pub progress: Arc<dyn Fn(&str) + Send + Sync>,
    /// Set once something has been added to the cache.
    pub has_grown: AtomicBool,
}

/// What an environment was built from, and what came of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The interpreter's path and version, and the platform.
    pub base: String,
    pub wanted: Wanted,
    /// Every package with its resolved version.
    pub installed: Vec<String>,
    /// Optional packages that could not be installed, with the reason.
    pub left_out: Vec<(Requirement, String)>,
    /// The names of those that had no wheel.
    #[serde(default)]
    pub built_from_source: BTreeSet<String>,
    /// The releases that are installed only because later ones could not be built, each with a bound for the newest.
    #[serde(default)]
    pub held_back: Vec<(String, Requirement)>,
    /// Empty until it is needed for a lock.
    #[serde(default)]
    pub sha256: Digests,
}

/// A built set of packages in the cache, held so that `gc` leaves it.
pub(super) struct Environment {
    pub lease: Lease,
    pub record: Record,
}

impl Environment {
    pub fn keep_digests(&mut self, digests: Digests) -> Result<()> {
        self.record.sha256 = digests;
        write_record(&self.lease.path().join(RECORD), &self.record)
    }
}

impl Record {
    pub fn read(environment: &Path) -> Option<Self> {
        read_record(&environment.join(RECORD))
    }

    /// Such as `3.12`; `None` for Node's packages.
    pub fn python_version(&self) -> Option<String> {
        Some(self.base.strip_prefix("python ")?.split(' ').next()?.into())
    }

    pub fn key(&self) -> String {
        hash(serde_json::json!([self.base, self.wanted]).to_string())
    }

    /// Whether what was built can stand in for `other`.
    fn includes(&self, other: &Self) -> bool {
        let has = |package| {
            self.wanted.packages().any(|own| own == package)
                && self.left_out.iter().all(|(left_out, _)| left_out != package)
        };
        let terms = |record: &'_ Self| {
            (
                record.base.clone(),
                record.wanted.pins.clone(),
                record.wanted.npm_lock.clone(),
                record.wanted.exclude_newer.clone(),
                record.wanted.routes.clone(),
            )
        };
        let locked: BTreeSet<String> = other.wanted.locked.iter().map(ToString::to_string).collect();
        let meets_lock = locked.is_empty() && self.wanted.locked.is_empty()
            || self.installed.iter().all(|package| locked.contains(package));
        let has_digests = |package| {
            let own = self.sha256.get(package).or(self.wanted.sha256.get(package));
            other.wanted.sha256.get(package).is_none_or(|locked| own == Some(locked))
        };
        terms(self) == terms(other)
            && other.wanted.packages().all(has)
            && meets_lock
            && self.installed.iter().all(has_digests)
    }
}

/// A package manager at work on one environment.
#[async_trait]
pub(super) trait Installer: Send {
    /// The inner error is the resolver's reason why these packages cannot be had together.
    async fn attempt(&mut self, packages: &[Requirement], install: bool) -> Result<Result<(), String>>;
}

impl Builder<'_> {
    /// An environment that is yet to be built. What is built in an image is bound to that image's interpreters.
    pub(super) fn recipe(&self, base: &str, wanted: &Wanted) -> Record {
        let mut base = format!("{base} {}-linux", self.finder.processor().architecture);
        if let Some(machine) = &self.finder.machine {
            let interpreters =
                machine.programs.iter().filter(|(name, _)| name.starts_with("python3") || *name == "node");
            base = format!(
                "{base} {}",
                CacheKey::of(&Vec::from_iter(interpreters.map(|(name, program)| (
                    name,
                    program.path.as_os_str(),
                    program.size
                ))))
            );
        }
        Record { base, wanted: wanted.clone(), ..Record::default() }
    }

    /// The first of these recipes that has been built, or else one that this skill has built and that holds
    /// all of one of them.
    pub(super) fn find(&self, recipes: &[Record]) -> Result<Option<Environment>> {
        let open = |key: &str| {
            let lease = self.environments.cache.get(Shelf::Environments, key)?;
            Ok::<_, Error>(
                lease.and_then(|lease| Some(Environment { record: Record::read(lease.path())?, lease })),
            )
        };
        for recipe in recipes {
            if let Some(environment) = open(&recipe.key())? {
                return self.remember(environment).map(Some);
            }
        }
        if recipes.iter().all(|recipe| recipe.wanted.packages().next().is_none()) {
            return Ok(None);
        }
        let built =
            self.snapshot.map(|snapshot| children(&snapshot.beside("environments"))).unwrap_or_default();
        for key in built.iter().filter_map(|marker| marker.file_name()?.to_str()) {
            if let Some(environment) =
                open(key)?.filter(|found| recipes.iter().any(|recipe| found.record.includes(recipe)))
            {
                return Ok(Some(environment));
            }
        }
        Ok(None)
    }

    /// Marks the environment as this skill's, for [`Builder::find`] and for `gc`.
    fn remember(&self, environment: Environment) -> Result<Environment> {
        if self.shared
            && let Some(snapshot) = self.snapshot
        {
            let marker = snapshot.beside("environments").join(environment.record.key());
            if !marker.exists() {
                write_record(&marker, &())?;
            }
        }
        Ok(environment)
    }

    pub(super) fn check_may_install(&self) -> Result<()> {
        if self.may_install {
            Ok(())
        } else {
            Err(Error::new(ErrorCode::RunnerMissing, "It is not installed yet.", "Run it."))
        }
    }

    /// Waits for any other build of the same packages. Look again after this: it may have made them.
    pub(super) async fn take_turn(&self, wanted: &Wanted) -> Result<std::fs::File> {
        self.check_may_install()?;
        let key = self.recipe("", wanted).key();
        let turn = self
            .environments
            .cache
            .take_turn(&key, || {
                (self.progress)("Waiting for another run that is installing the same packages")
            })
            .await?;
        self.environments.cache.sweep_staging();
        Ok(turn)
    }

    pub(super) fn publish(&self, staged: Staged, record: Record) -> Result<Environment> {
        write_record(&staged.path().join(RECORD), &record)?;
        let lease = self.publish_to(Shelf::Environments, staged, &record.key())?;
        self.remember(Environment { lease, record })
    }

    pub(super) fn publish_to(&self, shelf: Shelf, staged: Staged, key: &str) -> Result<Lease> {
        self.has_grown.store(true, Ordering::Relaxed);
        self.environments.cache.publish(staged, shelf, key)
    }

    /// What this run holds is never removed.
    pub(super) async fn keep_cache_in_bounds(&self) {
        if self.has_grown.load(Ordering::Relaxed) {
            let (cache, mib) = (self.environments.cache.clone(), self.environments.config.limits.cache_mib);
            blocking(move || cache.trim(u64::from(mib) << 20)).await;
        }
    }

    /// One that was built under a lock with digests needs none of its own.
    pub(super) fn lacks_digests(&self, Environment { record, .. }: &Environment) -> bool {
        self.is_for_lock
            && !record.installed.is_empty()
            && record.sha256.is_empty()
            && record.wanted.sha256.is_empty()
    }

    /// Installs all that is required and as much as possible of the rest, and returns what was left out.
    pub(super) async fn settle(
        &self,
        wanted: &Wanted,
        installer: &mut dyn Installer,
    ) -> Result<Vec<(Requirement, String)>> {
        let all: Vec<Requirement> = wanted.packages().cloned().collect();
        let mut names: Vec<&str> = all.iter().map(|package| package.name.as_str()).collect();
        names.dedup();
        (self.progress)(&format!("Installing {}", some_of(&names, 6)));
        let Err(reason) = installer.attempt(&all, true).await? else { return Ok(Vec::new()) };
        let mut kept: Vec<Requirement> = wanted.required.iter().cloned().collect();
        if wanted.optional.is_empty() {
            return Err(unresolved(wanted, &reason));
        }
        if !kept.is_empty() {
            installer.attempt(&kept, false).await?.map_err(|reason| unresolved(wanted, &reason))?;
        }
        let mut left_out = Vec::new();
        for package in &wanted.optional {
            kept.push(package.clone());
            if let Err(reason) = installer.attempt(&kept, false).await? {
                left_out.extend(kept.pop().map(|package| (package, reason)));
            }
        }
        installer.attempt(&kept, true).await?.map_err(|reason| unresolved(wanted, &reason))?;
        Ok(left_out)
    }

    /// Gives a fetching sandbox a download cache, and returns its path there. Hold the lease while it runs. Here it
    /// is shared, and brings the staging folders along; in a remote sandbox it lasts for one step.
    pub(super) fn share_downloads(&self, spec: &mut Spec, tool: &str) -> Result<(String, Option<Lease>)> {
        if self.finder.machine.is_some() {
            return Ok((format!("/tmp/{tool}"), None));
        }
        let build = self.environments.cache.shelf(Shelf::Build);
        spec.mounts.push(Mount::writable(&build, BUILD));
        Ok((format!("{BUILD}/{tool}"), Some(self.environments.cache.hold(&build.join(tool))?)))
    }

    /// A remote sandbox gets only the staging folders that it needs.
    pub(super) fn lend(&self, spec: &mut Spec, folder: &Staged) {
        spec.mounts.extend(
            self.finder.machine.as_ref().map(|_| Mount::writable(folder.path(), self.inside(folder.path()))),
        );
    }

    /// For a program that the finder found.
    pub(super) fn show_program(&self, path: PathBuf, target: &str) -> Mount {
        if self.finder.machine.is_some() { Mount::link(target, path) } else { Mount::read_only(path, target) }
    }

    /// The path of a staged file inside a fetching sandbox.
    pub(super) fn inside(&self, path: &Path) -> String {
        let rest = path.strip_prefix(self.environments.cache.shelf(Shelf::Build)).unwrap_or(path);
        PathBuf::from(BUILD).join(rest).to_string_lossy().into_owned()
    }

    /// Runs one step in a sandbox. The inner result is its output, or what it said when it failed.
    pub(super) async fn step(&self, mut spec: Spec, argv: Vec<String>) -> Result<Result<String, String>> {
        spec.argv = argv;
        spec.private = self.environments.sandboxes.private_paths().into();
        let (messages, listener) = tokio::io::duplex(4096);
        let is_tunnelled = self.finder.machine.is_some() && spec.network == Network::Host;
        let proxy = if is_tunnelled { Some(egress::open_to_all(&mut spec).await?) } else { None };
        let how = Supervision {
            stderr: Some(Box::new(messages)),
            proxy,
            ..Supervision::new(STEP_TIMEOUT, 4 << 20)
        };
        let listen = async {
            let mut lines = BufReader::new(listener).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                if line.starts_with(b"Downloading ") {
                    (self.progress)(&String::from_utf8_lossy(&line));
                }
            }
        };
        let (outcome, ()) =
            tokio::join!(supervise(self.environments.sandboxes.backend()?, &spec, how), listen);
        let outcome = outcome?;
        Ok(match outcome.ending {
            Ending::Exited(0) => Ok(outcome.stdout.text),
            Ending::Exited(_) => Err(last_words(&outcome.stderr.text)),
            other => Err(format!("the step was stopped ({other:?})")),
        })
    }
}

/// The end of a tool's messages, without the credentials in addresses.
pub(super) fn last_words(text: &str) -> String {
    let text = crate::text::without_credentials(text);
    let start = (text.len().saturating_sub(3000)..).find(|at| text.is_char_boundary(*at)).unwrap_or_default();
    text[start..].trim().to_owned()
}

fn unresolved(wanted: &Wanted, reason: &str) -> Error {
    let is_refused = wanted.routes.refused.values().any(|refusal| reason.contains(refusal));
    let usual = if wanted.locked.is_empty() {
        "Correct the package's name or version, or override it with `--with` or under [skills.NAME] in skillcell.toml."
    } else {
        "The versions are held by skillcell.lock. Install the Python that it names, or delete the skill's `environments` there and prepare it again."
    };
    let hint = match wanted.packages().next() {
        Some(package) if is_refused => how_to_define(package.ecosystem),
        _ => advice::on_resolving(reason).unwrap_or_else(|| usual.into()),
    };
    Error::new(ErrorCode::EnvironmentFailed, format!("The packages cannot be installed:\n{reason}"), hint)
}

pub(super) fn failed(tool: &str, said: &str) -> Error {
    Error::new(ErrorCode::EnvironmentFailed, format!("{tool} failed:\n{said}"), advice::on_fetching(said))
}

pub(super) fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}
