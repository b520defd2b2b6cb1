//! What a source holds, as a table. Nothing is ever written to a path that a source names until the table
//! has been checked as a whole, so neither a path nor a link in it can lead a write elsewhere.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use skillcell_format::{MAX_SKILL_FILES, RelPath, is_left_out, is_manifest_name};
use skillcell_tree::{Entry, Folder, Kind, Status, Walk};

use crate::error::{At, Error, ErrorCode, Result};

/// In a repository or folder, of which only a part is installed.
pub(super) const MAX_LISTED: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 1024;

/// A file or a link in a source.
#[derive(Clone, Debug)]
pub(super) enum Node {
    File { content: Content, executable: bool },
    Link(String),
}

/// Where a file's bytes are: on the disk, or in a git object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Content {
    Local(PathBuf),
    /// A git object, which may not have been fetched yet.
    Object(String),
}

/// Every file and link of a source, by path.
#[derive(Debug, Default)]
pub(super) struct Listing(pub BTreeMap<RelPath, Node>);

pub(super) fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorCode::InvalidArchive,
        format!("Nothing was installed: {problem}."),
        "Tell its author, or correct a copy and add that folder.",
    )
}

pub(super) fn too_large() -> Error {
    Error::new(
        ErrorCode::TooLarge,
        "Nothing was installed: it holds over 10,000 files or 256 MiB.",
        "Add a smaller archive, or one skill from a repository or folder.",
    )
}

/// Caches, and what archivers and file managers leave.
pub(crate) fn is_debris(name: &str) -> bool {
    is_left_out(&name.to_ascii_lowercase())
        || is_left_out(name)
        || name.starts_with("._")
        || matches!(name, "__MACOSX" | "Thumbs.db")
}

/// `None` for what is not installed: the top itself, and debris.
pub(super) fn path_of(name: &str) -> Result<Option<RelPath>> {
    let has_drive = matches!(name.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    match RelPath::new(name) {
        Err(skillcell_format::PathError::Empty) => Ok(None),
        _ if name.len() > MAX_PATH_BYTES || name.split('/').any(|part| part.len() > 255) => {
            Err(invalid("a path in it is too long"))
        }
        Ok(path) if !has_drive => Ok(Some(path).filter(|path| !path.as_str().split('/').any(is_debris))),
        _ => Err(invalid(format_args!("`{name}` would leave its folder"))),
    }
}

pub(super) fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) fn join(folder: &str, rest: &str) -> String {
    format!("{folder}/{rest}").trim_matches('/').into()
}

impl Node {
    /// Of the entry at `path` under `root`, in the folder `parent`. `None` if it is neither a file nor a link.
    fn of(root: &Path, path: &RelPath, parent: &Folder) -> io::Result<Option<Self>> {
        let Some(mut status) = parent.status(path.file_name())? else { return Ok(None) };
        // As in a digest, a manifest counts by its content.
        if status.kind == Kind::Link && is_manifest_name(path.file_name()) {
            status = Status::at_end_of(&root.join(path)).unwrap_or(status);
        }
        Ok(match status.kind {
            Kind::Link => Some(Self::Link(skillcell_format::link_target(root, path, parent)?)),
            Kind::File => Some(Self::File {
                content: Content::Local(root.join(path)),
                executable: status.mode & 0o100 != 0,
            }),
            _ => None,
        })
    }
}

impl Listing {
    pub fn of_folder(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        Walk::new(Folder::open(root).at(root)?, String::new()).visit(|trail, folder, above| {
            let (folder, mut below) = (folder.at(root.join(&above))?, Vec::new());
            for entry in folder.entries().at(root.join(&above))? {
                let Entry { name, kind } = entry.at(root.join(&above))?;
                let Some(text) = name.to_str() else { continue };
                let Some(path) = path_of(&join(&above, text))? else { continue };
                if kind == Kind::Folder {
                    below.push((trail.join(&name), path.to_string()));
                } else if let Some(node) = Node::of(root, &path, folder).at(root.join(&path))? {
                    listing.insert(path, node)?;
                }
            }
            Ok::<_, Error>(below)
        })?;
        Ok(listing)
    }

    pub fn insert(&mut self, path: RelPath, node: Node) -> Result<()> {
        let mut above = path.as_str().match_indices('/').map(|(at, _)| &path.as_str()[..at]);
        if self.under(path.as_str()).next().is_some() || above.any(|folder| self.0.contains_key(folder)) {
            return Err(invalid(format_args!("`{path}` is in it twice, or lies in a file or a link")));
        }
        self.0.insert(path, node);
        if self.0.len() > MAX_LISTED { Err(too_large()) } else { Ok(()) }
    }

