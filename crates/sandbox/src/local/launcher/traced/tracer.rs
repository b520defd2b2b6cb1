//! Follows every thread of the program. If the tracer dies, the kernel kills them all.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::super::custody::Custody;
use super::super::procfs::{Processes, field};
use super::super::spawner::{Spawner, Tag};
use super::super::switchboard::{Call, Loopback};
use super::super::watch::{Charge, Tree, exit_code, next_child};
use super::super::{Step, confine};
use super::calls::{self, Argument, Replacement, Verdict};
use super::files::Files;
use super::layouts::Layouts;
use super::sockets::{After, Sockets};
use super::task::{self, Registers, SEALED, Task, ptrace};
use super::view::View;
use crate::local::protocol::{self, Failure};
use crate::{Exit, Limit, Mount};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEVFORK;
const AT_A_CALL: i32 = libc::SIGTRAP | 0x80;
/// Threads too.
const ALL: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// What the tracer expects of a thread's next stop.
enum Phase {
    /// It stops only where the filter says so.
    Running,
    /// In a call of ours, after which it gets its own registers back.
    Replaced(Box<Registers>, After),
    /// It stays stopped in a `connect` until the call with this id is resumed.
    Held(u64, Box<Replacement>),
    /// It has a new program, and has yet to return from `execve`.
    Executed,
    /// Its first call, whatever that is, has to wait for the sealed region.
    Unsealed,
    Sealing(Box<Registers>),
}

/// What the tracer knows of one thread.
struct Thread {
    process: i32,
    layout: u32,
    phase: Phase,
}

/// Stops the program at each traced system call, and decides it.
pub(super) struct Tracer<'a> {
    layouts: Layouts<'a>,
    sockets: Sockets,
    threads: HashMap<i32, Thread>,
    /// Processes that have exited, and take up a number until their parent waits for them.
    exited: BTreeSet<i32>,
    /// The parts of the sealed region that calls are using, by thread. Two threads may share memory, so
    /// no two parts overlap.
    in_use: HashMap<i32, Range<u64>>,
    most_threads: u64,
    /// The held calls that the switchboard has yet to take, and how many there have been in all.
    calls: VecDeque<Call>,
    call_count: u32,
}

fn kill(thread: i32) {
    _ = Pid::from_raw(thread).map(|pid| process::kill_process(pid, Signal::KILL));
}

fn processes(threads: &HashMap<i32, Thread>) -> Vec<i32> {
    threads.values().map(|thread| thread.process).collect::<BTreeSet<_>>().into_iter().collect()
}

impl<'a> Tracer<'a> {
    pub(super) fn new(layouts: Layouts<'a>, sockets: Sockets, most_threads: Option<u64>) -> Self {
        let (threads, exited, in_use, calls) = Default::default();
        let most_threads = most_threads.unwrap_or(u64::MAX);
        Self { layouts, sockets, threads, exited, in_use, most_threads, calls, call_count: 0 }
    }

    /// The spawner is traced before it does anything.
    pub(super) fn start_spawner(
        &mut self,
        charge: &Charge<'_>,
        layout: u32,
        view: View,
    ) -> Result<Spawner, Failure> {
        let reach = self.layouts.reach(&view, charge.base);
        self.layouts.views.insert(layout, view);
        let spawner = Spawner::fork(charge, layout, |socket| {
            // If the socket closes first, the tracer has failed and says so.
            protocol::collect::<()>(socket)
                .ok()
                .flatten()
                .ok_or(io::ErrorKind::UnexpectedEof)
                .step("be traced")?;
            process::umask(self.layouts.umask);
            task::seal_own().basic("map the sealed region")?;
            reach.enforce().basic("apply Landlock")?;
            confine::apply(charge, false).map(drop)
        })?;
        let id = spawner.process.as_raw_pid();
        ptrace(libc::PTRACE_SEIZE, id, OPTIONS).basic("trace the program")?;
        self.threads.insert(id, Thread { process: id, layout, phase: Phase::Running });
        // A spawner that has failed has said why.
        _ = spawner.post(&(), &[]);
        Ok(spawner)
    }

    fn meet(&mut self, id: i32) -> &mut Thread {
        let new = || {
            let layout = if self.layouts.lasts { Tag::of(id).map_or(u32::MAX, |tag| tag.layout) } else { 0 };
            Thread { process: field(&task::status(id), "Tgid:") as i32, layout, phase: Phase::Running }
        };
        self.threads.entry(id).or_insert_with(new)
    }

    /// Its parent may exit before its own first stop. One that has come and gone already is no longer ours.
    fn meet_child_of(&mut self, parent: i32) -> io::Result<()> {
        let child = task::id_in_event(parent)?;
        if !self.threads.contains_key(&child) && task::is_ours(child) {
            self.meet(child);
        }
        Ok(())
    }

