//! Kubernetes: a pod for each sandbox, reached through the API server alone.

mod plugin;
mod pod;
mod pool;
mod proxy;

use std::io;
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, ListParams};
use kube::client::UpgradeConnectionError;
use kube::{Api, Client, ResourceExt};
use skillcell_sandbox::Error;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep, timeout};

use self::pod::Hitch;
use crate::engine::{Far, PROGRAM, causes};
use crate::{Attached, Engine, Fault, KubernetesSettings, Labels, Listed, Order, State};

const CHECK: &str = "Check the cluster, and [kubernetes] in skillcell.toml.";
const PATIENCE: Duration = Duration::from_secs(30);

/// The engine that makes each sandbox a pod.
pub struct Kubernetes {
    settings: KubernetesSettings,
    program: Box<plugin::Program>,
    client: OnceCell<Client>,
    claimed: Notify,
}

fn status(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => {
            Some(status.as_u16())
        }
        _ => None,
    }
}

fn failed(what: &str, error: &kube::Error) -> Error {
    let said = if let kube::Error::Api(status) = error { status.message.clone() } else { causes(error) };
    match status(error) {
        Some(401 | 403) if !said.contains("RuntimeClass") => Error::new(
            format!("Kubernetes refused to {what}: {said}"),
            "Check the namespace, its quota, and our role in it; see docs/operating.md.",
        ),
        Some(_) => Error::new(format!("Kubernetes could not {what}: {said}"), CHECK),
        None => Error::new(
            format!("Kubernetes does not answer: {said}"),
            "Check the cluster and KUBECONFIG; behind a proxy, also HTTPS_PROXY and NO_PROXY.",
        ),
    }
}

impl Kubernetes {
    /// `program` gives the command for a credential plugin, which runs on this machine.
    pub fn new(
        settings: KubernetesSettings,
        program: impl Fn(&str) -> io::Result<Command> + Send + Sync + 'static,
    ) -> Self {
        Self { settings, program: Box::new(program), client: OnceCell::new(), claimed: Notify::new() }
    }

    async fn client(&self) -> Result<Client, Error> {
        let connect = async || {
            let unknown = |cause: &dyn std::error::Error| {
                Error::new(
                    format!("no cluster is known: {}", causes(cause)),
                    "Set KUBECONFIG, or run skillcell in a pod.",
                )
            };
            let mut config = kube::Config::infer().await.map_err(|cause| unknown(&cause))?;
            plugin::resolve(&mut config.auth_info, &self.program)?;
            proxy::heed_no_proxy(&mut config);
            config.default_namespace = self.settings.namespace.clone().unwrap_or(config.default_namespace);
            // The guest's stream is never silent for this long.
            (config.connect_timeout, config.read_timeout) = (Some(PATIENCE), Some(2 * PATIENCE));
            Client::try_from(config).map_err(|cause| unknown(&cause))
        };
        self.client.get_or_try_init(connect).await.cloned()
    }

    async fn pods(&self) -> Result<Api<Pod>, Error> {
        self.client().await.map(Api::default_namespaced)
    }

    async fn find(&self, labels: &Labels) -> Result<Vec<Pod>, Error> {
        let selector = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(",");
        let found = self.pods().await?.list(&ListParams::default().labels(&selector)).await;
        found.map(|found| found.items).map_err(|error| failed("list pods", &error))
    }

    /// Tries again after a fault that passes, such as two pods that count against one ResourceQuota at the same moment.
    async fn submit(&self, pod: &Pod) -> Result<(), Error> {
        let (pods, mut pauses) = (self.pods().await?, (0..7).map(|tries| Duration::from_millis(50 << tries)));
        loop {
            let Err(error) = pods.create(&Default::default(), pod).await else { return Ok(()) };
            // Its name is our own, so an earlier try has made it.
            if matches!(&error, kube::Error::Api(status) if status.reason == "AlreadyExists") {
                return Ok(());
            }
            match pauses.next() {
                Some(pause) if matches!(status(&error), Some(409 | 429 | 503 | 504)) => sleep(pause).await,
                _ => return Err(failed("make a pod", &error)),
            }
        }
    }

