//! Connects the proxy to a local sandbox's loopback. The listener is made inside and handed out, and the sandbox's
//! first process connects to other ports there for us.

use std::io;
use std::os::fd::OwnedFd;

use async_trait::async_trait;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::protocol;
use crate::{Gateway, Stream};

/// The socket on which a launcher hands out descriptors, at most one in each message.
pub(super) struct Line(UnixStream);

impl Line {
    /// Our end, and the launcher's.
    pub(super) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
    }

    pub(super) fn over(ours: OwnedFd) -> io::Result<Self> {
        watched(ours).map(Self)
    }

    /// The next message's descriptor, if it has one; `None` once the launcher is gone.
    pub(super) async fn receive(&self) -> io::Result<Option<Option<OwnedFd>>> {
        let (length, mut descriptors) =
            self.0.async_io(Interest::READABLE, || protocol::receive(&self.0, &mut [0])).await?;
        Ok((length > 0).then(|| descriptors.pop()))
    }
}

/// The [`Gateway`] of a local sandbox.
pub(super) struct LocalGateway {
    listener: UnixStream,
    /// With the number of replies that are owed to calls that were dropped.
    line: Mutex<(Line, usize)>,
}

impl LocalGateway {
    pub(super) fn new(listener: OwnedFd, line: Line) -> io::Result<Self> {
        Ok(Self { listener: watched(listener)?, line: Mutex::new((line, 0)) })
    }
}

#[async_trait]
impl Gateway for LocalGateway {
    async fn accept(&self) -> io::Result<Stream> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accepted = self
            .listener
            .async_io(Interest::READABLE, || Ok(rustix::net::accept_with(&self.listener, flags)?));
        Ok(Box::new(stream(accepted.await?)?))
    }

    async fn dial(&self, port: u16) -> Option<Stream> {
        let mut socket = None;
        {
            let (line, owed) = &mut *self.line.lock().await;
            protocol::send(&line.0, &port.to_be_bytes(), &[]).ok()?;
            *owed += 1;
            while *owed > 0 {
                socket = line.receive().await.ok()??;
                *owed -= 1;
            }
        }
        let stream = stream(socket?).ok()?;
        stream.writable().await.ok()?;
        stream.take_error().ok()?.is_none().then(|| Box::new(stream) as Stream)
    }
}

/// For a socket of any kind: only its readiness, reading, writing and shutting down are used.
fn watched(socket: OwnedFd) -> io::Result<UnixStream> {
    UnixStream::from_std(socket.into())
}

fn stream(socket: OwnedFd) -> io::Result<UnixStream> {
    _ = rustix::net::sockopt::set_tcp_nodelay(&socket, true);
    watched(socket)
}
