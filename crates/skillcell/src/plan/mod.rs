//! Resolves a request into exactly what would run, before anybody is asked.

mod action;
mod validate;
mod what;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use skillcell_format::RelPath;

pub(crate) use self::action::Action;
pub(crate) use self::validate::own_workspace;
pub(crate) use self::what::{Target, What};
use crate::bundle::Bundle;
use crate::error::{Error, Result};
use crate::needs::{Entry, Needs, Requirement, Selection};
use crate::runner::Runner;
use crate::runtime::Runtime;
use crate::session::Session;
use crate::task::blocking;
use crate::workspace::{INSIDE, Workspace};

/// How much of a workspace script is read for its needs.
pub(crate) const MAX_SCRIPT_BYTES: u64 = 2 << 20;

pub(crate) struct Plan {
    pub what: What,
    pub user: Option<String>,
    pub bundle: Option<Bundle>,
    pub action: Action,
    /// `None` until a run that needs a new managed one has been approved.
    pub workspace: Option<Workspace>,
    pub session: Option<Session>,
    /// The packages of this request, and those that the session was given before.
    pub new_packages: Vec<Requirement>,
    pub session_packages: Vec<Requirement>,
    /// One for a run; for preparing, one for each script and one for other code.
    pub selections: Vec<Selection>,
    /// Inside the sandbox.
    pub cwd: String,
    pub timeout_seconds: u32,
    pub notes: Vec<String>,
}

impl Plan {
    pub async fn new(runtime: &Runtime, what: What) -> Result<Self> {
        validate::words(&what)?;
        let session = match &what.session {
            Some(id) => Some(runtime.session(id).await?),
            None => None,
        };
        let known = match &session {
            Some(session) => runtime.store.session_packages(session.id().to_owned()).await?,
            None => Vec::new(),
        };
        let runtime = runtime.clone();
        blocking(move || Self::resolve(&runtime, what, session, known)).await
    }

    /// What a grant for the skill would cover, if it were given in `folder`.
    pub async fn for_granting(runtime: &Runtime, skill: &str, folder: Option<&Path>) -> Result<Self> {
        Self::new(
            runtime,
            What { skill: Some(skill.into()), workspace: folder.map(Path::to_owned), ..What::default() },
        )
        .await
    }

    /// `known` holds the session's packages, each with the id of the skill that it is for.
    fn resolve(
        runtime: &Runtime,
        mut what: What,
        session: Option<Session>,
        known: Vec<(String, String)>,
    ) -> Result<Self> {
        let catalog = match session.as_ref().and_then(|session| session.skills.as_ref()) {
            None => runtime.scan_for(what.skill.as_deref(), what.workspace.as_deref()),
            Some(only) => {
                let mut catalog = runtime.scan();
                catalog.skills.retain(|skill| only.contains(&skill.id));
                catalog
            }
        };
        let bundle =
            what.skill.as_deref().map(|skill| Bundle::of(runtime, catalog.find(skill)?)).transpose()?;
        let mut notes = Vec::new();
        let own = what
            .workspace
            .as_deref()
            .map(|folder| validate::own_workspace(runtime, folder, &catalog, &mut notes))
            .transpose()?;
        // For preparing, the folder only says where a grant would hold.
        if matches!(what.target, Target::Prepare) {
            notes.clear();
        }
        let workspace = own.flatten().or_else(|| session.as_ref().map(Session::workspace));
        what.inputs = validate::inputs(runtime, &what.inputs)?;
        let cwd =
            validate::cwd(what.work_dir.as_deref().unwrap_or_default(), bundle.as_ref(), workspace.as_ref())?;
        let action = Action::resolve(&what, bundle.as_ref(), workspace.as_ref())?;

        let wrong = |problem: String| {
            Error::arguments(
                format!("{problem}."),
                "Name a package as `six`, `six==1.16.0` or `npm:is-number@7`.",
            )
        };
        let new_packages = what
            .packages
            .iter()
            .map(|text| Requirement::prefixed(text).map_err(wrong))
            .collect::<Result<Vec<_>>>()?;
        let skill_id = bundle.as_ref().map_or("", |bundle| &bundle.skill.id);
        let known = known
            .iter()
            .filter(|(id, _)| id == skill_id)
            .filter_map(|(_, text)| Requirement::prefixed(text).ok());
        let session_packages =
            known.filter(|old| new_packages.iter().all(|new| new.key() != old.key())).collect();
        let timeout_seconds = what.timeout_seconds.unwrap_or(runtime.config.limits.timeout_seconds);
        let mut plan = Self {
            what,
            user: Some(runtime.store.user().to_owned()).filter(|user| !user.is_empty()),
            bundle,
            action,
            workspace,
            session,
            new_packages,
            session_packages,
            selections: Vec::new(),
            cwd,
            timeout_seconds,
            notes,
        };
        plan.selections = plan.select(&[&plan.new_packages[..], &plan.session_packages].concat());
        if let Some(bundle) = &plan.bundle {
            crate::install::hold_to_lock(&runtime.host, bundle, &mut plan.selections)?;
        }
        let ignored: BTreeSet<_> = plan.selections.iter().flat_map(|selection| &selection.ignored).collect();
        let ignored: Vec<String> =
            ignored.iter().map(|(problem, file)| format!("Ignored in {file}: {problem}.")).collect();
        plan.notes.extend(ignored);
        Ok(plan)
    }

