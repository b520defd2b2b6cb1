//! Finds the paths in a skill's text that may mean something outside its folder. Which do is for `outside.rs` to see.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skillcell_format::{Entry, Lookup, RelPath, Tree, decode, pattern};

use crate::ReadFile;
use crate::code::has_script_extension;

const MAX_FILE_BYTES: u64 = 512 << 10;
const MAX_SKILL_BYTES: usize = 16 << 20;
const MAX_PATH_BYTES: usize = 300;
/// Of each kind, in one skill.
const MAX_REFERENCES: usize = 400;
const PLUGIN_ROOT: &str = "PLUGIN_ROOT";

/// Where a path in a text starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Base {
    /// It has `..`, and starts at its file or at the skill.
    Near,
    Plugin,
    /// It is a name in a script that works out the path of a folder above the skill.
    Above,
    /// Nothing says where. It counts only if it names a neighbour or a folder that skills share.
    Unsaid,
}

/// One path in one file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    pub base: Base,
    pub path: String,
    /// From the top of the skill.
    pub source: String,
}

/// Those in a skill's instructions, scripts and links that are not its own files.
pub fn of_skill(tree: &Tree, read: ReadFile<'_>) -> Vec<Reference> {
    let (mut found, mut bytes) = (BTreeSet::new(), 0);
    for (file, entry) in tree.entries() {
        match entry {
            Entry::Link(target) if target.contains("../") && tree.follow(file) == Lookup::Outside => {
                found.insert(Reference { base: Base::Near, path: target.clone(), source: file.to_string() });
            }
            Entry::File { size, .. }
                if *size <= MAX_FILE_BYTES && bytes < MAX_SKILL_BYTES && may_refer(file.as_str()) =>
            {
                bytes += *size as usize;
                found
                    .extend(in_file(file.as_str(), &decode(&read(file, MAX_FILE_BYTES).unwrap_or_default())));
            }
            _ => {}
        }
    }
    let is_own = |Reference { base, path, source }: &Reference| {
        let folders = [source.rsplit_once('/').map_or("", |(folder, _)| folder), ""];
        let mut own = folders.iter().filter_map(|folder| RelPath::within(folder, path));
        *base != Base::Plugin && own.any(|own| matches!(tree.follow(&own), Lookup::File(_) | Lookup::Folder))
    };
    let (mut seen, mut counts) = (BTreeSet::new(), [0; 4]);
    let is_kept = |reference: &Reference| {
        let place = if reference.base == Base::Near { &*reference.source } else { "" };
        let is_new =
            !is_own(reference) && seen.insert((reference.base, reference.path.clone(), place.to_owned()));
        counts[reference.base as usize] += usize::from(is_new);
        is_new && counts[reference.base as usize] <= MAX_REFERENCES
    };
    found.into_iter().filter(is_kept).collect()
}

pub(crate) fn is_script(path: &str) -> bool {
    has_script_extension(path) || !path.rsplit('/').next().unwrap_or_default().contains('.')
}

fn may_refer(path: &str) -> bool {
    is_script(path) || path.to_ascii_lowercase().ends_with(".md")
}

/// `file` is its path from the top of its skill.
pub(crate) fn in_file(file: &str, text: &str) -> BTreeSet<Reference> {
    let (is_script, names_plugin) = (is_script(file), text.contains(PLUGIN_ROOT));
    let text = if is_script { joined(text) } else { text.replace("\"/", "/") };
    let climbs = is_script && (names_plugin || climbs_out(&text, file.matches('/').count()));
    let mut found = BTreeSet::new();
    for (word, is_quoted) in words(&text) {
        let (base, path) = match (word.split_once(PLUGIN_ROOT), start_of_climb(word)) {
            (Some((_, rest)), _) => (Base::Plugin, rest.split_once('/').map_or("", |(_, path)| path)),
            (None, Some(start)) => (Base::Near, &word[start..]),
            (None, None) if word.contains("//") => continue,
            (None, None) if climbs && (is_quoted || word.contains('/')) => {
                (Base::Above, after_variables(word))
            }
            (None, None) if word.contains('/') => (Base::Unsaid, after_variables(word)),
            (None, None) => continue,
        };
        let path = until_variable(path);
        let says_enough = match base {
            Base::Plugin => true,
            Base::Unsaid => path.contains('/'),
            _ => path.split('/').any(|part| !matches!(part, "" | "." | "..")),
        };
        if says_enough && path.len() <= MAX_PATH_BYTES {
            found.insert(Reference { base, path, source: file.into() });
        }
    }
    found
}

