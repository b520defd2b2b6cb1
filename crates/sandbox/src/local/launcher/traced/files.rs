//! Calls on files. Those that only return data or change a folder are made here, on a pinned file; the
//! program's own thread makes those that give it a descriptor or a new current folder.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::super::check;
use super::super::custody::{Change, Custody};
use super::calls::Argument::{Data, Value};
use super::calls::{DONE, Replacement, Verdict, c_string};
use super::task::{Task, errno};
use super::view::{Found, Kind, Last, Link, View, is_scratch};

/// `openat2` refuses flags that `open` ignores.
const OPEN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_APPEND
    | libc::O_CLOEXEC
    | libc::O_CREAT
    | libc::O_DIRECT
    | libc::O_DIRECTORY
    | libc::O_EXCL
    | libc::O_NOATIME
    | libc::O_NOCTTY
    | libc::O_NOFOLLOW
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TRUNC;
const PATH_FLAGS: i32 = libc::O_PATH | libc::O_CLOEXEC | libc::O_DIRECTORY | libc::O_NOFOLLOW;

/// A file as a call names it.
pub(super) struct At {
    pub folder: i32,
    /// If it is empty, the file is `folder` itself.
    pub path: PathBuf,
    pub last: Last,
}

impl At {
    pub(super) fn read(task: &Task, folder: i32, path: u64, flags: i32) -> Result<Self> {
        let may_be_empty = flags & libc::AT_EMPTY_PATH != 0;
        let path = if path == 0 && may_be_empty { PathBuf::new() } else { task.path(path)? };
        if path.as_os_str().is_empty() && !may_be_empty {
            return Err(Errno::NOENT);
        }
        Ok(Self {
            folder,
            path,
            last: if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { Last::Follow } else { Last::Keep },
        })
    }

    pub(super) fn here(path: PathBuf) -> Self {
        Self { folder: libc::AT_FDCWD, path, last: Last::Follow }
    }
}

/// The unit in which a call gives a file's times.
pub(super) enum Times {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// Answers one thread's system calls on files.
pub(super) struct Files<'a> {
    pub view: &'a View,
    pub custody: &'a Custody,
    pub task: &'a Task,
}

/// The path by which a pinned file is reached, whatever has its name now.
pub(super) fn through(pinned: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", pinned.as_raw_fd()).into()
}

impl<'a> Files<'a> {
    fn folder(&self, descriptor: i32) -> Result<PathBuf> {
        let host = self.task.link_to(descriptor).read_link().or(Err(Errno::BADF))?;
        let guest = self.view.guest_of(&host).ok_or(Errno::NOENT)?;
        // However it came to be there, it gets no further than it could by naming the folder.
        let is_doubtful = guest.starts_with("/proc") || guest.iter().any(is_scratch);
        if is_doubtful {
            self.view.resolve(Some(self.task), "/".into(), &guest, Last::Follow).map(|found| found.guest)
        } else {
            Ok(guest)
        }
    }

