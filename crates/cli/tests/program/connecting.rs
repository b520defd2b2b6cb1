//! `connect` and `disconnect` on settings as users have them, and what `doctor` then says.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::cell::{Cell, PROGRAM};

const CLIENTS: [&str; 5] = ["claude-code", "codex", "gemini", "cursor", "vscode"];

/// With a home folder of its own, and no client on its `PATH`.
pub fn user_with(files: &[(&str, &str)]) -> Cell {
    let mut cell = Cell::local();
    cell.names_root = false;
    cell.write("home/.keep", "");
    files.iter().for_each(|(path, text)| cell.write(&format!("home/{path}"), text));
    let unset =
        ["CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"];
    cell.variables.extend(unset.map(|name| (name, String::new())));
    cell.variables.extend([("HOME", cell.shown("home")), ("PATH", "/usr/bin:/bin".into())]);
    cell
}

fn files(cell: &Cell) -> BTreeMap<String, String> {
    cell.shell("find home work -type f").lines().map(|path| (path.into(), cell.read(path))).collect()
}

fn parsed(cell: &Cell, path: &str) -> Value {
    serde_json::from_str(&cell.read(path)).unwrap()
}

fn status(cell: &Cell, client: &str) -> Value {
    let doctor = cell.json(&["doctor", "--backend=disabled"]);
    doctor["clients"].as_array().unwrap().iter().find(|found| found["name"] == client).unwrap().clone()
}

#[test]
fn disconnect_gives_back_every_byte() {
    let cell = user_with(&[
        (
            ".claude/settings.json",
            "{\n    \"disableSkillShellExecution\": false,\n    \"permissions\": {\n        \"deny\": [\n            \"Bash(skillcell approve*)\"\n        ]\n    }\n}\n",
        ),
        (
            ".codex/config.toml",
            "\u{feff}# mine\r\nmodel = 'a'   # why\r\n\r\n[mcp_servers.other]\r\ncommand = 'b'\r\n",
        ),
        (".gemini/settings.json", "{\r\n\t// mine\r\n\t\"theme\": \"dark\"\r\n}\r\n"),
        (
            ".config/Code/User/mcp.json",
            "{\n  \"servers\": {\n    /* mine */\n    \"other\": { \"url\": \"b\" },\n  },\n}",
        ),
    ]);
    let before = files(&cell);
    for reach in [&[][..], &["--project"]] {
        let connect = [&["connect", "--yes"], reach, &CLIENTS].concat();
        assert_eq!(cell.json(&connect)["written"], true);
        let once = files(&cell);
        assert!(CLIENTS.iter().all(|client| status(&cell, client)["connected"] == true), "{once:#?}");
        assert!(once["home/.codex/config.toml"].starts_with(&before["home/.codex/config.toml"]));
        assert!(!once["home/.codex/config.toml"].replace("\r\n", "").contains('\n'));
        assert_eq!((&cell.json(&connect)["changes"], files(&cell)), (&json!([]), once));
        assert_eq!(cell.json(&["disconnect", "--yes"])["written"], true);
        assert_eq!(files(&cell), before);
    }
}

#[test]
fn nothing_is_written_without_a_yes_or_when_one_file_is_wrong() {
    let cell = user_with(&[(".claude/settings.json", "{}")]);
    assert!(cell.text(&["connect", "--dry-run"]).contains("+ disableSkillShellExecution: true"));
    assert!(cell.text(&["connect"]).contains("add --yes"));
    for (path, text, words) in [
        ("home/.codex/config.toml", "key = 'private\n", "line 1"),
        ("home/.codex/config.toml", "mcp_servers = 3\n", "another kind"),
        ("home/.codex/hooks.json", "[]", "object"),
        ("home/.codex/hooks.json", "{} // mine", "Codex cannot read"),
        ("home/.claude.json", "{\"a\": 1,}", "Claude Code cannot read"),
        ("home/.codex/hooks.json", "{\"hooks\": {\"PreToolUse\": {}}}", "another kind"),
        ("home/.codex/hooks.json", &"[".repeat(100_000), "depth"),
    ] {
        cell.write(path, text);
        let (before, said) = (files(&cell), cell.text(&["connect", "--yes"]));
        assert!(said.contains(path) && said.contains(words) && !said.contains("private"), "{said}");
        assert_eq!((files(&cell), before.len()), (before, 3));
        std::fs::remove_file(cell.path(path)).unwrap();
    }
}

