//! Finds the engine that the user's `docker` or `podman` talks to.

use std::path::{Path, PathBuf};

use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};
use skillcell_sandbox::Error;

use crate::engine::causes;

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const PATIENCE_SECONDS: u64 = 120;

/// Where an engine listens.
#[derive(Debug)]
pub(super) struct Endpoint {
    pub address: String,
    /// What chose it, in words that can follow "from".
    pub origin: String,
    /// The folder of a context's certificates.
    tls: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn json_in(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default()
}

impl Endpoint {
    fn new(address: impl Into<String>, origin: impl Into<String>) -> Self {
        Self { address: address.into(), origin: origin.into(), tls: None }
    }

    /// In `docker`'s order. Its files are read here, since an agent's server often has no `docker` on its `PATH`.
    pub fn find(configured: Option<&str>) -> Result<Self, Error> {
        if let Some(address) = configured {
            return Ok(Self::new(address, "`host` under [container]"));
        }
        if let Some(address) = variable("DOCKER_HOST") {
            return Ok(Self::new(address, "DOCKER_HOST"));
        }
        let home = std::env::home_dir().unwrap_or("/".into());
        let folder = variable("DOCKER_CONFIG").map_or(home.join(".docker"), PathBuf::from);
        let current = || json_in(&folder.join("config.json"))["currentContext"].as_str().map(String::from);
        match variable("DOCKER_CONTEXT").or_else(current) {
            Some(name) if !matches!(&*name, "" | "default") => Self::of_context(&folder, &name),
            _ => Ok(Self::usual(&home)),
        }
    }

    fn of_context(folder: &Path, name: &str) -> Result<Self, Error> {
        let id = hex::encode(Sha256::digest(name));
        let context = json_in(&folder.join(format!("contexts/meta/{id}/meta.json")));
        let address = context["Endpoints"]["docker"]["Host"].as_str().ok_or_else(|| {
            Error::new(
                format!("the Docker context `{name}` is chosen, and {} does not have it", folder.display()),
                "Choose another with `docker context use`, or unset DOCKER_CONTEXT.",
            )
        })?;
        let tls = Some(folder.join(format!("contexts/tls/{id}/docker"))).filter(|tls| tls.is_dir());
        Ok(Self { tls, ..Self::new(address, format!("the Docker context `{name}`")) })
    }

    /// Docker's socket, or else Podman's: a user's, the system's, or that of its machine on a Mac.
    fn usual(home: &Path) -> Self {
        let others = [
            variable("CONTAINER_HOST").and_then(|address| Some(address.strip_prefix("unix://")?.into())),
            variable("XDG_RUNTIME_DIR").map(|folder| Path::new(&folder).join("podman/podman.sock")),
            Some(format!("/run/user/{}/podman/podman.sock", rustix::process::getuid().as_raw()).into()),
            Some("/run/podman/podman.sock".into()),
            // Only on a Mac is this folder the user's own.
            cfg!(target_os = "macos")
                .then(|| std::env::temp_dir().join("podman/podman-machine-default-api.sock")),
            Some(home.join(".local/share/containers/podman/machine/podman.sock")),
        ];
        let mut sockets = [PathBuf::from(DOCKER_SOCKET)].into_iter().chain(others.into_iter().flatten());
        let socket = sockets.find(|socket| socket.exists()).unwrap_or(DOCKER_SOCKET.into());
        Self::new(format!("unix://{}", socket.display()), "the usual places")
    }

    /// Paths carry no API version, so each engine answers in its own, and no call is spent on agreeing on one.
    pub fn connect(&self) -> Result<Docker, Error> {
        if let Some(server) = self.address.strip_prefix("ssh://") {
            return Err(Error::new(
                format!("the engine from {} is reached over SSH, which skillcell cannot do", self.origin),
                format!(
                    "Forward its socket with `ssh -NL ~/engine.sock:{DOCKER_SOCKET} ssh://{}`, and name that in DOCKER_HOST as unix://PATH.",
                    server.split('/').next().unwrap_or(server)
                ),
            ));
        }
        let docker = match &self.tls {
            Some(tls) => {
                let [key, certificate, authority] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|name| tls.join(name));
                Docker::connect_with_ssl(
                    &self.address,
                    &key,
                    &certificate,
                    &authority,
                    PATIENCE_SECONDS,
                    API_DEFAULT_VERSION,
                )
            }
            None => Docker::connect_with_host(&self.address),
        };
        docker.map_err(|error| self.unanswered(&error))
    }

    pub fn unanswered(&self, error: &bollard::errors::Error) -> Error {
        let cause = causes(error);
        let fix = if cause.contains("ermission denied") {
            "You may not use its socket. Join its group, as with `sudo usermod -aG docker $USER`, and log in again."
        } else {
            "Start Docker, Colima or Podman's service. `docker context use`, DOCKER_HOST, or `host` under [container] names another."
        };
        Error::new(
            format!(
                "the container engine at {}, from {}, does not answer: {cause}",
                self.address, self.origin
            ),
            fix,
        )
    }
}
