//! No program that a script can write is started outside a sandbox.

use std::os::unix::fs::PermissionsExt;

use crate::cell::{Cell, backend, manifest};

const PROGRAMS: [&str; 8] = ["git", "node", "bash", "sh", "python3", "pip", "ssh", "secret-tool"];

impl Cell {
    fn script(&self, path: &str, text: &str) {
        self.write(path, text);
        std::fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Fills a folder with programs that note that they were started. No sandbox can see the note.
    fn plant(&self, folder: &str) {
        for name in PROGRAMS {
            let text = format!("#!/bin/sh\necho {folder}/{name} >>{}\nexit 1\n", self.shown("started"));
            self.script(&format!("{folder}/{name}"), &text);
        }
    }

    fn started(&self) -> String {
        std::fs::read_to_string(self.path("started")).unwrap_or_default()
    }

    fn put_first_on_path(&mut self, entries: &str) {
        self.variables.insert("PATH", format!("{entries}:/usr/bin:/bin"));
    }

    /// Adds the skill of the repository `source`, which needs a working git.
    #[track_caller]
    fn add_with_git(&self) {
        let reply = self.json(&["add", &format!("file://{}", self.shown("source")), "--global", "--force"]);
        assert_eq!(reply["exit"], 0, "{:#}", reply.0);
    }
}

/// With a home of its own, and a repository to add from.
fn cell() -> Cell {
    let mut cell = Cell::with(&[("a.sh", "echo ran"), ("b.js", ""), ("c.py", "")]);
    cell.write("source/SKILL.md", manifest("added", ""));
    cell.shell("mkdir home && cd source && git init -q && git add -A && git -c user.name=a -c user.email=a@a commit -qm a");
    cell.variables.insert("HOME", cell.shown("home"));
    cell
}

#[test]
fn no_command_starts_a_program_that_a_script_can_write() {
    let mut cell = cell();
    cell.shell("git init -q work && mkdir work/sub");
    cell.cwd = "work/sub";
    let session = cell.new_session();
    let in_session = format!("state/state/sessions/{session}/bin");
    for folder in
        ["work/sub", "work/sub/bin", "work/tools", "other/.venv/bin", "other/node_modules/.bin", &in_session]
    {
        cell.plant(folder);
    }
    cell.write("other/.venv/pyvenv.cfg", "");
    cell.link("linked", "work/tools");
    cell.link("work/way-out", "../elsewhere");
    cell.plant("elsewhere");
    for name in PROGRAMS {
        cell.link(&format!("home/bin/{name}"), format!("../../work/tools/{name}"));
    }
    let folders = [
        "work/sub/bin",
        "work/tools",
        "linked",
        "work/way-out",
        "home/bin",
        "other/.venv/bin",
        "other/node_modules/.bin",
        &in_session,
    ];
    cell.put_first_on_path(&format!(":.:bin:{}", folders.map(|folder| cell.shown(folder)).join(":")));

    cell.add_with_git();
    for command in [&["doctor"][..], &["check", "demo"], &["validate", &cell.shown("skills/demo")]] {
        cell.raw(command);
    }
    assert_eq!(cell.run("a.sh", &["--session", &session]).stdout(), "ran");
    assert_eq!(cell.started(), "");
}

#[test]
fn the_users_own_shim_runs_and_cannot_reach_the_workspace() {
    let mut cell = cell();
    cell.plant("work/bin");
    // It shares its folder with a link into the workspace, and with a helper that it needs.
    cell.link("home/bin/bash", "../../work/bin/bash");
    cell.script("home/bin/helper", &format!("#!/bin/sh\necho \"$KEPT\" >{}\n", cell.shown("helped")));
    cell.script("home/bin/git", "#!/usr/bin/env bash\nhelper && exec /usr/bin/git \"$@\"\n");
    cell.script("home/first/git", &format!("#!{}\n", cell.shown("work/bin/sh")));
    cell.put_first_on_path(
        &["work/bin", "home/first", "home/bin"].map(|folder| cell.shown(folder)).join(":"),
    );
    cell.variables.extend([("BASH_ENV", cell.shown("work/bin/sh")), ("KEPT", cell.shown("home/bin"))]);
    cell.add_with_git();
    assert_eq!((cell.started(), cell.read("helped")), (String::new(), cell.shown("home/bin\n")));
}

#[test]
fn git_gets_no_variable_that_names_the_workspace_and_a_failure_says_so() {
    let mut cell = cell();
    cell.plant("work/my tools");
    cell.script("home/bin/ssh", "#!/bin/sh\nexit 1\n");
    cell.put_first_on_path(&cell.shown("home/bin"));
    cell.variables.insert("GIT_SSH_COMMAND", format!("'{}' -v", cell.shown("work/my tools/ssh")));
    cell.json(&["add", "git@host.invalid:r.git"]).assert_says("error", "git was not given GIT_SSH_COMMAND");
    assert_eq!(cell.started(), "");
}

#[test]
fn a_workspace_away_from_the_current_folder_gives_no_interpreter() {
    let mut cell = cell();
    cell.write("other/lib/python3.20/os.py", "");
    cell.write("other/bin/python3.20", "\x7fELF");
    cell.put_first_on_path(&cell.shown("other/bin"));
    assert_eq!(cell.run("c.py", &["--workspace", &cell.shown("other")]).stdout(), "");
}

#[test]
fn in_the_home_folder_or_the_root_the_users_programs_still_work() {
    let mut cell = cell();
    cell.shell("git init -q home");
    cell.script(
        "home/bin/git",
        &format!("#!/bin/sh\necho >{}\nexec /usr/bin/git \"$@\"\n", cell.shown("helped")),
    );
    cell.write("home/lib/python3.20/os.py", "");
    cell.write("home/bin/python3.20", "\x7fELF");
    cell.write("home/bin/node", "\x7fELF");
    cell.put_first_on_path(&cell.shown("home/bin"));
    for cwd in ["home", "/", "/usr"] {
        cell.cwd = cwd;
        cell.add_with_git();
        std::fs::remove_file(cell.path("helped")).unwrap();
        let found = cell.text(&["doctor"]);
        let has_both = ["home/bin/python3.20", "home/bin/node"].iter().all(|path| found.contains(path));
        assert!(has_both || backend().is_some(), "{found}");
    }
}

#[test]
#[cfg(feature = "cluster")]
fn a_clusters_credential_plugin_is_not_taken_from_the_workspace() {
    let mut cell = cell();
    cell.plant("work/bin");
    cell.script("home/bin/pip", &format!("#!/usr/bin/env bash\npwd >{}\nexit 1\n", cell.shown("helped")));
    let config = serde_json::json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://cluster.invalid"}}],
        "users": [{"name": "a", "user": {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "pip"}}}],
    });
    cell.write("kubeconfig", config.to_string());
    cell.variables.insert("KUBECONFIG", cell.shown("kubeconfig"));
    cell.put_first_on_path(&["work/bin", "home/bin"].map(|folder| cell.shown(folder)).join(":"));
    cell.configure("backend = 'kubernetes'");
    if backend().is_none() {
        assert_eq!(cell.json(&["doctor"])["ok"], false);
        assert_eq!((cell.started(), cell.read("helped")), (String::new(), "/\n".into()));
    }
}
