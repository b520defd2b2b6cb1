//! Starts the Python servers that stand in for outside services.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// A server on loopback. It stops when dropped.
pub struct StandIn {
    server: Child,
    /// Its first line, which has a space between two ports.
    pub port: String,
}

impl StandIn {
    /// `code` gets the path of its log, and must end with its standard input.
    pub fn start(code: &str, log: &Path) -> Self {
        let mut server = Command::new("python3");
        server.args(["-c", code]).arg(log).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = server.spawn().unwrap();
        let first = BufReader::new(server.stdout.take().unwrap()).lines().next();
        Self { port: first.expect("the server needs python3, and openssl for TLS").unwrap(), server }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.server.wait().unwrap();
    }
}
