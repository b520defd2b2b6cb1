//! `add`, `sync`, `update`, `remove` and `verify`, from local repositories, folders and loopback servers.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::cell::{Cell, has, manifest};
use crate::registry::Registry;
use crate::web::Web;

const DEMO: &str = "work/.agents/skills/demo";

pub fn project() -> Cell {
    let mut cell = Cell::new();
    cell.names_root = false;
    cell.write("home/.gitconfig", "[core]\nautocrlf = true");
    cell.variables.insert("HOME", cell.shown("home"));
    cell
}

/// Into the repository `source`.
pub fn commit(cell: &Cell, files: &[(&str, &str)]) -> String {
    files.iter().for_each(|(path, text)| cell.write(&format!("source/{path}"), text));
    cell.shell("cd source && git init -qb main && git config uploadpack.allowFilter true && git add -Af && git -c user.name=a -c user.email=a@a commit -qm a && git rev-parse HEAD")
}

pub fn with_demo() -> (Cell, String) {
    let cell = project();
    commit(&cell, &[("skills/demo/SKILL.md", &manifest("demo", "")), ("skills/demo/v.txt", "one\n")]);
    let url = format!("file://{}", cell.shown("source"));
    (cell, url)
}

#[track_caller]
pub fn expect(cell: &Cell, args: &[&str], statuses: &[&str], exit: i32) -> crate::cell::Reply {
    let reply = cell.json(args);
    assert_eq!(
        (reply.each("skills", "status"), &reply["exit"]),
        (statuses.to_vec(), &json!(exit)),
        "{:#}",
        reply.0
    );
    reply
}

#[test]
fn a_repository_is_installed_byte_for_byte_pinned_and_restored() {
    let (cell, url) = with_demo();
    cell.write("source/skills/demo/run", "#!/bin/sh\ntouch ran");
    cell.shell("cd source/skills/demo && chmod +x run && ln -s v.txt inside && ln -s ../../shared copied");
    let files = [
        ("shared/a.py", "import yaml"),
        ("skills/demo/__init__.py", ""),
        (".gitattributes", "*.txt eol=crlf export-ignore"),
        ("skills/demo/.env", ""),
    ];
    let first = commit(&cell, &files);
    let said = cell.text(&["add", &url]);
    assert!(said.contains("Fetching") && said.contains("pyyaml"), "{said}");
    assert_eq!(cell.names_in(DEMO), ["SKILL.md", "__init__.py", "copied", "inside", "run", "v.txt"]);
    assert!(cell.path(DEMO).join("inside").is_symlink() && !cell.path(DEMO).join("copied").is_symlink());
    assert_ne!(cell.path(DEMO).join("run").metadata().unwrap().permissions().mode() & 0o100, 0);
    assert_eq!(
        (cell.names_in("work"), cell.names_in("work/.agents")),
        (vec![".agents".into(), "skillcell.lock".into()], vec!["skills".into()])
    );
    let digest = cell.json(&["show", "demo"]).text("digest").to_owned();
    let lock = cell.read("work/skillcell.lock");
    let pinned = format!(
        "version = 1\n\n[skills.demo]\nkind = \"git\"\nsource = \"{url}\"\npath = \"skills/demo\"\ncommit = \"{first}\"\ndigest = \"{digest}\"\n"
    );
    assert_eq!(lock.split_once('\n').unwrap().1, pinned);
    assert_eq!(cell.json(&["run", "demo", "run"]).status(), "approval_required");

    commit(&cell, &[("skills/demo/v.txt", "two\n")]);
    cell.shell("rm -r work/.agents");
    expect(&cell, &["verify"], &["missing"], 1);
    expect(&cell, &["sync", "--frozen"], &["installed"], 0);
    assert_eq!(
        (cell.read(&format!("{DEMO}/v.txt")), cell.read("work/skillcell.lock")),
        ("one\n".into(), lock)
    );
    expect(&cell, &["verify"], &["unchanged"], 0);
}

