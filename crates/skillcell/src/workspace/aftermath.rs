//! The walk after a run. It finds the changed files, and sets aside new protected paths.
//!
//! It follows the survey's choices, so a script cannot hide a folder by ignoring it. In a user's own folder it has no
//! limit, so a script cannot hide one among many either.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use skillcell_sandbox::{HOME, Shield};
use skillcell_tree::{Budget, Entry, Folder, Kind, Trail, Walk, is_gone, walk_in_parallel};

use super::names::{Names, open_up};
use super::scope::{Scope, Subfolder, is_unlisted};
use super::search::{is_git_directory, stamp_of, threads};
use super::set_aside::{is_plain_git, renew_if_plain, set_aside};
use super::shields::abridged;
use super::shortlist::Shortlist;
use super::survey::{Seen, Survey};
use super::worktree::Links;
use super::{Blame, Workspace};
use crate::disk::follow;
use crate::records::{FileChange, FileChangeKind};
use crate::stamp::Stamp;
use crate::task::locked;

/// How many changed files, and how many paths that were set aside, a result lists.
const MAX_LISTED: usize = 200;
const MAX_MANAGED_FOLDERS: usize = 100_000;

/// What a run has done to its workspace.
pub(crate) struct Aftermath {
    pub files: Vec<FileChange>,
    pub files_truncated: bool,
    pub set_aside: Vec<String>,
    pub notes: Vec<String>,
    /// Whether every folder could be searched.
    pub is_whole: bool,
}

impl Default for Aftermath {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            files_truncated: false,
            set_aside: Vec::new(),
            notes: Vec::new(),
            is_whole: true,
        }
    }
}

impl Aftermath {
    /// What is set aside goes to the folder `keep`.
    pub fn of(workspace: &Workspace, before: &Survey, keep: &Path, blame: &Blame) -> Self {
        Self::with_suspects(workspace, before, keep, blame, &[])
    }

    /// `suspects` were git's settings a moment ago. They count even if their folders no longer look like git's.
    pub(super) fn with_suspects(
        workspace: &Workspace,
        before: &Survey,
        keep: &Path,
        blame: &Blame,
        suspects: &[PathBuf],
    ) -> Self {
        let folders = if workspace.is_managed() { MAX_MANAGED_FOLDERS } else { usize::MAX };
        let inspection = Inspection {
            workspace,
            before,
            keep,
            blame,
            links: if workspace.is_managed() { Links::default() } else { Links::of(workspace) },
            folders: Budget::new(folders, "the workspace has too many folders"),
            changes: Shortlist::new(MAX_LISTED).into(),
            planted: Shortlist::new(MAX_LISTED).into(),
            missed: Mutex::default(),
        };
        if let Err(cause) = inspection.walk() {
            inspection.miss(&Trail::TOP, &cause);
        }
        for path in suspects {
            if let Err(cause) = inspection.clear_suspect(path) {
                inspection.miss(&Trail::of(path), &cause);
            }
        }
        inspection.sum_up(&inspection.clear_routes())
    }

    /// Adds what became of a granted folder. `files` stays the workspace's own, so its changes are a note.
    pub fn add_granted(&mut self, folder: &Path, there: Self) {
        let changed = Vec::from_iter(there.files.into_iter().map(|file| file.path));
        let leads_to_sandbox =
            |path: &&String| folder.join(path).read_link().is_ok_and(|to| to.starts_with(HOME));
        if let Some(link) = changed.iter().find(leads_to_sandbox) {
            let link = folder.join(link);
            self.notes.push(format!(
                "The link {} leads to {HOME}, which is the home only in a sandbox. Outside it is broken.",
                link.display()
            ));
        }
        if !changed.is_empty() {
            self.notes.push(format!(
                "In {}, it changed {}.",
                folder.display(),
                crate::text::some_of(&changed, 10)
            ));
        }
        self.set_aside
            .extend(there.set_aside.iter().map(|path| folder.join(path).to_string_lossy().into_owned()));
        self.notes.extend(there.notes.iter().map(|note| format!("In {}: {note}", folder.display())));
    }
}

/// One walk after a run, with what it has found so far.
struct Inspection<'a> {
    workspace: &'a Workspace,
    before: &'a Survey,
    keep: &'a Path,
    blame: &'a Blame,
    /// As they were before anything was set aside.
    links: Links,
    folders: Budget,
    /// With their sizes.
    changes: Mutex<Shortlist<(FileChangeKind, u64)>>,
    /// With what became of each.
    planted: Mutex<Shortlist<String>>,
    /// A note on the first folder that could not be searched.
    missed: Mutex<Option<String>>,
}

