//! The approval question, at a terminal and in an MCP client's form.

use serde_json::json;

use super::{assert_json_snapshot, assert_snapshot};
use crate::cell::Cell;
use crate::client::{Client, MODERN};
use crate::terminal::Terminal;
use crate::web::Web;

fn with_script(script: &str) -> Cell {
    let cell = Cell::local();
    cell.skill("demo", &[("a.sh", script), ("old.md", "")]);
    cell
}

fn question(cell: &Cell, args: &[&str]) -> String {
    Terminal::start(cell, &[&["--json"], args].concat()).answer("n\n").0.replace('\r', "")
}

#[test]
fn a_first_run_shows_all_that_it_would_get() {
    let cell = with_script("echo $API_KEY");
    cell.write("skills/demo/requirements.txt", "alpha==1.0");
    cell.write("work/data.csv", "");
    cell.write("work/sub/file", "");
    cell.configure("[skills.demo]\nhosts = ['api.example.com']\nsecrets = ['API_KEY']");
    cell.set_secret(&["API_KEY", "--skill", "demo"], "0123456789abcdef");
    let run = "run demo a.sh --input data.csv --work-dir sub --env MODE=fast --timeout 30 --with beta one";
    let args = Vec::from_iter(run.split(' ').chain(["two words"]));
    assert_snapshot(&cell, "question_first_run", &question(&cell, &args));
}

#[test]
fn a_changed_skill_shows_what_changed() {
    let cell = with_script("true");
    cell.json(&["approve", "demo"]);
    std::fs::remove_file(cell.path("skills/demo/old.md")).unwrap();
    cell.skill("demo", &[("a.sh", "false"), ("requirements.txt", "alpha==1.0")]);
    assert_snapshot(&cell, "question_changed_skill", &question(&cell, &["run", "demo", "a.sh"]));
}

#[test]
fn a_command_with_no_skill_shows_where_a_grant_would_hold() {
    let cell = Cell::local();
    let session = cell.new_session();
    let questions = [
        question(&cell, &["exec", "-c", "ls | wc -l"]),
        question(&cell, &["exec", "--session", &session, "--", "ls", "-l"]),
    ];
    assert_snapshot(&cell, "question_no_skill", &questions.join("\n\n"));
}

#[test]
fn a_blocked_host_is_named() {
    let mut cell = with_script("curl -s $1");
    let web = Web::serving(&mut cell);
    cell.json(&["approve", "demo"]);
    assert_snapshot(&cell, "question_blocked_host", &question(&cell, &["run", "demo", "a.sh", &web.plain]));
}

#[test]
fn an_mcp_client_gets_a_form() {
    let cell = with_script("cat");
    let mut client = Client::start(&cell, &[], MODERN, json!({"elicitation": {}}));
    let arguments = json!({"skill_name": "demo", "command": "cat", "stdin": "some input"});
    let asked = client.result("tools/call", json!({"name": "shell_exec", "arguments": arguments}));
    assert_json_snapshot(&cell, "question_mcp", &asked["inputRequests"]);
}
