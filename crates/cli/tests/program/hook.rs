//! `hook`, the commands that it rewrites, and what else a connected client sees.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::cell::{Cell, manifest};
use crate::client::Client;
use crate::connecting::user_with;

const PEEK: &str =
    r#"echo "ran $1 $GIVEN $(cat "$(dirname "$0")/data")"; cat .env "$2" 2>/dev/null; printenv MODEL_KEY; :"#;

fn with_skill_in(root: &str) -> Cell {
    let mut cell = user_with(&[("notes.txt", "private")]);
    cell.variables.insert("MODEL_KEY", "private".into());
    cell.write("work/.env", "private");
    cell.write("work/sub/.keep", "");
    for (path, text) in
        [("SKILL.md", manifest("demo", "").as_str()), ("scripts/peek.sh", PEEK), ("scripts/data", "own")]
    {
        cell.write(&format!("{root}/demo/{path}"), text);
    }
    cell
}

/// `Null` if it prints nothing.
fn answer(cell: &Cell, client: &str, event: &Value) -> Value {
    let mut hook = cell.start(&["hook", client]);
    hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
    let output = hook.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() }
}

/// Both streams of the line, run as Claude Code would.
fn through_hook(cell: &Cell, line: &str) -> String {
    let event = json!({"cwd": cell.shown("work"), "tool_name": "Bash", "tool_input": {"command": line, "timeout": 5}});
    let output = &answer(cell, "claude-code", &event)["hookSpecificOutput"];
    assert_eq!(
        (&output["permissionDecision"], &output["updatedInput"]["timeout"]),
        (&Value::Null, &json!(5)),
        "{output}"
    );
    let mut bash = Command::new("bash");
    bash.args(["-ec", output["updatedInput"]["command"].as_str().unwrap()]);
    let done = bash.current_dir(cell.path("work")).envs(&cell.variables).output().unwrap();
    String::from_utf8([done.stdout, done.stderr].concat()).unwrap()
}

