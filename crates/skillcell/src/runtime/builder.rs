//! Sets a runtime up.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Parts, Runtime};
use crate::catalog::roots;
use crate::config::Config;
use crate::error::Result;
use crate::foundation::Foundation;
use crate::host::Host;
use crate::principal::Principal;
use crate::records::Approver;
use crate::skills::Skills;
use crate::text::quote;

/// Sets up a [`Runtime`]. What is not set is as the `skillcell` program has it.
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    skills: Vec<PathBuf>,
    only: Vec<String>,
    config: Option<PathBuf>,
    home: Option<PathBuf>,
    current_dir: Option<PathBuf>,
    backend: Option<String>,
    approver: Option<Arc<dyn Approver>>,
}

impl RuntimeBuilder {
    /// Adds a folder to search for skills. Once there is one, the usual folders are not searched.
    pub fn skills(mut self, folder: impl Into<PathBuf>) -> Self {
        self.skills.push(folder.into());
        self
    }

    /// Adds a skill, by name or id, to the only ones that can be seen and used.
    pub fn only(mut self, skill: impl Into<String>) -> Self {
        self.only.push(skill.into());
        self
    }

    /// Reads this file in place of the user's `skillcell.toml`.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.config = Some(file.into());
        self
    }

    /// Keeps configuration, state and caches in this folder, as `SKILLCELL_HOME` does.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home = Some(folder.into());
        self
    }

    /// Where relative paths start, and where a project's skills and configuration are looked for.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.current_dir = Some(folder.into());
        self
    }

    /// Overrides `backend` in the configuration.
    pub fn backend(mut self, name: impl Into<String>) -> Self {
        self.backend = Some(name.into());
        self
    }

    /// Who is asked about a run that no rule or grant covers. Without an approver, such a run is denied.
    pub fn approver(mut self, approver: impl Approver + 'static) -> Self {
        self.approver = Some(Arc::new(approver));
        self
    }

    /// Reads the configuration. Nothing is written until something needs it.
    pub fn build(self) -> Result<Runtime> {
        let mut host = Host::capture(self.current_dir, self.home)?;
        let config = Config::load(&host, self.config.as_deref(), self.backend.as_deref())?;
        let roots = if self.skills.is_empty() {
            roots::usual(&host, &config)
        } else {
            roots::given(&host, &self.skills)?
        };
        let option = |name: &str, path: &PathBuf| {
            format!(" --{name} {}", quote(&host.expand(path, &host.cwd).to_string_lossy()))
        };
        let folders = self.skills.iter().map(|folder| option("skills", folder));
        host.options = folders.chain(self.config.iter().map(|file| option("config", file))).collect();
        let who = Principal::local(&host.user());
        let foundation = Foundation::new(host, config)?;
        let skills = Skills::new(&foundation, roots, self.only).into();
        Ok(Runtime { parts: Parts::new(foundation, skills, self.approver).into(), who })
    }
}
