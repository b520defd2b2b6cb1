//! What is remembered or made ahead to save time, and must never show.

use serde_json::json;

use crate::cell::{Cell, manifest, wait_until};
use crate::client::{Client, LEGACY};

/// Returns once a lookup needs no scan.
fn settle(cell: &Cell) {
    cell.shell("rm -rf state/cache/v1/catalogs");
    wait_until(|| {
        cell.json(&["show", "s0"])["exit"] == 0 && cell.names_in("state/cache/v1/catalogs").len() == 1
    });
}

#[test]
fn in_a_large_catalog_a_skill_that_comes_goes_or_changes_is_noticed_at_once() {
    let cell = Cell::new();
    (0..60).for_each(|n| cell.write(&format!("skills/shelf/s{n}/SKILL.md"), manifest(&format!("s{n}"), "")));
    let put = |folder: &str, name: &str| {
        cell.write(&format!("skills/{folder}/SKILL.md"), manifest(name, ""));
        cell.write(&format!("skills/{folder}/a.sh"), format!("echo {folder}"));
    };
    put("shelf/m", "demo");
    let changes: [(&dyn Fn(), &str); 5] = [
        (&|| cell.write("skills/shelf/m/a.sh", "echo edited"), "edited"),
        (&|| put("shelf/b", "demo"), "shelf/b"),
        (&|| put("top", "demo"), "top"),
        (&|| put("top", "renamed"), "shelf/b"),
        (&|| _ = cell.shell("rm skills/shelf/b/SKILL.md"), "edited"),
    ];
    for (change, printed) in changes {
        settle(&cell);
        change();
        assert_eq!(cell.run("a.sh", &[]).stdout(), printed);
    }
    settle(&cell);
    put("shelf/s1", "demo2");
    assert_eq!(cell.json(&["run", "demo2", "a.sh", "--yes"]).stdout(), "shelf/s1");
    cell.configure("skills.demo.enabled = false");
    assert_eq!(cell.run("a.sh", &[]).code(), "skill_not_found");
}

#[test]
fn in_a_large_catalog_skills_in_the_workspace_are_still_protected() {
    let mut cell = Cell::with(&[]);
    (0..60).for_each(|n| cell.skill(&format!("s{n}"), &[]));
    cell.write("work/mine/SKILL.md", manifest("mine", ""));
    cell.link("skills/mine", cell.path("work/mine"));
    settle(&cell);
    assert_eq!(cell.exec("touch mine/planted free; true", &[]).each("files", "path"), ["free"]);
    // A link on the way to a skill is as good as the skill, wherever it has led before.
    cell.write("elsewhere/SKILL.md", manifest("far", ""));
    [("skills/far", "hop"), ("hop", "elsewhere"), ("work/current", "elsewhere")]
        .iter()
        .for_each(|(link, to)| cell.link(link, cell.path(to)));
    settle(&cell);
    cell.shell("ln -sfn work/current hop");
    assert_eq!(cell.exec("rm current", &[]).status(), "nonzero_exit");
    cell.cwd = "skills/s1";
    cell.exec("touch planted", &[]).assert_says("notes", "read-only");
    assert_eq!([cell.names_in("work/mine"), cell.names_in("skills/s1")], [["SKILL.md"]; 2]);
}

#[test]
fn a_sandbox_that_was_made_ahead_has_nothing_of_the_last_run_and_its_maker_is_replaced_if_killed() {
    let cell = Cell::with(&[]);
    cell.configure("approval.default = 'allow'");
    let mut client = Client::start(&cell, &[], LEGACY, json!({}));
    let pid = client.process.id();
    let mut exec =
        |command: &str| client.call("shell_exec", json!({ "command": command })).stdout().to_owned();
    let look = "find /tmp /var/tmp /dev/shm -name mark; test ! -e /skills/demo; touch /tmp/mark /var/tmp/mark /dev/shm/mark";
    assert_eq!([(); 4].map(|()| exec(look)), [""; 4]);
    let nursery = cell.shell(&format!("cat /proc/{pid}/task/*/children"));
    cell.shell(&format!("kill -9 {nursery}"));
    wait_until(|| cell.read(&format!("/proc/{nursery}/stat")).contains(") Z "));
    assert_eq!([(); 3].map(|()| exec("echo ok")), ["ok"; 3]);
}

#[test]
fn a_launcher_that_was_forked_shows_nothing_of_the_programs_arguments_or_variables() {
    let cell = Cell::with(&[("a.sh", "touch started; until test -e done; do sleep 0.05; done")]);
    let mut command = cell.command(&["run", "demo", "a.sh", "--yes", "--env", "WORD=telling"]);
    let mut run = command.env("HOST_WORD", "telling").spawn().unwrap();
    wait_until(|| cell.path("work/started").exists());
    let nursery = cell.shell(&format!("cat /proc/{}/task/*/children", run.id()));
    let shown =
        cell.shell(&format!("tr '\\0' . </proc/{nursery}/cmdline; tr -d '\\0' </proc/{nursery}/environ"));
    cell.write("work/done", "");
    assert_eq!((shown.as_str(), run.wait().unwrap().success()), ("skillcell-launcher.", true));
}

