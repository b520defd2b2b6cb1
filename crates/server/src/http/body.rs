//! Bodies that come in, and files that go out.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use skillcell::internal::{Budget, Caller, Spool, count_json_values};
use skillcell::{Error, ErrorCode};
use utoipa::ToSchema;

use super::admission::Admission;
use super::connections::PATIENCE;
use super::fault::{Fault, Reply, wrong};

/// For runs and tools, which carry data.
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;
/// For every other JSON body.
pub(super) const MAX_SETTINGS_BYTES: usize = 1 << 20;
/// A body with no stated length is taken to be as long as it may be, once it is past this.
const SHORT_BYTES: usize = 64 << 10;
/// What a request builds from its body: copies of each byte, and this much for each value.
const COPIES: usize = 3;
const VALUE_BYTES: usize = 512;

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

/// Reads a JSON body within the tenant's budgets, checks its shape, and reserves room to parse it.
pub(super) async fn read_json(body: Body, most: usize, admission: &Admission) -> Reply<Bytes> {
    let stated =
        HttpBody::size_hint(&body).exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    let mut body = body.into_data_stream();
    let (mut text, mut room, mut _arriving) = (Vec::new(), SHORT_BYTES, None);
    while let Some(chunk) = next(&mut body).await? {
        if stated.unwrap_or(text.len() + chunk.len()) > most {
            discard(body).await;
            return Err(too_large(most as u64));
        }
        if text.len() + chunk.len() > room {
            room = stated.unwrap_or(most);
            _arriving = Some(admission.share.reserve(Budget::Bodies, room).await?);
            text.reserve_exact(room - text.len());
        }
        text.extend_from_slice(&chunk);
    }
    let values = off_the_async_threads(text.len(), || count_json_values(&text))?;
    admission.reserve(text.len() * COPIES + values * VALUE_BYTES).await?;
    Ok(text.into())
}

/// Many clients read no reply until they have sent everything, so a body that is only somewhat too long is read out.
async fn discard(mut body: axum::body::BodyDataStream) {
    let mut bytes = 0;
    while bytes <= 2 * MAX_BODY_BYTES
        && let Ok(Some(chunk)) = next(&mut body).await
    {
        bytes += chunk.len();
    }
}

/// For `work` that takes time in proportion to `bytes`.
pub(super) fn off_the_async_threads<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > SHORT_BYTES { tokio::task::block_in_place(work) } else { work() }
}

/// The body that the guard has put in place with [`read_json`].
pub(super) async fn checked(body: Body) -> Reply<Bytes> {
    axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| too_large(MAX_BODY_BYTES as u64))
}

/// A JSON body, whatever its stated type. An empty one is `{}`.
pub(super) struct Given<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Given<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let bytes = checked(request.into_body()).await?;
        let text = if bytes.is_empty() { b"{}" } else { bytes.trim_ascii_start() };
        if !text.starts_with(b"{") {
            return Err(wrong("The body must be a JSON object."));
        }
        off_the_async_threads(text.len(), || serde_json::from_slice(text))
            .map(Self)
            .map_err(|cause| wrong(format!("The body is not valid: {:.1000}.", cause.to_string())))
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
    spool.finish().await;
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
