//! What this machine can enforce and run.

use serde::Serialize;

use crate::environment::{Finder, uv};
use crate::error::{Error, ErrorCode, Result};
use crate::runtime::Runtime;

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

impl Runtime {
    /// Tries PostgreSQL and the bucket, where they are configured.
    pub(crate) async fn check_stores(&self) -> Result<()> {
        if self.store.is_shared() {
            self.store.ping().await?;
        }
        let Some(bucket) = self.bucket.clone() else { return Ok(()) };
        crate::task::blocking(move || bucket.check()).await
    }

    /// Makes a whole trial launch, and looks for interpreters.
    pub async fn doctor(&self) -> Diagnosis {
        let finding = |name: &str, found: Option<String>, otherwise: &str| DoctorFinding {
            name: name.into(),
            ok: found.is_some(),
            detail: found.unwrap_or_else(|| otherwise.into()),
        };
        let stores = self.check_stores().await;
        let trial = async { Ok::<_, Error>(stores.clone().and(self.backend())?.probe().await?) }.await;
        let finder = if trial.is_ok() { self.finder().await.ok() } else { None };
        let finder = finder.unwrap_or(Finder::here(&self.host));
        let mut tools: Vec<DoctorFinding> = finder
            .pythons()
            .iter()
            .map(|python| {
                finding(
                    &format!("python {}", python.version()),
                    Some(python.program.path.display().to_string()),
                    "",
                )
            })
            .collect();
        if tools.is_empty() {
            tools.push(finding("python", None, "Python scripts cannot run"));
        }
        let program = |name| finder.program(name).map(|program| program.path.display().to_string());
        tools.extend([
            finding(
                "uv",
                uv::installed(self, &finder).map(|path| path.display().to_string()),
                if finder.machine.is_some() {
                    "packages cannot be installed"
                } else {
                    "pip will install it when a skill needs packages"
                },
            ),
            finding("node", program("node"), "JavaScript and TypeScript cannot run"),
            finding("bun", program("bun"), "npm will install it when a skill needs it"),
        ]);
        let places =
            [("configuration", &self.config.path), ("state", &self.host.state), ("cache", &self.host.cache)];
        let paths = places.map(|(name, path)| DoctorFinding {
            name: name.into(),
            ok: path.exists(),
            detail: path.display().to_string(),
        });
        let shared = [
            ("database", self.store.shared_as().map(String::from)),
            ("storage", self.bucket.as_ref().map(ToString::to_string)),
        ];
        let shared = shared.into_iter().filter_map(|(name, detail)| {
            Some(DoctorFinding { name: name.into(), ok: stores.is_ok(), detail: detail? })
        });
        let paths = paths.into_iter().chain(shared).collect();
        let probe = trial.clone().ok();
        let weakened = probe.as_ref().and_then(|probe| probe.refusal.clone()).map(|refusal| {
            Error::new(
                ErrorCode::SandboxUnavailable,
                format!("The stronger tier {}.", refusal.cause),
                refusal.fix,
            )
        });
        let isolation = probe.as_ref().map(|probe| probe.isolation.clone());
        let protections = probe.into_iter().flat_map(|probe| probe.findings).map(|found| DoctorFinding {
            name: found.name,
            ok: found.enforced,
            detail: found.detail,
        });
        Diagnosis {
            ok: trial.is_ok(),
            isolation,
            problem: trial.err(),
            weakened,
            protections: protections.collect(),
            tools,
            paths,
        }
    }
}
