//! Keeps a session's local folder and its saved form alike.
//!
//! Bytes go to new objects first, and one write of the manifest then makes them count, so a save is whole or absent.
//! Saves from two machines are merged file by file, and of two changes to one file the later stays.

mod fetch;
mod manifest;
mod save;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skillcell_backends::{Entry, Folder, Listing, Shape, check_depth};
use tokio::runtime::Handle;

use self::manifest::Manifest;
use super::Bucket;
use crate::error::{Error, ErrorCode, Result};
use crate::lease::{Lease, is_leased};
use crate::store::Store;
use crate::task::{blocking, locked};

/// In the session's folder, and never saved.
const OWN: &str = "mirror";
const INDEX: &str = "index";
/// Leased by all who have the session open.
const USERS: &str = "users";

/// Keeps a session's local folder and its copy in the bucket the same.
#[derive(Clone)]
pub(crate) struct Mirror {
    pub bucket: Arc<dyn Bucket>,
    pub store: Store,
    pub session: String,
    /// Whose changes are being saved, if a run's.
    pub run: Option<String>,
    /// The files whose objects were missing when the folder was last brought up to date.
    pub lost: Arc<Mutex<Vec<PathBuf>>>,
}

/// What a save takes in. A change to one file must not bring along what a run has written so far.
#[derive(Clone, Copy)]
enum Scope<'a> {
    All,
    /// This path of the session's folder, with the folders above it and all below.
    Path(&'a Path),
    /// The same, for a change that depends on what the file held.
    Edit(&'a Path),
}

/// What this machine last saved or fetched.
#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// Of the manifest that `known` equals; otherwise 0.
    version: i64,
    known: Manifest,
    /// Of the local entries that are as `known` has them.
    stamps: BTreeMap<OsString, u64>,
}

/// The local folder, while nobody else on this machine saves or fetches it.
struct Local {
    folder: Folder,
    own: PathBuf,
    index: Index,
    _turn: File,
}

impl Local {
    fn open(path: &Path) -> io::Result<Self> {
        let own = path.join(OWN);
        fs::create_dir_all(own.join(USERS))?;
        let turn = File::open(&own)?;
        turn.lock()?;
        let index = fs::read(own.join(INDEX)).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let mut folder = Folder::open(path, &[])?;
        folder.opens_up = true;
        Ok(Self { folder, own, index: index.unwrap_or_default(), _turn: turn })
    }

    fn list(&self) -> io::Result<Listing> {
        let mut listing = self.folder.list()?;
        listing.retain(|path, _| !Path::new(path).starts_with(OWN));
        Ok(listing)
    }

    /// What has been written, and what removed.
    fn changes(&self, listing: &Listing, scope: Scope<'_>) -> (Listing, BTreeSet<OsString>) {
        let is_meant = |path: &OsString| match scope {
            Scope::All => true,
            Scope::Path(meant) | Scope::Edit(meant) => {
                meant.starts_with(path) || Path::new(path).starts_with(meant)
            }
        };
        let stamps = &self.index.stamps;
        let written =
            listing.iter().filter(|(path, entry)| stamps.get(*path) != Some(&entry.stamp) && is_meant(path));
        let removed = stamps.keys().filter(|path| !listing.contains_key(*path) && is_meant(path));
        (written.map(|(path, entry)| (path.clone(), entry.clone())).collect(), removed.cloned().collect())
    }

    /// Holds on to a file's content, whatever then takes its place.
    fn hold(&mut self, path: &Path) -> io::Result<Option<(Entry, File)>> {
        let entry = self.list()?.remove(path.as_os_str());
        Ok(entry.zip(self.folder.read(path.as_os_str()).ok()))
    }

    /// A file that was `held` comes back at once, since a script may be using it. The next fetch brings back the rest.
    fn undo(&mut self, path: &Path, held: Option<(Entry, File)>) -> io::Result<()> {
        let (mut written, removed) = self.changes(&self.list()?, Scope::Path(path));
        let was_saved = held
            .as_ref()
            .is_some_and(|(entry, _)| self.index.stamps.get(path.as_os_str()) == Some(&entry.stamp));
        if let Some((entry, mut content)) = held {
            let mut draft = self.folder.draft(path.as_os_str(), &entry)?;
            let stamp = io::copy(&mut content, &mut draft).and_then(|_| draft.place(&entry))?;
            if was_saved {
                self.index.stamps.insert(path.into(), stamp);
            }
        } else {
            written.retain(|_, entry| entry.shape != Shape::Folder);
            self.index.stamps.retain(|path, _| !written.contains_key(path) && !removed.contains(path));
            written.keys().try_for_each(|path| self.folder.remove(path))?;
        }
        self.write_index()
    }

