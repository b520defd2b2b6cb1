//! What the holder of one token may do. Every check of a role is here or in `uploads`.

use std::fs::File;

use serde_json::{Map, Value};

use super::{Role, Spool, TenantPolicy, Token};
use crate::approval::{Access, ApprovalRequest, Approvals, Grant, GrantPlace};
use crate::audit::{Event, LogFilter, Verification};
use crate::error::{At, Error, ErrorCode, Result};
use crate::resource::FileInfo;
use crate::run::Run;
use crate::runtime::Runtime;
use crate::secret::{Secret, SecretInfo};
use crate::session::{Act, Session};
use crate::text::{hash, new_id};
use crate::tools::Toolbox;
use crate::workspace::Workspace;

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
        let [needed, own] = [role, own].map(|role| format!("{role:?}").to_lowercase());
        Err(Error::new(
            ErrorCode::Forbidden,
            format!("This needs the role `{needed}`, and the token has `{own}`."),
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
        self.runtime.require_room(content.bytes).await?;
        let written = session.put(path, File::open(content.path()).at(content.path())?).await;
        self.runtime.touch(session).await.and(written)
    }

    /// Removes a file, or a folder with all in it.
    pub async fn delete_file(&self, session: &Session, path: &str) -> Result<()> {
        let removed = session.change(Act::Remove, path, Workspace::remove).await;
        self.runtime.touch(session).await.and(removed)
    }

    /// Takes the arguments of `run_skill_script` or `shell_exec`. With a key that has started a run
    /// before, it returns that run.
    pub async fn start_run(&self, mut arguments: Map<String, Value>, key: Option<String>) -> Result<Run> {
        arguments.sort_keys();
        let key = key.map(|key| (hash(key), hash(Value::from(arguments.clone()).to_string())));
        self.server()?.start(&self.runtime, crate::tools::run_request(&self.runtime, arguments)?, key).await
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

    /// The tenant's grants and pending requests.
    pub async fn approvals(&self) -> Result<Approvals> {
        self.require(Role::Approve)?;
        self.runtime.approvals().await
    }

    /// Approves a pending request, for good or `once`.
    pub async fn approve(&self, id: &str, once: bool) -> Result<ApprovalRequest> {
        self.require(Role::Approve)?;
        self.runtime.approve_request(id, once).await
    }

    /// Ends a pending request. The same run would make a new one.
    pub async fn decline(&self, id: &str, reason: &str) -> Result<ApprovalRequest> {
        self.require(Role::Approve)?;
        let request = self.runtime.pending(id).await?.request;
        self.runtime.decline_request(id, reason).await?;
        self.runtime.store.remove_grants(Vec::new(), vec![id.into()]).await.map(|()| request)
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
        self.runtime.approve_with(skill, GrantPlace::Managed, access).await
    }

    /// `None` means commands with no skill.
    pub async fn revoke(&self, skill: Option<&str>) -> Result<Vec<Grant>> {
        self.require(Role::Approve)?;
        self.runtime.revoke(skill).await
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

    /// The tenant's events.
    pub async fn log(&self, filter: LogFilter) -> Result<Vec<Event>> {
        self.require(Role::Admin)?;
        self.runtime.log(filter).await
    }

    /// Checks the tenant's chain.
    pub async fn verify_log(&self) -> Result<Verification> {
        self.require(Role::Admin)?;
        self.runtime.verify_log().await
    }
}
