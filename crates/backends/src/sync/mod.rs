//! Keeps a folder of the host's and its copy in a sandbox alike, by sending only what has changed.
//!
//! Each side stamps its own files. The guest remembers which of its stamps goes with which of the host's, so the
//! host keeps nothing, and whatever is out of step after a fault is simply sent again.

mod folder;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

pub use self::folder::{Folder, check_depth};
use crate::wire::{Wire, malformed};

/// Of one folder.
pub(crate) const MAX_ENTRIES: usize = 500_000;
/// Where both sides have changed a file, the other side's version gets this after its name.
const CONFLICT_ENDING: &str = ".from-cell";
const CHUNK_BYTES: u64 = 256 << 10;

/// A number that changes whenever an entry does.
pub type Stamp = u64;
/// A folder's entries by relative path, so that a folder comes before what is in it.
pub type Listing = BTreeMap<OsString, Entry>;
/// What the other side has, with our stamp for it if it is as we had it.
pub(crate) type Holdings = BTreeMap<OsString, Option<Stamp>>;
/// For each entry that was put, the sender's stamp and the receiver's.
pub(crate) type Pairs = BTreeMap<OsString, (Stamp, Stamp)>;

/// One file, folder or link in a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub shape: Shape,
    pub mode: u32,
    pub stamp: Stamp,
}

/// What kind of thing an [`Entry`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    Folder,
    File {
        size: u64,
        modified: (i64, u32),
    },
    Link(OsString),
    /// An empty file that stands for one whose content stays on the host.
    Blank,
}

/// One message of a sync.
#[derive(Serialize, Deserialize)]
enum Change {
    Remove(OsString),
    /// A file's content follows, up to an empty chunk.
    Put(OsString, Entry),
    End,
}

pub(crate) fn bytes_in(listing: &Listing) -> u64 {
    let size = |entry: &Entry| if let Shape::File { size, .. } = entry.shape { size } else { 0 };
    listing.values().map(size).fold(0, u64::saturating_add)
}

/// Sends what makes `theirs` into `ours`.
pub(crate) fn send(
    wire: &mut Wire,
    folder: &mut Folder,
    ours: &Listing,
    theirs: &Holdings,
) -> io::Result<()> {
    for path in theirs.keys().rev().filter(|path| !ours.contains_key(*path)) {
        wire.send(&Change::Remove(path.clone()))?;
    }
    for (path, entry) in ours.iter().filter(|(path, entry)| theirs.get(*path) != Some(&Some(entry.stamp))) {
        let content = match entry.shape {
            Shape::File { .. } => match folder.read(path) {
                Ok(file) => Some(file),
                // It has gone since it was listed, or is not ours to read.
                Err(cause) if folder::is_out_of_reach(&cause) => continue,
                Err(cause) => return Err(cause),
            },
            _ => None,
        };
        wire.send(&Change::Put(path.clone(), entry.clone()))?;
        if let Some(mut file) = content {
            let mut chunk = Vec::new();
            while (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
                wire.send_bytes(&chunk)?;
                chunk.clear();
            }
            wire.send_bytes(&[])?;
        }
    }
    wire.send(&Change::End)
}

/// What came of receiving a folder's changes.
pub(crate) struct Received {
    pub pairs: Pairs,
    pub removed: Vec<OsString>,
    /// Those put beside a newer file. They have no pair, as the sender lacks them and would next report them as removed.
    pub beside: Vec<OsString>,
    /// The first change that could not be made. The others still were.
    pub failure: Option<String>,
}

/// Makes the changes that the other side sends. Past `room` bytes, it fails with `QuotaExceeded`.
pub(crate) fn receive(wire: &mut Wire, folder: &mut Folder, room: &mut u64) -> io::Result<Received> {
    let mut received =
        Received { pairs: Pairs::new(), removed: Vec::new(), beside: Vec::new(), failure: None };
    let mut spend = |bytes: usize| {
        room.checked_sub(bytes as u64)
            .map(|left| *room = left)
            .ok_or(io::Error::from(io::ErrorKind::QuotaExceeded))
    };
    for _ in 0..=2 * MAX_ENTRIES {
        let (path, made) = match wire.receive()? {
            Change::End => return Ok(received),
            Change::Remove(path) if folder.is_newer(&path) => continue,
            Change::Remove(path) => {
                spend(path.len())?;
                (path.clone(), folder.remove(&path).map(|()| received.removed.push(path)))
            }
            Change::Put(mut path, entry) => {
                let is_beside = folder.is_newer(&path);
                if is_beside {
                    path.push(CONFLICT_ENDING);
                }
                spend(path.len())?;
                let mut draft = folder.draft(&path, &entry);
                while let Shape::File { .. } = entry.shape
                    && let chunk = wire.receive_bytes()?
                    && !chunk.is_empty()
                {
                    spend(chunk.len())?;
                    draft = draft.and_then(|mut draft| draft.write_all(&chunk).map(|()| draft));
                }
                let stamp = draft.and_then(|draft| draft.place(&entry));
                match stamp {
                    Ok(_) if is_beside => received.beside.push(path.clone()),
                    Ok(stamp) => _ = received.pairs.insert(path.clone(), (entry.stamp, stamp)),
                    Err(_) => {}
                }
                (path, stamp.map(drop))
            }
        };
        if let Err(cause) = made {
            received.failure.get_or_insert_with(|| format!("{path:?}: {cause}"));
        }
    }
    Err(malformed("there are too many changes"))
}
