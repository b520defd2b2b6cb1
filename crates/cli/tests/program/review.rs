//! A person at a terminal reads a request before they answer it.

use serde_json::json;

use crate::cell::{Cell, Reply, wait_until};
use crate::terminal::Terminal;

const RUN: [&str; 3] = ["run", "demo", "a.sh"];
const PROMPT: &str = "[L]ater: ";

/// The skill has a grant, and has changed since.
fn changed() -> Cell {
    let cell = Cell::with(&[("a.sh", "echo one\n"), ("old.md", "old\n"), ("lib.sh", "helper\n")]);
    cell.json(&["approve", "demo"]);
    std::fs::remove_file(cell.path("skills/demo/old.md")).unwrap();
    cell.skill("demo", &[("a.sh", "echo two\n"), ("data.bin", "\0\x01")]);
    cell
}

fn ask(cell: &Cell, args: &[&str]) -> String {
    cell.json(args).text("request_id").into()
}

#[test]
fn what_is_shown_is_the_copy_that_was_asked_about_after_an_edit_and_gc() {
    let cell = changed();
    let id = ask(&cell, &RUN);
    cell.skill("demo", &[("a.sh", "echo three\n"), ("lib.sh", "edited\n")]);
    cell.json(&["gc", "--all"]);
    let review = cell.json(&["review", &id]);
    assert_eq!(review["script"], json!({"path": "a.sh", "content": "echo two\n", "note": null}));
    assert_eq!(review.each("changes", "path"), ["a.sh", "data.bin", "old.md"]);
    assert_eq!(review.each("changes", "change"), ["modified", "added", "removed"]);
    let diffs = [0, 1, 2].map(|number| review["changes"][number]["diff"].as_str());
    assert_eq!(
        diffs,
        [Some("@@ -1,1 +1,1 @@\n-echo one\n+echo two\n"), None, Some("@@ -1,1 +0,0 @@\n-old\n")]
    );
    review.assert_says("changes", "not text");
    assert_eq!(cell.json(&["review", &id, "--file", "lib.sh"])["content"], "helper\n");
    assert_eq!(cell.json(&["review", &id, "--file", "../a.sh"]).code(), "resource_not_found");
    assert_eq!(cell.json(&["review"])["request_id"], id);
}

#[test]
fn a_workspace_script_and_a_script_that_a_command_names_are_shown() {
    let cell = Cell::with(&[("scripts/a.sh", "echo bundled # \0")]);
    cell.write("work/mine.sh", "echo mine");
    let own = ask(&cell, &["run", "demo", "/workspace/mine.sh"]);
    let named = ask(&cell, &["exec", "--skill", "demo", "-c", "bash $SKILL_DIR/scripts/a.sh | wc"]);
    let plain = ask(&cell, &["exec", "-c", "ls"]);
    cell.write("work/mine.sh", "echo edited");
    let scripts = [own, named, plain].map(|id| cell.json(&["review", &id])["script"]["content"].clone());
    assert_eq!(scripts, [json!("echo mine"), json!("echo bundled # \0"), json!(null)]);
}

#[test]
fn a_command_shows_the_script_that_it_names_first_and_no_lookalike() {
    let cell = Cell::with(&[("x.sh", "echo x"), ("x.sh.sh", "echo longer")]);
    cell.write("work/w.sh", "echo own");
    let shown = |line: &str| {
        cell.json(&["review", &ask(&cell, &["exec", "--skill", "demo", "-c", line])])["script"]["content"]
            .clone()
    };
    assert_eq!(["bash x.sh.sh", "bash w.sh; echo x.sh"].map(shown), ["echo longer", "echo own"]);
}

