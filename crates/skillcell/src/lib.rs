//! Runs Agent Skills in a sandbox, with their dependencies, after one human approval.
//!
//! ```no_run
//! use skillcell::{Answer, ApprovalRequest, RunRequest, Runtime};
//!
//! # async fn example() -> skillcell::Result<()> {
//! let runtime = Runtime::builder()
//!     .skills("examples/skills")
//!     .approver(|request: &ApprovalRequest| match request.packages.is_empty() {
//!         true => Answer::Once("It installs nothing.".into()),
//!         false => Answer::Deny("Packages need a review.".into()),
//!     })
//!     .build()?;
//! let request = RunRequest::script("csv-profile", "scripts/profile.py").args(["input/data.csv"]).input("data.csv");
//! println!("{}", runtime.run(request).await?.stdout.unwrap_or_default());
//! # Ok(())
//! # }
//! ```
//!
//! [`Runtime::toolbox`] gives the same to a model: tool definitions as JSON Schema, and one function that
//! carries out a call.
//!
//! The sandbox's launcher is your own program, started again. It is entered before `main`, so there is
//! nothing to call or install. For that reason this crate must be linked into an executable, not into a
//! shared library that another program loads.

#![warn(missing_docs)]

mod access;
mod approval;
mod audit;
mod author;
mod backend;
mod bundle;
mod cache;
mod catalog;
mod config;
mod disk;
mod doctor;
mod egress;
mod environment;
mod error;
mod gc;
mod host;
mod install;
#[doc(hidden)]
pub mod internal;
mod json;
mod lease;
mod page;
mod plan;
mod resource;
mod run;
mod runtime;
mod secret;
mod service;
mod session;
mod snapshot;
mod stamp;
mod standard;
mod storage;
mod store;
mod task;
mod text;
mod tools;
mod workspace;

pub use access::Access;
pub use approval::{
    Answer, ApprovalRequest, Approvals, Approver, ChangesSinceGrant, Grant, GrantPlace, PendingRequest,
};
pub use async_trait::async_trait;
pub use audit::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification};
pub use author::{PackReport, Severity, Validation, ValidationProblem};
pub use catalog::{Catalog, Prompt, Skill, Skipped};
pub use doctor::{Diagnosis, DoctorFinding};
pub use error::{Error, ErrorCode, Result};
pub use gc::GcReport;
pub use install::{
    AddRequest, AvailableSkill, InstallReport, InstallStatus, Installer, ListDiff, VersionDiff,
};
pub use needs::{Missing, MissingKind, Need, NeedsReport};
pub use page::Page;
pub use resource::{FileInfo, LoadedSkill};
pub use run::{RunProgress, RunRequest, RunResult, RunStatus};
pub use runtime::{Runtime, RuntimeBuilder};
pub use secret::{Secret, SecretInfo};
pub use session::{Session, SessionInfo};
use skillcell_needs::{self as needs, runner};
pub use tools::{CallOptions, Question, ToolDefinition, ToolImage, ToolOutput, Toolbox};
pub use workspace::{FileChange, FileChangeKind};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
