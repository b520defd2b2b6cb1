//! Paths that share their beginnings, so that a deep tree takes no more memory than its names do.

use std::ffi::OsStr;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

/// A path from the top of a tree. Extending, cloning, hashing and comparing one take the same time at any depth.
///
/// Two are equal if their last names, their lengths and a hash of all their names are. The hash's key is
/// secret, so nobody can make two collide.
#[derive(Clone, Default)]
pub struct Trail(Option<Arc<Link>>);

struct Link {
    above: Trail,
    name: Box<OsStr>,
    bytes: usize,
    depth: usize,
    hash: u64,
}

impl Trail {
    /// The top itself.
    pub const TOP: Self = Self(None);

    /// Of a relative path with no dots in it.
    pub fn of(path: &Path) -> Self {
        path.iter().fold(Self::TOP, |trail, name| trail.join(name))
    }

    pub fn join(&self, name: &OsStr) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(Some(Arc::new(Link {
            above: self.clone(),
            name: name.into(),
            bytes: self.bytes() + usize::from(self.0.is_some()) + name.len(),
            depth: self.depth() + 1,
            hash: KEY.hash_one((self, name)),
        })))
    }

    /// The last name; empty at the top.
    pub fn name(&self) -> &OsStr {
        self.0.as_ref().map_or(OsStr::new(""), |link| &link.name)
    }

    /// How long it is as a path.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.bytes)
    }

    /// How many names it has.
    pub fn depth(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.depth)
    }

    /// About how many bytes a walk needs to keep it.
    pub fn memory(&self) -> usize {
        128 + self.name().len()
    }

    /// Itself and each folder above it, up to the top.
    pub fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |trail| Some(&trail.0.as_ref()?.above))
    }

    /// This takes time and memory for its whole length.
    pub fn to_path(&self) -> PathBuf {
        let names: Vec<&OsStr> = self.ancestors().take(self.depth()).map(Self::name).collect();
        names.into_iter().rev().collect()
    }

    fn key(&self) -> u64 {
        self.0.as_ref().map_or(0, |link| link.hash)
    }
}

impl PartialEq for Trail {
    fn eq(&self, other: &Self) -> bool {
        (self.key(), self.bytes(), self.name()) == (other.key(), other.bytes(), other.name())
    }
}

impl Eq for Trail {}

impl Hash for Trail {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.key());
    }
}

impl std::fmt::Debug for Trail {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_path().fmt(out)
    }
}

/// Left to itself, dropping a long trail would recurse once for each name.
impl Drop for Link {
    fn drop(&mut self) {
        let mut above = self.above.0.take();
        while let Some(mut link) = above.and_then(Arc::into_inner) {
            above = link.above.0.take();
        }
    }
}
