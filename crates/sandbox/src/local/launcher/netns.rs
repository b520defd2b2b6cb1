//! The [`Loopback`] of the stronger tier. It is a network namespace, and seccomp notifies us of each `connect`.
//!
//! It never takes a descriptor from the program: closing one, or connecting it, can block for as long as the program likes.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::notifier::{Notifier, read_memory};
use super::switchboard::{Call, Loopback, as_inet, destination};
use super::{check, netlink};
use crate::PROXY_PORT;
use crate::local::protocol::RESOLVER;

/// How long a list of the servers is good for.
const FRESH: Duration = Duration::from_millis(20);
const REMEMBERED_SOCKETS: usize = 256;
/// Further calls are refused.
const MAX_WAITING: usize = 4096;

/// The network namespace of one sandbox, as its first process sees it.
#[derive(Default)]
pub(super) struct NetworkNamespace {
    /// The held calls that the switchboard has yet to take.
    waiting: VecDeque<Call>,
    servers: BTreeSet<SocketAddr>,
    listed: Option<Instant>,
    /// Where we listen in the place of a host outside.
    stand_ins: BTreeSet<SocketAddr>,
    /// Where each held call is answered, and the inode of its socket.
    held: HashMap<u64, (Rc<Notifier>, Option<u64>)>,
    /// Those of the latest calls that were let through. Some clients call again, to learn that they are connected.
    connected: VecDeque<u64>,
}

pub(super) fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel only reads the one that it is given.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request).into()).map(drop)
    }
}

/// The proxy's listener, and the resolver's socket for datagrams.
pub(super) fn proxy_sockets() -> io::Result<Vec<OwnedFd>> {
    let resolver = socket(RESOLVER, SocketType::DGRAM)?;
    rustix::net::bind(&resolver, &RESOLVER)?;
    Ok(vec![listen((Ipv4Addr::LOCALHOST, PROXY_PORT).into())?, resolver])
}

fn socket(like: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn listen(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = socket(address, SocketType::STREAM)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        // To IPv6, a local route does not make an address one's own.
        sockopt::set_ipv6_freebind(&socket, true)?;
    }
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

fn destination_of(call: &libc::seccomp_notif) -> Option<SocketAddr> {
    let ([_, address, length, ..], mut bytes) = (call.data.args, [0_u8; size_of::<libc::sockaddr_in6>()]);
    let length = bytes.len().min(length as u32 as usize);
    let read = read_memory(call, address, &mut bytes[..length]);
    as_inet(&bytes[..read]).map(|(address, port)| destination(address, port))
}

impl NetworkNamespace {
    /// For when no program is running. That saves asking the kernel, which goes through all the machine's listeners.
    pub fn note_deserted(&mut self) {
        self.servers.clear();
        self.listed = Some(Instant::now());
    }

    /// Holds a `connect` for the switchboard, or lets it go on.
    pub fn consider(&mut self, notifier: &Rc<Notifier>, call: &libc::seccomp_notif) {
        match destination_of(call) {
            Some(_) if self.waiting.len() >= MAX_WAITING => notifier.answer(call.id, Err(Errno::NOBUFS)),
            Some(to) if !self.stays_inside(to) && self.hold(notifier, call) => {
                self.waiting.push_back(Call { id: call.id, to })
            }
            _ => notifier.pass(call.id),
        }
    }

    fn list_servers(&mut self) -> io::Result<()> {
        self.listed = Some(Instant::now());
        let is_the_programs =
            |server: &SocketAddr| server.port() != PROXY_PORT && !self.stand_ins.contains(server);
        self.servers = netlink::listeners()?.into_iter().filter(is_the_programs).collect();
        Ok(())
    }

    fn server_on(&self, port: u16) -> Option<SocketAddr> {
        self.servers.iter().find(|server| server.port() == port).copied()
    }

    /// Holds the call if it is the first on a TCP socket. A socket that we may not look at is taken for such a one.
    fn hold(&mut self, notifier: &Rc<Notifier>, call: &libc::seccomp_notif) -> bool {
        let (socket, mut protocol) = (format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as i32), [0; 32]);
        let inode = rustix::fs::stat(&socket).ok().map(|status| status.st_ino);
        let is_new = inode.is_none_or(|inode| {
            rustix::fs::getxattr(&socket, "system.sockprotoname", &mut protocol).is_ok()
                && protocol.starts_with(b"TCP")
                && !self.connected.contains(&inode)
        });
        if is_new {
            self.held.insert(call.id, (notifier.clone(), inode));
        }
        is_new
    }

    /// If the servers cannot be listed, the whole loopback stays the sandbox's own.
    fn stays_inside(&mut self, to: SocketAddr) -> bool {
        let port = to.port();
        to.ip().is_loopback()
            && (port == PROXY_PORT
                || self.server_on(port).is_some()
                || self.list_servers().is_err()
                || self.server_on(port).is_some())
    }
}

impl Loopback for NetworkNamespace {
    fn next_call(&mut self) -> Option<Call> {
        self.waiting.pop_front()
    }

    fn resume(&mut self, id: u64, verdict: Result<(), Errno>) {
        let Some((notifier, socket)) = self.held.remove(&id) else { return };
        if let Err(errno) = verdict {
            return notifier.answer(id, Err(errno));
        }
        if let Some(socket) = socket {
            self.connected.truncate(REMEMBERED_SOCKETS);
            self.connected.push_front(socket);
        }
        notifier.pass(id);
    }

    fn stand_in(&mut self, address: SocketAddr) -> io::Result<OwnedFd> {
        if !address.ip().is_loopback() {
            netlink::make_local(address.ip())?;
        }
        listen(address).inspect(|_| _ = self.stand_ins.insert(address))
    }

    fn stop_standing_in(&mut self, address: SocketAddr) {
        self.stand_ins.remove(&address);
    }

    fn servers(&mut self) -> &BTreeSet<SocketAddr> {
        if self.listed.is_none_or(|listed| listed.elapsed() > FRESH) {
            _ = self.list_servers();
        }
        &self.servers
    }

    fn refresh(&mut self) {
        self.listed = None;
    }

    fn dial(&mut self, port: u16) -> io::Result<OwnedFd> {
        let server = match self.list_servers() {
            Ok(()) => self.server_on(port).ok_or(Errno::CONNREFUSED)?.ip(),
            Err(_) => Ipv4Addr::LOCALHOST.into(),
        };
        let to = destination(server, port);
        let socket = socket(to, SocketType::STREAM)?;
        match rustix::net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }
}