impl Inspection<'_> {
    fn walk(&self) -> io::Result<()> {
        let walk = Walk::new(Folder::open(&self.workspace.root)?, Scope::default());
        walk_in_parallel(walk, threads(), |trail, folder, scope| {
            let below = folder.and_then(|folder| self.visit(trail, folder, &scope));
            Ok(below.inspect_err(|cause| self.miss(trail, cause)).unwrap_or_default())
        })
    }

    fn miss(&self, trail: &Trail, cause: &io::Error) {
        if is_gone(cause) {
            return;
        }
        let sought = if self.workspace.is_managed() { "changes" } else { "changes or new protected paths" };
        locked(&self.missed).get_or_insert_with(|| {
            format!("`./{}` could not be searched for {sought}: {cause}.", abridged(trail))
        });
    }

    fn visit(&self, trail: &Trail, folder: &Folder, scope: &Scope) -> io::Result<Vec<(Trail, Scope)>> {
        let old = self.before.seen(trail);
        if old.is_none() && self.before.folders.contains_key(trail) {
            return Ok(Vec::new());
        }
        let scope = old.map_or(scope, |old| &old.scope);
        let stamp = Stamp::of_status(&folder.own_status()?);
        let mut comparison = Comparison::new(self, trail, folder, old, scope);
        let names = match old {
            Some(old) if old.stamp == Some(stamp) => {
                comparison.compare_old_files();
                old.names.clone()
            }
            _ => {
                open_up(folder)?;
                Arc::new(self.read(&mut comparison, old)?)
            }
        };
        Ok(self.folders_to_visit(trail, scope, &names))
    }

    /// For a folder whose names may have changed. What it sets aside is left out.
    fn read(&self, comparison: &mut Comparison<'_>, old: Option<&Seen>) -> io::Result<Names> {
        let Comparison { trail, folder, .. } = *comparison;
        let mut names = Names::read(folder, !self.workspace.is_managed(), &self.folders, |entry| {
            comparison.compare(&entry.name);
            Ok(())
        })?;
        let is_git = is_git_directory(trail, &names, self.before);
        names.notable.retain(|entry| {
            let is_planted = self.is_planted(trail, folder, entry, is_git);
            if is_planted {
                self.set_aside(folder, &trail.join(&entry.name));
            } else if entry.kind != Kind::Folder {
                comparison.compare(&entry.name);
            }
            !is_planted
        });
        comparison.note_the_rest_as_deleted();
        if names.is_cut {
            self.miss(trail, &io::Error::other("it has too many folders"));
        } else if let Some(old) = old {
            let present: HashSet<&OsStr> = names.folders().collect();
            for name in old.names.folders().filter(|name| !present.contains(name)) {
                self.before.each_file_under(trail.join(name), |file, _| {
                    self.note(&file, FileChangeKind::Deleted, 0)
                });
            }
        }
        Ok(names)
    }

    fn is_planted(&self, trail: &Trail, folder: &Folder, entry: &Entry, is_git: bool) -> bool {
        let Some(protection) = &self.workspace.protection else { return false };
        let trail = trail.join(&entry.name);
        let is_new = protection.shield(&entry.name, entry.kind == Kind::Folder, is_git)
            == Some(Shield::ReadOnly)
            && self.before.shields.on(&trail).is_none();
        let is_planted = match self.blame {
            Blame::Run => is_new && !is_plain_git(folder, entry),
            _ => is_new && self.blame.covers(&trail.to_path()) && !renew_if_plain(folder, entry),
        };
        is_planted && !self.links.renew(folder, &self.workspace.root.join(trail.to_path()))
    }

    fn clear_suspect(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = Folder::open(&self.workspace.root)?.parent_of(path)?;
        let Some(status) = parent.status(name)? else { return Ok(()) };
        let (above, entry) = (path.parent().unwrap_or(path), Entry { name: name.into(), kind: status.kind });
        if self.is_planted(&Trail::of(above), &parent, &entry, true) {
            self.set_aside(&parent, &Trail::of(path));
        }
        Ok(())
    }

    /// What was protected cannot have changed, and what the survey had no room for cannot be compared.
    fn folders_to_visit(&self, trail: &Trail, scope: &Scope, names: &Names) -> Vec<(Trail, Scope)> {
        let is_in_git_directory = is_git_directory(trail, names, self.before);
        let was_cut = self.before.seen(trail).is_some_and(|old| old.names.is_cut);
        let scope_of = |below: &Trail| match self.before.folders.get(below) {
            _ if self.before.shields.on(below).is_some() => None,
            Some(seen) => Some(seen.as_ref()?.scope.clone()),
            None if was_cut => None,
            None if self.workspace.is_managed() => (!is_unlisted(below.name())).then(Scope::default),
            None => {
                let folder = Subfolder { trail: below, is_in_git_directory, is_protected: false };
                scope.below(&self.workspace.root, &folder, &self.before.remembered)
            }
        };
        let folders = names.folders().map(|name| trail.join(name));
        folders.filter_map(|below| scope_of(&below).map(|scope| (below, scope))).collect()
    }

    /// Sets aside the first new step on the way to each watched path, since the rest may be the user's own files.
    /// Returns those steps.
    fn clear_routes(&self) -> Vec<Trail> {
        let (shields, mut cleared) = (&self.before.shields, Vec::new());
        for (path, shield) in &shields.watched {
            let mut steps = shields.steps(follow(path), *shield).into_iter().map(|(step, _)| step);
            let Some(step) =
                steps.find(|step| shields.over(step).is_none() && self.blame.covers(&step.to_path()))
            else {
                continue;
            };
            match Folder::open(&self.workspace.root).and_then(|top| Ok(top.parent_of(&step.to_path())?.0)) {
                Ok(parent) => self.set_aside(&parent, &step),
                Err(cause) => self.miss(&step, &cause),
            }
            cleared.push(step);
        }
        cleared
    }

    fn set_aside(&self, parent: &Folder, trail: &Trail) {
        let fate = match set_aside(parent, trail, self.keep) {
            Ok(kept) => format!(". It was set aside, as {kept}."),
            Err(cause) => {
                self.miss(trail, &cause);
                format!(", and it could not be set aside ({cause}). Inspect it.")
            }
        };
        let when = if matches!(self.blame, Blame::Run) { "appeared during the run" } else { "the cell made" };
        let note = format!("`{}` is a protected path that {when}{fate}", abridged(trail));
        locked(&self.planted).add(0, trail, note);
    }

    fn note(&self, file: &Trail, change: FileChangeKind, size: u64) {
        if self.before.shields.on(file).is_none() {
            locked(&self.changes).add(0, file, (change, size));
        }
    }

    fn sum_up(&self, cleared: &[Trail]) -> Aftermath {
        let changes = std::mem::replace(&mut *locked(&self.changes), Shortlist::new(0));
        let planted = std::mem::replace(&mut *locked(&self.planted), Shortlist::new(0));
        let (missed, unlisted) = (locked(&self.missed).take(), planted.left_out);
        let files_truncated = self.before.is_partial || missed.is_some() || changes.left_out > 0;
        let (set_aside, mut notes): (Vec<_>, Vec<_>) = planted.into_items().unzip();
        if unlisted > 0 {
            notes
                .push(format!("{unlisted} more protected paths were set aside, in {}.", self.keep.display()));
        }
        if self.before.is_partial {
            notes.push(
                "The workspace has too many files to compare them all, so some changes may not be listed."
                    .into(),
            );
        }
        let is_whole = missed.is_none();
        notes.extend(missed);
        let cleared: Vec<_> = cleared.iter().map(Trail::to_path).collect();
        let files = changes
            .into_items()
            .filter(|(path, _)| !cleared.iter().any(|gone| Path::new(path).starts_with(gone)))
            .map(|(path, (change, size))| FileChange { path, size, change });
        Aftermath { files: files.collect(), files_truncated, set_aside, notes, is_whole }
    }
}

