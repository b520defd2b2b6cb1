//! On a server, an answer reaches whoever asked, and a grant goes no further than was meant.

use serde_json::{Value, json};

use crate::cell::{Cell, Reply};
use crate::server::Server;

/// A server with an admin, and the users `one` and `two`.
pub struct Team {
    pub server: Server,
    pub admin: String,
    pub users: [String; 2],
    pub cell: Cell,
}

impl Team {
    pub fn new(toml: &str) -> Self {
        let cell = Cell::with(&[("a.sh", "echo ran")]);
        cell.configure(toml);
        let (admin, users) =
            (cell.token("t/admin/lead"), ["t/run/one", "t/run/two"].map(|who| cell.token(who)));
        Self { server: Server::start(&cell, &[]), admin, users, cell }
    }

    pub fn run(&self, user: usize, args: &[&str]) -> Reply {
        let run = json!({"skill_name": "demo", "script_name": "a.sh", "args": args});
        self.server.call(&self.users[user], "POST /v1/runs", run)
    }

    /// The path of a new request.
    pub fn ask(&self, user: usize, args: &[&str]) -> String {
        format!("/v1/approvals/{}", self.run(user, args).text("request_id"))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.server.call(&self.admin, &format!("POST {path}"), body)
    }

    fn state(&self, user: usize, request: &str) -> String {
        self.server.get(&self.users[user], &format!("{request}/answer")).text("state").into()
    }
}

#[test]
fn whoever_asked_and_nobody_else_waits_for_the_answer_and_its_reason() {
    let team = Team::new("");
    let (request, stranger) = (team.ask(0, &[]), team.cell.token("u/admin"));
    let get = |token: &str, end: &str| team.server.get(token, &format!("{request}/{end}"));
    assert_eq!(get(&team.admin, "review")["script"]["content"], "echo ran");
    assert_eq!(get(&team.admin, "files/a.sh")["content"], "echo ran");
    let refused = [
        get(&team.users[0], "review"),
        get(&team.users[1], "answer"),
        get(&stranger, "answer"),
        get(&stranger, "review"),
    ];
    assert_eq!(refused.map(|reply| reply["http"].clone()), [403, 404, 404, 404]);
    assert_eq!(team.state(0, &request), "pending");
    std::thread::scope(|threads| {
        // More than a tenant has turns, so that waiting must take none.
        let waiting = [(); 6].map(|()| threads.spawn(|| get(&team.users[0], "answer?wait_seconds=600")));
        team.post(&request, json!({"approve": false, "reason": "Not now"}));
        for told in waiting {
            assert_eq!(
                told.join().unwrap().0,
                json!({"state": "declined", "reason": "Not now", "http": 200})
            );
        }
    });
    team.run(0, &[]).assert_says("notes", "Not now");
    assert_eq!(team.run(1, &[])["notes"], json!([]));
}

#[test]
fn an_approval_is_told_also_after_it_is_used_and_so_is_an_expiry() {
    let team = Team::new("");
    let (once, late) = (team.ask(0, &["once"]), team.ask(0, &["late"]));
    assert_eq!(team.post(&once, json!({"approve": true, "scope": "once", "user": "one"}))["http"], 400);
    team.post(&once, json!({"approve": true, "scope": "once"}));
    assert_eq!(team.run(0, &["once"]).stdout(), "ran");
    team.cell.sql("UPDATE requests SET expires_at = 1");
    assert_eq!([team.state(0, &once), team.state(0, &late)], ["approved", "expired"]);
}

#[test]
fn a_grant_for_one_user_answers_and_covers_only_theirs() {
    let team = Team::new("");
    let [first, second, others] = [team.ask(0, &["1"]), team.ask(0, &["2"]), team.ask(1, &[])];
    let operator = team.cell.json(&["token", "create", "--role", "operator"]);
    let metrics =
        || String::from_utf8(team.server.send(operator.text("token"), "GET /metrics", "", b"").body).unwrap();
    assert!(metrics().contains("\nskillcell_pending_requests 3\n"));
    assert_eq!(team.post(&first, json!({"approve": true, "user": "two"}))["http"], 400);
    team.post(&first, json!({"approve": true, "user": "one", "expires_in_seconds": 3600}));
    assert_eq!([team.state(0, &second), team.state(1, &others)], ["approved", "pending"]);
    assert_eq!(team.server.get(&team.admin, "/v1/approvals").each("pending", "user"), ["two"]);
    assert!(metrics().contains("\nskillcell_pending_requests 1\n"));
    assert_eq!([team.run(0, &[]).status(), team.run(1, &[]).status()], ["success", "approval_required"]);
    let grant = &team.server.get(&team.admin, "/v1/grants")["grants"][0];
    assert!(grant["user"] == "one" && grant["granted_by"].as_str().unwrap().starts_with("lead ("), "{grant}");
    assert!(grant["expires_at"].as_i64().unwrap() - grant["granted_at"].as_i64().unwrap() >= 3600);
    assert_eq!(team.post(&second, json!({"approve": false}))["http"], 404);
    // A program that answers a list that it read earlier still can.
    assert_eq!(team.post(&second, json!({"approve": true, "scope": "once"}))["http"], 200);
}

