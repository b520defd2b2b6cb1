//! Makes a [`Plan`] of a [`Job`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rewrite::Rewriter;
use super::{Action, Job, Plan, Target, validate};
use crate::bundle::Bundle;
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::environment::Environments;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::Host;
use crate::install::hold_to_lock;
use crate::needs::{Demand, Implied, ProgramSpec, Requirement, Selection};
use crate::principal::Principal;
use crate::records::{INSIDE, LocalAccess, programs_among};
use crate::sandboxes::Sandboxes;
use crate::session::{Session, Sessions};
use crate::skills::Skills;
use crate::task::blocking;
use crate::tenant::{Budget, Reservation, STRING_BYTES};
use crate::workspace::{GrantedPaths, Surroundings, Workspace};

/// Finds a job's skill, session, workspace, script, packages and programs.
///
/// It runs before approval, so it installs nothing and runs no code of the skill's. It copies the skill into the cache, opens the session, and
/// tells the host not to trust the workspace's programs.
pub(crate) struct Planner {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    sandboxes: Arc<Sandboxes>,
    skills: Arc<Skills>,
    sessions: Arc<Sessions>,
    environments: Arc<Environments>,
}

impl Planner {
    pub fn new(
        foundation: &Foundation,
        skills: Arc<Skills>,
        sessions: Arc<Sessions>,
        environments: Arc<Environments>,
    ) -> Self {
        let Foundation { host, config, cache, sandboxes, .. } = foundation.clone();
        Self { host, config, cache, sandboxes, skills, sessions, environments }
    }

    /// Plans a run in one of the tenant's turns. The reservation is of the memory that the plan holds.
    pub async fn plan_run(self: &Arc<Self>, who: &Principal, job: Job) -> Result<(Plan, Reservation)> {
        let share = who.share();
        let _turn = share.turn().await;
        let plan = self.plan(who, job).await?;
        let bytes = if who.is_member() { plan_bytes(&plan) } else { 0 };
        Ok((plan, share.try_reserve(Budget::Runs, bytes)?))
    }

    /// What a grant for the skill would cover, if it were given in `folder`.
    pub async fn plan_grant(
        self: &Arc<Self>,
        who: &Principal,
        skill: &str,
        folder: Option<&Path>,
    ) -> Result<Plan> {
        self.plan(
            who,
            Job { skill: Some(skill.into()), workspace: folder.map(Path::to_owned), ..Job::default() },
        )
        .await
    }

    /// A user's own folder, as the file tools see it. `None` if it is too wide to hand to a script. Blocks.
    pub fn workspace_in(&self, who: &Principal, folder: &Path) -> Result<Option<Workspace>> {
        self.own_workspace(folder, &self.skills.scan_for(who, None, Some(folder)), &mut Vec::new())
    }

    /// The plan's packages and programs without any that the caller or the session has added.
    pub async fn select_without_extras(&self, plan: &Plan, implied: Implied) -> Result<Selection> {
        let mut selection = self.select(plan, &[], implied)?.remove(0);
        self.supply(&mut selection).await;
        Ok(selection)
    }

    /// The programs that the plan may turn out to need, and those that other runs of its skill may.
    pub async fn other_programs(&self, plan: &Plan) -> Vec<ProgramSpec> {
        let mut all = plan.bundle.as_ref().map(|bundle| bundle.needs.all_programs()).unwrap_or_default();
        self.supply(&mut all).await;
        let certain = plan.programs(Demand::Possible);
        let mut others =
            BTreeSet::from_iter(all.programs.provided.into_keys().chain(plan.programs(Demand::Spare)));
        others.retain(|other| !certain.iter().any(|program| other.is_covered_by(program)));
        Vec::from_iter(others)
    }

    async fn plan(self: &Arc<Self>, who: &Principal, job: Job) -> Result<Plan> {
        validate::words(&job)?;
        let (mut session, mut packages) = (None, Vec::new());
        if let Some(id) = &job.session {
            packages =
                self.sessions.packages(who, session.insert(self.sessions.open(who, id).await?)).await?;
        }
        let (planner, who) = (self.clone(), who.clone());
        let resolve = move || {
            let mut plan = planner.resolve(who, job, session)?;
            planner.add_packages(&mut plan, &packages).map(|()| plan)
        };
        let mut plan = blocking(resolve).await?;
        self.add_programs(&mut plan).await.map(|()| plan)
    }

