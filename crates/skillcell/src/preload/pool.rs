//! The spares that have sandboxes of their own: when one starts, which run gets it, and when it goes.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::sync::{Mutex as AsyncMutex, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, debug_span};

use super::{Preloaded, Template};
use crate::approval::{Authorized, Authorizer, Footing};
use crate::audit::Audit;
use crate::catalog::Skill;
use crate::config::Config;
use crate::foundation::Foundation;
use crate::principal::Principal;
use crate::records::AuditEventKind;
use crate::sandboxes::Sandboxes;
use crate::skills::Skills;
use crate::task::locked;
use crate::text::new_id;

const MAX_SPARES: usize = 32;
/// While it imports, a spare has a run's limit of memory and not the budget's.
const MAX_LOADING: usize = 2;
/// How often a spare checks that it may go on. A run that takes it is judged anew in any case.
const TICK: Duration = Duration::from_secs(2);

/// The spares of one process. Dropping it ends them.
pub(crate) struct Spares {
    services: Arc<Services>,
    /// The oldest first.
    slots: Arc<Mutex<Vec<Slot>>>,
}

/// The parts of the library that a spare uses.
struct Services {
    config: Arc<Config>,
    sandboxes: Arc<Sandboxes>,
    audit: Audit,
    skills: Arc<Skills>,
    authorizer: Arc<Authorizer>,
    /// A permit for each spare that is importing.
    loading: Semaphore,
}

/// A spare that is wanted, with what it rests on.
pub(crate) struct Wish {
    template: Arc<Template>,
    who: Principal,
    skill: Skill,
    digest: String,
    footing: Arc<Footing>,
}

/// The place of one spare, from when it is wished for until it is taken or goes.
struct Slot {
    id: String,
    tenant: String,
    template: Arc<Template>,
    state: State,
    /// It is locked while the spare is importing, so a run that takes it waits for that.
    spare: Arc<AsyncMutex<Option<Preloaded>>>,
    _life: AbortOnDropHandle<()>,
}

/// How far a spare has come.
enum State {
    Starting,
    Ready {
        bytes: u64,
        modules: Vec<String>,
    },
    /// It is remembered until it would have expired, so that no later run tries the same.
    Unfit,
}

impl Wish {
    /// For a spare like this run. Only a standing approval lets package code run unasked, and no spare gets a secret.
    pub fn after(authorized: &Authorized<'_>, template: Template) -> Option<Self> {
        let (plan, access) = (authorized.plan(), authorized.access());
        let bundle = plan.bundle.as_ref()?;
        (authorized.is_standing && access.secrets.is_empty()).then(|| Self {
            template: template.into(),
            who: plan.who.clone(),
            skill: bundle.skill.clone(),
            digest: bundle.snapshot.digest.to_string(),
            footing: authorized.footing().into(),
        })
    }
}

impl Slot {
    fn bytes(&self) -> u64 {
        if let State::Ready { bytes, .. } = self.state { bytes } else { 0 }
    }

    /// How well it would serve a script with this text: a spare for that very script best, and then the largest.
    fn fit(&self, tenant: &str, wanted: &Template, code: &impl Fn() -> String) -> Option<(bool, u64)> {
        if self.tenant != tenant || !self.template.has_sandbox_of(wanted) {
            return None;
        }
        match &self.state {
            State::Unfit => None,
            _ if self.template.script == wanted.script => Some((true, 0)),
            State::Ready { bytes, modules } => {
                let code = code();
                modules.iter().all(|module| code.contains(module)).then_some((false, *bytes))
            }
            State::Starting => None,
        }
    }
}

impl Spares {
    pub fn new(foundation: &Foundation, skills: Arc<Skills>, authorizer: Arc<Authorizer>) -> Self {
        let (Foundation { config, sandboxes, .. }, audit) = (foundation.clone(), Audit::new(foundation));
        let loading = Semaphore::new(MAX_LOADING);
        Self {
            services: Services { config, sandboxes, audit, skills, authorizer, loading }.into(),
            slots: Arc::default(),
        }
    }

    pub fn are_possible(&self, who: &Principal) -> bool {
        self.services.budget(who).1 > 0
            && self.services.sandboxes.backend().is_ok_and(|backend| backend.has_spares(false))
    }

    /// Starts one after the `pause`, unless the machine `is_busy` then, or there is one like it.
    pub fn start(&self, wish: Wish, pause: Duration, is_busy: impl FnOnce() -> bool + Send + 'static) {
        // The run that wished for it may have been the first to find that this machine has no namespaces.
        if !self.are_possible(&wish.who) {
            return;
        }
        let (tenant, mut slots) = (wish.who.tenant_name().to_owned(), locked(&self.slots));
        if slots.iter().any(|slot| slot.tenant == tenant && slot.template == wish.template) {
            return;
        }
        slots.retain(|slot| slot.tenant != tenant || !slot.template.is_outdated_by(&wish.template));
        if slots.len() >= MAX_SPARES {
            let count = |tenant: &str| slots.iter().filter(|slot| slot.tenant == tenant).count();
            let oldest_of_most = (0..slots.len()).rev().max_by_key(|at| count(&slots[*at].tenant));
            slots.remove(oldest_of_most.unwrap_or_default());
        }
        let (id, template, spare) = (new_id("spare"), wish.template.clone(), Arc::default());
        let life = Life {
            services: self.services.clone(),
            slots: Arc::downgrade(&self.slots),
            id: id.clone(),
            wish,
        };
        let task =
            life.live(Arc::clone(&spare), pause, is_busy).instrument(debug_span!(parent: None, "spare", id));
        slots.push(Slot {
            id,
            tenant,
            template,
            state: State::Starting,
            spare,
            _life: AbortOnDropHandle::new(tokio::spawn(task)),
        });
    }

