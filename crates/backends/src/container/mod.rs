//! Docker and Podman, through the Engine API.

mod endpoint;
mod image;

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::query_parameters::{CreateContainerOptions, ListContainersOptions, RemoveContainerOptions};
use bollard::{Docker, models};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use skillcell_sandbox::Error;
use tokio::io::AsyncWriteExt;

use self::endpoint::Endpoint;
pub use self::image::{ImageRecipe, Origin};
use crate::engine::{Far, PROGRAM, REBUILD, causes};
use crate::{Attached, ContainerSettings, Engine, Fault, Labels, Listed, Order, State};

const USER: &str = "1000:1000";
/// A container that has not started by then was left by a process that died.
const START_WITHIN: Duration = Duration::from_secs(120);

/// The engine that makes each sandbox a Docker or Podman container.
pub struct Containers {
    settings: ContainerSettings,
    engine: OnceLock<(Docker, Endpoint)>,
}

fn status(error: &ApiError) -> Option<u16> {
    if let ApiError::DockerResponseServerError { status_code, .. } = error {
        Some(*status_code)
    } else {
        None
    }
}

/// A container in the engine's listing. Podman has states that Docker's API lacks, so the state is any text.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary {
    id: String,
    created: u64,
    state: String,
}

impl Summary {
    fn listed(self) -> Listed {
        let age = (UNIX_EPOCH + Duration::from_secs(self.created)).elapsed().unwrap_or_default();
        let state = match &*self.state {
            "running" => State::Running,
            "created" | "configured" | "initialized" if age < START_WITHIN => State::Starting,
            _ => State::Ended,
        };
        Listed { id: self.id, state }
    }
}

impl Containers {
    pub fn new(settings: ContainerSettings) -> Self {
        Self { settings, engine: OnceLock::new() }
    }

    fn docker(&self) -> Result<&Docker, Error> {
        if let Some((docker, _)) = self.engine.get() {
            return Ok(docker);
        }
        let endpoint = Endpoint::find(self.settings.host.as_deref())?;
        let docker = endpoint.connect()?;
        Ok(&self.engine.get_or_init(|| (docker, endpoint)).0)
    }

    fn failed(&self, what: &str, error: &ApiError) -> Error {
        let said = match (error, self.engine.get()) {
            (ApiError::DockerResponseServerError { message, .. }, _) => message.trim().into(),
            (_, Some((_, endpoint))) => return endpoint.unanswered(error),
            (_, None) => causes(error),
        };
        Error::new(
            format!("the engine could not {what}: {said}"),
            "Check the engine, and [container] in skillcell.toml.",
        )
    }

    fn definition(&self, order: &Order, is_podman: bool) -> serde_json::Result<models::ContainerCreateBody> {
        let mut host = json!({
            "AutoRemove": true, "NetworkMode": "none", "ReadonlyRootfs": true, "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"], "Runtime": self.settings.runtime,
            "Memory": order.limits.memory_bytes, "MemorySwap": order.limits.memory_bytes, "PidsLimit": order.limits.processes,
        });
        if order.allows_namespaces {
            // SELinux, as in Podman's machine, would refuse the launcher's mounts.
            let options = ["no-new-privileges", "seccomp=unconfined", "apparmor=unconfined", "label=disable"]
                .into_iter();
            // Podman passes over the two fields, and Docker refuses this option.
            host["SecurityOpt"] = options.chain(is_podman.then_some("unmask=ALL")).collect();
            (host["MaskedPaths"], host["ReadonlyPaths"]) = (json!([]), json!([]));
        }
        serde_json::from_value(json!({
            "Image": self.settings.image, "User": USER, "Labels": order.labels, "WorkingDir": "/", "HostConfig": host,
            "Entrypoint": [PROGRAM, "guest"], "Cmd": [format!("--keep={}", order.lease.as_secs())],
            // On disk, where a tmpfs would count every copied file as memory.
            "Volumes": {"/tmp": {}},
        }))
    }
}

