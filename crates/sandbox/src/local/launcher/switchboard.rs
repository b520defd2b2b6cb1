//! The first process's part in the network. It holds a `connect` that no server of the sandbox would answer, asks the
//! backend, and if that agrees, listens at that very address until the call has come through.
//!
//! None of this confines the program, which has no route out. A call that is missed or misread only fails.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::MAX_PORTS;
use crate::local::protocol::{self, Ask, Tell};

/// Further calls wait. This keeps the line from filling.
const MAX_CALLS: usize = 64;
/// How long a call that was let through has to arrive.
const PATIENCE: Duration = Duration::from_secs(2);

/// A `connect` that is being held.
pub(super) struct Call {
    pub id: u64,
    pub to: SocketAddr,
}

/// The sandbox's own network, as a tier keeps it.
pub(super) trait Loopback {
    fn next_call(&mut self) -> Option<Call>;

    /// Lets a call go on, or has it fail.
    fn resume(&mut self, call: u64, verdict: Result<(), Errno>);

    /// A listener that gets the calls for this address.
    fn stand_in(&mut self, address: SocketAddr) -> io::Result<OwnedFd>;

    fn stop_standing_in(&mut self, address: SocketAddr);

    /// Where the program listens. It may be a moment out of date.
    fn servers(&mut self) -> &BTreeSet<SocketAddr>;

    /// Makes the next list of the servers a fresh one, if it might lack any.
    fn refresh(&mut self) {}

    /// A socket that is connecting to this port of the sandbox's loopback.
    fn dial(&mut self, port: u16) -> io::Result<OwnedFd>;
}

/// Where a `connect` to this address really goes.
pub(super) fn destination(address: IpAddr, port: u16) -> SocketAddr {
    let address = match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    };
    SocketAddr::new(address, port)
}

