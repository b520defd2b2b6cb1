//! What a command remembers of a large catalog for the next one, so that only changed manifests are read and indexed again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::search::Terms;
use super::{Memory, Root, Skill};
use crate::cache::{Cache, CacheKey, Shelf, write_whole};
use crate::records::Origin;
use crate::stamp::Stamp;

/// A smaller catalog is indexed in a few milliseconds.
const LARGE: usize = 50;

/// The file for one set of roots. Another build of the program may read manifests otherwise, and has a file of its own.
pub(crate) struct Saved(PathBuf);

/// One skill, with its manifest's real path and stamp.
#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    paths: [&'a [u8]; 3],
    stamp: Stamp,
    texts: [&'a str; 3],
    warnings: Vec<&'a str>,
    hidden_from_model: bool,
    #[serde(serialize_with = "at_once")]
    terms: &'a [u8],
}

/// A slice would otherwise be written a byte at a time.
fn at_once<S: serde::Serializer>(terms: &&[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(terms)
}

impl Saved {
    pub fn new(cache: &Cache, roots: &[Root]) -> Self {
        let program =
            std::env::current_exe().and_then(|path| path.metadata()).ok().map(|file| Stamp::of(&file));
        let places = Vec::from_iter(roots.iter().map(|root| root.path.as_os_str()));
        Self(cache.shelf(Shelf::Catalogs).join(CacheKey::of(&("terms", program, places))))
    }

    /// It is empty if the file is missing or damaged.
    pub fn read(&self) -> Memory {
        let stored = std::fs::read(&self.0).unwrap_or_default();
        let entries: Vec<Entry<'_>> = postcard::from_bytes(&stored).unwrap_or_default();
        let known = entries.into_iter().map(|entry| {
            let ([real, path, folder], [id, name, description]) =
                (entry.paths.map(OsStr::from_bytes), entry.texts.map(String::from));
            let skill = Skill {
                id,
                name,
                description,
                path: path.into(),
                folder: folder.into(),
                warnings: entry.warnings.into_iter().map(Into::into).collect(),
                hidden_from_model: entry.hidden_from_model,
                shadowed: false,
                origin: Origin::Project,
                terms: Arc::new(OnceLock::from(Terms::from_bytes(entry.terms))),
            };
            (real.to_owned(), entry.stamp, skill)
        });
        Memory::of(known)
    }

    /// Without the file, the next search only takes longer.
    pub fn write(&self, memory: &Memory) {
        let entries = Vec::from_iter(memory.skills().filter_map(|(real, stamp, skill)| {
            // Such a skill is never searched.
            let terms = if skill.hidden_from_model { &[][..] } else { skill.terms.get()?.as_bytes() };
            Some(Entry {
                paths: [real, skill.path.as_os_str(), skill.folder.as_os_str()].map(OsStr::as_bytes),
                stamp,
                texts: [&skill.id, &skill.name, &skill.description],
                warnings: skill.warnings.iter().map(String::as_str).collect(),
                hidden_from_model: skill.hidden_from_model,
                terms,
            })
        }));
        if entries.len() >= LARGE {
            _ = postcard::to_stdvec(&entries).map(|bytes| write_whole(&self.0, &bytes));
        }
    }
}
