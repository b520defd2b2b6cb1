//! The local backend: our own launcher, which confines a program by Linux namespaces, Landlock and
//! seccomp, or by the last two and a tracer where namespaces are forbidden.

mod base;
mod diagnose;
mod gateway;
#[allow(unsafe_code)]
mod launcher;
mod protocol;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::process::{Child, Command};

use self::gateway::{Line, LocalGateway};
pub use self::protocol::Accounting;
use self::protocol::{Enforced, Failure, Launch, Report};
use crate::{Backend, Control, Error, Exit, Gateway, Guarantee, Limits, Network, Probe, Process, Spec, Tier};

#[derive(Clone, Copy, Debug, Default)]
pub struct LocalBackend {
    pub accounting: Accounting,
    /// `None` is the strongest that starts.
    pub tier: Option<Tier>,
}

#[async_trait]
impl Backend for LocalBackend {
    fn guarantees(&self) -> &[Guarantee] {
        &Guarantee::ALL
    }

    async fn probe(&self) -> Result<Probe, Error> {
        let mut spec = Spec::new(["true"]);
        spec.limits = Limits { memory_bytes: Some(1 << 28), processes: Some(16), ..Limits::default() };
        spec.network = Network::Proxied;
        let (mut started, refusal) = self.strongest(&spec).await?;
        match started.launcher.report().await? {
            (Exit::Code(0), enforced) => Ok(Probe {
                isolation: started.tier.name().into(),
                tier: started.tier,
                findings: diagnose::findings(started.tier, enforced),
                refusal: refusal.as_ref().map(diagnose::refused),
            }),
            (exit, _) => Err(Error {
                cause: format!("`true` failed in a trial sandbox: {exit:?}"),
                fix: "The sandbox needs the system's basic programs under /usr or /bin.".into(),
            }),
        }
    }

    async fn start(&self, spec: &Spec) -> Result<Process, Error> {
        let (Started { tier, streams: (stdin, stdout, stderr), gateway, launcher }, _) =
            self.strongest(spec).await?;
        Ok(Process {
            isolation: tier.name(),
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            gateway: gateway.map(|gateway| Box::new(gateway) as Box<dyn Gateway>),
            control: Box::new(launcher),
        })
    }

    async fn sweep(&self) {
        launcher::sweep();
    }
}

struct Started {
    tier: Tier,
    streams: (pipe::Sender, pipe::Receiver, pipe::Receiver),
    gateway: Option<LocalGateway>,
    launcher: Launcher,
}

impl LocalBackend {
    /// Also returns why a stronger tier did not start. The launch itself is the trial, since a machine can
    /// refuse as late as a fresh `/proc`, and nothing is remembered, so a passing refusal costs one run.
    async fn strongest(&self, spec: &Spec) -> Result<(Started, Option<Failure>), Error> {
        let first = self.tier.unwrap_or(Tier::Namespaces);
        match self.launch(spec, first).await.map_err(diagnose::lost)? {
            Ok(started) => Ok((started, None)),
            Err(refusal) if self.tier.is_none() && refusal.is_refusal() => {
                match self.launch(spec, Tier::Landlock).await.map_err(diagnose::lost)? {
                    Ok(started) => Ok((started, Some(refusal))),
                    Err(second) => Err(diagnose::refused_twice(&refusal, &second)),
                }
            }
            Err(failure) => Err(diagnose::refused_only(first, &failure)),
        }
    }

    async fn launch(&self, spec: &Spec, tier: Tier) -> io::Result<Result<Started, Failure>> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // With no `pre_exec` hook this is a `posix_spawn`, whose cost does not grow with our memory.
        let process = Command::new("/proc/self/exe")
            .arg0("skillcell-launcher")
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH" || name == "TMPDIR"))
            .env(launcher::entry_variable(), "1")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let (stdin, stdout, stderr, (line, far_end)) = (io::pipe()?, io::pipe()?, io::pipe()?, Line::pair()?);
        protocol::send(&ours, &[0], &[stdin.0.as_fd(), stdout.1.as_fd(), stderr.1.as_fd(), far_end.as_fd()])?;
        drop(far_end);
        let streams = (
            pipe::Sender::from_owned_fd(stdin.1.into())?,
            pipe::Receiver::from_owned_fd(stdout.0.into())?,
            pipe::Receiver::from_owned_fd(stderr.0.into())?,
        );
        let launch = Launch {
            spec: base::beneath(spec, tier),
            hidden: base::hidden(spec),
            accounting: self.accounting,
            tier,
        };
        ours.set_nonblocking(true)?;
        let (reports, mut lifeline) = UnixStream::from_std(ours)?.into_split();
        // A launcher that fails before it reads this still reports why.
        _ = lifeline.write_all(&protocol::line(&launch)?).await;
        let mut launcher = Launcher { reports: BufReader::new(reports).lines(), lifeline, _process: process };
        let Some(listener) = line.receive().await? else {
            return match launcher.next().await? {
                Report::Failed(failure) => Ok(Err(failure)),
                Report::Ended(..) => Err(io::Error::other("it ended before it started")),
            };
        };
        let gateway = listener.map(|listener| LocalGateway::new(listener, line)).transpose()?;
        Ok(Ok(Started { tier, streams, gateway, launcher }))
    }
}

struct Launcher {
    reports: Lines<BufReader<OwnedReadHalf>>,
    /// The sandbox ends when this closes, which the kernel sees to if we are killed.
    lifeline: OwnedWriteHalf,
    /// Not waited for: it reports first and tears the sandbox down afterwards. Tokio reaps it.
    _process: Child,
}

impl Launcher {
    async fn next(&mut self) -> io::Result<Report> {
        let line =
            self.reports.next_line().await?.ok_or_else(|| io::Error::other("it ended without a report"))?;
        Ok(serde_json::from_str(&line)?)
    }

    async fn report(&mut self) -> Result<(Exit, Enforced), Error> {
        match self.next().await.map_err(diagnose::lost)? {
            Report::Ended(exit, enforced) => Ok((exit, enforced)),
            Report::Failed(failure) => Err(diagnose::refused(&failure)),
        }
    }
}

#[async_trait]
impl Control for Launcher {
    async fn wait(&mut self) -> Result<Exit, Error> {
        Ok(self.report().await?.0)
    }

    async fn kill(&mut self) {
        // An error means that the sandbox is already gone.
        _ = self.lifeline.shutdown().await;
    }
}
