//! What this machine can enforce and run.

use std::path::PathBuf;

use serde::Serialize;
use skillcell_sandbox::Probe;

use crate::config::Config;
use crate::environment::{Environments, Finder, uv};
use crate::error::{Error, ErrorCode};
use crate::foundation::Foundation;

/// The outcome of a trial launch, and what was found on the machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether a sandbox starts.
    pub ok: bool,
    /// The kind of sandbox; `None` if none starts.
    pub isolation: Option<String>,
    /// Why none starts, with the fix as its hint.
    pub problem: Option<Error>,
    /// If it is not the strongest kind: why that did not start, with the fix as its hint.
    pub weakened: Option<Error>,
    /// Each protection, and how it is enforced.
    pub protections: Vec<DoctorFinding>,
    /// Interpreters and installers.
    pub tools: Vec<DoctorFinding>,
    /// Where skillcell keeps its files.
    pub paths: Vec<DoctorFinding>,
}

/// One line of a [`Diagnosis`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DoctorFinding {
    /// What was looked at.
    pub name: String,
    /// Whether it is enforced, or was found.
    pub ok: bool,
    /// How, or where.
    pub detail: String,
}

/// Makes a whole trial launch, and looks for interpreters.
pub(crate) async fn diagnose(foundation: &Foundation, environments: &Environments) -> Diagnosis {
    let stores = foundation.check_stores().await;
    let trial =
        async { Ok::<_, Error>(stores.clone().and(foundation.sandboxes.backend())?.probe().await?) }.await;
    let finder = if trial.is_ok() { environments.finder().await.ok() } else { None };
    let mut diagnosis = Diagnosis {
        ok: trial.is_ok(),
        isolation: None,
        problem: None,
        weakened: None,
        protections: Vec::new(),
        tools: tools(&finder.unwrap_or(Finder::here(&foundation.host)), &foundation.config),
        paths: places(foundation, stores.is_ok()),
    };
    match trial {
        Ok(probe) => diagnosis.add(probe),
        Err(problem) => diagnosis.problem = Some(problem),
    }
    diagnosis
}

impl Diagnosis {
    fn add(&mut self, probe: Probe) {
        self.isolation = Some(probe.isolation);
        self.weakened = probe.refusal.map(|refusal| {
            Error::new(
                ErrorCode::SandboxUnavailable,
                format!("The stronger tier {}.", refusal.cause),
                refusal.fix,
            )
        });
        let findings = probe.findings.into_iter();
        self.protections = findings
            .map(|found| DoctorFinding { name: found.name, ok: found.enforced, detail: found.detail })
            .collect();
    }
}

fn tools(finder: &Finder<'_>, config: &Config) -> Vec<DoctorFinding> {
    let finding = |name: &str, found: Option<PathBuf>, otherwise: &str| DoctorFinding {
        name: name.into(),
        ok: found.is_some(),
        detail: found.map_or(otherwise.into(), |path| path.display().to_string()),
    };
    let pythons = finder.pythons().into_iter();
    let mut tools = Vec::from_iter(
        pythons.map(|python| finding(&format!("python {}", python.version()), Some(python.program.path), "")),
    );
    if tools.is_empty() {
        tools.push(finding("python", None, "Python scripts cannot run"));
    }
    let program = |name| finder.program(name).map(|program| program.path);
    let without_uv = if finder.machine.is_some() {
        "packages cannot be installed"
    } else {
        "pip will install it when a skill needs packages"
    };
    tools.extend([
        finding("uv", uv::installed(config, finder), without_uv),
        finding("node", program("node"), "JavaScript and TypeScript cannot run"),
        finding("bun", program("bun"), "npm will install it when a skill needs it"),
    ]);
    tools
}

fn places(
    Foundation { host, config, store, bucket, .. }: &Foundation,
    stores_answer: bool,
) -> Vec<DoctorFinding> {
    let local = [("configuration", &config.path), ("state", &host.state), ("cache", &host.cache)].map(
        |(name, path)| DoctorFinding {
            name: name.into(),
            ok: path.exists(),
            detail: path.display().to_string(),
        },
    );
    let shared = [
        ("database", store.shared_as().map(String::from)),
        ("storage", bucket.as_ref().map(ToString::to_string)),
    ]
    .map(|(name, detail)| Some(DoctorFinding { name: name.into(), ok: stores_answer, detail: detail? }));
    local.into_iter().chain(shared.into_iter().flatten()).collect()
}
