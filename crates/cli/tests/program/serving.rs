//! A server's runs and files, its guards, and what it keeps when it stops.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cell::{Cell, Reply, wait_until};
use crate::server::Server;
use crate::tenants::zip;

fn allowed(options: &[&str]) -> (Cell, String, Server) {
    let cell = Cell::with(&[]);
    cell.configure("approval.rules.demo = 'allow'");
    let (token, server) = (cell.token("a/admin"), Server::start(&cell, options));
    (cell, token, server)
}

/// Returns once it has printed `a`. It holds the file `lock`, and ends when there is a file `go`.
fn held(server: &Server, token: &str, headers: &str) -> (Reply, Vec<u8>) {
    let command =
        "exec 9>lock; flock 9; echo >>count; echo a; until [ -e go ]; do sleep 0.05; done; echo é >&2";
    let body = json!({"command": command, "skill_name": "demo", "session_id": server.new_session(token), "wait_seconds": 0}).to_string().into_bytes();
    let path =
        format!("/v1/runs/{}", server.send(token, "POST /v1/runs", headers, &body).json().text("run_id"));
    wait_until(|| server.get(token, &path)["stdout"] == "a\n");
    (server.get(token, &path), body)
}

fn in_workspace(cell: &Cell, run: &Reply, name: &str) -> std::path::PathBuf {
    cell.path(&format!("state/state/sessions/v1/{}/workspace/{name}", run.text("session_id")))
}

#[test]
fn a_running_run_can_be_followed_and_its_files_are_attachments() {
    let (cell, token, server) = allowed(&[]);
    let (run, _) = held(&server, &token, "");
    let files = format!("/v1/sessions/{}/files", run.text("session_id"));
    let stream =
        BufReader::new(server.open(&token, &format!("GET /v1/runs/{}/events", run.text("run_id")), "", b""));
    let mut events = stream
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok());
    assert_eq!((run.status(), events.next().unwrap()), ("running", json!({"text": "a\n"})));
    assert_eq!(
        server.call(&token, &format!("DELETE {}", files.trim_end_matches("/files")), json!({})).code(),
        "session_busy"
    );
    let bytes: Vec<u8> = (0..=255).cycle().take(17 << 20).collect();
    server.send(&token, &format!("PUT {files}/go/page.html"), "", &bytes);
    assert_eq!(
        (events.next().unwrap(), &events.next().unwrap()["status"], events.next()),
        (json!({"text": "é\n"}), &json!("success"), None)
    );

    let page = server.send(&token, &format!("GET {files}/go/page.html"), "", b"");
    assert!(
        page.body == bytes
            && ["disposition: attachment", "application/octet-stream", "nosniff"]
                .iter()
                .all(|part| page.head.contains(part))
    );
    server.exec(
        &token,
        &format!("ln -s {} out", cell.shown("state")),
        json!({"session_id": run["session_id"]}),
    );
    for line in ["GET out/skillcell.toml", "PUT out/new", "DELETE out/skillcell.toml", "GET ..%2Fhomes"] {
        assert_eq!(
            server.call(&token, &line.replace(' ', &format!(" {files}/")), json!({})).code(),
            "invalid_path",
            "{line}"
        );
    }
    assert_eq!(cell.names_in("work").len(), 0);
}

#[test]
fn wrong_hosts_origins_and_bodies_are_refused_in_json_and_logged() {
    let (cell, token, server) =
        allowed(&["--allow-host", "skills.invalid", "--allow-origin", "https://app.invalid"]);
    for (header, status) in [
        ("Host: other.invalid", 403),
        ("Host: localhost.other.invalid", 403),
        ("Origin: https://other.invalid", 403),
        ("Origin: null", 403),
        ("Host: skills.invalid:443", 200),
        ("Origin: https://app.invalid", 200),
    ] {
        assert_eq!(
            server.send(&token, "GET /v1/skills", &format!("{header}\r\n"), b"").status,
            status,
            "{header}"
        );
    }
    for (line, body, code) in [
        ("POST /v1/runs", "{".into(), "invalid_arguments"),
        ("POST /v1/runs", r#"{"command": "true", "workspace": "/"}"#.into(), "invalid_arguments"),
        ("POST /v1/runs", " ".repeat((16 << 20) + 1), "too_large"),
        ("GET /v1/skills?limit=many", String::new(), "invalid_arguments"),
        ("PATCH /v1/skills", String::new(), "route_not_found"),
        ("GET /v2", String::new(), "route_not_found"),
    ] {
        assert_eq!(server.send(&token, line, "", body.as_bytes()).json().code(), code);
    }
    server.exec(&token, "true", json!({}));
    let metrics = server
        .send(cell.json(&["token", "create", "--role", "operator"]).text("token"), "GET /metrics", "", b"")
        .body;
    assert!(
        String::from_utf8(metrics)
            .unwrap()
            .contains("skillcell_runs_total{tenant=\"a\",status=\"success\"} 1")
    );
    let log: Vec<Value> = cell.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        log.iter()
            .any(|entry| entry["route"] == "/v1/runs" && entry["status"] == 413 && entry["tenant"] == "a")
    );
}

