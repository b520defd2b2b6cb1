//! The stronger tier, which confines a program with Linux namespaces. Its first process is their PID 1: when that
//! exits, the kernel kills whatever is left.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::{fs, io};

use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use rustix::thread::{self, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::disk::DiskMeter;
use super::landlock::{self, Reach};
use super::netns::{self, NetworkNamespace};
use super::orders::Orders;
use super::procfs::Processes;
use super::root::{PRIVATE_FOLDERS, Root};
use super::switchboard::Loopback;
use super::system::System;
use super::watch::{Charge, Duties, Tree, exit_code};
use super::{ID, Step, confine, report};
use crate::local::protocol::{self, Failure, Report};
use crate::{Exit, Network, Spec};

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
        netns::start_loopback().basic("start the loopback interface")?;
    }
    Ok(())
}

/// What PID 1 does. All that does not depend on the run comes before the wait for it.
pub(super) fn run(mut charge: Charge<'_>, system: &System, orders: Orders<'_>) -> Result<(), Failure> {
    let base = charge.base;
    // Closes /proc/1 to the program: our descriptors and executable are the host's.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).basic("shield the first process")?;
    let (mut release, held) = UnixStream::pair().step("start the program")?;
    let child = charge.fork(|charge| await_program(charge, &held))?;
    drop(held);
    let root = Root::base(system, base.limits.room(), charge.real_root)?;
    let sockets = if base.network == Network::Proxied { netns::proxy_sockets() } else { Ok(Vec::new()) };
    let sockets = sockets.basic("listen for the proxy")?;

    let Some(mut spec) = orders.run(system).step("receive the launch")? else {
        report(charge.socket, &Report::Stale);
        return Ok(());
    };
    root.enter(system, &spec.mounts)?;
    let writable: Vec<PathBuf> = spec.writable().map(Into::into).collect();
    let counted = if base.limits.only_removes() { Vec::new() } else { writable.clone() };
    let disk = base.limits.room().map(|limit| DiskMeter::start(counted, true, limit));
    let disk = disk.transpose().step("measure the disk")?;
    let duties = Duties::new(&spec, sockets, disk, |private| private.into());
    spec.mounts.clear();
    let go = root_device().and_then(|root| protocol::frame(&Go { spec, writable, root }));
    // A child that has failed has said why, and its exit ends the watch.
    _ = release.write_all(&go.step("start the program")?);
    let notifier = protocol::receive(&release, &mut [0]).ok().and_then(|(_, mut sent)| sent.pop());
    let sees_calls = notifier.is_some();
    charge.watch(&mut Namespace { child, network: NetworkNamespace::new(notifier) }, duties, sees_calls)
}

/// What PID 1 tells its child once the root is ready.
#[derive(Serialize, Deserialize)]
struct Go {
    spec: Spec,
    writable: Vec<PathBuf>,
    root: u64,
}

/// The child is confined while the root is still being built, since the kernel is slow to compile a filter.
fn await_program(charge: &Charge<'_>, held: &UnixStream) -> Result<Spec, Failure> {
    // `pivot_root` takes along every process of the namespace that stands at the old root.
    process::chdir("/").basic("leave the current folder")?;
    // SAFETY: the flags leave out `FILES`, the one that could invalidate descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }.basic("create a cgroup namespace")?;
    let notifier = confine::apply(charge)?;
    protocol::send(held, &[0], notifier.as_ref().map(AsFd::as_fd).as_slice())
        .step("hand over the notifier")?;
    drop(notifier);
    let Go { spec, writable, root } = protocol::read(held).step("wait for the new root")?;
    if root_device().ok() != Some(root) {
        return Err(io::Error::other("the kernel left this process behind")).basic("move into the new root");
    }
    // Only Landlock can keep a program from writing where it may remove.
    let only_removes = spec.limits.only_removes();
    if landlock::abi() > 0 || only_removes {
        reach(writable, only_removes).enforce().basic("apply Landlock")?;
    }
    Ok(spec)
}

fn reach(binds: Vec<PathBuf>, only_removes: bool) -> Reach {
    let (write, remove) = if only_removes { (Vec::new(), binds) } else { (binds, Vec::new()) };
    let private = PRIVATE_FOLDERS.map(PathBuf::from).into_iter().filter(|folder| !remove.contains(folder));
    let write = private.chain(write).collect();
    Reach { read: vec!["/".into()], write, remove, devices: vec!["/dev".into()], sockets: None }
}

fn root_device() -> io::Result<u64> {
    Ok(fs::metadata("/")?.dev())
}

/// The program's processes, as PID 1 of their namespace holds them.
struct Namespace {
    child: Pid,
    network: NetworkNamespace,
}

impl Processes for Namespace {
    fn processes(&mut self) -> io::Result<Vec<i32>> {
        let numbers =
            fs::read_dir("/proc")?.flatten().filter_map(|item| item.file_name().to_str()?.parse().ok());
        Ok(numbers.filter(|pid| *pid > 1).collect())
    }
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

    fn loopback(&mut self) -> &mut dyn Loopback {
        &mut self.network
    }

    fn end(&mut self) {
        // SAFETY: in our own pid namespace, -1 is every process of the sandbox but this one.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        while process::wait(WaitOptions::empty()).is_ok() {}
    }
}
