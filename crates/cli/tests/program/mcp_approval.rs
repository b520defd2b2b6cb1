//! Asking the person through an MCP client.

use serde_json::{Value, json};

use crate::cell::{Cell, wait_until};
use crate::client::{Client, LEGACY, MODERN, reply};
use crate::terminal::Terminal;

fn call(command: &str) -> Value {
    json!({"name": "shell_exec", "arguments": {"skill_name": "demo", "command": command}})
}

fn accept(decision: &str) -> Value {
    json!({"action": "accept", "content": {"decision": decision}})
}

fn asking(cell: &Cell, options: &[&str], version: &str) -> Client {
    Client::start(cell, options, version, json!({"elicitation": {}}))
}

fn resumed(command: &str, state: &Value, response: Value) -> Value {
    let mut params = call(command);
    (params["requestState"], params["inputResponses"]) = (state.clone(), json!({"approval": response}));
    params
}

#[test]
fn without_elicitation_the_hint_is_the_command_and_the_retry_works() {
    for version in [LEGACY, MODERN] {
        let cell = Cell::with(&[]);
        let mut client = Client::start(&cell, &[], version, json!({}));
        let hint = reply(&client.result("tools/call", call("echo a"))).text("hint").to_owned();
        let id = hint.split(['`', ' ']).find(|word| word.starts_with("req_")).unwrap();
        cell.follow(&hint);
        Terminal::showing(&cell, &["review", id]).converse(&[("[L]ater: ", "a\n")]);
        assert_eq!(reply(&client.result("tools/call", call("echo a"))).stdout(), "a");
    }
}

#[test]
fn each_answer_has_the_same_effect_on_every_revision() {
    for version in ["2025-06-18", LEGACY, MODERN] {
        let cell = Cell::with(&[]);
        let mut client = asking(&cell, &[], version);
        for (response, status) in [
            (json!({"action": "decline"}), "denied"),
            (accept("no"), "denied"),
            (json!({"action": "cancel"}), "approval_required"),
            (json!({"action": "accept", "content": {}}), "approval_required"),
            (accept("once"), "success"),
            (accept("always"), "success"),
        ] {
            let id = client.ask("tools/call", call("echo a"));
            let (question, result) = if version == MODERN {
                let asked = client.answer_to(id)["result"].take();
                (
                    asked["inputRequests"]["approval"].clone(),
                    client.result("tools/call", resumed("echo a", &asked["requestState"], response)),
                )
            } else {
                let asked = client.next(|message| message["method"] == "elicitation/create");
                client.send(json!({"id": asked["id"], "result": response}));
                (asked, client.answer_to(id)["result"].take())
            };
            assert!(
                question["params"]["message"].as_str().unwrap().contains("bash -c 'echo a'"),
                "{question}"
            );
            let result = reply(&result);
            assert_eq!(result.status(), status, "{version}");
            assert!(status == "success" || result.text("hint").contains("skillcell review req_"));
        }
        assert_eq!(reply(&client.result("tools/call", call("echo b"))).stdout(), "b");
    }
}

#[test]
fn state_cannot_be_forged_moved_or_used_twice() {
    let cell = Cell::with(&[]);
    let mut client = asking(&cell, &[], MODERN);
    let line = "echo >>ran";
    let [first, second] = [(); 2].map(|()| client.result("tools/call", call(line))["requestState"].take());
    let forged = json!(first.as_str().unwrap().replace(char::is_numeric, "0"));
    for (command, state, runs) in [
        (line, &forged, false),
        ("echo other >>ran", &first, false),
        (line, &second, true),
        (line, &second, false),
    ] {
        let answer = client.request("tools/call", resumed(command, state, accept("once")));
        assert_eq!(answer.get("result").is_some(), runs, "{answer}");
    }
    let mut stateless = call(line);
    stateless["inputResponses"] = json!({"approval": accept("always")});
    let state = client.result("tools/call", stateless)["requestState"].take();
    cell.write("skills/demo/new", "");
    assert_eq!(
        client.result("tools/call", resumed(line, &state, accept("always")))["resultType"],
        "input_required"
    );
    assert_eq!(cell.read("work/ran"), "\n");
}

#[test]
fn a_slow_answer_outlives_the_call_and_serves_the_next() {
    let cell = Cell::with(&[]);
    let mut client = asking(&cell, &["--wait", "1"], LEGACY);
    for _ in 0..2 {
        wait_until(|| reply(&client.result("tools/call", call("touch ran"))).status() == "approval_required");
    }
    let asked = client.next(|message| message["method"] == "elicitation/create");
    assert!(
        client.unread.iter().all(|message| message["method"] != "elicitation/create"),
        "it is asked once"
    );
    client.send(json!({"id": asked["id"], "result": accept("once")}));
    wait_until(|| cell.json(&["approvals", "list"])["pending"][0]["approved_once"] == true);
    client.result("tools/call", call("touch ran"));
    wait_until(|| cell.path("work/ran").exists());
}

#[test]
fn the_question_shows_the_input_and_is_asked_by_the_call_that_would_run() {
    let cell = Cell::with(&[]);
    let mut client = asking(&cell, &["--wait", "0"], MODERN);
    let mut params = call("bash");
    params["arguments"]["stdin"] = "echo unseen".into();
    let asked = client.result("tools/call", params.clone());
    assert!(
        asked["inputRequests"]["approval"]["params"]["message"].as_str().unwrap().contains("echo unseen")
    );
    params["requestState"] = asked["requestState"].clone();
    let pending = reply(&client.result("tools/call", params));
    assert_eq!(client.call("get_run", json!({"run_id": pending["run_id"]})).status(), "approval_required");
}
