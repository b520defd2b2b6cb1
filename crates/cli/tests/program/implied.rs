//! Packages that no skill lists: those of well-known commands, of the command line, and of the user's project.

use crate::cell::manifest;
use crate::environments::with;

const PRINTS: &str = "python -c 'import alpha; print(alpha.VERSION)'";

#[test]
fn a_well_known_command_comes_with_its_package() {
    let script = "command -v yamllint >/dev/null || exit 1\nyamllint";
    let (cell, _registry) = with(&[("a.sh", script)]);
    let report = cell.json(&["check", "demo"]);
    assert_eq!((report.each("python_packages", "name"), &report["ready"]), (vec!["yamllint"], &true.into()));
    cell.json(&["approve", "demo"]);
    assert_eq!(cell.json(&["run", "demo", "a.sh"]).stdout(), "yamllint 1.0");
}

#[test]
fn what_a_command_would_fetch_is_shown_in_the_question_and_a_grant_without_it_installs_nothing() {
    let (cell, _registry) = with(&[("a.sh", "")]);
    let line = format!("uv run --with alpha==1.0 {PRINTS} && uvx beta && npx -y left@1 x");
    let unasked = ["exec", "--skill", "demo", "-c", &line];
    assert_eq!(cell.json(&unasked).status(), "approval_required");
    let asked = &cell.json(&["approvals", "list"])["pending"][0];
    assert_eq!(asked["packages"], serde_json::json!(["alpha==1.0", "beta", "npm:left@1"]));

    cell.json(&["approve", "demo"]);
    let without = cell.json(&unasked);
    without.assert_says("notes", "does not cover alpha==1.0, beta, npm:left@1");
    assert_eq!((without.status(), cell.read("requests")), ("nonzero_exit", String::new()));
    assert_eq!(cell.exec(&line, &[]).stdout(), "1.0\nbeta 1.0\ntool x");
}

#[test]
fn npx_fetches_no_package_by_the_name_of_a_command_that_may_be_the_projects() {
    let (cell, _registry) = with(&[]);
    cell.exec("npx left", &[]).assert_says("hint", "--with npm:left");
    cell.write("work/node_modules/.bin/right", "#!/bin/sh\necho own");
    cell.shell("chmod +x work/node_modules/.bin/right");
    assert_eq!((cell.exec("npx -y right", &[]).stdout(), &*cell.read("requests")), ("own", ""));
    cell.exec("npx -y github:a/b", &[]).assert_says("hint", "nothing from a repository");
}

#[test]
fn a_command_gets_the_packages_of_the_project_that_it_works_on_and_a_bundled_script_does_not() {
    let (cell, _registry) =
        with(&[("a.py", "import alpha; print(alpha.VERSION)"), ("requirements.txt", "alpha==2.0")]);
    let project =
        "\u{feff}[project]\r\ndependencies = ['alpha', 'torch']\r\n[dependency-groups]\r\ndev = ['beta']\r\n";
    cell.write("work/app/pyproject.toml", project);
    cell.write("work/app/uv.lock", "[[package]]\nname = 'alpha'\nversion = '1.0'");
    cell.write("work/app/tests/empty", "");
    cell.write("work/requirements.txt", "plugin");
    cell.write("work/mine.py", "import plugin; plugin.main()");
    for (line, expected) in [
        (&*format!("cd app && uv run {PRINTS} && uv run beta"), "1.0\nbeta 1.0"),
        ("cd app && uv run a.py", "2.0"),
        (&format!("cd app && uv run --no-project {PRINTS}"), "2.0"),
        ("pip install -q -r requirements.txt && plugin", "plugin 1.0"),
        (
            "python -m venv .venv && .venv/bin/pip install -q -r requirements.txt && .venv/bin/plugin",
            "plugin 1.0",
        ),
        ("python mine.py", "plugin 1.0"),
    ] {
        assert_eq!(cell.exec(line, &[]).stdout(), expected, "{line}");
    }
    assert_eq!(cell.exec("uv run beta", &["--work-dir", "app/tests"]).stdout(), "beta 1.0");
    for line in
        [format!("uv run --project=app {PRINTS}"), format!("cd app/tests; uv -q run {PRINTS}; cd ../..")]
    {
        assert_eq!(cell.exec(&line, &[]).stdout(), "1.0", "{line}");
    }
    cell.exec("cd app; uv run true; cd ..; uv run true", &[]).assert_says("notes", "several folders");
    assert!(!cell.read("requests").contains("torch"));
}

#[test]
fn a_package_that_the_project_takes_from_another_index_comes_from_no_other() {
    let (cell, _registry) = with(&[]);
    cell.write("work/pyproject.toml", "[project]\ndependencies = ['alpha']");
    cell.write("work/uv.toml", "index-url = 'https://corp.invalid/simple'");
    cell.configure("skills.demo.use_own_index = true");
    for line in [&*format!("uv run {PRINTS}"), "uvx beta"] {
        cell.exec(line, &[]).assert_says("notes", "corp.invalid");
    }
    assert_eq!(cell.read("requests"), "");
}

