//! Finds, makes, keeps and removes sandboxes. Their labels are the only record of them, so any process can go on
//! where another stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use skillcell_sandbox::{Error, Limits, Spec};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug};

use super::Remote;
use super::connection::Connection;
use super::image::Image;
use crate::engine::OWNER;
use crate::wire::SILENCE;
use crate::{Engine, Fault, Labels, Order, State, name_for};

const SESSION: &str = "skillcell-session";
/// Equal for runs that may have the same sandbox.
const KEY: &str = "skillcell-key";
/// The lease of a sandbox that is in use.
const IN_USE: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// What the guest and the launcher get on top of a run's limits.
const OWN_MEMORY: u64 = 256 << 20;
const OWN_PROCESSES: u64 = 64;

/// A sandbox that a run is using. Its lease is renewed until it is given up or dropped.
pub(super) struct Sandbox {
    pub engine: Arc<dyn Engine>,
    id: Option<String>,
    /// How long it is kept afterwards, if at all.
    idle: Option<Duration>,
    renewal: AbortOnDropHandle<()>,
}

impl Sandbox {
    fn new(engine: &Arc<dyn Engine>, id: String, order: &Order) -> Self {
        let (renewer, renewed) = (engine.clone(), id.clone());
        let renewal = tokio::spawn(async move {
            loop {
                sleep(IN_USE / 4).await;
                renewer.renew(&renewed, IN_USE).await;
            }
        });
        let idle = order.is_reused.then_some(order.lease);
        Self { engine: engine.clone(), id: Some(id), idle, renewal: AbortOnDropHandle::new(renewal) }
    }

    pub async fn give_up(mut self) {
        self.last_call().await;
    }