    /// Deals with one stop, and lets the thread go on. After an error it must not.
    fn stopped(&mut self, id: i32, status: WaitStatus) -> io::Result<()> {
        let (signal, event) = (status.stopping_signal().unwrap_or_default(), status.as_raw() >> 16);
        if event == libc::PTRACE_EVENT_FORK {
            self.meet_child_of(id)?;
        }
        let thread = self.meet(id);
        let task = Task::new(id, thread.process);
        let phase = match (event, std::mem::replace(&mut thread.phase, Phase::Running)) {
            (libc::PTRACE_EVENT_SECCOMP, Phase::Running) => self.enter(&task)?,
            (libc::PTRACE_EVENT_SECCOMP, _) => return Err(io::ErrorKind::InvalidData.into()),
            (libc::PTRACE_EVENT_EXEC, _) => {
                let former = task::id_in_event(id)?;
                self.in_use.retain(|user, _| ![id, former].contains(user));
                self.threads.retain(|other, _| *other == id || *other != former);
                Phase::Executed
            }
            (0, phase) if signal == AT_A_CALL => self.step(&task, phase)?,
            (_, phase) => phase,
        };
        let is_group_stop = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        self.go_on(&task, phase, is_group_stop, if event == 0 && signal != AT_A_CALL { signal } else { 0 })
    }

    fn go_on(&mut self, task: &Task, phase: Phase, is_group_stop: bool, signal: i32) -> io::Result<()> {
        let request = match phase {
            Phase::Held(..) => None,
            _ if is_group_stop => Some(libc::PTRACE_LISTEN),
            Phase::Running => Some(libc::PTRACE_CONT),
            _ => Some(libc::PTRACE_SYSCALL),
        };
        if let Some(thread) = self.threads.get_mut(&task.thread) {
            thread.phase = phase;
        }
        request.map_or(Ok(()), |request| ptrace(request, task.thread, signal))
    }

    /// A call's id has its thread in the low half.
    fn hold(&mut self, task: &Task, to: SocketAddr, replacement: Replacement) -> Phase {
        self.call_count = self.call_count.wrapping_add(1);
        let id = u64::from(self.call_count) << 32 | task.thread as u64;
        self.calls.retain(|call| self.threads.contains_key(&(call.id as i32)));
        self.calls.push_back(Call { id, to });
        Phase::Held(id, replacement.into())
    }

    /// It does nothing if the thread has been killed meanwhile.
    fn release(&mut self, call: u64, verdict: Result<(), Errno>) -> io::Result<()> {
        let Some(thread) = self.threads.get_mut(&(call as i32)) else { return Ok(()) };
        let task = Task::new(call as i32, thread.process);
        match std::mem::replace(&mut thread.phase, Phase::Running) {
            Phase::Held(id, replacement) if id == call => {
                let verdict = verdict.map(|()| Verdict::Replace(*replacement));
                let phase = self.carry_out(&task, Registers::of(task.thread)?, verdict)?;
                self.go_on(&task, phase, false, 0)
            }
            other => {
                thread.phase = other;
                Ok(())
            }
        }
    }

    fn enter(&mut self, task: &Task) -> io::Result<Phase> {
        let registers = Registers::of(task.thread)?;
        // The kernel follows links for these two, which never wait, so none may appear until they are done.
        let follows_links = |thread: &Thread| matches!(&thread.phase, Phase::Replaced(own, _) if matches!(own.call().0, libc::SYS_chdir | libc::SYS_inotify_add_watch));
        if calls::RELINKING.contains(&registers.call().0) && self.threads.values().any(follows_links) {
            return registers.deferring().set(task.thread).map(|()| Phase::Running);
        }
        let view = self.threads.get(&task.thread).and_then(|thread| self.layouts.views.get(&thread.layout));
        let files =
            Files { view: view.ok_or(io::ErrorKind::NotFound)?, custody: &self.layouts.custody, task };
        let verdict = calls::decide(files, &mut self.sockets, &|| processes(&self.threads), registers.call());
        self.carry_out(task, registers, verdict)
    }

    fn carry_out(
        &mut self,
        task: &Task,
        registers: Registers,
        verdict: Result<Verdict, Errno>,
    ) -> io::Result<Phase> {
        let result = match verdict {
            Ok(Verdict::Hold(to, replacement)) => return Ok(self.hold(task, to, replacement)),
            Ok(Verdict::Proceed) => return Ok(Phase::Running),
            Ok(Verdict::Return(result)) => Ok(result),
            Ok(Verdict::Replace(mut replacement)) => match self.seal(task, &mut replacement) {
                Ok(arguments) => {
                    registers.calling(replacement.number, arguments).set(task.thread)?;
                    return Ok(Phase::Replaced(Box::new(registers), replacement.after));
                }
                Err(errno) => Err(errno),
            },
            Err(errno) => Err(errno),
        };
        let result = result.unwrap_or_else(|errno| -i64::from(errno.raw_os_error()));
        registers.skipping(result).set(task.thread).map(|()| Phase::Running)
    }

