//! A package that a skill ties to an index comes from that index, if the user has defined it, or not at all.

use crate::cell::{Cell, has, manifest};
use crate::registry::Registry;

const SHOW: &str = "import alpha\nprint(alpha.VERSION)";
const UV_PIN: &str = "[tool.uv.sources]\nAlpha = { index = 'corp' }\n[[tool.uv.index]]\nname = 'corp'\nurl = 'CORP'\nexplicit = true";
const LOCK: &str = "[[package]]\nname = 'alpha'\nversion = '1.0'\n";

/// The default index has `alpha` 2.0, and the one at `CORP` only 1.0.
struct Setup {
    cell: Cell,
    _registry: Registry,
    server: String,
}

impl Setup {
    fn new() -> Self {
        let mut cell = Cell::new();
        let registry = Registry::serving(&mut cell);
        let server = cell.read("npmrc").split('/').nth(2).unwrap().to_owned();
        Self { cell, _registry: registry, server }
    }

    /// Replaces the skill.
    fn skill(&self, files: &[(&str, impl AsRef<str>)]) {
        _ = std::fs::remove_dir_all(self.cell.path("skills/demo"));
        self.cell.skill("demo", &[("a.py", SHOW)]);
        for (path, text) in files {
            let text = text.as_ref().replace("CORP", &format!("http://{}/corp/", self.server));
            self.cell.write(&format!("skills/demo/{path}"), text);
        }
    }

    fn define_corp(&mut self) {
        let index = format!(
            "[[index]]\nname = 'corp'\nurl = 'http://me:hunter2@{}/corp'\nexplicit = true",
            self.server
        );
        self.cell.write("uv.toml", index);
        self.cell.variables.insert("UV_CONFIG_FILE", self.cell.shown("uv.toml"));
    }

    #[track_caller]
    fn assert_refused(&self, script: &str, source: &str) {
        let (run, check) = (self.cell.run(script, &[]), self.cell.json(&["check", "demo"]));
        run.assert_says("error", &format!("{source} takes"));
        run.assert_says("error", "use_own_index");
        assert_eq!((run.code(), &check["ready"]), ("environment_failed", &false.into()), "{:#}", check.0);
        assert!(check.each("missing", "source").contains(&source), "{:#}", check.0);
    }
}

fn block(toml: &str, code: &str) -> String {
    format!("# /// script\n# {}\n# ///\n{code}", toml.replace('\n', "\n# "))
}

/// Ways to say that `alpha` is at `CORP`. The first file of each says it.
fn claims() -> Vec<Vec<(&'static str, String)>> {
    let project = |rest: &str| ("pyproject.toml", format!("project.dependencies = ['alpha']\n{rest}"));
    let prose = |line: &str| ("SKILL.md", format!("{}```sh\n{line}\n```", manifest("demo", "")));
    let plain = || ("requirements.txt", "alpha".to_owned());
    let list = "tool.uv.sources.alpha = [{ index = 'corp', marker = \"os_name == 'posix'\" }]";
    vec![
        vec![("a.py", block(&format!("dependencies = ['alpha']\n{UV_PIN}"), SHOW))],
        vec![("a.py", block(&format!("dependencies = ['alpha']\n{list}"), SHOW).replace('\n', "\r\n"))],
        vec![project(UV_PIN)],
        vec![project("[[tool.uv.index]]\nurl = 'CORP'")],
        vec![project("[[tool.pdm.source]]\nname = 'pypi'\nurl = 'CORP'")],
        vec![(
            "pyproject.toml",
            "tool.poetry.dependencies.alpha = { version = '*', source = 'corp' }".into(),
        )],
        vec![("uv.lock", format!("{LOCK}source = {{ registry = 'CORP' }}")), project("")],
        vec![("poetry.lock", format!("{LOCK}source = {{ type = 'legacy', url = 'CORP' }}")), project("")],
        vec![("requirements.txt", "\u{feff}alpha\r\n-i CORP\r\n".into())],
        vec![
            ("requirements.txt", "-r base.txt\nalpha".into()),
            ("base.txt", "--extra-index-url=CORP".into()),
        ],
        vec![project(UV_PIN), ("a.py", block("dependencies = ['alpha']", SHOW))],
        vec![
            ("Pipfile", "source = [{ name = 'corp', url = 'CORP' }]\npackages.alpha.index = 'corp'".into()),
            plain(),
        ],
        vec![
            ("environment.yml", "dependencies:\n  - pip:\n    - --index-url CORP\n    - alpha".into()),
            plain(),
        ],
        vec![("uv.toml", "index-url = 'CORP'".into()), plain()],
        vec![("pip.conf", "[global]\nextra-index-url =\n  CORP".into()), plain()],
        vec![prose("pip install --index-url CORP alpha")],
        vec![prose("PIP_EXTRA_INDEX_URL=CORP pip install alpha")],
        vec![prose("uv pip install -r requirements.txt --index corp=CORP"), plain()],
    ]
}

