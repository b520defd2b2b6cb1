//! The tools over MCP.

use std::fs::File;

use serde_json::{Value, json};

use crate::cell::{Cell, manifest, wait_until};
use crate::client::Client;
use crate::registry::Registry;

const HOLD: &str =
    "exec 3>lock; flock 3; echo early; touch started; until [ -e go ]; do sleep 0.02; done; echo late";

fn allowing(files: &[(&str, &str)]) -> Cell {
    let cell = Cell::with(files);
    cell.configure("[approval]\ndefault = 'allow'");
    cell
}

fn names(listing: &Value) -> Vec<&str> {
    listing["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
fn the_catalog_reaches_the_model_within_limits_and_says_when_to_search() {
    let cell = Cell::with(&[]);
    cell.write("skills/hidden/SKILL.md", manifest("hidden", "disable-model-invocation: true\n"));
    for (more, says) in [(0, "- demo: Does a thing."), (500, "501 skills, too many")] {
        (0..more).for_each(|number| cell.skill(&format!("skill-{number}"), &[]));
        let mut client = Client::plain(&cell, &[]);
        let listing = client.result("tools/list", json!({}));
        assert_eq!(names(&listing).len(), 11);
        for text in [&client.hello["instructions"], &listing["tools"][1]["description"]]
            .map(|text| text.as_str().unwrap())
        {
            assert!(text.len() <= 2048 && text.contains(says) && !text.contains("hidden"), "{text}");
        }
        let read_only: Vec<_> = listing["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["annotations"]["readOnlyHint"] == true)
            .collect();
        assert_eq!(read_only, [true, true, true, false, false, false, true, true, false, false, false]);
    }
    let mut client = Client::plain(&cell, &[]);
    let last = client.call("search_skills", json!({"offset": 500}));
    assert_eq!(
        (last.each("skills", "name").len(), &last["total"], &last["next_offset"]),
        (1, &json!(501), &Value::Null)
    );
}

#[test]
fn the_operator_can_select_skills_and_switch_running_off() {
    let cell = allowing(&[]);
    cell.skill("other", &[]);
    let mut client = Client::plain(&cell, &["--skill", "demo", "--no-exec"]);
    assert_eq!(
        names(&client.result("tools/list", json!({}))),
        ["search_skills", "load_skill", "read_skill_resource"]
    );
    assert_eq!(client.call("search_skills", json!({})).each("skills", "name"), ["demo"]);
    assert_eq!(client.call("load_skill", json!({"skill_name": "other"})).code(), "skill_not_found");
    let refused =
        client.request("tools/call", json!({"name": "shell_exec", "arguments": {"command": "true"}}));
    assert_eq!(refused["error"]["data"]["error"]["code"], "unknown_tool");
    let mistyped = cell.raw(&["--json", "mcp", "--skill", "dmeo"]);
    assert_eq!((mistyped.status.code(), mistyped.stdout.len()), (Some(1), 0));
}

#[test]
fn search_ranks_by_word_forms_and_chinese_text_and_follows_edits() {
    let cell = Cell::with(&[]);
    let describe = |name: &str, text: &str| {
        cell.write(&format!("skills/{name}/SKILL.md"), manifest(name, "").replace("Does a thing.", text))
    };
    describe("charts", "Plots charts from tables.");
    describe("merger", "Merges spreadsheets and tables.");
    describe("weekly", "根据提交记录生成工作周报");
    std::thread::sleep(std::time::Duration::from_millis(100));
    let mut client = Client::plain(&cell, &[]);
    let mut search =
        |query: &str| client.call("search_skills", json!({"query": query})).each("skills", "name").join(" ");
    assert_eq!(
        [search("merging a table"), search("PLOTTING"), search("帮我写周报"), search("zebra")],
        ["merger charts", "charts", "weekly", ""]
    );
    describe("charts", "Counts zebras in a photo.");
    assert_eq!(search("zebra"), "charts");
    assert_eq!(cell.json(&["search", "zebra", "table", "--limit", "1"]).each("skills", "name").len(), 1);
}

#[test]
fn long_instructions_and_output_stay_within_what_clients_pass_on() {
    let body = "\"\u{1}中\n".repeat(20_000);
    let cell = allowing(&[("SKILL.md", &(manifest("demo", "") + &body)), ("a.py", "import never_heard_of")]);
    let mut client = Client::plain(&cell, &[]);
    let first = client.call("load_skill", json!({"skill_name": "demo"}));
    assert_eq!(
        (&first["files"], first.each("missing", "name")),
        (&json!(["SKILL.md", "a.py"]), vec!["never_heard_of"])
    );
    let (mut whole, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = client.call("load_skill", json!({"skill_name": "demo", "offset": offset}));
        (whole, offset) = (whole + page.text("body"), page["next_offset"].clone());
    }
    assert!(whole.ends_with(&body));
    let loud = client.call(
        "shell_exec",
        json!({"command": "echo head; head -c 30000 /dev/zero | tee /dev/stderr; echo tail"}),
    );
    assert!(
        loud.stdout().starts_with("head")
            && loud.stdout().ends_with("tail")
            && loud["stderr_truncated"] == true
    );
}

#[test]
fn a_model_writes_edits_runs_and_reads_in_one_session() {
    let cell = allowing(&[]);
    cell.write("work/.gitignore", "out/");
    cell.write("work/dos.txt", "a\r\nb\r\nb\r\n");
    let mut client = Client::plain(&cell, &[]);
    client.call("write_sandbox_file", json!({"path": "/workspace/new/a.sh", "content": "echo draft \"$@\" $(cat); touch ~/kept; mkdir out; touch out/f"}));
    client.call(
        "edit_sandbox_file",
        json!({"path": cell.shown("work/new/a.sh"), "old_string": "draft", "new_string": "final"}),
    );
    let ran = client.call("run_skill_script", json!({"skill_name": "demo", "script_path": "/workspace/new/a.sh", "args": "'a  b'", "input": "c", "timeout_seconds": "30", "packages": null}));
    assert_eq!(ran.stdout(), "final a  b c");
    let again = json!({"skill_name": "demo", "command": "ls ~ new", "session_id": ran["session_id"]});
    assert_eq!(client.call("shell_exec", again).stdout(), "/home/skillcell:\nkept\n\nnew:\na.sh");
    assert_eq!(
        client.call("list_sandbox_files", json!({})).each("files", "path"),
        [".gitignore", "dos.txt", "new/a.sh"]
    );
    assert_eq!(client.call("list_sandbox_files", json!({"path": "out"})).each("files", "path"), ["out/f"]);
    assert_eq!(
        client
            .call("list_sandbox_files", json!({"session_id": cell.new_session()}))
            .each("files", "path")
            .len(),
        0
    );
    let mut edit = |old: &str| {
        client.call("edit_sandbox_file", json!({"path": "dos.txt", "old_string": old, "new_string": "c\n"}))
    };
    assert_eq!([edit("b").code(), edit("z").code(), edit("").code()], ["invalid_arguments"; 3]);
    edit("a\nb\n");
    assert_eq!(client.call("read_sandbox_file", json!({"path": "dos.txt"}))["content"], "c\r\nb\r\n");
    drop(client);
    assert_eq!(
        cell.json(&["session", "list"]).each("sessions", "session_id").len(),
        1,
        "only the one made by hand"
    );
}

#[test]
fn file_tools_keep_to_the_workspace_and_its_protected_paths() {
    let mut cell = allowing(&[]);
    ["work/.env", "work/.git/config", "work/tools/hook"].iter().for_each(|path| cell.write(path, "private"));
    cell.link("work/.git/hooks/pre-commit", "../../tools/hook");
    cell.link("work/harmless", ".env");
    cell.link("work/dot", ".git");
    cell.link("work/out", "../..");
    cell.write("work/linked/file", "");
    cell.link("skills/more", "../work/linked");
    cell.link("skills/later", "../work/later");
    let session = cell.new_session();
    cell.cwd = "";
    let mut client = Client::plain(&cell, &[]);
    for path in ["work/.env", "work/harmless", "work/out/x", "state/skillcell.toml", "../x", "/etc/hostname"]
    {
        assert_eq!(client.call("read_sandbox_file", json!({"path": path})).code(), "invalid_path", "{path}");
    }
    for path in [
        "work/.git/config",
        "work/dot/hooks/new",
        "work/tools/hook",
        "work/new/.VSCode/tasks.json",
        "skills/new/SKILL.md",
        "work/linked/new/SKILL.md",
        "work/later/SKILL.md",
        "~/x",
        "state/x",
        "work/out/x",
        "work",
    ] {
        assert_eq!(
            client.call("write_sandbox_file", json!({"path": path, "content": ""})).code(),
            "invalid_path",
            "{path}"
        );
    }
    let planted =
        client.call("shell_exec", json!({"command": "! mkdir work/linked/new && mkdir work/later"}));
    assert_eq!((planted.status(), &planted["set_aside"]), ("success", &json!(["work/later"])));
    let guessed = client.call("list_sandbox_files", json!({"session_id": "ses"}));
    assert!(guessed.code() == "session_not_found" && !guessed.to_string().contains(&session));
    assert_eq!(client.call("list_sandbox_files", json!({"path": "state"})).each("files", "path").len(), 0);
}

#[test]
fn long_work_returns_running_and_get_run_finishes_or_cancels_it() {
    let mut cell = allowing(&[("a.py", "import yaml")]);
    let _registry = Registry::serving(&mut cell);
    cell.write("requests.hold", "");
    let mut client = Client::plain(&cell, &["--wait", "1"]);
    let building = client.call("run_skill_script", json!({"skill_name": "demo", "script_name": "a.py"}));
    assert_eq!((building.status(), &building["executed"]), ("running", &json!(false)));
    let running = client.call("shell_exec", json!({"command": HOLD}));
    let mut get = |run: &Value, cancel: bool| {
        client.call("get_run", json!({"run_id": run["run_id"], "cancel": cancel}))
    };
    wait_until(|| get(&running, false)["stdout"] == "early\n");
    wait_until(|| get(&running, true).status() == "cancelled");
    File::open(cell.path("work/lock")).unwrap().try_lock().unwrap();
    std::fs::remove_file(cell.path("requests.hold")).unwrap();
    wait_until(|| get(&building, false).status() == "success");
    assert_eq!(get(&json!({"run_id": "x"}), false).code(), "run_not_found");
}

#[test]
fn a_call_reports_progress_and_its_run_ends_when_it_is_cancelled_or_the_client_leaves() {
    for leaves in [false, true] {
        let cell = allowing(&[]);
        let mut client = Client::plain(&cell, &[]);
        let id = client.ask(
            "tools/call",
            json!({"name": "shell_exec", "arguments": {"command": HOLD, "timeout_seconds": 600}}),
        );
        client.next(|message| {
            message["params"]["progressToken"] == id && message["params"]["message"] == "Running"
        });
        wait_until(|| cell.path("work/started").exists());
        match leaves {
            true => assert!(client.process.wait().unwrap().success()),
            false => client.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}})),
        }
        wait_until(|| File::open(cell.path("work/lock")).unwrap().try_lock().is_ok());
    }
}

