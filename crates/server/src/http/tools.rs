//! The tools for a model: `/v1/tools`.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Map, Value};
use skillcell::ToolDefinition;
use skillcell::internal::Caller;
use utoipa::ToSchema;

use super::App;
use super::body::Given;

#[derive(Serialize, ToSchema)]
pub(super) struct Tools {
    tools: Vec<ToolDefinition>,
    /// A short text for the system prompt.
    instructions: String,
}

/// The tools' definitions
#[utoipa::path(get, path = "/v1/tools", responses((status = 200, body = Tools)))]
pub(super) async fn list_tools(Extension(caller): Extension<Caller>) -> Json<Tools> {
    let toolbox = caller.runtime().toolbox();
    Json(Tools { tools: toolbox.definitions().await, instructions: toolbox.instructions().await })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Called {
    /// One JSON object, for the model.
    text: String,
    is_error: bool,
    image: Option<Image>,
}

#[derive(Serialize, ToSchema)]
struct Image {
    media_type: String,
    /// In base64.
    data: String,
}

/// Carry out a model's call
///
/// The body is the call's arguments. A fault is part of the reply, for the model to read.
#[utoipa::path(post, path = "/v1/tools/{name}", params(("name" = String, Path)), request_body = Object, responses((status = 200, body = Called)))]
pub(super) async fn call_tool(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Given(arguments): Given<Map<String, Value>>,
) -> Json<Called> {
    let output = app
        .conversations
        .of(&caller, app.service.has_replicas())
        .await
        .server
        .toolbox()
        .call(&name, arguments.into())
        .await;
    let image = output
        .image
        .map(|image| Image { media_type: image.media_type, data: BASE64_STANDARD.encode(image.data) });
    Json(Called { text: output.text, is_error: output.is_error, image })
}
