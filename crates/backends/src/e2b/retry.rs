//! Sends a request again where E2B's own SDK would.

use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use skillcell_sandbox::Error;
use tokio::time::{Instant, sleep};

use super::unanswered;

const MAX_RETRIES: u32 = 6;
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The request must do no harm if it is carried out twice. The last answer is returned, whatever its status.
pub(super) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let deadline = Instant::now() + MAX_WAIT;
    for attempt in 0..MAX_RETRIES {
        let Some(copy) = request.try_clone() else { break };
        let response = copy.send().await.map_err(|error| unanswered(&error))?;
        match pause_after(&response, attempt) {
            Some(pause) if Instant::now() + pause < deadline => sleep(pause).await,
            _ => return Ok(response),
        }
    }
    request.send().await.map_err(|error| unanswered(&error))
}

/// `None` if the answer is final.
fn pause_after(response: &Response, attempt: u32) -> Option<Duration> {
    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.trim());
    let passes = header("Should-Retry")
        .map_or(matches!(response.status().as_u16(), 429 | 502..=504), |word| {
            word.eq_ignore_ascii_case("true")
        });
    let asked = header("Retry-After").and_then(|seconds| seconds.parse::<u32>().ok());
    passes.then(|| {
        asked.map_or(Duration::from_millis(100 << attempt), |seconds| Duration::from_secs(seconds.into()))
    })
}