#[test]
fn the_queue_is_bounded() {
    let cell = Cell::new();
    cell.configure("[limits]\nconcurrent_runs = 1\nqueued_runs = 1\n[approval]\ndefault = 'allow'");
    let mut client = Client::plain(&cell, &["--wait", "1"]);
    client.call("shell_exec", json!({"command": HOLD}));
    wait_until(|| cell.path("work/started").exists());
    let queued = json!({"run_id": client.call("shell_exec", json!({"command": "echo second"}))["run_id"]});
    wait_until(|| client.call("get_run", queued.clone()).text("outcome").contains("other runs"));
    wait_until(|| client.call("shell_exec", json!({"command": "true"}))["error"]["code"] == "overloaded");
    cell.write("work/go", "");
    wait_until(|| client.call("get_run", queued.clone())["stdout"] == "second\n");
}

#[test]
fn every_kind_of_bad_input_gets_an_example_and_the_server_goes_on() {
    let cell = allowing(&[]);
    let mut client = Client::plain(&cell, &[]);
    let huge = format!(
        r#"{{"jsonrpc":"2.0","id":"big","method":"ping","params":{{"a":"{}"}}}}"#,
        "x".repeat(17 << 20)
    );
    for (line, id, code) in [
        ("{not json", Value::Null, -32700),
        (r#"{"method":"ping","params":{"a":"\ud83d"},"jsonrpc":"2.0","id":7}"#, json!(7), -32700),
        ("[]", Value::Null, -32600),
        (r#"{"jsonrpc":"2.0","id":"a"}"#, json!("a"), -32600),
        (r#"{"id":"b","method":"ping"}"#, json!("b"), -32600),
        (r#"{"jsonrpc":"2.0","id":"c","method":"nonsense"}"#, json!("c"), -32601),
        (r#"{"jsonrpc":"2.0","id":"d","method":"tools/call","params":{"arguments":7}}"#, json!("d"), -32602),
        (&huge, json!("big"), -32600),
        (&huge.replace(r#""id":"big","#, "").replace("}}", r#"},"id":8}"#), json!(8), -32600),
    ] {
        client.write(line);
        let answer = client.next(|message| message.get("error").is_some());
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&id, &json!(code)), "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(r#""method":"tools/call""#));
    }
    for (tool, arguments) in [
        ("load_skill", json!({})),
        ("load_skill", json!({"skill_name": ["demo"]})),
        ("shell_exec", json!({"command": "true", "yes": true})),
    ] {
        client.call(tool, arguments).assert_says("error", "A valid call: ");
    }
    assert_eq!(
        client.call("shell_exec", json!({"command": "true", "timeout_seconds": 1801})).code(),
        "invalid_arguments"
    );
    assert_eq!(client.call("shell_exec", json!({"command": "cat; echo on"})).stdout(), "on");
}
