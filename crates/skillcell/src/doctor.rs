//! What this machine can enforce and run.

use std::path::PathBuf;

use serde::Serialize;
use skillcell_sandbox::Probe;

use crate::config::Config;
use crate::environment::{Environments, Finder, Providers, probe_conda, uv};
use crate::error::{Error, ErrorCode};
use crate::foundation::Foundation;
use crate::needs::Provider;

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
    /// Interpreters, installers, and the providers of programs.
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
    let finder = finder.unwrap_or(Finder::here(&foundation.host));
    let providers = providers(foundation, &environments.providers(&finder)).await;
    let mut diagnosis = Diagnosis {
        ok: trial.is_ok(),
        isolation: None,
        problem: None,
        weakened: None,
        protections: Vec::new(),
        tools: [tools(&finder, &foundation.config, providers[0].ok), providers.into()].concat(),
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

/// conda-forge first. It is asked over the network, unless the settings rule it out.
async fn providers(
    Foundation { host, config, .. }: &Foundation,
    providers: &Providers,
) -> [DoctorFinding; 2] {
    let mut conda = providers.check(Provider::CondaForge);
    if conda.is_ok() {
        conda = probe_conda(host, config).await;
    }
    let finding = |name: &str, works: Result<(), String>, gives: &str| DoctorFinding {
        name: name.into(),
        ok: works.is_ok(),
        detail: works.map_or_else(|reason| format!("not used: {reason}"), |()| gives.into()),
    };
    [
        finding("conda-forge", conda, "it answers, and provides programs and interpreters"),
        finding(
            "debian",
            providers.check(Provider::Debian),
            "apt is here, to fetch a browser, LibreOffice or LaTeX",
        ),
    ]
}

fn tools(finder: &Finder<'_>, config: &Config, has_conda: bool) -> Vec<DoctorFinding> {
    let unless_provided =
        |otherwise| if has_conda { "conda-forge will provide it when a skill needs it" } else { otherwise };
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
        tools.push(finding("python", None, unless_provided("Python scripts cannot run")));
    }
    let program = |name| finder.program(name).map(|program| program.path);
    let without_uv = if finder.machine.is_some() {
        unless_provided("packages cannot be installed")
    } else {
        "it will be installed when a skill needs packages"
    };
    tools.extend([
        finding("uv", uv::installed(config, finder), without_uv),
        finding("node", program("node"), unless_provided("JavaScript and TypeScript cannot run")),
        finding("bun", program("bun"), "it will be installed when a skill needs it"),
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
