//! Sandboxes on other engines. Knows nothing of skills.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! An [`Engine`] only makes, lists and removes sandboxes, and starts the *guest* in one: this same program, which
//! confines each run with the local backend's launcher. All else, from files to granted hosts, goes over the
//! guest's standard streams and is written once, in [`Remote`]. So a sandbox needs no network and no shared
//! folder. The cost is that the launcher must be able to start inside it.

#[cfg(feature = "container")]
mod container;
#[cfg(feature = "e2b")]
mod e2b;
mod engine;
#[cfg(target_os = "linux")]
pub mod guest;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod numbered;
mod remote;
mod settings;
mod sync;
mod wire;

#[cfg(feature = "container")]
pub use container::{Containers, ImageRecipe, Origin};
#[cfg(feature = "e2b")]
pub use e2b::E2b;
pub use engine::{Attached, Engine, Far, Fault, Labels, Listed, Order, State, causes};
#[cfg(feature = "kubernetes")]
pub use kubernetes::Kubernetes;
pub use remote::Remote;
pub use settings::{Common, ContainerSettings, E2bSettings, KubernetesSettings};
pub use sync::{Entry, Folder, Listing, Shape, check_depth};

/// Short, and safe in a file's name, a label and a URL.
pub fn name_for(value: &impl std::fmt::Debug) -> String {
    use sha2::Digest;
    hex::encode(&sha2::Sha256::digest(format!("{value:?}"))[..16])
}

/// Runs file-system work, and waits on a [`wire::Wire`], off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await?
}
