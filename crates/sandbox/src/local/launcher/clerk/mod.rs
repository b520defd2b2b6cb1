//! With namespaces, the first process makes every change to a watched bind on the programs' behalf.
//!
//! A mount cannot guard a file that the host replaces. So programs get such a bind read-only, and seccomp holds each call
//! that could change a file. If the call is for the bind and the [`Custody`] admits it, the clerk carries it out on a
//! writable twin that only it has. Any other call is passed to the kernel, which refuses it in the bind. So a program that
//! fools the clerk, or changes a path after it was read, gains nothing.

mod caller;
mod files;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::BackendError;

use self::caller::Caller;
use self::files::Files;
use super::custody::Custody;
use super::notifier::Notifier;
use super::places::Places;
use super::syscalls::{Rules, SYS_FCHMODAT2, always, has_bit};

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_symlinkat, libc::SYS_unlinkat, libc::SYS_linkat,
    libc::SYS_renameat, libc::SYS_renameat2, libc::SYS_truncate, libc::SYS_utimensat,
    libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat,
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: &[c_long] = &[
    libc::SYS_creat, libc::SYS_mkdir, libc::SYS_mknod, libc::SYS_symlink, libc::SYS_rmdir, libc::SYS_unlink,
    libc::SYS_link, libc::SYS_rename, libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[c_long] = &[];

const WRITING: &[i32] = &[libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
/// Calls that are held only if this argument has one of these flags. So reading costs nothing.
const BY_FLAG: &[(c_long, u8, &[i32])] = &[
    (libc::SYS_openat, 2, WRITING),
    (libc::SYS_faccessat, 2, &[libc::W_OK]),
    (libc::SYS_faccessat2, 2, &[libc::W_OK]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1, WRITING),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, 1, &[libc::W_OK]),
];

/// Why the clerk does not carry out a call.
enum Declined {
    /// It is the kernel's to make or to refuse.
    Pass,
    Fail(Errno),
}

impl From<Errno> for Declined {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// What a call returns.
type Done<T = i64> = Result<T, Declined>;

/// The calls that seccomp has to hold.
pub(super) fn held_calls() -> Result<Rules, BackendError> {
    let mut rules = always(&[ALWAYS, OLDER].concat());
    for (call, argument, flags) in BY_FLAG {
        rules.insert(
            *call,
            flags.iter().map(|flag| has_bit(*argument, *flag as u64)).collect::<Result<_, _>>()?,
        );
    }
    Ok(rules)
}

pub(super) fn serve(custody: &Custody, places: &Places, notifier: &Notifier, call: &libc::seccomp_notif) {
    let files = Files { custody, notifier, caller: Caller { call, places } };
    match as_a_program(|| carry_out(&files, call.data.nr.into(), call.data.args)) {
        Ok(value) => notifier.answer(call.id, Ok(value)),
        Err(Declined::Fail(errno)) => notifier.answer(call.id, Err(errno)),
        Err(Declined::Pass) => notifier.pass(call.id),
    }
}

/// Without the capabilities that would get round a file's permissions.
fn as_a_program(work: impl FnOnce() -> Done) -> Done {
    let held = thread::capabilities(None)?;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: held.effective & CapabilitySet::SYS_PTRACE, ..held },
    )?;
    let done = work();
    thread::set_capabilities(None, held)?;
    done
}

fn carry_out(files: &Files<'_>, number: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Done {
    let at = |folder: u64, path: u64, flags: u64| files.caller.at(folder as i32, path, flags as i32);
    let (here, keep) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
    let (path, open) = (|path| at(here, path, 0), |descriptor| at(descriptor, 0, AT_EMPTY_PATH as u64));
    match number {
        libc::SYS_openat => files.open(at(a, b, 0)?, c as i32, d),
        libc::SYS_faccessat => files.access(at(a, b, 0)?, c),
        libc::SYS_faccessat2 => files.access(at(a, b, d)?, c),
        libc::SYS_mkdirat => files.make_folder(at(a, b, 0)?, c),
        libc::SYS_mknodat => files.make_node(at(a, b, 0)?, c),
        libc::SYS_symlinkat => files.make_link(a, at(b, c, 0)?),
        libc::SYS_unlinkat => files.remove(at(a, b, 0)?, c as i32 & AT_REMOVEDIR),
        libc::SYS_linkat => {
            let follows = e & libc::AT_SYMLINK_FOLLOW as u64 != 0;
            files.hard_link(at(a, b, if follows { 0 } else { keep })?, at(c, d, 0)?)
        }
        libc::SYS_renameat => files.rename(at(a, b, 0)?, at(c, d, 0)?, 0),
        libc::SYS_renameat2 => files.rename(at(a, b, 0)?, at(c, d, 0)?, e),
        libc::SYS_truncate => files.truncate(path(a)?, b),
        libc::SYS_utimensat => files.change_times(if b == 0 { open(a) } else { at(a, b, d) }?, c),
        libc::SYS_fchmod => files.change_mode(open(a)?, b),
        libc::SYS_fchmodat => files.change_mode(at(a, b, 0)?, c),
        SYS_FCHMODAT2 => files.change_mode(at(a, b, d)?, c),
        libc::SYS_fchown => files.change_owner(open(a)?, b, c),
        libc::SYS_fchownat => files.change_owner(at(a, b, e)?, c, d),
        libc::SYS_setxattr | libc::SYS_removexattr => files.change_attribute(path(a)?),
        libc::SYS_lsetxattr | libc::SYS_lremovexattr => files.change_attribute(at(here, a, keep)?),
        libc::SYS_fsetxattr | libc::SYS_fremovexattr => files.change_attribute(open(a)?),
        _ => carry_out_older(files, number, [a, b, c]),
    }
}

/// For a call that a newer one stands for.
#[cfg(target_arch = "x86_64")]
fn carry_out_older(files: &Files<'_>, number: c_long, [a, b, c]: [u64; 3]) -> Done {
    let (here, creating) = (AT_FDCWD as u64, (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64);
    let (newer, arguments) = match number {
        libc::SYS_open => (libc::SYS_openat, [here, a, b, c, 0, 0]),
        libc::SYS_creat => (libc::SYS_openat, [here, a, creating, b, 0, 0]),
        libc::SYS_access => (libc::SYS_faccessat, [here, a, b, 0, 0, 0]),
        libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0, 0, 0]),
        libc::SYS_mknod => (libc::SYS_mknodat, [here, a, b, 0, 0, 0]),
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0, 0, 0]),
        libc::SYS_rmdir => (libc::SYS_unlinkat, [here, a, AT_REMOVEDIR as u64, 0, 0, 0]),
        libc::SYS_unlink => (libc::SYS_unlinkat, [here, a, 0, 0, 0, 0]),
        libc::SYS_link => (libc::SYS_linkat, [here, a, here, b, 0, 0]),
        libc::SYS_rename => (libc::SYS_renameat, [here, a, here, b, 0, 0]),
        libc::SYS_chmod => (libc::SYS_fchmodat, [here, a, b, 0, 0, 0]),
        libc::SYS_chown => (libc::SYS_fchownat, [here, a, b, c, 0, 0]),
        libc::SYS_lchown => (libc::SYS_fchownat, [here, a, b, c, AT_SYMLINK_NOFOLLOW as u64, 0]),
        _ => return Err(Declined::Pass),
    };
    carry_out(files, newer, arguments)
}

#[cfg(not(target_arch = "x86_64"))]
fn carry_out_older(_: &Files<'_>, _: c_long, _: [u64; 3]) -> Done {
    Err(Declined::Pass)
}
