//! Files outside a skill's folder: its plugin's, its neighbours' and shared ones.

use serde_json::json;

use crate::cell::{Cell, manifest};
use crate::client::Client;
use crate::registry::Registry;

const CALLS_OTHER: (&str, &str) = ("a.sh", r#"bash "$(dirname "$0")/../other/scripts/b.sh""#);

#[test]
fn a_shared_helper_is_shown_digested_and_approved_with_the_skill() {
    let script = r#"source "$(dirname "$0")/../_shared/lib.sh"; ls -A "$SKILL_DIR/../_shared""#;
    for cell in Cell::on_each_tier(&[("a.sh", script)], "") {
        cell.write("skills/_shared/.env", "private");
        cell.json(&["approve", "demo"]);
        cell.json(&["run", "demo", "a.sh"]).assert_says("hint", "outside the skill's folder");
        cell.write("skills/_shared/lib.sh", "echo one");
        assert_eq!(cell.json(&["run", "demo", "a.sh"]).status(), "approval_required");
        let check = cell.json(&["check", "demo"]);
        assert_eq!(
            (check.each("outside", "name"), check.each("outside", "source")),
            (vec!["../_shared/lib.sh"], vec!["a.sh"])
        );
        assert_eq!(cell.json(&["approve", "demo"])["request"]["outside"], json!(["../_shared/lib.sh"]));
        cell.json(&["gc"]);
        assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), "one\nlib.sh");
        cell.write("skills/_shared/lib.sh", "echo two");
        assert_eq!(cell.json(&["run", "demo", "a.sh"]).status(), "approval_required");
    }
}

#[test]
fn nothing_comes_from_above_the_root_or_through_a_link() {
    let cell = Cell::with(&[(
        "a.sh",
        r#"cd "$(dirname "$0")"; cat ../../above.txt ../link/above.txt ../link.txt ../.private/a.txt"#,
    )]);
    ["above.txt", "skills/.private/a.txt"].iter().for_each(|path| cell.write(path, "private"));
    cell.link("skills/link", "..");
    cell.link("skills/link.txt", "../above.txt");
    assert_eq!(cell.json(&["check", "demo"])["outside"], json!([]));
    assert_eq!(cell.run("a.sh", &[]).text("stdout"), "");
}

#[test]
fn a_neighbour_brings_its_packages_and_not_its_hosts() {
    let mut cell = Cell::with(&[CALLS_OTHER]);
    let _registry = Registry::serving(&mut cell);
    let script = "python3 \"$(dirname \"$0\")/c.py\" # curl https://api.other.example/$OTHER_API_KEY";
    cell.skill(
        "other",
        &[
            ("scripts/b.sh", script),
            ("scripts/c.py", "import alpha; print('has it')"),
            ("requirements.txt", "alpha"),
        ],
    );
    let check = cell.json(&["check", "demo"]);
    assert_eq!(
        (check.each("outside", "name"), check.each("python_packages", "name")),
        (vec!["../other"], vec!["alpha"])
    );
    assert_eq!((&check["hosts"], &check["secrets"]), (&json!([]), &json!([])));
    assert_eq!(cell.run("a.sh", &[]).stdout(), "has it");
}

#[test]
fn a_neighbour_that_is_denied_switched_off_or_not_offered_is_left_out() {
    for toml in [
        "approval.rules.other = 'deny'",
        "approval.rules.'other:b.sh' = 'deny'",
        "skills.other.enabled = false",
    ] {
        for cell in Cell::on_each_tier(&[CALLS_OTHER], toml) {
            cell.skill("other", &[("scripts/b.sh", "echo ran")]);
            let run = cell.run("a.sh", &[]);
            assert_eq!((run.status(), run.text("stdout")), ("nonzero_exit", ""));
            run.assert_says("notes", "without the files of the skill `other`");
            assert_eq!(cell.exec("find /skills/ -name b.sh", &[]).stdout(), "");
            assert_eq!(cell.exec("bash ../other/scripts/b.sh", &[]).status(), "denied");
        }
    }
    let cell = Cell::with(&[CALLS_OTHER]);
    cell.skill("other", &[("scripts/b.sh", "echo ran")]);
    cell.configure("approval.default = 'allow'");
    for (options, is_there) in [(&["--skill", "demo"][..], false), (&[], true)] {
        let mut client = Client::plain(&cell, options);
        let run = client.call("run_skill_script", json!({"skill_name": "demo", "script_name": "a.sh"}));
        let read = client.call(
            "read_skill_resource",
            json!({"skill_name": "demo", "resource_path": "../other/scripts/b.sh"}),
        );
        assert_eq!((run["stdout"] == "ran\n", read["content"] == "echo ran"), (is_there, is_there));
    }
}

