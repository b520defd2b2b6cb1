//! Notes the ports that a sandbox listens on, and publishes them on the user's loopback if that is asked for.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener as StdListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use crate::{Gateway, MAX_PORTS, Proxy, Stream};

/// To all of a sandbox's ports together. Further ones wait.
const MAX_CONNECTIONS: usize = 128;
/// Lower ports are the system's, even if we are root.
const FIRST_OWN_PORT: u16 = 1024;

/// A TCP port that a sandbox has listened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub inside: u16,
    /// Its number on the user's loopback.
    pub published: Option<u16>,
}

/// Is told of each port as it is published.
pub type Announce = Box<dyn Fn(Port) + Send + Sync>;

/// The ports of one sandbox.
#[derive(Default)]
pub(crate) struct Ports {
    announce: Option<Announce>,
    publishes: AtomicBool,
    /// Whether a port that has closed leaves the list.
    forgets: bool,
    listed: watch::Sender<BTreeMap<u16, Port>>,
}

impl Ports {
    /// For one run, which lists the first ones that it listened on. Without `announce`, nothing is published.
    pub fn new(announce: Option<Announce>) -> Self {
        Self { publishes: announce.is_some().into(), announce, ..Self::default() }
    }

    /// For a cell, which lists those that it listens on now.
    pub fn lasting() -> Self {
        Self { forgets: true, ..Self::default() }
    }

    pub fn listed(&self) -> Vec<Port> {
        self.listed.borrow().values().copied().collect()
    }

    /// It takes effect with the next change of the proxy.
    pub fn set_publishing(&self, publishes: bool) {
        self.publishes.store(publishes, Ordering::Relaxed);
    }

    pub async fn wait_for(&self, ports: &[u16]) {
        _ = self
            .listed
            .subscribe()
            .wait_for(|listed| ports.iter().all(|port| listed.contains_key(port)))
            .await;
    }

    /// Tells of each port that is published from now on.
    pub async fn announce_to(&self, announce: &Announce) -> Infallible {
        let (mut changes, mut known) = (self.listed.subscribe(), self.listed());
        while changes.changed().await.is_ok() {
            let before = std::mem::replace(&mut known, self.listed());
            for port in known.iter().filter(|port| !before.contains(port)) {
                announce(*port);
            }
        }
        std::future::pending().await
    }

    /// Never returns. Dropping it closes every port and connection.
    pub async fn follow(&self, gateway: Arc<dyn Gateway>, mut current: watch::Receiver<Arc<Proxy>>) {
        let (permits, ended) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), CancellationToken::new());
        let _guard = ended.clone().drop_guard();
        let mut open: BTreeMap<u16, Option<AbortOnDropHandle<()>>> = BTreeMap::new();
        let (mut ports, mut next) = (Vec::new(), gateway.next_ports());
        loop {
            tokio::select! {
                changed = &mut next => {
                    let Some(changed) = changed else { break };
                    (ports, next) = (changed, gateway.next_ports());
                }
                // Each port is judged anew, since a secret may now be brought to it.
                Ok(()) = current.changed() => close(std::mem::take(&mut open).into_values().flatten().collect()).await,
            }
            let gone = Vec::from_iter(open.keys().copied().filter(|port| !ports.contains(port)));
            close(gone.iter().filter_map(|port| open.remove(port)?).collect()).await;
            if self.forgets {
                self.listed.send_modify(|listed| listed.retain(|port, _| ports.contains(port)));
            }
            let proxy = current.borrow().clone();
            for &port in ports.iter().take(MAX_PORTS) {
                proxy.note_own_port(port);
                open.entry(port).or_insert_with(|| {
                    let serve = forward(
                        self.open(port, &proxy)?,
                        port,
                        gateway.clone(),
                        permits.clone(),
                        ended.clone(),
                    );
                    Some(AbortOnDropHandle::new(tokio::spawn(serve)))
                });
            }
        }
        std::future::pending().await
    }

    /// Notes a new port, and returns its listener if it is published. One that cannot be noted is not published.
    fn open(&self, inside: u16, proxy: &Proxy) -> Option<TcpListener> {
        let known = self.listed.borrow().get(&inside).copied();
        if known.is_none() && self.listed.borrow().len() >= MAX_PORTS {
            return None;
        }
        let bound = if self.publishes.load(Ordering::Relaxed) { bind(inside, proxy) } else { None };
        let port = Port { inside, published: bound.as_ref().map(|(number, _)| *number) };
        debug!(inside, published = port.published, "the sandbox listens");
        self.listed.send_modify(|listed| _ = listed.insert(inside, port));
        if let Some(announce) = &self.announce
            && known != Some(port)
        {
            announce(port);
        }
        bound.map(|(_, listener)| listener)
    }
}

/// Returns once their ports are free.
async fn close(tasks: Vec<AbortOnDropHandle<()>>) {
    for task in tasks {
        task.abort();
        _ = task.await;
    }
}

/// Under the same number if that is free. Never where the proxy would bring a secret, which the script could then read.
fn bind(inside: u16, proxy: &Proxy) -> Option<(u16, TcpListener)> {
    // These stay bound until we have chosen, so that the kernel does not offer the same port again.
    let mut refused = Vec::new();
    for wanted in (inside >= FIRST_OWN_PORT).then_some(inside).into_iter().chain([0, 0]) {
        let Ok(listener) = StdListener::bind((Ipv4Addr::LOCALHOST, wanted)) else { continue };
        let number = listener.local_addr().ok()?.port();
        if !proxy.may_bring_secret_to(number) {
            listener.set_nonblocking(true).ok()?;
            return Some((number, TcpListener::from_std(listener).ok()?));
        }
        refused.push(listener);
    }
    None
}

async fn forward(
    listener: TcpListener,
    port: u16,
    gateway: Arc<dyn Gateway>,
    permits: Arc<Semaphore>,
    ended: CancellationToken,
) {
    loop {
        let Ok((mut outside, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (Ok(permit), gateway) = (permits.clone().acquire_owned().await, gateway.clone()) else { return };
        // A server may close its port and still finish its replies.
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            let _permit = permit;
            _ = outside.set_nodelay(true);
            copy_bidirectional(&mut dial(&*gateway, port).await?, &mut outside).await.ok()
        }));
    }
}

/// It tries for half a second, since a server such as Vite opens and closes its port before it listens for good.
async fn dial(gateway: &dyn Gateway, port: u16) -> Option<Stream> {
    for _ in 0..10 {
        if let Some(stream) = gateway.dial(port).await {
            return Some(stream);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    None
}
