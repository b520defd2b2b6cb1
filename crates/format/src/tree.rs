//! The files that make up a skill. What is not in the tree is neither digested, readable nor in a sandbox.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcell_tree::{Folder, Kind, Status, Walk};

use crate::{MAX_SKILL_BYTES, MAX_SKILL_FILES, RelPath, fold, is_manifest_name};

/// No program could open a file by a longer path.
const MAX_PATH_BYTES: usize = 4096;

/// Whether a file or folder of this name is never part of a skill.
pub fn is_left_out(name: &str) -> bool {
    matches!(name, ".git" | ".venv" | "node_modules" | "__pycache__" | ".DS_Store" | ".env")
}

/// Whether a folder is a virtual environment, which is no part of a skill under any name.
pub fn is_environment(folder: &Folder) -> bool {
    let has = |name| folder.status(name).is_ok_and(|found| found.is_some());
    has("pyvenv.cfg") && ["bin", "lib", "Lib", "Scripts"].into_iter().any(has)
}

/// What is at one path of a skill.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File {
        size: u64,
        inode: u64,
        /// The change time in nanoseconds. Unlike the modification time, no program can set it back.
        changed: i128,
    },
    Link(String),
    Folder,
    /// Present, but not part of the skill, for the reason given.
    Unreadable(String),
}

/// Why a skill's files cannot be listed or read.
#[derive(Debug, thiserror::Error)]
pub enum TreeError {
    #[error("{0}")]
    TooLarge(&'static str),
    #[error("{path} cannot be read: {source}")]
    Io { path: PathBuf, source: io::Error },
}

/// What a path names once its links are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup {
    File(RelPath),
    Folder,
    Unreadable(String),
    /// A link on the way leaves the skill, or loops.
    Outside,
    Missing,
}

/// The listing of a skill's files, folders and links.
#[derive(Clone, Debug)]
pub struct Tree {
    root: PathBuf,
    pub(crate) entries: BTreeMap<RelPath, Entry>,
    /// Where those files are that are not under the root.
    pub(crate) grafts: BTreeMap<RelPath, PathBuf>,
}

/// How much of a skill a scan has found so far.
#[derive(Default)]
struct Size {
    files: usize,
    folders: usize,
    bytes: u64,
}

impl Size {
    fn add(&mut self, path: &RelPath, entry: &Entry) -> Result<(), TreeError> {
        *(if *entry == Entry::Folder { &mut self.folders } else { &mut self.files }) += 1;
        if let Entry::File { size, .. } = entry {
            self.bytes = self.bytes.saturating_add(*size);
        }
        if self.files.max(self.folders) > MAX_SKILL_FILES {
            return Err(TreeError::TooLarge("it has over 10,000 files or folders"));
        }
        if self.bytes > MAX_SKILL_BYTES {
            return Err(TreeError::TooLarge("it is over 256 MiB"));
        }
        if path.as_str().len() > MAX_PATH_BYTES {
            return Err(TreeError::TooLarge("a path in it is over 4,096 bytes long"));
        }
        Ok(())
    }
}

impl Tree {
    /// Lists the skill in the folder `root`, without reading any file.
    pub fn scan(root: &Path) -> Result<Self, TreeError> {
        Self::scan_without(root, |_| false)
    }

    /// Leaves out files and folders of these names as well.
    pub fn scan_without(root: &Path, is_unwanted: fn(&str) -> bool) -> Result<Self, TreeError> {
        let failed = |source| TreeError::Io { path: root.to_owned(), source };
        let (entries, grafts) = Default::default();
        let mut tree = Self { root: root.canonicalize().map_err(failed)?, entries, grafts };
        let top = Folder::open(&tree.root).map_err(failed)?;
        let mut size = Size::default();
        Walk::new(top, None).visit(|trail, folder, own: Option<RelPath>| {
            let mut below = Vec::new();
            let (folder, items) = match (folder.and_then(|folder| Ok((folder, folder.entries()?))), &own) {
                (Ok(opened), _) => opened,
                (Err(error), None) => return Err(failed(error)),
                (Err(error), Some(own)) => {
                    tree.entries.insert(own.clone(), Entry::Unreadable(error.to_string()));
                    return Ok(below);
                }
            };
            let above = own.as_ref().map_or("", RelPath::as_str);
            for item in items {
                let name = item.map_err(failed)?.name;
                let wanted = name.to_str().filter(|name| !is_left_out(name) && !is_unwanted(name));
                let Some(path) = wanted.and_then(|name| RelPath::within(above, name)) else { continue };
                let entry =
                    tree.entry(&path, folder).unwrap_or_else(|error| Entry::Unreadable(error.to_string()));
                if entry == Entry::Folder && folder.folder(&name).is_ok_and(|folder| is_environment(&folder))
                {
                    continue;
                }
                size.add(&path, &entry)?;
                if entry == Entry::Folder {
                    below.push((trail.join(&name), Some(path.clone())));
                }
                tree.entries.insert(path, entry);
            }
            Ok(below)
        })?;
        Ok(tree)
    }

