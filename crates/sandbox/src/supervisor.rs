//! Time-outs, output caps, cancellation and the classification of an exit, for every backend.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, debug_span};

use crate::capture::Capture;
use crate::ports::Ports;
use crate::{
    Announce, Backend, Captured, Control, Error, Exit, Gateway, Guarantee, Leftovers, Limit, Masks, Network,
    Port, Process, Proxy, Reader, Sandbox, Spec, Writer,
};

/// How long a killed tree gets to disappear, and its pipes to empty.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
/// How long after a time-out the sandbox stops waiting for us, as after Ctrl-Z.
const LATE: Duration = Duration::from_millis(500);

/// Is told the kind of boundary.
type Started = Box<dyn FnOnce(&str) + Send>;

/// How [`supervise`] feeds, watches and stops a program.
pub struct Supervision {
    /// Followed by end of file.
    pub stdin: Option<Reader>,
    /// Gets the stream uncut as it is written. If it fails, the program sees a closed pipe.
    pub stdout: Option<Writer>,
    pub stderr: Option<Writer>,
    /// How much of each stream is kept.
    pub output_bytes: usize,
    pub timeout: Duration,
    pub cancel: CancellationToken,
    /// Applied to both streams before anything is kept or passed on.
    pub masks: Masks,
    /// Serves a spec whose network is [`Network::Proxied`].
    pub proxy: Option<Arc<Proxy>>,
    /// With this, each port that the program listens on is published on the user's loopback.
    pub publish: Option<Announce>,
    /// Called once the sandbox is up.
    pub started: Option<Started>,
}

impl Supervision {
    pub fn new(timeout: Duration, output_bytes: usize) -> Self {
        Self {
            stdin: None,
            stdout: None,
            stderr: None,
            output_bytes,
            timeout,
            cancel: CancellationToken::new(),
            masks: Masks::default(),
            proxy: None,
            publish: None,
            started: None,
        }
    }

    pub(crate) fn with_lifetime(&self, spec: &Spec) -> Spec {
        Spec { lifetime: Some(self.lifetime()), ..spec.clone() }
    }

    /// After this long the sandbox ends the program by itself.
    pub fn lifetime(&self) -> Duration {
        self.timeout.saturating_add(LATE)
    }

    /// `None` if the work is still not done a while after the run is cancelled.
    pub(crate) fn unless_cancelled<T, F: Future<Output = Result<T, Error>>>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<Option<T>, Error>> + use<T, F> {
        let cancel = self.cancel.clone();
        async move {
            tokio::select! {
                done = work => done.map(Some),
                () = async { cancel.cancelled().await; sleep(GRACE).await } => Ok(None),
            }
        }
    }

    pub(crate) fn never_started(&self, started: Instant) -> Outcome {
        let [stdout, stderr] = [(); 2].map(|()| Capture::new(self.output_bytes).finish());
        let (isolation, lost_output, has_unsent, ports, leftovers) = Default::default();
        let (ending, duration) = (Ending::Cancelled, started.elapsed());
        Outcome { isolation, ending, stdout, stderr, duration, lost_output, has_unsent, ports, leftovers }
    }
}

/// What came of a supervised run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if it was cancelled before a sandbox was up.
    pub isolation: Option<String>,
    pub ending: Ending,
    pub stdout: Captured,
    pub stderr: Captured,
    pub duration: Duration,
    /// Why a stream could not be passed on, unless its reader had simply gone away.
    pub lost_output: Option<String>,
    /// Whether a direct connection was closed while it still had some of the program's data to pass on.
    pub has_unsent: bool,
    pub ports: Vec<Port>,
    pub leftovers: Leftovers,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Exceeded(Limit),
    TimedOut,
    Cancelled,
}

impl Ending {
    /// Whether the program was stopped before it could end by itself.
    fn is_stopped(self) -> bool {
        matches!(self, Self::TimedOut | Self::Cancelled)
    }
}

/// Runs `spec` to its end, or refuses if the backend cannot enforce all of it.
pub async fn supervise(backend: &dyn Backend, spec: &Spec, how: Supervision) -> Result<Outcome, Error> {
    let supervised = async {
        let outcome = start_and_watch(backend, spec, how).await;
        match &outcome {
            Ok(Outcome { ending, duration, .. }) => debug!(?ending, ?duration, "the run ended"),
            // The cause can quote an engine or a guest, so only the caller gets it.
            Err(error) => debug!(hint = error.fix, "the sandbox failed"),
        }
        outcome
    };
    supervised.instrument(debug_span!("sandbox")).await
}

