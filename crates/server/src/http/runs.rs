//! `/v1/runs`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillcell::internal::{Caller, News, Run, RunFilter, RunSummary};
use skillcell::{RunResult, RunStatus};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::admission::Admission;
use super::body::Given;
use super::fault::{Reply, wrong};
use super::paging::{Paging, foreign_cursor, list};

list!(Runs, runs: RunSummary);

const WAIT_SECONDS: f64 = skillcell::internal::WAIT.as_secs_f64();
const MAX_WAIT_SECONDS: f64 = 3600.0;

/// Either `skill_name` and `script_name`, or `command`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "the library reads these, as it does for the tools")]
pub(super) struct NewRun {
    skill_name: Option<String>,
    /// Its path in the skill, or `/workspace/PATH`.
    script_name: Option<String>,
    args: Option<Vec<String>>,
    /// A line for Bash.
    command: Option<String>,
    stdin: Option<String>,
    work_dir: Option<String>,
    /// Extra ones, for this session.
    packages: Option<Vec<String>>,
    timeout_seconds: Option<u32>,
    /// Run it in the cell of its session and skill, where processes and `/tmp` last for later runs with this.
    keep: Option<bool>,
    /// Without one, the run gets a new session.
    session_id: Option<String>,
    /// How long to wait before the reply is `running`; 45 by default.
    #[schema(minimum = 0)]
    wait_seconds: Option<f64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Waiting {
    /// How long to wait for news; 0 by default, and at most 3,600.
    #[param(minimum = 0)]
    wait_seconds: Option<f64>,
}

impl Waiting {
    pub fn span(&self) -> Reply<Duration> {
        span(self.wait_seconds.or(Some(0.0)))
    }
}

fn deadline(seconds: Option<f64>) -> Reply<Instant> {
    Ok(Instant::now() + span(seconds)?)
}

fn span(seconds: Option<f64>) -> Reply<Duration> {
    let seconds = seconds
        .filter(|seconds| *seconds >= 0.0)
        .ok_or_else(|| wrong("`wait_seconds` must be a number, 0 or more."))?;
    Ok(Duration::from_secs_f64(seconds.min(MAX_WAIT_SECONDS)))
}

async fn result(run: Run, deadline: Instant) -> Reply<Json<RunResult>> {
    let mut result = run.until(deadline).await?;
    if result.status == RunStatus::Running {
        result.hint = Some(format!("Ask again with `GET /v1/runs/{}`.", result.run_id));
    }
    Ok(Json(result))
}

/// Run a script or a command
///
/// The run goes on if the client disconnects.
#[utoipa::path(post, path = "/v1/runs", request_body = NewRun, responses((status = 200, body = RunResult)),
    params(("Idempotency-Key" = Option<String>, Header, description = "Once a run with this key has started, the same request returns that run")))]
pub(super) async fn start_run(
    Extension(caller): Extension<Caller>,
    Extension(admission): Extension<Arc<Admission>>,
    headers: HeaderMap,
    Given(mut arguments): Given<Map<String, Value>>,
) -> Reply<Json<RunResult>> {
    let given = arguments.remove("wait_seconds").filter(|seconds| !seconds.is_null());
    let deadline = deadline(given.map_or(Some(WAIT_SECONDS), |seconds| seconds.as_f64()))?;
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty()).map(hex::encode);
    let run = caller.start_run(arguments, key).await?;
    admission.release();
    result(run, deadline).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Another user's need the role `admin`.
    user: Option<String>,
    /// Its name.
    skill: Option<String>,
    /// As in a result, or `error`.
    status: Option<String>,
    session_id: Option<String>,
}

/// List runs, the latest first
///
/// A user gets their own, and an admin the whole tenant's.
#[utoipa::path(get, path = "/v1/runs", params(Filter, Paging), responses((status = 200, body = Runs)))]
pub(super) async fn list_runs(
    Extension(caller): Extension<Caller>,
    Query(Filter { user, skill, status, session_id }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Reply<Json<Runs>> {
    if let Some(status) = status.as_deref().filter(|status| *status != "error") {
        RunStatus::deserialize(json!(status))
            .map_err(|cause| wrong(format!("The `status` is not valid: {:.300}.", cause.to_string())))?;
    }
    let before = paging.cursor.as_deref().map(str::parse).transpose().map_err(|_| foreign_cursor())?;
    let filter = RunFilter { user, skill, status, session_id };
    let (runs, next) = caller.runs(filter, before.unwrap_or(i64::MAX), paging.limit()).await?;
    Ok(Runs::page((runs, next.map(|next| next.to_string()))))
}

/// A run's result so far
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path), Waiting), responses((status = 200, body = RunResult)))]
pub(super) async fn get_run(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(waiting): Query<Waiting>,
) -> Reply<Json<RunResult>> {
    result(caller.run(&id).await?, Instant::now() + waiting.span()?).await
}

/// Cancel a run
#[utoipa::path(delete, path = "/v1/runs/{id}", params(("id" = String, Path)), responses((status = 200, body = RunResult)))]
pub(super) async fn cancel_run(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Json<RunResult>> {
    let run = caller.run(&id).await?;
    run.cancel();
    result(run, deadline(Some(WAIT_SECONDS))?).await
}

/// Follow a run's output
///
/// The events are `stdout` and `stderr` with `{"text"}`, `skipped` with `{"bytes"}` if the client fell over
/// 256 KiB behind, and last `result` or `error`.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, body = String, content_type = "text/event-stream")))]
pub(super) async fn follow_run(
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Reply<Response> {
    let events = futures_util::stream::unfold(Some((caller.run(&id).await?, 0)), async |state| {
        let (mut run, mut seen) = state?;
        let (name, data, is_last) = match run.next(&mut seen).await {
            News::Output(stream, text) => (stream, json!({ "text": text }), false),
            News::Skipped(bytes) => ("skipped", json!({ "bytes": bytes }), false),
            News::Ended(outcome) => (*outcome).map_or_else(
                |error| ("error", json!({ "error": error }), true),
                |result| ("result", json!(result), true),
            ),
        };
        Some((Event::default().event(name).json_data(data), (!is_last).then_some((run, seen))))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
