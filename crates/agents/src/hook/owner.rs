//! Finds the skill that a path belongs to.

use std::cell::OnceCell;
use std::path::{Component, Path, PathBuf};

use super::Offered;
use crate::Client;

/// Whose code a path is, if it is not the user's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// By its handle.
    Skill(String),
    /// A skill that a client would load, and that skillcell cannot run, with the reason.
    Unavailable(String),
}

/// The catalog, which is read only when a path is in a skill or a plugin.
pub(super) struct Owners<'a> {
    project: &'a Path,
    read_catalog: &'a dyn Fn() -> Result<Vec<Offered>, String>,
    catalog: OnceCell<Result<Vec<Offered>, String>>,
}

impl<'a> Owners<'a> {
    pub fn new(project: &'a Path, read_catalog: &'a dyn Fn() -> Result<Vec<Offered>, String>) -> Self {
        Self { project, read_catalog, catalog: OnceCell::new() }
    }

    /// A path counts both as it is written and as its links lead. It need not exist.
    pub fn of(&self, path: &Path) -> Option<Owner> {
        let written = without_dots(path);
        let real = path
            .ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
        self.as_written(&written).or_else(|| self.as_written(&real.filter(|real| *real != written)?))
    }

    fn as_written(&self, path: &Path) -> Option<Owner> {
        let mut unavailable = None;
        for folder in path.ancestors() {
            let is_plugin = is_installed(folder) && folder.join(".claude-plugin").is_dir();
            let is_skill = manifest_in(folder).is_some();
            if !is_plugin && !is_skill {
                continue;
            }
            let real = folder.canonicalize().ok()?;
            // Whoever opens a client inside a skill is its author. Codex's own skills are a part of Codex.
            if self.project.starts_with(&real)
                || folder.parent().is_some_and(|above| above.ends_with(".system"))
            {
                break;
            }
            let catalog = match self.catalog.get_or_init(self.read_catalog) {
                Ok(catalog) => catalog,
                Err(problem) => return Some(Owner::Unavailable(problem.clone())),
            };
            let skill =
                if is_skill { skill_in(catalog, folder, &real) } else { user_of(catalog, &real, path) };
            if let Some(skill) = skill {
                return Some(Owner::Skill(skill.handle.clone()));
            }
            if is_skill && is_installed(folder) {
                unavailable = Some(Owner::Unavailable(format!(
                    "skillcell does not offer the skill in {}; `skillcell list` says which it has, and which it skipped.",
                    folder.display()
                )));
            }
        }
        unavailable
    }
}

/// The catalog lists identical copies once.
fn skill_in<'a>(catalog: &'a [Offered], folder: &Path, real: &Path) -> Option<&'a Offered> {
    let text = |folder: &Path| std::fs::read(manifest_in(folder)?).ok();
    let is_copy = |skill: &&Offered| {
        is_installed(folder)
            && skill.folder.file_name() == real.file_name()
            && text(&skill.folder) == text(real)
    };
    catalog.iter().find(|skill| skill.folder == real).or_else(|| catalog.iter().find(is_copy))
}

/// The plugin's skill whose instructions name this file of the plugin.
fn user_of<'a>(catalog: &'a [Offered], plugin: &Path, file: &Path) -> Option<&'a Offered> {
    let name = file.file_name()?.to_str()?;
    let names_it = |skill: &&Offered| {
        let text = manifest_in(&skill.folder).and_then(|manifest| std::fs::read(manifest).ok());
        text.is_some_and(|text| skillcell_format::decode(&text).contains(name))
    };
    catalog.iter().filter(|skill| skill.folder.starts_with(plugin)).find(names_it)
}

fn manifest_in(folder: &Path) -> Option<PathBuf> {
    ["SKILL.md", "skill.md", "Skill.md"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// Whether a folder is a skill's, or is inside one.
pub fn is_in_skill(folder: &Path) -> bool {
    folder.ancestors().any(|above| manifest_in(above).is_some())
}

/// Whether the text names a folder in which some client finds skills.
pub(super) fn names_skills_folder(text: &str) -> bool {
    text.contains("/plugins/cache/")
        || Client::ALL.iter().flat_map(|client| client.skill_folders()).any(|folder| text.contains(folder))
}

fn is_installed(path: &Path) -> bool {
    names_skills_folder(&path.to_string_lossy())
}

pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