#[test]
fn every_byte_of_a_script_is_shown_and_bound_to_an_approval_for_one_run() {
    let cell = Cell::with(&[("a.py", "# coding: utf-7\n# note +AAo-print(42)\n")]);
    cell.json(&["review", &ask(&cell, &["run", "demo", "a.py"])]).assert_says("script", "encoding `utf-7`");
    let run = ["run", "demo", "/workspace/u.sh"];
    cell.write("work/u.sh", b"\xff\xfe\n\0#\0\necho HIDDEN #");
    cell.json(&["review", &ask(&cell, &run)]).assert_says("script", "echo HIDDEN");
    let long = "#\n".repeat(1 << 20).into_bytes();
    for [asked, edited] in [
        [b"echo \xe9".to_vec(), b"echo \xe8".to_vec()],
        [&b"true"[..], b"false"].map(|end| [&long, end].concat()),
    ] {
        cell.write("work/u.sh", asked);
        cell.json(&["approve", "--once", "--request", &ask(&cell, &run)]);
        cell.write("work/u.sh", edited);
        assert_eq!(cell.json(&run).status(), "approval_required");
    }
}

#[test]
fn no_later_answer_makes_a_host_last_that_was_granted_for_a_time() {
    let cell = Cell::with(&[("a.sh", "curl -s http://blocked.invalid")]);
    cell.json(&["approve", "demo"]);
    cell.json(&["approve", "demo", "--host", "brief.invalid", "--expires-in", "1h"]);
    cell.json(&["approve", "--request", &ask(&cell, &RUN)]);
    expire_grants(&cell);
    assert_eq!(cell.json(&["approvals", "list"])["grants"][0]["hosts"], json!(["blocked.invalid:80"]));
    cell.json(&["approve", "demo", "--host", "brief.invalid", "--expires-in", "1h"]);
    cell.skill("demo", &[("a.sh", "true")]);
    assert_eq!(cell.json(&["review", &ask(&cell, &RUN)])["request"]["hosts"], json!(["blocked.invalid:80"]));
}

#[test]
fn the_terminal_gets_a_coloured_diff_in_which_a_file_cannot_hide_or_pose() {
    let cell = changed();
    cell.skill("demo", &[("a.sh", "echo two\n: \x1b[2J\rhidden \u{202e}\n")]);
    let id = ask(&cell, &RUN);
    let screens =
        Terminal::showing(&cell, &["review", &id]).converse(&[(PROMPT, "f lib.sh\n"), (PROMPT, "\n")]);
    assert!(screens[0].contains("\x1b[31m-echo one\x1b[0m\n  \x1b[32m+echo two\x1b[0m\n"), "{screens:#?}");
    assert!(screens[0].contains(r"+: \u{1b}[2J\rhidden \u{202e}") && !screens[0].contains("\x1b[2J"));
    assert!(screens[1].contains(" helper\n"));
    assert_eq!(ask(&cell, &RUN), id);
    // Where the code goes elsewhere than to a terminal, nobody is asked.
    Terminal::start(&cell, &["review", &id]).converse(&[("skillcell decline", "")]);
    let shown = cell.text(&["review", &id]);
    assert!(
        shown.contains("  +echo two\n") && !shown.contains('\x1b') && shown.contains("skillcell decline")
    );
    assert_eq!(ask(&cell, &RUN), id);
}

#[test]
fn each_answer_at_a_review_has_its_effect() {
    let cell = changed();
    let answer =
        |turns: &[(&str, &str)]| Terminal::showing(&cell, &["review", &ask(&cell, &RUN)]).converse(turns);
    answer(&[(PROMPT, "n\n"), ("told: ", "Use the other skill.\n")]);
    let again = cell.json(&RUN);
    again.assert_says("notes", "Use the other skill.");
    assert_eq!(again.status(), "approval_required");
    answer(&[(PROMPT, "once\n")]);
    assert_eq!([cell.json(&RUN).status(), cell.json(&RUN).status()], ["success", "approval_required"]);
    answer(&[(PROMPT, "A\n")]);
    assert_eq!([cell.json(&RUN).stdout(), cell.json(&RUN).stdout()], ["two"; 2]);
}

