//! The entry point of the library. It holds no logic: each method hands its call to the part that owns it.

mod builder;
mod parts;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::RuntimeBuilder;
pub(crate) use self::parts::Parts;
use crate::author::{Author, PackReport, Validation};
use crate::catalog::Catalog;
use crate::cell::End;
use crate::doctor::{self, Diagnosis};
use crate::error::Result;
use crate::gc::{self, GcReport};
use crate::install::Installer;
use crate::needs::NeedsReport;
use crate::page::Page;
use crate::principal::Principal;
use crate::records::{
    Access, Answer, ApprovalRequest, Approvals, AuditEvent, AuditFilter, AuditVerification, CellInfo, Grant,
    GrantPlace, GrantTerms, PendingRequest, RequestStatus, Review, ReviewedFile, RunResult, SecretInfo,
    SessionInfo,
};
use crate::resource::LoadedSkill;
use crate::run::RunRequest;
use crate::secret::Secret;
use crate::session::Session;
use crate::tools::Toolbox;

/// Finds, loads and runs skills. Clones are cheap and share everything.
///
/// Its async methods need a Tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) parts: Arc<Parts>,
    /// Who each call is made for.
    pub(crate) who: Principal,
}

impl Runtime {
    /// Starts to set one up.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Settings that were read but have no effect. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.parts.foundation.config.warnings
    }

    /// The skills as they are now.
    pub async fn catalog(&self) -> Catalog {
        self.parts.skills.catalog(&self.who).await
    }

    /// A skill's instructions and file list. Here and everywhere, `skill` is a name or an id.
    pub async fn load_skill(&self, skill: &str) -> Result<LoadedSkill> {
        self.parts.skills.load(&self.who, skill).await
    }

    /// One page of a skill's text file, from `offset` bytes in.
    pub async fn read_resource(&self, skill: &str, path: &str, offset: u64) -> Result<Page> {
        self.parts.skills.read(&self.who, skill, path, offset).await
    }

    /// Opens any file of a skill, text or not.
    pub async fn open_resource(&self, skill: &str, path: &str) -> Result<File> {
        self.parts.skills.open(&self.who, skill, path).await
    }

    /// What a skill needs and what is missing. Installs and runs nothing.
    pub async fn check_skill(&self, skill: &str) -> Result<NeedsReport> {
        self.parts.checker.check(&self.who, skill).await
    }

    /// Runs a script or a command in a sandbox, if it is approved.
    ///
    /// Dropping the future cancels the run: its processes end, and the workspace is still checked for
    /// protected paths.
    pub async fn run(&self, request: RunRequest) -> Result<RunResult> {
        self.parts.executor.run(&self.who, request).await
    }

    /// Tools that work in a new session's managed workspace.
    pub fn toolbox(&self) -> Toolbox {
        Toolbox::new(self.parts.tools.clone(), self.who.clone(), None)
    }

    /// Makes a session with an empty workspace.
    pub async fn new_session(&self) -> Result<Session> {
        self.parts.sessions.create(&self.who, None).await
    }

    /// Opens a session, which counts as a use of it.
    pub async fn session(&self, id: &str) -> Result<Session> {
        self.parts.sessions.open(&self.who, id).await
    }

    /// The sessions that have not expired, the most recently used first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        self.parts.sessions.list(&self.who).await
    }

    /// The cells that are living, whichever process started them. The one that was used last comes first.
    pub async fn cells(&self) -> Result<Vec<CellInfo>> {
        self.parts.cells.list(&self.who).await
    }

    /// Ends a cell: its processes get `SIGTERM`, and are killed after three seconds. Returns how it was just before.
    pub async fn stop_cell(&self, id: &str) -> Result<CellInfo> {
        self.parts.cells.stop(&self.who, id).await
    }

    /// The same for all of them.
    pub async fn stop_all_cells(&self) -> Result<Vec<CellInfo>> {
        self.parts.cells.stop_each(&self.who, &self.cells().await?, End::Stopped).await
    }

    /// Removes a session with its cells and all its files, unless it is open.
    pub async fn remove_session(&self, id: &str) -> Result<()> {
        self.parts.cells.end_with_session(&self.who, id).await?;
        self.parts.sessions.remove(&self.who, id).await
    }

    /// The grants and the pending requests.
    pub async fn approvals(&self) -> Result<Approvals> {
        self.parts.authorizer.approvals(&self.who.as_approver()?).await
    }

    /// A request that still waits for an answer.
    pub async fn pending_request(&self, request_id: &str) -> Result<PendingRequest> {
        self.parts.authorizer.pending(&self.who.as_approver()?, request_id).await
    }

    /// Applies a person's answer to a pending request, and returns what was asked. Nothing runs until it is asked for again.
    ///
    /// A refusal is only recorded. The request can still be approved, since some clients decline without showing the question.
    pub async fn answer_request(&self, request_id: &str, answer: Answer) -> Result<ApprovalRequest> {
        self.answer_request_with(request_id, answer, GrantTerms::default()).await
    }

    /// The same for an answer that stores a grant, which then has these limits.
    pub async fn answer_request_with(
        &self,
        request_id: &str,
        answer: Answer,
        terms: GrantTerms,
    ) -> Result<ApprovalRequest> {
        self.parts.authorizer.answer(&self.who.as_approver()?, request_id, answer, &terms).await
    }

    /// Ends a pending request, so that it can no longer be approved. Whoever asked is told the reason.
    pub async fn decline_request(&self, request_id: &str, reason: &str) -> Result<ApprovalRequest> {
        self.parts.authorizer.decline(&self.who.as_approver()?, request_id, reason).await
    }

    /// A pending request with its script, and a diff of what has changed since the skill's last grant.
    pub async fn review_request(&self, request_id: &str) -> Result<Review> {
        self.parts.authorizer.review(&self.who.as_approver()?, request_id).await
    }

    /// Any file of a pending request's skill, as it was when the request was made.
    pub async fn review_file(&self, request_id: &str, path: &str) -> Result<ReviewedFile> {
        self.parts.authorizer.review_file(&self.who.as_approver()?, request_id, path).await
    }

    /// How a request stands. While it is pending, this waits up to `wait` for an answer, which any process can give.
    pub async fn wait_for_answer(&self, request_id: &str, wait: Duration) -> Result<RequestStatus> {
        self.parts.authorizer.status(&self.who, request_id, wait).await
    }

    /// Stores a grant for a skill as it is now, or adds to the one that it has, and returns what it covers. It opens these
    /// hosts and secrets and no others, whatever the skill asks for. This is a person's decision: never let a model reach it.
    pub async fn grant(&self, skill: &str, place: GrantPlace, access: Access) -> Result<ApprovalRequest> {
        self.grant_with(skill, place, access, GrantTerms::default()).await
    }

    /// The same for a grant with limits. It stands beside any other that the skill has.
    pub async fn grant_with(
        &self,
        skill: &str,
        place: GrantPlace,
        access: Access,
        terms: GrantTerms,
    ) -> Result<ApprovalRequest> {
        self.parts.authorizer.grant(&self.who.as_approver()?, skill, place, access, &terms).await
    }

    /// Removes the grants and requests of a skill, by name or id, even if the skill is gone, and ends its runs. Returns
    /// the grants.
    pub async fn revoke(&self, skill: &str) -> Result<Vec<Grant>> {
        self.parts.authorizer.revoke(&self.who.as_approver()?, Some(skill), None).await
    }

    /// The same for commands that name no skill.
    pub async fn revoke_commands(&self) -> Result<Vec<Grant>> {
        self.parts.authorizer.revoke(&self.who.as_approver()?, None, None).await
    }

    /// Stores a secret, in place of any with its name and skill.
    pub async fn set_secret(&self, secret: Secret) -> Result<SecretInfo> {
        self.parts.vault.set(&self.who, secret).await
    }

    /// The stored secrets, by name.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        self.parts.vault.list(&self.who).await
    }

    /// Removes a secret. `skill` may be left out if only one secret has the name.
    pub async fn remove_secret(&self, name: &str, skill: Option<&str>) -> Result<SecretInfo> {
        self.parts.vault.remove(&self.who, name, skill).await
    }

    /// The events that match, the oldest first.
    pub async fn audit_events(&self, filter: AuditFilter) -> Result<Vec<AuditEvent>> {
        self.parts.audit.events(&self.who.as_admin()?, filter).await
    }

    /// Works every hash out again.
    pub async fn verify_audit(&self) -> Result<AuditVerification> {
        self.parts.audit.verify(&self.who.as_admin()?).await
    }

    /// For the project of the current folder.
    pub fn installer(&self) -> Installer {
        Installer::new(&self.parts.foundation, self.parts.checker.clone(), self.who.clone())
    }

    /// Makes a small skill that validates and runs, in a new folder whose name becomes the skill's.
    pub fn new_skill(&self, folder: impl AsRef<Path>) -> Result<PathBuf> {
        self.author().new_skill(folder.as_ref())
    }

    /// Checks the skill in a folder, or every skill under it.
    pub async fn validate(&self, path: impl AsRef<Path>) -> Result<Vec<Validation>> {
        self.author().validate(path.as_ref(), false).await
    }

    /// The same, after it has made the safe repairs.
    pub async fn validate_and_fix(&self, path: impl AsRef<Path>) -> Result<Vec<Validation>> {
        self.author().validate(path.as_ref(), true).await
    }

    /// Packs a skill, given by its folder, name or id, into `output` or else `NAME.zip`.
    pub async fn pack(&self, skill: &str, output: Option<PathBuf>) -> Result<PackReport> {
        self.author().pack(skill, output).await
    }

    /// Makes a whole trial launch, and looks for interpreters.
    pub async fn doctor(&self) -> Diagnosis {
        doctor::diagnose(&self.parts.foundation, &self.parts.environments).await
    }

    /// Removes expired sessions, download caches, and what belongs to skills that are gone, have changed or
    /// have not run for 30 days.
    pub async fn gc(&self) -> Result<GcReport> {
        self.parts.cells.sweep().await;
        gc::collect(&self.parts.foundation, &self.parts.sessions, false).await
    }

    /// Removes expired sessions, all that is cached, and idle remote sandboxes.
    pub async fn gc_all(&self) -> Result<GcReport> {
        self.parts.cells.sweep().await;
        gc::collect(&self.parts.foundation, &self.parts.sessions, true).await
    }

    fn author(&self) -> Author {
        Author::new(&self.parts.foundation, self.parts.skills.clone(), self.who.clone())
    }
}
