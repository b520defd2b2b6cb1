//! Whether skillcell can provide a program here, and what a user can do where it cannot.

use std::path::Path;
use std::sync::Arc;

use super::debian;
use crate::config::{Config, ProgramSource};
use crate::environment::{Environments, Finder};
use crate::host::has_system_program;
use crate::needs::{KnownProgram, ProgramSpec, Provider, Source};
use crate::text::run_again_with;

pub(super) const WITHOUT_CONDA: &str = "this build of skillcell lacks the feature `conda`";
/// conda-forge's programs name the system's loader.
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];
/// Each package manager, with how it installs.
const INSTALLERS: [(&str, &str); 5] = [
    ("apt", "sudo apt install"),
    ("dnf", "sudo dnf install"),
    ("pacman", "sudo pacman -S"),
    ("zypper", "sudo zypper install"),
    ("apk", "sudo apk add"),
];

/// The sources of programs that the settings and the machine allow.
#[derive(Clone, Default)]
pub(crate) struct Providers {
    config: Arc<Config>,
    /// Whether scripts run in an image, and not on this machine.
    is_remote: bool,
}

impl Environments {
    pub fn providers(&self, finder: &Finder<'_>) -> Providers {
        Providers { config: self.config.clone(), is_remote: finder.machine.is_some() }
    }
}

impl Providers {
    /// Who would provide a program, or why nobody would.
    pub fn of(&self, program: &ProgramSpec) -> Result<Provider, String> {
        let provider = match (program, program.known().map(|row| &row.source)) {
            (ProgramSpec::Conda(_), _) => Provider::CondaForge,
            (_, None) => return Err("it is not in skillcell's table of programs, and none is guessed".into()),
            (_, Some(None)) => return Err("skillcell has no source for it".into()),
            (_, Some(Some(source))) => source.provider(),
        };
        self.check(provider)?;
        if !self.config.programs.allows(program) {
            return Err("it is not in `allow` under [programs] in skillcell.toml".into());
        }
        if let Some(Some(Source::Debian(layer))) = program.known().map(|row| &row.source) {
            debian::check_sources(layer, &self.config.programs)?;
        }
        Ok(provider)
    }

    /// Says why a provider cannot be used at all, if that is so. It does not ask the network.
    pub fn check(&self, provider: Provider) -> Result<(), String> {
        let why_not = if self.config.programs.source == ProgramSource::Host {
            "`source` under [programs] in skillcell.toml is \"host\""
        } else if provider == Provider::Debian {
            return debian::check_tools();
        } else if !cfg!(feature = "conda") {
            WITHOUT_CONDA
        } else if !self.is_remote && !LOADERS.iter().any(|loader| Path::new(loader).exists()) {
            "conda-forge's programs need glibc on x86-64 or 64-bit Arm"
        } else {
            return Ok(());
        };
        Err(why_not.into())
    }

    /// Whether ours is used even where the machine has its own.
    pub(super) fn come_first(&self) -> bool {
        self.config.programs.source == ProgramSource::Managed
    }

    /// What to do about a command that a run missed.
    pub fn how_to_add(&self, command: &str) -> String {
        let program = ProgramSpec::command(command);
        match self.of(&program) {
            Ok(_) => format!(
                "This run was not given `{command}`. To add it, {}.",
                run_again_with(&[&program.to_string()])
            ),
            Err(reason) => self.how_to_supply(&program, &reason),
        }
    }

    /// What to do about a program that a sandbox lacks, and that nobody provides for this `reason`.
    pub fn how_to_supply(&self, program: &ProgramSpec, reason: &str) -> String {
        let name = program.name();
        if let (None, Some(row)) = (program.known(), KnownProgram::in_package(&name)) {
            return format!(
                "`{name}` is a package, not a command. For its commands, write `program:{}`.",
                row.name()
            );
        }
        let mut hint = format!("skillcell cannot provide `{name}`: {reason}. {}", self.how_to_install(&name));
        if matches!(program, ProgramSpec::Command(_))
            && program.known().is_none()
            && self.check(Provider::CondaForge).is_ok()
        {
            hint += " If conda-forge has it, `--with conda:PACKAGE` adds it.";
        }
        hint
    }

    /// How the user installs a program without us.
    pub fn how_to_install(&self, name: &str) -> String {
        let known = ProgramSpec::command(name).known().map(|row: &KnownProgram| row.debian_package);
        let installer =
            INSTALLERS.iter().find(|(manager, _)| has_system_program(manager)).unwrap_or(&INSTALLERS[0]).1;
        match known.filter(|package| !package.is_empty()) {
            package if self.is_remote => format!(
                "Ask the user to add `{name}` to the sandbox's image, with `skillcell image build --packages {}`.",
                package.unwrap_or("PACKAGE").replace(' ', ",")
            ),
            Some(package) => format!(
                "Ask the user to install `{name}` on this machine; its usual package is `{package}` (`{installer} {package}`)."
            ),
            None => format!(
                "Ask the user to install `{name}` under /usr or /usr/local, where a sandbox can see it."
            ),
        }
    }
}
