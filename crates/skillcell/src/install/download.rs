//! Gets one file over HTTP.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use sha2::{Digest, Sha256};

use super::listing::too_large;
use crate::error::{At, Error, ErrorCode, Result};
use crate::text::without_credentials;

/// Progress is reported each time that this much more has come.
const STEP_BYTES: u64 = 8 << 20;

/// Fetches files over HTTPS, up to a size.
pub(super) struct Downloader<'a> {
    client: Client,
    progress: &'a dyn Fn(&str),
}

/// A finished download.
pub(super) struct Downloaded {
    /// After redirects.
    pub url: Url,
    pub sha256: String,
    pub bytes: u64,
}

impl<'a> Downloader<'a> {
    pub fn new(progress: &'a dyn Fn(&str)) -> Result<Self> {
        let redirects = Policy::custom(|step| match step.previous() {
            earlier if earlier.len() > 10 => step.error("too many redirects"),
            [first, ..] if first.scheme() == "https" && step.url().scheme() != "https" => {
                step.error("a redirect from https to http")
            }
            _ => step.follow(),
        });
        let client = Client::builder()
            .user_agent(concat!("skillcell/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects);
        let client =
            client.connect_timeout(Duration::from_secs(30)).read_timeout(Duration::from_secs(120)).build();
        Ok(Self { client: client.map_err(|cause| failed("anything", cause))?, progress })
    }

    /// Blocks.
    pub fn get(&self, url: &str, to: &Path, most: u64) -> Result<Downloaded> {
        tokio::runtime::Handle::current().block_on(async {
            let reply = self.client.get(url).send().await.and_then(reqwest::Response::error_for_status);
            let mut reply = reply.map_err(|cause| failed(url, cause))?;
            let stated = reply.content_length().unwrap_or_default();
            let (mut file, mut hasher, mut bytes) = (File::create(to).at(to)?, Sha256::new(), 0);
            while let Some(chunk) = reply.chunk().await.map_err(|cause| failed(url, cause))? {
                bytes += chunk.len() as u64;
                if bytes.max(stated) > most {
                    return Err(too_large());
                }
                if bytes % STEP_BYTES < chunk.len() as u64 {
                    (self.progress)(&format!("Downloaded {} MiB", bytes >> 20));
                }
                hasher.update(&chunk);
                file.write_all(&chunk).at(to)?;
            }
            Ok(Downloaded { url: reply.url().clone(), sha256: hex::encode(hasher.finalize()), bytes })
        })
    }
}

fn failed(url: &str, cause: reqwest::Error) -> Error {
    let cause = cause.without_url();
    let hint = match cause.status().map(|status| status.as_u16()) {
        Some(401 | 403) => {
            "The server wants credentials. Put them in the URL, or download the file and add that."
        }
        Some(404 | 410) => "The server answers, and has nothing there. Check the URL.",
        Some(_) => "The server cannot give it now. Try again later.",
        None if format!("{cause:?}").contains("Certificate") => {
            "Name your company's authority in SSL_CERT_FILE."
        }
        None => "Check the host's name, the network, and HTTPS_PROXY.",
    };
    let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source())
        .last()
        .unwrap_or(&cause);
    let message = without_credentials(&format!("Could not download {url}: {root}."));
    Error::new(ErrorCode::SourceUnavailable, message, hint)
}