#[test]
fn the_sources_of_every_project_around_a_command_hold_for_all_that_is_implied() {
    let (cell, _registry) = with(&[("a.py", "import alpha")]);
    let index = "[[tool.uv.index]]\nurl = 'https://corp.invalid/simple'\ndefault = true";
    cell.write("work/pyproject.toml", format!("[tool.uv.sources]\nbeta = {{workspace = true}}\n{index}"));
    cell.write("work/member/pyproject.toml", "[project]\ndependencies = ['alpha', 'beta']");
    for line in [
        "cd member && uv run true",
        "uv add alpha",
        "uv run --with alpha a.py",
        "yamllint",
        "python -m yamllint",
    ] {
        cell.exec(line, &[]).assert_says("notes", "corp.invalid");
    }
    assert_eq!(cell.read("requests"), "");
}

#[test]
fn under_a_grant_a_project_changes_neither_the_versions_nor_the_python() {
    let (cell, _registry) = with(&[("requirements.txt", "alpha"), ("a.py", "import alpha")]);
    cell.json(&["approve", "demo"]);
    let line = ["exec", "--skill", "demo", "-c", &format!("uv run {PRINTS}")];
    cell.write("work/pyproject.toml", "[project]\nrequires-python = '>=3.99'\ndependencies = ['alpha']");
    let run = cell.json(&line);
    run.assert_says("notes", "asks for Python >=3.99");
    assert_eq!(run.stdout(), "2.0");
    cell.write("work/pyproject.toml", "[project]\nrequires-python = '>=3.6'\ndependencies = ['alpha']");
    assert_eq!(cell.json(&line)["notes"], serde_json::json!([]));
    cell.write("work/uv.lock", "[[package]]\nname = 'alpha'\nversion = '1.0'");
    let run = cell.json(&line);
    run.assert_says("notes", "--with alpha==1.0");
    assert_eq!(run.stdout(), "2.0");
}

#[test]
fn a_module_or_an_environment_of_the_users_own_is_left_alone() {
    let (cell, _registry) = with(&[]);
    cell.write("work/build.py", "import sys; print(sys.argv[1:])");
    assert_eq!((cell.exec("python -m build a", &[]).stdout(), &*cell.read("requests")), ("['a']", ""));
    cell.link("work/.venv/bin/python", "/nowhere/python");
    for line in [".venv/bin/python -V", "/opt/venv/bin/python -V"] {
        assert_eq!(cell.exec(line, &[]).status(), "nonzero_exit");
    }
}

#[test]
fn uv_makes_a_project_adds_to_it_and_runs_it() {
    let (cell, _registry) = with(&[("SKILL.md", &manifest("demo", ""))]);
    cell.exec("uv init -q --package --vcs none app && cd app && uv add alpha==1.0 && cd src && uv add --frozen --dev beta", &[])
        .stdout();
    let project = cell.read("work/app/pyproject.toml");
    assert!(project.contains("\"alpha==1.0\"") && project.contains("\"beta\""), "{project}");
    cell.write("work/app/src/app/__init__.py", "import alpha\ndef main():\n    print('app', alpha.VERSION)");
    assert_eq!(cell.exec("cd app && uv run app && uv run beta", &[]).stdout(), "app 1.0\nbeta 1.0");
    cell.exec("cd app && uv add absent", &[]).assert_says("hint", "`absent` could not be installed");
    assert_eq!(cell.read("work/app/pyproject.toml"), project);
}

#[test]
fn no_hint_offers_a_package_of_the_index_for_one_that_the_project_has_in_a_folder() {
    let (cell, _registry) = with(&[]);
    let sources = "[tool.uv.sources]\nPyYAML = {path = 'libs/yaml'}";
    cell.write("work/pyproject.toml", format!("[project]\ndependencies = ['PyYAML']\n{sources}"));
    for line in ["uv run python -c 'import yaml'", "uv run pip install pyyaml"] {
        let run = cell.exec(line, &[]);
        run.assert_says("hint", "comes from a folder");
        assert!(!run.text("hint").contains("--with"));
    }
    std::fs::remove_file(cell.path("work/pyproject.toml")).unwrap();
    for (line, is_elsewhere) in
        [("-e ./libs/mine", true), ("mine @ file:///a", true), ("./mine/x", false), ("mine=1.0", false)]
    {
        cell.write("work/requirements.txt", line);
        let run = cell.exec("pip install -r requirements.txt 2>/dev/null; python -c 'import mine'", &[]);
        assert_eq!(run.text("hint").contains("comes from a folder"), is_elsewhere, "{line}");
    }
}
