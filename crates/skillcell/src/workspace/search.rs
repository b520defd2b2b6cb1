//! The walk behind a [`Survey`].

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use skillcell_sandbox::Shield;
use skillcell_tree::{Budget, Entry, Folder, Kind, Trail, Walk, is_gone, walk_in_parallel};

use super::Workspace;
use super::name_cache::NameCache;
use super::names::{Names, open_up};
use super::protected::{Protection, is_git_setting};
use super::scope::{Scope, Subfolder, is_git_name, is_unlisted};
use super::shields::abridged;
use super::survey::{Purpose, Seen, Survey};
use crate::host::processors;
use crate::stamp::Stamp;
use crate::task::locked;

/// What a file's stamp takes in memory, besides its name.
const STAMP_BYTES: usize = 96;
/// Folders down to this depth have an allowance for stamps to themselves, since that is where most scripts write.
const NEAR_DEPTH: usize = 2;

pub(super) fn threads() -> usize {
    processors().min(8)
}

/// The limits that all walks of one survey share.
pub(super) struct Search<'a> {
    workspace: &'a Workspace,
    purpose: Purpose<'a>,
    /// The folders from the top down to the path that is to be listed.
    route: Vec<Trail>,
    notable: Budget,
    rule_bytes: Budget,
    /// In bytes, for folders near the top and for the others.
    stamps: [Budget; 2],
    is_partial: AtomicBool,
    cache: NameCache,
    to_cache: Mutex<Vec<(Stamp, Arc<Names>)>>,
}

/// What one walk has found.
#[derive(Default)]
pub(super) struct Found {
    pub folders: Vec<(Trail, Option<Seen>)>,
    /// Each with whether it is a link.
    pub protected: Vec<(Trail, Shield, bool)>,
    /// Those that hold protected settings, and are not known by the name `.git`.
    pub git_directories: Vec<Trail>,
}

/// What a folder takes from the one above.
struct Inherited {
    scope: Scope,
    shield: Option<Shield>,
    /// Whether it is at or under the path that is to be listed.
    is_listed: bool,
}

impl<'a> Search<'a> {
    pub fn new(workspace: &'a Workspace, top: &Folder, purpose: Purpose<'a>) -> Self {
        // A server has many managed workspaces open at once.
        let (notable, stamp_mib) =
            if workspace.is_managed() { (50_000, [4, 8]) } else { (1_000_000, [8, 24]) };
        let part = if let Purpose::List(part) = purpose { Trail::of(part) } else { Trail::TOP };
        let mut route: Vec<Trail> = part.ancestors().cloned().collect();
        route.reverse();
        let storage = workspace.protection.as_ref().and_then(|protection| protection.storage.as_ref());
        Self {
            workspace,
            purpose,
            route,
            notable: Budget::new(notable, "it has over 1,000,000 folders and links"),
            rule_bytes: Budget::new(4 << 20, "it has too many ignore rules"),
            stamps: stamp_mib.map(|mib| Budget::new(mib << 20, "it has too many files")),
            is_partial: false.into(),
            cache: storage.map(|storage| NameCache::load(storage.names.clone(), top)).unwrap_or_default(),
            to_cache: Mutex::default(),
        }
    }

    /// From the top, or from a folder that is protected.
    pub fn walk(&self, folder: Folder, start: Trail, survey: &Survey) -> io::Result<Found> {
        let shield = survey.shields.over(&start);
        let scope = if shield.is_some() { Scope::ignored() } else { Scope::of_top(&self.workspace.root) };
        let inherited = Inherited { scope, shield, is_listed: self.route.len() == 1 };
        let (walk, found) = (Walk::starting_at(folder, start, inherited), Mutex::default());
        walk_in_parallel(walk, threads(), |trail, folder, inherited| {
            match folder.and_then(|folder| self.visit(trail, folder, inherited, survey, &found)) {
                Err(error) => self.miss(trail, error, &mut locked(&found)).map(|()| Vec::new()),
                below => below,
            }
        })?;
        Ok(std::mem::take(&mut locked(&found)))
    }

