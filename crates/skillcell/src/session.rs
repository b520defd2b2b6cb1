//! Sessions: a managed workspace and private homes that last across runs, until they have been idle too long.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use serde::Serialize;

use crate::error::{Error, ErrorCode, Result};
use crate::host::{blocking, now};
use crate::lease::{Lease, children, remove_if_idle, tree_bytes};
use crate::resource::FileInfo;
use crate::runtime::Runtime;
use crate::text::{nearest, new_id};
use crate::workspace::Workspace;

/// A session in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SessionInfo {
    /// What runs and file calls take.
    pub session_id: String,
    /// In seconds since 1970.
    pub created_at: i64,
    /// When it was last used, likewise.
    pub used_at: i64,
}

/// An open session. It neither expires nor can be removed while this value lives.
#[derive(Debug)]
pub struct Session {
    id: String,
    lease: Lease,
    /// The ids of the only skills that it may use.
    pub(crate) skills: Option<Vec<String>>,
}

impl Session {
    /// What [`RunRequest::session`](crate::RunRequest::session) and [`Runtime::session`] take.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Every file in the workspace, sorted.
    pub async fn files(&self) -> Vec<FileInfo> {
        let workspace = self.workspace();
        blocking(move || workspace.list()).await
    }

    /// Opens a file of the workspace. A path that leaves it, through a link too, is refused.
    pub async fn open(&self, path: &str) -> Result<File> {
        let (workspace, path) = (self.workspace(), path.to_owned());
        blocking(move || workspace.open(&path)).await
    }

    /// Writes a file of the workspace. One under `input/` is read-only for scripts.
    pub async fn put(&self, path: &str, content: impl Read + Send + 'static) -> Result<FileInfo> {
        let (workspace, path) = (self.workspace(), path.to_owned());
        blocking(move || workspace.write(&path, content, true)).await
    }

    pub(crate) fn workspace(&self) -> Workspace {
        Workspace::managed(self.part("workspace"))
    }

    pub(crate) fn part(&self, name: &str) -> PathBuf {
        self.lease.path().join(name)
    }
}

impl Runtime {
    /// Makes a session with an empty workspace.
    pub async fn new_session(&self) -> Result<Session> {
        self.new_session_for(new_id("ses"), None).await
    }

    /// Makes the session of this id anew if it has expired or been removed.
    pub(crate) async fn ensure_session(&self, id: &str) -> Result<()> {
        match self.session(id).await {
            Err(error) if error.code == ErrorCode::SessionNotFound => {
                self.new_session_for(id.into(), None).await
            }
            found => found,
        }
        .map(drop)
    }

    pub(crate) async fn new_session_for(&self, id: String, skills: Option<Vec<String>>) -> Result<Session> {
        // A server does this now and then. Whatever stops it will show in `gc`, and need not stop this.
        if self.server.is_none() {
            _ = self.expire_sessions().await;
        }
        let most = self.tenant.as_ref().map_or(u32::MAX, |tenant| tenant.quotas.sessions);
        if !self.store.put_session(id.clone(), skills.clone(), most).await? {
            let hint = "Delete some, or use one again by its `session_id`.";
            return Err(Error::new(
                ErrorCode::QuotaExceeded,
                format!("The tenant has its {most} sessions already."),
                hint,
            ));
        }
        let session = Session { lease: self.cache.hold(&self.sessions_folder().join(&id))?, id, skills };
        session.workspace().restore().map(|()| session)
    }

    /// Opens a session, which counts as a use of it.
    pub async fn session(&self, id: &str) -> Result<Session> {
        let (folder, used_at, skills) = self.find_session(id).await?;
        // One that is in use has not been idle, however long ago that use began.
        let is_alive = used_at >= self.idle_since() || crate::lease::is_leased(&folder);
        let expired = || {
            Error::new(
                ErrorCode::SessionNotFound,
                format!("The session `{id}` has expired."),
                "Start a new one.",
            )
        };
        let lease = Lease::take(&folder)?.filter(|_| is_alive).ok_or_else(expired)?;
        self.store.touch_session(id.into(), None).await.map(|()| Session { id: id.into(), lease, skills })
    }

    /// After its files may have changed. A tenant's are counted for its quota.
    pub(crate) async fn touch(&self, session: &Session) -> Result<()> {
        let folder = session.lease.path().to_owned();
        let bytes =
            if self.tenant.is_some() { Some(blocking(move || tree_bytes(&folder)).await) } else { None };
        self.store.touch_session(session.id.clone(), bytes).await
    }

    /// The sessions that have not expired, the most recently used first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        if self.server.is_none() {
            self.expire_sessions().await?;
        }
        self.store.sessions().await
    }

    /// Removes a session with all its files, unless it is open.
    pub async fn remove_session(&self, id: &str) -> Result<()> {
        let folder = self.find_session(id).await?.0;
        match blocking(move || remove_if_idle(&folder)).await? {
            Some(_) => {
                self.release_sandboxes(Some(id)).await;
                self.store.remove_session(id.to_owned()).await
            }
            None => Err(Error::new(
                ErrorCode::SessionBusy,
                format!("The session `{id}` is in use."),
                "Wait for its runs to end, or stop them.",
            )),
        }
    }

    /// Removes a session that only this handle knows of.
    pub(crate) async fn discard_session(&self, session: &Session) -> Result<()> {
        session.lease.release();
        self.remove_session(&session.id).await
    }

    /// Removes idle sessions, and returns the bytes that each freed.
    pub(crate) async fn expire_sessions(&self) -> Result<Vec<u64>> {
        let mut freed = Vec::new();
        for (tenant, id) in self.store.idle_sessions(self.idle_since()).await? {
            let folder = self.sessions_folder().join(&id);
            if let Some(bytes) = blocking(move || remove_if_idle(&folder)).await? {
                self.store.of(&tenant, "").remove_session(id).await?;
                freed.push(bytes);
            }
        }
        // What a killed removal left.
        children(&self.sessions_folder())
            .iter()
            .filter(|folder| crate::lease::is_remnant(folder))
            .for_each(|folder| _ = remove_if_idle(folder));
        Ok(freed)
    }

    /// Only an id from the store ever becomes a path.
    async fn find_session(&self, id: &str) -> Result<(PathBuf, i64, Option<Vec<String>>)> {
        if let Some((used_at, skills)) = self.store.session(id.into()).await? {
            return Ok((self.sessions_folder().join(id), used_at, skills));
        }
        let known = self.store.sessions().await?;
        let hint = nearest(
            id,
            known.iter().take(100).map(|session| session.session_id.as_str()),
            "Start a new one.",
        );
        Err(Error::new(
            ErrorCode::SessionNotFound,
            format!("There is no session `{id}`; it may have expired."),
            hint,
        ))
    }

    fn sessions_folder(&self) -> PathBuf {
        self.host.state.join("sessions/v1")
    }

    fn idle_since(&self) -> i64 {
        now() - i64::from(self.config.limits.session_idle_seconds)
    }
}
