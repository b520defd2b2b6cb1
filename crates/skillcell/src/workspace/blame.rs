//! Tells which new protected paths a sandbox may have made.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skillcell_sandbox::Journal;

use super::protected::is_git_setting;

/// With these beside it, any folder's `config` and `hooks` are git's.
const GIT_MARKS: [&str; 4] = ["commondir", "head", "objects", "refs"];

/// Whose new protected paths are set aside.
pub(crate) enum Blame {
    /// A run is short and keeps no journal, so it is taken to have made them all.
    Run,
    /// Only those that have to do with these paths, which are in lower case.
    Cell(BTreeSet<PathBuf>),
}

fn fold(path: &Path) -> PathBuf {
    path.as_os_str().to_ascii_lowercase().into()
}

impl Blame {
    /// For a run in a cell, whose patrol sets paths aside.
    pub const NOBODY: Self = Self::Cell(BTreeSet::new());

    pub fn of(journals: [&Journal; 2]) -> Self {
        Self::Cell(journals.into_iter().flat_map(Journal::paths).map(fold).collect())
    }

    pub fn is_on_nobody(&self) -> bool {
        matches!(self, Self::Cell(made) if made.is_empty())
    }

    /// Whether it may have made this path, a folder above it or anything in it, or what makes it git's.
    pub fn covers(&self, path: &Path) -> bool {
        let (Self::Cell(made), path) = (self, fold(path)) else { return true };
        path.ancestors().any(|above| made.contains(above))
            || made.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path))
            || path.file_name().is_some_and(is_git_setting)
                && GIT_MARKS.iter().any(|mark| made.contains(&path.with_file_name(mark)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_blamed_for_what_it_made_moved_filled_or_turned_into_a_repository() {
        let mut journal = Journal::default();
        for path in ["moved", ".VSCode/tasks.json", "bare/HEAD", ".idea-notes", "src/a.py"] {
            journal.note(Path::new(path));
        }
        let blame = Blame::of([&journal, &Journal::default()]);
        let paths = ["moved/a/.claude", ".vscode", "bare/config", ".idea", "src/.vscode", ".git/config"];
        assert_eq!(paths.map(|path| blame.covers(Path::new(path))), [true, true, true, false, false, false]);
    }
}
