//! What the holder of one token may do. What needs more than the role `run` is on a type that only that role gives.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::runs::Server;
use super::{Spool, Uploads, tenant_of};
use crate::approval::Authorizer;
use crate::catalog::Skill;
use crate::error::{At, Error, Result};
use crate::principal::{AsAdmin, AsApprover};
use crate::records::{
    Access, ApprovalRequest, AuditEvent, AuditEventKind, AuditFilter, ChangedFile, FileInfo, Grant,
    GrantPlace, GrantTerms, InboxEntry, PendingRequest, TenantPolicy, Token, Version,
};
use crate::redact::Redactor;
use crate::run::Run;
use crate::runtime::{Parts, Runtime};
use crate::session::Session;
use crate::task::blocking;
use crate::tenant::limits;
use crate::text::hash;
use crate::tools::{Runs, Serving, Toolbox, run_request};

/// What a folder counts as on disk.
const FOLDER_BYTES: u64 = 4096;

/// A tenant's user whose token is good.
#[derive(Clone)]
pub struct Caller {
    /// Who it is.
    pub token: Token,
    pub(super) runtime: Runtime,
    pub(super) server: Arc<Server>,
    pub(super) uploads: Arc<Uploads>,
    pub(super) redactor: Option<Arc<Redactor>>,
}

/// A caller who may approve runs and upload skills.
pub struct ApproverCaller<'a> {
    caller: &'a Caller,
    who: AsApprover,
}

/// A caller who may set the tenant's policy and read its audit trail.
pub struct AdminCaller<'a> {
    parts: &'a Parts,
    who: AsAdmin,
}

impl Caller {
    /// Refuses a lower role.
    pub fn as_approver(&self) -> Result<ApproverCaller<'_>> {
        Ok(ApproverCaller { caller: self, who: self.runtime.who.as_approver()? })
    }

    /// Refuses a lower role.
    pub fn as_admin(&self) -> Result<AdminCaller<'_>> {
        Ok(AdminCaller { parts: &self.runtime.parts, who: self.runtime.who.as_admin()? })
    }

    /// A runtime that acts for this caller, within their role.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Its usual session is the token's own, on any server and after any restart.
    pub fn toolbox(&self) -> Toolbox {
        let Runtime { parts, who } = &self.runtime;
        let lasting_session = who.is_member().then(|| format!("ses_{}", &hash(&self.token.id)[..20]));
        let serving = Serving {
            runs: self.server.clone(),
            lasting_session,
            redactor: self.redactor.clone(),
            folder: self.server.folder.get().cloned(),
        };
        Toolbox::new(parts.tools.clone(), who.clone(), Some(serving))
    }

    /// With `skills`, it can use only those.
    pub async fn new_session(&self, skills: Option<Vec<String>>) -> Result<Session> {
        let catalog = self.runtime.catalog().await;
        let ids = skills.map(|skills| {
            skills.iter().map(|skill| Ok(catalog.find(skill)?.id.clone())).collect::<Result<_>>()
        });
        self.runtime.parts.sessions.create(&self.runtime.who, ids.transpose()?).await
    }

    /// A place for a request's body.
    pub async fn spool(&self) -> Result<Spool> {
        Spool::new(&self.runtime.parts, &self.runtime.who).await
    }

    /// Replaces any file of that path.
    pub async fn put_file(&self, session: &Session, path: &str, content: Spool) -> Result<FileInfo> {
        let (sessions, who) = (&self.runtime.parts.sessions, &self.runtime.who);
        // Each folder on the way may have to be made.
        sessions.check_quota(who, content.bytes + FOLDER_BYTES * path.matches('/').count() as u64).await?;
        let written = session.put(path, File::open(content.path()).at(content.path())?).await;
        sessions.touch(who, session).await.and(written)
    }

    /// Removes a file, or a folder with all in it.
    pub async fn delete_file(&self, session: &Session, path: &str) -> Result<()> {
        let removed = session.remove(path).await;
        self.runtime.parts.sessions.touch(&self.runtime.who, session).await.and(removed)
    }

    /// Takes the arguments of `run_skill_script` or `shell_exec`. With a key that has started a run
    /// before, it returns that run.
    pub async fn start_run(&self, mut arguments: Map<String, Value>, key: Option<String>) -> Result<Run> {
        arguments.sort_keys();
        let key = key.map(|key| (hash(key), hash(serde_json::to_vec(&arguments).unwrap_or_default())));
        let limits = self.runtime.parts.foundation.config.limits;
        let request = blocking(move || run_request(&limits, arguments)).await?;
        self.server.start_once(&self.runtime.who, request, key).await
    }

    /// One of the user's own.
    pub async fn run(&self, id: &str) -> Result<Run> {
        self.server.find(&self.runtime.who, id).await
    }

    /// The versions of an uploaded skill, the latest first; none for a skill of the operator's.
    pub async fn versions(&self, skill: &str) -> Result<Vec<Version>> {
        self.uploads.versions(&self.runtime.who, skill).await
    }

    /// How the second of two versions differs from the first.
    pub async fn changes_between(&self, skill: &str, digests: [String; 2]) -> Result<Vec<ChangedFile>> {
        self.uploads.changes(&self.runtime.who, skill, digests).await
    }

    /// Whether it is the user who started a private server.
    pub fn is_local(&self) -> bool {
        !self.runtime.who.is_member()
    }
}

