//! The [`Loopback`] of the stronger tier. It is a network namespace, and seccomp notifies us of each `connect`.
//!
//! It never takes a descriptor from the program: closing one, or connecting it, can block for as long as the program likes.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::switchboard::{Call, Loopback, as_inet, destination};
use super::{check, netlink};
use crate::PROXY_PORT;
use crate::local::protocol::RESOLVER;

/// How long a list of the servers is good for.
const FRESH: Duration = Duration::from_millis(20);
const REMEMBERED_SOCKETS: usize = 256;

/// The network namespace of one sandbox, as its first process sees it.
pub(super) struct NetworkNamespace {
    notifier: Option<OwnedFd>,
    servers: BTreeSet<SocketAddr>,
    listed: Instant,
    /// Where we listen in the place of a host outside.
    stand_ins: BTreeSet<SocketAddr>,
    /// The inode of each held call's socket.
    held: HashMap<u64, u64>,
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

/// `None` if no call waits.
fn receive(notifier: &OwnedFd) -> Option<libc::seccomp_notif> {
    let mut ready = [PollFd::new(notifier, PollFlags::IN)];
    poll(&mut ready, Some(&Default::default())).ok()?;
    if !ready[0].revents().contains(PollFlags::IN) {
        return None;
    }
    // SAFETY: the kernel wants the structure zeroed, and fills exactly that.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        let received = libc::ioctl(notifier.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV as _, &mut call);
        (received == 0).then_some(call)
    }
}

fn destination_of(call: &libc::seccomp_notif) -> Option<SocketAddr> {
    let ([_, address, length, ..], mut bytes) = (call.data.args, [0_u8; size_of::<libc::sockaddr_in6>()]);
    let length = bytes.len().min(length as u32 as usize);
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
    let theirs = libc::iovec { iov_base: address as _, iov_len: length };
    // SAFETY: the kernel writes at most `length` bytes to our buffer, and checks the other address itself.
    let read = unsafe { libc::process_vm_readv(call.pid as i32, &ours, 1, &theirs, 1, 0) };
    as_inet(bytes.get(..read.try_into().ok()?)?).map(|(address, port)| destination(address, port))
}

impl NetworkNamespace {
    pub fn new(notifier: Option<OwnedFd>) -> Self {
        Self {
            notifier,
            servers: BTreeSet::new(),
            listed: Instant::now(),
            stand_ins: BTreeSet::new(),
            held: HashMap::new(),
            connected: VecDeque::new(),
        }
    }

    fn list_servers(&mut self) -> io::Result<()> {
        self.listed = Instant::now();
        let is_the_programs =
            |server: &SocketAddr| server.port() != PROXY_PORT && !self.stand_ins.contains(server);
        self.servers = netlink::listeners()?.into_iter().filter(is_the_programs).collect();
        Ok(())
    }

    fn server_on(&self, port: u16) -> Option<SocketAddr> {
        self.servers.iter().find(|server| server.port() == port).copied()
    }

    /// Holds the call if it is the first on a TCP socket. A socket that we may not look at is taken for such a one.
    fn hold(&mut self, call: &libc::seccomp_notif) -> bool {
        let (socket, mut protocol) = (format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as i32), [0; 32]);
        let Ok(status) = rustix::fs::stat(&socket) else { return true };
        let is_tcp = rustix::fs::getxattr(&socket, "system.sockprotoname", &mut protocol).is_ok()
            && protocol.starts_with(b"TCP");
        let is_new = is_tcp && !self.connected.contains(&status.st_ino);
        if is_new {
            self.held.insert(call.id, status.st_ino);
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
    fn notifier(&self) -> Option<BorrowedFd<'_>> {
        self.notifier.as_ref().map(AsFd::as_fd)
    }

    /// It looks at one call, so that a stream of them cannot keep the watchdog from its turn.
    fn next_call(&mut self) -> Option<Call> {
        let call = receive(self.notifier.as_ref()?)?;
        match destination_of(&call) {
            Some(to) if !self.stays_inside(to) && self.hold(&call) => Some(Call { id: call.id, to }),
            _ => {
                self.resume(call.id, Ok(()));
                None
            }
        }
    }

    fn resume(&mut self, id: u64, verdict: Result<(), Errno>) {
        if let (Some(socket), Ok(())) = (self.held.remove(&id), verdict) {
            self.connected.truncate(REMEMBERED_SOCKETS);
            self.connected.push_front(socket);
        }
        let Some(notifier) = &self.notifier else { return };
        let (error, flags) = match verdict {
            Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => (-errno.raw_os_error(), 0),
        };
        let reply = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: the kernel only reads the structure. It fails if the caller has gone meanwhile.
        unsafe { libc::ioctl(notifier.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND as _, &reply) };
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
        if self.listed.elapsed() > FRESH {
            _ = self.list_servers();
        }
        &self.servers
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