async fn start_and_watch(backend: &dyn Backend, spec: &Spec, how: Supervision) -> Result<Outcome, Error> {
    check_guarantees(backend, spec)?;
    let (spec, started) = (&how.with_lifetime(spec), Instant::now());
    debug!(network = ?spec.network, limits = ?spec.limits, mounts = spec.mounts.len(), timeout = ?how.timeout, "starting a sandbox");
    let Some(sandbox) = how.unless_cancelled(backend.open(spec).instrument(debug_span!("start"))).await?
    else {
        return Ok(how.never_started(started));
    };
    let outcome = run_alone(&*sandbox, spec, how, started).await;
    let closed = sandbox.close(Duration::ZERO).await;
    outcome.and_then(|outcome| closed.map(|()| outcome))
}

/// For a sandbox's only program.
async fn run_alone(
    sandbox: &dyn Sandbox,
    spec: &Spec,
    mut how: Supervision,
    started: Instant,
) -> Result<Outcome, Error> {
    let Some(process) = how.unless_cancelled(sandbox.spawn(spec)).await? else {
        return Ok(how.never_started(started));
    };
    let (ports, proxy) = (Ports::new(how.publish.take()), how.proxy.clone().map(watch::Sender::new));
    let network = serve_network(proxy.as_ref().map(watch::Sender::subscribe), sandbox.gateway(), &ports);
    let outcome = watch(process, sandbox.isolation(), how, started, network).await?;
    Ok(Outcome { ports: ports.listed(), ..outcome })
}

pub(crate) fn check_guarantees(backend: &dyn Backend, spec: &Spec) -> Result<(), Error> {
    match needed(spec).find(|needed| !backend.guarantees().contains(needed)) {
        Some(missing) => {
            Err(Error::new(format!("this backend does not guarantee {missing:?}"), "Choose another backend."))
        }
        None => Ok(()),
    }
}

/// Carries the program's streams until it ends or has to be stopped. `serve` goes on meanwhile.
pub(crate) async fn watch(
    process: Process,
    isolation: &str,
    mut how: Supervision,
    started: Instant,
    serve: impl Future<Output = Infallible>,
) -> Result<Outcome, Error> {
    debug!(isolation, "the sandbox is up");
    if let Some(tell) = how.started.take() {
        tell(isolation);
    }
    let Process { stdin, stdout, stderr, mut control } = process;
    let (mut out, mut err) = (Capture::new(how.output_bytes), Capture::new(how.output_bytes));
    let lost = OnceLock::new();
    let mut has_unsent = false;
    let (ending, duration) = {
        let mut feed = pin!(feed(how.stdin, stdin));
        let mut drain = pin!(async {
            tokio::join!(
                pump(stdout, &how.masks, &mut out, how.stdout, &lost),
                pump(stderr, &how.masks, &mut err, how.stderr, &lost)
            );
        });
        let mut serve = pin!(serve);
        let mut deadline = pin!(sleep(how.timeout));
        let (mut fed, mut drained) = (false, false);
        let ending = loop {
            tokio::select! {
                exit = control.wait() => break ending_of(exit?),
                () = &mut deadline => break Ending::TimedOut,
                () = how.cancel.cancelled() => break Ending::Cancelled,
                never = &mut serve => match never {},
                () = &mut feed, if !fed => fed = true,
                () = &mut drain, if !drained => drained = true,
            }
        };
        let duration = started.elapsed();
        let ending = if ending.is_stopped() { stop(&mut *control, ending).await } else { ending };
        if !drained {
            drain_rest(drain, ending, &how.cancel).await;
        }
        if let (Ending::Exited(_), Some(proxy)) = (ending, &how.proxy) {
            tokio::select! {
                biased;
                flushed = timeout(GRACE, proxy.flushed()) => has_unsent = flushed.is_err(),
                never = serve => match never {},
            }
        }
        (ending, duration)
    };
    let leftovers = control.leftovers();
    let exceeded = control.finish().instrument(debug_span!("finish")).await?;
    Ok(Outcome {
        isolation: Some(isolation.into()),
        ending: exceeded.map_or(ending, Ending::Exceeded),
        stdout: out.finish(),
        stderr: err.finish(),
        duration,
        lost_output: lost.into_inner(),
        has_unsent,
        ports: Vec::new(),
        leftovers,
    })
}