    pub fn select(&self, extras: &[Requirement]) -> Vec<Selection> {
        let none = Needs::default();
        let needs = self.bundle.as_ref().map_or(&none, |bundle| &bundle.needs);
        let select =
            |entry: Entry<'_>| needs.select(self.bundle.as_ref().map(Bundle::context), entry, extras);
        let read_from = |folder: String| {
            move |path: &str| {
                let workspace = self.workspace.as_ref()?;
                let path = if path.starts_with('/') {
                    path.into()
                } else {
                    RelPath::within(Path::new(&folder).strip_prefix(INSIDE).ok()?.to_str()?, path)?
                        .to_string()
                };
                let mut bytes = Vec::new();
                workspace
                    .open_resolved(&workspace.resolve(&path).ok()?)
                    .ok()?
                    .take(MAX_SCRIPT_BYTES)
                    .read_to_end(&mut bytes)
                    .ok()?;
                Some(skillcell_format::decode(&bytes).into_owned())
            }
        };
        match &self.action {
            Action::Bundled { script, .. } => vec![select(Entry::Bundled(script))],
            Action::Workspace { script, runner, text } => {
                vec![select(Entry::Foreign {
                    runner,
                    text,
                    read: &read_from(format!("{INSIDE}/{}", script.folder())),
                })]
            }
            Action::Command { line, .. } => {
                vec![select(Entry::Foreign {
                    runner: &Runner::Bash,
                    text: line,
                    read: &read_from(self.cwd.clone()),
                })]
            }
            // The first is often large enough to serve for the rest.
            Action::Prepare => {
                [Entry::Anything].into_iter().chain(needs.scripts().map(Entry::Bundled)).map(select).collect()
            }
        }
    }

    /// The user's own folder, if the run is in one.
    pub fn folder(&self) -> Option<&Path> {
        self.workspace
            .as_ref()
            .filter(|workspace| !workspace.is_managed())
            .map(|workspace| workspace.root.as_path())
    }

    /// Those of these variables that the caller does not set.
    pub fn unless_set(&self, names: &BTreeSet<String>) -> BTreeSet<String> {
        names.iter().filter(|name| !self.what.variables.contains_key(*name)).cloned().collect()
    }

    pub fn packages(&self) -> BTreeSet<String> {
        self.selections.iter().flat_map(Selection::packages).collect()
    }

    /// What other runs of the skill may install.
    pub fn other_packages(&self) -> Vec<String> {
        let Some(bundle) = &self.bundle else { return Vec::new() };
        bundle.needs.all_packages().difference(&self.packages()).cloned().collect()
    }
}
