//! Web servers for one test, on loopback, with a certificate authority of their own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::cell::Cell;

/// Prints what a URL answers, sending `$API_KEY` as a bearer token.
pub const FETCH: &str = "import os, sys, urllib.request as u
for url in sys.argv[1:]:
    print(u.urlopen(u.Request(url, headers={'Authorization': 'Bearer ' + os.environ.get('API' + '_KEY', '')})).read().decode())";

/// Stops when dropped.
pub struct Web {
    /// Each as `127.0.0.1:PORT`.
    pub plain: String,
    pub secure: String,
    pub company: String,
    folder: PathBuf,
    server: Child,
}

impl Web {
    /// The cell's user trusts the authority, and has no proxy. What is in `web/files` is served as `/files`.
    pub fn serving(cell: &mut Cell) -> Self {
        cell.write("web/log", "");
        let mut server = Command::new("python3");
        server.args(["-c", include_str!("web.py")]).arg(cell.path("web"));
        let mut server =
            server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let ports = BufReader::new(server.stdout.take().unwrap())
            .lines()
            .next()
            .expect("openssl and python3")
            .unwrap();
        let [plain, secure, company] =
            [0, 1, 2].map(|at| format!("127.0.0.1:{}", ports.split(' ').nth(at).unwrap()));
        let proxies = [
            "HTTP_PROXY",
            "HTTPS_PROXY",
            "ALL_PROXY",
            "NO_PROXY",
            "http_proxy",
            "https_proxy",
            "all_proxy",
            "no_proxy",
        ];
        cell.variables.extend(proxies.map(|name| (name, String::new())));
        cell.variables.insert("SSL_CERT_FILE", cell.shown("web/ca.pem"));
        Self { plain, secure, company, folder: cell.path("web"), server }
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap();
        std::fs::write(self.folder.join("log"), "").unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each of them that has it.
    pub fn saw(&self, field: &str) -> Vec<String> {
        self.requests().iter().filter_map(|request| request[field].as_str()).map(Into::into).collect()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.server.wait().unwrap();
    }
}
