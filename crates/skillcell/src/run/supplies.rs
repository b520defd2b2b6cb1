//! Turns the hosts and secrets that a run has been granted into its proxy, variables and masks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skillcell_sandbox::{BoundSecret, Masks, Mount, Network, Outside, PROXY_PORT, Proxy, Spec};

use super::Action;
use crate::approval::{Authorized, host_rules};
use crate::error::{Error, ErrorCode, Result};
use crate::host::{Host, blocking};
use crate::runtime::Runtime;
use crate::secret::{self, Opened};

const CERTIFICATES: &str = "/skillcell/lib/certificates.pem";
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
pub(super) const NODE_PRELOAD: &str = "/skillcell/lib/preload.cjs";

pub(super) struct Supplies {
    pub proxy: Arc<Proxy>,
    certificates: String,
    /// Each secret's value or placeholder.
    pub variables: BTreeMap<String, String>,
    pub masks: Masks,
    /// The values in lower case, as they would be in a host's name.
    pub host_masks: Masks,
    /// Whether a secret's real value enters the sandbox.
    pub is_sealed: bool,
    /// Granted secrets that only a bundled script would get.
    pub withheld: BTreeSet<String>,
}

impl Supplies {
    pub async fn gather(runtime: &Runtime, authorized: &Authorized<'_>) -> Result<Self> {
        let (plan, access) = (authorized.plan(), authorized.access());
        let mut rows = Vec::new();
        if let Some(bundle) = plan.bundle.as_ref().filter(|_| !matches!(plan.action, Action::Prepare)) {
            rows = runtime.require_secrets(&bundle.skill, &plan.unless_set(&access.secrets)).await?;
        }
        let is_bundled = matches!(plan.action, Action::Bundled { .. });
        let withheld =
            rows.extract_if(.., |row| row.hosts.is_empty() && !is_bundled).map(|row| row.name).collect();
        let (mut variables, mut bound, mut is_sealed) = (BTreeMap::new(), Vec::new(), false);
        let (mut masks, mut host_masks) = (Masks::default(), Masks::default());
        for Opened { name, value, hosts } in runtime.open_secrets(rows).await? {
            masks.add(&value, &format!("[secret {name}]"));
            host_masks.add(&value.to_ascii_lowercase(), "secret");
            is_sealed |= hosts.is_empty();
            if hosts.is_empty() {
                variables.insert(name, value);
            } else {
                let placeholder = secret::placeholder()?;
                variables.insert(name, placeholder.clone());
                bound.push(BoundSecret { placeholder, value, hosts });
            }
        }
        let (hosts, outside) = (host_rules(&access.hosts)?.into_iter().collect(), outside(&runtime.host));
        let made = blocking(move || {
            Proxy::new(hosts, bound, outside).and_then(|proxy| Ok((proxy.certificates()?, proxy)))
        })
        .await;
        let (certificates, proxy) = made.map_err(|cause| {
            Error::new(
                ErrorCode::SandboxUnavailable,
                format!("The proxy cannot start: {cause}."),
                "Try again.",
            )
        })?;
        Ok(Self { proxy: proxy.into(), certificates, variables, masks, host_masks, is_sealed, withheld })
    }

    /// A variable that the caller has set stays.
    pub fn add_to(&self, spec: &mut Spec) {
        spec.network = Network::Proxied;
        spec.mounts.push(Mount::file(NODE_PRELOAD, include_str!("preload.cjs")));
        let own_options =
            spec.env.get("NODE_OPTIONS").map(|options| format!(" {options}")).unwrap_or_default();
        spec.set("NODE_OPTIONS", format!("--require={NODE_PRELOAD}{own_options}"));
        let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
        let mut variables: Vec<(&str, &str)> =
            ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, &*proxy)).into();
        variables.push(("NODE_USE_ENV_PROXY", "1"));
        if !self.certificates.is_empty() {
            spec.mounts.push(Mount::file(CERTIFICATES, &*self.certificates));
            variables.extend(CERTIFICATE_VARIABLES.map(|name| (name, CERTIFICATES)));
        }
        variables.extend(self.variables.iter().map(|(name, value)| (&**name, &**value)));
        variables
            .into_iter()
            .for_each(|(name, value)| _ = spec.env.entry(name.into()).or_insert_with(|| value.into()));
    }
}

fn outside(host: &Host) -> Outside {
    let first = |names: &[&str]| {
        let spellings = names.iter().flat_map(|name| [name.to_lowercase(), name.to_string()]);
        spellings.filter_map(|name| host.variable(&name)).next().unwrap_or_default().to_owned()
    };
    let files: BTreeSet<&str> = CERTIFICATE_VARIABLES.iter().filter_map(|name| host.variable(name)).collect();
    Outside {
        http_proxy: first(&["HTTP_PROXY", "ALL_PROXY"]),
        https_proxy: first(&["HTTPS_PROXY", "ALL_PROXY"]),
        no_proxy: first(&["NO_PROXY"]),
        certificate_files: files.into_iter().map(Into::into).collect(),
    }
}
