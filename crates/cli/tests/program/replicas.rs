//! Two servers with a disk each, on one PostgreSQL and one bucket. `scripts/test-engines` runs these.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::cell::{Cell, Reply, backend, wait_until};
use crate::server::{Client, MCP_HEADERS, Server};
use crate::tenants::zip;

/// With an admin's token. The skill `demo` needs no approval.
pub fn pair() -> (Cell, String, [Server; 2]) {
    let cell = Cell::local().shared();
    cell.skill("demo", &[]);
    cell.configure("approval.rules.demo = 'allow'\nkubernetes.warm_pods = 1");
    let servers = std::thread::scope(|scope| {
        ["a", "b"]
            .map(|name| scope.spawn(|| Server::replica(&cell, name)))
            .map(|thread| thread.join().unwrap())
    });
    let token = cell.token("t/admin");
    (cell, token, servers)
}

impl Client {
    pub fn file(&self, token: &str, session: &str, path: &str) -> Option<Vec<u8>> {
        let response = self.send(token, &format!("GET /v1/sessions/{session}/files/{path}"), "", b"");
        assert!([200, 404].contains(&response.status), "{:?}", response.json());
        (response.status == 200).then_some(response.body)
    }

    #[track_caller]
    pub fn put(&self, token: &str, session: &str, path: &str, content: &[u8]) {
        let response = self.send(token, &format!("PUT /v1/sessions/{session}/files/{path}"), "", content);
        assert!(response.status < 300, "{:?}", response.json());
    }

    /// Returns the run's path once it has printed something.
    pub fn going(&self, token: &str, session: &str, command: &str) -> String {
        let run = self.exec(token, command, json!({"session_id": session, "wait_seconds": 0}));
        let path = format!("/v1/runs/{}", run.text("run_id"));
        wait_until(|| self.get(token, &path)["stdout"].as_str().is_some_and(|text| !text.is_empty()));
        path
    }

