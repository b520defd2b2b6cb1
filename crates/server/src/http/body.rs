//! Bodies that come in, and files that go out.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use skillcell::internal::{Caller, Spool};
use skillcell::{Error, ErrorCode};
use utoipa::ToSchema;

use super::fault::{Fault, Reply, wrong};

pub(super) const MAX_BODY_BYTES: usize = 16 << 20;

/// How long a client may pause while it sends a body.
const PATIENCE: Duration = Duration::from_secs(60);

/// The next part of a body.
async fn next(body: &mut axum::body::BodyDataStream) -> Reply<Option<Bytes>> {
    let chunk = tokio::time::timeout(PATIENCE, body.next())
        .await
        .map_err(|_| wrong("The request's body stalled."))?;
    chunk.transpose().map_err(|cause| wrong(format!("The request's body broke off: {cause}.")))
}

fn too_large(most: u64) -> Fault {
    Error::new(
        ErrorCode::TooLarge,
        format!("The request's body is over {} MiB.", most >> 20),
        "Put large data in a session's files.",
    )
    .into()
}

/// A JSON body, whatever its stated type. An empty one is `{}`.
pub(super) struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Given<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let (mut body, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
        while let Some(chunk) = next(&mut body).await? {
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(too_large(MAX_BODY_BYTES as u64));
            }
            bytes.extend(chunk);
        }
        let text = if bytes.is_empty() { b"{}" } else { bytes.trim_ascii_start() };
        if !text.starts_with(b"{") {
            return Err(wrong("The body must be a JSON object."));
        }
        serde_json::from_slice(text)
            .map(Self)
            .map_err(|cause| wrong(format!("The body is not valid: {cause}.")))
    }
}

/// Streams a body to disk.
pub(super) async fn receive(caller: &Caller, body: Body, most: u64) -> Reply<Spool> {
    let (mut spool, mut body, mut total) = (caller.spool().await?, body.into_data_stream(), 0);
    while let Some(chunk) = next(&mut body).await? {
        total += chunk.len() as u64;
        if total > most {
            return Err(too_large(most));
        }
        spool.push(chunk).await?;
    }
    Ok(spool)
}

/// Never with a type that a browser would render, since a script wrote it.
pub(super) fn attachment(file: std::fs::File, path: &str) -> Response {
    let name = percent_encoding::utf8_percent_encode(
        path.rsplit('/').next().unwrap_or(path),
        percent_encoding::NON_ALPHANUMERIC,
    )
    .to_string()
    .replace("%2E", ".");
    let length = file.metadata().map_or(0, |file| file.len());
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CONTENT_SECURITY_POLICY, "sandbox".to_owned()),
    ];
    let content = tokio::io::AsyncReadExt::take(tokio::fs::File::from_std(file), length);
    (headers, Body::from_stream(tokio_util::io::ReaderStream::with_capacity(content, 64 << 10)))
        .into_response()
}

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies")]
pub(super) struct Binary(Vec<u8>);
