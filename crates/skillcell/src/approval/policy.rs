//! Which rule applies to a run. A pure function of the configuration and what is to run.

use crate::config::Policy;
use crate::records::{Mode, Origin, Rules};

/// A skill, as far as rules are concerned.
pub(crate) struct Subject<'a> {
    pub origin: Origin,
    /// Whether the skill part of a rule means this skill.
    pub is_skill: &'a dyn Fn(&str) -> bool,
    pub work: Work<'a>,
}

/// What a run would do, as far as the rules tell kinds of work apart.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    /// A bundled script, with a test of whether the script part of a rule means it.
    Script(&'a dyn Fn(&str) -> bool),
    /// A command or a workspace script, which could start any script of the skill.
    Anything,
    /// Only building environments.
    Nothing,
}

/// The mode that the rules give a run, and the rule that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdict<'a> {
    pub mode: Mode,
    /// The rule's key, or `default`.
    pub rule: &'a str,
}

impl Policy {
    /// `subject` is `None` for a command with no skill. A tenant's rules decide where the operator's say
    /// nothing, and can otherwise only be stricter.
    pub fn verdict<'a>(&'a self, tenant: &'a Rules, subject: Option<&Subject<'_>>) -> Verdict<'a> {
        // Only those who may approve can upload, so a name is a tenant's to trust.
        let own = subject.map(|subject| Subject { origin: Origin::User, ..*subject });
        let tenant = closest(tenant, own.as_ref());
        let user =
            closest(&self.user, subject).or(tenant).unwrap_or(Verdict { mode: Mode::Ask, rule: "default" });
        let projects = self.projects.iter().filter_map(|project| closest(project, subject)).chain(tenant);
        projects.fold(user, |verdict, project| if project.mode > verdict.mode { project } else { verdict })
    }
}

/// Each way to read a rule as a skill and a script. There can be several, as a name can hold a colon too.
pub(super) fn readings(rule: &str) -> impl Iterator<Item = (&str, &str)> {
    rule.match_indices(':').map(|(at, _)| (rule[..at].trim(), rule[at + 1..].trim()))
}

fn closest<'a>(approval: &'a Rules, subject: Option<&Subject<'_>>) -> Option<Verdict<'a>> {
    let rules = || approval.rules.iter().map(|(rule, mode)| Verdict { mode: *mode, rule });
    let named = subject.and_then(|subject| {
        // A project could give its own skill any name, so a name alone allows it nothing.
        let binding =
            || rules().filter(|verdict| verdict.mode != Mode::Allow || subject.origin == Origin::User);
        let for_script = binding().filter(|verdict| {
            readings(verdict.rule).filter(|(skill, _)| (subject.is_skill)(skill)).any(|(_, script)| {
                match subject.work {
                    Work::Script(is_script) => is_script(script),
                    Work::Anything => verdict.mode == Mode::Deny,
                    Work::Nothing => false,
                }
            })
        });
        let for_skill = binding().filter(|verdict| verdict.rule != "*" && (subject.is_skill)(verdict.rule));
        for_script.max_by_key(|verdict| verdict.mode).or_else(|| for_skill.max_by_key(|verdict| verdict.mode))
    });
    let default = approval.default.map(|mode| Verdict { mode, rule: "default" });
    named.or_else(|| rules().find(|verdict| verdict.rule == "*")).or(default)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEYS: [&str; 6] = ["pdf:a.py", "pdf", "*", "pdf:b.py", "other", "other:a.py"];

    fn approval() -> impl Strategy<Value = Rules> {
        let mode = || prop::option::of(prop::sample::select(&[Mode::Allow, Mode::Ask, Mode::Deny][..]));
        (mode(), prop::collection::vec(mode(), KEYS.len())).prop_map(|(default, modes)| Rules {
            default,
            rules: KEYS.iter().zip(modes).filter_map(|(key, mode)| Some((key.to_string(), mode?))).collect(),
        })
    }

    fn mode(user: &Rules, projects: &[Rules], origin: Origin, work: Work<'_>) -> Mode {
        let subject = Subject { origin, is_skill: &|name| name == "pdf", work };
        Policy { user: user.clone(), projects: projects.to_vec() }
            .verdict(&Rules::default(), Some(&subject))
            .mode
    }

    fn first(user: &Rules, keys: &[&str]) -> Mode {
        keys.iter().find_map(|key| user.rules.get(*key).copied()).or(user.default).unwrap_or(Mode::Ask)
    }

    const SCRIPT_A: Work<'static> = Work::Script(&|script| script == "a.py");

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_closest_rule_wins(user in approval()) {
            prop_assert_eq!(mode(&user, &[], Origin::User, SCRIPT_A), first(&user, &KEYS[..3]));
            prop_assert_eq!(Policy { user: user.clone(), projects: vec![] }.verdict(&Rules::default(), None).mode, first(&user, &["*"]));
        }

        #[test]
        fn a_command_is_denied_if_it_could_start_a_denied_script(user in approval()) {
            let denied = ["pdf:a.py", "pdf:b.py"].iter().any(|key| user.rules.get(*key) == Some(&Mode::Deny));
            let expected = if denied { Mode::Deny } else { first(&user, &["pdf", "*"]) };
            prop_assert_eq!(mode(&user, &[], Origin::User, Work::Anything), expected);
        }

        #[test]
        fn a_project_can_deny_but_never_loosen(user in approval(), project in approval()) {
            let alone = mode(&user, &[], Origin::User, SCRIPT_A);
            let together = mode(&user, std::slice::from_ref(&project), Origin::User, SCRIPT_A);
            prop_assert!(together >= alone);
            prop_assert!(together == Mode::Deny || first(&project, &KEYS[..3]) != Mode::Deny);
        }

        #[test]
        fn a_projects_skill_gains_nothing_from_its_name(user in approval()) {
            let found = mode(&user, &[], Origin::Project, SCRIPT_A);
            prop_assert!(found >= mode(&user, &[], Origin::User, SCRIPT_A));
            prop_assert!(found != Mode::Allow || first(&user, &["*"]) == Mode::Allow);
        }
    }
}
