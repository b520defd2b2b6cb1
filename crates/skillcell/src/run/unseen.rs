//! What a run's code asks for, and a sandbox keeps from it with no error of its own: the user's variables and `.env` files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use skillcell_sandbox::{Shield, Spec};

use super::folders::Folders;
use crate::plan::{Action, Plan};
use crate::records::{RunResult, RunStatus};
use crate::text::pattern;

/// How many of the bundled scripts that a command names are read, and how much of each.
const MAX_SCRIPTS: usize = 8;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// What one run has gone without.
pub(super) struct Unseen<'a> {
    plan: &'a Plan,
    /// The names of the variables that it does have.
    variables: BTreeSet<String>,
    /// A `.env` in the folder where it starts, or above that, by its path in the workspace.
    env_file: Option<PathBuf>,
}

impl<'a> Unseen<'a> {
    pub fn new(plan: &'a Plan, spec: &Spec, folders: &Folders<'_>) -> Self {
        let is_near = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
                && !path.ends_with(".envrc")
                && path
                    .parent()
                    .is_some_and(|folder| spec.cwd.starts_with(folders.workspace.root.join(folder)))
        };
        let mut protected = folders.survey.protected().into_iter();
        let env_file = protected.find(|(path, shield)| *shield == Shield::Hidden && is_near(path));
        Self { plan, variables: spec.env.keys().cloned().collect(), env_file: env_file.map(|(path, _)| path) }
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
        let (file, reads_it) = (self.env_file.as_ref()?, pattern!(r#"(?m)(^|[\s'"`/=])\.env\b|\bdotenv\b"#));
        self.code().any(|code| reads_it.is_match(&code)).then(|| {
            format!(
                "Its code speaks of a `.env`, and `{}` is hidden from scripts. A person can give a skill a value from it as a secret, with `skillcell secret set`.",
                file.display()
            )
        })
    }

    /// The run's own, and that of the bundled scripts which a command names.
    fn code(&self) -> impl Iterator<Item = String> {
        let line = if let Action::Command { line, .. } = &self.plan.action { line } else { "" };
        let scripts = self.plan.bundle.iter().flat_map(move |bundle| {
            let named = bundle.needs.scripts().filter(move |script| line.contains(script.file_name()));
            named.take(MAX_SCRIPTS).filter_map(|script| bundle.snapshot.read(script, MAX_SCRIPT_BYTES).ok())
        });
        [self.plan.code()]
            .into_iter()
            .chain(scripts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// One that says where a program is installed, and that the command line expands or the output asks for.
    fn missed_variable(&self, result: &RunResult) -> Option<String> {
        let place = pattern!(r"(\$\{?)?\b([A-Z][A-Z0-9_]{0,40}_(?:HOME|ROOT|PREFIX|DIR|PATH))\b(:?[-=])?");
        let line = if let Action::Command { line, .. } = &self.plan.action { line } else { "" };
        let expanded =
            place.captures_iter(line).filter(|found| found.get(1).is_some() && found.get(3).is_none());
        let asks = pattern!(r"(?i)\b(set|unset|unbound|undefined|defined?|export|variable)\b|KeyError");
        let lines = [&result.stderr, &result.stdout]
            .into_iter()
            .flatten()
            .flat_map(|text| text.lines().rev().take(10));
        let asked = lines
            .filter(|line| line.len() < 1000 && asks.is_match(line))
            .flat_map(|line| place.captures_iter(line));
        let mut names = asked.chain(expanded).map(|found| found[2].to_owned());
        names.find(|name| !self.variables.contains(name) && !line.contains(&format!("{name}=")))
    }

    fn variable_hint(&self, name: &str) -> String {
        let start = format!(
            "`{name}` is not set, since a sandbox has none of the user's variables. Set it with `--env`, or in the command line."
        );
        if self.plan.who.is_member() || self.plan.bundle.is_none() {
            return start;
        }
        format!(
            "{start} If it names a program that the user has installed outside /usr, they can let the skill see that with `skillcell approve SKILL --read DIR`."
        )
    }
}
