//! What a caller asks to run.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use skillcell_sandbox::{Reader, Writer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::plan::{Target, What};
use crate::records::{Approver, RunResult};

/// How much of standard input an approver is shown.
const SHOWN_INPUT_BYTES: usize = 1000;

/// One run. With neither a workspace nor a session, it gets a new session.
#[must_use]
pub struct RunRequest {
    pub(crate) what: What,
    pub(crate) io: Io,
}

#[derive(Default)]
pub(crate) struct Io {
    pub stdin: Option<Reader>,
    pub stdout: Option<Writer>,
    pub stderr: Option<Writer>,
    pub cancel: CancellationToken,
    /// The caller's way to cancel.
    pub signal: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    pub approver: Option<Arc<dyn Approver>>,
    pub said_yes: bool,
    /// If it must be known before the run is planned.
    pub run_id: Option<String>,
    pub progress: Option<Report>,
    pub so_far: Option<tokio::sync::watch::Sender<Option<RunResult>>>,
}

impl Io {
    /// Tells whoever follows the run how it stands.
    pub fn publish(&self, result: &RunResult) {
        self.so_far.iter().for_each(|so_far| _ = so_far.send_replace(Some(result.clone())));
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
}

impl RunRequest {
    fn new(skill: Option<String>, target: Target) -> Self {
        Self { what: What { skill, target, ..What::default() }, io: Io::default() }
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
        self.what.skill = Some(skill.into());
        self
    }

    /// Adds arguments. They never pass through a shell.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.what.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Works in this folder. For `/`, the home folder or a parent of it, a managed workspace is used instead.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.what.workspace = Some(folder.into());
        self
    }

    /// Uses this session's home and extra packages, and its workspace unless a folder is given too.
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.what.session = Some(id.into());
        self
    }

    /// Adds a file or folder to `$SKILL_INPUT_DIR`, read-only.
    pub fn input(mut self, path: impl Into<PathBuf>) -> Self {
        self.what.inputs.push(path.into());
        self
    }

    /// Starts in this folder of the workspace, or in `$SKILL_DIR` or a folder of that.
    pub fn work_dir(mut self, folder: impl Into<String>) -> Self {
        self.what.work_dir = Some(folder.into());
        self
    }

    /// Overrides the configured time limit. Building an environment does not count.
    pub fn timeout_seconds(mut self, seconds: u32) -> Self {
        self.what.timeout_seconds = Some(seconds);
        self
    }

    /// Overrides the configured memory limit.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.what.memory_mib = Some(mib);
        self
    }

    /// Sets a variable. A script gets none of the host's.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.what.variables.insert(name.into(), value.into());
        self
    }

    /// Adds a package, for this session only: `six`, `six==1.16.0` or `npm:is-number@7`.
    pub fn package(mut self, package: impl Into<String>) -> Self {
        self.what.packages.push(package.into());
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
        (self.what.stdin_hash, self.what.stdin_start) = (Some(hash), Some(start));
        self
    }

    /// Standard input as a stream.
    pub fn stdin_from(mut self, reader: impl AsyncRead + Send + Unpin + 'static) -> Self {
        (self.what.stdin_hash, self.what.stdin_start) = (None, None);
        self.io.stdin = Some(Box::new(reader));
        self
    }

    /// Also passes the output on, uncut, as it is written.
    pub fn stream_to(
        mut self,
        stdout: impl AsyncWrite + Send + Unpin + 'static,
        stderr: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        self.io.stdout = Some(Box::new(stdout));
        self.io.stderr = Some(Box::new(stderr));
        self
    }

    /// Ends the run, or its build, with the status `cancelled` when this future completes.
    pub fn cancel_on(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.io.signal = Some(Box::pin(signal));
        self
    }

    /// Asks this approver in place of the runtime's.
    pub fn approver(mut self, approver: impl Approver + 'static) -> Self {
        self.io.approver = Some(Arc::new(approver));
        self
    }

    /// Approves this one run, packages included, with nobody asked. It overrides no denial, and opens no
    /// host or secret.
    pub fn assume_yes(mut self) -> Self {
        self.io.said_yes = true;
        self
    }

    /// Reports how far the run has come.
    pub fn on_progress(mut self, report: impl Fn(RunProgress<'_>) + Send + Sync + 'static) -> Self {
        self.io.progress = Some(Arc::new(report));
        self
    }
}