impl ApproverCaller<'_> {
    /// A page of the tenant's pending requests, by id, and the id after which the next page starts.
    pub async fn pending_requests(
        &self,
        after: String,
        limit: u32,
    ) -> Result<(Vec<PendingRequest>, Option<String>)> {
        self.authorizer().pending_after(&self.who, after, limit).await
    }

    /// A page of the tenant's grants, and the skill, digest and place after which the next page starts.
    pub async fn grants(&self, after: [String; 3], limit: u32) -> Result<(Vec<Grant>, Option<[String; 3]>)> {
        self.authorizer().grants_after(&self.who, after, limit).await
    }

    /// The requests that wait, in brief, and a mark of the list. It waits a while for that to be another than `known`.
    pub async fn inbox(&self, known: &str, wait: Duration) -> Result<(String, Vec<InboxEntry>)> {
        self.authorizer().inbox(&self.who, known, wait).await
    }

    /// Stores a grant for a skill as it is now.
    pub async fn grant(&self, skill: &str, access: Access, terms: &GrantTerms) -> Result<ApprovalRequest> {
        let place = self.caller.server.folder.get().cloned().map_or(GrantPlace::Managed, GrantPlace::Folder);
        self.authorizer().grant(&self.who, skill, place, access, terms).await
    }

    /// `None` means commands with no skill. With a `user`, only what is theirs alone goes.
    pub async fn revoke(&self, skill: Option<&str>, user: Option<&str>) -> Result<Vec<Grant>> {
        self.authorizer().revoke(&self.who, skill, user).await
    }

    /// How a skill differs now from its last grant. `None` if it has had none.
    pub async fn changes_since_grant(&self, skill: &str) -> Result<Option<Vec<ChangedFile>>> {
        self.authorizer().changes_since_grant(&self.who, skill).await
    }

    /// Takes a zip or tar.gz with one skill in it.
    pub async fn upload_skill(&self, archive: Spool) -> Result<(Skill, Version)> {
        self.caller.uploads.add(&self.who, archive).await
    }

    /// With every version and grant of it.
    pub async fn delete_skill(&self, skill: &str) -> Result<()> {
        self.caller.uploads.delete(&self.who, skill).await
    }

    /// Makes an earlier version the one in use.
    pub async fn use_version(&self, skill: &str, digest: &str) -> Result<Version> {
        self.caller.uploads.use_version(&self.who, skill, digest).await
    }

    fn authorizer(&self) -> &Authorizer {
        &self.caller.runtime.parts.authorizer
    }
}

impl AdminCaller<'_> {
    /// The tenant's own rules.
    pub async fn policy(&self) -> Result<TenantPolicy> {
        self.parts.foundation.store.of(&self.who).policy().await
    }

    /// Replaces the fields that are given, so that editing a rule never switches scripts back on. Stops the tenant's
    /// runs if it switches them off.
    pub async fn set_policy(&self, fields: Map<String, Value>) -> Result<()> {
        let _turn = tenant_of(&self.who)?.changing.lock().await;
        let unchanged = |problem: String, hint: &str| {
            Error::arguments(format!("The policy was not changed: {problem}."), hint)
        };
        let mut policy = json!(self.policy().await?);
        for (name, value) in &fields {
            policy[name] = value.clone();
        }
        let policy: TenantPolicy = serde_json::from_value(policy)
            .map_err(|cause| unchanged(cause.to_string(), "Correct that field."))?;
        limits::check_rules(policy.approval().rules.keys())?;
        policy.approval().check().map_err(|problem| unchanged(problem, "Correct the rule."))?;
        self.parts
            .audit
            .record(&self.who, AuditEventKind::PolicyChanged, [json!({ "policy": policy })])
            .await?;
        self.parts.foundation.store.of(&self.who).change_policy(fields).await
    }

    /// A page of the tenant's events, the latest first, and whether there may be more.
    pub async fn audit_events(&self, filter: AuditFilter) -> Result<(Vec<AuditEvent>, bool)> {
        self.parts.audit.page(&self.who, filter).await
    }
}
