//! Decides whether a run may go ahead, and keeps the grants and pending requests that the decision rests on.

mod grant;
mod neighbours;
mod pending;
mod policy;
mod question;
mod review;
mod rules;
mod subject;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use skillcell_format::{FileIndex, Tool};

pub use self::question::{Next, Question, ask_until_settled};
pub(crate) use self::rules::idle_rules;
use self::rules::ruling;
pub(crate) use self::subject::standing_grant;
pub(crate) use self::watch::{Footing, Withdrawal};
use crate::audit::Audit;
use crate::cache::Cache;
use crate::catalog::Skill;
use crate::config::Config;
use crate::error::Result;
use crate::foundation::Foundation;
use crate::host::Host;
use crate::needs::{Demand, ProgramSpec, Selection};
use crate::neighbours::Neighbour;
use crate::plan::{Plan, Planner};
use crate::principal::Principal;
use crate::records::{
    Access, Answer, ApprovalRequest, Approver, AuditEventKind, ChangesSinceGrant, GrantTerms, LocalAccess,
    Mode, TenantPolicy, programs_among,
};
use crate::secret::Vault;
use crate::skills::Skills;
use crate::store::{NewRequest, Store};

const KEEP_RISK: &str = "With a lasting approval, its processes go on after the run. They cannot change a protected path, but one that waits for it can read a `.env` in the moment when you make or replace it.";

/// Decides on runs, and keeps the grants and the pending requests.
pub(crate) struct Authorizer {
    host: Arc<Host>,
    config: Arc<Config>,
    store: Store,
    cache: Cache,
    audit: Audit,
    skills: Arc<Skills>,
    vault: Arc<Vault>,
    planner: Arc<Planner>,
}

/// A plan that may be executed. Only this module can make one, so no front end can skip approval.
pub(crate) struct Authorized<'a> {
    plan: &'a Plan,
    access: Access,
    /// The part of that which only a grant for one user or for a time gives.
    limited: Access,
    /// The packages and programs that have been approved; `None` if all that the plan has are.
    packages: Option<BTreeSet<String>>,
    footing: Footing,
    /// The neighbours that it goes without, each with why.
    pub barred: Vec<(&'a Neighbour, String)>,
    /// Whether a grant or a rule gives it all its access, so that what it starts may outlast it.
    pub is_standing: bool,
    /// What allows it, in words.
    pub basis: String,
}

impl<'a> Authorized<'a> {
    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    /// The hosts, secrets, ports and folders that the run gets.
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn footing(&self) -> Footing {
        self.footing.clone()
    }

    /// What the run gets, and the implied packages that have not been approved. With any such, it gets none that is implied.
    pub fn selections(&self) -> (&'a [Selection], Vec<String>) {
        let Some(approved) = self.packages.as_ref().filter(|_| !self.plan.without_implied.is_empty()) else {
            return (&self.plan.selections, Vec::new());
        };
        // A project that adds no package could still change the versions, the indexes or the Python that were approved.
        let added = &self.plan.packages() - &self.plan.listed_packages();
        let withheld = Vec::from_iter(&added - approved);
        (
            if withheld.is_empty() && !added.is_empty() {
                &self.plan.selections
            } else {
                &self.plan.without_implied
            },
            withheld,
        )
    }

    /// Takes the programs that have not been approved out of a selection, and returns those that the run may miss.
    pub fn withhold_programs(&self, selection: &mut Selection) -> Vec<ProgramSpec> {
        let Some(approved) = self.packages.as_ref().map(programs_among) else { return Vec::new() };
        let is_approved = |program: &ProgramSpec| approved.iter().any(|other| program.is_covered_by(other));
        let (kept, withheld): (BTreeMap<_, _>, _) = std::mem::take(&mut selection.programs.provided)
            .into_iter()
            .partition(|(program, _)| is_approved(program));
        selection.programs.provided = kept;
        withheld
            .into_iter()
            .filter(|(_, demand)| *demand > Demand::Spare)
            .map(|(program, _)| program)
            .collect()
    }
}

/// What comes of asking whether a plan may be executed.
pub(crate) enum Decision<'a> {
    Authorized(Box<Authorized<'a>>),
    /// With what the request would newly open.
    Pending(Asking, Access),
    Denied(Denial),
}

