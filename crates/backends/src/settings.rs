//! What the configuration says of each backend. A build that lacks a backend still reads its settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use skillcell_sandbox::Tier;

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
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSettings {
    pub host: Option<String>,
    pub image: String,
    pub runtime: Option<String>,
}

impl Default for ContainerSettings {
    fn default() -> Self {
        // Under `localhost`, no engine ever pulls it from a stranger.
        Self {
            host: None,
            image: format!("localhost/skillcell:{}", env!("CARGO_PKG_VERSION")),
            runtime: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct E2bSettings {
    pub template: String,
    pub domain: Option<String>,
    pub api_url: Option<String>,
    pub gateway_url: Option<String>,
    /// 0 removes an idle sandbox without pausing it.
    pub paused_seconds: u32,
}

impl Default for E2bSettings {
    fn default() -> Self {
        Self {
            template: "skillcell".into(),
            domain: None,
            api_url: None,
            gateway_url: None,
            paused_seconds: 24 * 3600,
        }
    }
}
