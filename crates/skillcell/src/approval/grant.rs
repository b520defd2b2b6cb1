//! Grants: where one holds, and how a person gives, lists and revokes them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use skillcell_format::fold;
use skillcell_sandbox::Masks;

use super::{Access, ApprovalRequest, complete};
use crate::audit::EventKind;
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::run::{Bundle, Plan};
use crate::runtime::Runtime;
use crate::store::{GrantRow, RequestRow, Store};
use crate::text::{nearest, quote};

const ANYWHERE: &str = "anywhere";

/// The workspace that a run asks for. Its text is what the store holds.
pub(crate) enum Scope<'a> {
    Folder(&'a Path),
    /// Only for a command with no skill, whose grants are per workspace.
    Session(&'a str),
    Managed,
}

impl<'a> Scope<'a> {
    pub(super) fn of(plan: &'a Plan) -> Self {
        match (plan.folder(), &plan.session) {
            (Some(folder), _) => Self::Folder(folder),
            (None, Some(session)) if plan.bundle.is_none() => Self::Session(session.id()),
            (None, _) => Self::Managed,
        }
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Session(id) => write!(f, "session:{id}"),
            Self::Managed => f.write_str("managed"),
        }
    }
}

/// The grants for this digest that hold in the plan's workspace.
pub(super) async fn in_force(store: &Store, plan: &Plan) -> Result<Vec<GrantRow>> {
    let digest = plan.bundle.as_ref().map(|bundle| bundle.snapshot.digest.to_string());
    let (mut grants, scope) = (store.grants_for(digest.unwrap_or_default()).await?, Scope::of(plan));
    // Any grant for a skill also holds in managed workspaces.
    if !(plan.bundle.is_some() && matches!(scope, Scope::Managed)) {
        grants.retain(|grant| grant.scope == ANYWHERE || grant.scope == scope.to_string());
    }
    Ok(grants)
}

/// Whether there is a grant, and one for every package that the run installs.
pub(super) fn cover(grants: &[GrantRow], plan: &Plan, request: &ApprovalRequest) -> bool {
    let in_session: BTreeSet<String> = plan.session_packages.iter().map(ToString::to_string).collect();
    let is_approved =
        |package| in_session.contains(package) || grants.iter().any(|grant| grant.packages.contains(package));
    !grants.is_empty() && request.packages.iter().all(is_approved)
}

pub(super) fn row(request: &ApprovalRequest, scope: String) -> GrantRow {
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

/// Where a new grant holds, besides managed workspaces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GrantPlace {
    /// Nowhere else.
    Managed,
    /// In this folder. One that is too wide to be a workspace, such as the home folder, adds nothing.
    Folder(PathBuf),
    /// In every folder.
    Anywhere,
}

/// A stored approval to run anything with one skill digest, its packages, hosts and secrets.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Grant {
    /// `None` for commands with no skill.
    pub skill_name: Option<String>,
    /// The id that the skill had.
    pub skill_id: Option<String>,
    /// The digest that was approved.
    pub digest: Option<String>,
    /// `anywhere`, `managed`, `session:ID`, or a folder's path.
    pub scope: String,
    /// The packages that were approved.
    pub packages: Vec<String>,
    /// The hosts that it opens.
    pub hosts: Vec<String>,
    /// The names of the secrets that it opens.
    pub secrets: Vec<String>,
    /// In seconds since 1970.
    pub granted_at: i64,
}

impl From<GrantRow> for Grant {
    fn from(row: GrantRow) -> Self {
        let [skill_name, skill_id, digest] =
            [row.skill_name, row.skill_id, row.digest].map(|text| Some(text).filter(|text| !text.is_empty()));
        Self {
            skill_name,
            skill_id,
            digest,
            scope: row.scope,
            packages: row.packages.into_iter().collect(),
            hosts: row.access.hosts.into_iter().collect(),
            secrets: row.access.secrets.into_iter().collect(),
            granted_at: row.granted_at,
        }
    }
}

/// A request that waits for a person, or for the one run that it was approved for.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PendingRequest {
    /// What [`Runtime::approve_request`] takes.
    pub request_id: String,
    /// What was asked.
    #[serde(flatten)]
    pub request: ApprovalRequest,
    /// Whether it has been approved for one run that has not come yet.
    pub approved_once: bool,
    /// In seconds since 1970.
    pub expires_at: i64,
}

