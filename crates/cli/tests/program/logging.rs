//! The diagnostic log that `SKILLCELL_LOG` switches on.

use std::io::Write;

use serde_json::Value;

use crate::cell::{Cell, backend};
use crate::server::Server;
use crate::web::Web;

const PLAIN: &str = "plain0123456789";
const BOUND: &str = "bound0123456789";
const RUN: [&str; 5] = ["--json", "run", "demo", "a.sh", "--yes"];

fn log_of(cell: &Cell, setting: &str, args: &[&str]) -> String {
    let output = cell.command(args).env("SKILLCELL_LOG", setting).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_fullest_log_has_the_steps_of_a_run_and_none_of_its_secrets() {
    let script = r#"curl -fsS -H "Authorization: Bearer $BOUND_KEY" -H "X-Own: $PLAIN_KEY" "https://$1/?key=$BOUND_KEY&in-query"
        curl -sS "http://$PLAIN_KEY.invalid/"; echo "$PLAIN_KEY $OWN in-output" >&2"#;
    let mut cell = Cell::with(&[("a.sh", script)]);
    let web = Web::serving(&mut cell);
    cell.set_secret(&["PLAIN_KEY", "--skill", "demo"], PLAIN);
    cell.set_secret(&["BOUND_KEY", "--skill", "demo", "--host", &web.secure], BOUND);
    cell.json(&["approve", "demo", "--host", "127.0.0.1", "--secret", "PLAIN_KEY", "--secret", "BOUND_KEY"]);

    let log = log_of(
        &cell,
        "trace",
        &[&RUN[..], &["--env", "OWN=in-variable", "--", &web.secure, "in-argument"]].concat(),
    );
    assert_eq!(web.saw("authorization"), [format!("Bearer {BOUND}")]);
    let own_step = if backend().is_some() { "syncing a folder" } else { "chose a tier" };
    for step in [
        "starting a sandbox",
        own_step,
        "the sandbox is up",
        "outcome=\"reached\"",
        "has_placeholder=true",
        "blocked: not granted",
        "ending=Exited(0)",
        "time.busy",
    ] {
        assert!(log.contains(step), "no {step:?} in {log}");
    }
    for private in [PLAIN, BOUND, "Bearer", "in-query", "in-output", "in-variable", "in-argument"] {
        assert!(!log.contains(private), "{private:?} in {log}");
    }
}

#[test]
fn the_log_is_off_until_it_is_asked_for_and_can_be_narrowed() {
    let cell = Cell::with(&[("a.sh", "true")]);
    for setting in ["", "off"] {
        assert_eq!(log_of(&cell, setting, &RUN), "");
    }
    let log = log_of(&cell, "skillcell_sandbox::supervisor=debug", &RUN);
    assert!(log.contains("the run ended"), "{log}");
    assert!(log.lines().all(|line| line.contains(" skillcell_sandbox::supervisor: ")), "{log}");
}

#[test]
fn other_crates_stay_out_of_the_log() {
    let cell = Cell::with(&[]);
    let mut server = cell.command(&["mcp"]).env("SKILLCELL_LOG", "trace").spawn().unwrap();
    let hello = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"in-request","version":"1"}}}"#;
    let ready = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
    writeln!(server.stdin.take().unwrap(), "{hello}\n{ready}").unwrap();
    let output = server.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("serverInfo"), "{output:?}");
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(!log.contains("rmcp") && !log.contains("in-request"), "{log}");
}

#[test]
fn a_wrong_setting_is_refused_with_the_word_that_is_wrong() {
    let mut cell = Cell::with(&[]);
    for (setting, word) in
        [("loud", "`loud`"), ("debug,hyper=trace", "`hyper`"), ("skillcell=7", "`7`"), ("=debug", "``")]
    {
        cell.variables.insert("SKILLCELL_LOG", setting.into());
        let refused = cell.json(&["list"]);
        assert_eq!(refused.code(), "invalid_config");
        refused.assert_says("error", word);
    }
}

#[test]
fn a_server_adds_the_steps_to_its_json_log() {
    let mut cell = Cell::with(&[]);
    for (setting, has_steps) in [("", false), ("skillcell_sandbox=debug,skillcell_backends=debug", true)] {
        cell.variables.insert("SKILLCELL_LOG", setting.into());
        drop(Server::start(&cell, &[]));
        let events =
            Vec::from_iter(cell.read("log").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        assert!(events.iter().any(|event| event["message"] == "listening"), "{events:?}");
        assert_eq!(events.iter().any(|event| event["time.busy"].is_string()), has_steps, "{events:?}");
    }
}
