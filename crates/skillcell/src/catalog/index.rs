//! Finds one skill of a large catalog without reading the others, from a note of where each was.
//!
//! The note holds while no root, and no folder between a root and its skills, has changed. The skill itself is always
//! read anew. What can be missed, for a few minutes or until the next listing, is a change inside another skill: one
//! that takes over this name, or gains a link. When in doubt, the caller scans.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::walk::{Found, Trail};
use super::{Catalog, Root, Skill};
use crate::cache::{Cache, CacheKey, Shelf, write_whole};
use crate::config::Config;
use crate::disk::{age, follow};
use crate::records::Origin;
use crate::stamp::{Stamp, has_settled};

/// The version of the note.
const FORMAT: u8 = 1;
/// A smaller catalog is scanned in a few milliseconds.
const LARGE: usize = 50;
const TRUSTED_FOR: Duration = Duration::from_secs(300);

/// A cached list of where each skill is, so that one can be found without a scan.
pub(crate) struct Index<'a> {
    file: PathBuf,
    roots: &'a [Root],
}

/// Paths are bytes, so that reading it copies nothing.
#[derive(Serialize, Deserialize)]
struct Note<'a> {
    #[serde(borrow)]
    shelves: Vec<(&'a [u8], Option<Stamp>)>,
    links: Vec<&'a [u8]>,
    /// In order of precedence.
    skills: Vec<Entry<'a>>,
}

/// One skill in the index.
#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    name: &'a [u8],
    id: &'a [u8],
    path: &'a [u8],
    folder: &'a [u8],
    is_users: bool,
    is_shadowed: bool,
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn is_within(inner: &[u8], outer: &[u8]) -> bool {
    inner
        .strip_prefix(outer)
        .is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/') || outer == b"/")
}

impl<'a> Index<'a> {
    pub fn new(cache: &Cache, roots: &'a [Root], config: &Config) -> Self {
        let places =
            Vec::from_iter(roots.iter().map(|root| (root.path.as_os_str(), root.origin, root.named)));
        let key = CacheKey::of(&(FORMAT, places, &config.skills));
        Self { file: cache.shelf(Shelf::Catalogs).join(key), roots }
    }

    pub fn exists(&self) -> bool {
        self.file.exists()
    }

    /// `started` is when the scan began, since 1970. Without the note, the next caller only has to scan.
    pub fn write(&self, catalog: &Catalog, started: Duration) {
        if catalog.skills.len() < LARGE {
            return drop(std::fs::remove_file(&self.file));
        }
        let folders = self.roots.iter().map(|root| &root.path).chain(&catalog.trail.shelves);
        let found = Vec::from_iter(folders.map(|folder| (bytes(folder), folder.metadata().ok())));
        let is_fresh =
            |found: &std::fs::Metadata| !has_settled(skillcell_format::change_time(found), started);
        if found.is_empty() || found.iter().flat_map(|(_, found)| found).any(is_fresh) {
            return drop(std::fs::remove_file(&self.file));
        }
        let skills = catalog.skills.iter().map(|skill| Entry {
            name: skill.name.as_bytes(),
            id: skill.id.as_bytes(),
            path: bytes(&skill.path),
            folder: bytes(&skill.folder),
            is_users: skill.origin == Origin::User,
            is_shadowed: skill.shadowed,
        });
        let note = Note {
            shelves: found.iter().map(|(folder, found)| (*folder, found.as_ref().map(Stamp::of))).collect(),
            links: catalog.trail.links.iter().map(|link| bytes(link)).collect(),
            skills: skills.collect(),
        };
        _ = postcard::to_stdvec(&note).map(|note| write_whole(&self.file, &note));
    }

    /// As much of the catalog as a run needs: its skill, and the links that lead into its workspace, which has none
    /// in its own path.
    pub fn find(&self, wanted: Option<&str>, workspace: Option<&Path>) -> Option<Catalog> {
        self.file.metadata().ok().filter(|file| age(file) < TRUSTED_FOR)?;
        let stored = std::fs::read(&self.file).ok()?;
        let note: Note<'_> = postcard::from_bytes(&stored).ok()?;
        let is_same = |(folder, was): &(&[u8], Option<Stamp>)| {
            path(folder).metadata().ok().as_ref().map(Stamp::of) == *was
        };
        if !note.shelves.iter().all(is_same) {
            return None;
        }
        let mut trail = Trail::default();
        if let Some(workspace) = workspace {
            trail.links.extend(
                note.links
                    .iter()
                    .map(|link| path(link).to_owned())
                    .filter(|link| follow(link).touches(workspace)),
            );
            // Inside a root or a skill, which paths are protected depends on every skill.
            let mut roots = self.roots.iter().map(|root| &root.path).chain(&trail.links);
            if roots.any(|root| workspace.starts_with(follow(root).end))
                || note.skills.iter().any(|skill| is_within(bytes(workspace), skill.folder))
            {
                return None;
            }
        }
        let Some(wanted) = wanted.map(str::as_bytes) else {
            return Some(Catalog { trail, ..Catalog::default() });
        };
        let entry = note
            .skills
            .iter()
            .find(|skill| skill.id == wanted)
            .or_else(|| note.skills.iter().find(|skill| skill.name == wanted))?;
        let found = Found {
            path: path(entry.path).into(),
            real: follow(path(entry.path)).end,
            folder: path(entry.folder).into(),
        };
        if found.real.parent() != Some(&found.folder) {
            return None;
        }
        let skill = Skill::read(found, if entry.is_users { Origin::User } else { Origin::Project }).ok()?;
        let skills = vec![Skill { shadowed: entry.is_shadowed, ..skill }];
        (skills[0].id.as_bytes() == entry.id && skills[0].name.as_bytes() == entry.name).then_some(Catalog {
            skills,
            skipped: Vec::new(),
            trail,
        })
    }
}
