//! How a skill holds the files from outside its folder that go with it.
//!
//! They are in one folder of the skill, laid out as they were around it. A mark there shows where the skill itself was. So
//! they are digested, copied and compared like any other file.

use std::io;
use std::path::PathBuf;

use skillcell_tree::Status;

use crate::{Entry, Lookup, RelPath, Tree, TreeError, is_manifest_name};

/// That folder.
pub const OUTSIDE: &str = ".skillcell-outside";
/// That mark, which is a link to its own folder.
pub const PLACE_MARK: &str = ".skillcell-skill";

/// For a path from the top of a skill.
pub fn is_outside(path: &str) -> bool {
    path.strip_prefix(OUTSIDE).is_some_and(|rest| rest.starts_with('/'))
}

impl Tree {
    /// The folder under [`OUTSIDE`] that stands for the skill, from the top of the tree.
    pub fn place(&self) -> Option<&str> {
        let mark =
            self.outside().find(|(path, _)| path.file_name() == PLACE_MARK && is_outside(path.folder()))?.0;
        matches!(self.follow(mark), Lookup::File(_) | Lookup::Folder).then(|| mark.folder())
    }

    /// All that is under [`OUTSIDE`].
    pub fn outside(&self) -> impl Iterator<Item = (&RelPath, &Entry)> {
        let start = format!("{OUTSIDE}/");
        let later =
            self.entries.range::<str, _>((std::ops::Bound::Included(&*start), std::ops::Bound::Unbounded));
        later.take_while(|(path, _)| is_outside(path.as_str()))
    }

    /// The manifests of the other skills that it has files of.
    pub fn neighbours(&self) -> impl Iterator<Item = &RelPath> {
        self.outside().map(|(path, _)| path).filter(|path| is_manifest_name(path.file_name()))
    }

    pub fn is_neighbours(&self, path: &RelPath) -> bool {
        let has_manifest = |folder: &str| {
            ["SKILL.md", "skill.md"]
                .iter()
                .any(|name| self.entries.contains_key(&*format!("{folder}/{name}")))
        };
        is_outside(path.as_str())
            && path.as_str().match_indices('/').any(|(at, _)| has_manifest(&path.as_str()[..at]))
    }

    /// As [`RelPath::within`], but it goes out of the skill and back in as it would where the skill is from.
    pub fn reach(&self, folder: &str, relative: &str) -> Option<RelPath> {
        let place = if relative.contains("..") || is_outside(folder) { self.place() } else { None };
        let Some(place) = place else { return RelPath::within(folder, relative) };
        let from = if is_outside(folder) { folder.to_owned() } else { format!("{place}/{folder}") };
        let end = RelPath::within(&from, relative).filter(|end| is_outside(end.as_str()))?;
        match end.as_str().strip_prefix(place) {
            Some(own) if own.is_empty() || own.starts_with('/') => {
                RelPath::new(own.trim_start_matches('/')).ok()
            }
            _ => Some(end),
        }
    }

    /// Adds files that are elsewhere on the disk, each by its path under [`OUTSIDE`], and marks `place` there as the skill's.
    /// A link of the skill that leads to any of them is made to lead there.
    pub fn graft(&mut self, place: &str, files: Vec<(String, PathBuf, Status)>) -> Result<(), TreeError> {
        let mut add = |path: &str, entry| {
            let failed = |cause| TreeError::Io { path: path.into(), source: io::Error::other(cause) };
            let path = RelPath::new(&format!("{OUTSIDE}/{path}")).map_err(failed)?;
            let folders = path
                .as_str()
                .match_indices('/')
                .filter_map(|(at, _)| RelPath::new(&path.as_str()[..at]).ok());
            self.entries.extend(folders.map(|folder| (folder, Entry::Folder)));
            self.entries.insert(path.clone(), entry);
            Ok(path)
        };
        add(&format!("{place}/{PLACE_MARK}"), Entry::Link(".".into()))?;
        for (path, real, Status { size, inode, changed, .. }) in files {
            self.grafts.insert(add(&path, Entry::File { size, inode, changed })?, real);
        }
        let leading_out = |(path, entry): (&RelPath, &Entry)| {
            let Entry::Link(target) = entry else { return None };
            let end = self
                .reach(path.folder(), target)
                .filter(|end| is_outside(end.as_str()) && !is_outside(path.as_str()))?;
            let up = "../".repeat(path.as_str().matches('/').count());
            self.entries.contains_key(&end).then(|| (path.clone(), Entry::Link(format!("{up}{end}"))))
        };
        let links = Vec::from_iter(self.entries.iter().filter_map(leading_out));
        self.entries.extend(links);
        self.check_size()
    }
}
