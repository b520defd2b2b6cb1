//! What a sandbox that lasts is told of the folders that the user goes on working in, and what it tells of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Guard, Shield};

/// Past this, a journal names folders in place of what is in them.
const MAX_JOURNAL_BYTES: usize = 48 << 10;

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
}

/// The paths at which programs have made something in one watched bind, or to which they have moved something. It may
/// cover more than that, and never covers less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Journal {
    paths: BTreeSet<OsString>,
    bytes: usize,
}

impl Journal {
    /// One that covers every path.
    pub fn everything() -> Self {
        let mut journal = Self::default();
        journal.note(Path::new(""));
        journal
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(Path::new)
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether it has this path, or a folder above it.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.paths.contains(above.as_os_str()))
    }

    pub fn note(&mut self, path: &Path) {
        if self.covers(path) {
            return;
        }
        self.bytes += bytes_of(path);
        self.paths.insert(path.into());
        while self.bytes > MAX_JOURNAL_BYTES {
            self.shorten_deepest();
        }
    }

    /// For a path at which there is nothing any longer.
    pub fn forget(&mut self, path: &Path) {
        if self.paths.remove(path.as_os_str()) {
            self.bytes -= bytes_of(path);
        }
    }

    fn shorten_deepest(&mut self) {
        let deepest = self.paths().map(|path| path.iter().count()).max().unwrap_or_default();
        let shorter = |path: &Path| PathBuf::from_iter(path.iter().take(deepest.saturating_sub(1))).into();
        self.paths = self.paths().map(shorter).collect();
        self.bytes = self.paths().map(bytes_of).sum();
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
        journal.note(Path::new("src/.vscode"));
        for path in &paths {
            journal.note(path);
        }
        assert!(paths.iter().all(|path| journal.covers(path)));
        assert_eq!(Vec::from_iter(journal.paths()), ["cache/a", "src/.vscode"].map(Path::new));
    }
}
