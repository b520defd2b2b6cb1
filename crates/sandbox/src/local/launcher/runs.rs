//! The first process's record of the programs that it has been asked to start, and of the spawners that start them.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};

use super::Step;
use super::spawner::{Note, Spawner, Tag};
use super::watch::{Charge, Tree};
use crate::local::protocol::Failure;
use crate::{Exit, Mount, Spec};

/// Past this many, the one that was used longest ago goes.
const MAX_SPAWNERS: usize = 3;
/// How long a killed run's processes are looked for, since they may be forking.
const HUNT: Duration = Duration::from_secs(2);

/// A run that has ended, or could not start.
pub(super) type Finished = (u32, Result<Exit, Failure>);

/// One set of mounts, with its spawner.
struct Layout {
    number: u32,
    identity: Identity,
    spawner: Spawner,
}

/// Equal for mounts that would give the same files. A mount holds on to a file that the host has since replaced.
#[derive(Default, PartialEq)]
pub(super) struct Identity {
    mounts: Vec<Mount>,
    files: Vec<Option<(u64, u64)>>,
}

/// A program that has not exited.
struct Run {
    layout: u32,
    /// `None` until it has started.
    process: Option<i32>,
    deadline: Option<Instant>,
    /// It waits for its run, and is none of the sandbox's programs yet.
    is_spare: bool,
    /// What it ends as, if not by itself.
    verdict: Option<Result<Exit, Failure>>,
}

/// The runs and spawners of one sandbox.
pub(super) struct Runs {
    /// The one that was used last comes last.
    layouts: Vec<Layout>,
    next_layout: u32,
    going: BTreeMap<u32, Run>,
    /// Runs that were killed, each with until when its processes are looked for.
    hunted: BTreeMap<u32, Instant>,
    finished: Vec<Finished>,
    /// Why a spawner has last given up.
    failure: Option<Failure>,
}

impl Identity {
    pub fn of(mounts: &[Mount]) -> Self {
        let file = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let mut identity = Self { mounts: mounts.into(), files: Vec::new() };
        // A stand-in is lost when the host replaces its file.
        let has_stand_ins = mounts.iter().any(|mount| matches!(mount, Mount::StandIn { .. }));
        for mount in &mut identity.mounts {
            if let Mount::Bind { source, guards, is_watched, .. } = mount {
                if *is_watched {
                    guards.retain(|guard| has_stand_ins && guard.shield == crate::Shield::Hidden);
                }
                identity.files.push(file(source));
                identity.files.extend(guards.iter().map(|guard| file(&source.join(&guard.path))));
            }
        }
        identity
    }
}

fn deadline_after(lifetime: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(lifetime?)
}

fn signal(process: i32, signal: Signal) {
    if let Some(process) = Pid::from_raw(process) {
        _ = process::kill_process(process, signal);
    }
}

impl Runs {
    pub fn new(identity: Identity, spawner: Spawner) -> Self {
        let (going, hunted, finished, failure) = Default::default();
        Self {
            layouts: vec![Layout { number: 0, identity, spawner }],
            next_layout: 1,
            going,
            hunted,
            finished,
            failure,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.going.values().all(|run| run.is_spare) && self.hunted.is_empty()
    }

    pub fn has_spare(&self) -> bool {
        self.going.values().any(|run| run.is_spare)
    }

    pub fn is_spare(&self, run: u32) -> bool {
        self.going.get(&run).is_some_and(|run| run.is_spare && run.verdict.is_none())
    }

    pub fn release(&mut self, run: u32, lifetime: Option<Duration>) {
        if let Some(run) = self.going.get_mut(&run) {
            (run.is_spare, run.deadline) = (false, deadline_after(lifetime));
        }
    }

    pub fn take_finished(&mut self) -> Vec<Finished> {
        std::mem::take(&mut self.finished)
    }

    /// The spawners that have something to say before long.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.layouts
            .iter()
            .filter(|layout| self.is_starting(layout.number))
            .map(|layout| layout.spawner.as_fd())
    }

    fn is_starting(&self, layout: u32) -> bool {
        self.going.values().any(|run| run.layout == layout && run.process.is_none())
    }

    /// The sandbox's processes without our own.
    pub fn programs(&self, tree: &mut dyn Tree) -> io::Result<Vec<i32>> {
        let is_ours = |process: &i32| {
            self.layouts.iter().any(|layout| layout.spawner.process.as_raw_pid() == *process)
                // A process has its spawner's tag, of run 0, for a moment after it is forked.
                || self.has_spare() && Tag::of(*process).is_some_and(|tag| tag.run == 0 || self.is_spare(tag.run))
        };
        Ok(tree.processes()?.into_iter().filter(|process| !is_ours(process)).collect())
    }

