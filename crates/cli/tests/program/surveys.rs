//! Nothing that a script does to a user's own folder takes a protection from a later run.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::cell::{Cell, is_root};
use crate::protected::try_each;
use crate::trees::NEST;

/// With hard links, which are quick to make.
fn crowd(cell: &Cell, folder: &str, count: usize) {
    for n in 0..count {
        let [first, path] = [n - n % 50_000, n].map(|n| format!("{folder}/{n:0100}"));
        if first == path {
            cell.write(&path, "");
        } else {
            fs::hard_link(cell.path(&first), cell.path(&path)).unwrap();
        }
    }
}

fn with_files(paths: &[&str]) -> Cell {
    let cell = Cell::with(&[("nest.py", NEST)]);
    paths.iter().for_each(|path| cell.write(&format!("work/{path}"), "kept"));
    cell
}

#[test]
fn a_crowded_folder_takes_no_protection_and_no_report_from_the_others() {
    let cell = with_files(&[".git/config", ".git/hooks/a", "app/deep/er/.env", "app/deep/er/old"]);
    crowd(&cell, "work", 200_001);
    let refused = ["touch .git/hooks/b", "echo >>.git/config", "cat app/deep/er/.env"];
    assert_eq!(try_each(&cell, &refused), "");
    let reply = cell.exec("mkdir .vscode; echo >app/deep/er/old", &[]);
    assert_eq!(
        (reply.each("files", "path"), &reply["files_truncated"]),
        (vec!["app/deep/er/old"], &json!(true))
    );
    assert_eq!(reply["set_aside"], json!([".vscode"]));
}

#[test]
fn ignored_folders_are_searched_whole_and_again_when_they_change() {
    let cell =
        with_files(&[".git/hooks/a", "local/prod/.env", "node_modules/.env", "tools/bin/hook", "vault/key"]);
    cell.write("work/.gitignore", "\u{feff}build/\r\nlocal/\r\nnode_modules/\r\ntools/\r\n");
    crowd(&cell, "work/build", 6_000);
    cell.link("work/.husky", "node_modules/husky/hooks");
    cell.link("work/node_modules/husky/hooks/pre-commit", "../../../tools/bin/hook");
    cell.link("work/tools/.env.local", "../vault/key");
    // So that their listings can be kept.
    std::thread::sleep(Duration::from_millis(100));
    let refused = ["cat local/prod/.env", "cat node_modules/.env", "echo >tools/bin/hook", "cat vault/key"];
    assert_eq!(try_each(&cell, &refused), "");
    cell.write("work/build/.env", "kept");
    assert_eq!(try_each(&cell, &[&refused[..], &["cat build/.env"]].concat()), "");
    let reply = cell.exec("touch build/new; mkdir -p build/a/b/.claude", &[]);
    assert_eq!((&reply["files"], &reply["set_aside"]), (&json!([]), &json!(["build/a/b/.claude"])));
}

#[test]
fn ignoring_a_folder_or_disguising_a_git_directory_unprotects_nothing() {
    let bare = ["HEAD", "config", "objects/a", "refs/a"];
    let cell = with_files(&["target/prod/.env", "app/logs/.env", ".git/config"]);
    for (folder, file) in
        ["bare", ".git/modules/logs"].iter().flat_map(|folder| bare.map(|file| (folder, file)))
    {
        cell.write(&format!("work/{folder}/{file}"), "kept");
    }
    let line = "echo '*' >.gitignore; rm bare/HEAD .git/modules/logs/HEAD
        for fake in app .git/modules; do mkdir $fake/{objects,refs}; touch $fake/HEAD; done";
    assert_eq!(cell.exec(line, &[])["set_aside"], json!([]));
    assert_eq!(cell.json(&["gc", "--all"])["exit"], 0);
    let refused =
        ["cat target/prod/.env", "cat app/logs/.env", "echo >bare/config", "echo >.git/modules/logs/config"];
    for _ in 0..2 {
        assert_eq!(try_each(&cell, &refused), "");
    }
    cell.shell("rm -r work/bare work/target/prod/.env work/app work/.git");
    cell.exec("true", &[]).stdout();
    cell.json(&["gc"]);
    assert_eq!(cell.names_in("state/state/protected/v1"), [""; 0]);
}