    /// Decides which programs are to be installed, and says beforehand which cannot be had.
    async fn add_programs(&self, plan: &mut Plan) -> Result<()> {
        let (extras, mut notes) =
            ([&plan.new_programs[..], &plan.session_programs].concat(), BTreeSet::new());
        for selection in plan.selections.iter_mut().chain(&mut plan.without_implied) {
            selection.ask_for(&extras);
            for (program, hint) in self.supply(selection).await {
                let message = format!("This needs `{}`, which is not installed.", program.name());
                match selection.programs.all[&program] {
                    Demand::Asked => return Err(Error::new(ErrorCode::RunnerMissing, message, hint)),
                    Demand::Required => _ = notes.insert(hint),
                    _ => {}
                }
            }
        }
        plan.notes.extend(notes);
        Ok(())
    }

    /// Returns the programs that cannot be had. Where there is no sandbox, the run fails for that reason instead.
    async fn supply(&self, selection: &mut Selection) -> Vec<(ProgramSpec, String)> {
        if selection.programs.all.is_empty() {
            return Vec::new();
        }
        let Ok(finder) = self.environments.finder().await else { return Vec::new() };
        self.environments.supply(&finder, selection).await
    }

    /// The plan without its packages.
    fn resolve(&self, who: Principal, mut job: Job, session: Option<Session>) -> Result<Plan> {
        let catalog = self.catalog_for(&who, &job, session.as_ref());
        let copy = if job.is_alone { Skills::bundle_alone } else { Skills::bundle };
        let bundle =
            job.skill.as_deref().map(|skill| copy(&self.skills, &who, catalog.find(skill)?)).transpose()?;
        let mut notes = Vec::new();
        let own = job
            .workspace
            .as_deref()
            .map(|folder| self.own_workspace(folder, &catalog, &mut notes))
            .transpose()?;
        // For preparing, the folder only says where a grant would hold.
        if matches!(job.target, Target::Prepare) {
            notes.clear();
        }
        let workspace = own.flatten().or_else(|| session.as_ref().map(Session::workspace));
        job.inputs = validate::inputs(&self.host, self.sandboxes.private_paths(), &job.inputs)?;
        notes.extend(bundle.iter().flat_map(|bundle| bundle.outside.notes.clone()));
        let (cwd, action) = resolve_start(&who, &job, bundle.as_ref(), workspace.as_ref())?;
        let only = session.as_ref().and_then(|session| session.skills.as_deref());
        let true_path =
            workspace.as_ref().and_then(|workspace| workspace.true_path(self.sandboxes.is_remote()));
        Ok(Plan {
            cwd,
            action,
            top: true_path.unwrap_or(INSIDE).into(),
            whole_project: workspace
                .as_ref()
                .and_then(|workspace| workspace.whole_project(&self.host))
                .map(Into::into),
            neighbours: bundle.iter().flat_map(|bundle| self.skills.neighbours(&who, bundle, only)).collect(),
            timeout_seconds: job.timeout_seconds.unwrap_or(self.config.limits.timeout_seconds),
            new_packages: Vec::new(),
            session_packages: Vec::new(),
            new_programs: Vec::new(),
            session_programs: Vec::new(),
            selections: Vec::new(),
            without_implied: Vec::new(),
            job,
            who,
            bundle,
            workspace,
            session,
            notes,
        })
    }

    fn catalog_for(&self, who: &Principal, job: &Job, session: Option<&Session>) -> Catalog {
        let Some(only) = session.and_then(|session| session.skills.as_ref()) else {
            return self.skills.scan_for(who, job.skill.as_deref(), job.workspace.as_deref());
        };
        let mut catalog = self.skills.scan(who);
        catalog.skills.retain(|skill| only.contains(&skill.id));
        catalog
    }

