//! Notes the ports that a sandbox listens on, and publishes them on the user's loopback if that is asked for.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener as StdListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::{Gateway, MAX_PORTS, Proxy, Stream, locked};

/// To all of a sandbox's ports together. Further ones wait.
const MAX_CONNECTIONS: usize = 128;
/// Lower ports are the system's, even if we are root.
const FIRST_OWN_PORT: u16 = 1024;

/// A TCP port that a sandbox has listened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub inside: u16,
    /// Its number on the user's loopback.
    pub published: Option<u16>,
}

/// Is told of each port as it is published.
pub type Announce = Box<dyn Fn(Port) + Send + Sync>;

/// The ports of one sandbox.
pub(crate) struct Ports {
    /// Without it, nothing is published.
    announce: Option<Announce>,
    seen: Mutex<BTreeMap<u16, Port>>,
}

impl Ports {
    pub fn new(announce: Option<Announce>) -> Self {
        Self { announce, seen: Mutex::default() }
    }

    /// The first ones that it listened on, whether or not it still does.
    pub fn seen(&self) -> Vec<Port> {
        locked(&self.seen).values().copied().collect()
    }

    /// Never returns. Dropping it closes every port and connection.
    pub async fn follow(&self, gateway: Arc<dyn Gateway>, proxy: &Proxy) {
        let (mut tasks, permits) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let ended = CancellationToken::new();
        let _guard = ended.clone().drop_guard();
        let mut open: BTreeMap<u16, Option<AbortHandle>> = BTreeMap::new();
        while let Some(ports) = gateway.next_ports().await {
            open.retain(|port, task| {
                let is_open = ports.contains(port);
                if !is_open && let Some(task) = task {
                    task.abort();
                }
                is_open
            });
            while tasks.try_join_next().is_some() {}
            for port in ports.into_iter().take(MAX_PORTS) {
                proxy.note_own_port(port);
                open.entry(port).or_insert_with(|| {
                    let listener = self.open(port, proxy)?;
                    Some(tasks.spawn(forward(
                        listener,
                        port,
                        gateway.clone(),
                        permits.clone(),
                        ended.clone(),
                    )))
                });
            }
        }
        std::future::pending().await
    }

    /// Notes a new port, and returns its listener if it is published. One that cannot be noted is not published.
    fn open(&self, inside: u16, proxy: &Proxy) -> Option<TcpListener> {
        let mut seen = locked(&self.seen);
        if seen.len() >= MAX_PORTS && !seen.contains_key(&inside) {
            return None;
        }
        let bound = if self.announce.is_some() { bind(inside, proxy) } else { None };
        let port = Port { inside, published: bound.as_ref().map(|(number, _)| *number) };
        debug!(inside, published = port.published, "the sandbox listens");
        let is_news = seen.insert(inside, port) != Some(port);
        drop(seen);
        if is_news && let Some(announce) = &self.announce {
            announce(port);
        }
        bound.map(|(_, listener)| listener)
    }
}

/// Under the same number if that is free. Never where the proxy would bring a secret, which the script could then read.
fn bind(inside: u16, proxy: &Proxy) -> Option<(u16, TcpListener)> {
    let bind = |wanted: u16| {
        let listener = StdListener::bind((Ipv4Addr::LOCALHOST, wanted)).ok()?;
        let number = listener.local_addr().ok()?.port();
        if proxy.may_bring_secret_to(number) {
            return None;
        }
        listener.set_nonblocking(true).ok()?;
        Some((number, TcpListener::from_std(listener).ok()?))
    };
    let same = if inside >= FIRST_OWN_PORT { bind(inside) } else { None };
    same.or_else(|| bind(0))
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
