//! Sets up a sandbox's proxy, and tells its programs of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use skillcell_sandbox::{BoundSecret, HostRule, Mount, Network, Outside, PROXY_PORT, Proxy, Spec};

use crate::error::{Error, ErrorCode, Result};
use crate::task::blocking;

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

/// A run's way out to the network: its proxy, and the certificates that the script must trust.
pub(crate) struct Egress {
    pub proxy: Arc<Proxy>,
    certificates: String,
}

impl Egress {
    pub async fn new(hosts: Vec<HostRule>, secrets: Vec<BoundSecret>, outside: Outside) -> Result<Self> {
        Self::after(None, hosts, secrets, outside).await
    }

    /// One that takes the place of an `earlier` one in the same sandbox.
    pub async fn after(
        earlier: Option<&Self>,
        hosts: Vec<HostRule>,
        secrets: Vec<BoundSecret>,
        outside: Outside,
    ) -> Result<Self> {
        let earlier = earlier.map(|earlier| earlier.proxy.clone());
        let make = move || {
            let proxy = Proxy::new(hosts, secrets, outside)?;
            let proxy = if let Some(earlier) = earlier { proxy.after(&earlier) } else { proxy };
            proxy.certificates().map(|certificates| Self { proxy: proxy.into(), certificates })
        };
        blocking(make).await.map_err(|cause| {
            Error::new(
                ErrorCode::SandboxUnavailable,
                format!("The proxy cannot start: {cause}."),
                "Try again.",
            )
        })
    }

    /// A variable that is set already stays.
    pub fn add_to(&self, spec: &mut Spec) {
        spec.network = Network::Proxied;
        let proxy = address();
        let mut variables =
            Vec::from(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, &*proxy)));
        if !self.certificates.is_empty() {
            spec.mounts.push(Mount::file(CERTIFICATES, &*self.certificates));
            variables.extend(CERTIFICATE_VARIABLES.map(|name| (name, CERTIFICATES)));
        }
        for (name, value) in variables {
            spec.env.entry(name.into()).or_insert_with(|| value.into());
        }
    }
}

fn address() -> String {
    format!("http://127.0.0.1:{PROXY_PORT}")
}

/// How programs with these variables reach the network.
pub(crate) fn outside<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Outside {
    let first = |names: &[&str]| {
        let spellings = names.iter().flat_map(|name| [name.to_lowercase(), name.to_string()]);
        spellings.filter_map(|name| variable(&name)).next().unwrap_or_default().to_owned()
    };
    let files: BTreeSet<&str> = CERTIFICATE_VARIABLES.iter().filter_map(|name| variable(name)).collect();
    Outside {
        http_proxy: first(&["HTTP_PROXY", "ALL_PROXY"]),
        https_proxy: first(&["HTTPS_PROXY", "ALL_PROXY"]),
        no_proxy: first(&["NO_PROXY"]),
        certificate_files: files.into_iter().map(Into::into).collect(),
    }
}

/// For a remote sandbox that fetches packages: it reaches what this machine does, and trusts what it trusts.
pub(crate) async fn open_to_all(spec: &mut Spec) -> Result<Arc<Proxy>> {
    let outside = outside(|name| spec.env.get(name).map(String::as_str));
    let egress = Egress::new(HostRule::everywhere(), Vec::new(), outside).await?;
    spec.env.retain(|name, _| {
        !(name.to_uppercase().ends_with("_PROXY")
            || name == "SSL_CERT_DIR"
            || CERTIFICATE_VARIABLES.contains(&name.as_str()))
    });
    egress.add_to(spec);
    // These come before npm's files. It has no way to unset the last.
    for (name, value) in [("proxy", address()), ("https_proxy", address()), ("noproxy", "invalid".into())] {
        spec.set(format!("npm_config_{name}"), value);
    }
    Ok(egress.proxy)
}
