//! `new`, `validate`, `pack` and `completions`.

use serde_json::json;

use crate::cell::{Cell, available, manifest};
use crate::installing::project;

#[test]
fn a_new_skill_validates_runs_and_packs_to_the_same_bytes_and_digest() {
    let cell = project();
    cell.json(&["new", "my-skill"]);
    assert_eq!(cell.json(&["validate", "my-skill"])["skills"][0]["problems"], json!([]));
    assert_eq!(
        cell.json(&["--skills", "my-skill", "run", "my-skill", "scripts/main.py", "--yes"]).stdout(),
        "Hello, world!"
    );
    assert_eq!(
        [["new", "my-skill"], ["new", "My Skill"]].map(|words| cell.json(&words).code().to_owned()),
        ["invalid_arguments"; 2]
    );

    cell.link("work/my-skill/link", "SKILL.md");
    cell.write("work/my-skill/Thumbs.db", "");
    let packed = cell.json(&["pack", "my-skill"]);
    cell.shell("cp -r work/my-skill copy && touch -d 2001-01-01 copy/SKILL.md && chmod 600 copy/SKILL.md && touch copy/.env");
    cell.json(&["pack", "../copy", "--output", "again.zip"]);
    cell.shell("cmp work/my-skill.zip work/again.zip && python3 -m zipfile -t work/again.zip");
    assert_eq!(cell.json(&["add", "again.zip"])["skills"][0]["digest"], packed["digest"]);
    cell.shell("test -x work/.agents/skills/my-skill/scripts/main.py");
    cell.link("work/my-skill/out", "/etc/hostname");
    assert_eq!(cell.json(&["pack", "./my-skill"]).code(), "invalid_path");
}

/// Frontmatter, and the line of its first error if it has one.
const CASES: [(&str, Option<u64>); 20] = [
    ("name: demo\ndescription: d", None),
    ("name: demo\ndescription: >\n  [a] *b\n  {c}: d\nlicense: MIT\nallowed-tools: Read Bash(git:*)", None),
    ("name: 'demo'\ndescription: a\n  [b] c\nmetadata:\n  a:\n    b: 1\n  c:\n    - d", None),
    ("name: demo\ndescription: \"a: [b]\" # c\nmetadata:\n  version: 1.0", None),
    ("name: demo\ndescription: Use when: asked", Some(3)),
    ("name: Demo\ndescription: d", Some(2)),
    ("name: other\ndescription: d", Some(2)),
    ("name: demo-\ndescription: d", Some(2)),
    ("description: d", Some(1)),
    ("name: demo", Some(1)),
    ("Name: demo\ndescription: d", Some(2)),
    ("name: demo\ndescription: d\nversion: 1", Some(4)),
    ("name: demo\ndescription: d\nallowed_tools: Read", Some(4)),
    ("name: demo\ndescription: d\nallowed-tools: [Read, Write]", Some(4)),
    ("name: demo\ndescription: d\nmetadata:\n  a: b\n  c: {d: e}", Some(6)),
    ("name: demo\ndescription: &a d", Some(3)),
    ("name: demo\ndescription: d\ndescription: e", Some(4)),
    ("name: demo\ndescription:\n  - d", Some(3)),
    ("name: demo\ndescription: d\ncompatibility:\n  - a", Some(4)),
    ("name: demo\ndescription: LONG", Some(3)),
];

#[test]
fn the_verdict_is_that_of_the_standards_validator_and_has_a_line() {
    let sdks = std::env::var("SKILLCELL_TEST_SDKS");
    let (cell, has_reference) = (Cell::new(), available(sdks.is_ok(), "SKILLCELL_TEST_SDKS"));
    for (frontmatter, line) in CASES {
        cell.write(
            "work/demo/SKILL.md",
            format!("---\n{}\n---\nBody\n", frontmatter.replace("LONG", &"é".repeat(1025))),
        );
        let reply = cell.json(&["validate", "demo"]);
        let first = reply["skills"][0]["problems"]
            .as_array()
            .unwrap()
            .iter()
            .find(|problem| problem["severity"] == "error");
        assert_eq!(
            (first.and_then(|problem| problem["line"].as_u64()), &reply["exit"]),
            (line, &json!(i32::from(line.is_some()))),
            "{frontmatter}"
        );
        if has_reference {
            let verdict = cell.shell(&format!(
                "{}/bin/agentskills validate work/demo >/dev/null 2>&1; echo $?",
                sdks.as_ref().unwrap()
            ));
            assert_eq!(verdict, reply["exit"].to_string(), "{frontmatter}");
        }
    }
}

