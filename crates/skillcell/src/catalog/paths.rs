//! A list of many paths in little memory, for asking the file system about each of them again and again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Paths under one root, kept without it. The kernel then also has fewer folders to go through for each.
#[derive(Clone, Debug, Default)]
pub(super) struct Paths {
    pub root: PathBuf,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Paths {
    pub fn under(root: &Path) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    pub fn push(&mut self, path: &Path) {
        self.bytes.extend(path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_bytes());
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// From the root.
    pub fn get(&self, place: usize) -> &Path {
        let start = place.checked_sub(1).map_or(0, |before| self.ends[before]);
        let path = &self.bytes[start..self.ends[place]];
        OsStr::from_bytes(if path.is_empty() { b"." } else { path }).as_ref()
    }
}
