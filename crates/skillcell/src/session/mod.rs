//! Sessions: a managed workspace and private homes that last across runs, until they have been idle too long.

mod handle;
mod quota;
mod runs;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::handle::Act;
pub use self::handle::{Session, all_files, page_of_files};
pub(crate) use self::quota::disk_is_full;
use crate::cache::Cache;
use crate::disk::children;
use crate::error::{Error, ErrorCode, Result};
use crate::foundation::{Deployment, Foundation};
use crate::host::now;
use crate::lease::{Lease, is_leased, is_remnant, remove_if_idle};
use crate::principal::Principal;
use crate::records::SessionInfo;
use crate::sandboxes::Sandboxes;
use crate::storage::{Bucket, Mirror};
use crate::store::Store;
use crate::task::blocking;
use crate::text::{nearest, new_id};

/// How long the local copy of a session that is in the bucket stays unused.
const COPY_KEPT_FOR: Duration = Duration::from_secs(15 * 60);

/// Makes, opens and removes sessions.
pub(crate) struct Sessions {
    /// It has a folder for each, named by its id.
    folder: PathBuf,
    idle_seconds: u32,
    cache: Cache,
    store: Store,
    bucket: Option<Arc<dyn Bucket>>,
    sandboxes: Arc<Sandboxes>,
    deployment: Deployment,
}

impl Sessions {
    pub fn new(foundation: &Foundation) -> Self {
        let Foundation { host, config, cache, store, bucket, sandboxes, deployment } = foundation.clone();
        let (folder, idle_seconds) = (host.state.join("sessions/v1"), config.limits.session_idle_seconds);
        Self { folder, idle_seconds, cache, store, bucket, sandboxes, deployment }
    }

    /// With `skills`, it can use only those of these ids.
    pub async fn create(&self, who: &Principal, skills: Option<Vec<String>>) -> Result<Session> {
        self.create_as(who, new_id("ses"), skills).await
    }

    /// Makes the session of this id anew if it has expired or been removed.
    pub async fn ensure(&self, who: &Principal, id: &str) -> Result<()> {
        match self.open(who, id).await {
            Err(error) if error.code == ErrorCode::SessionNotFound => {
                self.create_as(who, id.into(), None).await.map(drop)
            }
            found => found.map(drop),
        }
    }

    /// Opening a session counts as a use of it.
    pub async fn open(&self, who: &Principal, id: &str) -> Result<Session> {
        let (store, (used_at, skills)) = (self.store.of(who), self.find(who, id).await?);
        let folder = self.folder.join(id);
        // One that is in use has not been idle, however long ago that use began.
        if used_at < self.idle_since() && !is_leased(&folder) && !has_runs(&store, id).await? {
            return Err(Error::session_gone(id));
        }
        store.touch_session(id.into(), None).await?;
        if self.bucket.is_some() {
            return self.hold(&store, id.into(), skills).await;
        }
        let lease = Lease::take(&folder)?.ok_or_else(|| self.not_here(id))?;
        Ok(Session { id: id.into(), lease, mirror: None, skills })
    }

    /// Those that have not expired, the most recently used first.
    pub async fn list(&self, who: &Principal) -> Result<Vec<SessionInfo>> {
        if self.deployment == Deployment::Local {
            self.expire().await?;
        }
        self.store.of(who).sessions().await
    }

    /// Removes a session with all its files, unless it is open.
    pub async fn remove(&self, who: &Principal, id: &str) -> Result<()> {
        self.find(who, id).await?;
        if self.remove_unless_busy(&self.store.of(who), id).await?.is_none() {
            let message = format!("The session `{id}` is in use.");
            return Err(Error::new(
                ErrorCode::SessionBusy,
                message,
                "Wait for its runs to end, or stop them.",
            ));
        }
        self.sandboxes.release(Some(id)).await;
        Ok(())
    }

    /// Removes a session that only this handle knows of.
    pub async fn discard(&self, who: &Principal, session: &Session) -> Result<()> {
        session.let_go();
        self.remove(who, &session.id).await
    }

