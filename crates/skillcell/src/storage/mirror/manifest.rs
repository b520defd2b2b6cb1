//! What a session's folder holds, and where in the bucket each file's bytes are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcell_backends::{Entry, Shape};

/// The first byte of what is stored. The rest is this type, in postcard's encoding.
const FORMAT: u8 = 1;

/// By relative path, so that a folder comes before what is in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest(pub BTreeMap<OsString, Item>);

/// A folder, link or file of a session in the bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Item {
    Folder {
        mode: u32,
    },
    Link(OsString),
    /// `edition` is random, and stays when the same content moves to another place.
    File {
        mode: u32,
        modified: (i64, u32),
        edition: u64,
        place: Place,
    },
}

/// A stretch of an object, which is never changed once written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    pub object: u128,
    pub object_bytes: u64,
    pub offset: u64,
    pub bytes: u64,
}

impl Item {
    /// Wherever its bytes are.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { edition, .. }, Self::File { edition: others, .. }) => edition == others,
            _ => self == other,
        }
    }

    /// How it is to be on disk.
    pub fn entry(&self) -> Entry {
        let (shape, mode) = match self {
            Self::Folder { mode } => (Shape::Folder, *mode),
            Self::Link(to) => (Shape::Link(to.clone()), 0o777),
            Self::File { mode, modified, place, .. } => {
                (Shape::File { size: place.bytes, modified: *modified }, *mode)
            }
        };
        Entry { shape, mode, stamp: 0 }
    }

    pub fn place(&self) -> Option<&Place> {
        if let Self::File { place, .. } = self { Some(place) } else { None }
    }
}

impl Manifest {
    pub fn decode(stored: &[u8]) -> io::Result<Self> {
        let body = stored
            .strip_prefix(&[FORMAT])
            .ok_or_else(|| io::Error::other("a newer skillcell saved this session"))?;
        postcard::from_bytes(body).map_err(io::Error::other)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(self, vec![FORMAT]).map_err(io::Error::other)
    }

    pub fn objects(&self) -> BTreeSet<u128> {
        self.0.values().filter_map(Item::place).map(|place| place.object).collect()
    }

    /// Those of which under half is still in use.
    pub fn wasteful(&self) -> BTreeSet<u128> {
        let mut used = HashMap::<_, u64>::new();
        for place in self.0.values().filter_map(Item::place) {
            *used.entry((place.object, place.object_bytes)).or_default() += place.bytes;
        }
        used.into_iter().filter(|((_, size), used)| used * 2 < *size).map(|((object, _), _)| object).collect()
    }

    /// Makes a tree of it again, after changes from two sides: a folder that one removed stays for what the
    /// other put in it, and a file that replaced a folder wins.
    pub fn mend(&mut self) {
        for path in Vec::from_iter(self.0.keys().cloned()) {
            let above = Vec::from_iter(
                Path::new(&path).ancestors().skip(1).map(Path::as_os_str).filter(|above| !above.is_empty()),
            );
            let is_folder =
                |above: &&OsStr| self.0.get(*above).is_none_or(|item| matches!(item, Item::Folder { .. }));
            if above.iter().all(is_folder) {
                for folder in above {
                    _ = self.0.entry(folder.into()).or_insert(Item::Folder { mode: 0o755 })
                }
            } else {
                self.0.remove(&path);
            }
        }
    }
}
