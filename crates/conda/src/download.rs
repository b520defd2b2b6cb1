//! Downloads and unpacks archives. `rattler` checks each against the SHA-256 in the index.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::try_join_all;
use rattler::package_cache::{CacheReporter, PackageCache};
use rattler_conda_types::RepoDataRecord;
use rattler_conda_types::package::{LinkJson, NoArchLinks, PackageFile, PathsJson};
use rattler_networking::retry_policies::default_retry_policy;
use reqwest::Client;
use tokio::sync::Semaphore;

use crate::{Error, Order, with_causes};

const AT_ONCE: usize = 8;
/// Progress is reported each time that this much more has come.
const STEP_BYTES: u64 = 5_000_000;

/// An unpacked archive.
pub(crate) struct Package<'a> {
    pub record: &'a RepoDataRecord,
    pub folder: PathBuf,
    pub paths: PathsJson,
}

impl Package<'_> {
    pub fn commands(&self) -> Vec<String> {
        let is_command = |path: &&PathBuf| {
            ["bin", "python-scripts"].iter().any(|bin| path.parent() == Some(Path::new(bin)))
        };
        let files = self.paths.paths.iter().map(|entry| &entry.relative_path).filter(is_command);
        let mut commands =
            Vec::from_iter(files.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())));
        if let Ok(LinkJson { noarch: NoArchLinks::Python(python), .. }) =
            LinkJson::from_package_directory(&self.folder)
        {
            commands.extend(python.entry_points.into_iter().map(|entry| entry.command));
        }
        commands
    }
}

pub(crate) async fn all<'a>(
    client: &Client,
    cache: &PackageCache,
    records: &'a [RepoDataRecord],
    order: &Order,
) -> Result<Vec<Package<'a>>, Error> {
    let size = |record: &RepoDataRecord| record.package_record.size.unwrap_or_default();
    let total = Arc::new(Total {
        what: order.specs.join(" "),
        bytes: records.iter().map(size).sum(),
        done: AtomicU64::new(0),
        progress: order.progress.clone(),
    });
    total.report(0);
    let mut largest_first = Vec::from_iter(records);
    largest_first.sort_by_key(|record| std::cmp::Reverse(size(record)));
    let turns = Arc::new(Semaphore::new(AT_ONCE));
    let download = async |record: &'a RepoDataRecord| {
        let failed = |cause: String| Error::Failed(format!("{}: {cause}", record.identifier));
        let reporter = Arc::new(One { total: total.clone(), done: AtomicU64::new(0) });
        let (wanted, url, client) = (&record.package_record, record.url.clone(), client.clone().into());
        let fetching = cache.get_or_fetch_from_url_with_retry(
            wanted,
            url,
            client,
            default_retry_policy(),
            Some(reporter),
            Some(turns.clone()),
        );
        let folder = fetching.await.map_err(|cause| failed(with_causes(&cause)))?.path().to_owned();
        let paths = PathsJson::from_package_directory_with_deprecated_fallback(&folder);
        Ok(Package { record, paths: paths.map_err(|cause| failed(cause.to_string()))?, folder })
    };
    try_join_all(largest_first.into_iter().map(download)).await
}

/// The progress of all of an order's downloads.
struct Total {
    what: String,
    bytes: u64,
    done: AtomicU64,
    progress: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Total {
    fn report(&self, done: u64) {
        let [done, all] = [done.min(self.bytes), self.bytes].map(|bytes| bytes.div_ceil(1_000_000));
        (self.progress)(&format!("Downloading {}: {done} of {all} MB", self.what));
    }
}

/// The progress of one download.
struct One {
    total: Arc<Total>,
    done: AtomicU64,
}

impl CacheReporter for One {
    fn on_download_progress(&self, _: usize, done: u64, _: Option<u64>) {
        let more = done.saturating_sub(self.done.fetch_max(done, Relaxed));
        let before = self.total.done.fetch_add(more, Relaxed);
        if before / STEP_BYTES != (before + more) / STEP_BYTES {
            self.total.report(before + more);
        }
    }

    fn on_validate_start(&self) -> usize {
        0
    }

    fn on_validate_complete(&self, _: usize) {}

    fn on_download_start(&self) -> usize {
        0
    }

    fn on_download_completed(&self, _: usize) {}
}
