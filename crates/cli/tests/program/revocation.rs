//! Taking an approval back reaches the runs that wait and those that are going.

use serde_json::{Value, json};

use crate::cell::{Cell, Reply, wait_until};
use crate::server::Server;

/// A server with one turn, which the skill `other` holds. Its admin has granted `demo` a secret.
struct Scene {
    server: Server,
    admin: String,
    holder: String,
    _cell: Cell,
}

impl Scene {
    fn new() -> Self {
        let cell = Cell::with(&[("a.sh", "echo ${#API_KEY}; sleep $1")]);
        cell.skill("other", &[("a.sh", "echo going; sleep 100")]);
        cell.configure("limits.concurrent_runs = 1");
        let (admin, server) = (cell.token("t/admin"), Server::start(&cell, &[]));
        server.call(&admin, "PUT /v1/secrets/API_KEY", json!({"value": "first-value"}));
        server.call(&admin, "POST /v1/grants", json!({"skill": "other"}));
        let mut scene = Self { server, admin, holder: String::new(), _cell: cell };
        scene.grant();
        scene.holder = scene.start("other", 0);
        scene.await_output(&scene.holder);
        scene
    }

    fn call(&self, line: &str, body: Value) -> Reply {
        let reply = self.server.call(&self.admin, line, body);
        assert!(reply["error"].is_null(), "{line}: {reply:?}");
        reply
    }

    fn grant(&self) {
        self.call("POST /v1/grants", json!({"skill": "demo", "secrets": ["API_KEY"]}));
    }

    /// Returns the run's path once it is approved.
    fn start(&self, skill: &str, seconds: u32) -> String {
        let run = json!({"skill_name": skill, "script_name": "a.sh", "args": [seconds.to_string()], "wait_seconds": 0});
        let path = format!("/v1/runs/{}", self.call("POST /v1/runs", run).text("run_id"));
        wait_until(|| self.server.get(&self.admin, &path)["approved"] == true);
        path
    }

    fn await_output(&self, run: &str) {
        wait_until(|| {
            self.server.get(&self.admin, run)["stdout"].as_str().is_some_and(|text| !text.is_empty())
        });
    }

    fn free_the_turn(&self) {
        assert_eq!(self.call(&format!("DELETE {}", self.holder), json!({})).outcome(), "It was cancelled.");
    }

    fn ended(&self, run: &str) -> Reply {
        self.server.ended(&self.admin, run)
    }
}

impl Reply {
    fn outcome(&self) -> &str {
        self.text("outcome")
    }
}

/// A way to take `demo`'s approval back, with what a run is then told.
type Withdrawal<T> = (fn(&T), &'static str);

const WITHDRAWALS: [Withdrawal<Scene>; 3] = [
    (|scene| drop(scene.call("DELETE /v1/grants?skill=demo", json!({}))), "revoked"),
    (|scene| drop(scene.call("PUT /v1/policy", json!({"rules": {"demo": "deny"}}))), "`demo` now denies"),
    (
        |scene| {
            scene.call("DELETE /v1/grants?skill=demo", json!({}));
            scene.grant();
        },
        "revoked",
    ),
];

#[test]
fn a_queued_run_does_not_start_once_its_approval_is_gone() {
    for (withdraw, reason) in WITHDRAWALS {
        let scene = Scene::new();
        let queued = scene.start("demo", 0);
        withdraw(&scene);
        scene.free_the_turn();
        let result = scene.ended(&queued);
        assert_eq!((result.status(), &result["executed"]), ("denied", &json!(false)));
        result.assert_says("outcome", reason);
    }
}

#[test]
fn a_run_that_is_going_ends_with_its_approval() {
    for (withdraw, reason) in WITHDRAWALS {
        let scene = Scene::new();
        scene.free_the_turn();
        let going = scene.start("demo", 300);
        scene.await_output(&going);
        withdraw(&scene);
        let result = scene.ended(&going);
        assert_eq!(result.status(), "cancelled");
        result.assert_says("outcome", reason);
    }
}

#[test]
fn a_queued_run_gets_a_secret_as_it_is_when_it_starts() {
    let scene = Scene::new();
    let queued = scene.start("demo", 0);
    scene.call("PUT /v1/secrets/API_KEY", json!({"value": "the-second-value"}));
    scene.free_the_turn();
    assert_eq!(scene.ended(&queued).stdout(), "16");
}

#[test]
fn a_run_at_a_terminal_ends_when_another_process_revokes_or_the_configuration_denies() {
    let ways: [Withdrawal<Cell>; 3] = [
        (|cell| assert_eq!(cell.json(&["approvals", "revoke", "demo"])["exit"], 0), "revoked"),
        (|cell| cell.configure("approval.rules.demo = 'deny'"), "now denies"),
        (|cell| cell.configure("skills.demo.enabled = false"), "switched off"),
    ];
    for (withdraw, reason) in ways {
        let cell = Cell::with(&[]);
        cell.skill("other", &[]);
        let start = |skill: &str| {
            let line = format!("touch {skill}; until [ -e end ]; do sleep 0.1; done");
            let run = cell.start(&["--json", "exec", "--skill", skill, "--yes", "-c", &line]);
            wait_until(|| cell.path("work").join(skill).exists());
            run
        };
        let [ours, other] = ["demo", "other"].map(start);
        withdraw(&cell);
        let result = Reply::of(ours);
        assert_eq!(result.status(), "cancelled");
        result.assert_says("outcome", reason);
        cell.write("work/end", "");
        assert_eq!(Reply::of(other).status(), "success");
    }
}
