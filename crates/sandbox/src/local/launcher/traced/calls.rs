//! The calls that are handed to the tracer, each brought to one form, and what the tracer can answer.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::super::syscalls::SYS_FCHMODAT2;
use super::files::{At, Files, Times};
use super::sockets::{After, Sockets};
use super::task::is_ours;

/// Every call up to the last reviewed one that takes a path is here, or is refused by the filter.
#[rustfmt::skip]
pub(super) const TRACED: &[c_long] = &[
    libc::SYS_open, libc::SYS_creat, libc::SYS_openat, libc::SYS_openat2,
    libc::SYS_stat, libc::SYS_lstat, libc::SYS_newfstatat, libc::SYS_statx, libc::SYS_statfs,
    libc::SYS_access, libc::SYS_faccessat, libc::SYS_faccessat2, libc::SYS_readlink, libc::SYS_readlinkat,
    libc::SYS_chdir, libc::SYS_getcwd, libc::SYS_execve, libc::SYS_execveat, libc::SYS_inotify_add_watch,
    libc::SYS_mkdir, libc::SYS_mkdirat, libc::SYS_mknod, libc::SYS_mknodat, libc::SYS_symlink, libc::SYS_symlinkat,
    libc::SYS_rmdir, libc::SYS_unlink, libc::SYS_unlinkat, libc::SYS_link, libc::SYS_linkat,
    libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2, libc::SYS_truncate,
    libc::SYS_chmod, libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2,
    libc::SYS_chown, libc::SYS_lchown, libc::SYS_fchown, libc::SYS_fchownat,
    libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat, libc::SYS_utimensat,
    libc::SYS_socket, libc::SYS_socketpair, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect,
    libc::SYS_accept, libc::SYS_accept4, libc::SYS_getsockname, libc::SYS_getpeername,
    libc::SYS_kill, libc::SYS_setpriority, libc::SYS_ioprio_set,
];

/// Calls that act on the process in their first argument, or on the caller if that is 0.
#[rustfmt::skip]
pub(super) const ON_A_PROCESS: &[c_long] = &[
    libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo, libc::SYS_pidfd_open,
    libc::SYS_prlimit64, libc::SYS_migrate_pages, libc::SYS_move_pages,
    libc::SYS_sched_setaffinity, libc::SYS_sched_setattr, libc::SYS_sched_setparam, libc::SYS_sched_setscheduler,
];

/// Calls that can put a link on a path.
#[rustfmt::skip]
pub(super) const RELINKING: &[c_long] = &[
    libc::SYS_symlink, libc::SYS_symlinkat, libc::SYS_link, libc::SYS_linkat,
    libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2,
];

/// The tracer's answer to a system call.
pub(super) enum Verdict {
    /// The call is not made, and returns this.
    Return(i64),
    /// The call is made as it is. Only for one whose checked arguments are all in registers.
    Proceed,
    Replace(Replacement),
    /// The same, once the backend has allowed a connection to this address.
    Hold(SocketAddr, Replacement),
}

pub(super) const DONE: Verdict = Verdict::Return(0);

/// A system call that is made in place of the program's own.
pub(super) struct Replacement {
    pub number: c_long,
    pub arguments: Vec<Argument>,
    /// Put in the sealed region for as long as the call takes.
    pub data: Vec<u8>,
    /// Places in `data` that hold an offset into it, to be turned into an address.
    pub pointers: Vec<usize>,
    pub after: After,
}

/// One argument of a [`Replacement`].
#[derive(Clone, Copy)]
pub(super) enum Argument {
    Value(u64),
    /// The address of this offset in the data.
    Data(usize),
}

impl Replacement {
    pub(super) fn new(number: c_long, arguments: impl Into<Vec<Argument>>, data: Vec<u8>) -> Self {
        Self { number, arguments: arguments.into(), data, pointers: Vec::new(), after: After::Nothing }
    }
}

pub(super) fn c_string(path: &Path) -> Vec<u8> {
    [path.as_os_str().as_bytes(), &[0]].concat()
}

