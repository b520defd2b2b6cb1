//! The steps that adding, syncing and updating share, on a place that is held. All of it blocks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcell_format::{FileIndex, fold};

use super::Installer;
use super::fetch::{Fetched, Offer};
use super::lock::Entry;
use super::place::{Place, Presence};
use super::report::{InstallReport, InstallStatus, VersionDiff};
use super::source::{Kind, Source};
use crate::catalog::Skill;
use crate::error::{Error, ErrorCode, Result};
use crate::text::without_credentials;

/// One command of the installer, at work on one folder of skills.
pub(super) struct Work<'a> {
    pub installer: &'a Installer,
    pub place: Place,
    pub progress: &'a dyn Fn(&str),
    /// The last source that was opened, and at which commit, as several skills often share one.
    pub last: Option<(Source, Option<String>, Fetched<'a>)>,
}

/// A new version in a work folder, not swapped in yet.
pub(super) struct Ready {
    job: PathBuf,
    entry: Entry,
    files: FileIndex,
    /// Whether what is installed has edits that a copy is kept of.
    is_forced: bool,
    pub report: InstallReport,
}

impl<'a> Work<'a> {
    pub fn report(&self, name: &str, status: InstallStatus) -> InstallReport {
        let entry = self.place.lock.skills.get(name);
        InstallReport {
            name: name.into(),
            status,
            path: self.place.folder(name).to_string_lossy().into(),
            source: entry.map(|entry| entry.source.clone()),
            commit: entry.and_then(|entry| entry.commit.clone()),
            digest: entry.and_then(|entry| entry.digest.clone()),
            changes: None,
            needs: None,
            notes: Vec::new(),
            error: None,
        }
    }

    /// The fault in replacing or removing what is installed, if that would lose something.
    pub fn edits(&self, name: &str) -> Option<(Error, Option<VersionDiff>)> {
        let Presence::Present(files) = self.place.presence(name) else { return None };
        let (entry, last) = (self.place.lock.skills.get(name), self.place.last_installed(name));
        let is_pinned = |files: &FileIndex| {
            entry.is_some_and(|entry| entry.digest.as_deref() == Some(files.digest().as_str()))
        };
        if files.as_ref().is_some_and(|files| is_pinned(files) || Some(files) == last.as_ref()) {
            return None;
        }
        let what = if entry.is_some() {
            "differs from what was installed"
        } else {
            "is there already, and is not in the lock"
        };
        let hint = "Move your changes elsewhere; or pass `--force`, which keeps a copy of them in skillcell's state folder.";
        let error = Error::new(
            ErrorCode::LocalChanges,
            format!("{} {what}, so it was left alone.", self.place.folder(name).display()),
            hint,
        );
        Some((error, last.zip(files).map(|(last, files)| VersionDiff::of_files(&last, &files))))
    }

    /// Gets a locked skill anew: as it is pinned, or as its source has it now.
    pub fn fetch_locked(&mut self, name: &str, entry: &Entry, as_pinned: bool) -> Result<Ready> {
        let mut source =
            Source { reference: entry.reference.clone(), ..Source::new(entry.kind, &entry.source) };
        if matches!(entry.kind, Kind::Folder | Kind::Archive) && !source.is_web() {
            source.location = self.place.site.top.join(&entry.source).to_string_lossy().into();
        }
        let commit = if as_pinned { entry.commit.clone() } else { None };
        let (source, commit, fetched) =
            match self.last.take().filter(|last| (&last.0, &last.1) == (&source, &commit)) {
                Some(last) => last,
                None => (
                    source.clone(),
                    commit.clone(),
                    Fetched::open(self.installer, source, commit.as_deref(), self.progress)?,
                ),
            };
        let offers = fetched.offers()?;
        // It may have moved, as it does in an archive whose top folder has the version in its name.
        let is_named = |offer: &&Offer| fold(&offer.name) == fold(name);
        let in_place = |offer: &&Offer| offer.path == entry.path;
        let offer = offers
            .iter()
            .filter(is_named)
            .find(in_place)
            .or(offers.iter().find(is_named))
            .or(offers.iter().find(|offer| !entry.path.is_empty() && in_place(offer)));
        let gone = || {
            Error::new(
                ErrorCode::SkillNotFound,
                format!("{} no longer holds `{name}`.", entry.source),
                "Remove it, or add it from where it is now.",
            )
        };
        let ready = offer.ok_or_else(gone).and_then(|offer| {
            self.stage(
                &fetched,
                offer,
                name,
                entry.source.clone(),
                entry.digest.as_deref().filter(|_| as_pinned),
            )
        });
        self.last = Some((source, commit, fetched));
        ready
    }

