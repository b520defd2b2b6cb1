//! Cells over MCP and HTTP.

use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cell::{Cell, wait_until};
use crate::client::Client;
use crate::keep::HOLD;
use crate::replicas::pair;
use crate::server::Server;

#[test]
fn a_model_uses_reads_and_stops_its_cell() {
    for cell in Cell::granted(&[], "") {
        let mut client = Client::plain(&cell, &["--keep"]);
        let exec = |command: &str| json!({"skill_name": "demo", "command": command});
        let id =
            client.call("shell_exec", exec("mkdir /tmp/a; echo kept >/tmp/a/note; sleep 600 &"))["cell_id"]
                .clone();
        assert_eq!(
            client.call("read_sandbox_file", json!({"path": "/tmp/a/note"})).text("content"),
            "kept\n"
        );
        assert_eq!(
            client.call("list_sandbox_files", json!({"path": "/tmp"})).each("files", "path"),
            ["/tmp/a/note"]
        );
        assert_eq!(
            client.call("read_sandbox_file", json!({"path": "/tmp/../etc/passwd"})).code(),
            "invalid_path"
        );
        let plain =
            client.call("shell_exec", json!({"skill_name": "demo", "command": "ls /tmp/a", "keep": false}));
        assert_eq!((plain.status(), &cell.cells()[0]["id"]), ("nonzero_exit", &id));

        assert_eq!(
            client.call("stop_cell", json!({}))["stopped"][0]["processes"],
            json!([{"command": "sleep 600"}])
        );
        assert_eq!(
            client.call("read_sandbox_file", json!({"path": "/tmp/a/note"})).code(),
            "resource_not_found"
        );
        client.call("shell_exec", exec(HOLD)).assert_says("notes", "It was stopped.");
        drop(client);
        File::open(cell.path("work/lock")).unwrap().try_lock().unwrap();
    }
}

#[test]
fn a_tenant_has_only_so_many_cells_and_each_ends_with_its_session() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'\nquotas.cells = 1");
    let (ann, bob, other) = (cell.token("a/run/ann"), cell.token("a/run/bob"), cell.token("b/run/ann"));
    let server = Server::start(&cell, &[]);
    let session = server.new_session(&ann);
    let keep = |token: &str, line: &str, session: Value| {
        server.exec(token, line, json!({"keep": true, "session_id": session}))
    };
    keep(&ann, "(until [ -e go ]; do sleep 0.02; done; echo late >late) &", json!(session)).stdout();
    assert_eq!(keep(&bob, "true", Value::Null).code(), "quota_exceeded");
    keep(&other, "true", Value::Null).stdout();

    server.put(&ann, &session, "go", b"");
    keep(&ann, "until [ -s late ]; do sleep 0.02; done", json!(session)).stdout();
    assert_eq!(server.file(&ann, &session, "late").unwrap(), b"late\n");
    assert_eq!(server.get(&ann, "/v1/cells")["cells"][0]["workspace"], "/workspace");
    assert_eq!(server.call(&ann, &format!("DELETE /v1/sessions/{session}"), json!({}))["http"], 204);
    assert_eq!(server.get(&ann, "/v1/cells")["cells"], json!([]));
    keep(&bob, "true", Value::Null).stdout();
}

#[test]
fn a_server_that_is_told_to_end_stops_its_cells_first() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'");
    let (token, mut server) = (cell.token("a/run"), Server::start(&cell, &[]));
    let line = "(trap 'echo asked >last; exit' TERM; touch /tmp/ready; sleep 600 & wait) & until [ -e /tmp/ready ]; do sleep 0.02; done";
    let session = server.exec(&token, line, json!({"keep": true})).text("session_id").to_owned();
    server.signal(Signal::TERM);
    assert!(server.process.wait().unwrap().success());
    let server = Server::start(&cell, &[]);
    assert_eq!(server.file(&token, &session, "last").unwrap(), b"asked\n");
    server
        .exec(&token, "true", json!({"keep": true, "session_id": session}))
        .assert_says("notes", "told to end");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_request_to_another_of_the_replicas_reaches_the_cell_or_is_told_that_it_is_gone() {
    let (_cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    let keep =
        |server: &Server, line: &str| server.exec(&token, line, json!({"keep": true, "session_id": session}));
    let id = keep(&a, "echo kept >/tmp/note; sleep 600 &").text("cell_id").to_owned();
    b.put(&token, &session, "in", b"from b\n");
    let handed = keep(&b, "cat /tmp/note in | tee out");
    assert_eq!((handed.stdout(), handed.text("cell_id")), ("kept\nfrom b", &*id));
    assert_eq!(b.file(&token, &session, "out").unwrap(), b"kept\nfrom b\n");
    assert_eq!(b.get(&token, "/v1/cells").each("cells", "id"), [&id]);

    assert_eq!(b.call(&token, &format!("DELETE /v1/cells/{id}"), json!({}))["http"], 200);
    assert_eq!(a.get(&token, "/v1/cells")["cells"], json!([]));
    keep(&b, "touch /tmp/note").assert_says("notes", "It was stopped.");
    drop(b);
    wait_until(|| a.get(&token, "/v1/cells")["cells"] == json!([]));
    keep(&a, "[ ! -e /tmp/note ]").assert_says("notes", "was killed");
}