#[test]
fn fix_makes_the_safe_repairs_and_keeps_the_rest() {
    let cell = Cell::new();
    let file = |start: &str, fields: &str| {
        format!("{start}---\n# kept\n{fields}\nversion:   1 # kept\n---\n\n  Body: kept  \n---\n")
            .replace('\n', "\r\n")
    };
    cell.write(
        "work/my-skill/Skill.md",
        file(
            "\u{feff}\n",
            "Name: My Skill\ndescription: Use when: \"asked\"\n  twice\nallowed_tools: [Read, load_skill]",
        ),
    );
    let shown = cell.text(&["validate", "my-skill"]);
    assert!(shown.contains("my-skill/Skill.md:5") && shown.contains("5 | description: Use when"), "{shown}");
    let fixed = cell.json(&["validate", "--fix", "."]);
    let fields = "name: my-skill\ndescription: \"Use when: \\\"asked\\\" twice\"\nallowed-tools:\n  - \"Read\"\n  - \"load_skill\"";
    assert_eq!(cell.read("work/my-skill/SKILL.md"), file("", fields));
    let left = &fixed["skills"][0]["problems"];
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["snippet"], &fixed["exit"]),
        (1, &json!("version:   1 # kept"), &json!(1))
    );
}

#[test]
fn fix_leaves_what_it_could_misread() {
    let cell = Cell::new();
    for description in ["\"Hello\" said he, \"bye\"", "!important use this", "a: b\n\n  c"] {
        let text = format!("---\nname: demo\ndescription: {description}\n---\n");
        cell.write("work/demo/SKILL.md", &text);
        assert_eq!(
            (&cell.json(&["validate", "--fix", "demo"])["exit"], cell.read("work/demo/SKILL.md")),
            (&json!(1), text)
        );
    }
}

#[test]
fn dead_links_broken_scripts_and_undeclared_packages_are_warnings() {
    let cell = Cell::with(&[
        ("good.py", "import six, helper\nopen('ran', 'w')"),
        ("helper.py", "import os\n\nimport yaml"),
        ("requirements.txt", "six"),
        ("bad.py", "x = 1\n  y = 2"),
        ("bad.sh", "touch ran\nfi"),
        ("bad.js", "let a = 1;\nlet b = (;"),
        ("good.ts", "const a = <number>1;"),
        (
            "docs/a b.md",
            "[up](../good.py) [top](good.py#a)\n`[no](code.md)` [web](https://a.invalid)\n![gone](gone.png)",
        ),
    ]);
    cell.write("skills/demo/SKILL.md", manifest("demo", "") + "[a](docs/a%20b.md) [b](Good.py)");
    let reply = cell.json(&["validate", "../skills"]);
    let problems = reply["skills"][0]["problems"].as_array().unwrap().iter();
    let mut places: Vec<String> = problems
        .map(|problem| format!("{}:{}", problem["file"].as_str().unwrap(), problem["line"]))
        .collect();
    places.sort();
    assert_eq!(places, ["SKILL.md:7", "bad.js:2", "bad.py:2", "bad.sh:2", "docs/a b.md:3", "helper.py:3"]);
    assert_eq!((&reply["exit"], cell.names_in("work").len()), (&json!(0), 0));
}

#[test]
fn bash_completes_commands() {
    let cell = Cell::new();
    cell.write("complete", cell.raw(&["completions", "bash"]).stdout);
    assert_eq!(cell.shell("bash -c '. ./complete; COMP_WORDS=(skillcell val); COMP_CWORD=1; _skillcell skillcell val skillcell; echo $COMPREPLY'"), "validate");
    assert!(!cell.read("complete").contains("guest"));
}

#[test]
fn a_warning_does_not_hide_that_a_skill_is_too_large() {
    let cell = Cell::new();
    cell.write("skills/demo/SKILL.md", manifest("demo", "metadata:\n  a:\n    b: c\n"));
    assert_eq!(cell.json(&["validate", "../skills"])["valid"], true);
    cell.shell("truncate -s 300M skills/demo/data");
    assert_eq!(cell.json(&["validate", "../skills"])["valid"], false);
}