/// `processes` lists the sandbox's.
pub(super) fn decide(
    files: Files<'_>,
    sockets: &mut Sockets,
    processes: &dyn Fn() -> Vec<i32>,
    (number, arguments): (c_long, [u64; 6]),
) -> Result<Verdict> {
    let [a, b, c, d, e, _] = arguments;
    let task = files.task;
    let at = |folder: u64, path: u64, flags: u64| At::read(task, folder as i32, path, flags as i32);
    let (here, keep) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
    let (path, open) = (|path| at(here, path, 0), |descriptor| at(descriptor, 0, AT_EMPTY_PATH as u64));
    let path_or_open = |folder, name, flags| if name == 0 { open(folder) } else { at(folder, name, flags) };
    let only_ours = |id: i32| {
        let is_our_group = |pid| {
            Pid::from_raw(pid)
                .and_then(|pid| rustix::process::getpgid(Some(pid)).ok())
                .is_some_and(|group| group.as_raw_pid() == id.wrapping_neg())
        };
        let allowed = id == 0
            || id == task.process
            || is_ours(id)
            || id < -1 && processes().into_iter().any(is_our_group);
        if allowed { Ok(Verdict::Proceed) } else { Err(Errno::SRCH) }
    };
    match number {
        libc::SYS_open => files.open(path(a)?, b, c),
        libc::SYS_creat => files.open(path(a)?, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64, b),
        libc::SYS_openat => files.open(at(a, b, 0)?, c, d),
        libc::SYS_stat => files.stat(path(a)?, b),
        libc::SYS_lstat => files.stat(at(here, a, keep)?, b),
        libc::SYS_newfstatat => files.stat(at(a, b, d)?, c),
        libc::SYS_statx => files.statx(at(a, b, c)?, d, e),
        libc::SYS_statfs => files.statfs(path(a)?, b),
        libc::SYS_access => files.access(path(a)?, b),
        libc::SYS_faccessat => files.access(at(a, b, 0)?, c),
        libc::SYS_faccessat2 => files.access(at(a, b, d)?, c),
        libc::SYS_readlink => files.read_link(at(here, a, keep)?, b, c),
        libc::SYS_readlinkat => files.read_link(at(a, b, keep)?, c, d),
        libc::SYS_chdir => files.change_folder(path(a)?),
        libc::SYS_getcwd => files.current_folder(a, b),
        libc::SYS_execve => files.execute(path(a)?, b, c),
        libc::SYS_execveat => files.execute(at(a, b, e)?, c, d),
        libc::SYS_inotify_add_watch => files.watch(a, path(b)?, c),
        libc::SYS_mkdir => files.make_folder(path(a)?, b),
        libc::SYS_mkdirat => files.make_folder(at(a, b, 0)?, c),
        libc::SYS_mknod => files.make_node(&path(a)?, b).map(|()| DONE),
        libc::SYS_mknodat => files.make_node(&at(a, b, 0)?, c).map(|()| DONE),
        libc::SYS_symlink => files.make_link(&task.path(a)?, path(b)?),
        libc::SYS_symlinkat => files.make_link(&task.path(a)?, at(b, c, 0)?),
        libc::SYS_rmdir => files.remove(path(a)?, AT_REMOVEDIR as u64),
        libc::SYS_unlink => files.remove(path(a)?, 0),
        libc::SYS_unlinkat => files.remove(at(a, b, 0)?, c),
        libc::SYS_link => files.hard_link(at(here, a, keep)?, path(b)?),
        libc::SYS_linkat => files.hard_link(
            at(a, b, if e & libc::AT_SYMLINK_FOLLOW as u64 == 0 { keep } else { 0 })?,
            at(c, d, 0)?,
        ),
        libc::SYS_rename => files.rename(path(a)?, path(b)?, 0),
        libc::SYS_renameat => files.rename(at(a, b, 0)?, at(c, d, 0)?, 0),
        libc::SYS_renameat2 => files.rename(at(a, b, 0)?, at(c, d, 0)?, e),
        libc::SYS_truncate => files.truncate(path(a)?, b),
        libc::SYS_chmod => files.change_mode(path(a)?, b),
        libc::SYS_fchmod => files.change_mode(open(a)?, b),
        libc::SYS_fchmodat => files.change_mode(at(a, b, 0)?, c),
        SYS_FCHMODAT2 => files.change_mode(at(a, b, d)?, c),
        libc::SYS_chown => files.change_owner(path(a)?, b, c),
        libc::SYS_lchown => files.change_owner(at(here, a, keep)?, b, c),
        libc::SYS_fchown => files.change_owner(open(a)?, b, c),
        libc::SYS_fchownat => files.change_owner(at(a, b, e)?, c, d),
        libc::SYS_utime => files.change_times(path(a)?, b, Times::Seconds),
        libc::SYS_utimes => files.change_times(path(a)?, b, Times::Microseconds),
        libc::SYS_futimesat => files.change_times(path_or_open(a, b, 0)?, c, Times::Microseconds),
        libc::SYS_utimensat => files.change_times(path_or_open(a, b, d)?, c, Times::Nanoseconds),

        libc::SYS_socket | libc::SYS_socketpair => sockets.create(number, arguments),
        libc::SYS_bind => sockets.bind(&files, a, &task.read(b, (c as u32).min(128) as usize)?, processes),
        libc::SYS_connect => sockets.connect(&files, a, &task.read(b, (c as u32).min(128) as usize)?),
        libc::SYS_listen => Ok(Sockets::start_listening(a)),
        libc::SYS_accept => Ok(sockets.accept(task, [a, b, c, 0])),
        libc::SYS_accept4 => Ok(sockets.accept(task, [a, b, c, d])),
        libc::SYS_getsockopt => Sockets::option(task, [b, c, d, e]),
        libc::SYS_getsockname | libc::SYS_getpeername => sockets.name(task, number, [a, b, c]),

        libc::SYS_kill => only_ours(a as i32),
        libc::SYS_fcntl if b as i32 == libc::F_SETOWN => only_ours(c as i32),
        // The other values of `a` mean a group, or all of a user's processes.
        libc::SYS_setpriority if a as u32 == 0 => only_ours(b as i32),
        libc::SYS_ioprio_set if a as u32 == 1 => only_ours(b as i32),
        libc::SYS_setpriority | libc::SYS_ioprio_set => Err(Errno::PERM),
        _ if ON_A_PROCESS.contains(&number) => only_ours(a as i32),
        // `openat2` comes here too: the filter has to let it through for our own use.
        _ => Err(Errno::NOSYS),
    }
}
