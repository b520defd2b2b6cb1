//! A private loopback without a network namespace. No IP socket is ever made: a TCP socket is a Unix one
//! in disguise, and every address, of any family, stands for a socket in a folder that the program
//! cannot name. So there is no address by which it could reach the host.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use libc::c_long;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::super::switchboard::{as_inet, destination};
use super::calls::Argument::{Data, Value};
use super::calls::{DONE, Replacement, Verdict, c_string};
use super::files::{At, Files};
use super::task::Task;
use crate::{Network, PROXY_PORT};

const UNIX: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();
const INET: [u8; 2] = (libc::AF_INET as u16).to_ne_bytes();
const INET6: [u8; 2] = (libc::AF_INET6 as u16).to_ne_bytes();
const FIRST_FREE_PORT: u16 = 49_152;
/// Past this many records, those of closed sockets are dropped.
const PRUNE_AT: usize = 50_000;
/// How often the descriptors of all processes are searched for servers that have closed.
const SERVER_CHECK: Duration = Duration::from_millis(250);

/// What to do once a replaced call has succeeded.
pub(super) enum After {
    Nothing,
    /// Record the socket in this descriptor, or else in the call's result.
    Record(Option<u64>, Socket),
    /// Record the result, and give the program its peer's address.
    Accepted(Socket, [u64; 2]),
    /// Record that the socket in this descriptor listens.
    Listening(u64),
}

/// The addresses that the program is told one of its sockets has.
#[derive(Clone)]
pub(super) struct Socket {
    own: Vec<u8>,
    peer: Option<Vec<u8>>,
    bound_to: Option<PathBuf>,
}

/// Answers the program's system calls on sockets.
pub(super) struct Sockets {
    folder: PathBuf,
    network: Network,
    /// By inode.
    known: HashMap<u64, Socket>,
    prune_at: usize,
    /// The program's listening sockets by inode, then only their addresses, and when they were last looked for.
    listening: HashMap<u64, SocketAddr>,
    servers: BTreeSet<SocketAddr>,
    checked: Instant,
    next_port: u16,
    names: RandomState,
}

fn inet(address: IpAddr, port: u16) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => [&INET[..], &port.to_be_bytes(), &address.octets(), &[0; 8]].concat(),
        IpAddr::V6(address) => {
            [&INET6[..], &port.to_be_bytes(), &[0; 4], &address.octets(), &[0; 4]].concat()
        }
    }
}

fn is_local(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.is_unspecified()
}

