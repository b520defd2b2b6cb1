//! Grants: where one holds, and how a person gives, lists and revokes them.

use std::collections::BTreeSet;

use serde_json::json;
use skillcell_format::fold;
use skillcell_sandbox::Masks;

use super::complete;
use crate::bundle::Bundle;
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::plan::Plan;
use crate::records::{Access, ApprovalRequest, AuditEventKind, Grant, GrantPlace, GrantScope};
use crate::runtime::Runtime;
use crate::store::{GrantRow, Store};
use crate::task::blocking;
use crate::text::{nearest, quote};

/// The workspace that a plan asks for.
pub(super) fn scope_of(plan: &Plan) -> GrantScope {
    match (plan.folder(), &plan.session) {
        (Some(folder), _) => GrantScope::Folder(folder.display().to_string()),
        (None, Some(session)) if plan.bundle.is_none() => GrantScope::Session(session.id().into()),
        (None, _) => GrantScope::Managed,
    }
}

/// The grants for this digest that hold in the plan's workspace.
pub(super) async fn in_force(store: &Store, plan: &Plan) -> Result<Vec<GrantRow>> {
    let digest = plan.bundle.as_ref().map(|bundle| bundle.snapshot.digest.to_string());
    let scope = match scope_of(plan) {
        // Any grant for a skill also holds in managed workspaces.
        GrantScope::Managed if plan.bundle.is_some() => None,
        scope => Some(scope),
    };
    store.grants_for(digest.unwrap_or_default(), scope).await
}

/// Whether there is a grant, and one for every package that the run installs.
pub(super) fn cover(grants: &[GrantRow], plan: &Plan, request: &ApprovalRequest) -> bool {
    let in_session: BTreeSet<String> = plan.session_packages.iter().map(ToString::to_string).collect();
    let is_approved =
        |package| in_session.contains(package) || grants.iter().any(|grant| grant.packages.contains(package));
    !grants.is_empty() && request.packages.iter().all(is_approved)
}

pub(super) fn row(request: &ApprovalRequest, scope: GrantScope) -> GrantRow {
    GrantRow {
        digest: request.digest.clone().unwrap_or_default(),
        skill_id: request.skill_id.clone().unwrap_or_default(),
        skill_name: request.skill_name.clone().unwrap_or_default(),
        packages: request.all_packages(),
        granted_at: now(),
        access: request.access(),
        scope,
    }
}

impl From<GrantRow> for Grant {
    fn from(row: GrantRow) -> Self {
        let [skill_name, skill_id, digest] =
            [row.skill_name, row.skill_id, row.digest].map(|text| Some(text).filter(|text| !text.is_empty()));
        Self {
            skill_name,
            skill_id,
            digest,
            place: row.scope.to_string(),
            packages: row.packages.into_iter().collect(),
            hosts: row.access.hosts.into_iter().collect(),
            secrets: row.access.secrets.into_iter().collect(),
            granted_at: row.granted_at,
        }
    }
}

impl Runtime {
    /// Stores a grant for a skill as it is now, or adds to the one that it has, and returns what it covers. It opens these
    /// hosts and secrets and no others, whatever the skill asks for. This is a person's decision: never let a model reach it.
    pub async fn grant(&self, skill: &str, place: GrantPlace, access: Access) -> Result<ApprovalRequest> {
        let access = access.checked()?;
        let folder = if let GrantPlace::Folder(folder) = &place { Some(folder.as_path()) } else { None };
        let plan = Plan::for_granting(self, skill, folder).await?;
        let mut request = plan.request();
        let (files, mut wanted) = complete(&self.store, &plan, &mut request).await?;
        let scope = if place == GrantPlace::Anywhere { GrantScope::Anywhere } else { scope_of(&plan) };
        request.show_access(&access, &Access::default());
        self.check_grant_size(&row(&request, scope.clone())).await?;
        self.record(
            AuditEventKind::Approved,
            [request.to_event(), json!({"scope": "always", "place": scope.to_string()})],
            &Masks::default(),
        )
        .await?;
        let grant = self.store.put_grant(row(&request, scope), files).await?;
        let held = grant.access.and(&plan.configured());
        request.show_access(&held, &plan.configured());
        if let Some(bundle) = plan.bundle.as_ref().filter(|_| !held.secrets.is_empty()) {
            let stored = self.secrets_for(&bundle.skill).await?;
            for name in &held.secrets {
                match stored.get(name) {
                    Some(secret) if held.hosts.is_empty() => {
                        wanted.hosts.extend(secret.hosts.iter().cloned())
                    }
                    Some(_) => {}
                    None => request
                        .notes
                        .push(format!("{name} has no value yet, so runs are refused until it is set.")),
                }
            }
        }
        let options = wanted.without(&held).options();
        request.notes.extend(
            (!options.is_empty()).then(|| format!("It asks for or had more, which is not granted:{options}")),
        );
        Ok(request)
    }

