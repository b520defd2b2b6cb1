//! Keeps a catalog between a server's searches, for as long as nothing that it was made from changes.
//!
//! Each search asks for the stamp of every folder and manifest, and reads none. inotify would be quicker, but a large
//! catalog would take the watches that cells need for their protections, and it misses edits on a network file system.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::fd::OwnedFd;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::paths::Paths;
use super::{Catalog, Root};
use crate::error::ErrorCode;
use crate::stamp::Stamp;

/// Whether two skills of one name are copies depends on all their files, which have no stamps here.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// Fewer paths than this are not worth a thread.
const LEAST_SHARE: usize = 1000;

/// A catalog, and what its scan came by.
pub(crate) struct Kept {
    pub catalog: Arc<Catalog>,
    /// There are none if something could not be read, or changed so near the scan that it may have been missed.
    seen: Option<Vec<Seen>>,
    made: Instant,
}

/// Some paths, and for each a hash of its stamp or of its having none.
struct Seen {
    paths: Paths,
    marks: Vec<u64>,
}

fn open(root: &Path) -> Option<OwnedFd> {
    rustix::fs::open(root, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn stamp_of(root: &OwnedFd, path: &Path) -> Option<Stamp> {
    rustix::fs::statat(root, path, AtFlags::empty()).ok().as_ref().map(Stamp::of_stat)
}

fn mark(stamp: Option<Stamp>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(stamp)
}

impl Seen {
    /// `None` if one of them may have changed since the scan `started`.
    fn now(paths: Paths, catalog: &Catalog, started: Duration) -> Option<Self> {
        let root = open(&paths.root)?;
        let marks = (0..paths.len()).map(|place| {
            let (path, stamp) = (paths.get(place), stamp_of(&root, paths.get(place)));
            let is_sure = match stamp {
                Some(stamp) => stamp.had_settled(started),
                None => {
                    let gone = paths.root.join(path);
                    !catalog.skills.iter().any(|skill| skill.path.starts_with(&gone))
                }
            };
            is_sure.then(|| mark(stamp))
        });
        Some(Self { marks: marks.collect::<Option<_>>()?, paths })
    }

    /// Each thread opens the root for itself, so that they do not contend for one file.
    fn has_unchanged(&self, mut places: Range<usize>) -> bool {
        open(&self.paths.root).is_some_and(|root| {
            places.all(|place| mark(stamp_of(&root, self.paths.get(place))) == self.marks[place])
        })
    }

    fn is_unchanged(&self) -> bool {
        let count = self.paths.len();
        let share = count.div_ceil(crate::host::processors().min(8)).max(LEAST_SHARE);
        std::thread::scope(|scope| {
            let start = |first: usize| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || self.has_unchanged(first..count.min(first + share)))
            };
            let others = Vec::from_iter((share..count).step_by(share).map(start));
            self.has_unchanged(0..count.min(share))
                && others.into_iter().all(|other| other.is_ok_and(|other| other.join().unwrap_or(false)))
        })
    }
}

impl Kept {
    pub fn new(roots: &[Root], scan: impl FnOnce() -> Catalog) -> Self {
        let started = UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut catalog = scan();
        let (trail, mut entrances) = (std::mem::take(&mut catalog.trail), Paths::under("/".as_ref()));
        for path in roots.iter().map(|root| &root.path).chain(&trail.links) {
            entrances.push(path);
        }
        let seen = [entrances].into_iter().chain(trail.read).map(|paths| Seen::now(paths, &catalog, started));
        let is_whole = catalog.skipped.iter().all(|skipped| skipped.code != ErrorCode::SkillUnreadable);
        let seen = if is_whole { seen.collect() } else { None };
        catalog.skills.shrink_to_fit();
        Self { catalog: Arc::new(catalog), seen, made: Instant::now() }
    }

    /// Whether a scan would find the same.
    pub fn is_current(&self) -> bool {
        self.made.elapsed() < TRUSTED_FOR
            && self.seen.as_ref().is_some_and(|seen| seen.iter().all(Seen::is_unchanged))
    }
}