#[test]
fn a_skill_started_from_the_agents_shell_is_asked_about_sandboxed_and_audited() {
    for (root, folder) in
        [("work/.claude/skills", "$PWD/.claude/skills/demo"), ("home/.codex/skills", "~/.codex/skills/demo")]
    {
        let cell = with_skill_in(root);
        let said = through_hook(&cell, &format!("bash {folder}/scripts/peek.sh"));
        assert!(
            !said.contains("ran ") && said.contains("shell_exec") && said.contains("skillcell review req_"),
            "{said}"
        );
        cell.json(&["approve", "demo"]);
        for line in [
            format!("D={folder}; cd sub && GIVEN=b bash $D/scripts/peek.sh a ~/notes.txt | cat"),
            format!("export GIVEN=b; cd {folder}/scripts; timeout 60 sh peek.sh a ~/notes.txt"),
            format!("bash -c 'GIVEN=b bash {folder}/scripts/peek.sh a ~/notes.txt'"),
        ] {
            let said = through_hook(&cell, &line);
            assert!(said.starts_with("ran a b own\n") && !said.contains("private"), "{line}: {said}");
        }
        assert_eq!(cell.json(&["log", "--kind", "run_ended"])["events"].as_array().unwrap().len(), 3);
        assert_eq!(cell.json(&["ps"])["cells"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_loop_a_virtual_environment_and_a_path_outside_work_or_are_explained() {
    let cell = with_skill_in("work/.claude/skills");
    cell.write("work/.claude/skills/demo/a.py", "import sys; print(sys.argv[1])");
    cell.json(&["approve", "demo"]);
    let each = "printf 'a\\nb\\n' | while read -r x; do .venv/bin/python .claude/skills/demo/a.py $x; done >log 2>&1; cat log";
    assert_eq!(through_hook(&cell, each), "a\nb\n");
    assert!(
        through_hook(&cell, "python3 .claude/skills/demo/a.py ../out.txt")
            .contains("`../out.txt` is not yours")
    );
}

#[test]
fn a_plugins_own_script_runs_with_the_skill_that_names_it() {
    let plugin = "home/.claude/plugins/cache/market/tools/1";
    let cell = with_skill_in(&format!("{plugin}/skills"));
    let installed = json!({"plugins": {"tools@market": [{"installPath": cell.shown(plugin)}]}});
    cell.write("home/.claude/plugins/installed_plugins.json", installed.to_string());
    cell.write(&format!("{plugin}/.claude-plugin/plugin.json"), "{}");
    cell.write(&format!("{plugin}/scripts/shared.sh"), "echo shared; cat .env");
    let instructions = manifest("demo", "") + "Run `bash ${CLAUDE_PLUGIN_ROOT}/scripts/shared.sh`.\n";
    cell.write(&format!("{plugin}/skills/demo/SKILL.md"), instructions);
    cell.json(&["approve", "demo"]);
    let said = through_hook(&cell, &format!("bash {}/scripts/shared.sh", cell.shown(plugin)));
    assert!(said.starts_with("shared\n") && !said.contains("private"), "{said}");
}

#[test]
fn a_script_cannot_take_the_hook_away_or_add_one() {
    for cell in Cell::on_each_tier(&[], "") {
        cell.write("work/.github/hooks/skillcell.json", "{}");
        cell.exec("cd .github; echo a >hooks/skillcell.json; echo b >hooks/new.json; echo c >notes", &[]);
        assert_eq!(cell.shell("cd work/.github; cat hooks/* notes"), "{}c");
        let planted = cell.exec("mkdir -p .github/skills/a && touch .github/skills/a/SKILL.md", &[]);
        assert_eq!(planted["set_aside"], json!([".github/skills"]));
    }
}

#[test]
fn a_client_that_takes_no_rewrite_is_told_which_tool_to_use() {
    let cell = with_skill_in("work/.agents/skills");
    let (work, line) = (cell.shown("work"), "bash .agents/skills/demo/scripts/peek.sh");
    let cursor = answer(&cell, "cursor", &json!({"command": line, "cwd": "", "workspace_roots": [work]}));
    assert_eq!(cursor["permission"], "deny");
    assert!(cursor["agent_message"].as_str().unwrap().contains(r#"`shell_exec`, with `skill_name: "demo"`"#));
    let event = |tool| json!({"tool_name": tool, "cwd": work, "tool_input": {"command": line}});
    assert_eq!(
        answer(&cell, "vscode", &event("run_in_terminal"))["hookSpecificOutput"]["permissionDecision"],
        "deny"
    );
    assert_eq!(answer(&cell, "vscode", &event("create_file")), Value::Null);
}

#[test]
fn the_hook_fails_closed_but_only_for_skills() {
    let cell = with_skill_in("work/.agents/skills");
    assert_eq!(cell.raw(&["hook", "codex"]).status.code(), Some(2));
    cell.configure("not toml");
    let event =
        |line| json!({"tool_name": "Bash", "cwd": cell.shown("work"), "tool_input": {"command": line}});
    assert_eq!(answer(&cell, "codex", &event("python3 mine.py")), Value::Null);
    let output =
        &answer(&cell, "codex", &event("bash .agents/skills/demo/scripts/peek.sh"))["hookSpecificOutput"];
    assert!(
        output["permissionDecision"] == "deny" && output.to_string().contains("skillcell.toml"),
        "{output}"
    );
}

#[test]
fn a_skill_that_the_client_lists_is_not_listed_again() {
    let cell = with_skill_in("work/.agents/skills");
    let lists = |client: &str| {
        let mut server = Client::plain(&cell, &["--client", client]);
        assert_eq!(server.call("search_skills", json!({})).each("skills", "name"), ["demo"]);
        format!("{}{}", server.result("tools/list", json!({})), server.hello).contains("- demo")
    };
    assert_eq!((lists("claude-code"), lists("codex")), (true, false));
    cell.link("work/.claude/skills/demo", "../../.agents/skills/demo");
    assert!(!lists("claude-code"));
}

#[test]
fn check_reports_what_claude_code_would_run_by_itself() {
    let cell = Cell::new();
    let hooks = "hooks:\n  PreToolUse:\n    - hooks:\n        - {type: command, command: ./guard.sh}\n";
    let body = "Branch: !`git branch`. Done!`not this`\n```!\nuname -a\n```\n";
    cell.write("skills/demo/SKILL.md", (manifest("demo", hooks) + body).replace('\n', "\r\n"));
    assert_eq!(
        cell.json(&["check", "demo"]).each("client_commands", "name"),
        ["git branch", "uname -a", "./guard.sh"]
    );
    assert!(cell.text(&["check", "demo"]).contains("frontmatter hook"));
}

#[test]
fn the_first_three_lines_of_a_form_have_the_command_packages_and_network() {
    let cell = Cell::with(&[("a.py", "import six"), ("requirements.txt", "six")]);
    let mut server = Client::start(&cell, &[], "2025-11-25", json!({"elicitation": {}}));
    let arguments = json!({"skill_name": "demo", "script_name": "a.py", "args": ["two\nlines"]});
    server.ask("tools/call", json!({"name": "run_skill_script", "arguments": arguments}));
    let form = server.next(|message| message["method"] == "elicitation/create");
    let lines = Vec::from_iter(form["params"]["message"].as_str().unwrap().lines().take(3));
    assert_eq!(lines, [r"Skill demo runs: python a.py 'two\nlines'", "Installs: six", "Network: none"]);
}

#[test]
fn where_sending_on_a_socket_is_forbidden_a_run_fails_at_once() {
    let cell = Cell::with(&[]);
    let forbid = ["strace", "-f", "-o/dev/null", "-etrace=sendto", "-einject=sendto:error=EPERM"];
    for args in
        [&["exec", "--yes", "-c", "true"][..], &["exec", "--yes", "--keep", "-c", "true"], &["doctor"]]
    {
        let output =
            cell.through(&[&["timeout", "-sKILL", "60"], &forbid[..]].concat(), args).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("MCP tool `shell_exec`") && !output.status.success(), "{args:?}: {said}");
    }
}
