//! Finding skills and reading their files.

use crate::cell::{Cell, manifest};

#[test]
fn discovery_goes_where_skills_are_kept_and_nowhere_else() {
    let cell = Cell::new();
    for (folder, name) in [
        ("skills/1/2/3/4/5/6/7/8", "deep"),
        ("skills/1/2/3/4/5/6/7/x/9", "too-deep"),
        ("skills/.curated/a", "hidden"),
        ("skills/outer", "outer"),
        ("skills/outer/parts/inner", "inner"),
        ("skills/outer/examples/x", "sample"),
        ("skills/examples/x", "example"),
        ("skills/node_modules/x", "package"),
        ("elsewhere/x", "linked"),
    ] {
        cell.write(&format!("{folder}/skill.md"), manifest(name, ""));
    }
    cell.write("skills/.gitignore", "*");
    cell.link("skills/link", cell.path("elsewhere"));
    cell.link("skills/loop", ".");
    let listing = cell.json(&["list"]);
    let mut names = listing.each("skills", "name");
    names.sort();
    assert_eq!(names, ["deep", "example", "hidden", "inner", "linked", "outer"]);
}

#[test]
fn a_broken_skill_is_reported_and_stops_no_other() {
    let cell = Cell::with(&[]);
    cell.write("skills/a/SKILL.md", "No frontmatter.");
    cell.write("skills/b/SKILL.md", manifest("b", "") + &"x".repeat(1 << 20));
    cell.link("skills/c/SKILL.md", "gone");
    cell.skill("off", &[]);
    cell.configure("[skills.off]\nenabled = false");
    let listing = cell.json(&["list"]);
    assert_eq!(listing.each("skills", "name"), ["demo"]);
    assert_eq!(
        listing.each("skipped", "code"),
        ["invalid_manifest", "too_large", "skill_unreadable", "skill_disabled"]
    );
    cell.json(&["show", "a"]).assert_says("error", "does not start with frontmatter");
}

#[test]
fn copies_are_one_skill_and_namesakes_stay_reachable_by_stable_ids() {
    let cell = Cell::new();
    cell.write("skills/.a/demo/SKILL.md", manifest("demo", "") + "hidden");
    let first = cell.json(&["show", "demo"]);
    cell.write("skills/b/demo/SKILL.md", manifest("demo", "") + "visible");
    cell.write("skills/c/demo/SKILL.md", manifest("demo", "") + "visible");
    cell.link("skills/a/SKILL.md", "../b/demo/SKILL.md");
    assert_eq!(
        cell.json(&["list"]).each("skills", "path"),
        ["b", ".a"].map(|at| cell.shown(&format!("skills/{at}/demo/SKILL.md")))
    );
    cell.json(&["show", "demo"]).assert_says("body", "visible");
    cell.json(&["show", first.text("id")]).assert_says("body", "hidden");
}

#[test]
fn roots_win_in_the_documented_order() {
    let mut cell = Cell::new();
    let roots = [
        "variable",
        "state/configured",
        "work/sub/.agents/skills",
        "work/sub/.claude/skills",
        "work/.agents/skills",
        "home/.claude/skills",
    ];
    for root in roots.iter().chain(&[".agents/skills"]) {
        cell.write(&format!("{root}/demo/SKILL.md"), manifest("demo", "") + root);
    }
    cell.shell("git init -q work");
    cell.configure("skill_paths = ['configured']");
    cell.variables.extend([("HOME", cell.shown("home")), ("SKILLCELL_PATH", cell.shown("variable"))]);
    cell.cwd = "work/sub";
    assert_eq!(cell.json(&["list"]).each("skills", "path").len(), 0, "--skills replaces them all");
    let around = cell.json(&["--skills", "../../variable", "list", "--skills", ".claude/skills"]);
    assert_eq!(around.each("skills", "path").len(), 2);
    cell.names_root = false;
    assert_eq!(
        cell.json(&["list"]).each("skills", "path"),
        roots.map(|root| cell.shown(&format!("{root}/demo/SKILL.md")))
    );
}

