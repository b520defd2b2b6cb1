//! Sessions: a managed workspace and private homes that last across runs, until they have been idle too long.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::disk::{children, tree_bytes};
use crate::error::{Error, ErrorCode, Result};
use crate::host::now;
use crate::lease::{Lease, is_leased, is_remnant, remove_if_idle};
use crate::records::{FileInfo, SessionInfo};
use crate::runtime::Runtime;
use crate::storage::Mirror;
use crate::task::{blocking, locked};
use crate::text::{nearest, new_id, some_of};
use crate::workspace::Workspace;

const WORKSPACE: &str = "workspace";
const LOST_HINT: &str =
    "Write it again, delete it through the API, or ask the operator to restore the bucket.";
const COPY_KEPT_FOR: Duration = Duration::from_secs(15 * 60);

/// An open session. It neither expires nor can be removed while this value lives.
pub struct Session {
    id: String,
    lease: Lease,
    /// With a bucket, the folder is a copy. The lease is what opening that gave.
    mirror: Option<(Mirror, Option<Lease>)>,
    /// The ids of the only skills that it may use.
    pub(crate) skills: Option<Vec<String>>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Session").field("id", &self.id).finish_non_exhaustive()
    }
}

/// What a call does to a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Act {
    Put,
    /// It may be made more than once.
    Edit,
    Remove,
}

/// One page of a session's files, in the order of their paths, and the cursor of the next.
pub async fn page_of_files(
    session: &Session,
    cursor: Option<String>,
    limit: u32,
) -> Result<(Vec<FileInfo>, Option<String>)> {
    let workspace = session.workspace();
    blocking(move || workspace.page(cursor.as_deref(), limit as usize)).await
}

/// What [`Session::files`] gives, or why it cannot.
pub async fn all_files(session: &Session) -> Result<Vec<FileInfo>> {
    let (mut files, mut cursor) = page_of_files(session, None, u16::MAX.into()).await?;
    while cursor.is_some() {
        let (more, next) = page_of_files(session, cursor, u16::MAX.into()).await?;
        files.extend(more);
        cursor = next;
    }
    files.sort_by(|a, b| Path::new(&a.path).cmp(Path::new(&b.path)));
    Ok(files)
}

impl Session {
    /// What [`RunRequest::session`](crate::RunRequest::session) and [`Runtime::session`] take.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The files in the workspace, sorted. It leaves out `.git` and `__pycache__`, and is empty if the workspace cannot
    /// be listed.
    pub async fn files(&self) -> Vec<FileInfo> {
        all_files(self).await.unwrap_or_default()
    }

    /// Opens a file of the workspace. A path that leaves it, through a link too, is refused.
    pub async fn open(&self, path: &str) -> Result<File> {
        let (workspace, path, lost) = (self.workspace(), path.to_owned(), self.lost_files());
        blocking(move || {
            workspace.open(&path).map_err(|error| {
                let is_lost = workspace
                    .resolve(&path)
                    .is_ok_and(|real| lost.contains(&Path::new(WORKSPACE).join(real)));
                if is_lost {
                    Error::new(error.code, format!("`{path}` is missing from storage."), LOST_HINT)
                } else {
                    error
                }
            })
        })
        .await
    }

    /// Removes a file, a link or a folder from the workspace.
    pub(crate) async fn remove(&self, path: &str) -> Result<()> {
        if let Some((mirror, _)) = &self.mirror
            && !self.lost_files().is_empty()
        {
            let (workspace, path) = (self.workspace(), path.to_owned());
            let place = move || workspace.entry_at(&path).map(|path| Path::new(WORKSPACE).join(path));
            if mirror.forget_lost(self.lease.path(), place).await? {
                return Ok(());
            }
        }
        self.change(Act::Remove, path, Workspace::remove).await
    }

    /// Those whose objects are missing from the bucket, by their paths in the session's folder.
    fn lost_files(&self) -> Vec<PathBuf> {
        self.mirror.as_ref().map(|(mirror, _)| locked(&mirror.lost).clone()).unwrap_or_default()
    }

    /// For a run that has to do without some of the session's files.
    pub(crate) fn note_on_lost_files(&self) -> Option<String> {
        let shown = |file: &PathBuf| format!("`{}`", file.strip_prefix(WORKSPACE).unwrap_or(file).display());
        let lost: Vec<String> = self.lost_files().iter().map(shown).collect();
        (!lost.is_empty()).then(|| {
            format!("Missing from storage, and so from this run: {}. {LOST_HINT}", some_of(&lost, 10))
        })
    }

    /// Writes a file of the workspace. One under `input/` is read-only for scripts.
    pub async fn put(&self, path: &str, mut content: impl Read + Send + 'static) -> Result<FileInfo> {
        self.change(Act::Put, path, move |workspace, path| workspace.write(path, &mut content, true)).await
    }

