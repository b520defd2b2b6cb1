//! Web servers for one test, on loopback, with a certificate authority of their own.

use std::path::PathBuf;

use serde_json::Value;

use crate::cell::Cell;
use crate::stand_in::StandIn;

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
    _server: StandIn,
}

impl Web {
    /// The cell's user trusts the authority, and has no proxy. What is in `web/files` is served as `/files`.
    pub fn serving(cell: &mut Cell) -> Self {
        cell.write("web/log", "");
        let server = StandIn::start(include_str!("web.py"), &cell.path("web"));
        let [plain, secure, company] =
            [0, 1, 2].map(|at| format!("127.0.0.1:{}", server.port.split(' ').nth(at).unwrap()));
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
        Self { plain, secure, company, folder: cell.path("web"), _server: server }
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
