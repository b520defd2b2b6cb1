//! Keeps the protected paths of the user's folders protected for as long as a cell lives.
//!
//! The sandbox holds its guards by path, so a file that the user replaces stays read-only without us. What is left to the
//! patrol is to hide what is new or replaced, to guard what the user makes, and to set aside what the cell makes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use skillcell_sandbox::{Guard, Guarding, Guards, Journal, Sandbox, Shield};
use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedMutexGuard, SetOnce};

use super::alarm::Alarm;
use crate::error::{Error, ErrorCode, Result};
use crate::task::{blocking, locked};
use crate::workspace::{Aftermath, Beat, Survey, Workspace, is_hidden_name};

/// The least time between two rounds that no run asks for. A tool is usually done with a new folder by then.
const PAUSE: Duration = Duration::from_millis(300);

/// A watched folder, and what a round has found there.
pub(super) type Round = (PathBuf, Aftermath);

/// What the alarm has heard.
#[derive(Default)]
pub(super) struct Changes {
    pub has_any: bool,
    /// The new names, each as a root, a path from it, and whether it is a folder.
    pub arrivals: Vec<(PathBuf, PathBuf, bool)>,
}

/// The patrol of one cell's watched folders.
#[derive(Default)]
pub(super) struct Patrol {
    /// Held for a whole round.
    beats: Arc<AsyncMutex<Vec<Beat>>>,
    /// Their workspaces.
    known: Mutex<Vec<Workspace>>,
    /// It is made with the first folder, since a user can have only so many.
    alarm: SetOnce<Arc<Alarm>>,
    /// Each as a root and a path from it.
    hidden: Mutex<HashSet<(PathBuf, PathBuf)>>,
    /// Whether anything has changed since the last round that set paths aside.
    is_due: AtomicBool,
    rung: Notify,
}

impl Patrol {
    /// Call it before any process of the cell can reach these folders.
    pub async fn cover(&self, workspaces: &[Workspace]) -> Result<()> {
        if workspaces.iter().all(|workspace| locked(&self.known).contains(workspace)) {
            return Ok(());
        }
        let mut beats = self.beats.lock().await;
        if !self.alarm.initialized() {
            _ = self.alarm.set(Alarm::new()?.into());
        }
        for workspace in workspaces {
            if locked(&self.known).contains(workspace) {
                continue;
            }
            let (own, alarm) = (workspace.clone(), self.alarm.wait().await.clone());
            let start = move || {
                Beat::start(own)
                    .and_then(|beat| alarm.watch(beat.root(), beat.known().folders()).map(|_| beat))
            };
            beats.push(blocking(start).await?);
            locked(&self.known).push(workspace.clone());
        }
        self.note_hidden(beats.iter().map(|beat| (beat.root(), beat.known())));
        self.ring();
        Ok(())
    }

    fn ring(&self) {
        self.is_due.store(true, Ordering::Relaxed);
        self.rung.notify_one();
    }

