//! The local backend: our own launcher, which confines a program by Linux namespaces, Landlock and
//! seccomp, or by the last two and a tracer where namespaces are forbidden.

mod background;
mod diagnose;
mod direct;
mod gateway;
#[allow(unsafe_code)]
mod launcher;
mod line;
mod names;
mod nursery;
mod protocol;
mod sandbox;
mod tmp;

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tracing::{Instrument, debug, debug_span, trace};

use self::line::Line;
pub use self::nursery::fork_early;
use self::nursery::{Nursery, Waiting};
pub use self::protocol::Accounting;
use self::protocol::{Base, Failure, Report};
use self::sandbox::LocalSandbox;
use crate::{Backend, Error, Exit, Guarantee, Limits, Network, Probe, Sandbox, Spec, Tier};

/// The backend that runs programs on this machine.
pub struct LocalBackend {
    accounting: Accounting,
    tier: Option<Tier>,
    nursery: Nursery,
    spare: Mutex<Option<Ahead>>,
    /// At the last try.
    lacks_namespaces: AtomicBool,
}

/// A sandbox that no run has had, and what it is made from.
struct Ahead {
    base: Base,
    waiting: Waiting,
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
        let (sandbox, refusal) = self.strongest(&spec).await?;
        let _process = sandbox.spawn(&spec).await?;
        match sandbox.report().await? {
            (Exit::Code(0), enforced) => Ok(Probe {
                isolation: sandbox.tier.name().into(),
                tier: sandbox.tier,
                findings: diagnose::findings(sandbox.tier, enforced),
                refusal: refusal.as_ref().map(diagnose::refused),
            }),
            (exit, _) => Err(Error {
                cause: format!("`true` failed in a trial sandbox: {exit:?}"),
                fix: "The sandbox needs the system's basic programs under /usr or /bin.".into(),
            }),
        }
    }

    async fn open(&self, spec: &Spec) -> Result<Box<dyn Sandbox>, Error> {
        Ok(Box::new(self.strongest(spec).await?.0))
    }

    fn expect(&self, like: &Spec) {
        if self.tier != Some(Tier::Landlock) && !self.lacks_namespaces.load(Ordering::Relaxed) {
            let mut spare = crate::locked(&self.spare);
            if spare.is_none() {
                let base = Base::of(like, Tier::Namespaces, self.accounting);
                // If this fails, so does the run's own launch, which reports it.
                *spare = self.nursery.launcher(&base, true).ok().map(|waiting| Ahead { base, waiting });
            }
        }
    }

    fn has_spares(&self, lasts: bool) -> bool {
        lasts || self.tier != Some(Tier::Landlock) && !self.lacks_namespaces.load(Ordering::Relaxed)
    }

    async fn sweep(&self) {
        launcher::sweep();
    }
}

impl LocalBackend {
    /// With no tier, it uses the strongest that starts.
    pub fn new(tier: Option<Tier>, accounting: Accounting) -> Self {
        Self {
            accounting,
            tier,
            nursery: Nursery::default(),
            spare: Mutex::default(),
            lacks_namespaces: false.into(),
        }
    }

    /// Also returns why a stronger tier did not start. The launch itself is the trial, since a machine can
    /// refuse as late as a fresh `/proc`, and nothing is remembered, so a passing refusal costs one run.
    async fn strongest(&self, spec: &Spec) -> Result<(LocalSandbox, Option<Failure>), Error> {
        let first = if spec.is_spare { Tier::Namespaces } else { self.tier.unwrap_or(Tier::Namespaces) };
        let launched = self.launch(spec, first).await.map_err(diagnose::lost)?;
        self.lacks_namespaces.store(launched.as_ref().is_err_and(Failure::is_refusal), Ordering::Relaxed);
        match launched {
            Ok(started) => {
                let why = if self.tier.is_some() { "it is configured" } else { "it is the strongest" };
                debug!(tier = first.name(), why, "chose a tier");
                Ok((started, None))
            }
            // Only mounts can keep a spare program from writing.
            Err(refusal) if self.tier.is_none() && refusal.is_refusal() && !spec.is_spare => {
                match self.launch(spec, Tier::Landlock).await.map_err(diagnose::lost)? {
                    Ok(started) => {
                        debug!(tier = started.tier.name(), why = "namespaces were refused", "chose a tier");
                        Ok((started, Some(refusal)))
                    }
                    Err(second) => Err(diagnose::refused_twice(&refusal, &second)),
                }
            }
            Err(failure) => Err(diagnose::refused_only(first, &failure)),
        }
    }

    async fn launch(&self, spec: &Spec, tier: Tier) -> io::Result<Result<LocalSandbox, Failure>> {
        let span = debug_span!("launch", tier = tier.name());
        let launched = self.launch_spare_or_new(spec, tier).instrument(span).await?;
        if let Err(failure) = &launched {
            debug!(tier = tier.name(), step = failure.step, cause = failure.cause, "a set-up step failed");
        }
        Ok(launched)
    }

    async fn launch_spare_or_new(
        &self,
        spec: &Spec,
        tier: Tier,
    ) -> io::Result<Result<LocalSandbox, Failure>> {
        let base = Base::of(spec, tier, self.accounting);
        let spare =
            crate::locked(&self.spare).take_if(|spare| spare.base == base || spare.base.user != base.user);
        if let Some(Ahead { waiting, .. }) = spare.filter(|spare| spare.base == base)
            && is_silent(&waiting.socket)
            && let Some(launched) = set_off(waiting, spec, tier).await?
        {
            debug!("used a launcher that was made ahead");
            return Ok(launched);
        }
        set_off(self.nursery.launcher(&base, false)?, spec, tier)
            .await?
            .ok_or_else(|| io::Error::other("it gave up"))
    }
}

/// A launcher that has failed, given up or been killed has made its socket readable.
fn is_silent(socket: &std::os::unix::net::UnixStream) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Default::default())) == Ok(0)
}

/// `None` if the launcher was stale.
async fn set_off(
    Waiting { socket, line }: Waiting,
    spec: &Spec,
    tier: Tier,
) -> io::Result<Option<Result<LocalSandbox, Failure>>> {
    let line = Line::over(line)?;
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    nursery::unless_gone(socket.write_all(&protocol::frame(spec)?).await)?;
    trace!("sent the spec to the launcher");
    let Some((_, descriptors)) = line.receive().await? else {
        return match protocol::next(&mut socket).await? {
            Report::Failed(failure) => Ok(Some(Err(failure))),
            Report::Stale => {
                debug!("the launcher was out of date");
                Ok(None)
            }
            Report::Ended(..) | Report::Answer(..) => Err(io::Error::other("it ended before it started")),
        };
    };
    trace!(has_proxy = spec.network == Network::Proxied, "the launcher has built the sandbox");
    LocalSandbox::new(tier, spec.lasting.is_some(), socket, line, descriptors).map(|up| Some(Ok(up)))
}
