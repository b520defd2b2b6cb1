//! Tells that a file or folder is unchanged without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use skillcell_format::change_time;

/// A file's size, inode and change time. While they stay the same, so does its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub size: u64,
    inode: u64,
    changed: i128,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { size: file.len(), inode: file.ino(), changed: change_time(file) }
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub fn of_stat(file: &rustix::fs::Stat) -> Self {
        let changed = i128::from(file.st_ctime) * 1_000_000_000 + i128::from(file.st_ctime_nsec);
        Self { size: file.st_size as u64, inode: file.st_ino as u64, changed }
    }

    pub fn of_status(file: &skillcell_tree::Status) -> Self {
        Self { size: file.size, inode: file.inode, changed: file.changed }
    }

    /// Whether any later change is sure to give another.
    pub fn has_settled(&self) -> bool {
        self.had_settled(UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    /// The same at an earlier time, since 1970.
    pub fn had_settled(&self, then: Duration) -> bool {
        has_settled(self.changed, then)
    }
}

/// Whether a later edit is sure to give a file another change time than this one.
pub(crate) fn has_settled(changed: i128, now: Duration) -> bool {
    // A time with no fraction comes from a file system that counts in one or two seconds.
    changed + if changed % 1_000_000_000 == 0 { 2_000_000_000 } else { 50_000_000 } < now.as_nanos() as i128
}
