//! Where launchers come from: one small process that forks them, so that the program is started again only once.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Mutex;

use tokio::process::{Child, Command};

use super::launcher;
use super::line::Line;
use super::protocol::{self, Base};

/// The process that forks launchers. It is started when it is first needed.
#[derive(Default)]
pub(super) struct Nursery(Mutex<Option<Running>>);

/// A nursery's process, and the socket to it.
struct Running {
    socket: UnixStream,
    user: (u32, u32),
    /// It ends when the socket closes, and Tokio reaps it.
    _process: Option<Child>,
}

/// What [`fork_early`] made, until a backend takes it.
static EARLY: Mutex<Option<Running>> = Mutex::new(None);

/// Makes the first sandbox start sooner, in a program that ends soon after it. It does nothing once there is a second thread.
pub fn fork_early() {
    let running = |socket| Running { socket, user: protocol::user(), _process: None };
    *crate::locked(&EARLY) = launcher::fork_nursery().ok().map(running);
}

/// A launcher that is making its base, or waiting for its run. Dropping this ends it.
pub(super) struct Waiting {
    pub socket: UnixStream,
    pub line: OwnedFd,
}

impl Nursery {
    /// A spare one gives up if the machine's mounts change, or if no run comes.
    pub fn launcher(&self, base: &Base, is_spare: bool) -> io::Result<Waiting> {
        let ((mut socket, far_socket), (line, far_line)) = (UnixStream::pair()?, Line::pair()?);
        let theirs = [far_socket.as_fd(), far_line.as_fd()];
        let order = |nursery: &Running| protocol::send(&nursery.socket, &[is_spare.into()], &theirs);
        let mut running = crate::locked(&self.0);
        *running = running.take().or_else(|| crate::locked(&EARLY).take());
        if running.as_ref().is_none_or(|nursery| nursery.user != base.user || order(nursery).is_err()) {
            order(running.insert(start(base.user)?))?;
        }
        drop(running);
        unless_gone(socket.write_all(&protocol::frame(base)?))?;
        Ok(Waiting { socket, line })
    }
}

/// A launcher that has ended before it read a message still reports why. After any other failure it would wait for ever.
pub(super) fn unless_gone(sent: io::Result<()>) -> io::Result<()> {
    match sent {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
            Ok(())
        }
        sent => sent,
    }
}

fn start(user: (u32, u32)) -> io::Result<Running> {
    tracing::debug!("starting the process that forks launchers");
    let (ours, theirs) = UnixStream::pair()?;
    // With no `pre_exec` hook this is a `posix_spawn`, whose cost does not grow with our memory.
    #[expect(clippy::disallowed_methods, reason = "it starts this same program as the launcher")]
    let process = Command::new("/proc/self/exe")
        .arg0(launcher::NAME)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH" || name == "TMPDIR"))
        .env(launcher::entry_variable(), "1")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(Running { socket: ours, user, _process: Some(process) })
}
