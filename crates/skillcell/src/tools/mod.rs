//! The tools for a model, defined once. Every front end only translates to and from these.

mod arguments;
mod cells;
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
use self::definitions::{Listing, READING_TOOLS, Spec, TOOLS, Tool};
pub use self::output::{ToolImage, ToolOutput};
use self::requests::request_for;
pub(crate) use self::requests::run_request;
use self::runs::RecentRuns;
pub(crate) use self::runs::Runs;
use crate::approval::{Authorizer, Next, Question};
use crate::cell::Cells;
use crate::check::Checker;
use crate::config::Config;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::plan::{Job, Planner};
use crate::principal::Principal;
use crate::records::{Answer, RunResult};
use crate::redact::Redactor;
use crate::run::{Executor, Run, RunRequest};
use crate::sandboxes::Sandboxes;
use crate::session::{Act, Session, Sessions};
use crate::skills::Skills;
use crate::task::blocking;
use crate::workspace::Workspace;

/// How long a call waits for a run by default. Clients give up on one after 60 s.
pub const WAIT: Duration = Duration::from_secs(45);

/// Says whether a client lists the skill in a folder by itself.
type IsListed = dyn Fn(&std::path::Path) -> bool + Send + Sync;

/// The parts of the library that the tools call.
pub(crate) struct Tools {
    host: Arc<Host>,
    config: Arc<Config>,
    sandboxes: Arc<Sandboxes>,
    skills: Arc<Skills>,
    checker: Arc<Checker>,
    sessions: Arc<Sessions>,
    planner: Arc<Planner>,
    authorizer: Arc<Authorizer>,
    executor: Arc<Executor>,
    cells: Arc<Cells>,
}

impl Tools {
    pub fn new(
        foundation: &Foundation,
        skills: Arc<Skills>,
        checker: Arc<Checker>,
        sessions: Arc<Sessions>,
        planner: Arc<Planner>,
        authorizer: Arc<Authorizer>,
        (executor, cells): (Arc<Executor>, Arc<Cells>),
    ) -> Self {
        let Foundation { host, config, sandboxes, .. } = foundation.clone();
        Self { host, config, sandboxes, skills, checker, sessions, planner, authorizer, executor, cells }
    }
}

/// What a server changes about its toolboxes.
pub(crate) struct Serving {
    pub runs: Arc<dyn Runs>,
    /// The id of a session that outlasts the toolbox, and is made whenever it is missing.
    pub lasting_session: Option<String>,
    pub redactor: Option<Arc<Redactor>>,
    /// The workspace of every call, whichever session it names.
    pub folder: Option<PathBuf>,
}

/// The tools for one conversation: their definitions, and one function that carries out a call.
///
/// Calls share a session, which is made when first needed. A model can name another only if it is told
/// the id. Dropping the toolbox cancels its runs.
pub struct Toolbox {
    tools: Arc<Tools>,
    who: Principal,
    folder: Option<PathBuf>,
    /// Whether that also holds for a call that names another session.
    is_always_in_folder: bool,
    pub(crate) listed_by_client: Option<Box<IsListed>>,
    session: OnceCell<Session>,
    /// Whether the session is only ours, and so is ours to remove.
    own_session: bool,
    lasting_session: Option<String>,
    redactor: Option<Arc<Redactor>>,
    wait: Duration,
    /// For a call that does not say.
    keeps: bool,
    runs: Arc<dyn Runs>,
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

impl Toolbox {
    pub(crate) fn new(tools: Arc<Tools>, who: Principal, serving: Option<Serving>) -> Self {
        let local = || Serving {
            runs: Arc::new(RecentRuns::new(tools.executor.clone())),
            lasting_session: None,
            redactor: None,
            folder: None,
        };
        let Serving { runs, lasting_session, redactor, folder } = serving.unwrap_or_else(local);
        Self {
            tools,
            who,
            is_always_in_folder: folder.is_some(),
            listed_by_client: None,
            folder,
            session: OnceCell::new(),
            own_session: true,
            lasting_session,
            redactor,
            wait: WAIT,
            keeps: false,
            runs,
            closing: CancellationToken::new(),
            writing: ().into(),
        }
    }

