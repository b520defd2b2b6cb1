//! The folder in which a run works: a user's own, with protected paths, or a session's managed one.

mod aftermath;
mod beat;
mod blame;
mod files;
mod granted;
mod home;
mod name_cache;
mod names;
mod pages;
mod places;
mod protected;
mod remembered;
mod scope;
mod search;
mod set_aside;
mod shields;
mod shortlist;
mod shut;
mod survey;
mod worktree;

use std::path::{Path, PathBuf};

use skillcell_sandbox::{Access, Guard, Mount, Shield};
use skillcell_tree::Folder;

pub(crate) use self::aftermath::Aftermath;
pub(crate) use self::beat::Beat;
pub(crate) use self::blame::Blame;
pub(crate) use self::granted::{Granted, GrantedPaths};
pub(crate) use self::places::is_reserved;
use self::protected::{Protection, Storage};
pub(crate) use self::protected::{guarded_names, is_hidden_name};
pub(crate) use self::remembered::forget_removed_folders;
pub(crate) use self::survey::{Purpose, Survey};
use crate::cache::Cache;
use crate::catalog::Catalog;
use crate::disk::{follow, make_private_folder};
use crate::error::{At, Error, Result};
use crate::host::Host;
use crate::records::INSIDE;
use crate::records::settings_names::is_settings_name;

/// VS Code loads these, so a script may not make them either. The rest of `.github` is for it to change.
const COPILOT_FOLDERS: [&str; 2] = [".github/hooks", ".github/skills"];

/// Folders of a managed workspace.
pub(crate) const INPUT: &str = "input";
pub(crate) const OUTPUT: &str = "output";

/// A folder on this machine that a run sees as `/workspace`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Workspace {
    /// With no links in it.
    pub root: PathBuf,
    /// `None` for a managed workspace.
    protection: Option<Protection>,
}

/// What decides which paths of a user's own folder are protected, besides their names.
#[derive(Clone)]
pub(crate) struct Surroundings<'a> {
    pub host: &'a Host,
    pub cache: &'a Cache,
    pub skill_roots: Vec<PathBuf>,
    pub private_paths: &'a [PathBuf],
}

impl Workspace {
    pub fn managed(root: PathBuf) -> Self {
        Self { root, protection: None }
    }

    /// A user's own folder, given with no links in its path. `catalog` has the skills that may lie in it.
    pub fn own(root: PathBuf, surroundings: Surroundings<'_>, catalog: &Catalog) -> Result<Self> {
        let Surroundings { host, cache, skill_roots, private_paths } = surroundings;
        check_is_free(&root, host)?;
        let linked = catalog.trail.links.iter().filter(|link| follow(link).touches(&root)).cloned();
        let (around, mut roots): (Vec<PathBuf>, Vec<PathBuf>) =
            skill_roots.into_iter().chain(linked).partition(|path| root.starts_with(follow(path).end));
        let in_root = !around.is_empty();
        if in_root {
            // The skills are protected one by one, so that the rest of the folder can be written.
            let skills = catalog.trail.skills.iter().map(|(folder, _)| folder);
            roots.extend(skills.filter(|folder| folder.starts_with(&root)).cloned());
        }
        roots.extend(COPILOT_FOLDERS.map(|folder| root.join(folder)));
        let hidden = private_paths.iter().map(|path| (path.clone(), Shield::Hidden));
        let watched = roots.into_iter().map(|path| (path, Shield::ReadOnly)).chain(hidden);
        let watched = watched.filter(|(path, _)| !root.starts_with(path)).collect();
        let (read_only, storage) =
            (why_read_only(&root, catalog), Some(Storage::new(&host.state, cache, &root)));
        Ok(Self { protection: Some(Protection { watched, in_root, read_only, storage }), root })
    }

    /// A folder of inputs. Only names protect anything in it.
    pub fn of_input(folder: &Path) -> Self {
        Self { root: follow(folder).end, protection: Some(Protection::default()) }
    }