#[test]
fn a_package_of_an_index_that_the_user_has_not_defined_is_refused() {
    let setup = Setup::new();
    for files in claims() {
        setup.skill(&files);
        setup.assert_refused("a.py", files[0].0);
    }
    assert_eq!(setup.cell.run("a.py", &["--with", "alpha"]).code(), "environment_failed");
    assert_eq!(setup.cell.read("requests"), "");
}

#[test]
fn a_package_of_an_index_that_the_user_has_defined_comes_from_there() {
    let mut setup = Setup::new();
    // An environment with the default index's package is there already.
    setup.skill(&[("requirements.txt", "alpha")]);
    assert_eq!(setup.cell.run("a.py", &[]).stdout(), "2.0");
    setup.cell.write("requests", "");
    setup.define_corp();
    for files in claims() {
        setup.skill(&files);
        assert_eq!(setup.cell.run("a.py", &[]).stdout(), "1.0", "{files:?}");
        assert_eq!(setup.cell.json(&["check", "demo"])["ready"], true, "{files:?}");
    }
    assert!(!setup.cell.read("requests").contains("/simple/alpha"));
}

#[test]
fn a_pin_holds_for_a_dependency_of_another_package_and_for_a_build_from_source() {
    let mut setup = Setup::new();
    let pins = UV_PIN.replace("Alpha =", "source-only = { index = 'corp' }\nalpha =");
    setup.skill(&[
        ("a.py", block(&format!("dependencies = ['needy']\n{pins}"), SHOW)),
        ("b.py", block(&format!("dependencies = ['source-only']\n{pins}"), "import source_only")),
        ("c.py", block("dependencies = ['beta']", "import beta")),
    ]);
    setup.cell.run("a.py", &[]).assert_says("error", "another package needs `alpha`");
    assert_eq!(setup.cell.run("c.py", &[]).status(), "success");
    setup.define_corp();
    assert_eq!([setup.cell.run("a.py", &[]).stdout(), setup.cell.run("b.py", &[]).stdout()], ["1.0", ""]);
    let requests = setup.cell.read("requests");
    assert!(!requests.contains("/simple/alpha") && !requests.contains("/simple/source-only"), "{requests}");
}

#[test]
fn an_index_that_a_skill_names_wins_over_the_users_other_ones() {
    let mut setup = Setup::new();
    let index = |name, path| {
        format!("[[index]]\nname = '{name}'\nurl = 'http://me:hunter2@{}/{path}'\n", setup.server)
    };
    setup.cell.write("uv.toml", index("corp", "corp") + &index("main", "simple") + "default = true");
    setup.cell.variables.insert("UV_CONFIG_FILE", setup.cell.shown("uv.toml"));
    let requirements = format!("--index-url http://{}/simple\nalpha", setup.server);
    setup.skill(&[("requirements.txt", requirements)]);
    assert_eq!(setup.cell.run("a.py", &[]).stdout(), "2.0");
}

