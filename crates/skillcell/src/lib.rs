//! Runs Agent Skills in a sandbox, with their dependencies, after one human approval.
//!
//! ```no_run
//! use skillcell::{Answer, ApprovalRequest, RunRequest, Runtime};
//!
//! # async fn example() -> skillcell::Result<()> {
//! let runtime = Runtime::builder()
//!     .skills("examples/skills")
//!     .approver(|request: &ApprovalRequest| {
//!         if request.packages.is_empty() {
//!             Answer::Once("It installs nothing.".into())
//!         } else {
//!             Answer::Deny("Packages need a review.".into())
//!         }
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

use skillcell_needs::{self as needs, runner};

// The modules by layer, from the bottom up. Each uses only those before it, which `tests/layers.rs` checks.

// Plumbing.
mod task;

mod error;

mod text;

mod disk;

mod stamp;

mod lease;

mod cache;

mod json;

mod page;

// The machine.
mod host;

mod egress;

// Plain data.
mod records;

// Settings, who is acting, and where state is kept.
mod config;

mod tenant;

mod principal;

mod store;

mod storage;

mod sandboxes;

mod foundation;

// The parts that each own one kind of thing.
mod audit;

mod catalog;

mod snapshot;

mod compare;

mod outside;

mod spelling;

mod bundle;

mod neighbours;

mod resource;

mod standard;

mod skills;

mod hints;

mod secret;

mod workspace;

mod session;

mod environment;

// What is done with several of those, short of running.
mod check;

mod install;

mod author;

mod doctor;

mod gc;

// A run.
mod plan;

mod approval;

mod preload;

mod cell;

mod run;

// The ways in.
mod redact;

mod tools;

mod runtime;

mod service;

#[doc(hidden)]
pub mod internal;

pub use approval::Question;
pub use async_trait::async_trait;
pub use author::{PackReport, Severity, Validation, ValidationProblem};
pub use catalog::{Catalog, Prompt, Skill, Skipped};
pub use doctor::{Diagnosis, DoctorFinding};
pub use error::{Error, ErrorCode, Result};
pub use gc::GcReport;
pub use install::{
    AddRequest, AvailableSkill, InstallReport, InstallStatus, Installer, ListDiff, VersionDiff,
};
pub use needs::{Missing, MissingKind, Need, NeedsReport, Provider};
pub use page::Page;
pub use records::{
    Access, Answer, ApprovalRequest, Approvals, Approver, AuditEvent, AuditEventKind, AuditFilter,
    AuditVerification, CellInfo, CellProcess, ChangedFile, ChangesSinceGrant, FileChange, FileChangeKind,
    FileInfo, Grant, GrantPlace, GrantTerms, ListedPackage, LocalAccess, PendingRequest, Port, RequestState,
    RequestStatus, Review, ReviewedFile, RunResult, RunStatus, SecretInfo, SessionInfo, SkillChange,
};
pub use resource::LoadedSkill;
pub use run::{RunProgress, RunRequest};
pub use runtime::{Runtime, RuntimeBuilder};
pub use secret::Secret;
pub use session::Session;
pub use tools::{CallOptions, ToolDefinition, ToolImage, ToolOutput, Toolbox};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
