//! A bare MCP client, which sees every line that the server writes.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::cell::{Cell, Reply};

pub const MODERN: &str = "2026-07-28";
pub const LEGACY: &str = "2025-11-25";

pub struct Client {
    pub process: Child,
    /// The answer to `initialize` or `server/discover`.
    pub hello: Value,
    /// What came while something else was awaited.
    pub unread: Vec<Value>,
    lines: Receiver<String>,
    meta: Value,
    last_id: u64,
}

impl Client {
    /// One that cannot ask its user.
    pub fn plain(cell: &Cell, options: &[&str]) -> Self {
        Self::start(cell, options, LEGACY, json!({}))
    }

    pub fn start(cell: &Cell, options: &[&str], version: &str, capabilities: Value) -> Self {
        Self::of(cell.start(&[&["mcp"], options].concat()), version, capabilities)
    }

    pub fn of(mut process: Child, version: &str, capabilities: Value) -> Self {
        let (sender, lines) = channel();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        let mut client =
            Self { process, hello: Value::Null, unread: Vec::new(), lines, meta: json!({}), last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        if version == MODERN {
            client.meta = json!({
                "io.modelcontextprotocol/protocolVersion": version,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
                "io.modelcontextprotocol/clientInfo": info,
            });
            client.hello = client.result("server/discover", json!({}));
        } else {
            client.hello = client.result(
                "initialize",
                json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}),
            );
            client.send(json!({"method": "notifications/initialized"}));
        }
        client
    }

    pub fn write(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write(&message.to_string());
    }

    /// Sends a request that asks for progress, and returns its id.
    pub fn ask(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        params["_meta"] = self.meta.clone();
        params["_meta"]["progressToken"] = self.last_id.into();
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    pub fn next(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.unread.iter().position(&wanted) {
                return self.unread.remove(place);
            }
            let line = self
                .lines
                .recv_timeout(Duration::from_secs(120))
                .unwrap_or_else(|_| panic!("{:?}", self.unread));
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message.get(0).unwrap_or(&message)["jsonrpc"], "2.0");
            self.unread.push(message);
        }
    }

    pub fn answer_to(&mut self, id: u64) -> Value {
        self.next(|message| message["id"] == id && message.get("method").is_none())
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        self.answer_to(id)
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.request(method, params);
        assert!(answer.get("result").is_some(), "{answer}");
        answer["result"].take()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        reply(&self.result("tools/call", json!({"name": tool, "arguments": arguments})))
    }
}

/// The JSON in a tool's result, which must fit what clients pass on.
pub fn reply(result: &Value) -> Reply {
    let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}"));
    let value: Value = serde_json::from_str(text).unwrap();
    assert_eq!(
        (result["isError"].as_bool(), text.len() <= 48 << 10),
        (Some(value.get("error").is_some()), true)
    );
    Reply(value)
}

impl Drop for Client {
    fn drop(&mut self) {
        // Waiting closes its input first.
        _ = self.process.wait();
    }
}
