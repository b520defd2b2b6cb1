//! The user's folders and files that a grant opens besides the workspace. A folder is protected as a workspace is, and
//! by the home's own list.
//!
//! A grant holds a path as it was named and, if that goes by a link, also where it led then. A link is never followed
//! to any other place, since a script may have made it.

use std::path::{Path, PathBuf};

use skillcell_sandbox::{Access, Guard, Mount, Shield, is_system_path};
use skillcell_tree::Folder;

use super::protected::Protection;
use super::{Aftermath, Blame, Purpose, Surroundings, Survey, Workspace, home};
use crate::catalog::Catalog;
use crate::disk::follow;
use crate::error::{At, Error, Result};
use crate::records::LocalAccess;
use crate::stamp::Stamp;

/// One granted folder or file, as it is just before a run.
pub(crate) struct Granted {
    /// With no links in it.
    pub path: PathBuf,
    pub is_writable: bool,
    /// Whether it comes with the workspace, as the `.git` of a linked worktree.
    pub is_history: bool,
    /// `None` for a file.
    folder: Option<(Workspace, Survey)>,
    stamp: Option<Stamp>,
}

/// All that a run's grants open.
#[derive(Default)]
pub(crate) struct GrantedPaths {
    /// A folder comes before what is in it.
    pub places: Vec<Granted>,
    /// Granted paths that go by a link, each with where it leads.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// On what is granted and was left out.
    pub notes: Vec<String>,
}

impl Granted {
    /// The folder in this one that is hidden, and has `path` below it.
    pub fn hidden_folder_over(&self, path: &Path) -> Option<PathBuf> {
        let (protected, within) = (self.folder.as_ref()?.1.protected(), path.strip_prefix(&self.path).ok()?);
        let hidden =
            within.ancestors().skip(1).find(|above| protected.get(*above) == Some(&Shield::Hidden))?;
        Some(self.path.join(hidden))
    }

    pub fn mount(&self, target: &Path) -> Mount {
        let guards = self.folder.iter().flat_map(|(_, survey)| survey.protected());
        Mount::Bind {
            source: self.path.clone(),
            target: target.into(),
            access: if self.is_writable { Access::Writable } else { Access::ReadOnly },
            guards: guards.map(|(path, shield)| Guard { path: path.into(), shield }).collect(),
            is_exact: true,
            is_watched: false,
        }
    }

    /// `None` for a file.
    pub fn folder(&self) -> Option<&Workspace> {
        self.folder.as_ref().map(|(folder, _)| folder)
    }

    pub fn is_changed_file(&self) -> bool {
        self.is_writable && self.folder.is_none() && stamp_of(&self.path) != self.stamp
    }

    /// `None` unless it is a folder that can be written.
    pub fn aftermath(&self, keep: &Path, blame: &Blame) -> Option<Aftermath> {
        let (folder, before) = self.folder.as_ref()?;
        self.is_writable.then(|| {
            Aftermath::of(
                folder,
                before,
                &keep.join(self.path.strip_prefix("/").unwrap_or(&self.path)),
                blame,
            )
        })
    }
}