pub(crate) async fn serve_network(
    proxy: Option<watch::Receiver<Arc<Proxy>>>,
    gateway: Option<Arc<dyn Gateway>>,
    ports: &Ports,
) -> Infallible {
    if let Some((proxy, gateway)) = proxy.zip(gateway) {
        tokio::join!(Proxy::serve(proxy.clone(), gateway.clone()), ports.follow(gateway, proxy));
    }
    std::future::pending().await
}

/// Kills the program, and returns how it really ended.
async fn stop(control: &mut dyn Control, reason: Ending) -> Ending {
    debug!(?reason, "killing the program");
    control.kill().await;
    match timeout(GRACE, control.wait()).await {
        // If we were suspended, it may have ended by itself long ago.
        Ok(Ok(exit)) if reason == Ending::TimedOut && exit != Exit::KILLED => ending_of(exit),
        _ => reason,
    }
}

/// No writer is left, so only a slow reader, such as a pager, can hold this up. It may, after a run that ended by itself.
async fn drain_rest(drain: impl Future<Output = ()>, ending: Ending, cancel: &CancellationToken) {
    tokio::select! {
        biased;
        () = drain => {}
        () = sleep(GRACE), if ending.is_stopped() => {}
        () = cancel.cancelled(), if !ending.is_stopped() => {}
    }
}

fn ending_of(exit: Exit) -> Ending {
    match exit {
        Exit::Code(code) => Ending::Exited(code),
        Exit::Exceeded(limit) => Ending::Exceeded(limit),
        Exit::Expired => Ending::TimedOut,
    }
}

fn needed(spec: &Spec) -> impl Iterator<Item = Guarantee> {
    let guarded = spec
        .mounts
        .iter()
        .any(|mount| matches!(mount, crate::Mount::Bind { guards, .. } if !guards.is_empty()));
    [
        (Guarantee::Files, true),
        (Guarantee::ProcessTree, true),
        (Guarantee::Guards, guarded),
        (Guarantee::Network, spec.network != Network::Host),
        (Guarantee::MemoryLimit, spec.limits.memory_bytes.is_some()),
        (Guarantee::ProcessLimit, spec.limits.processes.is_some()),
        (Guarantee::DiskLimit, spec.limits.disk_bytes.is_some()),
        (Guarantee::CpuLimit, spec.limits.cpus.is_some()),
    ]
    .into_iter()
    .filter_map(|(guarantee, needed)| needed.then_some(guarantee))
}

async fn feed(from: Option<Reader>, mut to: Writer) {
    if let Some(mut from) = from {
        // A program need not read its input.
        _ = tokio::io::copy(&mut from, &mut to).await;
    }
}

async fn pump(
    mut from: Reader,
    masks: &Masks,
    capture: &mut Capture,
    mut to: Option<Writer>,
    lost: &OnceLock<String>,
) {
    let mut buffer = Vec::with_capacity(64 << 10);
    let mut masker = (!masks.is_empty()).then(|| masks.stream());
    let mut ended = false;
    while !ended {
        ended = !matches!(from.read_buf(&mut buffer).await, Ok(1..));
        let masked = masker.as_mut().map(|masker| masker.push(&buffer, ended));
        let bytes = masked.as_ref().unwrap_or(&buffer);
        capture.push(bytes);
        if let Some(to) = &mut to
            && let Err(cause) = async {
                to.write_all(bytes).await?;
                to.flush().await
            }
            .await
        {
            if cause.kind() != std::io::ErrorKind::BrokenPipe {
                _ = lost.set(cause.to_string());
            }
            return;
        }
        buffer.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unguarded;

    #[async_trait::async_trait]
    impl Backend for Unguarded {
        fn guarantees(&self) -> &[Guarantee] {
            &[Guarantee::Files, Guarantee::ProcessTree]
        }

        async fn probe(&self) -> Result<crate::Probe, Error> {
            Err(Error::new("probed", ""))
        }

        async fn open(&self, _: &Spec) -> Result<Box<dyn Sandbox>, Error> {
            Err(Error::new("started", ""))
        }

        async fn sweep(&self) {}
    }

    #[tokio::test]
    async fn a_run_that_needs_more_than_a_backend_guarantees_is_not_started() {
        for (network, cause) in
            [(Network::Host, "started"), (Network::None, "this backend does not guarantee Network")]
        {
            let spec = Spec { network, ..Spec::new(["true"]) };
            assert_eq!(
                supervise(&Unguarded, &spec, Supervision::new(GRACE, 0)).await.unwrap_err().cause,
                cause
            );
        }
    }
}
