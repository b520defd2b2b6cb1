//! Without mounts, a sandbox's root and private folders are a folder on the host, which goes with the run.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use skillcell_tree::Folder;

/// No traced program can name a path with this in it, so none reaches another's through a workspace.
pub(super) const PREFIX: &str = ".skillcell-sandbox-";

/// The host folder that holds one sandbox's private files on the Landlock tier.
pub(super) struct Scratch {
    path: PathBuf,
    /// Locked for as long as a launcher lives.
    _folder: File,
}

/// A socket's whole path must fit in 108 bytes.
fn parents() -> impl Iterator<Item = PathBuf> {
    let candidates = ["/tmp".into(), std::env::temp_dir(), "/dev/shm".into()];
    candidates
        .into_iter()
        .filter_map(|parent: PathBuf| parent.canonicalize().ok())
        .filter(|parent| parent.as_os_str().len() < 48)
}

impl Scratch {
    pub(super) fn create() -> io::Result<Self> {
        let name = format!("{PREFIX}{:016x}", RandomState::new().hash_one(()));
        let mut paths = parents().map(|parent| parent.join(&name));
        let path = paths
            .find(|path| DirBuilder::new().mode(0o700).create(path).is_ok())
            .ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        let folder = File::open(&path)?;
        folder.lock()?;
        Ok(Self { path, _folder: folder })
    }

    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Even if the program took away permissions. What stays is left to `sweep`.
fn remove(path: &Path) {
    _ = Folder::holding(path).and_then(|(parent, name)| skillcell_tree::remove(&parent, name));
}

pub(super) fn sweep() {
    let items = parents().filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
    for item in items.filter(|item| item.file_name().to_string_lossy().starts_with(PREFIX)) {
        // A very new one may be about to be locked.
        let is_ours = item.metadata().is_ok_and(|found| {
            let age = found.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            found.is_dir()
                && found.uid() == rustix::process::geteuid().as_raw()
                && age > Duration::from_secs(2)
        });
        if is_ours && File::open(item.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            remove(&item.path());
        }
    }
}
