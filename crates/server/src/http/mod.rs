//! The HTTP API, and MCP over streamable HTTP.

mod admission;
mod approvals;
mod body;
mod cells;
mod connections;
mod console;
mod envelope;
mod fault;
mod guard;
mod mcp;
mod metrics;
mod outgoing;
mod paging;
mod routes;
mod runs;
mod sessions;
mod skills;
mod tenant;
mod tools;
mod warning;

use std::sync::Arc;
use std::time::Duration;

use hyper_util::server::graceful::GracefulShutdown;
use skillcell::internal::Service;
use skillcell::{Result, Runtime};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::admission::Admissions;
use self::connections::accept;
use self::mcp::Conversations;
use self::metrics::Metrics;
use crate::Serving;

const TIDY_EVERY: Duration = Duration::from_secs(60);
/// How long replies get to be sent once the runs have ended.
const LAST_REPLIES: Duration = Duration::from_secs(3);

/// How the HTTP server is to behave.
pub struct Options {
    /// Names by which the server may be called, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    /// How long runs get to end at shutdown.
    pub grace: Duration,
    /// Serve only the user who started it.
    pub private: bool,
    /// For a private server, a folder of that user's to work in.
    pub workspace: Option<std::path::PathBuf>,
    /// For a private server, also show the runs of the user's other processes.
    pub is_console: bool,
}

/// What every request handler shares.
struct App {
    service: Service,
    options: Options,
    metrics: Arc<Metrics>,
    conversations: Conversations,
    admissions: Admissions,
    stop: CancellationToken,
}

impl App {
    /// For a reply that waits for a person. When the server stops, it tells at once how things stand.
    async fn waiting<F: Future>(&self, wait: Duration, reply: impl Fn(Duration) -> F) -> F::Output {
        match self.stop.run_until_cancelled(reply(wait)).await {
            Some(reply) => reply,
            None => reply(Duration::ZERO).await,
        }
    }
}

/// Serves until `stop` is cancelled. `ready` is given a private server's token. It needs a multi-threaded
/// Tokio runtime, and the runtime's approver must answer `Later`.
pub async fn serve_http(
    runtime: &Runtime,
    listener: TcpListener,
    options: Options,
    ready: impl Fn(Option<String>) -> Result<()>,
    stop: CancellationToken,
) -> Result<()> {
    serve_boxed(runtime, listener, options, &ready, stop).await
}

#[inline(never)]
fn serve_boxed<'a>(
    runtime: &'a Runtime,
    listener: TcpListener,
    options: Options,
    ready: &'a dyn Fn(Option<String>) -> Result<()>,
    stop: CancellationToken,
) -> Serving<'a, Result<()>> {
    Box::pin(serve(runtime, listener, options, ready, stop))
}

async fn serve(
    runtime: &Runtime,
    listener: TcpListener,
    options: Options,
    ready: &dyn Fn(Option<String>) -> Result<()>,
    stop: CancellationToken,
) -> Result<()> {
    let metrics = Arc::new(Metrics::new());
    let observed = metrics.clone();
    let mut service =
        Service::start(runtime, Box::new(move |tenant, outcome| observed.run(tenant, outcome))).await?;
    if options.is_console {
        service.watch_local_runs()?;
    }
    ready(options.private.then(|| service.make_private(options.workspace.clone())).transpose()?)?;
    let app = Arc::new(App {
        service,
        options,
        metrics,
        conversations: Conversations::default(),
        admissions: Admissions::default(),
        stop: stop.clone(),
    });
    let connections = GracefulShutdown::new();
    stop.run_until_cancelled(async {
        tokio::join!(accept(listener, routes::router(app.clone()), &connections), tidy(&app))
    })
    .await;

    tracing::info!(runs = app.service.runs_going(), "stopping");
    let closed = tokio::spawn(connections.shutdown());
    app.service.stop(app.options.grace).await;
    let deadline = tokio::time::sleep(LAST_REPLIES);
    // An MCP client keeps a stream open, which has to be ended once the last results are out.
    let end_streams = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        app.conversations.drop_all().await;
        deadline.await
    };
    tokio::select! {
        _ = closed => {}
        () = end_streams => {}
    }
    Ok(())
}

async fn tidy(app: &App) {
    loop {
        app.conversations.drop_idle().await;
        if let Err(error) = app.service.tidy().await {
            tracing::error!("cannot tidy up: {error}");
        }
        tokio::time::sleep(TIDY_EVERY).await;
    }
}