#[test]
fn naming_the_public_index_means_the_users_default() {
    let setup = Setup::new();
    let public =
        setup.cell.shell("python3 -c 'from pip._internal.models.index import PyPI; print(PyPI.simple_url)'");
    for files in [
        [("requirements.txt", format!("--index-url {public}/\nalpha"))],
        [(
            "pyproject.toml",
            format!("project.dependencies = ['alpha']\n{}", UV_PIN.replace("CORP", &public)),
        )],
        [("pyproject.toml", "tool.poetry.dependencies.alpha = { version = '*', source = 'PyPI' }".into())],
    ] {
        setup.skill(&files);
        assert_eq!(setup.cell.run("a.py", &[]).stdout(), "2.0", "{files:?}");
        assert_eq!(setup.cell.json(&["check", "demo"]).each("missing", "name"), [""; 0]);
    }
    let lookalike = public.replace("/simple", "@corp.invalid/simple");
    setup.skill(&[("requirements.txt", format!("--index-url {lookalike}\nalpha"))]);
    setup.assert_refused("a.py", "requirements.txt");
}

#[test]
fn naming_npms_public_registry_or_yarns_means_the_users_default() {
    if !has("npm") {
        return;
    }
    let setup = Setup::new();
    let public = setup.cell.shell(
        "env -u npm_config_registry -u NPM_CONFIG_REGISTRY npm config get registry --userconfig=none --globalconfig=nor",
    );
    let resolved = |name: &str| {
        format!("\"{name}@1\":\n  version \"1.0.0\"\n  resolved \"https://yarn.invalid/{name}/-/a.tgz\"\n")
    };
    for (source, text) in
        [(".npmrc", format!("registry={public}")), ("yarn.lock", resolved("@corp/lib") + &resolved("left"))]
    {
        let project = r#"{"dependencies": {"@corp/lib": "1"}}"#;
        setup.skill(&[
            ("a.py", ""),
            ("a.js", "require('@corp/lib')"),
            ("package.json", project),
            (source, &text),
        ]);
        assert_eq!(setup.cell.json(&["check", "demo"]).each("missing", "name"), [""; 0], "{source}");
    }
}

#[test]
fn only_the_user_can_say_that_their_own_index_will_do() {
    let setup = Setup::new();
    setup.skill(&[("requirements.txt", "-i CORP\nalpha"), ("lazy.py", "def f():\n    import alpha")]);
    setup.cell.write("work/skillcell.toml", "skills.demo.use_own_index = true");
    setup.assert_refused("a.py", "requirements.txt");
    setup.cell.run("lazy.py", &[]).assert_says("notes", "your own settings do not define");
    setup.cell.configure("skills.demo.use_own_index = true");
    assert_eq!(setup.cell.run("a.py", &[]).stdout(), "2.0");
}

#[test]
fn a_node_package_of_another_registry_is_refused_until_the_user_names_that_registry() {
    if !has("npm") {
        return;
    }
    let setup = Setup::new();
    let (script, project) = ("console.log(require('@corp/lib'))", r#"{"dependencies": {"@corp/lib": "1"}}"#);
    let tarball = "CORP@corp/lib/-/lib-1.0.0.tgz";
    for (source, text) in [
        (".npmrc", "@corp:registry=CORP\r\n".to_owned()),
        (".npmrc", "registry = CORP".into()),
        (".yarnrc.yml", "npmScopes:\n  corp:\n    npmRegistryServer: \"CORP\"".into()),
        ("bunfig.toml", "install.scopes.corp = { url = 'CORP' }".into()),
        ("yarn.lock", format!("\"@corp/lib@1\":\n  version \"1.0.0\"\n  resolved \"{tarball}\"")),
        (
            "package-lock.json",
            format!(r#"{{"packages": {{"node_modules/@corp/lib": {{"resolved": "{tarball}"}}}}}}"#),
        ),
        ("SKILL.md", manifest("demo", "") + "`npm install --registry CORP @corp/lib`"),
    ] {
        setup.skill(&[("a.js", script), ("package.json", project), (source, &text)]);
        setup.assert_refused("a.js", source);
    }
    assert_eq!(setup.cell.read("requests"), "");

    let project = r#"{"dependencies": {"needy": "1"}}"#;
    setup.skill(&[
        ("a.js", "console.log(require('needy'))"),
        ("package.json", project),
        (".npmrc", "@corp:registry=CORP"),
    ]);
    setup.cell.run("a.js", &[]).assert_says("error", "Another package needs `@corp/lib`");
    setup
        .cell
        .write("npmrc", format!("{}@corp:registry=http://{}/npm/", setup.cell.read("npmrc"), setup.server));
    assert_eq!(setup.cell.run("a.js", &[]).stdout(), "1.0.0");
}
