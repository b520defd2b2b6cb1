//! Folders in which protected paths were found for a reason that a script can take away.
//!
//! A script can add a folder to `.gitignore`, or remove the `HEAD` by which a git directory is known. So each such
//! folder gets a marker in the state folder, and is searched as before for as long as it holds a protected path.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use skillcell_tree::{Folder, Trail};

use super::shields::MAX_PATH_BYTES;
use crate::cache::write_whole;
use crate::disk::children;
use crate::error::{At, Result};
use crate::task::locked;
use crate::text::hash;

/// In the state folder. A marker holds a folder's absolute path, and is named by a hash of it.
const MARKERS: &str = "protected/v1";

/// The markers, as one survey of one workspace sees them.
#[derive(Debug, Default)]
pub(super) struct Remembered {
    folder: PathBuf,
    root: PathBuf,
    markers: HashSet<OsString>,
    /// Those that the survey has come across.
    met: Mutex<HashSet<Trail>>,
}

impl Remembered {
    pub fn load(state: &Path, root: &Path) -> Result<Self> {
        let folder = state.join(MARKERS);
        let markers = match Folder::open(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(HashSet::new()),
            opened => opened.and_then(|opened| opened.entries()?.map(|entry| Ok(entry?.name)).collect()),
        };
        Ok(Self { markers: markers.at(&folder)?, folder, root: root.into(), met: Mutex::default() })
    }

    pub fn has(&self, folder: &Trail) -> bool {
        let has = !self.markers.is_empty()
            && folder.bytes() <= MAX_PATH_BYTES
            && self.markers.contains(&self.marker(folder).0);
        if has {
            locked(&self.met).insert(folder.clone());
        }
        has
    }

    /// Marks these folders, and forgets the others that the survey came across.
    pub fn keep(&self, needed: &HashSet<Trail>) -> Result<()> {
        for (name, path) in needed.iter().map(|folder| self.marker(folder)) {
            if !self.markers.contains(&name) {
                write_whole(&self.folder.join(name), path.as_os_str().as_bytes())?;
            }
        }
        for folder in locked(&self.met).difference(needed) {
            _ = std::fs::remove_file(self.folder.join(self.marker(folder).0));
        }
        Ok(())
    }

    /// Its name, and what it holds.
    fn marker(&self, folder: &Trail) -> (OsString, PathBuf) {
        let path: PathBuf = self.root.join(folder.to_path()).components().collect();
        (hash(path.as_os_str().as_bytes()).into(), path)
    }
}

/// Removes the markers of folders that no longer exist.
pub(crate) fn forget_removed_folders(state: &Path) {
    let is_gone = |path: Vec<u8>| {
        let found = Path::new(OsStr::from_bytes(&path)).symlink_metadata();
        !path.is_empty() && found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    for marker in children(&state.join(MARKERS)) {
        if std::fs::read(&marker).is_ok_and(is_gone) {
            _ = std::fs::remove_file(marker);
        }
    }
}