    pub fn spawn(
        &mut self,
        charge: &Charge<'_>,
        tree: &mut dyn Tree,
        run: u32,
        spec: &Spec,
        streams: &[OwnedFd],
    ) {
        let (deadline, is_spare) = (deadline_after(spec.lifetime), spec.is_spare);
        let started =
            self.layout_for(charge, tree, &spec.mounts).and_then(|Layout { number, spawner, .. }| {
                let posted =
                    spawner.post(&(run, spec.program()), &Vec::from_iter(streams.iter().map(AsFd::as_fd)));
                match posted {
                    // Its exit tells why it has gone.
                    Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                        Err(cause).step("start the program")
                    }
                    _ => Ok(*number),
                }
            });
        match started {
            Ok(layout) => {
                _ = self.going.insert(run, Run { layout, process: None, deadline, is_spare, verdict: None })
            }
            Err(failure) => self.finished.push((run, Err(failure))),
        }
    }

    fn layout_for(
        &mut self,
        charge: &Charge<'_>,
        tree: &mut dyn Tree,
        mounts: &[Mount],
    ) -> Result<&Layout, Failure> {
        if !charge.base.lasts {
            return self.layouts.first().ok_or_else(|| self.why_gone());
        }
        let identity = Identity::of(mounts);
        let layout = match self.layouts.iter().position(|layout| layout.identity == identity) {
            Some(at) => self.layouts.remove(at),
            None => {
                self.make_room(tree);
                let number = self.next_layout;
                self.next_layout += 1;
                Layout { number, identity, spawner: tree.lay_out(charge, number, mounts)? }
            }
        };
        layout.spawner.wake();
        self.layouts.push(layout);
        Ok(&self.layouts[self.layouts.len() - 1])
    }

    fn make_room(&mut self, tree: &mut dyn Tree) {
        while self.layouts.len() >= MAX_SPAWNERS
            && let Some(at) = self.layouts.iter().position(|layout| !self.is_starting(layout.number))
        {
            self.retire(tree, at);
        }
    }

    fn retire(&mut self, tree: &mut dyn Tree, at: usize) {
        self.hear(tree, at);
        let Layout { number, spawner, .. } = self.layouts.remove(at);
        spawner.wake();
        tree.retire(number);
    }

    fn why_gone(&self) -> Failure {
        let killed =
            || Failure::of("start the program", io::Error::other("a process of the sandbox was in the way"));
        self.failure.clone().unwrap_or_else(killed)
    }

    /// Takes in what spawners have said and which processes have exited, and ends the runs that are overdue.
    pub fn attend(&mut self, tree: &mut dyn Tree, exits: &[(i32, Exit)]) -> io::Result<()> {
        for at in 0..self.layouts.len() {
            if !exits.is_empty() || self.is_starting(self.layouts[at].number) {
                self.hear(tree, at);
            }
        }
        for &(process, exit) in exits {
            self.note_exit(tree, process, exit);
        }
        let now = Instant::now();
        let is_overdue = |(_, run): &(&u32, &Run)| {
            run.verdict.is_none() && run.deadline.is_some_and(|deadline| deadline < now)
        };
        for run in Vec::from_iter(self.going.iter().filter(is_overdue).map(|(number, _)| *number)) {
            self.kill(tree, run, Exit::Expired)?;
        }
        Ok(())
    }

    fn hear(&mut self, tree: &mut dyn Tree, at: usize) {
        while let Some((note, notifier)) = self.layouts[at].spawner.hear() {
            match note {
                Note::Confined => tree.adopt(self.layouts[at].number, notifier),
                Note::Started { run, process } => match self.going.get_mut(&run) {
                    Some(run) => run.process = Some(process),
                    None => signal(process, Signal::KILL),
                },
                Note::Failed(Some(run), failure) => self.end_as(run, Err(failure)),
                Note::Failed(None, failure) => self.failure = Some(failure),
            }
        }
    }

    fn note_exit(&mut self, tree: &mut dyn Tree, process: i32, exit: Exit) {
        let number =
            self.going.iter().find(|(_, run)| run.process == Some(process)).map(|(number, _)| *number);
        if let Some((number, run)) = number.and_then(|number| self.going.remove_entry(&number)) {
            self.finished.push((number, run.verdict.unwrap_or(Ok(exit))));
        }
        let Some(at) = self.layouts.iter().position(|layout| layout.spawner.process.as_raw_pid() == process)
        else {
            return;
        };
        let Layout { number: layout, .. } = self.layouts.remove(at);
        tree.retire(layout);
        let waiting = self.going.iter().filter(|(_, run)| run.layout == layout && run.process.is_none());
        for run in Vec::from_iter(waiting.map(|(number, _)| *number)) {
            self.end_as(run, Err(self.why_gone()));
        }
    }

    /// One that has a process ends when that has exited.
    fn end_as(&mut self, number: u32, verdict: Result<Exit, Failure>) {
        match self.going.get_mut(&number) {
            Some(run) if run.process.is_some() => _ = run.verdict.get_or_insert(verdict),
            Some(_) => {
                self.going.remove(&number);
                self.finished.push((number, verdict));
            }
            None => {}
        }
    }

    /// Kills a run that is going, with all that it has started.
    pub fn kill(&mut self, tree: &mut dyn Tree, number: u32, exit: Exit) -> io::Result<()> {
        let Some(run) = self.going.get(&number) else { return Ok(()) };
        if let Some(process) = run.process {
            signal(process, Signal::KILL);
        }
        self.end_as(number, Ok(exit));
        self.hunted.insert(number, Instant::now() + HUNT);
        self.hunt(tree)
    }

    /// Kills what is left of the runs that were killed.
    pub fn hunt(&mut self, tree: &mut dyn Tree) -> io::Result<()> {
        if self.hunted.is_empty() {
            return Ok(());
        }
        for process in self.programs(tree)? {
            if Tag::of(process).is_some_and(|tag| self.hunted.contains_key(&tag.run)) {
                signal(process, Signal::KILL);
            }
        }
        self.hunted.retain(|_, until| Instant::now() < *until);
        Ok(())
    }

    /// Asks every process to end.
    pub fn terminate(&mut self, tree: &mut dyn Tree) -> io::Result<()> {
        for process in tree.processes()? {
            signal(process, Signal::TERM);
            signal(process, Signal::CONT);
        }
        Ok(())
    }
}
