//! `/metrics` and `/healthz`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde::Serialize;
use skillcell::internal::Operator;
use skillcell::{Error, ErrorCode, RunResult};
use utoipa::ToSchema;

use super::App;
use super::fault::{Fault, Reply};

type Counters = Family<[(&'static str, String); 2], Counter>;

/// The counters and histograms that `/metrics` shows.
pub(super) struct Metrics {
    registry: Registry,
    requests: Counters,
    request_seconds: Histogram,
    runs: Counters,
    run_seconds: Histogram,
    going: Gauge,
    pending: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let [request_seconds, run_seconds] =
            [(); 2].map(|()| Histogram::new(exponential_buckets(0.005, 2.5, 14)));
        let (requests, runs, going) = (Counters::default(), Counters::default(), Gauge::default());
        let mut registry = Registry::with_prefix("skillcell");
        registry.register("requests", "Requests by route and status", requests.clone());
        registry.register("request_seconds", "The time to a reply's head", request_seconds.clone());
        registry.register("runs", "Ended runs by tenant and status", runs.clone());
        registry.register("run_seconds", "How long scripts ran", run_seconds.clone());
        registry.register("runs_going", "Runs that are going or waiting", going.clone());
        let pending = Gauge::default();
        registry.register("pending_requests", "Requests that wait for a person", pending.clone());
        Self { registry, requests, request_seconds, runs, run_seconds, going, pending }
    }

    pub fn request(&self, route: &str, status: u16, time: Duration) {
        self.requests.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
        self.request_seconds.observe(time.as_secs_f64());
    }

    pub fn run(&self, tenant: &str, outcome: &skillcell::Result<RunResult>) {
        let result = outcome.as_ref().ok();
        let status = result
            .and_then(|result| serde_json::json!(result.status).as_str().map(String::from))
            .unwrap_or("error".into());
        let duration_ms = result.and_then(|result| result.duration_ms);
        tracing::info!(tenant, status, duration_ms, run_id = result.map(|result| &*result.run_id), "run");
        self.runs.get_or_create(&[("tenant", tenant.into()), ("status", status)]).inc();
        if let Some(time) = duration_ms {
            self.run_seconds.observe(time as f64 / 1000.0);
        }
    }
}

/// Metrics for Prometheus
///
/// Needs the role `operator`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(State(app): State<Arc<App>>, _: Extension<Operator>) -> Reply<impl IntoResponse> {
    app.metrics.going.set(app.service.runs_going() as i64);
    // The other figures matter most while the store is away, so this one then keeps its last value.
    if let Ok(Ok(count)) = tokio::time::timeout(Duration::from_secs(3), app.service.pending_requests()).await
    {
        app.metrics.pending.set(count);
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, &app.metrics.registry);
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Health {
    status: &'static str,
}

/// Whether the server and its store answer
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
pub(super) async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, (StatusCode, Fault)> {
    let down = Error::new(
        ErrorCode::StorageFailed,
        "The store does not answer.",
        "Check the database, or the state folder's disk.",
    );
    app.service
        .is_healthy()
        .await
        .then_some(Json(Health { status: "ok" }))
        .ok_or((StatusCode::SERVICE_UNAVAILABLE, down.into()))
}
