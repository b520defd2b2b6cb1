//! The way of a run: plan it, authorize the plan, execute what was authorized.

mod background;
mod execute;
mod hint;
mod layout;
mod outcome;
mod output;
mod prepare;
mod queue;
mod reach;
mod request;
mod result;
mod sealed;
mod supplies;

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use skillcell_sandbox::{ConnectionOutcome, Masks, Network, Spec};

pub use self::background::{News, Run};
pub(crate) use self::background::{Relay, Standing};
pub(crate) use self::queue::Queue;
use self::request::Io;
pub use self::request::{RunProgress, RunRequest};
pub use self::result::{RunResult, RunStatus};
use self::supplies::Supplies;
use crate::approval::{Asked, Authorized, Decision, Withdrawal, authorize, idle_rules};
use crate::audit::AuditEventKind;
use crate::error::{Error, Result};
use crate::plan::{Action, Plan};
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
        let run = async move {
            runtime.expect_run();
            let (signal, cancel) = (request.io.signal.take(), request.io.cancel.clone());
            let relay = async {
                if let Some(signal) = signal {
                    signal.await;
                    cancel.cancel();
                }
                std::future::pending().await
            };
            let result = tokio::select! {
                biased;
                never = relay => never,
                result = runtime.see_through(request) => result,
            };
            // After one run there may be no other, but after two there will be.
            if runtime.has_run.swap(true, Ordering::Relaxed) {
                runtime.expect_run();
            }
            result
        };
        crate::task::joined(tokio::spawn(run)).await
    }

    /// Lets the backend start on what every sandbox has, which holds nothing of any skill or grant.
    fn expect_run(&self) {
        let (limits, private) = (self.config.limits.for_sandbox(None), self.private_paths());
        let like = Spec { limits, private, network: Network::Proxied, ..Spec::new([""; 0]) };
        self.backend().iter().for_each(|backend| backend.expect(&like));
    }

    async fn see_through(&self, RunRequest { what, io }: RunRequest) -> Result<RunResult> {
        // Nobody is asked about a run that could not start.
        self.backend()?;
        // A tenant has a queue of its own, so that filling it keeps no other out.
        let _admitted = self.tenant.as_ref().map_or(&*self.queue, |tenant| &tenant.queue).admit()?;
        let (plan, _reserved) = self.plan_within_share(what).await?;
        self.room_for(&plan).await?;
        let mut result = RunResult::not_started(&plan, io.run_id.clone().unwrap_or_else(|| new_id("run")));
        let ruled = plan.bundle.iter().filter(|_| !matches!(plan.action, Action::Prepare));
        result.notes.splice(..0, ruled.flat_map(|bundle| idle_rules(bundle, &self.config.policy)));
        self.limit_echoed_args(&mut result);
        io.publish(&result);
        let approver = io.approver.clone().or_else(|| self.approver.clone());
        let asked =
            if io.said_yes { Asked::Yes } else { approver.as_deref().map_or(Asked::Nobody, Asked::Approver) };
        let refused = match io.cancel.run_until_cancelled(authorize(self, &plan, asked)).await.transpose() {
            Ok(Some(Decision::Authorized(authorized))) => match Supplies::gather(self, &authorized).await {
                Ok(supplies) => return self.carry_out(&authorized, supplies, io, result).await,
                Err(error) => Err(error),
            },
            Ok(Some(Decision::Denied { reason, hint })) => {
                Ok(RunResult { status: RunStatus::Denied, outcome: reason, hint, ..result.clone() })
            }
            Ok(Some(Decision::Pending(id, access))) => {
                let command = format!("{} approve --request {id}", self.host.command());
                let opened = Vec::from_iter(access.hosts.into_iter().chain(access.secrets)).join(", ");
                let opens = if opened.is_empty() { opened } else { format!(" That gives it {opened}.") };
                let how = match self.tenant {
                    Some(_) => format!(
                        "Someone with the role `approve` can approve it with `POST /v1/approvals/{id}`."
                    ),
                    None => format!(
                        "The user can approve it in their own terminal with `{command}` (`--once` for this run only)."
                    ),
                };
                result.hint = Some(format!("{how}{opens} Then run it again."));
                let outcome = "It needs the user's approval, and did not run.".into();
                Ok(RunResult {
                    status: RunStatus::ApprovalRequired,
                    outcome,
                    request_id: Some(id),
                    ..result.clone()
                })
            }
            Ok(None) => Ok(result.clone()),
            Err(error) => Err(error),
        };
        let is_pending = refused.as_ref().is_ok_and(|refused| refused.status == RunStatus::ApprovalRequired);
        let kind = if is_pending { AuditEventKind::RunPending } else { AuditEventKind::RunDenied };
        let verdict = verdict(refused.as_ref().unwrap_or(&result), refused.as_ref().err());
        self.record(kind, [plan.request().to_event(), verdict], &Masks::default()).await.and(refused)
    }

    /// If the first record cannot be written, nothing is installed or started.
    async fn carry_out(
        &self,
        authorized: &Authorized<'_>,
        mut supplies: Supplies,
        io: Io,
        mut result: RunResult,
    ) -> Result<RunResult> {
        let request = authorized.plan().request();
        let allowed = json!({
            "run_id": result.run_id, "session_id": result.session_id, "reason": authorized.basis,
            "hosts": authorized.access().hosts, "secrets": Vec::from_iter(supplies.variables.keys()),
        });
        let recorded =
            self.record(AuditEventKind::RunAllowed, [request.to_event(), allowed], &supplies.masks);
        tokio::join!(biased; recorded, async { self.expect_interpreters() }).0?;
        result.approved = true;
        io.publish(&result);
        let executed = self.execute_while_authorized(authorized, &mut supplies, io, &mut result).await;
        let tried = supplies.connections().into_iter().map(|(host, fate)| {
            json!({"host": host, "result": match fate {
                ConnectionOutcome::Reached => "reached",
                ConnectionOutcome::Blocked(_) => "blocked",
                ConnectionOutcome::Failed(_) => "failed",
            }})
        });
        let ended = json!({
            "skill_name": request.skill_name, "skill_id": request.skill_id, "script_name": request.script_name,
            "exit_code": result.exit_code, "duration_ms": result.duration_ms, "isolation": result.isolation,
            "hosts_tried": Vec::from_iter(tried), "files": result.files, "files_truncated": result.files_truncated, "set_aside": result.set_aside,
        });
        if let Err(error) = self
            .record(
                AuditEventKind::RunEnded,
                [verdict(&result, executed.as_ref().err()), ended],
                &supplies.masks,
            )
            .await
        {
            result.notes.push(format!("The end of this run is not in the audit trail. {error}"));
        }
        executed.map(|()| result)
    }

    /// If its authorization is withdrawn, a run that has not started is denied, and one that has is cancelled.
    async fn execute_while_authorized(
        &self,
        authorized: &Authorized<'_>,
        supplies: &mut Supplies,
        io: Io,
        result: &mut RunResult,
    ) -> Result<()> {
        let (cancel, mut withdrawal) = (io.cancel.clone(), None);
        let watch = async {
            let reason = authorized.footing.withdrawn(self, authorized.plan()).await;
            withdrawal = (!cancel.is_cancelled()).then_some(reason);
            cancel.cancel();
            std::future::pending().await
        };
        let executed = tokio::select! {
            biased;
            executed = self.execute_in_turn(authorized, supplies, io, result) => executed,
            never = watch => never,
        };
        if let Some(reason) = withdrawal.filter(|_| result.status == RunStatus::Cancelled) {
            result.withdraw(reason);
        }
        executed
    }

    async fn execute_in_turn(
        &self,
        authorized: &Authorized<'_>,
        supplies: &mut Supplies,
        io: Io,
        result: &mut RunResult,
    ) -> Result<()> {
        let has_waited = AtomicBool::new(false);
        let waiting = || {
            has_waited.store(true, Ordering::Relaxed);
            io.progress.iter().for_each(|report| report(RunProgress::Queued));
        };
        let turn = async {
            if let Some(session) = &authorized.plan().session {
                self.take_turn(&result.run_id, session, waiting).await?;
            }
            let own = match &self.tenant {
                Some(tenant) => Some(tenant.queue.turn(waiting).await?),
                None => None,
            };
            self.queue.turn(waiting).await.map(|shared| (own, shared))
        };
        let Some(_turn) = io.cancel.run_until_cancelled(turn).await.transpose()? else { return Ok(()) };
        if has_waited.into_inner() {
            // A secret may have been changed or removed meanwhile.
            *supplies = Supplies::gather(self, authorized).await?;
        }
        execute::execute(self, authorized, supplies, io, result).await
    }
}

