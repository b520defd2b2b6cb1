//! The way of a run: plan it, authorize the plan, and execute what was authorized.
//!
//! [`Executor::run_to_end`] has the first two steps, and `execution.rs` the third.

mod ahead;
mod audience;
mod background;
mod browser;
mod credentials;
mod execution;
mod folders;
mod git;
mod granted;
mod hint;
mod keep;
mod layout;
mod loss;
mod outcome;
mod output;
mod part;
mod prepare;
mod reach;
mod request;
mod sealed;
mod skill;
mod unseen;
mod user;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;
use tracing::{Instrument, debug, debug_span};

pub(crate) use self::audience::Audience;
pub(crate) use self::background::Relay;
pub use self::background::{News, Run};
use self::credentials::Credentials;
use self::execution::Execution;
use self::request::Control;
pub use self::request::{RunProgress, RunRequest};
use crate::approval::{Asked, Asking, Authorized, Authorizer, Decision, Denial};
use crate::audit::Audit;
use crate::bundle::Bundle;
use crate::cache::Cache;
use crate::cell::Cells;
use crate::config::Config;
use crate::environment::Environments;
use crate::error::{Error, Result};
use crate::foundation::{Deployment, Foundation};
use crate::hints;
use crate::host::Host;
use crate::plan::{Action, Job, Plan, Planner};
use crate::preload::Spares;
use crate::principal::Principal;
use crate::records::{Access, Approver, AuditEventKind, RunResult, RunStatus};
use crate::sandboxes::Sandboxes;
use crate::secret::Vault;
use crate::session::{Sessions, disk_is_full};
use crate::task::joined;
use crate::tenant::{Queue, Reservation};
use crate::text::new_id;

/// Takes a request from its plan to its result.
pub(crate) struct Executor {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    sandboxes: Arc<Sandboxes>,
    deployment: Deployment,
    audit: Audit,
    sessions: Arc<Sessions>,
    vault: Arc<Vault>,
    environments: Arc<Environments>,
    planner: Arc<Planner>,
    authorizer: Arc<Authorizer>,
    cells: Arc<Cells>,
    /// Who is asked, unless the request names another.
    approver: Option<Arc<dyn Approver>>,
    /// Of the runs of all tenants together.
    queue: Arc<Queue>,
    spares: Spares,
    has_run: AtomicBool,
    audience: Option<Audience>,
}

/// Whether a planned run goes on to be executed.
enum Clearance<'a> {
    Start(Box<Authorized<'a>>, Box<Credentials>),
    /// It was denied or cancelled, or waits for approval.
    NotStarted(Box<RunResult>),
}

impl Executor {
    pub fn new(
        foundation: &Foundation,
        sessions: Arc<Sessions>,
        vault: Arc<Vault>,
        environments: Arc<Environments>,
        planner: Arc<Planner>,
        (authorizer, cells, spares): (Arc<Authorizer>, Arc<Cells>, Spares),
        approver: Option<Arc<dyn Approver>>,
    ) -> Self {
        let Foundation { host, config, cache, sandboxes, deployment, .. } = foundation.clone();
        let (audit, has_run) = (Audit::new(foundation), AtomicBool::default());
        let queue = Queue::new(config.limits.concurrent_runs, config.limits.queued_runs).into();
        Self {
            host,
            config,
            cache,
            sandboxes,
            deployment,
            audit,
            sessions,
            vault,
            environments,
            planner,
            authorizer,
            cells,
            approver,
            queue,
            spares,
            has_run,
            audience: Audience::new(foundation),
        }
    }

    /// The run has a task of its own. So if this future is dropped, the run is cancelled and still cleans up.
    pub async fn run(self: &Arc<Self>, who: &Principal, mut request: RunRequest) -> Result<RunResult> {
        request.control.cancel = request.control.cancel.child_token();
        let _cancel_if_dropped = request.control.cancel.clone().drop_guard();
        let run_id = request.control.run_id.take().unwrap_or_else(|| new_id("run"));
        let (executor, who, span) = (self.clone(), who.clone(), debug_span!("run", id = run_id));
        let task = async move {
            let is_plain = !request.job.keep;
            if is_plain {
                executor.start_sandbox_ahead();
            }
            if is_plain && !executor.has_run.load(Ordering::Relaxed) {
                executor.audit.open_ahead();
            }
            let result = tokio::select! {
                biased;
                never = request.cancel_on_signal() => never,
                result = executor.run_to_end(&who, run_id, request) => result,
            };
            executor.has_run.fetch_or(is_plain, Ordering::Relaxed);
            log_end(&result);
            result
        };
        joined(tokio::spawn(task.instrument(span))).await
    }

    /// An error up to and including the check of the quota leaves no trace. Every later ending is in the audit trail.
    async fn run_to_end(&self, who: &Principal, run_id: String, request: RunRequest) -> Result<RunResult> {
        let RunRequest { job, control, mut streams, .. } = request;
        // Nobody is asked about a run that could not start.
        self.sandboxes.backend()?;
        let _place = self.admit(who)?;
        let (plan, _memory) = self.plan(who, job).instrument(debug_span!("plan")).await?;
        self.check_quota(&plan).await?;
        let result = outcome::planned(&plan, run_id, &self.config.policy);
        control.publish(&result);
        let not_started = match self.clear_to_start(&plan, &control, &result).await {
            Ok(Clearance::Start(authorized, credentials)) => {
                let showing = self.audience.as_ref().map(|audience| audience.show(&result, &mut streams));
                let run =
                    Box::pin(Execution::new(self, &authorized, *credentials, &control, result).run(streams));
                return if let Some(showing) = showing {
                    showing.during(run, &control.cancel).await
                } else {
                    run.await
                };
            }
            Ok(Clearance::NotStarted(result)) => Ok(*result),
            Err(error) => Err(error),
        };
        self.record_not_started(&plan, &result, &not_started).await?;
        not_started
    }

