//! What the configuration says of each backend. A build that lacks a backend still reads its settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use skillcell_sandbox::Tier;

/// Under `localhost`, no engine ever pulls it from a stranger.
const IMAGE: &str = concat!("localhost/skillcell:", env!("CARGO_PKG_VERSION"));

/// The settings that every remote backend has.
#[derive(Clone, Debug)]
pub struct Common {
    /// Marks our sandboxes. No other's are ever touched.
    pub owner: String,
    /// How long an unused sandbox is kept.
    pub idle: Duration,
    /// Of the launcher inside; `None` is whichever starts.
    pub tier: Option<Tier>,
    /// Where what is known of images is kept.
    pub cache: PathBuf,
    /// A session has one run at a time, so a busy sandbox is waited for, and no second one is made.
    pub takes_turns: bool,
}

/// The `[container]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSettings {
    pub host: Option<String>,
    pub image: String,
    pub runtime: Option<String>,
}

impl Default for ContainerSettings {
    fn default() -> Self {
        Self { host: None, image: IMAGE.into(), runtime: None }
    }
}

/// The `[e2b]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct E2bSettings {
    pub template: String,
    pub domain: Option<String>,
    pub api_url: Option<String>,
    pub gateway_url: Option<String>,
    /// 0 removes an idle sandbox without pausing it.
    pub paused_seconds: u32,
    /// How long the service lets a sandbox run without a pause.
    pub lifetime_seconds: u32,
}

impl Default for E2bSettings {
    fn default() -> Self {
        Self {
            template: "skillcell".into(),
            domain: None,
            api_url: None,
            gateway_url: None,
            paused_seconds: 24 * 3600,
            lifetime_seconds: 3600,
        }
    }
}

/// The `[kubernetes]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// By default that of the context, or of our own pod.
    pub namespace: Option<String>,
    pub image: String,
    pub runtime_class: Option<String>,
    pub warm_pods: u16,
    /// How long a pod may take to start, and how much of that it may wait for room on a node.
    pub start_seconds: u32,
    pub schedule_seconds: u32,
    pub image_pull_secrets: Vec<String>,
    pub node_selector: BTreeMap<String, String>,
    /// In Kubernetes' own terms, as are the next two.
    pub tolerations: Vec<serde_json::Value>,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            namespace: None,
            image: IMAGE.into(),
            runtime_class: None,
            warm_pods: 2,
            start_seconds: 120,
            schedule_seconds: 10,
            image_pull_secrets: Vec::new(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            requests: BTreeMap::new(),
            limits: BTreeMap::new(),
        }
    }
}