/// Everything that has been approved or is waiting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Approvals {
    /// By skill.
    pub grants: Vec<Grant>,
    /// The oldest first.
    pub pending: Vec<PendingRequest>,
}

impl Runtime {
    /// Stores a grant for a skill as it is now, and returns what it covers. This is a person's decision:
    /// never let a model reach it.
    pub async fn approve(&self, skill: &str, place: GrantPlace) -> Result<ApprovalRequest> {
        self.approve_with(skill, place, Access::default()).await
    }

    /// Like [`Runtime::approve`], and adds these hosts and secrets to the grant. It opens no others, whatever
    /// the skill asks for.
    pub async fn approve_with(
        &self,
        skill: &str,
        place: GrantPlace,
        access: Access,
    ) -> Result<ApprovalRequest> {
        let access = access.checked()?;
        let folder = if let GrantPlace::Folder(folder) = &place { Some(folder.as_path()) } else { None };
        let plan = Plan::for_granting(self, skill, folder).await?;
        let mut request = plan.request();
        let (files, mut wanted) = complete(&self.store, &plan, &mut request).await?;
        let scope =
            if place == GrantPlace::Anywhere { ANYWHERE.into() } else { Scope::of(&plan).to_string() };
        request.show_access(&access, &Access::default());
        self.record(EventKind::Approved, [request.to_event(), json!({ "scope": scope })], &Masks::default())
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

    /// Approves a pending request, as a grant or for that exact run `once`, and returns what was asked.
    pub async fn approve_request(&self, request_id: &str, once: bool) -> Result<ApprovalRequest> {
        let (id, pending) = (request_id.to_owned(), self.pending(request_id).await?);
        let answer = json!({"request_id": id, "scope": if once { "once" } else { &pending.scope }});
        self.record(EventKind::Approved, [pending.request.to_event(), answer], &Masks::default()).await?;
        let found = match once {
            true => self.store.approve_once(id).await?,
            false => self.store.approve_always(id, |found| row(&found.request, found.scope.clone())).await?,
        };
        found.map(|found| found.request).ok_or_else(|| not_waiting(request_id))
    }

    /// Records that a person said no to a pending request. It can still be approved, since some clients
    /// decline without showing the question.
    pub async fn decline_request(&self, request_id: &str, reason: &str) -> Result<()> {
        let request = self.pending(request_id).await?.request;
        self.record(
            EventKind::Declined,
            [request.to_event(), json!({"request_id": request_id, "reason": reason})],
            &Masks::default(),
        )
        .await
    }

    pub(crate) async fn pending(&self, id: &str) -> Result<RequestRow> {
        self.store
            .requests()
            .await?
            .into_iter()
            .find(|row| row.id == id && !row.approved_once)
            .ok_or_else(|| not_waiting(id))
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

    /// The grants and the pending requests.
    pub async fn approvals(&self) -> Result<Approvals> {
        let pending = self.store.requests().await?.into_iter().map(|row| PendingRequest {
            request_id: row.id,
            request: row.request,
            approved_once: row.approved_once,
            expires_at: row.expires_at,
        });
        Ok(Approvals {
            pending: pending.collect(),
            grants: self.store.grants().await?.into_iter().map(Grant::from).collect(),
        })
    }

    /// Removes the grants and requests of a skill, by name or id, even if the skill is gone. `None` removes
    /// those for commands with no skill. Returns the grants that were removed.
    pub async fn revoke(&self, skill: Option<&str>) -> Result<Vec<Grant>> {
        let wanted = skill.unwrap_or_default();
        let catalog = self.catalog().await;
        let known = skill.and_then(|skill| catalog.find(skill).ok());
        // An identical copy elsewhere may have been approved under another id.
        let digest = known.and_then(|skill| skill.digest()).map(|digest| digest.to_string());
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
        let mut requests = self.store.requests().await?;
        requests.retain(|pending| {
            let grant = row(&pending.request, String::new());
            is_meant(&grant.skill_id, &grant.skill_name, &grant.digest)
        });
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
        self.record(EventKind::Revoked, [json!({"skill_name": name, "grants": revoked})], &Masks::default())
            .await?;
        self.store.remove_grants(meant, requests.into_iter().map(|pending| pending.id).collect()).await?;
        Ok(revoked)
    }
}

fn not_waiting(id: &str) -> Error {
    let message = format!("No request `{id}` is waiting; it may have expired or been answered.");
    Error::new(
        ErrorCode::RequestNotFound,
        message,
        "Run it again for a new one, or see `skillcell approvals list`.",
    )
}
