//! Reads the folders that a survey asks for, several at once.

use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use skillcell_format::change_time;

use crate::snapshot::has_settled;

/// Fewer folders are not worth a thread.
const FOLDERS_PER_THREAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    inode: u64,
    changed: i128,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { size: file.len(), inode: file.ino(), changed: change_time(file) }
    }

    /// Whether any later change is sure to give another.
    pub fn has_settled(&self) -> bool {
        has_settled(self.changed, UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

#[derive(Debug)]
pub(super) struct Item {
    pub name: OsString,
    pub kind: FileType,
    /// Of a file, if they were asked for.
    pub stamp: Option<Stamp>,
}

#[derive(Debug)]
pub(super) struct Listing {
    pub items: Vec<Item>,
    /// The folder's own. While it is the same, so are the names.
    stamp: Option<Stamp>,
}

pub(super) struct Wanted<'a> {
    pub folder: PathBuf,
    pub with_stamps: bool,
    /// Whether this is the walk after the run, and what the one before it found.
    pub is_after: bool,
    pub earlier: Option<&'a Arc<Listing>>,
}

impl Wanted<'_> {
    fn read(&self) -> io::Result<Arc<Listing>> {
        let own = || self.folder.symlink_metadata().ok().filter(Metadata::is_dir);
        let stamp =
            (!self.with_stamps).then(own).flatten().map(|found| Stamp::of(&found)).filter(Stamp::has_settled);
        if let Some(earlier) = self.earlier.filter(|earlier| stamp.is_some() && earlier.stamp == stamp) {
            return Ok(earlier.clone());
        }
        let entries = fs::read_dir(&self.folder).or_else(|error| {
            // It could be listed before the run, or is new: the script has shut it.
            let mode = own().filter(|_| self.is_after).ok_or(error)?.mode();
            fs::set_permissions(&self.folder, fs::Permissions::from_mode(mode | 0o500))
                .and_then(|()| fs::read_dir(&self.folder))
        });
        let items = entries?.flatten().filter_map(|entry| {
            let kind = entry.file_type().ok()?;
            let stamp = (self.with_stamps && !kind.is_dir()).then(|| entry.metadata().ok()).flatten();
            Some(Item { name: entry.file_name(), kind, stamp: stamp.as_ref().map(Stamp::of) })
        });
        Ok(Listing { items: items.collect(), stamp }.into())
    }
}

/// In the same order; `None` for `None`.
pub(super) fn read_all(wanted: &[Option<Wanted<'_>>]) -> Vec<Option<io::Result<Arc<Listing>>>> {
    let (next, listings) =
        (AtomicUsize::new(0), Vec::from_iter(wanted.iter().map(|_| std::sync::OnceLock::new())));
    let work = || {
        while let place = next.fetch_add(1, Ordering::Relaxed)
            && let Some(folder) = wanted.get(place)
        {
            folder.iter().for_each(|folder| _ = listings[place].set(folder.read()));
        }
    };
    let useful =
        wanted.iter().flatten().filter(|folder| folder.with_stamps || folder.earlier.is_none()).count()
            / FOLDERS_PER_THREAD;
    std::thread::scope(|scope| {
        for _ in 1..if useful > 1 { useful.min(crate::host::processors()).min(8) } else { 0 } {
            _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    listings.into_iter().map(std::sync::OnceLock::into_inner).collect()
}