    pub(super) fn find(&self, at: &At, last: Last) -> Result<Found<'a>> {
        if at.path.as_os_str().is_empty() {
            return self.view.resolve(
                Some(self.task),
                "/".into(),
                &self.task.link_to(at.folder),
                Last::Follow,
            );
        }
        let from = if at.path.has_root() { PathBuf::new() } else { self.folder(at.folder)? };
        self.view.resolve(Some(self.task), from, &at.path, last)
    }

    fn pin(&self, at: &At) -> Result<OwnedFd> {
        if at.path.as_os_str().is_empty() {
            return rustix::fs::open(
                self.task.link_to(at.folder),
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .or(Err(Errno::BADF));
        }
        self.find(at, at.last)?.pin()
    }

    /// It judges the file that it has pinned, since a descriptor can be swapped until then.
    fn pin_writable(&self, at: &At) -> Result<OwnedFd> {
        let pinned = self.pin(at)?;
        let guest = self.view.guest_of(&through(&pinned).read_link().map_err(errno)?);
        let is_writable = guest.map(|guest| self.view.at(guest)).is_some_and(|found| {
            found.place.kind == Kind::Writable && self.admit(&found, Change::Content).is_ok()
        });
        if is_writable || rustix::fs::fstat(&pinned)?.st_nlink == 0 { Ok(pinned) } else { Err(Errno::ROFS) }
    }

    /// As [`Custody::admit`].
    fn admit(&self, found: &Found<'_>, change: Change) -> Result<bool> {
        found.watched().map_or(Ok(false), |(source, path)| self.custody.admit(source, path, change))
    }

    fn note_made(&self, found: &Found<'_>) {
        if let Some((source, path)) = found.watched() {
            self.custody.note_made(source, path);
        }
    }

    /// As the place's kind, except where the custody says less. It makes a file with a guarded name itself, since the
    /// thread would be too late to know that the file is its own, and then takes `O_CREAT` out of the flags.
    fn kind_to_open(&self, found: &Found<'_>, flags: &mut i32, mode: u64) -> Result<Kind> {
        let Some((source, path)) = found.watched() else { return Ok(found.place.kind) };
        let change = if *flags & libc::O_CREAT == 0 { Change::Content } else { Change::Create };
        if found.place.kind == Kind::Writable
            && *flags & (libc::O_ACCMODE | libc::O_TRUNC | libc::O_CREAT) != 0
        {
            match self.admit(found, change) {
                Err(Errno::ROFS) => {}
                Ok(true) => {
                    let (parent, name) = found.entry()?;
                    rustix::fs::mknodat(
                        parent,
                        name,
                        FileType::RegularFile,
                        self.masked(mode) | Mode::WUSR,
                        0,
                    )?;
                    self.note_made(found);
                    *flags &= !(libc::O_CREAT | libc::O_EXCL);
                    return Ok(Kind::Writable);
                }
                Ok(false) if self.custody.owns(source, path) => {
                    // Another thread may remove it meanwhile, and then it would be made unnoted.
                    if *flags & libc::O_EXCL != 0 && change == Change::Create {
                        return Err(Errno::EXIST);
                    }
                    *flags &= !libc::O_CREAT;
                    return Ok(Kind::Writable);
                }
                admitted => return admitted.map(|_| Kind::Writable),
            }
        }
        self.custody.admit_reading(source, path).map(|()| Kind::ReadOnly)
    }

    /// Has `make` make something new, in a folder and under a name.
    fn create(&self, at: &At, make: impl FnOnce(&Found<'a>, OwnedFd, OsString) -> Result<()>) -> Result<()> {
        let found = self.find(at, Last::Entry)?;
        let is_open = found.place.kind == Kind::Writable && !self.view.is_pinned(&found.guest);
        let Some(Ok(is_free_name)) = is_open.then(|| self.admit(&found, Change::Create)) else {
            return Err(if found.exists() { Errno::EXIST } else { Errno::ROFS });
        };
        let (parent, name) = found.entry()?;
        make(&found, parent, name)?;
        if is_free_name {
            self.note_made(&found);
        }
        Ok(())
    }

    /// One that may be removed or replaced, with whether it is a guarded name that is free.
    fn old_entry(&self, at: &At, change: Change) -> Result<(Found<'a>, bool)> {
        let last = at.path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty());
        match self.find(at, Last::Entry)? {
            _ if matches!(last, Some(b"." | b"..")) => Err(Errno::INVAL),
            found if self.view.is_pinned(&found.guest) => Err(Errno::BUSY),
            found if found.place.kind == Kind::Writable => {
                self.admit(&found, change).map(|is_free_name| (found, is_free_name))
            }
            _ => Err(Errno::ROFS),
        }
    }

    fn masked(&self, mode: u64) -> Mode {
        Mode::from_raw_mode(mode as u32 & 0o1777 & !self.task.umask())
    }

    pub(super) fn open(&self, at: At, flags: u64, mode: u64) -> Result<Verdict> {
        let asked = flags as i32;
        let mut flags = asked & if asked & libc::O_PATH == 0 { OPEN_FLAGS } else { PATH_FLAGS };
        let given = flags;
        let has = |wanted: i32| given & wanted == wanted;
        if asked & libc::O_TMPFILE == libc::O_TMPFILE {
            return Err(Errno::OPNOTSUPP);
        }
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        let found =
            self.find(&at, if has(libc::O_NOFOLLOW) || is_exclusive { Last::Keep } else { Last::Follow })?;
        let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0;
        match self.kind_to_open(&found, &mut flags, mode)? {
            Kind::Writable => {}
            Kind::Shut => return Err(Errno::ACCESS),
            _ if found.is_nameless && writes => return self.duplicate(&found, flags),
            _ if has(libc::O_CREAT) && !found.exists() => return Err(Errno::ROFS),
            _ if is_exclusive => return Err(Errno::EXIST),
            Kind::ReadOnly | Kind::Own | Kind::Proc if writes => return found.pin().and(Err(Errno::ROFS)),
            _ => flags &= !libc::O_CREAT,
        }
        let mode = if flags & libc::O_CREAT == 0 { 0 } else { mode & 0o7777 };
        let resolve = if found.is_nameless { 0 } else { libc::RESOLVE_NO_SYMLINKS };
        let how = [flags as u64, mode, resolve].map(u64::to_ne_bytes).concat();
        let host = if found.as_folder { found.host.join("") } else { found.host };
        let arguments = [Value(libc::AT_FDCWD as u64), Data(how.len()), Data(0), Value(how.len() as u64)];
        Ok(Verdict::Replace(Replacement::new(libc::SYS_openat2, arguments, [how, c_string(&host)].concat())))
    }

    /// For `/dev/stdout` and its like. Opening it again could gain rights on a descriptor that another
    /// thread swaps in; a duplicate cannot.
    fn duplicate(&self, found: &Found<'_>, flags: i32) -> Result<Verdict> {
        let own = found.guest.strip_prefix(format!("/proc/{}/fd", self.task.process));
        let descriptor = own.ok().and_then(|number| number.to_str()?.parse().ok()).ok_or(Errno::ACCESS)?;
        let command = if flags & libc::O_CLOEXEC == 0 { libc::F_DUPFD } else { libc::F_DUPFD_CLOEXEC };
        Ok(Verdict::Replace(Replacement::new(
            libc::SYS_fcntl,
            [Value(descriptor), Value(command as u64), Value(0)],
            Vec::new(),
        )))
    }

    /// Has `call` fill a buffer of this size, and copies it to the program.
    fn copy_out(&self, to: u64, size: usize, call: impl FnOnce(*mut u8) -> c_long) -> Result<Verdict> {
        let mut buffer = vec![0; size];
        check(call(buffer.as_mut_ptr())).map_err(errno)?;
        self.task.write(to, &buffer).map(|()| DONE)
    }

    pub(super) fn stat(&self, at: At, to: u64) -> Result<Verdict> {
        let pinned = self.pin(&at)?;
        // SAFETY: the buffer has the size of what the call writes.
        self.copy_out(to, size_of::<libc::stat>(), |buffer| unsafe {
            libc::syscall(libc::SYS_fstat, pinned.as_raw_fd(), buffer)
        })
    }

    pub(super) fn statx(&self, at: At, wanted: u64, to: u64) -> Result<Verdict> {
        let pinned = self.pin(&at)?;
        // SAFETY: the buffer has the size of what the call writes, and the path outlives it.
        self.copy_out(to, 256, |buffer| unsafe {
            libc::syscall(
                libc::SYS_statx,
                pinned.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH,
                wanted,
                buffer,
            )
        })
    }

    pub(super) fn statfs(&self, at: At, to: u64) -> Result<Verdict> {
        const FLAGS_OFFSET: usize = 80;
        let found = self.find(&at, at.last)?;
        let (pinned, read_only) = (found.pin()?, u8::from(found.place.kind != Kind::Writable));
        // SAFETY: the buffer has the size of what the call writes, and the flags lie within it.
        self.copy_out(to, size_of::<libc::statfs>(), |buffer| unsafe {
            let result = libc::syscall(libc::SYS_fstatfs, pinned.as_raw_fd(), buffer);
            *buffer.add(FLAGS_OFFSET) |= read_only;
            result
        })
    }

    pub(super) fn access(&self, at: At, wanted: u64) -> Result<Verdict> {
        let (found, wanted) = (self.find(&at, at.last)?, Access::from_bits_retain(wanted as _));
        rustix::fs::access(through(&found.pin()?), wanted)?;
        match found.place.kind {
            Kind::Shut if !wanted.is_empty() => Err(Errno::ACCESS),
            Kind::ReadOnly | Kind::Own if wanted.contains(Access::WRITE_OK) => Err(Errno::ROFS),
            _ => Ok(DONE),
        }
    }

    pub(super) fn read_link(&self, at: At, to: u64, room: u64) -> Result<Verdict> {
        let found = self.find(&at, Last::Keep)?;
        let (Link::To(target) | Link::Nameless(target)) = self.view.link(&found, Some(self.task))? else {
            return Err(Errno::INVAL);
        };
        let target = target.as_os_str().as_bytes();
        let length = target.len().min(room as u32 as usize);
        self.task.write(to, &target[..length]).map(|()| Verdict::Return(length as i64))
    }

    pub(super) fn change_folder(&self, at: At) -> Result<Verdict> {
        Ok(Verdict::Replace(Replacement::new(
            libc::SYS_chdir,
            [Data(0)],
            c_string(&self.find(&at, at.last)?.host),
        )))
    }

    pub(super) fn current_folder(&self, to: u64, room: u64) -> Result<Verdict> {
        match c_string(&self.folder(libc::AT_FDCWD)?) {
            path if path.ends_with(b" (deleted)\0") => Err(Errno::NOENT),
            path if path.len() as u64 > room => Err(Errno::RANGE),
            path => self.task.write(to, &path).map(|()| Verdict::Return(path.len() as i64)),
        }
    }

    pub(super) fn watch(&self, descriptor: u64, at: At, events: u64) -> Result<Verdict> {
        let found = self.find(
            &at,
            if events & u64::from(libc::IN_DONT_FOLLOW) == 0 { Last::Follow } else { Last::Keep },
        )?;
        let arguments = [Value(descriptor), Data(0), Value(events | u64::from(libc::IN_DONT_FOLLOW))];
        Ok(Verdict::Replace(Replacement::new(libc::SYS_inotify_add_watch, arguments, c_string(&found.host))))
    }

    pub(super) fn make_folder(&self, at: At, mode: u64) -> Result<Verdict> {
        self.create(&at, |_, parent, name| rustix::fs::mkdirat(parent, name, self.masked(mode)))
            .map(|()| DONE)
    }

    pub(super) fn make_node(&self, at: &At, mode: u64) -> Result<()> {
        let kind = match mode as u32 & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            _ => return Err(Errno::PERM),
        };
        self.create(at, |_, parent, name| rustix::fs::mknodat(parent, name, kind, self.masked(mode), 0))
    }

    pub(super) fn make_link(&self, to: &Path, at: At) -> Result<Verdict> {
        self.create(&at, |_, parent, name| rustix::fs::symlinkat(to, parent, name)).map(|()| DONE)
    }

    pub(super) fn remove(&self, at: At, flags: u64) -> Result<Verdict> {
        let (found, _) = self.old_entry(&at, Change::Remove)?;
        let (parent, name) = found.entry()?;
        rustix::fs::unlinkat(parent, name, AtFlags::from_bits_retain(flags as u32))?;
        if let Some((source, path)) = found.watched() {
            self.custody.note_removed(source, path);
        }
        Ok(DONE)
    }

    pub(super) fn hard_link(&self, from: At, to: At) -> Result<Verdict> {
        let from = self.find(&from, from.last)?;
        let link = |to: &Found<'_>, parent, name| {
            if from.place.kind != Kind::Writable || from.place.host != to.place.host {
                return Err(Errno::XDEV);
            }
            self.admit(&from, Change::Content)?;
            rustix::fs::linkat(CWD, through(&from.pin()?), parent, name, AtFlags::SYMLINK_FOLLOW)
        };
        self.create(&to, link).map(|()| DONE)
    }

    pub(super) fn rename(&self, from: At, to: At, flags: u64) -> Result<Verdict> {
        let mut flags = RenameFlags::from_bits_retain(flags as u32);
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        let (from, is_missing) =
            self.old_entry(&from, if swaps { Change::Replace } else { Change::Remove })?;
        let (to, is_free_name) = self.old_entry(&to, Change::Replace)?;
        let ((old_parent, old_name), (parent, name)) = (from.entry()?, to.entry()?);
        if from.place.host != to.place.host {
            return Err(Errno::XDEV);
        }
        if swaps && (is_missing || is_free_name) {
            return Err(Errno::NOENT);
        }
        if is_free_name {
            flags |= RenameFlags::NOREPLACE;
        }
        rustix::fs::renameat_with(old_parent, old_name, parent, name, flags)?;
        if let Some(((source, old), (_, new))) = from.watched().zip(to.watched()) {
            self.custody.note_renamed(source, old, new, swaps);
        }
        if is_free_name {
            self.note_made(&to);
        }
        Ok(DONE)
    }

    pub(super) fn truncate(&self, at: At, length: u64) -> Result<Verdict> {
        let pinned = self.pin_writable(&at)?;
        let path = CString::from_vec_with_nul(c_string(&through(&pinned))).or(Err(Errno::INVAL))?;
        // SAFETY: the path outlives the call.
        check(unsafe { libc::truncate(path.as_ptr(), length as i64) }.into()).map(|_| DONE).map_err(errno)
    }

    pub(super) fn change_mode(&self, at: At, mode: u64) -> Result<Verdict> {
        rustix::fs::chmod(through(&self.pin_writable(&at)?), Mode::from_raw_mode(mode as u32 & 0o7777))
            .map(|()| DONE)
    }

    /// Nothing changes. Root is told that it did, since programs that see user 0 count on it.
    pub(super) fn change_owner(&self, at: At, user: u64, group: u64) -> Result<Verdict> {
        let file = rustix::fs::fstat(self.pin_writable(&at)?)?;
        let is_same = [u32::MAX, file.st_uid].contains(&(user as u32))
            && [u32::MAX, file.st_gid].contains(&(group as u32));
        if is_same || rustix::process::geteuid().is_root() { Ok(DONE) } else { Err(Errno::PERM) }
    }

    pub(super) fn change_times(&self, at: At, times: u64, unit: Times) -> Result<Verdict> {
        let [accessed, accessed_part, modified, modified_part] = match unit {
            _ if times == 0 => [0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
            Times::Seconds => {
                self.task.words(times).map(|[accessed, modified]| [accessed, 0, modified, 0])?
            }
            Times::Microseconds => self
                .task
                .words(times)
                .map(|[a, b, c, d]| [a, b.saturating_mul(1000), c, d.saturating_mul(1000)])?,
            Times::Nanoseconds => self.task.words(times)?,
        };
        let times = Timestamps {
            last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_part },
            last_modification: Timespec { tv_sec: modified, tv_nsec: modified_part },
        };
        rustix::fs::utimensat(CWD, through(&self.pin_writable(&at)?), &times, AtFlags::empty()).map(|()| DONE)
    }
}