    /// The command that adds `access` to the skill's grant for the plan's workspace.
    pub(crate) fn how_to_grant(&self, plan: &Plan, bundle: &Bundle, access: &Access) -> String {
        if self.tenant.is_some() {
            return format!(
                "`POST /v1/grants` and `{}`",
                json!({"skill": bundle.skill.id, "hosts": access.hosts, "secrets": access.secrets})
            );
        }
        let place = plan.folder().map(|folder| format!(" (in {})", folder.display())).unwrap_or_default();
        format!("`{} approve {}{}`{place}", self.command(), quote(bundle.skill.handle()), access.options())
    }

    /// Removes the grants and requests of a skill, by name or id, even if the skill is gone. Returns the grants.
    pub async fn revoke(&self, skill: &str) -> Result<Vec<Grant>> {
        if skill.is_empty() {
            return Err(Error::arguments(
                "The skill's name is empty.",
                "Name the skill whose grants are to go.",
            ));
        }
        self.remove_grants(Some(skill)).await
    }

    /// The same for commands that name no skill.
    pub async fn revoke_commands(&self) -> Result<Vec<Grant>> {
        self.remove_grants(None).await
    }

    async fn remove_grants(&self, skill: Option<&str>) -> Result<Vec<Grant>> {
        let wanted = skill.unwrap_or_default();
        let catalog = self.catalog().await;
        let known = skill.and_then(|skill| catalog.find(skill).ok());
        // An identical copy elsewhere may have been approved under another id.
        let copy = known.cloned();
        let digest = blocking(move || copy?.digest()).await.map(|digest| digest.to_string());
        let is_meant = |id: &str, name: &str, approved: &str| {
            id == wanted
                || fold(name) == fold(wanted)
                || known.is_some_and(|skill| skill.id == id)
                || digest.as_deref() == Some(approved)
        };
        let (meant, others): (Vec<_>, Vec<_>) = self
            .store
            .grants()
            .await?
            .into_iter()
            .partition(|grant| is_meant(&grant.skill_id, &grant.skill_name, &grant.digest));
        let is_for_skill = |request: &ApprovalRequest| {
            let grant = row(request, GrantScope::Managed);
            is_meant(&grant.skill_id, &grant.skill_name, &grant.digest)
        };
        let requests = self.store.request_ids(is_for_skill).await?;
        if skill.is_some() && known.is_none() && meant.is_empty() && requests.is_empty() {
            let hint =
                nearest(wanted, others.iter().map(|grant| grant.skill_name.as_str()), "There are no grants.");
            return Err(Error::new(
                ErrorCode::SkillNotFound,
                format!("There is no skill or grant `{wanted}`."),
                hint,
            ));
        }
        let revoked: Vec<Grant> = meant.iter().cloned().map(Grant::from).collect();
        let name = known.map(|skill| skill.name.as_str()).or(skill);
        self.record(
            AuditEventKind::Revoked,
            [json!({"skill_name": name, "grants": revoked})],
            &Masks::default(),
        )
        .await?;
        self.store.remove_grants(meant, requests).await?;
        Ok(revoked)
    }
}
