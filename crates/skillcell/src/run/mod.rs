//! The way of a run: plan it, authorize the plan, execute what was authorized.

mod action;
mod execute;
mod hint;
mod layout;
mod plan;
mod queue;
mod reach;
mod request;
mod result;
mod sealed;
mod supplies;
mod validate;

use serde_json::{Value, json};
use skillcell_sandbox::{Fate, Masks};

pub(crate) use self::action::Action;
pub(crate) use self::plan::{Bundle, Plan};
pub(crate) use self::queue::Queue;
use self::request::Io;
pub use self::request::{Progress, RunRequest};
pub use self::result::{RunResult, Status};
use self::supplies::Supplies;
pub(crate) use self::validate::own_workspace;
use crate::approval::{Asked, Authorized, Decision, authorize};
use crate::audit::EventKind;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::text::new_id;

impl Runtime {
    /// Runs a script or a command in a sandbox, if it is approved.
    ///
    /// Dropping the future cancels the run: its processes end, and the workspace is still checked for
    /// protected paths.
    pub async fn run(&self, mut request: RunRequest) -> Result<RunResult> {
        request.io.cancel = request.io.cancel.child_token();
        let _cancel_if_dropped = request.io.cancel.clone().drop_guard();
        let runtime = self.clone();
        crate::host::joined(tokio::spawn(async move { runtime.see_through(request).await })).await
    }

    async fn see_through(&self, RunRequest { what, io }: RunRequest) -> Result<RunResult> {
        // Nobody is asked about a run that could not start.
        self.backend()?;
        let plan = Plan::new(self, what).await?;
        let mut result = RunResult::not_started(&plan);
        io.publish(&result);
        let approver = io.approver.clone().or_else(|| self.approver.clone());
        let asked =
            if io.said_yes { Asked::Yes } else { approver.as_deref().map_or(Asked::Nobody, Asked::Approver) };
        let refused = match io.cancel.run_until_cancelled(authorize(self, &plan, asked)).await.transpose() {
            Ok(Some(Decision::Authorized(authorized))) => match Supplies::gather(self, &authorized).await {
                Ok(supplies) => return self.carry_out(&authorized, &supplies, io, result).await,
                Err(error) => Err(error),
            },
            Ok(Some(Decision::Denied { reason, hint })) => {
                Ok(RunResult { status: Status::Denied, outcome: reason, hint, ..result.clone() })
            }
            Ok(Some(Decision::Pending(id, access))) => {
                let command = format!("{} approve --request {id}", self.host.command());
                let opened = Vec::from_iter(access.hosts.into_iter().chain(access.secrets)).join(", ");
                let opens = if opened.is_empty() { opened } else { format!(" That gives it {opened}.") };
                result.hint = Some(format!(
                    "The user can approve it in their own terminal with `{command}` (`--once` for this run only).{opens} Then run it again."
                ));
                let outcome = "It needs the user's approval, and did not run.".into();
                Ok(RunResult {
                    status: Status::ApprovalRequired,
                    outcome,
                    request_id: Some(id),
                    ..result.clone()
                })
            }
            Ok(None) => Ok(result.clone()),
            Err(error) => Err(error),
        };
        let is_pending = refused.as_ref().is_ok_and(|refused| refused.status == Status::ApprovalRequired);
        let kind = if is_pending { EventKind::RunPending } else { EventKind::RunDenied };
        let verdict = verdict(refused.as_ref().unwrap_or(&result), refused.as_ref().err());
        self.record(kind, [plan.request().to_event(), verdict], &Masks::default()).await.and(refused)
    }

    /// If the first record cannot be written, nothing is installed or started.
    async fn carry_out(
        &self,
        authorized: &Authorized<'_>,
        supplies: &Supplies,
        io: Io,
        mut result: RunResult,
    ) -> Result<RunResult> {
        let request = authorized.plan().request();
        let allowed = json!({
            "run_id": result.run_id, "session_id": result.session_id, "reason": authorized.basis,
            "hosts": authorized.access().hosts, "secrets": Vec::from_iter(supplies.variables.keys()),
        });
        self.record(EventKind::RunAllowed, [request.to_event(), allowed], &supplies.masks).await?;
        result.approved = true;
        io.publish(&result);
        let executed = async {
            let turn = self.queue.enter(|| io.progress.iter().for_each(|report| report(Progress::Queued)));
            let Some(_turn) = io.cancel.run_until_cancelled(turn).await.transpose()? else { return Ok(()) };
            execute::execute(self, authorized, supplies, io, &mut result).await
        };
        let executed = executed.await;
        let tried = supplies.fates().into_iter().map(|(host, fate)| {
            json!({"host": host, "result": match fate {
                Fate::Reached => "reached",
                Fate::Blocked(_) => "blocked",
                Fate::Failed(_) => "failed",
            }})
        });
        let ended = json!({
            "skill_name": request.skill_name, "skill_id": request.skill_id, "script_name": request.script_name,
            "exit_code": result.exit_code, "duration_ms": result.duration_ms, "isolation": result.isolation,
            "hosts_tried": Vec::from_iter(tried), "files": result.files, "files_truncated": result.files_truncated, "set_aside": result.set_aside,
        });
        if let Err(error) = self
            .record(EventKind::RunEnded, [verdict(&result, executed.as_ref().err()), ended], &supplies.masks)
            .await
        {
            result.notes.push(format!("The end of this run is not in the audit trail. {error}"));
        }
        executed.map(|()| result)
    }
}

fn verdict(result: &RunResult, error: Option<&Error>) -> Value {
    let (status, outcome) =
        error.map_or((json!(result.status), &result.outcome), |error| ("error".into(), &error.message));
    json!({"run_id": result.run_id, "session_id": result.session_id, "request_id": result.request_id, "status": status, "outcome": outcome})
}

impl RunResult {
    /// The result of a run that is cancelled before it starts.
    fn not_started(plan: &Plan) -> Self {
        let request = plan.request();
        Self {
            run_id: new_id("run"),
            session_id: plan.what.session.clone(),
            status: Status::Cancelled,
            skill_name: request.skill_name,
            script_name: request.script_name,
            approved: false,
            executed: false,
            runner: request.runner,
            args: request.args,
            cwd: plan.cwd.clone(),
            timeout_seconds: plan.timeout_seconds,
            exit_code: None,
            stdout: None,
            stderr: None,
            stdout_truncated: false,
            stderr_truncated: false,
            duration_ms: None,
            files: Vec::new(),
            files_truncated: false,
            workspace: plan.workspace.as_ref().map(|workspace| workspace.root.to_string_lossy().into_owned()),
            isolation: None,
            blocked_hosts: Vec::new(),
            request_id: None,
            outcome: "It was cancelled before it started.".into(),
            hint: None,
            set_aside: Vec::new(),
            notes: plan.notes.clone(),
        }
    }
}
