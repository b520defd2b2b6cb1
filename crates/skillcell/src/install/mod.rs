//! Gets skills, pins them in `skillcell.lock`, and keeps a folder as the lock has it. It runs nothing of theirs.

mod archive;
mod choice;
mod download;
mod fetch;
mod git;
mod index;
mod listing;
mod lock;
mod marketplace;
mod outside;
mod place;
mod report;
mod source;
mod versions;
mod work;

use std::path::Path;
use std::sync::Arc;

use skillcell_format::{FileIndex, fold};

use self::fetch::Fetched;
pub(crate) use self::listing::is_debris;
use self::place::{Place, Presence, Site};
pub use self::report::{AvailableSkill, InstallReport, InstallStatus, ListDiff, VersionDiff};
pub(crate) use self::source::is_safe_name;
pub(crate) use self::versions::{Built, hold_to_lock, is_in_lock, record_in_lock};
use self::work::Work;
use crate::cache::Cache;
use crate::check::Checker;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::principal::Principal;
use crate::task::blocking;

/// What to add.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AddRequest {
    source: String,
    reference: Option<String>,
    path: String,
    skills: Vec<String>,
    all: bool,
}

impl AddRequest {
    /// From `owner/repo`, a git URL, a folder, an archive or its URL, or a site with an index of skills.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    /// At this branch, tag or commit.
    pub fn reference(self, reference: impl Into<String>) -> Self {
        Self { reference: Some(reference.into()), ..self }
    }

    /// From this folder of the source.
    pub fn path(self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self }
    }

    /// Chooses a skill, by its name or folder. A source with only one needs no choice.
    pub fn skill(mut self, skill: impl Into<String>) -> Self {
        self.skills.push(skill.into());
        self
    }

    /// Chooses every skill.
    pub fn all(self) -> Self {
        Self { all: true, ..self }
    }
}

