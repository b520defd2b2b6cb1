//! What a server keeps apart: roles, tenants and users.

use serde_json::json;

use crate::cell::{Cell, manifest, wait_until};
use crate::server::Server;
use crate::web::Web;

pub fn zip(cell: &Cell, name: &str, script: &str) -> Vec<u8> {
    cell.write("upload/SKILL.md", manifest(name, ""));
    cell.write("upload/a.sh", script);
    std::fs::read(cell.json(&["pack", "../upload", "--output", "../upload.zip"]).text("path")).unwrap()
}

/// Each operation, the least role for it, and whose is the thing that it names or lists.
const ROUTES: [(&str, &str, &str); 43] = [
    ("GET /healthz", "none", ""),
    ("GET /metrics", "operator", ""),
    ("GET /v1/skills", "run", "tenant"),
    ("POST /v1/skills", "approve", ""),
    ("GET /v1/skills/{id}", "run", "tenant"),
    ("GET /v1/skills/{id}/needs", "run", "tenant"),
    ("GET /v1/skills/{id}/files/{path}", "run", "tenant"),
    ("GET /v1/skills/{id}/versions", "run", "tenant"),
    ("PUT /v1/skills/{id}/versions/{digest}", "approve", "tenant"),
    ("GET /v1/tools", "run", "tenant"),
    ("POST /v1/tools/{name}", "run", "user"),
    ("POST /v1/sessions", "run", ""),
    ("GET /v1/sessions", "run", "user"),
    ("PUT /v1/sessions/{id}/files/{path}", "run", "user"),
    ("GET /v1/sessions/{id}/files", "run", "user"),
    ("GET /v1/sessions/{id}/files/{path}", "run", "user"),
    ("POST /v1/runs", "run", "user"),
    ("GET /v1/runs", "run", "tenant"),
    ("GET /v1/runs/{id}", "run", "user"),
    ("GET /v1/runs/{id}/events", "run", "user"),
    ("DELETE /v1/runs/{id}", "run", "user"),
    ("GET /v1/cells", "run", "user"),
    ("DELETE /v1/cells/{id}", "run", "user"),
    ("GET /v1/approvals", "approve", "tenant"),
    ("GET /v1/approvals/{request_id}", "approve", "tenant"),
    ("GET /v1/approvals/{request_id}/review", "approve", "tenant"),
    ("GET /v1/approvals/{request_id}/files/{path}", "approve", "tenant"),
    ("GET /v1/approvals/{request_id}/answer", "run", "tenant"),
    ("POST /v1/approvals/{request_id}", "approve", "tenant"),
    ("POST /v1/grants", "approve", "tenant"),
    ("GET /v1/grants", "approve", "tenant"),
    ("DELETE /v1/grants", "approve", "tenant"),
    ("GET /v1/secrets", "run", "user"),
    ("DELETE /v1/secrets/{name}", "run", "user"),
    ("PUT /v1/secrets/{name}", "run", ""),
    ("GET /v1/usage", "run", ""),
    ("GET /v1/policy", "admin", "tenant"),
    ("PUT /v1/policy", "admin", ""),
    ("GET /v1/audit", "admin", "tenant"),
    ("GET /v1/audit/verification", "admin", ""),
    ("DELETE /v1/sessions/{id}/files/{path}", "run", "user"),
    ("DELETE /v1/sessions/{id}", "run", "user"),
    ("DELETE /v1/skills/{id}", "approve", "tenant"),
];

