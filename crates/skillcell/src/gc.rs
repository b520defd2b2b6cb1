//! Frees disk space. Whatever a run or a build holds a lease on stays.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use skillcell_format::FileIndex;

use crate::cache::{Cache, Shelf, read_record};
use crate::disk::{age, children};
use crate::environment::Record;
use crate::error::Result;
use crate::foundation::Foundation;
use crate::lease::{is_remnant, remove_if_idle};
use crate::session::Sessions;
use crate::snapshot::LastDigest;
use crate::task::blocking;
use crate::workspace::forget_removed_folders;

const UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);
/// For an environment that no skill has claimed, such as one with a session's extra packages.
const UNUSED_WITH_EXTRAS: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a clean-up did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GcReport {
    /// The space that came free.
    pub freed_bytes: u64,
    /// How many copies of skills, programs, environments, download caches and sessions were removed.
    pub removed: usize,
    /// How many more were due, but are in use.
    pub in_use: usize,
}

/// Removes expired sessions and what is no longer worth keeping. With `everything`, that is all of the cache, and the idle
/// remote sandboxes.
pub(crate) async fn collect(
    foundation: &Foundation,
    sessions: &Sessions,
    everything: bool,
) -> Result<GcReport> {
    let expired = sessions.expire().await?;
    let mut report = GcReport { freed_bytes: expired.iter().sum(), removed: expired.len(), in_use: 0 };
    foundation.sandboxes.sweep().await;
    if everything {
        foundation.sandboxes.release(None).await;
    }
    forget_removed_folders(&foundation.host.state);
    let cache = foundation.cache.clone();
    blocking(move || report.sweep(&cache, everything).map(|()| report)).await
}

impl GcReport {
    fn sweep(&mut self, cache: &Cache, everything: bool) -> Result<()> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
        let is_due = |path: &Path, unused| {
            everything || is_remnant(path) || path.metadata().is_ok_and(|found| age(&found) > unused)
        };
        for shelf in [Shelf::Images, Shelf::Catalogs, Shelf::Names, Shelf::Indexes, Shelf::Versions] {
            for path in cache.records(shelf) {
                if is_due(&path, UNUSED) {
                    _ = fs::remove_file(path);
                }
            }
        }
        let mut current: HashSet<OsString> = HashSet::new();
        for path in cache.records(Shelf::Stamps) {
            // By content, since a skill that was only touched or copied back is still the same.
            let digest = |stamp: &LastDigest| {
                let now = FileIndex::of_folder(Path::new(&stamp.folder)).ok()?.digest();
                Some(if stamp.own.as_ref() == Some(&now) { stamp.digest.clone() } else { now })
            };
            match read_record(&path).as_ref().and_then(digest) {
                Some(digest) if !everything => _ = current.insert(digest.as_str().into()),
                _ => _ = fs::remove_file(path),
            }
        }
        let (mut claimed, mut abandoned) = (HashSet::new(), HashSet::new());
        for path in children(&cache.shelf(Shelf::Snapshots)) {
            let environments: Vec<OsString> =
                children(&path.join("environments")).iter().map(|marker| name(marker)).collect();
            let is_gone = (is_due(&path, UNUSED) || !current.contains(&name(&path))) && self.remove(&path)?;
            if is_gone { &mut abandoned } else { &mut claimed }.extend(environments);
        }
        for path in children(&cache.shelf(Shelf::Environments)) {
            let is_claimed = claimed.contains(&name(&path));
            let is_abandoned = !is_claimed && abandoned.contains(&name(&path));
            if is_abandoned
                || is_due(&path, if is_claimed { UNUSED } else { UNUSED_WITH_EXTRAS })
                || Record::read(&path).is_none()
            {
                self.remove(&path)?;
            }
        }
        let tools = [Shelf::Tools, Shelf::Programs].map(|shelf| children(&cache.shelf(shelf))).concat();
        let tools = tools.into_iter().filter(|path| is_due(path, UNUSED));
        let downloads =
            children(&cache.shelf(Shelf::Build)).into_iter().filter(|path| *path != cache.staging());
        tools
            .chain(downloads)
            .chain(children(&cache.staging()))
            .try_for_each(|path| self.remove(&path).map(drop))
    }

    fn remove(&mut self, path: &Path) -> Result<bool> {
        let freed = remove_if_idle(path)?;
        self.freed_bytes += freed.unwrap_or_default();
        *(if freed.is_some() { &mut self.removed } else { &mut self.in_use }) += 1;
        Ok(freed.is_some())
    }
}
