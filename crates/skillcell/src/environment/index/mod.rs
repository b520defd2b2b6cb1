//! The user's own settings for reaching a package index: addresses, credentials, proxies, certificates.
//! Only those are carried into a fetching sandbox, and never any from a skill or a project.
//!
//! The tools cannot read their own files there. Those also hold settings that would run a package's code beside the
//! credentials, and a skill's claims about indexes are compared with them on runs that start no tool.

mod npm;
mod pip;
mod python;
mod uv;

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use skillcell_sandbox::{Mount, Network, Spec, is_system_path};

pub(super) use self::npm::{for_node, npmrc, registries};
pub(super) use self::python::{OwnIndex, addresses, defined, for_python};
pub(super) use self::uv::logins;
use crate::disk::follow;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATES: [&str; 4] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "NODE_EXTRA_CA_CERTS"];

/// A sandbox that can reach the network as the user's own tools do.
fn fetching(host: &Host) -> Spec {
    let mut spec = Spec::new([""; 0]);
    spec.network = Network::Host;
    for name in PROXIES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]) {
        if let Some(value) = host.variable(&name) {
            spec.set(&name, value);
        }
    }
    for name in CERTIFICATES {
        if let Some(paths) = host.variable(name) {
            pass_paths(&mut spec, name, paths);
        }
    }
    spec
}

fn pass_paths(spec: &mut Spec, name: &str, paths: &str) {
    spec.set(name, paths);
    for path in paths.split(':') {
        show(spec, path);
    }
}

/// Mounts a location if it is a local one. False if it is local and does not exist.
fn show(spec: &mut Spec, location: &str) -> bool {
    let path = Path::new(location.strip_prefix("file://").unwrap_or(location));
    if !path.is_absolute() || !path.exists() {
        return location.contains("://") && !path.is_absolute();
    }
    let route = follow(path);
    if !is_system_path(&route.end) {
        spec.mounts.push(Mount::read_only(&route.end, &route.end));
    }
    spec.mounts.extend(
        route
            .links
            .into_iter()
            .filter(|(link, _)| !is_system_path(link))
            .map(|(link, to)| Mount::link(link, to)),
    );
    true
}

fn config_home(host: &Host) -> Option<PathBuf> {
    host.variable("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(host.home.as_ref()?.join(".config")))
}

/// The system's folders of settings.
fn config_folders(host: &Host) -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(host.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg"))
}

/// The text of a file of settings, or `None` if the user has no such file.
fn read(path: &Path) -> Result<Option<String>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(skillcell_format::decode(&bytes).into_owned())),
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory | PermissionDenied) => Ok(None),
        Err(cause) => Err(unreadable(path, cause)),
    }
}

/// Going on without the file would take packages from the public index, where the user may have meant another.
fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::new(
        ErrorCode::EnvironmentFailed,
        format!("{} cannot be read: {cause}", path.display()),
        "Correct that file. It says where your packages come from, so none is installed without it.",
    )
}

/// A location in the settings, with a path made absolute.
fn resolved(host: &Host, location: &str, base: &Path) -> String {
    if location.contains("://") {
        return location.into();
    }
    host.expand(location.as_ref(), base).to_string_lossy().into_owned()
}

fn is_true(text: &str) -> bool {
    matches!(&*text.to_lowercase(), "1" | "y" | "yes" | "t" | "true" | "on")
}
