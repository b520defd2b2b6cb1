//! Whether a run that was authorized still is. It may wait or go on for long, and anyone who may approve can change
//! their mind meanwhile, in any process or on any replica.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillcell_format::fold;

use super::grant::given_by;
use super::subject::Started;
use super::{Authorized, Authorizer, grant, ruling};
use crate::catalog::Skill;
use crate::config::Config;
use crate::error::Result;
use crate::plan::Plan;
use crate::principal::Principal;
use crate::records::{Access, GrantScope, Mode};
use crate::snapshot::Snapshot;
use crate::store::GrantRow;

/// How often a run looks at its authorization again.
const INTERVAL: Duration = Duration::from_millis(500);

/// What a run's authorization rests on. A cell keeps it for the processes that the run leaves.
#[derive(Serialize, Deserialize)]
pub(crate) struct Footing {
    pub(super) basis: Basis,
    /// Revocations up to this event of the audit trail do not concern it.
    last_event: AtomicI64,
}

/// The part of a footing that stays the same.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Basis {
    /// Only a rule allowed it.
    pub by_rule: bool,
    pub had_grant: bool,
    /// What its grants gave, if one of them is for a time.
    #[serde(default)]
    timed: Option<Access>,
    /// Its skill's name and id.
    skill: Option<(String, String)>,
    started: Started,
    /// How its grants are looked up.
    lookup: (String, Option<GrantScope>),
}

/// Why a run is no longer authorized.
pub(crate) enum Withdrawal {
    Revoked,
    Expired,
    /// By this rule.
    Denied(String),
    NoLongerAllowed,
    SkillSwitchedOff,
    TenantSwitchedOff,
}

impl fmt::Display for Withdrawal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Revoked => write!(out, "Its approval was revoked."),
            Self::Expired => write!(out, "Its grant has expired."),
            Self::Denied(rule) => write!(out, "The rule `{rule}` now denies it."),
            Self::NoLongerAllowed => write!(out, "No rule allows it any longer."),
            Self::SkillSwitchedOff => write!(out, "The skill was switched off."),
            Self::TenantSwitchedOff => write!(out, "The tenant's scripts were switched off."),
        }
    }
}

/// The part of a `revoked` event that says whose grants went.
#[derive(Deserialize)]
struct Revocation {
    /// `None` for commands with no skill.
    skill_name: Option<String>,
    /// `None` for every user.
    user: Option<String>,
    #[serde(default)]
    grants: Vec<serde::de::IgnoredAny>,
}

impl Revocation {
    fn concerns(&self, who: &Principal, basis: &Basis) -> bool {
        if self.user.is_some() && (self.user.as_deref() != who.user() || self.grants.is_empty()) {
            return false;
        }
        match (&self.skill_name, &basis.skill) {
            (Some(revoked), Some((name, id))) => fold(revoked) == fold(name) || revoked == id,
            (revoked, skill) => revoked.is_none() && skill.is_none(),
        }
    }
}

impl Footing {
    pub(super) fn new(plan: &Plan, by_rule: bool, grants: &[GrantRow], last_event: i64) -> Self {
        let skill = plan.skill().map(|(skill, _)| (skill.name.clone(), skill.id.clone()));
        let timed = grants.iter().any(|grant| grant.expires_at.is_some()).then(|| given_by(grants));
        let basis = Basis {
            by_rule,
            had_grant: !grants.is_empty(),
            timed,
            skill,
            started: plan.started(),
            lookup: grant::lookup_of(plan),
        };
        Self { basis, last_event: last_event.into() }
    }

    /// Whether the two would give way together.
    pub fn is_like(&self, other: &Self) -> bool {
        self.basis == other.basis
    }
}

impl Clone for Footing {
    fn clone(&self) -> Self {
        Self { basis: self.basis.clone(), last_event: self.last_event.load(Ordering::Relaxed).into() }
    }
}

impl Authorizer {
    /// Why the run is no longer authorized, if that is so.
    pub async fn check_withdrawal(
        &self,
        Authorized { plan, footing, .. }: &Authorized<'_>,
    ) -> Result<Option<Withdrawal>> {
        // A file that is being edited may not be readable. The rules that were read at the start then hold.
        let edited = self.current_config();
        self.check(
            &plan.who,
            plan.skill(),
            &[footing],
            &Vec::from_iter([&*self.config].into_iter().chain(&edited)),
        )
        .await
    }

