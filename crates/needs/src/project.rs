//! The packages of the user's own project, for a command that works on it.

use std::collections::BTreeSet;

use skillcell_format::RelPath;

use crate::code::Code;
use crate::declared::{self, Group};
use crate::foreign::Read;
use crate::runner::program_name;
use crate::{Requirement, tables};

/// How many folders of one command, and how many above each, are looked at.
const MAX_FOLDERS: usize = 8;
/// Of one manifest, with the versions in its lock.
const MAX_LINES: usize = 2000;
const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";
/// These say which index a project's packages come from.
const SETTINGS: [&str; 3] = ["uv.toml", "pip.conf", ".npmrc"];

/// What a piece of code does with the project that it is started in.
#[derive(Debug, Default)]
pub(crate) struct ProjectUse {
    /// The folders that it goes to or names, from where it starts.
    folders: Vec<String>,
    /// Whether it asks for the project's environment, as `uv run` does.
    is_run: bool,
    pub is_built: bool,
    pub starts_uv: bool,
    /// Whether it names a virtual environment, which then has the packages.
    has_own_environment: bool,
}

impl ProjectUse {
    pub fn note(&mut self, words: &[String]) {
        let Some((program, arguments)) = words.split_first() else { return };
        let verb = arguments.first().map_or("", String::as_str);
        self.has_own_environment |= words.iter().take(2).any(|word| word.contains("venv/bin/"));
        match (program_name(program), verb) {
            ("cd" | "pushd", folder) => self.add_folder(folder),
            ("uv", "init" | "add" | "remove" | "version" | "build") => {
                self.starts_uv = true;
                self.is_built |= verb == "build";
            }
            ("uv", "run" | "sync") => {
                self.is_run |= arguments.iter().all(|word| word != "--no-project");
                for pair in
                    arguments.windows(2).filter(|pair| ["--project", "--directory"].contains(&&*pair[0]))
                {
                    self.add_folder(&pair[1]);
                }
            }
            _ => {}
        }
    }

    fn add_folder(&mut self, folder: &str) {
        if self.folders.len() < MAX_FOLDERS && folder.len() < 1000 {
            let last = self.folders.last().filter(|_| !folder.starts_with('/')).map_or("", String::as_str);
            self.folders.push(format!("{last}{}/", folder.trim_end_matches('/')));
        }
    }

    /// Where the project may be, the likeliest first. Each is empty or ends in a slash.
    fn places(&self) -> impl Iterator<Item = String> {
        self.folders.iter().rev().cloned().chain((0..MAX_FOLDERS).map(|steps| "../".repeat(steps)))
    }

    /// Whether the project has installed this command itself.
    pub fn has_command(&self, command: &str, read: Read<'_>) -> bool {
        let folders =
            ["node_modules/.bin"].into_iter().chain(self.has_own_environment.then_some(".venv/bin"));
        folders
            .into_iter()
            .any(|folder| self.places().any(|place| read(&format!("{place}{folder}/{command}")).is_some()))
    }
}

/// The manifests that the code asks for. `lacking` holds the packages that its imports may mean, and that the skill does
/// not have.
pub(crate) fn manifests(code: &Code, lacking: &BTreeSet<String>, read: Read<'_>) -> Vec<Group> {
    let (project, mut groups) = (&code.project, Vec::new());
    if project.is_run || project.is_built {
        groups.extend(nearest(project, PYPROJECT, read));
    }
    for file in code.requirement_files.iter().take(MAX_FOLDERS) {
        groups.extend(nearest(project, file, read));
    }
    if groups.is_empty() && !lacking.is_empty() && !project.has_own_environment {
        let mut found = [PYPROJECT, REQUIREMENTS].into_iter().filter_map(|file| nearest(project, file, read));
        groups.extend(
            found.find(|group| group.packages.iter().any(|package| lacking.contains(&package.key()))),
        );
    }
    let is_imported =
        |package: &Requirement| code.imports.iter().any(|import| import.module.starts_with(&package.name));
    for group in &mut groups {
        group
            .packages
            .retain(|package| !tables::is_heavy(package.ecosystem, &package.name) || is_imported(package));
    }
    groups
}

/// What the project's settings say about indexes.
pub(crate) fn settings(code: &Code, read: Read<'_>) -> Vec<Group> {
    SETTINGS.iter().filter_map(|file| nearest(&code.project, file, read)).collect()
}

fn nearest(project: &ProjectUse, file: &str, read: Read<'_>) -> Option<Group> {
    let (folder, name) = file.split_at(file.rfind('/').map_or(0, |at| at + 1));
    let place = project.places().find(|place| read(&format!("{place}{file}")).is_some())?;
    let (path, read) = (RelPath::new(name).ok()?, |path: &RelPath| read(&format!("{place}{folder}{path}")));
    let mut group = if name == PYPROJECT || SETTINGS.contains(&name) {
        declared::in_file(&path, &read).into_iter().next()?
    } else {
        declared::named_by_command(name, &read)?.1
    };
    if name == PYPROJECT {
        group.packages.extend(declared::for_development(&path, &read, project.is_built));
    }
    if group.lines() > MAX_LINES {
        let refused = vec![format!("it names over {MAX_LINES} packages and versions")];
        group = Group { refused, ..Group::default() };
    }
    Some(Group {
        source: format!("the project's {name}"),
        folder: Some(String::new()),
        is_inferred: true,
        ..group
    })
}
