//! Any store with S3's API.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::Bucket;
use crate::error::{Error, ErrorCode, Result};
use crate::host::Host;

const PATIENCE: Duration = Duration::from_secs(20);

/// A bucket of a service that speaks the S3 protocol.
pub(super) struct S3 {
    url: String,
    objects: Arc<dyn ObjectStore>,
}

impl S3 {
    pub fn new(host: &Host, url: &str) -> Result<Self> {
        let wrong = |cause: &dyn fmt::Display| {
            let hint = "It looks like s3://BUCKET/PREFIX. The endpoint, region and keys come from the AWS_* variables.";
            Error::new(ErrorCode::InvalidConfig, format!("The storage's URL cannot be used: {cause}."), hint)
        };
        let place =
            url.strip_prefix("s3://").filter(|place| !place.contains(['@', '?']) && !place.is_empty());
        let place = place.ok_or_else(|| wrong(&"it does not name a bucket alone"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        // A large file may take any time, so long as it keeps coming.
        let mut options = ClientOptions::new().with_timeout_disabled().with_read_timeout(3 * PATIENCE);
        let settings = super::aws::settings(host)?;
        if let Some(path) = settings.get("aws_ca_bundle") {
            let unreadable =
                |cause: &dyn fmt::Display| wrong(&format_args!("AWS_CA_BUNDLE cannot be read: {cause}"));
            let bundle =
                std::fs::read(host.expand(path.as_ref(), &host.cwd)).map_err(|cause| unreadable(&cause))?;
            let authorities = Certificate::from_pem_bundle(&bundle).map_err(|cause| unreadable(&cause))?;
            options = authorities.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        // Some stores can only remove one object in a call.
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options.with_allow_http(true))
            .with_disable_bulk_delete(true);
        for (name, value) in &settings {
            if let Ok(key) = name.parse::<AmazonS3ConfigKey>() {
                builder = builder.with_config(key, value);
            }
        }
        let retry = RetryConfig {
            retry_timeout: PATIENCE,
            max_retries: 200,
            backoff: BackoffConfig { max_backoff: PATIENCE / 20, ..Default::default() },
        };
        let objects =
            builder.with_bucket_name(bucket).with_retry(retry).build().map_err(|cause| wrong(&cause))?;
        Ok(Self { url: url.into(), objects: Arc::new(PrefixStore::new(objects, prefix)) })
    }
}

impl fmt::Display for S3 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url)
    }
}

impl Bucket for S3 {
    fn put(&self, name: &str, content: &mut dyn Read) -> io::Result<()> {
        let mut object = BufWriter::new(self.objects.clone(), name.into()).with_max_concurrency(2);
        Handle::current().block_on(async {
            let mut send = async || loop {
                let mut chunk = Vec::new();
                if content.take(1 << 20).read_to_end(&mut chunk)? == 0 {
                    return Ok(());
                }
                object.put(chunk.into()).await?;
            };
            match send().await {
                Ok(()) => object.shutdown().await,
                failed => (object.abort().await, failed).1,
            }
        })
    }

    fn get(&self, name: &str, to: &mut dyn Write) -> io::Result<()> {
        let threads = Handle::current();
        let mut chunks = threads.block_on(self.objects.get(&name.into()))?.into_stream();
        std::iter::from_fn(|| threads.block_on(chunks.next())).try_for_each(|chunk| to.write_all(&chunk?))
    }

    fn remove(&self, names: &[String]) -> io::Result<()> {
        let names = Vec::from_iter(names.iter().map(|name| Ok(name.as_str().into())));
        let removed = self.objects.delete_stream(stream::iter(names).boxed());
        let removed = removed.map(|result| match result {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        });
        Ok(Handle::current().block_on(removed.try_collect())?)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let found = self.objects.list(Some(&folder.into())).map_ok(|object| object.location.into());
        Ok(Handle::current().block_on(found.try_collect())?)
    }
}
