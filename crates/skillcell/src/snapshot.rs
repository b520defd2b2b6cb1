//! The copy of a skill that was digested. It is what a person approves and what runs, so editing the
//! live folder between the two changes nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use skillcell_format::{Digest, Entry, FileIndex, Lookup, RelPath, Tree, TreeError};

use crate::cache::{Cache, CacheKey, Shelf, read_record, write_record};
use crate::error::{At, Error, Result};
use crate::lease::Lease;
use crate::stamp::has_settled;
use crate::text::hash;

/// A folder beside a copy with outside files.
pub(crate) const EMPTY: &str = "empty";

/// A read-only copy of a skill in the cache, named by its digest. This is what runs.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub digest: Digest,
    /// The listing of the live folder from which the copy was made.
    pub tree: Tree,
    lease: Lease,
}

/// Saves hashing a folder whose files all have the size, inode and change time that they had before.
#[derive(Serialize, Deserialize)]
pub(crate) struct LastDigest {
    pub folder: String,
    pub digest: Digest,
    /// `None` if a file was so new that a second edit could have left its change time the same.
    listing: Option<CacheKey>,
    /// For a copy with files from outside the folder, the digest without them.
    #[serde(default)]
    pub own: Option<Digest>,
}

impl Snapshot {
    pub fn take(cache: &Cache, folder: &Path) -> Result<Self> {
        let started = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::of(cache, folder, Tree::scan(folder)?, started, None)
    }

    /// The same skill with more files, from a scan that `started` at this time since 1970.
    pub fn with_outside(self, cache: &Cache, tree: Tree, started: Duration) -> Result<Self> {
        Self::of(cache, self.tree.root(), tree, started, Some(self.digest.clone()))
    }

    fn of(cache: &Cache, folder: &Path, tree: Tree, now: Duration, own: Option<Digest>) -> Result<Self> {
        let listing = listing_key(&tree);
        let name = [folder.as_os_str().as_bytes(), if own.is_some() { b"\0" } else { b"" }].concat();
        let stamp_path = cache.shelf(Shelf::Stamps).join(hash(name));
        let known = match read_record::<LastDigest>(&stamp_path) {
            Some(stamp) if stamp.listing.as_ref() == Some(&listing) => {
                if let Some(lease) = cache.get(Shelf::Snapshots, stamp.digest.as_str())? {
                    return Ok(Self { digest: stamp.digest, tree, lease });
                }
                None
            }
            Some(_) => {
                let digest = FileIndex::of(&tree)?.digest();
                cache.get(Shelf::Snapshots, digest.as_str())?.map(|lease| (digest, lease))
            }
            None => None,
        };
        let (digest, lease) = known.map_or_else(|| copy(cache, &tree), Ok)?;
        let is_fresh = |(_, entry): (_, &Entry)| matches!(entry, Entry::File { changed, .. } if !has_settled(*changed, now));
        let listing = (!tree.entries().any(is_fresh)).then_some(listing);
        write_record(
            &stamp_path,
            &LastDigest { folder: folder.to_string_lossy().into(), digest: digest.clone(), listing, own },
        )?;
        Ok(Self { digest, tree, lease })
    }

    /// The skill's files.
    pub fn files(&self) -> PathBuf {
        self.lease.path().join("files")
    }

    /// A place for what is derived from this digest, which goes when the snapshot does.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.lease.path().join(name)
    }

    pub fn index(&self) -> Result<FileIndex> {
        let path = self.beside("index.json");
        read_record(&path)
            .ok_or_else(|| Error::storage(&path, "it is damaged; `skillcell gc --all` clears it"))
    }

    /// At most `most` bytes of a file.
    pub fn read(&self, path: &RelPath, most: u64) -> io::Result<Vec<u8>> {
        read_start(&self.files().join(path), most)
    }
}

/// Differs whenever a file, a link or a folder of the skill does.
fn listing_key(tree: &Tree) -> CacheKey {
    let entries = tree.entries().map(|(path, entry)| {
        let (kind, text, stamp) = match entry {
            Entry::File { size, inode, changed } => ("file", "", Some((size, inode, changed))),
            Entry::Link(target) => ("link", target.as_str(), None),
            Entry::Folder => ("folder", "", None),
            Entry::Unreadable(cause) => ("unreadable", cause.as_str(), None),
        };
        (path.as_str(), kind, text, stamp)
    });
    CacheKey::of(&(tree.root().as_os_str(), Vec::from_iter(entries)))
}

fn read_start(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn copy(cache: &Cache, tree: &Tree) -> Result<(Digest, Lease)> {
    let staged = cache.stage()?;
    let files = staged.path().join("files");
    let place = |path: &RelPath| fs::create_dir_all(files.join(path.folder())).map(|()| files.join(path));
    let index =
        FileIndex::copying(tree, |path| File::create_new(place(path)?)).map_err(|error| match error {
            TreeError::Io { source, .. } if source.kind() == io::ErrorKind::StorageFull => {
                Error::storage(&files, source)
            }
            error => error.into(),
        })?;
    for (path, entry) in tree.entries() {
        match entry {
            // Inside a sandbox, a link that leaves the skill could reach files that nobody approved.
            Entry::Link(target) if matches!(tree.follow(path), Lookup::File(_) | Lookup::Folder) => {
                place(path).and_then(|link| symlink(target, link)).at(&files)?;
            }
            // Modes are not digested, so they follow from the content.
            Entry::File { .. } => {
                let file = files.join(path);
                let start = read_start(&file, 4).at(&file)?;
                let runs = start.starts_with(b"#!")
                    || start == b"\x7fELF"
                    || matches!(&*path.extension(), "sh" | "bash");
                fs::set_permissions(&file, fs::Permissions::from_mode(if runs { 0o755 } else { 0o644 }))
                    .at(&file)?;
            }
            _ => {}
        }
    }
    if tree.place().is_some() {
        fs::create_dir(staged.path().join(EMPTY)).at(&files)?;
    }
    write_record(&staged.path().join("index.json"), &index)?;
    let digest = index.digest();
    let lease = cache.publish(staged, Shelf::Snapshots, digest.as_str())?;
    Ok((digest, lease))
}