    /// How a source is written in the lock.
    pub fn spelling(&self, source: &Source) -> String {
        let (path, top) = (Path::new(&source.location), &self.place.site.top);
        let real = match path.canonicalize() {
            Ok(real) if path.is_absolute() => real,
            _ => return without_credentials(&source.location),
        };
        // A teammate may have a neighbour of the project in the same place, but nothing further away.
        let near = top
            .parent()
            .filter(|parent| parent.parent().is_some())
            .and_then(|parent| real.strip_prefix(parent).ok());
        let relative = real
            .strip_prefix(top)
            .ok()
            .map(|inside| Path::new(".").join(inside))
            .or(near.map(|near| Path::new("..").join(near)));
        relative.unwrap_or(real).to_string_lossy().into()
    }

    /// A digest that is `pinned` may be from a release that brought nothing from outside a skill's folder.
    pub fn stage(
        &self,
        fetched: &Fetched<'_>,
        offer: &Offer,
        name: &str,
        source: String,
        pinned: Option<&str>,
    ) -> Result<Ready> {
        let (from, skills) = (
            crate::disk::follow(&Path::new(&fetched.source.location).join(&offer.path)).end,
            &self.place.site.skills,
        );
        if fetched.source.kind == Kind::Folder && (from.starts_with(skills) || skills.starts_with(&from)) {
            let message = format!(
                "{} cannot be a source for {}, as one lies in the other.",
                from.display(),
                skills.display()
            );
            return Err(Error::arguments(
                message,
                "A skill in .agents/skills works without being added, and `--skills` names one elsewhere.",
            ));
        }
        (self.progress)(&format!("Unpacking {name}"));
        let (job, mut notes) = (self.place.start()?, Vec::new());
        let mut files = fetched.write_alone(offer, &job.join("new"), &mut notes)?;
        if pinned != Some(files.digest().as_str()) {
            files = fetched.add_outside(offer, &job.join("new"), &mut notes)?.unwrap_or(files);
        }
        let digest = Some(files.digest().to_string());
        let needs_of = |skill: &Skill| self.installer.checker.report(&self.installer.who, skill);
        let skill = Skill::at(&job.join("new"), name)?;
        if fetched.source.kind == Kind::Index && fold(&skill.name) != fold(name) {
            return Err(super::listing::invalid(format_args!(
                "the index calls it `{name}`, and its manifest `{}`",
                skill.name
            )));
        }
        let needs = needs_of(&skill)?;
        let earlier = self.place.lock.skills.get(name);
        let mut entry = Entry {
            kind: fetched.source.kind,
            source,
            reference: fetched.source.reference.clone(),
            path: offer.path.clone(),
            commit: fetched.commit.clone(),
            environments: earlier.map(|earlier| earlier.environments.clone()).unwrap_or_default(),
            programs: earlier.map(|earlier| earlier.programs.clone()).unwrap_or_default(),
            digest,
        };
        let runs = |top: PathBuf| {
            files
                .0
                .keys()
                .map(move |path| top.join(path).symlink_metadata().is_ok_and(|file| file.mode() & 0o100 != 0))
        };
        let (status, changes) = match self.place.presence(name) {
            Presence::Absent => (InstallStatus::Installed, None),
            Presence::Present(Some(old))
                if old == files && runs(job.join("new")).eq(runs(self.place.folder(name))) =>
            {
                (InstallStatus::Unchanged, None)
            }
            Presence::Present(old) => {
                let had = Skill::at(&self.place.folder(name), name)
                    .and_then(|old| needs_of(&old))
                    .unwrap_or_default();
                (
                    InstallStatus::Updated,
                    Some(VersionDiff::of_files(&old.unwrap_or_default(), &files).with_needs(&had, &needs)),
                )
            }
        };
        let has_same_packages =
            changes.as_ref().is_some_and(|changes| changes.packages == Default::default());
        if earlier.is_some_and(|earlier| earlier.digest != entry.digest)
            && !has_same_packages
            && !std::mem::take(&mut entry.environments).is_empty()
        {
            notes.push(format!(
                "The pinned package versions of `{name}` no longer apply; `skillcell prepare` pins new ones."
            ));
        }
        if let Some(earlier) = earlier
            .filter(|earlier| (&earlier.source, &earlier.reference) != (&entry.source, &entry.reference))
        {
            let shown = |entry: &Entry| {
                [Some(&*entry.source), entry.reference.as_deref()]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("#")
            };
            notes.push(format!("`{name}` now follows {}, in place of {}.", shown(&entry), shown(earlier)));
        }
        let (source, commit, digest) =
            (Some(entry.source.clone()), entry.commit.clone(), entry.digest.clone());
        let report = InstallReport {
            source,
            commit,
            digest,
            changes,
            needs: Some(needs),
            notes,
            ..self.report(name, status)
        };
        Ok(Ready { job, entry, files, is_forced: false, report })
    }

