//! Keeps a catalog between a server's searches, for as long as nothing that it was made from changes.
//!
//! Each search asks for the stamp of every folder and manifest, and reads none. inotify would be quicker, but a large
//! catalog would take the watches that cells need for their protections, and it misses edits on a network file system.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::{Catalog, Root};
use crate::error::ErrorCode;
use crate::stamp::Stamp;

/// Whether two skills of one name are copies depends on all their files, which have no stamps here.
const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// Fewer paths than this are not worth a thread.
const LEAST_SHARE: usize = 1000;

/// A path, and its stamp if it led anywhere.
type Seen = (PathBuf, Option<Stamp>);

/// A catalog, and what its scan came by.
pub(crate) struct Kept {
    pub catalog: Arc<Catalog>,
    /// There are none if something could not be read, or changed so near the scan that it may have been missed.
    seen: Option<Vec<Seen>>,
    made: Instant,
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    path.metadata().ok().as_ref().map(Stamp::of)
}

fn is_unchanged(seen: &[Seen]) -> bool {
    seen.iter().all(|(path, was)| stamp_of(path) == *was)
}

impl Kept {
    pub fn new(roots: &[Root], scan: impl FnOnce() -> Catalog) -> Self {
        let started = UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut catalog = scan();
        let trail = std::mem::take(&mut catalog.trail);
        let paths = roots.iter().map(|root| root.path.clone()).chain(trail.links).chain(trail.read);
        let seen = paths.map(|path| {
            let stamp = stamp_of(&path);
            let is_sure = match stamp {
                Some(stamp) => stamp.had_settled(started),
                None => !catalog.skills.iter().any(|skill| skill.path.starts_with(&path)),
            };
            is_sure.then_some((path, stamp))
        });
        let is_whole = catalog.skipped.iter().all(|skipped| skipped.code != ErrorCode::SkillUnreadable);
        let seen = if is_whole { seen.collect() } else { None };
        Self { catalog: Arc::new(catalog), seen, made: Instant::now() }
    }

    /// Whether a scan would find the same.
    pub fn is_current(&self) -> bool {
        let Some(seen) = self.seen.as_ref().filter(|_| self.made.elapsed() < TRUSTED_FOR) else {
            return false;
        };
        let mut shares = seen.chunks(seen.len().div_ceil(crate::host::processors().min(8)).max(LEAST_SHARE));
        let own = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let start = |share| std::thread::Builder::new().spawn_scoped(scope, move || is_unchanged(share));
            let others = Vec::from_iter(shares.map(start));
            is_unchanged(own)
                && others.into_iter().all(|other| other.is_ok_and(|other| other.join().unwrap_or(false)))
        })
    }
}
