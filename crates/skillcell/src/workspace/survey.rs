//! One walk of a workspace before a run and one after. They find the protected paths and the changed files.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use skillcell_sandbox::Shield;

use super::listing::{Item, Listing, Wanted};
use super::readers::{Order, Readers};
use super::{FileChange, FileChangeKind, Workspace};
use crate::disk::follow;
use crate::stamp::Stamp;

/// How many entries are compared. Nearer the top comes first.
const MAX_TRACKED: usize = 200_000;
/// How many entries of ignored folders are searched for protected names.
const MAX_GLANCED: usize = 5_000;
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
    folders: HashMap<OsString, (Depth, Option<Arc<Listing>>)>,
    ignores: HashMap<OsString, Arc<Gitignore>>,
    pub protected: BTreeMap<PathBuf, Shield>,
    /// Absolute paths whose whole route is protected: the policy's, and protected links.
    pub(super) watched: Vec<(PathBuf, Shield)>,
    /// Whether the workspace had more entries than are compared.
    pub cut_short: bool,
}

struct Walk<'scope, 'a> {
    workspace: &'a Workspace,
    part: &'a Path,
    /// The second walk follows the first one's choices, so a script cannot hide a folder by ignoring it.
    before: Option<&'a Survey>,
    survey: Survey,
    readers: Readers<'scope, 'a>,
    queue: VecDeque<(Folder, Option<Arc<Order<'a>>>)>,
    /// How many more entries may be tracked, and glanced at.
    room: [usize; 2],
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
        std::thread::scope(|scope| {
            let (readers, room) = (Readers::new(scope), [MAX_TRACKED, MAX_GLANCED]);
            Walk { workspace, part, before, survey: Self::default(), readers, queue: VecDeque::new(), room }
                .finish()
        })
    }

    /// Sorted by path. What was protected before has none.
    pub fn changes_since(&self, before: &Self) -> Vec<FileChange> {
        let gone = before.folders.keys().filter(|folder| !self.folders.contains_key(*folder));
        let mut changes = Vec::new();
        for folder in self.folders.keys().chain(gone) {
            let (old, new) = (before.files_in(folder), self.files_in(folder));
            if std::ptr::eq(old, new) {
                continue;
            }
            let mut note = |name: &OsString, size, change| {
                let path = Path::new(folder).join(name);
                if before.shield_over(&path).is_none() {
                    changes.push(FileChange { path: path.to_string_lossy().into_owned(), size, change });
                }
            };
            let mut left: HashMap<_, _> = old.iter().map(|(name, stamp)| (name, stamp)).collect();
            for (name, stamp) in new {
                match left.remove(name) {
                    Some(was) if was == stamp => {}
                    Some(_) => note(name, stamp.size, FileChangeKind::Modified),
                    None => note(name, stamp.size, FileChangeKind::Created),
                }
            }
            left.into_keys().for_each(|name| note(name, 0, FileChangeKind::Deleted));
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes
    }

    /// The size of each that is not protected.
    pub fn files(&self) -> BTreeMap<PathBuf, u64> {
        let all = self.folders.keys().flat_map(|folder| {
            self.files_in(folder).iter().map(move |(name, stamp)| (Path::new(folder).join(name), stamp.size))
        });
        all.filter(|(path, _)| self.shield_over(path).is_none()).collect()
    }

    fn files_in(&self, folder: &OsString) -> &[(OsString, Stamp)] {
        self.folders
            .get(folder)
            .and_then(|(_, listing)| listing.as_ref())
            .map_or(&[], |listing| &listing.files)
    }

    /// The strongest shield on `path` or a folder above it.
    pub fn shield_over(&self, path: &Path) -> Option<Shield> {
        path.ancestors().filter_map(|path| self.protected.get(path).copied()).max()
    }
}

impl Folder {
    /// Which of a walk's two allowances it draws on.
    fn share(&self) -> usize {
        usize::from(self.depth == Depth::Glanced)
    }
}

impl<'a> Walk<'_, 'a> {
    fn finish(mut self) -> Survey {
        let protection = self.workspace.protection.as_ref().filter(|_| self.before.is_none());
        for (path, shield) in protection.iter().flat_map(|protection| &protection.watched) {
            self.watch(path, *shield);
        }
        self.enqueue(Folder {
            path: PathBuf::new(),
            depth: Depth::Tracked,
            shield: None,
            ignores: Vec::new(),
        });
        while let Some((mut folder, order)) = self.queue.pop_front() {
            let is_wanted = order.is_some();
            let listing = order.and_then(|order| self.readers.collect(&order));
            match &listing {
                Some(listing) => {
                    self.spend(&folder, listing.count);
                    self.read(&mut folder, listing);
                }
                // A script could give itself the permission that we lack.
                None if is_wanted && protection.is_some() && !folder.path.as_os_str().is_empty() => {
                    self.survey.protected.insert(folder.path.clone(), Shield::Hidden);
                }
                None => {
                    self.survey.cut_short |=
                        !is_wanted && matches!(folder.depth, Depth::Tracked | Depth::Names)
                }
            }
            let depth = if listing.is_some() { folder.depth } else { Depth::Skipped };
            self.survey.folders.insert(folder.path.into(), (depth, listing));
        }
        self.survey
    }