/// A request that has been stored.
pub(crate) struct Asking {
    pub id: String,
    /// The reason, if a person has just declined the same one.
    pub refusal: Option<String>,
}

/// Why a run is refused, and who can change that.
pub(crate) struct Denial {
    pub reason: String,
    pub hint: Option<String>,
}

/// Who answers if no rule or grant does.
pub(crate) enum Asked<'a> {
    Nobody,
    /// The caller has said yes beforehand, and so without seeing any host or secret.
    Yes,
    Approver(&'a dyn Approver),
}

/// What the grants and the configuration give a plan, before anybody is asked.
struct Held<'a> {
    plan: &'a Plan,
    access: Access,
    /// The part of that which only a grant for one user or for a time gives.
    limited: Access,
    /// Whether a grant covers the run and all of its packages.
    is_covered: bool,
    packages: BTreeSet<String>,
    footing: Footing,
    barred: Vec<(&'a Neighbour, String)>,
}

impl<'a> Held<'a> {
    /// Lets the run go ahead, with `more` than is held and with all of its packages and programs.
    fn authorize(self, more: &Access, basis: String) -> Decision<'a> {
        self.authorize_with(more, None, basis)
    }

    /// The same, with only those that are held and those that a person has `seen`.
    fn authorize_with(self, more: &Access, seen: Option<BTreeSet<String>>, basis: String) -> Decision<'a> {
        let Self { plan, access, limited, footing, packages, barred, .. } = self;
        let is_standing =
            (footing.basis.by_rule || footing.basis.had_grant) && more.without(&access) == Access::default();
        let mut access = access.union(more);
        access.hosts.retain(|host| plan.who.may_grant(host));
        if plan.who.is_member() {
            access.local = LocalAccess::default();
        }
        Decision::Authorized(Box::new(Authorized {
            plan,
            access: access.union(&plan.configured_access()),
            limited,
            packages: seen.map(|seen| &seen | &packages),
            footing,
            barred,
            is_standing,
            basis,
        }))
    }
}

impl Authorizer {
    pub fn new(
        foundation: &Foundation,
        skills: Arc<Skills>,
        vault: Arc<Vault>,
        planner: Arc<Planner>,
    ) -> Self {
        let Foundation { host, config, store, cache, .. } = foundation.clone();
        Self { host, config, store, cache, audit: Audit::new(foundation), skills, vault, planner }
    }

    /// First come the refusals that nobody can override: the manifest's tool list, the tenant's switch, a rule that denies,
    /// and a missing secret. Then the first of these allows the run: a request that was approved once, which is used up,
    /// a rule, a grant, the caller's yes, and the approver.
    pub async fn authorize<'a>(&self, plan: &'a Plan, asked: Asked<'_>) -> Result<Decision<'a>> {
        let policy = self.tenant_policy(&plan.who).await?;
        let (mode, rule) = ruling(plan.skill(), &plan.started(), &self.config.policy, &policy.approval());
        if let Some(denial) = denial(plan, &policy, mode, &rule) {
            return Ok(Decision::Denied(denial));
        }
        let barred = neighbours::barred(plan, &self.config.policy, &policy.approval());
        if let Some(denial) = neighbours::denial(plan, &barred) {
            return Ok(Decision::Denied(denial));
        }
        // Nobody is asked about a run that could not start.
        if let Some(bundle) = plan.running_bundle() {
            self.vault.require(&plan.who, &bundle.skill, &plan.unless_set(&bundle.declared.secrets)).await?;
        }
        let (held, nothing) = (Held { barred, ..self.held(plan, mode).await? }, Access::default());
        if let Some(once) = self.store.of(&plan.who).take_approval(plan.fingerprint()).await? {
            let (seen, basis) =
                (once.request.all_packages(), format!("The request {} was approved once.", once.id));
            return Ok(held.authorize_with(&once.request.access(), Some(seen), basis));
        }
        Ok(match asked {
            _ if mode == Mode::Allow => held.authorize(&nothing, format!("The rule `{rule}` allows it.")),
            Asked::Yes if held.is_covered => held.authorize(&nothing, "A grant covers it.".into()),
            _ if held.is_covered => {
                held.authorize_with(&nothing, Some(BTreeSet::new()), "A grant covers it.".into())
            }
            Asked::Yes => held.authorize(&nothing, "The caller said yes beforehand.".into()),
            Asked::Approver(approver) => self.ask(held, approver).await?,
            Asked::Nobody => Decision::Denied(Denial {
                reason: "It needs approval, and there is no approver.".into(),
                hint: Some("Give the runtime an approver, or allow the skill by a rule or a grant.".into()),
            }),
        })
    }

