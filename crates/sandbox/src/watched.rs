//! What a sandbox that lasts is told of the folders that the user goes on working in, and what it tells of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Guard, Shield};

/// Of each of a journal's three lists.
const MAX_LIST_BYTES: usize = 16 << 10;

/// The guards of watched binds, by their sources.
pub type Guards = BTreeMap<PathBuf, Vec<Guard>>;
/// The journals of watched binds, by their sources.
pub type Journals = BTreeMap<PathBuf, Journal>;

/// What becomes of the guards that a sandbox has already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guarding {
    /// They stay. What the journal covers stays the programs' own, and gets no new guard.
    Add,
    /// They go, and in the same step the journal is handed over and starts anew.
    Replace,
}

/// The names that are guarded in a watched bind as soon as anyone but its programs makes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardedNames {
    /// The first that matches decides.
    pub rules: Vec<NameRule>,
    /// No rule holds deeper than directly in a folder of one of these names.
    pub exempt_folders: Vec<String>,
}

/// The shield for some names, which are compared in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameRule {
    /// It may have one `*`.
    pub pattern: String,
    /// The name of the folder that it must be in.
    pub parent: Option<String>,
    pub spares_folders: bool,
    pub shield: Option<Shield>,
}

impl GuardedNames {
    /// The rule for `name` in a folder called `parent`.
    pub fn rule_for(&self, parent: &str, name: &str) -> Option<&NameRule> {
        let matches = |rule: &&NameRule| {
            let is_named = match rule.pattern.split_once('*') {
                Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
                None => name == rule.pattern,
            };
            is_named && rule.parent.as_ref().is_none_or(|wanted| wanted == parent)
        };
        self.rules.iter().find(matches)
    }

    /// Whether the last name of this path gets it a shield.
    pub fn shields(&self, path: &Path) -> bool {
        let mut names = path.iter().rev().map(|name| name.to_string_lossy().to_ascii_lowercase());
        let (name, parent) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        self.rule_for(&parent, &name).is_some_and(|rule| rule.shield.is_some())
            && !names.any(|above| self.exempt_folders.contains(&above))
    }
}

/// What programs have made in one watched bind. It may cover more than that, and never covers less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    /// Where they have tried to make anything.
    tried: PathList,
    /// Where they have put a folder, with whatever was in it.
    moved: PathList,
    /// Exactly what they have made under a guarded name. Only that is theirs to change.
    named: PathList,
}

/// Some paths, in bounded room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct PathList {
    paths: BTreeSet<OsString>,
    bytes: usize,
}

impl Journal {
    /// One that covers every path.
    pub fn everything() -> Self {
        let mut journal = Self::default();
        journal.note_moved(Path::new(""));
        journal
    }

    pub fn is_empty(&self) -> bool {
        self.tried.paths.is_empty()
    }

    /// Whether programs may have made this path, a folder above it, or anything in it.
    pub fn touches(&self, path: &Path) -> bool {
        self.tried.covers(path) || self.tried.under(path).next().is_some()
    }

    /// The same for the path itself or a folder above it.
    pub fn covers(&self, path: &Path) -> bool {
        self.tried.covers(path)
    }

    /// For a path with a guarded name, whether programs may have put it there.
    pub fn has_put(&self, path: &Path) -> bool {
        self.owns(path) || self.moved.covers(path)
    }

    /// For such a path, whether they have certainly made it.
    pub fn owns(&self, path: &Path) -> bool {
        self.named.paths.contains(path.as_os_str())
    }

    /// Before a call that may make it.
    pub fn note_try(&mut self, path: &Path) {
        self.tried.cover(path);
    }

    /// After a call that has made something under a guarded name.
    pub fn note_named(&mut self, path: &Path) {
        if self.named.bytes + bytes_of(path) <= MAX_LIST_BYTES {
            self.named.insert(path);
        } else {
            self.note_moved(path);
        }
    }

    /// After a folder has been put there.
    pub fn note_moved(&mut self, path: &Path) {
        self.tried.cover(path);
        self.moved.cover(path);
    }

    /// After what was at this path has gone. Returns what the programs owned in it, by the paths from it.
    pub fn disown(&mut self, path: &Path) -> Vec<PathBuf> {
        self.named.remove(path);
        let owned = Vec::from_iter(self.named.under(path).map(Path::to_owned));
        for inside in &owned {
            self.named.remove(inside);
        }
        owned.iter().filter_map(|inside| Some(inside.strip_prefix(path).ok()?.to_owned())).collect()
    }
}

impl PathList {
    fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.paths.contains(above.as_os_str()))
    }

    fn under<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        let later = self.paths.range(folder.join("").into_os_string()..);
        later.map(Path::new).take_while(move |path| path.starts_with(folder))
    }

    fn insert(&mut self, path: &Path) {
        if self.paths.insert(path.into()) {
            self.bytes += bytes_of(path);
        }
    }

    fn remove(&mut self, path: &Path) {
        if self.paths.remove(path.as_os_str()) {
            self.bytes -= bytes_of(path);
        }
    }

    /// Once it is full, it names folders in place of what is in them.
    fn cover(&mut self, path: &Path) {
        if !self.covers(path) {
            self.insert(path);
        }
        while self.bytes > MAX_LIST_BYTES {
            let all = || self.paths.iter().map(Path::new);
            let depth = all().map(|path| path.iter().count()).max().unwrap_or_default().saturating_sub(1);
            self.paths = all().map(|path| PathBuf::from_iter(path.iter().take(depth)).into()).collect();
            self.bytes = self.paths.iter().map(|path| bytes_of(path.as_ref())).sum();
        }
    }
}

fn bytes_of(path: &Path) -> usize {
    path.as_os_str().len() + 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_journal_still_covers_all_that_was_noted_and_spares_other_folders() {
        let paths = Vec::from_iter((0..9000).map(|number| PathBuf::from(format!("cache/a/file-{number}"))));
        let mut journal = Journal::default();
        journal.note_try(Path::new("src/a"));
        for path in &paths {
            journal.note_try(path);
        }
        assert!(paths.iter().all(|path| journal.covers(path)));
        assert!(!journal.covers(Path::new("src/b")) && !journal.has_put(Path::new("cache/a/.env")));
    }

    #[test]
    fn a_name_that_there_is_no_room_for_is_blamed_and_not_owned() {
        let paths = Vec::from_iter((0..2000).map(|number| PathBuf::from(format!("folder-{number}/.vscode"))));
        let mut journal = Journal::default();
        for path in &paths {
            journal.note_named(path);
        }
        assert!(paths.iter().all(|path| journal.has_put(path)));
        assert_eq!([0, 1999].map(|at| journal.owns(&paths[at])), [true, false]);
    }
}