/// Changes the project's `.agents/skills` and its `skillcell.lock`, whatever roots the runtime has.
///
/// A call that deals with several skills goes on after one fails, and gives each its own `error`. Edited
/// files are never replaced or removed, unless [`Installer::force`] is set.
#[derive(Clone)]
#[must_use]
pub struct Installer {
    host: Arc<Host>,
    cache: Cache,
    checker: Arc<Checker>,
    who: Principal,
    global: bool,
    force: bool,
    progress: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Installer {
    pub(crate) fn new(foundation: &Foundation, checker: Arc<Checker>, who: Principal) -> Self {
        let Foundation { host, cache, .. } = foundation.clone();
        Self { host, cache, checker, who, global: false, force: false, progress: Arc::new(|_| {}) }
    }

    /// Works on the user's own `~/.agents/skills`.
    pub fn global(self, global: bool) -> Self {
        Self { global, ..self }
    }

    /// Replaces and removes edited skills too, keeping a copy in the state folder.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Hears each step, in words for a person.
    pub fn on_progress(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// The skills that a source holds, and the plugins that its marketplace has in other repositories. Installs nothing.
    pub async fn available(&self, request: AddRequest) -> Result<Vec<AvailableSkill>> {
        let installer = self.clone();
        blocking(move || request.available(&installer, &*installer.progress)).await
    }

    /// Installs and pins the chosen skills. If one of them is refused, none is installed.
    pub async fn add(&self, request: AddRequest) -> Result<Vec<InstallReport>> {
        self.with_work(move |work| {
            let (chosen, mut all_ready) = (request.choose(work.installer, work.progress)?, Vec::new());
            for (fetched, offer) in
                chosen.iter().flat_map(|(fetched, offers)| offers.iter().map(move |offer| (fetched, offer)))
            {
                let source = work.spelling(&fetched.source);
                let name = work.place.key(&offer.name).unwrap_or(offer.name.clone());
                let mut ready = work.stage(fetched, offer, &name, source.clone(), None)?;
                if all_ready.iter().any(|earlier: &work::Ready| fold(&earlier.report.name) == fold(&name)) {
                    return Err(Error::arguments(
                        format!("Two of them have a skill `{name}`."),
                        "Add one at a time.",
                    ));
                }
                let other = work
                    .place
                    .lock
                    .skills
                    .get(&name)
                    .filter(|entry| entry.source != source && ready.report.digest != entry.digest);
                if !work.installer.force
                    && let Some(other) = other
                {
                    let message = format!("Another `{name}` is installed already, from {}.", other.source);
                    return Err(Error::arguments(
                        message,
                        "Remove it first, or pass `--force` to replace it.",
                    ));
                }
                work.clear(&mut ready)?;
                all_ready.push(ready);
            }
            all_ready.into_iter().map(|ready| work.commit(ready, None)).collect()
        })
        .await
    }

    /// Installs what the lock pins. An entry with no digest is fetched and pinned.
    pub async fn sync(&self) -> Result<Vec<InstallReport>> {
        self.follow_lock(false).await
    }

    /// The same, but an entry with no digest is an error, and so is a missing lock.
    pub async fn sync_frozen(&self) -> Result<Vec<InstallReport>> {
        self.follow_lock(true).await
    }

    async fn follow_lock(&self, frozen: bool) -> Result<Vec<InstallReport>> {
        self.with_work(move |work| {
            if frozen {
                require_lock(&work.place)?;
            }
            let reports = work.each(&[], |work, name, entry| {
                match (&entry.digest, work.place.presence(name)) {
                    (None, _) if frozen => return Err(unpinned(name)),
                    (Some(digest), Presence::Present(Some(files))) if files.digest().as_str() == digest => {
                        return work
                            .place
                            .adopt(name, entry.clone(), &files)
                            .map(|()| work.report(name, InstallStatus::Unchanged));
                    }
                    _ => {}
                }
                let mut ready = work.fetch_locked(name, entry, true)?;
                if entry.digest.is_some() && ready.report.digest != entry.digest {
                    let message = format!(
                        "{} does not give the `{name}` that the lock pins, so it was not installed.",
                        entry.source
                    );
                    return Err(Error::new(
                        ErrorCode::DigestMismatch,
                        message,
                        format!(
                            "Its source has changed. To see how, run `skillcell update --dry-run {}`.",
                            crate::text::quote(name)
                        ),
                    ));
                }
                work.clear(&mut ready)?;
                work.commit(ready, Some(entry).filter(|entry| entry.digest.is_some()))
            })?;
            Ok([reports, work.prune()?].concat())
        })
        .await
    }

    /// Brings these skills, or with none all, to what their sources have now.
    pub async fn update(&self, skills: Vec<String>) -> Result<Vec<InstallReport>> {
        self.follow_sources(skills, false).await
    }

    /// Says what [`Installer::update`] would change.
    pub async fn preview_update(&self, skills: Vec<String>) -> Result<Vec<InstallReport>> {
        self.follow_sources(skills, true).await
    }

    async fn follow_sources(&self, skills: Vec<String>, dry_run: bool) -> Result<Vec<InstallReport>> {
        self.with_work(move |work| {
            work.each(&skills, |work, name, entry| {
                let mut ready = work.fetch_locked(name, entry, false)?;
                work.clear(&mut ready)?;
                // The lock does not churn for commits that left the skill as it was.
                let pinned = Some(entry).filter(|entry| {
                    entry.digest == ready.report.digest && ready.report.status != InstallStatus::Updated
                });
                match ready.report.status {
                    _ if !dry_run => work.commit(ready, pinned),
                    InstallStatus::Unchanged => Ok(ready.report),
                    _ => Ok(InstallReport { status: InstallStatus::Outdated, ..ready.report }),
                }
            })
        })
        .await
    }

    /// Removes these skills and their entries. Their grants and secrets stay.
    pub async fn remove(&self, skills: Vec<String>) -> Result<Vec<InstallReport>> {
        if skills.is_empty() {
            return Ok(Vec::new());
        }
        self.with_work(move |work| {
            work.each(&skills, |work, name, _| {
                let mut report = work.report(name, InstallStatus::Removed);
                let own_files = work.place.has_users_files(name).then(|| {
                    Error::new(
                        ErrorCode::LocalChanges,
                        format!(
                            "{} holds files of yours, such as a .env, so it was left alone.",
                            report.path
                        ),
                        "Move that elsewhere, or pass `--force`, which keeps a copy.",
                    )
                });
                match work.edits(name).map(|(error, _)| error).or(own_files) {
                    Some(error) if !work.installer.force => return Err(error),
                    Some(_) => report
                        .notes
                        .push(format!("What was there is kept in {}.", work.place.keep(name)?.display())),
                    None => {}
                }
                work.place.remove(name).map(|()| report)
            })
        })
        .await
    }

    /// Compares every file with the lock. A skill that is not in the lock is listed, and is no error.
    pub async fn verify(&self) -> Result<Vec<InstallReport>> {
        self.with_work(move |work| {
            require_lock(&work.place)?;
            let mut reports = work.each(&[], |work, name, entry| {
                let sync = "Run `skillcell sync`; if you have edited it, `--force` keeps a copy.";
                match (&entry.digest, work.place.presence(name)) {
                    (None, _) => Err(unpinned(name)),
                    (Some(digest), Presence::Present(Some(files))) if files.digest().as_str() == digest => {
                        Ok(work.report(name, InstallStatus::Unchanged))
                    }
                    (_, Presence::Present(_)) if work.edits(name).is_none() => {
                        let error = Error::new(
                            ErrorCode::DigestMismatch,
                            format!("`{name}` is another version than the lock pins."),
                            "Run `skillcell sync`.",
                        );
                        Ok(InstallReport { error: Some(error), ..work.report(name, InstallStatus::Outdated) })
                    }
                    (_, Presence::Present(_)) => Err(Error::new(
                        ErrorCode::LocalChanges,
                        format!("`{name}` differs from what the lock pins."),
                        sync,
                    )),
                    (_, Presence::Absent) => {
                        let error = Error::new(
                            ErrorCode::SkillNotFound,
                            format!("`{name}` is not installed."),
                            "Run `skillcell sync`.",
                        );
                        Ok(InstallReport { error: Some(error), ..work.report(name, InstallStatus::Missing) })
                    }
                }
            })?;
            reports.extend(work.unlocked().iter().map(|name| work.report(name, InstallStatus::Unlocked)));
            Ok(reports)
        })
        .await
    }

    async fn with_work(
        &self,
        step: impl FnOnce(&mut Work<'_>) -> Result<Vec<InstallReport>> + Send + 'static,
    ) -> Result<Vec<InstallReport>> {
        let installer = self.clone();
        blocking(move || {
            let host = &installer.host;
            let place = Place::take(host, Site::find(host, installer.global)?)?;
            step(&mut Work { installer: &installer, place, progress: &*installer.progress, last: None })
        })
        .await
    }
}

/// Writes the only skill of an archive to the new folder `to`, and returns its name and files. Blocks.
pub(crate) fn unpack(cache: &Cache, archive: &Path, to: &Path) -> Result<(String, FileIndex)> {
    let fetched = Fetched::unpack(cache, archive)?;
    let several = |error: Error| {
        if error.code == ErrorCode::InvalidArguments {
            Error::new(ErrorCode::InvalidArchive, error.message, "Upload one skill at a time.")
        } else {
            error
        }
    };
    let offer = fetched.choose(&[], false).map_err(several)?.remove(0);
    fetched.write_alone(&offer, to, &mut Vec::new()).map(|files| (offer.name, files))
}

fn require_lock(place: &Place) -> Result<()> {
    let path = &place.site.lock_path;
    if path.exists() {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::InvalidConfig,
        format!("There is no {}.", path.display()),
        "`skillcell add SOURCE` makes one; `--global` means the user's own.",
    ))
}

fn unpinned(name: &str) -> Error {
    Error::new(
        ErrorCode::InvalidConfig,
        format!("The lock has no digest for `{name}`."),
        "Run `skillcell sync` without `--frozen`, and commit the lock.",
    )
}
