//! The tools for a model: `/v1/tools`, and MCP on `/mcp`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Serialize;
use serde_json::{Map, Value};
use skillcell::service::{Caller, Role};
use skillcell::{CancellationToken, Error, ErrorCode, ToolDefinition};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::App;
use super::reply::{Given, MAX_BODY_BYTES, Reply};
use crate::mcp::{Asking, Server};

const WAIT: Duration = Duration::from_secs(45);
/// Longer than a run takes by default, since dropping a toolbox cancels its runs.
const IDLE: Duration = Duration::from_secs(4 * 3600);
const MAX_MCP_SESSIONS: usize = 256;

/// One for each token, so that an MCP session is of no use with another.
#[derive(Default)]
pub(super) struct Conversations(Mutex<HashMap<String, (Arc<Conversation>, Instant)>>);

struct Conversation {
    server: Server,
    sessions: Arc<LocalSessionManager>,
    mcp: StreamableHttpService<Server, LocalSessionManager>,
    ended: CancellationToken,
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl Conversations {
    async fn of(&self, caller: &Caller, has_replicas: bool) -> Arc<Conversation> {
        if let Some((conversation, used)) = self.0.lock().await.get_mut(&caller.token.id) {
            *used = Instant::now();
            return conversation.clone();
        }
        let runtime = caller.runtime().clone();
        // A client could answer its own question, so only one whose token may approve is asked.
        let asking = match caller.require(Role::Approve) {
            Err(_) => Asking::Never,
            Ok(()) if has_replicas => Asking::Anywhere,
            Ok(()) => Asking::Here,
        };
        let server = Server::new(runtime, caller.toolbox(), WAIT, asking).await;
        let (sessions, ended, shared) =
            (Arc::<LocalSessionManager>::default(), CancellationToken::new(), server.clone());
        // Host and Origin have been checked already.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_legacy_session_mode(!has_replicas)
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        let mcp = StreamableHttpService::new(
            move || Ok(shared.clone()),
            sessions.clone(),
            config.with_cancellation_token(ended.clone()),
        );
        let new = (Arc::new(Conversation { server, sessions, mcp, ended }), Instant::now());
        self.0.lock().await.entry(caller.token.id.clone()).or_insert(new).0.clone()
    }

    pub async fn drop_idle(&self) {
        self.0.lock().await.retain(|_, (_, used)| used.elapsed() < IDLE);
    }

    pub async fn drop_all(&self) {
        self.0.lock().await.drain().for_each(|(_, (conversation, _))| conversation.ended.cancel());
    }
}

pub(super) async fn mcp(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Reply<Response> {
    let conversation = app.conversations.of(&caller, app.service.has_replicas()).await;
    let is_new = ["mcp-session-id", "mcp-method"].iter().all(|name| !request.headers().contains_key(*name));
    if is_new && conversation.sessions.sessions.read().await.len() >= MAX_MCP_SESSIONS {
        return Err(Error::new(
            ErrorCode::Overloaded,
            "This token has too many MCP sessions.",
            "End some, or wait until they expire.",
        )
        .into());
    }
    Ok(conversation.mcp.handle(request).await.map(Body::new))
}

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
