//! Cells at the command line: what lasts in one, and what ends it.

use std::fs::{self, File};
use std::io::{Read, Write};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cell::{Cell, Reply, is_root, wait_until};
use crate::web::{FETCH, Web};

/// Leaves a process that has the workspace's file `lock` for as long as it lives.
pub const HOLD: &str = "exec 3>lock; flock 3; sleep 600 &";

impl Cell {
    /// One for each tier, in which `demo` has a grant.
    pub fn granted(files: &[(&str, &str)], toml: &str) -> [Self; 2] {
        Self::on_each_tier(files, toml).map(|cell| {
            cell.json(&["approve", "demo"]);
            cell
        })
    }

    /// Runs a line in the cell of `demo`.
    pub fn keep(&self, line: &str) -> Reply {
        self.keep_with(line, &[])
    }

    pub fn keep_with(&self, line: &str, options: &[&str]) -> Reply {
        self.json(&[&["exec", "--skill", "demo", "--keep", "-c", line], options].concat())
    }

    pub fn cells(&self) -> Vec<Value> {
        self.json(&["ps"])["cells"].as_array().unwrap().clone()
    }

    /// Waits until what [`HOLD`] has left is gone, and returns why, as the next run is told.
    fn reason_for_end(&self) -> String {
        let lock = File::open(self.path("work/lock")).unwrap();
        wait_until(|| lock.try_lock().is_ok() && self.cells().is_empty());
        self.json(&["approve", "demo"]);
        self.keep("true")["notes"].to_string()
    }

    fn holder(&self) -> Pid {
        let record = self.shell("cat state/state/cells/v1/*/*/record.json");
        Pid::from_raw(serde_json::from_str::<Value>(&record).unwrap()["process"].as_i64().unwrap() as i32)
            .unwrap()
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        let log = self.json(&["log"]);
        log["events"].as_array().unwrap().iter().filter(|event| event["kind"] == kind).cloned().collect()
    }
}

#[test]
fn what_one_run_starts_is_there_for_the_next_and_is_listed_and_stopped() {
    for cell in Cell::granted(&[], "") {
        let late = "(trap 'echo asked >last; exit' TERM; until [ -e /tmp/go ]; do sleep 0.02; done; echo late; touch /tmp/said; sleep 600 & wait) &";
        let first = cell.keep(&format!("echo kept >/tmp/note; {late}"));
        let (id, second) = (
            first.text("cell_id"),
            cell.keep("cat /tmp/note; touch /tmp/go; until [ -e /tmp/said ]; do sleep 0.02; done; sleep 0.1"),
        );
        assert_eq!(
            (second.stdout(), second.text("cell_id"), second.text("background_output")),
            ("kept", id, "late\n")
        );
        assert_eq!((&first["notes"], &cell.keep("true")["background_output"]), (&json!([]), &Value::Null));
        cell.exec("cat /tmp/note", &[]).assert_says("hint", "--keep");

        let shown = cell.text(&["ps", id]);
        assert!(shown.contains("sleep 600") && shown.ends_with("  late\n"), "{shown}");
        assert_eq!(cell.json(&["stop", id]).each("stopped", "id"), [id]);
        assert_eq!((cell.read("work/last"), cell.cells()), ("asked\n".into(), vec![]));
        assert_eq!(cell.json(&["stop", id]).code(), "cell_not_found");
        assert_eq!(cell.events("cell_started")[0]["cell_id"], cell.events("cell_ended")[0]["cell_id"]);
    }
}

#[test]
fn each_run_has_its_own_streams_variables_and_time_limit() {
    for cell in Cell::granted(&[], "") {
        let id = cell.keep_with("sleep 600 &", &["--env", "FIRST=1"]).text("cell_id").to_owned();
        let mut run =
            cell.start(&["exec", "--skill", "demo", "--keep", "-c", "echo ${FIRST-none}; cat; exit 3"]);
        let mut first = [0; 5];
        run.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
        assert_eq!(cell.keep_with("sleep 601", &["--timeout", "1"]).status(), "timeout");
        run.stdin.take().unwrap().write_all(b"\xff\0").unwrap();
        let rest = run.wait_with_output().unwrap();
        assert_eq!((&first, &*rest.stdout, rest.status.code()), (b"none\n", &b"\xff\0"[..], Some(3)));

        let mut killed = cell.start(&["exec", "--skill", "demo", "--keep", "-c", "echo; sleep 602"]);
        killed.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        killed.kill().and_then(|()| killed.wait()).unwrap();
        wait_until(|| cell.cells()[0]["processes"] == json!([{"command": "sleep 600"}]));
        assert_eq!(cell.cells()[0]["id"], id);
    }
}

