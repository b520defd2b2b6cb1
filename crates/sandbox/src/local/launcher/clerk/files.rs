//! The changes that the clerk makes. Each is made through the twin, by the very path that was judged, and follows no link.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, Access, AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid,
};
use rustix::io::Errno;

use super::super::custody::{Change, Custody};
use super::super::mounting as mnt;
use super::super::notifier::Notifier;
use super::super::places::Spot;
use super::caller::{At, Caller};
use super::{Declined, Done};

/// Answers one held call.
pub(super) struct Files<'a> {
    pub custody: &'a Custody,
    pub notifier: &'a Notifier,
    pub caller: Caller<'a>,
}

fn pin(spot: &Spot<'_>, path: &Path) -> Done<OwnedFd> {
    let found = mnt::find_exactly(spot.twin, &Path::new(".").join(path));
    Ok(found.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?.ok_or(Errno::NOENT)?)
}

/// The folder that it is in, and its name there. A slash after it makes the kernel insist on a folder.
fn entry(spot: &Spot<'_>, has_slash: bool) -> Done<(OwnedFd, OsString)> {
    let (parent, name) = spot.path.parent().zip(spot.path.file_name()).ok_or(Declined::Pass)?;
    Ok((pin(spot, parent)?, [name, if has_slash { "/" } else { "" }.as_ref()].into_iter().collect()))
}

fn through(pinned: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", pinned.as_raw_fd()).into()
}

fn kind_of(file: &fs::Stat) -> FileType {
    FileType::from_raw_mode(file.st_mode)
}

fn zero(result: rustix::io::Result<()>) -> Done {
    Ok(result.map(|()| 0)?)
}