/// The address and port in a `sockaddr`, if it is of IP.
pub(super) fn as_inet(address: &[u8]) -> Option<(IpAddr, u16)> {
    let ip = match i32::from(u16::from_ne_bytes(*address.first_chunk()?)) {
        libc::AF_INET => IpAddr::from(*address.get(4..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*address.get(8..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some((ip, u16::from_be_bytes([address[2], address[3]])))
}

/// A listener of ours, and the calls that are on their way to it.
struct StandIn {
    listener: OwnedFd,
    /// Each with when it is given up.
    expected: VecDeque<(u64, Instant)>,
}

impl StandIn {
    /// Takes the calls that have arrived, each with its connection, and those that are given up.
    fn settle(&mut self) -> Vec<(u64, Option<OwnedFd>)> {
        let (flags, mut settled) = (SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, Vec::new());
        while let Some(&(call, deadline)) = self.expected.front() {
            let socket = rustix::net::accept_with(&self.listener, flags).ok();
            if socket.is_none() && Instant::now() < deadline {
                break;
            }
            settled.push((call, socket));
            self.expected.pop_front();
        }
        settled
    }
}

/// The first process's end of the line, with the calls that are under way.
pub(super) struct Switchboard<'a> {
    line: &'a OwnedFd,
    is_open: bool,
    /// The calls that the backend has yet to decide on.
    held: HashMap<u64, SocketAddr>,
    stand_ins: BTreeMap<SocketAddr, StandIn>,
    /// The servers that the backend knows of.
    told: BTreeSet<SocketAddr>,
}

impl<'a> Switchboard<'a> {
    /// With no proxy nobody is at the other end, and it does nothing.
    pub fn new(line: &'a OwnedFd, has_proxy: bool) -> Self {
        Self {
            line,
            is_open: has_proxy,
            held: HashMap::new(),
            stand_ins: BTreeMap::new(),
            told: BTreeSet::new(),
        }
    }

    /// What to wait on, the line first.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let stand_ins = self.stand_ins.values().map(|stand_in| stand_in.listener.as_fd());
        self.is_open.then(|| self.line.as_fd()).into_iter().chain(stand_ins)
    }

    /// Tells the backend which ports are listening at this moment, and returns them.
    pub fn refresh(&mut self, loopback: &mut dyn Loopback) -> Vec<u16> {
        if self.is_open {
            loopback.refresh();
            self.report(loopback.servers());
        }
        ports_of(&self.told)
    }

    /// Does what is due, without waiting. `is_asked` says that the first of the sources was ready.
    pub fn attend(&mut self, loopback: &mut dyn Loopback, is_asked: bool) {
        if is_asked && self.is_open {
            self.answer(loopback);
        }
        self.hand_out(loopback);
        for _ in 0..MAX_CALLS {
            if !self.has_room() {
                break;
            }
            let Some(Call { id, to }) = loopback.next_call() else { break };
            if self.tell(&Tell::Calling { call: id, to }, None) {
                self.held.insert(id, to);
            } else {
                loopback.resume(id, Err(Errno::CONNREFUSED));
            }
        }
        if self.is_open {
            self.report(loopback.servers());
        }
    }

    fn has_room(&self) -> bool {
        let expected: usize = self.stand_ins.values().map(|stand_in| stand_in.expected.len()).sum();
        self.held.len() + expected < MAX_CALLS
    }

    fn tell(&self, message: &Tell, socket: Option<&OwnedFd>) -> bool {
        self.is_open && protocol::say(self.line, message, socket.map(AsFd::as_fd).as_slice()).is_ok()
    }

    fn answer(&mut self, loopback: &mut dyn Loopback) {
        match protocol::hear(self.line) {
            Ok(Some((Ask::Dial { id, port }, _))) => {
                self.tell(&Tell::Dialed(id), loopback.dial(port).ok().as_ref());
            }
            Ok(Some((Ask::Allow(call), _))) => {
                let Some(to) = self.held.remove(&call) else { return };
                let verdict = self.expect(loopback, call, to);
                if verdict.is_err() {
                    self.tell(&Tell::Connected(call), None);
                }
                // A server of the program's own has taken that port meanwhile, and gets the call.
                let is_own = to.ip().is_loopback() && verdict == Err(Errno::ADDRINUSE);
                loopback.resume(call, if is_own { Ok(()) } else { verdict });
            }
            Ok(Some((Ask::Refuse { call, errno }, _))) => {
                self.held.remove(&call);
                loopback.resume(call, Err(Errno::from_raw_os_error(errno)));
            }
            Ok(None) | Err(_) => {
                self.is_open = false;
                for (call, _) in self.held.drain() {
                    loopback.resume(call, Err(Errno::CONNREFUSED));
                }
            }
        }
    }

    /// Makes sure that something listens where a held call is going.
    fn expect(&mut self, loopback: &mut dyn Loopback, call: u64, to: SocketAddr) -> Result<(), Errno> {
        let stand_in = match self.stand_ins.entry(to) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let listener = loopback.stand_in(to);
                let listener = listener.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
                new.insert(StandIn { listener, expected: VecDeque::new() })
            }
        };
        stand_in.expected.push_back((call, Instant::now() + PATIENCE));
        Ok(())
    }

    /// Gives the backend each connection that has arrived. Calls to one address are alike, so any may get any.
    fn hand_out(&mut self, loopback: &mut dyn Loopback) {
        for (address, mut stand_in) in std::mem::take(&mut self.stand_ins) {
            let settled = stand_in.settle();
            // The listener goes first: once the host has answered, the program may want this port for itself.
            if stand_in.expected.is_empty() {
                drop(stand_in);
                loopback.stop_standing_in(address);
            } else {
                self.stand_ins.insert(address, stand_in);
            }
            for (call, socket) in settled {
                self.tell(&Tell::Connected(call), socket.as_ref());
            }
        }
    }

    fn report(&mut self, servers: &BTreeSet<SocketAddr>) {
        if *servers == self.told {
            return;
        }
        if self.tell(&Tell::Listening(ports_of(servers)), None) {
            self.told.clone_from(servers);
        }
    }
}

fn ports_of(servers: &BTreeSet<SocketAddr>) -> Vec<u16> {
    BTreeSet::from_iter(servers.iter().map(SocketAddr::port)).into_iter().take(MAX_PORTS).collect()
}
