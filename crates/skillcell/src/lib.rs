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

mod approval;
mod audit;
mod author;
mod backend;
mod cache;
mod catalog;
mod config;
mod doctor;
mod egress;
mod environment;
mod error;
mod gc;
mod host;
mod install;
mod lease;
mod needs;
mod package;
mod page;
mod resource;
mod run;
mod runner;
mod runtime;
mod secret;
#[doc(hidden)]
pub mod service;
mod session;
mod snapshot;
mod stamp;
mod storage;
mod store;
mod text;
mod tools;
mod workspace;

pub use approval::{
    Access, Answer, ApprovalRequest, Approvals, Approver, Changes, Grant, GrantPlace, PendingRequest,
};
pub use async_trait::async_trait;
pub use audit::{Event, EventKind, LogFilter, Verification};
pub use author::{Packed, Problem, Severity, Validation};
pub use catalog::{Catalog, Prompt, Skill, Skipped};
pub use doctor::{Diagnosis, Finding};
pub use error::{Error, ErrorCode, Result};
pub use gc::Collected;
pub use install::{AddRequest, Available, Delta, Difference, InstallStatus, Installed, Installer};
pub use needs::{Check, Missing, MissingKind, Need};
pub use package::{Package, PackagedFile};
pub use page::Page;
pub use resource::{FileInfo, LoadedSkill};
pub use run::{Progress, RunRequest, RunResult, Status};
pub use runtime::{Runtime, RuntimeBuilder};
pub use secret::{Secret, SecretInfo};
pub use session::{Session, SessionInfo};
pub use tokio_util::sync::CancellationToken;
pub use tools::{CallOptions, Image, Question, ToolDefinition, ToolOutput, Toolbox};
pub use workspace::{Change, FileChange};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