fn verdict(result: &RunResult, error: Option<&Error>) -> Value {
    let (status, outcome) =
        error.map_or((json!(result.status), &result.outcome), |error| ("error".into(), &error.message));
    json!({"run_id": result.run_id, "session_id": result.session_id, "request_id": result.request_id, "status": status, "outcome": outcome})
}

impl RunResult {
    /// Says that the run's authorization was taken back, and why.
    fn withdraw(&mut self, reason: Withdrawal) {
        let what = if self.executed { "It was stopped." } else { "It did not start." };
        self.outcome = format!("{what} {reason}");
        // A tenant's switch cancels all of its runs, whether or not they have started.
        if !self.executed && !matches!(reason, Withdrawal::TenantSwitchedOff) {
            (self.status, self.approved) = (RunStatus::Denied, false);
        }
        self.hint = Some("Run it again only if the user wants that; it will be judged anew.".into());
    }

    /// The result of a run that is cancelled before it starts.
    fn not_started(plan: &Plan, run_id: String) -> Self {
        let request = plan.request();
        Self {
            session_id: plan.what.session.clone(),
            skill_name: request.skill_name,
            script_name: request.script_name,
            runner: request.runner,
            args: request.args,
            cwd: plan.cwd.clone(),
            timeout_seconds: plan.timeout_seconds,
            workspace: plan.workspace.as_ref().map(|workspace| workspace.root.to_string_lossy().into_owned()),
            notes: plan.notes.clone(),
            ..Self::blank(run_id)
        }
    }
}