    pub fn surroundings(&self) -> Surroundings<'_> {
        Surroundings {
            host: &self.host,
            cache: &self.cache,
            skill_roots: self.skills.roots_to_protect(),
            private_paths: self.sandboxes.private_paths(),
        }
    }

    /// Surveys the folders that a run has been granted, and the `history` of its workspace. Blocks.
    pub fn open_granted(
        &self,
        who: &Principal,
        access: &LocalAccess,
        history: Option<PathBuf>,
    ) -> Result<GrantedPaths> {
        let catalog =
            if access.paths().next().is_some() { self.skills.scan(who) } else { Catalog::default() };
        self.surroundings().open(access, history, &catalog)
    }

    /// `None` if the folder is too wide to hand to a script.
    fn own_workspace(
        &self,
        folder: &Path,
        catalog: &Catalog,
        notes: &mut Vec<String>,
    ) -> Result<Option<Workspace>> {
        let Some(root) = self.host.cwd.join(folder).canonicalize().ok().filter(|root| root.is_dir()) else {
            let message = format!("The workspace {} is not a folder.", folder.display());
            return Err(Error::arguments(message, "Create it first, or name another."));
        };
        if self.host.is_too_wide(&root) {
            let root = root.display();
            notes.push(format!(
                "{root} is too wide to hand to a script, so a managed workspace is used instead."
            ));
            return Ok(None);
        }
        self.host.distrust(&root);
        let workspace = Workspace::own(root, self.surroundings(), catalog)?;
        if let Some(why) = workspace.read_only() {
            notes.push(format!(
                "The workspace is read-only, because {why}. To write files, use another folder."
            ));
        }
        Ok(Some(workspace))
    }

    /// `in_session` holds the session's packages, each with the id of the skill that it is for.
    fn add_packages(&self, plan: &mut Plan, in_session: &[(String, String)]) -> Result<()> {
        let wrong = |problem: String| {
            Error::arguments(
                format!("{problem}."),
                "Name a package as `six`, `six==1.16.0` or `npm:is-number@7`, and a program as `program:pandoc` or `conda:typst=0.15`.",
            )
        };
        for text in &plan.job.packages {
            match ProgramSpec::prefixed(text) {
                Some(program) => plan.new_programs.push(program.map_err(wrong)?),
                None => plan.new_packages.push(Requirement::prefixed(text).map_err(wrong)?),
            }
        }
        let of_skill =
            Vec::from_iter(in_session.iter().filter(|(id, _)| id == plan.skill_id()).map(|(_, text)| text));
        plan.session_programs = programs_among(of_skill.iter().copied());
        plan.session_programs.retain(|old| plan.new_programs.iter().all(|new| new.key() != old.key()));
        let earlier = of_skill.iter().filter_map(|text| Requirement::prefixed(text).ok());
        plan.session_packages =
            earlier.filter(|old| plan.new_packages.iter().all(|new| new.key() != old.key())).collect();
        let extras = [&plan.new_packages[..], &plan.session_packages].concat();
        plan.selections = self.select(plan, &extras, Implied::Included)?;
        if plan.selections.iter().any(|selection| selection.has_implied) {
            plan.without_implied = self.select(plan, &extras, Implied::LeftOut)?;
        }
        let ignored: BTreeSet<_> = plan.selections.iter().flat_map(|selection| &selection.ignored).collect();
        plan.notes.extend(ignored.iter().map(|(problem, file)| format!("Ignored in {file}: {problem}.")));
        Ok(())
    }

    fn select(&self, plan: &Plan, extras: &[Requirement], implied: Implied) -> Result<Vec<Selection>> {
        let mut selections = plan.select(extras, implied);
        if let Some(bundle) = &plan.bundle {
            hold_to_lock(&self.host, bundle, &mut selections)?;
        }
        Ok(selections)
    }
}

/// The folder that a job starts in, and what it starts there.
fn resolve_start(
    who: &Principal,
    job: &Job,
    bundle: Option<&Bundle>,
    workspace: Option<&Workspace>,
) -> Result<(String, Action)> {
    let rewriter =
        |cwd| bundle.map(|bundle| Rewriter { bundle, workspace, cwd, knows_machine: !who.is_member() });
    let wanted = job.work_dir.as_deref().unwrap_or_default();
    let meant = rewriter(INSIDE)
        .and_then(|rewriter| rewriter.arguments("cd", &[rewriter.fill_placeholders(wanted)]).pop());
    let cwd = validate::cwd(meant.as_deref().unwrap_or(wanted), bundle, workspace)?;
    Ok((cwd.clone(), Action::resolve(job, rewriter(&cwd).as_ref(), workspace)?))
}

/// About what a plan holds besides its request: its skill's listing, instructions and needs, and a workspace script.
fn plan_bytes(plan: &Plan) -> usize {
    let mut bytes = if let Action::Workspace { text, .. } = &plan.action { text.len() } else { 0 };
    if let Some(bundle) = &plan.bundle {
        let paths = bundle.snapshot.tree.entries().map(|(path, _)| path.as_str().len() + 3 * STRING_BYTES);
        let parsed =
            serde_json::to_vec(&(&bundle.needs, &bundle.manifest.frontmatter)).map_or(0, |text| text.len());
        bytes += paths.sum::<usize>() + bundle.manifest.body.len() + 4 * parsed;
    }
    bytes
}
