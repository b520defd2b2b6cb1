//! The stronger tier. Its first process is PID 1 of new namespaces: when that exits, the kernel kills
//! whatever is left.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use rustix::thread::{self, UnshareFlags};

use super::disk::DiskMeter;
use super::landlock::Reach;
use super::root::PRIVATE_FOLDERS;
use super::watch::{Charge, Tree, exit_code};
use super::{ID, Step, check, confine};
use crate::local::protocol::Failure;
use crate::{Exit, Network, PROXY_PORT};

/// For this process's children.
pub(super) fn enter(network: Network) -> Result<(), Failure> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let mut flags = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    flags.set(UnshareFlags::NEWNET, network != Network::Host);
    // SAFETY: the flags leave out `FILES`, the one that could invalidate descriptors.
    unsafe { thread::unshare_unsafe(flags) }.basic("create namespaces")?;
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{ID} {user} 1")),
        ("gid_map", format!("{ID} {group} 1")),
    ] {
        fs::write(format!("/proc/self/{file}"), text).basic("map the user into its namespace")?;
    }
    rustix::system::sethostname(b"skillcell").basic("set the host name")?;
    if network != Network::Host {
        start_loopback().basic("start the loopback interface")?;
    }
    Ok(())
}

fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the kernel only reads the one that it is given.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request).into()).map(drop)
    }
}

/// What PID 1 does, once it is in the new root.
pub(super) fn run(mut charge: Charge<'_>) -> Result<(), Failure> {
    let spec = &charge.launch.spec;
    // Closes /proc/1 to the program: our descriptors and executable are the host's.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).basic("shield the first process")?;
    let writable: Vec<_> = spec.writable().map(Into::into).collect();
    let disk = spec.limits.disk_bytes.map(|limit| DiskMeter::start(writable.clone(), true, limit));
    let disk = disk.transpose().step("measure the disk")?;
    let listener =
        (spec.network == Network::Proxied).then(listen).transpose().basic("listen for the proxy")?;
    let child = charge.fork(|charge| {
        // SAFETY: the flags leave out `FILES`, the one that could invalidate descriptors.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }.basic("create a cgroup namespace")?;
        let write = PRIVATE_FOLDERS.map(Into::into).into_iter().chain(writable).collect();
        confine::apply(
            charge,
            &Reach { read: vec!["/".into()], write, devices: vec!["/dev".into()], sockets: None },
        )
    })?;
    charge.watch(&mut Namespace { child }, listener, disk)
}

fn tcp_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?)
}

fn listen() -> io::Result<OwnedFd> {
    let socket = tcp_socket()?;
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

struct Namespace {
    child: Pid,
}

impl Tree for Namespace {
    fn attend(&mut self) -> io::Result<Option<Exit>> {
        // Bounded, so that a stream of exiting orphans cannot keep the watchdog from its turn.
        for _ in 0..4096 {
            match process::wait(WaitOptions::NOHANG)? {
                Some((pid, status)) if pid == self.child => return Ok(Some(exit_code(status))),
                Some(_) => {}
                None => break,
            }
        }
        Ok(None)
    }

    fn processes(&mut self) -> io::Result<Vec<i32>> {
        let numbers =
            fs::read_dir("/proc")?.flatten().filter_map(|item| item.file_name().to_str()?.parse().ok());
        Ok(numbers.filter(|pid| *pid > 1).collect())
    }

    fn dial(&self, port: u16) -> io::Result<OwnedFd> {
        let socket = tcp_socket()?;
        match rustix::net::connect(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)) {
            Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }

    fn end(&mut self) {
        // SAFETY: in our own pid namespace, -1 is every process of the sandbox but this one.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        while process::wait(WaitOptions::empty()).is_ok() {}
    }
}
