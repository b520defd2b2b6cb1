//! The backend's end of the socket on which a sandbox's first process tells of its network, and hands out sockets.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::protocol::{self, Ask, Tell};

/// Our end of the line.
pub(super) struct Line(UnixStream);

impl Line {
    /// Our end, and the launcher's.
    pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
    }

    pub fn over(ours: OwnedFd) -> io::Result<Self> {
        watched(ours).map(Self)
    }

    /// The next message with its descriptors; `None` once the launcher is gone.
    pub async fn receive(&self) -> io::Result<Option<(Tell, Vec<OwnedFd>)>> {
        self.0.async_io(Interest::READABLE, || protocol::hear(&self.0)).await
    }

    pub async fn send(&self, message: &Ask) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, || protocol::say(&self.0, message, &[])).await
    }
}

/// For a socket of any kind: only its readiness, reading, writing and shutting down are used.
pub(super) fn watched(socket: OwnedFd) -> io::Result<UnixStream> {
    UnixStream::from_std(socket.into())
}

/// For a connection.
pub(super) fn stream(socket: OwnedFd) -> io::Result<UnixStream> {
    _ = rustix::net::sockopt::set_tcp_nodelay(&socket, true);
    watched(socket)
}