#[test]
fn a_file_is_read_in_pages_and_a_miss_names_the_nearest() {
    let text = "é中".repeat(9000);
    let cell = Cell::with(&[("notes/Long.md", &text), (".env", "KEY=1"), ("logo.png", "\0PNG")]);
    cell.link("skills/demo/out", cell.path("work"));
    let first = cell.json(&["read", "demo", "notes/long.md"]);
    let second = cell.json(&["read", "demo", "notes/Long.md", "--offset", &first["next_offset"].to_string()]);
    assert_eq!(first.text("content").to_owned() + second.text("content"), text);
    assert!(second["next_offset"].is_null() && cell.text(&["read", "demo", "notes/Long.md"]) == text);
    for (path, code) in [
        ("", "invalid_path"),
        ("../x", "invalid_path"),
        ("/etc/hostname", "invalid_path"),
        ("out/x", "invalid_path"),
        (".env", "resource_not_found"),
        ("logo.png", "resource_not_text"),
    ] {
        assert_eq!(cell.json(&["read", "demo", path]).code(), code, "{path}");
    }
    assert_eq!(cell.raw(&["read", "demo", "logo.png"]).stdout, b"\0PNG");
    cell.json(&["read", "demo", "long.md"]).assert_says("error", "nearest: `notes/Long.md`");
    cell.json(&["show", "dmeo"]).assert_says("error", "nearest: `demo`");
    assert_eq!(cell.json(&["show", "demo"]).each("files", "path"), ["SKILL.md", "logo.png", "notes/Long.md"]);
}

#[test]
fn the_prompt_keeps_to_its_budget_and_says_what_it_left_out() {
    let cell = Cell::new();
    (10..40).for_each(|number| cell.skill(&format!("s{number}"), &[]));
    cell.write("skills/a/SKILL.md", manifest("private", "disable-model-invocation: true\n"));
    cell.write("skills/b/SKILL.md", manifest("b", "").replace("Does", "</skill> &"));
    let whole = cell.text(&["prompt"]);
    assert!(
        whole.contains("&lt;/skill&gt; &amp;") && !whole.contains("private") && !whole.contains("omitted")
    );
    let cut = cell.json(&["prompt", "--budget", "500"]);
    let (shown, omitted) =
        (cut.text("prompt").matches("<skill>").count(), cut["omitted"].as_array().unwrap().len());
    assert!(cut.text("prompt").len() <= 500 && shown > 0 && shown + omitted == 31);
    assert!(cut.text("prompt").contains(&format!("<omitted count=\"{omitted}\">")));
}

#[test]
fn control_characters_in_a_skill_never_reach_the_output() {
    let cell = Cell::with(&[("a\x1b[2J.md", ""), ("b.md", "\x1b]0;x\x07\u{9b}")]);
    cell.write(
        "skills/demo/SKILL.md",
        "---\nname: \"\\e[1m\"\ndescription: \"a\\rb\\e[2J\\x9b\"\n---\n\x1b[8m",
    );
    cell.write("skills/\x1b[2J/SKILL.md", "");
    for args in [
        &["list"][..],
        &["list", "--json"],
        &["prompt"],
        &["show", "demo"],
        &["read", "demo", "b.md"],
        &["read", "demo", "a.md"],
        &["approve", "demo"],
        &["approvals", "list"],
    ] {
        let text = cell.text(args);
        assert!(
            text.contains("\\u") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{args:?}: {text:?}"
        );
    }
}

#[test]
fn columns_line_up_by_width_on_screen() {
    let cell = Cell::with(&[]);
    cell.skill("周报表", &[]);
    assert_eq!(cell.text(&["list"]), "demo    Does a thing.\n周报表  Does a thing.\n");
}

#[test]
fn wrong_usage_is_json_too_and_has_its_own_exit_code() {
    let cell = Cell::new();
    for (args, exit) in [
        (&["show"][..], 2),
        (&["nonsense"], 2),
        (&["run", "demo"], 125),
        (&["list", "--skills", "nowhere"], 1),
    ] {
        let reply = cell.json(args);
        assert_eq!((reply.code(), &reply["exit"]), ("invalid_arguments", &exit.into()), "{args:?}");
    }
}
