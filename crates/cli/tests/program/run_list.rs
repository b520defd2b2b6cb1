//! Lists of runs and of usage, on a server and in the console on a laptop.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::json;

use crate::answers::Team;
use crate::cell::{Cell, Reply, wait_until};
use crate::server::Client;

#[test]
fn a_user_lists_their_own_runs_and_an_admin_the_tenants() {
    let team = Team::new("quotas.sessions = 7");
    team.run(1, &[]);
    team.post("/v1/grants", json!({"skill": "demo"}));
    let [first, second] =
        [team.run(0, &["two words"]), team.server.exec(&team.users[0], "echo a >made; exit 3", json!({}))];
    let list = |token: &str, query: &str| team.server.get(token, &format!("/v1/runs?{query}"));
    let own = list(&team.users[0], "");
    assert_eq!(own.each("runs", "run_id"), [second.text("run_id"), first.text("run_id")]);
    assert_eq!(
        (&own["runs"][0]["exit_code"], &own["runs"][1]["command"]),
        (&json!(3), &json!("bash a.sh 'two words'"))
    );
    assert_eq!(
        list(&team.admin, "skill=DEMO").each("runs", "status"),
        ["nonzero_exit", "success", "approval_required"]
    );
    assert_eq!(
        list(&team.admin, "user=one&status=success").each("runs", "session_id"),
        [first.text("session_id")]
    );
    let page = list(&team.admin, "limit=2");
    assert_eq!(
        list(&team.admin, &format!("cursor={}", page.text("next_cursor"))).each("runs", "user"),
        ["two"]
    );
    assert_eq!(
        [list(&team.users[0], "user=two"), list(&team.admin, "status=fine")]
            .map(|reply| reply["http"].clone()),
        [403, 400]
    );
    assert_eq!(list(&team.cell.token("u/admin"), "")["runs"], json!([]));

    let record = format!("/console/api/runs/{}", second.text("run_id"));
    let read = |token: &String, end: &str| team.server.send(token, &format!("GET {record}{end}"), "", b"");
    let tokens = [&team.users[0], &team.users[1], &team.admin];
    assert_eq!(
        tokens.map(|token| [read(token, "").status, read(token, "/files/made").status]),
        [[200, 200], [404, 404], [200, 404]]
    );
    assert_eq!(read(&team.users[0], "/files/made").body, b"a\n");
    assert_eq!(team.server.get(&team.users[1], "/v1/usage")["sessions"], json!({"used": 2, "limit": 7}));
}

/// `skillcell console`, which is killed when dropped.
struct Console {
    process: Child,
    client: Client,
    key: String,
}

impl Console {
    fn open(cell: &Cell) -> Self {
        let mut process = cell.start(&["--json", "console", "--no-open"]);
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = Reply(serde_json::from_str(&line).unwrap()).text("url").replace("http://", "");
        let (address, key) = url.split_once("/console#key=").unwrap();
        Self { process, client: Client { address: address.into() }, key: key.into() }
    }

    fn get(&self, path: &str) -> Reply {
        self.client.get(&self.key, path)
    }

    fn newest_run(&self) -> String {
        self.get("/v1/runs").each("runs", "run_id")[0].into()
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn laptop() -> Cell {
    let cell = Cell::local();
    cell.skill("demo", &[("a.sh", "touch going; while sleep 0.1; do echo tick; done")]);
    cell
}

#[test]
fn the_console_follows_and_cancels_a_run_that_another_process_began_before_it() {
    let cell = laptop();
    let run = cell.start(&["--json", "run", "demo", "a.sh", "--yes"]);
    wait_until(|| cell.path("work/going").exists());
    let console = Console::open(&cell);
    let path = format!("/v1/runs/{}", console.newest_run());
    wait_until(|| console.get(&path)["status"] == "running");
    let events = BufReader::new(console.client.open(&console.key, &format!("GET {path}/events"), "", b""));
    assert!(events.lines().any(|line| line.unwrap().contains("tick")));
    assert_eq!(
        console.client.send(&console.key, &format!("DELETE {path}"), "", b"").json().status(),
        "cancelled"
    );
    assert_eq!(Reply::of(run).status(), "cancelled");
}

#[test]
fn output_is_kept_only_while_a_console_is_open_and_no_link_is_followed_to_a_runs_file() {
    let cell = laptop();
    let unseen = cell.exec("echo before", &[]);
    let console = Console::open(&cell);
    let seen = cell.exec("echo after; echo made >made", &[]);
    let result = |run: &Reply| console.get(&format!("/v1/runs/{}", run.text("run_id")));
    assert_eq!((result(&unseen).code(), result(&seen).stdout()), ("run_not_found", "after"));
    assert_eq!(console.get("/v1/runs").each("runs", "status"), ["success"; 2]);
    let read = |path: &str| {
        console.client.send(
            &console.key,
            &format!("GET /console/api/runs/{}/files/{path}", seen.text("run_id")),
            "",
            b"",
        )
    };
    cell.write("work/own", "private");
    assert_eq!((read("made").body, read("own").status), (b"made\n".into(), 404));
    cell.shell("ln -sf own work/made");
    assert_eq!(read("made").status, 404);
    assert_eq!(console.client.get("", "/v1/runs")["http"], 401);
}

#[test]
fn a_run_whose_process_was_killed_is_not_listed_as_running_for_ever() {
    let cell = laptop();
    let mut run = cell.start(&["run", "demo", "a.sh", "--yes"]);
    wait_until(|| cell.path("work/going").exists());
    run.kill().and_then(|()| run.wait()).unwrap();
    let console = Console::open(&cell);
    wait_until(|| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        console.get("/v1/runs").each("runs", "status") == ["cancelled"]
    });
}

#[test]
fn the_browser_is_led_to_the_key_by_a_private_file_and_not_by_its_command_line() {
    let mut cell = laptop();
    // Only a program outside every folder that a script can write is started.
    let programs = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (opener, seen) = (programs.path().join("xdg-open"), cell.shown("seen"));
    cell.write(
        "opener",
        format!(
            "#!/bin/sh\n(echo \"$@\"; stat -c %a \"$1\"; cat \"$1\") >{seen}.part; mv {seen}.part {seen}"
        ),
    );
    cell.shell(&format!("install opener {}", opener.display()));
    cell.variables.insert("PATH", format!("{}:/usr/bin:/bin", programs.path().display()));
    let mut console = cell.start(&["console"]);
    wait_until(|| cell.path("seen").exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&console), rustix::process::Signal::INT)
        .unwrap();
    assert!(console.wait().unwrap().success());
    let seen = cell.read("seen");
    let [file, mode, page] = Vec::from_iter(seen.lines())[..] else { panic!("{seen}") };
    assert!(!file.contains("skc_") && mode == "600" && page.contains("/console#key=skc_"), "{seen}");
    assert!(!std::path::Path::new(file).exists());
}