#[test]
fn a_protected_path_is_set_aside_at_any_depth_and_in_any_number() {
    let cell = with_files(&[]);
    let reply = cell.exec("python nest.py deep a 3000 .mcp.json; mkdir -p $(seq -f %g/.vscode 300)", &[]);
    assert_eq!((reply.stdout(), reply["set_aside"].as_array().unwrap().len()), ("", 200));
    reply.assert_says("notes", "101 more");
    assert_eq!(cell.shell("find work -name .vscode -o -name .mcp.json | wc -l"), "0");
    assert_eq!(cell.shell("find state -name .vscode -o -name .mcp.json | wc -l"), "301");
}

#[test]
fn a_survey_that_cannot_finish_refuses_the_run_and_says_what_to_do() {
    let cell = with_files(&[]);
    cell.exec("python nest.py deep a 3000 .env", &[]).stdout();
    let refused = cell.exec("touch ran", &[]);
    assert_eq!(refused.code(), "too_large");
    refused.assert_says("error", "`deep/…/.env`");
    refused.assert_says("error", "--workspace");
    cell.shell("rm -r work/deep");

    (0..=20_000).for_each(|n| cell.write(&format!("work/many/.env.{n}"), ""));
    cell.exec("touch ran", &[]).assert_says("error", "over 20,000 protected paths");
    assert_eq!(cell.names_in("work"), ["many"]);
}

#[test]
fn shutting_a_folder_does_not_hide_what_it_holds_from_the_survey() {
    let cell = with_files(&["app/.env"]);
    cell.shell("chmod 300 work/app");
    assert_eq!(try_each(&cell, &["cat app/.env", "chmod 700 app; cat app/.env"]), "");
    cell.shell("chmod 700 work/app && chmod 300 work");
    let reply = cell.exec("cat app/.env", &[]);
    cell.shell("chmod 700 work");
    if is_root() {
        assert_eq!((reply.status(), reply.text("stdout")), ("nonzero_exit", ""));
    } else {
        reply.assert_says("error", "cannot be searched for protected paths");
    }
}

#[test]
fn shutting_a_folder_does_not_unprotect_what_its_links_lead_to() {
    let cell = with_files(&["node_modules/p/prod", "tools/hooks/a", "conf/prod", "far/hook"]);
    cell.write("work/.gitignore", "node_modules");
    cell.link("work/.env", "node_modules/p/prod");
    cell.link("work/.git/hooks", "../tools/hooks");
    cell.link("work/tools/hooks/b", "../../far/hook");
    cell.link("work/app/.env", "../conf/prod");
    // As a run that is still going, or was killed, would leave them.
    let shut = ["node_modules/p", ".git", "app", "tools"].map(|folder| format!("work/{folder}")).join(" ");
    cell.shell(&format!("chmod 0 {shut}"));
    let attempts =
        ["cat .env", "cat node_modules/p/prod", "echo >tools/hooks/a", "echo >far/hook", "cat conf/prod"];
    let lines = attempts.map(|attempt| format!("({attempt}) >/dev/null 2>&1 && echo '{attempt}'\n")).concat();
    let reply = cell.exec(&format!("chmod 700 node_modules/p .git app tools\n{lines}true"), &[]);
    cell.shell(&format!("chmod 700 {shut}"));
    // A tier that cannot reach a protected path to guard it runs nothing.
    if reply["error"].is_null() {
        assert_eq!((reply.stdout(), &reply["set_aside"]), ("", &json!([])));
    } else {
        assert!(is_root(), "{reply:?}");
    }
}

#[test]
fn an_input_shows_no_env_file_even_in_an_ignored_cache() {
    let cell = with_files(&[]);
    cell.write("given/.gitignore", "target");
    cell.write("given/target/prod/.env", "private");
    cell.write("given/target/prod/data", "public");
    let (given, session) = (cell.shown("given"), cell.new_session());
    for options in [&["--input", &given][..], &["--input", &given, "--session", &session]] {
        assert_eq!(
            cell.exec("cd $SKILL_INPUT_DIR/given/target/prod; cat .env data; true", options).stdout(),
            "public"
        );
    }
}
