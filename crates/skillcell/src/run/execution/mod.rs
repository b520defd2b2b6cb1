//! Executes an authorized plan: waits for a turn, builds the environment, runs the sandbox, and collects the files.

mod spare;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use skillcell_sandbox::{Announce, Outcome, Reuse, Spec, Supervision, supervise};
use tokio::sync::SemaphorePermit;
use tracing::{Instrument, debug_span};

use super::credentials::Credentials;
use super::folders::Folders;
use super::git::Git;
use super::granted::GrantedMounts;
use super::loss::Losses;
use super::request::{Control, RunProgress, Streams};
use super::unseen::Unseen;
use super::{Executor, ending, keep, layout, outcome, prepare, reach, sealed, user};
use crate::approval::Authorized;
use crate::cache::CacheKey;
use crate::cell::{End, Entry, Visited};
use crate::environment::Toolchain;
use crate::error::{Error, ErrorCode, Result};
use crate::needs::{Implied, Selection};
use crate::plan::{Action, Plan};
use crate::preload::Preloaded;
use crate::records::{AuditEventKind, Port, RunResult, RunStatus};
use crate::runner::Runner;
use crate::session::Session;
use crate::workspace::Blame;

/// One authorized run on its way to a result.
///
/// `result` starts as that of a run that was cancelled before it started. So a step that is cancelled only has to return.
pub(super) struct Execution<'a> {
    executor: &'a Executor,
    authorized: &'a Authorized<'a>,
    plan: &'a Plan,
    credentials: Credentials,
    control: &'a Control,
    result: RunResult,
    /// The spare that has served it.
    spare_id: Option<String>,
}

/// How a run's sandbox has ended it.
struct Ended {
    outcome: Outcome,
    /// For a run in a cell, the ports that are news, and why the cell has ended if it has.
    cell: Option<(Vec<u16>, Option<End>)>,
}

/// A place among the tenant's runs that are going, and among those of all tenants.
type RunTurn<'a> = (Option<SemaphorePermit<'a>>, SemaphorePermit<'a>);

impl<'a> Execution<'a> {
    pub fn new(
        executor: &'a Executor,
        authorized: &'a Authorized<'a>,
        credentials: Credentials,
        control: &'a Control,
        result: RunResult,
    ) -> Self {
        Self { executor, authorized, plan: authorized.plan(), credentials, control, result, spare_id: None }
    }

    /// If the first record cannot be written, nothing is installed or started.
    pub async fn run(mut self, streams: Streams) -> Result<RunResult> {
        self.record_start().await?;
        let executed = self.execute_while_authorized(streams).await;
        self.record_end(executed.as_ref().err()).await;
        executed.map(|()| self.result)
    }

    /// Cancels the run if its authorization is withdrawn while it waits or goes.
    async fn execute_while_authorized(&mut self, streams: Streams) -> Result<()> {
        let (authorizer, authorized, cancel) =
            (&self.executor.authorizer, self.authorized, &self.control.cancel);
        let mut withdrawal = None;
        let watch = async {
            withdrawal = cancel.run_until_cancelled(authorizer.wait_for_withdrawal(authorized)).await;
            cancel.cancel();
            std::future::pending().await
        };
        let executed = tokio::select! {
            biased;
            executed = self.execute(streams) => executed,
            never = watch => never,
        };
        if let Some(reason) = withdrawal
            && self.result.status == RunStatus::Cancelled
        {
            outcome::withdraw(&mut self.result, reason);
        }
        executed
    }

