//! The folders that are searched for skills, in the order in which they win.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::records::Origin;

const USUAL: [&str; 2] = [".agents/skills", ".claude/skills"];
/// Those of other clients, which count only where they exist.
const OF_CLIENTS: [&str; 5] =
    [".codex/skills", ".gemini/skills", ".cursor/skills", ".github/skills", ".copilot/skills"];

/// A folder that is searched for skills.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub path: PathBuf,
    pub origin: Origin,
    /// Whether somebody named it, so that its absence is worth a word.
    pub named: bool,
}

/// The roots given explicitly, which replace the usual ones.
pub(crate) fn given(host: &Host, paths: &[PathBuf]) -> Result<Vec<Root>> {
    let root = |path: &PathBuf| {
        let mut path = host.expand(path, &host.cwd);
        if path.is_file() && path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md")) {
            path.pop();
        }
        if !path.is_dir() {
            let message = format!("The skills folder {} does not exist.", path.display());
            return Err(Error::arguments(message, "Name a skill's folder, or a folder with skills in it."));
        }
        Ok(Root { path, origin: Origin::User, named: true })
    };
    paths.iter().map(root).collect()
}

pub(crate) fn usual(host: &Host, config: &Config) -> Vec<Root> {
    let variable = std::env::split_paths(host.variable("SKILLCELL_PATH").unwrap_or_default());
    let variable = variable
        .filter(|path| !path.as_os_str().is_empty())
        .map(|path| (host.expand(&path, &host.cwd), Origin::User));
    let named = variable.chain(config.skill_paths.iter().cloned()).map(|(path, origin)| Root {
        path,
        origin,
        named: true,
    });
    let beneath = |folder: &Path, origin| {
        let of_clients = OF_CLIENTS.iter().map(|name| folder.join(name)).filter(|path| path.is_dir());
        let paths = USUAL.iter().map(|name| folder.join(name)).chain(of_clients);
        Vec::from_iter(paths.map(|path| Root { path, origin, named: false }))
    };
    let project = host.project_folders().flat_map(|folder| beneath(folder, Origin::Project));
    let users = host.home.iter().flat_map(|home| beneath(home, Origin::User));
    named.chain(project).chain(users).chain(super::plugins::roots(host)).collect()
}
