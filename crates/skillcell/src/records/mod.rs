//! Plain data that every layer shares: requests, grants, results and events. Nothing here reads or writes anything.

mod access;
mod cell;
mod event;
mod files;
mod grant;
mod local;
mod programs;
mod progress;
mod request;
mod result;
mod rules;
mod secret;
pub(crate) mod secret_name;
pub(crate) mod settings_names;
mod token;

pub use self::access::Access;
pub(crate) use self::access::host_rules;
pub use self::cell::{CellInfo, CellProcess};
pub(crate) use self::event::timestamp;
pub use self::event::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification};
pub(crate) use self::files::INSIDE;
pub use self::files::{FileChange, FileChangeKind, FileInfo, SessionInfo, Version};
pub(crate) use self::grant::GrantScope;
pub use self::grant::{Approvals, Grant, GrantPlace, PendingRequest};
pub use self::local::LocalAccess;
pub(crate) use self::programs::programs_among;
pub(crate) use self::progress::{RecentOutput, RunStep, Standing, TAIL_BYTES};
pub use self::request::{Answer, ApprovalRequest, Approver, ChangesSinceGrant};
pub use self::result::{Port, RunResult, RunStatus};
pub use self::rules::TenantPolicy;
pub(crate) use self::rules::{Mode, Origin, Rules};
pub(crate) use self::secret::KeySource;
pub use self::secret::SecretInfo;
pub use self::token::{Role, Token};
