//! A program that is started ahead of its run. It says on both streams when it is ready, and serves one run.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug_span};

use crate::ports::Ports;
use crate::system::{PROGRAMS, SETTINGS};
use crate::{
    Backend, Cell, Error, Mount, Outcome, Outside, Process, Proxy, Reader, Sandbox, Spec, Supervision,
    supervisor,
};

const MAX_GREETING_BYTES: u64 = 16 << 10;

/// A program that waits for its run. Dropping it ends the program.
pub struct Spare {
    process: Process,
    /// `None` in a cell.
    own: Option<Own>,
}

/// A spare's own sandbox. Its proxy opens nothing until the run comes.
struct Own {
    sandbox: Box<dyn Sandbox>,
    proxy: watch::Sender<Arc<Proxy>>,
    ports: Arc<Ports>,
    _network: AbortOnDropHandle<()>,
}

impl Spare {
    /// In a sandbox of its own.
    pub async fn start(backend: &dyn Backend, spec: &Spec) -> Result<Self, Error> {
        let spec = &Spec { is_spare: true, ..spec.clone() };
        supervisor::check_guarantees(backend, spec)?;
        let closed = Proxy::new(Vec::new(), Vec::new(), Outside::default())
            .map_err(|cause| Error::new(format!("the proxy cannot start: {cause}"), "Try again."))?;
        let (sandbox, proxy, ports) =
            (backend.open(spec).await?, watch::Sender::new(closed.into()), Arc::default());
        let (current, gateway, followed) = (proxy.subscribe(), sandbox.gateway(), Arc::clone(&ports));
        let network =
            async move { match supervisor::serve_network(Some(current), gateway, &followed).await {} };
        let (_network, process) = (AbortOnDropHandle::new(tokio::spawn(network)), sandbox.spawn(spec).await?);
        Ok(Self { process, own: Some(Own { sandbox, proxy, ports, _network }) })
    }

    /// There it has all that the cell's other processes have.
    pub async fn start_in(cell: &Cell, spec: &Spec) -> Result<Self, Error> {
        Ok(Self { process: cell.sandbox().spawn(&Spec { is_spare: true, ..spec.clone() }).await?, own: None })
    }

    /// The first line that it writes to its output, and to its errors. `None` if it has ended, or has used the network.
    pub async fn greeting(&mut self) -> Option<[String; 2]> {
        let Process { stdout, stderr, control, .. } = &mut self.process;
        let lines = tokio::select! {
            lines = async { tokio::join!(first_line(stdout), first_line(stderr)) } => lines,
            _ = control.wait() => return None,
        };
        if self.has_used_network() { None } else { Some([lines.0?, lines.1?]) }
    }

    fn has_used_network(&self) -> bool {
        self.own.as_ref().is_some_and(|own| !own.proxy.borrow().traffic().connections.is_empty())
    }

    /// As [`Control::rest`](crate::Control::rest).
    pub async fn rest(&mut self) -> Option<u64> {
        self.process.control.rest().await
    }

    /// Kills it, and waits until it has gone.
    pub async fn end(mut self) {
        self.process.control.kill().await;
        _ = tokio::time::timeout(supervisor::GRACE, self.process.control.wait()).await;
    }

    /// Gives it the run's time, network and right to write. False if it can no longer serve, and the run has not begun.
    pub async fn release(&mut self, lifetime: Duration, proxy: Option<Arc<Proxy>>) -> bool {
        if self.has_used_network() {
            return false;
        }
        if let Some((own, proxy)) = self.own.as_ref().zip(proxy) {
            own.proxy.send_replace(proxy);
        }
        self.process.control.release(Some(lifetime)).await
    }

    /// For one that has been released, with the `cell` that it is in. It reads `order` before the run's input.
    pub async fn run(
        self,
        cell: Option<&Cell>,
        order: Vec<u8>,
        mut how: Supervision,
    ) -> Result<Outcome, Error> {
        let (Self { process, own }, started) = (self, Instant::now());
        let input = how.stdin.take().unwrap_or_else(|| Box::new(tokio::io::empty()));
        how.stdin = Some(Box::new(std::io::Cursor::new(order).chain(input)));
        match (own, cell) {
            (Some(own), _) => {
                let watched =
                    supervisor::watch(process, own.sandbox.isolation(), how, started, std::future::pending());
                let outcome = watched.instrument(debug_span!("sandbox")).await;
                own.sandbox.close(Duration::ZERO).await?;
                Ok(Outcome { ports: own.ports.listed(), ..outcome? })
            }
            (None, Some(cell)) => cell.watch(process, how, started).await,
            (None, None) => Err(Error::new("its cell is gone", "Run it again.")),
        }
    }
}

/// `None` if anything has come after the line, which would be lost.
async fn first_line(stream: &mut Reader) -> Option<String> {
    let (mut reader, mut line) = (BufReader::new(stream.take(MAX_GREETING_BYTES)), String::new());
    reader.read_line(&mut line).await.ok()?;
    (line.pop() == Some('\n') && reader.buffer().is_empty()).then_some(line)
}

/// What a spec's mounts stood for at one moment. A mount holds on to a file that the host has since replaced, and a
/// guard is lost with its file, so a spare serves only while none of that has happened.
pub struct Mounted {
    /// Each path, whether its change time counts, and what was there.
    files: Vec<(PathBuf, bool, Option<[i64; 4]>)>,
    /// The machine's table of mounts.
    table: Option<File>,
}

impl Mounted {
    /// Call it before the mounts are made.
    pub fn now(spec: &Spec) -> Self {
        let mut paths =
            Vec::from_iter(PROGRAMS.iter().chain(SETTINGS.iter()).map(|path| (PathBuf::from(path), false)));
        for mount in &spec.mounts {
            if let Mount::Bind { source, guards, .. } = mount {
                paths.push((source.clone(), false));
                // Nothing holds on to a lost guard's file, so a later one may get the same inode.
                paths.extend(guards.iter().map(|guard| (source.join(&guard.path), true)));
            }
        }
        let stamped = |(path, has_time): (PathBuf, bool)| {
            let stamp = stamp(&path, has_time);
            (path, has_time, stamp)
        };
        Self { table: File::open("/proc/self/mounts").ok(), files: paths.into_iter().map(stamped).collect() }
    }

    /// Once this has been false, do not ask again: the kernel tells of a changed table only once.
    pub fn is_current(&self) -> bool {
        self.table.as_ref().is_some_and(is_unchanged)
            && self.files.iter().all(|(path, has_time, was)| stamp(path, *has_time) == *was)
    }
}

#[cfg(target_os = "linux")]
fn is_unchanged(table: &File) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Default::default())) == Ok(0)
}

/// Only the local backend has spares, and only Linux has that.
#[cfg(not(target_os = "linux"))]
fn is_unchanged(_table: &File) -> bool {
    false
}

fn stamp(path: &Path, has_time: bool) -> Option<[i64; 4]> {
    let file = if has_time { path.symlink_metadata() } else { path.metadata() }.ok()?;
    let (seconds, nanoseconds) = if has_time { (file.ctime(), file.ctime_nsec()) } else { (0, 0) };
    Some([file.dev() as i64, file.ino() as i64, seconds, nanoseconds])
}
