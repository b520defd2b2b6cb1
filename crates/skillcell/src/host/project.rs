//! Decides which of the folders above the current one are the user's project.

use std::path::{Path, PathBuf};

use super::Host;
use super::repository::Repository;
use crate::text::quote;

/// How far up the project reaches.
#[derive(Clone, Debug, Default)]
pub(super) struct Project {
    /// The top of the nearest valid repository, if that is the user's.
    top: Option<PathBuf>,
    /// The top of the user's outermost repository, valid or not. A script can damage a repository or make a new one
    /// inside it, and neither may lift a restriction.
    outermost: Option<PathBuf>,
    /// Why a repository above is not the project.
    warning: Option<String>,
}

impl Project {
    pub fn among(repositories: &[Repository], host: &Host) -> Self {
        // The current folder counts whoever owns it, as it does outside any repository.
        let is_here = |repository: &Repository| repository.top == host.cwd;
        let (mut project, mut is_settled) = (Self::default(), false);
        for repository in repositories {
            let is_the_users = is_here(repository) || repository.is_the_users(host);
            if is_the_users {
                project.outermost = Some(repository.top.clone());
            }
            if is_settled {
                continue;
            }
            is_settled = repository.is_valid;
            match (repository.is_valid, is_the_users) {
                (true, true) => project.top = Some(repository.top.clone()),
                (true, false) => project.warning = Some(foreign(&repository.top)),
                (false, true) if !is_here(repository) => project.warning = Some(damaged(&repository.top)),
                (false, _) => {}
            }
        }
        project
    }
}

fn foreign(top: &Path) -> String {
    let top = top.to_string_lossy();
    format!(
        "The repository {top} is another user's, so its skills and settings are not used. If you trust it, run `git config --global --add safe.directory {}`.",
        quote(&top)
    )
}

fn damaged(top: &Path) -> String {
    format!(
        "The repository {} is damaged, so it is not the project, though its restrictions still hold. Repair or remove its `.git`.",
        top.display()
    )
}

impl Host {
    /// The current folder and those above it up to the top of the project.
    pub fn project_folders(&self) -> impl Iterator<Item = &Path> {
        self.folders_up_to(self.project.top.as_deref())
    }

    /// The folders above the project that are in a repository of the user's. Their settings can only restrict.
    pub fn enclosing_folders(&self) -> impl Iterator<Item = &Path> {
        self.folders_up_to(self.project.outermost.as_deref()).skip(self.project_folders().count())
    }

    pub fn project_warning(&self) -> Option<&str> {
        self.project.warning.as_deref()
    }

    fn folders_up_to<'a>(&'a self, top: Option<&'a Path>) -> impl Iterator<Item = &'a Path> {
        self.cwd.ancestors().take_while(move |folder| folder.starts_with(top.unwrap_or(&self.cwd)))
    }
}
