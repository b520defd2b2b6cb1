//! The MCP methods, for every revision from 2024-11-05 to 2026-07-28.

pub(crate) mod batch;
mod calls;
mod changes;
mod skills;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillcell::{Catalog, Runtime, Toolbox};
use tokio_util::sync::CancellationToken;

pub(crate) use self::calls::Asking;
use self::calls::Calls;
use self::changes::Changes;
use self::stdio::Stdio;
use crate::Serving;

type Reply<T> = Result<T, ErrorData>;
type Context = RequestContext<RoleServer>;
type Paging = Option<PaginatedRequestParams>;

/// How long calls get to finish once the input has ended, for a client that sends all and then reads.
const LAST_CALLS: Duration = Duration::from_secs(1);

/// Serves until standard input ends or `stop` is cancelled, and then ends every run. A call returns
/// `running` after `wait`. The runtime's approver must answer `Later`.
#[inline(never)]
pub fn serve_stdio(
    runtime: Runtime,
    toolbox: Toolbox,
    wait: Duration,
    stop: CancellationToken,
) -> Serving<'static, Result<(), String>> {
    Box::pin(serve(runtime, toolbox, wait, stop))
}

async fn serve(
    runtime: Runtime,
    toolbox: Toolbox,
    wait: Duration,
    stop: CancellationToken,
) -> Result<(), String> {
    let server = Server::new(runtime, toolbox, wait, Asking::Here);
    let toolbox = Arc::clone(&server.calls.toolbox);
    let ended = CancellationToken::new();
    let on_end = ended.clone();
    let serving = async {
        match server.serve(Stdio::start(move || on_end.cancel())).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        }
    };
    let result = tokio::select! {
        result = serving => result,
        () = stop.cancelled() => Ok(()),
        () = async { ended.cancelled().await; tokio::time::sleep(LAST_CALLS).await } => Ok(()),
    };
    toolbox.close().await;
    result
}

/// One of `rmcp`'s types, from the JSON that the specification gives for it.
fn wire<T: DeserializeOwned>(value: Value) -> Reply<T> {
    serde_json::from_value(value).map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Reply<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
}

/// The MCP server of one client.
#[derive(Clone)]
pub(crate) struct Server {
    runtime: Runtime,
    calls: Arc<Calls>,
    info: ServerConfig,
    /// Whether its client is being told of changes to the catalog.
    is_watching: Arc<AtomicBool>,
}

impl Server {
    pub fn new(runtime: Runtime, toolbox: Toolbox, wait: Duration, asking: Asking) -> Self {
        let calls = Arc::new(Calls::new(toolbox, wait, asking));
        let capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true},
            "extensions": {SKILLS_EXTENSION_ID: {}},
        });
        let mut info = ServerConfig::default();
        info.capabilities = wire(capabilities).unwrap_or_default();
        info.server_info = Implementation::new("skillcell", env!("CARGO_PKG_VERSION"));
        Self { runtime, calls, info, is_watching: Arc::default() }
    }

    /// With the same tools and runs.
    pub fn for_new_client(&self) -> Self {
        Self { is_watching: Arc::default(), ..self.clone() }
    }

    pub fn toolbox(&self) -> &Toolbox {
        &self.calls.toolbox
    }

    async fn with_catalog<T: DeserializeOwned>(
        &self,
        answer: impl FnOnce(&Catalog) -> Reply<Value> + Send + 'static,
    ) -> Reply<T> {
        let catalog = self.runtime.catalog().await;
        wire(blocking(move || answer(&catalog)).await??)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        self.info.clone()
    }

    // A server can outlast many clients, and each is told of the skills as they are when it comes.
    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Reply<InitializeResult> {
        context.peer.set_peer_info(request.clone());
        let mut result = self.negotiate_initialize(&request)?;
        result.instructions = Some(self.toolbox().instructions().await);
        Ok(result)
    }

    async fn discover(&self, _: Context) -> Reply<DiscoverResult> {
        let mut info = self.get_info();
        info.instructions = Some(self.toolbox().instructions().await);
        Ok(DiscoverResult::from_server_info(self.supported_protocol_versions().into_owned(), info))
    }

    async fn list_tools(&self, _: Paging, _: Context) -> Reply<ListToolsResult> {
        let tools = self.calls.toolbox.definitions().await.into_iter().map(|tool| {
            let annotations = json!({
                "readOnlyHint": tool.read_only,
                "destructiveHint": tool.destructive,
                "idempotentHint": tool.idempotent,
                "openWorldHint": tool.open_world,
            });
            json!({"name": tool.name, "title": tool.title, "description": tool.description, "inputSchema": tool.input_schema, "annotations": annotations})
        });
        wire(json!({"tools": tools.collect::<Vec<_>>()}))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Reply<CallToolResponse> {
        self.calls.call(request, context).await
    }

    async fn list_prompts(&self, request: Paging, _: Context) -> Reply<ListPromptsResult> {
        self.with_catalog(|catalog| skills::prompts(catalog, request)).await
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, _: Context) -> Reply<GetPromptResponse> {
        wire(skills::prompt(&self.runtime, request).await?).map(GetPromptResponse::Complete)
    }

    async fn list_resources(&self, request: Paging, _: Context) -> Reply<ListResourcesResult> {
        self.with_catalog(|catalog| skills::resources(catalog, request)).await
    }

    async fn list_resource_templates(&self, _: Paging, _: Context) -> Reply<ListResourceTemplatesResult> {
        wire(
            json!({"resourceTemplates": [{"uriTemplate": "skill://{skill}/{+path}", "name": "skill-file", "description": "A file of a skill."}]}),
        )
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Reply<ReadResourceResponse> {
        wire(skills::resource(self.runtime.clone(), request.uri).await?).map(ReadResourceResponse::Complete)
    }

    async fn list_skills(&self, request: Paging, _: Context) -> Reply<ListSkillsResult> {
        self.with_catalog(|catalog| skills::list(catalog, request)).await
    }

    async fn get_skill(&self, request: GetSkillRequestParams, _: Context) -> Reply<GetSkillResult> {
        self.with_catalog(move |catalog| skills::get(catalog, &request.uri)).await
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if self.is_watching.swap(true, Ordering::Relaxed) {
            return;
        }
        let (runtime, peer) = (self.runtime.clone(), context.peer);
        tokio::spawn(async move {
            let mut changes = Changes::since_now(&runtime).await;
            while !peer.is_transport_closed() {
                if !changes.has_changed().await {
                    continue;
                }
                _ = tokio::join!(
                    peer.notify_tool_list_changed(),
                    peer.notify_prompt_list_changed(),
                    peer.notify_resource_list_changed()
                );
            }
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(
            SubscriptionFilter::builder()
                .tools_list_changed()
                .prompts_list_changed()
                .resources_list_changed()
                .build(),
        )
    }

    async fn listen(&self, context: SubscriptionContext) -> Reply<()> {
        let (mut changes, sink) = (Changes::since_now(&self.runtime).await, context.sink());
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                // The sink refuses those that the client did not ask for.
                has_changed = changes.has_changed() => if has_changed {
                    let _ = tokio::join!(sink.notify_tool_list_changed(), sink.notify_prompt_list_changed(), sink.notify_resource_list_changed());
                }
            }
        }
    }
}
