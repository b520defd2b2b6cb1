//! What the file system says of an entry.

use rustix::fs::{FileType, Stat};

/// The kinds of entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A socket, a named pipe or a device.
    Other,
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Folder,
            FileType::Symlink => Self::Link,
            _ => Self::Other,
        }
    }
}

/// An entry's metadata. For a link, it is the link's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub bytes_on_disk: u64,
    pub device: u64,
    pub inode: u64,
    /// How many names it has.
    pub links: u64,
    /// In seconds and nanoseconds since 1970.
    pub modified: (i64, u32),
    /// In nanoseconds since 1970. Unlike the modification time, no program can set it back.
    pub changed: i128,
}

impl Status {
    /// Of what a path leads to, with its links followed.
    pub fn at_end_of(path: &std::path::Path) -> std::io::Result<Self> {
        Ok(rustix::fs::stat(path)?.into())
    }

    /// What tells it from every other entry that exists at the same time.
    pub fn id(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

impl From<Stat> for Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(stat: Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode).into(),
            mode: stat.st_mode as u32 & 0o7777,
            size: stat.st_size as u64,
            bytes_on_disk: stat.st_blocks as u64 * 512,
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            links: stat.st_nlink as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec),
        }
    }
}