/// With a path that a script puts together, such as `"a" / "b"` or `join("..", "a")`, as one word.
fn joined(text: &str) -> String {
    let mut joined = String::with_capacity(text.len());
    for line in text.lines() {
        if line.contains(['"', '\''])
            && ["join", "resolve", "Path", "/"].iter().any(|word| line.contains(word))
        {
            let line = line.replace("os.pardir", "'..'");
            let gap = if line.contains('(') {
                pattern!(r#"["']\s*[/,]\s*["']|"/"#)
            } else {
                pattern!(r#"["']\s*/\s*["']|"/"#)
            };
            joined += &gap.replace_all(&line, "/");
        } else {
            joined += line;
        }
        joined.push('\n');
    }
    joined
}

/// Whether a line goes up by more folders than there are between the script and the top of its skill.
fn climbs_out(text: &str, depth: usize) -> bool {
    let lines =
        text.lines().filter(|line| ["parent", "dirname", ".."].iter().any(|word| line.contains(word)));
    lines.filter(|line| line.len() < 1000).any(|line| {
        let indexed =
            pattern!(r"parents\[(\d)\]").captures(line).and_then(|found| found[1].parse::<usize>().ok());
        let steps = indexed.map_or(0, |index| index + 1)
            + pattern!(r"\.parent\b|dirname|[/'\x22]\.\.").find_iter(line).count();
        let right = line.split_once('=').map_or(line, |(_, right)| right);
        // The first step from a file only reaches its own folder.
        let inside = if pattern!(r"(?i)skill_?(dir|root|path)").is_match(right) {
            0
        } else {
            depth + usize::from(pattern!(r"__file__|dirname").is_match(line))
        };
        steps > inside
    })
}

/// Each with whether it has a quotation mark before it.
fn words(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_part = |c: char| c.is_alphanumeric() || "_-./@+$~*{}".contains(c);
    let mut is_after_quote = false;
    text.split_inclusive(move |c| !is_part(c)).filter_map(move |piece| {
        let is_quoted = std::mem::replace(&mut is_after_quote, piece.ends_with(['"', '\'']));
        let word = piece.trim_end_matches(|c| !is_part(c));
        (!word.is_empty()).then_some((word, is_quoted))
    })
}

fn start_of_climb(word: &str) -> Option<usize> {
    if word.starts_with("../") { Some(0) } else { word.find("/../").map(|at| at + 1) }
}

fn is_computed(part: &str) -> bool {
    part.contains(['$', '*', '{', '}', '~'])
}

fn after_variables(mut word: &str) -> &str {
    while let Some((first, rest)) = word.split_once('/')
        && (first.is_empty() || first == "." || is_computed(first))
    {
        word = rest;
    }
    word
}

/// Without the full stop of a sentence either.
fn until_variable(path: &str) -> String {
    let path = if path.ends_with("..") { path } else { path.trim_end_matches('.') };
    Vec::from_iter(path.split('/').take_while(|part| !is_computed(part)).filter(|part| !part.is_empty()))
        .join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(file: &str, text: &str) -> Vec<String> {
        in_file(file, text).iter().map(|found| format!("{:?} {}", found.base, found.path)).collect()
    }

    #[test]
    fn paths_are_found_as_instructions_and_scripts_write_them() {
        let prose = "See [it](../a/b.md). Run `\"${CLAUDE_PLUGIN_ROOT}\"/c/$x.sh`, ~/skills/d/e.py and https://f.example/g.";
        assert_eq!(found("SKILL.md", prose), ["Near ../a/b.md", "Plugin c", "Unsaid skills/d/e.py"]);
        assert_eq!(found("a.sh", r#"source "$(dirname "$0")/../../lib/a.sh""#), ["Near ../../lib/a.sh"]);
        assert_eq!(found("s/a.js", "require(path.join(__dirname, '..', '..', 'b'))"), ["Near ../../b"]);
    }

    #[test]
    fn a_name_counts_only_in_a_script_that_climbs_out_of_its_skill() {
        assert_eq!(found("s/a.py", "Path(__file__).parents[2] / 'shared'"), ["Above shared"]);
        assert_eq!(found("s/a.py", "up = SKILL_DIR.parent\nup / 'a' / 'b'"), ["Above a/b"]);
        assert_eq!(found("s/a.py", "Path(__file__).parent.parent / 'docs'"), [""; 0]);
    }
}
