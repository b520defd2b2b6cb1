//! The result of a run, from each front end.

use serde_json::json;

use super::{assert_json_snapshot, assert_snapshot};
use crate::cell::Cell;
use crate::client::Client;
use crate::server::Server;

fn with_scripts() -> Cell {
    let cell = Cell::local();
    let scripts = [
        ("write.sh", "echo \"out $1\"; echo err >&2; echo text >made.txt"),
        ("fail.sh", "echo wrong >&2; exit 3"),
        ("wait.sh", "sleep 1000"),
    ];
    cell.skill("demo", &scripts);
    cell
}

#[test]
fn the_command_line_gives_each_ending_as_json() {
    let cell = with_scripts();
    let mut results = json!({
        "success": cell.run("write.sh", &["one"]).0,
        "nonzero_exit": cell.run("fail.sh", &[]).0,
        "timeout": cell.run("wait.sh", &["--timeout", "1"]).0,
        "approval_required": cell.json(&["run", "demo", "fail.sh"]).0,
    });
    cell.configure("[approval]\ndefault = 'deny'");
    results["denied"] = cell.run("fail.sh", &[]).0;
    assert_json_snapshot(&cell, "result_cli", &results);
}

#[test]
fn the_command_line_tells_a_person_what_happened() {
    let cell = with_scripts();
    let mut screen = String::new();
    for line in ["run demo write.sh --yes one", "run demo wait.sh --yes --timeout 1", "run demo fail.sh"] {
        screen += &format!("$ skillcell {line}\n{}\n", cell.text(&Vec::from_iter(line.split(' '))));
    }
    assert_snapshot(&cell, "result_text", &screen);
}

#[test]
fn mcp_gives_a_run_before_and_after_its_grant() {
    let cell = with_scripts();
    let mut client = Client::plain(&cell, &[]);
    let run = json!({"skill_name": "demo", "script_name": "write.sh", "args": ["one"]});
    let before = client.call("run_skill_script", run.clone()).0;
    cell.json(&["approve", "demo"]);
    let after = client.call("run_skill_script", run).0;
    assert_json_snapshot(&cell, "result_mcp", &json!([before, after]));
}

#[test]
fn the_server_gives_a_run_before_and_after_its_grant() {
    let cell = with_scripts();
    let (token, server) = (cell.token("a/admin/ann"), Server::start(&cell, &[]));
    let run = json!({"skill_name": "demo", "script_name": "write.sh", "args": ["one"]});
    let before = server.call(&token, "POST /v1/runs", run.clone()).0;
    server.call(&token, "POST /v1/grants", json!({"skill": "demo"}));
    let after = server.call(&token, "POST /v1/runs", run).0;
    assert_json_snapshot(&cell, "result_http", &json!([before, after]));
}
