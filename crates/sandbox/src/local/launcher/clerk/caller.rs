//! Finds out which file of a watched bind a held call means. It can be fooled, but only into naming another such file,
//! which is then judged by its own path.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::super::mounting as mnt;
use super::super::notifier::read_memory;
use super::super::places::{Places, Spot};
use super::super::procfs::field;
use super::{Declined, Done};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// A file as a call names it.
pub(super) struct At {
    folder: i32,
    /// If it is empty, the file is `folder` itself.
    path: PathBuf,
    /// Whether a link at its end is followed.
    pub follows: bool,
}

impl At {
    pub fn ends_in_slash(&self) -> bool {
        self.path.as_os_str().as_bytes().ends_with(b"/")
    }

    /// Whether its last part is `.` or `..`, which name no entry.
    fn ends_in_dots(&self) -> bool {
        let last =
            self.path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty());
        matches!(last, Some(b"." | b".."))
    }
}

/// The thread whose call is held.
pub(super) struct Caller<'a> {
    pub call: &'a libc::seccomp_notif,
    pub places: &'a Places,
}

impl<'a> Caller<'a> {
    pub fn at(&self, folder: i32, path: u64, flags: i32) -> Done<At> {
        let may_be_empty = flags & libc::AT_EMPTY_PATH != 0;
        let path = if path == 0 { PathBuf::new() } else { self.text(path)? };
        if path.as_os_str().is_empty() && !may_be_empty {
            return Err(Declined::Pass);
        }
        Ok(At { folder, path, follows: flags & libc::AT_SYMLINK_NOFOLLOW == 0 })
    }

    pub fn text(&self, address: u64) -> Done<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let length = read_memory(self.call, address, &mut bytes);
        let text = CStr::from_bytes_until_nul(&bytes[..length]).or(Err(Declined::Pass))?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    pub fn words<const N: usize>(&self, address: u64) -> Done<[i64; N]> {
        let mut words = [[0; 8]; N];
        let is_whole = read_memory(self.call, address, words.as_flattened_mut()) == N * 8;
        if is_whole { Ok(words.map(i64::from_ne_bytes)) } else { Err(Declined::Pass) }
    }

    pub fn umask(&self) -> Mode {
        let status = fs::read(format!("/proc/{}/status", self.call.pid)).unwrap_or_default();
        let digits = field(&String::from_utf8_lossy(&status), "Umask:").to_string();
        Mode::from_raw_mode(u32::from_str_radix(&digits, 8).unwrap_or(0o077))
    }

    /// For a call on what is at the path.
    pub fn file(&self, at: &At) -> Done<Spot<'a>> {
        let follows = at.follows || at.ends_in_slash() || at.ends_in_dots();
        let real = self.real_path(at, follows).ok_or_else(|| self.unresolved(at))?;
        self.places.writable(&real).ok_or(Declined::Pass)
    }

    /// For a call on the entry in its folder.
    pub fn entry(&self, at: &At) -> Done<Spot<'a>> {
        let real = if at.ends_in_dots() { None } else { self.real_path(at, false) };
        let spot = self.places.writable(&real.ok_or_else(|| self.unresolved(at))?);
        spot.filter(|spot| spot.path.file_name().is_some()).ok_or(Declined::Pass)
    }

    /// A missing folder on the way is reported from here. By the time that the kernel looked, another thread might have made
    /// it, and the call would then fail on the read-only mount.
    fn unresolved(&self, at: &At) -> Declined {
        let above = at.path.ancestors().skip(1).take_while(|path| path.file_name().is_some()).take(MAX_LINKS);
        let mut reached = above.filter_map(|path| self.real_path(&At { path: path.into(), ..*at }, true));
        let is_missing = |spot: Spot<'_>| {
            let found =
                rustix::fs::statat(spot.twin, Path::new(".").join(&spot.path), AtFlags::SYMLINK_NOFOLLOW);
            matches!(found, Err(Errno::NOENT))
        };
        if reached.next().and_then(|real| self.places.writable(&real)).is_some_and(is_missing) {
            Errno::NOENT.into()
        } else {
            Declined::Pass
        }
    }

    /// As the caller sees it, with no link above its last part.
    fn real_path(&self, at: &At, follows: bool) -> Option<PathBuf> {
        if at.path.as_os_str().is_empty() {
            return self.opened(at.folder);
        }
        let mut path = if at.path.has_root() {
            at.path.clone()
        } else {
            self.link(at.folder).read_link().ok()?.join(&at.path)
        };
        let root = rustix::fs::open(
            format!("/proc/{}/root", self.call.pid),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        for _ in 0..MAX_LINKS {
            if let Some((descriptor, rest)) = by_descriptor(&path) {
                if rest.as_os_str().is_empty() {
                    return self.opened(descriptor).filter(|_| follows);
                }
                path = self.opened(descriptor)?.join(rest);
            }
            let Some((parent, name)) = path.parent().zip(path.file_name()) else {
                return name_of(&mnt::find(&root, &path).ok()??);
            };
            let parent = mnt::find(&root, parent).ok()??;
            match rustix::fs::readlinkat(&parent, name, Vec::new()) {
                Ok(target) if follows => path = name_of(&parent)?.join(OsStr::from_bytes(target.as_bytes())),
                _ => return Some(name_of(&parent)?.join(name)),
            }
        }
        None
    }

    /// `None` if it is on a writable mount, as a file is that the clerk has opened.
    fn opened(&self, descriptor: i32) -> Option<PathBuf> {
        let link = self.link(descriptor);
        let is_read_only = rustix::fs::statvfs(&link).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY);
        if is_read_only { link.read_link().ok() } else { None }
    }

    fn link(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.call.pid).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.call.pid).into(),
        }
    }
}

/// For a path that starts at one of the caller's own descriptors, that one and the rest.
fn by_descriptor(path: &Path) -> Option<(i32, PathBuf)> {
    let mut parts = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]
        .iter()
        .find_map(|own| path.strip_prefix(own).ok())?
        .iter();
    Some((parts.next()?.to_str()?.parse().ok()?, parts.collect()))
}

fn name_of(file: &OwnedFd) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}