/// In the same family.
fn loopback(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

fn inode(task: &Task, descriptor: u64) -> Option<u64> {
    task.link_to(descriptor as i32).metadata().ok().map(|file| file.ino())
}

fn open_in(processes: Vec<i32>) -> HashSet<u64> {
    let open = processes
        .into_iter()
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flatten()
        .flatten();
    open.filter_map(|item| {
        item.path().read_link().ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
    .collect()
}

fn unix_socket() -> Result<OwnedFd> {
    rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}

/// `bind` or `connect` with a host path.
fn addressed(number: c_long, descriptor: u64, real: &Path, socket: Socket) -> Replacement {
    let address = [&UNIX[..], &c_string(real)].concat();
    let arguments = [Value(descriptor), Data(0), Value(address.len() as u64)];
    Replacement {
        after: After::Record(Some(descriptor), socket),
        ..Replacement::new(number, arguments, address)
    }
}

fn listen_at(path: &Path) -> io::Result<OwnedFd> {
    let socket = unix_socket()?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

fn tell(task: &Task, address: &[u8], [to, length]: [u64; 2]) -> Result<()> {
    let room = u32::from_ne_bytes(task.read(length, 4)?.as_chunks().0[0]) as usize;
    task.write(to, &address[..address.len().min(room)])?;
    task.write(length, &(address.len() as u32).to_ne_bytes())
}

impl Sockets {
    pub(super) fn new(folder: PathBuf, network: Network) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        Ok(Self {
            folder,
            network,
            known: HashMap::new(),
            prune_at: PRUNE_AT,
            listening: HashMap::new(),
            servers: BTreeSet::new(),
            checked: Instant::now(),
            next_port: FIRST_FREE_PORT,
            names: RandomState::new(),
        })
    }

    /// For this family, then for the other. A server may bind both, or one to serve both.
    fn places(&self, port: u16, is_v4: bool) -> [PathBuf; 2] {
        [is_v4, !is_v4].map(|is_v4| self.folder.join(format!("{}-{port}", if is_v4 { 4 } else { 6 })))
    }

    /// Where a connection to this port goes.
    fn port(&self, port: u16, is_v4: bool) -> PathBuf {
        let [own, other] = self.places(port, is_v4);
        if !own.exists() && other.exists() { other } else { own }
    }

    /// On the proxy's port.
    pub(super) fn listen(&self) -> io::Result<OwnedFd> {
        listen_at(&self.port(PROXY_PORT, true))
    }

    /// Where a connection to this address outside the sandbox goes.
    fn outside(&self, address: SocketAddr) -> PathBuf {
        self.folder.join(format!("o{:x}", self.names.hash_one(address)))
    }

    pub(super) fn stand_in(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        listen_at(&self.outside(address))
    }

    pub(super) fn stop_standing_in(&self, address: SocketAddr) {
        _ = fs::remove_file(self.outside(address));
    }

    pub(super) fn servers(&mut self, processes: &dyn Fn() -> Vec<i32>) -> &BTreeSet<SocketAddr> {
        if !self.listening.is_empty() && self.checked.elapsed() > SERVER_CHECK {
            let open = open_in(processes());
            self.listening.retain(|inode, _| open.contains(inode));
            (self.servers, self.checked) = (self.listening.values().copied().collect(), Instant::now());
        }
        &self.servers
    }

    fn note_server(&mut self, inode: u64) {
        if let Some(address) = self.known.get(&inode).and_then(|socket| as_inet(&socket.own)) {
            self.listening.insert(inode, address.into());
            self.servers.insert(address.into());
        }
    }

    pub(super) fn dial(&self, port: u16) -> io::Result<OwnedFd> {
        let socket = unix_socket()?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(self.port(port, true))?)?;
        Ok(socket)
    }

    fn free_port(&mut self) -> u16 {
        self.next_port = self.next_port.checked_add(1).unwrap_or(FIRST_FREE_PORT);
        self.next_port
    }

    /// A datagram could be sent to any address with no `connect`, so there are none.
    pub(super) fn create(&self, number: c_long, [family, kind, _, pair, ..]: [u64; 6]) -> Result<Verdict> {
        let (flags, is_pair) = (kind & !0xf, number == libc::SYS_socketpair);
        let unix = |kind: i32| {
            Replacement::new(
                number,
                [libc::AF_UNIX as u64, flags | kind as u64, 0, pair].map(Value),
                Vec::new(),
            )
        };
        match (family as i32, kind as i32 & 0xf) {
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET) => Ok(Verdict::Proceed),
            (libc::AF_UNIX, libc::SOCK_DGRAM) if is_pair => Ok(Verdict::Replace(unix(libc::SOCK_SEQPACKET))),
            (libc::AF_INET | libc::AF_INET6 | libc::AF_NETLINK, _) if self.network == Network::Host => {
                Ok(Verdict::Proceed)
            }
            (family @ (libc::AF_INET | libc::AF_INET6), libc::SOCK_STREAM) if !is_pair => {
                let any = if family == libc::AF_INET {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                let socket = Socket { own: inet(any, 0), peer: None, bound_to: None };
                Ok(Verdict::Replace(Replacement {
                    after: After::Record(None, socket),
                    ..unix(libc::SOCK_STREAM)
                }))
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    /// The real socket for a Unix address. One with a path has a stand-in there, which no socket is behind.
    fn behind(&self, files: &Files<'_>, name: &[u8], make: bool) -> Result<PathBuf> {
        let key = match name.split(|byte| *byte == 0).next().filter(|path| !path.is_empty()) {
            None => self.names.hash_one(name),
            Some(path) => {
                let at = At::here(OsStr::from_bytes(path).into());
                if make {
                    files
                        .make_node(&at, (libc::S_IFSOCK | 0o777).into())
                        .map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
                }
                let stand_in = rustix::fs::fstat(files.find(&at, at.last)?.pin()?)?;
                self.names.hash_one((stand_in.st_dev, stand_in.st_ino))
            }
        };
        Ok(self.folder.join(format!("u{key:x}")))
    }

    fn is_taken(&self, real: &Path, processes: &dyn Fn() -> Vec<i32>) -> bool {
        let is_bound = |inode: &u64| {
            self.known.get(inode).is_some_and(|socket| socket.bound_to.as_deref() == Some(real))
        };
        real.exists() && (real == self.port(PROXY_PORT, true) || open_in(processes()).iter().any(is_bound))
    }

    pub(super) fn bind(
        &mut self,
        files: &Files<'_>,
        descriptor: u64,
        address: &[u8],
        processes: &dyn Fn() -> Vec<i32>,
    ) -> Result<Verdict> {
        let (real, own) = match (address.strip_prefix(&UNIX), as_inet(address)) {
            (Some([]), _) => return Ok(DONE),
            (Some(name), _) => (self.behind(files, name, true)?, address.to_vec()),
            _ if self.network == Network::Host => return Ok(Verdict::Proceed),
            (_, Some((ip, port))) if is_local(ip) => {
                let port = if port == 0 { self.free_port() } else { port };
                let [own, other] = self.places(port, ip.is_ipv4());
                if !self.is_taken(&other, processes) {
                    _ = fs::remove_file(other);
                }
                (own, inet(ip, port))
            }
            _ => return Err(Errno::ADDRNOTAVAIL),
        };
        // A file's number can be used again while a socket that was bound to it still lives.
        let is_path = address.starts_with(&UNIX) && address[2] != 0;
        if !is_path && self.is_taken(&real, processes) {
            return Err(Errno::ADDRINUSE);
        }
        _ = fs::remove_file(&real);
        let socket = Socket { own, peer: None, bound_to: Some(real.clone()) };
        Ok(Verdict::Replace(addressed(libc::SYS_bind, descriptor, &real, socket)))
    }

    pub(super) fn connect(&mut self, files: &Files<'_>, descriptor: u64, address: &[u8]) -> Result<Verdict> {
        let call = |real: &Path, own| {
            let socket = Socket { own, peer: Some(address.to_vec()), bound_to: None };
            addressed(libc::SYS_connect, descriptor, real, socket)
        };
        if let Some(name) = address.strip_prefix(&UNIX) {
            let real = self.behind(files, name, false)?;
            return if real.exists() {
                Ok(Verdict::Replace(call(&real, UNIX.to_vec())))
            } else {
                Err(Errno::CONNREFUSED)
            };
        }
        if self.network == Network::Host {
            // Only trusted programs get the host's network, so this address may be read twice.
            return Ok(Verdict::Proceed);
        }
        if inode(files.task, descriptor)
            .and_then(|inode| self.known.get(&inode))
            .is_some_and(|socket| socket.peer.is_some())
        {
            return Err(Errno::ISCONN);
        }
        let (ip, port) = as_inet(address).ok_or(Errno::NETUNREACH)?;
        let (server, own) = (self.port(port, ip.is_ipv4()), inet(loopback(ip), self.free_port()));
        if is_local(ip) && server.exists() {
            Ok(Verdict::Replace(call(&server, own)))
        } else if self.network == Network::Proxied {
            let to = destination(ip, port);
            Ok(Verdict::Hold(to, call(&self.outside(to), own)))
        } else {
            Err(if is_local(ip) { Errno::CONNREFUSED } else { Errno::NETUNREACH })
        }
    }

    /// An option of TCP or IP. Setting one does nothing, and nothing is ever delayed.
    pub(super) fn option(task: &Task, [level, name, to, length]: [u64; 4]) -> Result<Verdict> {
        let value = i32::from((level as i32, name as i32) == (libc::IPPROTO_TCP, libc::TCP_NODELAY));
        tell(task, &value.to_ne_bytes(), [to, length]).map(|()| DONE)
    }

    /// With a long queue: where TCP would have a client wait, a Unix socket turns it away.
    pub(super) fn start_listening(descriptor: u64) -> Verdict {
        Verdict::Replace(Replacement {
            after: After::Listening(descriptor),
            ..Replacement::new(libc::SYS_listen, [Value(descriptor), Value(4096)], Vec::new())
        })
    }

    pub(super) fn accept(&mut self, task: &Task, [descriptor, to, length, flags]: [u64; 4]) -> Verdict {
        let port = self.free_port();
        let Some(listener) = inode(task, descriptor).and_then(|inode| self.known.get(&inode)) else {
            return Verdict::Proceed;
        };
        let (own, peer) = match as_inet(&listener.own) {
            Some((ip, own)) => (inet(loopback(ip), own), inet(loopback(ip), port)),
            None => (listener.own.clone(), UNIX.to_vec()),
        };
        let after = After::Accepted(Socket { own, peer: Some(peer), bound_to: None }, [to, length]);
        Verdict::Replace(Replacement {
            after,
            ..Replacement::new(libc::SYS_accept4, [descriptor, 0, 0, flags].map(Value), Vec::new())
        })
    }

    pub(super) fn name(
        &self,
        task: &Task,
        number: c_long,
        [descriptor, to, length]: [u64; 3],
    ) -> Result<Verdict> {
        let Some(socket) = inode(task, descriptor).and_then(|inode| self.known.get(&inode)) else {
            return Ok(Verdict::Proceed);
        };
        let address = if number == libc::SYS_getsockname {
            &socket.own
        } else {
            socket.peer.as_ref().ok_or(Errno::NOTCONN)?
        };
        tell(task, address, [to, length]).map(|()| DONE)
    }

    pub(super) fn finish(
        &mut self,
        task: &Task,
        after: After,
        result: u64,
        processes: &dyn Fn() -> Vec<i32>,
    ) {
        let (descriptor, socket) = match after {
            After::Nothing => return,
            After::Listening(descriptor) => {
                return self.note_server(inode(task, descriptor).unwrap_or_default());
            }
            After::Record(descriptor, socket) => (descriptor.unwrap_or(result), socket),
            After::Accepted(socket, place) => {
                // It fails if the program did not ask for the address.
                _ = tell(task, socket.peer.as_deref().unwrap_or_default(), place);
                (result, socket)
            }
        };
        self.known.extend(inode(task, descriptor).map(|inode| (inode, socket)));
        if self.known.len() >= self.prune_at {
            let open = open_in(processes());
            self.known.retain(|inode, _| open.contains(inode));
            self.prune_at = self.known.len() + PRUNE_AT;
        }
    }
}
