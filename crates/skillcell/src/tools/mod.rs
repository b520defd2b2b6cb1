//! The tools for a model, defined once. Every front end only translates to and from these.

mod arguments;
mod definitions;
mod files;
mod output;
mod requests;
mod runs;
mod skills;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::arguments::Arguments;
pub use self::definitions::ToolDefinition;
use self::definitions::{READING_TOOLS, Spec, TOOLS, Tool};
pub use self::output::{Question, ToolImage, ToolOutput};
use self::requests::request_for;
pub(crate) use self::requests::run_request;
use self::runs::Runs;
use crate::error::{Error, ErrorCode, Result};
use crate::plan::own_workspace;
use crate::records::{Answer, RunResult, RunStatus};
use crate::run::{Run, RunRequest};
use crate::runtime::Runtime;
use crate::service::Share;
use crate::session::{Act, Session};
use crate::task::blocking;
use crate::workspace::Workspace;

/// How long a call waits for a run by default. Clients give up on one after 60 s.
pub const WAIT: Duration = Duration::from_secs(45);

/// The tools for one conversation: their definitions, and one function that carries out a call.
///
/// Calls share a session, which is made when first needed. A model can name another only if it is told
/// the id. Dropping the toolbox cancels its runs.
pub struct Toolbox {
    pub(crate) runtime: Runtime,
    folder: Option<PathBuf>,
    session: OnceCell<Session>,
    /// Whether the session is only ours, and so is ours to remove.
    own_session: bool,
    /// On a server, the id of a session that outlasts the toolbox, and is made whenever it is missing.
    pub(crate) lasting: Option<String>,
    wait: Duration,
    runs: Runs,
    closing: CancellationToken,
    /// Keeps two edits of one file from losing one of them.
    writing: tokio::sync::Mutex<()>,
}

/// How one call is to be attended.
#[derive(Default)]
#[must_use]
pub struct CallOptions<'a> {
    started: Option<Instant>,
    progress: Option<&'a (dyn Fn(&str) + Sync)>,
}

impl<'a> CallOptions<'a> {
    /// Counts the call's waiting time from this moment, as when a person was asked in the meantime.
    pub fn started(mut self, at: std::time::Instant) -> Self {
        self.started = Some(at.into());
        self
    }

    /// Hears in words what a run is doing, whenever that changes and every few seconds.
    pub fn on_progress(mut self, report: &'a (dyn Fn(&str) + Sync)) -> Self {
        self.progress = Some(report);
        self
    }
}

impl Runtime {
    /// Tools that work in a new session's managed workspace.
    pub fn toolbox(&self) -> Toolbox {
        let (runtime, closing) = (self.clone(), CancellationToken::new());
        Toolbox {
            runtime,
            folder: None,
            session: OnceCell::new(),
            own_session: true,
            lasting: None,
            wait: WAIT,
            runs: Runs::default(),
            closing,
            writing: ().into(),
        }
    }
}