#[test]
fn changes_are_found_in_folders_that_had_settled_before_the_run() {
    let cell = Cell::with(&[]);
    (0..200).for_each(|n| cell.write(&format!("work/d{}/e{}/f{n}", n / 40, n / 4), "old"));
    std::thread::sleep(std::time::Duration::from_millis(100));
    let line = "cp -p d0/e0/f0 /tmp; printf new >d0/e0/f0; touch -r /tmp/f0 d0/e0/f0; rm d1/e10/f40; touch d2/e20/new; \
        mv d4/e49 d4/moved; rm d4/moved/f19[6-8]";
    let reply = cell.exec(line, &[]);
    let found = reply.each("files", "change").into_iter().zip(reply.each("files", "path"));
    assert_eq!(
        found.map(|(change, path)| format!("{} {path}", &change[..1])).collect::<Vec<_>>().join(", "),
        "m d0/e0/f0, d d1/e10/f40, c d2/e20/new, d d4/e49/f196, d d4/e49/f197, d d4/e49/f198, d d4/e49/f199, c d4/moved/f199"
    );
}

#[test]
fn the_databases_log_stays_small_and_loses_no_run() {
    let cell = Cell::local();
    cell.skill("demo", &[("a.sh", "")]);
    let log_bytes = || cell.path("state/state/state.db-wal").metadata().map_or(0, |log| log.len());
    let sizes = [(); 40].map(|()| (cell.run("a.sh", &[]), log_bytes()).1);
    assert!(sizes.contains(&0) && (1..512 << 10).contains(&sizes.into_iter().max().unwrap()), "{sizes:?}");
    assert_eq!((&cell.json(&["log", "--verify"])["verified"], log_bytes()), (&json!(80), 0));
}

#[test]
fn a_stray_file_in_the_cache_does_not_stop_gc() {
    let cell = Cell::with(&[]);
    cell.write("state/cache/v1/snapshots/.DS_Store", "");
    assert_eq!(
        (&cell.json(&["gc"])["exit"], cell.names_in("state/cache/v1/snapshots").len()),
        (&json!(0), 0)
    );
}

#[test]
fn a_search_keeps_its_index_for_the_next_and_notices_every_edit() {
    let cell = Cell::new();
    let describe = |name: &str, words: &str| {
        cell.write(
            &format!("skills/{name}/SKILL.md"),
            format!("---\nname: {name}\ndescription: A skill.\n---\n{words}"),
        );
    };
    for number in 0..60 {
        describe(&format!("s{number}"), if number == 7 { "zebras" } else { "horses" });
    }
    let found = || cell.json(&["search", "zebra"]).each("skills", "name").join(" ");
    let index = || cell.names_in("state/cache/v1/catalogs");
    // A manifest that has only just been written is not remembered.
    crate::cell::wait_until(|| found() == "s7" && !index().is_empty());
    assert_eq!(found(), "s7");
    describe("s7", "horses");
    describe("s8", "zebras");
    assert_eq!(found(), "s8");
    cell.write(&format!("state/cache/v1/catalogs/{}", index()[0]), "damaged");
    assert_eq!(found(), "s8");
}

#[test]
fn a_servers_next_search_notices_each_kind_of_change() {
    let cell = Cell::new();
    let describe = |folder: &str, words: &str| {
        let name = folder.rsplit('/').next().unwrap();
        cell.write(&format!("{folder}/SKILL.md"), manifest(name, "") + words);
    };
    // So many that two threads share them.
    (0..600).for_each(|number| describe(&format!("skills/shelf/s{number}"), "horses"));
    cell.write("skills/shelf/s1/scripts/a.sh", "");
    cell.write("skills/mended/SKILL.md", "---\n[");
    cell.link("skills/linked", cell.path("far/away"));
    let mut client = Client::plain(&cell, &[]);
    let mut found_after = |change: &dyn Fn()| {
        let mut search = || {
            let found = client.call("search_skills", json!({"query": "zebra"}));
            let mut names = found.each("skills", "name");
            names.sort_unstable();
            names.join(" ")
        };
        // What has only just changed is not kept.
        std::thread::sleep(std::time::Duration::from_millis(100));
        search();
        change();
        search()
    };
    assert_eq!(found_after(&|| describe("skills/shelf/s99", "zebras")), "s99");
    assert_eq!(found_after(&|| drop(cell.shell("rm -r skills/shelf/s99"))), "");
    assert_eq!(found_after(&|| describe("skills/shelf/s1/scripts/inner", "zebras")), "inner");
    assert_eq!(found_after(&|| describe("skills/mended", "zebras")), "inner mended");
    assert_eq!(found_after(&|| describe("far/away", "zebras")), "away inner mended");
    assert_eq!(found_after(&|| drop(cell.shell("mv far gone"))), "inner mended");
}