    /// Works in this folder, as [`RunRequest::workspace`] does.
    #[must_use]
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tools.host.distrust(self.folder.insert(folder.into()));
        self
    }

    /// Uses this session in place of a new one: its home and extra packages, and its workspace unless a
    /// folder is set too. To reach its files meanwhile, open it again with [`Runtime::session`](crate::Runtime::session).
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

    /// Makes [`keep`](RunRequest::keep) the default of the tools that run something.
    #[must_use]
    pub fn keep(mut self) -> Self {
        self.keeps = true;
        self
    }

    /// All the tools, or the three that only read skills if running is switched off. The description of
    /// `load_skill` holds the catalog.
    pub async fn definitions(&self) -> Vec<ToolDefinition> {
        let listing = self.listing().await;
        self.offered().iter().map(|spec| spec.define(&listing)).collect()
    }

    async fn listing(&self) -> Listing {
        let mut catalog = self.tools.skills.catalog(&self.who).await;
        let count = catalog.skills.len();
        if let Some(is_listed) = &self.listed_by_client {
            catalog.skills.retain(|skill| !is_listed(&skill.folder));
        }
        Listing { is_partial: catalog.skills.len() < count, catalog }
    }

    /// A short text for the system prompt: how to use the tools, and as much of the catalog as fits.
    pub async fn instructions(&self) -> String {
        let flow = "Skills are instructions and scripts for particular tasks. When one fits the task, call load_skill and follow it.";
        let running = " Its scripts and commands run in a sandbox, through run_skill_script and shell_exec. Only the user can approve a run.";
        let keeping = if self.keeps {
            " Here keep is the default, so background processes and /tmp last between calls."
        } else {
            ""
        };
        let text = if self.tools.sandboxes.are_enabled() {
            format!("{flow}{running}{keeping}")
        } else {
            flow.into()
        };
        definitions::with_catalog(&text, &self.listing().await)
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
        let settled =
            async { self.tools.authorizer.settle(&self.who.as_approver()?, question, answer).await };
        match settled.await {
            Ok(Next::RunAgain) => None,
            Ok(Next::Finish(result)) => Some(self.redacted(ToolOutput::of_run(result))),
            Err(error) => Some(self.redacted(error.into())),
        }
    }

    /// An output is JSON that travels as text, where the server's own redaction does not look.
    fn redacted(&self, mut output: ToolOutput) -> ToolOutput {
        if let Some(text) = self.redactor.as_ref().and_then(|redactor| redactor.json(output.text.as_bytes()))
        {
            output.text = String::from_utf8_lossy(&text).into_owned();
        }
        output
    }

    /// Cancels the runs that are going, waits until they have ended, and ends the cells of the toolbox's own
    /// session. It removes that session unless it holds the workspace.
    pub async fn close(&self) {
        self.closing.cancel();
        self.runs.wait_for_own().await;
        let Some(session) = self.session.get() else { return };
        if !self.own_session {
            return;
        }
        // If this fails, they end when they are idle.
        _ = self.tools.cells.end_with_session(&self.who, session.id()).await;
        if self.folder.is_some() && session.workspace().page(None, 1).is_ok_and(|(files, _)| files.is_empty())
        {
            // If this fails, it expires like any other.
            _ = self.tools.sessions.discard(&self.who, session).await;
        } else {
            self.tools.sandboxes.release(Some(session.id())).await;
        }
    }

