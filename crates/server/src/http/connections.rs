//! Accepts connections, and ends those that stall or only take up room.
//!
//! A connection with a request under way counts against its tenant. Any other is idle, whether it has sent nothing,
//! half a head, or a request that has been answered. Idle ones are no tenant's, so their number is bounded here.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use skillcell::internal::locked;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a client may pause while it sends a body or reads a reply.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// How long a connection may be idle. It is longer than load balancers keep one by default.
const IDLE: Duration = Duration::from_secs(75);
/// Past this, the one that has been idle longest is closed.
const MAX_IDLE: usize = 512;
/// But not before it has had this long to send its request.
const GRACE: Duration = Duration::from_millis(250);
/// For reading and for writing. It is also the most that a request's head can have.
const BUFFER_BYTES: usize = 96 << 10;

/// The idle connections, in the order in which they became so.
#[derive(Default)]
struct Idle {
    line: Mutex<BTreeMap<u64, (Instant, CancellationToken)>>,
    tickets: AtomicU64,
}

/// One connection's place among the idle ones. Every request has it as an extension.
pub(super) struct Connection {
    idle: Arc<Idle>,
    closed: CancellationToken,
    /// How many of its requests are under way, and its last ticket.
    state: Mutex<(usize, u64)>,
}

/// Keeps a connection from being closed as idle.
pub(super) struct Busy(Arc<Connection>);

pub(super) async fn accept(listener: TcpListener, router: axum::Router, open: &GracefulShutdown) {
    let (idle, mut http) = (Arc::<Idle>::default(), hyper::server::conn::http1::Builder::new());
    // With `writev`, a reply's bytes are kept and not copied, so what goes with them lasts until they are sent.
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(BUFFER_BYTES).writev(true);
    loop {
        idle.make_room().await;
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(cause) => {
                tracing::error!("cannot accept a connection: {cause}");
                idle.close_oldest();
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (connection, router) = (Connection::new(idle.clone()), TowerToHyperService::new(router.clone()));
        let shared = connection.clone();
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(shared.clone());
            router.call(request)
        });
        let serving = open.watch(http.serve_connection(TokioIo::new(Socket::new(stream)), service));
        tokio::spawn(async move {
            connection.closed.run_until_cancelled(serving).await;
            connection.close();
        });
    }
}

impl Idle {
    async fn make_room(&self) {
        while let Some(since) = self.oldest_if_full() {
            if since.elapsed() < GRACE {
                sleep_until((since + GRACE).min(Instant::now() + GRACE / 25)).await;
            } else {
                self.close_oldest();
            }
        }
    }

    fn oldest_if_full(&self) -> Option<Instant> {
        let line = locked(&self.line);
        if line.len() < MAX_IDLE {
            return None;
        }
        line.first_key_value().map(|(_, (since, _))| *since)
    }

    fn close_oldest(&self) {
        if let Some((_, (_, closed))) = locked(&self.line).pop_first() {
            closed.cancel();
        }
    }

    /// Returns its ticket.
    fn join(&self, closed: &CancellationToken) -> u64 {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        locked(&self.line).insert(ticket, (Instant::now(), closed.clone()));
        ticket
    }

    fn leave(&self, ticket: u64) {
        locked(&self.line).remove(&ticket);
    }
}

impl Connection {
    fn new(idle: Arc<Idle>) -> Arc<Self> {
        let closed = CancellationToken::new();
        Arc::new(Self { state: Mutex::new((0, idle.join(&closed))), idle, closed })
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        let (requests, ticket) = &mut *locked(&self.state);
        *requests += 1;
        self.idle.leave(*ticket);
        Busy(self.clone())
    }

    fn close(&self) {
        self.closed.cancel();
        self.idle.leave(locked(&self.state).1);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Connection { idle, closed, state } = &*self.0;
        let (requests, ticket) = &mut *locked(state);
        *requests -= 1;
        if *requests == 0 && !closed.is_cancelled() {
            *ticket = idle.join(closed);
        }
    }
}

/// A client's socket, on which a write fails once the client has stopped reading.
struct Socket {
    stream: TcpStream,
    /// Set while a write waits.
    stalled: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    fn new(stream: TcpStream) -> Self {
        _ = stream.set_nodelay(true);
        // The kernel would otherwise take megabytes for each client that does not read, and count them as ours.
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(BUFFER_BYTES as u32);
        Self { stream, stalled: None }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, parts) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(PATIENCE))).as_mut().poll(context));
        // A reset, so that the kernel drops what is unsent too.
        _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
