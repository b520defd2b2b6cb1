//! Carries the connections of a program that knows no proxy. Each becomes a `CONNECT` to the proxy, so the same rules
//! hold for it, here or in a remote sandbox.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use http_body_util::Empty;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::line::{Line, stream};
use super::names::Names;
use super::protocol::{Ask, RESOLVER};
use crate::proxy::DIRECT_HEADER;
use crate::{Stream, locked};

/// How long a `connect` is held for the true answer. It then succeeds, since holding it holds up a whole event loop.
const PATIENCE: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 32 << 10;

/// What the direct connections of one sandbox share.
pub(super) struct Direct {
    pub names: Names,
    to_proxy: mpsc::Sender<Stream>,
    /// A call to one of these is not held again.
    reached: Mutex<HashSet<SocketAddr>>,
}

impl Direct {
    pub fn new(to_proxy: mpsc::Sender<Stream>) -> Self {
        Self { names: Names::default(), to_proxy, reached: Mutex::default() }
    }

    /// Decides a held call, and carries the connection that then `arrives`.
    pub async fn carry(
        &self,
        line: &Line,
        (call, to): (u64, SocketAddr),
        arrives: oneshot::Receiver<OwnedFd>,
    ) -> io::Result<()> {
        let allow = async {
            line.send(&Ask::Allow(call)).await?;
            stream(arrives.await.map_err(io::Error::other)?)
        };
        if to == RESOLVER {
            return self.names.serve_stream(Box::new(allow.await?)).await;
        }
        let mut tunnel = pin!(self.tunnel(to));
        let patience = if locked(&self.reached).contains(&to) { Duration::ZERO } else { PATIENCE };
        let (mut inside, mut outside) = match timeout(patience, &mut tunnel).await {
            Ok(Ok(outside)) => (allow.await?, outside),
            Ok(Err(error)) => {
                let errno = error.raw_os_error().unwrap_or(libc::ECONNREFUSED);
                return line.send(&Ask::Refuse { call, errno }).await;
            }
            Err(_) => (allow.await?, tunnel.await?),
        };
        copy_bidirectional(&mut inside, &mut outside).await.map(drop)
    }

    async fn tunnel(&self, to: SocketAddr) -> io::Result<Stream> {
        let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
        self.to_proxy.send(Box::new(theirs)).await.or(Err(io::ErrorKind::NotConnected))?;
        let request = Request::connect(self.names.authority(to)).header(DIRECT_HEADER, "1");
        let request = request.body(Empty::<bytes::Bytes>::new()).map_err(io::Error::other)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(ours)).await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        let reply = sender.send_request(request).await.map_err(io::Error::other)?;
        let is_outside = !to.ip().is_loopback();
        if reply.status() != StatusCode::OK {
            locked(&self.reached).remove(&to);
            let is_blocked = reply.status() == StatusCode::FORBIDDEN && is_outside;
            return Err(io::Error::from_raw_os_error(if is_blocked {
                libc::ENETUNREACH
            } else {
                libc::ECONNREFUSED
            }));
        }
        if is_outside {
            locked(&self.reached).insert(to);
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(reply).await.map_err(io::Error::other)?)))
    }
}