    /// Returns whether some files have no stamp.
    pub fn finish(self) -> bool {
        self.cache.save(&locked(&self.to_cache));
        self.is_partial.into_inner()
    }

    /// Deals with a folder that cannot be listed.
    fn miss(&self, trail: &Trail, error: io::Error, found: &mut Found) -> io::Result<()> {
        if is_gone(&error) {
            return Ok(());
        }
        if self.workspace.is_managed() {
            self.is_partial.store(true, Ordering::Relaxed);
            found.folders.push((trail.clone(), None));
        } else if trail.depth() > 0 {
            return Err(io::Error::new(error.kind(), format!("{error}, at `{}`", abridged(trail))));
        } else {
            return Err(error);
        }
        Ok(())
    }

    fn visit(
        &self,
        trail: &Trail,
        folder: &Folder,
        mut here: Inherited,
        survey: &Survey,
        found: &Mutex<Found>,
    ) -> io::Result<Vec<(Trail, Inherited)>> {
        if self.workspace.is_managed() {
            open_up(folder)?;
        }
        let mut seen = match self.read(trail, folder, &here) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && trail.depth() > 0 => {
                if !survey.shields.shut.open(trail, folder)? {
                    return Ok(Vec::new());
                }
                self.read(trail, folder, &here)?
            }
            seen => seen?,
        };
        if seen.names.is_cut {
            self.is_partial.store(true, Ordering::Relaxed);
        }
        let below = match &self.workspace.protection {
            None => self.managed_folders(trail, &here, &seen.names),
            Some(protection) => {
                if seen.names.has_ignore_file || trail.depth() == 0 {
                    here.scope.add_rules(&self.workspace.root, trail, folder, &self.rule_bytes);
                }
                self.judge(protection, trail, &here, &seen.names, survey, found)
            }
        };
        seen.scope = here.scope;
        locked(found).folders.push((trail.clone(), Some(seen)));
        Ok(below)
    }

    fn read(&self, trail: &Trail, folder: &Folder, here: &Inherited) -> io::Result<Seen> {
        let status = folder.own_status()?;
        let stamp = Some(Stamp::of_status(&status)).filter(Stamp::has_settled);
        let mut files = self.wants_files(trail, here).then(|| Files::new(self, trail));
        let cached_as = if here.scope.is_ignored && self.cache.covers(&status) { stamp } else { None };
        let names = match cached_as.and_then(|stamp| self.cache.get(&stamp)) {
            Some(names) => self.notable.spend(names.notable.len()).map(|()| names)?,
            None => Arc::new(Names::read(folder, !self.workspace.is_managed(), &self.notable, |entry| {
                if let Some(files) = &mut files {
                    files.add(entry.name);
                }
                Ok(())
            })?),
        };
        if let Some(stamp) = cached_as {
            locked(&self.to_cache).push((stamp, names.clone()));
        }
        let files = files.and_then(|files| files.stamp(folder, &names));
        Ok(Seen { scope: Scope::default(), is_shielded: here.shield.is_some(), stamp, names, files })
    }

    fn wants_files(&self, trail: &Trail, here: &Inherited) -> bool {
        // What is to be listed may be one file.
        let is_parent = self.route.iter().rev().nth(1) == Some(trail);
        self.purpose != Purpose::Protection && !here.scope.is_ignored && (here.is_listed || is_parent)
    }

    fn is_on_route(&self, trail: &Trail) -> bool {
        self.route.get(trail.depth()) == Some(trail)
    }

    fn inherit(
        &self,
        here: &Inherited,
        trail: Trail,
        scope: Scope,
        shield: Option<Shield>,
    ) -> (Trail, Inherited) {
        let is_listed = here.is_listed || self.route.last() == Some(&trail);
        (trail, Inherited { scope, shield, is_listed })
    }

    fn managed_folders(&self, trail: &Trail, here: &Inherited, names: &Names) -> Vec<(Trail, Inherited)> {
        let is_wanted =
            |below: &Trail| self.is_on_route(below) || here.is_listed && !is_unlisted(below.name());
        let wanted = names.folders().map(|name| trail.join(name)).filter(is_wanted);
        wanted.map(|below| self.inherit(here, below, Scope::default(), None)).collect()
    }

    /// Notes what is protected in one folder of the user's own, and returns the folders in it to search.
    fn judge(
        &self,
        protection: &Protection,
        trail: &Trail,
        here: &Inherited,
        names: &Names,
        survey: &Survey,
        found: &Mutex<Found>,
    ) -> Vec<(Trail, Inherited)> {
        let is_git = is_git_directory(trail, names, survey);
        if is_git && !is_git_name(trail.name()) && has_git_settings(names) {
            locked(found).git_directories.push(trail.clone());
        }
        let mut folders = Vec::new();
        for Entry { name, kind } in &names.notable {
            let entry = trail.join(name);
            // A socket or a named pipe would be a way to a program on the host.
            let channel = (*kind == Kind::Other).then_some(Shield::Hidden);
            let own = protection.shield(name, *kind == Kind::Folder, is_git).max(channel);
            let shield = own.max(here.shield).max(survey.shields.on(&entry));
            if let Some(shield) = if *kind == Kind::Link { shield } else { own } {
                locked(found).protected.push((entry.clone(), shield, *kind == Kind::Link));
            }
            if *kind != Kind::Folder || shield == Some(Shield::Hidden) {
                continue;
            }
            let folder =
                Subfolder { trail: &entry, is_in_git_directory: is_git, is_protected: shield.is_some() };
            let scope = if protection.storage.is_none() || self.is_on_route(&entry) {
                Some(here.scope.asked_for())
            } else {
                here.scope.below(&self.workspace.root, &folder, &survey.remembered)
            };
            folders.extend(scope.map(|scope| self.inherit(here, entry, scope, shield)));
        }
        folders
    }
}