#[test]
fn a_cell_outlasts_its_runs_inputs_however_many_there_are() {
    for cell in Cell::granted(&[], "") {
        let id = cell.keep("sleep 600 &")["cell_id"].clone();
        for number in 0..70 {
            cell.write(&format!("in{number}/a"), number.to_string());
            let result =
                cell.keep_with("cat $SKILL_INPUT_DIR/*/a; touch b", &["--input", &format!("../in{number}")]);
            assert_eq!(
                (result.stdout(), &result["cell_id"]),
                (&*number.to_string(), &id),
                "{}",
                result["notes"]
            );
            fs::remove_dir_all(cell.path(&format!("in{number}"))).unwrap();
        }
    }
}

#[test]
fn runs_that_start_together_share_one_cell() {
    let [cell, _] = Cell::granted(&[], "");
    let runs = [(); 6].map(|()| cell.start(&["--json", "exec", "--skill", "demo", "--keep", "-c", "true"]));
    let ids = runs.map(|run| Reply::of(run)["cell_id"].clone());
    assert_eq!(ids, [(); 6].map(|()| cell.cells()[0]["id"].clone()));
}

#[test]
fn a_cell_ends_with_its_grant_its_skill_or_its_holder_and_the_next_run_is_told() {
    let [cell, weaker] = Cell::granted(&[], "");
    let cases: [(fn(&Cell), _); 4] = [
        (|cell| drop(cell.json(&["approvals", "revoke", "demo"])), "revoked"),
        (|cell| cell.write("skills/demo/new.sh", ""), "Its skill was changed"),
        (|cell| kill_process(cell.holder(), Signal::TERM).unwrap(), "told to end"),
        (|cell| kill_process(cell.holder(), Signal::KILL).unwrap(), "was killed"),
    ];
    for cell in [&cell, &weaker] {
        for (cause, says) in cases {
            cell.keep(HOLD).stdout();
            cause(cell);
            let reason = cell.reason_for_end();
            assert!(reason.contains(says), "{reason}");
        }
    }
    cell.configure("skills.demo.hosts = ['example.com']");
    cell.json(&["stop", "--all"]);
    cell.keep(HOLD).stdout();
    cell.configure("");
    assert!(cell.reason_for_end().contains("no longer has all the access"));
    cell.configure("approval.rules.demo = 'deny'");
    wait_until(|| cell.cells().is_empty());
}

#[test]
fn a_killed_holder_leaves_no_socket_mount_cgroup_or_folder() {
    for mut cell in Cell::granted(&[], "") {
        cell.write("tmp/.keep", "");
        cell.variables.insert("TMPDIR", cell.shown("tmp"));
        let line = format!("echo private >/tmp/note; {HOLD} cat /proc/self/cgroup 2>/dev/null; true");
        cell.keep(&line).stdout();
        let is_holding = |process: &fs::DirEntry| {
            let mut open = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
            open.any(|file| {
                file.path().metadata().is_ok_and(|file| same_file(&file, &cell.path("work/lock")))
            })
        };
        let inside = fs::read_dir("/proc").unwrap().flatten().find(is_holding).unwrap().path();
        let (own, its) = (
            fs::read_to_string("/proc/self/cgroup").unwrap(),
            fs::read_to_string(inside.join("cgroup")).unwrap(),
        );
        let cgroups = Vec::from_iter(
            its.lines().filter(|line| !own.contains(line)).filter_map(|line| line.rsplit('/').next()),
        );

        kill_process(cell.holder(), Signal::KILL).unwrap();
        wait_until(|| !inside.exists() && cell.cells().is_empty());
        wait_until(|| {
            cell.shell(&format!("grep -ls {} /proc/[0-9]*/mountinfo; true", cell.shown("work"))).is_empty()
        });
        assert!(!cgroups.is_empty() || !is_root());
        // A listing removes the socket only if the holder's lock had gone by its start.
        wait_until(|| cell.cells().is_empty() && cell.shell("find . -type s -o -name note").is_empty());
        for name in cgroups {
            wait_until(|| {
                cell.shell(&format!("find /sys/fs/cgroup -name {name} 2>/dev/null; true")).is_empty()
            });
        }
    }
}

