//! A run that goes on after the call that started it has returned.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio::time::{Duration, Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Progress, RunRequest, RunResult, Status};
use crate::error::{Error, ErrorCode, Result};

const DECIDING: Duration = Duration::from_secs(5);
/// How much of the latest output a running run shows, and how much is kept for those who follow it.
const TAIL_BYTES: usize = 2000;
const FIRST_STEP: &str = "Waiting for approval";
const KEPT_BYTES: usize = 256 << 10;

/// A handle on a run. Dropping it leaves the run going.
#[derive(Clone)]
pub struct Run {
    pub(crate) id: String,
    pub(crate) cancel: CancellationToken,
    /// The step that it is at, in words.
    pub(crate) step: watch::Receiver<String>,
    /// Its result so far, once it has been planned.
    pub(crate) so_far: watch::Receiver<Option<RunResult>>,
    ended: watch::Receiver<Option<Result<RunResult>>>,
    output: watch::Receiver<Output>,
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

#[derive(Default)]
struct Output {
    /// Each with how many bytes came before it.
    chunks: VecDeque<(usize, &'static str, String)>,
    total: usize,
}

impl Run {
    /// Returns the request to run, and where to put what comes of it.
    pub(crate) fn follow(
        request: RunRequest,
    ) -> (Self, RunRequest, watch::Sender<Option<Result<RunResult>>>) {
        let (steps, step) = watch::channel(FIRST_STEP.to_owned());
        let ((results, so_far), (ending, ended)) = (watch::channel(None), watch::channel(None));
        let (written, output) = watch::channel(Output::default());
        let writer = |stream| Writer { stream, output: written.clone(), unfinished: Vec::new() };
        let mut request =
            request.stream_to(writer("stdout"), writer("stderr")).on_progress(move |progress| {
                steps.send_replace(match progress {
                    Progress::Queued => "Waiting for other runs to end".into(),
                    Progress::Building(step) => step.into(),
                    Progress::Starting => "Running".into(),
                });
            });
        request.io.so_far = Some(results);
        let id = request.io.run_id.get_or_insert_with(|| crate::text::new_id("run")).clone();
        (Self { id, cancel: request.io.cancel.clone(), step, so_far, ended, output }, request, ending)
    }

    /// For a run that is not going in this process.
    pub(crate) fn settled(id: String, outcome: Result<RunResult>) -> Self {
        let mut output = Output::default();
        for (stream, text) in
            outcome.iter().flat_map(|result| [("stdout", &result.stdout), ("stderr", &result.stderr)])
        {
            output.push(stream, text.clone().unwrap_or_default());
        }
        let (step, so_far) = (watch::channel(String::new()).1, watch::channel(None).1);
        Self {
            id,
            cancel: CancellationToken::new(),
            step,
            so_far,
            ended: watch::channel(Some(outcome)).1,
            output: watch::channel(output).1,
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
        let Some(mut result) = so_far.filter(|_| !self.has_ended()) else {
            return self.ended().await;
        };
        result.status = Status::Running;
        let step = self.step.borrow().clone();
        result.outcome = format!(
            "It has not ended yet: {}.",
            if result.approved && step == FIRST_STEP { "Starting" } else { &step }
        );
        result.hint = Some(format!("Call get_run with the run_id `{}`.", result.run_id));
        if result.executed {
            [(result.stdout, result.stdout_truncated), (result.stderr, result.stderr_truncated)] =
                ["stdout", "stderr"].map(|stream| self.output.borrow().tail(stream));
        }
        Ok(result)
    }

    /// What follows the first `seen` bytes of output. Safe to cancel.
    pub async fn next(&mut self, seen: &mut usize) -> News {
        if self.output.wait_for(|output| output.total > *seen).await.is_ok() {
            let output = self.output.borrow();
            if let Some((start, stream, text)) =
                output.chunks.get(output.chunks.partition_point(|(start, ..)| start < seen))
            {
                let news = if start > seen {
                    News::Skipped(start - *seen)
                } else {
                    News::Output(stream, text.clone())
                };
                *seen = if start > seen { *start } else { start + text.len() };
                return news;
            }
        }
        News::Ended(self.ended().await.into())
    }
}

impl Output {
    fn push(&mut self, stream: &'static str, text: String) {
        let (Self { chunks, total }, length) = (self, text.len());
        chunks.extend((length > 0).then_some((*total, stream, text)));
        *total += length;
        while chunks.len() > 4096 || chunks.len() > 1 && chunks[0].0 + KEPT_BYTES < *total {
            chunks.pop_front();
        }
    }

    /// The end of a stream, and whether anything may have come before it.
    fn tail(&self, wanted: &str) -> (Option<String>, bool) {
        let mut text: String =
            self.chunks.iter().filter(|(_, stream, _)| *stream == wanted).map(|(.., text)| &**text).collect();
        let start = (text.len().saturating_sub(TAIL_BYTES)..)
            .find(|at| text.is_char_boundary(*at))
            .unwrap_or_default();
        (
            Some(text.split_off(start)),
            start > 0 || self.chunks.front().is_some_and(|(before, ..)| *before > 0),
        )
    }
}

struct Writer {
    stream: &'static str,
    output: watch::Sender<Output>,
    /// The start of a character.
    unfinished: Vec<u8>,
}

impl AsyncWrite for Writer {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, written: &[u8]) -> Poll<std::io::Result<usize>> {
        let Self { stream, output, unfinished } = self.get_mut();
        unfinished.extend(written);
        let whole =
            unfinished.len() - unfinished.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let text = String::from_utf8_lossy(unfinished.drain(..whole).as_slice()).into_owned();
        output.send_modify(|output| output.push(stream, text));
        Poll::Ready(Ok(written.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        self.poll_flush(context)
    }
}
