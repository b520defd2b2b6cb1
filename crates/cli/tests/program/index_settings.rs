//! Packages come from where the user's uv, pip and npm would take them, or the error says why not.

use crate::cell::{Cell, has};
use crate::registry::Registry;

const SHOW: &str = "import alpha\nprint(alpha.VERSION)";

/// A user with a home of their own, whose only setting is npm's. Also returns the index's host and port.
fn user(files: &[(&str, &str)]) -> (Cell, Registry, String) {
    let mut cell = Cell::with(&[&[("a.py", SHOW), ("requirements.txt", "alpha")], files].concat());
    let registry = Registry::serving(&mut cell);
    let server = cell.read("npmrc").split('/').nth(2).unwrap().to_owned();
    // Whatever goes wrong, no other index is asked.
    cell.write("home/.config/pip/pip.conf", format!("[global]\nindex-url = http://{server}/nothing"));
    cell.variables.insert("HOME", cell.shown("home"));
    let unset = ["PIP_CONFIG_FILE", "UV_CONFIG_FILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "PIP_FIND_LINKS"];
    cell.variables.extend(unset.map(|name| (name, String::new())));
    (cell, registry, server)
}

#[track_caller]
fn assert_gets(cell: &Cell, version: &str) {
    cell.json(&["gc", "--all"]);
    assert_eq!(cell.run("a.py", &[]).stdout(), version);
}

#[test]
fn uvs_files_are_found_and_joined_and_a_broken_one_stops_the_install() {
    let (mut cell, _registry, server) = user(&[]);
    let index = |path: &str| format!("[[index]]\nurl = 'http://me:hunter2@{server}/{path}'\n");
    cell.variables.insert("XDG_CONFIG_DIRS", format!("{}:{}", cell.shown("none"), cell.shown("xdg")));
    cell.write("xdg/uv/uv.toml", index("simple") + "default = true");
    assert_gets(&cell, "2.0");
    cell.write("home/.config/uv/uv.toml", format!("\u{feff}{}", index("corp").replace('\n', "\r\n")));
    assert_gets(&cell, "1.0");
    assert_eq!(cell.exec("python -c 'import beta'", &["--with", "beta"]).status(), "success");

    cell.write("home/.config/uv/uv.toml", index("corp").replace("]]", "]"));
    let refused = cell.run("a.py", &["--with", "plugin"]);
    refused.assert_says("error", "uv/uv.toml cannot be read");
    assert!(!refused.to_string().contains("hunter2"));
    cell.write("skills/demo/requirements.txt", format!("-i http://{server}/corp\nalpha"));
    cell.json(&["check", "demo"]).assert_says("error", "uv/uv.toml cannot be read");
}

#[test]
fn a_login_of_uvs_serves_wheels_and_source_archives() {
    let (cell, _registry, server) = user(&[("b.py", "import source_only")]);
    cell.write("home/.config/uv/uv.toml", format!("index-url = 'http://{server}/simple'"));
    cell.run("a.py", &[]).assert_says("error", "uv auth login");
    let (home, path) = (cell.shown("home"), &cell.variables["PATH"]);
    cell.shell(&format!(
        "HOME={home} PATH={path} uv auth login http://{server} --username me --password hunter2"
    ));
    assert_gets(&cell, "2.0");
    assert_eq!(cell.run("b.py", &["--with", "source-only"]).stdout(), "");
}

#[test]
fn a_folder_of_wheels_can_be_named_from_the_home_or_from_the_file() {
    let (cell, _registry, server) = user(&[]);
    cell.shell(&format!(
        "mkdir home/wheels && cd home/wheels && curl -sfO --noproxy '*' http://me:hunter2@{server}/files/alpha-1.0-py3-none-any.whl"
    ));
    cell.write(
        "home/.config/pip/pip.conf",
        "[install]\r\nNo_Index = yes\r\nfind-links =\r\n  ~/none\r\n  ~/wheels\r\n",
    );
    assert_gets(&cell, "1.0");
    cell.write("home/.config/pip/pip.conf", "");
    cell.write("home/.config/uv/uv.toml", "no-index = true\nfind-links = ['../../wheels']");
    assert_gets(&cell, "1.0");
}

#[test]
fn an_extra_index_that_is_behind_or_away_is_named() {
    let (cell, _registry, server) = user(&[("requirements.txt", "alpha>=2")]);
    let away = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let away_address = away.local_addr().unwrap();
    std::thread::spawn(move || away.incoming().for_each(drop));
    let use_extra = |extra: String| {
        let main = format!("http://me:hunter2@{server}/simple");
        cell.write(
            "home/.config/pip/pip.conf",
            format!("[global]\nindex-url = {main}\nextra-index-url = {extra}"),
        );
    };
    for (extra, named) in [
        (format!("http://{away_address}/simple"), format!("http://{away_address} does not answer")),
        (format!("http://me:hunter2@{server}/corp"), format!("Only http://{server}/corp")),
    ] {
        use_extra(extra);
        let failed = cell.run("a.py", &[]);
        let hint = failed["error"]["hint"].as_str().unwrap();
        assert!(hint.contains(&named) && hint.contains("index-strategy"), "{:#}", failed.0);
    }
    cell.write("home/.config/uv/uv.toml", "index-strategy = 'unsafe-best-match'");
    assert_gets(&cell, "2.0");
}

#[test]
fn a_uv_that_is_too_old_is_passed_over_for_the_pinned_one() {
    let mut cell = Cell::with(&[("a.py", "import six\nprint(six.__name__)"), ("requirements.txt", "six")]);
    cell.configure("programs.source = 'host'");
    cell.shell("python3 -m pip install --quiet --target old uv==0.5.31");
    cell.variables.insert("PATH", format!("{}:{}", cell.shown("old/bin"), std::env::var("PATH").unwrap()));
    cell.variables.extend([("PIP_NO_INDEX", "1".into()), ("PIP_FIND_LINKS", cell.shown("work"))]);
    cell.run("a.py", &[]).assert_says("error", "is uv 0.5.31");
    cell.variables.remove("PIP_NO_INDEX");
    assert_eq!(cell.run("a.py", &[]).stdout(), "six");
}

#[test]
fn what_a_manifest_says_about_versions_holds() {
    let mut cell = Cell::with(&[]);
    let _registry = Registry::serving(&mut cell);
    let poetry = |rest: &str| format!("[tool.poetry.dependencies]\npython = '^3.8'\n{rest}");
    let project = |rest: &str| format!("project.dependencies = ['alpha']\n[tool.uv]\n{rest}");
    cell.write("skills/demo/a.py", SHOW);
    for manifest in [
        project("constraint-dependencies = ['alpha<2']"),
        project("exclude-newer = '2021-12-31T00:00:00Z'"),
        "project.dependencies = [\"alpha==1.0; python_version not in '2.6, 2.7'\"]".into(),
        poetry(
            "alpha = [{ version = '2.0', platform = 'darwin' }, { version = '1.0', markers = \"os_name == 'posix'\" }]",
        ),
        poetry(
            "alpha = '1.0'\nabsent = { version = '1', platform = 'win32' }\nextra = { version = '1', optional = true }",
        ),
    ] {
        cell.write("skills/demo/pyproject.toml", &manifest);
        let run = cell.run("a.py", &[]);
        assert_eq!(
            (run.stdout(), run["notes"].to_string().contains("left out")),
            ("1.0", false),
            "{manifest}"
        );
    }
    cell.write("skills/demo/pyproject.toml", project("override-dependencies = ['beta']"));
    cell.write("skills/demo/uv.lock", "[[package]]\nname = 'alpha'\nversion = '1.0+cpu'");
    let run = cell.run("a.py", &[]);
    assert_eq!(run.stdout(), "1.0");
    run.assert_says("notes", "`override-dependencies` is not followed");

    let block =
        "# /// script\n# dependencies = ['alpha']\n# tool.uv.constraint-dependencies = ['alpha<2']\n# ///\n";
    cell.write("skills/demo/c.py", format!("{block}{SHOW}"));
    assert_eq!(cell.run("c.py", &[]).stdout(), "1.0");

    // This package's releases have no dates.
    let block =
        "# /// script\n# dependencies = ['beta']\n# tool.uv.exclude-newer = '2030-01-01'\n# ///\nimport beta";
    cell.write("skills/demo/b.py", block);
    cell.run("b.py", &[]).assert_says("notes", "could not be installed as the skill lists them");
}

#[test]
fn npm_takes_a_token_from_a_variable_and_an_archive_from_wherever_the_registry_says() {
    if !has("npm") {
        return;
    }
    let (cell, _registry, server) = user(&[]);
    cell.write("npmrc", format!("\u{feff}registry=http://{server}/npm/\r\n"));
    let require = |package: &str, token: &str| {
        let (line, with) = (format!("node -p \"require('{package}')\""), format!("npm:{package}"));
        let mut command = cell.command(&["--json", "exec", "--yes", "--with", &with, "-c", &line]);
        crate::cell::Reply::of(
            command.env(format!("npm_config_//{server}/npm/:_authToken"), token).spawn().unwrap(),
        )
    };
    require("stored-apart", "wrong").assert_says("error", "refused your credentials");
    assert_eq!(require("stored-apart", "hunter2").stdout(), "1.0.0");
    // An older npm has no such setting.
    if cell.shell("npm config get allow-remote") != "undefined" {
        assert_eq!(require("hopeful", "hunter2").stdout(), "1.0.0");
        assert_eq!(cell.shell("ls -d state/cache/v1/*/*/files/node_modules/stored-apart | wc -l"), "2");
        assert!(!cell.read("requests").contains("/x.tgz"));
        require("by-address", "hunter2").assert_says("error", "EALLOWREMOTE");
    }
}
