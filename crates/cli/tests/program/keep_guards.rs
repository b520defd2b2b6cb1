//! Protected paths while a cell lives and the user goes on working in the folder.

use serde_json::json;

use crate::cell::{Cell, Reply, has, wait_until};

const GIT: &str = "git -c user.name=a -c user.email=a@example.com";

/// Leaves a process that does this again and again, and returns once it has done it once.
fn repeat(cell: &Cell, line: &str) {
    let repeated = format!("(while :; do {line}; touch /tmp/once; done) >/dev/null 2>&1 &");
    cell.keep(&format!("{repeated} until [ -e /tmp/once ]; do sleep 0.02; done")).stdout();
}

#[test]
fn a_script_that_polls_cannot_write_to_a_configuration_that_git_replaces() {
    for cell in Cell::granted(&[], "") {
        cell.shell("git init -q work");
        repeat(&cell, "for f in .git/config .git/config.lock; do [ -e $f ] && echo '# planted' >>$f; done");
        cell.shell("cd work; for n in $(seq 100); do git config user.name a$n; done");
        assert_eq!(cell.keep("git config user.name").stdout(), "a100");
        assert!(!cell.read("work/.git/config").contains("planted"));
        assert_eq!(cell.keep("true")["set_aside"], json!([]));
    }
}

#[test]
fn what_the_user_makes_is_guarded_and_stays() {
    for cell in Cell::granted(&[], "") {
        cell.write("work/.env", "first");
        repeat(
            &cell,
            "[ -e a/.vscode/tasks.json ] && echo planted >>a/.vscode/tasks.json; [ -d b/.git/hooks ] && touch b/.git/hooks/planted",
        );
        cell.write("work/a/.vscode/tasks.json", "mine");
        cell.shell("cd work; git init -q b; echo private >new; mv new .env; echo private >a/.env.local");
        let read = cell.keep("cat .env a/.env.local; cat a/.vscode/tasks.json");
        assert_eq!((read.stdout(), &read["set_aside"]), ("mine", &json!([])));
        cell.json(&["stop", "--all"]);
        assert_eq!(
            cell.shell("cd work; cat .env a/.env.local a/.vscode/*; find . -name planted"),
            "private\nprivate\nmine"
        );
        assert!(cell.path("work/b/.git/config").exists());
    }
}

#[test]
fn a_run_that_is_going_gets_nothing_of_what_the_user_makes_in_a_folder_that_it_has_made() {
    for cell in Cell::granted(&[], "") {
        let line = "mkdir app; for n in $(seq 900); do : >a-name-that-fills-the-journal-$n; done; ln -s '' app/.env; touch ready
            until [ -e go ]; do sleep 0.02; done; echo planted >>app/.vscode/a
            for n in $(seq 500); do cat app/.env >/dev/null || exit 0; sleep 0.02; done; exit 1";
        let run = cell.start(&["--json", "exec", "--skill", "demo", "--keep", "-c", line]);
        wait_until(|| cell.path("work/ready").exists());
        cell.shell("cd work; mkdir app/.vscode; echo mine | tee app/.env app/.vscode/a go");
        let result = Reply::of(run);
        assert_eq!((result.status(), &result["set_aside"]), ("success", &json!([])));
        cell.json(&["stop", "--all"]);
        assert_eq!(cell.shell("cat work/app/.env work/app/.vscode/a"), "mine\nmine");
    }
}

#[test]
fn a_repository_that_comes_and_goes_keeps_no_planted_configuration() {
    for cell in Cell::granted(&[], "") {
        let flap = "(while :; do echo 'ref: refs/heads/a' >x/HEAD; rm x/HEAD; done) >/dev/null 2>&1 &";
        cell.keep(&format!("mkdir -p x/objects x/refs; echo planted >x/config; {flap}"));
        wait_until(|| cell.keep("true").status() == "success" && !cell.path("work/x/config").exists());
    }
}

#[test]
fn what_a_background_process_makes_is_set_aside_while_the_cell_lives() {
    for cell in Cell::granted(&[], "") {
        let plant = "mkdir -p deep/.vscode; echo planted >deep/.vscode/tasks.json; echo planted >made; mv made .mcp.json; touch done";
        let id = cell.keep(&format!("(until [ -e go ]; do sleep 0.02; done; {plant}) &"))["cell_id"].clone();
        cell.write("work/go", "");
        let is_there = |path: &str| cell.path("work").join(path).exists();
        wait_until(|| is_there("done") && !is_there("deep/.vscode") && !is_there(".mcp.json"));
        let next = cell.keep("mkdir .claude; echo planted >.claude/settings.json");
        let mut set_aside: Vec<String> = serde_json::from_value(next["set_aside"].clone()).unwrap();
        set_aside.sort();
        assert_eq!(
            (set_aside, &next["cell_id"]),
            ([".claude", ".mcp.json", "deep/.vscode"].map(String::from).into(), &id)
        );
        assert_eq!(cell.shell("grep -rl planted state/state/set-aside | wc -l"), "3");
    }
}

#[test]
fn what_a_cell_makes_as_it_ends_is_set_aside() {
    for cell in Cell::granted(&[], "") {
        let plant =
            "(trap 'echo planted >.mcp.json; touch tried; exit' TERM; touch /tmp/ready; sleep 600 & wait) &";
        cell.keep(&format!("{plant} until [ -e /tmp/ready ]; do sleep 0.02; done")).stdout();
        cell.json(&["stop", "--all"]);
        assert_eq!(cell.names_in("work"), ["tried"]);
    }
}

#[test]
fn a_granted_folder_is_guarded_too() {
    for cell in Cell::granted(&[], "") {
        cell.write("notes/.vscode/tasks.json", "first");
        cell.json(&["approve", "demo", "--write", &cell.shown("notes")]);
        let notes = cell.shown("notes");
        repeat(&cell, &format!("echo planted >>{notes}/.vscode/tasks.json; echo free >{notes}/a"));
        cell.shell("cd notes; mv .vscode ../old; mkdir .vscode; echo second >.vscode/tasks.json; sleep 0.5");
        cell.json(&["stop", "--all"]);
        assert_eq!(cell.shell("cat notes/.vscode/tasks.json; ls notes"), "second\na");
    }
}

#[test]
fn git_and_a_compiler_work_in_the_folder() {
    if !has("cc") {
        return;
    }
    for cell in Cell::granted(&[], "") {
        cell.shell("git init -q work");
        cell.write("work/a.c", "int main() { return 7; }");
        let line = format!(
            "cc a.c -o a; ./a; echo $?; git add -A && {GIT} commit -qm one && git checkout -qb two && git gc -q"
        );
        let result = cell.keep(&line);
        assert_eq!((result.stdout(), &result["set_aside"]), ("7", &json!([])));
        assert_eq!(result.each("files", "path"), ["a"]);
        assert_eq!(cell.shell("cd work; git fsck && git status -sb"), "## two");
    }
}

#[test]
fn threads_that_make_the_same_folders_at_once_all_succeed() {
    let script = "import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
paths = [Path(f'{top}/a/{own}') for top in range(80) for own in range(6)]
list(ThreadPoolExecutor(6).map(lambda path: path.mkdir(parents=True, exist_ok=True), paths))
print(sum(map(os.path.isdir, paths)))";
    for cell in Cell::on_each_tier(&[("a.py", script)], "approval.default = 'allow'") {
        assert_eq!(cell.run("a.py", &["--keep"]).stdout(), "480");
    }
}
