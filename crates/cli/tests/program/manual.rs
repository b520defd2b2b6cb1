//! The manual's commands show what it says, its links lead somewhere, and its lists are whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;

use crate::cell::{Cell, PROGRAM};

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(page: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(TOP).join(page)).unwrap()
}

/// As a new user, who has the examples in the current folder. A guide goes on where `setup` has left off.
fn play(page: &str, setup: &str) {
    let cell = Cell::local();
    cell.link("bin/skillcell", PROGRAM);
    cell.shell(&format!("mkdir home && cp -r {TOP}/examples work"));
    let mut python = Command::new("sh");
    python.args([
        "-ec",
        &format!("{setup}\nexec python3 -c \"$0\" {TOP}/docs/{page} ."),
        include_str!("transcript.py"),
    ]);
    python
        .current_dir(cell.path("work"))
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| name == "UPDATE_PAGES"));
    python.env("PATH", format!("{}:/usr/bin:/bin", cell.shown("bin"))).env("HOME", cell.path("home"));
    let output =
        python.envs([("USER", "me"), ("TERM", "dumb"), ("LANG", "C.UTF-8"), ("TZ", "UTC")]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

const AFTER_THE_TOUR: &str =
    "cp -r examples ~/tour && cd ~/tour && skillcell add ./skills/link-check >/dev/null 2>&1";

#[test]
fn the_walk_through_shows_what_happens() {
    play("walkthrough.md", "");
}

#[test]
fn the_guides_do_too() {
    for guide in ["write-a-skill", "give-a-key", "run-for-a-team", "why-it-fails"] {
        play(&format!("guides/{guide}.md"), AFTER_THE_TOUR);
    }
}

fn pages() -> Vec<PathBuf> {
    let files = ["docs", "docs/guides"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(Path::new(TOP).join(folder)).unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.chain([Path::new(TOP).join("README.md")]).collect()
}

fn without_code(text: &str) -> String {
    Regex::new("(?s)```.*?```").unwrap().replace_all(text, "").into()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-"))
    };
    without_code(&read(page)).lines().filter_map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_every_page_is_linked() {
    let (link, mut linked, mut broken) =
        (Regex::new(r"\]\(([^)#]*)(?:#([^)]+))?\)").unwrap(), BTreeSet::new(), Vec::new());
    for page in pages() {
        for found in
            link.captures_iter(&without_code(&read(&page))).filter(|found| !found[1].starts_with("https://"))
        {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists()
                || found.get(2).is_some_and(|anchor| !anchors(&target).contains(&anchor.as_str().into()))
            {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            linked.extend(target.canonicalize());
        }
    }
    assert_eq!(broken, [""; 0]);
    let unlinked = pages().into_iter().filter(|page| !linked.contains(&page.canonicalize().unwrap()));
    assert_eq!(Vec::from_iter(unlinked), [Path::new(TOP).join("README.md")]);
}

#[test]
fn every_command_and_error_code_is_listed_and_has_a_manual_page() {
    let cell = Cell::local();
    let (help, commands) = (cell.text(&["--help"]), read("docs/commands.md"));
    cell.raw(&["manual", "."]);
    let names = Regex::new(r"(?m)^  ([a-z]+)  ").unwrap();
    for name in names.captures_iter(&help).map(|found| found[1].to_owned()).filter(|name| name != "help") {
        assert!(
            commands.contains(&format!("| `{name}"))
                && cell.path(&format!("work/skillcell-{name}.1")).exists(),
            "{name}"
        );
    }
    let (api, results) = (include_str!("surface/snapshots/errors.snap"), read("docs/results.md"));
    let codes = Vec::from_iter(
        Regex::new(r#""code": "(\w+)""#).unwrap().captures_iter(api).map(|found| found[1].to_owned()),
    );
    assert!(codes.len() > 20);
    for code in codes {
        assert!(results.contains(&format!("| `{code}` |")), "{code}");
    }
}
