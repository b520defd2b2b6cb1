//! What holds for a skill holds too when another skill has files of it.

use skillcell_format::Tool;

use super::Denial;
use super::policy::{Subject, Work};
use crate::config::Policy;
use crate::neighbours::Neighbour;
use crate::plan::{Action, Plan};
use crate::records::{Mode, Rules};

/// The neighbours that a run must go without, each with why. A rule that denies one script bars its whole skill.
pub(super) fn barred<'a>(plan: &'a Plan, policy: &Policy, tenant: &Rules) -> Vec<(&'a Neighbour, String)> {
    let why = |Neighbour { skill, barred, .. }: &Neighbour| {
        let is_skill = |key: &str| skill.answers_to(key);
        let verdict = policy.verdict(
            tenant,
            Some(&Subject { origin: skill.origin, is_skill: &is_skill, work: Work::Anything }),
        );
        if verdict.mode == Mode::Deny {
            return Some(format!("the rule `{}` denies it", verdict.rule));
        }
        let forbids = skill.manifest_in(&skill.folder).is_ok_and(|manifest| !manifest.allows(Tool::Run));
        barred.clone().or(forbids.then(|| "its `allowed-tools` list lets no script run".into()))
    };
    plan.neighbours.iter().filter_map(|neighbour| Some((neighbour, why(neighbour)?))).collect()
}

/// For a run that names a file of one of them.
pub(super) fn denial(plan: &Plan, barred: &[(&Neighbour, String)]) -> Option<Denial> {
    let bundle = plan.bundle.as_ref()?;
    let (neighbour, why) = barred.iter().find(|(neighbour, _)| match &plan.action {
        Action::Bundled { script, .. } => neighbour.has(script.as_str()),
        Action::Command { line, .. } => line.contains(&format!("{}/", bundle.path_inside(&neighbour.folder))),
        _ => false,
    })?;
    Some(Denial { reason: format!("It uses the skill `{}`, and {why}.", neighbour.skill.name), hint: None })
}
