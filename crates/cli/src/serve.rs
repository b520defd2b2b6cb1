//! The `serve` command, which starts the HTTP server.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{self, Resource, Rlimit};
use serde_json::json;
use skillcell::{Error, ErrorCode, Result, Runtime, internal};
use skillcell_server::{Options, serve_http};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::args::Serve;
use crate::display::Display;

pub async fn serve(runtime: &Runtime, options: Serve, display: Display) -> Result<()> {
    let cannot_listen = |cause| {
        Error::new(
            ErrorCode::InvalidArguments,
            format!("Cannot listen on {}: {cause}.", options.listen),
            "Give another ADDRESS:PORT with `--listen`.",
        )
    };
    let listener = TcpListener::bind(&options.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    allow_more_files();
    let stop = crate::signals::interruption();
    if options.private {
        end_with_parent(stop.clone());
    } else {
        warn_of_problems(runtime, address).await?;
    }
    let url = format!("http://{address}");
    let ready = |token: Option<String>| {
        tracing::info!(url, "listening");
        display.show(&json!({"url": url, "token": token}), String::new)
    };
    let grace = Duration::from_secs(options.grace.into());
    serve_http(
        runtime,
        listener,
        Options {
            hosts: options.allow_host,
            origins: options.allow_origin,
            grace,
            private: options.private,
            workspace: options.workspace,
            is_console: false,
        },
        ready,
        stop,
    )
    .await
}

/// Each run and each connection takes several descriptors.
fn allow_more_files() {
    let files = process::getrlimit(Resource::Nofile);
    let current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(65_536)));
    _ = process::setrlimit(Resource::Nofile, Rlimit { current, ..files });
}

/// Logs what an operator should put right before the server is used.
async fn warn_of_problems(runtime: &Runtime, address: SocketAddr) -> Result<()> {
    for warning in runtime.warnings() {
        tracing::warn!("{warning}");
    }
    if let Some(problem) = runtime.doctor().await.problem {
        tracing::warn!(hint = problem.hint, "scripts cannot run: {problem}");
    }
    if !address.ip().is_loopback() {
        tracing::warn!("this server has no TLS, so put a proxy that has in front of it");
    }
    if internal::tokens(runtime).await?.is_empty() {
        tracing::warn!(
            "there is no token yet; make one with `skillcell token create --tenant NAME --role admin`"
        );
    }
    Ok(())
}

/// The parent's end of our input closes with it, unless a fork of it still holds that open.
fn end_with_parent(stop: CancellationToken) {
    let parent = process::getppid();
    tokio::spawn(async move {
        let orphaned = async {
            while process::getppid() == parent {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = tokio::io::copy(&mut input, &mut nowhere) => stop.cancel(),
            () = orphaned => stop.cancel(),
        }
    });
}
