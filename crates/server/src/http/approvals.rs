//! `/v1/approvals` and `/v1/grants`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use skillcell::internal::Caller;
use skillcell::{
    Access, Answer, ApprovalRequest, Grant, GrantTerms, PendingRequest, RequestStatus, Review, ReviewedFile,
};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::body::Given;
use super::fault::{Reply, wrong};
use super::paging::{Paging, foreign_cursor, list};
use super::runs::Waiting;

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

/// A pending request with its script, and what has changed since the last grant
///
/// Needs the role `approve`.
#[utoipa::path(get, path = "/v1/approvals/{request_id}/review", params(("request_id" = String, Path)), responses((status = 200, body = Review)))]
pub(super) async fn review_request(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<Review>> {
    Ok(Json(caller.runtime().review_request(&id).await?))
}

/// A file of a pending request's skill, as it was when the request was made
///
/// Needs the role `approve`.
#[utoipa::path(get, path = "/v1/approvals/{request_id}/files/{*path}", params(("request_id" = String, Path), ("path" = String, Path)), responses((status = 200, body = ReviewedFile)))]
pub(super) async fn review_file(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
) -> Reply<Json<ReviewedFile>> {
    Ok(Json(caller.runtime().review_file(&id, &path).await?))
}

/// How a request stands
///
/// It is for the user who asked, and for those who may answer.
#[utoipa::path(get, path = "/v1/approvals/{request_id}/answer", params(("request_id" = String, Path), Waiting), responses((status = 200, body = RequestStatus)))]
pub(super) async fn get_answer(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(waiting): Query<Waiting>,
) -> Reply<Json<RequestStatus>> {
    Ok(Json(app.waiting(waiting.span()?, |wait| caller.runtime().wait_for_answer(&id, wait)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Decision {
    approve: bool,
    /// `always` by default.
    scope: Option<Scope>,
    /// For the audit trail, and for whoever asked.
    reason: Option<String>,
    /// With `always`: only for this user, who must be the one who asked. By default it is for all.
    user: Option<String>,
    /// With `always`: only for this long.
    #[schema(minimum = 1)]
    expires_in_seconds: Option<u32>,
    /// With `always`: also give the request's `offer`, which a tenant's never has.
    with_offer: Option<bool>,
}

fn terms(user: Option<String>, seconds: Option<u32>) -> GrantTerms {
    let mut terms = GrantTerms::default();
    if let Some(user) = user {
        terms = terms.user(user);
    }
    if let Some(seconds) = seconds {
        terms = terms.expires_in_seconds(seconds);
    }
    terms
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
    // A lower role hears of that before it hears of any fault in the body.
    caller.as_approver()?;
    let Decision { approve, scope, reason, user, expires_in_seconds, with_offer } = decision?.0;
    let (runtime, reason) = (caller.runtime(), reason.unwrap_or_default());
    let request = if approve {
        let answer = match scope {
            Some(Scope::Once) => Answer::Once(reason),
            _ if with_offer == Some(true) => Answer::AlwaysWithOffer(reason),
            _ => Answer::Always(reason),
        };
        runtime.answer_request_with(&id, answer, terms(user, expires_in_seconds)).await?
    } else {
        runtime.decline_request(&id, &reason).await?
    };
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
    /// Only for this user. By default it is for all.
    user: Option<String>,
    /// Only for this long.
    #[schema(minimum = 1)]
    expires_in_seconds: Option<u32>,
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
    let NewGrant { skill, hosts, secrets, user, expires_in_seconds } = grant?.0;
    let access =
        secrets.into_iter().fold(hosts.into_iter().fold(Access::default(), Access::host), Access::secret);
    Ok(Json(Decided {
        approved: true,
        request: approver.grant(&skill, access, &terms(user, expires_in_seconds)).await?,
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Revoking {
    /// Its id or name.
    skill: Option<String>,
    /// In place of `skill`: those for commands with no skill.
    #[serde(default)]
    no_skill: bool,
    /// Only the grants and requests that are this user's alone.
    user: Option<String>,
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
    Ok(Grants::page((
        caller.as_approver()?.revoke(revoking.skill.as_deref(), revoking.user.as_deref()).await?,
        None,
    )))
}
