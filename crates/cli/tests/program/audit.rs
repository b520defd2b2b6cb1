//! The audit trail.

use serde_json::json;

use crate::cell::{Cell, Reply, wait_until};
use crate::web::Web;

#[test]
fn each_decision_and_run_is_recorded_and_can_be_filtered() {
    let mut cell = Cell::with(&[("a.sh", "curl -s $1 $2; echo >out")]);
    let web = Web::serving(&mut cell);
    let run = ["run", "demo", "a.sh", &web.plain, "api.invalid"];
    cell.json(&run);
    let digest = cell.json(&["approve", "demo", "--host", &web.plain])["request"]["digest"].clone();
    let ran = cell.json(&run);
    cell.set_secret(&["API_KEY"], "a value");
    cell.json(&["secret", "rm", "API_KEY"]);
    cell.json(&["approvals", "revoke", "demo"]);
    cell.configure("[approval]\ndefault = 'deny'");
    let denied = cell.json(&run);
    let kinds = [
        "run_pending",
        "approved",
        "run_allowed",
        "run_ended",
        "secret_set",
        "secret_removed",
        "revoked",
        "run_denied",
    ];
    assert_eq!(cell.json(&["log"]).each("events", "kind"), kinds);

    let events = cell.json(&["log", "--run", ran.text("run_id")]);
    let (allowed, ended) = (&events["events"][0], &events["events"][1]);
    assert_eq!(
        (&allowed["digest"], &allowed["args"], &allowed["hosts"]),
        (&digest, &json!(run[3..]), &json!([web.plain]))
    );
    assert!(
        allowed["actor"].as_str().unwrap().contains(&format!("uid {}", rustix::process::getuid().as_raw()))
    );
    let tried =
        json!([{"host": "api.invalid:80", "result": "blocked"}, {"host": web.plain, "result": "reached"}]);
    assert_eq!(
        (&ended["hosts_tried"], &ended["files"], &ended["status"]),
        (&tried, &ran["files"], &ran["status"])
    );

    assert_eq!(cell.json(&["log", "--status", "denied"]).each("events", "run_id"), [denied.text("run_id")]);
    for (filter, count) in [
        (["--skill", "demo"], 6),
        (["--kind", "approved"], 1),
        (["--limit", "3"], 3),
        (["--since", "1h"], 8),
        (["--since", "2999-01-01"], 0),
    ] {
        assert_eq!(
            cell.json(&[&["log"], &filter[..]].concat()).each("events", "kind").len(),
            count,
            "{filter:?}"
        );
    }
    assert!(cell.text(&["log"]).contains("The rule `default` denies it."));
}

#[test]
fn a_run_is_on_record_before_it_starts_and_does_not_start_without_a_record() {
    let cell = Cell::with(&[("a.sh", "touch started; sleep 60")]);
    let mut running = cell.start(&["run", "demo", "a.sh", "--yes"]);
    wait_until(|| cell.path("work/started").exists());
    running.kill().unwrap();
    running.wait().unwrap();
    assert_eq!(cell.json(&["log"]).each("events", "kind"), ["run_allowed"]);
    cell.sql("ALTER TABLE audit RENAME TO gone");
    assert_eq!(cell.exec("touch ran", &[]).code(), "storage_failed");
    assert_eq!(cell.names_in("work"), ["started"]);
}

#[test]
fn concurrent_runs_make_one_chain_and_any_change_to_it_is_found() {
    for (change, problem) in [
        ("UPDATE audit SET event = replace(event, 'true', 'echo') WHERE seq = 1", "Event 1 was changed"),
        ("DELETE FROM audit WHERE seq = 3", "Event 3 is missing"),
        ("DELETE FROM audit WHERE seq = 8", "ends at event 7"),
        ("DELETE FROM audit", "ends at event 0"),
    ] {
        let cell = Cell::new();
        let runs: Vec<_> = (0..4).map(|_| cell.start(&["--json", "exec", "--yes", "--", "true"])).collect();
        runs.into_iter().for_each(|run| _ = Reply::of(run).stdout());
        let whole = cell.json(&["log", "--verify"]);
        assert_eq!((&whole["exit"], &whole["verified"]), (&json!(0), &json!(8)));
        cell.sql(change);
        let broken = cell.json(&["log", "--verify"]);
        broken.assert_says("problem", problem);
        assert_eq!(broken["exit"], 1);
    }
}

#[test]
fn grants_of_the_first_database_version_still_hold() {
    let cell = Cell::local();
    cell.skill("demo", &[("a.sh", "echo a")]);
    let digest = cell.json(&["show", "demo"]).text("digest").to_owned();
    cell.write("state/state/.keep", "");
    cell.sql(include_str!("../../../skillcell/src/store/sqlite/001.sql"));
    cell.sql(&format!("PRAGMA user_version = 1; INSERT INTO grants VALUES ('local', '{digest}', 'anywhere', 'id', 'demo', '[]', '{{}}', 1)"));
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), "a");
}

#[test]
fn a_mistyped_tenant_or_time_is_refused() {
    let cell = Cell::new();
    cell.token("acme/run");
    assert_eq!(cell.json(&["log", "--verify", "--tenant", "acme"])["ok"], true);
    cell.json(&["log", "--verify", "--tenant", "acne"]).assert_says("error", "`acme`");
    assert_eq!(cell.json(&["log", "--since", "1790000000"]).code(), "invalid_arguments");
}
