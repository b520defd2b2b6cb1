//! Chooses the packages for an order.

use std::time::Duration;

use rattler::package_cache::PackageCache;
use rattler_conda_types::{
    Channel, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{ChannelRelationsMode, Gateway};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use reqwest::Client;

use crate::{Error, Order, with_causes};

/// What every machine that runs a sandbox has. Solving for this, and not for the machine at hand, gives all of a team the
/// same packages, and suits a remote sandbox too.
const SYSTEM: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "5.12"), ("__glibc", "2.28")];

/// An index and its solver can take hundreds of megabytes, so a process solves one order at a time.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(crate) async fn solve(
    channel: Channel,
    client: &Client,
    cache: &PackageCache,
    platform: Subdir,
    order: &Order,
) -> Result<Vec<RepoDataRecord>, Error> {
    let parse = |spec: &String| MatchSpec::from_str(spec, ParseStrictness::Lenient);
    let specs = order.specs.iter().map(parse).collect::<Result<Vec<_>, _>>();
    let specs = specs.map_err(|cause| Error::Unsolvable(cause.to_string()))?;
    let _turn = TURN.lock().await;
    (order.progress)("Reading the index of conda-forge");
    let gateway = Gateway::builder().with_client(client.clone()).with_package_cache(cache.clone());
    let query = gateway.with_cache_dir(&order.index_cache).finish().query(
        [channel],
        [platform, Subdir::NoArch],
        specs.clone(),
    );
    let index = query.recursive(true).channel_relations(ChannelRelationsMode::Disabled).await;
    let index = index.map_err(|cause| Error::Unreachable(with_causes(&cause)))?;

    let checkable =
        index.iter().flat_map(|subdir| subdir.iter()).filter(|record| record.package_record.sha256.is_some());
    let task = SolverTask {
        specs,
        virtual_packages: SYSTEM.iter().filter_map(virtual_package).collect(),
        timeout: Some(Duration::from_secs(120)),
        ..SolverTask::from_iter([as_locked(checkable, order)?])
    };
    resolvo::Solver
        .solve(task)
        .map(|solved| solved.records)
        .map_err(|cause| Error::Unsolvable(cause.to_string()))
}

/// The records that the order's lock names, or all of them if it has none.
fn as_locked<'a>(
    records: impl Iterator<Item = &'a RepoDataRecord>,
    order: &Order,
) -> Result<Vec<&'a RepoDataRecord>, Error> {
    let Some(locked) = &order.locked else { return Ok(records.collect()) };
    let digest = |record: &RepoDataRecord| locked.get(&record.identifier.to_string());
    let named = Vec::from_iter(records.filter(|record| digest(record).is_some()));
    match named.iter().find(|record| digest(record) != Some(&sha256(record))) {
        Some(changed) => {
            Err(Error::Unsolvable(format!("{} has another SHA-256 in the channel", changed.identifier)))
        }
        None => Ok(named),
    }
}

pub(crate) fn sha256(record: &RepoDataRecord) -> String {
    record.package_record.sha256.map(hex::encode).unwrap_or_default()
}

fn virtual_package((name, version): &(&str, &str)) -> Option<GenericVirtualPackage> {
    Some(GenericVirtualPackage {
        name: name.parse().ok()?,
        version: version.parse().ok()?,
        build_string: "0".parse().ok()?,
    })
}
