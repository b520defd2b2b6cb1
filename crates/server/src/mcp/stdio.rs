//! JSON-RPC in lines on standard input and output. Unlike `rmcp`'s own transport, it answers a line that it
//! cannot read, with an example of one that it can.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillcell::internal::count_json_values;
use tokio::sync::mpsc;

const MAX_LINE_BYTES: usize = 16 << 20;
/// How far from either end of an unreadable line its id is looked for.
const EDGE_BYTES: usize = 200;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const EXAMPLE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search_skills","arguments":{"query":"pdf"}}}"#;

/// MCP's transport over standard input and output.
pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    has_asked: Arc<AtomicBool>,
}

impl Stdio {
    /// `closed` is called when the input ends.
    pub fn start(closed: impl FnOnce() + Send + 'static) -> Self {
        let (sender, incoming) = mpsc::channel(4);
        let has_asked = Arc::new(AtomicBool::new(false));
        let asked = has_asked.clone();
        std::thread::spawn(move || {
            while let Ok(Some(line)) = next_line() {
                let delivered = match read(&line) {
                    // `rmcp` gives up if an answer comes before it has asked anything.
                    Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_))
                        if !asked.load(Ordering::SeqCst) =>
                    {
                        true
                    }
                    Ok(message) => sender.blocking_send(message).is_ok(),
                    Err(complaint) => complaint.is_none_or(|complaint| write(&complaint).is_ok()),
                };
                if !delivered {
                    break;
                }
            }
            closed();
        });
        Self { incoming, has_asked }
    }
}

/// Of a line that is too long, only the start and the end are kept.
fn next_line() -> io::Result<Option<Vec<u8>>> {
    let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
    while stdin.by_ref().take(1 << 20).read_until(b'\n', &mut line)? > 0 && !line.ends_with(b"\n") {
        if line.len() > MAX_LINE_BYTES + EDGE_BYTES {
            line.drain(MAX_LINE_BYTES..line.len() - EDGE_BYTES);
        }
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

/// The error is the answer to send, if the line is owed one.
fn read(line: &[u8]) -> Result<ClientJsonRpcMessage, Option<Value>> {
    let complaint = |id: Value, code: i32, problem: String| {
        Some(
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": format!("{problem}. A valid request: {EXAMPLE}")}}),
        )
    };
    if line.len() > MAX_LINE_BYTES {
        return Err(complaint(
            outer_id(line),
            INVALID_REQUEST,
            "too_large: the message is over 16 MiB".into(),
        ));
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Err(None);
    }
    count_json_values(line).map_err(|error| {
        complaint(
            outer_id(line),
            INVALID_REQUEST,
            format!("too_large: {}", error.message.trim_end_matches('.')),
        )
    })?;
    let value: Value = serde_json::from_slice(line)
        .map_err(|cause| complaint(outer_id(line), PARSE_ERROR, format!("The line is not JSON: {cause}")))?;
    let id = Some(value["id"].clone()).filter(|id| id.is_string() || id.is_number()).unwrap_or_default();
    // Neither a notification nor an answer is ever answered, or two programs could complain at each other for ever.
    let is_notification = value["method"].is_string() && value.get("id").is_none();
    let is_answer =
        value.get("method").is_none() && (value.get("result").is_some() || value.get("error").is_some());
    let message = ClientJsonRpcMessage::deserialize(&value)
        .ok()
        .filter(|message| is_notification || !matches!(message, JsonRpcMessage::Notification(_)));
    match message {
        Some(message) => Ok(message),
        None if is_notification || is_answer => Err(None),
        None => Err(complaint(id, INVALID_REQUEST, "The line is not one JSON-RPC 2.0 request".into())),
    }
}

/// The id of a line that cannot be parsed, if it stands before or after all that is nested. Without it, a
/// client would wait for its answer until it timed out.
fn outer_id(line: &[u8]) -> Value {
    let (start, end) = (&line[..line.len().min(EDGE_BYTES)], &line[line.len().saturating_sub(EDGE_BYTES)..]);
    let (start, end) = (String::from_utf8_lossy(start), String::from_utf8_lossy(end));
    let before =
        start.split("\"params\"").next().map(|head| format!("{}}}", head.trim_end().trim_end_matches(',')));
    let after = end.rsplit_once("},").map(|(_, rest)| format!("{{{rest}"));
    let objects =
        before.into_iter().chain(after).filter_map(|text| serde_json::from_str::<Value>(&text).ok());
    objects.map(|object| object["id"].clone()).find(|id| id.is_string() || id.is_number()).unwrap_or_default()
}

fn write(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    io::stdout().lock().write_all(&line)
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        mut message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        // `rmcp` answers these itself, before any handler of ours.
        if let JsonRpcMessage::Error(answer) = &mut message
            && (answer.error.code == ErrorCode::METHOD_NOT_FOUND
                || answer.error.message.starts_with("invalid parameters"))
        {
            let problem = if answer.error.code == ErrorCode::METHOD_NOT_FOUND {
                "There is no such method: "
            } else {
                ""
            };
            answer.error.message =
                format!("{problem}{:.200}. A valid request: {EXAMPLE}", answer.error.message).into();
        }
        self.has_asked.fetch_or(matches!(message, JsonRpcMessage::Request(_)), Ordering::SeqCst);
        async move { tokio::task::spawn_blocking(move || write(&message)).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
