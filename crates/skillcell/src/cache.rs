//! What is built once and used by many runs. An entry is made in a staging folder and published by a
//! rename, so it is either absent or whole. Everything here can be made again.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::disk::{DRAFT, age, children, make_private_folder, remove_tree, replace, tree_bytes};
use crate::error::{At, Result};
use crate::lease::{Lease, remove_if_idle};
use crate::text::{hash, new_id};

/// The kinds of entry, each of which has a folder.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shelf {
    Snapshots,
    Environments,
    Programs,
    Tools,
    /// The version of each Node that has been asked.
    Versions,
    /// Which digest a skill's folder had when it was last read.
    Stamps,
    /// Where each skill of a large catalog was.
    Catalogs,
    /// The names in the ignored folders of each workspace.
    Names,
    /// The host of each ecosystem's public index.
    Indexes,
    Locks,
    /// What each image of a remote backend holds.
    Images,
    /// Download caches, and the staging folders, which are beside them so that uv can use hard links.
    Build,
}

/// Stands for all that something in the cache was made from, and is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub(crate) struct CacheKey(String);

impl CacheKey {
    /// Give paths as `OsStr`, since a `Path` that is not UTF-8 cannot be serialized.
    pub fn of(inputs: &impl Serialize) -> Self {
        Self(hash(postcard::to_stdvec(inputs).expect("a key's inputs can be serialized")))
    }
}

impl AsRef<Path> for CacheKey {
    fn as_ref(&self) -> &Path {
        self.0.as_ref()
    }
}

impl std::fmt::Display for CacheKey {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// The folder that holds all shelves.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(folder: &Path) -> Self {
        Self { root: folder.join("v1") }
    }

    pub fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.root.join(match shelf {
            Shelf::Snapshots => "snapshots",
            Shelf::Environments => "environments",
            Shelf::Programs => "programs",
            Shelf::Tools => "tools",
            Shelf::Versions => "versions",
            Shelf::Stamps => "stamps",
            Shelf::Catalogs => "catalogs",
            Shelf::Names => "names",
            Shelf::Indexes => "indexes",
            Shelf::Locks => "locks",
            Shelf::Images => "images",
            Shelf::Build => "build",
        })
    }

    /// The files of a shelf, without those that someone may still be writing.
    pub fn records(&self, shelf: Shelf) -> Vec<PathBuf> {
        let is_draft =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DRAFT));
        let is_new =
            |path: &PathBuf| !path.metadata().is_ok_and(|file| age(&file) > Duration::from_secs(3600));
        children(&self.shelf(shelf)).into_iter().filter(|path| !(is_draft(path) && is_new(path))).collect()
    }

    pub fn staging(&self) -> PathBuf {
        self.shelf(Shelf::Build).join("staging")
    }

    /// The entry or staging folder that a path lies in.
    pub fn entry_of(&self, path: &Path) -> Option<PathBuf> {
        let depth = if path.starts_with(self.staging()) { 3 } else { 2 };
        Some(self.root.join(PathBuf::from_iter(path.strip_prefix(&self.root).ok()?.iter().take(depth))))
    }

    /// Removes what killed builds and uploads left.
    pub fn sweep_staging(&self) {
        for folder in &children(&self.staging()) {
            _ = remove_if_idle(folder);
        }
    }

    /// Removes the programs and environments that were used longest ago, until the rest take no more than `bytes`. Those in use
    /// stay.
    pub fn trim(&self, bytes: u64) {
        let mut entries =
            [Shelf::Programs, Shelf::Environments].map(|shelf| children(&self.shelf(shelf))).concat();
        entries.sort_by_cached_key(|path| path.metadata().and_then(|folder| folder.modified()).ok());
        let sizes = Vec::from_iter(entries.iter().map(|path| size_of_entry(path)));
        let mut total: u64 = sizes.iter().sum();
        for (path, size) in entries.iter().zip(sizes) {
            if total > bytes && matches!(remove_if_idle(path), Ok(Some(_))) {
                total -= size;
            }
        }
    }

    pub fn get(&self, shelf: Shelf, key: &str) -> Result<Option<Lease>> {
        Lease::take(&self.shelf(shelf).join(key))
    }

    /// Makes `path`, and leases it.
    pub fn hold(&self, path: &Path) -> Result<Lease> {
        loop {
            make_private_folder(path)?;
            if let Some(lease) = Lease::take(path)? {
                return Ok(lease);
            }
        }
    }

    pub fn stage(&self) -> Result<Staged> {
        self.hold(&self.staging().join(new_id("new"))).map(Staged)
    }

    /// If another process published the same key first, that entry is the result.
    pub fn publish(&self, staged: Staged, shelf: Shelf, key: &str) -> Result<Lease> {
        make_private_folder(&self.shelf(shelf))?;
        let path = self.shelf(shelf).join(key);
        match staged.0.moved(&path) {
            Ok(lease) => Ok(lease),
            Err(error) => Lease::take(&path)?.ok_or(error).at(&path),
        }
    }

    /// Waits until no other run, in any process, is building `key`. The turn ends when the file is dropped.
    pub async fn take_turn(&self, key: &str, waiting: impl Fn()) -> Result<File> {
        make_private_folder(&self.shelf(Shelf::Locks))?;
        let path = self.shelf(Shelf::Locks).join(key);
        let file = File::create(&path).at(&path)?;
        let mut told = false;
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    if !std::mem::replace(&mut told, true) {
                        waiting();
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                locked => return locked.map(|()| file).map_err(io::Error::from).at(&path),
            }
        }
    }
}

/// A folder that is removed when dropped, unless it has been published.
#[derive(Debug)]
pub(crate) struct Staged(Lease);

impl Staged {
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // What is left is swept by the next build, or by `gc`.
        _ = remove_tree(self.path());
    }
}

/// An entry never changes, so it is measured once.
fn size_of_entry(entry: &Path) -> u64 {
    let record = entry.join("bytes");
    read_record(&record).unwrap_or_else(|| {
        let bytes = tree_bytes(entry).unwrap_or_default();
        // Not by `write_record`, which would make the entry again if it has just been removed.
        _ = fs::write(record, bytes.to_string());
        bytes
    })
}

/// `None` if the file is missing or damaged, since it can be made again.
pub(crate) fn read_record<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub(crate) fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    write_whole(path, &serde_json::to_vec(record).map_err(io::Error::from).at(path)?)
}

/// Replaces the file in one step.
pub(crate) fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    make_private_folder(path.parent().unwrap_or(path))?;
    replace(path, |file| file.write_all(content)).at(path)
}
