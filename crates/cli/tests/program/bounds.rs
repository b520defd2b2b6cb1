//! What one tenant can take of a server: memory, connections and the database.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cell::{Cell, wait_until};
use crate::client::Client;
use crate::server::{MCP_HEADERS, Server, peak_mib};
use crate::web::Web;

/// With a token for each of two tenants. The skill `demo` may run, and `asks` needs approval.
pub fn two_tenants(cell: &Cell, settings: &str) -> (Server, String, String) {
    cell.skill("demo", &[("a.sh", "echo $#")]);
    cell.skill("asks", &[("a.sh", "")]);
    cell.configure(&format!("approval.rules.demo = 'allow'\n{settings}"));
    let (a, b) = (cell.token("a/admin"), cell.token("b/admin"));
    (Server::start(cell, &[]), a, b)
}

pub fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

pub fn rpc(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
}

/// Returns the header that names the new session, if there was room for one.
pub fn mcp_session(server: &Server, token: &str, headers: &str) -> Option<String> {
    let hello =
        r#"{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}"#;
    let reply = server.send(
        token,
        "POST /mcp",
        &format!("{MCP_HEADERS}{headers}"),
        rpc("initialize", hello).as_bytes(),
    );
    Some(format!("{}\r\n", reply.head.lines().find(|line| line.starts_with("mcp-session-id"))?))
}

/// Reads no more of the reply than its status.
pub fn status_of(stream: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).parse().unwrap()
}