    /// Removes the idle sessions of every tenant, and returns the bytes that each freed.
    pub async fn expire(&self) -> Result<Vec<u64>> {
        let mut freed = Vec::new();
        for (tenant, id) in self.store.idle_sessions(self.idle_since()).await? {
            freed.extend(self.remove_unless_busy(&self.store.of_user(&tenant, ""), &id).await?);
        }
        let (all, has_bucket) = (self.folder.clone(), self.bucket.is_some());
        blocking(move || {
            for folder in children(&all) {
                // What a killed removal left, or a copy of what is in the bucket.
                if is_remnant(&folder) || has_bucket && Mirror::is_spare(&folder, COPY_KEPT_FOR) {
                    _ = remove_if_idle(&folder);
                }
            }
        })
        .await;
        Ok(freed)
    }

    async fn create_as(&self, who: &Principal, id: String, skills: Option<Vec<String>>) -> Result<Session> {
        // A server does this now and then. Whatever stops it will show in `gc`, and need not stop this.
        if self.deployment == Deployment::Local {
            _ = self.expire().await;
        }
        let (store, most) =
            (self.store.of(who), who.tenant().map_or(u32::MAX, |tenant| tenant.quotas.sessions));
        if !store.put_session(id.clone(), skills.clone(), most).await? {
            let message = format!("The tenant has its {most} sessions already.");
            return Err(Error::new(
                ErrorCode::QuotaExceeded,
                message,
                "Delete some, or use one again by its `session_id`.",
            ));
        }
        self.hold(&store, id, skills).await
    }

    /// Makes the session's folder if it is missing, and fetches its files if they are in the bucket.
    async fn hold(&self, store: &Store, id: String, skills: Option<Vec<String>>) -> Result<Session> {
        let lease = self.cache.hold(&self.folder.join(&id))?;
        let mirror = match self.mirror(store, &id) {
            Some(mirror) => Some(mirror.open(lease.path()).await.map(|user| (mirror.clone(), user))?),
            None => None,
        };
        let session = Session { id, lease, mirror, skills };
        session.workspace().restore().map(|()| session)
    }

    fn mirror(&self, store: &Store, id: &str) -> Option<Mirror> {
        let bucket = self.bucket.clone()?;
        Some(Mirror { bucket, store: store.clone(), session: id.into(), run: None, lost: Default::default() })
    }

    /// Returns the bytes that it freed here.
    async fn remove_unless_busy(&self, store: &Store, id: &str) -> Result<Option<u64>> {
        if has_runs(store, id).await? {
            return Ok(None);
        }
        let folder = self.folder.join(id);
        let Some(freed) = blocking(move || remove_if_idle(&folder)).await? else { return Ok(None) };
        // First, since nothing would lead to the objects afterwards.
        if let Some(mirror) = self.mirror(store, id) {
            mirror.remove().await?;
        }
        store.remove_session(id.into()).await.map(|()| Some(freed))
    }

    /// When it was last used, and the skills that it keeps to. Only an id that this has found may become a path.
    async fn find(&self, who: &Principal, id: &str) -> Result<(i64, Option<Vec<String>>)> {
        let store = self.store.of(who);
        if let Some(found) = store.session(id.into()).await? {
            return Ok(found);
        }
        let known = store.sessions().await?;
        let ids = known.iter().take(100).map(|session| session.session_id.as_str());
        let hint = nearest(id, ids, "There are no sessions. Start a new one if you need it.");
        Err(Error::new(
            ErrorCode::SessionNotFound,
            format!("There is no session `{id}`; it may have expired."),
            hint,
        ))
    }

    /// For a session that the store has, and the disk does not.
    fn not_here(&self, id: &str) -> Error {
        if !self.store.is_shared() {
            return Error::session_gone(id);
        }
        let message = format!("The files of the session `{id}` are not on this machine.");
        Error::new(
            ErrorCode::StorageFailed,
            message,
            "Replicas need `storage` as well as `database`; see docs/operating.md.",
        )
    }

    fn idle_since(&self) -> i64 {
        now() - i64::from(self.idle_seconds)
    }
}

/// On any replica.
async fn has_runs(store: &Store, id: &str) -> Result<bool> {
    Ok(store.is_shared() && store.in_line(id.into(), None).await? > 0)
}
