//! MCP on `/mcp`, and the conversation that each token has there and in `/v1/tools`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream::select_all;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use skillcell::internal::{Caller, WAIT};
use skillcell::{Error, ErrorCode};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::App;
use super::admission::Admission;
use super::body::{MAX_BODY_BYTES, checked, off_the_async_threads};
use super::envelope::{Demand, demand};
use super::fault::{Reply, wrong};
use crate::mcp::{Asking, Server, batch};

/// Longer than a run takes by default, since dropping a toolbox cancels its runs.
const IDLE: Duration = Duration::from_secs(4 * 3600);

const MAX_MCP_SESSIONS: usize = 256;
/// What is reserved for a message whose reply can hold a whole file.
const FILES_BYTES: usize = 40 << 20;

/// One for each token, so that an MCP session is of no use with another.
#[derive(Default)]
pub(super) struct Conversations(Mutex<HashMap<String, (Arc<Conversation>, Instant)>>);

/// The MCP server that serves one token.
pub(super) struct Conversation {
    pub server: Server,
    sessions: Arc<LocalSessionManager>,
    mcp: StreamableHttpService<Server, LocalSessionManager>,
    ended: CancellationToken,
}

impl Conversation {
    /// Takes what the message needs of its tenant's share, and hands it on.
    async fn post(&self, admission: &Admission, mut head: Parts, message: Bytes) -> Reply<Response> {
        let demand = off_the_async_threads(message.len(), || demand(&message))?;
        let may_be = |kind| demand.is_none_or(|demand| demand == kind);
        if may_be(Demand::Files) {
            admission.reserve(FILES_BYTES).await?;
        }
        if demand != Some(Demand::Waiting) {
            // `rmcp` keeps a request's extensions until its handler has returned.
            head.extensions.insert(Arc::new(admission.share.turn().await));
        }
        if may_be(Demand::Session) && !head.headers.contains_key("mcp-session-id") {
            self.require_room().await?;
        }
        Ok(self.mcp.handle(Request::from_parts(head, Body::from(message))).await.map(Body::new))
    }

    /// The answers share one stream of events. A message that is refused ends the batch, with that refusal as the reply.
    async fn post_batch(&self, admission: &Admission, head: &Parts, messages: Vec<&str>) -> Reply<Response> {
        let mut answers = Vec::new();
        for message in messages {
            let reply =
                self.post(admission, head.clone(), Bytes::copy_from_slice(message.as_bytes())).await?;
            match reply.status() {
                StatusCode::ACCEPTED => {}
                StatusCode::OK => answers.push(reply.into_body().into_data_stream()),
                _ => return Ok(reply),
            }
        }
        if answers.is_empty() {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        Ok(([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(select_all(answers))).into_response())
    }

    async fn require_room(&self) -> skillcell::Result<()> {
        if self.sessions.sessions.read().await.len() < MAX_MCP_SESSIONS {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::Overloaded,
            "This token has too many MCP sessions.",
            "End some, or wait until they expire.",
        ))
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl Conversations {
    pub async fn of(&self, caller: &Caller, has_replicas: bool) -> Arc<Conversation> {
        if let Some((conversation, used)) = self.0.lock().await.get_mut(&caller.token.id) {
            *used = Instant::now();
            return conversation.clone();
        }
        let runtime = caller.runtime().clone();
        // A client could answer its own question, so only one whose token may approve is asked.
        let asking = match caller.as_approver() {
            Err(_) => Asking::Never,
            Ok(_) if has_replicas => Asking::Anywhere,
            Ok(_) => Asking::Here,
        };
        let server = Server::new(runtime, caller.toolbox(), WAIT, asking);
        let mut sessions = LocalSessionManager::default();
        // It would keep every reply for a minute, however large and many, in case its client asks for it again.
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        let (sessions, ended, shared) = (Arc::new(sessions), CancellationToken::new(), server.clone());
        // Host and Origin have been checked already.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_legacy_session_mode(!has_replicas)
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        let mcp = StreamableHttpService::new(
            move || Ok(shared.for_new_client()),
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
    Extension(admission): Extension<Arc<Admission>>,
    mut request: Request,
) -> Reply<Response> {
    let conversation = app.conversations.of(&caller, app.service.has_replicas()).await;
    spell_out_accept(request.headers_mut());
    if request.method() != Method::POST {
        return Ok(conversation.mcp.handle(request).await.map(Body::new));
    }
    let (head, body) = request.into_parts();
    let message = checked(body).await?;
    // The revision with batches is also the last whose clients do not name theirs in a header.
    let revision = head.headers.get("mcp-protocol-version");
    if message.trim_ascii_start().starts_with(b"[")
        && revision.is_none_or(|revision| revision == batch::REVISION)
    {
        let messages = off_the_async_threads(message.len(), || batch::split(&message)).map_err(wrong)?;
        return conversation.post_batch(&admission, &head, messages).await;
    }
    conversation.post(&admission, head, message).await
}

/// `rmcp` wants both types by name, where HTTP lets a client accept anything with `*/*` or with no header.
fn spell_out_accept(headers: &mut HeaderMap) {
    let is_wild = |value: &HeaderValue| value.to_str().is_ok_and(|text| text.contains("*/*"));
    if !headers.contains_key(ACCEPT) || headers.get_all(ACCEPT).iter().any(is_wild) {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    }
}