impl Files<'_> {
    /// The kernel knows best which error a change to a read-only place gives.
    fn admit(&self, spot: &Spot<'_>, change: Change) -> Done<bool> {
        match self.custody.admit(spot.source, &spot.path, change) {
            Err(Errno::ROFS) => Err(Declined::Pass),
            admitted => Ok(admitted?),
        }
    }

    fn changeable(&self, at: &At) -> Done<OwnedFd> {
        let spot = self.caller.file(at)?;
        self.admit(&spot, Change::Content)?;
        pin(&spot, &spot.path)
    }

    /// Has `make` make something new, in a folder and under a name.
    fn create(&self, at: &At, make: impl FnOnce(OwnedFd, OsString) -> rustix::io::Result<()>) -> Done {
        let spot = self.caller.entry(at)?;
        let is_free_name = self.admit(&spot, Change::Create)?;
        let (parent, name) = entry(&spot, at.ends_in_slash())?;
        make(parent, name)?;
        if is_free_name {
            self.custody.note_made(spot.source, &spot.path);
        }
        Ok(0)
    }

    fn with_umask<T>(&self, make: impl FnOnce() -> T) -> T {
        let own = rustix::process::umask(self.caller.umask());
        let made = make();
        rustix::process::umask(own);
        made
    }

    /// It never waits, and opens nothing but a regular file. A named pipe can be written on a read-only mount.
    fn open_regular(&self, at: &At, flags: OFlags, mode: u64) -> Done<OwnedFd> {
        let (spot, creates) = (self.caller.file(at)?, flags.contains(OFlags::CREATE));
        let (parent, name) = entry(&spot, false)?;
        let found = fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW);
        if at.ends_in_slash() || found.is_ok_and(|found| !kind_of(&found).is_file()) {
            return Err(Declined::Pass);
        }
        let is_free_name = self.admit(&spot, if creates { Change::Create } else { Change::Content })?;
        let mut careful = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        if is_free_name {
            careful |= OFlags::EXCL;
        }
        let open = || fs::openat(&parent, &name, careful, Mode::from_raw_mode(mode as u32 & 0o1777));
        let file = if creates { self.with_umask(open) } else { open() }?;
        if is_free_name {
            self.custody.note_made(spot.source, &spot.path);
        }
        if !kind_of(&fs::fstat(&file)?).is_file() {
            return Err(Declined::Pass);
        }
        rustix::io::ioctl_fionbio(&file, flags.contains(OFlags::NONBLOCK))?;
        Ok(file)
    }

    pub fn open(&self, mut at: At, flags: i32, mode: u64) -> Done {
        let flags = OFlags::from_bits_retain(flags as u32);
        if flags.contains(OFlags::PATH) {
            return Err(Declined::Pass);
        }
        if flags.contains(OFlags::TMPFILE) {
            return self.caller.file(&at).and(Err(Errno::OPNOTSUPP.into()));
        }
        at.follows = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let file = self.open_regular(&at, flags, mode)?;
        Ok(self.notifier.hand_over(self.caller.call.id, file, flags.contains(OFlags::CLOEXEC))?)
    }

    pub fn truncate(&self, at: At, length: u64) -> Done {
        zero(fs::ftruncate(self.open_regular(&at, OFlags::WRONLY, 0)?, length))
    }

    pub fn access(&self, at: At, wanted: u64) -> Done {
        zero(fs::access(through(&self.changeable(&at)?), Access::from_bits_retain(wanted as _)))
    }

    pub fn make_folder(&self, at: At, mode: u64) -> Done {
        let mode = Mode::from_raw_mode(mode as u32 & 0o1777);
        self.create(&at, |parent, name| self.with_umask(|| fs::mkdirat(parent, name, mode)))
    }

    pub fn make_node(&self, at: At, mode: u64) -> Done {
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            _ => return Err(Declined::Pass),
        };
        let mode = Mode::from_raw_mode(mode as u32 & 0o1777);
        self.create(&at, |parent, name| self.with_umask(|| fs::mknodat(parent, name, kind, mode, 0)))
    }

    pub fn make_link(&self, to: u64, at: At) -> Done {
        let to = self.caller.text(to)?;
        self.create(&at, |parent, name| fs::symlinkat(to, parent, name))
    }

    pub fn hard_link(&self, from: At, to: At) -> Done {
        let old = self.caller.entry(&to).and(self.changeable(&from)).map_err(|declined| match declined {
            Declined::Pass if self.caller.entry(&to).is_ok() => Errno::XDEV.into(),
            other => other,
        })?;
        self.create(&to, |parent, name| fs::linkat(CWD, through(&old), parent, name, AtFlags::SYMLINK_FOLLOW))
    }

    pub fn remove(&self, at: At, flags: i32) -> Done {
        let spot = self.caller.entry(&at)?;
        self.admit(&spot, Change::Remove)?;
        let (parent, name) = entry(&spot, at.ends_in_slash())?;
        fs::unlinkat(parent, name, AtFlags::from_bits_retain(flags as u32))?;
        self.custody.note_removed(spot.source, &spot.path);
        Ok(0)
    }

    pub fn rename(&self, from: At, to: At, flags: u64) -> Done {
        let (old, new) = (self.caller.entry(&from)?, self.caller.entry(&to)?);
        let flags =
            RenameFlags::from_bits(flags as u32).filter(|flags| !flags.contains(RenameFlags::WHITEOUT));
        let mut flags = flags.ok_or(Errno::INVAL)?;
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        let ((old_parent, old_name), (parent, name)) =
            (entry(&old, from.ends_in_slash())?, entry(&new, to.ends_in_slash())?);
        let is_missing = self.admit(&old, if swaps { Change::Replace } else { Change::Remove })?;
        let is_free_name = self.admit(&new, Change::Replace)?;
        if swaps && (is_missing || is_free_name) {
            return Err(Errno::NOENT.into());
        }
        if is_free_name {
            flags |= RenameFlags::NOREPLACE;
        }
        fs::renameat_with(old_parent, old_name, parent, name, flags)?;
        self.custody.note_renamed(old.source, &old.path, &new.path, swaps);
        if is_free_name {
            self.custody.note_made(new.source, &new.path);
        }
        Ok(0)
    }

    /// The filter has refused the modes that set a user's id.
    pub fn change_mode(&self, at: At, mode: u64) -> Done {
        let pinned = self.changeable(&at)?;
        if kind_of(&fs::fstat(&pinned)?).is_symlink() {
            return Err(Errno::OPNOTSUPP.into());
        }
        zero(fs::chmod(through(&pinned), Mode::from_raw_mode(mode as u32 & 0o7777)))
    }

    pub fn change_owner(&self, at: At, user: u64, group: u64) -> Done {
        let [user, group] = [user, group].map(|id| Some(id as u32).filter(|id| *id != u32::MAX));
        zero(fs::chownat(
            self.changeable(&at)?,
            "",
            user.map(Uid::from_raw),
            group.map(Gid::from_raw),
            AtFlags::EMPTY_PATH,
        ))
    }

    pub fn change_times(&self, at: At, times: u64) -> Done {
        let [accessed, accessed_part, modified, modified_part] =
            if times == 0 { [0, libc::UTIME_NOW, 0, libc::UTIME_NOW] } else { self.caller.words(times)? };
        let times = Timestamps {
            last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_part },
            last_modification: Timespec { tv_sec: modified, tv_nsec: modified_part },
        };
        zero(fs::utimensat(CWD, through(&self.changeable(&at)?), &times, AtFlags::empty()))
    }

    /// Programs that copy permissions do without extended attributes on this error, and on no other.
    pub fn change_attribute(&self, at: At) -> Done {
        self.changeable(&at).and(Err(Errno::OPNOTSUPP.into()))
    }
}
