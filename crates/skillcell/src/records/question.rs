//! A request in words for a person. All of it is safe to print.

use std::fmt;

use skillcell_format::printable_line;

use super::{ApprovalRequest, ChangesSinceGrant, GrantTerms, ListedPackage};
use crate::text::{quote, some_of};

/// The most characters in a line of a brief, and in a command in a list.
const BRIEF_WIDTH: usize = 120;

/// As a shell would take it.
pub(crate) fn command_line(runner: &Option<String>, script: &Option<String>, args: &[String]) -> String {
    Vec::from_iter(runner.iter().chain(script).chain(args).map(|word| quote(word))).join(" ")
}

pub(crate) fn shortened(line: &str) -> String {
    if line.chars().nth(BRIEF_WIDTH).is_some() { format!("{line:.BRIEF_WIDTH$}…") } else { line.into() }
}

/// In the largest unit that gives a whole number.
fn span(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / length, if seconds == length { "" } else { "s" })
}

impl ApprovalRequest {
    /// Who and what [`Answer::Always`](super::Answer::Always) would allow, in plain words that are safe to print.
    pub fn grant_covers(&self) -> String {
        self.covers(&GrantTerms::default(), false)
    }

    pub(crate) fn covers(&self, terms: &GrantTerms, is_anywhere: bool) -> String {
        let who = match (&terms.user, &self.user) {
            (Some(user), _) => user,
            (None, Some(_)) => "every user of this tenant",
            (None, None) => "you and your agents",
        };
        let (what, end) = match self.skill_name {
            Some(_) => ("any command with this skill", "the skill changes or the grant is revoked"),
            None => ("any command without a skill", "the grant is revoked"),
        };
        let place = match (self.skill_name.is_some(), &self.workspace) {
            _ if is_anywhere => "in every folder".into(),
            (true, Some(folder)) => format!("in {folder} and in managed workspaces"),
            (true, None) => "in managed workspaces".into(),
            (false, Some(folder)) => format!("in {folder}"),
            (false, None) => "in this run's session, or in any new session if the run names none".into(),
        };
        let time = terms.seconds.map(|seconds| format!("for {}, or ", span(seconds))).unwrap_or_default();
        printable_line(&format!("A grant lets {who} run {what}, not only this one, with no further question. It holds {place}, {time}until {end}.")).into()
    }

    /// The whole question for a person, safe to print.
    pub fn question(&self) -> String {
        format!("{}\n{self}{}", self.heading(), self.grant_covers())
    }

    pub(crate) fn heading(&self) -> String {
        if self.blocked_hosts.is_empty() {
            return "skillcell asks for approval:".into();
        }
        let hosts = self.blocked_hosts.join(", ");
        format!(
            "The run was kept from {}. If you allow that, it runs again from the start:",
            printable_line(&hosts)
        )
    }

    pub(crate) fn command(&self) -> String {
        command_line(&self.runner, &self.script_name, &self.args)
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| *changes != ChangesSinceGrant::default())
    }

    /// The command, what it installs and what it reaches, in three short lines that are safe to print.
    pub(crate) fn brief(&self) -> String {
        let skill = self.skill_name.as_ref().map_or("No skill".into(), |name| format!("Skill {name:.30}"));
        let verb = if self.blocked_hosts.is_empty() { "runs" } else { "runs again" };
        let changed = if self.is_changed() { " (changed since its grant)" } else { "" };
        let mut hosts = self.hosts.clone();
        hosts.sort_by_key(|host| !self.blocked_hosts.contains(host));
        let mut reach =
            vec![format!("Network: {}", if hosts.is_empty() { "none".into() } else { some_of(&hosts, 3) })];
        if !self.secrets.is_empty() {
            reach.push(format!("Secrets: {}", some_of(&self.secrets, 2)));
        }
        reach.extend(self.local_access.union(&self.offer).in_words());
        let installs = if self.packages.is_empty() { "nothing".into() } else { some_of(&self.packages, 4) };
        let lines = [
            format!("{skill}{changed} {verb}: {}", self.command()),
            format!("Installs: {installs}"),
            reach.join("; "),
        ];
        lines.map(|line| shortened(&printable_line(&line))).join("\n")
    }

    /// What it runs, and what has changed since a person last looked.
    fn rows_on_code(&self) -> Vec<Row> {
        let mut rows = vec![
            ("Skill", self.skill_name.clone().unwrap_or("none".into())),
            ("Runs", self.command()),
            ("Input", self.stdin.clone().unwrap_or_default()),
            ("Asked by", self.user.clone().unwrap_or_default()),
        ];
        if let Some(ChangesSinceGrant { added, modified, removed, .. }) = &self.changes {
            let kinds = [("  modified", modified), ("  added", added), ("  removed", removed)];
            let is_same = kinds.iter().all(|(_, paths)| paths.is_empty());
            rows.push((
                "Changes",
                if is_same { "none since the last grant" } else { "since the last grant:" }.into(),
            ));
            rows.extend(kinds.map(|(label, paths)| (label, some_of(paths, 20))));
        }
        rows
    }

    /// What it can reach, and what it installs.
    fn rows_on_access(&self) -> Vec<Row> {
        let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
        let packages = ListedPackage::all_in(self);
        let list = |is_wanted: fn(&ListedPackage) -> bool| {
            Vec::from_iter(packages.iter().filter(|package| is_wanted(package)).map(ToString::to_string))
                .join(", ")
        };
        let workspace =
            self.runner.as_ref().map(|_| self.workspace.as_deref().unwrap_or("a managed workspace"));
        vec![
            ("Network", or_none(self.hosts.join(", "))),
            ("Secrets", self.secrets.join(", ")),
            ("May write", workspace.unwrap_or_default().into()),
            ("May read", self.inputs.join(", ")),
            ("Also has", self.local_access.in_words().join(", ")),
            ("With a grant", self.offer.in_words().join(", ")),
            ("Packages", or_none(list(|package| package.is_needed_now && !package.is_program))),
            ("Programs", list(|package| package.is_needed_now && package.is_program)),
            ("If needed", list(|package| !package.is_needed_now)),
        ]
    }

    fn rows_on_details(&self) -> Vec<Row> {
        vec![
            ("From", self.skill_path.clone().unwrap_or_default()),
            ("With", some_of(&self.outside, 8)),
            ("Starts in", self.work_dir.clone().unwrap_or_default()),
            ("Variables", self.variables.join(", ")),
            (
                "Time limit",
                self.runner.as_ref().map(|_| format!("{} s", self.timeout_seconds)).unwrap_or_default(),
            ),
        ]
    }
}

/// A label and its text. One with no text is left out.
type Row = (&'static str, String);

impl fmt::Display for ApprovalRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notes = self.notes.iter().map(|note| ("Note", note.clone())).collect();
        let rows = [self.rows_on_code(), self.rows_on_access(), notes, self.rows_on_details()].concat();
        let mut shown = rows.iter().filter(|(_, text)| !text.is_empty());
        shown.try_for_each(|(label, text)| writeln!(out, "  {label:<12} {}", printable_line(text)))
    }
}
