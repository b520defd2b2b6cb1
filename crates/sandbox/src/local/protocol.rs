//! What the backend and its launcher say over their socket. A frame with the [`Base`] comes first, and one with the spec.
//! Then the backend posts each [`Order`], and gets a frame for each [`Report`]. On a second line, they exchange [`Tell`] and
//! [`Ask`] about the network. Both ends are the same executable.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::MemfdFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

pub(super) use crate::Tier;
use crate::{Exit, Guarding, Guards, Journals, Leftovers, Limits, Network, Spec};

/// Where a sandbox asks for names.
pub(super) const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);

/// What a sandbox is made from before its run is known. It holds nothing of any skill or grant.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Base {
    pub limits: Limits,
    pub network: Network,
    pub private: Vec<PathBuf>,
    pub accounting: Accounting,
    pub tier: Tier,
    pub lasts: bool,
    /// Ours, with the group. A program that embeds us may give up root between two runs.
    pub user: (u32, u32),
}

impl Base {
    pub fn of(spec: &Spec, tier: Tier, accounting: Accounting) -> Self {
        Self {
            limits: spec.limits,
            network: spec.network,
            private: spec.private.clone(),
            accounting,
            tier,
            lasts: spec.lasting.is_some(),
            user: user(),
        }
    }
}

pub(super) fn user() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

/// How memory and processes are counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accounting {
    /// A cgroup where one is writable, else the watchdog.
    #[default]
    Best,
    Watchdog,
}

/// What the backend wants of the first process. Each comes with a number, under which it is answered.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// With the program's three streams. It is answered when the program exits, unless the sandbox ends then.
    Spawn(Box<Spec>),
    /// Under the number of a [`Order::Spawn`].
    Kill,
    Guard(Guards, Guarding),
    List,
    /// These two are about the spare program that a [`Order::Spawn`] of this number has started.
    Rest(u32),
    Release(u32, Option<Duration>),
    /// Sends `SIGTERM`, and ends the sandbox once no process is left.
    Terminate,
}

/// The answer to an [`Order`].
#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Exited(Exit, Leftovers),
    Guarded(Journals),
    Listed(Vec<String>),
    Weighed(u64),
    Released,
    /// The spare program has ended.
    Gone,
}

/// What a launcher tells the backend. Any but an answer is its last message.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Answer(u32, Result<Answer, Failure>),
    Ended(Exit, Enforced, Leftovers),
    Failed(Failure),
    /// It was made ahead of time, and no longer shows the machine as it is. Nothing has started.
    Stale,
}

/// Which of the kernel's optional protections a run had.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Enforced {
    /// 0 if the kernel has no usable Landlock.
    pub landlock_abi: i64,
    pub cgroup_version: Option<u8>,
    /// Whether the first process hears of each `connect`.
    pub sees_calls: bool,
}

/// What the first process says on the line.
#[derive(Serialize, Deserialize)]
pub(super) enum Tell {
    /// The sandbox is up. If it lasts, its `/tmp` comes along. With a proxy, so does its listener, and then any socket of
    /// the resolver.
    Up,
    /// It holds a `connect` until it is allowed or refused.
    Calling { call: u64, to: SocketAddr },
    /// With the connection of a call that was allowed, unless that failed after all.
    Connected(u64),
    /// With the socket, if anything listens there.
    Dialed(u64),
    /// The program's ports have changed to these.
    Listening(Vec<u16>),
}

/// What the backend says on the line.
#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    Allow(u64),
    Refuse {
        call: u64,
        errno: i32,
    },
    /// For a connection to a server of the program's own.
    Dial {
        id: u64,
        port: u16,
    },
}

/// A set-up step that failed in the launcher.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    /// Completes "could not …".
    pub step: String,
    pub cause: String,
    pub errno: Option<i32>,
    /// Whether the step is the same for every launch, so that its failure is the machine's.
    pub basic: bool,
}

impl Failure {
    pub fn of(step: impl std::fmt::Display, error: io::Error) -> Self {
        Self { step: step.to_string(), cause: error.to_string(), errno: error.raw_os_error(), basic: false }
    }

    /// Whether the machine forbids or lacks the step, as opposed to being short of something for now.
    pub fn is_refusal(&self) -> bool {
        let refusals =
            [libc::EPERM, libc::EACCES, libc::ENOSPC, libc::EINVAL, libc::ENOSYS, libc::EUSERS, libc::EROFS];
        self.basic && self.errno.is_some_and(|errno| refusals.contains(&errno))
    }
}

/// Sends a message of any size without waiting for its reader: the socket takes only a file that holds it.
pub(super) fn post(socket: impl AsFd, message: &impl Serialize, more: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut letter = File::from(rustix::fs::memfd_create("letter", MemfdFlags::CLOEXEC)?);
    letter.write_all(&frame(message)?)?;
    letter.rewind()?;
    send_with(socket, &[0], &[&[letter.as_fd()], more].concat(), SendFlags::DONTWAIT)
}

/// What was posted; `None` once the other end has closed the socket.
pub(super) fn collect<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let (length, descriptors) = receive(socket, &mut [0])?;
    if length == 0 {
        return Ok(None);
    }
    let mut descriptors = descriptors.into_iter();
    let letter = File::from(descriptors.next().ok_or(io::ErrorKind::InvalidData)?);
    Ok(Some((read(letter)?, descriptors.collect())))
}

/// Sends one message on the line.
pub(super) fn say(line: impl AsFd, message: &impl Serialize, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    send(line, &postcard::to_stdvec(message).map_err(io::Error::other)?, sockets)
}

/// `None` once the other end has closed the line.
pub(super) fn hear<T: DeserializeOwned>(line: impl AsFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let mut bytes = [0; 8192];
    match receive(line, &mut bytes)? {
        (0, _) => Ok(None),
        (length, sockets) => {
            Ok(Some((postcard::from_bytes(&bytes[..length]).map_err(io::Error::other)?, sockets)))
        }
    }
}

/// At most five descriptors.
pub(super) fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_with(socket, bytes, descriptors, SendFlags::empty())
}

fn send_with(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, flags | SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(super) fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let message =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok((message.bytes, descriptors))
}

/// Its length, then the message.
pub(super) fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&body.len().to_ne_bytes()[..], &body].concat())
}

pub(super) fn read<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// The same without blocking.
pub(super) async fn next<T: DeserializeOwned>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length).await.map_err(|_| io::Error::other("it ended without a report"))?;
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
