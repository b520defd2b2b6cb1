//! What every part of the library stands on: the machine, the configuration, and the places where state is kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cache::Cache;
use crate::config::Config;
use crate::error::{ErrorCode, Result};
use crate::host::Host;
use crate::sandboxes::Sandboxes;
use crate::storage::{self, Bucket};
use crate::store::Store;
use crate::task::blocking;

/// How long a server's run waits for its database or its bucket.
const OUTAGE: Duration = Duration::from_secs(180);

/// The handles from which each part takes those that it needs, when it is made.
#[derive(Clone)]
pub(crate) struct Foundation {
    pub host: Arc<Host>,
    pub config: Arc<Config>,
    pub cache: Cache,
    pub store: Store,
    pub bucket: Option<Arc<dyn Bucket>>,
    pub sandboxes: Arc<Sandboxes>,
    pub deployment: Deployment,
}

/// The kind of process that the library is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deployment {
    /// A command, or a program that embeds the library.
    Local,
    /// A server with all of its state on this machine.
    Server,
    /// A server that keeps its files in a bucket.
    ServerWithBucket,
    /// One of several servers that share a database.
    Replica,
}

impl Foundation {
    /// Nothing is opened, written or called yet.
    pub fn new(host: Host, config: Config) -> Result<Self> {
        let store = Store::new(&host, config.database.as_deref(), config.webhook.is_some())?;
        Ok(Self {
            cache: Cache::new(&host.cache),
            bucket: config.storage.as_deref().map(|url| storage::open(&host, url)).transpose()?,
            sandboxes: Sandboxes::new(&host, &config, store.shared_as()).into(),
            store,
            host: host.into(),
            config: config.into(),
            deployment: Deployment::Local,
        })
    }

    /// The same handles, in a process that serves.
    pub fn served(&self) -> Self {
        let deployment = match &self.bucket {
            _ if self.store.is_shared() => Deployment::Replica,
            Some(_) => Deployment::ServerWithBucket,
            None => Deployment::Server,
        };
        Self { deployment, ..self.clone() }
    }

    /// Tries the database, unless it has yet to be made, and the bucket if there is one.
    pub async fn check_stores(&self) -> Result<()> {
        if self.store.is_shared() || self.host.state.join("state.db").exists() {
            self.store.ping().await?;
        }
        let Some(bucket) = self.bucket.clone() else { return Ok(()) };
        blocking(move || bucket.check()).await
    }
}

impl Deployment {
    /// Tries again for a while if the state is on another machine and that is away. It is for runs, which wait much
    /// longer than requests do.
    pub async fn through_outage<T, F: Future<Output = Result<T>>>(
        self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let (started, waits) = (Instant::now(), matches!(self, Self::ServerWithBucket | Self::Replica));
        loop {
            match attempt().await {
                Err(error)
                    if error.code == ErrorCode::StorageFailed && waits && started.elapsed() < OUTAGE =>
                {
                    tokio::time::sleep(Duration::from_secs(2)).await
                }
                done => return done,
            }
        }
    }
}