#[test]
fn every_route_checks_its_role_and_shows_nothing_of_another_tenant_or_user() {
    let cell = Cell::with(&[]);
    let roles = ["run", "approve", "admin"];
    let [run, approve, admin] = roles.map(|role| cell.token(&format!("a/{role}/ada")));
    let (operator, colleague, stranger) = (
        cell.json(&["token", "create", "--role", "operator"]).text("token").to_owned(),
        cell.token("a/admin/bob"),
        cell.token("b/admin/ada"),
    );
    let server = Server::start(&cell, &[]);
    let document = server.get("", "/openapi.json");
    assert!(!["`None`", "[`"].iter().any(|rust| document["components"].to_string().contains(rust)));
    let paths = document["paths"].as_object().unwrap().iter();
    let mut documented: Vec<String> = paths
        .flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect();
    let mut listed = ROUTES.map(|(route, ..)| route);
    documented.sort();
    listed.sort();
    assert_eq!(documented, listed);

    let skill = server.send(&approve, "POST /v1/skills", "", &zip(&cell, "ours", "")).json();
    let (session, other) = (server.new_session(&run), zip(&cell, "other", ""));
    let arguments = json!({"skill_name": "ours", "script_name": "a.sh", "session_id": session});
    let pending = server.call(&run, "POST /v1/runs", arguments.clone());
    server.call(&run, "PUT /v1/secrets/OURS", json!({"value": "hidden"}));
    server.call(&admin, "PUT /v1/policy", json!({"rules": {"ours": "ask"}}));
    server.call(&admin, "POST /v1/grants", json!({"skill": "demo"}));
    let kept = server.exec(&run, "true", json!({"session_id": session, "keep": true}));
    for (route, least, owner) in ROUTES {
        let kind = route.split('/').nth(2).unwrap_or_default();
        let (id, name, body) = match kind {
            "skills" => (skill.text("id"), "", json!({})),
            "sessions" => (&*session, "", json!({})),
            "runs" | "tools" => (pending.text("run_id"), "run_skill_script", arguments.clone()),
            "cells" => (kept.text("cell_id"), "", json!({})),
            "approvals" => ("", "", json!({"approve": false})),
            "grants" => ("", "", json!({"skill": "ours"})),
            "secrets" => ("", "OURS", json!({"value": "hidden"})),
            _ => ("", "", json!({})),
        };
        let filled = [
            ("{id}", id),
            ("{name}", name),
            ("{path}", "a.sh"),
            ("{digest}", skill.text("digest")),
            ("{request_id}", pending.text("request_id")),
        ];
        let line = filled
            .iter()
            .fold(route.replace("DELETE /v1/grants", "DELETE /v1/grants?skill=ours"), |line, (from, to)| {
                line.replace(from, to)
            });
        let body = if route == "POST /v1/skills" { other.clone() } else { body.to_string().into_bytes() };
        let ask = |token: &str| {
            let response = server.send(token, &line, "", &body);
            (response.status, String::from_utf8_lossy(&response.body).into_owned())
        };
        let rank = roles.iter().position(|role| *role == least);
        if least != "none" {
            assert_eq!([ask("").0, ask("skc_wrong").0], [401; 2], "{route}");
            let too_low =
                [&run, &approve, &admin].into_iter().take(rank.unwrap_or(3)).chain(rank.map(|_| &operator));
            too_low.for_each(|token| assert_eq!(ask(token).0, 403, "{route}"));
        }
        let is_ours = |text: &str| {
            text.to_lowercase().contains("ours\"") || text.contains("ours:") || text.contains(&session)
        };
        let is_list = route.starts_with("GET") && !route.contains('{');
        for outsider in [&stranger, &colleague]
            .into_iter()
            .take(["", "tenant", "user"].iter().position(|whose| *whose == owner).unwrap())
        {
            let (status, text) = ask(outsider);
            assert!(
                if is_list {
                    status == 200 && !is_ours(&text)
                } else {
                    status == 404 || text.contains("session_not_found")
                },
                "{route}: {status} {text}"
            );
        }
        let (status, text) = ask(rank.map_or(&operator, |rank| [&run, &approve, &admin][rank]));
        assert!(
            status < 300 && !text.contains("hidden\"") && (!is_list || owner.is_empty() || is_ours(&text)),
            "{route}: {status} {text}"
        );
    }
    assert_eq!(["", &operator].map(|token| server.send(token, "POST /mcp", "", b"{}").status), [401, 403]);
}

#[test]
fn a_token_is_stored_as_a_hash_and_stops_working_when_revoked_or_expired() {
    let cell = Cell::new();
    let server = Server::start(&cell, &[]);
    let made = cell.json(&["token", "create", "--tenant", "a", "--role", "run", "--expires-in", "1h"]);
    let (token, other) = (made.text("token"), cell.token("a/run"));
    assert_eq!([token, &other].map(|token| server.get(token, "/v1/skills")["http"].clone()), [200; 2]);
    assert_eq!(cell.shell(&format!("grep -rl {token} state log || true")), "");
    cell.sql("UPDATE tokens SET expires_at = expires_at - 3601");
    cell.json(&["token", "revoke", cell.json(&["token", "list"]).each("tokens", "id")[1]]);
    assert_eq!(
        [token, &other].map(|token| server.get(token, "/v1/skills").code().to_owned()),
        ["unauthorized"; 2]
    );
    assert_eq!(
        cell.json(&["log", "--tenant", "a"]).each("events", "kind"),
        ["token_created", "token_created", "token_revoked"]
    );
    assert_eq!(
        cell.json(&["token", "create", "--tenant", "local", "--role", "run"]).code(),
        "invalid_arguments"
    );
}

