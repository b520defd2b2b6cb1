//! One open session, and its files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::records::FileInfo;
use crate::storage::Mirror;
use crate::task::{blocking, locked};
use crate::text::some_of;
use crate::workspace::Workspace;

const WORKSPACE: &str = "workspace";
const LOST_HINT: &str =
    "Write it again, delete it through the API, or ask the operator to restore the bucket.";
/// An open session. It neither expires nor can be removed while this value lives.
pub struct Session {
    pub(super) id: String,
    pub(super) lease: Lease,
    /// With a bucket, the folder is a copy. The lease is what opening that gave.
    pub(super) mirror: Option<(Mirror, Option<Lease>)>,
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
    /// What [`RunRequest::session`](crate::RunRequest::session) and [`Runtime::session`](crate::Runtime::session) take.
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
    pub(super) async fn refresh(&self, is_only_run: bool) -> Result<()> {
        let Some((mirror, _)) = &self.mirror else { return Ok(()) };
        mirror.refresh(self.lease.path(), is_only_run).await?;
        self.workspace().restore()
    }

    /// After a run, and before anyone is told of its end.
    pub(super) async fn save(&self, run: Option<&str>) -> Result<()> {
        let Some((mirror, _)) = &self.mirror else { return Ok(()) };
        mirror.save(self.lease.path(), run).await
    }

    /// From now on this handle does not keep the session from being removed.
    pub(crate) fn let_go(&self) {
        self.lease.release();
    }

    pub(crate) fn workspace(&self) -> Workspace {
        Workspace::managed(self.part(WORKSPACE))
    }

    pub(crate) fn part(&self, name: &str) -> PathBuf {
        self.lease.path().join(name)
    }
}