impl Surroundings<'_> {
    /// What a person has named, as a grant stores it.
    pub fn resolve(&self, named: &LocalAccess) -> Result<LocalAccess> {
        let mut resolved = LocalAccess { publish: named.publish, ..LocalAccess::default() };
        for (text, is_writable) in named.paths() {
            let path = self.host.expand(Path::new(text), &self.host.cwd);
            let real = follow(&path).end;
            let problem =
                if text.is_empty() { Some("it is empty") } else { self.problem(&real, is_writable) };
            if let Some(problem) = problem {
                let message = format!("Nothing was granted: `{text}` cannot be given, because {problem}.");
                return Err(Error::arguments(
                    message,
                    "Name a folder or file of your own, such as `~/notes`.",
                ));
            }
            let is_plain = !path.iter().any(|name| name == "..");
            let paths = is_plain.then_some(path).into_iter().chain([real]);
            let list = if is_writable { &mut resolved.write } else { &mut resolved.read };
            list.extend(paths.map(|path| path.to_string_lossy().into_owned()));
        }
        Ok(resolved)
    }

    /// Why a path with no links in it cannot be given.
    fn problem(&self, path: &Path, is_writable: bool) -> Option<&'static str> {
        let home = self.host.home.as_deref();
        let is_ours = |own: &PathBuf| Some(own.as_path()) != home && path.starts_with(follow(own).end);
        let is_in_home = home.is_some_and(|home| home.parent().is_some() && path.starts_with(home));
        let is_systems = ["/proc", "/sys", "/dev", "/run"]
            .iter()
            .any(|own| path.starts_with(own) && !path.starts_with("/run/media"))
            || ["/etc", "/var", "/opt"].iter().any(|own| path == Path::new(own))
            || is_system_path(path);
        let found = path.metadata();
        if self.private_paths.iter().any(is_ours) {
            Some("it is skillcell's own")
        } else if !is_in_home && self.host.is_too_wide(path) {
            Some("it is wider than your home")
        } else if !is_in_home && is_systems {
            Some("it is the system's")
        } else if found.as_ref().is_ok_and(|found| !found.is_dir() && !found.is_file()) {
            Some("it is neither a folder nor a file")
        } else if found.is_err() && !is_writable {
            Some("it does not exist")
        } else {
            None
        }
    }

    /// A sentence for each path that is protected unless it is named, holds the home's protected paths, or is missing.
    pub fn risks(&self, access: &LocalAccess, catalog: &Catalog) -> Vec<String> {
        let listed = home::protected_paths(self.host);
        let risk = |(text, is_writable): (&str, bool)| {
            let path = Path::new(text);
            let is_in_skill = catalog.trail.skills.iter().any(|(folder, _)| path.starts_with(folder));
            match self.shield_over(path).max(is_in_skill.then_some(Shield::ReadOnly)) {
                Some(Shield::Hidden) => Some(format!(
                    "{text} holds keys or passwords. The skill can use them, and send them to any host that it reaches."
                )),
                Some(Shield::ReadOnly) if is_writable => Some(format!(
                    "Programs on your machine run or obey what is in {text}. By writing there, the skill can get out of its sandbox."
                )),
                _ if listed
                    .iter()
                    .any(|(inner, _)| inner != path && inner.starts_with(path) && inner.is_file()) =>
                {
                    Some(format!(
                        "{text} has files with keys or start-up commands. They are protected, but a run can reach one that another program replaces while it is going. A smaller folder is safer."
                    ))
                }
                _ if !path.exists() => Some(format!(
                    "{text} does not exist. Unless you make a file there, the first run makes a folder."
                )),
                _ => None,
            }
        };
        access.paths().filter_map(risk).collect()
    }

    /// What a grant of a folder above it would leave on a path.
    pub fn shield_over(&self, path: &Path) -> Option<Shield> {
        let skills = self.skill_roots.iter().map(|root| (root.clone(), Shield::ReadOnly));
        let listed = home::protected_paths(self.host).into_iter().chain(skills);
        let over = listed.filter(|(above, _)| path.starts_with(above) || path.starts_with(follow(above).end));
        let by_name = Protection::default().shield_of_file(path);
        over.map(|(_, shield)| shield).max().max(by_name)
    }

    /// What can still be given of what was stored or configured, and a note for each path that cannot.
    pub fn usable(&self, access: &LocalAccess) -> (LocalAccess, Vec<String>) {
        let (mut usable, mut notes) = (access.clone(), Vec::new());
        for (text, is_writable) in access.paths() {
            let real = follow(Path::new(text)).end;
            let problem = if access.paths().any(|(other, _)| real.starts_with(other)) {
                self.problem(&real, is_writable).map(String::from)
            } else {
                Some(format!("it leads to {}, which is not granted", real.display()))
            };
            if let Some(problem) = problem {
                notes.push(format!("{text} was left out, because {problem}."));
                usable.read.remove(text);
                usable.write.remove(text);
            }
        }
        (usable, notes)
    }

    /// Makes the folders to write to that are missing, and surveys each folder.
    pub fn open(
        &self,
        access: &LocalAccess,
        history: Option<PathBuf>,
        catalog: &Catalog,
    ) -> Result<GrantedPaths> {
        let (access, notes) = self.usable(access);
        let (mut granted, mut places) = (GrantedPaths { notes, ..GrantedPaths::default() }, Vec::new());
        for (text, is_writable) in access.paths() {
            let (path, real) = (PathBuf::from(text), follow(Path::new(text)).end);
            if real == path {
                make_if_missing(&path)?;
                places.push((path, is_writable));
            } else {
                granted.links.push((path, real));
            }
        }
        let history = history.filter(|history| !places.iter().any(|(path, _)| path == history));
        places.extend(history.clone().map(|history| (history, true)));
        places.sort();
        for (path, is_writable) in places {
            let folder = path.is_dir().then(|| self.survey(&path, is_writable, catalog)).transpose()?;
            granted.places.push(Granted {
                stamp: stamp_of(&path),
                is_history: history.as_ref() == Some(&path),
                path,
                is_writable,
                folder,
            });
        }
        Ok(granted)
    }

    fn survey(&self, root: &Path, is_writable: bool, catalog: &Catalog) -> Result<(Workspace, Survey)> {
        let mut folder = Workspace::own(root.into(), self.clone(), catalog)?;
        if let Some(protection) = &mut folder.protection {
            let listed = home::protected_paths(self.host).into_iter();
            protection.watched.extend(listed.filter(|(path, _)| !root.starts_with(path)));
        }
        if is_writable {
            self.host.distrust(root);
        }
        let survey = Survey::take(&folder, if is_writable { Purpose::Run } else { Purpose::Protection })?;
        Ok((folder, survey))
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().map(|file| Stamp::of(&file))
}

fn make_if_missing(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let below_root = path.strip_prefix("/").unwrap_or(path);
    Folder::open(Path::new("/")).and_then(|root| root.make_way(below_root)).map(drop).at(path)
}