#[test]
fn an_upload_keeps_its_id_and_versions_and_gains_nothing_from_its_name() {
    let cell = Cell::with(&[("a.sh", "echo operator")]);
    cell.configure("[approval.rules]\ndemo = 'allow'");
    let (admin, server) = (cell.token("a/admin"), Server::start(&cell, &[]));
    let run = || server.call(&admin, "POST /v1/runs", json!({"skill_name": "demo", "script_name": "a.sh"}));
    assert_eq!(
        (run().stdout(), server.call(&admin, "DELETE /v1/skills/demo", json!({})).code()),
        ("operator", "forbidden")
    );
    let versions = ["one", "two"].map(|text| {
        let uploaded =
            server.send(&admin, "POST /v1/skills", "", &zip(&cell, "demo", &format!("echo {text}"))).json();
        server.call(
            &admin,
            &format!("POST /v1/approvals/{}", run().text("request_id")),
            json!({"approve": true}),
        );
        assert_eq!(run().stdout(), text);
        uploaded
    });
    assert_eq!(versions[0]["id"], versions[1]["id"]);
    let first = server.get(&admin, "/v1/skills/demo/versions?limit=1");
    let second =
        server.get(&admin, &format!("/v1/skills/demo/versions?limit=1&cursor={}", first.text("next_cursor")));
    assert_eq!(
        [&first["versions"][0]["digest"], &second["versions"][0]["digest"], &second["next_cursor"]],
        [&versions[1]["digest"], &versions[0]["digest"], &json!(null)]
    );
    server.call(&admin, &format!("PUT /v1/skills/demo/versions/{}", versions[0].text("digest")), json!({}));
    assert_eq!(run().stdout(), "one");
    assert_eq!(server.send(&admin, "POST /v1/skills", "", b"PK no zip").json().code(), "invalid_archive");
    server.call(&admin, "DELETE /v1/skills/demo", json!({}));
    assert_eq!((run().stdout(), &server.get(&admin, "/v1/grants")["grants"]), ("operator", &json!([])));
}

#[test]
fn a_tenants_rules_are_capped_by_the_operators_and_its_switch_stops_its_scripts() {
    let cell = Cell::with(&[("a.sh", ""), ("b.sh", "")]);
    cell.configure("[approval.rules]\n'demo:b.sh' = 'deny'");
    let (admin, other, server) = (cell.token("a/admin"), cell.token("b/admin"), Server::start(&cell, &[]));
    let run = |token: &str, script: &str| {
        server
            .call(token, "POST /v1/runs", json!({"skill_name": "demo", "script_name": script}))
            .status()
            .to_owned()
    };
    server.call(&admin, "PUT /v1/policy", json!({"default": "allow"}));
    assert_eq!(
        [run(&admin, "a.sh"), run(&admin, "b.sh"), run(&other, "a.sh")],
        ["success", "denied", "approval_required"]
    );
    let going = server.call(&admin, "POST /v1/runs", json!({"command": "sleep 100", "wait_seconds": 0}));
    server.call(&admin, "PUT /v1/policy", json!({"scripts_enabled": false}));
    let edited = server.call(&admin, "PUT /v1/policy", json!({"rules": {"x": "deny"}}));
    assert_eq!((&edited["default"], &edited["scripts_enabled"]), (&json!("allow"), &json!(false)));
    assert_eq!(
        server.get(&admin, &format!("/v1/runs/{}?wait_seconds=60", going.text("run_id"))).status(),
        "cancelled"
    );
    assert_eq!(run(&admin, "a.sh"), "denied");
}

