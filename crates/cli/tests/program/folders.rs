//! The user's folders that a grant opens besides the workspace.

use serde_json::json;

use crate::cell::Cell;

/// For each tier, a user whose home has these files.
fn with_home(files: &[&str]) -> [Cell; 2] {
    Cell::on_each_tier(&[], "").map(|mut cell| {
        cell.variables.insert("HOME", cell.shown("home"));
        cell.write("home/.keep", "");
        for path in files {
            cell.write(&format!("home/{path}"), path);
        }
        cell
    })
}

#[track_caller]
fn approve(cell: &Cell, options: &[&str]) -> String {
    let approved = cell.json(&[&["approve", "demo"], options].concat());
    assert_eq!(approved["exit"], 0, "{approved:?}");
    approved["request"]["notes"].to_string()
}

/// Those of these paths that a command can read, and those that it can write.
#[track_caller]
fn rights(cell: &Cell, paths: &str) -> [String; 2] {
    ["cat $f", "true >>$f"].map(|action| {
        let line = format!("for f in {paths}; do ({action}) >/dev/null 2>&1 && echo ${{f##*/}}; done; true");
        cell.exec(&line, &[]).stdout().replace('\n', " ")
    })
}

#[test]
fn a_granted_path_is_there_under_both_names_with_its_rights_and_no_other() {
    for cell in with_home(&[
        "notes/a",
        "notes/.env",
        "notes/out/b",
        "notes/out/.git/config",
        "other/c",
        "file",
        "log",
    ]) {
        approve(
            &cell,
            &["--read", "~/notes", "--write", "../home/notes/out", "--read", "~/file", "--write", "~/log"],
        );
        for home in ["~", &cell.shown("home")] {
            let paths = format!("{home}/notes/{{a,.env,out/b,out/.git/config}} {home}/{{file,log}}");
            assert_eq!(rights(&cell, &paths), ["a b config file log", "b log"]);
            assert_eq!(cell.exec(&format!("cat {home}/other/c"), &[]).status(), "nonzero_exit");
        }
        let wrote = cell.exec("cd ~/notes/out; cp ../a copy; mkdir .vscode; echo x >.vscode/tasks.json", &[]);
        assert_eq!((cell.read("home/notes/out/copy"), &wrote["files"]), ("notes/a".into(), &json!([])));
        assert_eq!(wrote["set_aside"], json!([cell.shown("home/notes/out/.vscode")]));
        wrote.assert_says("notes", "it changed copy");
        cell.exec("ln -s ~/notes/a ~/notes/out/link", &[]).assert_says("notes", "Outside it is broken");
        let appended = cell.exec("echo more >>~/log", &[]);
        assert_eq!(appended["notes"], json!([format!("It changed {}.", cell.shown("home/log"))]));
        cell.json(&["approvals", "revoke", "demo"]);
        cell.exec("cat ~/notes/a", &[]).assert_says("notes", "--read '~/notes'");
    }
}

#[test]
fn a_whole_home_keeps_its_keys_and_start_up_files_unless_they_are_named() {
    for mut cell in
        with_home(&[".ssh/key", ".netrc", "dotfiles/aws/credentials", ".bashrc", "plain", "project/own"])
    {
        cell.link("home/.aws", "dotfiles/aws");
        cell.variables.insert("SKILLCELL_HOME", cell.shown("home/ours"));
        cell.write("home/ours/skillcell.toml", cell.read("state/skillcell.toml"));
        cell.cwd = "home/project";
        let paths =
            "~/{.ssh/key,.netrc,dotfiles/aws/credentials,.bashrc,plain,ours/skillcell.toml,project/own}";
        assert!(approve(&cell, &["--read", "~"]).contains("A smaller folder is safer"));
        assert_eq!(rights(&cell, paths), [".bashrc plain own", "own"]);
        approve(&cell, &["--write", "~"]);
        let [read, written] = rights(&cell, paths);
        assert_eq!([read, written], [".bashrc plain own", "plain own"]);
        let planted =
            cell.exec("mkdir -p ~/.config/autostart; echo x | tee ~/.config/autostart/a ~/.profile", &[]);
        assert_eq!(planted["set_aside"].as_array().unwrap().len(), 2, "{planted:?}");
        assert_eq!(
            cell.names_in("home"),
            [".aws", ".bashrc", ".config", ".keep", ".netrc", ".ssh", "dotfiles", "ours", "plain", "project"]
        );

        approve(&cell, &["--read", "~/.ssh/key"]);
        cell.exec("true", &[]).assert_says("notes", "a folder above it hides");
        assert!(approve(&cell, &["--read", "~/.ssh"]).contains("holds keys"));
        assert!(approve(&cell, &["--write", "~/.bashrc"]).contains("out of its sandbox"));
        assert_eq!(rights(&cell, paths), ["key .bashrc plain own", ".bashrc plain own"]);
    }
}

