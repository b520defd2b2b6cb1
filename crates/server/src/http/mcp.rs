//! MCP on `/mcp`, and the conversation that each token has there and in `/v1/tools`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use rmcp::model::ClientJsonRpcMessage;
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
    /// Takes a turn of the tenant's if the message needs one, and hands it on.
    async fn post(
        &self,
        admission: &Admission,
        mut head: Parts,
        Message { text, demand }: Message,
    ) -> Reply<Response> {
        if demand != Some(Demand::Waiting) {
            // `rmcp` keeps a request's extensions until its handler has returned.
            head.extensions.insert(Arc::new(admission.share.turn().await));
        }
        if demand.is_none_or(|demand| demand == Demand::Session)
            && !head.headers.contains_key("mcp-session-id")
        {
            self.require_room().await?;
        }
        Ok(self.mcp.handle(Request::from_parts(head, Body::from(text))).await.map(Body::new))
    }

    /// The answers share one stream of events. A message waits until the answer before it has been sent, so a batch takes no
    /// more memory than one message does.
    async fn post_all(
        self: Arc<Self>,
        admission: Arc<Admission>,
        head: Parts,
        messages: Vec<Message>,
    ) -> Reply<Response> {
        if messages.iter().any(|message| message.demand.is_none_or(|demand| demand == Demand::Files)) {
            admission.reserve(FILES_BYTES).await?;
        }
        let mut rest = messages.into_iter();
        let first = loop {
            let Some(message) = rest.next() else { return Ok(StatusCode::ACCEPTED.into_response()) };
            let reply = self.post(&admission, head.clone(), message).await?;
            if reply.status() != StatusCode::ACCEPTED {
                break reply;
            }
        };
        if first.status() != StatusCode::OK || rest.len() == 0 {
            return Ok(first);
        }
        let later = stream::iter(rest).then(move |message| {
            let (conversation, admission, head) = (self.clone(), admission.clone(), head.clone());
            async move {
                match conversation.post(&admission, head, message).await {
                    Ok(reply) if reply.status().is_success() => Ok(reply.into_body().into_data_stream()),
                    _ => Err(axum::Error::new("the session has ended in the middle of a batch")),
                }
            }
        });
        Ok(first.map(|body| Body::from_stream(body.into_data_stream().chain(later.try_flatten()))))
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
    let is_batch = message.trim_ascii_start().starts_with(b"[")
        && revision.is_none_or(|revision| revision == batch::REVISION);
    let read = || if is_batch { Message::all_in(&message) } else { Ok(vec![Message::of(message.clone())?]) };
    let messages = off_the_async_threads(message.len(), read)?;
    conversation.post_all(admission, head, messages).await
}

/// A message from a client, and what it will take of its tenant's share.
struct Message {
    text: Bytes,
    demand: Option<Demand>,
}

impl Message {
    fn of(text: Bytes) -> Reply<Self> {
        Ok(Self { demand: demand(&text)?, text })
    }

    /// If one of a batch cannot be read, none is carried out.
    fn all_in(batch: &Bytes) -> Reply<Vec<Self>> {
        let read = |(place, text): (usize, &str)| match serde_json::from_str::<ClientJsonRpcMessage>(text) {
            Ok(_) => Self::of(batch.slice_ref(text.as_bytes())),
            Err(_) => Err(wrong(format!("Message {} of the batch is not one of JSON-RPC 2.0.", place + 1))),
        };
        batch::split(batch).map_err(wrong)?.into_iter().enumerate().map(read).collect()
    }
}

/// `rmcp` wants both types by name, where HTTP lets a client accept anything with `*/*` or with no header.
fn spell_out_accept(headers: &mut HeaderMap) {
    let is_wild = |value: &HeaderValue| value.to_str().is_ok_and(|text| text.contains("/*"));
    if !headers.contains_key(ACCEPT) || headers.get_all(ACCEPT).iter().any(is_wild) {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    }
}
