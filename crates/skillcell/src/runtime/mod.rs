//! The entry point of the library.

mod builder;

use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use skillcell_sandbox::Backend;

pub use self::builder::RuntimeBuilder;
use crate::approval::Approver;
use crate::bundle::Bundle;
use crate::cache::Cache;
use crate::catalog::{Catalog, Memory, Root, Skill};
use crate::config::Config;
use crate::environment::{Finder, OwnIndexes, Recent};
use crate::error::Result;
use crate::host::Host;
use crate::needs::{NeedsReport, program_hint};
use crate::page::Page;
use crate::resource::{self, LoadedSkill};
use crate::run::Queue;
use crate::service::{Server, Tenant};
use crate::storage::Bucket;
use crate::store::Store;
use crate::task::blocking;

/// The tenant of a runtime that serves one user.
pub(crate) const LOCAL_TENANT: &str = "local";

/// Finds, loads and runs skills. Clones are cheap and share everything.
///
/// Its async methods need a Tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

/// Public in name only, as the target of `Deref`: it is not exported and has no public member.
#[derive(Clone)]
pub struct Shared {
    pub(crate) host: Arc<Host>,
    pub(crate) config: Arc<Config>,
    pub(crate) roots: Vec<Root>,
    pub(crate) cache: Cache,
    pub(crate) store: Store,
    pub(crate) bucket: Option<Arc<dyn Bucket>>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) has_run: Arc<AtomicBool>,
    /// Set in a server, and for all but a private one's user, the tenant too.
    pub(crate) server: Option<Arc<Server>>,
    pub(crate) tenant: Option<Arc<Tenant>>,
    /// Who the audit trail says is acting.
    pub(crate) actor: String,
    /// The options with which the program would find the same skills and settings.
    options: String,
    pub(crate) only: Vec<String>,
    pub(crate) memory: Arc<Mutex<Memory>>,
    pub(crate) recent: Arc<Recent>,
    backend: Result<Arc<dyn Backend>>,
}

#[doc(hidden)]
impl Deref for Runtime {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Runtime {
    /// Starts to set one up.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Settings that were read but have no effect. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.config.warnings
    }

    /// The skills as they are now.
    pub async fn catalog(&self) -> Catalog {
        let runtime = self.clone();
        blocking(move || runtime.scan()).await
    }

    /// A skill's instructions and file list. Here and everywhere, `skill` is a name or an id.
    pub async fn load_skill(&self, skill: &str) -> Result<LoadedSkill> {
        self.with_skill(skill, |_, skill| resource::load(skill)).await
    }

    /// One page of a skill's text file, from `offset` bytes in.
    pub async fn read_resource(&self, skill: &str, path: &str, offset: u64) -> Result<Page> {
        let path = path.to_owned();
        self.with_skill(skill, move |runtime, skill| {
            let (file, path) = resource::open(skill, &path)?;
            Page::read(file, path.as_str(), offset, runtime.config.limits.resource_bytes)
        })
        .await
    }

    /// Opens any file of a skill, text or not.
    pub async fn open_resource(&self, skill: &str, path: &str) -> Result<File> {
        let path = path.to_owned();
        self.with_skill(skill, move |_, skill| Ok(resource::open(skill, &path)?.0)).await
    }

    /// What a skill needs and what is missing. Installs and runs nothing.
    pub async fn check_skill(&self, skill: &str) -> Result<NeedsReport> {
        self.with_skill(skill, Self::needs_of).await
    }

    /// Blocks.
    pub(crate) fn needs_of(&self, skill: &Skill) -> Result<NeedsReport> {
        // While an engine is down, this machine's programs are the best guess.
        let finder =
            tokio::runtime::Handle::current().block_on(self.finder()).unwrap_or(Finder::here(&self.host));
        let Bundle { needs, declared, .. } = Bundle::of(self, skill)?;
        let mut unset = declared.secrets;
        if !unset.is_empty() {
            let stored = tokio::runtime::Handle::current().block_on(self.secrets_for(skill))?;
            unset.retain(|name| !stored.contains_key(name));
        }
        let unset = unset.into_iter().map(|name| (name.clone(), self.how_to_set(skill, &name))).collect();
        let indexes = std::cell::LazyCell::new(|| OwnIndexes::read(&finder));
        Ok(needs.check(
            &skill.name,
            |program| (!finder.has(program)).then(|| program_hint(program, finder.machine.is_some())),
            unset,
            |claim| indexes.meet(claim),
        ))
    }

    async fn with_skill<T: Send + 'static>(
        &self,
        skill: &str,
        work: impl FnOnce(&Self, &Skill) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (runtime, skill) = (self.clone(), skill.to_owned());
        blocking(move || work(&runtime, runtime.scan_for(Some(&skill), None).find(&skill)?)).await
    }

    /// The same runtime, with the state of this tenant and user.
    pub(crate) fn acting_for(&self, tenant: &str, user: &str, actor: String) -> Self {
        Self(Arc::new(Shared { store: self.store.of(tenant, user), actor, ..Shared::clone(self) }))
    }

    pub(crate) fn served_by(&self, server: Arc<Server>, tenant: Option<Arc<Tenant>>) -> Self {
        Self(Arc::new(Shared { server: Some(server), tenant, ..Shared::clone(self) }))
    }

    /// On a server, only the operator's configuration opens a private address.
    pub(crate) fn may_grant(&self, host: &str) -> bool {
        self.tenant.is_none()
            || !host.parse::<skillcell_sandbox::HostRule>().is_ok_and(|rule| rule.is_private())
    }

    /// How a person starts skillcell so that it sees the same skills and state as we do.
    pub(crate) fn command(&self) -> String {
        self.host.command() + &self.options
    }

    pub(crate) fn backend(&self) -> Result<&dyn Backend> {
        self.backend.as_deref().map_err(Clone::clone)
    }

    /// Finds programs where scripts will run.
    pub(crate) async fn finder(&self) -> Result<Finder<'_>> {
        Ok(Finder { machine: self.backend()?.machine().await?, ..Finder::here(&self.host) })
    }

    /// Gives up the idle remote sandboxes of one session, or of all.
    pub(crate) async fn release_sandboxes(&self, session: Option<&str>) {
        if let Ok(backend) = self.backend() {
            backend.release(session).await;
        }
    }

    /// What no sandbox may see, wherever it lies.
    pub(crate) fn private_paths(&self) -> Vec<PathBuf> {
        let host = &self.host;
        [&host.config_folder, &host.state, &host.cache, &self.config.path]
            .into_iter()
            .chain(&host.home)
            .cloned()
            .collect()
    }
}
