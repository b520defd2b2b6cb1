//! Chooses the proxy to a cluster as `kubectl` does. The client takes `HTTPS_PROXY` for every cluster, whatever `NO_PROXY` says.

use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;

const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1";

/// A `proxy-url` in the kubeconfig holds in any case.
pub(super) fn heed_no_proxy(config: &mut Config) {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let Some(proxy) = variable("HTTPS_PROXY") else { return };
    if config.proxy_url != proxy.parse().ok() {
        return;
    }
    let exceptions = format!("{NEVER_PROXIED},{}", variable("NO_PROXY").unwrap_or_default());
    if Matcher::builder().all(&*proxy).no(exceptions).build().intercept(&config.cluster_url).is_none() {
        config.proxy_url = None;
    } else if !proxy.contains("://") {
        config.proxy_url = format!("http://{proxy}").parse().ok();
    }
}
