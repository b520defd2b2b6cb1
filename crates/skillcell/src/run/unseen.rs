//! What a run's code asks for, and a sandbox keeps from it with no error of its own: the user's variables and `.env` files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use skillcell_sandbox::{Mount, Shield, Spec};

use super::folders::Folders;
use crate::plan::{Action, MAX_SCRIPT_BYTES, Plan};
use crate::records::{RunResult, RunStatus};
use crate::text::pattern;

/// How many texts of code are searched.
const MAX_TEXTS: usize = 8;

/// What one run has gone without.
pub(super) struct Unseen<'a> {
    plan: &'a Plan,
    /// The names of the variables that it does have.
    variables: BTreeSet<String>,
    /// The nearest hidden `.env` from the folder where it starts, by its path in the workspace.
    env_file: Option<PathBuf>,
}

impl<'a> Unseen<'a> {
    pub fn new(plan: &'a Plan, spec: &Spec, folders: &Folders<'_>) -> Self {
        let (root, protected) = (&folders.workspace.root, folders.survey.protected());
        let has_stand_in = |file: &PathBuf| {
            spec.mounts
                .iter()
                .any(|mount| matches!(mount, Mount::StandIn { target, .. } if *target == root.join(file)))
        };
        let above = spec.cwd.ancestors().filter_map(|folder| folder.strip_prefix(root).ok());
        let mut files = above.flat_map(|folder| [".env", ".env.local"].map(|name| folder.join(name)));
        let env_file = files.find(|file| protected.get(file) == Some(&Shield::Hidden) && !has_stand_in(file));
        Self { plan, variables: spec.env.keys().cloned().collect(), env_file }
    }

    /// Says it only where no hint has a better cause.
    pub fn explain(&self, result: &mut RunResult) {
        if result.hint.is_none() {
            result.notes.extend(self.env_file_note());
        }
        if result.hint.is_none() && result.status == RunStatus::NonzeroExit {
            result.hint = self.missed_variable(result).map(|name| self.variable_hint(&name));
        }
    }

    /// Most code that loads such a file takes one that it cannot read for none.
    fn env_file_note(&self) -> Option<String> {
        let file = self.env_file.as_ref()?;
        self.code().iter().any(|code| loads_env_file(code)).then(|| {
            format!(
                "Its code may load `{}`, which is hidden from scripts. A person can give a skill a value from it with `skillcell secret set`.",
                file.display()
            )
        })
    }

    /// The run's own, and that of the bundled scripts which that names, directly or not.
    fn code(&self) -> Vec<String> {
        let mut texts = vec![self.plan.code()];
        let Some(bundle) = &self.plan.bundle else { return texts };
        let mut unread = Vec::from_iter(bundle.needs.scripts());
        for at in 0..MAX_TEXTS {
            let Some(text) = texts.get(at) else { break };
            let imported = imported_words(text);
            let named = unread.extract_if(.., |script| {
                let name = script.file_name();
                text.contains(name) || name.split('.').next().is_some_and(|stem| imported.contains(stem))
            });
            let read = named
                .take(MAX_TEXTS - texts.len())
                .filter_map(|script| bundle.snapshot.read(script, MAX_SCRIPT_BYTES).ok());
            let more = Vec::from_iter(read.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
            texts.extend(more);
        }
        texts
    }

    /// One that says where a program is installed.
    fn missed_variable(&self, result: &RunResult) -> Option<String> {
        let line = if let Action::Command { line, .. } = &self.plan.action { line } else { "" };
        let is_unset = |name: &&str| !self.variables.contains(*name) && !may_set(line, name);
        let is_read = |name: &&str| self.code().iter().any(|code| reads_variable(code, name));
        let missed = complained_of(result).take(MAX_TEXTS).filter(is_unset).find(is_read);
        missed.or_else(|| used_as_folders(line).find(is_unset)).map(Into::into)
    }

    fn variable_hint(&self, name: &str) -> String {
        let start = format!(
            "`{name}` is not set, since a sandbox has none of the user's variables. Set it with `--env` (as a tool: in the line of `shell_exec`)."
        );
        if self.plan.who.is_member() || self.plan.bundle.is_none() {
            return start;
        }
        format!(
            "{start} If it names a program that the user has installed outside /usr, they can let the skill see that with `skillcell approve SKILL --read DIR`."
        )
    }
}

/// The words of the lines that load a module.
fn imported_words(code: &str) -> BTreeSet<&str> {
    let lines =
        code.lines().filter(|line| ["import", "require", " -m "].iter().any(|way| line.contains(way)));
    lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c))).collect()
}

