//! One walk of a workspace before a run and one after. They find the protected paths and the changed files.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use skillcell_sandbox::Shield;

use super::listing::{Item, Listing, Stamp, Wanted, read_all};
use super::{Change, FileChange, Workspace};
use crate::host::follow;

/// How many entries are compared. Nearer the top comes first.
const MAX_TRACKED: usize = 200_000;
/// How many entries of ignored folders are searched for protected names.
const MAX_GLANCED: usize = 5_000;
/// How many folders are read at once.
const BATCH: usize = 64;
/// Ignored folders of these names hold downloads and build output only.
const CACHES: [&str; 8] =
    [".git", ".mypy_cache", ".tox", ".venv", "__pycache__", "node_modules", "target", "venv"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Depth {
    /// Its files are compared.
    Tracked,
    /// Only protected names are looked for.
    Names,
    /// The same, while the allowance for ignored folders lasts.
    Glanced,
    Skipped,
}

#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// Like all paths here, relative to the workspace. As strings they are much quicker to hash.
    files: HashMap<OsString, Stamp>,
    folders: HashMap<OsString, (Depth, Option<Arc<Listing>>)>,
    ignores: HashMap<OsString, Arc<Gitignore>>,
    pub protected: BTreeMap<PathBuf, Shield>,
    /// Absolute paths whose whole route is protected: the policy's, and protected links.
    pub(super) watched: Vec<(PathBuf, Shield)>,
    /// Whether the workspace had more entries than are compared.
    pub cut_short: bool,
}

struct Walk<'a> {
    workspace: &'a Workspace,
    part: &'a Path,
    /// The second walk follows the first one's choices, so a script cannot hide a folder by ignoring it.
    before: Option<&'a Survey>,
    survey: Survey,
    queue: VecDeque<Folder>,
}

struct Folder {
    path: PathBuf,
    depth: Depth,
    /// The shield of a folder above.
    shield: Option<Shield>,
    ignores: Vec<Arc<Gitignore>>,
}

impl Survey {
    pub fn take(workspace: &Workspace, before: Option<&Self>) -> Self {
        Self::of_part(workspace, before, Path::new(""))
    }

    /// Goes only to `part` and through it, whether or not it is ignored.
    pub fn of_part(workspace: &Workspace, before: Option<&Self>, part: &Path) -> Self {
        let top = Folder { path: PathBuf::new(), depth: Depth::Tracked, shield: None, ignores: Vec::new() };
        let mut walk = Walk { workspace, part, before, survey: Self::default(), queue: [top].into() };
        if before.is_none() {
            workspace
                .protection
                .iter()
                .flat_map(|protection| &protection.watched)
                .for_each(|(path, shield)| walk.watch(path, *shield));
        }
        let earlier = |folder: &Folder| before?.folders.get(folder.path.as_os_str());
        // How many more entries may be tracked, and glanced at.
        let (mut room, share) =
            ([MAX_TRACKED, MAX_GLANCED], |folder: &Folder| usize::from(folder.depth == Depth::Glanced));
        while !walk.queue.is_empty() {
            let batch = Vec::from_iter(walk.queue.drain(..BATCH.min(walk.queue.len())));
            let wanted = batch.iter().map(|folder| {
                (folder.depth != Depth::Skipped && (earlier(folder).is_some() || room[share(folder)] > 0))
                    .then(|| Wanted {
                        folder: workspace.root.join(&folder.path),
                        with_stamps: folder.depth == Depth::Tracked,
                        is_after: before.is_some(),
                        earlier: earlier(folder).and_then(|(_, listing)| listing.as_ref()),
                    })
            });
            let listings = read_all(&Vec::from_iter(wanted));
            for (mut folder, listing) in batch.into_iter().zip(listings) {
                let (is_known, left) = (earlier(&folder).is_some(), &mut room[share(&folder)]);
                let seen = match listing.filter(|_| is_known || *left > 0) {
                    Some(Ok(listing)) => {
                        *left = left.saturating_sub(if is_known { 0 } else { listing.items.len() });
                        walk.read(&mut folder, &listing.items);
                        (folder.depth, (folder.depth != Depth::Tracked).then_some(listing))
                    }
                    Some(Err(_)) => {
                        // A script could give itself the permission that we lack.
                        if before.is_none()
                            && workspace.protection.is_some()
                            && !folder.path.as_os_str().is_empty()
                        {
                            walk.survey.protected.insert(folder.path.clone(), Shield::Hidden);
                        }
                        (Depth::Skipped, None)
                    }
                    None => {
                        walk.survey.cut_short |=
                            folder.depth != Depth::Glanced && folder.depth != Depth::Skipped;
                        (Depth::Skipped, None)
                    }
                };
                walk.survey.folders.insert(folder.path.into(), seen);
            }
        }
        walk.survey
    }

