//! Folders that are safe from removal while they are in use, by this process or any other.
//!
//! A lease is a shared `flock` on the folder itself, so the kernel ends it with its holder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::disk::{age, remove_tree};
use crate::error::{At, Result};

const REMOVED_PREFIX: &str = ".removed";

/// A shared lock on a folder, which keeps `gc` from removing it.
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

pub(crate) fn is_leased(path: &Path) -> bool {
    File::open(path).is_ok_and(|folder| folder.try_lock().is_err())
}

/// Whether [`remove_if_idle`] was stopped part of the way through this folder.
pub(crate) fn is_remnant(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(REMOVED_PREFIX))
}
