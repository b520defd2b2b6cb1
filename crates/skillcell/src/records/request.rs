//! What a person is asked, and what they can answer.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use skillcell_format::FileIndex;

use super::programs::megabytes;
use super::{Access, LaterReview, LocalAccess};
use crate::needs::ProgramSpec;

/// Decides on a run that neither a rule nor a grant covers.
///
/// Any `Fn(&ApprovalRequest) -> Answer` is an approver. To wait for an answer, implement the trait with
/// [`async_trait`](crate::async_trait).
#[async_trait]
pub trait Approver: Send + Sync {
    /// The answer to one request.
    async fn decide(&self, request: &ApprovalRequest) -> Answer;

    /// For skillcell's own terminal question, which can show the script. It is no part of the stable API.
    #[doc(hidden)]
    async fn decide_with_review(&self, request: &ApprovalRequest, _review: LaterReview<'_>) -> Answer {
        self.decide(request).await
    }
}

#[async_trait]
impl<F: Fn(&ApprovalRequest) -> Answer + Send + Sync> Approver for F {
    async fn decide(&self, request: &ApprovalRequest) -> Answer {
        self(request)
    }
}

/// An approver's decision, with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Run this exact request.
    Once(String),
    /// Run it, and store a grant.
    Always(String),
    /// Do not run it. The reason becomes the result's `outcome`. Nothing is stored.
    Deny(String),
    /// Nobody can be asked now. The request is stored, and the result is `approval_required`.
    Later,
    /// As `Always`, and the grant gets the request's [`offer`](ApprovalRequest::offer) too. No other answer gives that.
    AlwaysWithOffer(String),
}

/// What is about to run. As text, it is the question for a person, with control characters escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// On a server, the user who asks.
    pub user: Option<String>,
    /// `None` for a command with no skill.
    pub skill_name: Option<String>,
    /// The skill's id.
    pub skill_id: Option<String>,
    /// The folder that the skill is in.
    pub skill_path: Option<String>,
    /// The digest to which a grant is bound.
    pub digest: Option<String>,
    /// The files and skills outside that folder which the digest covers, each by its path from there.
    pub outside: Vec<String>,
    /// `None` for a command.
    pub script_name: Option<String>,
    /// The interpreter or program; `None` if nothing is to run.
    pub runner: Option<String>,
    /// The script's or program's arguments.
    pub args: Vec<String>,
    /// The start of standard input, unless it is a stream.
    pub stdin: Option<String>,
    /// The folder that it starts in, if that is not the workspace.
    pub work_dir: Option<String>,
    /// The names of the variables that the caller sets.
    pub variables: Vec<String>,
    /// Host files that the run can read.
    pub inputs: Vec<String>,
    /// The time limit.
    pub timeout_seconds: u32,
    /// What this run installs. Node's packages start with `npm:`, and programs with `program:` or `conda:`.
    pub packages: Vec<String>,
    /// The programs among those, without `program:`.
    pub programs: Vec<String>,
    /// About how many MB those programs download, unless they are in the cache. A `conda:` package is not counted.
    pub programs_megabytes: u32,
    /// What else the skill may need later, which a grant covers too.
    pub other_packages: Vec<String>,
    /// The hosts that the run can reach.
    pub hosts: Vec<String>,
    /// The names of the secrets that the run gets.
    pub secrets: Vec<String>,
    /// The ports and folders that the run has by a grant or by the configuration.
    pub local_access: LocalAccess,
    /// Those that the skill is set to want or has had before. Only the answer `AlwaysWithOffer` gives them.
    pub offer: LocalAccess,
    /// Those hosts and secrets that the configuration gives, or a grant for one user or for a time. A new grant does not store them.
    pub configured: Vec<String>,
    /// What a new grant lacks or risks, one sentence each.
    pub notes: Vec<String>,
    /// If the run has been made already, the hosts that it was kept from. They are among `hosts`.
    pub blocked_hosts: Vec<String>,
    /// The user's folder that the run can write to; `None` for a managed workspace.
    pub workspace: Option<String>,
    /// `None` if the skill has had no grant.
    pub changes: Option<ChangesSinceGrant>,
}

/// How a skill differs from what its last grant covered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ChangesSinceGrant {
    /// New files.
    pub added: Vec<String>,
    /// Files with other content.
    pub modified: Vec<String>,
    /// Files that are gone.
    pub removed: Vec<String>,
    /// New packages.
    pub packages: Vec<String>,
}

impl ChangesSinceGrant {
    pub(crate) fn between(old: &FileIndex, new: &FileIndex, packages: Vec<String>) -> Self {
        let only_in = |one: &FileIndex, other: &FileIndex| {
            one.0.keys().filter(|path| !other.0.contains_key(*path)).map(ToString::to_string).collect()
        };
        let modified =
            new.0.iter().filter(|(path, content)| old.0.get(*path).is_some_and(|was| was != *content));
        let modified = modified.map(|(path, _)| path.to_string()).collect();
        Self { added: only_in(new, old), modified, removed: only_in(old, new), packages }
    }
}

impl ApprovalRequest {
    /// Adds programs to what the run installs.
    pub(crate) fn with_programs(mut self, programs: &[ProgramSpec]) -> Self {
        self.packages.extend(programs.iter().map(ToString::to_string));
        Self {
            programs: programs.iter().map(ProgramSpec::name).collect(),
            programs_megabytes: megabytes(programs),
            ..self
        }
    }

    pub(crate) fn show_access(&mut self, all: &Access, configured: &Access) {
        (self.hosts, self.secrets) =
            (all.hosts.iter().cloned().collect(), all.secrets.iter().cloned().collect());
        self.local_access = all.local.clone();
        self.configured = configured.hosts.iter().chain(&configured.secrets).cloned().collect();
    }

    /// Moves what a person has accepted from the offer to what the run has.
    pub(crate) fn take_offer(&mut self, accepted: &LocalAccess) {
        (self.local_access, self.offer) = (self.local_access.union(accepted), self.offer.without(accepted));
    }

    /// What any approval of it gives.
    pub(crate) fn access(&self) -> Access {
        let is_given = |name: &&String| !self.configured.contains(name);
        Access::of(self.hosts.iter().filter(is_given), self.secrets.iter().filter(is_given))
    }

    /// For the audit trail. Standard input is data, and stays out of it.
    pub(crate) fn to_event(&self) -> serde_json::Value {
        let mut event = serde_json::json!(self);
        if let Some(fields) = event.as_object_mut() {
            fields.retain(|name, _| !["stdin", "changes", "configured", "outside"].contains(&&**name))
        }
        event
    }

    pub(crate) fn all_packages(&self) -> BTreeSet<String> {
        self.packages.iter().chain(&self.other_packages).cloned().collect()
    }
}
