//! The launcher: a copy of this program that turns itself into a sandbox.
//!
//! ```text
//! nursery              forks a launcher for each sandbox
//! └ launcher           makes a cgroup, and the namespaces or a scratch folder; waits; cleans up
//!   └ first process    builds the root, watches the limits, ends the tree, reports
//!     └ spawner        gives up every privilege; then executes the program, or forks one for each run
//! ```
//!
//! The two tiers are `namespaces`, with `root`, `lasting`, `latch`, `places`, `clerk`, `notifier` and `netns`, and `traced`. The other
//! files serve both.
//!
//! Each of these has one thread, which is what makes it sound to go on after `fork`.

mod cgroup;
mod clerk;
mod confine;
mod custody;
mod disk;
mod early;
mod landlock;
mod lasting;
mod latch;
mod leftovers;
mod mounting;
mod namespaces;
mod netlink;
mod netns;
mod notifier;
mod orders;
mod places;
mod procfs;
mod root;
mod runs;
mod scratch;
mod spawner;
mod switchboard;
mod syscalls;
mod system;
#[cfg(target_arch = "x86_64")]
mod traced;
mod watch;
mod watchdog;

use std::ffi::CStr;
use std::fmt::Display;
use std::hint;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{self, Pid, WaitOptions};

use self::cgroup::Cgroup;
pub(super) use self::early::fork_nursery;
use self::orders::Orders;
use self::scratch::Scratch;
use self::system::System;
use self::watch::Charge;
use super::protocol::{self, Accounting, Base, Failure, Report, Tier};

/// The user and group inside. Never 0, so that programs act the same whoever started them.
pub(super) const ID: u32 = 1000;

/// What `ps` shows.
pub(super) const NAME: &str = "skillcell-launcher";
const ENTRY_VARIABLE: &CStr = c"SKILLCELL_INTERNAL_LAUNCHER";

/// Runs before `main` and before other constructors, in any program that links this crate.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static ENTRY: extern "C" fn() = enter;

/// The variable that makes a copy of this program a launcher.
pub(super) fn entry_variable() -> &'static str {
    // The reference keeps the linker from dropping the constructor.
    hint::black_box(&ENTRY);
    ENTRY_VARIABLE.to_str().unwrap_or_default()
}

extern "C" fn enter() {
    // SAFETY: no other thread exists yet that could change the environment.
    let asked =
        unsafe { !libc::getenv(ENTRY_VARIABLE.as_ptr()).is_null() && libc::getauxval(libc::AT_SECURE) == 0 };
    if asked {
        // SAFETY: the backend made descriptor 0 our socket, and nothing else in this process uses it.
        let socket = unsafe { UnixStream::from_raw_fd(0) };
        nursery(&socket);
    }
}

/// Each order is one byte, which says whether the launcher is a spare one, and its descriptors.
fn nursery(socket: &UnixStream) -> ! {
    let detached = forget_parent().basic("detach from the parent process");
    // SAFETY: no handler is installed. The kernel then reaps our children.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        let mut is_spare = [0];
        let Ok((1, descriptors)) = protocol::receive(socket, &mut is_spare) else { exit(0) };
        let Ok([own, line]) = <[OwnedFd; 2]>::try_from(descriptors) else { continue };
        let own = UnixStream::from(own);
        match detached.clone().and_then(|()| fork().step("start a launcher")) {
            Ok(Some(_)) => {}
            Ok(None) => {
                // SAFETY: as above; and descriptor 0 stays open and ours, but becomes this launcher's socket.
                let moved = unsafe {
                    libc::signal(libc::SIGCHLD, libc::SIG_DFL);
                    check(libc::dup2(own.as_raw_fd(), 0).into())
                };
                moved.unwrap_or_else(|_| exit(1));
                drop(own);
                finish(socket, launch(socket, is_spare == [1], line));
            }
            Err(failure) => report(&own, &Report::Failed(failure)),
        }
    }
}

fn launch(socket: &UnixStream, is_spare: bool, line: OwnedFd) -> Result<(), Failure> {
    let base: Base = protocol::read(socket).step("receive the launch")?;
    let orders = Orders::open(socket, is_spare).step("watch the machine's mounts")?;
    let (system, real_root) = (System::find(&base), process::geteuid().is_root());
    let cgroup = (base.accounting == Accounting::Best).then(|| Cgroup::create(&base.limits)).flatten();
    let scratch = match base.tier {
        Tier::Namespaces => namespaces::enter(base.network).map(|()| None)?,
        Tier::Landlock => Some(Scratch::create().basic("make a private folder")?),
    };
    if let Some(first) = fork().basic("start the sandbox's first process")? {
        drop((line, orders));
        return process::waitpid(Some(first), WaitOptions::empty()).map(drop).basic("wait for the sandbox");
    }
    let charge = &Charge { socket, base: &base, line, cgroup: cgroup.as_ref().into(), real_root };
    let ran = match &scratch {
        None => namespaces::run(charge, &system, orders),
        #[cfg(target_arch = "x86_64")]
        Some(scratch) => traced::run(charge, &system, scratch.path()),
        #[cfg(not(target_arch = "x86_64"))]
        Some(_) => Err(io::ErrorKind::Unsupported).basic("trace on this processor"),
    };
    finish(socket, ran)
}

/// Removes what killed launchers left.
pub(super) fn sweep() {
    cgroup::sweep();
    scratch::sweep();
}

/// Drops the terminal, descriptors and signal settings that the parent may have passed on.
fn forget_parent() -> io::Result<()> {
    process::setsid()?;
    // SAFETY: nothing in this process owns a descriptor above 2 or relies on a signal handler yet.
    unsafe {
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0)).map(drop)
    }
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: this process has one thread, so the child inherits no lock that another thread holds.
    Ok(Pid::from_raw(check(unsafe { libc::fork() }.into())? as i32))
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn report(mut socket: &UnixStream, report: &Report) {
    // If the supervisor is gone, there is nobody to tell.
    _ = protocol::frame(report).and_then(|frame| socket.write_all(&frame));
}

fn finish(socket: &UnixStream, result: Result<(), Failure>) -> ! {
    if let Err(failure) = result {
        report(socket, &Report::Failed(failure));
    }
    exit(0)
}

fn exit(code: i32) -> ! {
    // SAFETY: skips the exit handlers of the embedding program, whose `main` never ran.
    unsafe { libc::_exit(code) }
}

/// Names the step at which a system call failed.
trait Step<T>: Sized {
    fn step(self, step: impl Display) -> Result<T, Failure>;

    /// For a step that is the same in every launch.
    fn basic(self, step: impl Display) -> Result<T, Failure> {
        self.step(step).map_err(|failure| Failure { basic: true, ..failure })
    }
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::of(step, error.into()))
    }
}
