//! Any service that speaks E2B's API. The service keeps the lease, and pauses a reusable sandbox when that ends.

mod envd;
mod retry;

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillcell_sandbox::Error;

use self::envd::Envd;
use crate::{Attached, E2bSettings, Engine, Fault, Labels, Listed, Order, State, causes};

const DOMAIN: &str = "e2b.app";
/// Until the first renewal.
const FIRST_LEASE_SECONDS: u64 = 60;
/// The service takes no shorter time for keeping a paused sandbox.
const MIN_RETENTION_SECONDS: u32 = 3600;
const PATIENCE: Duration = Duration::from_secs(90);

/// The engine that gets each sandbox from an E2B service.
pub struct E2b {
    settings: E2bSettings,
    key: Option<String>,
    client: OnceLock<Client>,
}

/// A sandbox as the service describes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sandbox {
    #[serde(rename = "sandboxID")]
    id: String,
    envd_access_token: Option<String>,
    traffic_access_token: Option<String>,
    domain: Option<String>,
    state: Option<String>,
    started_at: Option<String>,
    end_at: Option<String>,
    metadata: Option<Labels>,
}

fn unanswered(error: &reqwest::Error) -> Error {
    Error::new(
        format!("the E2B service does not answer: {}", causes(error)),
        "Check the network, and [e2b] in skillcell.toml.",
    )
}

/// Only "not found" and "gone" say that a sandbox is no more.
async fn checked(response: Response) -> Result<Response, Fault> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::NOT_FOUND | StatusCode::GONE => Err(Fault::Gone),
        _ => Err(refusal(response).await.into()),
    }
}

async fn refusal(response: Response) -> Error {
    let fix = match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Check E2B_API_KEY.",
        StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => {
            "Check [e2b] in skillcell.toml, and that its template exists."
        }
        StatusCode::TOO_MANY_REQUESTS => {
            "Your plan's limit on sandboxes or calls is reached. Run fewer at once, or raise it."
        }
        _ => "Run it again later.",
    };
    let (status, body) = (response.status(), response.text().await.unwrap_or_default());
    let message =
        serde_json::from_str::<Value>(&body).ok().and_then(|body| body["message"].as_str().map(String::from));
    let message: String = message.unwrap_or(body).chars().filter(|c| !c.is_control()).take(300).collect();
    Error::new(format!("the E2B service answered {status}: {message}"), fix)
}

async fn parsed<T: DeserializeOwned>(response: Response) -> Result<T, Error> {
    if !response.status().is_success() {
        return Err(refusal(response).await);
    }
    serde_json::from_slice(&response.bytes().await.map_err(|error| unanswered(&error))?).map_err(|cause| {
        Error::new(format!("the answer is not E2B's: {cause}"), "Check `api_url` under [e2b].")
    })
}

impl E2b {
    /// What the settings leave open comes from the variables of E2B's own SDKs.
    pub fn new(mut settings: E2bSettings, variable: impl Fn(&str) -> Option<String>) -> Self {
        settings.domain = settings.domain.or_else(|| variable("E2B_DOMAIN"));
        settings.api_url = settings.api_url.or_else(|| variable("E2B_API_URL"));
        settings.gateway_url = settings.gateway_url.or_else(|| variable("E2B_SANDBOX_URL"));
        Self { settings, key: variable("E2B_API_KEY"), client: OnceLock::new() }
    }

    fn domain(&self) -> &str {
        self.settings.domain.as_deref().unwrap_or(DOMAIN)
    }

