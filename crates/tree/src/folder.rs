//! A handle on a folder, and what can be done to one entry in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, DirEntry, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;

use crate::{Kind, Status};

/// On Linux, a handle needs no permission on the folder itself.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// An open folder. It stays the same folder whatever is renamed, and no method leaves it or follows a link.
#[derive(Debug)]
pub struct Folder(pub(crate) OwnedFd);

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Entry {
    pub name: OsString,
    pub kind: Kind,
}

/// Whether the error means that an entry was removed, or replaced by one of another kind, since it was listed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Refuses whatever is not one name.
pub(crate) fn plain(name: &(impl AsRef<OsStr> + ?Sized)) -> io::Result<&OsStr> {
    let bytes = name.as_ref().as_bytes();
    if matches!(bytes, b"" | b"." | b"..") || bytes.contains(&b'/') {
        return Err(io::Error::new(io::ErrorKind::InvalidFilename, "it is not a name in a folder"));
    }
    Ok(name.as_ref())
}

pub(crate) fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as RawMode)
}

/// For a folder that another process has opened for us.
impl From<OwnedFd> for Folder {
    fn from(handle: OwnedFd) -> Self {
        Self(handle)
    }
}

impl Folder {
    /// Opens the top of a tree. Links in `path` are followed, so it must be one that only we or the user control.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, HANDLE, Mode::empty())?))
    }

    /// Opens the folder that holds `path`, and gives its name there. Only that last name may be hostile.
    pub fn holding(path: &Path) -> io::Result<(Self, &OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        Ok((Self::open(parent)?, name))
    }

    /// Opens the folder that holds a path below this one, and gives the path's last name.
    pub fn parent_of<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        Ok((self.reach(parent)?, name))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Opens a folder in this one.
    pub fn folder(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, plain(&name)?, HANDLE | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// The same, after making it if there is none.
    pub fn make_folder(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        match fs::mkdirat(&self.0, plain(&name)?, mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.folder(name),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Opens a folder at any depth below this one.
    pub fn reach(&self, path: &Path) -> io::Result<Self> {
        path.iter().try_fold(self.try_clone()?, |folder, name| folder.folder(name))
    }

    /// The same, making what is missing on the way.
    pub fn make_way(&self, path: &Path) -> io::Result<Self> {
        path.iter().try_fold(self.try_clone()?, |folder, name| folder.make_folder(name))
    }

    /// The folder above, which the caller must check against the one that it came from.
    pub(crate) fn above(&self) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, "..", HANDLE, Mode::empty())?))
    }

    /// What it holds, in no order. They are read as they are asked for.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
        let listing = fs::openat(&self.0, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Dir::new(listing)?.filter_map(|found| self.entry(found).transpose()))
    }

    fn entry(&self, found: rustix::io::Result<DirEntry>) -> io::Result<Option<Entry>> {
        let found = found?;
        let name = OsStr::from_bytes(found.file_name().to_bytes());
        if name == "." || name == ".." {
            return Ok(None);
        }
        let kind = match found.file_type() {
            FileType::Unknown => self.status(name)?.map(|status| status.kind),
            known => Some(known.into()),
        };
        Ok(kind.map(|kind| Entry { name: name.into(), kind }))
    }

    /// `None` if there is no such entry.
    pub fn status(&self, name: impl AsRef<OsStr>) -> io::Result<Option<Status>> {
        match fs::statat(&self.0, plain(&name)?, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?.into())),
        }
    }

    pub fn own_status(&self) -> io::Result<Status> {
        Ok(fs::fstat(&self.0)?.into())
    }

    /// Whether its file system is one that is known to give a folder a new change time with each change to its names.
    /// Those that are shared over a network or with a virtual machine may not.
    pub fn has_sure_times(&self) -> bool {
        #[cfg(target_os = "linux")]
        {
            // ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
            const KNOWN: [u32; 7] =
                [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];
            fs::fstatfs(&self.0).is_ok_and(|system| KNOWN.contains(&(system.f_type as u32)))
        }
        #[cfg(not(target_os = "linux"))]
        false
    }

    /// Opens a regular file to read it. A named pipe is refused without a wait.
    pub fn file(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = fs::openat(&self.0, plain(&name)?, flags, Mode::empty())?;
        match Status::from(fs::fstat(&file)?).kind {
            Kind::File => Ok(file.into()),
            Kind::Folder => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::Error::other("not a regular file")),
        }
    }

    /// Makes a file to write to. The name must be free.
    pub fn make_file(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, plain(&name)?, flags, mode(0o666))?.into())
    }

    /// What a link holds.
    pub fn link(&self, name: impl AsRef<OsStr>) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.0, plain(&name)?, Vec::new())?.into_bytes()))
    }

    pub fn make_link(&self, name: impl AsRef<OsStr>, to: &OsStr) -> io::Result<()> {
        Ok(fs::symlinkat(to, &self.0, plain(&name)?)?)
    }

    /// Moves an entry of this folder, and replaces any file or empty folder in its new place.
    pub fn rename(&self, name: impl AsRef<OsStr>, to: &Self, new_name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::renameat(&self.0, plain(&name)?, &to.0, plain(&new_name)?)?)
    }

    /// Removes anything but a folder.
    pub fn remove_file(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, plain(&name)?, AtFlags::empty())?)
    }

    pub fn remove_empty_folder(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, plain(&name)?, AtFlags::REMOVEDIR)?)
    }

    /// Gives the owner of an entry the permissions in `needed`, if its `status` lacks any, as after a script's `chmod`.
    pub fn unlock(&self, name: impl AsRef<OsStr>, status: &Status, needed: u32) -> io::Result<()> {
        if status.kind == Kind::Link || status.mode & needed == needed {
            return Ok(());
        }
        self.set_mode(name, status.mode | needed)
    }

    /// Sets an entry's permissions. If it is a link, what it leads to is left alone.
    #[cfg(target_os = "linux")]
    pub fn set_mode(&self, name: impl AsRef<OsStr>, bits: u32) -> io::Result<()> {
        // `fchmodat` follows a link before Linux 6.6.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let entry = fs::openat(&self.0, plain(&name)?, flags, Mode::empty())?;
        if Status::from(fs::fstat(&entry)?).kind == Kind::Link {
            return Err(Errno::LOOP.into());
        }
        Ok(fs::chmod(path_of(&entry), mode(bits))?)
    }

    /// Sets an entry's permissions. If it is a link, what it leads to is left alone.
    #[cfg(not(target_os = "linux"))]
    pub fn set_mode(&self, name: impl AsRef<OsStr>, bits: u32) -> io::Result<()> {
        Ok(fs::chmodat(&self.0, plain(&name)?, mode(bits), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Sets the folder's own permissions.
    pub fn set_own_mode(&self, bits: u32) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        return Ok(fs::chmod(path_of(&self.0), mode(bits))?);
        #[cfg(not(target_os = "linux"))]
        return Ok(fs::fchmod(&self.0, mode(bits))?);
    }
}

/// A path that leads to an open file itself, whatever has become of its name.
#[cfg(target_os = "linux")]
pub(crate) fn path_of(file: &impl std::os::fd::AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