    /// Looks at the installed files as late as it can, since fetching takes time.
    pub fn clear(&self, ready: &mut Ready) -> Result<()> {
        let edits = if ready.report.status == InstallStatus::Unchanged {
            None
        } else {
            self.edits(&ready.report.name)
        };
        match edits {
            Some((error, _)) if !self.installer.force => return Err(error),
            edits => ready.is_forced = edits.is_some(),
        }
        Ok(())
    }

    /// `pinned` is the entry to keep in place of the new one.
    pub fn commit(
        &mut self,
        Ready { job, entry, files, is_forced, mut report }: Ready,
        pinned: Option<&Entry>,
    ) -> Result<InstallReport> {
        let entry = pinned.cloned().unwrap_or(entry);
        (report.commit, report.digest) = (entry.commit.clone(), entry.digest.clone());
        if is_forced {
            report
                .notes
                .push(format!("What was there is kept in {}.", self.place.keep(&report.name)?.display()));
        }
        match report.status {
            InstallStatus::Unchanged => self.place.adopt(&report.name, entry, &files)?,
            _ => self.place.swap_in(&job, &report.name, &entry)?,
        }
        Ok(report)
    }

    /// The folders that the lock does not name.
    pub fn unlocked(&self) -> Vec<String> {
        let folders =
            crate::disk::children(&self.place.site.skills).into_iter().filter(|folder| folder.is_dir());
        let mut names: Vec<String> =
            folders.filter_map(|folder| folder.file_name()?.to_str().map(Into::into)).collect();
        names.retain(|name| !self.place.lock.skills.contains_key(name));
        names.sort();
        names
    }

    /// Removes what we installed and the lock has since dropped, unless it holds anything of the user's.
    pub fn prune(&mut self) -> Result<Vec<InstallReport>> {
        let mut reports = Vec::new();
        if !self.place.site.lock_path.exists() {
            return Ok(reports);
        }
        for name in self.unlocked() {
            if self.place.last_installed(&name).is_some() {
                let is_ours = self.edits(&name).is_none() && !self.place.has_users_files(&name);
                reports.push(
                    self.report(
                        &name,
                        if is_ours { InstallStatus::Removed } else { InstallStatus::Unlocked },
                    ),
                );
                is_ours.then(|| self.place.remove(&name)).transpose()?;
            }
        }
        Ok(reports)
    }

    /// Goes on after one skill's failure. With no names, it takes all.
    pub fn each(
        &mut self,
        names: &[String],
        step: impl Fn(&mut Self, &str, &Entry) -> Result<InstallReport>,
    ) -> Result<Vec<InstallReport>> {
        let key = |name: &String| {
            self.place.key(name).ok_or_else(|| {
                let hint = crate::text::nearest(
                    name,
                    self.place.lock.skills.keys().map(String::as_str),
                    "It is empty; `--global` means the user's own skills.",
                );
                Error::new(
                    ErrorCode::SkillNotFound,
                    format!("`{name}` is not in {}.", self.place.site.lock_path.display()),
                    hint,
                )
            })
        };
        let chosen = names.iter().map(key).collect::<Result<Vec<_>>>()?;
        let mut entries: Vec<(String, Entry)> = self
            .place
            .lock
            .skills
            .clone()
            .into_iter()
            .filter(|(name, _)| names.is_empty() || chosen.contains(name))
            .collect();
        entries.sort_by_key(|(_, entry)| (entry.source.clone(), entry.commit.clone()));
        let mut reports = Vec::new();
        for (name, entry) in entries {
            reports.push(step(self, &name, &entry).unwrap_or_else(|error| {
                let (status, edits) = if error.code == ErrorCode::LocalChanges {
                    (InstallStatus::Modified, self.edits(&name))
                } else {
                    (InstallStatus::Failed, None)
                };
                InstallReport {
                    changes: edits.and_then(|(_, changes)| changes),
                    error: Some(error),
                    ..self.report(&name, status)
                }
            }));
        }
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(reports)
    }
}