#[test]
fn a_ref_a_path_and_a_choice_are_taken_in_each_spelling() {
    let (cell, url) = with_demo();
    let first = commit(
        &cell,
        &[
            ("more/other/SKILL.md", &manifest("other", "")),
            (".claude/skills/other/SKILL.md", &manifest("other", "")),
        ],
    );
    cell.shell("cd source && git -c user.name=a -c user.email=a@a tag -am a v1 && git branch release/1");
    commit(&cell, &[("skills/demo/v.txt", "two\n")]);
    cell.write("home/.gitconfig", format!("[url \"{url}\"]\ninsteadOf = https://github.com/owner/repo"));
    cell.json(&["add", "owner/repo"]).assert_says("error", "other, demo");
    assert_eq!(cell.json(&["add", "owner/repo", "--skill", "demi"]).code(), "skill_not_found");
    assert_eq!(cell.json(&["add", &url, "--ref", "gone"]).code(), "source_unavailable");
    assert_eq!(
        (
            cell.json(&["add", "owner/repo", "--list"]).each("skills", "name").len(),
            cell.names_in("work").len()
        ),
        (3, 0)
    );
    for (words, version) in [
        (&["owner/repo", "--skill", "demo"][..], "two\n"),
        (&["owner/repo/skills@v1"], "one\n"),
        (&["https://github.com/owner/repo/tree/release/1/skills/demo"], "one\n"),
        (&[&format!("{url}#{}", &first[..8]), "--path", "skills/demo"], "one\n"),
        (&[&url, "--ref", &first, "--skill", "demo"], "one\n"),
    ] {
        expect(&cell, &[&["add"], words].concat(), &["installed"], 0);
        assert_eq!(cell.read(&format!("{DEMO}/v.txt")), version, "{words:?}");
        expect(&cell, &["update"], &["unchanged"], 0);
        expect(&cell, &["remove", "demo"], &["removed"], 0);
    }
    expect(&cell, &["add", "owner/repo", "--all", "--global"], &["installed"; 2], 0);
    assert_eq!(
        (cell.names_in("home/.agents/skills"), cell.names_in("work/.agents/skills").len()),
        (vec!["demo".into(), "other".into()], 0)
    );
    expect(&cell, &["verify", "--global"], &["unchanged"; 2], 0);
}

#[test]
fn only_the_chosen_skills_files_are_fetched() {
    let (cell, url) = with_demo();
    commit(&cell, &[("elsewhere", "large")]);
    // If it were asked for, the server would fail.
    cell.shell("cd source && rm -f .git/objects/$(git rev-parse HEAD:elsewhere | sed 's,..,&/,')");
    expect(&cell, &["add", &url], &["installed"], 0);
}

#[test]
fn a_private_repository_takes_the_users_git_credentials_and_the_lock_none() {
    let (mut cell, _) = with_demo();
    let web = Web::serving(&mut cell);
    cell.variables
        .extend([("GIT_TERMINAL_PROMPT", "0".into()), ("GIT_SSL_CAINFO", cell.shown("web/ca.pem"))]);
    cell.shell(
        "git clone -q --bare source web/files/private.git && git -C web/files/private.git update-server-info",
    );
    let url = format!("https://{}/files/private.git", web.secure);
    assert_eq!(cell.json(&["add", &url]).code(), "source_unavailable");
    let wrong = cell.json(&["add", &url.replace("//", "//me:wrong-word@")]);
    assert!(!wrong.to_string().contains("wrong-word"));
    expect(&cell, &["add", &url.replace("//", "//me:hunter2@")], &["installed"], 0);
    assert!(!cell.read("work/skillcell.lock").contains("hunter2"));
    cell.shell("rm -r work/.agents");
    cell.write("home/.gitconfig", "[credential]\nhelper = \"!echo username=me; echo password=hunter2 #\"");
    expect(&cell, &["sync"], &["installed"], 0);
}