    /// The spare that suits this run best, with its id. `code` gives the script's text.
    pub async fn take(
        &self,
        who: &Principal,
        wanted: &Template,
        code: impl Fn() -> String,
    ) -> Option<(String, Preloaded)> {
        let slot = {
            let mut slots = locked(&self.slots);
            let fits = slots
                .iter()
                .enumerate()
                .filter_map(|(at, slot)| Some((slot.fit(who.tenant_name(), wanted, &code)?, at)));
            let (_, best) = fits.max()?;
            slots.remove(best)
        };
        let spare = slot.spare.lock().await.take()?;
        Some((slot.id, spare))
    }
}

impl Services {
    /// The bytes that all spares may hold, and those of this principal's tenant.
    fn budget(&self, who: &Principal) -> (u64, u64) {
        let all = self.config.limits.spare_memory_mib;
        let own = who.tenant().map_or(all, |tenant| tenant.quotas.spare_memory_mib.min(all));
        (u64::from(all) << 20, u64::from(own) << 20)
    }
}

/// What goes on for one slot.
struct Life {
    services: Arc<Services>,
    slots: Weak<Mutex<Vec<Slot>>>,
    id: String,
    wish: Wish,
}

impl Life {
    async fn live(
        self,
        spare: Arc<AsyncMutex<Option<Preloaded>>>,
        pause: Duration,
        is_busy: impl FnOnce() -> bool,
    ) {
        tokio::time::sleep(pause).await;
        let (started, lifetime) =
            (Instant::now(), Duration::from_secs(self.services.config.limits.spare_idle_seconds.into()));
        if !is_busy() && self.load(&spare).await.is_some() {
            while started.elapsed() < lifetime {
                tokio::time::sleep(TICK.min(lifetime)).await;
                if !self.may_go_on().await || !is_current(&spare).await {
                    break;
                }
            }
        }
        if let Some(slots) = self.slots.upgrade() {
            locked(&slots).retain(|slot| slot.id != self.id);
        }
    }

    /// `None` if it was not tried. No package code runs before the start is in the audit trail.
    async fn load(&self, spare: &AsyncMutex<Option<Preloaded>>) -> Option<()> {
        let (Services { audit, sandboxes, loading, .. }, Wish { template, who, skill, digest, .. }) =
            (&*self.services, &self.wish);
        let _turn = loading.try_acquire().ok()?;
        let event = json!({
            "spare_id": self.id, "skill_name": skill.name, "skill_id": skill.id, "digest": digest, "script": template.script,
        });
        if !self.may_go_on().await {
            return None;
        }
        let mut place = spare.lock().await;
        audit.record(who, AuditEventKind::SpareStarted, [event]).await.ok()?;
        let mut state = State::Unfit;
        if let Some(mut ready) = Preloaded::start(sandboxes.backend().ok()?, template).await
            && let Some(bytes) =
                ready.spare.rest().await.filter(|bytes| *bytes <= self.services.budget(who).1)
        {
            state = State::Ready { bytes, modules: ready.modules.clone() };
            *place = Some(ready);
        }
        debug!(is_ready = place.is_some(), "a spare has loaded");
        self.settle(state);
        Some(())
    }

    /// Notes how it has turned out, and ends the oldest spares until the tenant's and then all are within their budgets.
    fn settle(&self, state: State) {
        let Some(slots) = self.slots.upgrade() else { return };
        let (mut slots, tenant, (all, own)) =
            (locked(&slots), self.wish.who.tenant_name(), self.services.budget(&self.wish.who));
        if let Some(slot) = slots.iter_mut().find(|slot| slot.id == self.id) {
            slot.state = state;
        }
        for (most, only) in [(own, Some(tenant)), (all, None)] {
            let counts = |slot: &Slot| slot.bytes() > 0 && only.is_none_or(|tenant| slot.tenant == tenant);
            while slots.iter().filter(|slot| counts(slot)).map(Slot::bytes).sum::<u64>() > most
                && let Some(oldest) = slots.iter().position(counts)
            {
                slots.remove(oldest);
            }
        }
    }

    /// Whether its skill is unchanged and still allowed.
    async fn may_go_on(&self) -> bool {
        let (Services { skills, authorizer, .. }, Wish { who, skill, digest, footing, .. }) =
            (&*self.services, &self.wish);
        let copier = skills.clone();
        let Ok((snapshot, _)) = skills.with_skill(who, &skill.id, move |skill| copier.snapshot(skill)).await
        else {
            return false;
        };
        let (footings, config) = ([footing.clone()], authorizer.current_config());
        snapshot.digest.as_str() == digest
            && matches!(
                authorizer.check_lasting(who, Some((skill, &snapshot)), &footings, config.as_ref()).await,
                Ok(None)
            )
    }
}

/// One that is out of date is taken out at once, since it would not say so a second time.
async fn is_current(spare: &AsyncMutex<Option<Preloaded>>) -> bool {
    spare.lock().await.take_if(|spare| !spare.mounted.is_current()).is_none()
}
