//! The folders on this machine that one run works in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Executor;
use crate::approval::Authorized;
use crate::cache::{Cache, Staged};
use crate::disk::{copy_tree, make_private_folder, remove_tree};
use crate::error::{At, Result};
use crate::lease::Lease;
use crate::plan::Plan;
use crate::records::{INSIDE, RunResult};
use crate::session::Session;
use crate::task::blocking;
use crate::text::new_id;
use crate::workspace::{Aftermath, Blame, GrantedPaths, Purpose, Survey, Workspace, unreadable_in};

const WORKTREE_LEFT_OVER: &str = "It removed a worktree, whose folder stays because its `.git` file is protected. The user can delete that folder, and then run `git worktree prune`.";

/// A run's workspace as it was just before the start, with its session, home and private copy of the skill.
pub(super) struct Folders<'a> {
    pub workspace: Workspace,
    pub survey: Arc<Survey>,
    /// For each input of a run in a user's own folder, the paths in it that no script may read.
    pub hidden_in_inputs: Vec<Vec<PathBuf>>,
    pub granted: Arc<GrantedPaths>,
    pub worktree_marks: Vec<PathBuf>,
    /// Those of the inputs that are mounted folders.
    input_folders: Vec<Workspace>,
    /// `None` for a home that ends with the run.
    pub home: Option<PathBuf>,
    /// Only a writable skill has one.
    pub skill_copy: Option<SkillCopy>,
    named_session: Option<&'a Session>,
    /// Made for a run that named neither a folder nor a session.
    new_session: Option<Session>,
}

/// A copy of a skill that a run may change.
pub(super) struct SkillCopy {
    pub path: PathBuf,
    /// With no session or cell to keep it, it goes when this does.
    _staged: Option<Staged>,
    /// For a cell with no session, until that has a lease of its own.
    _lease: Option<Lease>,
}

impl<'a> Folders<'a> {
    /// A run that `holds_secret_value` holds a secret's value, and gets no home or copy that an earlier run could have written.
    pub async fn set_up(
        executor: &Executor,
        authorized: &Authorized<'a>,
        holds_secret_value: bool,
        is_in_cell: bool,
        result: &mut RunResult,
    ) -> Result<Self> {
        let (plan, granted) = (authorized.plan(), Arc::new(open_granted(executor, authorized).await?));
        result.notes.extend_from_slice(&granted.notes);
        let (workspace, new_session) = match &plan.workspace {
            Some(workspace) => (workspace.clone(), None),
            None => new_session(executor, plan, &result.run_id)
                .await
                .map(|session| (session.workspace(), Some(session)))?,
        };
        let session = plan.session.as_ref().or(new_session.as_ref());
        result.session_id = session.map(|session| session.id().to_owned());
        let shown = if plan.who.is_member() { INSIDE.into() } else { workspace.root.to_string_lossy() };
        result.workspace = Some(shown.into_owned());
        let lasting = if holds_secret_value { None } else { session };
        if let Some(session) = lasting {
            let packages = plan.new_packages.iter().map(|package| (package.key(), package.to_string()));
            let programs = plan.new_programs.iter().map(|program| (program.key(), program.to_string()));
            for (key, text) in Vec::from_iter(packages.chain(programs)) {
                executor.sessions.add_package(&plan.who, session, plan.skill_id(), key, text).await?;
            }
        }
        let home = lasting.map(|session| session.part(&format!("homes/_{}", plan.skill_id())));
        home.iter().chain([&executor.host.state]).try_for_each(|folder| make_private_folder(folder))?;
        let cell = is_in_cell.then(|| super::keep::key(executor, plan, None).name());
        let skill_copy = SkillCopy::of(plan, lasting, cell, &executor.cache)?;
        let mounted = plan.job.inputs.iter().filter(|input| !workspace.is_managed() && input.is_dir());
        let input_folders = mounted.map(|input| Workspace::of_input(input)).collect();
        let (surveyed, inputs) = (workspace.clone(), plan.job.inputs.clone());
        let (hidden_in_inputs, survey) = blocking(move || fill_and_survey(&surveyed, &inputs)).await?;
        let (survey, named_session) = (survey.into(), plan.session.as_ref());
        Ok(Self {
            worktree_marks: workspace.worktree_marks(),
            workspace,
            survey,
            hidden_in_inputs,
            granted,
            input_folders,
            home,
            skill_copy,
            named_session,
            new_session,
        })
    }

