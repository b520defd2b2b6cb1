//! What the sandbox's first process does on either tier: it carries out the backend's orders, watches the programs and
//! their limits, ends the tree, and reports.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitStatus};

use super::cgroup::Cgroup;
use super::custody::Custody;
use super::disk::DiskMeter;
use super::procfs::Processes;
use super::runs::Runs;
use super::spawner::Spawner;
use super::switchboard::{Loopback, Switchboard};
use super::watchdog::Watchdog;
use super::{Step, check, fork, landlock, leftovers, report};
use crate::local::protocol::{self, Answer, Base, Enforced, Failure, Order, Report, Tell};
use crate::{Exit, Guarding, Guards, HOME, Journals, Leftovers, Limit, Mount, Network, Spec};

/// The sandbox's processes, as a tier keeps hold of them.
pub(super) trait Tree: Processes {
    /// What else to wait on, besides the signals of children.
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Deals with what processes have done, without waiting, and adds those that have exited to `exits`.
    fn attend(&mut self, exits: &mut Vec<(i32, Exit)>) -> io::Result<Option<Limit>>;

    fn loopback(&mut self) -> &mut dyn Loopback;

    /// In a sandbox that lasts, builds another layout of mounts and starts its spawner.
    fn lay_out(&mut self, charge: &Charge<'_>, layout: u32, mounts: &[Mount]) -> Result<Spawner, Failure>;

    /// Takes what a layout's spawner has got from seccomp.
    fn adopt(&mut self, _layout: u32, _notifier: Option<OwnedFd>) {}

    /// The layout gets no further program, so it can go with its last process.
    fn retire(&mut self, layout: u32);

    fn custody(&mut self) -> &mut Custody;

    /// Brings every layout up to date with the custody's guards.
    fn apply_guards(&mut self) -> io::Result<()>;

    /// For a spare program that is ready.
    fn forbid_writes(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// For one that is being released.
    fn allow_writes(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Returns once no process is left.
    fn end(&mut self);
}

/// All that the sandbox's first process needs to start and watch programs.
pub(super) struct Charge<'a> {
    pub socket: &'a UnixStream,
    pub base: &'a Base,
    pub line: OwnedFd,
    pub cgroup: Cell<Option<&'a Cgroup>>,
    pub real_root: bool,
}

/// What a tier has made for the sandbox before its first program.
pub(super) struct Duties {
    /// For the backend.
    pub descriptors: Vec<OwnedFd>,
    pub disk: Option<DiskMeter>,
    /// Where we find the home and `/tmp`, if they go with the sandbox.
    pub private: [Option<PathBuf>; 2],
    /// With namespaces, where we find the file system of the private folders.
    pub in_memory: PathBuf,
    pub sees_calls: bool,
}

/// For [`Duties::private`]. `find` gives our path for a private folder.
pub(super) fn thrown_away(spec: &Spec, find: impl Fn(&str) -> PathBuf) -> [Option<PathBuf>; 2] {
    [HOME, "/tmp"].map(|folder| (!spec.covers(folder)).then(|| find(folder)))
}

impl Charge<'_> {
    /// The child then calls [`Charge::join_cgroup`].
    pub(super) fn fork(&self, is_first: bool) -> Result<Option<Pid>, Failure> {
        block_child_signal().basic("watch for exits")?;
        match self.cgroup.get().map(Cgroup::fork_into) {
            // A cgroup that refuses the first child leaves the counting to the watchdog.
            Some(Err(_)) if is_first => self.cgroup.set(None),
            Some(forked) => return forked.step("start the program"),
            None => {}
        }
        fork().step("start the program")
    }

    pub(super) fn join_cgroup(&self) -> Result<(), Failure> {
        self.cgroup.get().map_or(Ok(()), Cgroup::join).basic("join the cgroup")
    }

    pub(super) fn watch(&self, tree: &mut dyn Tree, runs: Runs, duties: Duties) -> Result<(), Failure> {
        let Duties { descriptors, disk, private, in_memory, sees_calls } = duties;
        let watchdog = Watchdog::new(self.base, self.cgroup.get(), disk, in_memory);
        let told = protocol::say(&self.line, &Tell::Up, &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)));
        drop(descriptors);
        let switchboard = Switchboard::new(&self.line, self.base.network == Network::Proxied);
        let mut watch = Watch {
            charge: self,
            tree,
            runs,
            watchdog,
            switchboard,
            home: private[0].as_deref(),
            is_terminating: false,
        };
        let exit = told.and_then(|()| watch.until_end());
        let Watch { tree, mut watchdog, .. } = watch;
        let processes = leftovers::processes(tree).unwrap_or_default();
        tree.end();
        let exit = exit.step("watch the program")??;
        let exit = watchdog.last_look(tree).step("watch the limits")?.map_or(exit, Exit::Exceeded);
        let (landlock_abi, cgroup_version) = (landlock::abi(), self.cgroup.get().map(Cgroup::version));
        let [home, tmp] =
            private.each_ref().map(|folder| folder.as_deref().map(leftovers::files).unwrap_or_default());
        let leftovers =
            Leftovers { processes, home, tmp, journals: tree.custody().journals(), ..Leftovers::default() };
        report(
            self.socket,
            &Report::Ended(exit, Enforced { landlock_abi, cgroup_version, sees_calls }, leftovers),
        );
        Ok(())
    }
}

