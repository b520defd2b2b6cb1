//! `skillcell serve`, and a bare HTTP client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cell::{Cell, Reply};
use crate::client::MODERN;

pub const MCP_HEADERS: &str =
    "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
const SERVE: [&str; 4] = ["--json", "serve", "--listen", "127.0.0.1:0"];

/// Killed when dropped. Its log is the file `log`.
pub struct Server {
    client: Client,
    pub process: Child,
    /// The line that it printed.
    pub greeting: Reply,
}

pub struct Client {
    pub address: String,
}

impl std::ops::Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

/// The most memory that the process has had.
pub fn peak_mib(process: &Child) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    kib.parse::<u64>().unwrap() >> 10
}

impl Cell {
    /// `who` is `TENANT/ROLE/USER`.
    pub fn token(&self, who: &str) -> String {
        let options = ["--tenant", "--role", "--user"]
            .into_iter()
            .zip(who.split('/'))
            .flat_map(|(option, value)| [option, value]);
        self.json(&["token", "create"].into_iter().chain(options).collect::<Vec<_>>()).text("token").into()
    }
}

impl Server {
    pub fn start(cell: &Cell, options: &[&str]) -> Self {
        Self::of(cell.command(&[&SERVE, options].concat()), &cell.path("log"))
    }

    /// With a disk of its own, and the log `NAME.log`.
    pub fn replica(cell: &Cell, name: &str) -> Self {
        let mut command =
            cell.command(&[&SERVE[..], &["--config", &cell.shown("state/skillcell.toml")]].concat());
        command.env("SKILLCELL_HOME", cell.path(name));
        Self::of(command, &cell.path(&format!("{name}.log")))
    }

    fn of(mut command: Command, log: &Path) -> Self {
        let mut process = command.stderr(std::fs::File::create(log).unwrap()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let greeting = Reply(serde_json::from_str(&line).unwrap());
        Self { client: Client { address: greeting.text("url").replace("http://", "") }, process, greeting }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Client {
    /// `line` is a method and a path. With HTTP/1.0, a reply is not chunked.
    pub fn open(&self, token: &str, line: &str, headers: &str, body: &[u8]) -> TcpStream {
        let host =
            if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.address) };
        let head = format!(
            "{line} HTTP/1.0\r\n{host}Authorization: Bearer {token}\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        );
        let mut stream = TcpStream::connect(&self.address).unwrap();
        // It may refuse before it has read all.
        _ = stream.write_all(&[head.as_bytes(), body].concat());
        stream
    }

    pub fn send(&self, token: &str, line: &str, headers: &str, body: &[u8]) -> Response {
        let mut bytes = Vec::new();
        _ = self.open(token, line, headers, body).read_to_end(&mut bytes);
        let body =
            bytes.split_off(bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("a reply") + 4);
        let head = String::from_utf8(bytes).unwrap().to_lowercase();
        Response { status: head[9..12].parse().unwrap(), head, body }
    }

    /// The reply's JSON, with its status added as `http`.
    pub fn call(&self, token: &str, line: &str, body: Value) -> Reply {
        self.send(token, line, "", body.to_string().as_bytes()).json()
    }

    pub fn get(&self, token: &str, path: &str) -> Reply {
        self.send(token, &format!("GET {path}"), "", b"").json()
    }

    pub fn exec(&self, token: &str, command: &str, mut more: Value) -> Reply {
        (more["command"], more["skill_name"]) = (command.into(), "demo".into());
        self.call(token, "POST /v1/runs", more)
    }

    /// The reply to a call of `shell_exec` over MCP, from a client that shows forms.
    pub fn mcp_exec(&self, token: &str, command: &str, mut params: Value) -> Value {
        (params["name"], params["arguments"]) = ("shell_exec".into(), json!({ "command": command }));
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        });
        let headers = format!(
            "{MCP_HEADERS}MCP-Protocol-Version: {MODERN}\r\nMcp-Method: tools/call\r\nMcp-Name: shell_exec\r\n"
        );
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let reply = String::from_utf8(self.send(token, "POST /mcp", &headers, body.as_bytes()).body).unwrap();
        serde_json::from_str(reply[reply.find('{').unwrap()..].lines().next().unwrap()).unwrap()
    }

    pub fn new_session(&self, token: &str) -> String {
        self.call(token, "POST /v1/sessions", json!({})).text("session_id").into()
    }
}

impl Response {
    pub fn json(&self) -> Reply {
        let mut value =
            if self.body.is_empty() { json!({}) } else { serde_json::from_slice(&self.body).unwrap() };
        value["http"] = self.status.into();
        Reply(value)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
