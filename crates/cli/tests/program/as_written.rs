//! Commands as instructions have them, in surroundings as users have them.

use serde_json::json;

use crate::cell::{Cell, has, manifest};
use crate::client::Client;
use crate::registry::Registry;

#[test]
fn a_script_starts_under_the_real_path_and_a_link_to_that_works() {
    for mut cell in Cell::on_each_tier(&[("a.sh", "pwd -P; cat \"$@\"")], "") {
        cell.write("work/sub/a.txt", "a");
        cell.write("work/b.py", "print(__file__)");
        cell.link("link", "work");
        cell.variables.insert("PWD", cell.shown("link"));
        let (real, linked) = (cell.shown("work"), cell.shown("link"));
        let run = cell.run(
            "a.sh",
            &[
                "--work-dir",
                &format!("{linked}/sub"),
                "--",
                &format!("{linked}/sub/a.txt"),
                "/workspace/sub/a.txt",
            ],
        );
        assert_eq!((run.stdout(), run.text("cwd")), (&*format!("{real}/sub\naa"), &*format!("{real}/sub")));
        assert_eq!(cell.run(&format!("{linked}/b.py"), &[]).stdout(), format!("{real}/b.py"));
    }
}

#[test]
fn a_script_has_the_users_time_zone_and_fonts() {
    for mut cell in Cell::on_each_tier(&[], "") {
        cell.variables.extend([
            ("HOME", cell.shown("home")),
            ("XDG_DATA_HOME", cell.shown("data")),
            ("TZ", "JST-9".into()),
        ]);
        ["home/.fonts/a.ttf", "data/fonts/b.ttf"].iter().for_each(|path| cell.write(path, ""));
        let line = "date +%z; find ~/.fonts/ ~/.local/share/fonts/ -type f -printf '%f '; ! touch ~/.fonts/c";
        assert_eq!(cell.exec(line, &[]).stdout(), "+0900\na.ttf b.ttf");
    }
}

#[test]
fn a_word_means_the_skill_only_where_it_is_read_and_the_workspace_has_none() {
    let files = [
        ("assets/a.txt", "own"),
        ("assets/b.txt", "own"),
        ("bin/greet", "#!/bin/sh\necho own"),
        ("scripts/show.sh", "cat \"${1#*=}\""),
    ];
    let cell = Cell::with(&files);
    for (line, expected) in [
        ("cat assets/a.txt", "own"),
        ("cat <assets/a.txt", "own"),
        ("cat assets/*.txt", "ownown"),
        ("echo \"$(cat 'assets/a.txt')\"", "own"),
        ("bash scripts/show.sh --in=assets/a.txt", "own"),
        ("./scripts/show.sh assets/a.txt | cat", "own"),
        ("cd skills/demo/assets && cat a.txt", "own"),
        ("cd <skill-dir> && cat assets/a.txt", "own"),
        (
            "cat {baseDir}/assets/a.txt SKILL_DIR/assets/a.txt [skill-path]/assets/a.txt $SKILL_FOLDER/assets/a.txt",
            "ownownownown",
        ),
        ("cat /path/to/skill/assets/a.txt ${CLAUDE_PLUGIN_ROOT}/skills/demo/assets/a.txt", "ownown"),
        ("greet", "own"),
        ("echo assets/a.txt; grep -c assets/a.txt <<<assets/a.txt", "assets/a.txt\n1"),
        ("cat <<END\nassets/a.txt\nEND", "assets/a.txt"),
        ("test -e assets/a.txt || echo none", "none"),
        (
            "mkdir assets; cp assets/a.txt assets/b.txt; echo -n +new >>assets/b.txt; cat assets/b.txt",
            "own+new",
        ),
        ("echo mine >assets/a.txt; bash scripts/show.sh assets/a.txt; rm -r assets", "mine"),
    ] {
        assert_eq!(cell.exec(line, &[]).stdout(), expected, "{line}");
    }
    assert_eq!(cell.run("scripts/show.sh", &["--", "assets/a.txt"]).stdout(), "own");
    assert_eq!(
        cell.run("skills/demo/scripts/show.sh", &["--work-dir", "<skill-dir>/assets", "--", "a.txt"])
            .stdout(),
        "own"
    );
    assert_eq!(cell.json(&["exec", "--skill", "demo", "--yes", "--", "cat", "assets/a.txt"]).stdout(), "own");
    assert!(cell.names_in("work").is_empty());
}