    fn entry(&self, path: &RelPath, parent: &Folder) -> io::Result<Entry> {
        let mut status = parent.status(path.file_name())?.ok_or(io::ErrorKind::NotFound)?;
        let is_link = status.kind == Kind::Link;
        // The manifest is what makes the skill, so it counts by content even when it is a link.
        if is_link && is_manifest_name(path.as_str()) {
            status = Status::at_end_of(&self.root.join(path))?;
        }
        match status.kind {
            Kind::Folder => Ok(Entry::Folder),
            Kind::Link => Ok(Entry::Link(link_target(&self.root, path, parent)?)),
            Kind::File => {
                if status.mode & 0o444 != 0o444 {
                    if is_link { File::open(self.root.join(path)) } else { parent.file(path.file_name()) }?;
                }
                Ok(Entry::File { size: status.size, inode: status.inode, changed: status.changed })
            }
            Kind::Other => Err(io::Error::other("not a regular file")),
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), TreeError> {
        let mut size = Size::default();
        self.entries.iter().try_for_each(|(path, entry)| size.add(path, entry))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn entries(&self) -> impl Iterator<Item = (&RelPath, &Entry)> {
        self.entries.iter()
    }

    /// Every path that leads to a file, with that file's size.
    pub fn files(&self) -> impl Iterator<Item = (&RelPath, u64)> {
        self.entries.iter().filter_map(|(path, entry)| {
            let entry = match (entry, matches!(entry, Entry::Link(_)).then(|| self.follow(path))) {
                (_, Some(Lookup::File(target))) => self.entries.get(&target)?,
                (entry, _) => entry,
            };
            if let Entry::File { size, .. } = entry { Some((path, *size)) } else { None }
        })
    }

    /// Opens a file of the tree, and fails if another has taken its place since the scan.
    pub fn open(&self, path: &RelPath) -> io::Result<File> {
        let file = File::open(self.grafts.get(path).cloned().unwrap_or_else(|| self.root.join(path)))?;
        match self.entries.get(path) {
            Some(Entry::File { inode, .. }) if *inode == file.metadata()?.ino() => Ok(file),
            _ => Err(io::Error::other("it was replaced while it was being read")),
        }
    }

    /// Follows `path`; failing that, the one path that differs only in letter case or kind of slash.
    pub fn find(&self, path: &RelPath) -> Lookup {
        let exact = self.follow(path);
        if exact != Lookup::Missing {
            return exact;
        }
        let Ok(wanted) = RelPath::new(&fold(&path.as_str().replace('\\', "/"))) else { return exact };
        let mut alike = self.entries.keys().filter(|known| fold(known.as_str()) == wanted.as_str());
        match (alike.next(), alike.next()) {
            (Some(only), None) => self.follow(only),
            _ => exact,
        }
    }

    /// Resolves links against the tree alone, so the answer cannot depend on anything outside it.
    pub fn follow(&self, path: &RelPath) -> Lookup {
        let mut ahead: Vec<&str> = path.as_str().rsplit('/').collect();
        let mut behind: Vec<&str> = Vec::new();
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => continue,
                ".." if behind.pop().is_none() => return Lookup::Outside,
                ".." => continue,
                part => behind.push(part),
            }
            match self.entries.get_key_value(behind.join("/").as_str()) {
                Some((_, Entry::Link(target))) if target.starts_with('/') || links == 40 => {
                    return Lookup::Outside;
                }
                Some((_, Entry::Link(target))) => {
                    links += 1;
                    behind.pop();
                    ahead.extend(target.rsplit('/'));
                }
                Some((_, Entry::Folder)) => {}
                Some((_, Entry::Unreadable(cause))) => return Lookup::Unreadable(cause.clone()),
                Some((file, Entry::File { .. })) if ahead.is_empty() => return Lookup::File(file.clone()),
                _ => return Lookup::Missing,
            }
        }
        Lookup::Folder
    }
}

/// What the link at `path`, in the folder `parent`, holds. An absolute target inside `root` is given as a relative one, so that the skill can move.
pub fn link_target(root: &Path, path: &RelPath, parent: &Folder) -> io::Result<String> {
    let target = PathBuf::from(parent.link(path.file_name())?);
    let up = "../".repeat(path.as_str().matches('/').count());
    let relative = target.strip_prefix(root).map(|inside| Path::new(&up).join(".").join(inside));
    Ok(relative.as_ref().unwrap_or(&target).to_string_lossy().into_owned())
}

/// In nanoseconds since 1970.
pub fn change_time(metadata: &Metadata) -> i128 {
    i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec())
}