    /// If it fails, the lease sees to the sandbox.
    fn last_call(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.renewal.abort();
        let (engine, id, idle) = (self.engine.clone(), self.id.take(), self.idle);
        async move {
            match (id, idle) {
                (Some(id), Some(idle)) => engine.renew(&id, idle).await,
                (Some(id), None) => _ = engine.remove(&id).await,
                (None, _) => {}
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let (Some(_), Ok(threads)) = (&self.id, tokio::runtime::Handle::try_current()) {
            threads.spawn(self.last_call());
        }
    }
}

impl Remote {
    fn labels(&self, session: Option<&str>) -> Labels {
        let session = session.map(|session| (SESSION.into(), name_for(&session)));
        [(OWNER.into(), self.common.owner.clone())].into_iter().chain(session).collect()
    }

    /// `reuse` is a session and a key.
    pub(super) fn order(
        &self,
        reuse: Option<(&str, String)>,
        limits: Limits,
        allows_namespaces: bool,
    ) -> Order {
        let (session, key) = reuse.unzip();
        let mut labels = self.labels(session);
        labels.extend(key.map(|key| (KEY.into(), key)));
        let limits = Limits {
            memory_bytes: limits.memory_bytes.map(|bytes| bytes.saturating_add(OWN_MEMORY)),
            processes: limits.processes.map(|count| count.saturating_add(OWN_PROCESSES)),
            ..limits
        };
        let lease = if session.is_some() { self.common.idle } else { IN_USE };
        Order { labels, limits, lease, is_reused: session.is_some(), allows_namespaces }
    }

    /// An idle sandbox of the same session and grant, or a new one.
    pub(super) async fn acquire(&self, spec: &Spec, image: &Image) -> Result<(Sandbox, Connection), Error> {
        let Limits { memory_bytes, processes, cpus, .. } = spec.limits;
        let key = |reuse| name_for(&(reuse, &image.name, &image.interpreters, memory_bytes, processes, cpus));
        // A sandbox that lasts would keep the session's other runs waiting for it.
        let reuse =
            spec.reuse.as_ref().filter(|_| spec.lasting.is_none()).map(|reuse| (&*reuse.session, key(reuse)));
        let order = self.order(reuse, spec.limits, image.allows_namespaces);
        if order.is_reused
            && let Some(kept) = self.reuse(&order).await?
        {
            debug!("reusing the session's sandbox");
            return Ok(kept);
        }
        let (mut sandbox, connection) = self.create(order).await?;
        if connection.interpreters != image.interpreters {
            drop(connection);
            sandbox.idle = None;
            sandbox.give_up().await;
            self.look_again().await?;
            return Err(Error::new(
                "the image has changed since this run's environment was chosen",
                "Run it again.",
            ));
        }
        Ok((sandbox, connection))
    }

    async fn reuse(&self, order: &Order) -> Result<Option<(Sandbox, Connection)>, Error> {
        let started = Instant::now();
        loop {
            let mut is_taken = false;
            for found in patiently(|| self.engine.list(&order.labels)).await? {
                if matches!(found.state, State::Running | State::Paused)
                    && let Some(connection) = patiently(|| self.take(&found.id, &order.labels)).await?
                {
                    return Ok(Some((Sandbox::new(&self.engine, found.id, order), connection)));
                }
                is_taken |= !matches!(found.state, State::Ended | State::Retiring);
            }
            // It is our turn, so what holds the sandbox is left from a replica that died, and will let go.
            if !is_taken || !self.common.takes_turns {
                return Ok(None);
            }
            if started.elapsed() > 3 * SILENCE {
                return Err(Error::new(
                    "the session's sandbox is still in use",
                    "Wait for its other run, or use another session.",
                ));
            }
            sleep(PAUSES[0]).await;
        }
    }

    /// `None` if it is busy or gone.
    async fn take(&self, id: &str, labels: &Labels) -> Result<Option<Connection>, Error> {
        match Connection::open(&*self.engine, id).await {
            Ok(connection) => Ok(connection),
            Err(Fault::Gone) => Ok(None),
            // Not every engine can say that a sandbox ended under an attempt.
            Err(Fault::Passing(error)) => {
                let is_there = self
                    .engine
                    .list(labels)
                    .await?
                    .iter()
                    .any(|found| found.id == id && found.state != State::Ended);
                if is_there { Err(error) } else { Ok(None) }
            }
        }
    }

    pub(super) async fn create(&self, order: Order) -> Result<(Sandbox, Connection), Error> {
        self.reap_if_due().await;
        // Another run of the session can take the new one first.
        for _ in 0..8 {
            let (engine, wanted) = (self.engine.clone(), order.clone());
            // It goes on if this run is cancelled, so that what it makes has someone to remove it.
            let make = async move {
                engine.create(&wanted).await.map(|id| (id.clone(), Sandbox::new(&engine, id, &wanted)))
            };
            let made = tokio::spawn(make.in_current_span());
            let (id, mut sandbox) =
                made.await.map_err(|cause| Error::new(cause.to_string(), "Run it again."))??;
            match patiently(|| self.take(&id, &order.labels)).await {
                Ok(Some(connection)) => return Ok((sandbox, connection)),
                Ok(None) => sandbox.id = None,
                Err(error) => {
                    sandbox.idle = None;
                    sandbox.give_up().await;
                    return Err(error);
                }
            }
        }
        Err(Error::new("each new sandbox ended at once", crate::engine::REBUILD))
    }

    async fn reap_if_due(&self) {
        let mut swept = self.swept.lock().await;
        if swept.is_none_or(|at| at.elapsed() > SWEEP_EVERY) {
            *swept = Some(Instant::now());
            drop(swept);
            self.reap().await;
        }
    }

    pub(super) async fn reap(&self) {
        let ours = self.engine.list(&self.labels(None)).await.unwrap_or_default();
        join_all(
            ours.iter()
                .filter(|found| found.state == State::Ended)
                .map(|found| self.engine.remove(&found.id)),
        )
        .await;
    }

    /// What stays for a fault goes when its lease ends.
    pub(super) async fn remove_idle(&self, session: Option<&str>) {
        let ours = timeout(Duration::from_secs(10), self.engine.list(&self.labels(session))).await;
        let ours = ours.ok().and_then(Result::ok).unwrap_or_default();
        let removals = ours.into_iter().filter(|found| found.state != State::Starting).map(async |found| {
            let held = if matches!(found.state, State::Running | State::Retiring) {
                Some(Connection::open(&*self.engine, &found.id).await)
            } else {
                None
            };
            if !matches!(held, Some(Ok(None))) {
                _ = self.engine.remove(&found.id).await;
            }
        });
        join_all(removals).await;
    }
}

async fn patiently<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    for pause in PAUSES {
        match attempt().await {
            Err(_) => {
                debug!(?pause, "trying again");
                sleep(pause).await;
            }
            done => return done,
        }
    }
    attempt().await
}
