//! Installs packages of conda-forge into a folder, with `rattler`.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! It needs no other program, so it works on a machine with no Python. No code of a package runs: link scripts are skipped.
//! Anybody can publish on conda-forge, so every package's paths are checked before a file of it is put in place.

mod download;
mod paths;
mod settings;
mod solve;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rattler::install::{Installer, LinkOptions};
use rattler::package_cache::PackageCache;
use rattler_conda_types::Subdir;

use self::download::Package;
pub use self::settings::Settings;

/// What to install, and where.
pub struct Order {
    /// Names with optional versions, such as `python=3.13`.
    pub specs: Vec<String>,
    /// Of the machine that will run them, as Rust names it.
    pub architecture: String,
    /// If it is given, only these archives may be used. It has the SHA-256 of each by its file name.
    pub locked: Option<BTreeMap<String, String>>,
    /// An empty folder for the files.
    pub folder: PathBuf,
    /// Where that folder will be when its programs run. Packages have this path written into them.
    pub prefix: String,
    /// A folder that keeps the channel's index from one order to the next.
    pub index_cache: PathBuf,
    /// A folder for the unpacked archives, on the same file system as `folder`.
    pub downloads: PathBuf,
    pub progress: Arc<dyn Fn(&str) + Send + Sync>,
}

/// What came of an [`Order`].
pub struct Installed {
    /// Of each archive, by its file name.
    pub sha256: BTreeMap<String, String>,
    /// What the packages that were named have in `bin`. For one that only gathers others, it is what those have.
    pub commands: Vec<String>,
}

/// Why an order failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's settings cannot be used.
    #[error("{0}")]
    Settings(String),
    #[error("conda-forge cannot be reached: {0}")]
    Unreachable(String),
    /// The packages do not exist, or not together.
    #[error("{0}")]
    Unsolvable(String),
    #[error("{0}")]
    Failed(String),
}

/// Carries out an order on threads of its own, since unpacking would stall the caller's. Dropping the future stops it.
pub fn install(settings: Settings, order: Order) -> BoxFuture<'static, Result<Installed, Error>> {
    let (mut answer, answered) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let result = match tokio::runtime::Builder::new_multi_thread().enable_all().build() {
            Ok(threads) => threads.block_on(async {
                tokio::select! {
                    result = carry_out(&settings, &order) => result,
                    () = answer.closed() => Err(Error::Failed("it was stopped".into())),
                }
            }),
            Err(cause) => Err(Error::Failed(cause.to_string())),
        };
        _ = answer.send(result);
    });
    answered
        .map(|result| result.unwrap_or_else(|_| Err(Error::Failed("the installer crashed".into()))))
        .boxed()
}

async fn carry_out(settings: &Settings, order: &Order) -> Result<Installed, Error> {
    let platform = match &*order.architecture {
        "x86_64" => Subdir::Linux64,
        "aarch64" => Subdir::LinuxAarch64,
        other => return Err(Error::Unsolvable(format!("there are no packages for {other}"))),
    };
    let (client, cache) = (settings.client()?, PackageCache::new(&order.downloads));
    let records = solve::solve(settings.channel()?, &client, &cache, platform, order).await?;
    let packages = download::all(&client, &cache, &records, order).await?;
    paths::check(&packages, platform)?;
    let installed = Installed {
        sha256: records.iter().map(|record| (record.identifier.to_string(), solve::sha256(record))).collect(),
        commands: commands(&packages, order),
    };
    let links = LinkOptions { allow_ref_links: Some(false), ..LinkOptions::default() };
    Installer::new()
        .with_download_client(client)
        .with_package_cache(cache)
        .with_target_platform(platform)
        .with_alternative_target_prefix(&order.prefix)
        .with_execute_link_scripts(false)
        .with_link_options(links)
        .install(&order.folder, records.clone())
        .await
        .map_err(|cause| Error::Failed(with_causes(&cause)))?;
    Ok(installed)
}

fn commands(packages: &[Package<'_>], order: &Order) -> Vec<String> {
    let named = |specs: &[String]| {
        let names =
            Vec::from_iter(specs.iter().filter_map(|spec| spec.split([' ', '=', '<', '>', '!', '~']).next()));
        Vec::from_iter(
            packages
                .iter()
                .filter(|package| names.contains(&package.record.package_record.name.as_normalized())),
        )
    };
    let mut commands = Vec::new();
    for package in named(&order.specs) {
        let own = package.commands();
        if own.is_empty() {
            commands.extend(
                named(&package.record.package_record.depends).into_iter().flat_map(Package::commands),
            );
        }
        commands.extend(own);
    }
    commands
}

/// An error's words, and those of its deepest cause.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let deepest = std::iter::successors(error.source(), |cause| cause.source()).last();
    deepest.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