    /// Puts a replacement's data in a free part of the sealed region, and returns its arguments.
    fn seal(&mut self, task: &Task, replacement: &mut Replacement) -> Result<[u64; 6], Errno> {
        let length = replacement.data.len().next_multiple_of(8) as u64;
        let mut taken: Vec<&Range<u64>> = self.in_use.values().collect();
        taken.sort_by_key(|part| part.start);
        let start = taken
            .into_iter()
            .fold(SEALED.start, |start, part| if start + length <= part.start { start } else { part.end });
        if start + length > SEALED.end {
            return Err(Errno::NOMEM);
        }
        for pointer in &replacement.pointers {
            let bytes = &mut replacement.data[*pointer..].as_chunks_mut().0[0];
            *bytes = (start + u64::from_ne_bytes(*bytes)).to_ne_bytes();
        }
        if length > 0 {
            task.write_sealed(start, &replacement.data)?;
            self.in_use.insert(task.thread, start..start + length);
        }
        Ok(std::array::from_fn(|at| match replacement.arguments.get(at) {
            Some(Argument::Value(value)) => *value,
            Some(Argument::Data(offset)) => start + *offset as u64,
            None => 0,
        }))
    }

    /// At the entry or exit of a call.
    fn step(&mut self, task: &Task, phase: Phase) -> io::Result<Phase> {
        let now = Registers::of(task.thread)?;
        let (registers, next) = match phase {
            Phase::Executed => return Ok(Phase::Unsealed),
            Phase::Unsealed => (now.sealing(), Phase::Sealing(Box::new(now))),
            Phase::Sealing(own) if now.result() == SEALED.start as i64 => (own.repeating(), Phase::Running),
            Phase::Replaced(own, after) => {
                self.in_use.remove(&task.thread);
                if let Ok(result) = now.result().try_into() {
                    self.sockets.finish(task, after, result, &|| processes(&self.threads));
                }
                (own.returning(now.result()), Phase::Running)
            }
            Phase::Sealing(_) | Phase::Running | Phase::Held(..) => {
                return Err(io::ErrorKind::InvalidData.into());
            }
        };
        registers.set(task.thread).map(|()| next)
    }
}

impl Processes for Tracer<'_> {
    fn processes(&mut self) -> io::Result<Vec<i32>> {
        self.exited.retain(|id| task::status(*id).contains("State:\tZ"));
        Ok(processes(&self.threads).into_iter().chain(self.exited.iter().copied()).collect())
    }
}

impl Loopback for Tracer<'_> {
    fn next_call(&mut self) -> Option<Call> {
        self.calls.pop_front()
    }

    fn resume(&mut self, call: u64, verdict: Result<(), Errno>) {
        if self.release(call, verdict).is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH)) {
            kill(call as i32);
        }
    }

    fn stand_in(&mut self, address: SocketAddr) -> io::Result<OwnedFd> {
        self.sockets.stand_in(address)
    }

    fn stop_standing_in(&mut self, address: SocketAddr) {
        self.sockets.stop_standing_in(address);
    }

    fn servers(&mut self) -> &BTreeSet<SocketAddr> {
        self.sockets.servers(&|| processes(&self.threads))
    }

    fn dial(&mut self, port: u16) -> io::Result<OwnedFd> {
        self.sockets.dial(port)
    }
}

impl Tree for Tracer<'_> {
    fn attend(&mut self, exits: &mut Vec<(i32, Exit)>) -> io::Result<Option<Limit>> {
        // Bounded, so that a busy program cannot keep the watchdog from its turn.
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(5) {
            let Some((pid, status)) = next_child(ALL)? else { return Ok(None) };
            let id = pid.as_raw_pid();
            if status.stopped() {
                // A thread that was killed meanwhile is no longer stopped. If that was by a sibling's
                // `execve`, its process lives on.
                if self.stopped(id, status).is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH)) {
                    kill(id);
                }
            } else {
                self.in_use.remove(&id);
                if self.threads.remove(&id).is_some_and(|thread| thread.process == id) {
                    self.exited.insert(id);
                    exits.push((id, exit_code(status)));
                }
            }
            if self.threads.len() as u64 > self.most_threads {
                return Ok(Some(Limit::Processes));
            }
        }
        // Signals do not queue, so ask for another turn.
        process::kill_process(process::getpid(), Signal::CHILD)?;
        Ok(None)
    }

    fn loopback(&mut self) -> &mut dyn Loopback {
        self
    }

    fn lay_out(&mut self, charge: &Charge<'_>, layout: u32, mounts: &[Mount]) -> Result<Spawner, Failure> {
        self.layouts.tidy(&self.threads.values().map(|thread| thread.layout).collect());
        let view = self.layouts.build(layout, mounts)?;
        self.start_spawner(charge, layout, view).inspect_err(|_| self.retire(layout))
    }

    fn retire(&mut self, layout: u32) {
        self.layouts.retired.insert(layout);
    }

    fn custody(&mut self) -> &mut Custody {
        &mut self.layouts.custody
    }

    fn apply_guards(&mut self) -> io::Result<()> {
        self.layouts.apply_guards()
    }

    fn end(&mut self) {
        for (id, _) in self.threads.drain() {
            kill(id);
        }
        // A thread that we have not met yet stops before it does anything.
        while let Ok(Some((pid, status))) = process::wait(ALL) {
            if status.stopped() {
                kill(pid.as_raw_pid());
            }
        }
    }
}
