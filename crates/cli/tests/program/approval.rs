//! Rules, grants and pending requests.

use std::fs::File;

use crate::cell::{Cell, manifest};

const SCRIPTS: [(&str, &str); 2] = [("scripts/a.sh", "echo a"), ("scripts/b.sh", "echo b")];
const RUN: [&str; 3] = ["run", "demo", "scripts/a.sh"];

#[test]
fn a_grant_lasts_until_any_file_changes_or_it_is_revoked() {
    let cell = Cell::with(&SCRIPTS);
    // Old enough for the digest to be remembered by size, inode and change time.
    std::thread::sleep(std::time::Duration::from_millis(100));
    let asked = cell.json(&RUN);
    assert_eq!(
        (asked.status(), &asked["exit"], &asked["stdout"]),
        ("approval_required", &126.into(), &serde_json::Value::Null)
    );
    cell.json(&["approve", "demo"]);
    assert_eq!(cell.json(&RUN).stdout(), "a");
    let helper = cell.path("skills/demo/scripts/b.sh");
    let modified = helper.metadata().unwrap().modified().unwrap();
    cell.write("skills/demo/scripts/b.sh", "echo c");
    File::open(helper).unwrap().set_modified(modified).unwrap();
    assert_eq!(cell.json(&RUN).status(), "approval_required");
    assert_eq!(cell.json(&["approve", "demo"])["request"]["changes"]["modified"][0], "scripts/b.sh");
    assert_eq!(cell.json(&["approvals", "revoke", "demo"]).each("revoked", "skill_name"), ["demo", "demo"]);
    assert_eq!(cell.json(&RUN).status(), "approval_required");
}

#[test]
fn a_grant_holds_in_its_folder_and_in_managed_workspaces() {
    let cell = Cell::with(&SCRIPTS);
    cell.write("other/file", "");
    let elsewhere = [&RUN[..], &["--workspace", "../other"]].concat();
    cell.json(&["approve", "demo"]);
    assert_eq!(
        cell.json(&["exec", "--skill", "demo", "--session", &cell.new_session(), "-c", "echo a"]).stdout(),
        "a"
    );
    assert_eq!(cell.json(&elsewhere).status(), "approval_required");
    assert_eq!(cell.json(&[&RUN[..], &["--with", "alpha"]].concat()).status(), "approval_required");
    assert_eq!(cell.json(&["exec", "-c", "true"]).status(), "approval_required");
    cell.json(&["approve", "demo", "--anywhere"]);
    assert_eq!(cell.json(&elsewhere).stdout(), "a");
}

#[test]
fn a_grant_with_no_skill_is_for_one_workspace() {
    let cell = Cell::new();
    let (first, second) = (cell.new_session(), cell.new_session());
    let run = |session| cell.json(&["exec", "--session", session, "-c", "true"]);
    cell.json(&["approve", "--request", run(&first).text("request_id")]);
    assert_eq!([run(&first).status(), run(&second).status()], ["success", "approval_required"]);
    cell.json(&["approvals", "revoke", "--no-skill"]);
    assert_eq!(run(&first).status(), "approval_required");
}

#[test]
fn once_is_for_one_run_of_that_exact_request() {
    let cell = Cell::with(&[]);
    cell.write("work/a.sh", "echo a");
    let run = |args: &[&str]| cell.json(&[&["run", "demo", "/workspace/a.sh"], args].concat());
    let asked = run(&[]);
    let id = asked.text("request_id");
    asked.assert_says("hint", &format!("skillcell review {id}"));
    assert_eq!(run(&[])["request_id"], id);
    assert_eq!(cell.json(&["approvals", "list"]).each("pending", "request_id"), [id]);
    cell.json(&["approve", "--request", id, "--once"]);
    assert_eq!([run(&["x"]).status(), run(&["--env", "A=1"]).status()], ["approval_required"; 2]);
    cell.write("work/a.sh", "echo b");
    assert_eq!(run(&[]).status(), "approval_required");
    cell.write("work/a.sh", "echo a");
    assert_eq!([run(&[]).status(), run(&[]).status()], ["success", "approval_required"]);
    assert_eq!(cell.json(&["approve", "--request", id]).code(), "request_not_found");
}

#[test]
fn approving_a_request_does_not_approve_a_later_edit() {
    let cell = Cell::with(&SCRIPTS);
    let asked = cell.json(&RUN);
    cell.write("skills/demo/scripts/a.sh", "echo edited");
    assert_eq!(cell.json(&["approve", "--request", asked.text("request_id")])["exit"], 0);
    assert_eq!(cell.json(&RUN).status(), "approval_required");
}

#[test]
fn a_denied_script_is_denied_however_it_is_reached() {
    let cell = Cell::with(&SCRIPTS);
    cell.link("skills/demo/alias.sh", "scripts/b.sh");
    cell.write("work/mine.sh", "");
    cell.json(&["approve", "demo"]);
    cell.configure("[approval]\nrules = { '*' = 'deny', demo = 'approve', 'demo:./scripts/b.sh' = 'deny' }");
    assert_eq!(cell.json(&RUN).stdout(), "a");
    for script in ["scripts//b.sh", "SCRIPTS/B.SH", "alias.sh", "/workspace/mine.sh"] {
        assert_eq!(cell.run(script, &[]).status(), "denied", "{script}");
    }
    assert_eq!(
        [cell.exec("true", &[]).status(), cell.json(&["exec", "--yes", "--", "true"]).status()],
        ["denied"; 2]
    );
}

