//! Chooses where scripts run.

use std::sync::Arc;
use std::time::Duration;

use skillcell_backends::{Common, Engine, Remote, name_for};
use skillcell_sandbox::{Backend, Tier};

use crate::cache::{Cache, Shelf};
use crate::config::{BackendName, Config, Isolation};
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

/// Nothing is started or called yet. `database` names one that replicas share.
pub(crate) fn choose(host: &Host, config: &Config, database: Option<&str>) -> Result<Arc<dyn Backend>> {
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