#[test]
fn a_key_runs_once_and_is_not_used_up_by_a_question() {
    let cell = Cell::with(&[]);
    let (token, other, server) = (cell.token("a/admin"), cell.token("a/run/bob"), Server::start(&cell, &[]));
    let post = |token: &str, command: &str| {
        server
            .send(
                token,
                "POST /v1/runs",
                "Idempotency-Key: k\r\n",
                json!({"command": command, "skill_name": "demo"}).to_string().as_bytes(),
            )
            .json()
    };
    server.call(
        &token,
        &format!("POST /v1/approvals/{}", post(&token, "date +%N").text("request_id")),
        json!({"approve": true}),
    );
    let outputs = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| post(&token, "date +%N"))).map(|thread| thread.join().unwrap())
    });
    assert!(outputs.iter().all(|output| output.stdout() == outputs[0].stdout()));
    assert_eq!(post(&token, "true").code(), "invalid_arguments");
    assert_ne!(post(&other, "date +%N").text("run_id"), outputs[0].text("run_id"));
}

#[test]
fn after_a_kill_all_that_was_acknowledged_is_there_and_the_run_is_marked() {
    let (cell, token, server) = allowed(&[]);
    server.send(&token, "POST /v1/skills", "", &zip(&cell, "ours", "echo ours"));
    server.call(&token, "POST /v1/grants", json!({"skill": "ours"}));
    let (done, key) = (server.exec(&token, "echo done", json!({})), "Idempotency-Key: k\r\n");
    let (run, body) = held(&server, &token, key);
    drop(server);
    let lock = std::fs::File::open(in_workspace(&cell, &run, "lock")).unwrap();
    wait_until(|| lock.try_lock().is_ok());

    let server = Server::start(&cell, &[]);
    assert_eq!(server.get(&token, &format!("/v1/runs/{}", done.text("run_id"))).0, done.0);
    let again = server.send(&token, "POST /v1/runs", key, &body).json();
    assert_eq!(
        (&again["run_id"], again.status(), &again["interrupted"], &again["session_id"]),
        (&run["run_id"], "cancelled", &json!(true), &run["session_id"])
    );
    // It ran once, and a bucket has only what was acknowledged.
    let count =
        server.send(&token, &format!("GET /v1/sessions/{}/files/count", run.text("session_id")), "", b"");
    assert!(if cell.is_shared() { count.status == 404 } else { count.body == b"\n" });
    assert_eq!(
        server.get(&token, &format!("/v1/audit?run_id={}", run.text("run_id"))).each("events", "kind"),
        ["run_ended", "run_allowed"]
    );
    assert_eq!(
        server.call(&token, "POST /v1/runs", json!({"skill_name": "ours", "script_name": "a.sh"})).stdout(),
        "ours"
    );
}

#[test]
fn at_shutdown_runs_get_their_grace_and_are_then_interrupted() {
    for (grace, status) in [("100", "success"), ("0", "cancelled")] {
        let (cell, token, mut server) = allowed(&["--grace", grace]);
        let (run, _) = held(&server, &token, "");
        server.signal(Signal::TERM);
        wait_until(|| cell.read("log").contains("stopping"));
        if status == "success" {
            std::fs::write(in_workspace(&cell, &run, "go"), "").unwrap();
        }
        assert!(server.process.wait().unwrap().success());
        let ended = Server::start(&cell, &[]).get(&token, &format!("/v1/runs/{}", run.text("run_id")));
        assert_eq!(
            (ended.status(), ended.text("stdout"), &ended["interrupted"]),
            (status, "a\n", &json!(status == "cancelled"))
        );
    }
}

#[test]
fn over_mcp_only_a_token_that_may_approve_is_asked() {
    let cell = Cell::with(&[]);
    let server = Server::start(&cell, &[]);
    for (role, expected) in [("run", "approval_required"), ("approve", "input_required")] {
        let reply = server.mcp_exec(&cell.token(&format!("a/{role}")), "true", json!({})).to_string();
        assert!(
            reply.contains(expected) && reply.contains("elicitation/create") == (role == "approve"),
            "{reply}"
        );
    }
}

#[test]
fn a_tokens_tools_keep_their_workspace_over_a_restart_and_mistakes_change_nothing() {
    let (cell, _, server) = allowed(&[]);
    let token = cell.token("a/admin");
    server.call(&token, "POST /v1/tools/write_sandbox_file", json!({"path": "kept", "content": "x"}));
    drop(server);
    let server = Server::start(&cell, &[]);
    let listed =
        || server.call(&token, "POST /v1/tools/list_sandbox_files", json!({})).text("text").contains("kept");
    assert!(listed());
    let sessions = server.get(&token, "/v1/sessions");
    let [only] = sessions.each("sessions", "session_id")[..] else { panic!("{sessions:?}") };
    assert_eq!(server.call(&token, &format!("DELETE /v1/sessions/{only}"), json!({}))["http"], 204);
    assert!(!listed());
    for query in ["skill_name=demo", "skill=", "skill=demo&no_skill=true"] {
        assert_eq!(
            server.call(&token, &format!("DELETE /v1/grants?{query}"), json!({})).code(),
            "invalid_arguments"
        );
    }
    let form = server.send(&token, "POST /v1/skills", "", crate::cell::manifest("bare", "").as_bytes());
    assert_eq!(form.json().code(), "invalid_archive");
}

#[test]
fn each_new_mcp_client_is_told_of_the_skills_as_they_are() {
    let (cell, token, server) = allowed(&[]);
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}).to_string();
    let knows = || {
        let reply = server.send(&token, "POST /mcp", crate::server::MCP_HEADERS, hello.as_bytes());
        ["demo", "latecomer"].map(|name| String::from_utf8_lossy(&reply.body).contains(name))
    };
    assert_eq!(knows(), [true, false]);
    cell.skill("latecomer", &[]);
    assert_eq!(knows(), [true, true]);
}