    fn write_index(&self) -> io::Result<()> {
        let index = postcard::to_stdvec(&self.index).map_err(io::Error::other)?;
        crate::disk::replace(&self.own.join(INDEX), |file| io::Write::write_all(file, &index))
    }
}

impl Mirror {
    /// Fetches what has been saved. If nobody here has the session open, changes that were never saved are dropped.
    /// The lease says that someone has.
    pub async fn open(&self, path: &Path) -> Result<Option<Lease>> {
        self.with(path, |mirror, local| {
            let users = local.own.join(USERS);
            File::open(&users)?.set_modified(SystemTime::now())?;
            mirror.fetch(local, !is_leased(&users))?;
            Lease::take(&users).map_err(io::Error::other)
        })
        .await
    }

    /// With `resets`, changes that were never saved are dropped.
    pub async fn refresh(&self, path: &Path, resets: bool) -> Result<()> {
        self.with(path, move |mirror, local| mirror.fetch(local, resets)).await
    }

    /// All that has changed, as a run's doing or else a cell's.
    pub async fn save(&self, path: &Path, run: Option<&str>) -> Result<()> {
        Self { run: run.map(Into::into), ..self.clone() }
            .with(path, |mirror, local| mirror.send(local, Scope::All).map(drop))
            .await
    }

    /// Lets `work` change the one path that `place` gives, and saves that or else undoes it. An edit is made again if
    /// another machine got there first.
    pub async fn change<T: Send + 'static>(
        &self,
        path: &Path,
        is_edit: bool,
        place: impl Fn() -> Result<PathBuf> + Send + 'static,
        mut work: impl FnMut() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with(path, move |mirror, local| {
            loop {
                mirror.fetch(local, false)?;
                let changed = place().map_err(io::Error::other)?;
                check_depth(&changed)?;
                let (held, result) = (local.hold(&changed)?, work().map_err(io::Error::other)?);
                match mirror.send(local, if is_edit { Scope::Edit(&changed) } else { Scope::Path(&changed) })
                {
                    Ok(true) => return Ok(result),
                    unsaved => local.undo(&changed, held).and(unsaved).map(drop)?,
                }
            }
        })
        .await
    }

    /// Removes the lost files at or under the path that `place` gives from what is saved. Returns whether that path
    /// was one itself.
    pub async fn forget_lost(
        &self,
        path: &Path,
        place: impl FnOnce() -> Result<PathBuf> + Send + 'static,
    ) -> Result<bool> {
        self.with(path, move |mirror, local| {
            let (meant, mut lost) = (place().map_err(io::Error::other)?, local.lost());
            lost.retain(|file| file.starts_with(&meant));
            // What has a stamp and is not there counts as removed.
            local.index.stamps.extend(lost.iter().map(|file| (file.into(), 0)));
            mirror.send(local, Scope::Path(&meant)).map(|_| lost.contains(&meant))
        })
        .await
    }

    pub async fn remove(self) -> Result<()> {
        // So that no manifest names an object that is gone.
        self.store.remove_manifest(self.session.clone()).await?;
        blocking(move || self.bucket.remove_folder(&self.object(None))).await
    }

    /// Whether a local folder is only a copy, and has been unused for this long.
    pub fn is_spare(path: &Path, unused: Duration) -> bool {
        let is_old = |found| crate::disk::age(&found) > unused;
        path.join(OWN).join(INDEX).exists() && path.join(OWN).join(USERS).metadata().is_ok_and(is_old)
    }

    async fn with<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Self, &mut Local) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mirror, path) = (self.clone(), path.to_owned());
        let done = blocking(move || {
            let mut local = Local::open(&path)?;
            work(&mirror, &mut local).inspect(|_| *locked(&mirror.lost) = local.lost())
        });
        done.await.map_err(|cause| cause.downcast::<Error>().unwrap_or_else(|cause| self.failure(&cause)))
    }

    fn failure(&self, cause: &io::Error) -> Error {
        if !skillcell_tree::is_over_budget(cause) {
            return self.bucket.failed(cause);
        }
        Error::new(
            ErrorCode::TooLarge,
            format!("The session cannot be saved like this: {cause}."),
            "Keep fewer files in it, or nest them less deeply. It goes back to how it was last saved.",
        )
    }

    fn object(&self, id: Option<u128>) -> String {
        format!("v1/sessions/{}/{}", self.session, id.map(|id| format!("{id:032x}")).unwrap_or_default())
    }

    /// With its version, which is 0 if nothing has been saved.
    fn manifest(&self, index: &Index) -> io::Result<(i64, Manifest)> {
        let stored = Handle::current().block_on(self.store.manifest(self.session.clone(), index.version));
        Ok(match stored.map_err(io::Error::other)? {
            None => Default::default(),
            Some((version, _)) if version == index.version => (version, index.known.clone()),
            Some((version, bytes)) => (version, Manifest::decode(&bytes)?),
        })
    }
}
