//! The digest of a skill: a versioned hash of its paths, bytes and link targets.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Entry, MAX_SKILL_BYTES, RelPath, Tree, TreeError};

/// The hash that identifies a skill's content. It is `v1-` and 64 hexadecimal digits, so it is safe as a file name
/// and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(String);

impl Digest {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What each path of a skill holds: `file:` and the SHA-256 of its bytes, or `link:` and its target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FileIndex(pub BTreeMap<RelPath, String>);

impl FileIndex {
    pub fn of(tree: &Tree) -> Result<Self, TreeError> {
        Self::copying(tree, |_| Ok(io::sink()))
    }

    pub fn of_folder(root: &std::path::Path) -> Result<Self, TreeError> {
        Self::of(&Tree::scan(root)?)
    }

    /// Also writes each file to `copy`. Every byte is read once, so the copy is exactly what was hashed.
    pub fn copying<W: Write>(
        tree: &Tree,
        mut copy: impl FnMut(&RelPath) -> io::Result<W>,
    ) -> Result<Self, TreeError> {
        let mut index = BTreeMap::new();
        let mut buffer = vec![0; 64 << 10];
        for (path, entry) in tree.entries() {
            let content = match entry {
                Entry::Link(target) => format!("link:{target}"),
                Entry::File { .. } => {
                    let hash = copy(path).and_then(|out| hash(tree.open(path)?, out, &mut buffer));
                    let hash =
                        hash.map_err(|source| TreeError::Io { path: tree.root().join(path), source })?;
                    format!("file:{hash}")
                }
                Entry::Folder | Entry::Unreadable(_) => continue,
            };
            index.insert(path.clone(), content);
        }
        Ok(Self(index))
    }

    /// The hash of a file's bytes, in hexadecimal.
    pub fn sha256(&self, path: &RelPath) -> Option<&str> {
        self.0.get(path)?.strip_prefix("file:")
    }

    /// Version 1 is SHA-256 over `path NUL content NUL` for each path in byte order.
    pub fn digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for (path, content) in &self.0 {
            for field in [path.as_str(), content] {
                hasher.update(field);
                hasher.update([0]);
            }
        }
        Digest(format!("v1-{}", hex::encode(hasher.finalize())))
    }
}

fn hash(file: impl Read, mut out: impl Write, buffer: &mut [u8]) -> io::Result<String> {
    let mut file = file.take(MAX_SKILL_BYTES);
    let mut hasher = Sha256::new();
    loop {
        let count = file.read(buffer)?;
        if count == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..count]);
        out.write_all(&buffer[..count])?;
    }
}
