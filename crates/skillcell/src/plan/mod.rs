//! Resolves a request into exactly what would run, before anybody is asked.

mod action;
mod job;
mod planner;
mod rewrite;
mod validate;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use skillcell_format::RelPath;

pub(crate) use self::action::Action;
pub(crate) use self::job::{Job, Target};
pub(crate) use self::planner::Planner;
use crate::bundle::Bundle;
use crate::needs::{Demand, Entry, Implied, Needs, ProgramSpec, Requirement, Selection};
use crate::neighbours::Neighbour;
use crate::principal::Principal;
use crate::records::INSIDE;
use crate::runner::Runner;
use crate::session::Session;
use crate::workspace::Workspace;

/// How much of a workspace script is read for its needs.
pub(crate) const MAX_SCRIPT_BYTES: u64 = 2 << 20;

/// Exactly what would run. It is what a person approves, and what is then executed.
pub(crate) struct Plan {
    pub job: Job,
    pub who: Principal,
    pub bundle: Option<Bundle>,
    pub action: Action,
    /// `None` until a run that needs a new managed one has been approved.
    pub workspace: Option<Workspace>,
    pub session: Option<Session>,
    /// The packages of this request, and those that the session was given before.
    pub new_packages: Vec<Requirement>,
    pub session_packages: Vec<Requirement>,
    /// The same for programs.
    pub new_programs: Vec<ProgramSpec>,
    pub session_programs: Vec<ProgramSpec>,
    /// One for a run; for preparing, one for each script and one for other code.
    pub selections: Vec<Selection>,
    /// The same without the packages that are only implied; empty if there are none.
    pub without_implied: Vec<Selection>,
    /// Inside the sandbox, with the workspace as `/workspace`.
    pub cwd: String,
    /// Where the script is told that the workspace is.
    pub top: String,
    /// If the workspace is only a part of a project, the top of the whole.
    pub whole_project: Option<PathBuf>,
    pub neighbours: Vec<Neighbour>,
    pub timeout_seconds: u32,
    pub notes: Vec<String>,
}

impl Plan {
    /// The packages that it needs, with these `extras`.
    pub fn select(&self, extras: &[Requirement], implied: Implied) -> Vec<Selection> {
        let none = Needs::default();
        let needs = self.bundle.as_ref().map_or(&none, |bundle| &bundle.needs);
        let select = |entry: Entry<'_>| {
            needs.select(self.bundle.as_ref().map(Bundle::context), entry, extras, implied)
        };
        let read_from = |folder: String| {
            move |path: &str| {
                Some(skillcell_format::decode(&self.read_in_workspace(&folder, path)?).into_owned())
            }
        };
        match &self.action {
            Action::Bundled { script, .. } => vec![select(Entry::Bundled(script))],
            Action::Workspace { script, runner, text, .. } => {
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

    /// The start of a file of the workspace, by its path from a folder of the sandbox.
    pub fn read_in_workspace(&self, folder: &str, path: &str) -> Option<Vec<u8>> {
        let workspace = self.workspace.as_ref()?;
        let path = if path.starts_with('/') {
            path.into()
        } else {
            RelPath::within(Path::new(folder).strip_prefix(INSIDE).ok()?.to_str()?, path)?.to_string()
        };
        let (file, mut bytes) = (workspace.open_resolved(&workspace.resolve(&path).ok()?).ok()?, Vec::new());
        file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// The skill whose code the run can start. There is none for a plain command, or when only preparing.
    pub fn running_bundle(&self) -> Option<&Bundle> {
        if matches!(self.action, Action::Prepare) { None } else { self.bundle.as_ref() }
    }

    /// The text of the script or command that it starts.
    pub fn code(&self) -> String {
        match (&self.action, &self.bundle) {
            (Action::Bundled { script, .. }, Some(bundle)) => {
                String::from_utf8_lossy(&bundle.snapshot.read(script, MAX_SCRIPT_BYTES).unwrap_or_default())
                    .into_owned()
            }
            (Action::Workspace { text, .. } | Action::Command { line: text, .. }, _) => text.clone(),
            _ => String::new(),
        }
    }

    /// Empty for a command with no skill.
    pub fn skill_id(&self) -> &str {
        self.bundle.as_ref().map_or("", |bundle| &bundle.skill.id)
    }

    /// The user's own folder, if the run is in one.
    pub fn own_folder(&self) -> Option<&Path> {
        self.workspace
            .as_ref()
            .filter(|workspace| !workspace.is_managed())
            .map(|workspace| workspace.root.as_path())
    }

    /// Each path under which a script sees the workspace.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        [INSIDE].into_iter().chain(Some(&*self.top).filter(|top| *top != INSIDE)).map(Path::new)
    }

    /// The folder that it starts in, as the script is told.
    pub fn true_cwd(&self) -> String {
        self.cwd.strip_prefix(INSIDE).map_or_else(|| self.cwd.clone(), |rest| format!("{}{rest}", self.top))
    }

    /// Those of these variables that the caller does not set.
    pub fn unless_set(&self, names: &BTreeSet<String>) -> BTreeSet<String> {
        names.iter().filter(|name| !self.job.variables.contains_key(*name)).cloned().collect()
    }

    /// Without its programs.
    pub fn packages(&self) -> BTreeSet<String> {
        self.selections.iter().flat_map(Selection::packages).collect()
    }

    /// Those of them that a grant has to cover. The run can go without the others.
    pub fn listed_packages(&self) -> BTreeSet<String> {
        let selections =
            if self.without_implied.is_empty() { &self.selections } else { &self.without_implied };
        selections.iter().flat_map(Selection::packages).collect()
    }

    /// The programs that it installs, and needs at least this much.
    pub fn programs(&self, least: Demand) -> Vec<ProgramSpec> {
        let provided = self.selections.iter().flat_map(|selection| &selection.programs.provided);
        let programs = provided.filter(|(_, demand)| **demand >= least).map(|(program, _)| program.clone());
        Vec::from_iter(BTreeSet::from_iter(programs))
    }

    /// The packages that other runs of the skill may install.
    pub fn other_packages(&self) -> Vec<String> {
        let Some(bundle) = &self.bundle else { return Vec::new() };
        bundle.needs.all_packages().difference(&self.packages()).cloned().collect()
    }
}
