//! Every route, and the OpenAPI document that is generated from their handlers.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{any, get};
use utoipa::OpenApi;
use utoipa::openapi::path::{Operation, Paths};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use super::fault::Fault;
use super::{App, approvals, cells, console, guard, mcp, metrics, runs, sessions, skills, tenant, tools};

pub(super) fn router(app: Arc<App>) -> Router {
    static DOCUMENT: LazyLock<String> = LazyLock::new(document);
    Router::from(documented_routes())
        .merge(console::routes())
        .route("/mcp", any(mcp::mcp))
        .route("/mcp/", any(mcp::mcp))
        .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())))
        .layer(axum::middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app)
}

/// Lists handlers by module. The module's name is their tag in the document.
macro_rules! by_module {
    ($($module:ident: $($handler:ident),+;)+) => {{
        let mut router = OpenApiRouter::with_openapi(Heading::openapi());
        $($(router = router.routes(tagged(stringify!($module), routes!($module::$handler)));)+)+
        router
    }};
}

/// Each handler's `#[utoipa::path]` gives its method and path.
fn documented_routes() -> OpenApiRouter<Arc<App>> {
    by_module! {
        skills: list_skills, upload_skill, load_skill, delete_skill, check_skill, read_skill_file, list_versions,
            use_version;
        sessions: list_sessions, new_session, delete_session, list_files, get_file, put_file, delete_file;
        runs: list_runs, start_run, get_run, cancel_run, follow_run;
        cells: list_cells, stop_cell;
        approvals: list_requests, get_request, review_request, review_file, get_answer, answer_request,
            list_grants, add_grant, revoke_grants;
        tenant: list_secrets, set_secret, remove_secret, get_policy, set_policy, get_usage,
            list_events, verify_events;
        tools: list_tools, call_tool;
        metrics: metrics, health;
    }
}

fn tagged(tag: &str, mut route: UtoipaMethodRouter<Arc<App>>) -> UtoipaMethodRouter<Arc<App>> {
    let (_, paths, _) = &mut route;
    for operation in operations(paths) {
        operation.tags = Some(vec![tag.into()]);
    }
    route
}

fn operations(paths: &mut Paths) -> impl Iterator<Item = &mut Operation> {
    let items = paths.paths.values_mut();
    items.flat_map(|item| [&mut item.get, &mut item.put, &mut item.post, &mut item.delete]).flatten()
}

/// The part of the document that belongs to no route.
#[derive(OpenApi)]
#[openapi(
    info(title = "skillcell", description = "Runs Agent Skills in sandboxes, for many tenants."),
    components(schemas(Fault)),
    security(("token" = [])),
)]
struct Heading;

/// The names of the query parameters that a documented route takes.
pub(super) fn query_parameters(method: &Method, route: &str) -> Option<&'static [String]> {
    static NAMES: LazyLock<HashMap<(Method, String), Vec<String>>> = LazyLock::new(|| {
        let mut names = HashMap::new();
        for (path, item) in documented_routes().into_openapi().paths.paths {
            let methods = [
                (Method::GET, item.get),
                (Method::PUT, item.put),
                (Method::POST, item.post),
                (Method::DELETE, item.delete),
            ];
            for (method, operation) in methods {
                let Some(operation) = operation else { continue };
                let parameters = serde_json::json!(operation.parameters);
                let in_query = parameters
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|parameter| parameter["in"] == "query");
                names.insert(
                    (method, path.clone()),
                    in_query.filter_map(|parameter| Some(parameter["name"].as_str()?.into())).collect(),
                );
            }
        }
        names
    });
    NAMES.get(&(method.clone(), route.into())).map(Vec::as_slice)
}

fn document() -> String {
    let mut api = documented_routes().into_openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", token);
    let fault = ResponseBuilder::new()
        .description("An error")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Fault"))))
        .build();
    for operation in operations(&mut api.paths) {
        operation.responses.responses.insert("default".into(), fault.clone().into());
    }
    // OpenAPI has no way to write axum's `{*path}`, which matches slashes too.
    let paths = take(&mut api.paths.paths).into_iter();
    api.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    // The descriptions are the library's own, which speak of `None`.
    serde_json::json!(api).to_string().replace("`None`", "`null`")
}