fn same_file(file: &fs::Metadata, path: &std::path::Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
}

#[test]
fn a_cell_ends_when_it_is_idle_or_passes_a_limit_between_runs() {
    for cell in Cell::granted(&[], "limits.keep_idle_seconds = 1") {
        cell.keep(&format!("{HOLD} sleep 2")).stdout();
        assert!(cell.reason_for_end().contains("keep_idle_seconds"));
    }
    for cell in Cell::granted(&[], "limits.memory_mib = 100") {
        let grow = "python3 -c \"import time; time.sleep(1); b = b'x' * (150 << 20); time.sleep(600)\" &";
        cell.keep(&format!("{HOLD} {grow}"));
        assert!(cell.reason_for_end().contains("limit of memory"));
    }
}

#[test]
fn there_is_a_cell_for_each_folder_session_and_skill_up_to_the_limit() {
    let [mut cell, _] = Cell::granted(&[], "limits.cells = 3");
    let session = cell.new_session();
    cell.write("other/a", "");
    cell.keep("touch /tmp/here").stdout();
    cell.keep_with("[ ! -e /tmp/here ]", &["--session", &session]).stdout();
    cell.cwd = "other";
    cell.json(&["approve", "demo"]);
    cell.keep("[ ! -e /tmp/here ]").stdout();
    let refused = cell.keep_with("true", &["--session", &cell.new_session()]);
    assert_eq!(refused.code(), "quota_exceeded");
    refused.assert_says("error", "skillcell stop");
    assert_eq!(cell.json(&["session", "rm", &session])["exit"], 0);
    assert_eq!(cell.cells().iter().map(|cell| &cell["session_id"]).collect::<Vec<_>>(), [&Value::Null; 2]);
}

#[test]
fn an_approval_for_one_run_or_a_secrets_value_keeps_a_run_out_of_the_cell() {
    let cell = Cell::with(&[("a.sh", "[ ! -e /tmp/shared ] && echo ${#API_KEY}")]);
    let once = cell.keep_with("true", &["--yes"]);
    assert_eq!(once["cell_id"], Value::Null);
    cell.follow(once["notes"][0].as_str().unwrap().trim_start_matches("`keep`"));
    cell.keep("touch /tmp/shared").stdout();

    cell.set_secret(&["API_KEY"], "the-real-value");
    cell.json(&["approve", "demo", "--secret", "API_KEY"]);
    let apart = cell.json(&["run", "demo", "a.sh", "--keep"]);
    assert_eq!((apart.stdout(), &apart["cell_id"]), ("14", &Value::Null));
    apart.assert_says("notes", "secret");
}

#[test]
fn the_proxy_goes_on_between_runs_and_widens_with_the_grant() {
    let retry = "until [ -s /tmp/reply ]; do sleep 0.1; python3 $SKILL_DIR/fetch.py \"$1\" >/tmp/reply 2>/dev/null; done";
    for mut cell in Cell::granted(&[("fetch.py", FETCH), ("retry.sh", retry)], "") {
        let web = Web::serving(&mut cell);
        let id = cell.keep(&format!("sh $SKILL_DIR/retry.sh http://{}/ &", web.plain))["cell_id"].clone();
        wait_until(|| {
            cell.events("cell_active").iter().any(|event| event["hosts_tried"][0]["host"] == web.plain)
        });
        assert_eq!(
            (cell.keep("true")["blocked_hosts"].clone(), web.requests()),
            (json!([web.plain]), vec![])
        );

        cell.set_secret(&["API_KEY", "--host", &web.secure], "the-real-value");
        cell.json(&["approve", "demo", "--host", "127.0.0.1", "--secret", "API_KEY"]);
        let line = format!(
            "until [ -s /tmp/reply ]; do sleep 0.02; done; python3 $SKILL_DIR/fetch.py https://{}/",
            web.secure
        );
        let widened = cell.keep(&line);
        assert!(!widened.stdout().contains("the-real-value") && widened["cell_id"] == id);
        assert_eq!(web.saw("authorization").last().unwrap(), "Bearer the-real-value");

        cell.keep(HOLD);
        cell.set_secret(&["API_KEY", "--host", &web.secure], "another-value");
        assert!(cell.reason_for_end().contains("secret"));
    }
}
