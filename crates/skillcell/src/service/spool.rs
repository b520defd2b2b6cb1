//! Receives a request's body on disk.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::cache::Staged;
use crate::error::{At, Result};
use crate::principal::Principal;
use crate::runtime::Parts;
use crate::session::disk_is_full;
use crate::task::blocking;
use crate::tenant::{Tenant, Turn};

/// An upload on its way to disk. Its bytes count against the quota as they arrive.
pub struct Spool {
    folder: Staged,
    file: Arc<std::fs::File>,
    tenant: Option<Arc<Tenant>>,
    free_bytes: u64,
    pub(super) bytes: u64,
    turn: Option<Turn>,
}

impl Spool {
    pub(super) async fn new(parts: &Parts, who: &Principal) -> Result<Self> {
        let (free_bytes, folder) =
            (parts.sessions.check_quota(who, 0).await?, parts.foundation.cache.stage()?);
        let file = std::fs::File::create(folder.path().join("upload")).at(folder.path())?.into();
        Ok(Self { folder, file, tenant: who.tenant().cloned(), free_bytes, bytes: 0, turn: None })
    }

    /// Adds to it.
    pub async fn push(&mut self, chunk: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
        let length = chunk.as_ref().len() as u64;
        self.bytes += length;
        if self.tenant.as_ref().is_some_and(|tenant| {
            tenant.arriving.fetch_add(length, Ordering::Relaxed) + length > self.free_bytes
        }) {
            return Err(disk_is_full());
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
        if let Some(tenant) = &self.tenant {
            tenant.arriving.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
