//! Reads the text of one version of a skill, and shows how two versions differ.

use std::fmt::Write;
use std::io::Read;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, DiffOp, capture_diff_slices_deadline, group_diff_ops};
use skillcell_format::{Entry, FileIndex, RelPath, Tree};

use crate::error::{At, Result};
use crate::records::{ChangedFile, ReviewedFile, SkillChange};
use crate::runner::Runner;
use crate::store::Texts;
use crate::text::{exact_text, pattern};

const MAX_FILE_BYTES: u64 = 2 << 20;
/// Of one version's text, and of all diffs between two.
const MAX_BYTES: usize = 8 << 20;
/// After this, diffs are still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);
const CONTEXT_LINES: usize = 3;
const NOT_KEPT: &str =
    "It is not shown, because it is not text, is over 2 MiB, or comes after the skill's first 8 MiB of text.";
const NO_COPY: &str = "It is not shown, because no copy of that version was kept.";

/// What each path of a skill holds, with the text of its files if that was kept.
#[derive(Default)]
pub(crate) struct Contents {
    pub index: FileIndex,
    pub texts: Option<Texts>,
}

/// Scripts come first and small files before large ones, so that data cannot crowd out code. Blocks.
pub(crate) fn read_texts(tree: &Tree) -> Result<Texts> {
    let size_of =
        |(path, entry)| if let &Entry::File { size, .. } = entry { Some((path, size)) } else { None };
    let mut files: Vec<(&RelPath, u64)> = tree.entries().filter_map(size_of).collect();
    files.sort_by_key(|(path, size)| (Runner::of(path, b"").is_none(), *size));
    let (mut texts, mut room) = (Texts::new(), MAX_BYTES as u64);
    for (path, size) in files {
        if size > room.min(MAX_FILE_BYTES) {
            continue;
        }
        let mut bytes = Vec::new();
        tree.open(path)
            .and_then(|file| file.take(size).read_to_end(&mut bytes))
            .at(tree.root().join(path))?;
        // A stray byte must not keep a script from being read.
        if !bytes.contains(&0) || Runner::of(path, &bytes).is_some() {
            texts.insert(path.to_string(), exact_text(&bytes));
            room -= size;
        }
    }
    Ok(texts)
}

/// Why an interpreter may read a file otherwise than a person does.
pub(crate) fn caution(text: &str) -> Option<String> {
    let declared = pattern!(r"\A\x{feff}?(?:.*[\r\n]+)?[ \t\f]*#.*?coding[:=][ \t]*([\w.-]+)").captures(text);
    if let Some(name) = declared.filter(|name| !pattern!("(?i)^(utf[-_]?8|ascii)$").is_match(&name[1])) {
        return Some(format!(
            "It declares the encoding `{:.40}`, in which what looks like a comment can be code.",
            &name[1]
        ));
    }
    let stray = "It is not plain UTF-8. Each stray byte is shown as \u{fffd} and its number, and an interpreter may read it otherwise.";
    text.contains(['\0', '\u{fffd}']).then(|| stray.into())
}

impl Contents {
    /// Of the skill in a folder. Blocks.
    pub fn of(tree: &Tree) -> Result<Self> {
        Ok(Self { index: FileIndex::of(tree)?, texts: Some(read_texts(tree)?) })
    }

    /// `None` if there is no such file.
    pub fn file(&self, path: &str) -> Option<ReviewedFile> {
        let (note, content) = match self.text(path)? {
            Ok(text) => (caution(&text), Some(text)),
            Err(note) => (Some(note.into()), None),
        };
        Some(ReviewedFile { path: path.into(), content, note })
    }

    /// The text at a path, or why it cannot be shown.
    fn text(&self, path: &str) -> Option<Result<String, &'static str>> {
        Some(match (self.index.0.get(path)?.strip_prefix("link:"), &self.texts) {
            (Some(target), _) => Ok(format!("A link to {target}\n")),
            (None, Some(texts)) => texts.get(path).cloned().ok_or(NOT_KEPT),
            (None, None) => Err(NO_COPY),
        })
    }

    /// Every file that differs, by path. Blocks.
    pub fn changes_since(&self, old: &Self) -> Vec<ChangedFile> {
        let paths = std::collections::BTreeSet::from_iter(old.index.0.keys().chain(self.index.0.keys()));
        let (deadline, mut room) = (Instant::now() + PATIENCE, MAX_BYTES);
        let describe = |path: &RelPath| {
            let (before, after) = (old.text(path.as_str()), self.text(path.as_str()));
            let change = match (&before, &after) {
                (None, _) => SkillChange::Added,
                (_, None) => SkillChange::Removed,
                _ => SkillChange::Modified,
            };
            let [before, after] = [before, after].map(|text| text.unwrap_or(Ok(String::new())));
            let diff = before.and_then(|before| Ok(diff(&before, &after?, deadline))).and_then(|diff| {
                if diff.is_empty() && change == SkillChange::Modified {
                    return Err("It differs in bytes that look the same.");
                }
                room = room
                    .checked_sub(diff.len())
                    .ok_or("It is not shown, because the diffs are over 8 MiB together.")?;
                Ok(diff)
            });
            ChangedFile {
                path: path.to_string(),
                change,
                note: diff
                    .as_ref()
                    .map_or_else(|note| Some((*note).into()), |_| self.file(path.as_str())?.note),
                diff: diff.ok(),
            }
        };
        paths
            .into_iter()
            .filter(|path| old.index.0.get(*path) != self.index.0.get(*path))
            .map(describe)
            .collect()
    }
}

/// Only a line feed ends a line. Otherwise a carriage return could put new code on a line that is shown as removed.
fn diff(old: &str, new: &str, deadline: Instant) -> String {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let mut text = String::new();
    for hunk in group_diff_ops(steps, CONTEXT_LINES) {
        _ = writeln!(
            text,
            "@@ -{} +{} @@",
            lines_in(&hunk, DiffOp::old_range),
            lines_in(&hunk, DiffOp::new_range)
        );
        for change in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
            let sign = match change.tag() {
                ChangeTag::Equal => " ",
                ChangeTag::Delete => "-",
                ChangeTag::Insert => "+",
            };
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text.extend([sign, change.value(), end]);
        }
    }
    text
}

/// The first line of one side of a hunk, and how many it has.
fn lines_in(hunk: &[DiffOp], side: fn(&DiffOp) -> std::ops::Range<usize>) -> String {
    let count: usize = hunk.iter().map(|step| side(step).len()).sum();
    let start = hunk.first().map_or(0, |step| side(step).start);
    format!("{},{count}", start + usize::from(count > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_a_diff_has_one_sign_whatever_ends_it() {
        let diff = |old, new| diff(old, new, Instant::now() + Duration::from_secs(600));
        assert_eq!(diff("a\nb\n", "a\nc"), "@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline at end of file\n");
        assert_eq!(diff("a\rb\n", "a\rc\n"), "@@ -1,1 +1,1 @@\n-a\rb\n+a\rc\n");
        assert_eq!(diff("", "a\n"), "@@ -0,0 +1,1 @@\n+a\n");
        assert_eq!(diff("a\n", "a\n"), "");
    }
}