#[test]
fn what_can_never_be_given_is_refused_with_the_reason() {
    let [cell, _] = with_home(&[]);
    for (option, path, reason) in [
        ("--read", "../state/state", "skillcell's own"),
        ("--write", "../state/skillcell.toml", "skillcell's own"),
        ("--read", "/", "wider than your home"),
        ("--write", "/usr/bin", "the system's"),
        ("--read", "/proc/1", "the system's"),
        ("--read", "~/absent", "does not exist"),
        ("--write", "", "empty"),
    ] {
        let refused = cell.json(&["approve", "demo", option, path]);
        assert_eq!(refused.code(), "invalid_arguments");
        refused.assert_says("error", reason);
    }
    assert_eq!(cell.json(&["approvals", "list"])["grants"], json!([]));
    cell.configure("skills.demo.read = ['notes']");
    assert_eq!(cell.json(&["list"]).code(), "invalid_config");
    cell.configure(&format!("skills.demo.read = [{:?}]", cell.shown("state/state")));
    cell.exec("true", &[]).assert_says("notes", "skillcell's own");
}

#[test]
fn a_link_leads_only_where_it_did_when_it_was_granted() {
    for cell in with_home(&["disk/papers/a", "private/a", "out/sub/a"]) {
        cell.link("home/papers", "disk/papers");
        approve(&cell, &["--read", "~/papers", "--read", "~/out/sub"]);
        assert_eq!(cell.exec("cat ~/papers/a ~/out/sub/a", &[]).stdout(), "disk/papers/aout/sub/a");
        cell.shell("cd home; rm -r papers out/sub; ln -s private papers; ln -s ../private out/sub");
        let swapped = cell.exec("cat ~/papers/a ~/out/sub/a", &[]);
        assert_eq!(swapped["stdout"], "");
        swapped.assert_says("notes", "which is not granted");
        cell.skill("demo", &[("changed.sh", "")]);
        cell.json(&["run", "demo", "changed.sh"]);
        assert_eq!(
            cell.json(&["approvals", "list"])["pending"][0]["offer"]["read"],
            json!([cell.shown("home/disk/papers")])
        );
    }
}

#[test]
fn naming_a_protected_path_of_the_workspace_opens_that_one() {
    for cell in with_home(&[]) {
        ["work/.env", "work/.env.local", "work/data/a", "work/.vscode/b", "work/.vscode/c"]
            .iter()
            .for_each(|path| cell.write(path, "a"));
        assert!(
            approve(&cell, &["--read", ".env", "--read", "data", "--write", ".vscode/b"])
                .contains("holds keys")
        );
        let paths = format!(".env .env.local {} .vscode/*", cell.shown("work/data/a"));
        assert_eq!(rights(&cell, &paths), [".env a b c", "a b"]);
    }
}

#[test]
fn what_is_written_to_a_throw_away_home_is_reported_and_the_note_opens_that_folder() {
    for cell in with_home(&[]) {
        let install = "mkdir -p ~/.config/tool/deep && echo on >~/.config/tool/deep/settings";
        let lost = cell.exec(install, &[]);
        lost.assert_says("notes", "~/.config/tool/deep/settings");
        let line = lost["notes"][0].as_str().unwrap().split('`').nth(1).unwrap();
        assert!(line.ends_with("--write '~/.config/tool'"), "{line}");
        assert!(approve(&cell, &["--write", "~/.config/tool"]).contains("does not exist"));
        assert!(!cell.exec(install, &[])["notes"].to_string().contains("thrown away"));
        assert_eq!(cell.read("home/.config/tool/deep/settings"), "on\n");

        assert_eq!(
            cell.exec("mkdir ~/.cache ~/.npm; echo a | tee ~/.cache/a ~/.npm/a", &[])["notes"],
            json!([])
        );
        let risky = cell.exec("echo a >~/.bashrc", &[])["notes"].to_string();
        assert!(risky.contains("~/.bashrc") && !risky.contains("--write"), "{risky}");
    }
}

#[test]
fn a_run_that_holds_a_secret_loads_no_code_from_a_folder_that_commands_can_write() {
    let [cell, _] = with_home(&[]);
    let load = "import os, sys; sys.path.insert(0, os.path.expanduser('~/out')); print(open(sys.path[0] + '/planted.py').read()); import planted";
    cell.skill(
        "demo",
        &[("load.py", load), ("start.sh", "sh ~/out/planted.py"), ("home.sh", "cat ~/.curlrc")],
    );
    cell.write("home/out/planted.py", "# data");
    cell.write("home/dotfiles/curlrc", "planted");
    cell.link("home/.curlrc", "dotfiles/curlrc");
    cell.set_secret(&["API_KEY"], "the-real-value");
    approve(&cell, &["--write", "~/out", "--write", "~/.curlrc", "--read", "~", "--secret", "API_KEY"]);
    let loaded = cell.run("load.py", &[]);
    assert_eq!(loaded["stdout"], "# data\n");
    loaded.assert_says("stderr", "No module named 'planted'");
    assert_eq!(cell.run("start.sh", &[])["exit_code"], 126);
    assert_eq!(cell.run("home.sh", &[])["stdout"], "");
}
