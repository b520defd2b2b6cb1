//! Starts the guest through the daemon in an E2B sandbox, which speaks the Connect protocol.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use skillcell_sandbox::Error;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::{PATIENCE, Sandbox, checked, retry, unanswered};
use crate::engine::PROGRAM;
use crate::{Attached, Far, Fault, causes, numbered};

const PORT: &str = "49983";
const MAX_FRAME_BYTES: usize = 16 << 20;

/// A client of the daemon in one E2B sandbox.
pub(super) struct Envd {
    client: Client,
    url: String,
    headers: HeaderMap,
}

impl Envd {
    /// Some gateways route on the `E2b-Sandbox-*` headers, and others on the host's name.
    pub fn new(
        client: &Client,
        sandbox: &Sandbox,
        domain: &str,
        gateway: Option<&str>,
    ) -> Result<Self, Error> {
        let host = format!(
            "{PORT}-{}.{}",
            sandbox.id,
            sandbox.domain.as_deref().filter(|own| !own.is_empty()).unwrap_or(domain)
        );
        // Without a user, the process would be root's.
        let user = format!("Basic {}", BASE64_STANDARD.encode("user:"));
        let headers = [
            ("authorization", Some(&*user)),
            ("connect-protocol-version", Some("1")),
            ("e2b-sandbox-id", Some(&sandbox.id)),
            ("e2b-sandbox-port", Some(PORT)),
            ("e2b-traffic-access-token", sandbox.traffic_access_token.as_deref()),
            ("host", gateway.map(|_| &*host)),
            ("x-access-token", sandbox.envd_access_token.as_deref()),
        ];
        let headers = headers.into_iter().filter_map(|(name, value)| {
            Some(value?.parse().map(|value| (HeaderName::from_static(name), value)))
        });
        let headers = headers
            .collect::<Result<_, _>>()
            .map_err(|_| Error::new("the answer is not E2B's", "Check `api_url` under [e2b]."))?;
        let url =
            gateway.map_or_else(|| format!("https://{host}"), |gateway| gateway.trim_end_matches('/').into());
        Ok(Self { client: client.clone(), url, headers })
    }

    fn request(&self, method: &str, kind: &str, body: Vec<u8>) -> RequestBuilder {
        let request = self.client.post(format!("{}/process.Process/{method}", self.url));
        request.headers(self.headers.clone()).header("Content-Type", kind).body(body)
    }

    async fn call(&self, method: &str, body: Value) -> Result<(), Fault> {
        let request = self.request(method, "application/json", body.to_string().into()).timeout(PATIENCE);
        _ = checked(retry::send(request).await?).await?.bytes().await;
        Ok(())
    }

    pub async fn start(self) -> Result<Attached, Fault> {
        // With systemd, `/tmp` can be a part of the sandbox's memory.
        let process = json!({"cmd": PROGRAM, "args": ["guest", "--numbered"], "cwd": "/", "envs": {"TMPDIR": "/var/tmp"}});
        let message = json!({"process": process, "stdin": true}).to_string();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        let started = async {
            let response = self
                .request("Start", "application/connect+json", frame)
                .send()
                .await
                .map_err(|error| unanswered(&error))?;
            let mut events = Events { response: checked(response).await?, unread: Vec::new() };
            let first = events.next().await.map_err(|said| {
                Error::new(
                    format!("{PROGRAM} did not start in the sandbox: {said}"),
                    "Make the template from skillcell's image.",
                )
            })?;
            Ok::<_, Fault>((events, json!({"pid": first["start"]["pid"]})))
        };
        let late = |_| Error::new("the sandbox does not answer", "Run it again later.");
        let (events, process) = tokio::time::timeout(PATIENCE, started).await.map_err(late)??;

        let (attached, far) = Attached::pair();
        tokio::spawn(self.relay(events, process, far));
        Ok(attached)
    }

    /// Carries the guest's streams until either side ends, and then says why.
    async fn relay(self, mut events: Events, process: Value, far: Far) -> Result<(), Fault> {
        let Far { mut input, mut output, complain } = far;
        let mut said = Vec::new();
        let read = async {
            loop {
                let event = events.next().await?;
                let bytes = |stream| {
                    BASE64_STANDARD
                        .decode(event["data"][stream].as_str().unwrap_or_default())
                        .unwrap_or_default()
                };
                said.extend(bytes("stderr").iter().take(4096 - said.len()));
                output.write_all(&bytes("stdout")).await.map_err(|_| String::new())?;
            }
        };
        // One call at a time keeps the order.
        let write = async {
            for number in 0.. {
                let Ok(bytes @ [_, ..]) = input.fill_buf().await else { break };
                let (length, piece) = (bytes.len(), BASE64_STANDARD.encode(numbered::piece(number, bytes)));
                let body = json!({"process": process, "input": {"stdin": piece}});
                match self.call("SendInput", body).await {
                    Ok(()) => input.consume(length),
                    Err(Fault::Passing(error)) => return Err(error.cause),
                    // The process has ended, and its last events say why.
                    Err(Fault::Gone) => std::future::pending().await,
                }
            }
            Ok(())
        };
        let ended: Result<(), String> = tokio::select! {
            ended = read => ended,
            ended = write => ended,
        };
        drop(output);
        _ = complain.send(
            format!("{} {}", String::from_utf8_lossy(&said), ended.err().unwrap_or_default()).trim().into(),
        );
        self.call("CloseStdin", json!({ "process": process })).await
    }
}

fn broken(error: &reqwest::Error) -> String {
    format!(
        "{}; the service ends a sandbox at your plan's limit, which is an hour on the base tier",
        causes(error)
    )
}

/// The stream in which the daemon reports a process's output and its end. Each frame is a byte of flags, a length,
/// and JSON.
struct Events {
    response: Response,
    unread: Vec<u8>,
}

impl Events {
    /// The error is why there are no more.
    async fn next(&mut self) -> Result<Value, String> {
        loop {
            if let Some((&[flags, a, b, c, d], rest)) = self.unread.split_first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if length > MAX_FRAME_BYTES {
                    return Err("the answer is not E2B's".into());
                }
                if let Some(json) = rest.get(..length) {
                    let mut message: Value =
                        serde_json::from_slice(json).map_err(|cause| cause.to_string())?;
                    self.unread.drain(..5 + length);
                    // The last frame can hold an error, though the status was 200.
                    let is_last = flags & 2 != 0;
                    let event = message.get_mut("event").map(Value::take).unwrap_or_default();
                    return if is_last {
                        Err(message["error"]["message"].as_str().unwrap_or_default().into())
                    } else {
                        Ok(event)
                    };
                }
            }
            self.unread.extend(
                self.response.chunk().await.map_err(|error| broken(&error))?.ok_or_else(String::new)?,
            );
        }
    }
}
