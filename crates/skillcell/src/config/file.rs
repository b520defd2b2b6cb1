//! `skillcell.toml` as it is written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use skillcell_backends::{ContainerSettings, E2bSettings, KubernetesSettings};
use skillcell_sandbox::HostRule;

use super::Webhook;
use crate::error::{Error, ErrorCode, Result};
use crate::needs::{Ecosystem, ProgramSpec, Requirement};
use crate::records::{LocalAccess, Rules, secret_name};
use crate::text::{pattern, without_credentials};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

/// One `skillcell.toml`, as it is written.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    version: Option<u32>,
    pub skill_paths: Vec<PathBuf>,
    pub backend: Option<BackendName>,
    pub isolation: Option<Isolation>,
    pub uv: Option<PathBuf>,
    pub container: ContainerSettings,
    pub e2b: E2bSettings,
    pub kubernetes: KubernetesSettings,
    pub database: Option<String>,
    pub storage: Option<String>,
    pub programs: ProgramSettings,
    pub limits: Limits,
    pub notify: Option<Webhook>,
    pub quotas: Quotas,
    pub tenants: BTreeMap<String, Quotas>,
    pub approval: Rules,
    pub skills: BTreeMap<String, SkillSettings>,
}

/// The values of the setting `backend`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BackendName {
    #[cfg_attr(target_os = "linux", default)]
    Local,
    #[cfg_attr(not(target_os = "linux"), default)]
    Container,
    Kubernetes,
    E2b,
    Unconfined,
    Disabled,
}

/// The tier of the launcher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Isolation {
    #[default]
    Auto,
    Namespaces,
    Landlock,
}

/// The table `[programs]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProgramSettings {
    pub source: ProgramSource,
    /// If it is given, no other program is provided.
    allow: Option<Vec<String>>,
    pub conda_mirror: Option<String>,
    /// An address, which a suite can follow.
    pub debian_mirror: Option<String>,
}

/// Whose programs a run gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProgramSource {
    /// The machine's, and ours where it has none.
    #[default]
    Auto,
    /// Ours wherever we have one.
    Managed,
    Host,
}

/// The table `[limits]`, as it is written.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    pub timeout_seconds: Option<NonZeroU32>,
    pub max_timeout_seconds: Option<NonZeroU32>,
    pub memory_mib: Option<NonZeroU32>,
    pub cpus: Option<u32>,
    pub processes: Option<NonZeroU32>,
    pub disk_mib: Option<NonZeroU32>,
    pub cache_mib: Option<NonZeroU32>,
    pub output_bytes: Option<NonZeroU32>,
    pub resource_bytes: Option<NonZeroU32>,
    pub session_idle_seconds: Option<NonZeroU32>,
    pub sandbox_idle_seconds: Option<NonZeroU32>,
    pub keep_idle_seconds: Option<NonZeroU32>,
    pub cells: Option<NonZeroU32>,
    pub spare_memory_mib: Option<u32>,
    pub spare_idle_seconds: Option<NonZeroU32>,
    pub concurrent_runs: Option<NonZeroU32>,
    pub queued_runs: Option<NonZeroU32>,
}

/// The table `[quotas]`, as it is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Quotas {
    pub concurrent_runs: Option<NonZeroU32>,
    pub queued_runs: Option<u32>,
    pub sessions: Option<u32>,
    pub cells: Option<u32>,
    pub disk_mib: Option<u32>,
    pub spare_memory_mib: Option<u32>,
    pub hosts: Option<Vec<String>>,
}

