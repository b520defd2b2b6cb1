//! Plain data that every layer shares: requests, grants, results and events. Nothing here reads or writes anything.

mod access;
mod cell;
mod event;
mod files;
mod grant;
mod local;
mod packages;
mod programs;
mod progress;
mod question;
mod request;
mod result;
mod review;
mod rules;
mod run_list;
mod secret;
pub(crate) mod secret_name;
pub(crate) mod settings_names;
mod token;
mod usage;

pub use self::access::Access;
pub(crate) use self::access::host_rules;
pub use self::cell::{CellInfo, CellProcess};
pub(crate) use self::event::timestamp;
pub use self::event::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification};
pub(crate) use self::files::INSIDE;
pub use self::files::{FileChange, FileChangeKind, FileInfo, SessionInfo, Version};
pub(crate) use self::grant::GrantScope;
pub use self::grant::{
    Approvals, Grant, GrantPlace, GrantTerms, PendingRequest, RequestState, RequestStatus,
};
pub use self::local::LocalAccess;
pub use self::packages::ListedPackage;
pub(crate) use self::programs::programs_among;
pub(crate) use self::progress::{RecentOutput, RunStep, Standing, TAIL_BYTES};
pub(crate) use self::question::{command_line, shortened};
pub use self::request::{Answer, ApprovalRequest, Approver, ChangesSinceGrant};
pub use self::result::{Port, RunResult, RunStatus};
pub use self::review::{ChangedFile, InboxEntry, LaterReview, Review, ReviewedFile, SkillChange};
pub use self::rules::TenantPolicy;
pub(crate) use self::rules::{Mode, Origin, Rules};
pub use self::run_list::{RunFilter, RunRecord, RunSummary};
pub(crate) use self::secret::KeySource;
pub use self::secret::SecretInfo;
pub use self::token::{Role, Token};
pub use self::usage::{Usage, Use};
