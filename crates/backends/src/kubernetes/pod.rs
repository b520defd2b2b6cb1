//! Defines a sandbox's pod, and reads its state.

use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use skillcell_sandbox::Error;

use crate::engine::{PROGRAM, REBUILD};
use crate::{KubernetesSettings, Order, State};

pub(super) const CONTAINER: &str = "sandbox";
/// What a pod asks of its node unless the settings say more.
const REQUESTS: [(&str, &str); 2] = [("cpu", "20m"), ("memory", "64Mi")];

/// It meets the restricted Pod Security level, and holds no credential of the cluster's.
pub(super) fn spec(settings: &KubernetesSettings, order: &Order) -> Value {
    let mut requests = json!(std::collections::BTreeMap::from(REQUESTS));
    for (name, amount) in &settings.requests {
        requests[name] = json!(amount);
    }
    let mut limits = json!(settings.limits);
    let memory = order.limits.memory_bytes.map(|bytes| ("memory", format!("{}Mi", bytes >> 20)));
    for (name, amount) in memory.into_iter().chain(order.limits.cpus.map(|cpus| ("cpu", cpus.to_string()))) {
        limits[name] = json!(settings.limits.get(name).unwrap_or(&amount));
    }
    json!({
        "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false, "enableServiceLinks": false,
        "runtimeClassName": settings.runtime_class, "nodeSelector": settings.node_selector, "tolerations": settings.tolerations,
        "imagePullSecrets": Vec::from_iter(settings.image_pull_secrets.iter().map(|name| json!({ "name": name }))),
        "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "tmp", "emptyDir": {}}],
        "containers": [{
            "name": CONTAINER, "image": settings.image, "imagePullPolicy": "IfNotPresent", "command": [PROGRAM, "guest"], "workingDir": "/",
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "resources": {"requests": requests, "limits": limits},
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }],
    })
}

/// `unused` is how long it waits for its first run, if that is longer than its lease.
pub(super) fn definition(
    settings: &KubernetesSettings,
    order: &Order,
    unused: Duration,
) -> Result<Pod, Error> {
    let (mut spec, mut labels) = (spec(settings, order), order.labels.clone());
    spec["containers"][0]["args"] =
        json!([format!("--keep={}", order.lease.as_secs()), format!("--unused={}", unused.as_secs())]);
    labels.insert("app.kubernetes.io/name".into(), "skillcell-sandbox".into());
    // Without its key, a toleration would hold for every taint.
    let mut keys = settings.tolerations.iter().flat_map(|one| one.as_object()).flat_map(|one| one.keys());
    if let Some(key) =
        keys.find(|key| !["effect", "key", "operator", "tolerationSeconds", "value"].contains(&key.as_str()))
    {
        return Err(Error::new(format!("a toleration has no `{key}`"), super::CHECK));
    }
    let name = format!("skillcell-{}", &uuid::Uuid::new_v4().simple().to_string()[..20]);
    serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
        .map_err(|cause| Error::new(format!("the settings make no pod: {cause}"), super::CHECK))
}

pub(super) fn age(pod: &Pod) -> Duration {
    let made = pod.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
    (UNIX_EPOCH + Duration::from_secs(made.unsigned_abs())).elapsed().unwrap_or_default()
}

/// One that has been starting for longer than anyone waits was left by a process that died.
pub(super) fn state(settings: &KubernetesSettings, pod: &Pod) -> State {
    if pod.metadata.deletion_timestamp.is_some() {
        return State::Ended;
    }
    let status = pod.status.as_ref();
    let has_stopped = status
        .iter()
        .flat_map(|status| status.container_statuses.iter().flatten())
        .any(|container| container.state.as_ref().is_some_and(|state| state.terminated.is_some()));
    let is_lost = status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten())
        .any(|condition| condition.type_ == "Ready" && condition.status != "True");
    match status.and_then(|status| status.phase.as_deref()) {
        Some("Running") if !has_stopped && !is_lost => State::Running,
        Some("Pending" | "Running")
            if !has_stopped && age(pod).as_secs() < u64::from(settings.start_seconds) + 30 =>
        {
            State::Starting
        }
        _ => State::Ended,
    }
}

/// Why a pod is not running, in the cluster's own words.
pub(super) enum Hitch {
    /// A node may yet be added, or another pod end.
    NoRoom(Error),
    Final(Error),
}

pub(super) fn hitch(pod: &Pod) -> Option<Hitch> {
    let status = pod.status.as_ref()?;
    let said = |reason: &Option<String>, message: &Option<String>| {
        Vec::from_iter(reason.iter().chain(message).map(|text| text.trim()))
            .join(": ")
            .trim_end_matches('.')
            .to_owned()
    };
    if let Some(unplaced) = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
    {
        let fix = "Add a node, or change `requests`, `node_selector` or `tolerations` under [kubernetes]. With an autoscaler, raise `schedule_seconds`.";
        return Some(Hitch::NoRoom(Error::new(
            format!("the pod cannot be scheduled: {}", said(&unplaced.reason, &unplaced.message)),
            fix,
        )));
    }
    let state = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|container| container.state.clone())
        .unwrap_or_default();
    let (cause, fix) = match (state.waiting, state.terminated) {
        (Some(waiting), _)
            if waiting
                .reason
                .as_ref()
                .is_some_and(|reason| reason.contains("Image") || reason.contains("Registry")) =>
        {
            (
                format!("the pod's image cannot be pulled: {}", said(&waiting.reason, &waiting.message)),
                "Check `image` and `image_pull_secrets` under [kubernetes].",
            )
        }
        (Some(waiting), _) if waiting.reason.as_ref().is_some_and(|reason| reason.ends_with("Error")) => (
            format!("the pod's container was not made: {}", said(&waiting.reason, &waiting.message)),
            REBUILD,
        ),
        (_, Some(ended)) => {
            (format!("the pod ended at once: {}", said(&ended.reason, &ended.message)), REBUILD)
        }
        _ if status.phase.as_deref() == Some("Failed") => {
            (format!("the pod failed: {}", said(&status.reason, &status.message)), super::CHECK)
        }
        _ => return None,
    };
    Some(Hitch::Final(Error::new(cause, fix)))
}