/// One `[skills.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SkillSettings {
    pub enabled: Option<bool>,
    pub hosts: Vec<String>,
    pub secrets: Vec<String>,
    pub publish: bool,
    /// Absolute, once the file has been applied.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub python: Option<String>,
    pub python_packages: Vec<String>,
    pub node_packages: Vec<String>,
    pub programs: Vec<String>,
    pub writable: Option<bool>,
    /// Whether packages come from the user's index, whichever one the skill names.
    pub use_own_index: bool,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |problem: &dyn Display| {
            let message = format!("{} is not valid: {}", path.display(), problem.to_string().trim_end());
            Error::new(
                ErrorCode::InvalidConfig,
                message,
                "Correct the file; docs/configuration.md lists every key.",
            )
        };
        // It may be a pipe, which has no length.
        let mut bytes = Vec::new();
        fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
            |cause| {
                let message = format!("{} cannot be read: {cause}.", path.display());
                Error::new(ErrorCode::InvalidConfig, message, "Check the path and its permissions.")
            },
        )?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(invalid(&"it is over 1 MiB"));
        }
        let file: Self =
            toml::from_str(&skillcell_format::decode(&bytes)).map_err(|cause| invalid(&cause))?;
        file.check().map_err(|problem| invalid(&problem))?;
        Ok(file)
    }

    /// Without what a project's file can add: skills, and their packages and writable copies.
    pub fn restrictions(mut self) -> Self {
        self.skill_paths.clear();
        for skill in self.skills.values_mut() {
            *skill = SkillSettings { enabled: skill.enabled, ..SkillSettings::default() };
        }
        self
    }

    fn check(&self) -> Result<(), String> {
        if let Some(version) = self.version.filter(|version| *version != VERSION) {
            return Err(format!("it has version {version}, and this skillcell reads version {VERSION}"));
        }
        self.approval.check()?;
        self.programs.check().map_err(|problem| format!("in [programs], {problem}"))?;
        self.quotas.check().map_err(|problem| format!("in [quotas], {problem}"))?;
        for (name, quotas) in &self.tenants {
            quotas.check().map_err(|problem| format!("in [tenants.{name}], {problem}"))?;
        }
        for (name, skill) in &self.skills {
            let problem = |problem: String| format!("in [skills.{name}], {problem}");
            skill.packages().map_err(problem)?;
            skill.programs().map_err(problem)?;
            skill.hosts.iter().try_for_each(|host| host.parse::<HostRule>().map(drop)).map_err(problem)?;
            skill.secrets.iter().try_for_each(|name| secret_name::check(name)).map_err(problem)?;
            let is_clear = |path: &&PathBuf| {
                (path.is_absolute() || path.starts_with("~")) && !path.iter().any(|name| name == "..")
            };
            if let Some(path) = skill.read.iter().chain(&skill.write).find(|path| !is_clear(path)) {
                return Err(problem(format!(
                    "`{}` must start with `/` or `~/`, and have no `..`",
                    path.display()
                )));
            }
            if let Some(python) =
                skill.python_versions().filter(|text| text.parse::<pep440_rs::VersionSpecifiers>().is_err())
            {
                return Err(problem(format!(
                    "`{python}` is not a Python version such as \"3.12\" or \">=3.11\""
                )));
            }
        }
        Ok(())
    }
}

impl Quotas {
    fn check(&self) -> Result<(), String> {
        self.hosts.iter().flatten().try_for_each(|host| host.parse::<HostRule>().map(drop))
    }
}

impl ProgramSettings {
    pub fn allows(&self, program: &ProgramSpec) -> bool {
        let is_it = |text: &String| program_in(text).is_ok_and(|allowed| allowed.key() == program.key());
        self.allow.as_ref().is_none_or(|allowed| allowed.iter().any(is_it))
    }

    fn check(&self) -> Result<(), String> {
        self.allow.iter().flatten().try_for_each(|text| check_allowed(text))?;
        let is_address = |mirror: &&String| pattern!(r"^https?://[!-~]+( [\w.-]+)?$").is_match(mirror);
        match [&self.conda_mirror, &self.debian_mirror]
            .into_iter()
            .flatten()
            .find(|mirror| !is_address(mirror))
        {
            Some(mirror) => Err(format!("`{}` is not an HTTP address", without_credentials(mirror))),
            None => Ok(()),
        }
    }
}

/// An entry of `allow` must be one that can allow something, and must not seem to hold a program to a version.
fn check_allowed(text: &str) -> Result<(), String> {
    let program = program_in(text)?;
    if matches!(program, ProgramSpec::Command(_)) && program.known().is_none() {
        return Err(format!(
            "`{text}` in `allow` is no command that skillcell provides; write a package as `conda:NAME`"
        ));
    }
    if program.has_version() {
        return Err(format!(
            "`{text}` in `allow` has a version; write `{}`, and pin versions in skillcell.lock",
            program.key()
        ));
    }
    Ok(())
}

/// `program:` can be left out.
fn program_in(text: &str) -> Result<ProgramSpec, String> {
    ProgramSpec::prefixed(text).unwrap_or_else(|| ProgramSpec::parse(text))
}

impl SkillSettings {
    pub fn local_access(&self) -> LocalAccess {
        let texts =
            |paths: &[PathBuf]| paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        LocalAccess { publish: self.publish, read: texts(&self.read), write: texts(&self.write) }
    }

    pub fn programs(&self) -> Result<Vec<ProgramSpec>, String> {
        self.programs.iter().map(|text| program_in(text)).collect()
    }

    pub fn packages(&self) -> Result<Vec<Requirement>, String> {
        let python = self.python_packages.iter().map(|text| Requirement::parse(Ecosystem::Python, text));
        python
            .chain(self.node_packages.iter().map(|text| Requirement::parse(Ecosystem::Node, text)))
            .collect()
    }

    /// `python` as version specifiers.
    pub fn python_versions(&self) -> Option<String> {
        let python = self.python.as_deref()?;
        Some(if python.starts_with(|c: char| c.is_ascii_digit()) {
            format!("=={python}.*")
        } else {
            python.to_owned()
        })
    }
}