#[test]
fn an_installed_plugin_is_found_and_its_root_and_programs_are_there() {
    let mut cell = Cell::new();
    cell.variables.extend([("HOME", cell.shown("home")), ("CLAUDE_CONFIG_DIR", cell.shown("home/.claude"))]);
    cell.names_root = false;
    let (top, line) = (
        "home/.claude/plugins/cache/shop/kit/1.0",
        "python3 ${CLAUDE_PLUGIN_ROOT}/scripts/top.py && kit-tool",
    );
    for (path, text) in [
        (".claude-plugin/plugin.json", r#"{"name": "kit"}"#),
        ("scripts/top.py", "print('top')"),
        ("bin/kit-tool", "#!/bin/sh\necho tool"),
        ("skills/demo/SKILL.md", &format!("{}```bash\n{line}\n```", manifest("demo", ""))),
    ] {
        cell.write(&format!("{top}/{path}"), text);
    }
    let installed =
        json!({"version": 2, "plugins": {"kit@shop": [{"scope": "user", "installPath": cell.shown(top)}]}});
    cell.write("home/.claude/plugins/installed_plugins.json", installed.to_string());
    assert_eq!(cell.exec(line, &[]).stdout(), "top\ntool");
    cell.write("home/.claude/settings.json", r#"{"enabledPlugins": {"kit@shop": false}}"#);
    assert_eq!(cell.exec(line, &[]).code(), "skill_not_found");
}

#[test]
fn add_brings_them_names_what_it_cannot_and_keeps_to_an_older_lock() {
    let mut cell = Cell::new();
    cell.names_root = false;
    cell.write("source/skills/demo/SKILL.md", manifest("demo", ""));
    cell.write("source/skills/demo/a.sh", format!("{}\n: \"$SKILL_DIR/../../gone/c.sh\"", CALLS_OTHER.1));
    cell.json(&["add", "../source"]);
    let older = cell.read("work/skillcell.lock");
    cell.write("source/skills/other/SKILL.md", manifest("other", ""));
    cell.write("source/skills/other/scripts/b.sh", "echo ran");
    assert!(cell.text(&["update"]).contains("gone/c.sh"));
    assert_eq!(cell.run("a.sh", &[]).stdout(), "ran");
    assert!(!cell.json(&["list"]).each("skills", "name").contains(&"other"));
    cell.shell("rm -r work/.agents");
    cell.write("work/skillcell.lock", older);
    assert_eq!(cell.json(&["sync", "--frozen"])["exit"], 0);
    assert_eq!(cell.names_in("work/.agents/skills/demo"), ["SKILL.md", "a.sh"]);
}

#[test]
fn a_grant_from_a_release_that_saw_only_the_folder_still_holds_for_that() {
    let cell = Cell::with(&[("a.sh", r#"cat "$SKILL_DIR/../shared/a.txt" || echo alone"#)]);
    cell.json(&["approve", "demo"]);
    cell.shell("find state -name was-alone -delete");
    cell.write("skills/shared/a.txt", "shared");
    let run = cell.json(&["run", "demo", "a.sh"]);
    assert_eq!(run.stdout(), "alone");
    cell.follow(run["notes"][0].as_str().unwrap());
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), "shared");
}

#[test]
fn a_plugin_lends_a_script_that_one_other_skill_has_and_the_folders_behind_its_root() {
    let mut cell = Cell::new();
    cell.names_root = false;
    let lines = [
        ("python3 {skill_path}/scripts/one.py && python3 scripts/one.py", Some("one\none")),
        ("bash ${CLAUDE_PLUGIN_ROOT}/tools/show.sh \"${CLAUDE_PLUGIN_ROOT}\" b", Some("second")),
        ("python3 {baseDir}/engine/top.py", Some("top")),
        ("python3 {skill_path}/scripts/both.py", None),
    ];
    let commands = lines.map(|(line, _)| line).join("\n");
    let instructions = format!("See ${{CLAUDE_PLUGIN_ROOT}}/texts/a.md.\n```bash\n{commands}\n```");
    for (path, text) in [
        (".claude-plugin/plugin.json", r#"{"name": "kit"}"#),
        ("skills/demo/SKILL.md", &(manifest("demo", "") + &instructions)),
        ("skills/first/SKILL.md", &manifest("first", "")),
        ("skills/first/scripts/one.py", "print('one')"),
        ("skills/second/SKILL.md", &manifest("second", "")),
        ("skills/second/scripts/both.py", ""),
        ("skills/third/SKILL.md", &manifest("third", "")),
        ("skills/third/scripts/both.py", ""),
        ("tools/show.sh", "cat \"$1\"/tex*/\"$2\".md"),
        ("engine/top.py", "print('top')"),
        ("texts/a.md", "first"),
        ("texts/b.md", "second"),
    ] {
        cell.write(&format!("kit/{path}"), text);
    }
    for (line, expected) in lines {
        let run = cell.exec(line, &["--skills", &cell.shown("kit")]);
        match expected {
            Some(expected) => assert_eq!(run.stdout(), expected),
            None => run.assert_says("hint", "There is no"),
        }
    }
}
