//! A spawner is a process that is confined to one layout of mounts, and starts the programs that have that layout. So
//! only the first of them waits for its root and its filters.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};

use super::watch::Charge;
use super::{Step, check, confine, exit};
use crate::Spec;
use crate::local::protocol::{self, Failure};

/// What a spawner, or a program that it is about to start, tells the first process.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// With the descriptor that seccomp notifies, if there is one.
    Confined,
    Started {
        run: u32,
        process: i32,
    },
    /// Of a run, or of the spawner itself.
    Failed(Option<u32>, Failure),
}

/// Tells which layout and run a process of a lasting sandbox belongs to. It is kept in a resource limit that Linux
/// ignores, since that is inherited however a process detaches itself. A program that changes it gains nothing: it may
/// outlive its run anyway, and all layouts are the same skill's.
#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub layout: u32,
    pub run: u32,
}

impl Tag {
    pub fn of(process: i32) -> Option<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the kernel writes one `rlimit`, and with no new one changes nothing.
        check(unsafe { libc::prlimit(process, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) }.into())
            .ok()?;
        Some(Self { layout: (limit.rlim_cur >> 32) as u32, run: limit.rlim_cur as u32 })
    }

    fn wear(self) -> Result<(), Failure> {
        let current = Some(u64::from(self.layout) << 32 | u64::from(self.run));
        process::setrlimit(Resource::Locks, Rlimit { current, maximum: None })
            .step("lift the limit on file locks")
    }
}

/// The first process's hold on a spawner. Dropping it ends the spawner, and none of its programs.
pub(super) struct Spawner {
    pub process: Pid,
    socket: OwnedFd,
}

impl Spawner {
    /// The child runs `confine`, which gets its end of the socket and says [`Note::Confined`] on it.
    pub fn fork(
        charge: &Charge<'_>,
        layout: u32,
        confine: impl FnOnce(&UnixStream) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let pair =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (socket, theirs) = pair.step("start the program")?;
        rustix::io::ioctl_fionbio(&socket, true).step("start the program")?;
        if let Some(process) = charge.fork(layout == 0)? {
            return Ok(Self { process, socket });
        }
        let joined = charge.join_cgroup();
        keep_only(&theirs).unwrap_or_else(|_| exit(1));
        let tagged = if charge.base.lasts { Tag { layout, run: 0 }.wear() } else { Ok(()) };
        let confined = joined.and(tagged).and_then(|()| confine(charge.socket));
        give_up(charge.socket, None, confined.and_then(|()| serve(charge, layout)))
    }

    /// It fails at once if the spawner has gone, or takes no more.
    pub fn post(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        protocol::post(&self.socket, message, descriptors)
    }

    /// A program of the sandbox may have stopped it.
    pub fn wake(&self) {
        _ = process::kill_process(self.process, Signal::CONT);
    }

    /// `None` if it has nothing to say now.
    pub fn hear(&self) -> Option<(Note, Option<OwnedFd>)> {
        protocol::hear(&self.socket).ok()?.map(|(note, mut descriptors)| (note, descriptors.pop()))
    }

    /// Waits for [`Note::Confined`]. It is only for the first spawner, which no program can have stopped.
    pub fn wait_until_confined(&self) -> Result<Option<OwnedFd>, Failure> {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None))
            .step("start the program")?;
        match self.hear() {
            Some((Note::Confined, notifier)) => Ok(notifier),
            Some((Note::Failed(_, failure), _)) => Err(failure),
            _ => Err(io::ErrorKind::UnexpectedEof).step("start the program"),
        }
    }
}

impl AsFd for Spawner {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The socket takes the place of the launcher's, and nothing else of the first process stays open.
fn keep_only(socket: &OwnedFd) -> io::Result<()> {
    // SAFETY: this process never returns to the code that owns the other descriptors, so it neither uses nor closes them.
    unsafe {
        check(libc::dup2(socket.as_raw_fd(), 0).into())?;
        check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0)).map(drop)
    }
}

/// In a sandbox that does not last, the spawner becomes the program.
fn serve(charge: &Charge<'_>, layout: u32) -> Result<(), Failure> {
    while let Some(((run, spec), streams)) = protocol::collect(charge.socket).step("wait for a program")? {
        let forked = if charge.base.lasts { fork_sibling() } else { Ok(None) };
        match forked.step("start the program") {
            Ok(Some(_)) => {}
            Ok(None) => give_up(charge.socket, Some(run), start(charge, Tag { layout, run }, &spec, streams)),
            Err(failure) => _ = protocol::say(charge.socket, &Note::Failed(Some(run), failure), &[]),
        }
    }
    Ok(())
}

/// The child's parent is the first process, which so hears of its exit.
fn fork_sibling() -> io::Result<Option<Pid>> {
    // SAFETY: with no stack and no sharing flags this is `fork`, in a process with one thread.
    let child = unsafe {
        libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0_usize, 0_usize, 0_usize, 0_usize)
    };
    Ok(Pid::from_raw(check(child)? as i32))
}

fn start(charge: &Charge<'_>, tag: Tag, spec: &Spec, streams: Vec<OwnedFd>) -> Result<(), Failure> {
    let started = Note::Started { run: tag.run, process: process::getpid().as_raw_pid() };
    protocol::say(charge.socket, &started, &[]).step("start the program")?;
    if charge.base.lasts {
        tag.wear()?;
        process::setsid().step("start a session")?;
    }
    let streams = streams.try_into().or(Err(io::ErrorKind::InvalidInput)).step("start the program")?;
    confine::execute(spec, streams)
}

fn give_up(socket: &UnixStream, run: Option<u32>, result: Result<(), Failure>) -> ! {
    if let Err(failure) = result {
        _ = protocol::say(socket, &Note::Failed(run, failure), &[]);
    }
    exit(0)
}
