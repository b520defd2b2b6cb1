//! Shows a run on the user's own machine to their console, which is another process.
//!
//! While a console is open, the run has a row in the store as a server's run has, so the console follows and cancels it
//! as it would another server's. With no console, nothing is stored, and a run pays for one look at a folder.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::output::Writer;
use super::request::Streams;
use crate::cache::Cache;
use crate::error::Result;
use crate::foundation::{Deployment, Foundation};
use crate::host::Host;
use crate::lease::{Lease, remove_if_idle};
use crate::records::{RecentOutput, RunResult, RunStep, Standing};
use crate::store::{RunRow, Store};
use crate::text::new_id;

const PULSE: Duration = Duration::from_millis(500);

/// The consoles that may be open on this machine.
pub(crate) struct Audience {
    host: Arc<Host>,
    cache: Cache,
    store: Store,
}

/// One run, as far as a console is shown it.
pub(super) struct Showing<'a> {
    audience: &'a Audience,
    planned: RunResult,
    /// Whether output is kept.
    is_watched: Arc<AtomicBool>,
    output: watch::Sender<RecentOutput>,
    /// Once the run has a row, what stands for this process in it. The lease tells the console that we live.
    owner: Option<(String, Lease)>,
}

impl Audience {
    /// `None` in a server, whose runs are in the store already.
    pub fn new(Foundation { host, cache, store, deployment, .. }: &Foundation) -> Option<Self> {
        let is_local = *deployment == Deployment::Local && !store.is_shared();
        is_local.then(|| Self { host: host.clone(), cache: cache.clone(), store: store.clone() })
    }

    /// The folder that each console leases.
    pub fn place(host: &Host) -> PathBuf {
        host.state.join("console")
    }

    /// A folder that no console holds is removed, so that two runs which try its lock never take each other for one.
    fn is_there(&self) -> bool {
        matches!(remove_if_idle(&Self::place(&self.host)), Ok(None))
    }

    /// Puts a tap in each of the run's streams.
    pub(super) fn show(&self, planned: &RunResult, streams: &mut Streams) -> Showing<'_> {
        let (is_watched, output) = (Arc::new(AtomicBool::new(self.is_there())), watch::Sender::default());
        for (stream, is_error) in [(&mut streams.stdout, false), (&mut streams.stderr, true)] {
            let onward = stream.take().unwrap_or_else(|| Box::new(tokio::io::sink()));
            let copy = Writer { is_error, output: output.clone(), unfinished: Vec::new() };
            *stream = Some(Box::new(Tap { onward, copy, is_watched: is_watched.clone() }));
        }
        let planned = RunResult { approved: true, ..planned.clone() };
        Showing { audience: self, planned, is_watched, output, owner: None }
    }
}

impl Showing<'_> {
    /// Awaits the run. A store that fails costs the console its view, and the run nothing.
    pub async fn during(
        mut self,
        run: impl Future<Output = Result<RunResult>>,
        cancel: &CancellationToken,
    ) -> Result<RunResult> {
        let ended = CancellationToken::new();
        let run = async {
            let _tell = ended.drop_guard_ref();
            run.await
        };
        let pulse = async {
            let mut told = None;
            while ended.run_until_cancelled(tokio::time::sleep(PULSE)).await.is_some() {
                _ = self.pulse(&mut told, cancel).await;
            }
        };
        let (outcome, ()) = tokio::join!(run, pulse);
        _ = self.end(&outcome).await;
        outcome
    }

    /// `told` is how much output the console has been given.
    async fn pulse(&mut self, told: &mut Option<usize>, cancel: &CancellationToken) -> Result<()> {
        if !self.audience.is_there() {
            return Ok(());
        }
        self.is_watched.store(true, Ordering::Relaxed);
        if self.owner.is_none() {
            self.take_row().await?;
        }
        let (store, owner) = (&self.audience.store, self.owner.as_ref().map(|(id, _)| id.clone()));
        for wish in store.wishes(owner.unwrap_or_default()).await? {
            if wish.is_cancelled {
                cancel.cancel();
            }
            let total = Some(self.output.borrow().total);
            if wish.is_followed && *told != total {
                store.note_progress(wish.id, self.standing()).await?;
                *told = total;
            }
        }
        Ok(())
    }

    async fn take_row(&mut self) -> Result<()> {
        let (Audience { host, cache, store }, id) = (self.audience, new_id("srv"));
        let lease = cache.hold(&host.state.join("servers").join(&id))?;
        store.put_run(self.row(Some(id.clone()), Ok(self.planned.clone())), None).await?;
        self.owner = Some((id, lease));
        Ok(())
    }

    /// The output stays only if a console is still open.
    async fn end(&self, outcome: &Result<RunResult>) -> Result<()> {
        let (store, id) = (self.audience.store.without_flush(), self.planned.run_id.clone());
        match (self.audience.is_there(), &self.owner) {
            (true, Some(_)) => {
                store.end_run(id, outcome.clone(), Some(self.standing()), false).await.map(drop)
            }
            (true, None) => store.put_run(self.row(None, outcome.clone()), None).await.map(drop),
            (false, Some(_)) => store.remove_run(id).await,
            (false, None) => Ok(()),
        }
    }

    fn row(&self, server: Option<String>, outcome: Result<RunResult>) -> RunRow {
        RunRow { id: self.planned.run_id.clone(), server, request_hash: None, outcome, progress: None }
    }

    fn standing(&self) -> Standing {
        let so_far = Some(RunResult { executed: true, ..self.planned.clone() });
        Standing { step: RunStep::Running, so_far, output: self.output.borrow().clone() }
    }
}

/// Passes a stream on, and copies it while a console is open.
struct Tap {
    onward: skillcell_sandbox::Writer,
    copy: Writer,
    is_watched: Arc<AtomicBool>,
}

impl AsyncWrite for Tap {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.onward).poll_write(context, bytes))?;
        if !self.is_watched.load(Ordering::Relaxed) {
            return Poll::Ready(Ok(count));
        }
        Pin::new(&mut self.copy).poll_write(context, &bytes[..count])
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.onward).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.onward).poll_shutdown(context)
    }
}