    /// `work` changes that one path of the workspace.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        act: Act,
        path: &str,
        mut work: impl FnMut(&Workspace, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let [(workspace, path), (same, named)] = [(); 2].map(|()| (self.workspace(), path.to_owned()));
        let work = move || work(&workspace, &path);
        let Some((mirror, _)) = &self.mirror else { return blocking(work).await };
        let place = move || {
            if act == Act::Remove { same.entry_at(&named) } else { same.resolve(&named) }
                .map(|path| Path::new(WORKSPACE).join(path))
        };
        mirror.change(self.lease.path(), act == Act::Edit, place, work).await
    }

    /// Takes in what other replicas have saved since it was opened. If no other run can be going, it also drops what
    /// an interrupted one left.
    pub(crate) async fn refresh(&self, is_only_run: bool) -> Result<()> {
        let Some((mirror, _)) = &self.mirror else { return Ok(()) };
        mirror.refresh(self.lease.path(), is_only_run).await?;
        self.workspace().restore()
    }

    /// After a run, and before anyone is told of its end.
    pub(crate) async fn save(&self, run: &str) -> Result<()> {
        let Some((mirror, _)) = &self.mirror else { return Ok(()) };
        mirror.save(self.lease.path(), run).await
    }

    pub(crate) fn workspace(&self) -> Workspace {
        Workspace::managed(self.part(WORKSPACE))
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
        self.open_session(id, skills).await
    }

    async fn open_session(&self, id: String, skills: Option<Vec<String>>) -> Result<Session> {
        let lease = self.cache.hold(&self.sessions_folder().join(&id))?;
        let mirror = match self.mirror(&id) {
            Some(mirror) => Some(mirror.open(lease.path()).await.map(|user| (mirror.clone(), user))?),
            None => None,
        };
        let session = Session { id, lease, mirror, skills };
        session.workspace().restore().map(|()| session)
    }

    fn mirror(&self, id: &str) -> Option<Mirror> {
        Some(Mirror {
            bucket: self.bucket.clone()?,
            store: self.store.clone(),
            session: id.into(),
            run: None,
            lost: Default::default(),
        })
    }

    /// Opens a session, which counts as a use of it.
    pub async fn session(&self, id: &str) -> Result<Session> {
        let (folder, used_at, skills) = self.find_session(id).await?;
        // One that is in use has not been idle, however long ago that use began.
        if used_at < self.idle_since() && !is_leased(&folder) && !self.has_runs(id).await? {
            return Err(Error::session_gone(id));
        }
        self.store.touch_session(id.into(), None).await?;
        if self.bucket.is_some() {
            return self.open_session(id.into(), skills).await;
        }
        let lease = Lease::take(&folder)?.ok_or_else(|| match self.store.is_shared() {
            true => Error::new(
                ErrorCode::StorageFailed,
                format!("The files of the session `{id}` are not on this machine."),
                "Replicas need `storage` as well as `database`; see docs/operating.md.",
            ),
            false => Error::session_gone(id),
        })?;
        Ok(Session { id: id.into(), lease, mirror: None, skills })
    }

    /// On any replica.
    async fn has_runs(&self, id: &str) -> Result<bool> {
        Ok(self.store.is_shared() && self.store.in_line(id.into(), None).await? > 0)
    }

    /// After its files may have changed. A tenant's are counted for its quota, and fill it if they cannot be.
    pub(crate) async fn touch(&self, session: &Session) -> Result<()> {
        let (folder, mut bytes) = (session.lease.path().to_owned(), None);
        if let Some(tenant) = &self.tenant {
            bytes = Some(blocking(move || tree_bytes(&folder)).await.unwrap_or(tenant.quotas.disk_bytes()));
        }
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
        self.find_session(id).await?;
        let busy = || {
            Error::new(
                ErrorCode::SessionBusy,
                format!("The session `{id}` is in use."),
                "Wait for its runs to end, or stop them.",
            )
        };
        self.remove_unless_busy(id).await?.ok_or_else(busy)?;
        self.release_sandboxes(Some(id)).await;
        Ok(())
    }

    /// Returns the bytes that it freed here.
    async fn remove_unless_busy(&self, id: &str) -> Result<Option<u64>> {
        let folder = self.sessions_folder().join(id);
        if self.has_runs(id).await? {
            return Ok(None);
        }
        let Some(freed) = blocking(move || remove_if_idle(&folder)).await? else { return Ok(None) };
        // First, since nothing would lead to the objects afterwards.
        if let Some(mirror) = self.mirror(id) {
            mirror.remove().await?;
        }
        self.store.remove_session(id.into()).await.map(|()| Some(freed))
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
            freed.extend(self.acting_for(&tenant, "", String::new()).remove_unless_busy(&id).await?);
        }
        // What a killed removal left, and copies of what is in the bucket.
        let (folder, has_bucket) = (self.sessions_folder(), self.bucket.is_some());
        let is_spare = move |folder: &PathBuf| {
            is_remnant(folder) || has_bucket && Mirror::is_spare(folder, COPY_KEPT_FOR)
        };
        blocking(move || {
            children(&folder).into_iter().filter(is_spare).for_each(|folder| _ = remove_if_idle(&folder))
        })
        .await;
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
            "There are no sessions. Start a new one if you need it.",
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
