//! Programs, interpreters and packages for a run: built once, cached, and read-only afterwards.

mod advice;
mod behind;
mod build;
mod digests;
mod fallback;
mod index;
mod interpreter;
mod node;
mod programs;
mod provided_python;
mod public_index;
mod python;
mod recent;
mod registries;
mod routes;
mod source;
mod steering;
mod toolchain;
mod trial;
pub(crate) mod uv;

use std::sync::Arc;

pub(crate) use self::build::{Builder, Record};
pub(crate) use self::interpreter::{Finder, Program, is_in_range};
pub(crate) use self::programs::{Providers, probe_conda};
use self::recent::Recent;
pub(crate) use self::registries::Registries;
pub(crate) use self::routes::{OwnIndexes, how_to_define};
pub(crate) use self::toolchain::Toolchain;
use crate::cache::Cache;
use crate::config::Config;
use crate::error::Result;
use crate::foundation::Foundation;
use crate::host::Host;
use crate::sandboxes::Sandboxes;

/// Provides programs, interpreters and packages, from the cache or by building them.
pub(crate) struct Environments {
    host: Arc<Host>,
    config: Arc<Config>,
    cache: Cache,
    sandboxes: Arc<Sandboxes>,
    recent: Recent,
}

impl Environments {
    pub fn new(foundation: &Foundation) -> Self {
        let Foundation { host, config, cache, sandboxes, .. } = foundation.clone();
        Self { host, config, cache, sandboxes, recent: Recent::default() }
    }

    /// Finds programs where scripts will run.
    pub async fn finder(&self) -> Result<Finder<'_>> {
        Ok(Finder { machine: self.sandboxes.backend()?.machine().await?, ..Finder::here(&self.host) })
    }
}
