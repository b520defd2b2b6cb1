//! Connects the proxy to a local sandbox's loopback. Its sockets are made inside by the first process, and handed out.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rustix::net::SocketFlags;
use tokio::io::Interest;
use tokio::net::{UdpSocket, UnixStream};
use tokio::sync::{Mutex as AsyncMutex, Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::direct::Direct;
use super::line::{Line, stream, watched};
use super::protocol::{Ask, Tell};
use crate::{Gateway, Stream, locked};

/// Direct connections that are open, or wait for the proxy. Further ones are refused.
const MAX_DIRECT: usize = 512;
/// Further ones wait. This keeps the line from filling.
const MAX_DIALS: usize = 16;
const DIAL_PATIENCE: Duration = Duration::from_secs(10);

/// Those who wait for a socket from the first process, by the number under which it will come.
#[derive(Default)]
struct Awaited(Mutex<HashMap<u64, oneshot::Sender<OwnedFd>>>);

impl Awaited {
    fn add(&self, id: u64) -> oneshot::Receiver<OwnedFd> {
        let ((sender, receiver), mut waiting) = (oneshot::channel(), locked(&self.0));
        waiting.retain(|_, sender| !sender.is_closed());
        waiting.insert(id, sender);
        receiver
    }

    fn deliver(&self, id: u64, socket: Option<OwnedFd>) {
        if let Some((sender, socket)) = locked(&self.0).remove(&id).zip(socket) {
            _ = sender.send(socket);
        }
    }
}

/// What the gateway shares with the tasks that serve the line.
struct Shared {
    line: Line,
    direct: Direct,
    calls: Awaited,
    dials: Awaited,
}

/// The [`Gateway`] of a local sandbox. Dropping it closes the direct connections.
pub(super) struct LocalGateway {
    shared: Arc<Shared>,
    listener: UnixStream,
    direct: AsyncMutex<mpsc::Receiver<Stream>>,
    ports: AsyncMutex<watch::Receiver<Vec<u16>>>,
    next_dial: AtomicU64,
    dialing: Semaphore,
    _tasks: JoinSet<io::Result<()>>,
}

impl LocalGateway {
    /// `resolver` takes datagrams, where the sandbox has any.
    pub(super) fn new(listener: OwnedFd, resolver: Option<OwnedFd>, line: Line) -> io::Result<Self> {
        let ((to_proxy, direct), (listening, ports)) = (mpsc::channel(1), watch::channel(Vec::new()));
        let (calls, dials) = Default::default();
        let shared = Arc::new(Shared { line, direct: Direct::new(to_proxy), calls, dials });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().serve_line(listening));
        if let Some(resolver) = resolver {
            let (shared, resolver) = (shared.clone(), UdpSocket::from_std(resolver.into())?);
            tasks.spawn(async move { shared.direct.names.serve_datagrams(resolver).await });
        }
        Ok(Self {
            shared,
            listener: watched(listener)?,
            direct: direct.into(),
            ports: ports.into(),
            next_dial: AtomicU64::default(),
            dialing: Semaphore::new(MAX_DIALS),
            _tasks: tasks,
        })
    }
}

impl Shared {
    async fn serve_line(self: Arc<Self>, listening: watch::Sender<Vec<u16>>) -> io::Result<()> {
        let mut connections = JoinSet::new();
        while let Ok(Some((message, mut sockets))) = self.line.receive().await {
            while connections.try_join_next().is_some() {}
            match message {
                Tell::Calling { call, .. } if connections.len() >= MAX_DIRECT => {
                    _ = self.line.send(&Ask::Refuse { call, errno: libc::ENOBUFS }).await;
                }
                Tell::Calling { call, to } => {
                    let (shared, arrives) = (self.clone(), self.calls.add(call));
                    connections
                        .spawn(async move { shared.direct.carry(&shared.line, (call, to), arrives).await });
                }
                Tell::Connected(call) => self.calls.deliver(call, sockets.pop()),
                Tell::Dialed(id) => self.dials.deliver(id, sockets.pop()),
                Tell::Listening(ports) => _ = listening.send(ports),
                Tell::Up => {}
            }
        }
        for awaited in [&self.calls, &self.dials] {
            locked(&awaited.0).clear();
        }
        // The program may have written more than has been passed on.
        while connections.join_next().await.is_some() {}
        Ok(())
    }
}

#[async_trait]
impl Gateway for LocalGateway {
    async fn accept(&self) -> io::Result<Stream> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accept = || Ok(rustix::net::accept_with(&self.listener, flags)?);
        tokio::select! {
            accepted = self.listener.async_io(Interest::READABLE, accept) => Ok(Box::new(stream(accepted?)?)),
            Some(direct) = async { self.direct.lock().await.recv().await } => Ok(direct),
        }
    }

    async fn dial(&self, port: u16) -> Option<Stream> {
        let _turn = self.dialing.acquire().await.ok()?;
        let id = self.next_dial.fetch_add(1, Ordering::Relaxed);
        let arrives = self.shared.dials.add(id);
        self.shared.line.send(&Ask::Dial { id, port }).await.ok()?;
        let connected = async {
            let stream = stream(arrives.await.ok()?).ok()?;
            stream.writable().await.ok()?;
            stream.take_error().ok()?.is_none().then(|| Box::new(stream) as Stream)
        };
        timeout(DIAL_PATIENCE, connected).await.ok()?
    }

    async fn next_ports(&self) -> Option<Vec<u16>> {
        let mut ports = self.ports.lock().await;
        ports.changed().await.ok()?;
        Some(ports.borrow_and_update().clone())
    }
}
