//! Every route, and the OpenAPI document that is generated from their handlers.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{any, delete, get, post, put};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use super::fault::Fault;
use super::{App, approvals, guard, mcp, metrics, runs, sessions, skills, tenant, tools};

#[derive(OpenApi)]
#[openapi(
    info(title = "skillcell", description = "Runs Agent Skills in sandboxes, for many tenants."),
    paths(
        skills::list_skills, skills::upload_skill, skills::load_skill, skills::delete_skill, skills::check_skill,
        skills::read_skill_file, skills::list_versions, skills::use_version,
        sessions::new_session, sessions::list_sessions, sessions::delete_session, sessions::list_files,
        sessions::put_file, sessions::get_file, sessions::delete_file,
        runs::start_run, runs::get_run, runs::cancel_run, runs::follow_run,
        approvals::list_requests, approvals::get_request, approvals::answer_request,
        approvals::list_grants, approvals::add_grant, approvals::revoke_grants,
        tenant::list_secrets, tenant::set_secret, tenant::remove_secret, tenant::get_policy, tenant::set_policy,
        tenant::list_events, tenant::verify_events,
        tools::list_tools, tools::call_tool, metrics::metrics, metrics::health,
    ),
    components(schemas(Fault)),
    security(("token" = [])),
    modifiers(&Shared),
)]
struct Api;

/// Adds what all operations have in common.
struct Shared;

impl Modify for Shared {
    fn modify(&self, api: &mut utoipa::openapi::OpenApi) {
        let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme("token", token);
        let fault = ResponseBuilder::new()
            .description("An error")
            .content("application/json", Content::new(Some(Ref::from_schema_name("Fault"))))
            .build();
        for path in api.paths.paths.values_mut() {
            for operation in
                [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".into(), fault.clone().into());
            }
        }
    }
}

/// The descriptions are the library's own, which speak of `None`.
static DOCUMENT: LazyLock<String> =
    LazyLock::new(|| serde_json::json!(Api::openapi()).to_string().replace("`None`", "`null`"));

pub(super) fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/v1/skills", get(skills::list_skills).post(skills::upload_skill))
        .route("/v1/skills/{id}", get(skills::load_skill).delete(skills::delete_skill))
        .route("/v1/skills/{id}/needs", get(skills::check_skill))
        .route("/v1/skills/{id}/files/{*path}", get(skills::read_skill_file))
        .route("/v1/skills/{id}/versions", get(skills::list_versions))
        .route("/v1/skills/{id}/versions/{digest}", put(skills::use_version))
        .route("/v1/sessions", get(sessions::list_sessions).post(sessions::new_session))
        .route("/v1/sessions/{id}", delete(sessions::delete_session))
        .route("/v1/sessions/{id}/files", get(sessions::list_files))
        .route(
            "/v1/sessions/{id}/files/{*path}",
            get(sessions::get_file).put(sessions::put_file).delete(sessions::delete_file),
        )
        .route("/v1/runs", post(runs::start_run))
        .route("/v1/runs/{id}", get(runs::get_run).delete(runs::cancel_run))
        .route("/v1/runs/{id}/events", get(runs::follow_run))
        .route("/v1/approvals", get(approvals::list_requests))
        .route("/v1/approvals/{request_id}", get(approvals::get_request).post(approvals::answer_request))
        .route(
            "/v1/grants",
            get(approvals::list_grants).post(approvals::add_grant).delete(approvals::revoke_grants),
        )
        .route("/v1/secrets", get(tenant::list_secrets))
        .route("/v1/secrets/{name}", put(tenant::set_secret).delete(tenant::remove_secret))
        .route("/v1/policy", get(tenant::get_policy).put(tenant::set_policy))
        .route("/v1/audit", get(tenant::list_events))
        .route("/v1/audit/verification", get(tenant::verify_events))
        .route("/v1/tools", get(tools::list_tools))
        .route("/v1/tools/{name}", post(tools::call_tool))
        .route("/mcp", any(mcp::mcp))
        .route("/metrics", get(metrics::metrics))
        .route("/healthz", get(metrics::health))
        .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())))
        .layer(axum::middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app)
}
