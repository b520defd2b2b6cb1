//! Folders that are safe from removal while they are in use, by this process or any other.
//!
//! A lease is a shared `flock` on the folder itself, so the kernel ends it with its holder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{At, Result};

const REMOVED_PREFIX: &str = ".removed";

#[derive(Debug)]
pub(crate) struct Lease {
    path: PathBuf,
    folder: File,
}

impl Lease {
    /// `None` if there is no such folder.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        let folder = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            folder => folder.at(path)?,
        };
        // Blocks only for as long as `remove_if_idle` takes to rename it.
        folder.lock_shared().at(path)?;
        let held = folder.metadata().at(path)?;
        if !path.metadata().is_ok_and(|there| there.ino() == held.ino()) {
            return Ok(None);
        }
        // The folder's time says when it was last used, to the hour.
        if age(&held) > Duration::from_secs(3600) {
            _ = folder.set_modified(SystemTime::now());
        }
        Ok(Some(Self { path: path.to_owned(), folder }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Ends the lease early.
    pub fn release(&self) {
        _ = self.folder.unlock();
    }

    /// Moves the folder, and returns a lease on it in its new place.
    pub fn moved(&self, to: &Path) -> io::Result<Self> {
        let folder = self.folder.try_clone()?;
        fs::rename(&self.path, to)?;
        Ok(Self { path: to.to_owned(), folder })
    }
}

/// How long ago a file or folder was modified.
pub(crate) fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// Removes a folder unless it is leased, and says how many bytes that freed. It leaves its place in
/// one step, so nobody finds half of it.
pub(crate) fn remove_if_idle(path: &Path) -> Result<Option<u64>> {
    let folder = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(0)),
        folder => folder.at(path)?,
    };
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked.map_err(io::Error::from).at(path)?,
    }
    let doomed = path.with_file_name(crate::text::new_id(REMOVED_PREFIX));
    match fs::rename(path, &doomed) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(0)),
        renamed => renamed.at(path)?,
    }
    drop(folder);
    remove_tree(&doomed).at(path).map(Some)
}

/// Removes a tree even if a script took away its permissions, and says how many bytes that freed.
pub(crate) fn remove_tree(path: &Path) -> io::Result<u64> {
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

pub(crate) fn is_leased(path: &Path) -> bool {
    File::open(path).is_ok_and(|folder| folder.try_lock().is_err())
}

/// Whether [`remove_if_idle`] was stopped part of the way through this folder.
pub(crate) fn is_remnant(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(REMOVED_PREFIX))
}
