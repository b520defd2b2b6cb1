//! What every request passes first: its host and origin, its token, and its tenant's share of the server.

use std::mem::take;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use skillcell::internal::{Operator, Token};
use skillcell::{Error, ErrorCode};

use super::admission::Admission;
use super::body::{MAX_BODY_BYTES, MAX_SETTINGS_BYTES, read_json};
use super::fault::{Fault, Reply, wrong};
use super::outgoing::Outgoing;
use super::{App, Options, console, warning};

pub(super) async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (started, method, mut token) = (Instant::now(), request.method().clone(), None);
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str);
    let route = if route == "/mcp/" { "/mcp" } else { route }.to_owned();
    let warning = warning::of(&request, &route);
    let mut outgoing = Outgoing { redactor: app.service.redactor(), admission: None };
    let mut response = admit(&app, &route, request, next, &mut token, &mut outgoing).await.into_response();
    if route != "/mcp" {
        response = as_json(response).await;
    }
    response = outgoing.send(response).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().extend(warning.map(|warning| (header::WARNING, warning)));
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
    outgoing: &mut Outgoing,
) -> Reply<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    check_names(&app.options, text(header::HOST).unwrap_or_default(), text(header::ORIGIN))?;
    if matches!(route, "/healthz" | "/openapi.json") || console::is_public(route) {
        outgoing.redactor = None;
        return Ok(next.run(request).await);
    }
    let bearer = text(header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let secret = bearer.map(|(_, secret)| secret.trim().to_owned()).unwrap_or_default();
    let token = token.insert(app.service.authenticate(&secret).await?);
    if route == "/metrics" {
        request.extensions_mut().insert(Operator::of(token)?);
        return Ok(next.run(request).await);
    }
    let caller = app.service.caller(token.clone()).await?;
    let admission = app.admissions.admit(&caller, &request)?;
    outgoing.admission = Some(admission.clone());
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(admission.clone());
    handle(Kind::of(request.method(), route), admission, request, next).await
}

/// How a route uses its tenant's share.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It works from its start to its reply, in one of the tenant's turns.
    Work,
    /// It streams its body to disk, and takes a turn once all has come.
    Upload,
    /// It starts, waits for or cancels a run, which takes its own turn, or it waits for a person.
    Run,
    /// Likewise, and it is cancelled if its client goes away.
    Tool,
}

impl Kind {
    fn of(method: &Method, route: &str) -> Self {
        match (method.as_str(), route) {
            ("POST", "/v1/skills") | ("PUT", "/v1/sessions/{id}/files/{*path}") => Self::Upload,
            (_, "/mcp" | "/v1/tools/{name}") => Self::Tool,
            ("POST", "/v1/runs") | (_, "/v1/runs/{id}" | "/v1/runs/{id}/events") => Self::Run,
            (_, "/v1/approvals/{request_id}/answer" | "/console/api/inbox") => Self::Run,
            _ => Self::Work,
        }
    }
}

async fn handle(kind: Kind, admission: Arc<Admission>, mut request: Request, next: Next) -> Reply<Response> {
    if kind != Kind::Upload && matches!(*request.method(), Method::POST | Method::PUT) {
        let most = if kind == Kind::Work { MAX_SETTINGS_BYTES } else { MAX_BODY_BYTES };
        *request.body_mut() = read_json(take(request.body_mut()), most, &admission).await?.into();
    }
    if kind == Kind::Tool || kind == Kind::Run && request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    let turn = if kind == Kind::Work { Some(admission.share.turn().await) } else { None };
    // A change is never left half made because its client went away, and work counts until it has ended.
    let handled = tokio::spawn(async move { (next.run(request).await, turn, admission).0 });
    handled.await.map_err(|_| {
        Error::new(ErrorCode::Internal, "The request could not be finished.", "Tell the operator.").into()
    })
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