    async fn wait_for(&self, name: &str) -> Result<(), Error> {
        let (pods, started) = (self.pods().await?, Instant::now());
        let is_past = |seconds: u32| started.elapsed().as_secs() >= seconds.into();
        loop {
            sleep((started.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
            let is_late = is_past(self.settings.start_seconds);
            let pod = match pods.get(name).await {
                Err(error) if is_late || status(&error).is_some_and(|code| code < 429) => {
                    return Err(failed("look at the pod", &error));
                }
                Err(_) => continue,
                Ok(pod) => pod,
            };
            match pod::hitch(&pod) {
                Some(Hitch::Final(error)) => return Err(error),
                Some(Hitch::NoRoom(error)) if is_late || is_past(self.settings.schedule_seconds) => {
                    return Err(error);
                }
                Some(Hitch::NoRoom(_)) => continue,
                None if pod::state(&self.settings, &pod) == State::Running => return Ok(()),
                None => {}
            }
            // A missing runtime or network shows only in the pod's events.
            let warning = if is_late || is_past(self.settings.schedule_seconds) {
                self.warning(name).await
            } else {
                None
            };
            if is_late || warning.as_ref().is_some_and(|(reason, _)| reason == "FailedCreatePodSandBox") {
                let (_, said) = warning
                    .unwrap_or_else(|| (String::new(), "its node may still be pulling the image".into()));
                return Err(Error::new(
                    format!("the pod has not started after {} s: {said}", started.elapsed().as_secs()),
                    CHECK,
                ));
            }
        }
    }

    /// The reason and the message of the latest.
    async fn warning(&self, pod: &str) -> Option<(String, String)> {
        let wanted = ListParams::default().fields(&format!("involvedObject.name={pod},type=Warning"));
        let events = Api::<Event>::default_namespaced(self.client().await.ok()?).list(&wanted).await.ok()?;
        events.items.into_iter().next_back().and_then(|event| event.reason.zip(event.message))
    }
}

#[async_trait]
impl Engine for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    /// Only a node can ask a registry what a tag stands for.
    async fn image(&self) -> Result<String, Error> {
        let KubernetesSettings { image, runtime_class, node_selector, .. } = &self.settings;
        Ok(format!("{image} {runtime_class:?} {node_selector:?}"))
    }

    async fn create(&self, order: &Order) -> Result<String, Error> {
        let claimed = self.claim(order).await?;
        self.claimed.notify_one();
        if let Some(name) = claimed {
            return Ok(name);
        }
        // Its lease must not end before we have seen it start.
        let pod = pod::definition(&self.settings, order, PATIENCE)?;
        let started = async {
            self.submit(&pod).await?;
            self.wait_for(&pod.name_any()).await
        }
        .await;
        if started.is_err() {
            _ = self.remove(&pod.name_any()).await;
        }
        started.map(|()| pod.name_any())
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Listed>, Error> {
        let pods =
            self.find(labels).await?.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let state = |pod: &Pod| match pod::state(&self.settings, pod) {
            State::Starting if pod.labels().contains_key(pool::POOL) => State::Warming,
            state => state,
        };
        Ok(pods.map(|pod| Listed { id: pod.name_any(), state: state(&pod) }).collect())
    }

    async fn attach(&self, id: &str) -> Result<Attached, Fault> {
        const ROOM: usize = 256 << 10;
        let how = AttachParams::default()
            .container(pod::CONTAINER)
            .stdin(true)
            .max_stdin_buf_size(ROOM)
            .max_stdout_buf_size(ROOM);
        let mut process = match self.pods().await?.exec(id, [PROGRAM, "guest"], &how).await {
            Ok(process) => process,
            Err(error) if status(&error) == Some(404) => return Err(Fault::Gone),
            Err(error) => return Err(failed("start the guest", &error).into()),
        };
        let (Some(mut stdin), Some(stdout), Some(mut stderr), Some(ending)) =
            (process.stdin(), process.stdout(), process.stderr(), process.take_status())
        else {
            return Err(Error::new("Kubernetes gave the guest no streams", CHECK).into());
        };
        let (attached, Far { mut input, mut output, complain }) = Attached::pair();
        tokio::spawn(async move {
            let mut said = Vec::new();
            let read = async {
                let complaints = async {
                    _ = (&mut stderr).take(4096).read_to_end(&mut said).await;
                    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
                };
                let mut stdout = BufReader::with_capacity(ROOM, stdout);
                _ = tokio::join!(tokio::io::copy_buf(&mut stdout, &mut output), complaints);
            };
            let write = async {
                // If it cannot be written to, it may still say why.
                if tokio::io::copy_buf(&mut input, &mut stdin).await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                () = read => {}
                () = write => {}
            }
            drop((stdin, output));
            let ending = why_it_ended(ending).await;
            drop(process);
            complain.send(
                format!("{} {}", String::from_utf8_lossy(&said), ending.unwrap_or_default()).trim().into(),
            )
        });
        Ok(attached)
    }

    async fn keep_warm(&self, order: &Order) {
        self.tend(order).await;
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        match self.pods().await?.delete(id, &Default::default()).await {
            Err(error) if status(&error) != Some(404) => Err(failed("remove a pod", &error)),
            _ => Ok(()),
        }
    }
}

/// What the cluster says of the guest's end, if it says so soon.
async fn why_it_ended(status: impl Future<Output = Option<Status>>) -> Option<String> {
    let said = timeout(Duration::from_millis(500), status).await.ok()??.message?;
    Some(if said.ends_with("code 137") {
        "the pod was deleted, evicted or out of memory".into()
    } else {
        said
    })
}
