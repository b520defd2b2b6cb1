//! Input far past each stated limit, while the kernel caps the program's memory and processor time.

use serde_json::json;

use crate::cell::{Cell, Reply, manifest};
use crate::client::{Client, LEGACY};

const CAPPED: &[&str] = &["prlimit", "--data=160000000", "--cpu=30"];

fn capped(cell: &Cell, args: &[&str]) -> Reply {
    Reply::of(cell.through(CAPPED, &[&["--json"], args].concat()).spawn().unwrap())
}

#[test]
fn a_manifest_past_its_limits_is_skipped() {
    let cell = Cell::new();
    let aliases = String::from_iter((1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)));
    for (name, extra) in [
        ("aliases", format!("a0: &a0 [x]\n{aliases}")),
        ("deep", format!("a: {}\n", "[".repeat(30_000))),
        ("long", "a: b\n".repeat(100_000)),
        ("huge", String::new()),
    ] {
        cell.write(&format!("skills/{name}/SKILL.md"), manifest(name, &extra));
    }
    cell.shell("truncate -s 20G skills/huge/SKILL.md");
    assert_eq!(capped(&cell, &["list"]).each("skipped", "code"), ["too_large"; 4]);
    assert_eq!(capped(&cell, &["validate", "../skills"])["exit"], 1);
}

#[test]
fn a_skill_settings_a_lock_or_a_secret_past_its_limit_is_refused() {
    for (make, args, code) in [
        ("truncate -s 20G skills/demo/data", &["run", "demo", "a.sh", "--yes"][..], "too_large"),
        ("truncate -s 20G skills/demo/data", &["pack", "demo"], "too_large"),
        ("truncate -s 20G skills/demo/data", &["add", "../skills/demo"], "too_large"),
        ("cd skills/demo; seq 10001 | xargs touch", &["check", "demo"], "too_large"),
        ("truncate -s 20G state/skillcell.toml", &["list"], "invalid_config"),
        ("ln -s /dev/zero state/skillcell.toml", &["list"], "invalid_config"),
        ("truncate -s 20G work/skillcell.lock", &["sync"], "invalid_config"),
        ("truncate -s 20G work/a.zip", &["add", "a.zip"], "too_large"),
    ] {
        let cell = Cell::with(&[("a.sh", "")]);
        cell.shell(make);
        assert_eq!(capped(&cell, args).code(), code, "{make}");
    }
    let mut endless = Cell::new();
    endless.names_root = false;
    let mut setting = endless.through(CAPPED, &["--json", "secret", "set", "KEY"]);
    Reply::of(setting.stdin(std::fs::File::open("/dev/zero").unwrap()).spawn().unwrap()).code();
}

#[test]
fn an_archive_whose_headers_unpack_to_gigabytes_is_refused() {
    let cell = Cell::new();
    for kind in ["GNUTYPE_LONGNAME", "GNUTYPE_LONGLINK", "XHDTYPE"] {
        cell.shell(&format!(
            "python3 -c \"import gzip, tarfile; i = tarfile.TarInfo('x'); i.type, i.size = tarfile.{kind}, 1 << 30
open('a.tgz', 'wb').write(gzip.compress(i.tobuf(tarfile.GNU_FORMAT)) + gzip.compress(b'a' * (1 << 20)) * 1024)\""
        ));
        assert_eq!(capped(&cell, &["add", "../a.tgz"]).code(), "too_large", "{kind}");
    }
    cell.shell("python3 -c \"import zipfile; z = zipfile.ZipFile('a.zip', 'w'); [z.writestr(str(n).rjust(60000, 'a'), '') for n in range(400)]; z.close()\"");
    assert_eq!(capped(&cell, &["add", "../a.zip"]).code(), "too_large");
}

#[test]
fn code_that_nests_or_repeats_without_end_is_still_read() {
    for (name, piece) in [
        ("a.py", "("),
        ("a.py", "a."),
        ("a.py", "if a:\n "),
        ("a.js", "["),
        ("a.ts", "a<"),
        ("a.js", "`${"),
        ("a.sh", "$("),
        ("a.sh", "sh -c "),
        ("a.sh", "cat <<a\n"),
        ("a.md", "> "),
        ("a.md", "`"),
        ("package.json", "["),
        ("pyproject.toml", "a."),
        ("requirements.txt", "-r requirements.txt\n"),
    ] {
        let cell = Cell::with(&[(name, &piece.repeat(2_000_000 / piece.len())), ("sound.py", "import yaml")]);
        capped(&cell, &["check", "demo"]).assert_says("python_packages", "pyyaml");
    }
}

#[test]
fn an_endless_line_over_mcp_is_refused_and_the_next_is_served() {
    let cell = Cell::with(&[]);
    let mut client = Client::of(cell.through(CAPPED, &["mcp"]).spawn().unwrap(), LEGACY, json!({}));
    let refused = client.request(
        "tools/call",
        json!({"name": "search_skills", "arguments": {"query": "a".repeat(40 << 20)}}),
    );
    assert!(refused["error"].is_object());
    assert_eq!(client.call("search_skills", json!({})).each("skills", "name"), ["demo"]);
}

#[test]
fn an_import_after_a_long_table_is_found() {
    let table = format!("ROWS = [\n{}]\nimport yaml\n", "    (1, 'é', 2.5, None),\n".repeat(15_000));
    capped(&Cell::with(&[("a.py", &table)]), &["check", "demo"]).assert_says("python_packages", "pyyaml");
}

#[test]
fn a_file_of_countless_tables_is_passed_over_and_named() {
    let many = |piece: &str| piece.repeat(2_000_000 / piece.len());
    let (toml, json) = (format!("a=[{}]", many("{a.b.c.d=0},")), format!("[{}0]", many(r#"{"a":0},"#)));
    for files in [
        [("pyproject.toml", ""), ("uv.lock", &toml)],
        [("pyproject.toml", &toml), ("uv.toml", &toml)],
        [("a.py", &format!("# /// script\n# {toml}\n# ///\n")), ("Pipfile", &toml)],
        [("package.json", "{}"), ("package-lock.json", &json)],
        [("package.json", &json), ("bunfig.toml", &toml)],
    ] {
        let cell = Cell::with(&[files[0], files[1], ("sound.py", "import yaml")]);
        let report = capped(&cell, &["check", "demo"]);
        report.assert_says("python_packages", "pyyaml");
        report.assert_says("missing", "more than 50000 tables");
    }
}

#[test]
fn a_skill_that_names_too_much_is_refused() {
    let lines = |count: usize, start: &str| String::from_iter((0..count).map(|n| format!("{start}{n:x}\n")));
    let words = Vec::from_iter((0..20).map(|n| (format!("{n}.sh"), lines(100_000, "w"))));
    let namesakes = Vec::from_iter((0..1000).map(|n| (format!("{n}/a.sh"), "sh a.sh".to_owned())));
    let packages = vec![("requirements.txt".to_owned(), lines(250_000, "p"))];
    for (files, cause) in
        [(words, "250000 modules"), (namesakes, "250000 modules"), (packages, "10000 packages")]
    {
        let cell = Cell::with(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))));
        let reply = capped(&cell, &["check", "demo"]);
        reply.assert_says("error", "too_large");
        reply.assert_says("error", cause);
    }
}
