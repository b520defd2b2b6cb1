//! `/v1/skills`.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use skillcell::internal::{Caller, Version};
use skillcell::{LoadedSkill, NeedsReport, Page, Skill};
use utoipa::{IntoParams, ToSchema};

use super::body::{Binary, attachment, receive};
use super::fault::Reply;
use super::paging::{Paging, list};

list!(Skills, skills: Skill);
list!(Versions, versions: Version);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
    /// Words of a task. The best matches come first.
    query: Option<String>,
}

/// List or search skills
#[utoipa::path(get, path = "/v1/skills", params(Search, Paging), responses((status = 200, body = Skills)))]
pub(super) async fn list_skills(
    Extension(caller): Extension<Caller>,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Skills>> {
    let catalog = caller.runtime().catalog().await;
    let Some(query) = search.query.filter(|query| !query.trim().is_empty()) else {
        return paging.of(catalog.skills, |skill| skill.id.clone()).map(Skills::page);
    };
    let found = tokio::task::block_in_place(|| catalog.search(&query));
    let (ranked, next) = paging.of(found.into_iter().enumerate(), |(rank, _)| format!("{rank:08}"))?;
    Ok(Skills::page((ranked.into_iter().map(|(_, skill)| skill.clone()).collect(), next)))
}

/// A skill's instructions and files
#[utoipa::path(get, path = "/v1/skills/{id}", params(("id" = String, Path, description = "Its id or name")), responses((status = 200, body = LoadedSkill)))]
pub(super) async fn load_skill(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<LoadedSkill>> {
    Ok(Json(caller.runtime().load_skill(&id).await?))
}

/// What a skill needs, and what is missing
#[utoipa::path(get, path = "/v1/skills/{id}/needs", params(("id" = String, Path)), responses((status = 200, body = NeedsReport)))]
pub(super) async fn check_skill(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<NeedsReport>> {
    Ok(Json(caller.runtime().check_skill(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Reading {
    /// The `next_offset` of the page before.
    offset: Option<u64>,
    /// Download the whole file, text or not.
    raw: Option<bool>,
}

/// One page of a skill's file
#[utoipa::path(get, path = "/v1/skills/{id}/files/{*path}", params(("id" = String, Path), ("path" = String, Path), Reading),
    responses((status = 200, content((Page = "application/json"), (Binary = "application/octet-stream")))))]
pub(super) async fn read_skill_file(
    Extension(caller): Extension<Caller>,
    Path((id, path)): Path<(String, String)>,
    Query(reading): Query<Reading>,
) -> Reply<Response> {
    Ok(match reading.raw {
        Some(true) => attachment(caller.runtime().open_resource(&id, &path).await?, &path),
        _ => Json(caller.runtime().read_resource(&id, &path, reading.offset.unwrap_or_default()).await?)
            .into_response(),
    })
}

#[derive(Serialize, ToSchema)]
pub(super) struct Uploaded {
    #[serde(flatten)]
    skill: Skill,
    digest: String,
}

/// Upload a skill, or a new version of it
///
/// The body is a zip or tar.gz with one skill. Needs the role `approve`.
#[utoipa::path(post, path = "/v1/skills", request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 201, body = Uploaded)))]
pub(super) async fn upload_skill(
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Reply<(StatusCode, Json<Uploaded>)> {
    let approver = caller.as_approver()?;
    let archive = receive(&caller, body, skillcell_format::MAX_SKILL_BYTES).await?;
    let (skill, version) = approver.upload_skill(archive).await?;
    Ok((StatusCode::CREATED, Json(Uploaded { skill, digest: version.digest })))
}

/// Delete an uploaded skill, with its versions and grants
///
/// Needs the role `approve`.
#[utoipa::path(delete, path = "/v1/skills/{id}", params(("id" = String, Path)), responses((status = 204)))]
pub(super) async fn delete_skill(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<StatusCode> {
    Ok(caller.as_approver()?.delete_skill(&id).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// An uploaded skill's versions, the one in use first
#[utoipa::path(get, path = "/v1/skills/{id}/versions", params(("id" = String, Path), Paging), responses((status = 200, body = Versions)))]
pub(super) async fn list_versions(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Versions>> {
    let oldest_first = caller.versions(&id).await?.into_iter().rev().enumerate();
    let (numbered, next) = paging.of(oldest_first, |(number, _)| format!("{:020}", usize::MAX - number))?;
    Ok(Versions::page((numbered.into_iter().map(|(_, version)| version).collect(), next)))
}

/// Use an earlier version again
///
/// Needs the role `approve`.
#[utoipa::path(put, path = "/v1/skills/{id}/versions/{digest}", params(("id" = String, Path), ("digest" = String, Path)), responses((status = 200, body = Version)))]
pub(super) async fn use_version(
    Extension(caller): Extension<Caller>,
    Path((id, digest)): Path<(String, String)>,
) -> Reply<Json<Version>> {
    Ok(Json(caller.as_approver()?.use_version(&id, &digest).await?))
}