/// The files of one folder, beside those that it had.
struct Comparison<'a> {
    inspection: &'a Inspection<'a>,
    trail: &'a Trail,
    folder: &'a Folder,
    /// `None` if they are not compared.
    old: Option<&'a [(OsString, Stamp)]>,
    /// For each old one.
    is_present: Vec<bool>,
}

impl<'a> Comparison<'a> {
    fn new(
        inspection: &'a Inspection<'a>,
        trail: &'a Trail,
        folder: &'a Folder,
        seen: Option<&'a Seen>,
        scope: &Scope,
    ) -> Self {
        let old = match seen {
            Some(seen) => seen.files.as_deref(),
            None if scope.is_ignored => None,
            None => Some(&[][..]),
        };
        Self { inspection, trail, folder, old, is_present: vec![false; old.map_or(0, <[_]>::len)] }
    }

    /// For a folder that has the same names as before.
    fn compare_old_files(&self) {
        for (name, was) in self.old.unwrap_or_default() {
            match stamp_of(self.folder, name) {
                Some(now) if now != *was => self.note(name, FileChangeKind::Modified, now.size),
                _ => {}
            }
        }
    }

    fn compare(&mut self, name: &OsStr) {
        let Some(old) = self.old else { return };
        let Some(now) = stamp_of(self.folder, name) else { return };
        match old.binary_search_by(|(old, _)| old.as_os_str().cmp(name)) {
            Ok(at) => {
                self.is_present[at] = true;
                if old[at].1 != now {
                    self.note(name, FileChangeKind::Modified, now.size);
                }
            }
            Err(_) => self.note(name, FileChangeKind::Created, now.size),
        }
    }

    fn note_the_rest_as_deleted(&self) {
        for ((name, _), is_present) in self.old.unwrap_or_default().iter().zip(&self.is_present) {
            if !is_present {
                self.note(name, FileChangeKind::Deleted, 0);
            }
        }
    }

    fn note(&self, name: &OsStr, change: FileChangeKind, size: u64) {
        self.inspection.note(&self.trail.join(name), change, size);
    }
}
