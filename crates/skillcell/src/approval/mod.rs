//! Whether a run may go ahead: the manifest's tool list, then the closest rule, then a grant, then a person.

mod grant;
mod pending;
mod policy;
mod request;
mod subject;
mod watch;

use skillcell_format::{FileIndex, Lookup, RelPath, Tool};

pub(crate) use self::grant::Scope;
pub use self::grant::{Grant, GrantPlace};
pub use self::pending::{Approvals, PendingRequest};
use self::policy::{Subject, Work};
pub use self::request::{Answer, ApprovalRequest, Approver, ChangesSinceGrant};
use self::watch::Footing;
pub(crate) use self::watch::Withdrawal;
use crate::access::Access;
use crate::audit::AuditEventKind;
use crate::bundle::Bundle;
use crate::config::{Mode, Policy};
use crate::error::Result;
use crate::plan::{Action, Plan};
use crate::runtime::Runtime;
use crate::store::Store;

/// A plan that may be executed. Only this module can make one, so no front end can skip approval.
pub(crate) struct Authorized<'a> {
    plan: &'a Plan,
    access: Access,
    /// What allows it, in words.
    pub basis: String,
    pub footing: Footing,
}

impl<'a> Authorized<'a> {
    pub fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub fn access(&self) -> &Access {
        &self.access
    }
}

pub(crate) enum Decision<'a> {
    Authorized(Authorized<'a>),
    /// With the id of the stored request, and what it would newly open.
    Pending(String, Access),
    Denied {
        reason: String,
        hint: Option<String>,
    },
}

/// Who answers if no rule or grant does.
pub(crate) enum Asked<'a> {
    Nobody,
    /// The caller has said yes beforehand, and so without seeing any host or secret.
    Yes,
    Approver(&'a dyn Approver),
}

pub(crate) async fn authorize<'a>(
    runtime: &Runtime,
    plan: &'a Plan,
    asked: Asked<'_>,
) -> Result<Decision<'a>> {
    let store = &runtime.store;
    if let Some(bundle) = plan.bundle.as_ref().filter(|bundle| !bundle.manifest.allows(Tool::Run)) {
        return Ok(Decision::Denied {
            reason: crate::resource::refusal(&bundle.skill, Tool::Run),
            hint: None,
        });
    }
    let tenant = if runtime.tenant.is_some() { store.policy().await? } else { Default::default() };
    if !tenant.is_enabled() {
        let hint = Some("An admin can switch them on with `PUT /v1/policy`.".into());
        return Ok(Decision::Denied { reason: "The tenant's scripts are switched off.".into(), hint });
    }
    let (mode, rule) = ruling(plan, &runtime.config.policy, &tenant.approval());
    if mode == Mode::Deny {
        let who = if runtime.tenant.is_some() {
            "an admin or the operator can change that"
        } else {
            "the user can change that, under [approval] in skillcell.toml"
        };
        let hint = Some(format!("Only {who}."));
        return Ok(Decision::Denied { reason: format!("The rule `{rule}` denies it."), hint });
    }
    // Nobody is asked about a run that could not start.
    if let Some(bundle) = plan.bundle.as_ref().filter(|_| !matches!(plan.action, Action::Prepare)) {
        runtime.require_secrets(&bundle.skill, &plan.unless_set(&bundle.declared.secrets)).await?;
    }
    let (last_event, grants) = (store.last_event().await?, grant::in_force(store, plan).await?);
    let held = grants.iter().fold(plan.configured(), |access, grant| access.and(&grant.access));
    let (mut request, fingerprint, none) = (plan.request(), plan.fingerprint(), Access::default());
    let is_covered = grant::cover(&grants, plan, &request);
    let authorized = |more: &Access, basis: String| {
        let mut access = held.and(more);
        access.hosts.retain(|host| runtime.may_grant(host));
        let footing = Footing::new(mode == Mode::Allow && !is_covered, !grants.is_empty(), last_event);
        Ok(Decision::Authorized(Authorized { plan, access: access.and(&plan.configured()), basis, footing }))
    };
    if let Some(once) = store.take_approval(fingerprint.clone()).await? {
        return authorized(&once.request.access(), format!("The request {} was approved once.", once.id));
    }
    let approver = match asked {
        _ if mode == Mode::Allow => return authorized(&none, format!("The rule `{rule}` allows it.")),
        _ if is_covered => return authorized(&none, "A grant covers it.".into()),
        Asked::Yes => return authorized(&none, "The caller said yes beforehand.".into()),
        Asked::Approver(approver) => approver,
        Asked::Nobody => {
            let hint = Some("Give the runtime an approver, or allow the skill by a rule or a grant.".into());
            return Ok(Decision::Denied {
                reason: "It needs approval, and there is no approver.".into(),
                hint,
            });
        }
    };
    let (files, mut wanted) = complete(store, plan, &mut request).await?;
    wanted.hosts.retain(|host| runtime.may_grant(host));
    request.show_access(&held.and(&wanted), &plan.configured());
    let scope = Scope::of(plan).to_string();
    match approver.decide(&request).await {
        Answer::Once(reason) => authorized(&wanted, reason),
        Answer::Always(reason) => {
            let answer = serde_json::json!({"scope": "always", "place": scope, "reason": reason});
            runtime
                .record(AuditEventKind::Approved, [request.to_event(), answer], &Default::default())
                .await?;
            store.put_grant(grant::row(&request, scope), files).await?;
            authorized(&wanted, reason)
        }
        Answer::Deny(reason) => Ok(Decision::Denied { reason, hint: None }),
        Answer::Later => Ok(Decision::Pending(
            store.put_request(fingerprint, request, scope, files).await?,
            wanted.without(&held),
        )),
    }
}

/// Stores a request for the same run with these hosts as well, and returns its id.
pub(crate) async fn ask_for_hosts(
    runtime: &Runtime,
    authorized: &Authorized<'_>,
    blocked: &Access,
) -> Result<String> {
    let (plan, mut request) = (authorized.plan, authorized.plan.request());
    let files = complete(&runtime.store, plan, &mut request).await?.0;
    request.show_access(&authorized.access.and(blocked), &plan.configured());
    request.blocked_hosts = blocked.hosts.iter().cloned().collect();
    runtime.store.put_request(plan.fingerprint(), request, Scope::of(plan).to_string(), files).await
}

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
        .filter(|rule| policy::readings(rule).any(is_idle))
        .map(|rule| format!("The rule `{rule}` names no file of this skill."))
        .collect()
}

fn ruling(plan: &Plan, policy: &Policy, tenant: &crate::config::Approval) -> (Mode, String) {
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

/// Fills in what only a person needs to know. Returns the skill's files as they are now, and the hosts and
/// secrets to offer: those that are declared for it, and those that it had before it changed.
async fn complete(store: &Store, plan: &Plan, request: &mut ApprovalRequest) -> Result<(FileIndex, Access)> {
    let Some(bundle) = &plan.bundle else { return Ok(Default::default()) };
    let (files, mut wanted) = (bundle.snapshot.index()?, bundle.declared.clone());
    request.other_packages = plan.other_packages();
    if let Some((grant, granted)) =
        store.last_grant(bundle.skill.id.clone(), bundle.skill.name.clone()).await?
    {
        let packages = request.all_packages().difference(&grant.packages).cloned().collect();
        request.changes = Some(ChangesSinceGrant::between(&granted, &files, packages));
        if grant.skill_id == bundle.skill.id {
            wanted = wanted.and(&grant.access);
        }
    }
    Ok((files, wanted))
}
