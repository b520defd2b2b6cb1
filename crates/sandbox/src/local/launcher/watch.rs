//! What the sandbox's first process does on either tier: it starts the program, watches it and its limits,
//! ends the tree, and reports.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitStatus};

use super::cgroup::Cgroup;
use super::disk::DiskMeter;
use super::procfs::Processes;
use super::switchboard::{Loopback, Switchboard};
use super::watchdog::Watchdog;
use super::{Step, check, confine, finish, fork, landlock, leftovers, report};
use crate::local::protocol::{self, Base, Enforced, Failure, Report, Tell};
use crate::{Exit, HOME, Leftovers, Network, Spec};

/// The program's processes, as a tier keeps hold of them.
pub(super) trait Tree: Processes {
    /// Deals with what children have done, without waiting. `Some` ends the run.
    fn attend(&mut self) -> io::Result<Option<Exit>>;

    fn loopback(&mut self) -> &mut dyn Loopback;

    /// Returns once no process is left.
    fn end(&mut self);
}

/// All that the sandbox's first process needs to start and watch the program.
pub(super) struct Charge<'a> {
    pub socket: &'a UnixStream,
    pub base: &'a Base,
    /// The program's own three, until it has them.
    pub streams: Option<[OwnedFd; 3]>,
    pub line: OwnedFd,
    pub cgroup: Option<&'a Cgroup>,
    pub real_root: bool,
}

/// What the first process keeps of one run's spec, and what it has made for that run.
pub(super) struct Duties {
    /// For the backend.
    sockets: Vec<OwnedFd>,
    disk: Option<DiskMeter>,
    lifetime: Duration,
    /// Where we find the home and `/tmp`, if they go with the sandbox.
    private: [Option<PathBuf>; 2],
}

impl Duties {
    /// `find` gives our path for a private folder.
    pub(super) fn new(
        spec: &Spec,
        sockets: Vec<OwnedFd>,
        disk: Option<DiskMeter>,
        find: impl Fn(&str) -> PathBuf,
    ) -> Self {
        let private = [HOME, "/tmp"].map(|folder| (!spec.covers(folder)).then(|| find(folder)));
        Self { sockets, disk, lifetime: spec.lifetime.unwrap_or(Duration::MAX), private }
    }
}

impl Charge<'_> {
    /// Starts a child that runs `confine`, and if that succeeds, the program that it gives.
    pub(super) fn fork(
        &mut self,
        confine: impl FnOnce(&Self) -> Result<Spec, Failure>,
    ) -> Result<Pid, Failure> {
        block_child_signal().basic("watch for exits")?;
        let streams = self.streams.take().ok_or(io::ErrorKind::InvalidInput).step("start the program")?;
        let child = match self.cgroup.map(Cgroup::fork_into) {
            Some(Ok(child)) => child,
            // A cgroup that refuses the child leaves the counting to the watchdog.
            _ => {
                self.cgroup = None;
                fork().step("start the program")?
            }
        };
        child.ok_or_else(|| {
            let joined = self.cgroup.map_or(Ok(()), Cgroup::join).basic("join the cgroup");
            finish(
                self.socket,
                joined.and_then(|()| confine(self)).and_then(|spec| confine::execute(&spec, streams)),
            )
        })
    }

    pub(super) fn watch(self, tree: &mut dyn Tree, duties: Duties, sees_calls: bool) -> Result<(), Failure> {
        let Duties { sockets, disk, lifetime, private } = duties;
        let mut watchdog = Watchdog::new(self.base, self.cgroup, disk);
        let told = protocol::say(&self.line, &Tell::Up, &Vec::from_iter(sockets.iter().map(AsFd::as_fd)));
        drop(sockets);
        let exit = told.and_then(|()| self.until_exit(tree, &mut watchdog, lifetime));
        let processes = leftovers::processes(tree).unwrap_or_default();
        tree.end();
        let exit = exit.step("watch the program")?;
        let exit = watchdog.last_look(tree).step("watch the limits")?.map_or(exit, Exit::Exceeded);
        let (landlock_abi, cgroup_version) = (landlock::abi(), self.cgroup.map(Cgroup::version));
        let [home, tmp] = private.map(|folder| folder.as_deref().map(leftovers::files).unwrap_or_default());
        let enforced = Enforced { landlock_abi, cgroup_version, sees_calls };
        report(self.socket, &Report::Ended(exit, enforced, Leftovers { processes, home, tmp }));
        Ok(())
    }

    /// Until the program exits, a limit is passed, or the supervisor closes its socket.
    fn until_exit(
        &self,
        tree: &mut dyn Tree,
        watchdog: &mut Watchdog<'_>,
        lifetime: Duration,
    ) -> io::Result<Exit> {
        let (children, started) = (child_signals()?, Instant::now());
        let mut switchboard = Switchboard::new(&self.line, self.base.network == Network::Proxied);
        loop {
            let sources = [vec![self.socket.as_fd(), children.as_fd()], switchboard.sources(tree.loopback())];
            let [ended, signalled, asked] = wait_for(&sources.concat(), watchdog.due())?;
            if ended {
                return Ok(Exit::KILLED);
            }
            if started.elapsed() > lifetime {
                return Ok(Exit::Expired);
            }
            if signalled {
                rustix::io::read(&children, &mut [0; size_of::<libc::signalfd_siginfo>()])?;
            }
            let exit = tree.attend()?;
            // Also after an exit, which may follow a last connection at once.
            switchboard.attend(tree.loopback(), asked);
            if let Some(exit) = exit {
                return Ok(exit);
            }
            if Instant::now() >= watchdog.due()
                && let Some(limit) = watchdog.look(tree)?
            {
                return Ok(Exit::Exceeded(limit));
            }
        }
    }
}

/// Waits until any source is readable, and returns which of the first three are.
fn wait_for(sources: &[BorrowedFd<'_>], until: Instant) -> io::Result<[bool; 3]> {
    let pause =
        Timespec::try_from(until.saturating_duration_since(Instant::now())).map_err(io::Error::other)?;
    let mut events = Vec::from_iter(sources.iter().map(|source| PollFd::new(source, PollFlags::IN)));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut events, Some(&pause)))?;
    Ok([0, 1, 2].map(|at| events.get(at).is_some_and(|event| !event.revents().is_empty())))
}

pub(super) fn exit_code(status: WaitStatus) -> Exit {
    Exit::Code(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or_default()))
}

fn block_child_signal() -> io::Result<libc::sigset_t> {
    // SAFETY: the set is initialised before it is read.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        check(libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut()).into()).map(|_| set)
    }
}

/// A descriptor that becomes readable when a child exits or stops.
fn child_signals() -> io::Result<OwnedFd> {
    let set = block_child_signal()?;
    // SAFETY: `signalfd` only reads the set, and returns a descriptor of our own.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC).into())? as i32)) }
}
