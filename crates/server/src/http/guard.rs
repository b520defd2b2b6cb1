//! What every request passes first: its host and origin, its token, and its tenant's share of the server.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use skillcell::internal::{Role, Token};
use skillcell::{Error, ErrorCode};
use tokio::sync::Semaphore;

use super::fault::{Fault, Reply, wrong};
use super::{App, Options};

/// Of one tenant, at once.
const MAX_REQUESTS: usize = 256;

pub(super) async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (started, method, mut token) = (Instant::now(), request.method().clone(), None);
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let mut response = admit(&app, &route, request, next, &mut token).await.into_response();
    if route != "/mcp" {
        response = as_json(response).await;
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let (status, time) = (response.status().as_u16(), started.elapsed());
    app.metrics.request(&route, status, time);
    if route != "/healthz" {
        let (tenant, token) = token.map(|token| (token.tenant, token.id)).unzip();
        tracing::info!(%method, route, status, duration_ms = time.as_millis() as u64, tenant, token, "request");
    }
    response
}

async fn admit(
    app: &App,
    route: &str,
    mut request: Request,
    next: Next,
    token: &mut Option<Token>,
) -> Reply<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    check_names(&app.options, text(header::HOST).unwrap_or_default(), text(header::ORIGIN))?;
    if matches!(route, "/healthz" | "/openapi.json") {
        return Ok(next.run(request).await);
    }
    let bearer = text(header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let secret = bearer.map(|(_, secret)| secret.trim().to_owned()).unwrap_or_default();
    let caller = app.service.caller(&secret).await?;
    *token = Some(caller.token.clone());
    if route != "/metrics" {
        caller.require(Role::Run)?;
    }
    let share = app
        .shares
        .lock()
        .await
        .entry(caller.token.tenant.clone())
        .or_insert_with(|| Semaphore::new(MAX_REQUESTS).into())
        .clone();
    let busy = |_| {
        Error::new(ErrorCode::Overloaded, "The tenant has too many requests under way.", "Try again shortly.")
    };
    let permit = share.try_acquire_owned().map_err(busy)?;
    let is_tool = route == "/mcp" || route.starts_with("/v1/tools");
    let is_change = !request.method().is_safe() && !is_tool;
    request.extensions_mut().insert(caller);
    let handled = async move { (next.run(request).await, permit).0 };
    // A change is never left half made because its client went away.
    if is_change {
        tokio::spawn(handled).await.map_err(|_| {
            Error::new(ErrorCode::Internal, "The request could not be finished.", "Tell the operator.").into()
        })
    } else {
        Ok(handled.await)
    }
}

/// A web page can reach a private address only under a name of its own, or with its origin.
fn check_names(options: &Options, host: &str, origin: Option<&str>) -> Reply<()> {
    let refuse = |what: &str, option: &str| {
        Err(Error::new(
            ErrorCode::Forbidden,
            format!("The request's {what} is not allowed."),
            format!("The operator can allow it with `{option}`."),
        )
        .into())
    };
    let name = host.parse::<Authority>().map(|host| host.host().to_ascii_lowercase()).unwrap_or_default();
    let is_listed = |list: &[String], wanted: &str| {
        list.iter().any(|known| known.trim_end_matches('/').eq_ignore_ascii_case(wanted))
    };
    if !(name == "localhost"
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || is_listed(&options.hosts, &name)
        || is_listed(&options.hosts, host))
    {
        return refuse("Host", "--allow-host");
    }
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
    };
    match origin {
        Some(origin) if !is_own(origin) && !is_listed(&options.origins, origin) => {
            refuse("Origin", "--allow-origin")
        }
        _ => Ok(()),
    }
}

/// Gives the router's own refusals the shape of every other error.
async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if !response.status().is_client_error() || is_json {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let mut fault: Fault =
        wrong(String::from_utf8_lossy(&axum::body::to_bytes(body, 4096).await.unwrap_or_default()));
    if matches!(head.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        (fault.error.code, fault.error.message) =
            (ErrorCode::RouteNotFound, "There is no such route or method.".into());
    }
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.remove(header::CONTENT_TYPE);
    (head, axum::Json(fault)).into_response()
}
