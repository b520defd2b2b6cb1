//! What the MCP specification and HTTP demand of messages, where clients differ in what they send.

use serde_json::{Value, json};

use crate::cell::Cell;
use crate::client::Client;
use crate::server::Server;

const WITH_BATCHES: &str = "2025-03-26";

fn request(id: u32, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn batch() -> Value {
    let cancelled =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 99}});
    let load = json!({"name": "load_skill", "arguments": {"skill_name": "demo"}});
    json!([
        request(11, "tools/call", load),
        cancelled,
        request(12, "tools/list", json!({})),
        request(13, "ping", json!({}))
    ])
}

fn ids_with_results(answers: &[Value]) -> Vec<u64> {
    let mut ids = Vec::from_iter(
        answers
            .iter()
            .filter(|answer| answer["result"].is_object())
            .filter_map(|answer| answer["id"].as_u64()),
    );
    ids.sort();
    ids
}

#[test]
fn a_batch_is_answered_with_one_list_in_the_revision_that_has_batches() {
    let cell = Cell::with(&[]);
    let mut client = Client::start(&cell, &[], WITH_BATCHES, json!({}));
    let mut messages = batch();
    messages.as_array_mut().unwrap().push(json!(7));
    client.write(&messages.to_string());
    let answers = client.next(Value::is_array);
    assert_eq!(
        (ids_with_results(answers.as_array().unwrap()), &answers[0]["error"]["code"]),
        (vec![11, 12, 13], &json!(-32600))
    );
    client.write(&json!(vec![request(1, "ping", json!({})); 33]).to_string());
    assert!(client.next(|_| true)["error"]["message"].as_str().unwrap().contains("from 1 to 32"));

    let mut later = Client::plain(&cell, &[]);
    later.write(&batch().to_string());
    assert_eq!(later.next(|_| true)["error"]["code"], -32600);
}

#[test]
fn over_http_a_client_can_add_a_slash_accept_anything_and_send_a_batch() {
    let cell = Cell::with(&[]);
    let (server, token) = (Server::start(&cell, &[]), cell.token("a/run"));
    let post = |headers: &str, body: Value| {
        let headers = format!("Content-Type: application/json\r\nAccept: */*\r\n{headers}");
        server.send(&token, "POST /mcp/", &headers, body.to_string().as_bytes())
    };
    let hello = json!({"protocolVersion": WITH_BATCHES, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let first = post("", request(1, "initialize", hello));
    let session =
        first.head.lines().find(|line| line.starts_with("mcp-session-id")).unwrap().to_owned() + "\r\n";
    assert_eq!(
        post(&session, json!([{"jsonrpc": "2.0", "method": "notifications/initialized"}])).status,
        202
    );
    let events = String::from_utf8(post(&session, batch()).body).unwrap();
    let answers = Vec::from_iter(
        events.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()),
    );
    assert_eq!(ids_with_results(&answers), [11, 12, 13], "{events}");
    // Each of these may take 40 MiB of the tenant's 96.
    let reads =
        [21, 21, 22, 23].map(|id| request(id, "resources/read", json!({"uri": "skill://demo/SKILL.md"})));
    assert_eq!(
        String::from_utf8(post(&session, json!(reads)).body).unwrap().matches("Do the thing").count(),
        4
    );
    assert_eq!(post(&session, json!([request(1, "ping", json!({})), 7])).status, 400);
    assert_eq!(post("Mcp-Session-Id: gone\r\n", batch()).status, 404);
    assert!(post(&format!("{session}MCP-Protocol-Version: 2025-11-25\r\n"), batch()).status >= 400);
}

#[test]
fn an_unknown_tool_is_an_error_of_the_protocol_and_a_skill_past_the_extensions_limits_is_not_listed() {
    let cell = Cell::with(&[]);
    cell.skill("many", &[]);
    cell.skill("large", &[("a", &"x".repeat(9 << 20)), ("b", &"x".repeat(8 << 20))]);
    cell.shell("cd skills/many && touch $(seq 512) && cd ../demo && touch $(seq 511)");
    let mut client = Client::plain(&cell, &[]);
    let answer = client.request("tools/call", json!({"name": "nothing"}));
    assert_eq!(
        (&answer["error"]["code"], answer.to_string().contains("search_skills")),
        (&json!(-32602), true)
    );
    let listed = client.result("skills/list", json!({}));
    assert_eq!(
        (listed["skills"].as_array().unwrap().len(), &listed["skills"][0]["uri"]),
        (1, &json!("skill://demo/SKILL.md"))
    );
}
