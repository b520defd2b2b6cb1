//! The backend's end of one local sandbox: it posts orders to the first process, and hands out the answers.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use skillcell_tree::Folder;
use tokio::io::{BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug};

use super::background::Background;
use super::gateway::LocalGateway;
use super::line::Line;
use super::protocol::{self, Answer, Enforced, Failure, Order, Report};
use super::{diagnose, tmp};
use crate::{
    Control, Error, Exit, Gateway, Guarding, Guards, Journals, Leftovers, Process, Reader, Sandbox, Spec,
    Status, Tier, TmpEntry, locked,
};

/// How long a killed sandbox gets to report.
const PATIENCE: Duration = Duration::from_secs(2);

/// The launcher's last message. It reports first, and tears the sandbox down afterwards.
type End = Result<(Exit, Enforced, Leftovers), Error>;
/// Where the answer to an order will come. It is closed if the sandbox ends first.
type Awaited = oneshot::Receiver<Result<Answer, Failure>>;

/// A sandbox on this machine.
pub(super) struct LocalSandbox {
    pub tier: Tier,
    launcher: Arc<Launcher>,
    gateway: Option<Arc<LocalGateway>>,
    /// Only one that lasts has these.
    tmp: Option<Arc<Folder>>,
    background: Option<Arc<Background>>,
}

/// Our connection to the launcher of one sandbox.
struct Launcher {
    /// The sandbox ends when this closes, which the kernel sees to if we are killed.
    lifeline: OwnedWriteHalf,
    next_order: AtomicU32,
    awaited: Mutex<HashMap<u32, oneshot::Sender<Result<Answer, Failure>>>>,
    end: watch::Sender<Option<End>>,
}

impl Launcher {
    async fn follow(self: Arc<Self>, reports: OwnedReadHalf) {
        let mut reports = BufReader::new(reports);
        let end = loop {
            match protocol::next(&mut reports).await {
                Ok(Report::Answer(number, answer)) => {
                    if let Some(asker) = locked(&self.awaited).remove(&number) {
                        _ = asker.send(answer);
                    }
                }
                Ok(Report::Ended(exit, enforced, leftovers)) => {
                    let Enforced { landlock_abi, cgroup_version, .. } = enforced;
                    debug!(?exit, landlock_abi, cgroup_version, "the launcher reported");
                    break Ok((exit, enforced, leftovers));
                }
                Ok(Report::Failed(failure)) => break Err(refused(&failure)),
                Ok(Report::Stale) => break Err(diagnose::lost(io::Error::other("it gave up"))),
                Err(cause) => break Err(diagnose::lost(cause)),
            }
        };
        self.end.send_replace(Some(end));
        locked(&self.awaited).clear();
    }