    /// Gives a managed workspace its usual folders and permissions, whatever an earlier script did.
    pub fn restore(&self) -> Result<()> {
        if !self.is_managed() {
            return Ok(());
        }
        make_private_folder(&self.root)?;
        let restore = || {
            let top = Folder::open(&self.root)?;
            top.set_own_mode(0o700)?;
            for name in [INPUT, OUTPUT] {
                if top.status(name)?.is_none() {
                    top.make_folder(name)?.set_own_mode(0o700)?;
                }
            }
            Ok(())
        };
        restore().at(&self.root)
    }

    /// Copies a file or folder to a managed workspace's inputs, without what no script may read.
    pub fn add_input(&self, input: &Path) -> Result<()> {
        let name = input.file_name().unwrap_or_default();
        let copy = self.root.join(INPUT).join(name);
        let inputs = Folder::open(&self.root).and_then(|top| top.folder(INPUT)).at(&copy)?;
        skillcell_tree::remove(&inputs, name).at(&copy)?;
        let real = input.canonicalize().at(input)?;
        let (parent, real_name) = Folder::holding(&real).at(input)?;
        skillcell_tree::copy(&parent, real_name, &inputs, name).at(input)?;
        let hidden = unreadable_in(&copy).inspect_err(|_| _ = skillcell_tree::remove(&inputs, name))?;
        for path in hidden.iter().map(|path| Path::new(name).join(path)) {
            inputs
                .parent_of(&path)
                .and_then(|(parent, name)| skillcell_tree::remove(&parent, name))
                .at(&copy)?;
        }
        Ok(())
    }

    fn is_input(&self) -> bool {
        self.protection == Some(Protection::default())
    }

    pub fn is_managed(&self) -> bool {
        self.protection.is_none()
    }

    /// Why nothing can be written to it, if that is so.
    pub fn read_only(&self) -> Option<&str> {
        self.protection.as_ref()?.read_only.as_deref()
    }

    pub fn mount(&self, survey: &Survey) -> Mount {
        let inputs = self.is_managed().then(|| (PathBuf::from(INPUT), Shield::ReadOnly));
        let guards = survey.protected().into_iter().chain(inputs);
        Mount::Bind {
            source: self.root.clone(),
            target: INSIDE.into(),
            access: if self.read_only().is_some() { Access::ReadOnly } else { Access::Writable },
            guards: guards.map(|(path, shield)| Guard { path: path.into(), shield }).collect(),
            is_exact: false,
            is_watched: false,
        }
    }
}

fn check_is_free(root: &Path, host: &Host) -> Result<()> {
    let is_ours = |own: &PathBuf| root.starts_with(own) && host.own_home.as_ref() != Some(own);
    let is_kernels = |kernel: &str| root.starts_with(kernel) && !root.starts_with("/dev/shm");
    if [&host.state, &host.cache, &host.config_folder].into_iter().any(is_ours)
        || ["/proc", "/sys", "/dev"].into_iter().any(is_kernels)
    {
        let message =
            format!("{} cannot be a workspace: it is skillcell's own or the kernel's.", root.display());
        return Err(Error::arguments(message, "Choose another folder."));
    }
    Ok(())
}

fn why_read_only(root: &Path, catalog: &Catalog) -> Option<String> {
    if let Some((_, skill)) = catalog.trail.skills.iter().find(|(folder, _)| root.starts_with(folder)) {
        return Some(format!("it is part of the skill `{skill}`"));
    }
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    (is_settings_name(&name) || root.iter().any(|name| name == ".git"))
        .then(|| "it is a protected path".into())
}

/// The paths in a folder of inputs that no script may read, from the top of that folder.
pub(crate) fn unreadable_in(input: &Path) -> Result<Vec<PathBuf>> {
    if !input.is_dir() {
        return Ok(Vec::new());
    }
    let protected = Survey::take(&Workspace::of_input(input), Purpose::Protection)?.protected().into_iter();
    Ok(protected.filter(|(_, shield)| *shield == Shield::Hidden).map(|(path, _)| path).collect())
}