    /// An earlier release granted a skill's folder alone. Such a grant still holds for that.
    async fn plan(&self, who: &Principal, job: Job) -> Result<(Plan, Reservation)> {
        let (plan, memory) = self.planner.plan_run(who, job).await?;
        if !self.authorizer.is_granted_alone(&plan).await? {
            return Ok((plan, memory));
        }
        let grant = |bundle: &Bundle| {
            hints::grant(&self.host, who, &bundle.skill, plan.own_folder(), &Access::default())
        };
        let note = plan.bundle.as_ref().map(grant).map(|grant| {
            format!("Its grant does not cover the files that it refers to outside its folder, so it went without them. A person can add them with {grant}.")
        });
        drop(memory);
        let (mut alone, memory) = self.planner.plan_run(who, Job { is_alone: true, ..plan.job }).await?;
        alone.notes.extend(note);
        Ok((alone, memory))
    }

    /// Takes a place among the runs that go or wait. A tenant has places of its own, so that it can keep no other out.
    fn admit<'a>(&'a self, who: &'a Principal) -> Result<SemaphorePermit<'a>> {
        who.tenant().map_or(&*self.queue, |tenant| &tenant.queue).admit()
    }

    /// How many bytes the run may add to its tenant's disk. With none left, only a command in a session may start, so
    /// that it can remove files.
    async fn check_quota(&self, plan: &Plan) -> Result<u64> {
        let free = self.sessions.free_bytes(&plan.who).await?;
        let may_remove = plan.session.is_some() && matches!(plan.action, Action::Command { .. });
        if free == 0 && !may_remove { Err(disk_is_full()) } else { Ok(free) }
    }

    /// Has the plan authorized, and only then opens its secrets.
    async fn clear_to_start<'a>(
        &self,
        plan: &'a Plan,
        control: &Control,
        planned: &RunResult,
    ) -> Result<Clearance<'a>> {
        let approver = control.approver.as_deref().or(self.approver.as_deref());
        let asked =
            if control.said_yes { Asked::Yes } else { approver.map_or(Asked::Nobody, Asked::Approver) };
        let decision = self.authorizer.authorize(plan, asked).instrument(debug_span!("authorize"));
        let result = match control.unless_cancelled(decision).await? {
            Some(Decision::Authorized(authorized)) => {
                let credentials = Credentials::open(self, &authorized).await?;
                return Ok(Clearance::Start(authorized, credentials.into()));
            }
            Some(Decision::Denied(denial)) => denied(planned, denial),
            Some(Decision::Pending(asking, access)) => {
                pending(planned, hints::approve(&self.host, &plan.who, &asking.id, access), asking)
            }
            None => RunResult { status: RunStatus::Cancelled, ..planned.clone() },
        };
        Ok(Clearance::NotStarted(result.into()))
    }

    async fn record_not_started(
        &self,
        plan: &Plan,
        planned: &RunResult,
        not_started: &Result<RunResult>,
    ) -> Result<()> {
        let result = not_started.as_ref().unwrap_or(planned);
        let is_pending = result.status == RunStatus::ApprovalRequired;
        let kind = if is_pending { AuditEventKind::RunPending } else { AuditEventKind::RunDenied };
        self.audit
            .record(
                &plan.who,
                kind,
                [plan.approval_request().to_event(), ending(result, not_started.as_ref().err())],
            )
            .await
    }
}

fn denied(planned: &RunResult, Denial { reason, hint }: Denial) -> RunResult {
    RunResult { status: RunStatus::Denied, outcome: reason, hint, ..planned.clone() }
}

fn pending(planned: &RunResult, hint: String, Asking { id, refusal }: Asking) -> RunResult {
    RunResult {
        status: RunStatus::ApprovalRequired,
        outcome: "It needs the user's approval, and did not run.".into(),
        hint: Some(hint),
        request_id: Some(id),
        notes: planned.notes.iter().cloned().chain(refusal.as_deref().map(hints::declined)).collect(),
        ..planned.clone()
    }
}

/// The fields of an audit event that say how a run ended.
fn ending(result: &RunResult, error: Option<&Error>) -> Value {
    let (status, outcome) =
        error.map_or((json!(result.status), &result.outcome), |error| ("error".into(), &error.message));
    json!({"run_id": result.run_id, "session_id": result.session_id, "request_id": result.request_id, "status": status, "outcome": outcome})
}

/// An error's message can quote arguments, so only its code is logged.
fn log_end(result: &Result<RunResult>) {
    match result {
        Ok(result) => {
            debug!(status = ?result.status, exit_code = result.exit_code, executed = result.executed, "ended")
        }
        Err(error) => debug!(code = ?error.code, "failed"),
    }
}