pub(super) fn is_git_directory(trail: &Trail, names: &Names, survey: &Survey) -> bool {
    is_git_name(trail.name())
        || names.looks_like_git
        || has_git_settings(names) && survey.remembered.has(trail)
}

fn has_git_settings(names: &Names) -> bool {
    names.notable.iter().any(|entry| is_git_setting(&entry.name))
}

/// The names of one folder's files, as far as the allowance for stamps goes.
struct Files<'a> {
    search: &'a Search<'a>,
    allowances: &'a [Budget],
    names: Vec<OsString>,
    /// Of each allowance.
    spent: [usize; 2],
    is_whole: bool,
}

impl<'a> Files<'a> {
    fn new(search: &'a Search<'a>, trail: &Trail) -> Self {
        let allowances = &search.stamps[usize::from(trail.depth() > NEAR_DEPTH)..];
        Self { search, allowances, names: Vec::new(), spent: [0; 2], is_whole: true }
    }

    fn add(&mut self, name: OsString) {
        let bytes = STAMP_BYTES + name.len();
        match self.allowances.iter().position(|allowance| allowance.spend(bytes).is_ok()) {
            Some(paid) => {
                self.spent[paid] += bytes;
                self.names.push(name);
            }
            None => self.is_whole = false,
        }
    }

    /// A part of a folder can be listed, but not compared. So for a run, one that is too large leaves its share to
    /// the others.
    fn stamp(mut self, folder: &Folder, names: &Names) -> Option<Vec<(OsString, Stamp)>> {
        for entry in names.notable.iter().filter(|entry| entry.kind != Kind::Folder) {
            self.add(entry.name.clone());
        }
        if !self.is_whole {
            self.search.is_partial.store(true, Ordering::Relaxed);
            if self.search.purpose == Purpose::Run {
                for (allowance, spent) in self.allowances.iter().zip(self.spent) {
                    allowance.refund(spent);
                }
                return None;
            }
        }
        self.names.sort_unstable();
        Some(
            self.names
                .into_iter()
                .filter_map(|name| stamp_of(folder, &name).map(|stamp| (name, stamp)))
                .collect(),
        )
    }
}

/// `None` if the entry has gone, or is a folder now.
pub(super) fn stamp_of(folder: &Folder, name: &OsStr) -> Option<Stamp> {
    let status = folder.status(name).ok()??;
    (status.kind != Kind::Folder).then(|| Stamp::of_status(&status))
}
