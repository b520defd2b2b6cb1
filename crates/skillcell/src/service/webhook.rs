//! Tells the operator's webhook of requests and answers, as Standard Webhooks says.
//!
//! It works from the store, beside the runs, so a receiver that is slow or away holds up none of them.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use futures_util::future::join_all;
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode, Url};
use secrecy::ExposeSecret;

use crate::error::{Error, ErrorCode, Result};
use crate::foundation::Foundation;
use crate::host::now;
use crate::store::{Notice, Store};

const INTERVAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(15);
/// If a server dies while it sends a notice, another takes it up after this many seconds.
const CLAIM_SECONDS: i64 = 30;
const AT_ONCE: i64 = 16;
/// The seconds after each failed attempt. A request lasts an hour, so the early ones are close.
const RETRIES: [i64; 9] = [1, 5, 15, 60, 300, 900, 1800, 7200, 21_600];

/// Sends the stored notices of every tenant.
pub(super) struct Notifier {
    store: Store,
    client: Client,
    url: Url,
    key: hmac::Key,
}

impl Notifier {
    /// `None` if there is no webhook.
    pub fn new(Foundation { host, config, store, .. }: &Foundation) -> Result<Option<Self>> {
        let Some(webhook) = &config.webhook else { return Ok(None) };
        let (url, key) =
            (webhook.url()?, hmac::Key::new(hmac::HMAC_SHA256, webhook.key(host)?.expose_secret()));
        let client = Client::builder().user_agent(concat!("skillcell/", env!("CARGO_PKG_VERSION")));
        let client = client.redirect(Policy::none()).timeout(PATIENCE).build().map_err(|cause| {
            let message = format!("The webhook cannot be used: {}.", skillcell_backends::causes(&cause));
            Error::new(ErrorCode::InvalidConfig, message, "Check the proxy and certificate settings.")
        })?;
        Ok(Some(Self { store: store.clone(), client, url, key }))
    }

    /// Never ends. While the store is away, notices wait in it.
    pub async fn deliver_all(self) {
        loop {
            let notices = self.store.claim_notices(AT_ONCE, CLAIM_SECONDS).await.unwrap_or_default();
            if notices.is_empty() {
                tokio::time::sleep(INTERVAL).await;
            }
            join_all(notices.into_iter().map(|notice| self.deliver(notice))).await;
        }
    }

    async fn deliver(&self, notice: Notice) -> Result<()> {
        let (cause, asked_for) = match self.post(&notice).await {
            Ok(reply) if reply.status().is_success() => return self.store.remove_notice(notice.id).await,
            Ok(reply) if reply.status() == StatusCode::GONE => {
                tracing::error!(id = notice.id, "the webhook answered 410 Gone; correct or remove [notify]");
                return self.store.remove_notice(notice.id).await;
            }
            Ok(reply) => (format!("it answered {}", reply.status()), retry_after(&reply)),
            Err(cause) => (skillcell_backends::causes(&cause.without_url()), None),
        };
        if let Some(usual) = RETRIES.get(notice.attempts as usize - 1) {
            let seconds =
                asked_for.map_or(*usual, |seconds| seconds.clamp(*usual, RETRIES[RETRIES.len() - 1]));
            tracing::warn!(id = notice.id, "the webhook failed, and is tried again in {seconds} s: {cause}");
            return self.store.postpone_notice(notice.id, seconds).await;
        }
        tracing::error!(id = notice.id, "the webhook failed for the last time: {cause}");
        self.store.remove_notice(notice.id).await
    }

    async fn post(&self, Notice { id, body, .. }: &Notice) -> reqwest::Result<Response> {
        let time = now();
        let request = self.client.post(self.url.clone()).header("content-type", "application/json");
        let request = request.header("webhook-id", id).header("webhook-timestamp", time);
        request
            .header("webhook-signature", signature(&self.key, id, time, body))
            .body(body.clone())
            .send()
            .await
    }
}

fn retry_after(reply: &Response) -> Option<i64> {
    reply.headers().get("retry-after")?.to_str().ok()?.trim().parse().ok()
}

fn signature(key: &hmac::Key, id: &str, time: i64, body: &str) -> String {
    let signed = hmac::sign(key, format!("{id}.{time}.{body}").as_bytes());
    format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(signed))
}
