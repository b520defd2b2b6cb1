//! A run that goes on after the call that started it has returned.

use tokio::sync::watch;
use tokio::time::{Duration, Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::output::Writer;
use super::{RunProgress, RunRequest};
use crate::error::{Error, ErrorCode, Result};
use crate::records::{RecentOutput, RunResult, RunStatus, RunStep, Standing, TAIL_BYTES};

const DECIDING: Duration = Duration::from_secs(5);
/// A handle on a run. Dropping it leaves the run going.
#[derive(Clone)]
pub struct Run {
    pub(crate) id: String,
    pub(crate) cancel: CancellationToken,
    pub(crate) step: watch::Receiver<RunStep>,
    /// Its result so far, once it has been planned.
    pub(crate) so_far: watch::Receiver<Option<RunResult>>,
    ended: watch::Receiver<Option<Result<RunResult>>>,
    output: watch::Receiver<RecentOutput>,
    /// Cancelled once someone asks for all of its output.
    pub(crate) followed: CancellationToken,
}

/// What feeds the handle of a run that is going elsewhere.
pub(crate) struct Relay {
    step: watch::Sender<RunStep>,
    so_far: watch::Sender<Option<RunResult>>,
    output: watch::Sender<RecentOutput>,
    ending: watch::Sender<Option<Result<RunResult>>>,
}

impl Relay {
    /// `stored` is its result so far, and serves until its server has told more.
    pub fn tell(&self, stored: Option<RunResult>, standing: Option<Standing>) {
        let Some(Standing { step, so_far, output }) = standing else {
            return drop(self.so_far.send_replace(stored));
        };
        self.step.send_if_modified(|known| std::mem::replace(known, step) != *known);
        self.so_far.send_replace(so_far.or(stored));
        self.output.send_replace(output);
    }

    /// With no `last`, its output is taken from its result, unless some has been told already.
    pub fn end(self, outcome: Result<RunResult>, last: Option<Standing>) {
        self.output.send_modify(|output| match (last, &outcome) {
            (Some(last), _) if last.output.total >= output.total => {
                *output = RecentOutput { is_partial: false, ..last.output }
            }
            (_, Ok(result)) if output.total == 0 || output.is_partial => {
                *output = RecentOutput::default();
                output.push(false, result.stdout.clone().unwrap_or_default());
                output.push(true, result.stderr.clone().unwrap_or_default());
            }
            _ => {}
        });
        self.ending.send_replace(Some(outcome));
    }

    /// Returns once every handle is gone.
    pub async fn unwatched(&self) {
        self.ending.closed().await;
    }
}

/// What a run has come to, since it was last looked at.
pub enum News {
    /// `stdout` or `stderr`, and what was written to it.
    Output(&'static str, String),
    /// This much output came faster than it was taken.
    Skipped(usize),
    /// Nothing comes after this.
    Ended(Box<Result<RunResult>>),
}

impl Run {
    /// Returns the request to run, and where to put what comes of it.
    pub(crate) fn follow(
        request: RunRequest,
    ) -> (Self, RunRequest, watch::Sender<Option<Result<RunResult>>>) {
        let (steps, step) = watch::channel(RunStep::Deciding);
        let ((results, so_far), (ending, ended)) = (watch::channel(None), watch::channel(None));
        let (written, output) = watch::channel(RecentOutput::default());
        let writer = |is_error| Writer { is_error, output: written.clone(), unfinished: Vec::new() };
        let mut request = request.stream_to(writer(false), writer(true)).on_progress(move |progress| {
            steps.send_replace(match progress {
                RunProgress::Queued => RunStep::Queued,
                RunProgress::Building(step) => RunStep::Building(step.into()),
                RunProgress::Starting | RunProgress::Published { .. } => RunStep::Running,
            });
        });
        request.control.so_far = Some(results);
        let id = request.control.run_id.get_or_insert_with(|| crate::text::new_id("run")).clone();
        (
            Self {
                id,
                cancel: request.control.cancel.clone(),
                step,
                so_far,
                ended,
                output,
                followed: CancellationToken::new(),
            },
            request,
            ending,
        )
    }

    /// For a run that is not going in this process.
    pub(crate) fn relayed(id: String) -> (Self, Relay) {
        let relay = Relay {
            step: watch::Sender::new(RunStep::Deciding),
            so_far: Default::default(),
            output: Default::default(),
            ending: Default::default(),
        };
        let Relay { step, so_far, output, ending } = &relay;
        let run = Self {
            id,
            cancel: CancellationToken::new(),
            step: step.subscribe(),
            so_far: so_far.subscribe(),
            ended: ending.subscribe(),
            output: output.subscribe(),
            followed: CancellationToken::new(),
        };
        (run, relay)
    }

    /// With all of the output that is kept, or only enough for its tails.
    pub(crate) fn standing(&self, is_whole: bool) -> Standing {
        let output = self.output.borrow();
        let mut room = [if is_whole { usize::MAX } else { TAIL_BYTES }; 2];
        let kept = output.chunks.iter().rev().filter(|(_, is_error, text)| {
            let left = &mut room[usize::from(*is_error)];
            std::mem::replace(left, left.saturating_sub(text.len())) > 0
        });
        let chunks = Vec::from_iter(kept.cloned()).into_iter().rev().collect();
        Standing {
            step: self.step.borrow().clone(),
            so_far: self.so_far.borrow().clone(),
            output: RecentOutput { chunks, total: output.total, is_partial: !is_whole },
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }

    /// Tells it to stop.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    /// Waits for its end.
    pub async fn ended(&mut self) -> Result<RunResult> {
        let lost = || Err(Error::new(ErrorCode::SandboxUnavailable, "The run was lost.", "Run it again."));
        self.ended.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone()).unwrap_or_else(lost)
    }

    /// Its result, or at the deadline one with the status `running`.
    pub async fn until(mut self, deadline: Instant) -> Result<RunResult> {
        if let Ok(ended) = timeout_at(deadline, self.ended()).await {
            return ended;
        }
        // A rule, a grant or a pending request is worth a moment more, so that the caller hears of it now.
        let is_approved = |result: &Option<RunResult>| result.as_ref().is_some_and(|result| result.approved);
        if timeout(DECIDING, self.so_far.wait_for(is_approved)).await.is_ok_and(|approved| approved.is_err())
        {
            return self.ended().await;
        }
        // Without a plan there is nothing to show, and planning is quick.
        let so_far = self.so_far.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        let mut result = match so_far {
            Some(result) if !self.has_ended() => result,
            _ => return self.ended().await,
        };
        result.status = RunStatus::Running;
        let step = self.step.borrow().clone();
        result.outcome = match step {
            RunStep::Deciding if result.approved => "It has not ended yet: Starting.".into(),
            step => format!("It has not ended yet: {step}."),
        };
        result.hint = Some(format!("Call get_run with the run_id `{}`.", result.run_id));
        if result.executed {
            [(result.stdout, result.stdout_truncated), (result.stderr, result.stderr_truncated)] =
                [false, true].map(|is_error| self.output.borrow().tail(is_error));
        }
        Ok(result)
    }

    /// What follows the first `seen` bytes of output. Safe to cancel.
    pub async fn next(&mut self, seen: &mut usize) -> News {
        self.followed.cancel();
        if self.output.wait_for(|output| output.total > *seen && !output.is_partial).await.is_ok() {
            let output = self.output.borrow();
            if let Some((start, is_error, text)) =
                output.chunks.get(output.chunks.partition_point(|(start, ..)| start < seen))
            {
                let news = if start > seen {
                    News::Skipped(start - *seen)
                } else {
                    News::Output(if *is_error { "stderr" } else { "stdout" }, text.clone())
                };
                *seen = if start > seen { *start } else { start + text.len() };
                return news;
            }
        }
        News::Ended(self.ended().await.into())
    }
}
