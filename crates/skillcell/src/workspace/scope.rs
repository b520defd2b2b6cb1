//! Which folders of a workspace are searched for protected names, and which of those have their files compared.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use skillcell_tree::{Budget, Folder, Trail};

use super::remembered::Remembered;
use super::shields::MAX_PATH_BYTES;

/// Ignored folders of these names hold downloads and build output only.
const CACHES: [&str; 7] = [".mypy_cache", ".tox", ".venv", "__pycache__", "node_modules", "target", "venv"];
/// The folders in a git directory from which git starts nothing.
const GIT_DATA: [&str; 4] = ["lfs", "logs", "objects", "refs"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

/// How one folder is searched.
#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    /// From the top down.
    rules: Arc<[Arc<Gitignore>]>,
    /// Its files are not compared.
    pub is_ignored: bool,
    /// It is a `.git`, or in one.
    in_git: bool,
    /// Only its own names are looked at.
    is_cache: bool,
}

/// What decides the scope of a folder, besides the scope above it.
pub(super) struct Subfolder<'a> {
    pub trail: &'a Trail,
    pub is_in_git_directory: bool,
    pub is_protected: bool,
}

pub(super) fn is_git_name(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// The names of the folders that a search may leave out, wherever they are.
pub(super) fn skipped_names() -> impl Iterator<Item = &'static str> {
    CACHES.into_iter()
}

/// Whether a folder of this name is left out of searches in some places.
pub(super) fn may_be_skipped(name: &OsStr) -> bool {
    CACHES.iter().chain(&GIT_DATA).any(|skipped| name == *skipped)
}

/// Whether a folder of this name is left out of a managed workspace's listings.
pub(super) fn is_unlisted(name: &OsStr) -> bool {
    name == ".git" || name == "__pycache__"
}

impl Scope {
    /// For the top, which may be the `.git` of a linked worktree.
    pub fn of_top(root: &Path) -> Self {
        let in_git = root.file_name().is_some_and(is_git_name);
        Self { is_ignored: in_git, in_git, ..Self::default() }
    }

    /// For the folder that a protected link leads to.
    pub fn ignored() -> Self {
        Self { is_ignored: true, ..Self::default() }
    }

    /// For a folder in this one that was asked for by name, whatever the rules say of it.
    pub fn asked_for(&self) -> Self {
        Self { rules: self.rules.clone(), ..Self::default() }
    }

    /// For a folder in this one. `None` if it is not searched.
    pub fn below(&self, root: &Path, folder: &Subfolder<'_>, remembered: &Remembered) -> Option<Self> {
        let name = folder.trail.name();
        let in_git = self.in_git || is_git_name(name);
        let is_skippable = may_be_skipped(name) && !remembered.has(folder.trail);
        let is_git_data =
            self.in_git && folder.is_in_git_directory && GIT_DATA.iter().any(|data| name == *data);
        if is_skippable && is_git_data || self.is_cache && !in_git && !folder.is_protected {
            return None;
        }
        let is_ignored = self.is_ignored || in_git || folder.is_protected || self.ignores(root, folder.trail);
        let is_cache = is_skippable && is_ignored && !in_git && CACHES.iter().any(|cache| name == *cache);
        Some(Self { rules: self.rules.clone(), is_ignored, in_git, is_cache })
    }

    fn ignores(&self, root: &Path, folder: &Trail) -> bool {
        if self.rules.is_empty() || folder.bytes() > MAX_PATH_BYTES {
            return false;
        }
        let path = root.join(folder.to_path());
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(&path, true));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// Adds the folder's own rules; at the top, also those of the folders above it in the same repository. Rules that
    /// cannot be read or afforded are left out, which only makes the search wider.
    pub fn add_rules(&mut self, root: &Path, trail: &Trail, folder: &Folder, bytes: &Budget) {
        if self.is_ignored || trail.bytes() > MAX_PATH_BYTES {
            return;
        }
        let mut rules = GitignoreBuilder::new(root.join(trail.to_path()));
        if trail.depth() == 0 {
            for above in folders_above(root).into_iter().rev() {
                // A rule from above holds here as it is only if no slash ties it to its own folder.
                let text = rule_text(&above, bytes);
                for line in text.lines().filter(|line| !line.trim_end_matches('/').contains('/')) {
                    _ = rules.add_line(None, line);
                }
            }
        }
        for line in rule_text(folder, bytes).lines() {
            _ = rules.add_line(None, line);
        }
        if let Ok(rules) = rules.build()
            && !rules.is_empty()
        {
            self.rules = self.rules.iter().cloned().chain([Arc::new(rules)]).collect();
        }
    }
}

/// Those in the same repository, the nearest first.
fn folders_above(root: &Path) -> Vec<Folder> {
    let top = root
        .ancestors()
        .position(|folder| folder.join(".git/HEAD").exists() || folder.join(".git").is_file());
    root.ancestors().skip(1).take(top.unwrap_or(0)).filter_map(|above| Folder::open(above).ok()).collect()
}

fn rule_text(folder: &Folder, budget: &Budget) -> String {
    let read = |path: &str| {
        let file = folder.parent_of(Path::new(path)).and_then(|(parent, name)| parent.file(name)).ok()?;
        let size = file.metadata().ok()?.len();
        if size > MAX_IGNORE_FILE_BYTES || budget.spend(size as usize).is_err() {
            return None;
        }
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes).ok()?;
        Some(skillcell_format::decode(&bytes).into_owned())
    };
    [".git/info/exclude", ".gitignore"].map(|path| read(path).unwrap_or_default()).join("\n")
}
