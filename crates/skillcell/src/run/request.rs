//! What a caller asks to run.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use skillcell_sandbox::{Reader, Writer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::plan::{Job, Target};
use crate::records::{Approver, RunResult};

/// How much of standard input an approver is shown.
const SHOWN_INPUT_BYTES: usize = 1000;

/// One run. With neither a workspace nor a session, it gets a new session.
#[must_use]
pub struct RunRequest {
    pub(crate) job: Job,
    pub(crate) control: Control,
    pub(crate) streams: Streams,
    /// The caller's way to cancel.
    pub(super) signal: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

/// The caller's streams. They are apart from [`Control`], which several steps of a run look at together.
#[derive(Default)]
pub(crate) struct Streams {
    pub stdin: Option<Reader>,
    pub stdout: Option<Writer>,
    pub stderr: Option<Writer>,
}

/// How the caller steers a run, and hears of it.
#[derive(Default)]
pub(crate) struct Control {
    pub cancel: CancellationToken,
    pub approver: Option<Arc<dyn Approver>>,
    pub said_yes: bool,
    /// Nobody has asked for the run yet, so nothing is installed for it.
    pub is_ahead: bool,
    /// If it must be known before the run is planned.
    pub run_id: Option<String>,
    pub progress: Option<Report>,
    pub so_far: Option<tokio::sync::watch::Sender<Option<RunResult>>>,
}

impl Control {
    /// Tells whoever follows the run its result so far.
    pub fn publish(&self, result: &RunResult) {
        if let Some(so_far) = &self.so_far {
            so_far.send_replace(Some(result.clone()));
        }
    }

    /// `None` if the run is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.cancel.run_until_cancelled(work).await.transpose()
    }

    pub fn report(&self, progress: RunProgress<'_>) {
        if let Some(report) = &self.progress {
            report(progress);
        }
    }
}

pub(crate) type Report = Arc<dyn Fn(RunProgress<'_>) + Send + Sync>;

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunProgress<'a> {
    /// It waits for other runs to end.
    Queued,
    /// A step in building an environment, in words for a person.
    Building(&'a str),
    /// The script is about to start.
    Starting,
    /// A port that the script listens on has been published.
    Published {
        /// Its number in the sandbox.
        port: u16,
        /// Where the user reaches it.
        url: &'a str,
    },
}

impl RunRequest {
    fn new(skill: Option<String>, target: Target) -> Self {
        Self::of(Job { skill, target, ..Job::default() })
    }

    pub(crate) fn of(job: Job) -> Self {
        Self { job, control: Control::default(), streams: Streams::default(), signal: None }
    }

    /// A future that cancels the run when the caller's signal comes, and never completes.
    pub(super) fn cancel_on_signal<T>(&mut self) -> impl Future<Output = T> + use<T> {
        let (signal, cancel) = (self.signal.take(), self.control.cancel.clone());
        async move {
            if let Some(signal) = signal {
                signal.await;
                cancel.cancel();
            }
            std::future::pending().await
        }
    }

    /// A bundled script by its path in the skill, or a `/workspace/…` script in the skill's environment.
    pub fn script(skill: impl Into<String>, script: impl Into<String>) -> Self {
        Self::new(Some(skill.into()), Target::Script(script.into()))
    }

    /// A line for Bash.
    pub fn shell(line: impl Into<String>) -> Self {
        Self::new(None, Target::Shell(line.into()))
    }

    /// A program, started with no shell.
    pub fn program(program: impl Into<String>) -> Self {
        Self::new(None, Target::Program(program.into()))
    }

    /// Builds the skill's environments, under approval, and runs nothing.
    pub fn prepare(skill: impl Into<String>) -> Self {
        Self::new(Some(skill.into()), Target::Prepare)
    }

    /// Gives a command this skill's files and environment.
    pub fn skill(mut self, skill: impl Into<String>) -> Self {
        self.job.skill = Some(skill.into());
        self
    }

    /// Adds arguments. They never pass through a shell.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.job.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Works in this folder. For `/`, the home folder or a parent of it, a managed workspace is used instead.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.job.workspace = Some(folder.into());
        self
    }

    /// Uses this session's home and extra packages, and its workspace unless a folder is given too.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.job.session = Some(id.into());
        self
    }

    /// Adds a file or folder to `$SKILL_INPUT_DIR`, read-only.
    pub fn input(mut self, path: impl Into<PathBuf>) -> Self {
        self.job.inputs.push(path.into());
        self
    }

    /// Starts in this folder of the workspace, or in `$SKILL_DIR` or a folder of that.
    pub fn work_dir(mut self, folder: impl Into<String>) -> Self {
        self.job.work_dir = Some(folder.into());
        self
    }

    /// Overrides the configured time limit. Building an environment does not count.
    pub fn timeout_seconds(mut self, seconds: u32) -> Self {
        self.job.timeout_seconds = Some(seconds);
        self
    }

    /// Overrides the configured memory limit.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.job.memory_mib = Some(mib);
        self
    }

    /// Sets a variable. A script gets none of the host's.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.job.variables.insert(name.into(), value.into());
        self
    }

    /// Adds a package or a program, for this session only: `six`, `six==1.16.0`, `npm:is-number@7`, `program:pandoc` or
    /// `conda:typst=0.15`.
    pub fn package(mut self, package: impl Into<String>) -> Self {
        self.job.packages.push(package.into());
        self
    }

    /// Runs it in a cell: a sandbox whose processes, `/tmp`, home and loopback are there for later runs that ask for this,
    /// with the same skill, session and folder. It takes a grant or a rule that allows the skill.
    ///
    /// A cell that this runtime starts ends when the last clone of the runtime is dropped.
    pub fn keep(mut self) -> Self {
        self.job.keep = true;
        self
    }

    /// Standard input. Without it, the script reads end of file at once.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        let hash = crate::text::hash(&bytes);
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_INPUT_BYTES)]);
        let rest = bytes.len().saturating_sub(SHOWN_INPUT_BYTES);
        let start = if rest == 0 { start.into() } else { format!("{start}… and {rest} more bytes") };
        self = self.stdin_from(std::io::Cursor::new(bytes));
        (self.job.stdin_hash, self.job.stdin_start) = (Some(hash), Some(start));
        self
    }

    /// Standard input as a stream.
    pub fn stdin_from(mut self, reader: impl AsyncRead + Send + Unpin + 'static) -> Self {
        (self.job.stdin_hash, self.job.stdin_start) = (None, None);
        self.streams.stdin = Some(Box::new(reader));
        self
    }

    /// Also passes the output on, uncut, as it is written.
    pub fn stream_to(
        mut self,
        stdout: impl AsyncWrite + Send + Unpin + 'static,
        stderr: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        self.streams.stdout = Some(Box::new(stdout));
        self.streams.stderr = Some(Box::new(stderr));
        self
    }

    /// Ends the run, or its build, with the status `cancelled` when this future completes.
    pub fn cancel_on(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.signal = Some(Box::pin(signal));
        self
    }

    /// Asks this approver in place of the runtime's.
    pub fn approver(mut self, approver: impl Approver + 'static) -> Self {
        self.control.approver = Some(Arc::new(approver));
        self
    }

    /// Approves this one run, packages included, with nobody asked. It overrides no denial, and opens no
    /// host or secret.
    pub fn assume_yes(mut self) -> Self {
        self.control.said_yes = true;
        self
    }

    /// Reports how far the run has come.
    pub fn on_progress(mut self, report: impl Fn(RunProgress<'_>) + Send + Sync + 'static) -> Self {
        self.control.progress = Some(Arc::new(report));
        self
    }
}
