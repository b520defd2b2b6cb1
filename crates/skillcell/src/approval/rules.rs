//! Applies the configured rules to a plan.

use skillcell_format::{Lookup, RelPath};

use super::policy::{Subject, Work, readings};
use super::subject::Started;
use crate::bundle::Bundle;
use crate::catalog::Skill;
use crate::config::Policy;
use crate::records::{Mode, Rules};
use crate::snapshot::Snapshot;

/// A rule means the file that its path would run, however either is spelled. A bare file name that leads
/// nowhere means any script of that name, since ignoring it would drop a restriction.
fn names(snapshot: &Snapshot, named: &str, script: &RelPath) -> bool {
    match RelPath::new(named).map(|path| snapshot.tree.find(&path)) {
        Ok(Lookup::File(file)) => file == *script,
        Ok(Lookup::Missing) => script.file_name() == named,
        _ => false,
    }
}

/// A note for each rule about a script that the skill does not have, which may be a typing mistake.
pub(crate) fn idle_rules(bundle: &Bundle, policy: &Policy) -> Vec<String> {
    let rules = policy.projects.iter().chain([&policy.user]).flat_map(|approval| approval.rules.keys());
    let is_idle = |(skill, named): (&str, &str)| {
        bundle.skill.answers_to(skill)
            && !bundle.snapshot.tree.files().any(|(file, _)| names(&bundle.snapshot, named, file))
    };
    rules
        .filter(|rule| readings(rule).any(is_idle))
        .map(|rule| format!("The rule `{rule}` names no file of this skill."))
        .collect()
}

/// The mode of the closest rule, and that rule's key.
pub(super) fn ruling(
    skill: Option<(&Skill, &Snapshot)>,
    started: &Started,
    policy: &Policy,
    tenant: &Rules,
) -> (Mode, String) {
    let verdict = match skill {
        None => policy.verdict(tenant, None),
        Some((skill, snapshot)) => {
            let is_script =
                |named: &str| matches!(started, Started::Script(script) if names(snapshot, named, script));
            let work = match started {
                Started::Script(_) => Work::Script(&is_script),
                Started::Nothing => Work::Nothing,
                Started::Anything => Work::Anything,
            };
            let is_skill = |key: &str| skill.answers_to(key);
            policy.verdict(tenant, Some(&Subject { origin: skill.origin, is_skill: &is_skill, work }))
        }
    };
    (verdict.mode, verdict.rule.to_owned())
}
