//! The folder in which a run works: a user's own, with protected paths, or a session's managed one.

mod files;
mod listing;
mod protected;
mod readers;
mod set_aside;
mod survey;

use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcell_sandbox::{Access, Guard, Mount, Shield};

use self::protected::{Protection, is_settings_name};
pub(crate) use self::survey::Survey;
use crate::catalog::{Catalog, roots};
use crate::disk::{follow, make_private_folder};
use crate::error::{At, Error, Result};
use crate::runtime::Runtime;

/// Where a sandbox sees the workspace.
pub(crate) const INSIDE: &str = "/workspace";
/// Folders of a managed workspace.
pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";

#[derive(Clone, Debug)]
pub(crate) struct Workspace {
    /// With no links in it.
    pub root: PathBuf,
    /// `None` for a managed workspace.
    protection: Option<Protection>,
}

/// A file that a run changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FileChange {
    /// Relative to the workspace.
    pub path: String,
    /// In bytes; 0 for a deleted file.
    pub size: u64,
    /// What happened to it.
    pub change: FileChangeKind,
}

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileChangeKind {
    /// It is new.
    Created,
    /// Its content or mode was written.
    Modified,
    /// It is gone.
    Deleted,
}

impl Workspace {
    pub fn managed(root: PathBuf) -> Self {
        Self { root, protection: None }
    }

    /// A user's own folder, given with no links in its path.
    pub fn own(runtime: &Runtime, root: PathBuf, catalog: &Catalog) -> Result<Self> {
        let host = &runtime.host;
        let is_ours = |own: &PathBuf| root.starts_with(own) && host.own_home.as_ref() != Some(own);
        if [&host.state, &host.cache, &host.config_folder].into_iter().any(is_ours)
            || ["/proc", "/sys", "/dev"]
                .iter()
                .any(|kernel| root.starts_with(kernel) && !root.starts_with("/dev/shm"))
        {
            return Err(Error::arguments(
                format!("{} cannot be a workspace: it is skillcell's own or the kernel's.", root.display()),
                "Choose another folder.",
            ));
        }
        // Roots that this runtime was told to pass over are still there for the next one.
        let roots =
            runtime.roots.iter().cloned().chain(roots::usual(host, &runtime.config)).map(|root| root.path);
        let linked = catalog.trail.links.iter().filter(|link| follow(link).touches(&root)).cloned();
        let (around, mut roots): (Vec<PathBuf>, Vec<PathBuf>) =
            roots.chain(linked).partition(|path| root.starts_with(follow(path).end));
        // In a root, the skills are protected one by one, so that the rest of the folder can be written.
        let skills = catalog
            .trail
            .skills
            .iter()
            .map(|(folder, _)| folder)
            .filter(|folder| !around.is_empty() && folder.starts_with(&root));
        roots.extend(skills.cloned());
        let watched = roots
            .into_iter()
            .map(|path| (path, Shield::ReadOnly))
            .chain(runtime.private_paths().into_iter().map(|path| (path, Shield::Hidden)));
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        let read_only = match catalog.trail.skills.iter().find(|(folder, _)| root.starts_with(folder)) {
            Some((_, skill)) => Some(format!("it is part of the skill `{skill}`")),
            None => (is_settings_name(&name) || root.iter().any(|name| name == ".git"))
                .then(|| "it is a protected path".into()),
        };
        let watched = watched.filter(|(path, _)| !root.starts_with(path)).collect();
        Ok(Self { protection: Some(Protection { watched, in_root: !around.is_empty(), read_only }), root })
    }

    /// Gives a managed workspace its usual folders and permissions, whatever an earlier script did.
    pub fn restore(&self) -> Result<()> {
        if self.is_managed() {
            make_private_folder(&self.root)?;
            std::fs::set_permissions(&self.root, std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .at(&self.root)?;
            let absent = [INPUT, OUTPUT]
                .map(|name| self.root.join(name))
                .into_iter()
                .filter(|path| path.symlink_metadata().is_err());
            return absent.into_iter().try_for_each(|folder| make_private_folder(&folder));
        }
        Ok(())
    }

    pub fn is_managed(&self) -> bool {
        self.protection.is_none()
    }

    /// Why nothing can be written to it, if that is so.
    pub fn read_only(&self) -> Option<&str> {
        self.protection.as_ref()?.read_only.as_deref()
    }

    pub fn mount(&self, survey: &Survey) -> Mount {
        let inputs = self.is_managed().then_some((Path::new(INPUT), Shield::ReadOnly));
        let guards = survey.protected.iter().map(|(path, shield)| (path.as_path(), *shield)).chain(inputs);
        Mount::Bind {
            source: self.root.clone(),
            target: INSIDE.into(),
            access: if self.read_only().is_some() { Access::ReadOnly } else { Access::Writable },
            guards: guards.map(|(path, shield)| Guard { path: path.into(), shield }).collect(),
        }
    }
}

/// The paths in a folder of inputs that no script may read, from the top of that folder.
pub(crate) fn unreadable_in(input: &Path) -> Vec<PathBuf> {
    let folder = Workspace { root: follow(input).end, protection: Some(Protection::default()) };
    let protected = Survey::take(&folder, None).protected.into_iter();
    protected.filter(|(_, shield)| *shield == Shield::Hidden).map(|(path, _)| path).collect()
}
