//! The user's own npm registries, for a script that installs into the user's project. It learns their addresses, and gets
//! a placeholder for each credential.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use skillcell_sandbox::{BoundSecret, HostRule, Mount, Spec};
use url::Url;

use super::index;
use crate::host::Host;
use crate::principal::Principal;
use crate::records::Access;
use crate::records::secret_name::REGISTRIES;
use crate::text::hash;

const SETTINGS: &str = "/skillcell/lib/npmrc";
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

/// One registry.
struct Registry {
    /// Empty for the default one.
    scope: String,
    /// Without credentials.
    url: Url,
    /// The key in npm's settings, and its value.
    credential: Option<(&'static str, String)>,
}

/// All that the user's settings name.
#[derive(Default)]
pub(crate) struct Registries(Vec<Registry>);

impl Registry {
    fn read(scope: &str, address: &str, settings: &BTreeMap<&str, &str>) -> Option<Self> {
        let mut url = Url::parse(address).ok().filter(|url| url.scheme().starts_with("http"))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = url.password().map(|password| basic(&decoded(url.username()), &decoded(password)));
        url.set_username("").and_then(|()| url.set_password(None)).ok()?;
        let place = place_of(&url);
        // As in npm, the longest start of its path that has a credential decides.
        let mut starts =
            place.rmatch_indices('/').map(|(at, _)| &place[..at]).filter(|start| start.len() > 2);
        let credential = in_url.or_else(|| starts.find_map(|start| credential_at(start, settings)));
        Some(Self { scope: scope.into(), url, credential })
    }

    fn host(&self) -> String {
        format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or_default()
        )
    }

    /// The same in every run, so that a cell's runs share it. It tells nothing, and opens nothing outside a sandbox.
    fn placeholder(&self) -> String {
        format!("skillcell-registry-{}", hash(self.url.as_str()))
    }
}

/// As npm's settings name a registry.
fn place_of(url: &Url) -> String {
    format!(
        "{}/",
        url.as_str().trim_start_matches(url.scheme()).trim_start_matches(':').trim_end_matches('/')
    )
}

fn basic(user: &str, password: &str) -> (&'static str, String) {
    ("_auth", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn credential_at(start: &str, settings: &BTreeMap<&str, &str>) -> Option<(&'static str, String)> {
    let get = |key: &str| {
        ["/:", ":"]
            .iter()
            .find_map(|gap| settings.get(&*format!("{start}{gap}{key}")))
            .filter(|value| !value.is_empty())
    };
    let pair = || {
        Some(basic(
            get("username")?,
            &String::from_utf8(BASE64_STANDARD.decode(get("_password")?).ok()?).ok()?,
        ))
    };
    ["_authToken", "_auth"].into_iter().find_map(|key| Some((key, get(key)?.to_string()))).or_else(pair)
}

impl Registries {
    pub fn of(host: &Host) -> Self {
        let npmrc = index::npmrc(host, Path::new("/usr"));
        let lines = npmrc.lines().filter_map(|line| line.split_once('='));
        let settings = BTreeMap::from_iter(
            lines.map(|(key, value)| (key.trim(), value.trim().trim_matches(['"', '\'']))),
        );
        let named = settings.iter().filter_map(|(key, address)| {
            Some((key.strip_suffix("registry")?.trim_end_matches(':'), address))
        });
        Self(named.filter_map(|(scope, address)| Registry::read(scope, address, &settings)).collect())
    }

    /// The credentials that go with a run's grant. A tenant gets none of the machine's.
    pub fn bound_for(host: &Host, who: &Principal, access: &Access) -> Vec<BoundSecret> {
        if who.is_member() || !access.secrets.contains(REGISTRIES) {
            return Vec::new();
        }
        Self::of(host).secrets().collect()
    }

    /// For a `host:port` that a run has tried.
    pub fn includes(&self, host: &str) -> bool {
        self.0.iter().any(|registry| registry.host() == host)
    }

    /// Whether these hosts of a grant name the default registry.
    pub fn is_open(&self, granted: &BTreeSet<String>) -> bool {
        let own = self.0.iter().find(|registry| registry.scope.is_empty()).map(Registry::host);
        granted.iter().any(|rule| match &own {
            _ if rule == "*" => true,
            Some(host) => rule == host || host.starts_with(&format!("{rule}:")),
            None => rule.contains("npmjs."),
        })
    }

    /// What a grant must name to open them all. A registry in an intranet takes its address too.
    pub async fn access(&self) -> Access {
        let mut hosts = Vec::from_iter(self.0.iter().map(Registry::host));
        for host in hosts.clone() {
            let found = tokio::time::timeout(LOOKUP_PATIENCE, tokio::net::lookup_host(host)).await;
            let addresses = found.into_iter().flatten().flatten().map(|address| address.to_string());
            hosts.extend(
                addresses.filter(|address| address.parse::<HostRule>().is_ok_and(|rule| rule.is_private())),
            );
        }
        Access::of(&hosts, &self.secrets().next().map(|_| REGISTRIES.into()))
    }

    /// They work only to read, so no script can publish in the user's name.
    fn secrets(&self) -> impl Iterator<Item = BoundSecret> {
        self.0.iter().filter_map(|registry| {
            let (value, host) = (registry.credential.clone()?.1, registry.host().parse().ok()?);
            Some(BoundSecret::new(registry.placeholder(), value, vec![host]).only_to_read())
        })
    }

    /// Tells npm, pnpm, Yarn and Bun of them, below a project's own settings.
    pub fn add_to(&self, spec: &mut Spec) {
        let mut npmrc = String::new();
        for registry in &self.0 {
            let Registry { scope, url, credential } = registry;
            npmrc += &format!("{scope}{}registry={url}\n", if scope.is_empty() { "" } else { ":" });
            if let Some((key, _)) = credential {
                npmrc += &format!("{}:{key}={}\n", place_of(url), registry.placeholder());
            }
            for name in ["COREPACK_NPM_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "BUN_CONFIG_REGISTRY"]
                .iter()
                .filter(|_| scope.is_empty())
            {
                spec.env.entry(name.to_string()).or_insert(url.as_str().trim_end_matches('/').into());
            }
        }
        if !npmrc.is_empty() {
            spec.mounts.push(Mount::file(SETTINGS, npmrc));
            spec.env.entry("npm_config_userconfig".into()).or_insert(SETTINGS.into());
        }
    }
}
