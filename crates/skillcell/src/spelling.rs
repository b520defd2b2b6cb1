//! The many ways in which instructions write a path in a skill.

use skillcell_format::{Lookup, OUTSIDE, RelPath, Tree};

use crate::needs::outside::{PLUGIN_MARKS, above};
use crate::runner::Runner;
use crate::text::pattern;

/// How a word names a part of a skill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// From the skill's top, or from a folder above it.
    Relative,
    /// After the name of the skill, or of a neighbour.
    Named,
    /// After a word that stands for the skill or its plugin.
    Placeholder,
}

/// Whether instructions write this for "the folder of this skill", as they do `SKILL_DIR`, `$baseDir` and `[skill-path]`.
pub(crate) fn is_placeholder(word: &str) -> bool {
    let name = word.trim_matches(|c: char| !c.is_alphanumeric());
    let is_marked = name.len() < word.len() || !name.contains(|c: char| c.is_ascii_lowercase());
    pattern!(
        r"(?i)^(base_?dir|([a-z]+[-_])*skill([-_]?(base|install|root))?[-_]?(dir|directory|folder|path|root|home|base|location)|path[-_]to[-_]([a-z]+[-_])?skill|(this|your)[-_]skill)$"
    )
    .is_match(name)
        || is_marked && name.eq_ignore_ascii_case("skill")
}

fn stands_for_plugin(word: &str) -> bool {
    pattern!(r"(?i)plugin[-_]?(root|dir|path)\W*$").is_match(word)
}

/// The folder of the skill's plugin in its tree, if it has come along.
pub(crate) fn plugin_in(tree: &Tree) -> Option<&str> {
    let has_mark = |folder: &&str| {
        let mut marks = PLUGIN_MARKS.iter().filter_map(|mark| RelPath::within(folder, mark));
        marks.any(|mark| matches!(tree.follow(&mark), Lookup::File(_)))
    };
    [""].into_iter().chain(tree.place().into_iter().flat_map(above)).find(has_mark)
}

/// The file or folder that `word` may mean, by its path in the tree; empty for the skill itself. The skill goes by `names`.
pub(crate) fn find(tree: &Tree, names: [&str; 2], word: &str) -> Option<(String, Spelling)> {
    let at = |folder: &str, rest: &str| {
        if rest.split('/').all(|part| matches!(part, "" | ".")) {
            return Some(folder.to_owned());
        }
        let path = tree.reach(folder, rest)?;
        matches!(tree.follow(&path), Lookup::File(_) | Lookup::Folder).then(|| path.to_string())
    };
    if let Some(own) = at("", word).filter(|own| !own.is_empty() && !word.starts_with('/')) {
        return Some((own, Spelling::Relative));
    }
    let in_neighbour =
        |rest: &str| only(tree.neighbours().filter_map(|manifest| at(manifest.folder(), rest)));
    let in_plugin = |rest: &str| at(plugin_in(tree).filter(|_| is_script(rest))?, rest);
    let mut before = "";
    for (start, part) in
        word.split('/').scan(0, |at, part| Some((std::mem::replace(at, *at + part.len() + 1), part)))
    {
        let rest = word.get(start + part.len() + 1..).unwrap_or_default();
        let neighbour =
            || tree.neighbours().map(RelPath::folder).find(|folder| folder.ends_with(&format!("/{part}")));
        let found = if names.contains(&part) {
            at("", rest).zip(Some(Spelling::Named))
        } else if stands_for_plugin(part) {
            plugin_in(tree)
                .and_then(|plugin| at(plugin, rest))
                .or_else(|| at("", rest))
                .zip(Some(Spelling::Placeholder))
        } else if is_placeholder(part) || before == "to" && part == "skill" {
            at("", rest)
                .or_else(|| in_plugin(rest))
                .or_else(|| in_neighbour(rest))
                .zip(Some(Spelling::Placeholder))
        } else if part == "path-to" || before == "path" && part == "to" {
            by_ending(tree, rest).zip(Some(Spelling::Placeholder))
        } else {
            neighbour().and_then(|folder| at(folder, rest)).zip(Some(Spelling::Named))
        };
        if found.is_some() {
            return found;
        }
        before = part;
    }
    let mut folders = tree.place().into_iter().flat_map(above).filter(|folder| folder.starts_with(OUTSIDE));
    let shared = folders.find_map(|folder| at(folder, word).filter(|path| path != folder));
    shared.or_else(|| is_script(word).then(|| in_neighbour(word)).flatten()).zip(Some(Spelling::Relative))
}

fn is_script(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, end)| Runner::for_extension(end).is_some())
}

/// The one script whose path ends in this way.
fn by_ending(tree: &Tree, ending: &str) -> Option<String> {
    let ending = is_script(ending).then(|| format!("/{ending}"))?;
    only(tree.files().map(|(path, _)| path.as_str()).filter(|path| path.ends_with(&ending)).map(String::from))
}

fn only(mut paths: impl Iterator<Item = String>) -> Option<String> {
    paths.next().filter(|_| paths.next().is_none())
}
