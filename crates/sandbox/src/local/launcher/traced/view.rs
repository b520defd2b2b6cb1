//! The program's file system: a table that stands in for mounts, and the resolution of paths through it.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::super::landlock::Reach;
use super::super::scratch::PREFIX;
use super::task::{Task, errno, is_ours};

/// What of `/proc` is there besides the sandbox's own processes.
const PROC_ENTRIES: [&str; 11] = [
    "cpuinfo",
    "filesystems",
    "loadavg",
    "meminfo",
    "mounts",
    "self",
    "stat",
    "sys",
    "thread-self",
    "uptime",
    "version",
];
/// At any depth in `/proc`.
const NOT_PROC_ENTRIES: [&str; 4] = ["map_files", "mem", "net", "ns"];

/// What the program may do in a [`Place`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    ReadOnly,
    Writable,
    /// Read-only to the program, but a folder of ours in which mount points can be made.
    Own,
    Device,
    Proc,
    /// It can be seen, and not opened.
    Shut,
}

/// A host path, and where the program sees it. It stands in for a mount.
#[derive(Clone)]
pub(super) struct Place {
    pub guest: PathBuf,
    /// With no link above it.
    pub host: PathBuf,
    pub kind: Kind,
    /// A guard holds in any letter case, as some file systems ignore it.
    pub is_guard: bool,
    /// For a watched bind and its guards, the bind's source.
    pub watched: Option<Rc<Path>>,
}

impl Place {
    pub(super) fn new(guest: PathBuf, host: PathBuf, kind: Kind) -> Self {
        Self { guest, host, kind, is_guard: false, watched: None }
    }
}

/// The file system as the program sees it, as a list of places. Like mounts, a later place covers an earlier one. The
/// first is the root.
pub(super) struct View(pub Vec<Place>);

/// What to do if a path's last part is a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Last {
    Follow,
    /// Unless a slash comes after it.
    Keep,
    /// The call is about the entry in its folder.
    Entry,
}

/// Where a path leads. Its last part need not exist.
pub(super) struct Found<'a> {
    pub guest: PathBuf,
    pub host: PathBuf,
    pub place: &'a Place,
    /// The path was written with a slash or a dot at its end.
    pub as_folder: bool,
    /// `host` is a link in `/proc` to something that has no path, such as a pipe.
    pub is_nameless: bool,
}

/// Whether a path is a symbolic link, and where it leads.
pub(super) enum Link {
    To(PathBuf),
    Nameless(PathBuf),
    Not,
}

fn beneath<'a>(path: &'a Path, top: &Path, any_case: bool) -> Option<&'a Path> {
    let top = top.as_os_str().as_bytes();
    let (start, rest) = path.as_os_str().as_bytes().split_at_checked(top.len())?;
    let rest = if rest.is_empty() || top == b"/" { rest } else { rest.strip_prefix(b"/")? };
    (start == top || any_case && start.eq_ignore_ascii_case(top)).then(|| Path::new(OsStr::from_bytes(rest)))
}

pub(super) fn joined(top: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { top.into() } else { top.join(rest) }
}

fn parts(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let parts = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
    parts.filter(|part| !part.is_empty()).map(|part| OsStr::from_bytes(part).into())
}