    pub fn session(&self) -> Option<&Session> {
        self.named_session.or(self.new_session.as_ref())
    }

    /// Those in which the user may go on working.
    pub fn of_the_user(&self) -> Vec<Workspace> {
        let granted = self.granted.places.iter().filter_map(|place| place.folder());
        let all = [&self.workspace].into_iter().chain(granted).chain(&self.input_folders);
        all.filter(|folder| !folder.is_managed()).cloned().collect()
    }

    /// What has changed since the survey. New protected paths are moved to the folder `keep`.
    pub async fn aftermath(&self, keep: PathBuf, blame: Blame) -> Aftermath {
        let (workspace, before, granted) =
            (self.workspace.clone(), self.survey.clone(), self.granted.clone());
        let is_left_over = |mark: &PathBuf| !mark.exists() && mark.with_file_name("commondir").exists();
        let left_over = self.worktree_marks.iter().any(is_left_over).then(|| WORKTREE_LEFT_OVER.to_owned());
        blocking(move || {
            let mut aftermath = Aftermath::of(&workspace, &before, &keep, &blame);
            aftermath.notes.extend(left_over);
            for place in &granted.places {
                if let Some(there) = place.aftermath(&keep, &blame) {
                    aftermath.add_granted(&place.path, there);
                } else if place.is_changed_file() {
                    aftermath.notes.push(format!("It changed {}.", place.path.display()));
                }
            }
            aftermath
        })
        .await
    }
}

async fn open_granted(executor: &Executor, authorized: &Authorized<'_>) -> Result<GrantedPaths> {
    let (planner, who, access) =
        (executor.planner.clone(), authorized.plan().who.clone(), authorized.access().local.clone());
    let workspace = authorized.plan().workspace.as_ref().filter(|workspace| workspace.read_only().is_none());
    let history = workspace.and_then(Workspace::history);
    if access.paths().next().is_none() && history.is_none() {
        return Ok(GrantedPaths::default());
    }
    blocking(move || planner.open_granted(&who, &access, history)).await
}

async fn new_session(executor: &Executor, plan: &Plan, run_id: &str) -> Result<Session> {
    let session = executor.sessions.create(&plan.who, None).await?;
    executor.sessions.take_turn(&plan.who, &session, run_id, || {}, || false).await.map(|()| session)
}

/// A managed workspace gets a copy of each input. Any other gets them mounted, and this returns what to hide in each.
fn fill_and_survey(workspace: &Workspace, inputs: &[PathBuf]) -> Result<(Vec<Vec<PathBuf>>, Survey)> {
    workspace.restore()?;
    let mut hidden = Vec::new();
    for input in inputs {
        if workspace.is_managed() {
            workspace.add_input(input)?;
        } else {
            hidden.push(unreadable_in(input)?);
        }
    }
    Ok((hidden, Survey::take(workspace, Purpose::Run)?))
}

impl SkillCopy {
    /// `cell` is the name of the run's cell, if it has one.
    fn of(
        plan: &Plan,
        session: Option<&Session>,
        cell: Option<String>,
        cache: &Cache,
    ) -> Result<Option<Self>> {
        let Some(bundle) = plan.bundle.as_ref().filter(|bundle| bundle.settings.writable == Some(true))
        else {
            return Ok(None);
        };
        let digest = &bundle.snapshot.digest;
        let (path, _staged, _lease) = match (session, cell) {
            (Some(session), _) => (session.part(&format!("skills/{digest}")), None, None),
            (None, Some(cell)) => {
                let lease = cache.hold(&cache.staging().join(format!("cell-{cell}-{digest}")))?;
                (lease.path().join("skill"), None, Some(lease))
            }
            (None, None) => cache.stage().map(|staged| (staged.path().join("skill"), Some(staged), None))?,
        };
        if !path.exists() {
            copy_in_one_step(&bundle.snapshot.files(), &path).at(&path)?;
        }
        Ok(Some(Self { path, _staged, _lease }))
    }
}

fn copy_in_one_step(from: &Path, to: &Path) -> std::io::Result<()> {
    let draft = to.with_file_name(new_id("draft"));
    let made = copy_tree(from, &draft).and_then(|()| std::fs::rename(&draft, to));
    _ = remove_tree(&draft);
    // Another run of the session may have made it meanwhile.
    if to.exists() { Ok(()) } else { made }
}