    /// The same for what runs have left in a cell. That may be older than a rule, so only the file as it is now counts.
    pub async fn check_lasting(
        &self,
        who: &Principal,
        skill: Option<(&Skill, &Snapshot)>,
        footings: &[Arc<Footing>],
        edited: Option<&Config>,
    ) -> Result<Option<Withdrawal>> {
        let footings = Vec::from_iter(footings.iter().map(Arc::as_ref));
        self.check(who, skill, &footings, &[edited.unwrap_or(&self.config)]).await
    }

    /// Any of `configs` can deny. A rule that allows must be in the first.
    async fn check(
        &self,
        who: &Principal,
        skill: Option<(&Skill, &Snapshot)>,
        footings: &[&Footing],
        configs: &[&Config],
    ) -> Result<Option<Withdrawal>> {
        for footing in footings {
            if let Some(revoked) = self.check_revocation(who, footing).await? {
                return Ok(Some(revoked));
            }
            if let Some(lost) = self.check_grants(who, &footing.basis).await? {
                return Ok(Some(lost));
            }
        }
        let tenant = self.tenant_policy(who).await?;
        if !tenant.is_enabled() {
            return Ok(Some(Withdrawal::TenantSwitchedOff));
        }
        let rule_on = |footing: &Footing, config: &Config| {
            ruling(skill, &footing.basis.started, &config.policy, &tenant.approval())
        };
        for config in configs {
            if skill.is_some_and(|(skill, _)| !skill.is_enabled(config)) {
                return Ok(Some(Withdrawal::SkillSwitchedOff));
            }
            if let Some((_, rule)) =
                footings.iter().map(|footing| rule_on(footing, config)).find(|(mode, _)| *mode == Mode::Deny)
            {
                return Ok(Some(Withdrawal::Denied(rule)));
            }
        }
        let has_lost_rule =
            |footing: &&Footing| footing.basis.by_rule && rule_on(footing, configs[0]).0 != Mode::Allow;
        Ok(footings.iter().any(has_lost_rule).then_some(Withdrawal::NoLongerAllowed))
    }

    /// Returns with the reason once the run is no longer authorized. An outage of the store ends no run.
    pub async fn wait_for_withdrawal(&self, authorized: &Authorized<'_>) -> Withdrawal {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Ok(Some(reason)) = self.check_withdrawal(authorized).await {
                return reason;
            }
        }
    }

    /// The events show a revocation that a new grant has followed, or that found no grant to remove.
    pub async fn check_revocation(&self, who: &Principal, footing: &Footing) -> Result<Option<Withdrawal>> {
        let (events, last) =
            self.store.of(who).revocations_after(footing.last_event.load(Ordering::Relaxed)).await?;
        let concerns_it = |event: &String| {
            serde_json::from_str(event).is_ok_and(|event: Revocation| event.concerns(who, &footing.basis))
        };
        if events.iter().any(concerns_it) {
            return Ok(Some(Withdrawal::Revoked));
        }
        footing.last_event.store(last, Ordering::Relaxed);
        Ok(None)
    }

    /// A grant that expires ends nothing for which another grant stands in.
    async fn check_grants(&self, who: &Principal, basis: &Basis) -> Result<Option<Withdrawal>> {
        if !basis.had_grant {
            return Ok(None);
        }
        let (digest, scope) = basis.lookup.clone();
        let grants = self.store.of(who).grants_for(digest, scope).await?;
        Ok(match &basis.timed {
            Some(had) if grants.is_empty() || had.without(&given_by(&grants)) != Access::default() => {
                Some(Withdrawal::Expired)
            }
            _ => grants.is_empty().then_some(Withdrawal::Revoked),
        })
    }

    /// `None` if the file cannot be read now.
    pub fn current_config(&self) -> Option<Config> {
        let path = &self.config.path;
        Config::load(&self.host, path.exists().then_some(path), None).ok()
    }
}
