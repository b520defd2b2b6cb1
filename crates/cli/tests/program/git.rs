//! Git in a sandbox, beside git outside it.

use serde_json::json;

use crate::cell::Cell;

const GIT: &str = "git -c user.name=Other -c user.email=other@example.com";

/// For each tier, a user with these files committed in `folder`.
fn with_repository(folder: &str, files: &[(&str, &str)]) -> [Cell; 2] {
    Cell::on_each_tier(&[], "approval.default = 'allow'").map(|mut cell| {
        cell.variables
            .extend([("HOME", cell.shown("home")), ("XDG_CONFIG_HOME", cell.shown("home/.config"))]);
        let settings = "[include]\npath = more\n[alias]\nmine = status\n[credential]\nhelper = store\n";
        cell.write("home/.gitconfig", settings);
        cell.write("home/more", "[user]\nname = \"Zoë \\\"Z\\\" Ray\"\nemail = zoe@example.com\n");
        files.iter().for_each(|(path, text)| cell.write(&format!("{folder}/{path}"), text));
        cell.shell(&format!("cd {folder} && git init -qb main && git add -A && {GIT} commit -qm Start"));
        cell
    })
}

#[test]
fn a_commit_has_the_users_name_and_ignore_list_and_nothing_else_of_their_settings() {
    for cell in with_repository("work", &[("a", "1")]) {
        cell.write("home/.config/git/ignore", "*.private\n");
        ["b", "c.private", ".env.local"].iter().for_each(|name| cell.write(&format!("work/{name}"), "new"));
        let settings = cell.exec("git add -A && git commit -qm Next && git config --list", &[]);
        assert!(!settings.stdout().contains("alias") && !settings.stdout().contains("credential"));
        assert_eq!(
            cell.shell("git -C work show --format='%an %ae' --name-only"),
            "Zoë \"Z\" Ray zoe@example.com\n\nb"
        );
        cell.write("home/more", "[user]\nname = Changed\n");
        assert_eq!(cell.exec("git config user.name", &[]).stdout(), "Changed");
    }
}

#[test]
fn a_tracked_hidden_file_looks_as_it_was_committed_and_stays_as_the_user_has_it() {
    for options in [&[][..], &["--keep"]] {
        for cell in with_repository("work", &[("a", "1\n"), ("app/.env.test", "MODE=test\n")]) {
            for private in ["KEY=private\n", "KEY=replaced\n"] {
                cell.write("new", private);
                cell.shell("mv new work/app/.env.test");
                let line = "echo 2 >>a && git stash -q && git stash pop -q && git add -A && git status -s && cat app/.env.test /workspace/app/.env.test";
                assert_eq!(cell.exec(line, options).stdout(), "M  a\nMODE=test\nMODE=test");
                assert_eq!(
                    cell.exec("echo x >app/.env.test || rm app/.env.test", options).status(),
                    "nonzero_exit"
                );
                assert_eq!(cell.read("work/app/.env.test"), private);
                assert_eq!(cell.shell("git -C work diff --name-only"), "app/.env.test");
            }
        }
    }
}

#[test]
fn a_linked_worktree_has_its_history_with_hooks_and_settings_protected() {
    for options in [&[][..], &["--keep"]] {
        for cell in with_repository("main", &[("a", "1"), (".env", "A=1")]) {
            cell.shell("git -C main worktree add -qb side ../work");
            cell.exec("echo 2 >a && git commit -qam Next", options).stdout();
            assert_eq!(cell.shell("git -C main show --format=%s --name-only side"), "Next\n\na");
            let git = cell.shown("main/.git");
            for path in ["hooks/pre-commit", "config", "worktrees/work/commondir", "../a"] {
                cell.exec(&format!("echo planted >>{git}/{path}"), options);
            }
            let planted = cell.exec(&format!("echo planted >{git}/worktrees/work/config.worktree"), options);
            assert_eq!(planted["set_aside"], json!([format!("{git}/worktrees/work/config.worktree")]));
            assert_eq!(cell.shell("grep -rl planted main || true"), "");
        }
    }
}

#[test]
fn a_git_file_that_its_repository_does_not_point_back_to_opens_nothing() {
    for cell in with_repository("main", &[("a", "1")]) {
        cell.shell("git -C main worktree add -qb side ../other && cp other/.git work/.git");
        assert_eq!(cell.exec(&format!("ls {}", cell.shown("main/.git")), &[]).status(), "nonzero_exit");
    }
}

#[test]
fn a_new_worktree_works_outside_unless_it_has_settings_of_its_own() {
    for options in [&[][..], &["--keep"]] {
        for cell in with_repository("work", &[("a", "1")]) {
            let added =
                cell.exec("git worktree add -q one && cd /workspace && git worktree add -q two", options);
            assert_eq!((added.stdout(), &added["set_aside"]), ("", &json!([])));
            assert_eq!(
                cell.shell("cd work; for tree in one two; do git -C $tree branch --show-current; done"),
                "one\ntwo"
            );
            cell.exec("git worktree add -q three && touch .git/worktrees/three/config.worktree", options);
            cell.exec("mkdir four && cp one/.git four", options);
            assert!(!cell.path("work/three/.git").exists() && !cell.path("work/four/.git").exists());
        }
    }
}

#[test]
fn a_script_removes_a_worktree_but_for_its_protected_file() {
    for cell in with_repository("work", &[("a", "1")]) {
        cell.exec("git worktree add -q one && touch one/new", &[]).stdout();
        cell.exec("git worktree remove one", &[]).assert_says("stderr", "untracked files");
        let line =
            "git -C . worktree remove -f one && git branch -qd one && git worktree list | wc -l && ls -A one";
        let removed = cell.exec(&format!("{line} && ! echo x >one/.git"), &[]);
        assert_eq!(removed.stdout(), "1\n.git");
        removed.assert_says("notes", "git worktree prune");
        assert_eq!(
            cell.shell("cd work; rm -r one; git worktree prune; ls . .git | grep -e one -e worktrees; ls"),
            "a"
        );
    }
}

#[test]
fn in_a_part_of_a_project_the_result_names_the_whole() {
    let [mut cell, _] =
        with_repository("work", &[("package.json", "{}"), ("apps/web/a", "1"), ("libs/own/index.js", "")]);
    cell.link("work/apps/web/node_modules/own", "../../../libs/own");
    cell.cwd = "work/apps/web";
    let options = format!("--workspace {} --work-dir apps/web", cell.shown("work"));
    cell.exec("git log", &[]).assert_says("hint", &options);
    cell.exec("git status 2>/dev/null || echo clean", &[]).assert_says("notes", &options);
    cell.exec("node -e 'require(\"own\")'", &[]).assert_says("hint", &options);
    assert_eq!(cell.exec("cat a", &[])["notes"], json!([]));
    let line = "node -e 'require(\"own\")' && git log --format=%s";
    assert_eq!(cell.exec(line, &Vec::from_iter(options.split(' '))).stdout(), "Start");
}
