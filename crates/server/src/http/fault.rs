//! What all routes share: errors, request bodies, pages and downloads.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcell::service::{Caller, Spool};
use skillcell::{Error, ErrorCode};
use utoipa::{IntoParams, ToSchema};

pub(super) const MAX_BODY_BYTES: usize = 16 << 20;
/// How long a client may pause while it sends a body.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) type Reply<T> = Result<T, Fault>;

/// The body of every reply that is not a success.
#[derive(Serialize, ToSchema)]
pub(super) struct Fault {
    pub error: Error,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error }
    }
}

pub(super) fn wrong(message: impl Into<String>) -> Fault {
    Error::new(ErrorCode::InvalidArguments, message, "/openapi.json describes every request.").into()
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        use ErrorCode::*;
        let status = match self.error.code {
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden | ToolNotAllowed => StatusCode::FORBIDDEN,
            SkillNotFound | ResourceNotFound | ScriptNotFound | SessionNotFound | RequestNotFound
            | RunNotFound | RouteNotFound | UnknownTool => StatusCode::NOT_FOUND,
            SessionBusy => StatusCode::CONFLICT,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            SecretMissing | RunnerMissing | EnvironmentFailed | ScriptUnreadable | SkillUnreadable
            | ResourceNotText => StatusCode::UNPROCESSABLE_ENTITY,
            Overloaded | QuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
            SandboxUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            StorageFailed | InvalidConfig => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        if status.is_server_error() {
            tracing::error!(code = ?self.error.code, "{}", self.error.message);
        }
        let advice = match self.error.code {
            Unauthorized => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            Overloaded => Some([(header::RETRY_AFTER, "1")]),
            QuotaExceeded => Some([(header::RETRY_AFTER, "60")]),
            _ => None,
        };
        (status, advice, Json(self)).into_response()
    }
}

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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// How many items; 100 by default, and at most 1,000.
    #[param(minimum = 1)]
    limit: Option<u32>,
}

impl Paging {
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// In the order of `key`. The cursor is a key, so an item that comes or goes meanwhile moves no other.
    pub fn of<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> String,
    ) -> Reply<(Vec<T>, Option<String>)> {
        let after = self
            .cursor
            .as_ref()
            .map(hex::decode)
            .transpose()
            .map_err(|_| wrong("The cursor is not one of ours."))?;
        let keyed = items.into_iter().map(|item| (key(&item).into_bytes(), item));
        let mut keyed: Vec<_> =
            keyed.filter(|(key, _)| after.as_ref().is_none_or(|after| key > after)).collect();
        keyed.sort_by(|a, b| a.0.cmp(&b.0));
        let limit = self.limit() as usize;
        let next = keyed.get(limit).map(|_| hex::encode(&keyed[limit - 1].0));
        Ok((keyed.into_iter().take(limit).map(|(_, item)| item).collect(), next))
    }
}

/// Defines one page of a list.
macro_rules! list {
    ($name:ident, $field:ident: $item:ty) => {
        #[derive(serde::Serialize, utoipa::ToSchema)]
        pub(super) struct $name {
            $field: Vec<$item>,
            /// Null on the last page.
            next_cursor: Option<String>,
        }

        impl $name {
            fn page(($field, next_cursor): (Vec<$item>, Option<String>)) -> axum::Json<Self> {
                axum::Json(Self { $field, next_cursor })
            }
        }
    };
}
pub(super) use list;