#[test]
fn with_no_id_it_goes_through_those_that_no_answer_has_covered() {
    let cell = changed();
    cell.skill("other", &[("a.sh", "echo other\n")]);
    for args in [&["run", "other", "a.sh"], &RUN, &["run", "demo", "lib.sh"]] {
        ask(&cell, args);
    }
    let screens = Terminal::showing(&cell, &["review"]).converse(&[(PROMPT, "a\n"), (PROMPT, "a\n")]);
    assert!(screens[0].contains("bash lib.sh") && screens[1].contains("echo other"), "{screens:#?}");
    assert_eq!(cell.text(&["review"]), "No request is waiting.\n");
}

#[test]
fn the_question_of_a_run_opens_the_same_code() {
    let cell = changed();
    let screens = Terminal::start(&cell, &RUN).converse(&[("[N]o: ", "v\n"), ("[N]o: ", "o\n")]);
    assert!(!screens[0].contains("+echo two") && screens[1].contains("+echo two"), "{screens:#?}");
}

#[test]
fn a_declined_request_is_gone_and_its_reason_is_in_the_trail() {
    let cell = changed();
    let id = ask(&cell, &RUN);
    assert_eq!(cell.json(&["decline", &id, "--reason", "Not now"])["approved"], false);
    for command in [&["approve", "--request", &id][..], &["review", &id], &["decline", &id]] {
        assert_eq!(cell.json(command).code(), "request_not_found");
    }
    assert_eq!(cell.json(&["log", "--kind", "declined"]).each("events", "reason"), ["Not now"]);
}

#[test]
fn several_skills_are_approved_in_one_go_or_none_is() {
    let cell = Cell::with(&[]);
    cell.skill("other", &[]);
    assert_eq!(cell.json(&["approve", "demo", "othr"]).code(), "skill_not_found");
    assert_eq!(cell.json(&["approvals", "list"])["grants"], json!([]));
    assert_eq!(cell.json(&["approve", "demo", "other"]).each("requests", "skill_name"), ["demo", "other"]);
    assert_eq!(cell.json(&["approvals", "list"]).each("grants", "skill_name"), ["demo", "other"]);
}

fn expire_grants(cell: &Cell) {
    cell.sql("UPDATE grants SET expires_at = 1 WHERE expires_at IS NOT NULL");
}

#[test]
fn a_grant_for_a_time_ends_with_it_and_takes_its_runs_along() {
    let cell = Cell::with(&[("a.sh", "touch going; sleep 100")]);
    cell.json(&["approve", "demo", "--expires-in", "2h"]).assert_says("covers", "for 2 hours");
    let run = cell.start(&[&["--json"], &RUN[..]].concat());
    wait_until(|| cell.path("work/going").exists());
    expire_grants(&cell);
    Reply::of(run).assert_says("outcome", "Its grant has expired.");
    assert_eq!(cell.json(&RUN).status(), "approval_required");
    assert_eq!(cell.json(&["approvals", "list"])["grants"], json!([]));
    assert_eq!(cell.json(&["approve", "demo", "--expires-in", "0"]).code(), "invalid_arguments");
}

#[test]
fn a_host_for_a_time_neither_outlasts_that_nor_ends_the_lasting_grant() {
    let cell = Cell::with(&[("a.sh", "touch going; sleep $1")]);
    cell.json(&["approve", "demo", "--host", "api.example.com", "--expires-in", "1h"]);
    cell.json(&["approve", "demo"]);
    let run = cell.start(&["--json", "run", "demo", "a.sh", "100"]);
    wait_until(|| cell.path("work/going").exists());
    expire_grants(&cell);
    assert_eq!(Reply::of(run).status(), "cancelled");
    assert_eq!(cell.json(&["run", "demo", "a.sh", "0"]).status(), "success");
    let events = cell.json(&["log", "--kind", "run_allowed"]);
    assert_eq!(
        [0, 1].map(|run| events["events"][run]["hosts"].clone()),
        [json!(["api.example.com"]), json!([])]
    );
}
