//! The E2B backend's own behaviour, against a fake service. `scripts/test-engines` runs these.

use crate::cell::{Cell, wait_until};
use crate::remote::{E2B, ask};

#[test]
#[ignore = "scripts/test-engines runs it"]
fn an_idle_sandbox_is_paused_and_resumed_also_on_an_older_service() {
    let mut cell = Cell::with(&[]);
    cell.variables.insert("E2B_API_KEY", "e2b_01d".into());
    cell.configure("limits.sandbox_idle_seconds = 1");
    let session = ["--session", &cell.new_session()];
    cell.exec("echo a >file", &session).stdout();
    let sandbox = cell.sandbox();
    assert_eq!(cell.beside_guest("stat -c %U /tmp/skillcell-guest"), "user\n");
    wait_until(|| ask(&format!("{E2B}/sandboxes/{sandbox}")).contains("paused"));
    assert_eq!((cell.exec("cat file", &session).stdout(), cell.sandbox()), ("a", sandbox));
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn only_a_sandbox_that_is_gone_is_replaced() {
    let cell = Cell::with(&[]);
    let session = ["--session", &cell.new_session()];
    cell.exec("true", &session).stdout();
    let sandbox = cell.sandbox();
    let after = |faults: &str| {
        ask(&format!("{E2B}/_faults -d '{{\"{sandbox}\": [{faults}]}}'"));
        cell.exec("true", &session)
    };
    after("429, 503").stdout();
    after("500, 401, 401").assert_says("error", "E2B_API_KEY");
    assert_eq!(cell.sandbox(), sandbox);
    after("409").stdout();
    assert_ne!(cell.sandbox(), sandbox);
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_call_whose_answer_is_lost_is_made_again_and_counts_once() {
    let cell = Cell::with(&[]);
    let fail = |kind: String, faults: &str| ask(&format!("{E2B}/_faults -d '{{\"{kind}\": [{faults}]}}'"));
    let session = ["--session", &cell.new_session()];
    fail(format!("create {}", cell.owner()), "429, 502, 503, 504");
    cell.exec("true", &session).stdout();
    fail(format!("SendInput {}", cell.sandbox()), "502, 200, 200, 502, 502, 200, 503");
    // It would not fit into the sandbox's own `/tmp`.
    assert_eq!(cell.exec("head -c 3000000 /dev/zero >file; wc -c <file", &session).stdout(), "3000000");
    let described = ask(&format!("{E2B}/sandboxes/{}", cell.sandbox()));
    assert!(described.contains("\"pausedRetentionSeconds\": 86400"), "{described}");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_sandbox_in_the_second_half_of_its_lifetime_gets_no_further_run() {
    let cell = Cell::with(&[]);
    cell.configure("e2b.lifetime_seconds = 2");
    let session = ["--session", &cell.new_session()];
    cell.exec("echo a >file; sleep 2", &session).stdout();
    assert_eq!((cell.exec("cat file", &session).stdout(), cell.sandboxes().len()), ("a", 2));
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_missing_key_or_template_is_named() {
    let mut cell = Cell::with(&[]);
    cell.configure("e2b.template = 'other'");
    cell.exec("true", &[]).assert_says("error", "template 'other' not found");
    cell.variables.insert("E2B_API_KEY", String::new());
    cell.exec("true", &[]).assert_says("error", "Set E2B_API_KEY");
}
