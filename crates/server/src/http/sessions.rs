//! `/v1/sessions`.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use skillcell::internal::{Caller, page_of_files};
use skillcell::{FileInfo, SessionInfo};
use utoipa::ToSchema;

use super::body::{Binary, Given, attachment, receive};
use super::fault::Reply;
use super::paging::{Paging, list};

list!(Sessions, sessions: SessionInfo);
list!(Files, files: FileInfo);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSession {
    /// The only skills that it may use.
    skills: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SessionId {
    session_id: String,
}

/// Start a session
#[utoipa::path(post, path = "/v1/sessions", request_body = NewSession, responses((status = 201, body = SessionId)))]
pub(super) async fn new_session(
    Extension(caller): Extension<Caller>,
    Given(new): Given<NewSession>,
) -> Reply<(StatusCode, Json<SessionId>)> {
    Ok((
        StatusCode::CREATED,
        Json(SessionId { session_id: caller.new_session(new.skills).await?.id().into() }),
    ))
}

/// List the user's sessions
#[utoipa::path(get, path = "/v1/sessions", params(Paging), responses((status = 200, body = Sessions)))]
pub(super) async fn list_sessions(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Sessions>> {
    paging
        .of(caller.runtime().sessions().await?, |session| {
            format!("{:020}{}", session.created_at, session.session_id)
        })
        .map(Sessions::page)
}

/// Delete a session, with its files and cells
#[utoipa::path(delete, path = "/v1/sessions/{id}", params(("id" = String, Path)), responses((status = 204)))]
pub(super) async fn delete_session(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<StatusCode> {
    Ok(caller.runtime().remove_session(&id).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// List a session's files
#[utoipa::path(get, path = "/v1/sessions/{id}/files", params(("id" = String, Path), Paging), responses((status = 200, body = Files)))]
pub(super) async fn list_files(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Files>> {
    let (session, limit) = (caller.runtime().session(&id).await?, paging.limit());
    Ok(Files::page(page_of_files(&session, paging.cursor, limit).await?))
}

/// Write a file
#[utoipa::path(put, path = "/v1/sessions/{id}/files/{*path}", params(("id" = String, Path), ("path" = String, Path)),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 200, body = FileInfo)))]
pub(super) async fn put_file(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
    body: Body,
) -> Reply<Json<FileInfo>> {
    let session = caller.runtime().session(&id).await?;
    Ok(Json(caller.put_file(&session, &path, receive(&caller, body, u64::MAX).await?).await?))
}

/// Download a file
#[utoipa::path(get, path = "/v1/sessions/{id}/files/{*path}", params(("id" = String, Path), ("path" = String, Path)),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
pub(super) async fn get_file(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
) -> Reply<Response> {
    Ok(attachment(caller.runtime().session(&id).await?.open(&path).await?, &path))
}

/// Delete a file or a folder
#[utoipa::path(delete, path = "/v1/sessions/{id}/files/{*path}", params(("id" = String, Path), ("path" = String, Path)), responses((status = 204)))]
pub(super) async fn delete_file(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
) -> Reply<StatusCode> {
    Ok(caller
        .delete_file(&caller.runtime().session(&id).await?, &path)
        .await
        .map(|()| StatusCode::NO_CONTENT)?)
}
