//! Building, choosing, reusing and removing environments, against a private index on loopback.

use crate::cell::{Cell, Reply, has, manifest, wait_until};
use crate::registry::Registry;

/// Prints which of the index's packages are installed.
const LIST: &str = "\nfrom importlib import metadata\nprint(*sorted(f'{d.name}={d.version}' for d in metadata.distributions()))";

pub fn with(files: &[(&str, &str)]) -> (Cell, Registry) {
    let mut cell = Cell::with(files);
    let registry = Registry::serving(&mut cell);
    (cell, registry)
}

fn inline(dependencies: &str) -> String {
    format!("# /// script\n# dependencies = [{dependencies}]\n# ///{LIST}")
}

#[test]
fn nothing_is_fetched_before_approval_and_what_is_built_works_offline() {
    let (cell, registry) = with(&[
        ("a.py", "import yaml\nprint(yaml.__cached__)"),
        ("SKILL.md", &(manifest("demo", "") + "`pip install beta`")),
    ]);
    assert_eq!(cell.json(&["prepare", "demo"]).status(), "approval_required");
    assert_eq!(cell.json(&["run", "demo", "a.py"]).status(), "approval_required");
    let asked = &cell.json(&["approvals", "list"])["pending"][1];
    assert_eq!(
        (&asked["packages"][0], &asked["other_packages"][0], cell.read("requests")),
        (&"pyyaml".into(), &"beta".into(), String::new())
    );
    assert_eq!(cell.json(&["prepare", "demo", "--yes"]).status(), "success");
    drop(registry);
    cell.write("work/mine.py", "import beta");
    assert_eq!(cell.run("/workspace/mine.py", &[]).status(), "success");
    let bytecode = cell.run("a.py", &[]).stdout().to_owned();
    assert_eq!(
        cell.exec(&format!("python -c 'import yaml'; test -f {bytecode} && ! touch {bytecode}"), &[])
            .status(),
        "success"
    );
}

#[test]
fn scripts_with_conflicting_pins_each_get_their_own() {
    let uses = format!("import alpha{LIST}");
    let (cell, _registry) = with(&[
        ("one.py", &inline("'alpha==1.0'")),
        ("two.py", &inline("'alpha==2.0'")),
        ("requirements.txt", "alpha==2.0"),
        ("old/requirements.txt", "alpha==1.0"),
        ("old/a.py", &uses),
        ("locked/pyproject.toml", "[project]\ndependencies = ['alpha']"),
        ("locked/uv.lock", "[[package]]\nname = 'alpha'\nversion = '1.0'"),
        ("locked/a.py", &uses),
        ("a.py", &uses),
    ]);
    let found = ["one.py", "two.py", "old/a.py", "locked/a.py", "a.py"]
        .map(|script| cell.run(script, &[]).stdout().to_owned());
    assert_eq!(found, ["alpha=1.0", "alpha=2.0", "alpha=1.0", "alpha=1.0", "alpha=2.0"]);
    let together = cell.exec("uv run one.py; python two.py; python $SKILL_DIR/old/a.py; python a.py", &[]);
    assert_eq!(together.stdout(), "alpha=1.0\nalpha=2.0\nalpha=1.0\nalpha=2.0");
}

#[test]
fn a_script_gets_what_it_reaches_and_not_what_only_other_code_uses() {
    let (cell, _registry) = with(&[
        ("requirements.txt", "alpha\nbeta\nplugin\ntorch"),
        ("small.py", &format!("import helper{LIST}")),
        ("helper.py", "def lazy():\n    import alpha"),
        ("other.py", "import beta, torch"),
        ("reference.md", "```python\nimport yaml\n```"),
    ]);
    assert_eq!(cell.run("small.py", &[]).stdout(), "alpha=2.0 plugin=1.0");
    assert_eq!(cell.exec("python small.py", &[]).stdout(), "alpha=2.0 plugin=1.0");
    assert!(!cell.read("requests").contains("torch"));
    cell.write("work/mine.py", format!("import lib.own{LIST}"));
    cell.write("work/lib/own.py", "import yaml, other");
    assert_eq!(
        cell.run("/workspace/mine.py", &[]).stdout(),
        "alpha=2.0 beta=1.0 plugin=1.0 pyyaml=6.0 torch=1.0"
    );
}