fn place_names(text: &str) -> impl Iterator<Item = regex_lite::Match<'_>> {
    pattern!(r"\b[A-Z][A-Z0-9_]{0,40}_(HOME|ROOT|PREFIX)\b").find_iter(text)
}

fn complained_of(result: &RunResult) -> impl Iterator<Item = &str> {
    let complaint = pattern!(
        r"(?i)(please|must|should) .*\bset\b|^(error: )?set |not (set|defined)|unset|unbound|^KeyError"
    );
    let other_matter = pattern!(r"(?i)default|\busing\b|fall(ing)? ?back|^warning|^(Name|Reference)Error");
    let lines =
        [&result.stderr, &result.stdout].into_iter().flatten().flat_map(|text| text.lines().rev().take(10));
    lines
        .filter(|line| line.len() < 1000 && complaint.is_match(line) && !other_matter.is_match(line))
        .flat_map(place_names)
        .map(|name| name.as_str())
}

/// With no value, such a variable leaves a wrong path and no complaint.
fn used_as_folders(line: &str) -> impl Iterator<Item = &str> {
    let is_folder = |name: &regex_lite::Match<'_>| {
        let before = line[..name.start()].trim_end_matches('{');
        let is_literal = before.ends_with("\\$") || before.matches('\'').count() % 2 == 1;
        before.ends_with('$')
            && !is_literal
            && line[name.end()..].trim_start_matches(['}', '"']).starts_with('/')
    };
    place_names(line).filter(is_folder).map(|name| name.as_str())
}

fn may_set(line: &str, name: &str) -> bool {
    ["=", ":="].iter().any(|sign| line.contains(&format!("{name}{sign}")))
        || pattern!(r"\b(for|read|source) |(^|[;&] *)\. ").is_match(line)
}

/// Not if it also gives the variable a value.
fn reads_variable(code: &str, name: &str) -> bool {
    let ways = ["$", "${", "env.", "environ[", "environ.get(", "getenv(", "ENV["];
    let is_use = |at: &usize| ways.iter().any(|way| code[..*at].trim_end_matches(['"', '\'']).ends_with(way));
    let is_assigned = |at: &usize| {
        let rest = code[at + name.len()..].trim_start_matches(['"', '\'', ']', ' ', ':']);
        rest.starts_with('=') && !rest.starts_with("==")
    };
    let uses = Vec::from_iter(code.match_indices(name).map(|(at, _)| at).filter(is_use));
    !uses.is_empty() && !uses.iter().any(is_assigned)
}

/// A list of names to pass over, a line for `.gitignore`, or a file beside the script does not count.
fn loads_env_file(code: &str) -> bool {
    let by_library =
        pattern!(r#"(?i)(load_|import |from )dotenv|['"]dotenv(/config)?['"]|env[_-]?files?\b.*\.env\b"#);
    let by_path =
        pattern!(r#"(\b(open|Path|exists|isfile|resolve|\w+Sync)\(|/ ?|[\w)], ?)['"]\.env(\.local)?['"]"#);
    let by_shell = pattern!(r#"(-f|\bsource|\bcat|^\s*\.) \S*\.env(\.local)?['"]?(\s|;|$)"#);
    let mut lines = code.lines().filter(|line| !line.contains("__file__") && !line.contains("__dirname"));
    lines.any(|line| [by_library, by_path, by_shell].iter().any(|pattern| pattern.is_match(line)))
}
