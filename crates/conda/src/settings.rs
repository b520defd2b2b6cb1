//! The user's way to conda-forge: a mirror, proxies and certificates, as conda's own settings give them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::{Certificate, Client, NoProxy, Proxy, Url};
use serde_json::Value;

use crate::{Error, with_causes};

const CHANNEL: &str = "conda-forge";

/// How to reach the channel. The usual variables for proxies and certificates hold as well.
#[derive(Clone, Default)]
pub struct Settings {
    /// The channel's address, if it is not the public one.
    pub mirror: Option<String>,
    /// A file of more certificates to trust.
    pub certificates: Option<PathBuf>,
    proxy: Option<String>,
}

impl Settings {
    /// Takes what a `.condarc` says over what earlier ones said. Checking certificates cannot be switched off.
    /// `expand` replaces the variables in a value.
    pub fn read(&mut self, text: &str, expand: impl Fn(&str) -> String) -> Result<(), String> {
        let file: Value = serde_saphyr::from_str(text).map_err(|cause| cause.to_string())?;
        let listed = file["channels"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut by_address = listed.filter(|channel| channel.trim_end_matches('/').ends_with("/conda-forge"));
        if let Some(address) = file["mirrored_channels"][CHANNEL][0].as_str().or(by_address.next()) {
            self.mirror = Some(expand(address));
        } else if let Some(server) =
            file["custom_channels"][CHANNEL].as_str().or(file["channel_alias"].as_str())
        {
            self.use_server(&expand(server));
        }
        if let Some(path) = file["ssl_verify"].as_str().map(&expand).filter(|path| path.starts_with('/')) {
            self.certificates = Some(path.into());
        }
        if let Some(proxy) =
            file["proxy_servers"]["https"].as_str().or(file["proxy_servers"]["http"].as_str())
        {
            self.proxy = Some(expand(proxy));
        }
        Ok(())
    }

    /// For a server that has each channel in a folder of its name.
    pub fn use_server(&mut self, address: &str) {
        self.mirror = Some(format!("{}/{CHANNEL}", address.trim_end_matches('/')));
    }

    /// Asks for the start of the channel's index.
    pub fn probe(self) -> BoxFuture<'static, Result<(), Error>> {
        let ask = async move {
            let url = format!("{}repodata.json", self.channel()?.platform_url(Subdir::NoArch));
            let reply = self.client()?.get(url).timeout(Duration::from_secs(5)).send().await;
            let reply = reply.and_then(reqwest::Response::error_for_status);
            reply.map(drop).map_err(|cause| Error::Unreachable(with_causes(&cause.without_url())))
        };
        ask.boxed()
    }

    pub(crate) fn channel(&self) -> Result<Channel, Error> {
        let Some(mirror) = &self.mirror else {
            return Ok(Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir("/".into())));
        };
        let url = mirror.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Channel::from_url)
            .ok_or_else(|| Error::Settings(format!("the mirror `{mirror}` is not an HTTP address")))
    }

    pub(crate) fn client(&self) -> Result<Client, Error> {
        let wrong = |cause: reqwest::Error| Error::Settings(with_causes(&cause));
        let mut client = Client::builder()
            .user_agent(concat!("skillcell/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(120));
        if let Some(proxy) = &self.proxy {
            client = client.proxy(Proxy::all(proxy).map_err(wrong)?.no_proxy(NoProxy::from_env()));
        }
        if let Some(path) = &self.certificates {
            client = client.tls_certs_merge(certificates_in(path)?);
        }
        // A bare machine has no certificates, and its user may not be allowed to add any.
        if rustls_native_certs::load_native_certs().certs.is_empty() {
            let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
            client = client.tls_certs_only(public.filter_map(|root| Certificate::from_der(root).ok()));
        }
        client.build().map_err(wrong)
    }
}

fn certificates_in(path: &Path) -> Result<Vec<Certificate>, Error> {
    let wrong = |cause: &dyn std::fmt::Display| {
        Error::Settings(format!("the certificates in {} cannot be read: {cause}", path.display()))
    };
    let bundle = std::fs::read(path).map_err(|cause| wrong(&cause))?;
    Certificate::from_pem_bundle(&bundle).map_err(|cause| wrong(&cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_a_mirror_in_a_condarc_gives_the_channels_address() {
        for text in [
            "channel_alias: https://$HOST/x/",
            "custom_channels:\r\n  conda-forge: https://m.invalid/x\r\n",
            "channel_alias: https://other.invalid\nmirrored_channels: {conda-forge: ['https://m.invalid/x/conda-forge']}",
            "channels:\n  - defaults\n  - https://m.invalid/x/conda-forge/\nssl_verify: false",
        ] {
            let mut settings = Settings::default();
            settings.read(text, |value| value.replace("$HOST", "m.invalid")).unwrap();
            settings.read("# Nothing.\n", str::to_owned).unwrap();
            assert_eq!(
                settings.channel().unwrap().base_url.as_str(),
                "https://m.invalid/x/conda-forge/",
                "{text}"
            );
        }
    }
}