    /// The plan as a rule or a grant would let it go ahead now. Nobody is asked, and nothing is stored or used up.
    pub async fn standing<'a>(&self, plan: &'a Plan) -> Result<Option<Box<Authorized<'a>>>> {
        let policy = self.tenant_policy(&plan.who).await?;
        let (mode, rule) = ruling(plan.skill(), &plan.started(), &self.config.policy, &policy.approval());
        let barred = neighbours::barred(plan, &self.config.policy, &policy.approval());
        let is_denied =
            denial(plan, &policy, mode, &rule).or_else(|| neighbours::denial(plan, &barred)).is_some();
        let held = Held { barred, ..self.held(plan, mode).await? };
        if is_denied || !held.is_covered && mode != Mode::Allow {
            return Ok(None);
        }
        let seen = (mode != Mode::Allow).then(BTreeSet::new);
        let Decision::Authorized(authorized) = held.authorize_with(&Access::default(), seen, String::new())
        else {
            return Ok(None);
        };
        Ok(Some(authorized))
    }

    /// Stores a request for the same run with these hosts as well.
    pub async fn ask_for_hosts(&self, authorized: &Authorized<'_>, blocked: &Access) -> Result<Asking> {
        let plan = authorized.plan;
        let (mut request, files, _) = self.full_request(plan).await?;
        let unstored = plan.configured_access().union(&authorized.limited);
        request.show_access(&authorized.access.union(blocked), &unstored);
        request.blocked_hosts = blocked.hosts.iter().cloned().collect();
        self.put_request(plan, request, files).await
    }

    async fn put_request(&self, plan: &Plan, request: ApprovalRequest, files: FileIndex) -> Result<Asking> {
        let (store, fingerprint) = (self.store.of(&plan.who), plan.fingerprint());
        let refusal = store.recent_refusal(fingerprint.clone()).await?;
        let new =
            NewRequest { fingerprint, request, scope: grant::scope_of(plan), files, script: plan.script() };
        Ok(Asking { id: store.put_request(new).await?, refusal })
    }

    async fn tenant_policy(&self, who: &Principal) -> Result<TenantPolicy> {
        if who.is_member() { self.store.of(who).policy().await } else { Ok(TenantPolicy::default()) }
    }

    async fn held<'a>(&self, plan: &'a Plan, mode: Mode) -> Result<Held<'a>> {
        let store = self.store.of(&plan.who);
        let (digest, scope) = grant::lookup_of(plan);
        let (last_event, grants) = (store.last_event().await?, store.grants_for(digest, scope).await?);
        let is_covered = grant::cover(&grants, plan);
        Ok(Held {
            plan,
            access: grants.iter().fold(plan.configured_access(), |access, grant| access.union(&grant.access)),
            limited: grant::only_limited(&grants),
            is_covered,
            packages: grant::packages_held(&grants, plan),
            footing: Footing::new(plan, mode == Mode::Allow && !is_covered, &grants, last_event),
            barred: Vec::new(),
        })
    }

    /// Puts the question to the approver, and acts on the answer.
    async fn ask<'a>(&self, mut held: Held<'a>, approver: &dyn Approver) -> Result<Decision<'a>> {
        let (plan, store, scope) = (held.plan, self.store.of(&held.plan.who), grant::scope_of(held.plan));
        let (mut request, files, mut wanted) = self.full_request(plan).await?;
        wanted.hosts.retain(|host| plan.who.may_grant(host));
        self.offer(&plan.who, &mut request, &std::mem::take(&mut wanted.local).without(&held.access.local))
            .await;
        let unstored = plan.configured_access().union(&held.limited.without(&wanted));
        request.show_access(&held.access.union(&wanted), &unstored);
        let review = Box::pin(self.review_of_plan(plan, &request, &files));
        let answer = approver.decide_with_review(&request, review).await;
        if matches!(answer, Answer::AlwaysWithOffer(_) | Answer::Later) {
            wanted.local = request.offer.clone();
        }
        Ok(match answer {
            Answer::Once(reason) => held.authorize(&wanted, reason),
            Answer::Always(reason) | Answer::AlwaysWithOffer(reason) => {
                request.take_offer(&wanted.local);
                let grant =
                    grant::row(&request, scope, &plan.who, &GrantTerms::default()).with(wanted.local.clone());
                self.check_size(&plan.who, &grant).await?;
                let details = [request.to_event(), grant::granted(&grant), json!({ "reason": reason })];
                self.audit.record(&plan.who, AuditEventKind::Approved, details).await?;
                store.put_grant(grant, files).await?;
                (held.access, held.footing.basis.had_grant) = (held.access.union(&wanted), true);
                held.authorize(&wanted, reason)
            }
            Answer::Deny(reason) => Decision::Denied(Denial { reason, hint: None }),
            Answer::Later => {
                Decision::Pending(self.put_request(plan, request, files).await?, wanted.without(&held.access))
            }
        })
    }

    /// Adds ports and folders to a question, with what they risk.
    async fn offer(&self, who: &Principal, request: &mut ApprovalRequest, wanted: &LocalAccess) {
        let (offer, left_out) = self.planner.surroundings().usable(wanted);
        request.notes.extend([left_out, self.risks(who, &offer).await].concat());
        request.offer = offer;
    }

    async fn risks(&self, who: &Principal, access: &LocalAccess) -> Vec<String> {
        if access.paths().next().is_none() {
            return Vec::new();
        }
        let catalog = self.skills.catalog(who).await;
        self.planner.surroundings().risks(access, &catalog)
    }

    /// The plan's request with what only a person needs to know, the skill's files as they are now, and the access to
    /// offer: what is declared for the skill, and what it had before it changed.
    async fn full_request(&self, plan: &Plan) -> Result<(ApprovalRequest, FileIndex, Access)> {
        let mut request = plan.approval_request();
        if plan.job.keep && plan.own_folder().is_some() {
            request.notes.push(KEEP_RISK.into());
        }
        if let Some(history) = plan.workspace.as_ref().and_then(|workspace| workspace.history()) {
            request.notes.push(format!(
                "The folder is a linked worktree, so it can also change the history in {}.",
                history.display()
            ));
        }
        request.other_packages = plan.other_packages();
        request
            .other_packages
            .extend(self.planner.other_programs(plan).await.iter().map(ToString::to_string));
        let Some(bundle) = &plan.bundle else {
            return Ok((request, FileIndex::default(), Access::default()));
        };
        self.keep_copy(&plan.who, &bundle.snapshot).await?;
        request.outside = bundle.outside.listing(&bundle.snapshot.tree).into_keys().collect();
        let (files, mut wanted) =
            (bundle.snapshot.index()?, Access { local: plan.configured_local(), ..bundle.declared.clone() });
        let (store, Skill { id, name, .. }) = (self.store.of(&plan.who), &bundle.skill);
        if let Some((grant, granted)) = store.last_grant(id.clone(), name.clone()).await? {
            let packages = request.all_packages().difference(&grant.packages).cloned().collect();
            request.changes = Some(ChangesSinceGrant::between(&granted, &files, packages));
        }
        if let Some(grant) = store.last_lasting_grant(id.clone()).await? {
            wanted = wanted.union(&grant.access);
        }
        Ok((request, files, wanted))
    }
}

/// The refusals that no grant and no person can override.
fn denial(plan: &Plan, policy: &TenantPolicy, mode: Mode, rule: &str) -> Option<Denial> {
    if let Some(bundle) = plan.bundle.as_ref().filter(|bundle| !bundle.manifest.allows(Tool::Run)) {
        return Some(Denial { reason: crate::resource::refusal(&bundle.skill, Tool::Run), hint: None });
    }
    if !policy.is_enabled() {
        let hint = Some("An admin can switch them on with `PUT /v1/policy`.".into());
        return Some(Denial { reason: "The tenant's scripts are switched off.".into(), hint });
    }
    let hint = if plan.who.is_member() {
        "Only an admin or the operator can change that."
    } else {
        "Only the user can change that, under [approval] in skillcell.toml."
    };
    (mode == Mode::Deny)
        .then(|| Denial { reason: format!("The rule `{rule}` denies it."), hint: Some(hint.into()) })
}