    async fn execute(&mut self, streams: Streams) -> Result<()> {
        let control = self.control;
        let turn = self.wait_for_turn().instrument(debug_span!("queue"));
        let Some(_turn) = control.unless_cancelled(turn).await? else { return Ok(()) };
        self.credentials.refresh(self.executor, self.authorized).await?;
        if matches!(self.plan.action, Action::Prepare) {
            return self.prepare().await;
        }
        let Some(toolchain) = control.unless_cancelled(self.build_environment()).await? else {
            return Ok(());
        };
        self.refresh_secrets_after_build().await?;
        let is_in_cell = self.gets_cell().await?;
        let folders = self.set_up_folders(is_in_cell).await?;
        let (spec, free_bytes) = self.lay_out_sandbox(&toolchain, &folders, is_in_cell).await?;
        let unseen = Unseen::new(self.plan, &spec, &folders);
        let template = if is_in_cell { None } else { self.template(&spec) };
        let Some(spare) = control.unless_cancelled(self.take_spare(template.as_ref())).await? else {
            return Ok(());
        };
        if !self.may_still_start().await? {
            return Ok(());
        }
        if spare.is_none() {
            self.start_spare_beside(template.as_ref(), &toolchain);
        }
        let ended = if is_in_cell {
            let Some(entry) = control.unless_cancelled(self.enter_cell(spec, &folders)).await? else {
                return Ok(());
            };
            self.run_in_cell(entry, streams, &folders).await
        } else {
            self.run_sandbox(&spec, spare, streams, &folders).await
        };
        // Even if the sandbox was lost, the script may have run.
        self.collect_files(&folders, if is_in_cell { Blame::Nobody } else { Blame::Run }).await?;
        self.finish_result(ended?, &toolchain, free_bytes).await?;
        unseen.explain(&mut self.result);
        self.start_spare(template);
        Ok(())
    }

    /// If the run asks for its cell and cannot have it, the result says why.
    async fn gets_cell(&mut self) -> Result<bool> {
        if !self.plan.job.keep {
            return Ok(false);
        }
        let free_bytes = self.executor.check_quota(self.plan).await?;
        let Some(note) = keep::refusal(self.executor, self.authorized, &self.credentials, free_bytes) else {
            return Ok(true);
        };
        self.result.notes.push(note);
        Ok(false)
    }

