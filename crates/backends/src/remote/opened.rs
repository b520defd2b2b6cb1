//! A remote sandbox as the supervisor uses it.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex as SyncMutex};
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use skillcell_sandbox::{
    Error, Exit, Gateway, Guarding, Guards, Journals, Limit, Network, Process, Spec, Status, Tier, TmpEntry,
};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tracing::{Instrument, debug_span};

use super::binds::{Bind, Lent};
use super::connection::Connection;
use super::process;
use super::sandbox::Sandbox;
use super::tunnel::Tunnel;
use crate::blocking;
use crate::wire::{Request, Wire};

/// The most that is taken of what a guest says of its processes.
const MAX_STATUS_BYTES: usize = 128 << 10;

/// One sandbox of an engine's, with the connection to its guest.
pub(super) struct Opened {
    shared: Arc<Shared>,
    isolation: &'static str,
    tunnel: Option<Arc<Tunnel>>,
    /// `None` once it has been given up.
    sandbox: Mutex<Option<Sandbox>>,
}

/// What the runs in one sandbox have in common.
pub(super) struct Shared {
    pub connection: Connection,
    pub tier: Option<Tier>,
    pub lasts: bool,
    pub next_run: AtomicU32,
    /// As they were listed before the sandbox was made, for its only run.
    pub surveyed: SyncMutex<Option<Vec<Bind>>>,
    /// Held for each exchange of files, from before they are listed.
    pub lent: Arc<Mutex<Lent>>,
    disk_bytes: u64,
}

impl Opened {
    pub fn new(
        sandbox: Sandbox,
        connection: Connection,
        spec: &Spec,
        binds: Vec<Bind>,
        tier: Option<Tier>,
    ) -> Self {
        let tunnel = (spec.network == Network::Proxied).then(|| Tunnel::over(connection.link.clone()).into());
        let shared = Shared {
            connection,
            tier,
            lasts: spec.lasting.is_some(),
            next_run: AtomicU32::default(),
            surveyed: spec.lasting.is_none().then_some(binds).into(),
            lent: Arc::default(),
            disk_bytes: spec.limits.disk_bytes.unwrap_or(u64::MAX),
        };
        Self {
            shared: shared.into(),
            isolation: sandbox.engine.name(),
            tunnel,
            sandbox: Some(sandbox).into(),
        }
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        match self.shared.connection.link.ask(&request).await {
            Ok(answer) => answer,
            Err(cause) => Err(self.shared.lost(&cause).await),
        }
    }
}

impl Shared {
    pub async fn lost(&self, cause: &io::Error) -> Error {
        let (when, since) =
            if self.lasts { ("", "after its last run") } else { (" during the run", "before the run") };
        Error::new(
            format!("it was lost{when}: {}", self.connection.explain(cause).await),
            format!(
                "The workspace is as it was {since}. Run it again, which makes a new sandbox if need be."
            ),
        )
    }

    /// Asks for what programs have written, in a sandbox that lasts.
    pub async fn collect(&self) -> Result<Returned, Error> {
        let lent = self.lent.clone().lock_owned().await;
        if lent.names().is_empty() {
            return Ok(Returned::Whole);
        }
        match self.connection.link.request(&Request::Collect(lent.names())).await {
            Ok(stream) => self.take_back(Wire::over(stream), lent).await,
            Err(cause) => Err(self.lost(&cause).await),
        }
    }

    pub async fn take_back(&self, wire: Wire, mut lent: OwnedMutexGuard<Lent>) -> Result<Returned, Error> {
        let limit = self.disk_bytes;
        match blocking(move || lent.take_back(wire, limit)).instrument(debug_span!("receive_folders")).await {
            Ok(refused) => Ok(refused.map_or(Returned::Whole, Returned::Without)),
            Err(cause) if cause.kind() == io::ErrorKind::QuotaExceeded => Ok(Returned::TooMuch),
            Err(cause) => Err(incomplete(&self.connection.explain(&cause).await)),
        }
    }
}

/// How the files of a sandbox have come back.
pub(super) enum Returned {
    Whole,
    /// With the first change that could not be made.
    Without(String),
    TooMuch,
}

impl Returned {
    pub fn passed_limit(self) -> Result<Option<Limit>, Error> {
        match self {
            Self::Whole => Ok(None),
            Self::Without(cause) => Err(incomplete(&cause)),
            Self::TooMuch => Ok(Some(Limit::Disk)),
        }
    }
}

fn incomplete(cause: &str) -> Error {
    Error::new(
        format!("the script ran, but not all of its files came back: {cause}"),
        "Look at the workspace, its permissions and its free space.",
    )
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.shared.connection.link.cut();
    }
}

#[async_trait]
impl skillcell_sandbox::Sandbox for Opened {
    fn isolation(&self) -> &'static str {
        self.isolation
    }

    fn gateway(&self) -> Option<Arc<dyn Gateway>> {
        self.tunnel.clone().map(|tunnel| tunnel as _)
    }

    async fn spawn(&self, spec: &Spec) -> Result<Process, Error> {
        process::start(self.shared.clone(), spec).await
    }

    async fn status(&self) -> Result<Status, Error> {
        let status: Status = self.ask(Request::Status).await?;
        let bytes =
            status.output.len() + status.commands.iter().map(|command| command.len() + 32).sum::<usize>();
        Ok(if bytes > MAX_STATUS_BYTES { Status::default() } else { status })
    }

    async fn guard(&self, guards: Guards, how: Guarding) -> Result<Journals, Error> {
        let mut lent = self.shared.lent.lock().await;
        // The guards here are what protects the host. The guest's only spare its programs a late refusal.
        _ = self
            .shared
            .connection
            .link
            .ask::<Result<(), Error>>(&Request::Guard(lent.for_guest(&guards), how))
            .await;
        Ok(lent.guard(&guards, how))
    }

    async fn read_tmp(&self, path: &str) -> Result<Result<TmpEntry, String>, Error> {
        self.ask(Request::ReadTmp(path.into())).await
    }

    async fn ended(&self) -> Result<Exit, Error> {
        self.ask(Request::Ended).await
    }

    async fn close(&self, grace: Duration) -> Result<(), Error> {
        let Some(sandbox) = self.sandbox.lock().await.take() else { return Ok(()) };
        let mut closed = Ok(None);
        if self.shared.lasts {
            closed = self
                .ask::<()>(Request::Close(grace))
                .await
                .and(self.shared.collect().await.and_then(Returned::passed_limit));
        }
        self.shared.connection.link.cut();
        sandbox.give_up().await;
        closed?.map_or(Ok(()), |_| Err(incomplete("they are over the limit on disk")))
    }
}
