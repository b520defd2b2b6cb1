//! Measures what a run has added to disk, without a list of what was there before.
//!
//! Two figures bound it from above: how much the file systems have grown, which is cheap but includes
//! other programs, and the size of all files changed since the start, which needs a walk and includes
//! their old content. The limit is passed when both are over it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use skillcell_tree::{Folder, Kind, Status, Trail, Walk, is_gone};

use super::procfs::{Processes, folders_of, nameless_files};
use crate::Limits;

/// What an empty file or folder counts as.
const ENTRY_BYTES: u64 = 4096;

/// Tells whether a run has passed its disk limit.
pub(super) struct DiskMeter {
    limit: u64,
    /// The writable mounts, by device and inode. One may be a file, or lie in another.
    tops: BTreeMap<(u64, u64), PathBuf>,
    /// For each device, a folder on it and the least use seen so far.
    low_water: BTreeMap<u64, (PathBuf, u64)>,
    /// The file system of the sandbox's own, if it has one, and what that held at the start.
    private: Option<(PathBuf, u64)>,
    started: Duration,
    next_walk: Instant,
}

impl DiskMeter {
    /// `None` if there is no limit.
    pub(super) fn start(
        folders: Vec<PathBuf>,
        private: Option<PathBuf>,
        limits: &Limits,
    ) -> io::Result<Option<Self>> {
        let Some(limit) = limits.room() else { return Ok(None) };
        let mut meter = Self {
            limit,
            tops: BTreeMap::new(),
            low_water: BTreeMap::new(),
            private: private.map(|top| used(&top).map(|at_start| (top, at_start))).transpose()?,
            started: file_time(),
            next_walk: Instant::now(),
        };
        folders.into_iter().try_for_each(|folder| meter.add(folder)).map(|()| Some(meter))
    }

    /// Counts the writable mounts from now on.
    pub(super) fn start_anew(&mut self) -> io::Result<()> {
        self.started = file_time();
        for (folder, least) in self.low_water.values_mut() {
            *least = used_with_entries(folder)?;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, folder: PathBuf) -> io::Result<()> {
        let status = Status::at_end_of(&folder)?;
        if let Entry::Vacant(device) = self.low_water.entry(status.device) {
            device.insert((folder.clone(), used_with_entries(&folder)?));
        }
        self.tops.retain(|_, known| *known != folder);
        self.tops.insert(status.id(), folder);
        Ok(())
    }

    pub(super) fn exceeded(&mut self, tree: &mut dyn Processes, last: bool) -> io::Result<bool> {
        let private = match &self.private {
            Some((top, at_start)) => used(top)?.saturating_sub(*at_start),
            None => 0,
        };
        let Some(room) = self.limit.checked_sub(private) else { return Ok(true) };
        let mut growth = 0;
        for (folder, least) in self.low_water.values_mut() {
            let now = used_with_entries(folder)?;
            *least = now.min(*least);
            growth += now - *least;
        }
        let started = Instant::now();
        if growth <= room || (started < self.next_walk && !last) {
            return Ok(false);
        }
        let changed = self.changed_bytes(&folders_of(tree)?, room);
        self.next_walk = Instant::now() + started.elapsed() * 4;
        Ok(changed > room)
    }

    fn is_changed(&self, entry: &Status) -> bool {
        entry.changed >= self.started.as_nanos() as i128
    }

    /// `u64::MAX` if it is over `room`, or if a part cannot be measured, so that the growth of the file system stands.
    fn changed_bytes(&self, processes: &[PathBuf], room: u64) -> u64 {
        let mut total = nameless_files(processes, |_, file| self.low_water.contains_key(&file.dev()));
        let walked = self.tops.values().try_for_each(|top| {
            let status = Status::at_end_of(top)?;
            if status.kind != Kind::Folder {
                total += if self.is_changed(&status) { status.bytes_on_disk } else { 0 };
                return Ok(());
            }
            Walk::new(Folder::open(top)?, true).visit(|trail, folder, is_changed| {
                match folder.and_then(|folder| self.count(trail, folder, &mut total)) {
                    _ if total > room => Err(io::ErrorKind::QuotaExceeded.into()),
                    Err(error) if is_gone(&error) => Ok(Vec::new()),
                    // It was shut before the run, and the program would change it by opening it.
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_changed => {
                        Ok(Vec::new())
                    }
                    counted => counted,
                }
            })
        });
        walked.map_or(u64::MAX, |()| total)
    }

    /// Adds one folder's changed entries to `total`. Returns the folders in it, with whether each has changed.
    fn count(&self, trail: &Trail, folder: &Folder, total: &mut u64) -> io::Result<Vec<(Trail, bool)>> {
        let mut below = Vec::new();
        for entry in folder.entries()? {
            let name = entry?.name;
            let Some(status) = folder.status(&name)? else { continue };
            if self.tops.contains_key(&status.id()) {
                continue;
            }
            if self.is_changed(&status) {
                *total += status.bytes_on_disk.max(ENTRY_BYTES);
            }
            if status.kind == Kind::Folder {
                below.push((trail.join(&name), self.is_changed(&status)));
            }
        }
        Ok(below)
    }
}

/// Now, as file times have it. They come from a clock that lags by up to one tick.
fn file_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(Duration::from_millis(10))
}

/// The bytes in use on the file system that holds `path`.
pub(super) fn used(path: &Path) -> io::Result<u64> {
    let system = rustix::fs::statvfs(path)?;
    Ok(system.f_blocks.saturating_sub(system.f_bfree) * system.f_frsize)
}

fn used_with_entries(path: &Path) -> io::Result<u64> {
    let system = rustix::fs::statvfs(path)?;
    Ok(used(path)?.saturating_add(system.f_files.saturating_sub(system.f_ffree).saturating_mul(ENTRY_BYTES)))
}
