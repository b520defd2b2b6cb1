//! Trees that a script or a tenant makes: deep, with long paths, or changing while they are read.

use std::path::Path;

use serde_json::json;
use skillcell_tree::Folder;

use crate::cell::{Cell, wait_until};
use crate::server::{Client, Server};

/// `nest.py TOP NAME DEPTH FILE` puts a file that deep. It builds from the inside out, so no path that it uses is long.
pub const NEST: &str = "import os, sys
top, name, depth, file = sys.argv[1:]
os.mkdir(top)
open(f'{top}/{file}', 'w').write('x')
for _ in range(int(depth)):
    os.mkdir(top + '.new'); os.rename(top, f'{top}.new/{name}'); os.rename(top + '.new', top)";

fn served(settings: &str) -> (Cell, String, Server) {
    let cell = Cell::local();
    cell.skill("demo", &[("nest.py", NEST), ("nothing.sh", "true")]);
    cell.configure(&format!("approval.default = 'allow'\n{settings}"));
    let (token, server) = (cell.token("a/run"), Server::start(&cell, &[]));
    (cell, token, server)
}

impl Client {
    /// Every page of a session's files.
    fn paths(&self, token: &str, session: &str, limit: usize) -> Vec<String> {
        let (mut paths, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(token, &format!("/v1/sessions/{session}/files?limit={limit}{cursor}"));
            paths.extend(page.each("files", "path").into_iter().map(String::from));
            let Some(next) = page["next_cursor"].as_str() else { return paths };
            cursor = format!("&cursor={next}");
        }
    }
}

#[test]
fn a_very_deep_tree_is_reported_listed_and_deleted() {
    let (cell, token, server) = served("");
    let session = server.new_session(&token);
    let [put, made] = ["put", "made"].map(|top| format!("{top}/{}f", "a/".repeat(20_000)));
    server.put(&token, &session, &put, b"put");
    let line = "python nest.py made a 20000 f; python nest.py /tmp/left a 5000 f";
    let run = server.exec(&token, line, json!({"session_id": session, "wait_seconds": 100}));
    assert_eq!((run.stdout(), run.each("files", "path")), ("", vec![&*made]));
    assert_eq!(server.paths(&token, &session, 1), [made, put.clone()]);
    assert_eq!(server.file(&token, &session, &put).unwrap(), b"put");
    assert_eq!(
        server.call(&token, &format!("DELETE /v1/sessions/{session}/files/put"), json!({}))["http"],
        204
    );
    assert_eq!(server.call(&token, &format!("DELETE /v1/sessions/{session}"), json!({}))["http"], 204);
    // The server's own tidying may have taken the removal over.
    wait_until(|| cell.names_in("state/state/sessions/v1").is_empty());
}

#[test]
fn a_deep_tree_that_a_killed_removal_left_goes_at_the_next_gc_or_start() {
    let cell = Cell::local();
    let leave = || {
        let remnant = format!("state/sessions/v1/.removed_0/workspace/{}", "a/".repeat(20_000));
        Folder::open(&cell.path("state")).unwrap().make_way(Path::new(&remnant)).unwrap();
    };
    leave();
    assert_eq!(cell.json(&["gc"])["exit"], 0);
    assert_eq!(cell.names_in("state/state/sessions/v1"), [""; 0]);
    leave();
    let server = Server::start(&cell, &[]);
    wait_until(|| cell.names_in("state/state/sessions/v1").is_empty());
    assert_eq!(server.get("", "/healthz")["http"], 200);
}

#[test]
fn pages_give_each_file_once_in_order_however_long_the_paths_are() {
    let (_cell, token, server) = served("");
    let (session, long) = (server.new_session(&token), format!("{}/", "d".repeat(250)).repeat(20));
    let mut paths = Vec::from(["a.b", "a/b", "a/c/d", "a0", "output/z", "z"].map(String::from));
    paths.extend(["1", "2", "3/4", "5"].map(|end| format!("{long}{end}")));
    for path in paths.iter().chain([&".git/HEAD".into()]) {
        server.put(&token, &session, path, b"");
    }
    paths.sort();
    for limit in [1, 2, 3, 100] {
        assert_eq!(server.paths(&token, &session, limit), paths);
    }
    assert_eq!(
        server.get(&token, &format!("/v1/sessions/{session}/files?cursor=x")).code(),
        "invalid_arguments"
    );
}

#[test]
fn files_on_long_paths_and_the_folders_above_them_count_against_the_quota() {
    let (_cell, token, server) = served("quotas.disk_mib = 3");
    let files = format!("PUT /v1/sessions/{}/files", server.new_session(&token));
    let put = |path: &str, bytes| server.send(&token, &format!("{files}/{path}"), "", &vec![1; bytes]).status;
    assert_eq!(put(&("a/".repeat(5_000) + "f"), 1), 429);
    let long = format!("{}/", "d".repeat(250)).repeat(20);
    assert_eq!([1, 2, 3].map(|n| put(&format!("{long}{n}"), 1 << 20)), [200, 200, 429]);
}