    /// What is at or below a path, each with the rest of its own.
    pub fn under<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a Node)> {
        let start = if path.is_empty() { String::new() } else { format!("{path}/") };
        let below = self.0.range::<str, _>((std::ops::Bound::Included(&*start), std::ops::Bound::Unbounded));
        let below = below.map_while(move |(own, node)| Some((own.as_str().strip_prefix(&start)?, node)));
        self.0.get(path).map(|node| ("", node)).into_iter().chain(below)
    }

    /// Where a path leads, and whether it stayed in `home` all the way. `None` if it leaves the source.
    fn follow(&self, path: &str, home: &str) -> Option<(String, bool)> {
        let (mut ahead, mut behind): (Vec<&str>, Vec<&str>) = (path.rsplit('/').collect(), Vec::new());
        let (mut links, mut stayed) = (0, true);
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => continue,
                ".." => _ = behind.pop()?,
                part => behind.push(part),
            }
            let here = behind.join("/");
            stayed &= links == 0 || is_within(&here, home);
            if let Some(Node::Link(target)) = self.0.get(&*here) {
                if target.starts_with('/') || links == 40 {
                    return None;
                }
                links += 1;
                behind.pop();
                ahead.extend(target.rsplit('/'));
            }
        }
        Some((behind.join("/"), stayed))
    }

    /// Refuses a link that leaves the source, wherever it is.
    pub fn check_links(&self) -> Result<()> {
        let leaves = |(path, node): &(&RelPath, &Node)| {
            matches!(node, Node::Link(_)) && self.follow(path.as_str(), "").is_none()
        };
        self.0.iter().find(leaves).map_or(Ok(()), |(path, _)| Err(leads_outside(path.as_str())))
    }

    /// The skill in `folder`, by itself. A link to the rest of the source becomes a copy of what it leads to.
    pub fn skill(&self, folder: &str, notes: &mut Vec<String>) -> Result<Self> {
        let mut skill = Self::default();
        let (mut ahead, mut copies) = (vec![(folder.to_owned(), String::new())], 0);
        while let Some((from, to)) = ahead.pop() {
            for (rest, node) in self.under(&from) {
                let (source, Some(path)) = (join(&from, rest), path_of(&join(&to, rest))?) else { continue };
                let end = match node {
                    Node::Link(_) => {
                        Some(self.follow(&source, folder).ok_or_else(|| leads_outside(&source))?)
                    }
                    Node::File { .. } => None,
                };
                match end {
                    Some((end, _)) if self.under(&end).next().is_none() => {
                        notes.push(format!("`{path}` is a link to nothing, and was left out."))
                    }
                    Some((end, stayed)) if !stayed || !to.is_empty() || is_manifest_name(path.as_str()) => {
                        if is_within(&source, &end) {
                            return Err(invalid(format_args!(
                                "`{source}` is a link to a folder that holds the skill"
                            )));
                        }
                        copies += 1;
                        ahead.push((end, path.to_string()));
                    }
                    _ => skill.insert(path, node.clone())?,
                }
                if skill.0.len() + copies > MAX_SKILL_FILES {
                    return Err(too_large());
                }
            }
        }
        Ok(skill)
    }

    /// Each manifest that is a file, outside folders that are never searched.
    pub fn manifests(&self) -> impl Iterator<Item = (&RelPath, &Content)> {
        self.0
            .iter()
            .filter(|(path, _)| {
                is_manifest_name(path.file_name())
                    && !path
                        .as_str()
                        .split('/')
                        .any(|part| part == ".trash" || part == skillcell_format::OUTSIDE)
            })
            .filter_map(|(path, node)| match node {
                Node::File { content, .. } => Some((path, content)),
                Node::Link(_) => None,
            })
    }
}

fn leads_outside(link: &str) -> Error {
    invalid(format_args!("the link `{link}` leads outside it"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_the_entries_a_skill_holds_no_way_out(entries in prop::collection::vec((r"(s/)?([ab/]|\.\./){1,4}", prop::option::of(r"([abs/]|\.\./){1,5}")), 0..8)) {
            let mut listing = Listing::default();
            for (name, link) in entries {
                let node = link.map_or(Node::File { content: Content::Object(String::new()), executable: false }, Node::Link);
                if let Ok(Some(path)) = path_of(&name) {
                    _ = listing.insert(path, node);
                }
            }
            if let Ok(skill) = listing.skill("s", &mut Vec::new()) {
                prop_assert!(skill.check_links().is_ok());
                prop_assert!(skill.0.keys().all(|path| skill.under(path.as_str()).count() == 1));
            }
        }
    }
}