#[test]
fn one_users_grant_is_not_offered_to_another_and_is_revoked_alone() {
    let team = Team::new("");
    team.post("/v1/grants", json!({"skill": "demo", "user": "one", "hosts": ["api.example.com"]}));
    let request = team.ask(1, &[]);
    assert_eq!(team.server.get(&team.admin, &request)["hosts"], json!([]));
    team.post(&request, json!({"approve": true, "user": "two"}));
    let page = team.server.get(&team.admin, "/v1/grants?limit=1");
    let next = team.server.get(&team.admin, &format!("/v1/grants?cursor={}", page.text("next_cursor")));
    assert_eq!([page.each("grants", "user"), next.each("grants", "user")], [["one"], ["two"]]);
    team.server.send(&team.admin, "DELETE /v1/grants?skill=demo&user=one", "", b"");
    assert_eq!([team.run(0, &[]).status(), team.run(1, &[]).status()], ["approval_required", "success"]);
    assert_eq!(team.post("/v1/grants", json!({"skill": "demo", "user": ""}))["http"], 400);
}

#[test]
fn a_user_with_large_requests_loses_their_own_first() {
    let team = Team::new("");
    let (small, session) = (team.ask(0, &[]), team.server.new_session(&team.users[1]));
    // Each byte is six in JSON.
    let script = [&b"#"[..], &[1; 1 << 20]].concat();
    team.server.send(&team.users[1], &format!("PUT /v1/sessions/{session}/files/big.sh"), "", &script);
    let large = Vec::from_iter((0..6).map(|number| {
        let run = json!({"skill_name": "demo", "script_name": "/workspace/big.sh", "session_id": session, "args": [number.to_string()]});
        format!("/v1/approvals/{}", team.server.call(&team.users[1], "POST /v1/runs", run).text("request_id"))
    }));
    assert_eq!(
        [team.state(0, &small), team.state(1, &large[0]), team.state(1, &large[5])],
        ["pending", "expired", "pending"]
    );
}

#[test]
fn the_operators_cap_binds_new_grants_old_ones_and_what_a_skill_asks_for() {
    let team =
        Team::new("quotas.hosts = []\ntenants.t.hosts = ['*.Example.com', 'api.test:443', '93.184.0.0/16']");
    let status =
        |host: &str| team.post("/v1/grants", json!({"skill": "demo", "hosts": [host]}))["http"].clone();
    for host in ["*", "example.com", "badexample.com", "*.com", "api.test", "api.test:80", "93.0.0.0/8"] {
        assert_eq!(status(host), 403, "{host}");
    }
    for host in ["a.example.com:22", "*.b.example.com", "*.example.com", "API.test:443", "93.184.1.1"] {
        assert_eq!(status(host), 200, "{host}");
    }
    team.cell.sql(r#"UPDATE grants SET hosts = '["*"]'"#);
    let blocked = team.server.exec(&team.admin, "curl -s http://other.invalid", json!({}));
    assert_eq!(
        (&blocked["blocked_hosts"], &blocked["request_id"]),
        (&json!(["other.invalid:80"]), &json!(null))
    );
    blocked.assert_says("hint", "open only *.example.com");
    let other = team.server.call(
        &team.cell.token("u/admin"),
        "POST /v1/grants",
        json!({"skill": "demo", "hosts": ["a.example.com"]}),
    );
    other.assert_says("error", "no host");
    team.cell.configure("tenants.t.hosts = ['https://a']");
    team.cell.json(&["list"]).assert_says("error", "[tenants.t]");
}

#[test]
fn the_trail_is_filtered_by_user_and_an_unknown_parameter_is_named() {
    let team = Team::new("");
    team.ask(1, &[]);
    team.post(&team.ask(0, &[]), json!({"approve": false}));
    let kinds = |user: &str| {
        team.server.get(&team.admin, &format!("/v1/audit?user={user}")).each("events", "kind").join(" ")
    };
    assert_eq!(
        ["one", "two", "lead", "on"].map(kinds),
        ["declined run_pending", "run_pending", "declined", ""]
    );
    assert_eq!(
        team.cell.json(&["log", "--tenant", "t", "--user", "two"]).each("events", "kind"),
        ["run_pending"]
    );
    let head = |query: &str| team.server.send(&team.admin, &format!("GET /v1/audit?{query}"), "", b"").head;
    assert!(
        head("usr=one&a%0d%0a%22=1")
            .contains("warning: 299 skillcell \"unknown query parameters were ignored: usr, a%0d%0a%22\"")
    );
    assert!(!head("user=one&limit=1&kind=declined").contains("warning"));
}
