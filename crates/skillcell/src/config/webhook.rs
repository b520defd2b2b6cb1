//! The table `[notify]`: where a server tells of requests and answers.

use base64::Engine;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::Deserialize;
use url::Url;

use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

/// It comes before `secret` in the file.
const SECRET_VARIABLE: &str = "SKILLCELL_WEBHOOK_SECRET";

/// The operator's webhook, as it is written. Only a server needs it to be right.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Webhook {
    #[serde(deserialize_with = "secret")]
    webhook: SecretString,
    #[serde(default, deserialize_with = "secret")]
    secret: SecretString,
}

/// An address can hold a key too.
fn secret<'a, D: serde::Deserializer<'a>>(text: D) -> Result<SecretString, D::Error> {
    String::deserialize(text).map(SecretString::from)
}

fn invalid(problem: &str, hint: &str) -> Error {
    Error::new(ErrorCode::InvalidConfig, format!("In [notify], {problem}."), hint)
}

impl Webhook {
    pub fn url(&self) -> Result<Url> {
        let url = Url::parse(self.webhook.expose_secret().trim()).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| invalid("`webhook` is not an HTTP address", "Write it as https://HOST/PATH."))
    }

    /// The key that signs, which Standard Webhooks writes as `whsec_` and 24 to 64 bytes in Base64.
    pub fn key(&self, host: &Host) -> Result<SecretSlice<u8>> {
        let text = host.variable(SECRET_VARIABLE).unwrap_or(self.secret.expose_secret()).trim();
        let key = base64::prelude::BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok();
        key.filter(|key| (24..=64).contains(&key.len())).map(Into::into).ok_or_else(|| {
            let hint = format!("Make one with `echo whsec_$(openssl rand -base64 32)`, and put it there or in {SECRET_VARIABLE}.");
            invalid("`secret` must be `whsec_` and 24 to 64 bytes in Base64", &hint)
        })
    }
}
