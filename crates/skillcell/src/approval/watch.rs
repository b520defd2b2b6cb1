//! Whether a run that was authorized still is. It may wait or go on for long, and anyone who may approve can change
//! their mind meanwhile, in any process or on any replica.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde::Deserialize;
use skillcell_format::fold;

use super::{Authorized, Authorizer, grant, ruling};
use crate::config::Config;
use crate::error::Result;
use crate::plan::Plan;
use crate::records::Mode;

/// How often a run looks at its authorization again.
const INTERVAL: Duration = Duration::from_millis(500);

/// What a run's authorization rests on.
pub(super) struct Footing {
    /// Only a rule allowed it.
    by_rule: bool,
    had_grant: bool,
    /// Revocations up to this event of the audit trail do not concern it.
    last_event: AtomicI64,
}

/// Why a run is no longer authorized.
pub(crate) enum Withdrawal {
    Revoked,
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
}

impl Revocation {
    fn concerns(&self, plan: &Plan) -> bool {
        match (&self.skill_name, &plan.bundle) {
            (Some(name), Some(bundle)) => fold(name) == fold(&bundle.skill.name) || *name == bundle.skill.id,
            (name, bundle) => name.is_none() && bundle.is_none(),
        }
    }
}

impl Footing {
    pub(super) fn new(by_rule: bool, had_grant: bool, last_event: i64) -> Self {
        Self { by_rule, had_grant, last_event: last_event.into() }
    }
}

impl Authorizer {
    /// Why the run is no longer authorized, if that is so.
    pub async fn check_withdrawal(
        &self,
        Authorized { plan, footing, .. }: &Authorized<'_>,
    ) -> Result<Option<Withdrawal>> {
        if self.is_revoked(plan, footing).await? {
            return Ok(Some(Withdrawal::Revoked));
        }
        let tenant = self.tenant_policy(&plan.who).await?;
        if !tenant.is_enabled() {
            return Ok(Some(Withdrawal::TenantSwitchedOff));
        }
        // A file that is being edited may not be readable. The rules that were read at the start then hold.
        let edited = self.current_config();
        for config in [&*self.config].into_iter().chain(&edited) {
            if plan.bundle.as_ref().is_some_and(|bundle| !bundle.skill.is_enabled(config)) {
                return Ok(Some(Withdrawal::SkillSwitchedOff));
            }
            if let (Mode::Deny, rule) = ruling(plan, &config.policy, &tenant.approval()) {
                return Ok(Some(Withdrawal::Denied(rule)));
            }
        }
        let is_allowed = || ruling(plan, &self.config.policy, &tenant.approval()).0 == Mode::Allow;
        Ok((footing.by_rule && !is_allowed()).then_some(Withdrawal::NoLongerAllowed))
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
    async fn is_revoked(&self, plan: &Plan, footing: &Footing) -> Result<bool> {
        let store = self.store.of(&plan.who);
        let (events, last) = store.revocations_after(footing.last_event.load(Ordering::Relaxed)).await?;
        let concerns_it =
            |event: &String| serde_json::from_str(event).is_ok_and(|event: Revocation| event.concerns(plan));
        if events.iter().any(concerns_it) {
            return Ok(true);
        }
        footing.last_event.store(last, Ordering::Relaxed);
        Ok(footing.had_grant && grant::in_force(&store, plan).await?.is_empty())
    }

    fn current_config(&self) -> Option<Config> {
        let path = &self.config.path;
        Config::load(&self.host, path.exists().then_some(path), None).ok()
    }
}