#[test]
fn a_projects_skill_is_the_same_by_its_path_in_the_project() {
    let mut cell = Cell::new();
    cell.names_root = false;
    cell.write("work/package.json", r#"{"type": "module"}"#);
    cell.write("work/.claude/skills/demo/SKILL.md", manifest("demo", ""));
    cell.write("work/.claude/skills/demo/a.js", "console.log(require('path').dirname(__filename))");
    let whole = cell.shown("work/.claude/skills/demo/a.js");
    for line in
        ["node .claude/skills/demo/a.js", "cd .claude/skills/demo && node a.js", &format!("node {whole}")]
    {
        assert_eq!(cell.exec(line, &[]).stdout(), "/skills/demo", "{line}");
    }
    assert_eq!(cell.run(&whole, &[]).stdout(), "/skills/demo");
}

#[test]
fn an_install_line_or_the_caller_mends_requirements_that_cannot_be_had() {
    let mut cell =
        Cell::with(&[("a.py", "import alpha; print('has it')"), ("requirements.txt", "alpha==77")]);
    let _registry = Registry::serving(&mut cell);
    assert_eq!(cell.run("a.py", &[]).code(), "environment_failed");
    assert_eq!(cell.run("a.py", &["--with", "alpha"]).stdout(), "has it");
    cell.write("skills/demo/SKILL.md", manifest("demo", "") + "```bash\npip install alpha\n```");
    for _ in 0..2 {
        let run = cell.run("a.py", &[]);
        assert_eq!(run.stdout(), "has it");
        run.assert_says("notes", "alpha instead");
    }
}

#[test]
fn a_script_can_start_uv_with_its_own_packages() {
    let script = "import subprocess\nsubprocess.run(['uv', 'run', '--with', 'alpha,beta', 'python', '-c', 'print(__import__(\"bet\" + \"a\").__name__)'])";
    let mut cell = Cell::with(&[("a.py", script)]);
    let _registry = Registry::serving(&mut cell);
    assert_eq!(cell.run("a.py", &[]).stdout(), "beta");
}

#[test]
fn installing_into_the_project_takes_one_question_and_the_token_stays_outside() {
    if !has("npm") {
        return;
    }
    for options in [&[][..], &["--keep"]] {
        let mut cell = Cell::with(&[]);
        let _registry = Registry::serving(&mut cell);
        cell.write("work/package.json", r#"{"dependencies": {"left": "*"}}"#);
        cell.json(&["approve", "demo"]);
        let blocked = cell.exec("npm install", options);
        assert_eq!(blocked.status(), "nonzero_exit");
        cell.follow(blocked.text("hint"));
        let seen =
            cell.exec("npm install >&2 && env && cat $npm_config_userconfig package-lock.json", options);
        assert!(!seen.stdout().contains("hunter2"));
        assert_eq!(cell.shell("ls work/node_modules"), "left");
    }
}

#[test]
fn a_run_that_succeeds_is_told_of_a_secret_only_if_it_complains() {
    let cell =
        Cell::with(&[("a.py", "import os, sys\nos.environ.get('DEMO_API_TOKEN') or print(*sys.argv[1:])")]);
    assert_eq!(cell.run("a.py", &[])["hint"], json!(null));
    cell.run("a.py", &["--", "DEMO_API_TOKEN is not set"]).assert_says("hint", "secret set");
}

#[test]
fn the_catalog_tells_of_a_skill_that_is_too_deep_and_passes_over_any_virtual_environment() {
    let cell = Cell::with(&[
        ("tools/pyvenv.cfg", ""),
        ("tools/bin/python", ""),
        ("tools/lib/x/SKILL.md", &manifest("x", "")),
        ("a.py", ""),
    ]);
    cell.write("skills/1/2/3/4/5/6/7/8/9/deep/SKILL.md", manifest("deep", ""));
    let list = cell.json(&["list"]);
    assert_eq!(list.each("skills", "name"), ["demo"]);
    list.assert_says("skipped", "over 8 folders below");
    assert_eq!(
        Client::plain(&cell, &[]).call("load_skill", json!({"skill_name": "demo"}))["files"],
        json!(["SKILL.md", "a.py"])
    );
}

#[test]
fn a_clients_own_field_is_ignored_with_a_note_and_a_misspelling_is_not() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'");
    let mut client = Client::plain(&cell, &[]);
    for field in ["wait_for_previous", "explanation", "description", "task_progress", "toolAction", "_meta"] {
        let run = client.call("shell_exec", json!({"command": "echo a", field: true}));
        assert_eq!(run.stdout(), "a");
        run.assert_says("notes", field);
    }
    for field in
        ["timeout", "workDir", "skill", "stdinn", "cwd", "pakages", "args", "env", "run_in_background"]
    {
        assert_eq!(
            client.call("shell_exec", json!({"command": "echo a", field: "a"})).code(),
            "invalid_arguments",
            "{field}"
        );
    }
}

#[test]
fn a_program_behind_a_wrapper_is_not_the_skill_of_its_name_and_its_absence_is_told() {
    let cell = Cell::with(&[("tools/a.py", "print('own')")]);
    let hidden = cell.exec("timeout 5 demo up >log 2>&1; true", &[]);
    hidden.assert_says("hint", "starts `demo`, which the sandbox does not have");
    assert!(!cell.read("work/log").contains("/skills"));
    assert_eq!(
        cell.exec("timeout 5 python3 <path-to>/a.py; python3 /path/to/a.py", &[]).stdout(),
        "own\nown"
    );
    for line in ["frob 2>/dev/null || true", "timeout -s KILL 5 ls >log", "if false; then frob >log; fi"] {
        assert!(cell.exec(line, &[])["hint"].is_null(), "{line}");
    }
}

#[test]
fn a_program_that_a_script_misses_in_its_own_words_is_named() {
    let cell =
        Cell::with(&[("a.sh", "command -v frob >/dev/null || { echo 'frob is required' >&2; exit 1; }")]);
    cell.run("a.sh", &[]).assert_says("hint", "cannot provide `frob`");
    cell.exec("python3 -c 'raise ImportError(\"Try `pip install a-bin`.\")'", &[])
        .assert_says("hint", "--with a-bin");
}