#[test]
fn the_users_own_server_entry_and_later_edits_stay() {
    let mine = json!({"command": "mine", "args": ["mcp", "--skill", "pdf"], "env": {"A": "b"}});
    let cell =
        user_with(&[("dotfiles/claude.json", &json!({"mcpServers": {"skillcell": mine}}).to_string())]);
    cell.link("home/.claude.json", "dotfiles/claude.json");
    std::fs::set_permissions(cell.path("home/.claude.json"), PermissionsExt::from_mode(0o640)).unwrap();
    cell.json(&["connect", "claude-code", "cursor", "--yes"]);
    let entry = &parsed(&cell, "home/dotfiles/claude.json")["mcpServers"]["skillcell"];
    assert_eq!(entry["args"], json!(["mcp", "--skill", "pdf", "--keep", "--client=claude-code"]));

    let (mut settings, theirs) = (parsed(&cell, "home/.claude/settings.json"), json!({"matcher": "Edit"}));
    settings["hooks"]["PreToolUse"].as_array_mut().unwrap().push(theirs.clone());
    cell.write("home/.claude/settings.json", settings.to_string());
    cell.write("home/.cursor/mcp.json", cell.read("home/.cursor/mcp.json").replace("--keep", "--no-exec"));
    assert!(cell.text(&["disconnect", "--yes"]).contains("has been edited since"));
    assert_eq!(parsed(&cell, "home/.claude/settings.json"), json!({"hooks": {"PreToolUse": [theirs]}}));
    assert_eq!(parsed(&cell, "home/.claude.json")["mcpServers"]["skillcell"], mine);
    assert_eq!(cell.path("home/.claude.json").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn codex_is_told_to_pass_on_the_settings_of_other_tools_by_name_and_no_other_variable() {
    let mut cell = user_with(&[]);
    cell.variables.extend(["MAMBA_ROOT_PREFIX", "BANK_TOKEN"].map(|name| (name, "private-value".into())));
    cell.json(&["connect", "codex", "--yes"]);
    let written = cell.read("home/.codex/config.toml");
    for name in ["DOCKER_CONTEXT", "HTTPS_PROXY", "MAMBA_ROOT_PREFIX", "NETRC", "XDG_CONFIG_DIRS"] {
        assert!(written.contains(&format!("\"{name}\"")), "{name} is not in {written}");
    }
    assert!(!written.contains("BANK_TOKEN") && !written.contains("private-value"));
}

#[test]
fn connecting_again_with_other_options_replaces_the_hook() {
    let cell = user_with(&[]);
    let before = files(&cell);
    cell.json(&["connect", "codex", "--yes", "--skills", "../skills"]);
    assert!(
        cell.read("home/.codex/hooks.json").contains(&format!("--skills={}", cell.shown("work/../skills")))
    );
    cell.json(&["connect", "codex", "--yes"]);
    let hook = json!({"type": "command", "command": format!("{PROGRAM} hook codex")});
    assert_eq!(
        parsed(&cell, "home/.codex/hooks.json")["hooks"]["PreToolUse"],
        json!([{"matcher": "Bash", "hooks": [hook]}])
    );
    assert_eq!(status(&cell, "codex")["connected"], true);
    std::fs::remove_file(cell.path("state/state/connections.json")).unwrap();
    cell.json(&["disconnect", "--yes"]);
    assert_eq!(files(&cell), before);
}

#[test]
fn an_edited_hook_is_not_added_twice_and_what_stays_is_named() {
    let mut cell = user_with(&[]);
    cell.json(&["connect", "codex", "cursor", "--yes"]);
    cell.json(&["connect", "gemini", "--project", "--yes"]);
    let hooks = cell.read("home/.codex/hooks.json").replace("\"type\"", "\"timeout\": 30, \"type\"");
    cell.write("home/.codex/hooks.json", &hooks);
    cell.json(&["connect", "codex", "--yes"]);
    assert_eq!(
        (cell.read("home/.codex/hooks.json"), &status(&cell, "codex")["connected"]),
        (hooks, &json!(true))
    );
    cell.cwd = "home";
    assert!(cell.text(&["connect", "codex", "--project", "--yes"]).contains("no project"));
    assert!(cell.text(&["disconnect", "--yes"]).contains("Gemini CLI still has the hook in"));
    assert!(!cell.path("home/.cursor").exists());
}

#[test]
fn a_record_of_version_1_is_read() {
    let cell = user_with(&[(".cursor/hooks.json", r#"{"version": 1}"#)]);
    let file = cell.shown("home/.cursor/hooks.json");
    let edit = json!({"file": file, "keys": ["version"], "value": 1, "is_item": false});
    let edits = json!([{"edit": edit, "replaced": 7, "keys_found": 1}]);
    let record = json!({"version": 1, "connections": [{"client": "cursor", "hooks": file, "edits": edits}]});
    cell.write("state/state/connections.json", record.to_string());
    cell.json(&["disconnect", "--yes"]);
    assert_eq!(cell.read("home/.cursor/hooks.json"), r#"{"version": 7}"#);
}

#[test]
fn doctor_says_why_a_client_is_not_guarded() {
    let cell = user_with(&[(".claude/settings.json", "{}")]);
    let says = |client: &str, connected: bool, words: &str| {
        let status = status(&cell, client);
        assert!(status["connected"] == connected && status["gaps"].to_string().contains(words), "{status}");
    };
    says("claude-code", false, "skillcell connect claude-code");
    cell.json(&["connect", "claude-code", "codex", "--yes"]);
    says("claude-code", true, "frontmatter");
    let config = cell.read("home/.codex/config.toml");
    cell.write("home/.codex/config.toml", format!("{config}enabled = false\n"));
    says("codex", false, "switched off");
    cell.write("work/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(*/skillcell *)"]}}"#);
    says("claude-code", true, "Remove it");
    cell.write("work/.claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    says("claude-code", false, "disableAllHooks");
    cell.write(
        "home/.codex/config.toml",
        cell.read("home/.codex/config.toml").replace("sha256:", "sha256:0"),
    );
    says("codex", false, "trust");
    cell.write(
        "home/.codex/hooks.json",
        cell.read("home/.codex/hooks.json").replace(PROGRAM, "/gone/skillcell"),
    );
    says("codex", false, "/gone/skillcell");
}
