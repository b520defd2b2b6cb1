//! What the sandbox's first process does on either tier: it starts the program, watches it and its limits,
//! ends the tree, and reports.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitStatus};

use super::cgroup::Cgroup;
use super::disk::DiskMeter;
use super::procfs::Processes;
use super::watchdog::Watchdog;
use super::{Step, check, confine, finish, fork, landlock, report};
use crate::local::protocol::{self, Base, Enforced, Failure, Report};
use crate::{Exit, Spec};

/// The program's processes, as a tier keeps hold of them.
pub(super) trait Tree: Processes {
    /// Deals with what children have done, without waiting. `Some` ends the run.
    fn attend(&mut self) -> io::Result<Option<Exit>>;

    /// A socket that is connecting to this port of the sandbox's loopback.
    fn dial(&self, port: u16) -> io::Result<OwnedFd>;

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

    pub(super) fn watch(
        self,
        tree: &mut dyn Tree,
        listener: Option<OwnedFd>,
        disk: Option<DiskMeter>,
        lifetime: Option<Duration>,
    ) -> Result<(), Failure> {
        let mut watchdog = Watchdog::new(self.base, self.cgroup, disk);
        let told = protocol::send(&self.line, &[0], listener.as_ref().map(AsFd::as_fd).as_slice());
        drop(listener);
        let exit =
            told.and_then(|()| self.until_exit(tree, &mut watchdog, lifetime.unwrap_or(Duration::MAX)));
        tree.end();
        let exit = exit.step("watch the program")?;
        let exit = watchdog.last_look(tree).step("watch the limits")?.map_or(exit, Exit::Exceeded);
        let enforced =
            Enforced { landlock_abi: landlock::abi(), cgroup_version: self.cgroup.map(Cgroup::version) };
        report(self.socket, &Report::Ended(exit, enforced));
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
        let mut watched = 3;
        loop {
            let pause = Timespec::try_from(watchdog.due().saturating_duration_since(Instant::now()))
                .map_err(io::Error::other)?;
            let mut events = [self.socket.as_fd(), children.as_fd(), self.line.as_fd()]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut events[..watched], Some(&pause)))?;
            let [ended, signalled, asked] = events.map(|event| !event.revents().is_empty());
            if ended {
                return Ok(Exit::KILLED);
            }
            if started.elapsed() > lifetime {
                return Ok(Exit::Expired);
            }
            if signalled {
                rustix::io::read(&children, &mut [0; size_of::<libc::signalfd_siginfo>()])?;
            }
            if asked && self.dial(tree).is_err() {
                watched = 2;
            }
            if let Some(exit) = tree.attend()? {
                return Ok(exit);
            }
            if Instant::now() >= watchdog.due()
                && let Some(limit) = watchdog.look(tree)?
            {
                return Ok(Exit::Exceeded(limit));
            }
        }
    }

    /// Fails once the supervisor has closed the line.
    fn dial(&self, tree: &dyn Tree) -> io::Result<()> {
        let mut port = [0; 2];
        if protocol::receive(&self.line, &mut port)?.0 == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let socket = tree.dial(u16::from_be_bytes(port)).ok();
        protocol::send(&self.line, &[0], socket.as_ref().map(AsFd::as_fd).as_slice())
    }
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