    fn earlier(&self, path: &Path) -> Option<&'a (Depth, Option<Arc<Listing>>)> {
        self.before?.folders.get(path.as_os_str())
    }

    fn enqueue(&mut self, folder: Folder) {
        let earlier = self.earlier(&folder.path);
        let is_wanted =
            folder.depth != Depth::Skipped && (earlier.is_some() || self.room[folder.share()] > 0);
        let order = is_wanted.then(|| {
            self.readers.order(Wanted {
                folder: self.workspace.root.join(&folder.path),
                protection: self.workspace.protection.as_ref(),
                with_files: folder.depth == Depth::Tracked,
                is_after: self.before.is_some(),
                earlier: earlier.and_then(|(_, listing)| listing.as_ref()),
            })
        });
        self.queue.push_back((folder, order));
    }

    /// A folder that the first walk read costs the second nothing.
    fn spend(&mut self, folder: &Folder, entries: usize) {
        let (share, before) = (folder.share(), self.before);
        let is_new = |folder: &Folder| {
            before.is_none_or(|before| !before.folders.contains_key(folder.path.as_os_str()))
        };
        if is_new(folder) {
            self.room[share] = self.room[share].saturating_sub(entries);
            if self.room[share] == 0 {
                let unaffordable =
                    self.queue.iter_mut().filter(|(later, _)| later.share() == share && is_new(later));
                unaffordable.for_each(|(_, order)| *order = None);
            }
        }
    }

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

    fn read(&mut self, folder: &mut Folder, listing: &Listing) {
        let protection = self.workspace.protection.as_ref();
        let rules = match self.before {
            Some(before) => before.ignores.get(folder.path.as_os_str()).cloned(),
            None if protection.is_some()
                && folder.depth == Depth::Tracked
                && (listing.has_ignore_file || folder.path.as_os_str().is_empty()) =>
            {
                Some(self.ignore_rules(&folder.path))
            }
            None => None,
        };
        self.survey.ignores.extend(rules.clone().map(|rules| (folder.path.clone().into(), rules)));
        folder.ignores.extend(rules);

        for Item { name, kind, shield: by_name } in &listing.notable {
            // A socket or a named pipe would be a way to a program on the host.
            let is_channel = protection.is_some()
                && self.before.is_none()
                && !(kind.is_file() || kind.is_dir() || kind.is_symlink());
            let (own, path) = (by_name.or(is_channel.then_some(Shield::Hidden)), folder.path.join(name));
            let known = self.before.unwrap_or(&self.survey).protected.get(&path).copied();
            let shield = own.max(folder.shield).max(known);
            match shield.filter(|_| kind.is_symlink() && self.before.is_none()) {
                Some(shield) => self.watch(&self.workspace.root.join(&path), shield),
                None => own.into_iter().for_each(|own| self.protect(&path, own)),
            }
            if kind.is_dir() {
                let depth = self.earlier(&path).map_or_else(
                    || self.depth(folder, &path, &name.to_string_lossy(), listing.is_git, shield),
                    |(depth, _)| *depth,
                );
                self.enqueue(Folder { path, depth, shield, ignores: folder.ignores.clone() });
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
        let is_ignored = parent.depth != Depth::Tracked || {
            let path = self.workspace.root.join(inside);
            let mut verdicts = parent.ignores.iter().rev().map(|rules| rules.matched(&path, true));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        };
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
