//! What the holder of one token may do. A front end requires `Run` or `Operator` of every caller, and the methods
//! require what they need beyond that.

use std::fs::File;

use serde_json::{Map, Value, json};

use super::{Spool, allowance};
use crate::error::{At, Error, ErrorCode, Result};
use crate::records::{
    Access, Answer, ApprovalRequest, AuditEvent, AuditEventKind, AuditFilter, AuditVerification, FileInfo,
    Grant, GrantPlace, PendingRequest, Role, SecretInfo, TenantPolicy, Token,
};
use crate::run::Run;
use crate::runtime::Runtime;
use crate::secret::Secret;
use crate::session::Session;
use crate::task::blocking;
use crate::text::{hash, new_id};
use crate::tools::Toolbox;

/// Someone whose token is good.
#[derive(Clone)]
pub struct Caller {
    /// Who it is.
    pub token: Token,
    pub(super) runtime: Runtime,
}

impl Caller {
    /// An operator is no tenant's admin.
    pub fn require(&self, role: Role) -> Result<()> {
        let own = self.token.role;
        if own >= role && (own == Role::Operator) == (role == Role::Operator) {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::Forbidden,
            format!("This needs the role `{role}`, and the token has `{own}`."),
            "Ask someone who has that role.",
        ))
    }

    /// The tenant's runtime, for reading skills and for the user's own sessions and tools. Approving, secrets
    /// and the audit trail go through the caller's own methods.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Its usual session is the token's own, on any server and after any restart.
    pub fn toolbox(&self) -> Toolbox {
        let mut toolbox = self.runtime.toolbox();
        toolbox.lasting =
            self.runtime.tenant.as_ref().map(|_| format!("ses_{}", &hash(&self.token.id)[..20]));
        toolbox
    }

    /// With `skills`, it can use only those.
    pub async fn new_session(&self, skills: Option<Vec<String>>) -> Result<Session> {
        let catalog = self.runtime.catalog().await;
        let ids = skills.map(|skills| {
            skills.iter().map(|skill| Ok(catalog.find(skill)?.id.clone())).collect::<Result<_>>()
        });
        self.runtime.new_session_for(new_id("ses"), ids.transpose()?).await
    }

    /// A place for a request's body.
    pub async fn spool(&self) -> Result<Spool> {
        Spool::new(&self.runtime).await
    }

    /// Replaces any file of that path.
    pub async fn put_file(&self, session: &Session, path: &str, content: Spool) -> Result<FileInfo> {
        // Each folder on the way may have to be made.
        self.runtime.require_room(content.bytes + 4096 * path.matches('/').count() as u64).await?;
        let written = session.put(path, File::open(content.path()).at(content.path())?).await;
        self.runtime.touch(session).await.and(written)
    }

    /// Removes a file, or a folder with all in it.
    pub async fn delete_file(&self, session: &Session, path: &str) -> Result<()> {
        let removed = session.remove(path).await;
        self.runtime.touch(session).await.and(removed)
    }

    /// Takes the arguments of `run_skill_script` or `shell_exec`. With a key that has started a run
    /// before, it returns that run.
    pub async fn start_run(&self, mut arguments: Map<String, Value>, key: Option<String>) -> Result<Run> {
        arguments.sort_keys();
        let key = key.map(|key| (hash(key), hash(serde_json::to_vec(&arguments).unwrap_or_default())));
        let runtime = self.runtime.clone();
        let request = blocking(move || crate::tools::run_request(&runtime, arguments)).await?;
        self.server()?.start(&self.runtime, request, key).await
    }

    /// One of the user's own.
    pub async fn run(&self, id: &str) -> Result<Run> {
        self.server()?.find(&self.runtime, id).await
    }

    fn server(&self) -> Result<&std::sync::Arc<super::Server>> {
        self.runtime.server.as_ref().ok_or_else(|| {
            Error::new(ErrorCode::SandboxUnavailable, "This runtime is not served.", "Start a service.")
        })
    }

    /// A page of the tenant's pending requests, by id, and the id after which the next page starts.
    pub async fn pending_requests(
        &self,
        after: String,
        limit: u32,
    ) -> Result<(Vec<PendingRequest>, Option<String>)> {
        self.require(Role::Approve)?;
        let (rows, next) = self.runtime.store.requests_after(after, limit).await?;
        Ok((rows.into_iter().map(PendingRequest::from).collect(), next))
    }

    /// A page of the tenant's grants, and the skill, digest and place after which the next page starts.
    pub async fn grants(&self, after: [String; 3], limit: u32) -> Result<(Vec<Grant>, Option<[String; 3]>)> {
        self.require(Role::Approve)?;
        let (rows, next) = self.runtime.store.grants_after(after, limit).await?;
        Ok((rows.into_iter().map(Grant::from).collect(), next))
    }

    /// One that still waits for an answer.
    pub async fn pending_request(&self, id: &str) -> Result<PendingRequest> {
        self.require(Role::Approve)?;
        self.runtime.pending_request(id).await
    }

    /// A refusal ends the request. The same run would make a new one.
    pub async fn answer_request(&self, id: &str, answer: Answer) -> Result<ApprovalRequest> {
        self.require(Role::Approve)?;
        let is_refusal = matches!(answer, Answer::Deny(_));
        let request = self.runtime.answer_request(id, answer).await?;
        if is_refusal {
            self.runtime.store.remove_grants(Vec::new(), vec![id.into()]).await?;
        }
        Ok(request)
    }

    /// Stores a grant for a skill as it is now.
    pub async fn grant(&self, skill: &str, access: Access) -> Result<ApprovalRequest> {
        self.require(Role::Approve)?;
        if let Some(host) = access.hosts.iter().find(|host| !self.runtime.may_grant(host)) {
            let message = format!(
                "`{host}` is private or loopback, and only the operator's configuration opens such an address."
            );
            return Err(Error::new(ErrorCode::Forbidden, message, "Ask the operator."));
        }
        self.runtime.grant(skill, GrantPlace::Managed, access).await
    }

    /// `None` means commands with no skill.
    pub async fn revoke(&self, skill: Option<&str>) -> Result<Vec<Grant>> {
        self.require(Role::Approve)?;
        match skill {
            Some(skill) => self.runtime.revoke(skill).await,
            None => self.runtime.revoke_commands().await,
        }
    }

    /// An admin's secrets are the whole tenant's.
    fn secret_keeper(&self) -> Runtime {
        let user = if self.token.role == Role::Admin { "" } else { &self.token.user };
        self.runtime.acting_for(&self.token.tenant, user, self.runtime.actor.clone())
    }

    /// Stores the tenant's secret for an admin, and otherwise the user's own.
    pub async fn set_secret(&self, secret: Secret) -> Result<SecretInfo> {
        self.secret_keeper().set_secret(secret).await
    }

    /// Likewise.
    pub async fn remove_secret(&self, name: &str, skill: Option<&str>) -> Result<SecretInfo> {
        self.secret_keeper().remove_secret(name, skill).await
    }

    /// The tenant's.
    pub async fn policy(&self) -> Result<TenantPolicy> {
        self.require(Role::Admin)?;
        self.runtime.store.policy().await
    }

    /// Replaces the fields that are given, so that editing a rule never switches scripts back on. Stops the tenant's
    /// runs if it switches them off.
    pub async fn set_policy(&self, fields: Map<String, Value>) -> Result<()> {
        let _turn = self.own_tenant()?.changing.lock().await;
        let mut policy = json!(self.policy().await?);
        fields.iter().for_each(|(name, value)| policy[name] = value.clone());
        let policy: TenantPolicy = serde_json::from_value(policy).map_err(|cause| {
            Error::arguments(format!("The policy was not changed: {cause}."), "Correct that field.")
        })?;
        allowance::check_rules(policy.approval().rules.keys())?;
        policy.approval().check().map_err(|problem| {
            Error::arguments(format!("The policy was not changed: {problem}."), "Correct the rule.")
        })?;
        self.runtime
            .record(AuditEventKind::PolicyChanged, [json!({ "policy": policy })], &Default::default())
            .await?;
        self.runtime.store.change_policy(fields).await
    }

    /// A page of the tenant's events, the latest first, and whether there may be more.
    pub async fn audit_events(&self, filter: AuditFilter) -> Result<(Vec<AuditEvent>, bool)> {
        self.require(Role::Admin)?;
        self.runtime.audit_page(filter).await
    }

    /// Checks the tenant's chain.
    pub async fn verify_audit(&self) -> Result<AuditVerification> {
        self.require(Role::Admin)?;
        self.runtime.verify_audit().await
    }
}