#[test]
fn a_package_that_cannot_be_had_sinks_only_a_script_that_must_have_it() {
    let guarded =
        format!("import alpha\ntry:\n    import absent, broken\nexcept ImportError:\n    pass{LIST}");
    let (cell, registry) = with(&[
        ("requirements.txt", "alpha\nabsent\nbroken"),
        ("a.py", &guarded),
        ("b.py", "import absent"),
        ("c.py", &inline("'alpha==9'")),
        ("d.py", "def f():\n    import yaml\nf()"),
    ]);
    let reply = cell.run("a.py", &[]);
    assert_eq!(reply.stdout(), "alpha=2.0");
    reply.assert_says("notes", "`absent` could not");
    reply.assert_says("notes", "no compiler");
    for (script, reason) in [("b.py", "absent was not found"), ("c.py", "no version of alpha==9")] {
        let reply = cell.run(script, &[]);
        assert_eq!(reply.code(), "environment_failed");
        reply.assert_says("error", reason);
    }
    drop(registry);
    let offline = cell.run("d.py", &[]);
    offline.assert_says("hint", "`pyyaml` could not be installed");
    assert!(!offline.to_string().contains("hunter2"));
}

#[test]
fn a_guess_an_address_and_a_skills_own_index_are_never_used() {
    let (cell, _registry) = with(&[
        ("a.py", "import beta"),
        ("b.py", &inline("'alpha @ http://127.0.0.1:1/a.whl'")),
        ("c.py", "import yaml"),
        ("requirements.txt", "--index-url http://127.0.0.1:1/"),
    ]);
    cell.write("work/uv.toml", "index-url = 'http://127.0.0.1:1/'");
    cell.run("a.py", &[]).assert_says("hint", "none was guessed");
    assert_eq!((cell.run("b.py", &[]).code(), cell.read("requests").as_str()), ("environment_failed", ""));
    assert_eq!(cell.run("c.py", &[]).status(), "success");
}

#[test]
fn package_code_gets_no_network_credentials_or_shared_cache() {
    let (cell, _registry) = with(&[
        ("requirements.txt", "source-only\nstartup"),
        ("a.py", &format!("import source_only\nprint(source_only.REACHED){LIST}")),
    ]);
    assert_eq!(cell.run("a.py", &[]).stdout(), "[]\nplugin=1.0 source_only=1.0 startup=1.0");
    assert!(!cell.read("requests").contains("reached"));
}

#[test]
fn only_what_has_no_wheel_is_built_and_a_failed_build_is_named() {
    let (cell, _registry) =
        with(&[("a.py", &inline("'mixed'")), ("SKILL.md", &(manifest("demo", "") + "`pip install broken`"))]);
    assert_eq!(cell.run("a.py", &[]).stdout(), "mixed=2.0 plugin=1.0 source_only=1.0");
    let missed = cell.exec("its-command", &[]);
    missed.assert_says("hint", "may come with broken");
    missed.assert_says("notes", "failed: no compiler");
}

#[test]
fn extras_in_a_block_or_in_the_command_are_not_lost_to_a_shorter_mention() {
    let imports =
        "python -c 'import modular, importlib; print(importlib.__import__(\"be\" + \"ta\").VERSION)'";
    for (instructions, line) in [
        ("Use `uv tool install modular`.\n```sh\nuv tool install 'modular[more]'\n```", imports.to_owned()),
        (
            "Use `uvx modular`, or `uv run --with 'modular[more]' a.py`.",
            format!("uv run --with 'modular[more]' {imports}"),
        ),
    ] {
        let (cell, _registry) = with(&[("SKILL.md", &(manifest("demo", "") + instructions))]);
        assert_eq!(cell.exec(&line, &[]).stdout(), "1.0");
    }
}

#[test]
fn only_the_package_that_has_no_wheel_is_built_however_deep_it_lies() {
    let (cell, _registry) =
        with(&[("a.py", "import outer, mixed, source_only"), ("requirements.txt", "outer")]);
    assert_eq!(cell.run("a.py", &[]).status(), "success");
    assert!(!cell.read("requests").contains("mixed-2.0.tar.gz"));
}

#[test]
fn an_old_release_is_taken_to_avoid_a_source_package_only_if_that_fails_or_needs_compiling() {
    for (name, version) in [("growing", "2.0"), ("stuck", "1.0"), ("native", "1.0")] {
        let script = format!("import {name}; print({name}.VERSION)");
        let (cell, _registry) = with(&[("a.py", &script), ("requirements.txt", name)]);
        let run = cell.run("a.py", &[]);
        assert_eq!(run.stdout(), version);
        assert_eq!(run["notes"].to_string().contains(&format!("--with '{name}>=2.0'")), version == "1.0");
    }
}

#[test]
fn a_package_is_not_raised_at_the_cost_of_the_one_that_holds_it_back() {
    let script = "import holder, moviepy; print(holder.VERSION, moviepy.VERSION)";
    let (cell, _registry) = with(&[("a.py", script), ("requirements.txt", "holder\nmoviepy")]);
    let run = cell.run("a.py", &[]);
    assert_eq!((run.stdout(), &run["notes"]), ("2.0 1.0", &serde_json::json!([])));
}

