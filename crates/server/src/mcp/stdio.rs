//! JSON-RPC in lines on standard input and output. Unlike `rmcp`'s own transport, it answers a line that it
//! cannot read, with an example of one that it can.

use std::io::{self, BufRead, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, JsonRpcMessage, JsonRpcNotification,
    JsonRpcRequest, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillcell::internal::{count_json_values, locked};
use tokio::sync::mpsc;

use super::batch::{self, Unanswered};

const MAX_LINE_BYTES: usize = 16 << 20;
/// How far from either end of an unreadable line its id is looked for.
const EDGE_BYTES: usize = 200;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const EXAMPLE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search_skills","arguments":{"query":"pdf"}}}"#;

/// MCP's transport over standard input and output.
pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    shared: Arc<Shared>,
}

/// What both the reading thread and the sender know.
#[derive(Default)]
struct Shared {
    has_asked: AtomicBool,
    takes_batches: AtomicBool,
    batches: Mutex<Unanswered>,
}

impl Stdio {
    /// `closed` is called when the input ends.
    pub fn start(closed: impl FnOnce() + Send + 'static) -> Self {
        let ((sender, incoming), shared) = (mpsc::channel(4), Arc::new(Shared::default()));
        let own = shared.clone();
        std::thread::spawn(move || {
            while let Ok(Some(line)) = next_line() {
                let Ok(messages) = own.take_in(&line) else { break };
                if messages.into_iter().any(|message| sender.blocking_send(message).is_err()) {
                    break;
                }
            }
            closed();
        });
        Self { incoming, shared }
    }
}

impl Shared {
    /// The messages of a line that `rmcp` is to get. What cannot be read is answered here.
    fn take_in(&self, line: &[u8]) -> io::Result<Vec<ClientJsonRpcMessage>> {
        let is_batch = self.takes_batches.load(Ordering::SeqCst)
            && line.trim_ascii_start().starts_with(b"[")
            && line.len() <= MAX_LINE_BYTES
            && count_json_values(line).is_ok();
        let mut messages = match is_batch.then(|| batch::split(line)) {
            Some(Ok(parts)) => self.open_batch(&parts),
            Some(Err(problem)) => {
                return write(&complaint(Value::Null, INVALID_REQUEST, problem)).map(|()| Vec::new());
            }
            None => match read(line) {
                Ok(message) => vec![message],
                Err(complaint) => return complaint.iter().try_for_each(write).map(|()| Vec::new()),
            },
        };
        messages.retain(|message| self.note(message));
        self.send_complete_batches().map(|()| messages)
    }

    fn open_batch(&self, parts: &[&str]) -> Vec<ClientJsonRpcMessage> {
        let (mut messages, mut awaited, mut complaints) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            match read(part.as_bytes()) {
                Ok(message) => {
                    if let JsonRpcMessage::Request(request) = &message {
                        awaited.push(json!(request.id));
                    }
                    messages.push(message);
                }
                Err(complaint) => complaints.extend(complaint),
            }
        }
        locked(&self.batches).open(awaited, complaints);
        messages
    }

    /// Keeps track of what a message means for later ones. False if it is to be dropped.
    fn note(&self, message: &ClientJsonRpcMessage) -> bool {
        match message {
            JsonRpcMessage::Request(JsonRpcRequest {
                request: ClientRequest::InitializeRequest(first),
                ..
            }) => {
                self.takes_batches
                    .store(first.params.protocol_version.as_str() == batch::REVISION, Ordering::SeqCst);
            }
            JsonRpcMessage::Notification(JsonRpcNotification {
                notification: ClientNotification::CancelledNotification(cancelled),
                ..
            }) => locked(&self.batches).settle(&json!(cancelled.params.request_id), None),
            // `rmcp` gives up if an answer comes before it has asked anything.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => {
                return self.has_asked.load(Ordering::SeqCst);
            }
            _ => {}
        }
        true
    }

    /// An answer to a part of a batch waits for the others.
    fn send(&self, message: &ServerJsonRpcMessage) -> io::Result<()> {
        let id = match message {
            JsonRpcMessage::Response(answer) => json!(answer.id),
            JsonRpcMessage::Error(answer) => json!(answer.id),
            _ => Value::Null,
        };
        if !locked(&self.batches).awaits(&id) {
            return write(message);
        }
        locked(&self.batches).settle(&id, Some(json!(message)));
        self.send_complete_batches()
    }

    fn send_complete_batches(&self) -> io::Result<()> {
        let complete = locked(&self.batches).take_complete();
        complete.iter().try_for_each(write)
    }
}

fn complaint(id: Value, code: i32, problem: String) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": format!("{problem}. A valid request: {EXAMPLE}")}})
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
    let complaint = |id, code, problem| Some(complaint(id, code, problem));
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
        self.shared.has_asked.fetch_or(matches!(message, JsonRpcMessage::Request(_)), Ordering::SeqCst);
        let shared = self.shared.clone();
        async move { tokio::task::spawn_blocking(move || shared.send(&message)).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
