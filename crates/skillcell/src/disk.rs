//! Paths and trees on this machine's disk, which may hold links and folders that a script has shut.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use crate::error::{At, Result};
use crate::text::new_id;

/// How the name of a file starts while [`replace`] writes it.
pub(crate) const DRAFT: &str = ".draft";

/// Where an absolute path leads.
pub(crate) struct Route {
    /// Each link on the way, in order, with what it holds.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Free of links. It need not exist.
    pub end: PathBuf,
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
    let mut route = Route { links: Vec::new(), end: PathBuf::new() };
    let mut ahead = parts(path);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => _ = route.end.pop(),
            Some(Component::CurDir) | None => {}
            Some(Component::RootDir) => route.end.push(part),
            _ => {
                route.end.push(part);
                if let Some(to) = route.end.read_link().ok().filter(|_| route.links.len() < 40) {
                    ahead.extend(parts(&to));
                    route.links.push((route.end.clone(), to));
                    route.end.pop();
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
    if path.symlink_metadata().is_ok_and(|file| !file.is_dir()) {
        return fs::remove_file(path).map(|()| 0);
    }
    let (mut freed, mut folders) = (0, vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        for item in fs::read_dir(&folder).into_iter().flatten().flatten() {
            match item.metadata() {
                Ok(file) if file.is_dir() => folders.push(item.path()),
                Ok(file) if file.nlink() == 1 => freed += file.blocks() * 512,
                _ => {}
            }
        }
    }
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(freed),
    }
}

/// What a tree takes up on disk. Folders that a script has shut are opened.
pub(crate) fn tree_bytes(path: &Path) -> u64 {
    let (mut bytes, mut folders) = (0, vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        let Ok(top) = cap_std::fs::Dir::open_ambient_dir(&folder, cap_std::ambient_authority()) else {
            continue;
        };
        for (item, file) in fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|item| item.metadata().ok().map(|file| (item, file)))
        {
            bytes += (file.blocks() * 512).max(512);
            if file.is_dir() {
                if file.mode() & 0o500 != 0o500 {
                    _ = top.set_permissions(
                        item.file_name(),
                        cap_std::fs::PermissionsExt::from_mode(file.mode() | 0o500),
                    );
                }
                folders.push(item.path());
            }
        }
    }
    bytes
}

/// Copies a file, a link or a whole folder. Anything else is left out.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_dir() {
        fs::create_dir_all(to)?;
        fs::read_dir(from)?
            .try_for_each(|item| item.and_then(|item| copy_tree(&item.path(), &to.join(item.file_name()))))
    } else if kind.is_symlink() {
        std::os::unix::fs::symlink(from.read_link()?, to)
    } else if kind.is_file() {
        fs::copy(from, to).map(drop)
    } else {
        Ok(())
    }
}

/// The paths in a folder; none if it cannot be listed.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path()).collect()
}