/// Opens a host path that was found to have no links, and fails if it has one now.
pub(super) fn pin(host: &Path, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, host, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

impl View {
    /// For a path from the root with no links or dots.
    pub(super) fn at(&self, guest: PathBuf) -> Found<'_> {
        let covering = self
            .0
            .iter()
            .rev()
            .find_map(|place| Some((place, beneath(&guest, &place.guest, place.is_guard)?)));
        let (place, rest) = covering.unwrap_or((&self.0[0], Path::new("")));
        Found { host: joined(&place.host, rest), guest, place, as_folder: false, is_nameless: false }
    }

    /// The program's name for a path that the kernel reports. Of several, it is the one that the host has too.
    pub(super) fn guest_of(&self, host: &Path) -> Option<PathBuf> {
        let places = self.0.iter().rev().filter(|place| !place.is_guard && place.kind != Kind::Shut);
        let names = places.filter_map(|place| Some((place, beneath(host, &place.host, false)?)));
        let (place, rest) =
            names.max_by_key(|(place, _)| (place.host.as_os_str().len(), place.guest == place.host))?;
        Some(joined(&place.guest, rest))
    }

    /// The folder with a copy of the loader for each program that is started through one, under the program's own path.
    pub(super) fn loaders(&self) -> PathBuf {
        self.0[0].host.with_file_name("loaders")
    }

    /// Whether it is a place, or a folder above one.
    pub(super) fn is_pinned(&self, guest: &Path) -> bool {
        self.0.iter().any(|place| beneath(&place.guest, guest, place.is_guard).is_some())
    }

    /// `task` is `None` while the view is being built.
    pub(super) fn resolve(
        &self,
        task: Option<&Task>,
        from: PathBuf,
        path: &Path,
        last: Last,
    ) -> Result<Found<'_>> {
        let text = path.as_os_str().as_bytes();
        let mut guest = if path.has_root() { "/".into() } else { from };
        let mut ahead: VecDeque<OsString> = parts(path).collect();
        let as_folder = text.ends_with(b"/") || ahead.back().is_some_and(|part| part == "." || part == "..");
        let mut links = 0;
        while let Some(part) = ahead.pop_front() {
            match part.as_bytes() {
                b"." => continue,
                b".." => {
                    guest.pop();
                    continue;
                }
                _ if is_scratch(&part) => return Err(Errno::ACCESS),
                _ => guest.push(&part),
            }
            let found = Found { as_folder, ..self.at(guest) };
            if found.place.kind == Kind::Proc && !is_shown_in_proc(&found.guest, task) {
                return Err(Errno::NOENT);
            }
            let is_last = ahead.is_empty();
            if is_last && (last == Last::Entry || last == Last::Keep && !as_folder) {
                return Ok(found);
            }
            match self.link(&found, task) {
                Ok(Link::To(_)) if links == 40 => return Err(Errno::LOOP),
                Ok(Link::To(target)) => {
                    links += 1;
                    for part in parts(&target).rev() {
                        ahead.push_front(part);
                    }
                    guest = if target.has_root() { "/".into() } else { found.guest };
                    guest.pop();
                }
                Ok(Link::Nameless(_)) if is_last => return Ok(Found { is_nameless: true, ..found }),
                Ok(Link::Nameless(_)) => return Err(Errno::NOTDIR),
                Ok(Link::Not) | Err(Errno::NOENT) if is_last => return Ok(found),
                Ok(Link::Not) => guest = found.guest,
                Err(errno) => return Err(errno),
            }
        }
        Ok(Found { as_folder, ..self.at(guest) })
    }

    pub(super) fn link(&self, found: &Found<'_>, task: Option<&Task>) -> Result<Link> {
        let in_proc = found.place.kind == Kind::Proc;
        match (found.guest.to_str(), task) {
            (Some("/proc/self"), Some(task)) if in_proc => {
                return Ok(Link::To(task.process.to_string().into()));
            }
            (Some("/proc/thread-self"), Some(Task { process, thread, .. })) if in_proc => {
                return Ok(Link::To(format!("{process}/task/{thread}").into()));
            }
            _ => {}
        }
        match found.host.read_link().map_err(errno) {
            Err(Errno::INVAL) => Ok(Link::Not),
            Ok(_) if in_proc && found.guest.ends_with("root") => Ok(Link::To("/".into())),
            Ok(target) if in_proc && found.guest != Path::new("/proc/mounts") => {
                let is_deleted = target.as_os_str().as_bytes().ends_with(b" (deleted)");
                let program = beneath(&target, &self.loaders(), false).map(|path| Path::new("/").join(path));
                let named = if is_deleted { None } else { program.or_else(|| self.guest_of(&target)) };
                Ok(named.map_or(Link::Nameless(target), Link::To))
            }
            target => target.map(Link::To),
        }
    }

    /// What Landlock lets the program do.
    pub(super) fn reach(&self) -> Reach {
        let hosts = |kinds: &[Kind]| {
            let places = self.0.iter().filter(|place| !place.is_guard && kinds.contains(&place.kind));
            places.map(|place| place.host.clone()).collect::<Vec<_>>()
        };
        // A new terminal's other end is opened through the first, and has no name in the view.
        let devices = [hosts(&[Kind::Device]), vec!["/dev/pts".into()]].concat();
        Reach {
            read: [hosts(&[Kind::ReadOnly, Kind::Own, Kind::Proc]), vec![self.loaders()]].concat(),
            write: hosts(&[Kind::Writable]),
            remove: Vec::new(),
            devices,
            sockets: Vec::new(),
            has_siblings: false,
        }
    }
}

pub(super) fn is_scratch(name: &OsStr) -> bool {
    name.as_bytes().get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX.as_bytes()))
}

fn is_shown_in_proc(guest: &Path, task: Option<&Task>) -> bool {
    let name = guest.file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.parse() {
        _ if guest.parent() != Some(Path::new("/proc")) => !NOT_PROC_ENTRIES.contains(&name),
        Ok(id) => task.is_some_and(|task| task.process == id) || is_ours(id),
        Err(_) => PROC_ENTRIES.contains(&name),
    }
}

impl Found<'_> {
    pub(super) fn pin(&self) -> Result<OwnedFd> {
        if self.is_nameless {
            rustix::fs::open(&self.host, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        } else {
            pin(&self.host, if self.as_folder { OFlags::DIRECTORY } else { OFlags::empty() })
        }
    }

    /// The folder that it is in, and its name there.
    pub(super) fn entry(&self) -> Result<(OwnedFd, OsString)> {
        let (parent, name) = self.host.parent().zip(self.host.file_name()).ok_or(Errno::INVAL)?;
        let name = [name, OsStr::new(if self.as_folder { "/" } else { "" })].into_iter().collect();
        Ok((pin(parent, OFlags::DIRECTORY)?, name))
    }

    /// If it is in a watched bind and under no guard, that bind's source and its path from there.
    pub(super) fn watched(&self) -> Option<(&Path, &Path)> {
        let source = self.place.watched.as_deref().filter(|_| !self.place.is_guard)?;
        Some((source, beneath(&self.host, &self.place.host, false)?))
    }

    pub(super) fn exists(&self) -> bool {
        self.host.symlink_metadata().is_ok()
    }
}
