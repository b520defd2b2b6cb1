//! Which folder is the project. Where git has an opinion, it is asked too.

use crate::cell::{Cell, is_root, manifest};

/// Stands in `work/sub`, below a skill and settings in `work`.
fn cell() -> Cell {
    let mut cell = Cell::new();
    cell.write("work/.agents/skills/above/SKILL.md", manifest("above", ""));
    cell.write("work/more/named/SKILL.md", manifest("named", ""));
    cell.write("work/skillcell.toml", "skill_paths = ['more']\n[approval]\ndefault = 'deny'");
    cell.shell("mkdir home work/sub");
    cell.variables.extend([("HOME", cell.shown("home")), ("GIT_CONFIG_NOSYSTEM", "1".into())]);
    (cell.cwd, cell.names_root) = ("work/sub", false);
    cell
}

/// Whether `work` is the project, which git must agree with.
#[track_caller]
fn is_project(cell: &Cell) -> bool {
    let mut git = std::process::Command::new("git");
    git.args(["rev-parse", "--show-toplevel"]).current_dir(cell.path(cell.cwd)).envs(&cell.variables);
    let is_gits = git.output().unwrap().stdout == cell.shown("work\n").as_bytes();
    let expected: &[&str] = if is_gits { &["named", "above"] } else { &[] };
    assert_eq!(cell.json(&["list"]).each("skills", "name"), expected);
    is_gits
}

fn is_restricted(cell: &Cell) -> bool {
    cell.json(&["exec", "--yes", "-c", "true"]).status() == "denied"
}

#[test]
fn only_what_git_accepts_makes_a_project() {
    let commit =
        "git init -q main && git -C main -c user.name=a -c user.email=a@a commit -qm a --allow-empty";
    let worktree = format!("{commit} && git -C main worktree add -q --detach ../tree && mv tree/.git work");
    for (line, expected) in [
        ("git init -q work", true),
        ("git init -q --separate-git-dir apart work", true),
        ("git init -q main && printf 'gitdir: ../main/.git\\r\\n' >work/.git", true),
        ("git init -q main && ln -s ../main/.git work/.git", true),
        ("git init -q work && mkdir work/sub/.git", true),
        (&worktree, true),
        ("mkdir work/.git", false),
        ("touch work/.git", false),
        ("echo 'gitdir: nowhere' >work/.git", false),
        ("git init -q work && rm -r work/.git/objects", false),
        ("git init -q work && echo 'ref: main' >work/.git/HEAD", false),
    ] {
        let cell = cell();
        cell.shell(line);
        assert_eq!(is_project(&cell), expected, "{line}");
    }
}

#[test]
fn an_empty_git_folder_above_gives_no_settings_and_takes_no_skills() {
    let cell = cell();
    cell.shell("mkdir work/.git");
    cell.skill("demo", &[]);
    assert_eq!(cell.json(&["add", &cell.shown("skills/demo")])["exit"], 0);
    assert_eq!(cell.names_in("work/sub"), [".agents", "skillcell.lock"]);
    assert!(!is_restricted(&cell));
}

#[test]
fn the_search_stops_below_a_ceiling() {
    let mut cell = cell();
    cell.shell("git init -q work && ln -s work link");
    for (ceilings, expected) in [
        (cell.shown("work"), false),
        (cell.shown("link/"), false),
        (format!(":{}", cell.shown("link")), true),
        (cell.shown("work/sub"), true),
        (cell.shown(""), true),
    ] {
        cell.variables.insert("GIT_CEILING_DIRECTORIES", ceilings);
        assert_eq!(is_project(&cell), expected, "{:?}", cell.variables);
    }
}

#[test]
fn another_users_repository_counts_only_behind_sudo_or_if_it_is_listed_as_safe() {
    // Only root can give a folder away.
    if !is_root() {
        return;
    }
    for part in ["work", "work/.git"] {
        let mut cell = cell();
        cell.shell(&format!("git init -q work && chown 4321 {part}"));
        assert!(!is_project(&cell) && cell.text(&["list"]).contains("safe.directory"));
        for (values, expected) in [("*", true), ("*\ndirectory =", false), ("TOP", true), ("~", false)] {
            cell.write(
                "home/.gitconfig",
                format!("[safe]\ndirectory = {values}\n").replace("TOP", &cell.shown("work")),
            );
            assert_eq!(is_project(&cell), expected, "{values}");
        }
        cell.variables.insert("SUDO_UID", "4321".into());
        assert!(is_project(&cell));
    }
}

#[test]
fn nothing_that_a_script_can_do_to_git_lifts_the_projects_restrictions() {
    for line in [
        "echo >.git/HEAD",
        "rm .git/HEAD && mkfifo .git/HEAD",
        "rm -r .git/refs .git/objects",
        "chmod 0 .git",
        "git init -q sub",
    ] {
        let cell = cell();
        cell.shell(&format!("git init -q work && cd work && {line}"));
        assert!(is_restricted(&cell), "{line}");
        cell.shell("chmod 700 work/.git");
    }
    let cell = cell();
    cell.shell("git init -q work && echo >work/.git/HEAD");
    assert!(!is_project(&cell) && cell.text(&["list"]).contains("is damaged"));
}

#[test]
fn a_script_that_damages_the_repository_is_held_to_the_same_limits_afterwards() {
    let mut cell = cell();
    cell.shell("git init -q work");
    cell.write("work/skillcell.toml", "limits.output_bytes = 1000");
    cell.cwd = "work";
    cell.json(&["exec", "--yes", "-c", "echo >.git/HEAD; rm -r .git/*; mv .git moved"]);
    cell.cwd = "work/sub";
    assert!(!is_project(&cell));
    assert!(cell.json(&["exec", "--yes", "-c", "seq 5000"]).stdout().len() < 2000);
}
