//! `/v1/secrets`, `/v1/policy`, `/v1/usage` and `/v1/audit`.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillcell::internal::{Caller, TenantPolicy, Usage};
use skillcell::{AuditEvent, AuditEventKind, AuditFilter, AuditVerification, Secret, SecretInfo};
use utoipa::{IntoParams, ToSchema};

use super::body::Given;
use super::fault::{Reply, wrong};
use super::paging::{Paging, foreign_cursor, list};

list!(Secrets, secrets: SecretInfo);
list!(Events, events: AuditEvent);

/// List the tenant's secrets and the user's, without their values
#[utoipa::path(get, path = "/v1/secrets", params(Paging), responses((status = 200, body = Secrets)))]
pub(super) async fn list_secrets(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Secrets>> {
    paging
        .of(caller.runtime().secrets().await?, |secret| {
            json!([secret.name, secret.skill_name, secret.user]).to_string()
        })
        .map(Secrets::page)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSecret {
    value: String,
    /// Keeps the value for skills of this name.
    skill: Option<String>,
    /// The hosts to bind it to. Without this field it keeps those of the value that it replaces.
    hosts: Option<Vec<String>>,
}

/// Store a secret
///
/// An admin's is the tenant's. Anyone else's is their own, and is used in place of the tenant's.
#[utoipa::path(put, path = "/v1/secrets/{name}", params(("name" = String, Path)), request_body = NewSecret, responses((status = 200, body = SecretInfo)))]
pub(super) async fn set_secret(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Given(given): Given<Map<String, Value>>,
) -> Reply<Json<SecretInfo>> {
    // The parser's own message could quote the value.
    let new = NewSecret::deserialize(Value::from(given)).map_err(|_| {
        wrong("The body takes the text `value`, and optionally `skill` and a list of `hosts`.")
    })?;
    let mut secret = Secret::new(name, new.value);
    if let Some(skill) = new.skill {
        secret = secret.skill(skill);
    }
    if let Some(hosts) = new.hosts {
        secret = hosts.into_iter().fold(secret.unbound(), Secret::host);
    }
    Ok(Json(caller.runtime().set_secret(secret).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Owner {
    /// The skill that it is kept for.
    skill: Option<String>,
}

/// Remove a secret
#[utoipa::path(delete, path = "/v1/secrets/{name}", params(("name" = String, Path), Owner), responses((status = 204)))]
pub(super) async fn remove_secret(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Query(owner): Query<Owner>,
) -> Reply<StatusCode> {
    Ok(caller.runtime().remove_secret(&name, owner.skill.as_deref()).await.map(|_| StatusCode::NO_CONTENT)?)
}

/// The tenant's use of its quotas
#[utoipa::path(get, path = "/v1/usage", responses((status = 200, body = Usage)))]
pub(super) async fn get_usage(Extension(caller): Extension<Caller>) -> Reply<Json<Usage>> {
    Ok(Json(caller.usage().await?))
}

/// The tenant's policy
///
/// Needs the role `admin`.
#[utoipa::path(get, path = "/v1/policy", responses((status = 200, body = TenantPolicy)))]
pub(super) async fn get_policy(Extension(caller): Extension<Caller>) -> Reply<Json<TenantPolicy>> {
    Ok(Json(caller.as_admin()?.policy().await?))
}

/// Change the tenant's policy
///
/// A field that is left out stays as it is. Needs the role `admin`.
#[utoipa::path(put, path = "/v1/policy", request_body = TenantPolicy, responses((status = 200, body = TenantPolicy)))]
pub(super) async fn set_policy(
    Extension(caller): Extension<Caller>,
    policy: Reply<Given<serde_json::Map<String, serde_json::Value>>>,
) -> Reply<Json<TenantPolicy>> {
    let admin = caller.as_admin()?;
    admin.set_policy(policy?.0).await?;
    Ok(Json(admin.policy().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    skill: Option<String>,
    /// What this user did or asked for.
    user: Option<String>,
    run_id: Option<String>,
    #[param(inline)]
    kind: Option<AuditEventKind>,
    status: Option<String>,
    /// In seconds since 1970.
    since: Option<i64>,
}

impl Filter {
    fn narrow(self, mut filter: AuditFilter) -> AuditFilter {
        if let Some(skill) = self.skill {
            filter = filter.skill(skill);
        }
        if let Some(user) = self.user {
            filter = filter.user(user);
        }
        if let Some(run_id) = self.run_id {
            filter = filter.run(run_id);
        }
        if let Some(kind) = self.kind {
            filter = filter.kind(kind);
        }
        if let Some(status) = self.status {
            filter = filter.status(status);
        }
        if let Some(since) = self.since {
            filter = filter.since(since);
        }
        filter
    }
}

/// The tenant's audit trail, the latest first
///
/// Needs the role `admin`.
#[utoipa::path(get, path = "/v1/audit", params(Filter, Paging), responses((status = 200, body = Events)))]
pub(super) async fn list_events(
    Extension(caller): Extension<Caller>,
    Query(given): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Events>> {
    let before = paging.cursor.as_deref().map(str::parse).transpose().map_err(|_| foreign_cursor())?;
    let filter =
        given.narrow(AuditFilter::default().limit(paging.limit() + 1).before(before.unwrap_or(u64::MAX)));
    let (mut events, is_cut) = caller.as_admin()?.audit_events(filter).await?;
    let has_more = is_cut || events.len() > paging.limit() as usize;
    events.truncate(paging.limit() as usize);
    let next = if has_more { events.last().map(|event| event.seq.to_string()) } else { None };
    Ok(Events::page((events, next)))
}

/// Check the tenant's audit trail
///
/// Needs the role `admin`.
#[utoipa::path(get, path = "/v1/audit/verification", responses((status = 200, body = AuditVerification)))]
pub(super) async fn verify_events(Extension(caller): Extension<Caller>) -> Reply<Json<AuditVerification>> {
    Ok(Json(caller.runtime().verify_audit().await?))
}