/// Each page of a list.
fn pages(server: &Server, token: &str, path: &str, list: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = server.get(token, &format!("{path}{cursor}"));
        pages.push(page[list].as_array().unwrap_or_else(|| panic!("{page:?}")).clone());
        let Some(next) = page["next_cursor"].as_str() else { return pages };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn json_with_too_many_values_is_refused_wherever_it_arrives() {
    let cell = Cell::new();
    let ((server, token, _), many) = (two_tenants(&cell, ""), zeros(7_000_000));
    let script = |args: &str| format!(r#"{{"skill_name":"demo","script_name":"a.sh","args":{args}}}"#);
    let call = rpc("tools/call", &format!(r#"{{"name":"run_skill_script","arguments":{}}}"#, script(&many)));
    for (line, body) in [
        ("POST /v1/runs", script(&many)),
        ("POST /v1/runs", script(&format!("\"{many}\""))),
        ("POST /v1/runs", script(&format!("\"{}\"", "a ".repeat(7_000_000)))),
        ("POST /v1/runs", script(&("[".repeat(100) + &"]".repeat(100)))),
        ("POST /v1/runs", format!(r#"{{"command":"true","timeout_seconds":"{many}"}}"#)),
        ("POST /v1/runs", format!(r#"{{"command":"true","skill_name":"{}"}}"#, "\u{fdfa}".repeat(5_000_000))),
        ("POST /v1/tools/run_skill_script", script(&many)),
        ("PUT /v1/policy", format!(r#"{{"rules":{}}}"#, zeros(400_000))),
        ("POST /mcp", call.clone()),
        ("POST /mcp", rpc("initialize", &format!(r#"{{"capabilities":{}}}"#, zeros(10_000)))),
        ("POST /mcp", rpc(&"x".repeat(1 << 20), "{}")),
    ] {
        let reply = server.send(&token, line, MCP_HEADERS, body.as_bytes()).json();
        assert_eq!(reply.code(), "too_large", "{line} {body:.100}");
    }
    assert!(peak_mib(&server.process) < 200);

    let mut client = Client::plain(&cell, &[]);
    client.write(&call.replace(r#""id":1"#, r#""id":77"#));
    assert!(client.answer_to(77).to_string().contains("too_large"));
    assert!(peak_mib(&client.process) < 128);
}

#[test]
fn long_input_and_long_lists_of_arguments_still_run() {
    let cell = Cell::new();
    let ((server, token, _), text) = (two_tenants(&cell, ""), "[{,:}]\"\n".repeat(1_500_000));
    cell.write("input", &text);
    let summed = server.exec(&token, "cksum", json!({ "stdin": text }));
    assert_eq!(summed.stdout(), cell.shell("cksum <input"));
    let written =
        server.call(&token, "POST /v1/tools/write_sandbox_file", json!({"path": "a", "content": text}));
    written.assert_says("text", &text.len().to_string());
    let run = json!({"skill_name": "demo", "script_name": "a.sh", "args": vec!["x"; 100_000]});
    let counted = server.call(&token, "POST /v1/runs", run);
    assert_eq!(counted.stdout(), "100000");
    counted.assert_says("notes", "of 100000 arguments");
}

#[test]
fn runs_that_wait_hold_little_of_their_input_in_memory() {
    let cell = Cell::new();
    let (server, a, b) = two_tenants(&cell, "quotas.concurrent_runs = 1");
    let run = json!({"stdin": "x".repeat(15 << 20), "wait_seconds": 0});
    std::thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(|| assert_eq!(server.exec(&a, "sleep 1000", run.clone()).status(), "running"));
        }
    });
    let peak = peak_mib(&server.process);
    assert!(peak < 256, "{peak}");
    let wordy =
        json!({"skill_name": "demo", "script_name": "a.sh", "args": vec!["x"; 100_000], "wait_seconds": 0});
    let statuses = [(); 3].map(|()| server.call(&a, "POST /v1/runs", wordy.clone())["http"].clone());
    assert_eq!(statuses, [200, 200, 429]);
    assert_eq!(server.call(&b, "POST /v1/runs", wordy)["http"], 200);
}

#[test]
fn the_scripts_of_runs_that_wait_count_against_their_tenant() {
    let cell = Cell::new();
    let (server, token, _) = two_tenants(&cell, "quotas.concurrent_runs = 1");
    let (session, script) = (server.new_session(&token), format!("sleep 1000\n#{}", "x".repeat(2_000_000)));
    server.send(&token, &format!("PUT /v1/sessions/{session}/files/a.sh"), "", script.as_bytes());
    let run = json!({"skill_name": "demo", "script_name": "/workspace/a.sh", "session_id": session, "wait_seconds": 0});
    let refused = (0..60).position(|_| server.call(&token, "POST /v1/runs", run.clone())["http"] == 429);
    assert_eq!(refused, Some(50));
}

#[test]
fn pending_requests_and_events_come_in_pages_of_bounded_size_and_the_oldest_requests_make_way() {
    let cell = Cell::new();
    let (server, token, _) = two_tenants(&cell, "");
    let ask = |number: usize| {
        let mut args = vec!["x".repeat(3900); 250];
        args[0] = number.to_string();
        let run = json!({"skill_name": "asks", "script_name": "a.sh", "args": args});
        server.call(&token, "POST /v1/runs", run).text("request_id").to_owned()
    };
    let ids: Vec<String> = (0..40).map(ask).collect();
    let pending = pages(&server, &token, "/v1/approvals?limit=1000", "pending");
    assert!(pending.iter().all(|page| (1..=2).contains(&page.len())));
    let listed: Vec<&str> = pending.iter().flatten().map(|one| one["request_id"].as_str().unwrap()).collect();
    let mut newest = ids[40 - 34..].to_vec();
    newest.sort();
    assert_eq!(listed, newest);
    assert_eq!(
        [0, 39].map(|at| server.get(&token, &format!("/v1/approvals/{}", ids[at]))["http"].clone()),
        [404, 200]
    );

    let events = pages(&server, &token, "/v1/audit?limit=1000&kind=run_pending", "events");
    assert!(events.iter().all(|page| page.len() <= 3));
    assert!(events.iter().flatten().map(|event| event["request_id"].as_str().unwrap()).eq(ids.iter().rev()));
    assert_eq!(server.get(&token, "/v1/audit?kind=token_created").each("events", "kind"), ["token_created"]);
    let verified = server.get(&token, "/v1/audit/verification");
    assert_eq!((&verified["ok"], &verified["verified"]), (&json!(true), &json!(41)));
    server.call(&token, "DELETE /v1/grants?skill=asks", json!({}));
    assert_eq!(server.get(&token, "/v1/approvals")["pending"], json!([]));
}

#[test]
fn grants_come_in_pages_and_what_a_tenant_stores_has_limits() {
    let cell = Cell::new();
    let (server, token, _) = two_tenants(&cell, "");
    let hosts = |range: std::ops::Range<u32>| {
        Vec::from_iter(range.map(|number| format!("h{number}.example.invalid")))
    };
    let grant =
        |skill, hosts| server.call(&token, "POST /v1/grants", json!({"skill": skill, "hosts": hosts}));
    for skill in ["demo", "asks", "demo"] {
        assert_eq!(grant(skill, hosts(0..2000))["http"], 200);
    }
    assert_eq!(grant("demo", hosts(2000..4000)).code(), "too_large");
    let asked = server.call(&token, "POST /v1/runs", json!({"command": "true"}));
    server.call(
        &token,
        &format!("POST /v1/approvals/{}", asked.text("request_id")),
        json!({"approve": true}),
    );
    let grants = pages(&server, &token, "/v1/grants?limit=1", "grants");
    assert_eq!(
        Value::from_iter(grants.iter().map(|page| page[0]["skill_name"].clone())),
        json!([null, "asks", "demo"])
    );

    let secret = json!({"value": "v", "hosts": hosts(0..101)});
    assert_eq!(server.call(&token, "PUT /v1/secrets/API_KEY", secret).code(), "too_large");
    let policy = json!({"rules": {"a:".repeat(100) + "a": "deny"}});
    assert_eq!(server.call(&token, "PUT /v1/policy", policy).code(), "too_large");
    let names = Vec::from_iter((0..9).map(|number| format!("KEY_{number}")));
    for name in &names {
        server.call(&token, &format!("PUT /v1/secrets/{name}"), json!({"value": "v".repeat(64 << 10)}));
    }
    server.call(&token, "POST /v1/grants", json!({"skill": "asks", "secrets": names}));
    let run = json!({"skill_name": "asks", "script_name": "a.sh"});
    assert_eq!(server.call(&token, "POST /v1/runs", run).code(), "too_large");
}

#[test]
fn a_reply_counts_against_its_tenant_until_it_is_sent() {
    let cell = Cell::new();
    let (server, a, b) = two_tenants(&cell, "");
    let file = format!("/v1/sessions/{}/files/big", server.new_session(&a));
    server.send(&a, &format!("PUT {file}"), "", &vec![0; 30 << 20]);
    let mut unread = Vec::new();
    for _ in 0..256 {
        unread.push(server.open(&a, &format!("GET {file}"), "", b""));
        assert_eq!(status_of(unread.last_mut().unwrap()), 200);
    }
    assert_eq!([&a, &b].map(|token| server.get(token, "/v1/skills")["http"].clone()), [429, 200]);
    unread.clear();
    wait_until(|| server.get(&a, "/v1/skills")["http"] == 200);

    let image = r"printf '\211PNG\r\n\032\n' >a.png; head -c 3600000 /dev/zero >>a.png";
    server.call(&a, "POST /v1/tools/shell_exec", json!({"command": image, "skill_name": "demo"}));
    let mut show = || {
        unread.push(server.open(&a, "POST /v1/tools/read_sandbox_file", "", br#"{"path": "a.png"}"#));
        status_of(unread.last_mut().unwrap())
    };
    assert_eq!([(); 12].map(|()| show())[9..], [200, 429, 429]);
    assert_eq!(server.get(&a, "/v1/skills")["http"], 200);
}

#[test]
fn idle_connections_make_way_for_new_ones_and_busy_ones_do_not() {
    let cell = Cell::new();
    let (server, token, _) = two_tenants(&cell, "");
    let run = server.exec(&token, "sleep 1000", json!({"wait_seconds": 0}));
    let run = format!("/v1/runs/{}", run.text("run_id"));
    let mut follower = server.open(&token, &format!("GET {run}/events"), "", b"");
    assert_eq!(status_of(&mut follower), 200);
    let mut idle = Vec::from_iter((0..600).map(|_| TcpStream::connect(&server.address).unwrap()));
    _ = idle[1].write_all(b"GET /healthz HTTP/1.1\r\nHo");
    assert_eq!(server.call(&token, &format!("DELETE {run}"), json!({})).status(), "cancelled");
    for stream in &mut idle[..2] {
        // Well before they would be closed for being idle too long.
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let read = stream.read(&mut [0]).map_err(|cause| cause.kind());
        assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
    }
    assert!(std::io::read_to_string(follower).unwrap().contains("event: result"));
}

#[test]
fn no_header_gets_a_token_more_mcp_sessions_and_they_keep_no_turn() {
    let cell = Cell::local();
    let (server, token, _) = two_tenants(&cell, "");
    let sessions = Vec::from_iter((0..256).map(|_| mcp_session(&server, &token, "").unwrap()));
    assert_eq!(mcp_session(&server, &token, "Mcp-Method: initialize\r\n"), None);
    let headers = format!("{MCP_HEADERS}{}", sessions[0]);
    let listed = server.send(&token, "POST /mcp", &headers, rpc("tools/list", "{}").as_bytes());
    assert!(String::from_utf8_lossy(&listed.body).contains("shell_exec"));
}

#[test]
fn a_prompt_or_a_resource_cannot_grow_far_past_its_file() {
    let cell = Cell::with(&[("controls.txt", &"\u{1}".repeat(2 << 20))]);
    cell.write("skills/demo/SKILL.md", crate::cell::manifest("demo", "") + &"$ARGUMENTS".repeat(50_000));
    let mut client = Client::plain(&cell, &[]);
    let prompt = json!({"name": "demo", "arguments": {"task": "x".repeat(100_000)}});
    assert!(client.request("prompts/get", prompt).to_string().contains("over 16 MiB"));
    let read = client.result("resources/read", json!({"uri": "skill://demo/controls.txt"}));
    assert!(read["contents"][0]["blob"].is_string());
}

#[test]
fn the_proxy_bounds_names_heads_and_certificates() {
    let script = r#"import os, socket, ssl, sys, urllib.parse
proxy, host = urllib.parse.urlsplit(os.environ["HTTP_PROXY"]), sys.argv[1]
def ask(head):
    connection = socket.create_connection((proxy.hostname, proxy.port))
    connection.sendall(f"{head}\r\n\r\n".encode())
    return connection, connection.recv(4096)[9:12].decode()
def certificate():
    tunnel = ask(f"CONNECT {host} HTTP/1.1")[0]
    return ssl.create_default_context().wrap_socket(tunnel, server_hostname="127.0.0.1").getpeercert(True)
print(ask(f"CONNECT {'a.' * 1000}invalid:443 HTTP/1.1")[1])
print(ask(f"GET https://{host}/ HTTP/1.1\r\nHost: {host}\r\nA: {os.environ['API_KEY'] * 5}")[1])
print(ask(f"GET https://{host}/ HTTP/1.1\r\nA: {'x' * 100_000}")[1])
print(certificate() == certificate())"#;
    let mut cell = Cell::with(&[("ask.py", script)]);
    let web = Web::serving(&mut cell);
    cell.set_secret(&["API_KEY", "--host", &web.secure], &"k".repeat(60_000));
    cell.json(&["approve", "demo", "--host", "127.0.0.1", "--secret", "API_KEY"]);
    let run = cell.run("ask.py", &["--", &web.secure]);
    assert_eq!((run.stdout(), &run["blocked_hosts"]), ("400\n502\n431\nTrue", &json!([])));
}