#[test]
fn a_users_secret_comes_before_the_tenants_and_a_session_keeps_to_its_skills() {
    let cell = Cell::with(&[("a.sh", "echo ${#API_KEY}")]);
    cell.skill("other", &[]);
    let [admin, ada, bob] = ["a/admin", "a/run/ada", "a/run/bob"].map(|who| cell.token(who));
    let server = Server::start(&cell, &[]);
    server.call(&admin, "POST /v1/grants", json!({"skill": "demo", "secrets": ["API_KEY"]}));
    server.call(&admin, "PUT /v1/secrets/API_KEY", json!({"value": "tenant"}));
    server.call(&ada, "PUT /v1/secrets/API_KEY", json!({"value": "ada"}));
    assert_eq!(server.call(&bob, "DELETE /v1/secrets/API_KEY", json!({}))["http"], 404);
    let run = |token: &str, session| {
        server.call(
            token,
            "POST /v1/runs",
            json!({"skill_name": "demo", "script_name": "a.sh", "session_id": session}),
        )
    };
    assert_eq!([run(&ada, json!(null)).stdout(), run(&bob, json!(null)).stdout()], ["3", "6"]);
    let limited = server.call(&ada, "POST /v1/sessions", json!({"skills": ["other"]}));
    assert_eq!(run(&ada, limited["session_id"].clone()).code(), "skill_not_found");
}

#[test]
fn only_the_operator_opens_a_private_address() {
    let mut cell = Cell::with(&[]);
    let web = Web::serving(&mut cell);
    let (admin, fetch) = (
        cell.token("a/admin"),
        format!("curl -sf {0} || curl -sf app.localhost:{1}", web.plain, &web.plain[10..]),
    );
    let server = Server::start(&cell, &[]);
    assert_eq!(
        server.call(&admin, "POST /v1/grants", json!({"skill": "demo", "hosts": [web.plain]})).code(),
        "forbidden"
    );
    server.call(
        &admin,
        "POST /v1/grants",
        json!({"skill": "demo", "hosts": ["*", "*.localhost", "0.0.0.0/0"]}),
    );
    // However it got into a grant.
    cell.sql("UPDATE grants SET hosts = replace(hosts, '[', '[\"127.0.0.1\", ')");
    let blocked = server.exec(&admin, &fetch, json!({}));
    assert_eq!(
        (blocked.status(), &blocked["request_id"], web.requests().len()),
        ("nonzero_exit", &json!(null), 0)
    );
    cell.configure(&format!("[skills.demo]\nhosts = [{:?}]", web.plain));
    assert_eq!(Server::start(&cell, &[]).exec(&admin, &fetch, json!({})).stdout(), "hello");
}

#[test]
fn a_tenant_that_is_over_its_quotas_is_told_to_wait_and_another_is_served() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'\nlimits.concurrent_runs = 2\n[tenants.a]\nqueued_runs = 1\nsessions = 1\ndisk_mib = 1");
    let (greedy, other, server) = (cell.token("a/run"), cell.token("b/run"), Server::start(&cell, &[]));
    let session = server.new_session(&greedy);
    let (hold, file) = (
        json!({"command": "sleep 100", "session_id": session, "wait_seconds": 0}),
        format!("/v1/sessions/{session}/files"),
    );
    let held = [(); 2].map(|()| server.call(&greedy, "POST /v1/runs", hold.clone()));
    let refusals = [
        ("POST /v1/runs", hold.to_string()),
        ("POST /v1/sessions", String::new()),
        (&format!("PUT {file}/large"), "x".repeat(1 << 20) + "x"),
    ];
    for (line, body) in refusals {
        let refused = server.send(&greedy, line, "", body.as_bytes());
        assert!(refused.status == 429 && refused.head.contains("retry-after: "), "{line}: {}", refused.head);
    }
    assert_eq!(server.exec(&other, "echo served", json!({})).stdout(), "served");
    held.iter().for_each(|run| {
        assert_eq!(
            server.call(&greedy, &format!("DELETE /v1/runs/{}", run.text("run_id")), json!({})).status(),
            "cancelled"
        )
    });

    let in_session = json!({"session_id": session});
    server.exec(&greedy, "head -c 2M /dev/zero >large", in_session.clone());
    assert_eq!(server.exec(&greedy, "touch more", in_session.clone()).status(), "nonzero_exit");
    server.call(&greedy, &format!("DELETE {file}/large"), json!({}));
    wait_until(|| server.exec(&greedy, "touch more", in_session.clone())["status"] == "success");
}