#[test]
fn the_manifests_tool_list_comes_before_any_rule() {
    let cell = Cell::with(&[SCRIPTS[0], ("SKILL.md", &manifest("demo", "allowed_tools: [load_skill]\n"))]);
    cell.configure("[approval]\ndefault = 'allow'");
    assert_eq!([cell.json(&RUN).status(), cell.exec("true", &[]).status()], ["denied"; 2]);
    assert_eq!(cell.json(&["read", "demo", "SKILL.md"]).code(), "tool_not_allowed");
    assert_eq!(cell.json(&["show", "demo"])["name"], "demo");
}

#[test]
fn a_project_can_tighten_but_neither_approve_itself_nor_borrow_a_name() {
    let mut cell = Cell::new();
    cell.names_root = false;
    cell.write("work/tools/demo/SKILL.md", manifest("demo", ""));
    cell.write("work/tools/demo/scripts/a.sh", "echo a");
    cell.configure("[approval]\nrules = { demo = 'allow' }");
    cell.write("work/skillcell.toml", "skill_paths = ['tools']\n[limits]\ntimeout_seconds = 7\nmemory_mib = 99999\n[approval]\ndefault = 'allow'");
    let reply = cell.json(&RUN);
    assert_eq!((reply.status(), &reply["timeout_seconds"]), ("approval_required", &7.into()));
    assert!(cell.text(&["list"]).contains("`memory_mib`, `allow` in it has no effect"));
    assert_eq!(cell.json(&[&RUN[..], &["--skills", "tools"]].concat()).stdout(), "a");
}

#[test]
fn a_mistake_in_the_configuration_stops_everything() {
    let cell = Cell::with(&SCRIPTS);
    for toml in [
        "[approval]\nrules = { demo = 'denied' }",
        "[approval]\nrules = { 'demo:*' = 'deny' }",
        "[aproval]",
        "[limits]\nmemory_mib = 0",
        "[skills.demo]\npython_packages = ['--pre']",
        "[skills.demo]\npython = 'newest'",
        "version = 2",
    ] {
        cell.configure(toml);
        assert_eq!(cell.run("scripts/a.sh", &[]).code(), "invalid_config", "{toml}");
    }
    assert_eq!(cell.json(&["list", "--config", "missing.toml"]).code(), "invalid_config");
}

#[test]
fn a_database_that_is_newer_or_damaged_is_refused_and_left_alone() {
    let cell = Cell::local();
    cell.skill("demo", &SCRIPTS);
    cell.json(&["approve", "demo"]);
    let mut newer = std::fs::read(cell.path("state/state/state.db")).unwrap();
    // The last byte of SQLite's `user_version`.
    newer[63] = 99;
    for content in [newer, b"not a database, and long enough to be looked at".repeat(100)] {
        cell.write("state/state/state.db", &content);
        assert_eq!(cell.json(&RUN).code(), "storage_failed");
        assert!(std::fs::read(cell.path("state/state/state.db")).unwrap() == content);
    }
}

#[test]
fn a_rule_that_names_no_script_is_pointed_out() {
    let cell = Cell::with(&SCRIPTS);
    cell.configure("[approval]\nrules = { 'demo: scripts/b.sh' = 'deny', 'demo:scripts/c.sh' = 'deny' }");
    assert_eq!(cell.run("scripts/b.sh", &[]).status(), "denied");
    assert_eq!(
        cell.run("scripts/a.sh", &[])["notes"],
        serde_json::json!(["The rule `demo:scripts/c.sh` names no file of this skill."])
    );
}

#[test]
fn a_database_that_was_cut_short_is_refused_with_or_without_its_log() {
    let cell = Cell::local();
    cell.skill("demo", &SCRIPTS);
    cell.json(&["approve", "demo"]);
    let (file, log) = ("state/state/state.db", "state/state/state.db-wal");
    for has_log in [false, true] {
        if has_log {
            assert_eq!(cell.json(&RUN).status(), "success");
        }
        let read = |path| std::fs::read(cell.path(path)).unwrap_or_default();
        let (whole, logged) = (read(file), read(log));
        assert_eq!(!logged.is_empty(), has_log);
        for length in [0, 1, 100, 4096, whole.len() / 8192 * 4096] {
            cell.write(file, &whole[..length]);
            cell.json(&RUN).assert_says("error", "cut short");
            assert!(read(file) == whole[..length] && read(log) == logged, "{length}");
        }
        cell.write(file, whole);
    }
    assert_eq!(cell.json(&RUN).status(), "success");
}

#[test]
fn what_a_kill_left_of_a_first_database_is_no_obstacle() {
    let cell = Cell::local();
    cell.skill("demo", &SCRIPTS);
    cell.write("state/state/state.db.new", "half");
    cell.write("state/state/state.db.new-wal", "half");
    assert_eq!(cell.json(&["approve", "demo"])["exit"], 0);
    assert!(!cell.names_in("state/state").iter().any(|name| name.contains(".new")));
}