    async fn order(&self, order: Order, streams: &[BorrowedFd<'_>]) -> Result<(u32, Awaited), Error> {
        let (number, (sender, awaited)) =
            (self.next_order.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        locked(&self.awaited).insert(number, sender);
        let (socket, message) = (self.lifeline.as_ref(), (number, order));
        let posted = socket.async_io(Interest::WRITABLE, || protocol::post(socket, &message, streams)).await;
        if posted.is_err() || self.end.borrow().is_some() {
            locked(&self.awaited).remove(&number);
        }
        match posted {
            // Its last report says why it has gone.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(diagnose::lost(cause)),
            _ => Ok((number, awaited)),
        }
    }

    async fn ask(&self, order: Order) -> Result<Answer, Error> {
        let answer = self.order(order, &[]).await?.1.await.map_err(|_| gone())?;
        answer.map_err(|failure| refused(&failure))
    }

    async fn end(&self) -> End {
        let mut end = self.end.subscribe();
        end.wait_for(Option::is_some).await.ok().and_then(|end| end.clone()).unwrap_or_else(|| Err(gone()))
    }

    fn cut(&self) {
        // An error means that the sandbox is already gone.
        _ = rustix::net::shutdown(self.lifeline.as_ref(), rustix::net::Shutdown::Write);
    }
}

fn refused(failure: &Failure) -> Error {
    debug!(step = failure.step, cause = failure.cause, "a set-up step failed");
    diagnose::refused(failure)
}

fn gone() -> Error {
    Error::new("it has ended", "Run it again.")
}

impl LocalSandbox {
    /// `descriptors` came with [`Tell::Up`](protocol::Tell::Up).
    pub fn new(
        tier: Tier,
        lasts: bool,
        socket: UnixStream,
        line: Line,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let tmp = if lasts { descriptors.next().map(|tmp| Folder::from(tmp).into()) } else { None };
        let gateway =
            descriptors.next().map(|listener| LocalGateway::new(listener, descriptors.next(), line));
        let gateway = gateway.transpose()?.map(Arc::new);
        let ((reports, lifeline), (awaited, end)) = (socket.into_split(), Default::default());
        let launcher = Arc::new(Launcher { lifeline, next_order: 1.into(), awaited, end });
        tokio::spawn(launcher.clone().follow(reports).in_current_span());
        Ok(Self { tier, launcher, gateway, tmp, background: lasts.then(Arc::default) })
    }

    pub async fn report(&self) -> Result<(Exit, Enforced), Error> {
        self.launcher.end().await.map(|(exit, enforced, _)| (exit, enforced))
    }

    fn output(&self, pipe: OwnedFd, exited: &CancellationToken) -> Result<Reader, Error> {
        let pipe = pipe::Receiver::from_owned_fd(pipe).map_err(diagnose::lost)?;
        Ok(match &self.background {
            Some(background) => background.take_over(pipe, exited.clone()),
            None => Box::new(pipe),
        })
    }
}

impl Drop for LocalSandbox {
    fn drop(&mut self) {
        self.launcher.cut();
    }
}

#[async_trait]
impl Sandbox for LocalSandbox {
    fn isolation(&self) -> &'static str {
        self.tier.name()
    }

    fn gateway(&self) -> Option<Arc<dyn Gateway>> {
        self.gateway.clone().map(|gateway| gateway as _)
    }

    async fn spawn(&self, spec: &Spec) -> Result<Process, Error> {
        let pipe = || io::pipe().map_err(diagnose::lost);
        let (stdin, stdout, stderr, exited) = (pipe()?, pipe()?, pipe()?, CancellationToken::new());
        let mounts = if self.background.is_some() { spec.mounts.clone() } else { Vec::new() };
        let program = Spec { mounts, ..spec.program() };
        let theirs = [stdin.0.as_fd(), stdout.1.as_fd(), stderr.1.as_fd()];
        let (number, awaited) = self.launcher.order(Order::Spawn(program.into()), &theirs).await?;
        let (launcher, background) = (self.launcher.clone(), self.background.clone());
        let leftovers = Leftovers::default();
        let control = Program { launcher, background, number, awaited, exited: exited.clone(), leftovers };
        Ok(Process {
            stdin: Box::new(pipe::Sender::from_owned_fd(stdin.1.into()).map_err(diagnose::lost)?),
            stdout: self.output(stdout.0.into(), &exited)?,
            stderr: self.output(stderr.0.into(), &exited)?,
            control: Box::new(control),
        })
    }

    async fn status(&self) -> Result<Status, Error> {
        let commands = match self.launcher.ask(Order::List).await {
            Ok(Answer::Listed(commands)) => commands,
            _ => Vec::new(),
        };
        Ok(Status {
            commands,
            output: self.background.as_deref().map(Background::latest).unwrap_or_default(),
        })
    }

    async fn guard(&self, guards: Guards, how: Guarding) -> Result<Journals, Error> {
        match self.launcher.ask(Order::Guard(guards, how)).await {
            Ok(Answer::Guarded(journals)) => Ok(journals),
            // There is nothing left to guard against, and its last journals came with its end.
            _ if self.launcher.end.borrow().is_some() => {
                let last = self.launcher.end().await?.2.journals;
                Ok(if how == Guarding::Replace { last } else { Journals::new() })
            }
            other => other.and(Err(gone())),
        }
    }

    async fn read_tmp(&self, path: &str) -> Result<Result<TmpEntry, String>, Error> {
        let (top, path) = (self.tmp.clone().ok_or_else(gone)?, path.to_owned());
        let read = tokio::task::spawn_blocking(move || tmp::read(&top, path.as_ref())).await;
        Ok(read.map_err(|_| gone())?.map_err(|cause| cause.to_string()))
    }

    async fn ended(&self) -> Result<Exit, Error> {
        Ok(self.report().await?.0)
    }

    async fn close(&self, grace: Duration) -> Result<(), Error> {
        if !grace.is_zero() && self.launcher.order(Order::Terminate, &[]).await.is_ok() {
            _ = timeout(grace, self.launcher.end()).await;
        }
        self.launcher.cut();
        _ = timeout(PATIENCE, self.launcher.end()).await;
        Ok(())
    }
}

/// The [`Control`] of one program in a local sandbox.
struct Program {
    launcher: Arc<Launcher>,
    /// There is one if the sandbox lasts.
    background: Option<Arc<Background>>,
    number: u32,
    awaited: Awaited,
    exited: CancellationToken,
    leftovers: Leftovers,
}

impl Program {
    fn order_kill(&self) {
        // If the sandbox cannot even be told, the program must still end.
        let is_told = self.background.is_some()
            && protocol::post(self.launcher.lifeline.as_ref(), &(self.number, Order::Kill), &[]).is_ok();
        if !is_told {
            self.launcher.cut();
        }
    }
}

#[async_trait]
impl Control for Program {
    async fn wait(&mut self) -> Result<Exit, Error> {
        let answer = if self.awaited.is_terminated() { None } else { (&mut self.awaited).await.ok() };
        let ended = match answer {
            Some(Ok(Answer::Exited(exit, leftovers))) => Ok((exit, leftovers)),
            Some(Err(failure)) => Err(refused(&failure)),
            _ => self.launcher.end().await.map(|(exit, _, leftovers)| (exit, leftovers)),
        };
        self.exited.cancel();
        let (exit, leftovers) = ended?;
        self.leftovers = leftovers;
        Ok(exit)
    }

    async fn kill(&mut self) {
        self.order_kill();
    }

    async fn rest(&mut self) -> Option<u64> {
        if let Ok(Answer::Weighed(bytes)) = self.launcher.ask(Order::Rest(self.number)).await {
            Some(bytes)
        } else {
            None
        }
    }

    async fn release(&mut self, lifetime: Option<Duration>) -> bool {
        matches!(self.launcher.ask(Order::Release(self.number, lifetime)).await, Ok(Answer::Released))
    }

    fn leftovers(&mut self) -> Leftovers {
        let output = self.background.as_deref().map(Background::take_news).unwrap_or_default();
        Leftovers { output, ..std::mem::take(&mut self.leftovers) }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if !self.exited.is_cancelled() {
            self.order_kill();
            self.exited.cancel();
        }
    }
}