/// How a sandbox ends: as its only program did, or for a reason of its own.
type Ending = Result<Exit, Failure>;

/// The first process's loop.
struct Watch<'a, 'b> {
    charge: &'a Charge<'b>,
    tree: &'a mut dyn Tree,
    runs: Runs,
    watchdog: Watchdog<'a>,
    switchboard: Switchboard<'a>,
    /// Where we find the home, if it goes with the sandbox.
    home: Option<&'a Path>,
    is_terminating: bool,
}

impl Watch<'_, '_> {
    /// Until the only program exits, a limit is passed, or the supervisor closes its socket.
    fn until_end(&mut self) -> io::Result<Ending> {
        let children = child_signals()?;
        loop {
            let mut sources = vec![self.charge.socket.as_fd(), children.as_fd()];
            sources.extend(self.switchboard.sources().chain(self.tree.sources()).chain(self.runs.sources()));
            let [is_ordered, is_signalled, is_asked] = wait_for(&sources, self.due())?;
            if is_signalled {
                rustix::io::read(&children, &mut [0; size_of::<libc::signalfd_siginfo>()])?;
            }
            if let Some(ending) = self.attend(is_asked)? {
                return Ok(ending);
            }
            if is_ordered {
                let Ok(Some(((number, order), streams))) = protocol::collect(self.charge.socket) else {
                    return Ok(Ok(Exit::KILLED));
                };
                self.obey(number, order, &streams)?;
            }
            if let Some(ending) = self.report_finished()? {
                return Ok(ending);
            }
        }
    }

    fn due(&self) -> Instant {
        let may_wait = self.charge.base.lasts || self.runs.has_spare();
        self.watchdog.due(may_wait && self.runs.is_idle() && !self.is_terminating)
    }

    fn attend(&mut self, is_asked: bool) -> io::Result<Option<Ending>> {
        let mut exits = Vec::new();
        let mut passed = self.tree.attend(&mut exits)?;
        self.runs.attend(self.tree, &exits)?;
        // Also after an exit, which may follow a last connection at once.
        self.switchboard.attend(self.tree.loopback(), is_asked);
        if passed.is_none() && Instant::now() >= self.due() {
            self.runs.hunt(self.tree)?;
            passed = self.watchdog.look(self.tree)?;
        }
        if passed.is_none() && self.is_terminating && self.tree.processes()?.is_empty() {
            return Ok(Some(Ok(Exit::Code(0))));
        }
        Ok(passed.map(|limit| Ok(Exit::Exceeded(limit))))
    }