    fn client(&self) -> Result<&Client, Error> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        // A redirect would take the key along.
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(15))
            .build();
        client.map(|client| self.client.get_or_init(|| client)).map_err(|error| unanswered(&error))
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        let key = self
            .key
            .as_ref()
            .ok_or_else(|| Error::new("there is no key for the E2B service", "Set E2B_API_KEY."))?;
        let base = self.settings.api_url.clone().unwrap_or_else(|| format!("https://api.{}", self.domain()));
        Ok(self
            .client()?
            .request(method, format!("{}{path}", base.trim_end_matches('/')))
            .header("X-API-Key", key.trim())
            .timeout(PATIENCE))
    }

    /// With a key by which the service knows a second try from a new request.
    async fn post(&self, path: &str, body: &Value) -> Result<Response, Error> {
        let request = self
            .request(Method::POST, path)?
            .header("Content-Type", "application/json")
            .header("Idempotency-Key", uuid::Uuid::new_v4().to_string())
            .body(body.to_string());
        retry::send(request).await
    }

    /// Older services lack these routes under `/v2`.
    async fn post_to_either(&self, path: &str, body: &Value) -> Result<Response, Error> {
        let response = self.post(&format!("/v2{path}"), body).await?;
        let is_unknown = matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED);
        if is_unknown { self.post(path, body).await } else { Ok(response) }
    }

    fn state(&self, sandbox: &Sandbox) -> State {
        let seconds_since = |time: &Option<String>| {
            let time = time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
            time.map_or(0, |time| Timestamp::now().as_second() - time.as_second())
        };
        let (age, unused) = (seconds_since(&sandbox.started_at), seconds_since(&sandbox.end_at));
        match sandbox.state.as_deref() {
            Some("paused") if unused > i64::from(self.settings.paused_seconds) => State::Ended,
            Some("paused") => State::Paused,
            // So every run has at least half of the service's limit. A pause starts the count anew.
            _ if age > i64::from(self.settings.lifetime_seconds / 2) => State::Retiring,
            _ => State::Running,
        }
    }
}

#[async_trait]
impl Engine for E2b {
    fn name(&self) -> &'static str {
        "e2b"
    }

    async fn image(&self) -> Result<String, Error> {
        Ok(format!("{:?}", (&self.settings.api_url, self.domain(), &self.settings.template)))
    }

    async fn create(&self, order: &Order) -> Result<String, Error> {
        let body = json!({
            "templateID": self.settings.template, "metadata": order.labels, "timeout": FIRST_LEASE_SECONDS,
            "autoPause": order.is_reused && self.settings.paused_seconds > 0, "secure": true, "allow_internet_access": false,
            "pausedRetentionSeconds": self.settings.paused_seconds.max(MIN_RETENTION_SECONDS),
        });
        let sandbox: Sandbox = parsed(self.post_to_either("/sandboxes", &body).await?).await?;
        Ok(sandbox.id)
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Listed>, Error> {
        let metadata =
            labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
        let (mut listed, mut next) = (Vec::new(), None::<String>);
        loop {
            let request = self
                .request(Method::GET, "/v2/sandboxes")?
                .query(&[("metadata", Some(&metadata)), ("nextToken", next.as_ref())]);
            let response = retry::send(request).await?;
            let token = response.headers().get("X-Next-Token").and_then(|token| token.to_str().ok());
            next =
                token.filter(|token| !token.is_empty() && next.as_deref() != Some(token)).map(String::from);
            // A service that ignored the filter would have us use and remove other people's sandboxes.
            let is_ours = |sandbox: &Sandbox| {
                labels.iter().all(|(name, value)| {
                    sandbox.metadata.as_ref().is_some_and(|metadata| metadata.get(name) == Some(value))
                })
            };
            let page = parsed::<Vec<Sandbox>>(response).await?.into_iter().filter(is_ours);
            listed.extend(page.map(|sandbox| Listed { state: self.state(&sandbox), id: sandbox.id }));
            if next.is_none() {
                return Ok(listed);
            }
        }
    }

    async fn attach(&self, id: &str) -> Result<Attached, Fault> {
        let connected = self
            .post_to_either(&format!("/sandboxes/{id}/connect"), &json!({"timeout": FIRST_LEASE_SECONDS}))
            .await?;
        // It is being removed, or cannot be resumed. Left in place, it would stop each of the session's runs.
        if connected.status() == StatusCode::CONFLICT {
            _ = self.remove(id).await;
            return Err(Fault::Gone);
        }
        let sandbox: Sandbox = parsed(checked(connected).await?).await?;
        Envd::new(self.client()?, &sandbox, self.domain(), self.settings.gateway_url.as_deref())?
            .start()
            .await
    }

    async fn renew(&self, id: &str, lease: Duration) {
        _ = self.post(&format!("/sandboxes/{id}/timeout"), &json!({"timeout": lease.as_secs()})).await;
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        let response = retry::send(self.request(Method::DELETE, &format!("/sandboxes/{id}"))?).await?;
        if let Err(Fault::Passing(error)) = checked(response).await { Err(error) } else { Ok(()) }
    }
}
