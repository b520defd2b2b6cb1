//! Replicas while things break around them. `scripts/test-engines` runs these one at a time, as they stop PostgreSQL.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::cell::{backend, wait_until};
use crate::remote::ask;
use crate::replicas::pair;
use crate::server::Server;
use crate::tenants::zip;

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_session_goes_on_through_a_killed_replica_a_deleted_pod_and_a_restart_of_the_database() {
    let (cell, token, [a, b]) = pair();
    let (session, other) = (a.new_session(&token), b.new_session(&token));
    let note = |server: &Server, word: &str| {
        server.exec(
            &token,
            &format!("echo {word} >>notes; cat notes | xargs"),
            json!({"session_id": session, "wait_seconds": 100}),
        )
    };
    a.send(&token, "POST /v1/skills", "", &zip(&cell, "ours", "echo ours"));
    a.call(&token, "POST /v1/grants", json!({"skill": "ours"}));
    let (first, is_over) = (note(&a, "first"), AtomicBool::new(false));
    let pod = backend().map(|_| cell.sandbox());

    let (acknowledged, c) = std::thread::scope(|scope| {
        let putting = scope.spawn(|| {
            let numbers = (0..5000).take_while(|_| !is_over.load(Ordering::Relaxed));
            let pause = |_: &u32| std::thread::sleep(std::time::Duration::from_millis(100));
            Vec::from_iter(numbers.inspect(pause).filter(|n| {
                b.send(&token, &format!("PUT /v1/sessions/{other}/files/{n}"), "", b"x").status < 300
            }))
        });
        let _stop = Raised(&is_over);
        let run = a.going(&token, &session, "echo lost >>notes; echo started; sleep 1000");
        drop(a);
        cell.shell("rm -r a");
        assert_eq!(note(&b, "killed").stdout(), "first killed");
        let buried = b.get(&token, &run);
        assert_eq!((buried.status(), &buried["interrupted"]), ("cancelled", &json!(true)));

        let c = Server::replica(&cell, "c");
        if let Some(pod) = pod {
            assert_eq!(cell.sandbox(), pod);
            let run = c.going(&token, &session, "echo lost >>notes; echo started; sleep 1000");
            cell.remove_sandbox();
            b.ended(&token, &run).assert_says("error", "lost during the run");
        }
        assert_eq!(note(&c, "deleted").stdout(), "first killed deleted");

        // It ends while there is no database.
        let run = c.going(&token, &session, "echo started; sleep 2; echo through >>notes");
        ask("$SKILLCELL_TEST_PG_CTL stop --mode immediate");
        assert_eq!(b.get("", "/healthz")["http"], 503);
        ask("$SKILLCELL_TEST_PG_CTL start >/dev/null");
        assert_eq!(b.ended(&token, &run).stdout(), "started");
        assert_eq!(note(&b, "restarted").stdout(), "first killed deleted through restarted");
        is_over.store(true, Ordering::Relaxed);
        (putting.join().unwrap(), c)
    });
    let listed = c.get(&token, &format!("/v1/sessions/{other}/files?limit=1000"));
    assert!(
        acknowledged.len() > 10
            && acknowledged.iter().all(|n| listed.each("files", "path").contains(&&*n.to_string()))
    );
    assert_eq!(c.get(&token, &format!("/v1/runs/{}", first.text("run_id"))).0, first.0);
    assert_eq!(
        c.call(&token, "POST /v1/runs", json!({"skill_name": "ours", "script_name": "a.sh"})).stdout(),
        "ours"
    );
    assert_eq!(c.get(&token, "/v1/audit/verification")["ok"], true);

    for mut server in [b, c] {
        server.signal(Signal::TERM);
        assert!(server.process.wait().unwrap().success());
    }
    wait_until(|| {
        backend().is_none()
            || ask(&format!("kubectl get pods -o name -l skillcell-owner={}", cell.owner())).is_empty()
    });
}

/// Sets the flag when dropped, so that a failed test ends.
struct Raised<'a>(&'a AtomicBool);

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_replica_that_was_taken_for_dead_stops_its_run_and_overwrites_nothing() {
    let (_cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    let run = a.going(&token, &session, "echo stale >file; echo started; sleep 1000");
    // This keeps the session open on it.
    let mut upload = std::net::TcpStream::connect(&a.address).unwrap();
    let head = format!(
        "PUT /v1/sessions/{session}/files/other HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}"
    );
    write!(upload, "{head}\r\nContent-Length: 2\r\n\r\na").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(500));
    a.signal(Signal::STOP);
    let buried = b.ended(&token, &run);
    assert_eq!(buried["interrupted"], true);
    b.put(&token, &session, "file", b"new");
    a.signal(Signal::CONT);
    assert_eq!(a.ended(&token, &run).0, buried.0);
    upload.write_all(b"b").and_then(|()| upload.read_to_end(&mut Vec::new())).unwrap();
    assert_eq!(
        [b.file(&token, &session, "file").unwrap(), b.file(&token, &session, "other").unwrap()],
        [&b"new"[..], b"ab"]
    );
    assert_eq!(a.exec(&token, "cat file", json!({"session_id": session})).stdout(), "new");
}

#[test]
#[ignore = "scripts/test-engines runs it"]
fn a_change_that_could_not_be_saved_is_undone_and_a_run_waits_until_its_own_can_be() {
    let (cell, token, [a, b]) = pair();
    let session = a.new_session(&token);
    a.put(&token, &session, "file", b"first");
    let run = a.going(&token, &session, "touch made; echo started; while cp file copy; do sleep 0.05; done");
    cell.sql("ALTER TABLE manifests ADD CONSTRAINT refuses CHECK (false) NOT VALID");
    assert_eq!(a.send(&token, &format!("PUT /v1/sessions/{session}/files/file"), "", b"refused").status, 500);
    assert_eq!(a.file(&token, &session, "file").unwrap(), b"first");
    std::thread::scope(|scope| {
        scope.spawn(|| a.call(&token, &format!("DELETE {run}"), json!({})));
        std::thread::sleep(std::time::Duration::from_secs(3));
        cell.sql("ALTER TABLE manifests DROP CONSTRAINT refuses");
    });
    assert_eq!(b.ended(&token, &run).status(), "cancelled");
    assert_eq!(
        [b.file(&token, &session, "file").unwrap(), b.file(&token, &session, "made").unwrap()],
        [&b"first"[..], b""]
    );
}
