//! Time-outs, output caps, cancellation and the classification of an exit, for every backend.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::{
    Backend, Captured, Error, Exit, Guarantee, Limit, Masks, Network, Process, Proxy, Reader, Spec, Writer,
};

/// How long a killed tree gets to disappear, and its pipes to empty.
const GRACE: Duration = Duration::from_secs(2);
/// How long after a time-out the sandbox stops waiting for us, as after Ctrl-Z.
const LATE: Duration = Duration::from_millis(500);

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
    /// Told the kind of boundary, once the sandbox is up.
    pub started: Option<Box<dyn FnOnce(&'static str) + Send>>,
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
            started: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// `None` if it was cancelled before a sandbox was up.
    pub isolation: Option<&'static str>,
    pub ending: Ending,
    pub stdout: Captured,
    pub stderr: Captured,
    pub duration: Duration,
    /// Why a stream could not be passed on, unless its reader had simply gone away.
    pub lost_output: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Exceeded(Limit),
    TimedOut,
    Cancelled,
}

/// Runs `spec` to its end, or refuses if the backend cannot enforce all of it.
pub async fn supervise(backend: &dyn Backend, spec: &Spec, how: Supervision) -> Result<Outcome, Error> {
    if let Some(missing) = needed(spec).find(|needed| !backend.guarantees().contains(needed)) {
        return Err(Error {
            cause: format!("this backend does not guarantee {missing:?}"),
            fix: "Choose another backend.".into(),
        });
    }
    let spec = &Spec { lifetime: Some(how.timeout.saturating_add(LATE)), ..spec.clone() };
    let started = Instant::now();
    let (mut out, mut err) = (Capture::new(how.output_bytes), Capture::new(how.output_bytes));
    let Process { isolation, stdin, stdout, stderr, gateway, mut control } = tokio::select! {
        process = backend.start(spec) => process?,
        () = async { how.cancel.cancelled().await; sleep(GRACE).await } => {
            let (stdout, stderr, duration) = (out.finish(), err.finish(), started.elapsed());
            return Ok(Outcome { isolation: None, ending: Ending::Cancelled, stdout, stderr, duration, lost_output: None });
        }
    };
    how.started.into_iter().for_each(|started| started(isolation));
    let lost = OnceLock::new();
    let (ending, duration) = {
        let mut feed = pin!(feed(how.stdin, stdin));
        let mut drain = pin!(async {
            tokio::join!(
                pump(stdout, &how.masks, &mut out, how.stdout, &lost),
                pump(stderr, &how.masks, &mut err, how.stderr, &lost)
            )
        });
        let mut serve = pin!(async {
            if let Some((proxy, gateway)) = how.proxy.zip(gateway) {
                proxy.serve(gateway).await;
            }
            std::future::pending().await
        });
        let mut deadline = pin!(sleep(how.timeout));
        let (mut fed, mut drained) = (false, false);
        let mut ending = loop {
            tokio::select! {
                exit = control.wait() => break ending_of(exit?),
                () = &mut deadline => break Ending::TimedOut,
                () = how.cancel.cancelled() => break Ending::Cancelled,
                never = &mut serve => break never,
                () = &mut feed, if !fed => fed = true,
                _ = &mut drain, if !drained => drained = true,
            }
        };
        let duration = started.elapsed();
        if matches!(ending, Ending::TimedOut | Ending::Cancelled) {
            control.kill().await;
            // If we were stopped, it may have ended by itself long ago.
            if let Ok(Ok(exit)) = timeout(GRACE, control.wait()).await
                && ending == Ending::TimedOut
                && exit != Exit::KILLED
            {
                ending = ending_of(exit);
            }
        }
        let stopped = matches!(ending, Ending::TimedOut | Ending::Cancelled);
        // No writer is left, so only a slow reader, such as a pager, can hold this up. It may, after a
        // run that ended by itself.
        if !drained {
            tokio::select! {
                biased;
                _ = drain => {}
                () = sleep(GRACE), if stopped => {}
                () = how.cancel.cancelled(), if !stopped => {}
            }
        }
        (ending, duration)
    };
    let ending = control.finish().await?.map_or(ending, Ending::Exceeded);
    Ok(Outcome {
        isolation: Some(isolation),
        ending,
        stdout: out.finish(),
        stderr: err.finish(),
        duration,
        lost_output: lost.into_inner(),
    })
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

        async fn start(&self, _: &Spec) -> Result<Process, Error> {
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
