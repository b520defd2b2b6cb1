//! Paths and trees on this machine's disk, which may hold links and folders that a script has shut.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use skillcell_tree::{Budget, Folder};

use crate::error::{At, Result};
use crate::text::new_id;

/// How the name of a file starts while [`replace`] writes it.
pub(crate) const DRAFT: &str = ".draft";

/// How many bytes of names one walk of a session may keep. That is some 450,000 folders.
pub(crate) const WALK_MEMORY: usize = 64 << 20;

/// Where an absolute path leads.
pub(crate) struct Route {
    /// Each link on the way, in order, with what it holds.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Free of links. It need not exist.
    pub end: PathBuf,
    /// The first folder on the way that may not be entered. What lies beyond it is a guess.
    pub shut: Option<PathBuf>,
}

impl Route {
    /// Whether it ends in or above the folder, or goes by a link in it.
    pub fn touches(&self, folder: &Path) -> bool {
        folder.starts_with(&self.end)
            || self.links.iter().map(|(link, _)| link).chain([&self.end]).any(|path| path.starts_with(folder))
    }
}

pub(crate) fn follow(path: &Path) -> Route {
    let parts =
        |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect::<Vec<_>>();
    let mut route = Route { links: Vec::new(), end: PathBuf::new(), shut: None };
    let mut ahead = parts(path);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => _ = route.end.pop(),
            Some(Component::CurDir) | None => {}
            Some(Component::RootDir) => route.end.push(part),
            _ => {
                route.end.push(part);
                // The kernel takes no longer path, and follows no more links.
                if route.end.as_os_str().len() >= 4096 || route.links.len() >= 40 {
                    continue;
                }
                match route.end.read_link() {
                    Ok(to) => {
                        ahead.extend(parts(&to));
                        route.links.push((route.end.clone(), to));
                        route.end.pop();
                    }
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && route.shut.is_none() => {
                        route.shut = route.end.parent().map(Path::to_owned);
                    }
                    Err(_) => {}
                }
            }
        }
    }
    route
}

/// Makes a folder, and any above it, that only this user can enter.
pub(crate) fn make_private_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// Replaces a file in one step. Whether that outlasts a power cut is up to `fill`, which can flush it.
pub(crate) fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_file_name(new_id(DRAFT));
    fill(&mut File::create_new(&draft)?)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}

/// How long ago a file or folder was modified.
pub(crate) fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// Removes a file, or a tree even if a script took away its permissions, and says how many bytes that freed.
pub(crate) fn remove_tree(path: &Path) -> io::Result<u64> {
    match Folder::holding(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        opened => opened.and_then(|(parent, name)| skillcell_tree::remove(&parent, name)),
    }
}

/// What a tree takes up on disk. Folders that a script has shut are opened.
pub(crate) fn tree_bytes(path: &Path) -> io::Result<u64> {
    skillcell_tree::size(Folder::open(path)?, &Budget::new(WALK_MEMORY, "it has too many folders"))
}

/// Copies a file, a link or a whole folder, and makes the folders above the copy. Anything else is left out.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    let ((from, name), (to, new_name)) = (Folder::holding(from)?, Folder::holding(to)?);
    skillcell_tree::copy(&from, name, &to, new_name)
}

/// The paths in one folder of ours or the user's; none if it cannot be listed.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path()).collect()
}
