//! Counts a tenant's sessions against its quota of disk.

use super::{Session, Sessions};
use crate::disk::tree_bytes;
use crate::error::{Error, ErrorCode, Result};
use crate::principal::Principal;
use crate::task::blocking;

pub(crate) fn disk_is_full() -> Error {
    Error::new(
        ErrorCode::QuotaExceeded,
        "The tenant's disk quota has no room for this.",
        "Delete files, sessions or skills, run `rm` in a session, or ask the operator to raise `disk_mib`.",
    )
}

impl Sessions {
    /// How many more bytes the principal may store.
    pub async fn free_bytes(&self, who: &Principal) -> Result<u64> {
        let Some(tenant) = who.tenant() else { return Ok(u64::MAX) };
        Ok(tenant.quotas.disk_bytes().saturating_sub(self.store.of(who).bytes_used().await?))
    }

    /// The same, but it fails if that is none, or less than `needed`.
    pub async fn check_quota(&self, who: &Principal, needed: u64) -> Result<u64> {
        let free = self.free_bytes(who).await?;
        if free < needed.max(1) { Err(disk_is_full()) } else { Ok(free) }
    }

    /// Notes a use that may have changed its files. A tenant's are counted, and fill its quota if they cannot be.
    pub async fn touch(&self, who: &Principal, session: &Session) -> Result<()> {
        let (folder, mut bytes) = (session.lease.path().to_owned(), None);
        if let Some(tenant) = who.tenant() {
            bytes = Some(blocking(move || tree_bytes(&folder)).await.unwrap_or(tenant.quotas.disk_bytes()));
        }
        self.store.of(who).touch_session(session.id.clone(), bytes).await
    }
}