#[test]
fn what_a_run_writes_on_a_long_path_counts_against_its_limit() {
    let cell = Cell::with(&[("nest.py", NEST)]);
    cell.configure("limits.disk_mib = 8");
    // Three files pass the limit. The rest outlast any other test that frees space meanwhile, which hides them.
    let line = format!(
        "for n in $(seq 400); do python nest.py $n {} 1 f; head -c 3M /dev/zero >$n/data
         for _ in $(seq 20); do mkdir new; mv $n new/{0}; mv new $n; done; done",
        "d".repeat(250)
    );
    assert_eq!(cell.exec(&line, &[]).status(), "limit_exceeded");
}

#[test]
fn a_folder_that_is_swapped_for_a_link_shows_nothing_of_another_tenant() {
    let (cell, token, server) = served("");
    let other = cell.token("b/run");
    server.put(&other, &server.new_session(&other), "theirs", b"");
    let session = server.new_session(&token);
    let swap = "import os\nos.makedirs('d/own'); os.symlink('../..', 'l'); open('d/own/ours', 'w'); print(1, flush=True)
while True: os.rename('d', 't'); os.rename('l', 'd'); os.rename('d', 'l'); os.rename('t', 'd')";
    server.put(&token, &session, "swap.py", swap.as_bytes());
    let run = server.going(&token, &session, "python swap.py");
    let mut seen = Vec::new();
    for round in 0..300 {
        seen.extend(server.paths(&token, &session, 1000));
        if round % 30 == 0 {
            seen.push(server.exec(&token, "true", json!({"session_id": session}))["files"].to_string());
        }
    }
    server.call(&token, &format!("DELETE {run}"), json!({}));
    assert!(seen.iter().any(|path| path.ends_with("/ours")));
    assert!(!seen.iter().any(|path| path.contains("theirs") || path.contains("ses_")));
}

#[test]
fn a_tenant_over_its_quota_can_remove_files_and_add_none() {
    let (_cell, token, server) = served("quotas.disk_mib = 1");
    let session = server.new_session(&token);
    let exec = |line: &str| server.exec(&token, line, json!({"session_id": session}));
    exec("echo old >kept; mkdir d; head -c 3M /dev/zero >d/large");
    let script = json!({"skill_name": "demo", "script_name": "nothing.sh", "session_id": session});
    assert_eq!(server.call(&token, "POST /v1/runs", script).code(), "quota_exceeded");
    assert_eq!(server.exec(&token, "true", json!({})).code(), "quota_exceeded");
    for line in ["echo >new", "echo more >>kept", "mkdir new", "ln -s kept new", "echo >~/new"] {
        let refused = exec(line);
        assert_eq!((refused.status(), &refused["files"]), ("nonzero_exit", &json!([])), "{line}");
        refused.assert_says("notes", "quota is used up");
    }
    assert_eq!(exec("ls d >/tmp/list && cat /tmp/list kept && rm -r d").stdout(), "large\nold");
    assert_eq!(exec("echo >new").each("files", "path"), ["new"]);
}

#[test]
fn a_kill_during_a_put_leaves_the_old_file_and_no_draft() {
    let cell = Cell::local();
    let session = cell.new_session();
    cell.write("work/file", "old");
    cell.json(&["session", "put", &session, "file"]);
    cell.shell("rm work/file && mkfifo work/file");
    let mut putting = cell.start(&["session", "put", &session, "file"]);
    let mut pipe = std::fs::File::options().write(true).open(cell.path("work/file")).unwrap();
    // More than a pipe holds, so some of it has been copied by the end.
    std::io::Write::write_all(&mut pipe, &vec![b'x'; 4 << 20]).unwrap();
    putting.kill().and_then(|()| putting.wait()).unwrap();
    assert_eq!(cell.json(&["session", "files", &session])["files"], json!([{"path": "file", "size": 3}]));
}

#[test]
fn a_session_with_more_folders_than_are_compared_reports_only_true_changes() {
    let (_cell, token, server) = served("");
    let session = json!({"session_id": server.new_session(&token), "wait_seconds": 300});
    server
        .exec(
            &token,
            "seq -f d%g 50100 | xargs mkdir; echo >top; touch output/old d{1..200}/old",
            session.clone(),
        )
        .stdout();
    let run = server.exec(&token, "echo >output/new; mkdir more", session.clone());
    assert_eq!((run.each("files", "path"), &run["files_truncated"]), (vec!["output/new"], &json!(true)));
    let listed = server.call(
        &token,
        "POST /v1/tools/list_sandbox_files",
        json!({"session_id": session["session_id"]}),
    );
    assert!(["top", "output/new"].iter().all(|path| listed.text("text").contains(&format!("\"{path}\""))));
}
