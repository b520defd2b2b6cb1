//! `skillcell serve`, and a bare HTTP client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::{Value, json};

use crate::cell::{Cell, Reply};

/// Killed when dropped. Its log is the file `log`.
pub struct Server {
    pub address: String,
    pub process: Child,
}

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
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
        let mut command = cell.command(&[&["--json", "serve", "--listen", "127.0.0.1:0"], options].concat());
        let mut process = command.stderr(std::fs::File::create(cell.path("log")).unwrap()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let greeting = Reply(serde_json::from_str(&line).unwrap());
        Self { address: greeting.text("url").replace("http://", ""), process }
    }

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