    /// With replicas in the session, then among the tenant's runs, then among all.
    async fn wait_for_turn(&self) -> Result<RunTurn<'a>> {
        let (executor, plan) = (self.executor, self.plan);
        let waiting = || self.control.report(RunProgress::Queued);
        if let Some(session) = &plan.session {
            let has_cell = || executor.cells.has_cell_of(session.id());
            executor.sessions.take_turn(&plan.who, session, &self.result.run_id, waiting, has_cell).await?;
        }
        let own = match plan.who.tenant() {
            Some(tenant) => Some(tenant.queue.turn(waiting).await?),
            None => None,
        };
        Ok((own, executor.queue.turn(waiting).await?))
    }

    /// Builds all of the skill's environments, and runs no script.
    async fn prepare(&mut self) -> Result<()> {
        if self.may_still_start().await? {
            self.control
                .unless_cancelled(prepare::all(
                    self.executor,
                    self.authorized,
                    self.control,
                    &mut self.result,
                ))
                .await?;
        }
        Ok(())
    }

    /// A build can take minutes. One that was made for a run with no secret's value must not get one.
    async fn refresh_secrets_after_build(&mut self) -> Result<()> {
        let held_value = self.credentials.holds_secret_value;
        self.credentials.refresh(self.executor, self.authorized).await?;
        if self.credentials.holds_secret_value && !held_value {
            let message = "A secret was changed while the run's packages were being installed.";
            return Err(Error::new(ErrorCode::EnvironmentFailed, message, "Run it again."));
        }
        Ok(())
    }

    /// Finds the programs, interpreters and packages in the cache, or installs them.
    async fn build_environment(&mut self) -> Result<Toolchain> {
        let (mut selection, runner) = (self.packages().await?, self.plan.action.runner().map(Runner::name));
        self.result.notes.extend(prepare::withhold_programs(self.authorized, &mut selection));
        let builder = prepare::builder(self.executor, self.plan, &selection, self.control).await?;
        let toolchain =
            Box::pin(builder.toolchain(&selection, runner)).instrument(debug_span!("environment")).await?;
        self.result.notes.extend(prepare::left_out(&toolchain));
        self.result.notes.extend(prepare::note_on_python(&self.plan.selections[0], &selection, &toolchain));
        Ok(toolchain)
    }

    /// A run that holds a secret's value gets only the packages that its skill names.
    async fn packages(&mut self) -> Result<Selection> {
        let (selections, withheld) = self.authorized.selections();
        let (planned, implied) =
            (&selections[0], if withheld.is_empty() { Implied::Included } else { Implied::LeftOut });
        self.result.notes.extend(prepare::note_on_withheld(&withheld));
        if self.credentials.holds_secret_value {
            sealed::check(self.plan)?;
            if planned.has_extras
                || !self.plan.new_programs.is_empty()
                || !self.plan.session_programs.is_empty()
            {
                self.result
                    .notes
                    .push("Extra packages were left out, because this run holds a secret.".into());
                return self.executor.planner.select_without_extras(self.plan, implied).await;
            }
        }
        Ok(planned.clone())
    }

    async fn set_up_folders(&mut self, is_in_cell: bool) -> Result<Folders<'a>> {
        let folders = Folders::set_up(
            self.executor,
            self.authorized,
            self.credentials.holds_secret_value,
            is_in_cell,
            &mut self.result,
        );
        folders.instrument(debug_span!("folders")).await
    }

    /// Also returns how many bytes the tenant has left, which the run cannot exceed.
    async fn lay_out_sandbox(
        &mut self,
        toolchain: &Toolchain,
        folders: &Folders<'_>,
        is_in_cell: bool,
    ) -> Result<(Spec, u64)> {
        let finder = self.executor.environments.finder().await?;
        let (home, holds_secret_value) =
            (self.executor.host.home.as_deref(), self.credentials.holds_secret_value);
        let mut spec =
            layout::spec(self.executor, &finder, self.authorized, toolchain, folders, holds_secret_value);
        if !is_in_cell {
            self.credentials.add_to(&mut spec);
        }
        self.result.notes.extend(GrantedMounts { folders, home, holds_secret_value }.add_to(&mut spec));
        if !self.plan.who.is_member() {
            user::add(&mut spec, self.executor, self.authorized, toolchain);
            let git = Git {
                executor: self.executor,
                plan: self.plan,
                workspace: &folders.workspace,
                survey: &folders.survey,
            };
            git.add_to(&mut spec, holds_secret_value).await;
        }
        self.result.notes.extend(self.authorized.barred.iter().map(|(neighbour, why)| {
            format!("It went without the files of the skill `{}`, because {why}.", neighbour.skill.name)
        }));
        if holds_secret_value {
            sealed::apply(&mut spec, self.plan, &folders.workspace)?;
        } else {
            spec.reuse = self.reuse();
        }
        let free_bytes = self.executor.check_quota(self.plan).await?;
        spec.limits.disk_bytes = spec.limits.disk_bytes.map(|limit| limit.min(free_bytes));
        Ok((spec, free_bytes))
    }

    /// Which later runs may have the same remote sandbox. A session that was made for this run may never have another.
    fn reuse(&self) -> Option<Reuse> {
        let (plan, session) = (self.plan, self.plan.session.as_ref()?);
        let digest = plan.bundle.as_ref().map(|bundle| &bundle.snapshot.digest);
        let grant = (
            plan.skill_id(),
            digest,
            self.authorized.access(),
            plan.own_folder().map(|folder| folder.as_os_str()),
        );
        Some(Reuse { session: session.id().into(), grant: CacheKey::of(&grant).to_string() })
    }

    /// False if the run has been cancelled, or its authorization withdrawn. The result then says so.
    async fn may_still_start(&mut self) -> Result<bool> {
        let (executor, authorized) = (self.executor, self.authorized);
        let check = executor.deployment.through_outage(|| executor.authorizer.check_withdrawal(authorized));
        let Some(reason) = check.instrument(debug_span!("recheck")).await? else {
            return Ok(!self.control.cancel.is_cancelled());
        };
        outcome::withdraw(&mut self.result, reason);
        Ok(false)
    }

    async fn run_sandbox(
        &mut self,
        spec: &Spec,
        spare: Option<(String, Preloaded)>,
        streams: Streams,
        folders: &Folders<'_>,
    ) -> Result<Ended> {
        let how = self.start(streams, folders);
        if let Some((id, spare)) = spare
            && let Some(released) = spare.release(how.lifetime(), how.proxy.clone()).await
        {
            self.spare_id = Some(id);
            return Ok(Ended { outcome: released.run(None, spec, how).await?, cell: None });
        }
        Ok(Ended { outcome: supervise(self.executor.sandboxes.backend()?, spec, how).await?, cell: None })
    }

    async fn enter_cell(&mut self, spec: Spec, folders: &Folders<'_>) -> Result<Entry> {
        let (executor, secrets) = (self.executor, self.credentials.given());
        let visit = keep::visit(
            executor,
            self.authorized,
            (spec, folders),
            secrets,
            &self.result,
            self.set_aside_in(),
        );
        executor.cells.enter(&self.plan.who, &visit).instrument(debug_span!("enter")).await
    }

    async fn run_in_cell(&mut self, entry: Entry, streams: Streams, folders: &Folders<'_>) -> Result<Ended> {
        self.result.cell_id = Some(entry.admission.cell_id.clone());
        self.result.notes.extend_from_slice(&entry.admission.notes);
        let Visited { mut outcome, traffic, new_ports, set_aside, notes, end, spare_id } =
            entry.run(self.start(streams, folders)).await?;
        (self.credentials.cell_traffic, self.spare_id) = (Some(traffic), spare_id);
        self.result.background_output =
            Some(std::mem::take(&mut outcome.leftovers.output)).filter(|text| !text.is_empty());
        self.result.set_aside = set_aside;
        self.result.notes.extend(notes);
        Ok(Ended { outcome, cell: Some((new_ports, end)) })
    }

    /// Tells whoever follows the run that it starts, and returns how it is to be supervised.
    fn start(&mut self, streams: Streams, folders: &Folders<'_>) -> Supervision {
        self.result.notes.extend(folders.session().and_then(Session::note_on_lost_files));
        self.result.executed = true;
        self.control.publish(&self.result);
        self.control.report(RunProgress::Starting);
        let (so_far, running) = (self.control.so_far.clone(), self.result.clone());
        let start_next = if self.plan.job.keep { None } else { self.executor.next_sandbox_starter() };
        let started = Box::new(move |isolation: &str| {
            if let Some(start_next) = start_next {
                start_next();
            }
            if let Some(so_far) = so_far {
                so_far.send_replace(Some(RunResult { isolation: Some(isolation.into()), ..running }));
            }
        });
        let timeout = Duration::from_secs(self.plan.timeout_seconds.into());
        Supervision {
            stdin: streams.stdin,
            stdout: streams.stdout,
            stderr: streams.stderr,
            cancel: self.control.cancel.clone(),
            masks: self.credentials.masks.clone(),
            proxy: Some(self.credentials.egress.proxy.clone()),
            publish: self.authorized.access().local.publish.then(|| self.announce_ports()),
            started: Some(started),
            ..Supervision::new(timeout, self.executor.config.limits.output_bytes as usize)
        }
    }

    /// Tells whoever follows the run where each port is published.
    fn announce_ports(&self) -> Announce {
        let (so_far, progress) = (self.control.so_far.clone(), self.control.progress.clone());
        Box::new(move |port| {
            let port = Port::of(port);
            if let Some((report, url)) = progress.as_ref().zip(port.url.as_deref()) {
                report(RunProgress::Published { port: port.port, url });
            }
            if let Some(so_far) = &so_far {
                so_far.send_modify(|result| {
                    if let Some(result) = result {
                        result.ports.retain(|known| known.port != port.port);
                        result.ports.push(port);
                    }
                });
            }
        })
    }

    fn set_aside_in(&self) -> PathBuf {
        self.executor.host.state.join("set-aside").join(&self.result.run_id)
    }

    /// Lists the changed files, sets aside new protected paths, and saves the session.
    async fn collect_files(&mut self, folders: &Folders<'_>, blame: Blame) -> Result<()> {
        let aftermath =
            folders.aftermath(self.set_aside_in(), blame).instrument(debug_span!("changes")).await;
        let (executor, result) = (self.executor, &mut self.result);
        outcome::add_aftermath(aftermath, &self.credentials.masks, result);
        let Some(session) = folders.session() else { return Ok(()) };
        executor.sessions.save(&self.plan.who, session, &result.run_id).instrument(debug_span!("save")).await
    }

    /// Says how the run ended and what to do next, and stores a request for any host that was blocked.
    async fn finish_result(
        &mut self,
        Ended { outcome: mut ended, cell }: Ended,
        toolchain: &Toolchain,
        free_bytes: u64,
    ) -> Result<()> {
        let (lost_output, leftovers) = (ended.lost_output.take(), std::mem::take(&mut ended.leftovers));
        outcome::describe(
            &self.executor.config.limits,
            self.plan,
            toolchain,
            ended,
            free_bytes,
            &mut self.result,
        );
        let (executor, authorized) = (self.executor, self.authorized);
        if let Some((_, Some(end))) = &cell {
            outcome::end_with_cell(&mut self.result, end);
        }
        let new_ports = cell.as_ref().map(|(ports, _)| &ports[..]);
        let losses =
            Losses { executor, authorized, leftovers: &leftovers, result: &self.result, new_ports }.notes();
        self.result.notes.extend(losses.iter().map(|note| self.credentials.masks.text(note)));
        let offered =
            reach::offer_access(self.executor, self.authorized, &self.credentials, &mut self.result).await;
        if let Err(error) = offered {
            self.result.notes.push(format!("What this run could not reach cannot be asked for now. {error}"));
        }
        lost_output.map_or(Ok(()), |cause| Err(outcome::output_was_lost(&cause, &self.result)))
    }

    async fn record_start(&mut self) -> Result<()> {
        let Self { executor, authorized, plan, credentials, result, .. } = self;
        let allowed = json!({
            "run_id": result.run_id, "session_id": result.session_id, "reason": authorized.basis,
            "hosts": authorized.access().hosts, "secrets": Vec::from_iter(credentials.variables.keys()),
            "local_access": authorized.access().local,
        });
        let details = vec![plan.approval_request().to_event(), allowed];
        let recorded =
            executor.audit.record_masked(&plan.who, AuditEventKind::RunAllowed, details, &credentials.masks);
        // The search for interpreters fills the wait for the disk.
        let searched = async { executor.environments.expect_interpreters() };
        tokio::join!(biased; recorded.instrument(debug_span!("audit")), searched).0?;
        result.approved = true;
        self.control.publish(&self.result);
        Ok(())
    }

    /// The script has run by now, so a failure here is only a note.
    async fn record_end(&mut self, error: Option<&Error>) {
        let Self { executor, plan, credentials, result, spare_id, .. } = self;
        let tried = credentials
            .connections()
            .into_iter()
            .map(|(host, outcome)| json!({"host": host, "result": outcome.word()}));
        let ended = json!({
            "skill_name": result.skill_name, "skill_id": plan.bundle.as_ref().map(|bundle| &bundle.skill.id), "script_name": result.script_name,
            "exit_code": result.exit_code, "duration_ms": result.duration_ms, "isolation": result.isolation,
            "hosts_tried": Vec::from_iter(tried), "files": result.files, "files_truncated": result.files_truncated, "set_aside": result.set_aside,
            "ports": result.ports, "cell_id": result.cell_id, "spare_id": spare_id,
        });
        let details = vec![ending(result, error), ended];
        if let Err(error) = executor
            .audit
            .record_masked(&plan.who, AuditEventKind::RunEnded, details, &credentials.masks)
            .await
        {
            result.notes.push(format!("The end of this run is not in the audit trail. {error}"));
        }
    }
}
