//! A tenant is not told the server's paths or the addresses of its stores. The operator and a private server's user are.

use serde_json::json;

use crate::bounds::two_tenants;
use crate::cell::Cell;
use crate::server::Server;
use crate::tenants::zip;

#[test]
fn no_reply_names_a_folder_of_the_server_and_a_tenants_own_text_is_kept() {
    let cell = Cell::new();
    let ((server, token, _), root) = (two_tenants(&cell, ""), cell.shown(""));
    let uploaded = server.send(&token, "POST /v1/skills", "", &zip(&cell, "ours", ""));
    let script = json!({"skill_name": "ours", "script_name": "a.sh"});
    let (run, asked) = (server.exec(&token, "true", json!({})), server.call(&token, "POST /v1/runs", script));
    assert_eq!(run["workspace"], "/workspace");
    let mut replies = vec![
        String::from_utf8(uploaded.body).unwrap(),
        server
            .call(&token, "POST /v1/tools/shell_exec", json!({"command": "true", "skill_name": "demo"}))
            .to_string(),
        server.call(&token, "POST /v1/grants", json!({"skill": "asks"})).to_string(),
        server.mcp_exec(&token, "true", json!({})).to_string(),
    ];
    let (run, request) = (run.text("run_id"), asked.text("request_id"));
    let paths = format!(
        "skills skills/demo skills/ours/needs approvals approvals/{request} grants audit runs/{run} runs/{run}/events"
    );
    for path in paths.split(' ') {
        let reply = server.send(&token, &format!("GET /v1/{path}"), "", b"");
        assert_eq!(reply.status, 200, "{path}");
        replies.push(String::from_utf8(reply.body).unwrap());
    }
    for reply in replies {
        assert!(!reply.contains(root.trim_end_matches('/')), "{reply}");
    }
    assert_eq!(server.get(&token, "/v1/skills?query=demo")["skills"][0]["path"], "<skills>/demo/SKILL.md");
    let state = cell.shown("state/state");
    assert_eq!(server.exec(&token, "cat", json!({ "stdin": state })).stdout(), state);
    assert!(cell.json(&["log", "--tenant", "a"]).to_string().contains(&cell.shown("skills/demo")));
}

#[test]
fn a_storage_error_names_its_path_only_in_the_log() {
    let cell = Cell::local();
    let (server, token, _) = two_tenants(&cell, "");
    cell.write("state/state/sessions", "in the way");
    let failed = server.call(&token, "POST /v1/sessions", json!({}));
    assert_eq!(failed.code(), "storage_failed");
    let tool = server.call(&token, "POST /v1/tools/list_sandbox_files", json!({}));
    let (run, mcp) = (server.exec(&token, "true", json!({})), server.mcp_exec(&token, "true", json!({})));
    for reply in [failed.0, tool.0, run.0, mcp].map(|reply| reply.to_string()) {
        assert!(reply.contains("<state>/sessions") && !reply.contains(&cell.shown("")), "{reply}");
    }
    assert!(!server.get(&token, "/v1/audit").to_string().contains(&cell.shown("")));
    assert!(cell.read("log").contains(&cell.shown("state/state/sessions")));
}

#[test]
fn a_fault_of_the_database_is_told_without_its_address() {
    let cell = Cell::new();
    let (server, token, _) = two_tenants(&cell, "");
    cell.sql("ALTER TABLE tokens RENAME TO gone");
    let failed = server.get(&token, "/v1/skills");
    assert_eq!(failed.code(), "storage_failed");
    let address = if cell.is_shared() { ":5432/".into() } else { cell.shown("") };
    assert!(!failed.to_string().contains(&address) && cell.read("log").contains(&address), "{failed:?}");
}

#[test]
fn a_private_server_shows_real_paths() {
    let cell = Cell::with(&[]);
    let server = Server::start(&cell, &["--private"]);
    assert_eq!(
        server.get(server.greeting.text("token"), "/v1/skills").each("skills", "path"),
        [cell.shown("skills/demo/SKILL.md")]
    );
}