#[async_trait]
impl Engine for Containers {
    fn name(&self) -> &'static str {
        "container"
    }

    async fn image(&self) -> Result<String, Error> {
        let name = &self.settings.image;
        match self.docker()?.inspect_image(name).await {
            // Another engine's kernel may allow another tier.
            Ok(image) => {
                Ok(format!("{:?}", (image.id, &self.settings, self.engine.get().map(|(_, at)| &at.address))))
            }
            Err(error) if status(&error) == Some(404) => Err(Error::new(
                format!("the engine has no image `{name}`"),
                "Build it with `skillcell image build`, or pull it.",
            )),
            Err(error) => Err(self.failed("look at the image", &error)),
        }
    }

    fn can_allow_namespaces(&self) -> bool {
        true
    }

    async fn create(&self, order: &Order) -> Result<String, Error> {
        let (docker, name) = (self.docker()?, format!("skillcell-{}", uuid::Uuid::new_v4().simple()));
        let started = async {
            let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
            let parts = if order.allows_namespaces { docker.version().await?.components } else { None };
            let is_podman = parts.iter().flatten().any(|part| part.name.contains("Podman"));
            let id = docker.create_container(Some(options), self.definition(order, is_podman)?).await?.id;
            docker.start_container(&id, None).await.map(|()| id)
        };
        let started = started.await;
        if started.is_err() {
            _ = self.remove(&name).await;
        }
        started.map_err(|error| match self.failed("start a container", &error) {
            error if error.cause.contains(PROGRAM) => Error { fix: REBUILD.into(), ..error },
            error => error,
        })
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Listed>, Error> {
        let labels = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let options = ListContainersOptions {
            all: true,
            filters: Some(HashMap::from([("label".into(), labels)])),
            ..Default::default()
        };
        let listing = match self.docker()?.list_containers(Some(options)).await {
            Ok(found) => serde_json::to_string(&found).unwrap_or_default(),
            Err(ApiError::JsonDataError { contents, .. }) => contents,
            Err(error) => return Err(self.failed("list containers", &error)),
        };
        let found: Vec<Summary> = serde_json::from_str(&listing).map_err(|cause| {
            Error::new(
                format!("the engine's list of containers cannot be read: {cause}"),
                "Upgrade the engine.",
            )
        })?;
        Ok(found.into_iter().map(Summary::listed).collect())
    }

    async fn attach(&self, id: &str) -> Result<Attached, Fault> {
        let docker = self.docker()?;
        let started = async {
            let exec = models::ExecConfig {
                cmd: Some(vec![PROGRAM.into(), "guest".into()]),
                attach_stdin: Some(true),
                attach_stdout: Some(true),
                attach_stderr: Some(true),
                ..Default::default()
            };
            let options = StartExecOptions { detach: false, tty: false, output_capacity: Some(64 << 10) };
            docker.start_exec(&docker.create_exec(id, exec).await?.id, Some(options)).await
        };
        let (mut frames, mut stdin) = match started.await {
            Ok(StartExecResults::Attached { output, input }) => (output, input),
            Err(error) if !matches!(status(&error), Some(404 | 409)) => {
                return Err(self.failed("start the guest", &error).into());
            }
            _ => return Err(Fault::Gone),
        };
        let (attached, Far { mut input, mut output, complain }) = Attached::pair();
        tokio::spawn(async move {
            let mut said = Vec::new();
            let read = async {
                while let Some(Ok(frame)) = frames.next().await {
                    match frame {
                        LogOutput::StdErr { message } => said.extend(message.iter().take(4096 - said.len())),
                        frame if output.write_all(frame.as_ref()).await.is_err() => break,
                        _ => {}
                    }
                }
            };
            let write = async {
                // If it cannot be written to, it may still say why.
                if tokio::io::copy_buf(&mut input, &mut stdin).await.is_err() {
                    std::future::pending::<()>().await;
                }
                _ = stdin.shutdown().await;
            };
            tokio::select! {
                () = read => {}
                () = write => {}
            }
            complain.send(String::from_utf8_lossy(&said).into_owned())
        });
        Ok(attached)
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        let docker = self.docker()?;
        match docker
            .remove_container(id, Some(RemoveContainerOptions { force: true, v: true, ..Default::default() }))
            .await
        {
            // With 409, the engine is removing it already.
            Err(error) if !matches!(status(&error), Some(404 | 409)) => {
                Err(self.failed("remove a container", &error))
            }
            _ => Ok(()),
        }
    }
}