impl Toolbox {
    /// Works in this folder, as [`RunRequest::workspace`] does.
    #[must_use]
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.runtime.host.distrust(self.folder.insert(folder.into()));
        self
    }

    /// Uses this session in place of a new one: its home and extra packages, and its workspace unless a
    /// folder is set too. To reach its files meanwhile, open it again with [`Runtime::session`].
    #[must_use]
    pub fn session(mut self, session: Session) -> Self {
        (self.session, self.own_session) = (session.into(), false);
        self
    }

    /// How long a call waits for a run before it returns the status `running`; 45 s by default.
    #[must_use]
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// All ten tools, or the three that only read skills if running is switched off. The description of
    /// `load_skill` holds the catalog.
    pub async fn definitions(&self) -> Vec<ToolDefinition> {
        let catalog = self.runtime.catalog().await;
        self.offered().iter().map(|spec| spec.define(&catalog)).collect()
    }

    /// A short text for the system prompt: how to use the tools, and as much of the catalog as fits.
    pub async fn instructions(&self) -> String {
        let flow = "Skills are instructions and scripts for particular tasks. When one fits the task, call load_skill and follow it.";
        let running = " Its scripts and commands run in a sandbox, through run_skill_script and shell_exec. Only the user can approve a run.";
        let text = format!("{flow}{}", if self.runtime.backend().is_ok() { running } else { "" });
        definitions::with_catalog(&text, &self.runtime.catalog().await)
    }

    /// Carries out a call. Every fault, an unknown tool and wrong arguments included, is in the output.
    /// Dropping the future cancels a run that it started.
    pub async fn call(&self, name: &str, arguments: Value) -> ToolOutput {
        self.call_with(name, arguments, CallOptions::default()).await
    }

    /// Like [`Toolbox::call`].
    pub async fn call_with(&self, name: &str, arguments: Value, options: CallOptions<'_>) -> ToolOutput {
        self.redacted(self.dispatch(name, arguments, options).await.unwrap_or_else(ToolOutput::from))
    }

    /// Applies a person's answer. `None` means that it is approved, and the same call will now run;
    /// otherwise this is the output for the model. A refusal is not stored.
    pub async fn answer(&self, question: &Question, answer: Answer) -> Option<ToolOutput> {
        self.apply(question, answer).await.map(|output| self.redacted(output))
    }

    /// An output is JSON that travels as text, where the server's own redaction does not look.
    fn redacted(&self, mut output: ToolOutput) -> ToolOutput {
        if let (Some(server), Some(_)) = (&self.runtime.server, &self.runtime.tenant)
            && let Some(text) = server.redactor.json(output.text.as_bytes())
        {
            output.text = String::from_utf8_lossy(&text).into_owned();
        }
        output
    }

    async fn apply(&self, question: &Question, answer: Answer) -> Option<ToolOutput> {
        let mut result = question.result.clone();
        let answered = self.runtime.answer_request(&question.request_id, answer.clone()).await;
        match answer {
            // If it was answered elsewhere or has expired, the next call shows how it stands.
            Answer::Once(_) | Answer::Always(_) => {
                return answered
                    .err()
                    .filter(|error| error.code != ErrorCode::RequestNotFound)
                    .map(ToolOutput::from);
            }
            Answer::Deny(reason) => {
                if result.executed {
                    result.notes.push(format!("The hosts stay blocked. {reason}"));
                    return Some(ToolOutput::of_run(result));
                }
                (result.status, result.outcome) = (RunStatus::Denied, reason);
                result.hint = result.hint.map(|hint| {
                    format!("Do not try another way. If the user never saw the question: {hint}")
                });
            }
            Answer::Later => {}
        }
        Some(ToolOutput::of_run(result))
    }

    /// Cancels the runs that are going, waits until they have ended, and removes the toolbox's own
    /// session unless it holds the workspace.
    pub async fn close(&self) {
        self.closing.cancel();
        for mut run in self.runs.all() {
            _ = run.ended().await;
        }
        if let Some(session) = self.session.get().filter(|session| {
            self.own_session
                && self.folder.is_some()
                && session.workspace().page(None, 1).is_ok_and(|(files, _)| files.is_empty())
        }) {
            // If this fails, it expires like any other.
            _ = self.runtime.discard_session(session).await;
        } else if let Some(session) = self.session.get().filter(|_| self.own_session) {
            self.runtime.release_sandboxes(Some(session.id())).await;
        }
    }

    fn offered(&self) -> &'static [Spec] {
        if self.runtime.backend().is_ok() { &TOOLS } else { &TOOLS[..READING_TOOLS] }
    }

    async fn dispatch(&self, name: &str, arguments: Value, options: CallOptions<'_>) -> Result<ToolOutput> {
        let spec = self.offered().iter().find(|spec| spec.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.offered().iter().map(|spec| spec.name).collect();
            let hint = format!(
                "The tools are {}. A valid call: {} {}",
                names.join(", "),
                TOOLS[1].name,
                TOOLS[1].example
            );
            Error::new(ErrorCode::UnknownTool, format!("There is no tool `{name:.200}`."), hint)
        })?;
        let (arguments, runtime, tool) = (Arguments::read(spec, arguments)?, self.runtime.clone(), spec.tool);
        let share = Share::of(&runtime);
        match tool {
            Tool::SearchSkills => share.blocking(move || skills::search(&runtime, &arguments)).await,
            Tool::LoadSkill => share.blocking(move || skills::load(&runtime, &arguments)).await,
            Tool::ReadSkillResource => share.blocking(move || skills::read(&runtime, &arguments)).await,
            Tool::RunSkillScript | Tool::ShellExec => {
                self.start(request_for(&runtime, tool, &arguments)?, &arguments, options).await
            }
            Tool::GetRun => {
                let run = self.runs.find(&runtime, arguments.required("run_id")).await?;
                if arguments.flag("cancel") {
                    run.cancel.cancel();
                }
                self.attend(run, options).await.map(ToolOutput::of_run)
            }
            Tool::ListSandboxFiles => self.in_workspace(arguments, false, files::list).await,
            Tool::ReadSandboxFile => {
                let page_bytes = runtime.config.limits.resource_bytes;
                self.in_workspace(arguments, false, move |workspace, arguments| {
                    files::read(workspace, arguments, page_bytes)
                })
                .await
            }
            Tool::WriteSandboxFile | Tool::EditSandboxFile => {
                let _turn = self.writing.lock().await;
                runtime.room().await?;
                self.in_workspace(
                    arguments,
                    true,
                    if tool == Tool::EditSandboxFile { files::edit } else { files::write },
                )
                .await
            }
        }
    }

    /// The session and folder that a call means. A model may hand our own session's id back to us.
    async fn place(&self, arguments: &Arguments) -> Result<(String, Option<PathBuf>)> {
        match arguments.text("session_id").filter(|id| self.session.get().is_none_or(|own| own.id() != *id)) {
            // Knowing a session's id is what lets a model use it, so the hint names none.
            Some(other) => match self.runtime.session(other).await {
                Ok(session) => Ok((session.id().to_owned(), None)),
                Err(error) => Err(Error {
                    hint: Some("Leave `session_id` out to use the usual workspace.".into()),
                    ..error
                }),
            },
            None => match &self.lasting {
                Some(id) => self.runtime.ensure_session(id).await.map(|()| (id.clone(), None)),
                None => {
                    let session = self.session.get_or_try_init(|| self.runtime.new_session()).await?;
                    Ok((session.id().to_owned(), self.folder.clone()))
                }
            },
        }
    }

    async fn in_workspace(
        &self,
        arguments: Arguments,
        is_change: bool,
        work: impl Fn(&Workspace, &Arguments) -> Result<ToolOutput> + Send + 'static,
    ) -> Result<ToolOutput> {
        // The work has the turn too, since it goes on even if this future is dropped.
        let turn = Arc::new(Share::of(&self.runtime).turn().await);
        let kept = turn.clone();
        let work = move |workspace: &Workspace, arguments: &Arguments| (work(workspace, arguments), &kept).0;
        let (id, folder) = self.place(&arguments).await?;
        let (session, runtime) = (self.runtime.session(&id).await?, self.runtime.clone());
        let own = |folder: PathBuf| {
            blocking(move || {
                own_workspace(&runtime, &folder, &runtime.scan_for(None, Some(&folder)), &mut Vec::new())
            })
        };
        let output = match if let Some(folder) = folder { own(folder).await? } else { None } {
            None if is_change => {
                let path = arguments.required("path").to_owned();
                session.change(Act::Edit, &path, move |workspace, _| work(workspace, &arguments)).await
            }
            own => {
                let workspace = own.unwrap_or_else(|| session.workspace());
                blocking(move || work(&workspace, &arguments)).await
            }
        };
        self.runtime.touch(&session).await.and(output)
    }

    async fn start(
        &self,
        mut request: RunRequest,
        arguments: &Arguments,
        options: CallOptions<'_>,
    ) -> Result<ToolOutput> {
        let (session, folder) = self.place(arguments).await?;
        request = folder.into_iter().fold(request.session(session), RunRequest::workspace);
        request.io.cancel = self.closing.child_token();
        let run = self.runs.start(&self.runtime, request).await?;
        let cancel_if_dropped = run.cancel.clone().drop_guard();
        let result = self.attend(run, options).await;
        cancel_if_dropped.disarm();
        let result = result?;
        // Only here, and not in `get_run`: an answer is followed by the same call again.
        Ok(ToolOutput { question: self.question_of(&result).await?, ..ToolOutput::of_run(result) })
    }

    pub(crate) async fn question_of(&self, result: &RunResult) -> Result<Option<Question>> {
        let Some(id) = &result.request_id else { return Ok(None) };
        match self.runtime.pending_request(id).await {
            Ok(pending) => Ok(Some(Question {
                request_id: pending.request_id,
                request: pending.request,
                result: result.clone(),
            })),
            Err(error) if error.code == ErrorCode::RequestNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn attend(&self, run: Run, options: CallOptions<'_>) -> Result<RunResult> {
        let mut step = run.step.clone();
        let report = async {
            // The first step, waiting for approval, is not news.
            while let Some(report) = options.progress
                && !matches!(tokio::time::timeout(Duration::from_secs(5), step.changed()).await, Ok(Err(_)))
            {
                report(&step.borrow_and_update().to_string());
            }
            std::future::pending().await
        };
        tokio::select! {
            result = run.until(options.started.unwrap_or_else(Instant::now) + self.wait) => result,
            never = report => never,
        }
    }
}

impl Drop for Toolbox {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
