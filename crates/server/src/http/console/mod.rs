//! The web console: its files, and the routes that only it calls. Those can change in any release.

mod assets;
mod markdown;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::{Redirect, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use skillcell::internal::{Caller, RunRecord, Token};

use super::App;
use super::body::{attachment, off_the_async_threads};
use super::fault::{Reply, wrong};
use super::runs::Waiting;

const PAGE: &str = "/console";
const FOLDER: &str = "/console/";
const FILE: &str = "/console/{*file}";

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route(PAGE, get(async || assets::file("index.html")))
        .route(FOLDER, get(async || Redirect::temporary("../console")))
        .route(FILE, get(async |Path(name): Path<String>| assets::file(&name)))
        .route("/console/api/me", get(me))
        .route("/console/api/inbox", get(inbox))
        .route("/console/api/runs/{id}", get(run_record))
        .route("/console/api/runs/{id}/files/{*path}", get(file_of_run))
        .route("/console/api/skills/{id}/instructions", get(instructions))
        .route("/console/api/skills/{id}/changes", get(changes))
}

/// Whether the route needs no token. These hold nothing but the program's own files.
pub(super) fn is_public(route: &str) -> bool {
    [PAGE, FOLDER, FILE].contains(&route)
}

async fn me(Extension(caller): Extension<Caller>) -> Json<Value> {
    let Token { tenant, user, role, .. } = &caller.token;
    Json(json!({"tenant": tenant, "user": user, "role": role, "is_local": caller.is_local()}))
}

/// The inbox as the page last had it.
#[derive(Deserialize)]
struct Seen {
    #[serde(default)]
    version: String,
}

async fn inbox(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Query(seen): Query<Seen>,
    Query(waiting): Query<Waiting>,
) -> Reply<Json<Value>> {
    let approver = caller.as_approver()?;
    let (version, requests) =
        app.waiting(waiting.span()?, |wait| approver.inbox(&seen.version, wait)).await?;
    Ok(Json(json!({"version": version, "requests": requests})))
}

async fn run_record(Extension(caller): Extension<Caller>, Path(id): Path<String>) -> Reply<Json<RunRecord>> {
    Ok(Json(caller.run_record(&id).await?))
}

async fn file_of_run(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
) -> Reply<Response> {
    Ok(attachment(caller.open_file_of_run(&id, &path).await?, &path))
}

async fn instructions(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<markdown::Document>> {
    let text = caller.runtime().load_skill(&id).await?.body;
    Ok(Json(off_the_async_threads(text.len(), || markdown::Document::of(&text))))
}

/// Two versions by their digests, or neither for the last grant and the skill as it is now.
#[derive(Deserialize)]
struct Versions {
    from: Option<String>,
    to: Option<String>,
}

async fn changes(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(versions): Query<Versions>,
) -> Reply<Json<Value>> {
    let changes = match (versions.from, versions.to) {
        (Some(from), Some(to)) => Some(caller.changes_between(&id, [from, to]).await?),
        (None, None) => caller.as_approver()?.changes_since_grant(&id).await?,
        _ => return Err(wrong("Give both `from` and `to`, or neither.")),
    };
    Ok(Json(json!({ "changes": changes })))
}
