//! The packages of the user's own project, for a command that works on it.

use std::collections::BTreeSet;

use skillcell_format::{RelPath, pattern};

use crate::code::Code;
use crate::declared::{self, Group};
use crate::foreign::Read;
use crate::runner::program_name;
use crate::{Requirement, tables};

/// How many folders above the command's, and how many files of requirements, are looked at.
const MAX_PLACES: usize = 8;
/// Of one manifest, with the versions in its lock.
const MAX_LINES: usize = 2000;
const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";
/// These say which index a project's packages come from.
const SETTINGS: [&str; 4] = ["uv.toml", "pip.conf", ".npmrc", REQUIREMENTS];

/// What a piece of code does with the project that it is started in. Each folder is empty or ends in a slash.
#[derive(Debug, Default)]
pub(crate) struct ProjectUse {
    /// Where it has gone so far.
    current: String,
    /// Where it first uses packages.
    folder: Option<String>,
    has_several_folders: bool,
    /// Whether it asks for the project's environment, as `uv run` does.
    is_run: bool,
    wants_extras: bool,
    is_built: bool,
    pub starts_uv: bool,
    /// Whether it names a virtual environment, which then has the packages.
    has_own_environment: bool,
}

impl ProjectUse {
    pub fn note(&mut self, words: &[String]) {
        let Some((program, arguments)) = words.split_first() else { return };
        let program = program_name(program);
        let verb = arguments.iter().find(|word| !word.starts_with('-')).map_or("", String::as_str);
        let has = |options: &[&str]| {
            arguments.iter().any(|word| options.iter().any(|option| word.starts_with(option)))
        };
        self.has_own_environment |= words.iter().take(2).any(|word| word.contains("venv/bin/"));
        match (program, verb) {
            ("cd" | "pushd", folder) => self.current = self.reach(folder),
            ("uv", "init") => self.starts_uv = true,
            ("uv", _) => {
                self.starts_uv |= matches!(verb, "add" | "remove" | "version" | "build");
                self.is_built |= verb == "build";
                self.is_run |= matches!(verb, "run" | "sync") && !has(&["--no-project"]);
                self.wants_extras |= has(&["--extra", "--group", "--all-extras", "--all-groups"]);
                let mut parts = arguments.iter().flat_map(|word| word.splitn(2, '='));
                let is_named = parts.any(|part| matches!(part, "--project" | "--directory"));
                self.use_in(
                    parts
                        .next()
                        .filter(|_| is_named)
                        .map_or(self.current.clone(), |folder| self.reach(folder)),
                );
            }
            _ if pattern!(r"^(python|pip|uvx$|npx$)").is_match(program)
                || tables::package_of_command(program).is_some() =>
            {
                self.use_in(self.current.clone());
            }
            _ => {}
        }
    }

    fn reach(&self, folder: &str) -> String {
        let start = if folder.starts_with('/') { "" } else { &self.current };
        format!("{start:.1000}{:.1000}/", folder.trim_end_matches('/'))
    }

    fn use_in(&mut self, folder: String) {
        self.has_several_folders |= *self.folder.get_or_insert_with(|| folder.clone()) != folder;
    }

    /// Where the project may be, the nearest first.
    fn places(&self) -> impl Iterator<Item = String> {
        (0..MAX_PLACES).map(|steps| self.folder.clone().unwrap_or_default() + &"../".repeat(steps))
    }

    /// Whether the project has installed this command itself.
    pub fn has_command(&self, command: &str, read: Read<'_>) -> bool {
        let folders =
            ["node_modules/.bin"].into_iter().chain(self.has_own_environment.then_some(".venv/bin"));
        folders
            .into_iter()
            .any(|folder| self.places().any(|place| read(&format!("{place}{folder}/{command}")).is_some()))
    }

    /// Takes out of a group what any project around the folder has from elsewhere, and adds what those say of indexes.
    pub fn bind(&self, group: &mut Group, read: Read<'_>) {
        for place in self.places() {
            let read = |path: &RelPath| read(&format!("{place}{path}"));
            let files = SETTINGS
                .iter()
                .filter_map(|name| RelPath::new(name).ok())
                .filter(|path| read(path).is_some());
            group
                .claims
                .extend(files.flat_map(|path| declared::in_file(&path, &read)).flat_map(|own| own.claims));
            if let Ok(path) = RelPath::new(PYPROJECT) {
                group.heed_project(&path, &read);
            }
        }
    }
}

/// The manifests that the code asks for. `lacking` holds the packages that its imports may mean, and that the skill does
/// not have.
pub(crate) fn manifests(code: &Code, lacking: &BTreeSet<String>, read: Read<'_>) -> Vec<Group> {
    let (project, mut groups) = (&code.project, Vec::new());
    if project.is_run || is_built(code) {
        groups.extend(nearest(code, PYPROJECT, read));
    }
    for file in code.requirement_files.iter().take(MAX_PLACES) {
        groups.extend(nearest(code, file, read));
    }
    if groups.is_empty() && !lacking.is_empty() && !project.has_own_environment {
        let mut found = [PYPROJECT, REQUIREMENTS].into_iter().filter_map(|file| nearest(code, file, read));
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

fn is_built(code: &Code) -> bool {
    code.project.is_built
        || code.imports.iter().any(|import| code.tool_run_as(import).is_some_and(|tool| tool.name == "build"))
}

fn nearest(code: &Code, file: &str, read: Read<'_>) -> Option<Group> {
    let (folder, name) = file.split_at(file.rfind('/').map_or(0, |at| at + 1));
    let place = code.project.places().find(|place| read(&format!("{place}{file}")).is_some())?;
    let (path, beside) = (RelPath::new(name).ok()?, |path: &RelPath| read(&format!("{place}{folder}{path}")));
    let mut group = if name == PYPROJECT {
        let mut groups = declared::in_file(&path, &beside).into_iter();
        let mut main = groups.next()?;
        main.packages
            .extend(groups.filter(|_| code.project.wants_extras).flat_map(|optional| optional.packages));
        main.packages.extend(declared::for_development(&path, &beside, is_built(code)));
        main
    } else {
        declared::named_by_command(name, &beside)?.1
    };
    if group.lines() > MAX_LINES {
        let refused = vec![format!("it names over {MAX_LINES} packages and versions")];
        group = Group { refused, ..Group::default() };
    }
    // The question then shows the locked versions, and a grant for other ones does not cover them.
    let locked = group
        .pins
        .iter()
        .filter(|pin| group.packages.iter().any(|own| own.name == pin.name && !own.detail.contains(';')));
    group.packages.extend(Vec::from_iter(locked.cloned()));
    code.project.bind(&mut group, read);
    if code.project.has_several_folders {
        group.unheeded.push(
            "that the command works in several folders; it has this one's packages in all of them".into(),
        );
    }
    Some(Group {
        source: format!("the project's {name}"),
        folder: Some(String::new()),
        is_inferred: true,
        ..group
    })
}