#[test]
fn an_update_shows_what_changes_and_loses_nothing_of_the_users() {
    let (cell, url) = with_demo();
    cell.json(&["add", &url]);
    let (old_lock, version) = (cell.read("work/skillcell.lock"), format!("{DEMO}/v.txt"));
    commit(
        &cell,
        &[
            ("skills/demo/v.txt", "two\n"),
            ("skills/demo/a.py", "import yaml\nURL = 'https://api.weather.invalid/'"),
        ],
    );
    cell.write(&format!("{DEMO}/.env"), "mine");
    cell.write(&version, "edited");
    for command in [&["update"][..], &["verify"], &["sync"], &["remove", "demo"]] {
        assert_eq!(
            expect(&cell, command, &["modified"], 1)["skills"][0]["changes"]["modified_files"],
            json!(["v.txt"])
        );
    }
    assert_eq!((cell.json(&["add", &url]).code(), &*cell.read(&version)), ("local_changes", "edited"));
    cell.write(&version, "one\n");
    let shown = cell.text(&["update", "--dry-run"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        shown.contains("~ file v.txt + file a.py + package pyyaml + host api.weather.invalid"),
        "{shown}"
    );
    assert_eq!(cell.read("work/skillcell.lock"), old_lock);
    expect(&cell, &["update", "demo"], &["updated"], 0);
    assert_eq!((cell.read(&version), cell.read(&format!("{DEMO}/.env"))), ("two\n".into(), "mine".into()));

    // A teammate's lock arrives: what we installed is outdated, not edited.
    cell.write("work/skillcell.lock", &old_lock);
    expect(&cell, &["sync", "--frozen"], &["updated"], 0);
    cell.write(&version, "edited");
    let forced = expect(&cell, &["remove", "demo", "--force"], &["removed"], 0);
    let kept =
        forced["skills"][0]["notes"][0].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.');
    assert_eq!(
        (cell.read(&format!("{kept}/v.txt")), cell.names_in("work/.agents/skills").len()),
        ("edited".into(), 0)
    );
}

#[test]
fn a_kill_at_any_rename_leaves_the_old_skill_or_the_new() {
    if !has("strace") {
        return;
    }
    let cell = project();
    let versions = |text: &str| ["a", "b"].iter().for_each(|file| cell.write(&format!("demo/{file}"), text));
    cell.write("demo/SKILL.md", manifest("demo", ""));
    versions("0");
    cell.json(&["add", "../demo"]);
    cell.write(&format!("{DEMO}/.env"), "mine");
    let mut seen = std::collections::BTreeSet::new();
    for (call, nth) in
        ["rename", "renameat2", "unlinkat"].into_iter().flat_map(|call| (1..=12).map(move |nth| (call, nth)))
    {
        let (old, new) = (cell.read(&format!("{DEMO}/a")), format!("{call}{nth}"));
        versions(&new);
        let strace = ["strace", "-fo", "/dev/null", "-e", &format!("inject={call}:signal=KILL:when={nth}")];
        let was_killed = !cell.through(&strace, &["update"]).output().unwrap().status.success();
        let found = ["a", "b"].map(|file| cell.read(&format!("{DEMO}/{file}")));
        assert!(found == [&*old; 2] || found == [&*new; 2], "{found:?}");
        seen.insert((was_killed, found[0] == new));
        expect(&cell, &["verify"], &["unchanged"], 0);
        assert_eq!(
            (cell.read(&format!("{DEMO}/.env")), cell.names_in("work/.agents").len()),
            ("mine".into(), 1)
        );
    }
    assert_eq!(Vec::from_iter(seen), [(false, true), (true, false), (true, true)]);
}

#[test]
fn a_lock_is_untrusted_and_other_bytes_than_it_pins_are_not_installed() {
    let cell = project();
    cell.write("work/vendor/demo/SKILL.md", manifest("demo", ""));
    assert_eq!(cell.json(&["sync", "--frozen"]).code(), "invalid_config");
    cell.write(
        "work/skillcell.lock",
        "version = 1\n[skills.demo]\nkind = 'folder'\nsource = './vendor/demo'",
    );
    expect(&cell, &["sync", "--frozen"], &["failed"], 1);
    expect(&cell, &["sync"], &["installed"], 0);
    cell.shell("rm -r work/.agents && touch work/vendor/demo/new");
    assert_eq!((cell.json(&["sync"]).code(), cell.path(DEMO).exists()), ("digest_mismatch", false));
    for (lock, code) in [
        ("version = 3\nother = 1", "invalid_config"),
        ("version = 1\n[skills.'../out']\nkind = 'folder'\nsource = 'vendor/demo'", "invalid_config"),
        ("version = 1\n[skills.demo]\nkind = 'git'\nsource = 'ext::touch ran'", "invalid_arguments"),
        (
            "version = 1\n[skills.demo]\nkind = 'git'\nsource = 'file:///a'\nref = '--upload-pack=touch ran'",
            "invalid_arguments",
        ),
    ] {
        cell.write("work/skillcell.lock", lock);
        assert_eq!((cell.json(&["sync"]).code(), &*cell.read("work/skillcell.lock")), (code, lock));
    }
    cell.link("work/.agents", cell.path("home/.agents"));
    cell.json(&["add", "vendor/demo"]).assert_says("error", "not a folder inside the project");
}

#[test]
fn an_archive_url_and_an_index_are_fetched_and_checked() {
    let mut cell = project();
    let web = Web::serving(&mut cell);
    ["single", "packed", "listed"]
        .iter()
        .for_each(|name| cell.write(&format!("web/files/{name}/SKILL.md"), manifest(name, "")));
    cell.shell("cd web/files && tar czf packed.tar.gz -C packed . && cp packed.tar.gz download");
    let base = format!("https://{}/files", web.secure);
    for file in ["packed.tar.gz", "download"] {
        expect(&cell, &["add", &format!("{base}/{file}")], &["installed"], 0);
        expect(&cell, &["remove", "packed"], &["removed"], 0);
    }
    assert_eq!(cell.json(&["add", &format!("{base}/gone.zip")]).code(), "source_unavailable");
    let digest = |path: &str| {
        format!(
            "sha256:{}",
            hex::encode(Sha256::digest(std::fs::read(cell.path("web/files").join(path)).unwrap()))
        )
    };
    let mut index = json!({"skills": [
        {"name": "single", "type": "skill-md", "url": "/files/single/SKILL.md", "digest": digest("single/SKILL.md")},
        {"name": "packed", "type": "archive", "url": "packed.tar.gz", "digest": digest("download")},
        {"name": "listed", "files": [{"path": "SKILL.md", "digest": digest("listed/SKILL.md")}]},
        {"name": "later", "type": "not-known-yet"},
    ]});
    let add = ["add", &format!("{base}/index.json"), "--all"];
    for (wrong, code) in
        [(json!(digest("single/SKILL.md")), "digest_mismatch"), (json!(null), "invalid_archive")]
    {
        let right = std::mem::replace(&mut index["skills"][1]["digest"], wrong);
        cell.write("web/files/index.json", index.to_string());
        assert_eq!((cell.json(&add).code(), cell.names_in("work/.agents/skills").len()), (code, 0));
        index["skills"][1]["digest"] = right;
    }
    cell.write("web/files/index.json", index.to_string());
    expect(&cell, &add, &["installed"; 3], 0);
    cell.shell("rm -r work/.agents");
    expect(&cell, &["sync", "--frozen"], &["installed"; 3], 0);
}

#[test]
fn a_teammate_gets_the_package_versions_that_were_prepared() {
    let mut cell = project();
    let _registry = Registry::serving(&mut cell);
    cell.write("demo/SKILL.md", manifest("demo", ""));
    cell.write("demo/requirements.txt", "alpha");
    cell.write("demo/a.py", "import alpha, importlib.metadata as m\nprint(m.version('alpha'))");
    cell.write("demo/package.json", r#"{"dependencies": {"right": "*"}}"#);
    cell.write("demo/a.js", "console.log(require('right'), require('/node_modules/left'))");
    cell.json(&["add", "../demo"]);
    assert_eq!(cell.json(&["prepare", "demo", "--yes"]).status(), "success");
    let lock = cell.read("work/skillcell.lock");
    assert!(lock.contains("alpha==2.0") && lock.contains("npm:left@1.1.0"), "{lock}");
    let versions = |cell: &Cell| ["a.py", "a.js"].map(|script| cell.run(script, &[]).stdout().to_owned());
    cell.write("requests", "");
    assert_eq!(
        (versions(&cell), cell.read("requests")),
        (["2.0", "1.1.0 1.1.0"].map(String::from), String::new())
    );

    // As if the first release had prepared it, before the newer versions came out.
    let older = without_digests(&lock).replace("==2.0", "==1.0").replace("@1.1.0", "@1.0.0");
    cell.write("work/skillcell.lock", &older);
    assert_eq!(versions(&cell), ["1.0", "1.0.0 1.0.0"]);
    cell.json(&["update"]);
    assert_eq!(cell.read("work/skillcell.lock"), older);
    cell.json(&["prepare", "demo", "--yes"]);
    let newer = cell.read("work/skillcell.lock");
    assert!(without_digests(&newer) == older && newer.contains("\"alpha==1.0\" = ["), "{newer}");
}

/// The lock in its first format.
fn without_digests(lock: &str) -> String {
    let tables = regex_lite::Regex::new(r"\n\[[\w.]+sha256\]\n(.+\n)*").unwrap();
    tables.replace_all(lock, "").replace("version = 2", "version = 1")
}

#[test]
fn a_package_with_other_bytes_than_the_lock_pins_is_not_installed() {
    let mut cell = project();
    let _registry = Registry::serving(&mut cell);
    cell.write(
        "demo/SKILL.md",
        manifest("demo", "") + "`pip install needy source-only` and `npm install right`",
    );
    cell.write("demo/a.py", "import needy, source_only\nprint('ran')");
    cell.write("demo/a.js", "require('right'); console.log('ran')");
    cell.json(&["add", "../demo"]);
    assert_eq!(cell.json(&["prepare", "demo", "--yes"]).status(), "success");
    let lock = cell.read("work/skillcell.lock");
    for (package, script) in
        [("alpha==2.0", "a.py"), ("source-only==1.0", "a.py"), ("npm:left@1.1.0", "a.js")]
    {
        let digest =
            &lock.split(&format!("\"{package}\" = [\"")).nth(1).unwrap_or_else(|| panic!("{lock}"))[..64];
        cell.write("work/skillcell.lock", lock.replace(digest, &"0".repeat(64)));
        cell.run(script, &[]).assert_says("error", "SHA-256 that skillcell.lock pins");
    }
    cell.write("work/skillcell.lock", lock);
    cell.json(&["gc", "--all"]);
    assert_eq!(["a.py", "a.js"].map(|script| cell.run(script, &[]).stdout().to_owned()), ["ran"; 2]);
}

#[test]
fn an_execute_bit_arrives_and_a_skill_that_the_lock_drops_goes() {
    let (cell, url) = with_demo();
    cell.json(&["add", &url]);
    cell.shell("chmod +x source/skills/demo/v.txt");
    commit(&cell, &[]);
    expect(&cell, &["update"], &["updated"], 0);
    cell.shell(&format!("test -x {DEMO}/v.txt"));
    cell.json(&["new", ".agents/skills/mine"]);
    assert_eq!(cell.json(&["add", ".agents/skills/mine"]).code(), "invalid_arguments");
    cell.write("work/skillcell.lock", "version = 1");
    expect(&cell, &["sync", "--frozen"], &["removed"], 0);
    assert_eq!(cell.names_in("work/.agents/skills"), ["mine"]);
}
