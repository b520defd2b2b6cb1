//! Supervises a sandbox that lasts: its proxy and ports go on between the programs that run in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::ports::Ports;
use crate::supervisor::{self, GRACE};
use crate::{Announce, Backend, Error, Outcome, Port, Process, Proxy, Sandbox, Spec, Supervision};

/// How long a result waits for the ports that its program has just opened.
const PORT_PATIENCE: Duration = Duration::from_millis(500);

/// A sandbox in which programs run one after another, or at once, and leave things for each other. Dropping it ends them.
pub struct Cell {
    sandbox: Box<dyn Sandbox>,
    proxy: watch::Sender<Arc<Proxy>>,
    ports: Arc<Ports>,
    network: AbortOnDropHandle<()>,
}

impl Cell {
    /// `spec` gives the limits, the network and the first mounts. Nothing runs yet.
    pub async fn open(backend: &dyn Backend, spec: &Spec, proxy: Arc<Proxy>) -> Result<Self, Error> {
        supervisor::check_guarantees(backend, spec)?;
        let sandbox = backend.open(spec).await?;
        let (proxy, ports) = (watch::Sender::new(proxy), Arc::new(Ports::lasting()));
        let (current, gateway, followed) = (proxy.subscribe(), sandbox.gateway(), ports.clone());
        let network =
            async move { match supervisor::serve_network(Some(current), gateway, &followed).await {} };
        Ok(Self { sandbox, proxy, ports, network: AbortOnDropHandle::new(tokio::spawn(network)) })
    }

    pub fn sandbox(&self) -> &dyn Sandbox {
        &*self.sandbox
    }

    /// Those that are listening now.
    pub fn ports(&self) -> Vec<Port> {
        self.ports.listed()
    }

    /// New connections go through this proxy, and those that are open stay as they are.
    pub fn change_network(&self, proxy: Arc<Proxy>, publishes: bool) {
        self.ports.set_publishing(publishes);
        self.proxy.send_replace(proxy);
    }

    /// Runs a program to its own end. `how.proxy` is not used, and `how.publish` only hears of the ports.
    pub async fn run(&self, spec: &Spec, how: Supervision) -> Result<Outcome, Error> {
        let (spec, started) = (&how.with_lifetime(spec), Instant::now());
        let Some(process) = how.unless_cancelled(self.sandbox.spawn(spec)).await? else {
            return Ok(how.never_started(started));
        };
        self.watch(process, how, started).await
    }

    pub(crate) async fn watch(
        &self,
        process: Process,
        mut how: Supervision,
        started: Instant,
    ) -> Result<Outcome, Error> {
        how.proxy = None;
        let announcing = self.announce(how.publish.take());
        let outcome = supervisor::watch(process, self.sandbox.isolation(), how, started, announcing).await?;
        _ = timeout(PORT_PATIENCE, self.ports.wait_for(&outcome.leftovers.listening)).await;
        Ok(Outcome { ports: self.ports(), ..outcome })
    }

    async fn announce(&self, announce: Option<Announce>) -> std::convert::Infallible {
        match announce {
            Some(announce) => self.ports.announce_to(&announce).await,
            None => std::future::pending().await,
        }
    }

    /// Its programs get `SIGTERM`, and what is left of them after `grace` is killed.
    pub async fn close(&self, grace: Duration) -> Result<(), Error> {
        let closed = self.sandbox.close(grace).await;
        if !grace.is_zero() {
            let proxy = self.proxy.borrow().clone();
            _ = timeout(GRACE, proxy.flushed()).await;
        }
        self.network.abort();
        closed
    }
}
