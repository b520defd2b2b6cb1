//! Tells which new protected paths a sandbox may have made.

use std::path::Path;

use skillcell_sandbox::{GuardedNames, Journal};

use super::protected::{guarded_names, is_git_setting};

/// With these beside it, any folder's `config` and `hooks` are git's.
const GIT_MARKS: [&str; 4] = ["commondir", "HEAD", "objects", "refs"];

/// Whose new protected paths are set aside.
pub(crate) enum Blame {
    /// A run is short and keeps no journal, so it is taken to have made them all.
    Run,
    /// For a run in a cell, whose patrol sets paths aside.
    Nobody,
    /// Only those that these journals tell of.
    Cell(Vec<Journal>, GuardedNames),
}

impl Blame {
    pub fn of(journals: [&Journal; 2]) -> Self {
        let journals = Vec::from_iter(journals.into_iter().filter(|journal| !journal.is_empty()).cloned());
        if journals.is_empty() { Self::Nobody } else { Self::Cell(journals, guarded_names()) }
    }

    /// Whether it may have put this path there. Where the name alone does not protect it, it is enough to have made a
    /// folder above it, anything in it, or what makes it git's.
    pub fn covers(&self, path: &Path) -> bool {
        let Self::Cell(journals, names) = self else { return matches!(self, Self::Run) };
        let is_gits = |journal: &Journal| {
            path.file_name().is_some_and(is_git_setting)
                && GIT_MARKS.iter().any(|mark| journal.covers(&path.with_file_name(mark)))
        };
        journals.iter().any(|journal| {
            if names.shields(path) {
                journal.has_put(path)
            } else {
                journal.touches(path) || is_gits(journal)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_blamed_for_what_it_made_moved_or_turned_into_a_repository() {
        let mut journal = Journal::default();
        for path in ["made", "bare/HEAD", ".idea"] {
            journal.note_try(Path::new(path));
        }
        journal.note_moved(Path::new("moved"));
        journal.note_named(Path::new(".VSCode"));
        let blame = Blame::of([&journal, &Journal::default()]);
        let paths = ["moved/a/.claude", ".VSCode", "bare/config", ".idea", "made/.vscode", ".git/config"];
        assert_eq!(paths.map(|path| blame.covers(Path::new(path))), [true, true, true, false, false, false]);
    }
}