    /// Sorted by path.
    pub fn changes_since(&self, before: &Self) -> Vec<FileChange> {
        let change = |path: &OsString, size, change| FileChange {
            path: path.to_string_lossy().into_owned(),
            size,
            change,
        };
        let written = self.files.iter().filter_map(|(path, stamp)| match before.files.get(path) {
            Some(was) => (was != stamp).then(|| change(path, stamp.size, Change::Modified)),
            None => Some(change(path, stamp.size, Change::Created)),
        });
        let deleted = before
            .files
            .keys()
            .filter(|path| !self.files.contains_key(*path) && before.shield_over(Path::new(path)).is_none())
            .map(|path| change(path, 0, Change::Deleted));
        let mut changes: Vec<FileChange> = written.chain(deleted).collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes
    }

    /// Sorted by path.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        BTreeMap::from_iter(self.files.iter().map(|(path, stamp)| (Path::new(path), stamp.size))).into_iter()
    }

    /// The strongest shield on `path` or a folder above it.
    pub fn shield_over(&self, path: &Path) -> Option<Shield> {
        path.ancestors().filter_map(|path| self.protected.get(path).copied()).max()
    }
}

impl Walk<'_> {
    /// Protects where an absolute path leads and each link on the way, as far as they are in the workspace.
    fn watch(&mut self, path: &Path, shield: Shield) {
        let route = follow(path);
        let links = route.links.into_iter().map(|(link, _)| (link, Shield::ReadOnly));
        for (path, shield) in
            links.chain([(route.end, shield)]).filter(|(path, _)| path.symlink_metadata().is_ok())
        {
            if let Some(inside) =
                path.strip_prefix(&self.workspace.root).ok().filter(|inside| !inside.as_os_str().is_empty())
            {
                self.protect(inside, shield);
            }
        }
        self.survey.watched.push((path.to_owned(), shield));
    }

    fn protect(&mut self, path: &Path, shield: Shield) {
        if self.survey.shield_over(path) < Some(shield) {
            self.survey.protected.insert(path.to_owned(), shield);
        }
    }

    fn read(&mut self, folder: &mut Folder, items: &[Item]) {
        let has = |wanted: &str| items.iter().any(|item| item.name == wanted);
        let protection = self.workspace.protection.as_ref();
        // Git takes any folder that looks like this for its own, whatever its name.
        let is_git = folder.path.ends_with(".git")
            || has("HEAD") && (has("commondir") || has("objects") && has("refs"));
        let rules = match self.before {
            Some(before) => before.ignores.get(folder.path.as_os_str()).cloned(),
            None if protection.is_some()
                && folder.depth == Depth::Tracked
                && (has(".gitignore") || folder.path.as_os_str().is_empty()) =>
            {
                Some(self.ignore_rules(&folder.path))
            }
            None => None,
        };
        self.survey.ignores.extend(rules.clone().map(|rules| (folder.path.clone().into(), rules)));
        folder.ignores.extend(rules);

        // Most folders have no protected path below them, which saves looking up each of their files.
        let below = self.before.unwrap_or(&self.survey).protected.range(folder.path.clone()..).next();
        let mut has_protected = below.is_some_and(|(path, _)| path.starts_with(&folder.path));
        for Item { name, kind, stamp } in items {
            let text = name.to_string_lossy();
            let by_name = protection.and_then(|protection| protection.shield(&text, kind.is_dir(), is_git));
            // A socket or a named pipe would be a way to a program on the host.
            let is_channel = protection.is_some()
                && self.before.is_none()
                && !(kind.is_file() || kind.is_dir() || kind.is_symlink());
            let own = by_name.or(is_channel.then_some(Shield::Hidden));
            if kind.is_file() && own.is_none() && stamp.is_none() {
                continue;
            }
            let path = folder.path.join(name);
            let known =
                has_protected.then(|| self.before.unwrap_or(&self.survey).protected.get(&path).copied());
            let shield = own.max(folder.shield).max(known.flatten());
            match shield.filter(|_| kind.is_symlink() && self.before.is_none()) {
                Some(shield) => {
                    self.watch(&self.workspace.root.join(&path), shield);
                    has_protected = true;
                }
                None => own.into_iter().for_each(|own| self.protect(&path, own)),
            }
            if kind.is_dir() {
                let known = self.before.and_then(|before| before.folders.get(path.as_os_str()));
                let depth = known
                    .map_or_else(|| self.depth(folder, &path, &text, is_git, shield), |(depth, _)| *depth);
                self.queue.push_back(Folder { path, depth, shield, ignores: folder.ignores.clone() });
            } else if let Some(stamp) = stamp
                && (shield.is_none() || self.before.is_some_and(|before| before.shield_over(&path).is_none()))
            {
                self.survey.files.insert(path.into(), *stamp);
            }
        }
    }

    fn depth(
        &self,
        parent: &Folder,
        inside: &Path,
        name: &str,
        in_git: bool,
        shield: Option<Shield>,
    ) -> Depth {
        if self.workspace.protection.is_none() {
            return if matches!(name, ".git" | "__pycache__") { Depth::Skipped } else { Depth::Tracked };
        }
        let path = self.workspace.root.join(inside);
        let verdict = parent
            .ignores
            .iter()
            .rev()
            .map(|rules| rules.matched(&path, true))
            .find(|verdict| !verdict.is_none());
        let is_ignored = parent.depth != Depth::Tracked || verdict.is_some_and(|verdict| verdict.is_ignore());
        match name {
            _ if shield == Some(Shield::Hidden) => Depth::Skipped,
            _ if self.part.starts_with(inside) => Depth::Tracked,
            _ if !inside.starts_with(self.part) => Depth::Skipped,
            ".git" => Depth::Names,
            "modules" | "worktrees" | "hooks" if in_git => Depth::Names,
            "objects" | "refs" | "logs" | "lfs" if in_git => Depth::Skipped,
            _ if is_ignored && CACHES.contains(&name) => Depth::Skipped,
            _ if shield.is_some() => Depth::Glanced,
            _ if parent.depth == Depth::Names => Depth::Names,
            _ if is_ignored => Depth::Glanced,
            _ => Depth::Tracked,
        }
    }

    /// The folder's own rules; at the top, also those of the folders above it in the same repository.
    fn ignore_rules(&self, folder: &Path) -> Arc<Gitignore> {
        let here = self.workspace.root.join(folder);
        let mut rules = GitignoreBuilder::new(&here);
        let above = here
            .ancestors()
            .position(|folder| folder.join(".git").exists())
            .filter(|_| folder.as_os_str().is_empty());
        let sources: Vec<&Path> = here.ancestors().take(above.unwrap_or(0) + 1).collect();
        let files = sources.iter().rev().flat_map(|folder| {
            [folder.join(".git/info/exclude"), folder.join(".gitignore")].map(|file| (*folder, file))
        });
        for (source, file) in files.filter(|(_, file)| {
            file.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20)
        }) {
            // A rule from above holds here as it is only if no slash ties it to its own folder.
            let text = fs::read_to_string(file).unwrap_or_default();
            text.lines()
                .filter(|line| source == here || !line.trim_end_matches('/').contains('/'))
                .for_each(|line| _ = rules.add_line(None, line));
        }
        Arc::new(rules.build().unwrap_or_else(|_| Gitignore::empty()))
    }
}