    fn obey(&mut self, number: u32, order: Order, streams: &[OwnedFd]) -> io::Result<()> {
        let answer = match order {
            Order::Spawn(spec) => return self.spawn(number, &spec, streams),
            Order::Kill => return self.runs.kill(self.tree, number, Exit::KILLED),
            Order::Terminate => {
                self.is_terminating = true;
                return self.runs.terminate(self.tree);
            }
            Order::Guard(guards, how) => Answer::Guarded(self.guard(guards, how)?),
            Order::List => Answer::Listed(leftovers::commands(self.runs.programs(self.tree)?)),
            Order::Rest(run) if self.runs.is_spare(run) => {
                self.tree.forbid_writes()?;
                Answer::Weighed(self.watchdog.weigh(self.tree)?)
            }
            Order::Release(run, lifetime) if self.runs.is_spare(run) => self.release(run, lifetime)?,
            Order::Rest(_) | Order::Release(..) => Answer::Gone,
        };
        report(self.charge.socket, &Report::Answer(number, Ok(answer)));
        Ok(())
    }

    fn spawn(&mut self, number: u32, spec: &Spec, streams: &[OwnedFd]) -> io::Result<()> {
        self.guard(spec.watched_guards(), Guarding::Add)?;
        self.watchdog.count_too(spec)?;
        self.runs.spawn(self.charge, self.tree, number, spec, streams);
        Ok(())
    }

    fn release(&mut self, run: u32, lifetime: Option<Duration>) -> io::Result<Answer> {
        self.runs.release(run, lifetime);
        if !self.charge.base.lasts {
            self.watchdog.start_anew()?;
        }
        self.tree.allow_writes().map(|()| Answer::Released)
    }

    /// A guard that cannot be put in place ends the sandbox.
    fn guard(&mut self, guards: Guards, how: Guarding) -> io::Result<Journals> {
        if guards.is_empty() {
            return Ok(Journals::new());
        }
        let journals = self.tree.custody().guard(guards, how);
        self.tree.apply_guards().map(|()| journals)
    }

    fn report_finished(&mut self) -> io::Result<Option<Ending>> {
        for (number, exit) in self.runs.take_finished() {
            if !self.charge.base.lasts {
                return Ok(Some(exit));
            }
            if let Some(limit) = self.watchdog.last_look(self.tree)? {
                return Ok(Some(Ok(Exit::Exceeded(limit))));
            }
            let listening = if self.runs.programs(self.tree)?.is_empty() {
                Vec::new()
            } else {
                self.switchboard.refresh(self.tree.loopback())
            };
            let leftovers = Leftovers {
                listening,
                home: self.home.map(leftovers::files).unwrap_or_default(),
                ..Leftovers::default()
            };
            report(
                self.charge.socket,
                &Report::Answer(number, exit.map(|exit| Answer::Exited(exit, leftovers))),
            );
        }
        Ok(None)
    }
}

/// Waits until any source is readable, and returns which of the first three are.
fn wait_for(sources: &[BorrowedFd<'_>], until: Instant) -> io::Result<[bool; 3]> {
    let pause =
        Timespec::try_from(until.saturating_duration_since(Instant::now())).map_err(io::Error::other)?;
    let mut events = Vec::from_iter(sources.iter().map(|source| PollFd::new(source, PollFlags::IN)));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut events, Some(&pause)))?;
    Ok([0, 1, 2].map(|at| events.get(at).is_some_and(|event| !event.revents().is_empty())))
}

/// The next child that has exited or stopped. A sandbox that lasts may have no child at all.
pub(super) fn next_child(options: rustix::process::WaitOptions) -> io::Result<Option<(Pid, WaitStatus)>> {
    match rustix::process::wait(options | rustix::process::WaitOptions::NOHANG) {
        Err(rustix::io::Errno::CHILD) => Ok(None),
        waited => Ok(waited?),
    }
}

pub(super) fn exit_code(status: WaitStatus) -> Exit {
    Exit::Code(status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or_default()))
}

fn block_child_signal() -> io::Result<libc::sigset_t> {
    // SAFETY: the set is initialised before it is read.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        check(libc::sigprocmask(libc::SIG_SETMASK, &set, std::ptr::null_mut()).into()).map(|_| set)
    }
}

/// A descriptor that becomes readable when a child exits or stops.
fn child_signals() -> io::Result<OwnedFd> {
    let set = block_child_signal()?;
    // SAFETY: `signalfd` only reads the set, and returns a descriptor of our own.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC).into())? as i32)) }
}
