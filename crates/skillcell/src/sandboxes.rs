//! Where scripts run: the backend that the configuration chooses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skillcell_backends::{Common, Engine, Remote, name_for};
use skillcell_sandbox::{Backend, Tier};

use crate::cache::{Cache, Shelf};
use crate::config::{BackendName, Config, Isolation};
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

/// The configured backend, or why there is none, and what its sandboxes must not see.
pub(crate) struct Sandboxes {
    backend: Result<Arc<dyn Backend>>,
    kind: String,
    is_remote: bool,
    private_paths: Vec<PathBuf>,
}

impl Sandboxes {
    /// Nothing is started or called yet. `database` names one that replicas share.
    pub fn new(host: &Host, config: &Config, database: Option<&str>) -> Self {
        let own = [&host.config_folder, &host.state, &host.cache, &config.path];
        Self {
            backend: choose(host, config, database),
            kind: format!("{} {}", config.backend as u8, config.isolation as u8),
            is_remote: !matches!(config.backend, BackendName::Local),
            private_paths: own.into_iter().chain(&host.home).cloned().collect(),
        }
    }

    pub fn backend(&self) -> Result<&dyn Backend> {
        self.backend.as_deref().map_err(Clone::clone)
    }

    /// Equal for two processes whose sandboxes are of the same backend and tier.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Whether the configuration lets scripts run at all.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub fn are_enabled(&self) -> bool {
        self.backend.is_ok()
    }

    /// What no sandbox may see, wherever it lies.
    pub fn private_paths(&self) -> &[PathBuf] {
        &self.private_paths
    }

    /// Gives up the idle remote sandboxes of one session, or of all.
    pub async fn release(&self, session: Option<&str>) {
        if let Ok(backend) = &self.backend {
            backend.release(session).await;
        }
    }

    /// Removes what killed processes left.
    pub async fn sweep(&self) {
        if let Ok(backend) = &self.backend {
            backend.sweep().await;
        }
    }
}

fn choose(host: &Host, config: &Config, database: Option<&str>) -> Result<Arc<dyn Backend>> {
    let unavailable = |why: &str| {
        let hint =
            "To run scripts, the user can set `backend` in skillcell.toml; docs/backends.md has the choices.";
        Err(Error::new(ErrorCode::SandboxUnavailable, why, hint))
    };
    match config.backend {
        #[cfg(target_os = "linux")]
        BackendName::Local => {
            Ok(Arc::new(skillcell_sandbox::LocalBackend::new(tier(config), Default::default())))
        }
        #[cfg(not(target_os = "linux"))]
        BackendName::Local => unavailable("The local backend needs Linux."),
        #[cfg(feature = "container")]
        BackendName::Container => {
            Ok(remote(host, config, database, skillcell_backends::Containers::new(config.container.clone())))
        }
        #[cfg(feature = "e2b")]
        BackendName::E2b => {
            let variable = |name: &str| host.variable(name).map(String::from);
            Ok(remote(host, config, database, skillcell_backends::E2b::new(config.e2b.clone(), variable)))
        }
        #[cfg(feature = "kubernetes")]
        BackendName::Kubernetes => {
            let own = host.clone();
            let engine =
                skillcell_backends::Kubernetes::new(config.kubernetes.clone(), move |name| own.program(name));
            Ok(remote(host, config, database, engine))
        }
        #[cfg(not(feature = "kubernetes"))]
        BackendName::Kubernetes => Err(Error::not_built("Kubernetes")),
        BackendName::Disabled => unavailable("Running scripts is switched off."),
        BackendName::Unconfined => unavailable("skillcell runs no script without a sandbox."),
        #[cfg(not(feature = "container"))]
        BackendName::Container => unavailable("This build has no `container` backend."),
        #[cfg(not(feature = "e2b"))]
        BackendName::E2b => unavailable("This build has no `e2b` backend."),
    }
}

fn tier(config: &Config) -> Option<Tier> {
    match config.isolation {
        Isolation::Auto => None,
        Isolation::Namespaces => Some(Tier::Namespaces),
        Isolation::Landlock => Some(Tier::Landlock),
    }
}

#[cfg_attr(not(any(feature = "container", feature = "e2b", feature = "kubernetes")), expect(dead_code))]
fn remote(
    host: &Host,
    config: &Config,
    database: Option<&str>,
    engine: impl Engine + 'static,
) -> Arc<dyn Backend> {
    // All who share the state share its sessions, and so its sandboxes.
    let owner = database
        .map_or_else(|| name_for(&(rustix::system::uname().nodename(), &host.state)), |name| name_for(&name));
    let idle = Duration::from_secs(config.limits.sandbox_idle_seconds.into());
    let cache = Cache::new(&host.cache).shelf(Shelf::Images);
    Arc::new(Remote::new(
        engine,
        Common { owner, idle, tier: tier(config), cache, takes_turns: database.is_some() },
    ))
}
