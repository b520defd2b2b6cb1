//! One tenant of a server: its policy, its uploaded skills, and its share of the machine.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::share::{Share, Turn};
use crate::cache::Staged;
use crate::catalog::Skill;
use crate::config::Quotas;
use crate::error::{At, Error, ErrorCode, Result};
use crate::plan::{Action, Plan};
use crate::run::Queue;
use crate::runtime::Runtime;
use crate::task::blocking;

pub(crate) struct Tenant {
    pub quotas: Quotas,
    pub queue: Queue,
    pub share: Share,
    pub skills: Mutex<Vec<Skill>>,
    /// Held while its skills are changed.
    pub changing: tokio::sync::Mutex<()>,
    /// The names and digests that `skills` were read for.
    pub loaded: tokio::sync::Mutex<Vec<(String, String)>>,
    /// The bytes of uploads that are under way.
    arriving: AtomicU64,
}

impl Tenant {
    pub fn new(quotas: Quotas) -> Self {
        let queue = Queue::new(quotas.concurrent_runs, quotas.queued_runs);
        Self {
            quotas,
            queue,
            share: Share::new(),
            skills: Mutex::default(),
            changing: ().into(),
            loaded: Default::default(),
            arriving: 0.into(),
        }
    }
}

fn full() -> Error {
    Error::new(
        ErrorCode::QuotaExceeded,
        "The tenant's disk quota has no room for this.",
        "Delete files, sessions or skills, run `rm` in a session, or ask the operator to raise `disk_mib`.",
    )
}

impl Runtime {
    /// How many more bytes the tenant may store. Fails if that is none.
    pub(crate) async fn room(&self) -> Result<u64> {
        let Some(tenant) = &self.tenant else { return Ok(u64::MAX) };
        tenant
            .quotas
            .disk_bytes()
            .checked_sub(self.store.bytes_used().await?)
            .filter(|room| *room > 0)
            .ok_or_else(full)
    }

    /// The same for a run. A command in a session may start with no room, and can then only remove files.
    pub(crate) async fn room_for(&self, plan: &Plan) -> Result<u64> {
        let may_remove = plan.session.is_some() && matches!(plan.action, Action::Command { .. });
        match self.room().await {
            Err(error) if error.code == ErrorCode::QuotaExceeded && may_remove => Ok(0),
            room => room,
        }
    }

    pub(super) async fn require_room(&self, bytes: u64) -> Result<()> {
        if bytes > self.room().await? { Err(full()) } else { Ok(()) }
    }
}

/// An upload on its way to disk. Its bytes count against the quota as they arrive.
pub struct Spool {
    folder: Staged,
    file: Arc<std::fs::File>,
    tenant: Option<Arc<Tenant>>,
    room: u64,
    pub(super) bytes: u64,
    turn: Option<Turn>,
}

impl Spool {
    pub(super) async fn new(runtime: &Runtime) -> Result<Self> {
        let (room, folder) = (runtime.room().await?, runtime.cache.stage()?);
        let file = std::fs::File::create(folder.path().join("upload")).at(folder.path())?.into();
        Ok(Self { folder, file, tenant: runtime.tenant.clone(), room, bytes: 0, turn: None })
    }

    /// Adds to it.
    pub async fn push(&mut self, chunk: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
        let length = chunk.as_ref().len() as u64;
        self.bytes += length;
        if self
            .tenant
            .as_ref()
            .is_some_and(|tenant| tenant.arriving.fetch_add(length, Ordering::Relaxed) + length > self.room)
        {
            return Err(full());
        }
        let file = self.file.clone();
        blocking(move || (&*file).write_all(chunk.as_ref())).await.at(self.path())
    }

    /// Once all has arrived, waits for the tenant's turn to store it. The turn ends when the upload is dropped.
    pub async fn finish(&mut self) {
        if let Some(tenant) = &self.tenant {
            self.turn = Some(tenant.share.turn().await);
        }
    }

    pub(super) fn path(&self) -> PathBuf {
        self.folder.path().join("upload")
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.tenant.iter().for_each(|tenant| _ = tenant.arriving.fetch_sub(self.bytes, Ordering::Relaxed));
    }
}
