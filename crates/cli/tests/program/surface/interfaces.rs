//! The tool definitions and the OpenAPI document.

use serde_json::{Value, json};

use super::assert_json_snapshot;
use crate::cell::Cell;
use crate::client::Client;
use crate::server::Server;

fn with_skill() -> Cell {
    let cell = Cell::local();
    cell.skill("demo", &[]);
    cell
}

fn offered(cell: &Cell, options: &[&str]) -> Value {
    let mut client = Client::plain(cell, options);
    let listed = client.result("tools/list", json!({}));
    json!({
        "capabilities": client.hello["capabilities"],
        "instructions": client.hello["instructions"],
        "tools": listed["tools"],
    })
}

#[test]
fn mcp_offers_its_tools() {
    let cell = with_skill();
    assert_json_snapshot(&cell, "tools_mcp", &offered(&cell, &[]));
}

#[test]
fn mcp_offers_fewer_tools_when_it_runs_nothing() {
    let cell = with_skill();
    assert_json_snapshot(&cell, "tools_mcp_no_exec", &offered(&cell, &["--no-exec"]));
}

#[test]
fn the_server_offers_its_tools() {
    let cell = with_skill();
    let (token, server) = (cell.token("a/run/ann"), Server::start(&cell, &[]));
    assert_json_snapshot(&cell, "tools_http", &server.get(&token, "/v1/tools"));
}

#[test]
fn the_server_describes_its_routes() {
    let cell = Cell::local();
    let mut document = Server::start(&cell, &[]).get("", "/openapi.json").0;
    assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    document["info"]["version"] = "[VERSION]".into();
    assert_json_snapshot(&cell, "openapi", &document);
}