#[test]
fn a_release_that_does_not_parse_gives_way_to_a_later_one_that_has_only_source() {
    let (cell, _registry) =
        with(&[("a.py", "import dated; print(dated.VERSION)"), ("requirements.txt", "dated")]);
    assert_eq!(cell.run("a.py", &[]).stdout(), "2.0");
}

#[test]
fn an_import_that_a_later_release_has_dropped_holds_the_package_back() {
    let prints = "import moviepy; print(moviepy.VERSION)";
    let (cell, _registry) =
        with(&[("old.py", &format!("import moviepy.editor\n{prints}")), ("new.py", prints)]);
    assert_eq!([cell.run("old.py", &[]).stdout(), cell.run("new.py", &[]).stdout()], ["1.0", "2.0"]);
    cell.run("old.py", &["--with", "moviepy==2.0"]).assert_says("stderr", "moviepy.editor");
}

#[test]
fn a_script_for_an_older_release_is_told_how_to_have_one() {
    let files = [
        ("requirements.txt", "alpha"),
        ("a.py", "from alpha import gone"),
        ("b.py", "import alpha\nNone.gone"),
    ];
    let (cell, _registry) = with(&files);
    cell.run("a.py", &[]).assert_says(
        "hint",
        "It had alpha==2.0. To try an older one, run it again with `--with 'alpha<2.0'`",
    );
    assert!(cell.run("b.py", &[])["hint"].is_null());
}

#[test]
fn a_dependency_that_an_old_package_never_declared_is_added() {
    let (cell, _registry) =
        with(&[("requirements.txt", "forgetful"), ("a.py", &format!("import forgetful{LIST}"))]);
    assert_eq!(cell.run("a.py", &[]).stdout(), "forgetful=1.0 pyyaml=6.0");
}

#[test]
fn concurrent_first_runs_build_once_and_a_killed_build_leaves_nothing() {
    let (cell, _registry) = with(&[("a.py", &inline("'beta'"))]);
    let run = ["--json", "run", "demo", "a.py", "--yes"];
    cell.write("requests.hold", "");
    let mut killed = cell.start(&run);
    wait_until(|| cell.read("requests").contains("/files"));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!(cell.names_in("state/cache/v1/environments").len(), 0);
    cell.write("requests", "");
    let runs: Vec<_> = (0..4).map(|_| cell.start(&run)).collect();
    std::fs::remove_file(cell.path("requests.hold")).unwrap();
    runs.into_iter().for_each(|child| assert_eq!(Reply::of(child).stdout(), "beta=1.0"));
    assert_eq!(
        cell.read("requests").matches("/simple/beta").count(),
        2,
        "one to install, one to look for a later release"
    );
    assert_eq!(cell.names_in("state/cache/v1/build/staging").len(), 0);
}

#[test]
fn gc_frees_what_is_orphaned_and_never_what_is_in_use() {
    let waits = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\nimport yaml, late";
    let (cell, _registry) = with(&[("a.py", waits), ("late.py", "")]);
    let environments = || cell.names_in("state/cache/v1/environments").len();
    let running = cell.start(&["--json", "run", "demo", "a.py", "--yes"]);
    wait_until(|| cell.path("work/started").exists());
    assert_eq!(cell.json(&["gc", "--all"])["in_use"], 2);
    cell.write("work/go", "");
    assert_eq!(Reply::of(running).status(), "success");
    cell.run("a.py", &[]);
    cell.json(&["gc"]);
    assert_eq!(environments(), 1);
    std::fs::remove_dir_all(cell.path("skills/demo")).unwrap();
    assert!(cell.json(&["gc"])["freed_bytes"].as_u64() > Some(0));
    assert_eq!((environments(), cell.names_in("state/cache/v1/snapshots").len()), (0, 0));
}

#[test]
fn an_extra_package_stays_in_its_session() {
    let (cell, _registry) = with(&[("requirements.txt", "alpha==2.0")]);
    cell.write("work/a.py", inline("'beta'"));
    let (first, second) = (cell.new_session(), cell.new_session());
    cell.json(&["approve", "demo"]);
    assert_eq!(
        cell.exec("alpha; beta", &["--session", &first, "--with", "alpha==1.0", "--with", "beta"]).stdout(),
        "alpha 1.0\nbeta 1.0"
    );
    let later = |session| cell.json(&["exec", "--skill", "demo", "--session", session, "-c", "alpha; beta"]);
    assert_eq!(
        [later(&first).text("stdout"), later(&second).text("stdout")],
        ["alpha 1.0\nbeta 1.0\n", "alpha 2.0\n"]
    );
    assert_eq!(cell.json(&["run", "demo", "/workspace/a.py"]).status(), "approval_required");
    assert_eq!(cell.run("/workspace/a.py", &[]).stdout(), "beta=1.0");
}

