//! The stronger tier, which confines a program with Linux namespaces. Its first process is their PID 1: when that
//! exits, the kernel kills whatever is left.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread::{self, UnshareFlags};

use super::custody::Custody;
use super::disk::DiskMeter;
use super::landlock::{self, Reach};
use super::lasting::Layouts;
use super::latch::Latch;
use super::netns::{self, NetworkNamespace};
use super::notifier::{Notice, Notifier};
use super::orders::Orders;
use super::procfs::Processes;
use super::root::{PRIVATE_FOLDERS, Root};
use super::runs::{Identity, Runs};
use super::spawner::{Note, Spawner};
use super::switchboard::Loopback;
use super::system::System;
use super::watch::{Charge, Duties, Tree, exit_code, next_child, thrown_away};
use super::{ID, Step, clerk, confine, mounting, report};
use crate::local::protocol::{self, Failure, Report};
use crate::{Exit, Guarding, Limit, Mount, Network, Spec};

/// How many held calls of one layout are served in a row, so that a stream of them cannot keep the watchdog from its turn.
const CALLS_IN_A_ROW: usize = 16;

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

/// What PID 1 does.
pub(super) fn run(charge: &Charge<'_>, system: &System, orders: Orders<'_>) -> Result<(), Failure> {
    // Closes /proc/1 to the program: our descriptors and executable are the host's.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).basic("shield the first process")?;
    if charge.base.lasts { run_many(charge, system) } else { run_one(charge, system, orders) }
}

/// All that does not depend on the run comes before the wait for it. The spawner is confined while the root is still being
/// built, since the kernel is slow to compile a filter.
fn run_one(charge: &Charge<'_>, system: &System, orders: Orders<'_>) -> Result<(), Failure> {
    let limits = &charge.base.limits;
    let spawner = Spawner::fork(charge, 0, |socket| confine_before_root(charge, socket))?;
    let root = Root::base(system, limits.room(), None, charge.real_root)?;
    let descriptors = proxy_sockets(charge)?;

    let Some(spec) = orders.run(system).step("receive the launch")? else {
        report(charge.socket, &Report::Stale);
        return Ok(());
    };
    root.enter(system, &spec.mounts)?;
    let writable = Mount::writable_targets(&spec.mounts);
    let counted = if limits.only_removes() { Vec::new() } else { writable.clone() };
    let disk = DiskMeter::start(counted, Some("/".into()), limits).step("measure the disk")?;
    // A spawner that has failed has said why.
    _ = spawner.post(&(writable, root_device().step("start the program")?), &[]);
    let latch =
        spec.is_spare.then(|| Latch::close(&spec.mounts)).transpose().step("keep a spare from writing")?;
    let mut tree = Namespace { latch: latch.unwrap_or_default(), ..Namespace::default() };
    tree.adopt(0, spawner.wait_until_confined()?);
    tree.network.note_deserted();
    let (private, sees_calls) = (thrown_away(&spec, |private| private.into()), !tree.notifiers.is_empty());
    let duties = Duties { descriptors, disk, private, in_memory: "/".into(), sees_calls };
    charge.watch(&mut tree, Runs::new(Identity::default(), spawner), duties)
}

fn run_many(charge: &Charge<'_>, system: &System) -> Result<(), Failure> {
    let spec: Spec = protocol::read(charge.socket).step("receive the launch")?;
    confine::choose_processors(&charge.base.limits).basic("choose processors")?;
    let layouts = Layouts::new(system, charge.base.limits.room()).basic("mount the private folders")?;
    let in_memory = layouts.private_top();
    let tmp = mounting::open_source(&in_memory.join("tmp"), false).step("open /tmp")?;
    let descriptors = [tmp].into_iter().chain(proxy_sockets(charge)?).collect();
    let disk = DiskMeter::start(Vec::new(), Some(in_memory.clone()), &charge.base.limits)
        .step("measure the disk")?;

    let custody = Custody::new(spec.lasting.clone().unwrap_or_default());
    let mut tree = Namespace { custody, layouts: Some(layouts), ..Namespace::default() };
    tree.custody.guard(spec.watched_guards(), Guarding::Add);
    let (identity, spawner) = (Identity::of(&spec.mounts), tree.lay_out(charge, 0, &spec.mounts)?);
    tree.adopt(0, spawner.wait_until_confined()?);
    let private = thrown_away(&spec, |private| in_memory.join(private.trim_start_matches('/')));
    let duties = Duties { descriptors, disk, private, in_memory, sees_calls: !tree.notifiers.is_empty() };
    charge.watch(&mut tree, Runs::new(identity, spawner), duties)
}

fn proxy_sockets(charge: &Charge<'_>) -> Result<Vec<OwnedFd>, Failure> {
    let sockets =
        if charge.base.network == Network::Proxied { netns::proxy_sockets() } else { Ok(Vec::new()) };
    sockets.basic("listen for the proxy")
}

fn confine_before_root(charge: &Charge<'_>, socket: &UnixStream) -> Result<(), Failure> {
    // `pivot_root` takes along every process of the namespace that stands at the old root.
    process::chdir("/").basic("leave the current folder")?;
    confine_spawner(charge, socket, false)?;
    let ready = protocol::collect(socket).and_then(|ready| ready.ok_or(io::ErrorKind::UnexpectedEof.into()));
    let ((writable, root), _) = ready.step("wait for the new root")?;
    if root_device().ok() != Some(root) {
        return Err(io::Error::other("the kernel left this process behind")).basic("move into the new root");
    }
    enforce_landlock(charge, writable)
}