    pub fn ended(&self, token: &str, path: &str) -> Reply {
        self.get(token, &format!("{path}?wait_seconds=100"))
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn any_replica_serves_any_upload_approval_secret_and_key() {
    let (cell, token, [a, b]) = pair();
    let first = a.send(&token, "POST /v1/skills", "", &zip(&cell, "ours", "echo one ${#API_KEY}")).json();
    let body = json!({"skill_name": "ours", "script_name": "a.sh"}).to_string();
    let run =
        |server: &Server, headers| server.send(&token, "POST /v1/runs", headers, body.as_bytes()).json();
    a.call(
        &token,
        &format!("POST /v1/approvals/{}", run(&b, "").text("request_id")),
        json!({"approve": true}),
    );
    a.call(&token, "PUT /v1/secrets/API_KEY", json!({"value": "hidden"}));
    a.call(&token, "POST /v1/grants", json!({"skill": "ours", "secrets": ["API_KEY"]}));
    let [one, two] = std::thread::scope(|scope| {
        [&a, &b]
            .map(|server| scope.spawn(|| run(server, "Idempotency-Key: k\r\n")))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!((one.stdout(), &one.0), ("one 6", &two.0));

    b.send(&token, "POST /v1/skills", "", &zip(&cell, "ours", "echo two"));
    assert_eq!(run(&a, "").status(), "approval_required");
    b.call(&token, &format!("PUT /v1/skills/ours/versions/{}", first.text("digest")), json!({}));
    assert_eq!(run(&a, "").stdout(), "one 6");
    b.call(&token, "DELETE /v1/skills/ours", json!({}));
    assert_eq!((run(&a, "").code(), cell.objects().len()), ("skill_not_found", 0));
    assert_eq!(a.get(&token, "/v1/audit/verification")["ok"], true);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_question_over_mcp_is_answered_on_another_replica_and_only_once() {
    let (_cell, token, [a, b]) = pair();
    let state = a.mcp_exec(&token, "echo ran", json!({}))["result"]["requestState"].clone();
    let answer = json!({"requestState": state, "inputResponses": {"approval": {"action": "accept", "content": {"decision": "once"}}}});
    assert!(b.mcp_exec(&token, "echo other", answer.clone())["error"].is_object());
    assert!(b.mcp_exec(&token, "echo ran", answer.clone()).to_string().contains(r#"\"stdout\":\"ran\\n"#));
    assert!(a.mcp_exec(&token, "echo ran", answer)["error"].is_object());

    // An older client has no session to lose.
    let call = |server: &Server, method: &str, params: Value| {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
        server.send(
            &token,
            "POST /mcp",
            &format!("{MCP_HEADERS}MCP-Protocol-Version: 2025-06-18\r\n"),
            body.as_bytes(),
        )
    };
    let hello = call(
        &a,
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}),
    );
    assert!(hello.status == 200 && !hello.head.contains("mcp-session-id"), "{}", hello.head);
    call(
        &b,
        "tools/call",
        json!({"name": "write_sandbox_file", "arguments": {"path": "note", "content": "from b"}}),
    );
    let read = call(&a, "tools/call", json!({"name": "read_sandbox_file", "arguments": {"path": "note"}}));
    assert!(String::from_utf8_lossy(&read.body).contains("from b"));
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_run_is_followed_cancelled_and_switched_off_from_another_replica() {
    let (_cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    let run = a.going(&token, &session, "trap '' TERM; seq 20000; touch kept; sleep 100");
    wait_until(|| {
        b.get(&token, &run)["stdout"].as_str().is_some_and(|tail| tail.ends_with("19999\n20000\n"))
    });
    let stream = BufReader::new(b.open(&token, &format!("GET {run}/events"), "", b"")).lines();
    let mut events =
        stream.filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok());
    let mut followed = String::new();
    while !followed.ends_with("20000\n") {
        followed += events.next().unwrap()["text"].as_str().unwrap();
    }
    assert_eq!(followed.lines().count(), 20000);
    assert_eq!(b.call(&token, &format!("DELETE /v1/sessions/{session}"), json!({})).code(), "session_busy");
    assert_eq!(b.call(&token, &format!("DELETE {run}"), json!({})).status(), "cancelled");
    assert_eq!(
        (&events.next().unwrap()["status"], b.file(&token, &session, "kept")),
        (&json!("cancelled"), Some(vec![]))
    );

    let run = a.going(&token, &session, "echo a; sleep 100");
    b.call(&token, "PUT /v1/policy", json!({"scripts_enabled": false}));
    assert_eq!(b.ended(&token, &run).status(), "cancelled");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_sessions_runs_take_turns_in_one_sandbox() {
    let (cell, token, servers) = pair();
    let session = servers[0].new_session(&token);
    servers[1].put(&token, &session, "count", b"0");
    let add = |place: usize| {
        servers[place % 2].exec(
            &token,
            "n=$(cat count); sleep 0.1; echo $((n + 1)) | tee count",
            json!({"session_id": session, "wait_seconds": 100}),
        )
    };
    let runs = std::thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5].map(|place| scope.spawn(move || add(place))).map(|thread| thread.join().unwrap())
    });
    let mut counts = runs.each_ref().map(Reply::stdout);
    counts.sort();
    assert_eq!(counts, ["1", "2", "3", "4", "5", "6"]);
    assert!(backend().is_none() || cell.sandboxes().len() == 1);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn every_kind_of_file_moves_between_replicas_and_the_bucket_keeps_no_waste() {
    let (cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    let exec = |server: &Server, line: &str| {
        server.exec(&token, line, json!({"session_id": session})).stdout().to_owned()
    };
    let look = "find . ~ -mindepth 1 -printf '%p %y %m %l\\n' -type f -printf '%T@\\n' -exec cksum {} + | sort | cat -v";
    for (from, to, change) in [
        (
            &a,
            &b,
            "mkdir -p d/e many; head -c 12M /dev/urandom >d/large; touch empty ~/home $'\\xff'; ln -s /etc d/link; echo x >tool; chmod 750 tool; for n in $(seq 300); do head -c 40K /dev/urandom >many/$n; done",
        ),
        (&b, &a, "rm -r d tool many/[12]*; echo now a file >d; mkdir tool; echo y >>empty"),
        (&a, &b, "rm many/?? d; chmod 600 empty"),
    ] {
        assert_eq!(exec(from, &format!("{change}; {look}")), exec(to, look), "{change}");
    }
    assert!(cell.objects().iter().sum::<u64>() < 2 * 9 * (40 << 10), "{:?}", cell.objects());

    // A file that is put elsewhere during a run is kept, with the folder that the run removes.
    let run = a.going(&token, &session, "rm -r many; touch made; echo a; sleep 100");
    b.put(&token, &session, "many/new", b"new");
    a.call(&token, &format!("DELETE {run}"), json!({}));
    for server in [&a, &b] {
        assert_eq!(exec(server, "ls made many/*"), "made\nmany/new");
    }
    assert_eq!(b.call(&token, &format!("DELETE /v1/sessions/{session}"), json!({}))["http"], 204);
    assert_eq!(
        (a.exec(&token, "true", json!({"session_id": session})).code(), cell.objects()),
        ("session_not_found", vec![])
    );
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_session_from_before_there_was_a_bucket_moves_into_it() {
    let mut cell = Cell::local().shared();
    cell.variables.remove("SKILLCELL_DATABASE_URL");
    let (url, session) = (cell.variables.remove("SKILLCELL_STORAGE_URL").unwrap(), cell.new_session());
    cell.write("work/old", "kept");
    cell.json(&["session", "put", &session, "old"]);
    cell.configure(&format!("storage = '{url}'"));
    assert_eq!(cell.json(&["session", "files", &session]).each("files", "path"), ["old"]);
    cell.shell("rm -r state/state/sessions");
    assert_eq!(cell.text(&["session", "get", &session, "old"]), "kept");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn wrong_settings_are_named_without_their_passwords_and_nothing_is_acknowledged() {
    let mut cell = Cell::local().shared();
    // Else the variable that psql is given would name the authority that a URL leaves out.
    cell.variables.insert("PGSSLROOTCERT", "system".into());
    let (session, right) = (cell.new_session(), cell.variables.clone());
    cell.write("work/file", "x");
    let [database, storage] = ["SKILLCELL_DATABASE_URL", "SKILLCELL_STORAGE_URL"];
    for (name, value, words) in [
        (database, right[database].replace("-password", "-password2"), "password authentication failed"),
        (database, right[database].split('&').next().unwrap().into(), "certificate"),
        (database, right[database].replace("postgres:/", "mysql:/"), "URL cannot be used"),
        (storage, "https://test".into(), "URL cannot be used"),
        ("AWS_SECRET_ACCESS_KEY", "test-password".into(), "403"),
    ] {
        cell.variables.insert(name, value);
        let refused = cell.json(&["session", "put", &session, "file"]);
        refused.assert_says("error", words);
        assert!(!refused.to_string().contains("test-password"), "{refused:?}");
        assert!(
            [&["doctor"][..], &["serve", "--listen=127.0.0.1:0"]]
                .iter()
                .all(|args| cell.text(args).contains(words))
        );
        cell.variables = right.clone();
    }
    assert_eq!(cell.json(&["session", "files", &session])["files"], json!([]));
    cell.sql("INSERT INTO migrations VALUES (99)");
    cell.json(&["session", "list"]).assert_says("error", "newer skillcell");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn edits_of_one_file_on_two_replicas_all_stay() {
    let (_cell, token, servers) = pair();
    let lines = |word: &str| String::from_iter((0..16).map(|n| format!("{word} {n}.\n")));
    servers[0].call(
        &token,
        "POST /v1/tools/write_sandbox_file",
        json!({"path": "file", "content": lines("old")}),
    );
    std::thread::scope(|scope| {
        for n in 0..16 {
            let (server, token) = (&servers[n % 2], &token);
            let edit =
                json!({"path": "file", "old_string": format!("old {n}."), "new_string": format!("new {n}.")});
            scope.spawn(move || {
                assert_eq!(server.call(token, "POST /v1/tools/edit_sandbox_file", edit)["is_error"], false)
            });
        }
    });
    let read = servers[1].call(&token, "POST /v1/tools/read_sandbox_file", json!({"path": "file"}));
    assert_eq!(read.text("text").matches("new ").count(), 16, "{read:?}");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_change_to_one_file_neither_saves_nor_undoes_what_a_run_is_writing() {
    let (_cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    a.exec(&token, "echo old >small; head -c 100K /dev/zero >large", json!({"session_id": session})).stdout();
    let run = a.going(&token, &session, "echo new >small; echo started; sleep 100");
    // This moves the small file to an object of its own.
    b.call(&token, &format!("DELETE /v1/sessions/{session}/files/large"), json!({}));
    a.put(&token, &session, "other", b"");
    assert_eq!(b.file(&token, &session, "small").unwrap(), b"old\n");
    a.call(&token, &format!("DELETE {run}"), json!({}));
    assert_eq!(b.file(&token, &session, "small").unwrap(), b"new\n");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_missing_object_costs_only_its_own_files() {
    let (cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    for (path, size) in [("kept", 1), ("d/deleted", 2), ("rewritten", 3)] {
        a.put(&token, &session, path, &vec![b'x'; size]);
    }
    [2, 3].into_iter().for_each(|size| cell.lose_object(size));
    let (files, list) = (format!("/v1/sessions/{session}/files"), "find . -type f | sort");
    b.get(&token, &format!("{files}/rewritten")).assert_says("error", "missing from storage");
    let run = b.exec(&token, list, json!({"session_id": session}));
    assert_eq!(run.stdout(), "./kept");
    run.assert_says("notes", "`d/deleted`, `rewritten`");
    // The other replica's copy is not taken for deleted.
    assert_eq!(a.file(&token, &session, "rewritten").unwrap(), b"xxx");

    b.put(&token, &session, "rewritten", b"new");
    assert_eq!(b.call(&token, &format!("DELETE {files}/d/deleted"), json!({}))["http"], 204);
    for server in [&a, &b] {
        let run = server.exec(&token, list, json!({"session_id": session}));
        assert_eq!((run.stdout(), &run["notes"]), ("./kept\n./rewritten", &json!([])));
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_tree_that_is_too_deep_to_save_is_refused_and_the_session_goes_on() {
    let (_cell, token, [a, b]) = pair();
    let (session, long) = (a.new_session(&token), format!("{}/", "d".repeat(250)).repeat(20) + "f");
    a.put(&token, &session, &long, b"long");
    a.put(&token, &session, "nest.py", crate::trees::NEST.as_bytes());
    let put = format!("PUT /v1/sessions/{session}/files/{}f", "a/".repeat(300));
    assert_eq!(a.send(&token, &put, "", b"").json().code(), "too_large");
    let run = a.exec(&token, "python nest.py deep a 300 f", json!({"session_id": session}));
    run.assert_says("error", "over 200 folders deep");
    for server in [&a, &b] {
        assert_eq!(server.file(&token, &session, &long).unwrap(), b"long");
        assert_eq!(server.exec(&token, "test ! -e deep", json!({"session_id": session})).stdout(), "");
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_denial_on_one_replica_ends_a_run_on_the_other() {
    let (_cell, token, [a, b]) = pair();
    let run = a.going(&token, &a.new_session(&token), "echo going; sleep 300");
    b.call(&token, "PUT /v1/policy", json!({"rules": {"demo": "deny"}}));
    b.ended(&token, &run).assert_says("outcome", "now denies");
}
