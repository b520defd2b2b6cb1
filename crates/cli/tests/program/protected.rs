//! The protected paths of a user's own folder.

use serde_json::json;

use crate::cell::{Cell, has, manifest};

/// The commands that succeeded.
pub fn try_each(cell: &Cell, commands: &[&str]) -> String {
    let lines: Vec<String> =
        commands.iter().map(|command| format!("({command}) >/dev/null 2>&1 && echo '{command}'\n")).collect();
    cell.exec(&(lines.concat() + "true"), &[]).stdout().to_owned()
}

#[test]
fn what_is_there_cannot_be_changed_renamed_or_read() {
    let cell = Cell::with(&[]);
    for path in [
        ".git/config",
        ".git/hooks/a",
        ".git/modules/m/config",
        ".git/modules/m/HEAD",
        ".git/modules/m/objects/a",
        ".git/modules/m/refs/a",
        "sub/.vscode/tasks.json",
        ".mcp.json",
        "tools/hook",
        ".env",
        "sub/.env.local",
        "ignored/deep/.env",
        ".claude/skills/a/.env",
        "keys",
        ".env.example",
    ] {
        cell.write(&format!("work/{path}"), "kept");
    }
    cell.write("work/.gitignore", "ignored/");
    cell.link("work/.git/hooks/linked", "../../tools/hook");
    cell.link("work/tools/.env", "../keys");
    let _server = std::os::unix::net::UnixListener::bind(cell.path("work/socket")).unwrap();
    let allowed =
        ["cat .env.example", "cat .git/config", "touch .git/index tools/other", "mv tools/other sub"];
    let refused = [
        "echo >>.git/config",
        "touch .git/hooks/b",
        "echo >.git/modules/m/config",
        "mv .git moved",
        "mv sub moved",
        "rm .mcp.json",
        "echo >sub/.vscode/tasks.json",
        "echo >tools/hook",
        "touch .claude/skills/new",
        "cat .env",
        "cat sub/.env.local",
        "cat ignored/deep/.env",
        "cat .claude/skills/a/.env",
        "cat keys",
        "test -S socket",
        &format!("cat {}", cell.shown("work/.env")),
    ];
    assert_eq!(try_each(&cell, &[&allowed[..], &refused].concat()), allowed.join("\n"));
}

#[test]
fn what_was_not_there_is_set_aside_kept_and_reported() {
    let cell = Cell::with(&[]);
    cell.write("work/.git/HEAD", "");
    cell.write("work/src/main.c", "");
    let line = "mkdir -p .git/hooks .vscode sub/.claude bare/{objects,refs}; echo x >.git/hooks/pre-commit; echo . >.git/commondir
        echo task >.vscode/tasks.json; touch sub/.claude/settings.json bare/{HEAD,config}; ln -s src .agents
        echo sub >.gitignore; chmod 100 sub; exit 1";
    let reply = cell.exec(line, &[]);
    assert_eq!(
        reply["set_aside"],
        json!([".agents", ".git/commondir", ".git/hooks", ".vscode", "bare/config", "sub/.claude"])
    );
    assert_eq!(reply.each("files", "path"), [".gitignore", "bare/HEAD"]);
    assert_eq!(cell.names_in("work"), [".git", ".gitignore", "bare", "src", "sub"]);
    assert_eq!(
        cell.read(&format!("state/state/set-aside/{}/.vscode/tasks.json", reply.text("run_id"))),
        "task\n"
    );
    std::fs::set_permissions(cell.path("work/sub"), std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .unwrap();
}

#[test]
fn git_works_but_a_new_repository_cannot_start_programs() {
    let cell = Cell::with(&[]);
    if has("git") {
        let commit = "git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty";
        assert_eq!(cell.exec(&format!("git init -q && {commit}"), &[])["set_aside"], json!([]));
        cell.write("work/.env", "");
        cell.write("work/.git/info/exclude", ".env");
        assert_eq!(cell.exec(&format!("touch a; git add -A && {commit} && git ls-files"), &[]).stdout(), "a");
        assert_eq!(
            cell.exec("git init -q new; git -C new config core.fsmonitor x", &[])["set_aside"],
            json!(["new/.git/config"])
        );
    }
}

#[test]
fn skill_roots_and_skillcells_own_files_are_protected_wherever_they_lie() {
    let mut cell = Cell::with(&[]);
    cell.configure("skill_paths = ['../later/skills']");
    cell.cwd = "";
    let commands = [
        "touch skills/new",
        "mv skills moved",
        "cat state/skillcell.toml",
        "ls state/cache",
        "mv state moved",
        "touch work/a",
    ];
    assert_eq!(try_each(&cell, &commands), "touch work/a");
    assert_eq!(cell.exec("mkdir -p later/skills", &[])["set_aside"], json!(["later/skills"]));
    assert_eq!(cell.exec("true", &["--workspace", "state/cache"]).code(), "invalid_arguments");
    assert_eq!(cell.exec("true", &["--input", "state"]).code(), "invalid_arguments");
}

#[test]
fn a_folder_inside_a_root_cannot_gain_or_change_a_skill() {
    let mut cell = Cell::with(&[]);
    cell.cwd = "skills";
    assert_eq!(try_each(&cell, &["touch demo/a.py", "touch out"]), "touch out");
    assert_eq!(
        cell.exec(&format!("mkdir new; echo '{}' >new/SKILL.md", manifest("new", "")), &[])["set_aside"],
        json!(["new/SKILL.md"])
    );
    cell.cwd = "skills/demo";
    let reply = cell.exec("touch a.py", &[]);
    assert_eq!(reply.status(), "nonzero_exit");
    reply.assert_says("notes", "read-only");
}

#[test]
fn ignored_folders_are_not_searched_for_changes() {
    let cell = Cell::with(&[]);
    cell.write("work/.gitignore", "build/\n*.log");
    cell.write("work/build/old", "");
    assert_eq!(cell.exec("touch build/new run.log", &[]).each("files", "path"), ["run.log"]);
    let many = cell.exec("touch $(seq 300)", &[]);
    assert_eq!((many.each("files", "path").len(), &many["files_truncated"]), (200, &true.into()));
}

#[test]
fn the_home_folder_is_never_a_workspace() {
    let mut cell = Cell::with(&[]);
    cell.write("work/private", "");
    cell.variables.insert("HOME", cell.shown("work"));
    let reply = cell.exec("ls", &[]);
    assert_eq!(reply.stdout(), "input\noutput");
    reply.assert_says("notes", "managed workspace");
    assert_eq!(cell.json(&["session", "list"]).each("sessions", "session_id"), [reply.text("session_id")]);
}

#[test]
fn a_skill_that_is_switched_off_is_protected_like_the_others() {
    let mut cell = Cell::with(&[]);
    cell.skill("off", &[("a.sh", "kept")]);
    cell.configure("skills.off.enabled = false");
    cell.cwd = "skills";
    assert_eq!(try_each(&cell, &["echo >off/a.sh", "touch off/b.sh", "touch notes"]), "touch notes");
}