    fn offered(&self) -> &'static [Spec] {
        if self.tools.sandboxes.are_enabled() { &TOOLS } else { &TOOLS[..READING_TOOLS] }
    }

    fn spec(&self, name: &str) -> Result<&'static Spec> {
        self.offered().iter().find(|spec| spec.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.offered().iter().map(|spec| spec.name)).join(", ");
            let hint = format!("The tools are {names}. A valid call: {} {}", TOOLS[1].name, TOOLS[1].example);
            Error::new(ErrorCode::UnknownTool, format!("There is no tool `{name:.200}`."), hint)
        })
    }

    async fn dispatch(&self, name: &str, arguments: Value, options: CallOptions<'_>) -> Result<ToolOutput> {
        let spec = self.spec(name)?;
        let mut arguments = Arguments::read(spec, arguments)?;
        let ignored = std::mem::take(&mut arguments.1);
        let output = self.carry_out(spec, arguments, options).await?;
        if ignored.is_empty() {
            return Ok(output);
        }
        Ok(output.with_note(format!(
            "`{}` was ignored, as {} has no such argument.",
            ignored.join("`, `"),
            spec.name
        )))
    }

    async fn carry_out(
        &self,
        spec: &Spec,
        arguments: Arguments,
        options: CallOptions<'_>,
    ) -> Result<ToolOutput> {
        let limits = self.tools.config.limits;
        match spec.tool {
            Tool::SearchSkills => self.on_skills(arguments, skills::search).await,
            Tool::LoadSkill => self.load_skill(arguments).await,
            Tool::ReadSkillResource => self.on_skills(arguments, skills::read).await,
            Tool::RunSkillScript | Tool::ShellExec => {
                self.start(request_for(&limits, spec.tool, &arguments)?, &arguments, options).await
            }
            Tool::GetRun => self.get_run(&arguments, options).await,
            Tool::StopCell => self.stop_cell(&arguments).await,
            Tool::ListSandboxFiles => match self.in_tmp(&arguments) {
                Some(path) => self.list_tmp(&arguments, path).await,
                None => self.in_workspace(arguments, false, files::list).await,
            },
            Tool::ReadSandboxFile => {
                let read = move |workspace: &Workspace, arguments: &Arguments| {
                    files::read(workspace, arguments, limits.resource_bytes)
                };
                match self.in_tmp(&arguments) {
                    Some(path) => self.read_tmp(&arguments, path).await,
                    None => self.in_workspace(arguments, false, read).await,
                }
            }
            Tool::WriteSandboxFile => self.change_file(arguments, files::write).await,
            Tool::EditSandboxFile => self.change_file(arguments, files::edit).await,
        }
    }

    /// A model that has loaded a skill is likely to run its first script next.
    async fn load_skill(&self, arguments: Arguments) -> Result<ToolOutput> {
        let (tools, who, skill) =
            (self.tools.clone(), self.who.clone(), arguments.required("skill_name").to_owned());
        let load = move || (skills::load(&tools, &who, &arguments), arguments);
        let (loaded, arguments) = self.who.share().blocking(load).await;
        let (output, script) = loaded?;
        if let Some(script) = script
            && !self.keeps
        {
            // Without a spare, the run only starts as it otherwise would.
            _ = self.expect(&skill, &script, &arguments).await;
        }
        Ok(output)
    }

    async fn expect(&self, skill: &str, script: &str, arguments: &Arguments) -> Result<()> {
        let job = |session, workspace| Job { session, workspace, ..RunRequest::script(skill, script).job };
        let (executor, who) = (self.tools.executor.clone(), self.who.clone());
        // First, so that loading a skill that may not run makes no session.
        if executor.may_expect(&who, job(None, self.folder.clone())).await? {
            let (session, folder) = self.place(arguments).await?;
            executor.expect(&who, job(Some(session), folder)).await?;
        }
        Ok(())
    }

    async fn on_skills(
        &self,
        arguments: Arguments,
        work: fn(&Tools, &Principal, &Arguments) -> Result<ToolOutput>,
    ) -> Result<ToolOutput> {
        let (tools, who) = (self.tools.clone(), self.who.clone());
        self.who.share().blocking(move || work(&tools, &who, &arguments)).await
    }

    async fn change_file(
        &self,
        arguments: Arguments,
        work: fn(&Workspace, &Arguments) -> Result<ToolOutput>,
    ) -> Result<ToolOutput> {
        let _turn = self.writing.lock().await;
        self.tools.sessions.check_quota(&self.who, 0).await?;
        self.in_workspace(arguments, true, work).await
    }

    async fn get_run(&self, arguments: &Arguments, options: CallOptions<'_>) -> Result<ToolOutput> {
        let run = self.runs.find(&self.who, arguments.required("run_id")).await?;
        if arguments.flag("cancel") {
            run.cancel();
        }
        self.attend(run, options).await.map(ToolOutput::of_run)
    }

    /// The session and folder that a call means. A model may hand our own session's id back to us.
    async fn place(&self, arguments: &Arguments) -> Result<(String, Option<PathBuf>)> {
        let (sessions, who) = (&self.tools.sessions, &self.who);
        if let Some(other) = arguments.text("session_id")
            && self.session.get().is_none_or(|own| own.id() != other)
        {
            // Knowing a session's id is what lets a model use it, so the hint names none.
            let hint = Some("Leave `session_id` out to use the usual workspace.".into());
            let session = sessions.open(who, other).await.map_err(|error| Error { hint, ..error })?;
            return Ok((session.id().to_owned(), self.folder.clone().filter(|_| self.is_always_in_folder)));
        }
        if let Some(id) = &self.lasting_session {
            return sessions.ensure(who, id).await.map(|()| (id.clone(), None));
        }
        let session = self.session.get_or_try_init(|| sessions.create(who, None)).await?;
        Ok((session.id().to_owned(), self.folder.clone()))
    }

    async fn in_workspace(
        &self,
        arguments: Arguments,
        is_change: bool,
        work: impl Fn(&Workspace, &Arguments) -> Result<ToolOutput> + Send + 'static,
    ) -> Result<ToolOutput> {
        // The work has the turn too, since it goes on even if this future is dropped.
        let turn = Arc::new(self.who.share().turn().await);
        let kept = turn.clone();
        let work = move |workspace: &Workspace, arguments: &Arguments| (work(workspace, arguments), &kept).0;
        let (id, folder) = self.place(&arguments).await?;
        let session = self.tools.sessions.open(&self.who, &id).await?;
        let (planner, who) = (self.tools.planner.clone(), self.who.clone());
        let own = match folder {
            Some(folder) => blocking(move || planner.workspace_in(&who, &folder)).await?,
            None => None,
        };
        let output = match own {
            None if is_change => {
                let path = arguments.required("path").to_owned();
                session.change(Act::Edit, &path, move |workspace, _| work(workspace, &arguments)).await
            }
            own => {
                let workspace = own.unwrap_or_else(|| session.workspace());
                blocking(move || work(&workspace, &arguments)).await
            }
        };
        self.tools.sessions.touch(&self.who, &session).await.and(output)
    }

    async fn start(
        &self,
        mut request: RunRequest,
        arguments: &Arguments,
        options: CallOptions<'_>,
    ) -> Result<ToolOutput> {
        let (session, folder) = self.place(arguments).await?;
        (request.job.session, request.job.workspace) = (Some(session), folder);
        request.job.keep = arguments.given_flag("keep").unwrap_or(self.keeps);
        request.control.cancel = self.closing.child_token();
        let run = self.runs.clone().start(&self.who, request).await?;
        let cancel_if_dropped = run.cancel.clone().drop_guard();
        let result = self.attend(run, options).await;
        cancel_if_dropped.disarm();
        let result = result?;
        // Only here, and not in `get_run`: an answer is followed by the same call again.
        let question = self.tools.authorizer.question_of(&self.who, &result).await?;
        Ok(ToolOutput { question, ..ToolOutput::of_run(result) })
    }

    /// The question that one of the user's runs ended with, on any replica, if it still waits.
    pub(crate) async fn question_after(&self, run_id: &str) -> Option<Question> {
        let mut run = self.runs.find(&self.who, run_id).await.ok().filter(Run::has_ended)?;
        self.tools.authorizer.question_of(&self.who, &run.ended().await.ok()?).await.ok()?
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