#[test]
fn a_scripts_own_install_succeeds_if_the_package_is_there() {
    let installs = "import subprocess, sys\nsubprocess.check_call([sys.executable, '-m', 'pip', 'install', '-q', 'beta'])\nimport beta";
    let (cell, _registry) = with(&[("a.py", installs), ("requirements.txt", "alpha>=1")]);
    assert_eq!(cell.run("a.py", &[]).status(), "success");
    assert_eq!(
        cell.exec("pip install -q -r requirements.txt && uv pip install -q 'Alpha>=2' && uvx alpha", &[])
            .stdout(),
        "alpha 2.0"
    );
    cell.exec("pip3 install alpha==1.0 plugin", &[]).assert_says("hint", "--with alpha==1.0 --with plugin");
}

#[test]
fn node_packages_reach_both_kinds_of_module_in_skill_and_workspace() {
    let lock = r#"{"packages": {"node_modules/left": {"version": "1.0.0", "resolved": "http://127.0.0.1:1/left.tgz"}}}"#;
    let module = "import left from 'left'; console.log(left)";
    let (cell, _registry) = with(&[
        ("scripts/package.json", r#"{"dependencies": {"left": "^1", "absent": "1", "own": "file:../own"}}"#),
        ("scripts/package-lock.json", lock),
        ("scripts/a.mjs", module),
        ("scripts/a.cjs", "console.log(require('left'), require('own'))"),
        ("own/index.js", "module.exports = 'own'"),
    ]);
    cell.write("work/mine.mjs", module);
    if has("npm") {
        assert_eq!(
            [cell.run("scripts/a.mjs", &[]).stdout(), cell.run("scripts/a.cjs", &[]).stdout()],
            ["1.0.0", "1.0.0 own"]
        );
        assert_eq!(
            cell.exec("npm install && node mine.mjs && npx -y left@1 x", &[]).stdout(),
            "1.0.0\ntool x"
        );
        cell.exec("npm install left@1.1.0", &[]).assert_says("hint", "--with npm:left@1.1.0");
        let built = cell.exec("cat /node_modules/built/built.json", &["--with", "npm:built"]);
        assert_eq!(built.stdout(), r#"{"network":false,"cache":false,"password":false}"#);
        cell.exec("node -e \"require('docx')\"", &[]).assert_says("hint", "--with npm:docx");
        assert_eq!(cell.names_in("work"), ["mine.mjs"]);
    }
}

/// From the machine's real index, with the uv that pip installs unless the machine has one.
#[test]
fn a_published_source_package_and_typescript_work_with_no_set_up() {
    let cell = Cell::with(&[
        ("a.py", &inline("'docopt==0.6.2'")),
        ("a.ts", "const n: number = 21; console.log(n * 2)"),
    ]);
    assert_eq!(cell.run("a.py", &[]).stdout(), "docopt=0.6.2");
    if has("npm") {
        assert_eq!(cell.run("a.ts", &[]).stdout(), "42");
        assert_eq!(
            cell.exec("npx -y bun ${SKILL_DIR}/a.ts && bun run a.ts && npx tsx a.ts", &[]).stdout(),
            "42\n42\n42"
        );
    }
}

#[test]
fn a_script_that_computes_what_it_starts_gets_what_any_script_uses() {
    let (cell, _registry) = with(&[
        ("SKILL.md", &(manifest("demo", "") + "`pip install -r {baseDir}/deps/list.txt`")),
        ("deps/list.txt", "alpha==1.0\ntorch"),
        ("commands/one.py", "#!/usr/bin/python3\nimport alpha\nalpha.main()"),
        ("imports.py", "import importlib, sys\nimportlib.import_module(f'commands.{sys.argv[1]}')"),
        (
            "starts.py",
            "import subprocess, sys\nsubprocess.run([sys.executable, f'{sys.path[0]}/commands/{sys.argv[1]}.py'])",
        ),
        ("starts.sh", "\"$(dirname \"$0\")/commands/$1.py\""),
    ]);
    for script in ["imports.py", "starts.py", "starts.sh"] {
        assert_eq!(cell.run(script, &["one"]).stdout(), "alpha 1.0", "{script}");
        cell.json(&["gc", "--all"]);
    }
    assert_eq!(cell.exec("uv run --with alpha==2.0 imports.py one", &[]).stdout(), "alpha 2.0");
    assert!(!cell.read("requests").contains("torch"));
}