/// `has_clerk` says that the layout has a watched bind to write to.
pub(super) fn confine_spawner(
    charge: &Charge<'_>,
    socket: &UnixStream,
    has_clerk: bool,
) -> Result<(), Failure> {
    // SAFETY: the flags leave out `FILES`, the one that could invalidate descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }.basic("create a cgroup namespace")?;
    let notifier = confine::apply(charge, has_clerk)?;
    protocol::say(socket, &Note::Confined, notifier.as_ref().map(AsFd::as_fd).as_slice())
        .step("hand over the notifier")
}

/// `binds` are the writable ones.
pub(super) fn enforce_landlock(charge: &Charge<'_>, binds: Vec<PathBuf>) -> Result<(), Failure> {
    // Only Landlock can keep a program from writing where it may remove.
    let (only_removes, lasts) = (charge.base.limits.only_removes(), charge.base.lasts);
    if landlock::abi() == 0 && !only_removes {
        return Ok(());
    }
    let (write, remove) = if only_removes { (Vec::new(), binds) } else { (binds, Vec::new()) };
    let private = Vec::from_iter(
        PRIVATE_FOLDERS.map(PathBuf::from).into_iter().filter(|folder| !remove.contains(folder)),
    );
    let reach = Reach {
        read: vec!["/".into()],
        sockets: if lasts { private.clone() } else { Vec::new() },
        write: [private, write].concat(),
        remove,
        devices: vec!["/dev".into()],
        has_siblings: lasts,
    };
    reach.enforce().basic("apply Landlock")
}

pub(super) fn root_device() -> io::Result<u64> {
    Ok(fs::metadata("/")?.dev())
}

/// PID 1 is the ancestor of every other process of the sandbox.
fn is_alone() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(process::waitid(WaitId::All, options), Err(Errno::CHILD))
}

/// The sandbox's processes, as PID 1 of their namespace holds them.
#[derive(Default)]
struct Namespace<'a> {
    network: NetworkNamespace,
    /// By layout.
    notifiers: BTreeMap<u32, Rc<Notifier>>,
    custody: Custody,
    latch: Latch,
    /// Only a sandbox that lasts has these.
    layouts: Option<Layouts<'a>>,
}

impl Namespace<'_> {
    fn serve_calls(&mut self, number: u32, notifier: &Rc<Notifier>) {
        for _ in 0..CALLS_IN_A_ROW {
            let layout = self.layouts.as_ref().and_then(|layouts| layouts.all.get(&number));
            match (notifier.look(), layout) {
                (Notice::Call(call), Some(layout))
                    if libc::c_long::from(call.data.nr) != libc::SYS_connect =>
                {
                    clerk::serve(&self.custody, &layout.places, notifier, &call);
                }
                (Notice::Call(call), _) => self.network.consider(notifier, &call),
                (Notice::Nothing, _) => return,
                (Notice::Unused, _) => return self.forget(number),
            }
        }
    }

    fn forget(&mut self, layout: u32) {
        self.notifiers.remove(&layout);
        if let Some(layouts) = &mut self.layouts {
            layouts.all.remove(&layout);
        }
    }
}

impl Processes for Namespace<'_> {
    fn processes(&mut self) -> io::Result<Vec<i32>> {
        let numbers =
            fs::read_dir("/proc")?.flatten().filter_map(|item| item.file_name().to_str()?.parse().ok());
        Ok(numbers.filter(|pid| *pid > 1).collect())
    }
}

impl Tree for Namespace<'_> {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        self.notifiers.values().map(|notifier| notifier.as_fd()).collect()
    }

    fn attend(&mut self, exits: &mut Vec<(i32, Exit)>) -> io::Result<Option<Limit>> {
        for (layout, notifier) in self.notifiers.clone() {
            self.serve_calls(layout, &notifier);
        }
        // Bounded, so that a stream of exiting orphans cannot keep the watchdog from its turn.
        while exits.len() < 4096
            && let Some((pid, status)) = next_child(WaitOptions::empty())?
        {
            exits.push((pid.as_raw_pid(), exit_code(status)));
        }
        if !exits.is_empty() && self.layouts.is_none() {
            // The sandbox may end now, and its result names the servers that end with it.
            if is_alone() { self.network.note_deserted() } else { self.network.refresh() }
        }
        Ok(None)
    }

    fn loopback(&mut self) -> &mut dyn Loopback {
        &mut self.network
    }

    fn lay_out(&mut self, charge: &Charge<'_>, layout: u32, mounts: &[Mount]) -> Result<Spawner, Failure> {
        let layouts =
            self.layouts.as_mut().ok_or(io::ErrorKind::Unsupported).step("start another program")?;
        layouts.add(charge, layout, mounts, &self.custody)
    }

    fn adopt(&mut self, layout: u32, notifier: Option<OwnedFd>) {
        self.notifiers.extend(notifier.map(|notifier| (layout, Notifier::new(notifier).into())));
    }

    /// Only its notifier tells for sure that a layout has no process left. One with none stays while it has anything to hide.
    fn retire(&mut self, number: u32) {
        let is_watched =
            |layouts: &Layouts<'_>| layouts.all.get(&number).is_some_and(|layout| layout.places.is_watched());
        if !self.notifiers.contains_key(&number) && !self.layouts.as_ref().is_some_and(is_watched) {
            self.forget(number);
        }
    }

    fn custody(&mut self) -> &mut Custody {
        &mut self.custody
    }

    fn apply_guards(&mut self) -> io::Result<()> {
        self.layouts.as_ref().map_or(Ok(()), |layouts| layouts.hide(&self.custody))
    }

    fn forbid_writes(&mut self) -> io::Result<()> {
        self.latch.close_home()
    }

    fn allow_writes(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.latch).open()
    }

    fn end(&mut self) {
        // SAFETY: in our own pid namespace, -1 is every process of the sandbox but this one.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        while process::wait(WaitOptions::empty()).is_ok() {}
    }
}