    fn note_hidden<'a>(&self, surveys: impl Iterator<Item = (&'a Path, &'a Survey)>) {
        let all =
            surveys.flat_map(|(root, survey)| survey.protected().into_iter().map(move |guard| (root, guard)));
        let hidden = all
            .filter(|(_, (_, shield))| *shield == Shield::Hidden)
            .map(|(root, (path, _))| (root.into(), path));
        *locked(&self.hidden) = hidden.collect();
    }

    /// Hides each new or replaced file that is to be hidden as soon as it hears of it. It returns only with an error.
    pub async fn listen(&self, sandbox: &dyn Sandbox) -> Result<()> {
        loop {
            self.alarm.wait().await.rung().await;
            self.take_in_changes(sandbox).await?;
        }
    }

    async fn take_in_changes(&self, sandbox: &dyn Sandbox) -> Result<()> {
        let Some(changes) = self.alarm.get().map(|alarm| alarm.changes()).filter(|changes| changes.has_any)
        else {
            return Ok(());
        };
        self.ring();
        let mut guards = Guards::new();
        for (root, path, is_folder) in changes.arrivals {
            let arrival = (root, path);
            if is_hidden_name(&arrival.1, is_folder) || locked(&self.hidden).contains(&arrival) {
                guards
                    .entry(arrival.0)
                    .or_default()
                    .push(Guard { path: arrival.1.into(), shield: Shield::Hidden });
            }
        }
        if !guards.is_empty() {
            sandbox.guard(guards, Guarding::Add).await?;
        }
        Ok(())
    }

    /// Waits until a round is worth making. `last` is how long the last one took, of which it makes a tenth of the time.
    pub async fn wait_for_change(&self, last: Duration) {
        self.rung.notified().await;
        tokio::time::sleep(PAUSE.max(last * 9)).await;
    }

    /// Guards what the user has made, and leaves what the cell has made to a run that may still be using it.
    pub async fn look(&self, sandbox: &dyn Sandbox) -> Result<Duration> {
        let (started, beats) = (Instant::now(), self.beats.clone().lock_owned().await);
        let (beats, surveys) = self.survey(beats).await?;
        sandbox.guard(guards_of(&beats, &surveys), Guarding::Add).await?;
        Ok(started.elapsed())
    }

    /// Makes a whole round if anything has changed. What the cell has made at protected paths goes to the folder `keep`.
    pub async fn settle(&self, sandbox: &dyn Sandbox, keep: PathBuf) -> Result<Vec<Round>> {
        self.take_in_changes(sandbox).await?;
        let beats = self.beats.clone().lock_owned().await;
        if !self.is_due.swap(false, Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let (mut beats, surveys) = self.survey(beats).await?;
        // Whatever the survey has found is frozen in the very step in which the journals are read.
        let journals = sandbox.guard(guards_of(&beats, &surveys), Guarding::Replace).await?;
        if journals.values().any(|journal| !journal.is_empty()) {
            self.ring();
        }
        let judge = move || {
            let judged = beats.iter_mut().zip(surveys).map(|(beat, survey)| {
                let journal = journals.get(beat.root()).cloned().unwrap_or_default();
                (beat.root().into(), beat.judge(journal, Some(survey), &keep))
            });
            judged.collect::<Vec<_>>()
        };
        Ok(blocking(judge).await)
    }

    /// The last round, once no process is left. If the sandbox was lost with its journals, it takes any new protected path
    /// for the cell's.
    pub async fn finish(&self, sandbox: &dyn Sandbox, keep: PathBuf) -> Vec<Round> {
        let mut beats = self.beats.clone().lock_owned().await;
        let journals = sandbox
            .guard(beats.iter().map(|beat| (beat.root().into(), Vec::new())).collect(), Guarding::Replace)
            .await;
        let judge = move |beat: &mut Beat| {
            let journal = journals
                .as_ref()
                .map_or(Journal::everything(), |all| all.get(beat.root()).cloned().unwrap_or_default());
            (beat.root().into(), beat.judge(journal, None, &keep))
        };
        blocking(move || beats.iter_mut().map(judge).collect()).await
    }

    async fn survey(
        &self,
        mut beats: OwnedMutexGuard<Vec<Beat>>,
    ) -> Result<(OwnedMutexGuard<Vec<Beat>>, Vec<Survey>)> {
        for gone in beats.extract_if(.., |beat| beat.has_gone()) {
            locked(&self.known).retain(|workspace| workspace.root != gone.root());
        }
        let Some(alarm) = self.alarm.get().cloned() else { return Ok((beats, Vec::new())) };
        let search = move || {
            let (mut surveys, mut has_new_folder) = (Vec::new(), false);
            for beat in beats.iter() {
                let survey = beat.survey()?;
                has_new_folder |= alarm.watch(beat.root(), survey.folders())?;
                surveys.push(survey);
            }
            Ok::<_, Error>((beats, surveys, has_new_folder))
        };
        let (beats, surveys, has_new_folder) = blocking(search).await?;
        self.note_hidden(beats.iter().map(Beat::root).zip(&surveys));
        if has_new_folder {
            self.ring();
        }
        Ok((beats, surveys))
    }
}

fn guards_of(beats: &[Beat], surveys: &[Survey]) -> Guards {
    let mut guards = Guards::new();
    for (beat, survey) in beats.iter().zip(surveys) {
        let own = survey.protected().into_iter().map(|(path, shield)| Guard { path: path.into(), shield });
        guards.entry(beat.root().into()).or_default().extend(own);
    }
    guards
}

/// A cell that keeps its patrol from looking somewhere must not go on.
pub(super) fn check_whole(rounds: &[Round]) -> Result<()> {
    if rounds.iter().all(|(_, round)| round.is_whole) {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::StorageFailed,
        "A folder could not be searched for protected paths.",
        "Check its permissions.",
    ))
}
