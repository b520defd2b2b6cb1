//! Errors as HTTP replies.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use skillcell::{Error, ErrorCode};
use utoipa::ToSchema;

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
            | RunNotFound | CellNotFound | RouteNotFound | UnknownTool => StatusCode::NOT_FOUND,
            SessionBusy => StatusCode::CONFLICT,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            SecretMissing | RunnerMissing | EnvironmentFailed | ScriptUnreadable | SkillUnreadable
            | ResourceNotText => StatusCode::UNPROCESSABLE_ENTITY,
            Overloaded | QuotaExceeded => StatusCode::TOO_MANY_REQUESTS,
            SandboxUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            StorageFailed | InvalidConfig | Internal => StatusCode::INTERNAL_SERVER_ERROR,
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
