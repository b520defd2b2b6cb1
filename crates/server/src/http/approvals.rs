//! `/v1/approvals` and `/v1/grants`.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use skillcell::internal::Caller;
use skillcell::{Access, Answer, ApprovalRequest, Grant, PendingRequest};
use utoipa::{IntoParams, ToSchema};

use super::body::Given;
use super::fault::{Reply, wrong};
use super::paging::{Paging, foreign_cursor, list};

list!(Requests, pending: PendingRequest);
list!(Grants, grants: Grant);

/// List the tenant's pending requests
///
/// Needs the role `approve`.
#[utoipa::path(get, path = "/v1/approvals", params(Paging), responses((status = 200, body = Requests)))]
pub(super) async fn list_requests(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Requests>> {
    let after = String::from_utf8_lossy(&paging.after()?.unwrap_or_default()).into_owned();
    let (pending, next) = caller.as_approver()?.pending_requests(after, paging.limit()).await?;
    Ok(Requests::page((pending, next.map(hex::encode))))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Question {
    #[serde(flatten)]
    pending: PendingRequest,
    /// All of it as text for a person.
    question: String,
}

/// One pending request
///
/// Needs the role `approve`.
#[utoipa::path(get, path = "/v1/approvals/{request_id}", params(("request_id" = String, Path)), responses((status = 200, body = Question)))]
pub(super) async fn get_request(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<Question>> {
    let pending = caller.runtime().pending_request(&id).await?;
    Ok(Json(Question { question: pending.request.question(), pending }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    approve: bool,
    /// `always` by default.
    scope: Option<Scope>,
    /// For the audit trail.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Once,
    Always,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Decided {
    approved: bool,
    request: ApprovalRequest,
}

/// Answer a pending request
///
/// The run is not started: its caller asks again. Needs the role `approve`.
#[utoipa::path(post, path = "/v1/approvals/{request_id}", params(("request_id" = String, Path)), request_body = Decision, responses((status = 200, body = Decided)))]
pub(super) async fn answer_request(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    decision: Reply<Given<Decision>>,
) -> Reply<Json<Decided>> {
    let approver = caller.as_approver()?;
    let Decision { approve, scope, reason } = decision?.0;
    let answer = match scope {
        _ if !approve => Answer::Deny(reason.unwrap_or("No reason was given.".into())),
        Some(Scope::Once) => Answer::Once(reason.unwrap_or_default()),
        Some(Scope::Always) | None => Answer::Always(reason.unwrap_or_default()),
    };
    let request = approver.answer_request(&id, answer).await?;
    Ok(Json(Decided { approved: approve, request }))
}

/// List the tenant's grants
///
/// Needs the role `approve`.
#[utoipa::path(get, path = "/v1/grants", params(Paging), responses((status = 200, body = Grants)))]
pub(super) async fn list_grants(
    Extension(caller): Extension<Caller>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Grants>> {
    let after =
        paging.after()?.map(|key| serde_json::from_slice(&key)).transpose().map_err(|_| foreign_cursor())?;
    let (grants, next) = caller.as_approver()?.grants(after.unwrap_or_default(), paging.limit()).await?;
    Ok(Grants::page((grants, next.map(|key| hex::encode(serde_json::json!(key).to_string())))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGrant {
    /// Its id or name.
    skill: String,
    /// Public ones only.
    #[serde(default)]
    hosts: Vec<String>,
    #[serde(default)]
    secrets: Vec<String>,
}

/// Approve a skill as it is now, or add to its grant
///
/// Needs the role `approve`.
#[utoipa::path(post, path = "/v1/grants", request_body = NewGrant, responses((status = 200, body = Decided)))]
pub(super) async fn add_grant(
    Extension(caller): Extension<Caller>,
    grant: Reply<Given<NewGrant>>,
) -> Reply<Json<Decided>> {
    let approver = caller.as_approver()?;
    let NewGrant { skill, hosts, secrets } = grant?.0;
    let access =
        secrets.into_iter().fold(hosts.into_iter().fold(Access::default(), Access::host), Access::secret);
    Ok(Json(Decided { approved: true, request: approver.grant(&skill, access).await? }))
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Revoking {
    /// Its id or name.
    skill: Option<String>,
    /// In place of `skill`: those for commands with no skill.
    #[serde(default)]
    no_skill: bool,
}

/// Revoke a skill's grants and pending requests
///
/// Needs the role `approve`.
#[utoipa::path(delete, path = "/v1/grants", params(Revoking), responses((status = 200, body = Grants)))]
pub(super) async fn revoke_grants(
    Extension(caller): Extension<Caller>,
    Query(revoking): Query<Revoking>,
) -> Reply<Json<Grants>> {
    if revoking.skill.is_some() == revoking.no_skill {
        return Err(wrong("Give either `skill` or `no_skill=true`."));
    }
    Ok(Grants::page((caller.as_approver()?.revoke(revoking.skill.as_deref()).await?, None)))
}
