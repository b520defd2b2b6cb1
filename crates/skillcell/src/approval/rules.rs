//! Applies the configured rules to a plan.

use skillcell_format::{Lookup, RelPath};

use super::policy::{Subject, Work, readings};
use crate::bundle::Bundle;
use crate::config::Policy;
use crate::plan::{Action, Plan};
use crate::records::{Mode, Rules};

/// A rule means the file that its path would run, however either is spelled. A bare file name that leads
/// nowhere means any script of that name, since ignoring it would drop a restriction.
fn names(bundle: &Bundle, named: &str, script: &RelPath) -> bool {
    match RelPath::new(named).map(|path| bundle.snapshot.tree.find(&path)) {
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
            && !bundle.snapshot.tree.files().any(|(file, _)| names(bundle, named, file))
    };
    rules
        .filter(|rule| readings(rule).any(is_idle))
        .map(|rule| format!("The rule `{rule}` names no file of this skill."))
        .collect()
}

/// The mode of the closest rule, and that rule's key.
pub(super) fn ruling(plan: &Plan, policy: &Policy, tenant: &Rules) -> (Mode, String) {
    let verdict = match &plan.bundle {
        None => policy.verdict(tenant, None),
        Some(bundle) => {
            let is_script = |named: &str| matches!(&plan.action, Action::Bundled { script, .. } if names(bundle, named, script));
            let work = match plan.action {
                Action::Bundled { .. } => Work::Script(&is_script),
                Action::Prepare => Work::Nothing,
                _ => Work::Anything,
            };
            let is_skill = |key: &str| bundle.skill.answers_to(key);
            policy.verdict(tenant, Some(&Subject { origin: bundle.skill.origin, is_skill: &is_skill, work }))
        }
    };
    (verdict.mode, verdict.rule.to_owned())
}
